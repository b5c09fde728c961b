"""Declare the commands, their options and their help.

A command's docstring is its `--help` text, and the first sentence also appears in the list of
commands. Each command imports what it needs only when it runs, so that `--help` is quick.
"""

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
    help="""Turn claims about a transformer into pytest tests, judged for each model and layer.

    A study is a set of claims, written down in preregistration/STUDY.toml. That file is its
    registration. The evidence from one model is kept in a small file, called a fixture, so that
    pytest never has to load a model.

    To begin, run `layerclaims init DIR`. The usual steps are then `rehearse`, `lock`, `extract`
    and `pytest`. Run `layerclaims COMMAND --help` to learn about one command.
    """,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

StudyName = Annotated[
    str,
    Argument(metavar="STUDY", help="The name of a file in preregistration/, without .toml."),
]
StudyNames = Annotated[
    list[str] | None,
    Argument(
        metavar="[STUDY]...",
        help="Names of files in preregistration/, without .toml. Default: every study.",
    ),
]
PoolingOption = Annotated[
    str | None,
    Option(
        help="How a text's tokens become one vector: mean, mean-special (the mean with special "
        "tokens), cls (the first token), last, or served (as sentence-transformers does it). "
        "Only for a model that the registration does not list."
    ),
]
PromptOption = Annotated[
    str | None,
    Option(
        help='Text that goes before each of the study\'s texts, such as "query: ". Only for a '
        "model that the registration does not list."
    ),
]
ReplaceOption = Annotated[
    bool,
    Option(
        "--replace",
        help="Write over the model's fixture even if it came from other weights or another file.",
    ),
]
RunsOption = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="For a study of retrieval, also save the rankings in this folder as TREC runs.",
    ),
]
CountOption = Annotated[
    int | None,
    Option(min=1, help="How many placebos (simulations with no effect) to rehearse. Default: 40."),
]
WidthOption = Annotated[
    int | None,
    Option(
        min=2,
        help="The number of dimensions of the simulated states. Default: the model's, if known.",
    ),
]


def _stdout_console() -> "Console":
    from layerclaims._progress import plain_console

    return plain_console(stderr=False)


def _open_studies(names: list[str] | None) -> list["Study"]:
    """Open the named studies, or all studies, of the project around the working folder."""
    from layerclaims.projects import discovery

    root = discovery.find_root(Path.cwd())
    return list(discovery.load(root, names).values())


def _open_study(name: str) -> "Study":
    (study,) = _open_studies([name])
    return study


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"layerclaims {version('layerclaims')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    version: Annotated[
        bool,
        Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    context.with_resource(options_as_flags())


@app.command()
def init(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="The project's folder. It is made if it does not exist.")
    ],
    template: Annotated[
        str,
        Option(
            "--from",
            metavar="NAME",
            help="What to copy: starter (a first example), probe (probe your labelled texts), "
            "upgrade-gate (compare embedding models on sentence pairs) or retrieval-gate (compare "
            "them on search). You may also name a bundled study, such as indirect-objects or "
            "scalar-variability.",
        ),
    ] = "starter",
) -> None:
    """Start a project, or add an example study to one.

    This writes a study with its tests, settings for pytest and Git, and a workflow for GitHub
    Actions. It never overwrites a file.
    """
    from layerclaims.projects import scaffold

    scaffold.init(folder, template, _stdout_console())


@app.command()
def ci() -> None:
    """Set up GitHub Actions for an existing project.

    This writes a workflow that runs `pytest --claims-gate`, unless the project has one. It also
    puts a copy of this layerclaims in vendor/, and names it in requirements-claims.txt for the
    workflow to install. Run it again after you upgrade layerclaims, to renew that copy.
    """
    from layerclaims.projects import discovery, scaffold

    scaffold.set_up_ci(discovery.find_root(Path.cwd()), _stdout_console())


