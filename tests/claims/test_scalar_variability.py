"""Cacioli (2026): does the noise in a number's representation grow with the number?

V is the spread of a number's hidden state over five sentences, and α the exponent in V ∝ n^α.
Criteria, layers, models and printed figures are in preregistration/scalar-variability.toml.
A test with several ids serves a claim and its variants, whose `settings` say what they vary.
Where `cacioli` has a statistic, it is with the paper's own interval or test.
"""

import numpy as np
import pytest

from layerclaims import magnitudes
from layerclaims.replications import cacioli

EXHIBITS = cacioli.EXHIBITS


# The registered hypotheses. Each part is one way to measure V.


@pytest.mark.claim("H1")
def test_variability_grows_with_magnitude(claim, model, layer, part):
    claim.check(cacioli.scaling(model, part).exponent[layer])


@pytest.mark.claim("H2")
def test_variability_is_proportional_to_magnitude(claim, model, layer, part):
    claim.check(cacioli.scaling(model, part).exponent[layer])


@pytest.mark.claim("H3")
def test_variability_grows_more_slowly_than_magnitude(claim, model, layer, part):
    claim.check(cacioli.scaling(model, part).exponent[layer])


@pytest.mark.claim("H4")
def test_the_exponent_varies_with_depth(claim, model, part):
    claim.check(cacioli.depth_correlation(model, layers=part))


# The conclusion, the exploratory findings and the premises


@pytest.mark.claim("anti-scalar", "anti-scalar-analysis", "anti-scalar-stimuli")
def test_variability_falls_with_magnitude(claim, model):
    claim.check(magnitudes.mean_exponent(model, **claim.settings))


@pytest.mark.claim("E4", "E4-choices")
def test_the_fall_is_steeper_on_the_magnitude_axis(claim, model):
    claim.check(cacioli.axis_contrast(model, **claim.settings))


@pytest.mark.claim("E5")
def test_frequent_numbers_vary_more(claim, model, layer):
    claim.check(magnitudes.covariate_correlation(model, "frequency")[layer])


@pytest.mark.claim("E6", "E6-choices")
def test_instruction_tuning_steepens_the_fall(claim, model):
    claim.check(cacioli.baseline_contrast(model, **claim.settings))


@pytest.mark.claim("log-geometry", "log-geometry-choices")
def test_distances_follow_the_logarithm(claim, model, layer):
    claim.check(magnitudes.log_geometry(model, **claim.settings)[layer])


@pytest.mark.claim("magnitude-axis")
def test_the_first_component_tracks_magnitude(claim, model, layer):
    claim.check(magnitudes.axis_tracking(model)[layer])


# The paper against its own archive


@pytest.mark.claim("table-1")
def test_the_mean_exponents_are_as_in_table_1(claim, model, part):
    claim.check(magnitudes.mean_exponent(model, measure=part))


@pytest.mark.claim("all-negative", "negative-at-all-depths")
def test_every_exponent_is_negative(claim, model, layer, part):
    claim.check(cacioli.scaling(model, part).exponent[layer])


@pytest.mark.claim("theil-sen-negative")
def test_every_robust_exponent_is_negative(claim, model, layer, part):
    claim.check(cacioli.scaling(model, part).theil_sen[layer])


@pytest.mark.claim("never-scalar")
def test_no_exponent_comes_near_one(claim, model, layer, part):
    claim.check(cacioli.scaling(model, part).exponent[layer])


@pytest.mark.claim("strongest-on-axis")
def test_the_projection_falls_most_steeply(claim, model):
    measures = ("eucl", "residual", "proj")
    claim.check({each: magnitudes.mean_exponent(model, measure=each).value for each in measures})


@pytest.mark.claim("estimators-agree")
def test_the_two_estimators_agree(claim, model, part):
    fit = cacioli.scaling(model, part)
    gap = np.abs(fit.exponent.value - fit.theil_sen)
    claim.check(gap[model.layers("primary")].mean())


@pytest.mark.claim("no-outliers")
def test_no_point_is_excluded(claim, model, layer, part):
    claim.check(cacioli.scaling(model, part).excluded[layer])


@pytest.mark.claim("decline")
def test_the_fall_over_the_whole_range_is_as_printed(claim, model):
    n, alpha = magnitudes.values(claim.study), magnitudes.mean_exponent(model).value
    claim.check(1 - (n.max() / n.min()) ** alpha)


@pytest.mark.claim("depth-correlation")
def test_the_depth_correlations_are_as_printed(claim, model, part):
    claim.check(cacioli.depth_correlation(model, layers=part))


@pytest.mark.claim("depth-p-values")
def test_no_depth_correlation_nears_significance(claim, model, part):
    claim.check(cacioli.depth_correlation(model, layers=part).pvalue)


@pytest.mark.claim("axis-exponents")
def test_the_exponents_on_and_off_the_axis_are_as_printed(claim, model):
    claim.check(magnitudes.mean_exponent(model, measure=claim.settings["measure"]))


