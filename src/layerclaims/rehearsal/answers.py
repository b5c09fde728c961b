"""Say which true values support a claim four times in five, or why the rehearsal cannot tell."""

from dataclasses import dataclass

import numpy as np

from layerclaims._words import listing, number
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.rehearsal import shifting
from layerclaims.rehearsal.history import History, Sort, bounds_of, count_supported, values_of
from layerclaims.stats import power
from layerclaims.stats.arrays import floats
from layerclaims.stats.noise import STRONG

_NEARBY = 3  # a trial informs the power if its effect is within this factor of the turn
_POWERED = "It is supported four times in five if the true value is"


@dataclass(frozen=True)
class Answer:
    """Whole sentences for a claim's line, and the true value that has 80% power, if one has."""

    words: str
    powered_value: float | None = None


def uses_turn(history: History) -> bool:
    """Whether the power is read from planted effects about the turn, and not by shifting.

    A p-value cannot be shifted, and the precision of a statistic depends on its value if it is
    bounded or folds the sign.
    """
    if history.turn is None:
        return False
    statistic, criterion = history.statistic, history.spec.criterion
    if history.sort is Sort.GATE or criterion.p_below:
        return True
    if history.is_of_experiments and history.is_contrast:
        return False
    is_range = np.isfinite(bounds_of(criterion)).all()
    precision_varies = statistic.is_bounded or history.folds_sign or not history.is_of_experiments
    return not is_range and precision_varies


def _size_that_gives(target: float, history: History) -> float:
    """Find the planted effect that gives a value, between the first two rungs that enclose it."""
    nearest = (abs(history.null - target), 0.0)
    for sign in (1, -1):
        size, value = 0.0, history.null
        for trial in history.ladder:
            if sign * trial.world.effect <= 0 or np.isnan(trial.value):
                continue
            if min(value, trial.value) < target <= max(value, trial.value):
                share = (target - value) / (trial.value - value)
                # One digit lets claims with like bounds share their rounds.
                return float(f"{size + share * (trial.world.effect - size):.1g}")
            size, value = trial.world.effect, trial.value
            nearest = min(nearest, (abs(value - target), size))
    return nearest[1]


def size_to_shift_from(history: History) -> float | None:
    """Choose the planted effect whose trials are to be shifted, if shifting can give an answer."""
    criterion = history.spec.criterion
    if history.sort is Sort.GATE or uses_turn(history) or history.folds_sign:
        return None
    if criterion.p_below or criterion.published or criterion.extreme is not None:
        return None
    if history.sort is Sort.EFFECT and history.is_out_of_reach:
        return None
    if history.is_of_experiments and history.is_contrast:
        return STRONG / 2  # which puts a bounded metric in the middle of its range
    rungs = [trial for trial in history.ladder if np.isfinite(trial.value)]
    if history.is_contrast:  # scores are least precise at some level between chance and perfection
        errors = np.nan_to_num([trial.statistic.standard_error for trial in rungs])
        if not rungs or not errors.max() > 1.5 * history.statistic.standard_error:
            return 0
        return rungs[int(errors.argmax())].world.effect
    if not history.is_moved_evenly:
        # An Estimate that is zero on placebos is most likely a contrast, as of two exponents.
        return 0 if history.null == 0 and history.statistic.standard_error > 0 else None
    bounds = [bound for bound in bounds_of(criterion) if np.isfinite(bound)]
    if history.sort is Sort.EFFECT and len(bounds) == 1 and history.statistic.scores:
        return None  # the ladder has shown that no size supports it
    target = np.mean(bounds or [criterion.excludes or criterion.includes or 0])
    least, most = history.reach or (-np.inf, np.inf)
    if not history.has_known_null and not least <= target <= most:
        return None  # its precision on noise says nothing of its precision so far away
    if not history.differs_from_placebos(float(target)) and not history.statistic.scores:
        return 0
    return _size_that_gives(float(target), history)


def _rounded(value: float, history: History) -> str:
    """Give a value with two digits, or with as many as tell it apart from the claim's bounds."""
    bounds = bounds_of(history.spec.criterion)
    for digits in (2, 3):
        if all(abs(float(f"{value:.{digits}g}") - value) <= abs(value - b) / 4 for b in bounds):
            return number(value, digits)
    return number(value, 4)


def _value_at_turn(history: History) -> float | None:
    turn = history.turn
    if turn is None or not history.near:
        return None
    trials = []
    for trial in (*history.ladder, *history.near):
        ratios = history.size(trial) / np.array(turn)
        if np.isfinite(trial.value) and ratios[0] > 1 / _NEARBY and ratios[1] < _NEARBY:
            trials.append(trial)
    if len(trials) < 4:
        return None
    sizes = floats([abs(history.size(trial)) for trial in trials])
    noticed = np.array([history.noticed(trial) for trial in trials])
    value = power.detectable(sizes, values_of(trials), noticed)
    if history.sort is Sort.GATE or history.spec.criterion.absolute:
        return value
    return float(np.clip(value, *bounds_of(history.spec.criterion)))


