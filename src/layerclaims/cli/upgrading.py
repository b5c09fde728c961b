"""The `upgrade` command, which rewrites an old registration in the current format."""

import difflib
import re
import tomllib

import tomlkit
import typer
from rich.console import Console

from layerclaims._files import exclusive, read_text, write_text
from layerclaims._words import printable
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts.record import Record
from layerclaims.cli.status import study_status
from layerclaims.corrections import RELEASE
from layerclaims.errors import LayerclaimsError

_MEANING_IS_KEPT = (
    "After this change the criteria mean what they did before, and any lock still holds. Each "
    "added key writes out a default of the older release. The current defaults are safer. To use "
    "one, delete its key, and then run `layerclaims lock --amend REASON` if the study is locked."
)


def upgrade(study: Study, console: Console, *, should_ask: bool) -> None:
    """Show how the registration would change and what else needs doing, and then rewrite it."""
    file_name = study.path.relative_to(study.root).as_posix()
    old_text = read_text(study.path)
    new_text = _in_current_format(study, old_text)
    for line in [*_describe_change(file_name, old_text, new_text), *_remaining_steps(study)]:
        console.print(printable(line.expandtabs()))

    if new_text == old_text:
        return
    if should_ask and not typer.confirm(f"Rewrite {file_name}?"):
        return
    with exclusive(study.root):
        if read_text(study.path) != old_text:
            raise LayerclaimsError(
                f"{study.path}: was edited while this command ran, so it was not rewritten. Run "
                "the command again."
            )
        write_text(study.path, new_text)
    console.print(f"Rewrote {file_name}.")


def _in_current_format(study: Study, text: str) -> str:
    """Migrate a registration's text, keeping its comments and its layout.

    tomlkit can write invalid or different TOML after an edit to an unusual layout. So we also
    migrate the plain data, and check that the new text parses to exactly that.
    """
    expected_content = tomllib.loads(text)
    if expected_content["format"] != 1:
        return text
    study.registration.migrate(expected_content)

    document = tomlkit.parse(text)
    study.registration.migrate(document)
    # When tomlkit adds a key to an inline table, it drops the space before the closing brace.
    new_text = re.sub(r"(\{ [^{}]* = false)\}", r"\1 }", tomlkit.dumps(document))
    if tomllib.loads(new_text) != expected_content:
        raise LayerclaimsError(
            f"{study.path}: cannot be rewritten as it is laid out, and was left alone. It still "
            "works. To upgrade it, write each `criterion` and `holds` as one table."
        )
    return new_text


def _describe_change(file_name: str, old_text: str, new_text: str) -> list[str]:
    """Return the lines that show how the registration's text would change, if it would."""
    if new_text == old_text:
        return [f"{file_name} is already in the current format."]
    diff = difflib.unified_diff(
        old_text.splitlines(), new_text.splitlines(), file_name, file_name, n=1, lineterm=""
    )
    return [*diff, _MEANING_IS_KEPT]


def _remaining_steps(study: Study) -> list[str]:
    """List what the user must do about evidence and verdicts that an older release made."""
    lines = []
    faults = [str(line) for line in study_status(study.root, study.name) if line.is_fault]
    if faults:
        lines += ["Whether or not the registration is rewritten, fix these problems:", *faults]
    recorded_release = Record.read(study.record_path).release
    if recorded_release != RELEASE:
        lines.append(
            f"The study's verdicts were recorded with layerclaims {recorded_release}. Run `pytest` "
            "to see any that a later correction changes, and `pytest --claims-record` to accept "
            "them. If a test imports a name that no longer exists, see layerclaims' CHANGELOG.md."
        )
    return lines
