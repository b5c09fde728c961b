"""`extract` and `import`: from a model's states to its fixture."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from layerclaims import project
from layerclaims._files import file_digest, timestamp
from layerclaims.commands.filing import RULES, Filing
from layerclaims.commands.origins import Origin, locate
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence.states import States, load_array
from layerclaims.stats.arrays import ratio
from layerclaims.study import Model, Study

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


def _extract_one(
    model: Model,
    given: str,
    chosen: dict[str, str | None],
    hardware: Hardware,
    progress: Progress,
    replace: bool,
) -> None:
    from layerclaims.extraction import job, loading

    origin, revision = locate(model, given)
    filing = Filing(model, origin, chosen, replace=replace)
    recipe, pooling = filing.recipe, str(filing.recipe.pooling)
    location = str(origin.folder or str(origin.hub).partition("@")[0])
    dtype = recipe.dtype or "float32"
    source = loading.Source(location, revision, recipe.random_seed, dtype, **vars(hardware))
    if origin.folder and revision and revision != (actual := loading.resolve(source)):
        raise LayerclaimsError(
            f"{location}: its files have the digest {actual}, not the registered revision "
            f"{revision}. Correct the revision, or give this model another --name."
        )
    stimuli, prompt = model.study.kind.stimuli(), recipe.prompt or ""
    found = job.extract(
        model.id, source, stimuli, prompt=prompt, max_tokens=recipe.max_tokens, progress=progress
    )
    if found:
        swayed = pooling in found.pool_first_token
        filing.write(
            found.states,
            progress.console,
            origin=source.origin,
            revision=found.revision,
            rule=f"{RULES[pooling]}; {LAST_LAYER}",
            dtype=dtype,
            device=found.device,
            truncated=found.truncated,
            max_tokens=found.max_tokens,
            first_token_ratio=_first_token_ratio(found.states, len(stimuli)) if swayed else None,
            versions={**found.versions, **{n: version(n) for n in ("numpy", "layerclaims")}},
            extracted_at=timestamp(found.first_written),
        )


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
    registration = study.registration
    models = models or [m for m in registration.model_ids if not registration.model(m).archived]
    ids = [name or project.model_id(given, [study]) for given in models]
    if len(set(ids)) < len(set(models)):
        raise LayerclaimsError("Two models would share a name. Extract each with its own --name.")
    study.kind.stimuli()  # bad or missing data is reported before the slow imports
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")  # never ask the Hub to convert
    try:
        import layerclaims.extraction.job  # noqa: F401
    except ModuleNotFoundError as error:
        raise LayerclaimsError(
            f"Extraction needs {error.name}, which is in the `extract` extra. Install layerclaims "
            'again with it: `pip install ".[extract]"` in its checkout.'
        ) from error
    failed = []
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        for given, model in zip(models, ids, strict=True):
            try:
                _extract_one(study.model(model), given, chosen, hardware, bar, replace)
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
) -> None:
    """Make a fixture from states that another tool saved."""
    study, filing = model.study, Filing(model, Origin(), chosen, replace=replace)
    pooling = str(filing.recipe.pooling)
    array = load_array(path, array_name, study.kind.shape())
    for stimulus, vectors in zip(study.kind.stimuli(), array, strict=True):
        if not np.isfinite(vectors).all():
            raise LayerclaimsError(
                f"{path}: the states of {stimulus.text!r:.80} are not finite. Make them in float32."
            )
    filing.write(
        States.of(array, pooling),
        console,
        origin="imported",
        revision=file_digest(path)[:40],
        rule=f"as the other tool made them, taken to be {RULES[pooling]}",
        dtype=array.dtype.name,
        device="unknown",
        extracted_at=timestamp(min(path.stat().st_mtime, time.time())),
    )
