"""P-values from the two tails of a null distribution, which need not be centred on zero.

References
----------
Phipson and Smyth (2010), Permutation p-values should never be zero. Cox and Hinkley (1974),
Theoretical Statistics, for twice the smaller tail as a two-sided p-value.
"""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate import Estimate

Alternative = Literal["two-sided", "greater", "less"]


def pvalue_of_tails(lower: ArrayLike, upper: ArrayLike, alternative: Alternative) -> Array:
    """Return the p-value, given the null's chances of a value so low and of a value so high."""
    if alternative == "less":
        return floats(lower)
    if alternative == "greater":
        return floats(upper)
    return floats(np.minimum(2 * np.minimum(lower, upper), 1))


def rank_test(values: Array, alternative: Alternative, tolerance: ArrayLike) -> Estimate:
    """Test an observed value by its signed rank among draws from its null.

    `values` has the shape (..., 1 + draws), with the observed value first. That value counts as
    one of the draws, so the p-value is never zero. A draw within `tolerance` of it, which has the
    shape (...), is a tie and counts in both tails. Draws that are NaN are left out.
    """
    observed = values[..., 0]
    excess = values - observed[..., None]
    slack = floats(tolerance)[..., None]
    count = np.sum(~np.isnan(values), axis=-1)
    lower = ratio(np.sum(excess <= slack, axis=-1), count)
    upper = ratio(np.sum(excess >= -slack, axis=-1), count)
    pvalue = np.where(np.isnan(observed), np.nan, pvalue_of_tails(lower, upper, alternative))
    smallest = pvalue_of_tails(ratio(1, count), ratio(1, count), alternative)
    return Estimate(observed, pvalue=pvalue, smallest_pvalue=smallest)
