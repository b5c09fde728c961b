"""Cacioli (2026): does the noise in a number's representation grow with the number?

Criteria, layers, models and printed figures are in preregistration/scalar-variability.toml.
"""

import numpy as np
import pytest
from layerclaims.studies.magnitudes import calibration, controls, figures

from layerclaims import magnitudes

EXHIBITS = figures.EXHIBITS


# The registered hypotheses


@pytest.mark.claim("H1", "H2", "H3")
@pytest.mark.claim("all-negative", "negative-at-all-depths", "never-scalar")
def test_exponent(claim, model, layer, part):
    claim.check(magnitudes.scaling(model, part).exponent[layer])


@pytest.mark.claim("H4", "depth-correlation")
def test_exponent_by_depth(claim, model, part):
    claim.check(magnitudes.depth_correlation(model, part))


# The conclusion, the exploratory findings and the premises


@pytest.mark.claim("anti-scalar", "anti-scalar-analysis", "anti-scalar-stimuli")
@pytest.mark.claim("abstract-exponent", "axis-exponents", "H1-choices")
def test_mean_exponent(claim, model):
    claim.check(magnitudes.mean_exponent(model, **claim.settings))


@pytest.mark.claim("E4", "E4-choices")
def test_on_and_off_the_axis(claim, model):
    claim.check(magnitudes.axis_contrast(model, **claim.settings))


@pytest.mark.claim("E5")
def test_corpus_frequency(claim, model, layer):
    claim.check(magnitudes.covariate_correlation(model, "frequency")[layer])


@pytest.mark.claim("E6", "E6-choices", "instruct-shift")
def test_instruction_tuning(claim, model):
    claim.check(magnitudes.baseline_contrast(model, **claim.settings))


@pytest.mark.claim("log-geometry", "log-geometry-choices")
def test_log_geometry(claim, model, layer):
    claim.check(magnitudes.log_geometry(model, **claim.settings)[layer])


@pytest.mark.claim("magnitude-axis")
def test_first_component(claim, model, layer):
    claim.check(magnitudes.axis_tracking(model)[layer])


# The paper against its own archive


@pytest.mark.claim("table-1")
def test_table(claim, model, part):
    claim.check(magnitudes.mean_exponent(model, measure=part))


@pytest.mark.claim("theil-sen-negative")
def test_robust_exponent(claim, model, layer, part):
    claim.check(magnitudes.scaling(model, part).theil_sen[layer])


@pytest.mark.claim("strongest-on-axis")
def test_steepest_measure(claim, model):
    measures = ("eucl", "residual", "proj")
    claim.check({each: magnitudes.mean_exponent(model, measure=each).value for each in measures})


@pytest.mark.claim("estimators-agree")
def test_gap_between_estimators(claim, model, part):
    fit = magnitudes.scaling(model, part)
    claim.check(np.abs(fit.exponent.value - fit.theil_sen)[model.layers("primary")].mean())


@pytest.mark.claim("no-outliers")
def test_exclusions(claim, model, layer, part):
    claim.check(magnitudes.scaling(model, part).excluded[layer])


@pytest.mark.claim("decline")
def test_fall_over_the_range(claim, model):
    n = magnitudes.values(claim.study)
    claim.check(1 - (n.max() / n.min()) ** magnitudes.mean_exponent(model).value)


@pytest.mark.claim("depth-p-values")
def test_significance_of_depth(claim, model, part):
    claim.check(magnitudes.depth_correlation(model, part).pvalue)


@pytest.mark.claim("axis-ratio")
def test_ratio_of_the_axes(claim, model):
    on, off = (magnitudes.mean_exponent(model, measure=side) for side in ("on", "off"))
    claim.check(on.derive(np.divide, off))


def mean_frequency_correlation(model):
    return magnitudes.covariate_correlation(model).value[model.layers("primary")].mean()


@pytest.mark.claim("abstract-means", "abstract-exponent-as-mean")
def test_means_over_models(claim, cohort, part):
    if part == "frequency":
        claim.check(np.mean([mean_frequency_correlation(model) for model in cohort]))
    else:
        claim.check(np.mean([magnitudes.mean_exponent(m, measure=part).value for m in cohort]))


@pytest.mark.claim("frequency-correlation")
def test_printed_correlations(claim, model, layer):
    if layer is None:
        claim.check(mean_frequency_correlation(model))
    else:
        claim.check(magnitudes.covariate_correlation(model)[layer])


@pytest.mark.claim("frequency-significance")
def test_significance_of_frequency(claim, model, layer):
    claim.check(magnitudes.covariate_correlation(model)[layer].pvalue)


@pytest.mark.claim("instruct-lower-throughout")
def test_tuning_by_layer(claim, model, layer):
    tuned, base = (magnitudes.scaling(each).exponent[layer] for each in (model, model.baseline))
    claim.check(tuned.derive(np.subtract, base))


@pytest.mark.claim("sign-test", "sign-test-by-model")
def test_signs(claim, cohort):
    alphas = np.array([magnitudes.scaling(m).exponent.value[m.layers("primary")] for m in cohort])
    signs = {"layer": alphas.ravel(), "model": alphas.mean(axis=1)}[claim.settings["unit"]]
    claim.check(controls.sign_test(signs))


# Controls


@pytest.mark.claim("anti-scalar-intervals", "residual-includes-zero")
def test_interval(claim, model, layer):
    claim.check(magnitudes.scaling(model, **claim.settings).exponent[layer])


@pytest.mark.claim("H2-specifications", "H3-specifications")
def test_specification_curve(claim, model):
    claim.check(controls.largest_exponent(model, **claim.settings))


@pytest.mark.claim("anti-scalar-permutation", "exponent-permutation")
@pytest.mark.claim("H4-permutation", "E4-permutation", "E6-permutation")
def test_shuffled_magnitudes(claim, model):
    claim.check(controls.permutation_test(model, **claim.settings))


@pytest.mark.claim("E5-confounds")
def test_partial_correlation(claim, model):
    claim.check(controls.partial_correlation(model, **claim.settings))


class TestCalibration:
    """These read no model, so as a class they can go to another xdist worker."""

    @pytest.mark.claim("coverage", "false-positives", "strict-false-positives", "power")
    def test_rate(self, claim):
        method = dict(claim.settings)
        simulated = calibration.simulation(claim.study, **method.pop("design"))
        rate = {"coverage": simulated.coverage, "power": simulated.power}
        claim.check(rate.get(claim.id, simulated.false_positives)(**method))
