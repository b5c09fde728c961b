"""Decide whether a claim can be trusted as it is written. A doubt fails a `must_hold` claim.

There are three grounds for a doubt:

1. The test picks a cell for its luck, and then checks that cell's own interval.
2. The claim asserts an effect, and placebos support it too often.
3. Placebos are meant to support the claim, but no effect could ever refute it.
"""

from collections.abc import Callable

import numpy as np
from scipy import stats

from layerclaims._words import number
from layerclaims.claims.registration.claims import lets_cells_fail
from layerclaims.claims.verdicts.conditions import is_within_bounds
from layerclaims.rehearsal import cherry_picking
from layerclaims.rehearsal.history import (
    ClaimType,
    TrialHistory,
    bounds_of,
    count_supported,
    values_of,
)
from layerclaims.stats.arrays import Array
from layerclaims.stats.noise import STRONG_EFFECT

_FALSE_POSITIVE_RATE = 0.05  # the share of placebos that may support a claim of an effect
# A doubt needs this much evidence. The count of placebos is tested up to five times, as more are
# played, so a claim that is exactly at its level is doubted in about one rehearsal of a hundred.
_SIGNIFICANCE = 0.005
_SUSPICION = 0.2  # a p-value for lucky picks below this calls for more placebos


def _allowed_rate(history: TrialHistory) -> float:
    """Return the share of placebos that may support the claim. A lax `p_below` raises it."""
    return max(history.spec.criterion.p_below or 0, _FALSE_POSITIVE_RATE)


def passes_too_often(history: TrialHistory) -> bool:
    """Whether placebos support the claim more often than its level allows, by a binomial test."""
    supported, played = count_supported(history.placebos), len(history.placebos)
    pvalue = stats.binom.sf(supported - 1, played, _allowed_rate(history))
    return bool(pvalue < _SIGNIFICANCE / history.verdict_count)


def is_descriptive(history: TrialHistory) -> bool:
    """Whether the claim only describes a value, so that placebos are no test of it."""
    spec, criterion = history.spec, history.spec.criterion
    if criterion.published or criterion.extreme is not None:
        return True
    if history.restates_source and not spec.must_hold:
        return True
    if history.has_known_null or criterion.p_below:
        return False
    if criterion.interval is False:
        return True
    # Of any other statistic, only a claim about its sign says that there is an effect.
    is_about_sign = 0 in bounds_of(criterion) or criterion.excludes == 0
    return not (is_about_sign and history.null == 0)


def _measures_of_luck(history: TrialHistory) -> list[Callable[[Array], Array]]:
    """List the ways in which a value can favour the claim, as functions that rise with its luck.

    The worst cell is a sound choice for a claim about every cell, so only luck in favour counts.
    The criterion must not have both a floor and a ceiling.
    """
    criterion = history.spec.criterion
    floor, ceiling = bounds_of(criterion)
    if not criterion.absolute:
        if np.isfinite(floor):
            return [np.positive]
        if np.isfinite(ceiling):
            return [np.negative]
    elif np.isfinite(ceiling):
        return [lambda values: -np.abs(values)]
    elif np.isfinite(floor) and round(history.null, 2) != 0:
        return [np.abs]  # Placebos lie on one side of zero, so the nearest to it is the worst.

    # The claim is two-sided. A test may take the highest value, the lowest, or the furthest out.
    centre = history.null if criterion.excludes is None else criterion.excludes
    return [np.positive, np.negative, lambda values: np.abs(values - centre)]


def _pvalue_of_luck(history: TrialHistory) -> float:
    """Return a p-value that is low if the test picks its cell for luck in the claim's favour."""
    floor, ceiling = bounds_of(history.spec.criterion)
    if history.statistic.is_judged_by_value or (np.isfinite(floor) and np.isfinite(ceiling)):
        return 1
    measures = _measures_of_luck(history)
    pvalues = []
    for address in history.placebos[0].addresses:
        picks = [trial.picks[address] for trial in history.placebos if address in trial.picks]
        pvalues += [cherry_picking.pvalue_of_luck(picks, luck_of) for luck_of in measures]
    return min(pvalues) * len(pvalues) * history.verdict_count  # Bonferroni's correction


def needs_more_placebos(history: TrialHistory) -> bool:
    """Whether more placebos are needed to tell bad luck from a fault in the claim."""
    if cause_for_doubt(history):
        return False
    if _pvalue_of_luck(history) < _SUSPICION:
        return True
    if history.claim_type is not ClaimType.EFFECT or is_descriptive(history):
        return False
    return count_supported(history.placebos) > _allowed_rate(history) * len(history.placebos)


def _is_constant(history: TrialHistory) -> bool:
    """Whether the statistic had the very same value in every world, with or without an effect."""
    values = values_of(history.trials)
    return bool(history.ladder and len(values) and not np.ptp(values))


