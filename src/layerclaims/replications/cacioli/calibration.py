"""How the study's intervals and tests behave on simulated states whose truth is known.

`coverage`, `false_positives` and `power` each apply one method to every simulated study that
`simulation` generates, and report the share in which it succeeds or errs.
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

# For the partial correlation, V falls with magnitude by about as much as it does in real models.
_CONFOUNDING_EXPONENT = -0.04


def coverage(
    study: Study, design: SpreadSimulationSizes, interval: str, carriers: int = 0
) -> Estimate:
    """Simulate states with a known exponent, and count how often a 95% interval holds it.

    Parameters
    ----------
    study : A study of values in templates.
    design : The sizes of the simulation: the number of `simulations`, the `layers` and the `width`
        of the simulated states, and the `layer_correlation` between one layer's noise and the
        next's.
    interval : The interval to check. "eucl" and "proj" are the paper's interval of α at one layer,
        "mean" is that of the mean α over layers, "spearman" is that of the correlation with
        frequency, and "carriers" is that of `over_carriers`.
    carriers : The number of templates to simulate for the interval "carriers".

    Returns
    -------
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
    true_value = 0
    return resampling.coverage(interval_methods[interval](simulation), true_value)


def false_positives(
    study: Study, design: SpreadSimulationSizes, test: str, level: float
) -> Estimate:
    """Simulate states with no true effect, and count how often a test finds one.

    Parameters
    ----------
    study : A study of values in templates.
    design : The sizes of the simulation: the number of `simulations`, the `layers` and the `width`
        of the simulated states, and the `layer_correlation` between one layer's noise and the
        next's.
    test : The paper's tests are "depth", "axis", "baseline", "signs" and "frequency". Its rule that
        α is positive at most layers is "majority", which has no `level`. The permutation tests are
        "permutation", "permuted axis", "permuted depth" and "partial".
    level : The p-value below which a test finds an effect, such as 0.05.

    Returns
    -------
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
        return resampling.proportion(_holds_at_most_layers(simulation.exponents("eucl") > 0))
    return resampling.proportion(_PVALUES_BY_TEST[test](simulation) < level)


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
    study : A study of values in templates.
    design : The sizes of the simulation: the number of `simulations`, the `layers` and the `width`
        of the simulated states, and the `layer_correlation` between one layer's noise and the
        next's.
    rule : "interval" asks that the paper's interval at one layer excludes zero on the side of
        `exponent`. "permutation" asks for a permutation p below `level`. Anything else is the id of
        a claim, whose criterion must hold at more than half of the layers.
    measure : How V is measured: "eucl" or "proj".
    exponent : The true α.
    level : The p-value below which a test finds an effect, such as 0.05.

    Returns
    -------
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
    is_supported = []
    for alphas in simulation.exponents(measure, exponent).tolist():
        verdicts = [meets(criterion, CellNumbers(alpha)) for alpha in alphas]
        is_supported.append([verdict == Verdict.SUPPORTED for verdict in verdicts])
    return resampling.proportion(_holds_at_most_layers(np.array(is_supported)))


def _check_name(argument: str, name: str, allowed: Sequence[str]) -> None:
    if name not in allowed:
        raise LayerclaimsError(f"{unknown(argument, name, allowed)}.")


def _holds_at_most_layers(holds: Array) -> Array:
    """Apply the paper's majority rule to a mask of shape (simulations, layers)."""
    return np.asarray(np.mean(holds, axis=-1) > 0.5)


# Intervals. Each function gives an Estimate of shape (simulations,), whose true value is zero.


@memoise
def _paper_interval(simulation: SpreadSimulation, measure: str) -> Estimate:
    """Compute the paper's interval of α at the first layer, with the registered resamples."""
    analysis = registration_of(simulation.study).analysis
    ends_by_batch = []
    for spreads in in_batches(simulation.spreads(measure)[:, 0]):
        fit = paper_methods.bootstrap_exponents(
            simulation.magnitudes,
            spreads,
            min_points=analysis.min_points,
            resamples=analysis.resamples,
            seed=analysis.seed,
        )
        ends_by_batch.append([fit.value, fit.low, fit.high])  # Its resamples are too many to keep.
    value, low, high = np.hstack(ends_by_batch)
    return Estimate(value, low, high)


def _interval_of_mean(simulation: SpreadSimulation) -> Estimate:
    """Compute the interval of the mean α over layers, as `magnitudes.mean_exponent` does."""
    spreads = simulation.mean_spreads("eucl")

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


def _exponents_of_model(simulation: SpreadSimulation, number: int) -> Array:
    """Give each simulation several independent models, by borrowing other simulations' exponents.

    Model 0 is the simulation's own. The result has the shape (simulations, layers).
    """
    return np.roll(simulation.exponents("eucl"), number, axis=0)


def _paper_depth_test(simulation: SpreadSimulation) -> Array:
    layers = np.arange(simulation.layer_count)
    return floats(correlation.spearman(layers, simulation.exponents("eucl")).pvalue)


def _paper_axis_test(simulation: SpreadSimulation) -> Array:
    return paper_methods.signed_rank_p(simulation.exponents("on") - simulation.exponents("off"))


def _paper_baseline_test(simulation: SpreadSimulation) -> Array:
    baseline = _exponents_of_model(simulation, 1)
    return paper_methods.signed_rank_p(simulation.exponents("eucl") - baseline)


def _paper_sign_test(simulation: SpreadSimulation) -> Array:
    """Pool the layers of three models, as the paper does."""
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
    on_over_off = simulation.mean_spreads("on") / simulation.mean_spreads("off")
    return _permutation_pvalues(simulation, on_over_off)


def _permuted_depth_test(simulation: SpreadSimulation) -> Array:
    log_spread_trend = depth_trend(np.log(simulation.spreads("eucl")))
    return _permutation_pvalues(simulation, np.exp(log_spread_trend))


def _partial_correlation_test(simulation: SpreadSimulation) -> Array:
    """Test frequency given magnitude, where V depends on the magnitude and on nothing else."""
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
