"""The smallest effect that a test detects four times in five, from trials at many sizes.

References
----------
Cleveland (1979), Robust locally weighted regression and smoothing scatterplots. Finney (1947),
Probit analysis.
"""

import numpy as np
from scipy import optimize, special

from layerclaims.stats.arrays import Array, floats

POWER = 0.8
_SPAN = 0.7  # of the logarithm of the size, over which the value is taken to be linear


def _smoothed(logs: Array, values: Array) -> Array:
    """Each trial's expected value, by local lines with tricube weights."""
    weights = np.maximum(1 - np.abs((logs - logs[:, None]) / _SPAN) ** 3, 1e-3) ** 1.5
    lines = (np.polyfit(logs, values, 1, w=own) for own in weights)
    return floats([np.polyval(line, at) for line, at in zip(lines, logs, strict=True)])


def detectable(sizes: Array, values: Array, hits: Array) -> float:
    """The expected value of the statistic at which POWER of the trials are hits.

    A probit gives the chance of a hit at each observed value, which is averaged over that value's
    spread. That needs far fewer trials than the hits alone would.
    """
    expected = _smoothed(np.log(sizes), values)
    centre, scale = values.mean(), values.std() or 1
    terms = np.where(hits, 1, -1)[:, None] * np.vander((values - centre) / scale, 2)

    def loss(line: Array) -> float:  # the slight ridge keeps it finite where hits and misses part
        return float(1e-3 * line @ line - special.log_ndtr(terms @ line).sum())

    slope, intercept = optimize.minimize(loss, np.zeros(2)).x / [scale, 1]
    at = centre - intercept / (slope or 1)
    for _ in range(2):  # by the trials nearest to the answer, as the spread may vary with the size
        near = (values - expected)[np.argsort(np.abs(expected - at))[: len(values) // 2 + 1]]
        reach = special.ndtri(POWER) * np.sqrt(1 + slope**2 * np.mean(near**2))
        at = centre + (reach - intercept) / (slope or 1)
    return float(np.clip(at, expected.min(), expected.max()))
