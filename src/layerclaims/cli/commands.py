"""The commands and their options. Each imports what it needs, so that `--help` is quick."""

import gc
import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from layerclaims.errors import LayerclaimsError, options_as_flags

if TYPE_CHECKING:
    from rich.console import Console

    from layerclaims.claims.study import Study

app = typer.Typer(
    help="Claims about a transformer's hidden states, as pytest tests over model × layer.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

StudyName = Annotated[str, Argument(metavar="STUDY", help="A registration's name, without .toml.")]
StudyNames = Annotated[
    list[str] | None, Argument(metavar="[STUDY]...", help="Default: every study.")
]
Pooling = Annotated[
    str | None, Option(help="served, mean, mean-special, cls or last, for an unregistered model.")
]
Prompt = Annotated[str | None, Option(help="Text before each sentence, for an unregistered model.")]
Replace = Annotated[
    bool, Option("--replace", help="Write over a fixture that came from another source.")
]
Count = Annotated[int | None, Option(min=1, help="How many placebos. Default: 40.")]
Seed = Annotated[int | None, Option(min=0, help="Default: the registration's.")]
Width = Annotated[int | None, Option(min=2, help="Of a placebo. Default: the model's, if known.")]
Runs = Annotated[
    Path | None, Option(metavar="DIR", help="Also write the rankings here, as TREC runs.")
]


def _console() -> "Console":
    from layerclaims._progress import plain_console

    return plain_console(stderr=False)


def _studies(names: list[str] | None) -> list["Study"]:
    from layerclaims.projects import discovery

    return list(discovery.load(discovery.find_root(Path.cwd()), names).values())


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"layerclaims {version('layerclaims')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    context.with_resource(options_as_flags())


@app.command()
def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    start: Annotated[
        str,
        Option(
            "--from",
            help="starter, probe, upgrade-gate or retrieval-gate; or any bundled study, such as "
            "indirect-objects or scalar-variability.",
        ),
    ] = "starter",
) -> None:
    """Start a project, or add a study to one."""
    from layerclaims.projects import scaffold

    scaffold.init(folder, start, _console())


@app.command()
def extract(
    study: StudyName,
    model: Annotated[
        list[str] | None,
        Option(help="A Hub id, ID@revision or folder; repeatable. Default: the registered models."),
    ] = None,
    name: Annotated[str | None, Option(help="The id to file one model under.")] = None,
    dtype: Annotated[str | None, Option(help="float32 (default), float16 or bfloat16.")] = None,
    pooling: Pooling = None,
    prompt: Prompt = None,
    device: Annotated[str | None, Option(help="cuda, mps or cpu. Default: the best here.")] = None,
    max_memory: Annotated[
        float | None, Option(min=0.001, help="GB of weights on the device; the rest is offloaded.")
    ] = None,
    allow_pickle: Annotated[
        bool, Option("--allow-pickle", help="Load .bin weights that you trust.")
    ] = False,
    replace: Replace = False,
    runs: Runs = None,
) -> None:
    """Run models on a study's stimuli, and write their fixtures."""
    from layerclaims.claims.pipeline.extracting import Hardware
    from layerclaims.cli import extracting

    loaded = _studies([study])[0]
    hardware = Hardware(device, int(max_memory * 1e9) if max_memory else None, allow_pickle)
    chosen = {"dtype": dtype, "pooling": pooling, "prompt": prompt}
    extracting.extract(
        loaded, model or [], name, chosen, hardware, _console(), replace=replace, runs=runs
    )


@app.command("import")
def import_(
    study: StudyName,
    file: Annotated[
        Path,
        Argument(help=".npy, .npz or .safetensors; embeddings in .jsonl or .parquet; or a run."),
    ],
    model: Annotated[str, Option(help="The id to file the states under.")],
    array: Annotated[str | None, Option(help="Which array, if the file has several.")] = None,
    keys: Annotated[
        Path | None, Option(help="For plain embeddings, a table of each one's id or text.")
    ] = None,
    integers: Annotated[
        str | None, Option(help="What bytes hold: values, offset (values plus 128) or bits.")
    ] = None,
    similarity: Annotated[
        str | None, Option(help="cosine, dot, euclidean or manhattan, for an unregistered model.")
    ] = None,
    pooling: Pooling = None,
    prompt: Prompt = None,
    replace: Replace = False,
    runs: Runs = None,
) -> None:
    """Write a fixture from the states, embeddings or TREC run that another tool made."""
    from layerclaims.claims.pipeline.importing import import_states

    chosen = {"pooling": pooling, "prompt": prompt, "similarity": similarity}
    target = _studies([study])[0].model(model)
    import_states(
        target,
        file,
        array,
        chosen,
        _console(),
        replace=replace,
        keys=keys,
        integers=integers,
        runs=runs,
    )


