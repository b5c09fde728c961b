"""Running a model for a study."""

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import Console

from layerclaims.claims.evidence import stamps
from layerclaims.claims.pipeline.origins import Origin, locate
from layerclaims.claims.pipeline.writer import RULES, FixtureWriter
from layerclaims.claims.study import Model, identity
from layerclaims.claims.study.identity import Recipe
from layerclaims.datasets.states import EVERY, SERVED, TARGET, States, Stimulus
from layerclaims.errors import LayerclaimsError
from layerclaims.models.loaded_model import running
from layerclaims.stats.arrays import ratio

if TYPE_CHECKING:
    from layerclaims.models.extraction import ExtractionJob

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


def _content(states: States, texts: int) -> str:
    """A digest of the deepest layer that was kept, for up to 1,024 texts."""
    rows = np.arange(0, texts, texts // 1024 + 1)
    return hashlib.sha256(
        states.read(rows, states.poolings[0], slice(-1, None)).tobytes()
    ).hexdigest()


def release() -> None:
    """Free what a model that failed still holds."""
    from layerclaims.models import devices

    devices.release()


def _default_pooling(model: Model, origin: Origin, revision: str | None) -> str:
    """A sentence-transformers model embeds as it is served, and any other by its mean."""
    from layerclaims.models.sources import Source

    if not model.study.kind.embeds or model.spec.random_seed is not None:
        return "mean"
    source = Source(origin.location, revision)
    source = source if origin.folder else source.resolved()
    return SERVED if source.file("modules.json") else "mean"


def _job(
    model: Model,
    origin: Origin,
    revision: str | None,
    recipe: Recipe,
    hardware: Hardware,
    console: Console,
) -> "ExtractionJob":
    from layerclaims._progress import Reporter
    from layerclaims.models.extraction import ExtractionJob
    from layerclaims.models.loader import ModelLoader
    from layerclaims.models.loading import Checkpoint
    from layerclaims.models.sharing import launched
    from layerclaims.models.sources import Source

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
    process = launched()
    job = ExtractionJob(
        ModelLoader(Checkpoint(source), process.local_rank),
        pooling,
        recipe.max_tokens,
        reporter,
        request,
        embeds=kind.embeds,
        process=process,
        caller=stamps.caller_in(model.study.root),
    )
    if origin.folder and revision not in (None, job.source.revision):
        raise LayerclaimsError(
            f"{location}: its files have the digest {job.source.revision}, not the registered "
            f"revision {revision}. Correct the revision, or give this model another --name."
        )
    return job


def extract(
    model: Model,
    given: str,
    *,
    chosen: Mapping[str, str | None],
    hardware: Hardware,
    console: Console,
    replace: bool = False,
    runs: Path | None = None,
) -> None:
    """Write a model's fixture, from the Hub id or folder that is `given` for it."""
    model.study.kind.stimuli()  # bad or missing data is reported before the slow import
    with running():
        origin, revision = locate(model, given)
        default = _default_pooling(model, origin, revision)
        writer = FixtureWriter(
            model, origin, chosen, replace=replace, default_pooling=default, runs=runs
        )
        job = _job(model, origin, revision, writer.recipe, hardware, console)
        if (shape := job.checkpoint.shape()) and (size := writer.check_size(*shape)) >= _NOTABLE:
            job.reporter.say(f"its fixture will take about {size / 1e6:,.0f} MB")
        stimuli = model.study.kind.stimuli(writer.recipe.prompt)
        kind = model.study.kind
        found = job.extract(stimuli) if stimuli else job.without_states()
        if job.process.rank or not found:
            kind.assist(model.id, job)
            job.reporter.say("the process of RANK 0 writes the fixture")
            return
        made: dict[str, Any] = dict(found.provenance)
        made["content"] = _content(found.states, len(stimuli)) if stimuli else None
        job.ledger.note(itertools.chain(*kind.samples().values()), job.caller.stamp)
        made["first"] = {name: job.ledger.first(own) for name, own in kind.samples().items()}
        made["rule"], made["origin"] = _rule(job, stimuli), job.source.origin
        made["versions"] |= {name: version(name) for name in ("numpy", "layerclaims")}
        if stimuli and job.averages_first_token(found.stimuli[0]):
            made["first_token_ratio"] = _first_token_ratio(found.states, len(stimuli))
        writer.write(found.states, console, job, dtype=job.source.dtype, **made)


def _rule(job: "ExtractionJob", stimuli: Sequence[Stimulus]) -> str:
    """Which tokens were read, in words."""
    if not stimuli:
        return "the tokens that each experiment names"
    rule = RULES[job.pooling]
    if job.request and any(each.span for each in stimuli):
        rule += ", of the target where a text has one"
    if any(each.token == EVERY for each in stimuli):
        rule += ", or each token where a set asks for every one"
    if job.pooling == TARGET:
        opening = job.opening(stimuli[0])
        rule += f", with {opening} first" if opening else ", with no start token"
    return rule if job.pooling == SERVED else f"{rule}; {LAST_LAYER}"


def tokens(model: Model, given: str, console: Console) -> Iterator[dict[str, Any]]:
    """Each text's tokens, and the places of those that will be read."""
    with running():
        origin, revision = locate(model, given)
        default = _default_pooling(model, origin, revision)
        recipe = identity.recipe(model.study, model.id, {}, default)
        job = _job(model, origin, revision, recipe, Hardware("cpu"), console)
        yield from job.shown(model.study.kind.stimuli(model.spec.prompt))