def _range_in_words(low: float, high: float, history: History) -> str:
    if np.isinf(high):
        return f"about {_rounded(low, history)} or more"
    if np.isinf(low):
        return f"about {_rounded(high, history)} or less"
    return f"from about {_rounded(low, history)} to {_rounded(high, history)}"


def _by_shifting(history: History) -> Answer | None:
    size = size_to_shift_from(history)
    trials = history.near if size else history.placebos
    if size is None or not trials:
        return None
    curve = shifting.power_curve(history.spec, trials)
    if curve is None:
        return None
    ranges = curve.powered_ranges()
    if not ranges:
        return Answer(
            "No true value supports it four times in five, as the statistic is too imprecise for "
            f"its bounds: at best it is supported {curve.powers.max():.0%} of the time. Add rows "
            "or groups, or widen the bounds."
        )
    ends = [end for ends in ranges for end in ends if np.isfinite(end)]
    if not ends:
        return None
    nearest = float(min(ends, key=lambda end: abs(end - history.null)))
    least, most = history.reach or (-np.inf, np.inf)
    if history.sort is Sort.EFFECT and all(high < least or most < low for low, high in ranges):
        return Answer(
            f"It would need a true value of about {_rounded(nearest, history)}, which is beyond "
            "any planted effect. Add rows or groups, or move the bound."
        )
    described = ", or ".join(_range_in_words(low, high, history) for low, high in ranges)
    words = f"{_POWERED} {described}."
    if history.spec.criterion.order:
        words = words.replace("the true value", "its smallest step")
    if not (history.is_of_experiments or history.is_moved_evenly or history.statistic.scores):
        words += " This assumes that the statistic is as precise as it is on placebos."
    return Answer(words, nearest)


def _why_no_power(history: History) -> str:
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
    reach = history.reach
    if reach is None:
        mean = history.placebo_mean
        given = f", which is about {number(mean, 2)} on placebos" if np.isfinite(mean) else ""
        return f"No planted effect moves its statistic{given}, so the power is unknown."
    planted = f"from {number(reach[0], 2)} to {number(reach[1], 2)}"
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


def _of_effect(history: History) -> Answer:
    value = _value_at_turn(history) if uses_turn(history) else None
    if value is not None:
        return Answer(f"{_POWERED} about {_rounded(value, history)}.", value)
    return _by_shifting(history) or Answer(_why_no_power(history))


def _of_no_effect(history: History) -> Answer:
    sentences = ["It holds when there is no effect, so placebos are expected to support it."]
    answer = _by_shifting(history) or Answer(_why_no_power(history))
    sentences.append(answer.words)
    if history.is_moved_evenly and not history.is_contrast:
        if any(trial.verdict is Verdict.NOT_SUPPORTED for trial in history.ladder):
            sentences.append("A strong planted effect refutes it.")
        elif history.has_known_null:
            sentences.append("No planted effect refutes it, so its bound may be too loose.")
    return Answer(" ".join(sentences), answer.powered_value)


def _of_gate(history: History) -> Answer:
    equals = history.equals
    if all(trial.obstacle for trial in equals):
        return Answer(
            f"It is a gate that even an equal candidate cannot pass. {equals[0].obstacle}"
        )
    passes = count_supported(equals)
    opening = f"It is a gate, and passes {passes} of {len(equals)} equal candidates."
    value = _value_at_turn(history)
    if value is not None:
        size = number(abs(value), 2)
        return Answer(
            f"{opening} It catches a regression of about {size} four times in five.", value
        )
    if passes <= (1 - power.POWER) * len(equals):
        return Answer(
            f"{opening} So it is red with or without a regression. Add data, or widen the margin."
        )
    return Answer(
        f"{opening} No planted regression exceeds its margin, so the regression that it catches is "
        "unknown. Check that the margin is not too wide."
    )


def answer(history: History) -> Answer:
    """Give the power of a claim that is not in doubt, or the reason why there is none."""
    if history.sort is Sort.GATE:
        return _of_gate(history)
    if all(trial.obstacle for trial in history.trials):
        return Answer(f"It cannot be supported as it stands. {history.trials[-1].obstacle}")
    found = _of_effect(history) if history.sort is Sort.EFFECT else _of_no_effect(history)
    if history.is_of_experiments and found.powered_value is not None:
        assumed = listing(f"that {clause}" for clause in history.assumptions)
        return Answer(f"{found.words} This assumes {assumed}.", found.powered_value)
    return found
