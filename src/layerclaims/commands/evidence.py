"""`extract` and `import`: from a model's states to its fixture."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from layerclaims import project
from layerclaims._files import digest, file_digest, timestamp
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence import fixtures
from layerclaims.evidence.states import TARGET, States, load_array
from layerclaims.registration.schema import Extraction
from layerclaims.stats.arrays import ratio
from layerclaims.study import Model, Study, identity
from layerclaims.study.providers import Extracted

RULES = {
    TARGET: "the last token that overlaps the value, with BOS first",
    "mean": "the mean over tokens, without the special ones",
    "mean-special": "the mean over all tokens",
    "cls": "the first token",
    "last": "the last token",
}
LAST_LAYER = "the last layer is after the final norm, where the model has one"


@dataclass(frozen=True)
class Hardware:
    device: str | None = None
    max_memory: int | None = None
    allow_pickle: bool = False


def _recipe(model: Model, chosen: dict[str, str | None]) -> dict[str, Any]:
    """The registration's recipe, with the user's choices for whatever it leaves open."""
    recipe = identity.recipe(model.study, model.id)
    try:
        choices = Extraction.model_validate(chosen).model_dump(exclude_none=True)
    except ValidationError as error:
        problem = error.errors()[0]
        raise LayerclaimsError(f"--{problem['loc'][0]}: {problem['msg']}.") from error
    for key, value in choices.items():
        if recipe.setdefault(key, value) != value:
            raise LayerclaimsError(
                f"{model.study.path}: {key} is {recipe[key]!r} for {model.id}, not {value!r}. "
                f"Drop --{key}, or set it in the registration."
            )
    kind = model.study.kind
    kind.check_reading(model.spec.pooling or choices.get("pooling"), recipe.get("prompt"))
    return {"pooling": kind.pooling(None), **recipe}


def _first_token_ratio(states: States, texts: int) -> float:
    """The first token's norm over the last's: the median of some texts, at its highest layer."""
    rows = np.arange(0, texts, texts // 64 + 1)
    first, last = (
        np.linalg.norm(states.read(rows, end, slice(None)), axis=-1) for end in ("cls", "last")
    )
    return round(float(np.median(np.nan_to_num(ratio(first, last)), axis=0).max()), 1)


def _write(
    model: Model, states: States, recipe: dict[str, Any], console: Console, **made: Any
) -> None:
    if model.spec.blocks not in (None, states.blocks):
        raise LayerclaimsError(
            f"{model.study.path}: {model.id} is registered with {model.spec.blocks} blocks, but "
            f"its states have {states.blocks}. Check the model, or correct `blocks`."
        )
    provenance = fixtures.Provenance(
        kind=model.study.kind.name,
        model=model.id,
        recipe=recipe,
        stimuli_digest=digest(recipe["stimuli"]),
        blocks=states.blocks,
        width=states.width,
        **made,
    )
    arrays = model.study.kind.reduce(model.id, states, recipe["pooling"])
    changed = fixtures.write(model.extracted.path, provenance, arrays)
    size = model.extracted.path.stat().st_size / 1e6
    verb = "wrote" if changed else "kept the identical"
    console.print(f"{model.id}: {verb} {os.path.relpath(model.extracted.path)} ({size:.1f} MB)")
    for flag in Extracted(model.study, model.id).flags():
        console.print(f"{model.id}: {flag}")


def _extract_one(
    model: Model, given: str, chosen: dict[str, str | None], hardware: Hardware, progress: Progress
) -> None:
    from layerclaims.extraction import job, loading

    spec, recipe = model.spec, _recipe(model, chosen)
    location, revision = given, spec.revision
    if spec.load:
        beside = model.study.root / spec.load
        location = str(beside) if beside.is_dir() else spec.load
    elif "@" in given and not Path(given).is_dir():
        location, _, revision = given.rpartition("@")
    dtype = recipe.get("dtype", "float32")
    source = loading.Source(location, revision, spec.random_seed, dtype, **vars(hardware))
    if Path(location).is_dir() and revision and revision != (actual := loading.resolve(source)):
        raise LayerclaimsError(
            f"{location}: its files have the digest {actual}, not the registered revision "
            f"{revision}. Correct the revision, or give this model another --name."
        )
    stimuli, prompt = model.study.kind.stimuli(), recipe.get("prompt") or ""
    found = job.extract(
        model.id, source, stimuli, prompt=prompt, max_tokens=spec.max_tokens, progress=progress
    )
    if found:
        swayed = recipe["pooling"] in found.pool_first_token
        _write(
            model,
            found.states,
            recipe,
            progress.console,
            origin=source.origin,
            revision=found.revision,
            rule=f"{RULES[recipe['pooling']]}; {LAST_LAYER}",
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
                _extract_one(study.model(model), given, chosen, hardware, bar)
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
) -> None:
    """Make a fixture from states that another tool saved."""
    study, recipe = model.study, _recipe(model, chosen)
    array = load_array(path, array_name, study.kind.shape())
    for stimulus, vectors in zip(study.kind.stimuli(), array, strict=True):
        if not np.isfinite(vectors).all():
            raise LayerclaimsError(
                f"{path}: the states of {stimulus.text!r:.80} are not finite. Make them in float32."
            )
    _write(
        model,
        States.of(array, recipe["pooling"]),
        recipe,
        console,
        origin="imported",
        revision=file_digest(path)[:40],
        rule=f"as the other tool made them, taken to be {RULES[recipe['pooling']]}",
        dtype=array.dtype.name,
        device="unknown",
        extracted_at=timestamp(min(path.stat().st_mtime, time.time())),
    )
