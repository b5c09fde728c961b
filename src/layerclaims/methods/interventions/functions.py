"""Readouts and interventions: what a model predicts, and what that depends on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from layerclaims.claims.pipeline.extracting import running
from layerclaims.claims.registration.schema import Analysis, Extraction
from layerclaims.datasets import frames
from layerclaims.datasets.columns import Sheet
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.interventions import choices, probe_directions, prompts, results
from layerclaims.methods.interventions.directions import Direction, Origin
from layerclaims.methods.interventions.effects import EffectResult
from layerclaims.methods.interventions.specs import MASK, Procedure
from layerclaims.methods.probing.probes import ProbeResult
from layerclaims.methods.reading import reading
from layerclaims.methods.reading.states import plain
from layerclaims.models.request import Request
from layerclaims.stats.choices import Choice, chosen_cells, first_defect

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
    direction: Direction | None
    reading: reading.Reading
    seed: int
    choices: Sequence[Choice]  # on which rows its heads or its direction were chosen


def _as_registered(value: Any) -> Any:
    """Write layers or places as a registration does, with plain integers and lists."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return {label: _as_registered(place) for label, place in value.items()}
    if isinstance(value, list | tuple | range):
        return [_as_registered(entry) for entry in value]
    return value


def _origin(probe: ProbeResult) -> Origin:
    """Say which model and site a probe read, if its states came from `read`."""
    source = probe.given.states.source if probe.given else None
    if source is None:
        return Origin()
    return Origin(
        site=source.stimuli.get("site", "residual"),
        model=Path(source.model).name if source.model else "a loaded model",
        revision=source.revision if source.model else None,
        weights=source.weights,
    )


def _where_it_was_read(probe: ProbeResult) -> dict[str, Any]:
    """Give the default `site` of a probe's direction, and its `layer` if it read only one."""
    site = _origin(probe).site
    if site is None:
        return {}
    if len(probe.layers) == 1:
        return {"site": site, "layer": int(probe.layers[0])}
    return {"site": site}


def _direction(given: Any, how: Procedure, seed: int) -> Direction | None:
    if given is None:
        return None
    if not isinstance(given, ProbeResult):
        return Direction.of_vector(plain(given))
    states = given.given.states if given.given else None
    return probe_directions.of_probe(given, states, how, seed, _origin(given))


def _choices(heads: Any, direction: Any, how: Procedure) -> list[Choice]:
    """Find the rows on which the heads or the direction of a call were chosen."""
    if isinstance(direction, ProbeResult):
        return choices.of_probe(direction.design, how)
    row_sets = dict.fromkeys(cell.rows for cell in chosen_cells(heads))
    return [choices.of_heads(rows) for rows in row_sets if rows]


def _as_error(error: ValidationError) -> LayerclaimsError:
    problem = error.errors()[0]
    parts = [*map(str, problem["loc"][:1]), problem["msg"].removeprefix("Value error, ")]
    return LayerclaimsError(f"{': '.join(parts)}.")


def _run(method: str, model: Any, rows: Any, arguments: Mapping[str, Any]) -> EffectResult:
    """Check a call's keyword arguments, run its experiment, and keep what `register` needs."""
    allowed = [key for key in (*Procedure.model_fields, *_OF_READING) if key != "method"]
    for key in arguments:
        if key not in allowed:
            raise LayerclaimsError(f"{unknown('option', key, allowed)}.")
    keys = {key: value for key, value in arguments.items() if value is not None}
    settings = {key: keys.pop(key, default) for key, default in _OF_READING.items()}
    for key in keys.keys() & {"layer", "at", "source_at", "to"}:
        keys[key] = _as_registered(keys[key])
    given_direction = keys.get("direction")
    if given_direction is not None:
        keys["direction"] = "given"
    if isinstance(given_direction, ProbeResult):
        if given_direction.given and given_direction.given.trained:  # a transfer's result
            given_direction = given_direction.given.trained
        keys = _where_it_was_read(given_direction) | keys
    try:
        how = Procedure.model_validate(keys | {"method": method})
        extraction = Extraction(max_tokens=settings["max_tokens"], dtype=settings["dtype"])
        analysis = Analysis(seed=settings["seed"])
        request = Request(
            poolings=("last",), layers=("all",), start=settings["bos"], chat=settings["chat"]
        )
    except ValidationError as error:
        raise _as_error(error) from None

    sheet = frames.sheet(rows, prompts.text_column(how))
    table = prompts.read(sheet, how)
    direction = _direction(given_direction, how, analysis.seed)
    with running(model[0] if isinstance(model, tuple | list) and model else None):
        from layerclaims.methods.interventions.loaded import Reloader

        job = reading.job_for(model, extraction, request, settings["device"])
        experiment = Reloader(job).prepared(how, table, direction, analysis.seed)
        arrays = experiment.run()
    assert arrays  # as no other process shares the job

    if experiment.how.at == MASK and not prompts.is_column(sheet, MASK):
        how = experiment.how  # so that a claim's statement names the mask
    stimuli = {key: settings[key] for key in ("bos", "chat") if settings[key] != _OF_READING[key]}
    blocks, _ = job.checkpoint.shape() or (None, None)
    read = reading.Reading.of(job, extraction, stimuli, blocks=blocks)
    made_choices = _choices(keys.get("heads"), given_direction, how)
    call = Call(how, sheet, direction, read, analysis.seed, made_choices)
    sample = table.units.sample((), analysis.resamples, analysis.seed)
    return results.result(
        how,
        table.places,
        arrays,
        sample,
        tokens=experiment.tokens,
        call=call,
        row_set=table.row_set,
        defect=first_defect(made_choices, table.row_set),
    )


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
    return _run("score", model, rows, {"text": text, "answer": answer, "foil": foil, **options})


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
    return _run("lens", model, rows, {"text": text, "answer": answer, "foil": foil, **options})


