"""How far the interval of a mean must reach when its data may be skewed.

If the data have a long lower tail, most small samples miss that tail. Their mean is then too high
and their spread too small, so Student's lower bound lies above the truth far too often. The
Cornish-Fisher expansion of the studentised mean says how much further the bound must reach for a
given skewness. A small sample that missed the tail does not show its skewness either, so each end
uses the least favourable skewness within that statistic's own 95% interval.

Throughout this module, a *skew* is the data's skewness divided by the square root of the number of
units, which is the skewness of their mean. A *reach* is the distance from a mean to one end of its
interval, in standard errors. An array for both ends has a first axis of length 2, lower end first.

References
----------
Hall (1992), The Bootstrap and Edgeworth Expansion, for the expansion. Berger and Boos (1994), P
values maximized over a confidence set for the nuisance parameter.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.origins import TAILS, Z

_BISECTIONS = 40
_SMALLEST_TAIL = 1e-300


def _freedom(units: float) -> float:
    """Return Student's degrees of freedom for a mean of so many units, which are at least 1."""
    return max(units - 1, 1)


def _coefficients(z: ArrayLike) -> tuple[Array, Array]:
    """Return the expansion's coefficients of the skew and of its square, at a normal quantile."""
    z = floats(z)
    return (2 * z**2 + 1) / 6, 5 * z * (4 * z**2 - 1) / 72


def least_favourable(observed: Array, units: float) -> Array:
    """Return the skew that each end must allow for, of the shape (2, *observed.shape).

    The standard error of a sample's skewness is sqrt(6 / units). A skew never shortens an end.
    """
    margin = Z * np.sqrt(6) / units
    observed = np.nan_to_num(observed)
    return np.maximum(floats([margin - observed, margin + observed]), 0)


def pooled(skews: Array, varies: Array) -> Array:
    """Raise each cell's skews to at least the mean over the cells that vary.

    `skews` has the shape (2, cells), and the mask `varies` has the shape (cells,). The best of many
    cells tends to be one whose rows missed the long tail, which the other cells still show.
    """
    if not varies.any():
        return skews
    return floats(np.maximum(skews, skews[:, varies].mean(axis=1, keepdims=True)))


def reach(skews: Array, units: float, tail: float = TAILS[0]) -> Array:
    """Return the reach of an end that the truth passes with the chance `tail`."""
    linear, quadratic = _coefficients(-special.ndtri(tail))
    student = -special.stdtrit(_freedom(units), tail)
    return floats(student + linear * skews + quadratic * skews**2)


def implied_by(reaches: Array, units: float) -> Array:
    """Return the skews for which a 95% interval has these reaches. This inverts `reach`."""
    linear, quadratic = _coefficients(Z)
    excess = np.maximum(np.nan_to_num(reaches) - reach(np.zeros(1), units), 0)
    return floats((np.sqrt(linear**2 + 4 * quadratic * excess) - linear) / (2 * quadratic))


def tail_beyond(distances: Array, skews: Array, units: float) -> Array:
    """Return the `tail` for which an end reaches just so many standard errors: a one-sided p-value.

    A negative distance lies on the other side of the mean, and gets Student's tail.
    """
    freedom = _freedom(units)
    # Bisect for Student's part of the distance. The skew's terms make up the rest of it.
    least, most = np.minimum(distances, 0), distances
    for _ in range(_BISECTIONS):
        student = (least + most) / 2
        tail = np.clip(special.stdtr(freedom, -student), _SMALLEST_TAIL, 0.5)
        linear, quadratic = _coefficients(-special.ndtri(tail))
        is_too_far = student + linear * skews + quadratic * skews**2 > distances
        least = np.where(is_too_far, least, student)
        most = np.where(is_too_far, student, most)
    return floats(special.stdtr(freedom, -least))


def ends_at(value: ArrayLike, se: ArrayLike, reaches: Array) -> Array:
    """Return the two ends that lie so many standard errors below and above a value."""
    value, se = floats(value), floats(se)
    return floats([value - se * reaches[0], value + se * reaches[1]])


def ends_from_replicates(value: Array, draws: Array, units: float, *, bessel: bool) -> Array:
    """Return a mean's 95% ends from its bootstrap replicates, whose skewness is the mean's skew.

    `draws` has the shape (*value.shape, resamples). With `bessel`, their variance is raised by
    Bessel's correction, which the replicates of a plain bootstrap lack.
    """
    is_defined = np.isfinite(draws)
    count = is_defined.sum(axis=-1)
    deviations = np.where(is_defined, draws, 0)
    deviations -= ratio(deviations.sum(axis=-1), count)[..., None]
    deviations *= is_defined
    squares = deviations**2
    se = np.sqrt(ratio(squares.sum(axis=-1), count))
    third_moment = ratio(np.einsum("...i,...i->...", squares, deviations), count)
    skews = least_favourable(ratio(third_moment, se**3), units)
    if bessel:
        se = se * np.sqrt(units / _freedom(units))
    return ends_at(value, se, reach(skews, units))