@app.command()
def digest(path: Annotated[Path, Argument(help="A model's folder, or a file to import.")]) -> None:
    """Print its digest, for --claims-digest. The first 40 digits are its `revision`."""
    from layerclaims.claims.pipeline.importing import revision

    print(revision(path))


@app.command()
def stimuli(
    study: StudyName,
    model: Annotated[str | None, Option(help="As this model gets them, with its prompts.")] = None,
    tokens: Annotated[
        bool, Option("--tokens", help="Add its tokens, and the places of those that are read.")
    ] = False,
) -> None:
    """Print a study's texts as JSON Lines, in the order that `import` expects."""
    import json

    from layerclaims._words import printable
    from layerclaims.cli import extracting

    for each in extracting.described(
        _studies([study])[0], model, tokens=tokens, console=_console()
    ):
        line = json.dumps(each, ensure_ascii=False)  # tokens are for people to read
        print(line if tokens and line == printable(line) else json.dumps(each))


@app.command()
def fetch(
    studies: StudyNames = None,
    states: Annotated[
        bool, Option("--states", help="Also get archived hidden states, which are large.")
    ] = False,
    corpora: Annotated[bool, Option(help="Get the public corpora.")] = True,
) -> None:
    """Download and verify third-party data. LAYERCLAIMS_DATA names a mirror to use instead."""
    from layerclaims.cli import inventory

    inventory.fetch(_studies(studies), _console(), states=states, corpora=corpora)


@app.command()
def status(
    studies: StudyNames = None,
    check: Annotated[
        bool,
        Option("--check", help="Fail if required evidence is missing, stale or damaged."),
    ] = False,
) -> None:
    """List the evidence as present, missing or stale, with the command that gets it."""
    from layerclaims.cli import status
    from layerclaims.projects import discovery

    found = status.show(discovery.find_root(Path.cwd()), studies, _console())
    if found.unreadable or (check and found.faults):
        raise LayerclaimsError(f"{found.faults} of the lines above need mending.")


@app.command()
def rehearse(study: StudyName, count: Count = None, seed: Seed = None, width: Width = None) -> None:
    """Run a study's tests on placebos and on planted effects, with no model."""
    from layerclaims.cli import rehearsing

    (rehearsed,) = _studies([study])
    outcomes = rehearsing.rehearse(rehearsed, _console(), count, seed, width)
    rehearsing.refuse_doubtful_claims(rehearsed, outcomes)


@app.command()
def lock(
    studies: StudyNames = None,
    amend: Annotated[
        str | None, Option(metavar="REASON", help="Record the changes since the lock.")
    ] = None,
    rehearse: Annotated[
        bool | None, Option(help="Rehearse first, and store the outcome. A terminal is asked.")
    ] = None,
    count: Count = None,
    width: Width = None,
) -> None:
    """Freeze a registration and its code, and print them as a document for a registry."""
    from functools import partial

    from layerclaims._progress import Reporter
    from layerclaims.cli import rehearsing
    from layerclaims.projects import locking

    for study in _studies(studies):
        reporter, ask = Reporter(study.name), partial(typer.confirm, err=True)
        offer = partial(rehearsing.offer, study, reporter, rehearse, ask, count, width)
        print(locking.lock(study, amend, offer if rehearse or amend or not study.lock() else dict))
        for said in locking.warnings(study):
            reporter.say(said)


@app.command()
def upgrade(
    study: StudyName,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask before writing.")] = False,
) -> None:
    """Show what an earlier release's study needs, and rewrite it in today's format."""
    from layerclaims.cli import upgrading

    upgrading.upgrade(
        _studies([study])[0], _console(), lambda question: yes or typer.confirm(question)
    )


@app.command()
def cache(
    clear: Annotated[bool, Option("--clear", help="Delete what would be listed.")] = False,
    model: Annotated[
        str | None, Option(metavar="ID[@REVISION]", help="Only this model's states.")
    ] = None,
    older_than: Annotated[
        float | None, Option(metavar="DAYS", min=0, help="Only those unused for so long.")
    ] = None,
    max_size: Annotated[
        float | None, Option(metavar="GB", min=0, help="Only those past the most recent so many.")
    ] = None,
) -> None:
    """List the cache of full states, or prune it."""
    from layerclaims.cli import caching

    caching.show(_console(), clear=clear, model=model, days=older_than, gigabytes=max_size)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # `lock > file` must not depend on the locale
        sys.stdout.reconfigure(encoding="utf-8")
    gc.set_threshold(100_000)  # importing torch makes a million objects, and no garbage
    try:
        app(prog_name="layerclaims")
    except (LayerclaimsError, OSError) as error:
        from layerclaims._words import printable

        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # or Python spends seconds on a last collection
