"""Say which true values support a claim four times in five, or why the rehearsal cannot tell.

There are two ways to find that value, which has 80% power:

- From the *turning point*: plant many effects of about the size at which the verdict changes, and
  fit a curve to their verdicts. This needs planted effects that move the statistic.
- By *shifting*: plant one size, and slide its trials along the axis (see `power_by_shifting`). This
  also works for ranges and contrasts, but only if the precision does not depend on the value.

The *size* of an effect is what is planted in the simulation, and a *value* is what the test's
statistic then comes to. The user is told only values. `history` defines the other terms, such as
ladder, rung, null, score, contrast and even effect.

The level of 80% is `stats.power.POWER`. Both methods read it, and so does
`TrialHistory.passes_equal_candidates`. The messages in this module spell it out as "four times in
five", so they and the manual must be reworded if it changes.
"""

from dataclasses import dataclass

import numpy as np

from layerclaims._words import listing, number
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.rehearsal import power_by_shifting
from layerclaims.rehearsal.history import (
    ClaimType,
    TrialHistory,
    bounds_of,
    count_supported,
    values_of,
)
from layerclaims.stats import power
from layerclaims.stats.arrays import floats
from layerclaims.stats.noise import STRONG_EFFECT

_NEARBY = 3  # a trial informs the power if its effect is within this factor of the turning point
_MIN_NEARBY_TRIALS = 4  # the fewest to which a curve is fitted
_POWERED = "It is supported four times in five if the true value is"


@dataclass(frozen=True)
class PowerStatement:
    """What a claim's line says about its power.

    Attributes
    ----------
    words : One or more whole sentences.
    powered_value : The true value of the statistic that has 80% power, if one has. Where ranges of
        values have that power, this is the end that lies nearest to the null.
    """

    words: str
    powered_value: float | None = None


def uses_turning_point(history: TrialHistory) -> bool:
    """Whether the power is read from planted effects near the turning point, and not by shifting.

    A p-value cannot be shifted, and the precision of a statistic depends on its value if it is
    bounded or folds the sign.
    """
    if history.turning_point is None:
        return False
    statistic, criterion = history.statistic, history.spec.criterion
    if history.claim_type is ClaimType.GATE or criterion.p_below:
        return True
    if history.reads_experiments and history.is_contrast:
        return False
    is_range = np.isfinite(bounds_of(criterion)).all()
    precision_varies = statistic.is_bounded or history.folds_sign or not history.reads_experiments
    return not is_range and precision_varies


def _size_that_gives(target: float, history: TrialHistory) -> float:
    """Find the planted effect that gives a value, between the first two rungs that enclose it.

    `target` is a value of the statistic. The size is interpolated between those rungs, and rounded
    to one digit. The null counts as a rung of size 0. If no two rungs enclose the target, the
    result is the size of the rung that comes nearest.
    """
    distances = [(abs(history.null - target), 0.0)]  # from the target, each with its rung's size
    for sign in (1, -1):
        last_size, last_value = 0.0, history.null
        for trial in history.ladder:
            if sign * trial.world.effect <= 0 or np.isnan(trial.value):
                continue
            if min(last_value, trial.value) < target <= max(last_value, trial.value):
                share = (target - last_value) / (trial.value - last_value)
                size = last_size + share * (trial.world.effect - last_size)
                # One digit lets claims with like bounds share their rounds.
                return float(f"{size:.1g}")
            last_size, last_value = trial.world.effect, trial.value
            distances.append((abs(last_value - target), last_size))
    _, nearest_size = min(distances)
    return nearest_size


def _size_with_least_precision(history: TrialHistory) -> float:
    """Find the effect at which a contrast of scores is least precise, or 0 if it hardly matters.

    Scores are least precise at some level between chance and perfection.
    """
    rungs = [trial for trial in history.ladder if np.isfinite(trial.value)]
    errors = np.nan_to_num([trial.statistic.standard_error for trial in rungs])
    if rungs and errors.max() > 1.5 * history.statistic.standard_error:
        return rungs[int(errors.argmax())].world.effect
    return 0


