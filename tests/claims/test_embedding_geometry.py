"""Shivendu (2026): how pairs of sentences move through an embedding model's layers.

Criteria, models and printed figures are in preregistration/embedding-geometry.toml. A claim
whose id starts with `any-` restates one of the post's for a model of any depth and width.
"""

import numpy as np
import pytest

from layerclaims import Estimate, pairs
from layerclaims.replications import shivendu

EXHIBITS = shivendu.EXHIBITS
SNLI, STSB = "contradiction", "stsb"


@pytest.mark.claim("sample-sizes")
def test_the_samples_have_the_stated_sizes(claim, model, part):
    (layers, stsb), (_, snli) = (
        pairs.cosines(model, name, order="hash").shape for name in (STSB, SNLI)
    )
    sizes = {
        "STS-B pairs": stsb,
        "STS-B sentences": 2 * stsb,
        "SNLI pairs": snli,
        "all pairs": stsb + snli,
        "layers": layers,
        "width": pairs.vectors(model, SNLI, order="hash").shape[-1],
    }
    claim.check(sizes[part])


# The attractor


@pytest.mark.claim("contradiction-cosine")
def test_the_cosine_of_contradictions_is_as_printed(claim, model, layer, part):
    cosine = pairs.mean_cosine(model, SNLI)
    if part == "drop":
        claim.check(cosine.max() - cosine[-1])
    else:
        claim.check(cosine[layer])


@pytest.mark.claim("attractor-peak", "attractor-resampled", "any-attractor")
def test_contradictions_look_most_alike_at_half_depth(claim, model):
    claim.check(pairs.mean_cosine(model, SNLI))


@pytest.mark.claim("attractor-views", "any-attractor-views")
def test_the_peak_stays_under_other_poolings(claim, model):
    cosine = pairs.mean_cosine(model, SNLI, claim.settings["view"])
    claim.check(cosine[model.layers(claim.settings["layers"])])


@pytest.mark.claim("ends-below-start", "any-ends-below-start")
def test_contradictions_end_less_alike_than_they_began(claim, model):
    cosine = pairs.mean_cosine(model, SNLI)
    claim.check(cosine[-1] - cosine[0])


@pytest.mark.claim("bin-cosine")
def test_the_cosines_of_the_outer_bins_are_as_printed(claim, model, layer, part):
    claim.check(pairs.bin_cosine(model, STSB, part)[layer])


@pytest.mark.claim("bins-peak-together", "any-bins-peak-together")
def test_every_bin_peaks_at_half_depth(claim, model, part):
    claim.check(pairs.bin_cosine(model, STSB, part))


@pytest.mark.claim("bin-gap")
def test_the_gap_between_the_outer_bins_is_as_printed(claim, model, layer, part):
    if part == "between the peaks":
        strong, unrelated = (pairs.bin_cosine(model, STSB, b) for b in ("strong", "unrelated"))
        claim.check(strong.max() - unrelated.max())
    else:
        claim.check(pairs.bin_gap(model, STSB)[layer])


