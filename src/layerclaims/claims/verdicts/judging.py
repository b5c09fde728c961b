"""Apply a criterion to one statistic. The verdict of every cell comes from here."""

import math
from dataclasses import replace
from typing import NamedTuple, SupportsFloat

from layerclaims._words import number
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.registration.printed import PrintedFigure
from layerclaims.claims.verdicts import sample_size
from layerclaims.claims.verdicts.checked_statistic import CheckedStatistic, Measured, read_statistic
from layerclaims.claims.verdicts.conditions import (
    CellNumbers,
    is_pvalue_out_of_reach,
    meets,
    with_interval_decided,
)
from layerclaims.claims.verdicts.defects import find_defect
from layerclaims.claims.verdicts.profiles import finite_or_none
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.errors import Defect
from layerclaims.stats.estimate import Estimate

# The start of a cell's note. A rehearsal recognises it.
PVALUE_OUT_OF_REACH = "there are too few draws, shuffles or observations to give p below"
# A report finds these words in a cell's note, to say in its methods that the cell was corrected.
CHANCES_TO_PASS = "chances to pass"


class Judgement(NamedTuple):
    """A verdict, the corrected numbers that it rests on, and a note on them for the reader."""

    verdict: Verdict
    numbers: CellNumbers
    note: str

    @classmethod
    def undefined(cls, defect: Defect) -> "Judgement":
        """Make the judgement of a cell with a defect, which is inconclusive and has no value."""
        return cls(Verdict.INCONCLUSIVE, CellNumbers(math.nan), str(defect))


def judge(
    criterion: Criterion,
    measured: Measured | CheckedStatistic,
    *,
    figure: PrintedFigure | None = None,
    family_size: int = 1,
    chances: int = 1,
) -> Judgement:
    """Judge a statistic by a criterion.

    Parameters
    ----------
    measured : Anything that `claim.check` accepts, or what `read_statistic` has made of that.
    figure : The printed figure that the value should reproduce, if there is one.
    family_size : The number of p-values to correct for, if the criterion asks for Bonferroni's
        correction.
    chances : How many chances the claim has to pass by luck, because not all its cells must hold.
        The interval is widened, and the p-value multiplied, to allow for them.
    """
    if isinstance(measured, CheckedStatistic):
        statistic = measured
    else:
        statistic = read_statistic(criterion, measured)
    estimate = statistic.estimate
    defect = find_defect(criterion, estimate)
    if defect:
        return Judgement.undefined(defect)

    criterion = with_interval_decided(criterion, estimate)
    notes = [estimate.note]
    if finite_or_none(estimate.low) is None and finite_or_none(estimate.se):
        notes.append(f"its standard error is {number(float(estimate.se), 2)}")
    unadjusted = _plain_numbers(criterion, estimate)
    # A wider interval includes a number more easily, so `includes` alone is no reason to widen one.
    needs_widening = criterion.model_copy(update={"includes": None}).uses_interval
    if chances > 1 and needs_widening:
        estimate = estimate.widened(chances)
    if chances > 1 and (needs_widening or criterion.p_below):
        notes.append(f"adjusted for {chances} {CHANCES_TO_PASS}")
    numbers = _plain_numbers(criterion, estimate)
    if criterion.p_below:
        test_count = family_size if criterion.correction else chances
        numbers = _with_pvalues_multiplied(numbers, test_count)

    positions = statistic.allowed_positions
    verdict = meets(
        criterion, numbers, figure=figure, allowed_positions=positions, unadjusted=unadjusted
    )
    if is_pvalue_out_of_reach(criterion, numbers):
        notes = [f"{PVALUE_OUT_OF_REACH} {numbers.smallest_pvalue:.2g}", estimate.note]
    elif verdict is Verdict.INCONCLUSIVE and not positions:
        notes.append(sample_size.advice(criterion, numbers, estimate.origins))
    return Judgement(verdict, numbers, "; ".join(note for note in notes if note))


def _float_or_none(value: SupportsFloat | None) -> float | None:
    return None if value is None else float(value)


def _plain_numbers(criterion: Criterion, estimate: Estimate) -> CellNumbers:
    """Copy the numbers of an Estimate of one value into Python floats."""
    low, high = _float_or_none(estimate.low), _float_or_none(estimate.high)
    if low == high and criterion.extreme is None:
        low = high = None  # An interval with no width would make the value look certain.
    return CellNumbers(
        value=float(estimate.value),
        low=low,
        high=high,
        se=_float_or_none(estimate.se),
        pvalue=_float_or_none(estimate.pvalue),
        smallest_pvalue=_float_or_none(estimate.smallest_pvalue),
    )


def _with_pvalues_multiplied(numbers: CellNumbers, test_count: int) -> CellNumbers:
    """Apply Bonferroni's correction to the p-value, and to the smallest one that is possible."""

    def corrected(pvalue: float | None) -> float | None:
        return None if pvalue is None else min(pvalue * test_count, 1.0)

    return replace(
        numbers,
        pvalue=corrected(numbers.pvalue),
        smallest_pvalue=corrected(numbers.smallest_pvalue),
    )
