"""Turn standard normal noise and a planted effect into the values of an experiment's metric.

Each metric keeps its own range, so that a rehearsal speaks in the metric's units and can tell that
a bound is out of reach. An effect is given in standard deviations of one row's effect on a logit
difference. One of STRONG_EFFECT takes a bounded metric, such as an accuracy, across its whole
range.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from layerclaims.methods.interventions.aligning import Scored
from layerclaims.methods.interventions.spec import CUSTOM, ExperimentSpec
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.noise import STRONG_EFFECT, SimulationSettings

TRACE = 1e-12  # the size of the noise in a noiseless simulation, too small to change any mean
_UNIFORM_LOSS = float(np.log(50_000))  # the loss of a uniform guess over a usual vocabulary
_LEAST_LOSS = 0.01  # the loss of a model with a strong effect
_USUAL_LOSS = 5.0  # the loss of a model that is about to be edited
_SMALLEST_KL = 1e-3  # Even an edit with no effect disturbs the logits by this much.
# The standard deviation of a probability on the probit scale, and of the log of a KL divergence.
_SPREAD = 0.5
_KEPT_BY_AN_EDIT = 0.9  # the correlation of a row's bounded metric before and after an edit


@dataclass(frozen=True)
class RunNoise:
    """Standard normal noise for the runs of an edit.

    `unedited` and `source` have the shape (rows,), and `edit` the shape (rows, *cells).
    """

    unedited: Array
    source: Array
    edit: Array


@dataclass(frozen=True)
class Runs:
    """The metric in the runs of an edit, with the shapes of `RunNoise`."""

    unedited: Array
    source: Array
    edited: Array


def _is_yes_or_no(spec: ExperimentSpec) -> bool:
    if spec.metric_name == "agreement":
        return spec.scored is not Scored.EVERY_POSITION
    return spec.metric_name == "accuracy"


def _is_difference(spec: ExperimentSpec) -> bool:
    """Tell whether the metric has either sign. Nothing is known of a user's own, so it may have."""
    return bool(spec.columns.foil) or spec.metric_name == CUSTOM


def _shares(spec: ExperimentSpec, means: ArrayLike, noise: Array) -> Array:
    """Draw values from 0 to 1 that have these means. A difference of two lies from -1 to 1."""
    means = np.clip(means, 0, 1)
    if np.all(np.abs(noise) <= TRACE):  # The simulation is noiseless.
        shares = means + noise
    elif _is_yes_or_no(spec):
        shares = noise > special.ndtri(1 - means)
    else:
        centres = special.ndtri(np.clip(means, 1e-4, 1 - 1e-4)) * np.hypot(1, _SPREAD)
        shares = special.ndtr(centres + _SPREAD * noise)
    return floats(2 * shares - 1 if _is_difference(spec) else shares)


def readout(spec: ExperimentSpec, effects: Array, noise: Array, positions: int) -> Array:
    """Simulate `score`, `lens` or `attention`. With no effect, the model knows nothing.

    `effects` has the shape (*cells,), and `noise` and the result the shape (rows, *cells).
    """
    skill = np.clip(effects / STRONG_EFFECT, -1, 1)
    if spec.metric_name == "attention":
        uniform = 1 / positions
        return _shares(spec, uniform + skill * np.where(skill > 0, 1 - uniform, uniform), noise)
    if spec.metric_name in ("probability", "accuracy", "agreement"):
        return _shares(spec, (1 + skill) / 2 if _is_difference(spec) else skill, noise)
    if _is_difference(spec):
        return floats(effects + noise)
    means = _UNIFORM_LOSS * np.where(skill > 0, (_LEAST_LOSS / _UNIFORM_LOSS) ** skill, 1 - skill)
    losses = np.maximum(means + np.minimum(means / 3, 1) * noise, 0)
    return floats(-losses if spec.metric_name == "logprob" else losses)