def _placebos_beat_chance(history: TrialHistory) -> bool:
    """Whether the placebos' mean score is clearly above the chance level."""
    return bool(history.placebo_mean > history.null + 2 * values_of(history.placebos).std() + 0.05)


def _cause_of_false_support(history: TrialHistory) -> str:
    """Guess why placebos support a claim of an effect too often, and give the remedy."""
    spec, statistic, mean = history.spec, history.statistic, history.placebo_mean
    is_search = lets_cells_fail(spec.holds.model_dump(exclude_none=True))
    if statistic.score_count == 1 and _placebos_beat_chance(history):
        return (
            f"a leak between folds, or a choice of the best of many scores, as placebos score "
            f"{number(mean, 2)} where chance is {number(history.null, 2)}. Give rows that share a "
            "target word or a source one `group`"
        )
    if is_search and statistic.is_judged_by_value:
        return (
            "many layers, parts or models with no correction. Give `claim.check` an Estimate, and "
            "let its interval decide"
        )
    if is_search and not spec.holds.adjust:
        return "many layers, parts or models with no correction. Remove `adjust = false`"
    if statistic.is_judged_by_value:
        return (
            "a value that is judged with no interval, against a bound that noise often crosses. "
            "Give `claim.check` an Estimate, and let its interval decide"
        )
    if history.reads_experiments:
        return (
            "cells or heads that are chosen on the rows that then test them. Check `largest`, "
            "`smallest` or `top`, or choose on other groups of rows"
        )
    return (
        "a test or an interval that ignores a search, or takes layers or rows to be independent. "
        "Name the cell in advance, and give related rows one `group`"
    )


def _why_it_cannot_fail(history: TrialHistory) -> str | None:
    """Explain why no effect could refute a claim that placebos are meant to support."""
    criterion, null, attainable = history.spec.criterion, history.null, history.attainable_range
    floor, ceiling = bounds_of(criterion)
    if not any(criterion.regions()):
        return None
    if attainable is None or not (history.has_known_null or (null == 0 and floor < 0)):
        return None
    # A simulated level, such as the loss after an edit, is arbitrary. So no floor is held to it.
    is_level = history.reads_experiments and round(null, 2) != 0
    is_plain_effect = history.responds_to_even_effects and not (history.is_contrast or is_level)
    if np.isinf(ceiling) and is_plain_effect:
        # A floor below the null is a margin of non-inferiority only if a strong harm breaks it.
        strong_values = values_of(
            trial for trial in history.ladder if abs(trial.world.effect) == STRONG_EFFECT
        )
        low, high = min([null, *strong_values]), null
    else:
        # A real effect may exceed any planted one, so allow for twice the distance from the null.
        least, most = attainable
        low, high = null + 2 * (least - null), null + 2 * (most - null)
    if not is_within_bounds(criterion, low, high):
        return None
    return (
        f"a bound that cannot fail. With no effect the value is {number(null, 2)}, which meets the "
        "bound, and so does a strong effect in either direction. Set a bound that the opposite of "
        "the claim would break"
    )


def cause_for_doubt(history: TrialHistory) -> str | None:
    """Name the likely cause, with its remedy, if the claim cannot be trusted as it is written."""
    spec = history.spec
    if not history.can_run or spec.criterion.published:
        return None
    if history.restates_source and not spec.must_hold:
        return None
    if _pvalue_of_luck(history) < _SIGNIFICANCE:
        return (
            "a test that picks the luckiest cell from the very evidence that it checks, so that "
            "the cell's own interval is too favourable. Name the cell in advance, or check "
            "`largest`, `smallest` or the Estimate's `max()`, which allow for the search"
        )
    floor, ceiling = bounds_of(spec.criterion)
    has_ceiling = np.isfinite(ceiling)
    statistic = history.statistic
    if history.claim_type is ClaimType.GATE:
        if floor < history.null - statistic.span / 2 and not has_ceiling:
            return (
                "a margin so wide that a model that knows nothing is within it. Narrow the margin"
            )
        return None
    is_under_chance = (
        statistic.score_count == 1 and -np.inf < floor < history.null and not has_ceiling
    )
    if is_under_chance and history.claim_type is ClaimType.NO_EFFECT and not spec.control_for:
        return f"a threshold under chance, which is {number(history.null, 3)}. Raise the threshold"
    if not passes_too_often(history):
        return None
    if _is_constant(history) and not has_ceiling and spec.criterion.extreme is None:
        return (
            f"a value that is {number(history.placebo_mean)} whatever the evidence. The test may "
            "not read its `model`, or may score the rows that it fits, which is a leak between "
            "folds"
        )
    if history.claim_type is ClaimType.NO_EFFECT:
        return None if spec.control_for else _why_it_cannot_fail(history)
    return None if is_descriptive(history) else _cause_of_false_support(history)
