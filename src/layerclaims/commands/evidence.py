"""`extract` and `import`: from a model's states to its fixture."""

import gc
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import Console

from layerclaims import project
from layerclaims._files import file_digest, timestamp
from layerclaims.commands.filing import RULES, Filing
from layerclaims.commands.origins import Origin, locate
from layerclaims.errors import LayerclaimsError, one_of
from layerclaims.evidence import tables
from layerclaims.evidence.embeddings import Embeddings, Integers
from layerclaims.evidence.states import SERVED, TARGET, States, by_stimulus, read_array
from layerclaims.stats.arrays import ratio
from layerclaims.study import Model, Study, identity
from layerclaims.study.identity import Recipe

if TYPE_CHECKING:
    from layerclaims.extraction.job import Job

_NOTABLE = 10_000_000  # bytes of a fixture, from which its size is announced
LAST_LAYER = "the last layer is after the final norm, where the model has one"


@dataclass(frozen=True)
class Hardware:
    device: str | None = None
    max_memory: int | None = None
    allow_pickle: bool = False


def _first_token_ratio(states: States, texts: int) -> float:
    """The first token's norm over the last's: the median of some texts, at its highest layer."""
    rows = np.arange(0, texts, texts // 64 + 1)
    first, last = (
        np.linalg.norm(states.read(rows, end, slice(None)), axis=-1) for end in ("cls", "last")
    )
    return round(float(np.median(np.nan_to_num(ratio(first, last)), axis=0).max()), 1)


def prepare(study: Study) -> None:
    """Import what extraction needs. Bad or missing data is reported before that slow step."""
    study.kind.stimuli()
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")  # never ask the Hub to convert
    if "layerclaims.extraction.job" in sys.modules:
        return
    # These imports make a million objects and no garbage, which the collector need never visit.
    gc.disable()
    try:
        import layerclaims.extraction.job  # noqa: F401
    except ModuleNotFoundError as error:
        raise LayerclaimsError(
            f"Extraction needs {error.name}, which is in the `extract` extra. Install layerclaims "
            'again with it: `pip install ".[extract]"` in its checkout.'
        ) from error
    finally:
        gc.freeze()
        gc.enable()


def _default_pooling(model: Model, origin: Origin, revision: str | None, asked: str | None) -> str:
    """A sentence-transformers model embeds as it is served, and any other by its mean."""
    from layerclaims.extraction.sources import Source

    if not model.study.kind.embeds or model.spec.random_seed is not None:
        return "mean"
    source = Source(origin.location, revision)
    matters = (asked or model.spec.pooling) in (None, SERVED)
    source = source if origin.folder else source.resolved()
    return SERVED if source.file("modules.json", sure=matters) else "mean"


def _job(
    model: Model,
    origin: Origin,
    revision: str | None,
    recipe: Recipe,
    hardware: Hardware,
    console: Console,
) -> "Job":
    from layerclaims.extraction.job import Job
    from layerclaims.extraction.progress import Reporter
    from layerclaims.extraction.sources import Source

    if recipe.pooling == SERVED and recipe.random_seed is not None:
        raise LayerclaimsError(
            f"{model.study.path}: random weights are not served. Give {model.id} another pooling."
        )
    location, kind = origin.location, model.study.kind
    source = Source(
        location, revision, recipe.random_seed, recipe.dtype or "float32", **vars(hardware)
    )
    pooling, reporter = str(recipe.pooling), Reporter(model.id, console)
    request = kind.request(model.id, pooling)
    job = Job(source, pooling, recipe.max_tokens, reporter, request, embeds=kind.embeds)
    if origin.folder and revision not in (None, job.source.revision):
        raise LayerclaimsError(
            f"{location}: its files have the digest {job.source.revision}, not the registered "
            f"revision {revision}. Correct the revision, or give this model another --name."
        )
    return job


def _extract_one(
    model: Model,
    given: str,
    chosen: dict[str, str | None],
    hardware: Hardware,
    console: Console,
    replace: bool,
) -> None:
    from layerclaims.extraction.bench import Workbench

    origin, revision = locate(model, given)
    default = _default_pooling(model, origin, revision, chosen.get("pooling"))
    kind = model.study.kind
    filing = Filing(model, origin, chosen, replace=replace, default_pooling=default)
    job = _job(model, origin, revision, filing.recipe, hardware, console)
    stimuli = kind.stimuli(filing.recipe.prompt)
    if shape := job.checkpoint.shape():
        if (size := filing.check_size(*shape)) >= _NOTABLE:
            job.reporter.say(f"its fixture will take about {size / 1e6:,.0f} MB")
    if not (found := job.extract(stimuli)):
        return
    rule = RULES[job.pooling]
    if job.request and any(each.span for each in stimuli):
        rule += ", of the target where a text has one"
    if job.pooling == TARGET:
        opening = job.opening(stimuli[0])
        rule += f", with {opening} first" if opening else ", with no start token"
    swayed, made = job.averages_first_token(stimuli[0]), dict(found.provenance)
    made["versions"] |= {name: version(name) for name in ("numpy", "layerclaims")}
    filing.write(
        found.states,
        console,
        Workbench(job),
        origin=job.source.origin,
        rule=rule if job.pooling == SERVED else f"{rule}; {LAST_LAYER}",
        dtype=job.source.dtype,
        first_token_ratio=_first_token_ratio(found.states, len(stimuli)) if swayed else None,
        **made,
    )


def described(
    study: Study, given: str | None, *, tokens: bool, console: Console
) -> Iterator[dict[str, Any]]:
    """Each text as a model gets it; with `tokens`, also its tokens and those that will be read."""
    model = study.model(project.model_id(given, [study])) if given else None
    if tokens and not (model and given):
        raise LayerclaimsError("--tokens needs --model, whose tokenizer it uses.")
    stimuli = study.kind.stimuli(model.spec.prompt if model else None)
    details: Iterable[dict[str, Any]] = [{}] * len(stimuli)
    if tokens and model and given:
        prepare(study)
        origin, revision = locate(model, given)
        recipe = identity.recipe(
            study, model.id, {}, _default_pooling(model, origin, revision, None)
        )
        details = _job(model, origin, revision, recipe, Hardware("cpu"), console).shown(stimuli)
    for each, detail in zip(stimuli, details, strict=True):
        parts = {"id": each.id, "text": each.text, "span": each.span, "prompt": each.prompt}
        yield {name: value for name, value in parts.items() if value is not None} | detail


def _registered(study: Study, console: Console) -> Iterator[str]:
    """The registered models, but for those whose evidence comes from elsewhere."""
    for model in (each for each in study.selected if not each.spec.archived):
        if (made := model.extracted.stored()) and made.origin == "imported":
            console.print(f"{model.id}: left alone, as its states were imported")
        else:
            yield model.id


def extract(
    study: Study,
    models: Sequence[str],
    name: str | None,
    chosen: dict[str, str | None],
    hardware: Hardware,
    console: Console,
    *,
    replace: bool = False,
) -> None:
    """Extract each model, going on past one that fails."""
    models = models or list(_registered(study, console))
    ids = [name or project.model_id(given, [study]) for given in models]
    if len(set(ids)) < len(set(models)):
        raise LayerclaimsError("Two models would share a name. Extract each with its own --name.")
    if models:
        prepare(study)
    failed = []
    for given, model in zip(models, ids, strict=True):
        try:
            _extract_one(study.model(model), given, chosen, hardware, console, replace)
        except Exception as error:  # a model or its tokenizer can fail in any way
            if len(models) == 1:
                raise
            console.print(f"{model}: failed. {error}")
            failed.append(model)
    if failed:
        raise LayerclaimsError(
            f"{len(failed)} of {len(models)} models failed: {', '.join(failed)}."
        )


def import_states(
    model: Model,
    path: Path,
    array_name: str | None,
    chosen: dict[str, str | None],
    console: Console,
    *,
    replace: bool = False,
    keys: Path | None = None,
    integers: str | None = None,
) -> None:
    """Make a fixture from states, or plain embeddings, that another tool saved."""
    kind, filing = model.study.kind, Filing(model, Origin(), chosen, replace=replace)
    pooling, stimuli = str(filing.recipe.pooling), kind.stimuli(filing.recipe.prompt)
    is_table = tables.type_of(path) in tables.SELF_NAMING and kind.embeds
    array = None if is_table else read_array(path, array_name)
    if array is None or (array.ndim == 2 and array.size and kind.embeds):
        meaning = one_of(Integers, integers, "--integers") if integers else None
        found = Embeddings.keyed(path, array, keys, meaning, stimuli, pooling)
        states, dtype, rule = found.states, found.dtype, "another tool's embedding, as layer 0"
    elif keys or integers:
        raise LayerclaimsError(
            f"{path}: --keys and --integers are for the shape (texts, width). Drop them."
        )
    else:
        states = States.of(by_stimulus(path, array, kind.shape(filing.recipe.prompt)), pooling)
        dtype, rule = array.dtype.name, f"as the other tool made them, taken to be {RULES[pooling]}"
    for rows in np.array_split(np.arange(len(stimuli)), len(stimuli) // 1024 + 1):
        for row in rows[~np.isfinite(states.read(rows, pooling, slice(None))).all(axis=(1, 2))]:
            raise LayerclaimsError(
                f"{path}: the states of {stimuli[row].text!r:.80} are not finite. "
                "Make them in float32."
            )
    del stimuli  # a million of them take more memory than the search does
    filing.write(
        states,
        console,
        origin="imported",
        revision=file_digest(path)[:40],
        rule=rule,
        dtype=dtype,
        device="unknown",
        extracted_at=timestamp(min(path.stat().st_mtime, time.time())),
    )