def _disturbance(spec: ExperimentSpec, effects: ArrayLike, noise: Array) -> Array:
    """Simulate a metric that compares an edited run with the unedited one."""
    sizes = np.abs(effects)
    if spec.metric_name == "agreement":
        return _shares(spec, 1 - sizes / STRONG_EFFECT, noise)
    means = _SMALLEST_KL + (sizes / STRONG_EFFECT) ** 2
    return floats(means * np.exp(_SPREAD * noise - _SPREAD**2 / 2))


def edit(
    spec: ExperimentSpec, effects: Array, noise: RunNoise, simulation: SimulationSettings
) -> Runs:
    """Simulate an experiment that edits. `effects` has the shape (*cells,).

    The planted effect is also the gap between a text and its source, unless the simulation has a
    gap of its own. That gap is never smaller than the effect, so no patch restores more than 1.
    """
    effect = simulation.effect
    gap = max(STRONG_EFFECT, abs(effect)) if simulation.has_gap else effect
    over_cells = (slice(None), *[np.newaxis] * effects.ndim)
    if spec.metric_name in ("kl", "agreement"):
        unedited = np.full(len(noise.unedited), float(spec.metric_name == "agreement"))
        source = _disturbance(spec, gap, noise.source)
        return Runs(unedited, source, _disturbance(spec, effects, noise.edit))

    if spec.metric_name in ("probability", "accuracy"):
        if simulation.has_gap:
            # A harmful patch needs room below the text's share, so its gap is a third of the range.
            gap_in_shares = 0.8 if effect >= 0 else 1 / 3
            changes = gap_in_shares * effects / gap
        else:
            gap_in_shares = float(np.clip(gap / STRONG_EFFECT, -1, 1))
            changes = np.clip(effects / STRONG_EFFECT, -1, 1)
        before = (1 - gap_in_shares) / 2
        renewed = np.sqrt(1 - _KEPT_BY_AN_EDIT**2) * noise.edit
        edited_noise = _KEPT_BY_AN_EDIT * noise.unedited[over_cells] + renewed
        return Runs(
            _shares(spec, before, noise.unedited),
            _shares(spec, before + gap_in_shares, noise.source),
            _shares(spec, before + changes, edited_noise),
        )

    unedited = noise.unedited - gap / 2 - (0 if _is_difference(spec) else _USUAL_LOSS)
    row_gaps = gap + noise.source
    changes = effects * row_gaps[over_cells] / gap if simulation.has_gap else effects
    edited = unedited[over_cells] + changes + noise.edit
    sign = -1 if spec.metric_name == "loss" else 1
    return Runs(sign * unedited, sign * (unedited + row_gaps), sign * edited)


def assumption(spec: ExperimentSpec) -> str:
    """Say in a clause how noisy the simulated rows of an experiment are."""
    is_edit = spec.makes_edits
    if _is_yes_or_no(spec):
        if is_edit and spec.metric_name == "accuracy":
            return "an edit with no net effect still changes the answer in one row of seven"
        return f"each row's {spec.quantity} is either 0 or 1"
    if spec.metric_name in ("attention", "probability", "agreement"):
        # The greatest standard deviation of a simulated share, which is that at a mean of 0.5.
        spread = np.sqrt(np.arcsin(_SPREAD**2 / (1 + _SPREAD**2)) / (2 * np.pi))
        spread *= 2 if _is_difference(spec) else 1
        return f"the {spec.quantity} has a standard deviation of up to {spread:.2f} over the rows"
    if is_edit and spec.metric_name == "kl":
        return (
            "the KL divergence varies over the rows by about half of its mean, which is "
            f"{_SMALLEST_KL:g} for an edit with no effect"
        )
    quantity = f"change in {spec.quantity}" if is_edit else spec.quantity
    sentence = f"the {quantity} has a standard deviation of 1 over the rows"
    if not is_edit and not _is_difference(spec):
        sentence += " (or a third of its mean, if that is less)"
    if spec.restores:
        sentence += f" (which is {1 / STRONG_EFFECT:g} of the gap, for `restored`)"
    return sentence