def attention(
    model: Any, rows: Any, *, text: str | None = None, at: Any = None, to: Any, **options: Any
) -> EffectResult:
    """Each head's attention, averaged over the tokens `at` one place and summed `to` another.

    `to` may also be "previous"; "duplicate", for earlier copies of the token; or "induction", for
    the tokens that followed those. `at` is by default the last token, or a masked model's mask.
    """
    return _run("attention", model, rows, {"text": text, "at": at, "to": to, **options})


def patch(
    model: Any,
    rows: Any,
    *,
    text: str | None = None,
    source: str,
    answer: Any = None,
    foil: Any = None,
    site: str | None = None,
    at: Any = None,
    **options: Any,
) -> EffectResult:
    """`score` on `text`, with a site's state taken from the run on `source`, block by block.

    Parameters
    ----------
    site : "residual", the default, which is a block's input; "attention" or "mlp", the output of
        that part; "block", for all that a block adds; or "heads", one at a time.
    at : "last", "first", "mask", "all" at once or "each" in turn; a token's position, such as -2;
        a column of words, or two of characters; or a list or dict of such places. The default is
        where the scored predictions are made: the last token if there is an answer, every
        position if the whole text is scored, and the mask for a masked model.
    options : As for `score`; `source_at`; `direct`, for direct effects too; and `heads`, to patch
        those together and rank them among `draws` random sets.
    """
    columns = {"text": text, "source": source, "answer": answer, "foil": foil}
    return _run("patch", model, rows, {**columns, "site": site, "at": at, **options})


def ablate(
    model: Any,
    rows: Any,
    *,
    text: str | None = None,
    answer: Any = None,
    foil: Any = None,
    site: str | None = None,
    at: Any = None,
    using: str = "mean",
    **options: Any,
) -> EffectResult:
    """`score`, with a site's state set to "zero", to its "mean" or to another row's, a "resample".

    Parameters
    ----------
    options : As for `patch`, where `source` now names the texts to average or draw from; `within`,
        a column such as the template that they must share; and a `direction` with its `layer`, to
        ablate that alone and rank it among `draws` random ones. `steer` describes those three.
    """
    columns = {"text": text, "answer": answer, "foil": foil}
    edit = {"site": site, "at": at, "using": using}
    return _run("ablate", model, rows, {**columns, **edit, **options})


def steer(
    model: Any,
    rows: Any,
    direction: Any,
    *,
    layer: int | str | Sequence[int | str] | None = None,
    scale: float = 1,
    text: str | None = None,
    answer: Any = None,
    foil: Any = None,
    site: str | None = None,
    at: Any = None,
    **options: Any,
) -> EffectResult:
    """Add `scale` times a direction to a layer's states, and measure the change in `score`.

    The p-value is the direction's rank among `draws` random directions of the same length. For a
    probe, those come from refitting it to shuffled labels. For a bare vector, they are drawn with
    the covariance of the states that are edited.

    Parameters
    ----------
    direction : A vector, or the result of `probe`. For a probe, `scale` is in units of its score.
        A probe of states from `read` is refused for any other model or site than the one it read.
    layer : The layer to edit, such as 6, -2 or "50%". A list or a range edits each layer in turn,
        and gives the result an axis of them. The default is a probe's layer, if it has only one.
    site : The default is the site that the probe read, or else "residual".
    at, options : The places to edit, and the options of the metric, which `patch` describes.
    """
    columns = {"text": text, "answer": answer, "foil": foil}
    edit = {"direction": direction, "layer": layer, "scale": scale, "site": site, "at": at}
    return _run("steer", model, rows, {**columns, **edit, **options})
