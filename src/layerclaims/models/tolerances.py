"""Decide whether a fast strategy gave the same results as plain passes.

Logits are compared whatever the metric is, because a probability or a KL divergence can be small
however wrong the pass was. They must agree to within a small part of the edits' own effects.

In half precision no two strategies agree closely. Both are then compared with float32 arithmetic,
and the fast one may be only a few times further from that than the plain one is.
"""

from typing import NamedTuple

import numpy as np

from layerclaims.models.strategies import Strategy
from layerclaims.models.work import Outcome, Work
from layerclaims.stats.arrays import Array

STATE_TOLERANCE = 5e-5  # of a vector's length
LOGIT_TOLERANCE = 1e-3
_SHARE_OF_EFFECT = 0.02
_ROUNDING = 32 * float(np.finfo(np.float32).eps)  # of a logit's size, which no pass can beat
_HALF_PRECISION_FACTOR = 4


class _Errors(NamedTuple):
    """The largest errors among some runs. `states` has one for each block of each capture."""

    logits: float
    states: Array


def relative_errors(vectors: Array, expected: Array) -> Array:
    """Return each vector's error as a share of its length. The last axis is the width."""
    errors = np.linalg.norm(np.subtract(vectors, expected, dtype=np.float64), axis=-1)
    return np.asarray(errors / np.linalg.norm(expected.astype(np.float64), axis=-1).clip(1e-30))


def _logit_differences(witnesses: Array, others: Array) -> Array:
    """Return the typical change in a difference of two logits, for each prompt and run."""
    return np.asarray(np.sqrt(2 * np.mean(np.square(witnesses - others), axis=-1)))


def edit_sizes(outcome: Outcome) -> Array:
    """Measure how far each condition moves the logits, with the shape (prompts, conditions)."""
    return _logit_differences(outcome.witnesses[:, 1:], outcome.witnesses[:, :1])


def _errors(outcome: Outcome, reference: Outcome, work: Work) -> _Errors:
    """Measure the largest errors of an outcome's logits and states against a reference."""
    by_block = [np.zeros(1)]  # The zero lets us concatenate even if nothing is captured.
    for states, expected in zip(outcome.states, reference.states, strict=True):
        by_block.append(relative_errors(states, expected).max(axis=(0, 1, 2)))
    if work.metric is None:
        return _Errors(0, np.concatenate(by_block))
    errors = [_logit_differences(outcome.witnesses, reference.witnesses).ravel()]
    if work.metric.name == "logprob":  # A sum over many tokens has more rounding than one logit.
        values = np.column_stack([outcome.values, np.nan_to_num(outcome.source_values)])
        expected = np.column_stack([reference.values, np.nan_to_num(reference.source_values)])
        errors.append((np.abs(values - expected) - 5e-6 * np.abs(expected)).ravel())
    return _Errors(float(np.concatenate(errors).max()), np.concatenate(by_block))


def _logit_tolerance(reference: Outcome, strategy: Strategy) -> float:
    """Return the error allowed in logits: a small share of the largest effect, within bounds."""
    # Prefix caching gets half, because it has other arithmetic and only a few runs are checked.
    absolute = LOGIT_TOLERANCE / 2 if strategy.reuses_prefixes else LOGIT_TOLERANCE
    effect = edit_sizes(reference).max(initial=0)
    if not effect:  # With no edit, what matters is how far the logits differ from one another.
        effect = _logit_differences(reference.witnesses, np.zeros(1)).max()
    return min(absolute, max(_SHARE_OF_EFFECT * float(effect), _ROUNDING * reference.logit_size))


def disagreement(
    work: Work, strategy: Strategy, fast: Outcome, plain: Outcome, exact: Outcome | None = None
) -> str | None:
    """Say how a fast strategy's results differ from plain ones, or return None if they agree.

    `exact` has the same runs in float32 arithmetic, if the model is in half precision.
    """
    reference = exact or plain
    errors = _errors(fast, reference, work)
    allowed = _Errors(0, np.full(len(errors.states), STATE_TOLERANCE))
    if work.metric is not None:
        allowed = allowed._replace(logits=_logit_tolerance(reference, strategy))
    if exact is not None:
        rounding = _errors(plain, exact, work)
        allowed = _Errors(
            allowed.logits + _HALF_PRECISION_FACTOR * rounding.logits,
            allowed.states + _HALF_PRECISION_FACTOR * rounding.states,
        )
    # These are written with `not`, so that a NaN counts as a disagreement.
    if not errors.logits <= allowed.logits:
        return f"its logits differ from a plain pass's by {errors.logits:.1g}"
    if not np.all(errors.states <= allowed.states):
        return f"its states differ from a plain pass's by {errors.states.max():.1g} of their length"
    return None
