"""Shivendu (2026): how pairs of sentences move through an embedding model's layers.

Criteria, models and printed figures are in preregistration/embedding-geometry.toml. A claim
whose id starts with `any-` restates one of the post's for a model of any depth and width.
"""

import numpy as np
import pytest
from layerclaims.studies.pairs import calibration, dimensions, figures, similarity, slices, widths

from layerclaims import Estimate, pairs

EXHIBITS = figures.EXHIBITS
SNLI, STSB = "contradiction", "stsb"


@pytest.mark.claim("sample-sizes")
def test_sizes(claim, model, part):
    (layers, stsb), (_, snli) = (pairs.cosines(model, name).shape for name in (STSB, SNLI))
    sizes = {"STS-B pairs": stsb, "STS-B sentences": 2 * stsb, "SNLI pairs": snli, "layers": layers}
    sizes |= {"all pairs": stsb + snli, "width": pairs.vectors(model, SNLI).shape[-1]}
    claim.check(sizes[part])


# The attractor


@pytest.mark.claim("contradiction-cosine")
def test_cosine_of_contradictions(claim, model, layer, part):
    cosine = pairs.mean_cosine(model, SNLI)
    drop = cosine.derive(lambda by_layer: by_layer.max(axis=0) - by_layer[-1])
    claim.check(drop if part == "drop" else cosine[layer])


@pytest.mark.claim("attractor-peak", "attractor-views", "attractor-resampled")
@pytest.mark.claim("any-attractor", "any-attractor-views")
def test_peak(claim, model):
    cosine = pairs.mean_cosine(model, SNLI, claim.settings.get("view"))
    claim.check(cosine[model.layers(claim.settings.get("layers", "all"))])


@pytest.mark.claim("ends-below-start", "any-ends-below-start")
def test_first_and_last_layer(claim, model):
    claim.check(pairs.mean_cosine(model, SNLI).derive(lambda cosine: cosine[-1] - cosine[0]))


@pytest.mark.claim("bin-cosine")
def test_cosine_of_a_bin(claim, model, layer, part):
    claim.check(pairs.bin_cosine(model, STSB, part)[layer])


@pytest.mark.claim("bins-peak-together", "any-bins-peak-together")
def test_peak_of_a_bin(claim, model, part):
    claim.check(pairs.bin_cosine(model, STSB, part))


@pytest.mark.claim("bin-gap")
def test_gap(claim, model, layer):
    strong, unrelated = (pairs.bin_cosine(model, STSB, name) for name in ("strong", "unrelated"))
    between_peaks = strong.derive(lambda high, low: high.max(axis=0) - low.max(axis=0), unrelated)
    claim.check(between_peaks if layer is None else pairs.bin_gap(model, STSB)[layer])


