"""Checks of the paper's result: other analysis choices, confounds, and other sentences.

The paper's sign test is here too. It calls a template sentence a carrier.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.magnitudes.controls import shuffle_values, specification_curve
from layerclaims.methods.magnitudes.exponents import dispersion
from layerclaims.methods.magnitudes.vectors import (
    covariate,
    registration_of,
    sample,
    states,
    values,
)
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
    model
        A model of a study of values in templates, such as a test's `model` argument.
    windows
        The names of the windows of layers to try.
    without_values
        Magnitudes to try leaving out, all at once.

    Returns
    -------
    Estimate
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
    defined_alphas = specification_curve(model, windows, without_values)["value"].dropna()
    note = f"the largest of {len(defined_alphas):,} defined specifications"
    return Estimate(max(defined_alphas, default=np.nan), note=note)


def _confound(model: Model, name: str) -> Array:
    """Return a confound's number for each value, of shape (values,)."""
    if name == "magnitude":
        return values(model.study)
    if name == "digits":
        value_texts = registration_of(model.study).stimuli.written
        return floats([sum(map(str.isdigit, text)) for text in value_texts])
    if name == "tokens":
        token_counts = model.array("tokens", f"Run `{model.extracted.remedy}`.")
        return floats(token_counts.mean(axis=1))
    raise LayerclaimsError(f"{unknown('confound', name, ['magnitude', 'digits', 'tokens'])}.")


def permuted_partial_rho(
    covariate_values: Array, spreads: Array, confounds: Array, orders: Array
) -> Array:
    """Average Spearman's partial ρ over the layers, under each order of the covariate.

    What is permuted is the part of the covariate that the confounds do not explain.

    Parameters
    ----------
    covariate_values : Shape (values,).
    spreads : Shape (..., layers, values).
    confounds : Shape (confounds, values).
    orders : Permutations of the values, of shape (orders, values).

    Returns
    -------
    An array of shape (..., orders).
    """
    covariate_residuals = correlation.rank_residuals(covariate_values, confounds)
    spread_residuals = correlation.rank_residuals(spreads, confounds)
    rhos = correlation.permuted_pearson(covariate_residuals, spread_residuals, orders)
    return floats(rhos.mean(axis=-2))


def partial_correlation(
    model: Model, given: Sequence[str], name: str = "frequency", layers: str = "primary"
) -> Estimate:
    """Correlate a covariate with the spread V, while holding confounds fixed.

    The statistic is Spearman's partial ρ over the values, averaged over a window of layers. V is
    measured as "eucl".

    Parameters
    ----------
    model
        A model of a study of values in templates, such as a test's `model` argument.
    given
        The confounds. Each is "magnitude", "digits" for the number of digits in a value, or
        "tokens" for its mean number of tokens.
    name
        A key of the registration's `analysis.covariates`.
    layers
        The name of a window in the registration's `layers`, or "all" or "last".

    Returns
    -------
    Estimate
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
    spreads = dispersion(model)[model.layers(layers)]
    confounds = np.stack([_confound(model, confound) for confound in given])
    statistic = partial(permuted_partial_rho, covariate(model.study, name), spreads, confounds)
    test = shuffle_values(model, statistic)
    # Each confound that is held fixed costs one degree of freedom.
    interval = correlation.fisher(test.value, spreads.shape[-1] - len(confounds), ranked=True)

    constant_names = []
    for confound_name, confound in zip(given, confounds, strict=True):
        if np.ptp(confound) == 0:
            constant_names.append(confound_name)
    note = ""
    if constant_names:
        note = f"{', '.join(constant_names)}: the same for every value, so no confound"
    return replace(resampling.with_test(interval, test), note=note)


def sign_test(signs: Array) -> Estimate:
    """Test whether negative values are as common as others, by the two-sided binomial test.

    Parameters
    ----------
    signs
        An array of shape (..., observations). Only whether each entry is negative counts.

    Returns
    -------
    Estimate
        An Estimate of shape (...), whose value and `pvalue` are both the p-value.

    Examples
    --------
    >>> import numpy as np
    >>> from layerclaims.replications import cacioli
    >>> print(f"{cacioli.sign_test(np.array([-0.3, -0.1, -0.2, -0.4, -0.1])):.4f}")
    0.0625
    """
    count = signs.shape[-1]
    negative_count = np.sum(signs < 0, axis=-1)
    rarer_count = np.minimum(negative_count, count - negative_count)
    pvalue = floats(np.minimum(2 * scipy.stats.binom.cdf(rarer_count, count, 0.5), 1))
    return Estimate(pvalue, pvalue=pvalue, smallest_pvalue=2.0 ** (1 - count))


def _resampled_centroid_norms(vectors: Array, weights: Array) -> Array:
    """Compute the norm of each value's centroid under each resample of the templates.

    `vectors` has the shape (values, templates, rank), and `weights` has (resamples, templates). The
    result has the shape (values, resamples).
    """
    shares = weights / weights.sum(axis=-1, keepdims=True)
    return floats(np.linalg.norm(shares @ vectors, axis=-1))


@memoise
def _over_template_resamples(
    model: Model, layer: int, statistic: Callable[[Array, Array], Array]
) -> Array:
    """Compute a statistic of each value at one layer, in every resample of the templates.

    `statistic` takes vectors and weights, with the shapes of `_resampled_centroid_norms`.
    The result has the shape (values, 1 + resamples). Its first column weights all templates alike.
    """
    vectors = states(model, across_values=False)[layer]
    of_weights = partial(statistic, vectors)
    templates = sample(model.study, "templates")
    observed = of_weights(np.ones((1, templates.rows)))
    return np.hstack([observed, templates.replicates(of_weights)])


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
    model
        A model of a study of values in templates, such as a test's `model` argument.
    layers
        The name of a window in the registration's `layers`, or "all" or "last".
    without_values
        Magnitudes to leave out.
    normalised
        Whether to divide V by the norm of the value's centroid.

    Returns
    -------
    Estimate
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
    study = model.study
    analysis = registration_of(study).analysis
    is_kept = ~np.isin(values(study), without_values)
    magnitudes = values(study)[is_kept]
    layer_varies = np.any(dispersion(model) > 0, axis=-1)

    # Column 0 is the observed α, and the others are its resamples.
    alphas = np.full((len(layer_varies), 1 + analysis.resamples), np.nan)
    for layer in model.layers(layers):
        if not layer_varies[layer]:
            continue
        spreads = _over_template_resamples(model, layer, measures.resampled_euclidean)
        if normalised:
            norms = _over_template_resamples(model, layer, _resampled_centroid_norms)
            spreads = ratio(spreads, norms)
        alphas[layer] = fits.ols(magnitudes, spreads[is_kept].T, min_points=analysis.min_points)

    # A resample that repeats templates changes V so much that the plain percentile interval already
    # reaches its coverage, so it is not widened for the small number of templates.
    origins = replace(sample(study, "templates"), widened=False).origins()
    return Estimate.from_percentiles(alphas[:, 0], alphas[:, 1:], origins)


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
    model
        A model of a study of values in templates, such as a test's `model` argument.
    layers
        The name of a window in the registration's `layers`, or "all" or "last".
    without_values
        Magnitudes to leave out.
    normalised
        Whether to divide V by the norm of the value's centroid.

    Returns
    -------
    Estimate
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
