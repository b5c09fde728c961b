"""Say how an estimate's interval was made, for the methods section of a paper.

An estimate's `origins` give the method of the estimator that first made it. What was done to it
since, such as dividing it by another estimate, is in its `interval_steps`. The two together decide
whether resamples were used: a mean has Student's interval, but a ratio of means has a bootstrap's.
"""

from typing import NamedTuple

from layerclaims.stats.estimate.fields import EstimateFields
from layerclaims.stats.estimate.propagation import allows_for_skew
from layerclaims.stats.origins import BOUNDED_MEAN_METHOD, IntervalStep, SampleOrigin

_FOR_SKEW = "Hall's (1992) terms for the least favourable skewness that the sample allows"
_STUDENT_FOR_A_MEAN = f"Student's t with the jackknife variance, lengthened by {_FOR_SKEW},"
_STUDENT_FROM_INFLUENCES = (
    "Student's t, with the jackknife variance of the influence function (MacKinnon and White "
    "1985), Satterthwaite's (1946) degrees of freedom and Hall's (1988) term for skew,"
)
_KORN_AND_GRAUBARD = (
    "Korn and Graubard's (1998) interval for a proportion, with the jackknife variance of the "
    "influence function (MacKinnon and White 1985),"
)
# The steps that make a new interval from resamples, each with its statistic and its method.
_RESAMPLING_STEPS = {
    IntervalStep.POSITION: (
        "the position of a peak or a trough",
        "the percentiles of that position in the bootstrap",
    ),
    IntervalStep.WHOLE_GRID: (
        "an effect that was picked from a grid of effects",
        "the studentised bootstrap of the largest error in the grid (Westfall and Young 1993), "
        "kept within Bonferroni's bounds,",
    ),
    IntervalStep.DIFFERENCE: (
        "a difference of two estimates",
        "the MOVER (Zou and Donner 2008), which combines their own intervals with their "
        "correlation in the bootstrap,",
    ),
}


class IntervalMethod(NamedTuple):
    """How an interval was made from one sample.

    Attributes
    ----------
    statistic : What the method is for, such as "a mean", or "" if it is for any statistic.
    method : The method, as a phrase that "over 120 queries" can follow.
    units, noun : The size of the sample, such as 120 and "queries".
    resampling : The number of resamples and their seed, or None if the interval used none.
    allows_for_search : Whether Bonferroni's rule then widened it, as the best of several.
    """

    statistic: str
    method: str
    units: int
    noun: str
    resampling: tuple[int, int] | None
    allows_for_search: bool


def interval_methods(estimate: EstimateFields) -> list[IntervalMethod]:
    """List the methods behind an estimate's interval. One with no stated origin has none."""
    allows_for_search = IntervalStep.BONFERRONI in estimate.interval_steps
    methods = []
    for origin in sorted(estimate.origins):
        formula = _formula(estimate, origin)
        statistic, method = formula or _bootstrap(estimate, origin)
        resampling = None if formula else origin.resampling
        methods.append(
            IntervalMethod(
                statistic, method, origin.units, origin.noun, resampling, allows_for_search
            )
        )
    return list(dict.fromkeys(methods))


def _formula(estimate: EstimateFields, origin: SampleOrigin) -> tuple[str, str] | None:
    """Name the statistic and the formula of an interval, or return None if it used resamples."""
    if estimate.interval_steps - {IntervalStep.BONFERRONI}:
        return None
    if origin.special == BOUNDED_MEAN_METHOD:
        return "a share, or another mean of bounded values", origin.special
    if not origin.analytic:
        return None
    if origin.special:
        return "", origin.special
    if origin.is_mean:
        return "a mean", _STUDENT_FOR_A_MEAN
    if estimate.limits == (0, 1):
        return "a score from 0 to 1", _KORN_AND_GRAUBARD
    return "", _STUDENT_FROM_INFLUENCES


def _bootstrap(estimate: EstimateFields, origin: SampleOrigin) -> tuple[str, str]:
    """Name the statistic and the method of an interval that used resamples."""
    for step, words in _RESAMPLING_STEPS.items():
        if step in estimate.interval_steps:
            return words
    if origin.special and origin.special != BOUNDED_MEAN_METHOD:
        return "", origin.special

    method = "the percentile bootstrap (Efron 1979)"
    if any(sample.widened for sample in estimate.origins):
        method = "the expanded percentile bootstrap (Hesterberg 2015)"
    if origin.analytic:
        method += " of each estimate's linear approximation"
    if allows_for_skew(estimate.origins, estimate.limits):
        method += f", extended to Student's t with {_FOR_SKEW},"
    elif estimate.limits:
        method += ", extended for rows at the score's limits that the sample may lack,"

    if origin.analytic or origin.special:
        return "a ratio or another function of estimates", method
    return "", method