@pytest.mark.claim("bins-converge", "any-bins-converge", "bins-converge-centred")
def test_gap_at_half_depth(claim, model):
    gap = pairs.bin_gap(model, STSB, **claim.settings)
    claim.check(gap.derive(lambda by_layer: by_layer[model.blocks // 2] / by_layer[0]))


@pytest.mark.claim("bins-ordered", "any-bins-ordered")
def test_order_of_the_bins(claim, model):
    bins = list(claim.study.sets[STSB].edges)
    claim.check(Estimate.stack([pairs.bin_cosine(model, STSB, b)[-1] for b in bins]).labelled(bins))


# Correlation with human scores


@pytest.mark.claim("human-correlation", "model-card")
def test_correlation(claim, model, layer):
    claim.check(pairs.score_correlation(model, STSB, **claim.settings)[layer])


@pytest.mark.claim("model-card-spearman")
def test_rank_correlation(claim, model, layer):
    claim.check(similarity.rank_correlation(model, STSB, claim.settings["view"], layer))


@pytest.mark.claim("best-layer", "best-layer-views", "any-best-layer", "any-best-layer-views")
def test_best_layer(claim, model):
    r = pairs.score_correlation(model, STSB, claim.settings.get("view"))
    claim.check(r[model.layers(claim.settings.get("layers", "all"))])


@pytest.mark.claim("correlation-dip", "any-correlation-dip")
def test_dip(claim, model):
    before, middle, after = (model.blocks * quarters // 4 for quarters in (1, 2, 3))
    r = pairs.score_correlation(model, STSB)
    claim.check(r.derive(lambda r: r[middle] - np.minimum(r[before], r[after])))


@pytest.mark.claim("monotone-rise", "any-monotone-rise")
def test_rise(claim, model):
    claim.check(pairs.score_correlation(model, STSB)[model.layers("second-half")])


# Preservation, and peak contribution


@pytest.mark.claim("preservation", "nothing-preserved", "any-nothing-preserved")
def test_single_dimensions(claim, model, part):
    claim.check(pairs.preservation(model, STSB)[part or "largest size"])


@pytest.mark.claim("preservation-multivariate")
def test_all_dimensions_together(claim, model, part):
    measure = (
        dimensions.first_last_cka if part == "linear CKA" else dimensions.first_last_regression
    )
    claim.check(measure(model, STSB, **claim.settings))


@pytest.mark.claim("first-last-cosine")
def test_first_layer_as_a_proxy(claim, model):
    claim.check(similarity.first_last_correlation(model, STSB))


@pytest.mark.claim("peak-layer", "peak-share", "peak-share-late")
@pytest.mark.claim("last-layer-dominates", "last-layer-normalised")
@pytest.mark.claim("any-last-layer-dominates", "any-last-layer-normalised")
def test_largest_update(claim, model):
    claim.check(pairs.peak_dimensions(model, STSB, **claim.settings))


# The Matryoshka slices


@pytest.mark.claim("slice-cosine", "slice-sd", "slice-norm", "slice-norm-in-text", "slice-ranking")
@pytest.mark.claim("anisotropy", "anisotropy-budget", "anisotropy-dimensions")
def test_slice(claim, model, part):
    claim.check(pairs.slice_statistic(model, SNLI, **claim.settings)[part])


@pytest.mark.claim("slice-lowest", "slice-highest", "any-slice-lowest", "any-slice-highest")
@pytest.mark.claim("slices-centred", "any-slices-centred", "spread-widest", "spread-narrows")
@pytest.mark.claim("norm-lowest", "norm-highest", "norms-rise", "any-norms-rise")
@pytest.mark.claim("later-slices-wasteful", "any-later-slices-wasteful")
def test_across_slices(claim, model):
    settings = dict(claim.settings)
    compared = range(settings.pop("start", 0), len(slices.slice_names(model)))
    claim.check(pairs.slice_statistic(model, SNLI, **settings)[compared])


@pytest.mark.claim("full-between")
def test_full_vector(claim, model):
    cosine = pairs.slice_statistic(model, SNLI, "cosine")  # the full vector comes last
    claim.check(cosine.derive(lambda c: np.minimum(c[-1] - c[:-1].min(0), c[:-1].max(0) - c[-1])))


@pytest.mark.claim("slice-energy")
def test_energy(claim, model):
    energy = pairs.slice_statistic(model, SNLI, "energy")
    shares = Estimate.stack([energy[name] for name in claim.settings["slices"]])
    claim.check(shares.derive(lambda each: each.sum(axis=0)))


@pytest.mark.claim("small-slices-agreement")
@pytest.mark.claim("small-slices-agree-least", "any-small-slices-agree-least")
def test_agreement_of_slices(claim, model, part):
    agreement = slices.agreement(model, SNLI)
    claim.check(agreement[part] if part else agreement)


@pytest.mark.claim("equalised", "equalising-lowers", "any-equalising-lowers")
def test_equalised_slices(claim, model, part):
    claim.check(slices.equalised(model, SNLI)[part])


@pytest.mark.claim("dot-sum")
def test_sum_of_contributions(claim, model):
    total = pairs.cosines(model, SNLI, "shares").sum(axis=0)
    claim.check(np.abs(total - pairs.cosines(model, SNLI)[-1]).max())


@pytest.mark.claim("dot-share")
def test_share_of_the_last_slice(claim, model):
    claim.check(slices.dot_shares(model, **claim.settings)[-1])


@pytest.mark.claim("slices-against-random", "anisotropy-against-random")
@pytest.mark.claim("other-statistics-against-random")
def test_random_dimensions(claim, model):
    claim.check(slices.against_random(model, SNLI, **claim.settings))


@pytest.mark.claim("truncation-discriminates", "truncation-by-task", "truncation-by-rank")
def test_truncation(claim, model):
    by_width = {
        "cosine": lambda: pairs.mean_cosine(model, SNLI, "widths").derive(np.negative),
        "auc": lambda: widths.separation(model, "entailment", SNLI),
        "pearson": lambda: pairs.score_correlation(model, STSB, "widths"),
        "spearman": lambda: Estimate.stack(
            [pairs.quality(model, STSB, "spearman", width) for width in widths.widths(model)]
        ),
    }[claim.settings["by"]]()
    claim.check(widths.gain(model, by_width, claim.settings["up_to"]))


class TestCalibration:
    """These read no model, so as a class they can go to another xdist worker."""

    @pytest.mark.claim("coverage", "false-positives")
    def test_rate(self, claim):
        method = dict(claim.settings)
        simulated = calibration.simulation(claim.study, **method.pop("design"))
        rate = simulated.coverage if claim.id == "coverage" else simulated.false_positives
        claim.check(rate(**method))
