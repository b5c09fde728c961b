"""Run a model on a study's stimuli, and then write its fixture.

Importing this module does not import torch. That happens inside `running()`.
"""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import Console

from layerclaims._progress import Reporter
from layerclaims.claims.evidence import stamps
from layerclaims.claims.evidence.fixtures import Fixture
from layerclaims.claims.pipeline import reducing
from layerclaims.claims.pipeline.origins import ModelLocation, locate
from layerclaims.claims.pipeline.writer import FixtureWriter, ReadingOptions
from layerclaims.claims.study import Model, identity
from layerclaims.claims.study.identity import Recipe
from layerclaims.datasets.states import EVERY_TOKEN, SERVED, TARGET, States, Stimulus
from layerclaims.errors import LayerclaimsError
from layerclaims.models.loaded_model import running
from layerclaims.stats.arrays import ratio

if TYPE_CHECKING:
    from layerclaims.models.extraction import ExtractionJob

_NOTABLE_FIXTURE_BYTES = 10_000_000  # We announce the size of a fixture that is at least this big.
_LAST_LAYER_RULE = "the last layer is after the final norm, where the model has one"


@dataclass(frozen=True)
class Hardware:
    """How to load a model on this machine. None of this belongs in a registration.

    Attributes
    ----------
    device : A device such as "cpu", or None for the best one here.
    max_memory : The most bytes of weights to keep on the device. The rest are offloaded.
    allow_pickle : Whether to load weights from a pickle, which can run any code.
    """

    device: str | None = None
    max_memory: int | None = None
    allow_pickle: bool = False


def extract_model(
    model: Model,
    name_or_path: str,
    options: ReadingOptions,
    hardware: Hardware,
    console: Console,
    *,
    replace: bool = False,
    runs: Path | None = None,
) -> None:
    """Run one of a study's models, and write its fixture.

    Under a launcher such as torchrun, all the processes share the work, and the first one writes.

    Parameters
    ----------
    name_or_path : Where its weights are, in any form that `locate` takes.
    options : The dtype, pooling or prompt that the user asked for.
    replace : Whether to write over a fixture that came from other weights.
    runs : A folder in which to save the model's rankings as TREC runs. The caller must first ask
        `Kind.check_has_runs`.
    """
    kind = model.study.kind
    kind.stimuli()  # This reports bad or missing data before the slow import of torch.
    with running():
        location, revision = locate(model, name_or_path)
        default_pooling = _default_pooling(model, location, revision)
        writer = FixtureWriter(
            model, location, options, replace=replace, default_pooling=default_pooling
        )
        job = _make_job(model, location, revision, writer.recipe, hardware, console)
        _announce_size(writer, job)

        stimuli = kind.stimuli(writer.recipe.prompt)
        extracted = job.extract(stimuli) if stimuli else None
        if job.process.rank != 0:
            kind.assist(model.id, job)
            job.reporter.say("this process has done its share. That of RANK 0 writes the fixture")
            return

        if extracted is None:
            fixture = _run_experiments_only(writer, job)
        else:
            states = extracted.states
            facts = extracted.provenance | _facts_of_job(model, job)
            facts["content"] = _content_digest(states, len(stimuli))
            facts["rule"] = _reading_rule(job, stimuli)
            if job.averages_first_token(extracted.stimuli[0]):
                facts["first_token_ratio"] = _first_token_ratio(states, len(stimuli))
            fixture = reducing.reduce_to_fixture(writer, states, facts, console, job=job, runs=runs)
        writer.write(fixture, console)


def preview_tokens(model: Model, name_or_path: str, console: Console) -> Iterator[dict[str, Any]]:
    """Yield each text's tokens and the positions that will be read, without loading any weights."""
    with running():
        location, revision = locate(model, name_or_path)
        default_pooling = _default_pooling(model, location, revision)
        recipe = identity.recipe(model.study, model.id, {}, default_pooling)
        job = _make_job(model, location, revision, recipe, Hardware("cpu"), console)
        yield from job.token_previews(model.study.kind.stimuli(model.spec.prompt))


def _default_pooling(model: Model, location: ModelLocation, revision: str | None) -> str:
    """Choose "served" for a sentence-transformers model in a study of embeddings, else "mean"."""
    from layerclaims.models.sources import Source

    if not model.study.kind.embeds or model.spec.random_seed is not None:
        return "mean"
    source = Source(location.name_or_path, revision)
    if not location.folder:
        source = source.resolved()
    is_sentence_transformer = bool(source.file("modules.json"))
    return SERVED if is_sentence_transformer else "mean"


