"""P-values from the tails of a null distribution, which need not be centred on zero.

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


def rank_test(values: Array, alternative: Alternative, tolerance: ArrayLike = 0) -> Estimate:
    """Test an observed value by its rank among draws from its null (Phipson and Smyth 2010).

    This is the p-value of every test against shuffled labels, random heads or random directions.

    Parameters
    ----------
    values : An array of the shape (..., 1 + draws), with the observed value first. That value
        counts as one of the draws, so the p-value is never zero. Draws that are NaN are left out.
    alternative : The side on which a value counts as extreme.
    tolerance : A draw this close to the observed value is a tie, which counts in both tails. It is
        one number, or has the shape (...).

    Returns
    -------
    An Estimate of the shape (...), with the observed value, its p-value and the smallest p-value
    that so many draws allow.
    """
    observed = values[..., 0]
    tolerance = np.nan_to_num(floats(tolerance), posinf=0)  # as that of an infinite value is
    count = np.sum(~np.isnan(values), axis=-1)
    as_low = np.sum(values <= (observed + tolerance)[..., None], axis=-1)
    as_high = np.sum(values >= (observed - tolerance)[..., None], axis=-1)
    pvalue = pvalue_of_tails(ratio(as_low, count), ratio(as_high, count), alternative)
    smallest = pvalue_of_tails(ratio(1, count), ratio(1, count), alternative)
    pvalue = np.where(np.isnan(observed), np.nan, pvalue)
    return Estimate(observed, pvalue=pvalue, smallest_pvalue=smallest)
