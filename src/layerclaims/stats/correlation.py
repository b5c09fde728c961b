"""Correlations and rank statistics. A constant input, or a NaN in it, gives NaN."""

import numpy as np
from scipy import special, stats

from layerclaims.stats import resampling
from layerclaims.stats.estimate import Array, Estimate, Z, floats, ratio

# A standard deviation this far below the data's size is float32 rounding of a constant.
CONSTANT = 1e-6


def from_moments(covariance: Array, variances: Array, means: Array) -> Array:
    """Pearson's r, given the two variables' variances and means along the first axis."""
    varying = np.where(variances > (CONSTANT * means) ** 2, variances, 0)
    return floats(np.clip(ratio(covariance, np.sqrt(varying[0] * varying[1])), -1, 1))


def _correlate(x: Array, y: Array, weights: Array | None = None) -> Array:
    both = np.stack(np.broadcast_arrays(floats(x), floats(y)))
    shares = np.ones(both.shape[-1]) if weights is None else weights
    shares = shares / shares.sum(axis=-1, keepdims=True)
    means = np.einsum("...n,...n->...", both, shares)
    both -= means[..., None]
    covariance = np.einsum("...n,...n,...n->...", both[0], both[1], shares)
    return from_moments(covariance, np.einsum("...n,...n,...n->...", both, both, shares), means)


def fisher(r: Array, n: int) -> Estimate:
    """Fisher's (1921) interval for a correlation of `n` pairs, and the t test of it."""
    if n <= 3:
        return Estimate(np.full(np.shape(r), np.nan))
    z = np.arctanh(np.clip(r, -1 + 1e-15, 1 - 1e-15))
    reach = Z / np.sqrt(n - 3)
    pvalue = special.betainc((n - 2) / 2, 0.5, 1 - r**2)
    return Estimate(r, np.tanh(z - reach), np.tanh(z + reach), (1 - r**2) * reach / Z, pvalue)


def pearson(x: Array, y: Array) -> Estimate:
    """Pearson's r, with Fisher's interval."""
    return fisher(_correlate(x, y), np.shape(x)[-1])


def ranks(data: Array) -> Array:
    return floats(stats.rankdata(data, axis=-1))


def spearman(x: Array, y: Array) -> Estimate:
    """Spearman's ρ, with the t approximation for p and Fisher's interval."""
    return pearson(ranks(x), ranks(y))


def rank_residuals(data: Array, covariates: Array) -> Array:
    """The ranks of `data`, less what the ranks of `covariates`, of shape (k, n), predict."""
    ranked = ranks(data)
    design = np.vstack([np.ones(ranked.shape[-1]), ranks(covariates)])
    left = ranked - ranked @ np.linalg.pinv(design) @ design
    return np.where(np.abs(left) < 1e-9, 0.0, left)


def partial_spearman(x: Array, y: Array, covariates: Array) -> Estimate:
    """Spearman's ρ with `covariates` held fixed. Undefined if they determine `x` or `y`."""
    r = _correlate(rank_residuals(x, covariates), rank_residuals(y, covariates))
    return fisher(r, np.shape(x)[-1] - len(covariates))


def permuted_pearson(x: Array, y: Array, orders: Array) -> Array:
    """Pearson's r of each row of `y` with `x` in each order: shape (..., orders)."""
    x, y = (each - each.mean(axis=-1, keepdims=True) for each in (x, y))
    return ratio(y @ x[orders].T, np.linalg.norm(x) * np.linalg.norm(y, axis=-1, keepdims=True))


def weighted_pearson(x: Array, y: Array, weights: Array) -> Array:
    """Pearson's r under each row of `weights`: shape (..., resamples)."""
    both = np.stack(np.broadcast_arrays(floats(x), floats(y)))
    means = both.mean(axis=-1, keepdims=True)
    both -= means
    shift = resampling.mean(both, weights)
    covariance = resampling.mean(both[0] * both[1], weights) - shift[0] * shift[1]
    variances = resampling.mean(both**2, weights) - shift**2
    return from_moments(covariance, variances, np.abs(means) + np.abs(shift))


def _midranks(data: Array, weights: Array) -> Array:
    """The weight below each observation plus half the weight tied with it, in each resample."""
    order = np.argsort(data)
    below = np.pad(np.cumsum(weights[:, order], axis=-1), [(0, 0), (1, 0)])
    first, last = (np.searchsorted(data[order], data, side) for side in ("left", "right"))
    return floats((below[:, first] + below[:, last]) / 2) + 0 * data.sum()  # NaN spreads


def weighted_spearman(x: Array, y: Array, weights: Array) -> Array:
    """Spearman's ρ of two vectors under each row of `weights`."""
    return _correlate(_midranks(x, weights), _midranks(y, weights), weights)


def weighted_auc(scores: Array, positive: Array, weights: Array) -> Array:
    """The chance that a positive outscores a negative, ties counting half, under each row."""
    hits, misses = weights * positive, weights * ~positive
    wins = np.sum(hits * _midranks(scores, misses), axis=-1)
    return ratio(wins, hits.sum(axis=-1) * misses.sum(axis=-1))


def wilcoxon(differences: Array) -> Estimate:
    """The mean of a vector of paired differences, with Wilcoxon's two-sided signed-rank test.

    Zeros are dropped. The test treats the differences as independent, which layers are not.
    """
    nonzero = differences[differences != 0]
    if np.isnan(differences).any() or not nonzero.size:
        return Estimate(np.mean(differences), pvalue=np.nan)
    # Naming the method keeps ties from starting SciPy's slow permutation test.
    pvalue = stats.wilcoxon(nonzero, method="exact" if nonzero.size <= 50 else "asymptotic").pvalue
    return Estimate(np.mean(differences), pvalue=pvalue, smallest_pvalue=2.0 ** (1 - nonzero.size))


def rsa(vectors: Array, positions: Array) -> Array:
    """Spearman's ρ of the cosine distances of `vectors` (..., items, width) with the distances
    between the items' `positions` on a line (Kriegeskorte et al. 2008).
    """
    unit = ratio(vectors, np.linalg.norm(vectors, axis=-1, keepdims=True))
    i, j = np.triu_indices(len(positions), k=1)
    # Rounding keeps equal distances, such as log 2/1 and log 4/2, tied.
    line = np.round(np.abs(positions[i] - positions[j]), 12)
    return floats(spearman(1 - (unit @ unit.mT)[..., i, j], line).value)
