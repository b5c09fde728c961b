"""Checks that are particular to the paper: its confounds, its sign test and its carriers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.methods.magnitudes.controls import shuffled, specification_curve
from layerclaims.methods.magnitudes.exponents import dispersion
from layerclaims.methods.magnitudes.vectors import covariate, registered, sample, states, values
from layerclaims.stats import correlation, resampling
from layerclaims.stats import dispersion as measures
from layerclaims.stats import scaling as fits
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate import Estimate


def largest_exponent(
    model: Model, windows: Sequence[str], without_values: Sequence[float]
) -> Estimate:
    """Find the largest mean exponent α under any combination of analysis choices.

    It is the top of `magnitudes.specification_curve`. If it is negative, no choice gives a positive
    α.

    Parameters
    ----------
    model : A model of a study of values in templates, such as a test's `model` argument.
    windows : The names of the windows of layers to try.
    without_values : Magnitudes to try leaving out, all at once.

    Returns
    -------
    An Estimate of one number with no interval, whose `note` counts the combinations.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> from layerclaims.replications import cacioli
    >>> cacioli.largest_exponent(model, ["primary"], without_values=[]).note
    'the largest of 144 defined specifications'
    """
    defined = specification_curve(model, windows, without_values)["value"].dropna()
    note = f"the largest of {len(defined):,} defined specifications"
    return Estimate(max(defined, default=np.nan), note=note)


def _confound(model: Model, name: str) -> Array:
    if name == "tokens":
        return floats(model.array("tokens", f"Run `{model.extracted.remedy}`.").mean(axis=1))
    digits = [sum(map(str.isdigit, word)) for word in registered(model.study).stimuli.written]
    return {"magnitude": values(model.study), "digits": floats(digits)}[name]


def permuted_partial(x: Array, spread: Array, fixed: Array, orders: Array) -> Array:
    """The mean over layers of the partial ρ, with what is left of `x` in each order."""
    x, spread = (correlation.rank_residuals(each, fixed) for each in (x, spread))
    return floats(correlation.permuted_pearson(x, spread, orders).mean(axis=-2))


def partial_correlation(
    model: Model, given: Sequence[str], name: str = "frequency", layers: str = "primary"
) -> Estimate:
    """Correlate a covariate with the spread V, while holding confounds fixed.

    The statistic is Spearman's partial ρ over the values, averaged over a window of layers. V is
    measured as "eucl".

    Parameters
    ----------
    model : A model of a study of values in templates, such as a test's `model` argument.
    given : The confounds. Each is "magnitude", "digits" for the number of digits in a value, or
        "tokens" for its mean number of tokens.
    name : A key of the registration's `analysis.covariates`.
    layers : The name of a window in the registration's `layers`, or "all" or "last".

    Returns
    -------
    An Estimate of one number, with a permutation p-value. Its interval is Fisher's for a single
    layer, which is wider than the mean's own.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> from layerclaims.replications import cacioli
    >>> print(f"{cacioli.partial_correlation(model, given=['magnitude']):.2f}")
    0.21
    """
    spread = dispersion(model)[model.layers(layers)]
    fixed = np.stack([_confound(model, each) for each in given])
    x = covariate(model.study, name)
    test = shuffled(model, lambda orders: permuted_partial(x, spread, fixed, orders))
    interval = correlation.fisher(test.value, spread.shape[-1] - len(fixed))
    constant = [each for each, row in zip(given, fixed, strict=True) if np.ptp(row) == 0]
    note = f"{', '.join(constant)}: the same for every value, so no confound" if constant else ""
    return replace(resampling.with_test(interval, test), note=note)


def sign_test(signs: Array) -> Estimate:
    """Test whether negative values are as common as others, by the two-sided binomial test.

    Parameters
    ----------
    signs : An array of shape (..., observations). Only whether each entry is negative counts.

    Returns
    -------
    An Estimate of shape (...), whose value and `pvalue` are both the p-value.

    Examples
    --------
    >>> import numpy as np
    >>> from layerclaims.replications import cacioli
    >>> print(f"{cacioli.sign_test(np.array([-0.3, -0.1, -0.2, -0.4, -0.1])):.4f}")
    0.0625
    """
    negative, n = np.sum(signs < 0, axis=-1), signs.shape[-1]
    p = floats(np.minimum(2 * scipy.stats.binom.cdf(np.minimum(negative, n - negative), n, 0.5), 1))
    return Estimate(p, pvalue=p, smallest_pvalue=2.0 ** (1 - n))


def _centroid_norms(vectors: Array, weights: Array) -> Array:
    shares = weights / weights.sum(axis=-1, keepdims=True)
    return floats(np.linalg.norm(shares @ vectors, axis=-1))


def carrier_exponents(
    n: Array, vectors: Array, weights: Array, *, min_points: int, normalised: bool = False
) -> Array:
    """α of "eucl" under each row of carrier weights, for vectors (..., values, carriers, width)."""
    spread = measures.resampled_euclidean(vectors, weights)
    if normalised:
        spread = ratio(spread, _centroid_norms(vectors, weights))
    return fits.ols(n, spread.mT, min_points=min_points)


@memoise
def _resampled(model: Model, layer: int, statistic: Callable[[Array, Array], Array]) -> Array:
    """For each value, a statistic of its carriers and then of each resample of them."""
    of_weights = partial(statistic, states(model, across_values=False)[layer])
    carriers = sample(model.study, "templates")
    return np.hstack([of_weights(np.ones((1, carriers.rows))), carriers.replicates(of_weights)])


@memoise
def over_carriers(
    model: Model, layers: str, without_values: Sequence[float] = (), normalised: bool = False
) -> Estimate:
    """Fit the exponent α at each layer, with an interval that resamples the templates.

    The paper calls its templates carriers. This interval says how α would vary with other
    sentences, where that of `magnitudes.scaling` is about other values. V is measured as "eucl",
    and no point is excluded as an outlier.

    Parameters
    ----------
    model : A model of a study of values in templates, such as a test's `model` argument.
    layers : The name of a window in the registration's `layers`, or "all" or "last".
    without_values : Magnitudes to leave out.
    normalised : Whether to divide V by the norm of the value's centroid.

    Returns
    -------
    An Estimate of shape (layers,), which is NaN outside the window.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-carriers")
    >>> model = study.model("openai-community/gpt2")
    >>> from layerclaims.replications import cacioli
    >>> print(f"{cacioli.over_carriers(model, 'last')[-1]:.2f}")
    -0.01
    """
    study, analysis = model.study, registered(model.study).analysis
    kept = ~np.isin(values(study), without_values)
    varies = np.any(dispersion(model) > 0, axis=-1)
    found = np.full((len(varies), 1 + analysis.resamples), np.nan)
    for layer in (each for each in model.layers(layers) if varies[each]):
        spread = _resampled(model, layer, measures.resampled_euclidean)
        if normalised:
            spread = ratio(spread, _resampled(model, layer, _centroid_norms))
        found[layer] = fits.ols(values(study)[kept], spread[kept].T, min_points=analysis.min_points)
    # The spread of repeated carriers varies enough that the plain percentiles already cover.
    origins = replace(sample(study, "templates"), widened=False).origins()
    return Estimate.from_percentiles(found[:, 0], found[:, 1:], origins)


def mean_over_carriers(
    model: Model,
    layers: str = "primary",
    without_values: Sequence[float] = (),
    normalised: bool = False,
) -> Estimate:
    """Average the exponent α over a window, with an interval that resamples the templates.

    It is the mean of `over_carriers`, so V is measured as "eucl" and no outlier is excluded.

    Parameters
    ----------
    model : A model of a study of values in templates, such as a test's `model` argument.
    layers : The name of a window in the registration's `layers`, or "all" or "last".
    without_values : Magnitudes to leave out.
    normalised : Whether to divide V by the norm of the value's centroid.

    Returns
    -------
    An Estimate of one number.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-carriers")
    >>> model = study.model("openai-community/gpt2")
    >>> from layerclaims.replications import cacioli
    >>> print(f"{cacioli.mean_over_carriers(model):.2f}")
    -0.01
    """
    by_layer = over_carriers(model, layers, without_values, normalised)
    return by_layer.derive(lambda alphas: alphas[model.layers(layers)].mean(axis=0))