def size_to_shift_from(history: TrialHistory) -> float | None:
    """Choose the planted effect whose trials are to be shifted, if shifting can give an answer.

    The size should give about the precision that the statistic has near the claim's bounds. A size
    of 0 means that the placebos will do, and None means that shifting is not used for this claim.
    """
    criterion = history.spec.criterion
    if history.claim_type is ClaimType.GATE or uses_turning_point(history) or history.folds_sign:
        return None
    if criterion.p_below or criterion.published or criterion.extreme is not None:
        return None  # a shifted interval does not decide any of these conditions
    if history.claim_type is ClaimType.EFFECT and history.is_out_of_reach:
        return None
    if history.needs_one_cell and history.turning_point:
        _, detected_size = history.turning_point
        return 2 * detected_size  # which is enough for that cell to win every search
    if history.reads_experiments and history.is_contrast:
        return STRONG_EFFECT / 2  # which puts a bounded metric in the middle of its range
    if history.is_contrast:
        return _size_with_least_precision(history)
    if not history.responds_to_even_effects:
        # No rung of the ladder moves it, so only the placebos could be shifted. That is sound for a
        # contrast, as of two exponents, which an Estimate that is zero on placebos most likely is.
        return 0 if history.null == 0 and history.statistic.standard_error > 0 else None
    bounds = [bound for bound in bounds_of(criterion) if np.isfinite(bound)]
    is_one_sided_effect = history.claim_type is ClaimType.EFFECT and len(bounds) == 1
    if is_one_sided_effect and history.statistic.score_count:
        return None  # the ladder has shown that no size supports it

    # Aim at the bound, or at the middle of a range, or else at the number that the criterion names.
    named_value = criterion.excludes or criterion.includes or 0
    target = float(np.mean(bounds or [named_value]))
    least, most = history.attainable_range or (-np.inf, np.inf)
    if not history.has_known_null and not least <= target <= most:
        return None  # its precision on noise says nothing of its precision so far away
    if not history.differs_from_placebos(target) and not history.statistic.score_count:
        return 0
    return _size_that_gives(target, history)


def _rounded(value: float, history: TrialHistory) -> str:
    """Give a value with two digits, or with as many as tell it apart from the claim's bounds."""
    bounds = bounds_of(history.spec.criterion)
    for digits in (2, 3):
        rounding_error = abs(float(f"{value:.{digits}g}") - value)
        if all(rounding_error <= abs(value - bound) / 4 for bound in bounds):
            return number(value, digits)
    return number(value, 4)


def _value_at_turning_point(history: TrialHistory) -> float | None:
    """Estimate the value that has 80% power, or return None if too few trials bear on it.

    Only the trials near the turning point are used. For a gate, the result is the value of its
    statistic at which the gate fails that often.
    """
    turning_point = history.turning_point
    if turning_point is None or not history.follow_ups:
        return None
    missed_size, detected_size = turning_point
    trials = []
    for trial in (*history.ladder, *history.follow_ups):
        size = history.planted_size(trial)
        # These ratios are negative for an effect of the opposite sign, which is thus left out.
        is_nearby = size / missed_size > 1 / _NEARBY and size / detected_size < _NEARBY
        if is_nearby and np.isfinite(trial.value):
            trials.append(trial)
    if len(trials) < _MIN_NEARBY_TRIALS:
        return None
    sizes = floats([abs(history.planted_size(trial)) for trial in trials])
    detected = np.array([history.was_detected(trial) for trial in trials])
    value = power.detectable(sizes, values_of(trials), detected)
    # A noisy fit must not name a value that breaks the claim's own bounds. But a gate's value is
    # meant to break them, and `absolute` bounds do not apply to the signed value.
    if history.claim_type is ClaimType.GATE or history.spec.criterion.absolute:
        return value
    return float(np.clip(value, *bounds_of(history.spec.criterion)))


def _range_in_words(low: float, high: float, history: TrialHistory) -> str:
    """Put a range of true values into words. One of its ends may be infinite."""
    if np.isinf(high):
        return f"about {_rounded(low, history)} or more"
    if np.isinf(low):
        return f"about {_rounded(high, history)} or less"
    return f"from about {_rounded(low, history)} to {_rounded(high, history)}"


def _by_shifting(history: TrialHistory) -> PowerStatement | None:
    """State the power that shifting gives, or return None if it gives none for this claim."""
    size = size_to_shift_from(history)
    trials = history.follow_ups if size else history.placebos
    if size is None or not trials:
        return None
    curve = power_by_shifting.power_curve(history.spec, trials)
    if curve is None:
        return None
    ranges = curve.powered_ranges()
    if not ranges:
        return PowerStatement(
            "No true value supports it four times in five, as the statistic is too imprecise for "
            f"its bounds: at best it is supported {curve.powers.max():.0%} of the time. Add rows "
            "or groups, or widen the bounds."
        )
    ends = [end for end in np.ravel(ranges) if np.isfinite(end)]
    if not ends:
        return None
    nearest = float(min(ends, key=lambda end: abs(end - history.null)))
    least, most = history.attainable_range or (-np.inf, np.inf)
    is_unattainable = all(high < least or most < low for low, high in ranges)
    if history.claim_type is ClaimType.EFFECT and is_unattainable:
        return PowerStatement(
            f"It would need a true value of about {_rounded(nearest, history)}, which is beyond "
            "any planted effect. Add rows or groups, or move the bound."
        )
    described = ", or ".join(_range_in_words(low, high, history) for low, high in ranges)
    words = f"{_POWERED} {described}."
    if history.spec.criterion.order:
        words = words.replace("the true value", "its smallest step")
    if not (
        history.reads_experiments
        or history.responds_to_even_effects
        or history.statistic.score_count
    ):
        words += " This assumes that the statistic is as precise as it is on placebos."
    return PowerStatement(words, nearest)