@pytest.mark.claim("bins-converge", "any-bins-converge", "bins-converge-centred")
def test_the_middle_layers_erase_most_of_the_gap(claim, model):
    gap = pairs.bin_gap(model, STSB, **claim.settings)
    claim.check(gap[model.blocks // 2] / gap[0])


@pytest.mark.claim("bins-ordered", "any-bins-ordered")
def test_the_last_layer_orders_the_bins_as_people_do(claim, model):
    bins = claim.study.sets[STSB].edges
    claim.check({name: pairs.bin_cosine(model, STSB, name)[-1] for name in bins})


# Correlation with human scores


@pytest.mark.claim("human-correlation")
def test_the_correlations_with_human_scores_are_as_printed(claim, model, layer):
    claim.check(pairs.score_correlation(model, STSB)[layer])


@pytest.mark.claim("model-card")
def test_the_model_cards_pearson_correlation_reproduces(claim, model, layer):
    claim.check(pairs.score_correlation(model, STSB, claim.settings["view"])[layer])


@pytest.mark.claim("model-card-spearman")
def test_the_model_cards_spearman_correlation_reproduces(claim, model, layer):
    claim.check(shivendu.rank_correlation(model, STSB, claim.settings["view"], layer))


@pytest.mark.claim("best-layer", "any-best-layer")
def test_the_last_layer_agrees_best_with_human_scores(claim, model):
    claim.check(pairs.score_correlation(model, STSB))


@pytest.mark.claim("best-layer-views", "any-best-layer-views")
def test_the_last_layer_stays_best_under_other_poolings(claim, model):
    r = pairs.score_correlation(model, STSB, claim.settings["view"])
    claim.check(r[model.layers(claim.settings["layers"])])


@pytest.mark.claim("correlation-dip", "any-correlation-dip")
def test_the_correlation_dips_at_half_depth(claim, model):
    before, middle, after = (model.blocks * quarters // 4 for quarters in (1, 2, 3))
    r = pairs.score_correlation(model, STSB)
    claim.check(r[middle] - np.minimum(r[before], r[after]))


@pytest.mark.claim("monotone-rise", "any-monotone-rise")
def test_the_correlation_rises_through_the_second_half(claim, model):
    claim.check(pairs.score_correlation(model, STSB)[model.layers("second-half")])


# Preservation, and peak contribution


@pytest.mark.claim("preservation")
def test_the_first_to_last_correlations_are_as_printed(claim, model, part):
    claim.check(pairs.preservation(model, STSB)[part])


@pytest.mark.claim("nothing-preserved", "any-nothing-preserved")
def test_no_dimension_is_preserved(claim, model):
    claim.check(pairs.preservation(model, STSB)["largest size"])


@pytest.mark.claim("preservation-multivariate")
def test_little_is_preserved_by_all_dimensions_together(claim, model, part):
    if part == "linear CKA":
        claim.check(shivendu.first_last_cka(model, STSB))
    else:
        claim.check(shivendu.first_last_regression(model, STSB, claim.settings["held_out"]))


@pytest.mark.claim("first-last-cosine")
def test_the_first_and_last_cosines_correlate_as_printed(claim, model):
    claim.check(shivendu.first_last_correlation(model, STSB))


@pytest.mark.claim("peak-layer")
def test_the_layers_of_largest_update_are_as_printed(claim, model):
    claim.check(pairs.peak_dimensions(model, STSB, **claim.settings))


@pytest.mark.claim("peak-share", "peak-share-late")
def test_the_headline_share_of_dimensions_is_as_printed(claim, model):
    claim.check(pairs.peak_dimensions(model, STSB, **claim.settings))


@pytest.mark.claim("last-layer-dominates", "any-last-layer-dominates")
def test_the_last_layer_writes_most_dimensions(claim, model):
    claim.check(pairs.peak_dimensions(model, STSB, **claim.settings))


@pytest.mark.claim("last-layer-normalised", "any-last-layer-normalised")
def test_the_last_layer_writes_most_with_the_layers_on_one_scale(claim, model):
    claim.check(pairs.peak_dimensions(model, STSB, **claim.settings))


# The Matryoshka slices: printed figures. Each part is a slice, such as "0-64".


@pytest.mark.claim("slice-cosine")
def test_the_slices_cosines_are_as_printed(claim, model, part):
    mean_cosines = pairs.slice_statistic(model, SNLI, **claim.settings)
    claim.check(mean_cosines[part])


@pytest.mark.claim("slice-sd")
def test_the_spread_of_the_cosines_is_as_printed(claim, model, part):
    deviations = pairs.slice_statistic(model, SNLI, **claim.settings)
    claim.check(deviations[part])


@pytest.mark.claim("slice-norm", "slice-norm-in-text")
def test_the_slices_norms_are_as_printed(claim, model, part):
    norms = pairs.slice_statistic(model, SNLI, **claim.settings)
    claim.check(norms[part])


@pytest.mark.claim("slice-ranking")
def test_the_slices_rank_pairs_like_the_full_vector_as_printed(claim, model, part):
    rank_correlations = pairs.slice_statistic(model, SNLI, **claim.settings)
    claim.check(rank_correlations[part])


@pytest.mark.claim("anisotropy", "anisotropy-budget")
def test_the_participation_ratios_are_as_printed(claim, model, part):
    ratios = pairs.slice_statistic(model, SNLI, **claim.settings)
    claim.check(ratios[part])


@pytest.mark.claim("anisotropy-dimensions")
def test_the_numbers_of_principal_components_are_as_printed(claim, model, part):
    components = pairs.slice_statistic(model, SNLI, **claim.settings)
    claim.check(components[part])


@pytest.mark.claim("slice-energy")
def test_the_shares_of_the_squared_norm_are_as_printed(claim, model):
    energy = pairs.slice_statistic(model, SNLI, "energy")
    claim.check(energy[claim.settings["slices"]].sum())


@pytest.mark.claim("small-slices-agreement")
def test_the_first_two_slices_agree_as_printed(claim, model, part):
    claim.check(shivendu.agreement(model, SNLI)[part])


@pytest.mark.claim("equalised")
def test_equalised_slices_give_the_printed_figures(claim, model, part):
    claim.check(shivendu.equalised(model, SNLI)[part])


@pytest.mark.claim("dot-share")
def test_the_last_slice_gives_the_printed_share_of_the_cosine(claim, model):
    claim.check(shivendu.dot_shares(model, **claim.settings)[-1])


# The Matryoshka slices: orderings


@pytest.mark.claim("slice-lowest", "any-slice-lowest")
def test_the_second_slice_gives_the_lowest_cosine(claim, model):
    mean_cosines = pairs.slice_statistic(model, SNLI, **claim.settings)
    claim.check(mean_cosines[pairs.slice_names(model)])


@pytest.mark.claim("slices-centred", "any-slices-centred")
def test_the_second_slice_stays_lowest_after_centring(claim, model):
    mean_cosines = pairs.slice_statistic(model, SNLI, **claim.settings)
    claim.check(mean_cosines[pairs.slice_names(model)])


@pytest.mark.claim("slice-highest", "any-slice-highest")
def test_the_last_slice_gives_the_highest_cosine(claim, model):
    mean_cosines = pairs.slice_statistic(model, SNLI, **claim.settings)
    claim.check(mean_cosines[pairs.slice_names(model)])


@pytest.mark.claim("full-between")
def test_the_full_vector_lies_between_the_extreme_slices(claim, model):
    cosine = pairs.slice_statistic(model, SNLI, "cosine")
    full, slices = cosine["full"], cosine[pairs.slice_names(model)]
    claim.check(np.minimum(full - slices.min(), slices.max() - full))


@pytest.mark.claim("spread-widest")
def test_cosines_spread_most_in_the_second_slice(claim, model):
    deviations = pairs.slice_statistic(model, SNLI, **claim.settings)
    claim.check(deviations[pairs.slice_names(model)])


@pytest.mark.claim("spread-narrows")
def test_the_spread_narrows_from_the_second_slice_on(claim, model):
    deviations = pairs.slice_statistic(model, SNLI, claim.settings["statistic"])
    claim.check(deviations[pairs.slice_names(model)[claim.settings["start"] :]])


@pytest.mark.claim("norm-lowest")
def test_the_first_slice_has_the_lowest_norm(claim, model):
    norms = pairs.slice_statistic(model, SNLI, **claim.settings)
    claim.check(norms[pairs.slice_names(model)])


@pytest.mark.claim("norm-highest")
def test_the_last_slice_has_the_highest_norm(claim, model):
    norms = pairs.slice_statistic(model, SNLI, **claim.settings)
    claim.check(norms[pairs.slice_names(model)])


@pytest.mark.claim("norms-rise", "any-norms-rise")
def test_the_norm_rises_with_every_slice(claim, model):
    norms = pairs.slice_statistic(model, SNLI, **claim.settings)
    claim.check(norms[pairs.slice_names(model)])


@pytest.mark.claim("later-slices-wasteful", "any-later-slices-wasteful")
def test_wider_slices_use_a_smaller_share_of_their_dimensions(claim, model):
    used = pairs.slice_statistic(model, SNLI, claim.settings["statistic"])
    claim.check(used[pairs.slice_names(model)[claim.settings["start"] :]])


@pytest.mark.claim("small-slices-agree-least", "any-small-slices-agree-least")
def test_no_two_slices_agree_less_than_the_first_two(claim, model):
    claim.check(shivendu.agreement(model, SNLI))


@pytest.mark.claim("equalising-lowers", "any-equalising-lowers")
def test_equalising_the_slices_lowers_the_cosine(claim, model, part):
    claim.check(shivendu.equalised(model, SNLI)[part])


@pytest.mark.claim("dot-sum")
def test_the_slices_contributions_sum_to_the_cosine(claim, model):
    total = pairs.cosines(model, SNLI, "shares", order="hash").sum(axis=0)
    claim.check(np.abs(total - pairs.cosines(model, SNLI, order="hash")[-1]).max())


@pytest.mark.claim(
    "slices-against-random", "anisotropy-against-random", "other-statistics-against-random"
)
def test_some_slice_differs_from_random_dimensions(claim, model):
    claim.check(pairs.against_random(model, SNLI, **claim.settings))


# Truncation


@pytest.mark.claim("truncation-discriminates")
def test_truncation_lowers_the_cosine_of_contradictions(claim, model):
    cosine = pairs.mean_cosine(model, SNLI, "widths")
    claim.check(shivendu.gain(model, -cosine, claim.settings["up_to"]))


@pytest.mark.claim("last-slice-helps-ranking")
def test_the_last_slice_helps_to_rank_pairs(claim, model):
    claim.check(pairs.quality(model, STSB) - pairs.quality(model, STSB, **claim.settings))


@pytest.mark.claim("truncation-by-task")
def test_truncation_tells_pairs_apart_better(claim, model):
    if claim.settings["by"] == "auc":
        by_width = shivendu.separation(model, "entailment", SNLI)
    else:
        by_width = pairs.score_correlation(model, STSB, "widths")
    claim.check(shivendu.gain(model, by_width, claim.settings["up_to"]))


@pytest.mark.claim("truncation-by-rank")
def test_truncation_ranks_pairs_better(claim, model):
    metric = claim.settings["by"]
    by_width = [pairs.quality(model, STSB, metric, width) for width in shivendu.widths(model)]
    claim.check(shivendu.gain(model, Estimate.stack(by_width), claim.settings["up_to"]))


class TestCalibration:
    """These read no model, so as a class they can go to another xdist worker."""

    @pytest.mark.claim("coverage")
    def test_intervals_hold_the_truth(self, claim):
        claim.check(shivendu.coverage(claim.study, **claim.settings))

    @pytest.mark.claim("false-positives")
    def test_tests_seldom_find_an_effect_that_is_not_there(self, claim):
        claim.check(shivendu.false_positives(claim.study, **claim.settings))