@app.command()
def extract(
    study: StudyName,
    models: Annotated[
        list[str] | None,
        Option(
            "--model",
            help="A Hugging Face Hub id, ID@revision, or a folder with a saved model. Repeat the "
            "option for several models. Default: those that the registration lists.",
        ),
    ] = None,
    name: Annotated[
        str | None,
        Option(
            help="What to call the model in the study, if you give only one. Default: its Hub id, "
            "or its folder's name."
        ),
    ] = None,
    dtype: Annotated[
        str | None,
        Option(
            help="The precision to run in, if the registration names none: float32, float16 "
            "or bfloat16. Default: float32."
        ),
    ] = None,
    pooling: PoolingOption = None,
    prompt: PromptOption = None,
    device: Annotated[
        str | None,
        Option(help="Where to run: cuda, mps or cpu. Default: the first of these that is here."),
    ] = None,
    max_memory: Annotated[
        float | None,
        Option(
            metavar="GB",
            min=0.001,
            help="Keep at most this much of the weights on the device, and offload the rest.",
        ),
    ] = None,
    allow_pickle: Annotated[
        bool,
        Option(
            "--allow-pickle",
            help="Load weights from .bin files. These can run any code, so you must trust them.",
        ),
    ] = False,
    replace: ReplaceOption = False,
    runs: RunsOption = None,
) -> None:
    """Run models on a study's texts, and save the evidence.

    Each model gets a fixture in fixtures/STUDY/, which holds what the study's claims need. Commit
    it, and pytest can judge the claims anywhere, without the model. The full hidden states go into
    a cache outside the project, so running this again reads only new texts.
    """
    from layerclaims.claims.pipeline.extracting import Hardware
    from layerclaims.cli import extracting

    max_bytes = int(max_memory * 1e9) if max_memory else None
    extracting.extract(
        _open_study(study),
        models or [],
        name,
        {"dtype": dtype, "pooling": pooling, "prompt": prompt},
        Hardware(device, max_bytes, allow_pickle),
        _stdout_console(),
        replace=replace,
        runs=runs,
    )


@app.command("import")
def import_(
    study: StudyName,
    file: Annotated[
        Path,
        Argument(
            help="Hidden states or embeddings in .npy, .npz or .safetensors; embeddings in .jsonl "
            "or .parquet; or a search system's rankings, as a TREC run."
        ),
    ],
    model: Annotated[str, Option(help="What the study calls the model that made the file.")],
    array: Annotated[
        str | None, Option(help="The name of the array to read, if the file holds several.")
    ] = None,
    keys: Annotated[
        Path | None,
        Option(help="A table with the id or the text of each embedding, if the file has neither."),
    ] = None,
    integers: Annotated[
        str | None,
        Option(
            help="What each byte holds, if the embeddings are quantised: values (a number as it "
            "is), offset (a number plus 128) or bits (eight dimensions of one bit each)."
        ),
    ] = None,
    similarity: Annotated[
        str | None,
        Option(
            help="How two embeddings are compared: cosine, dot, euclidean or manhattan. Only for "
            "a model that the registration does not list."
        ),
    ] = None,
    pooling: PoolingOption = None,
    prompt: PromptOption = None,
    replace: ReplaceOption = False,
    runs: RunsOption = None,
) -> None:
    """Use states or rankings from another tool as evidence.

    This is for a model that `extract` cannot run, such as one behind an API. Get the study's texts
    from `layerclaims stimuli STUDY`, run your own tool on them, and import what it saves. The model
    then gets a fixture in fixtures/STUDY/, like any other.
    """
    from layerclaims.claims.pipeline.importing import import_states

    import_states(
        _open_study(study).model(model),
        file,
        array,
        {"pooling": pooling, "prompt": prompt, "similarity": similarity},
        _stdout_console(),
        replace=replace,
        keys=keys,
        integers=integers,
        runs=runs,
    )


@app.command()
def digest(path: Annotated[Path, Argument(help="A model's folder, or a file to import.")]) -> None:
    """Print the digest that identifies a model or a file.

    Give it to pytest's --claims-digest, to check that a fixture came from exactly these files. Its
    first 40 digits can also be the model's `revision` in a registration.
    """
    from layerclaims.claims.pipeline.importing import revision

    print(revision(path))


@app.command()
def stimuli(
    study: StudyName,
    model: Annotated[
        str | None, Option(help="Show the texts as this model gets them, with any prompt it has.")
    ] = None,
    tokens: Annotated[
        bool,
        Option(
            "--tokens",
            help="Also show each text's tokens, and the positions that are read. Needs --model.",
        ),
    ] = False,
) -> None:
    """Print the texts that a study gives to a model.

    Each line is a JSON object. The lines are in the order in which `import` expects the rows of
    an array.
    """
    from layerclaims.cli.stimuli import print_stimuli

    print_stimuli(_open_study(study), model, _stdout_console(), with_tokens=tokens)


@app.command()
def fetch(
    studies: StudyNames = None,
    states: Annotated[
        bool,
        Option(
            "--states",
            help="Also download the hidden states that a paper's authors archived. They are large.",
        ),
    ] = False,
    corpora: Annotated[
        bool, Option(help="Whether to download the public corpora that the studies read.")
    ] = True,
) -> None:
    """Download the public data that studies use.

    Each file is checked against its known checksum. To use a local copy in place of the network,
    set the environment variable LAYERCLAIMS_DATA to its folder.
    """
    from layerclaims.cli import inventory

    inventory.fetch(_open_studies(studies), _stdout_console(), states=states, corpora=corpora)


