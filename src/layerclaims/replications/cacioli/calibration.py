"""How the study's intervals and tests behave on simulated states whose truth is known.

`coverage`, `false_positives` and `power` each apply one method to every simulated study that
`simulation` generates, and report the share in which it succeeds or errs.

"The paper" is Cacioli (2026). It writes each value, of magnitude n, into several templates, which
it calls carriers. V is the spread of a value's states over the templates, and the exponent α is
the slope of log V on log n. `magnitudes.dispersion` defines the measures of V, such as "eucl".

Every α here is fitted by least squares, which is linear in log V. So the mean of the layers'
exponents is the exponent of their geometric mean V, which `SpreadSimulation.mean_spreads` gives.
An estimator that is not linear, such as Theil-Sen, would have to fit each layer and then average.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts.conditions import CellNumbers, meets
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.magnitudes.controls import depth_trend
from layerclaims.methods.magnitudes.vectors import covariate, registration_of, sample
from layerclaims.replications.cacioli import further_checks, paper_methods
from layerclaims.replications.cacioli.simulation import (
    RESAMPLES,
    SpreadSimulation,
    SpreadSimulationSizes,
    in_batches,
    simulate,
)
from layerclaims.stats import correlation, dispersion, resampling, scaling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.origins import FEWEST_UNITS

# For the partial correlation, V falls with magnitude by about as much as it does in real models.
_CONFOUNDING_EXPONENT = -0.04


def coverage(
    study: Study, design: SpreadSimulationSizes, interval: str, carriers: int = 0
) -> Estimate:
    """Simulate states with a known exponent, and count how often a 95% interval holds it.

    Parameters
    ----------
    study
        A study of values in templates.
    design
        The sizes of the simulation: the number of `simulations`, the `layers` and the `width` of
        the simulated states, and the `layer_correlation` between one layer's noise and the next's.
    interval
        The interval to check. "eucl" and "proj" are the paper's interval of α at one layer, "mean"
        is that of the mean α over layers, "spearman" is that of the correlation with frequency, and
        "carriers" is that of `over_carriers`, which resamples the templates.
    carriers
        The number of templates to simulate. The interval "carriers" needs at least 6, and the
        others take none.

    Returns
    -------
    Estimate
        An Estimate of the share of simulations, with Clopper and Pearson's exact interval.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> from layerclaims.replications import cacioli
    >>> design = {"simulations": 100, "layers": 16, "width": 8, "layer_correlation": 0.97}
    >>> print(f"{cacioli.coverage(study, design, 'mean'):.2f}")
    0.95
    """
    simulation = simulate(study, **design)
    interval_methods: dict[str, Callable[[SpreadSimulation], Estimate]] = {
        "eucl": partial(_paper_interval, measure="eucl"),
        "proj": partial(_paper_interval, measure="proj"),
        "mean": _interval_of_mean,
        "spearman": _correlation_with_frequency,
        "carriers": partial(_interval_over_templates, template_count=carriers),
    }
    _check_name("interval", interval, list(interval_methods))
    if interval == "carriers" and carriers < FEWEST_UNITS:
        raise LayerclaimsError(
            f'The interval "carriers" resamples templates, but `carriers` is {carriers}. Set it to '
            f"the number of templates to simulate, which must be at least {FEWEST_UNITS}."
        )
    if interval != "carriers" and carriers:
        raise LayerclaimsError(
            f'`carriers` applies only to the interval "carriers", and not to "{interval}". '
            "Remove it."
        )
    true_value = 0
    return resampling.coverage(interval_methods[interval](simulation), true_value)


def false_positives(
    study: Study, design: SpreadSimulationSizes, test: str, level: float
) -> Estimate:
    """Simulate states with no true effect, and count how often a test finds one.

    These are the paper's tests:

    - "depth" is Spearman's test of α against the layer's number.
    - "axis" is Wilcoxon's test, over the layers, of α on the magnitude axis against α off it.
    - "baseline" is Wilcoxon's test, over the layers, of one model's α against another's.
    - "signs" is the sign test of α, over all the layers of three models.
    - "frequency" is Spearman's test of one layer's V against the values' frequencies.
    - "majority" is the rule that α is positive at more than half of the layers. It ignores `level`.

    These are the permutation tests, which give every layer the same shuffles:

    - "permutation" tests the mean α over the layers.
    - "permuted axis" tests the mean α on the magnitude axis minus that off it.
    - "permuted depth" tests the trend of α over the layers.
    - "partial" tests the correlation of V and frequency, with the magnitude held fixed.

    Parameters
    ----------
    study
        A study of values in templates.
    design
        The sizes of the simulation: the number of `simulations`, the `layers` and the `width` of
        the simulated states, and the `layer_correlation` between one layer's noise and the next's.
    test
        One of the names above.
    level
        The p-value below which a test finds an effect, such as 0.05.

    Returns
    -------
    Estimate
        An Estimate of the share of simulations, with Clopper and Pearson's exact interval.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> from layerclaims.replications import cacioli
    >>> design = {"simulations": 100, "layers": 16, "width": 8, "layer_correlation": 0.97}
    >>> print(f"{cacioli.false_positives(study, design, 'axis', level=0.05):.1f}")
    0.8
    """
    _check_name("test", test, ["majority", *_PVALUES_BY_TEST])
    simulation = simulate(study, **design)
    if test == "majority":
        is_positive = simulation.exponents("eucl") > 0
        return resampling.proportion(_holds_in_majority_of_layers(is_positive))
    pvalues = _PVALUES_BY_TEST[test](simulation)
    return resampling.proportion(pvalues < level)


def power(
    study: Study,
    design: SpreadSimulationSizes,
    rule: str,
    measure: str,
    exponent: float,
    level: float,
) -> Estimate:
    """Simulate states with a planted exponent, and count how often a rule detects it.

    Parameters
    ----------
    study
        A study of values in templates.
    design
        The sizes of the simulation: the number of `simulations`, the `layers` and the `width` of
        the simulated states, and the `layer_correlation` between one layer's noise and the next's.
    rule
        "interval" asks that the paper's interval at one layer excludes zero on the side of
        `exponent`. "permutation" asks for a permutation p below `level`. Anything else is the id of
        a claim, whose criterion must hold at more than half of the layers.
    measure
        How V is measured: "eucl" or "proj".
    exponent
        The true α.
    level
        The p-value below which a test finds an effect, such as 0.05.

    Returns
    -------
    Estimate
        An Estimate of the share of simulations, with Clopper and Pearson's exact interval.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> from layerclaims.replications import cacioli
    >>> design = {"simulations": 100, "layers": 16, "width": 8, "layer_correlation": 0.97}
    >>> print(f"{cacioli.power(study, design, 'permutation', 'eucl', 0.1, level=0.05):.1f}")
    1.0
    """
    _check_name("rule", rule, ["interval", "permutation", *study.registration.claims])
    _check_name("measure", measure, ["eucl", "proj"])
    simulation = simulate(study, **design)
    if rule == "interval":
        # A planted α adds itself to the α of every resample, so the interval only moves.
        interval = _paper_interval(simulation, measure)
        if exponent > 0:
            return resampling.proportion(interval.low + exponent > 0)
        return resampling.proportion(interval.high + exponent < 0)
    if rule == "permutation":
        pvalues = _permutation_pvalues(simulation, simulation.mean_spreads(measure, exponent))
        return resampling.proportion(pvalues < level)

    criterion = study.registration.claims[rule].criterion
    is_supported = []  # (simulations, layers). Each α is judged by its value, with no interval.
    for alphas in simulation.exponents(measure, exponent).tolist():
        verdicts = [meets(criterion, CellNumbers(alpha)) for alpha in alphas]
        is_supported.append([verdict == Verdict.SUPPORTED for verdict in verdicts])
    return resampling.proportion(_holds_in_majority_of_layers(np.array(is_supported)))


def _check_name(argument: str, name: str, allowed: Sequence[str]) -> None:
    if name not in allowed:
        raise LayerclaimsError(f"{unknown(argument, name, allowed)}.")


def _holds_in_majority_of_layers(holds: Array) -> Array:
    """Say, for each row of a mask of shape (simulations, layers), whether over half is true."""
    return np.asarray(np.mean(holds, axis=-1) > 0.5)


# Intervals. Each function gives an Estimate of shape (simulations,), whose true value is zero.
# A `fit` takes weights of shape (resamples, rows), which say how often each resample draws each
# value or template. It gives α with the shape (simulations, resamples).


@memoise
def _paper_interval(simulation: SpreadSimulation, measure: str) -> Estimate:
    """Compute the paper's interval of α at the first layer, with the registered resamples."""
    analysis = registration_of(simulation.study).analysis
    first_layer_spreads = simulation.spreads(measure)[:, 0]  # (simulations, values)
    intervals_by_batch = []
    for spreads in in_batches(first_layer_spreads):
        alpha = paper_methods.bootstrap_exponents(
            simulation.magnitudes,
            spreads,
            min_points=analysis.min_points,
            resamples=analysis.resamples,
            seed=analysis.seed,
        )
        # The resamples behind each interval are too many to keep.
        intervals_by_batch.append([alpha.value, alpha.low, alpha.high])
    value, low, high = np.hstack(intervals_by_batch)
    return Estimate(value, low, high)