@pytest.mark.claim("axis-ratio")
def test_the_fall_on_the_axis_is_several_times_that_off_it(claim, model):
    on, off = (magnitudes.mean_exponent(model, measure=side) for side in ("on", "off"))
    claim.check(on / off)


@pytest.mark.claim("abstract-exponent")
def test_each_model_has_the_abstracts_exponent(claim, model):
    claim.check(magnitudes.mean_exponent(model, measure=claim.settings["measure"]))


def mean_frequency_correlation(model):
    by_layer = magnitudes.covariate_correlation(model, "frequency").value
    return by_layer[model.layers("primary")].mean()


@pytest.mark.claim("abstract-means", "abstract-exponent-as-mean")
def test_the_abstracts_figures_are_means_over_models(claim, cohort, part):
    if part == "frequency":
        by_model = [mean_frequency_correlation(model) for model in cohort]
    else:
        by_model = [magnitudes.mean_exponent(model, measure=part).value for model in cohort]
    claim.check(np.mean(by_model))


@pytest.mark.claim("frequency-correlation")
def test_the_frequency_correlations_are_as_printed(claim, model, layer, part):
    if part == "mean":
        claim.check(mean_frequency_correlation(model))
    else:
        claim.check(magnitudes.covariate_correlation(model, "frequency")[layer])


@pytest.mark.claim("frequency-significance")
def test_the_frequency_correlation_has_the_printed_p(claim, model, layer):
    claim.check(magnitudes.covariate_correlation(model, "frequency")[layer].pvalue)


@pytest.mark.claim("instruct-shift")
def test_tuning_shifts_the_exponent_as_printed(claim, model):
    claim.check(cacioli.baseline_contrast(model))


@pytest.mark.claim("instruct-lower-throughout")
def test_tuning_lowers_the_exponent_at_every_layer(claim, model, layer):
    tuned, base = (cacioli.scaling(each).exponent for each in (model, model.baseline))
    claim.check(tuned[layer] - base[layer])


@pytest.mark.claim("sign-test", "sign-test-by-model")
def test_so_many_negative_signs_are_improbable(claim, cohort):
    alphas = np.array([cacioli.scaling(m).exponent.value[m.layers("primary")] for m in cohort])
    if claim.settings["unit"] == "model":
        alphas = alphas.mean(axis=1)
    claim.check(cacioli.sign_test(alphas.ravel()))


# Variants and controls that need another statistic than their finding


@pytest.mark.claim("H1-choices")
def test_the_mean_exponent_is_positive_under_other_choices(claim, model):
    claim.check(magnitudes.mean_exponent(model, **claim.settings))


@pytest.mark.claim("H2-specifications")
def test_some_specification_gives_an_exponent_near_one(claim, model):
    claim.check(cacioli.largest_exponent(model, **claim.settings))


@pytest.mark.claim("H3-specifications")
def test_every_specification_gives_an_exponent_below_one(claim, model):
    claim.check(cacioli.largest_exponent(model, **claim.settings))


@pytest.mark.claim("anti-scalar-intervals")
def test_the_whole_interval_is_below_zero(claim, model, layer):
    claim.check(cacioli.scaling(model, claim.settings["measure"]).exponent[layer])


@pytest.mark.claim("residual-includes-zero")
def test_the_residual_interval_includes_zero(claim, model, layer):
    claim.check(cacioli.scaling(model, claim.settings["measure"]).exponent[layer])


@pytest.mark.claim("anti-scalar-permutation", "exponent-permutation")
def test_the_exponent_beats_shuffled_magnitudes(claim, model):
    claim.check(magnitudes.permutation_test(model, of=claim.settings["of"]))


@pytest.mark.claim("H4-permutation")
def test_the_trend_with_depth_beats_shuffled_magnitudes(claim, model):
    claim.check(magnitudes.permutation_test(model, of=claim.settings["of"]))


@pytest.mark.claim("E4-permutation")
def test_the_contrast_of_the_axes_beats_shuffled_magnitudes(claim, model):
    claim.check(magnitudes.permutation_test(model, of=claim.settings["of"]))


@pytest.mark.claim("E6-permutation")
def test_the_effect_of_tuning_beats_shuffled_magnitudes(claim, model):
    claim.check(magnitudes.permutation_test(model, of=claim.settings["of"]))


@pytest.mark.claim("E5-confounds")
def test_frequency_matters_with_its_confounds_held_fixed(claim, model):
    claim.check(cacioli.partial_correlation(model, given=claim.settings["given"]))


class TestCalibration:
    """These read no model, so as a class they can go to another xdist worker."""

    @pytest.mark.claim("coverage")
    def test_intervals_hold_the_truth(self, claim):
        claim.check(cacioli.coverage(claim.study, **claim.settings))

    @pytest.mark.claim("false-positives", "strict-false-positives")
    def test_tests_seldom_find_an_effect_that_is_not_there(self, claim):
        claim.check(cacioli.false_positives(claim.study, **claim.settings))

    @pytest.mark.claim("power")
    def test_a_true_exponent_is_detected(self, claim):
        claim.check(cacioli.power(claim.study, **claim.settings))