def _make_job(
    model: Model,
    location: ModelLocation,
    revision: str | None,
    recipe: Recipe,
    hardware: Hardware,
    console: Console,
) -> "ExtractionJob":
    """Prepare to read a model as the recipe says. The job loads the weights only if it must."""
    from layerclaims.models.extraction import ExtractionJob
    from layerclaims.models.loader import ModelLoader
    from layerclaims.models.loading import Checkpoint
    from layerclaims.models.sharing import launched
    from layerclaims.models.sources import Source

    study, pooling = model.study, str(recipe.pooling)
    if pooling == SERVED and recipe.random_seed is not None:
        raise LayerclaimsError(
            f'{study.path}: random weights are not served: the pooling "served" needs a trained '
            f'sentence-transformers model. Give {model.id} another pooling, such as "mean".'
        )
    source = Source(
        location.name_or_path,
        revision,
        recipe.random_seed,
        recipe.dtype or "float32",
        device=hardware.device,
        max_memory=hardware.max_memory,
        allow_pickle=hardware.allow_pickle,
    )
    process = launched()
    job = ExtractionJob(
        ModelLoader(Checkpoint(source), process.local_rank),
        pooling,
        recipe.max_tokens,
        Reporter(model.id, console),
        study.kind.request(model.id, pooling),
        embeds=study.kind.embeds,
        process=process,
        caller=stamps.caller_in(study.root),
    )
    if location.folder and revision not in (None, job.source.revision):
        raise LayerclaimsError(
            f"{location.folder}: its files have the digest {job.source.revision}, not the "
            f"registered revision {revision}. Correct the revision, or give this model another "
            "--name."
        )
    return job


def _announce_size(writer: FixtureWriter, job: "ExtractionJob") -> None:
    """Before the model runs, refuse a fixture that would be too large, and mention a large one."""
    shape = job.checkpoint.shape()
    if shape is None:
        return
    blocks, width = shape
    size = writer.check_expected_size(blocks, width)
    if size >= _NOTABLE_FIXTURE_BYTES:
        job.reporter.say(f"its fixture will take about {size / 1e6:,.0f} MB")


def _run_experiments_only(writer: FixtureWriter, job: "ExtractionJob") -> Fixture:
    """Compute the fixture of a study that reads no hidden states, and only runs experiments."""
    model, study = writer.model, writer.model.study
    shape = job.checkpoint.shape()
    if shape is None:
        raise LayerclaimsError(
            f"{job.source.location}: its configuration does not say how many blocks it has, and an "
            "experiment needs to know. Use another model."
        )
    blocks, width = shape
    facts = job.model_provenance() | _facts_of_job(model, job)
    facts["rule"] = "the tokens that each experiment names"
    facts["similarity"] = writer.recipe.similarity or "cosine"
    provenance = writer.provenance(facts | {"blocks": blocks, "width": width})

    arrays = study.kind.run_without_states(model.id, job, blocks)
    reducing.check_measured_size(writer, arrays)
    return Fixture(provenance, arrays)


def _facts_of_job(model: Model, job: "ExtractionJob") -> dict[str, Any]:
    """Gather the fields of the provenance that do not depend on any states.

    One of them is `first`: for each set, when these weights first read any of its texts. So this
    also enters the study's texts in the model's ledger.
    """
    kind = model.study.kind
    all_texts = itertools.chain.from_iterable(kind.samples().values())
    job.ledger.note(all_texts, job.caller.stamp)
    our_versions = {library: version(library) for library in ("numpy", "layerclaims")}
    return {
        "first": {name: job.ledger.first(texts) for name, texts in kind.samples().items()},
        "origin": job.source.origin,
        "dtype": job.source.dtype,
        "versions": job.versions | our_versions,
    }


def _content_digest(states: States, text_count: int) -> str:
    """Digest the deepest layer that was kept, for up to 1,024 evenly spaced texts."""
    rows = np.arange(0, text_count, text_count // 1024 + 1)
    deepest_layer = states.read(rows, states.poolings[0], slice(-1, None))
    return hashlib.sha256(deepest_layer.tobytes()).hexdigest()


def _first_token_ratio(states: States, text_count: int) -> float:
    """Measure how far the first token's state outweighs the last token's.

    Many decoders have a huge state at their first token, which then dominates a mean over tokens.
    We take the median ratio of the two norms over up to 64 texts, at the layer where it is highest.
    """
    rows = np.arange(0, text_count, text_count // 64 + 1)
    first_norms = np.linalg.norm(states.read(rows, "cls", slice(None)), axis=-1)
    last_norms = np.linalg.norm(states.read(rows, "last", slice(None)), axis=-1)
    ratios = np.nan_to_num(ratio(first_norms, last_norms))  # of shape (texts, layers)
    return round(float(np.median(ratios, axis=0).max()), 1)


def _reading_rule(job: "ExtractionJob", stimuli: Sequence[Stimulus]) -> str:
    """Say in words which tokens were read, for the fixture's provenance."""
    rule = reducing.POOLING_RULES[job.pooling]
    if job.request and any(stimulus.span for stimulus in stimuli):
        rule += ", of the target where a text has one"
    if any(stimulus.token == EVERY_TOKEN for stimulus in stimuli):
        rule += ", or each token where a set asks for every one"
    if job.pooling == TARGET:
        start_token = job.start_token_before(stimuli[0])
        rule += f", with {start_token} first" if start_token else ", with no start token"
    if job.pooling != SERVED:
        rule += f"; {_LAST_LAYER_RULE}"
    return rule
