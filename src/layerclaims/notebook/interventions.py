"""Readouts and interventions: what a model predicts, and what that depends on."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from layerclaims.analyses.effects import EffectResult
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.evidence import prompts
from layerclaims.evidence.columns import Sheet
from layerclaims.kinds.texts import results
from layerclaims.notebook import reading, tables
from layerclaims.pipeline.extracting import running
from layerclaims.project import nearest_root
from layerclaims.registration.experiments import Procedure
from layerclaims.registration.request import Request
from layerclaims.registration.schema import Analysis, Extraction
from layerclaims.stats.arrays import Array

_OF_READING = {
    "bos": True,
    "chat": False,
    "max_tokens": None,
    "dtype": None,
    "device": None,
    "seed": 0,
}


@dataclass(frozen=True)
class Call:
    """All that a study needs to run an experiment again."""

    how: Procedure
    sheet: Sheet
    direction: Array | None
    reading: reading.Reading
    seed: int


def _run(method: str, model: Any, rows: Any, given: Mapping[str, Any]) -> EffectResult:
    keys = {k: v for k, v in given.items() if k not in ("model", "rows", "options")} | given[
        "options"
    ]
    own = {name: keys.pop(name, default) for name, default in _OF_READING.items()}
    for key in keys.keys() - Procedure.model_fields.keys():
        raise LayerclaimsError(f"{unknown('option', key, [*Procedure.model_fields, *own])}.")
    vector = keys.pop("direction", None)
    keys |= {"layer": reading.window(keys["layer"])[0]} if keys.get("layer") is not None else {}
    try:
        how = Procedure.model_validate(
            keys | {"method": method, "direction": None if vector is None else "given"}
        )
        extraction = Extraction.model_validate({k: own[k] for k in ("max_tokens", "dtype")})
        analysis = Analysis(seed=own["seed"])
    except ValidationError as error:
        problem = error.errors()[0]
        said = [*map(str, problem["loc"][:1]), problem["msg"].removeprefix("Value error, ")]
        raise LayerclaimsError(f"{': '.join(said)}.") from None
    direction = None if vector is None else results.direction_of(vector, how.layer or 0)
    found = prompts.read(sheet := tables.sheet(rows, prompts.text_column(how)), how)
    request = Request(poolings=("last",), layers=("all",), start=own["bos"], chat=own["chat"])
    with running(model[0] if isinstance(model, tuple | list) and model else None):
        from layerclaims.extraction.loaded import Reloader

        job = reading.job_for(model, extraction, request, own["device"])
        experiment = Reloader(job).prepared(how, found, direction, analysis.seed)
        arrays = experiment.run(nearest_root(Path.cwd()))
    assert arrays  # as no other process shares the job
    stimuli = {key: own[key] for key in ("bos", "chat") if own[key] != _OF_READING[key]}
    blocks, _ = job.checkpoint.shape() or (None, None)
    read = reading.Reading.of(job, extraction, stimuli, blocks=blocks)
    call = Call(how, sheet, direction, read, analysis.seed)
    sample = found.units.sample((), analysis.resamples, analysis.seed)
    return results.result(how, found.places, arrays, sample, tokens=experiment.tokens, call=call)


def score(
    model: Any,
    rows: Any,
    *,
    text: str | None = None,
    answer: Any = None,
    foil: Any = None,
    **options: Any,
) -> EffectResult:
    """Each row's log p(answer) less log p(foil), summed over their tokens.

    With no foil it is the first alone, and with no answer that of the whole text.

    Parameters
    ----------
    model, rows : As for `read`. The model must have a causal or masked language-model head.
    text : The column of prompts.
    answer, foil : A column, or several. An answer is appended as written, so " Mary" has its space.
        Several columns, or a list in a cell, add their probabilities.
    options : `metric`, `over`, `glue`, `group` and `seed`, which the guide to interventions
        defines; and `bos`, `chat`, `max_tokens`, `dtype` and `device`, as for `read`.
    """
    return _run("score", model, rows, locals())


def lens(
    model: Any,
    rows: Any,
    *,
    text: str | None = None,
    answer: Any = None,
    foil: Any = None,
    **options: Any,
) -> EffectResult:
    """`score` at each layer, through the model's own final norm and head: the logit lens."""
    return _run("lens", model, rows, locals())


def attention(
    model: Any, rows: Any, *, text: str | None = None, at: Any = "last", to: Any, **options: Any
) -> EffectResult:
    """Each head's attention, averaged over the tokens `at` one place and summed `to` another.

    `to` may also be "previous"; "duplicate", for earlier copies of the token; or "induction", for
    the tokens that followed those.
    """
    return _run("attention", model, rows, locals())


def patch(
    model: Any,
    rows: Any,
    *,
    text: str | None = None,
    source: str,
    answer: Any = None,
    foil: Any = None,
    site: str = "residual",
    at: Any = "last",
    **options: Any,
) -> EffectResult:
    """`score` on `text`, with a site's state taken from the run on `source`, block by block.

    Parameters
    ----------
    site : "residual", which is a block's input; "attention" or "mlp", as each is added to the
        stream; "block", for their sum; or "heads", one at a time.
    at : "last", "first", "all" at once or "each" in turn; a column of words, or two of characters;
        or a list or dict of such places.
    options : As for `score`; `source_at`; `direct`, for direct effects too; and `heads`, to patch
        those together and rank them among `draws` random sets.
    """
    return _run("patch", model, rows, locals())


def ablate(
    model: Any,
    rows: Any,
    *,
    text: str | None = None,
    answer: Any = None,
    foil: Any = None,
    site: str = "residual",
    at: Any = "last",
    using: str = "mean",
    **options: Any,
) -> EffectResult:
    """`score`, with a site's state set to "zero", to its "mean" or to another row's, a "resample".

    Parameters
    ----------
    options : As for `patch`, where `source` now names the texts to average or draw from; `within`,
        a column such as the template that they must share; and a `direction` with its `layer`, to
        ablate that alone and rank it among `draws` random ones.
    """
    return _run("ablate", model, rows, locals())


def steer(
    model: Any,
    rows: Any,
    direction: Any,
    *,
    layer: int | str,
    scale: float = 1,
    text: str | None = None,
    answer: Any = None,
    foil: Any = None,
    site: str = "residual",
    at: Any = "last",
    **options: Any,
) -> EffectResult:
    """`score`, with `scale` times a direction added to a layer.

    `direction` is a vector; or a probe's result, for which `scale` is in units of the probe's
    score. The p-value is its rank among `draws` random directions of its norm.
    """
    return _run("steer", model, rows, locals())
