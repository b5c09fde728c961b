"""The smallest effect that a test detects four times in five, from trials at many effect sizes.

A *trial* plants an effect of some size in simulated data, and gives the statistic's observed value
and whether the claim was supported, which is a *hit*.

References
----------
Cleveland (1979), Robust locally weighted regression and smoothing scatterplots. Finney (1947),
Probit analysis.
"""

import numpy as np
from scipy import optimize, special

from layerclaims.stats.arrays import Array, floats

POWER = 0.8
_SPAN = 0.7  # The value is taken to be linear over this distance in log(size).


def detectable(sizes: Array, values: Array, hits: Array) -> float:
    """Find the expected value of the statistic at which a share `POWER` of the trials are hits.

    Each argument has the shape (trials,). A probit (Finney 1947) gives the chance of a hit at each
    observed value, and that chance is averaged over the spread of the observed value about its
    expectation. This needs far fewer trials than counting the hits at each size would.
    """
    expected = _smoothed(np.log(sizes), values)
    centre = values.mean()
    slope, intercept = _fit_probit(values, hits)
    divisor = slope or 1  # A flat fit has no answer, and must not divide by zero.
    answer = centre - intercept / divisor  # where half of the trials are hits
    # The spread may vary with the size, so it is measured on the half of the trials that lie
    # nearest to the answer. The second pass does that about the improved answer.
    for _ in range(2):
        nearest = np.argsort(np.abs(expected - answer))[: len(values) // 2 + 1]
        variance = np.mean((values - expected)[nearest] ** 2)
        needed_probit = special.ndtri(POWER) * np.sqrt(1 + slope**2 * variance)
        answer = centre + (needed_probit - intercept) / divisor
    return float(np.clip(answer, expected.min(), expected.max()))


def _smoothed(log_sizes: Array, values: Array) -> Array:
    """Find each trial's expected value, by local lines with tricube weights (Cleveland 1979)."""
    expected = []
    for log_size in log_sizes:
        closeness = np.maximum(1 - np.abs((log_sizes - log_size) / _SPAN) ** 3, 1e-3)
        line = np.polyfit(log_sizes, values, 1, w=closeness**1.5)  # polyfit squares its weights
        expected.append(np.polyval(line, log_size))
    return floats(expected)


def _fit_probit(values: Array, hits: Array) -> tuple[float, float]:
    """Fit the chance of a hit as Φ(slope × (value - mean value) + intercept), and return both."""
    scale = values.std() or 1
    design = np.vander((values - values.mean()) / scale, 2)
    signed_design = np.where(hits, 1, -1)[:, None] * design

    def loss(line: Array) -> float:
        # The slight ridge keeps the slope finite when one value parts all hits from all misses.
        return float(1e-3 * line @ line - special.log_ndtr(signed_design @ line).sum())

    slope, intercept = optimize.minimize(loss, np.zeros(2)).x
    return slope / scale, intercept