def _why_no_power(history: TrialHistory) -> str:
    """Explain why neither method found a value that has 80% power."""
    criterion = history.spec.criterion
    if criterion.published:
        return "It compares a value with a printed figure, so there is no effect for it to detect."
    if criterion.extreme is not None:
        return (
            "It is about the place of a peak or a trough. The rehearsal plants no such shape, so "
            "it cannot give the power."
        )
    if history.folds_sign and not history.is_out_of_reach:
        return (
            "Its statistic folds the sign, as abs() or a square does, so the rehearsal cannot tell "
            "the power. Check the signed statistic, with `absolute = true` and bounds on its own "
            "scale in the criterion."
        )
    attainable = history.attainable_range
    if attainable is None:
        mean = history.placebo_mean
        on_placebos = f", which is about {number(mean, 2)} on placebos" if np.isfinite(mean) else ""
        return f"No planted effect moves its statistic{on_placebos}, so the power is unknown."
    least, most = attainable
    planted = f"from {number(least, 2)} to {number(most, 2)}"
    if not history.has_known_null:
        return f"Planted effects give its statistic only values {planted}, so the power is unknown."
    if history.is_out_of_reach:
        return (
            f"Its bound is out of reach: even the strongest planted effects give only values "
            f"{planted}. Correct the bound."
        )
    strongest = max(history.ladder, key=lambda trial: trial.world.effect)
    if strongest.obstacle:
        return f"Even the strongest planted effect does not support it. {strongest.obstacle}"
    if strongest.verdict is Verdict.INCONCLUSIVE:
        return f"Even a value of {number(strongest.value, 2)} leaves it inconclusive. Add data."
    return (
        f"No effect that is planted alike in every cell supports it. Such effects give values "
        f"{planted}."
    )


def _power_for_effect(history: TrialHistory) -> PowerStatement:
    """State the power of a claim of an effect, from its turning point or else by shifting."""
    value = _value_at_turning_point(history) if uses_turning_point(history) else None
    if value is not None:
        return PowerStatement(f"{_POWERED} about {_rounded(value, history)}.", value)
    return _by_shifting(history) or PowerStatement(_why_no_power(history))


def _power_for_no_effect(history: TrialHistory) -> PowerStatement:
    """State the power of a claim of no effect, and whether a planted effect refutes the claim."""
    sentences = ["It holds when there is no effect, so placebos are expected to support it."]
    statement = _by_shifting(history) or PowerStatement(_why_no_power(history))
    sentences.append(statement.words)
    if history.responds_to_even_effects and not history.is_contrast:
        if any(trial.verdict is Verdict.NOT_SUPPORTED for trial in history.ladder):
            sentences.append("A strong planted effect refutes it.")
        elif history.has_known_null:
            sentences.append("No planted effect refutes it, so its bound may be too loose.")
    return PowerStatement(" ".join(sentences), statement.powered_value)


def _power_for_gate(history: TrialHistory) -> PowerStatement:
    """Say how many equal candidates a gate passes, and how large a regression it catches."""
    equals = history.equal_candidates
    if all(trial.obstacle for trial in equals):
        return PowerStatement(
            f"It is a gate that even an equal candidate cannot pass. {equals[0].obstacle}"
        )
    passes = count_supported(equals)
    opening = f"It is a gate, and passes {passes} of {len(equals)} equal candidates."
    value = _value_at_turning_point(history)
    if value is not None:
        size = number(abs(value), 2)
        return PowerStatement(
            f"{opening} It catches a regression of about {size} four times in five.", value
        )
    if not history.passes_equal_candidates:
        return PowerStatement(
            f"{opening} So it fails with or without a regression. Add data, or widen the margin."
        )
    return PowerStatement(
        f"{opening} No planted regression exceeds its margin, so the regression that it catches is "
        "unknown. Check that the margin is not too wide."
    )


def describe_power(history: TrialHistory) -> PowerStatement:
    """Give the power of a claim that is not in doubt, or the reason why there is none."""
    if history.claim_type is ClaimType.GATE:
        return _power_for_gate(history)
    if all(trial.obstacle for trial in history.trials):
        return PowerStatement(f"It cannot be supported as it stands. {history.trials[-1].obstacle}")
    if history.claim_type is ClaimType.EFFECT:
        statement = _power_for_effect(history)
    else:
        statement = _power_for_no_effect(history)
    if history.reads_experiments and statement.powered_value is not None:
        clauses = list(history.assumptions)
        if history.needs_one_cell:
            clauses.insert(0, "only one cell has an effect")
        assumed = listing(f"that {clause}" for clause in clauses)
        return PowerStatement(f"{statement.words} This assumes {assumed}.", statement.powered_value)
    return statement