def _interval_of_mean(simulation: SpreadSimulation) -> Estimate:
    """Compute the interval of the mean α over layers, as `magnitudes.mean_exponent` does."""
    spreads = simulation.mean_spreads("eucl")  # (simulations, values)

    def fit(weights: Array) -> Array:
        return scaling.weighted_ols(
            simulation.magnitudes, spreads, weights, min_points=simulation.min_points
        )

    values_sample = replace(sample(simulation.study, "values"), resamples=RESAMPLES)
    return values_sample.estimate(fit)


def _interval_over_templates(simulation: SpreadSimulation, template_count: int) -> Estimate:
    """Compute the interval of `over_carriers`, on new states of one layer.

    Each resample measures every spread again, which is slow. So this uses a quarter of the
    simulations, and half of the usual resamples.
    """
    magnitudes = simulation.magnitudes
    shape = (simulation.count // 4, len(magnitudes), template_count, simulation.width)
    states_by_simulation = simulation.study.rng().standard_normal(shape)

    def fit(weights: Array) -> Array:
        alphas = []
        for states in states_by_simulation:
            spreads = dispersion.resampled_euclidean(states, weights)  # (values, resamples)
            alphas.append(scaling.ols(magnitudes, spreads.T, min_points=simulation.min_points))
        return np.stack(alphas)

    # Like `over_carriers`, take the plain percentile interval, not one widened for a small sample.
    templates_sample = replace(
        sample(simulation.study, "templates"),
        rows=template_count,
        resamples=RESAMPLES // 2,
        widened=False,
    )
    return templates_sample.estimate(fit)


def _correlation_with_frequency(simulation: SpreadSimulation) -> Estimate:
    """Correlate the first layer's spreads with the values' real frequencies, by Spearman's ρ."""
    frequencies = covariate(simulation.study, "frequency")
    return correlation.spearman(frequencies, simulation.spreads("eucl")[:, 0])


# Tests. Each function gives p-values of shape (simulations,), in data with no effect to find.


def _exponents_of_model(simulation: SpreadSimulation, model_number: int) -> Array:
    """Give each simulation several independent models, by borrowing other simulations' exponents.

    Model 0 is the simulation's own. The result has the shape (simulations, layers).
    """
    return np.roll(simulation.exponents("eucl"), model_number, axis=0)


def _paper_depth_test(simulation: SpreadSimulation) -> Array:
    """Test Spearman's ρ between a layer's number and its α, as if layers were independent."""
    layers = np.arange(simulation.layer_count)
    return floats(correlation.spearman(layers, simulation.exponents("eucl")).pvalue)


def _paper_axis_test(simulation: SpreadSimulation) -> Array:
    """Test α on the magnitude axis against α off it, with each layer as one of Wilcoxon's pairs."""
    return paper_methods.signed_rank_p(simulation.exponents("on") - simulation.exponents("off"))


def _paper_baseline_test(simulation: SpreadSimulation) -> Array:
    """Test a model's α against its baseline's, with each layer as one of Wilcoxon's pairs.

    In the paper, the baseline is the model before instruction tuning. Here it is an independent
    simulation with the same true α.
    """
    baseline = _exponents_of_model(simulation, 1)
    return paper_methods.signed_rank_p(simulation.exponents("eucl") - baseline)


def _paper_sign_test(simulation: SpreadSimulation) -> Array:
    """Test the signs of α, pooling the layers of three models as the paper does."""
    three_models = [_exponents_of_model(simulation, number) for number in range(3)]
    return floats(further_checks.sign_test(np.hstack(three_models)).pvalue)


def _paper_frequency_test(simulation: SpreadSimulation) -> Array:
    return floats(_correlation_with_frequency(simulation).pvalue)


def _permutation_pvalues(simulation: SpreadSimulation, spreads: Array) -> Array:
    """Test the α of `spreads`, of shape (simulations, values), by shuffling the magnitudes.

    α is linear in log V, and no point is excluded here. So a mean, a difference or a trend of the
    layers' exponents is itself the α of one combined V, and this one test serves all three.
    """
    alphas = scaling.permuted_ols(
        simulation.magnitudes, spreads, simulation.orders, min_points=simulation.min_points
    )
    return floats(resampling.permutation_test(alphas).pvalue)


def _permuted_mean_test(simulation: SpreadSimulation) -> Array:
    return _permutation_pvalues(simulation, simulation.mean_spreads("eucl"))


def _permuted_axis_test(simulation: SpreadSimulation) -> Array:
    """Test the mean α on the axis minus that off it, which is the α of the variances' ratio."""
    on_over_off = simulation.mean_spreads("on") / simulation.mean_spreads("off")
    return _permutation_pvalues(simulation, on_over_off)


def _permuted_depth_test(simulation: SpreadSimulation) -> Array:
    """Test the slope of α over the layers, which is the α of each value's slope of log V."""
    log_spreads = np.log(simulation.spreads("eucl"))  # (simulations, layers, values)
    log_spread_trend = depth_trend(log_spreads)  # (simulations, values)
    return _permutation_pvalues(simulation, np.exp(log_spread_trend))


def _partial_correlation_test(simulation: SpreadSimulation) -> Array:
    """Test the partial ρ of V and frequency, with magnitude held fixed and averaged over layers.

    V depends on the magnitude and on nothing else, so any effect of frequency is a false positive.
    """
    frequencies = covariate(simulation.study, "frequency")
    confounds = simulation.magnitudes[None]
    rhos_by_batch = []
    for spreads in in_batches(simulation.spreads("eucl", _CONFOUNDING_EXPONENT)):
        rhos = further_checks.permuted_partial_rho(
            frequencies, spreads, confounds, simulation.orders
        )
        rhos_by_batch.append(rhos)
    return floats(resampling.permutation_test(np.vstack(rhos_by_batch)).pvalue)


_PVALUES_BY_TEST: dict[str, Callable[[SpreadSimulation], Array]] = {
    "depth": _paper_depth_test,
    "axis": _paper_axis_test,
    "baseline": _paper_baseline_test,
    "signs": _paper_sign_test,
    "frequency": _paper_frequency_test,
    "permutation": _permuted_mean_test,
    "permuted axis": _permuted_axis_test,
    "permuted depth": _permuted_depth_test,
    "partial": _partial_correlation_test,
}