@app.command()
def status(
    studies: StudyNames = None,
    check: Annotated[
        bool,
        Option("--check", help="Exit with status 1 unless everything required is present."),
    ] = False,
) -> None:
    """Show which evidence is here, and how to get the rest.

    There is a line for each model's fixture, each download and each study's lock. It starts with
    one of these words:

    \b
      present  It is here, and up to date.
      missing  It has not been made or downloaded yet.
      stale    The registration, the data or the model has changed since.
      damaged  It cannot be read.
      unfit    It is up to date, but has a defect that prevents a verdict.
      unknown  It cannot be checked until the study's data can be read.
    """
    from layerclaims.cli.status import show
    from layerclaims.projects import discovery

    summary = show(discovery.find_root(Path.cwd()), studies, _stdout_console())
    if summary.is_incomplete or (check and summary.faults):
        raise LayerclaimsError(
            f"Problems found: {summary.faults}. The lines above say how to fix each one."
        )


@app.command()
def rehearse(
    study: StudyName,
    count: CountOption = None,
    seed: Annotated[
        int | None, Option(min=0, help="The seed of the simulations. Default: the registration's.")
    ] = None,
    width: WidthOption = None,
) -> None:
    """Try a study's tests on simulated evidence.

    No model is run. Each claim is judged on placebos, which hold no effect, and on evidence with an
    effect planted in it. That shows whether it could be supported by chance, or could never be
    supported. The exit status is 1 if some claim cannot be trusted as written.
    """
    from layerclaims.cli import rehearsing

    opened_study = _open_study(study)
    outcomes = rehearsing.rehearse(opened_study, _stdout_console(), count, seed, width)
    rehearsing.refuse_doubtful_claims(opened_study, outcomes)


@app.command()
def lock(
    studies: StudyNames = None,
    amend: Annotated[
        str | None,
        Option(
            metavar="REASON",
            help="Accept the changes made since the study was locked, and record why.",
        ),
    ] = None,
    rehearse: Annotated[
        bool | None,
        Option(
            help="Whether to run `rehearse` first, and keep its outcome in the lock. Default: ask "
            "if this is a terminal, and otherwise do not rehearse."
        ),
    ] = None,
    count: CountOption = None,
    width: WidthOption = None,
) -> None:
    """Freeze a study before you see its evidence.

    This records the study's claims, data and test code in preregistration/STUDY.lock. A verdict
    counts as registered only if its claim was locked before the evidence existed. Any later change
    needs --amend.

    It also prints the study as Markdown, which you can send to a registry such as OSF.
    """
    from layerclaims.cli.locking import lock_and_print

    for study in _open_studies(studies):
        lock_and_print(study, amend, should_rehearse=rehearse, count=count, width=width)


@app.command()
def upgrade(
    study: StudyName,
    yes: Annotated[
        bool, Option("--yes", "-y", help="Rewrite the registration without asking first.")
    ] = False,
) -> None:
    """Update a study made with an older layerclaims.

    This shows how the registration would look in the current format, and asks before it rewrites
    the file. Its meaning and its comments are kept. It also lists any evidence that you need to
    make again.
    """
    from layerclaims.cli import upgrading

    upgrading.upgrade(_open_study(study), _stdout_console(), should_ask=not yes)


@app.command()
def cache(
    clear: Annotated[
        bool, Option("--clear", help="Delete the entries that would be listed without this option.")
    ] = False,
    model: Annotated[
        str | None, Option(metavar="ID[@REVISION]", help="Select only this model's entries.")
    ] = None,
    older_than: Annotated[
        float | None,
        Option(metavar="DAYS", min=0, help="Select the entries not used for this many days."),
    ] = None,
    max_size: Annotated[
        float | None,
        Option(
            metavar="GB",
            min=0,
            help="Select the least recently used entries, so that the others fit in this size.",
        ),
    ] = None,
) -> None:
    """List or delete the cached hidden states.

    Each line gives an entry's size, its model and revision, the day it was last used, and the
    projects that used it. Deleting an entry loses no evidence, but the model will have to read
    those texts again. The environment variable LAYERCLAIMS_CACHE says where the cache is.
    """
    from layerclaims.cli import caching

    caching.show(_stdout_console(), clear=clear, model=model, days=older_than, gigabytes=max_size)


def main() -> None:
    """Run the command line, and show an error in the user's input as a message with no trace."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # `lock > file` must not depend on the locale.
    gc.set_threshold(100_000)  # Importing torch makes a million objects, and none is garbage.
    try:
        app(prog_name="layerclaims")
    except (LayerclaimsError, OSError) as error:
        from layerclaims._words import printable

        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # Otherwise Python spends seconds on a last collection as it exits.
