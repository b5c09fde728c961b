"""Fill the reference of the command line, from the typer app and the plugin's own options.

The page marks the two places with the lines `::: commands` and `::: pytest-options`. Each argument
and option gets a heading, so that a link or a search can lead straight to it.
"""

import inspect
import re
import textwrap
from pathlib import Path

import typer

from layerclaims.cli import app
from layerclaims.pytest_plugin.options import OptionsPlugin

# Help is plain text. This matches what is already code, or else a flag, a path or a variable.
CODE = re.compile(
    r"`[^`]+`|(?<![\w-])(?:--[a-z-]+|LAYERCLAIMS_\w+|\.[a-z]{3,}"
    r"|(?:preregistration|fixtures|reports)/(?:[\w./]*[\w/])?)"
)


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "reference/command-line.md":
        return markdown
    markdown = markdown.replace("::: commands", all_commands())
    return markdown.replace("::: pytest-options", pytest_options())


def as_markdown(help_text):
    """Mark the code in some help. A paragraph that starts with "\\b" keeps its own layout."""
    paragraphs = []
    for paragraph in inspect.cleandoc(help_text).split("\n\n"):
        if paragraph.startswith("\b"):
            lines = textwrap.dedent(paragraph.removeprefix("\b\n"))
            paragraphs.append(f"```text\n{lines}\n```")
        else:
            paragraphs.append(CODE.sub(lambda match: f"`{match[0].strip('`')}`", paragraph))
    return "\n\n".join(paragraphs)


def entry(spelling, anchor, help_text):
    return f"#### `{spelling}` {{#{anchor} .entry}}\n\n{as_markdown(help_text)}"


def all_commands():
    """Write a table of the commands, and then a section for each."""
    commands = typer.main.get_command(app).commands
    table = ["| Command | What it does |", "|---|---|"]
    sections = []
    for name, command in commands.items():
        summary = command.help.partition("\n")[0]
        table.append(f"| [`{name}`](#layerclaims-{name}) | {summary} |")
        sections.append(command_section(name, command))
    return "\n\n".join(["\n".join(table), *sections])


def command_section(name, command):
    usage = ["layerclaims", name]
    entries = []
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            spelling = parameter.metavar or parameter.name.upper()
            label = parameter.name
            usage.append(spelling)
        else:
            spelling = spell_option(parameter)
            label = parameter.opts[0].lstrip("-")
            if parameter.required:
                usage.append(spelling)
        help_text = f"{parameter.help} {default_in_words(parameter)}"
        entries.append(entry(spelling, f"layerclaims-{name}-{label}", help_text))
    if any(not parameter.required and parameter.opts[0][0] == "-" for parameter in command.params):
        usage.append("[OPTIONS]")
    return "\n\n".join(
        [
            f"### `layerclaims {name}`",
            f"```text\n{' '.join(usage)}\n```",
            as_markdown(command.help),
            *entries,
        ]
    )


def spell_option(option):
    """Write an option as a user types it, such as "--max-memory GB" or "--yes, -y"."""
    flags = ", ".join([*option.opts, *option.secondary_opts])
    if option.is_flag:
        return flags
    return f"{flags} {option.metavar or option.opts[0].lstrip('-').upper()}"


def default_in_words(parameter):
    """State a default that the help does not. None and False mean only that it was not given."""
    if parameter.default is True:
        return f"Default: {parameter.opts[0]}."
    if parameter.default:
        return f"Default: {parameter.default}."
    return ""


class OptionRecorder:
    """Stand in for pytest's parser, and write an entry for each option that the plugin adds."""

    def __init__(self):
        self.entries = []

    def getgroup(self, name):
        return self

    def addoption(self, flag, *, help, metavar="", **_):
        sentence = f"{help[0].upper()}{help[1:]}."  # By pytest's custom, help has neither.
        spelling = f"{flag} {metavar}".strip()
        self.entries.append(entry(spelling, f"pytest-{flag.lstrip('-')}", sentence))


def pytest_options():
    recorder = OptionRecorder()
    OptionsPlugin(Path()).pytest_addoption(recorder)
    return "\n\n".join(recorder.entries)
