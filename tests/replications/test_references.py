"""Figures that the paper's own code computed, apart from this project."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, needs_mirror

from layerclaims import LayerclaimsError, magnitudes, open_study
from layerclaims.replications import cacioli, shivendu


@pytest.fixture(scope="module")
def study():
    return open_study("scalar-variability", ROOT)


def test_against_the_authors_code_on_an_open_model(study):
    model = study.model("HuggingFaceTB/SmolLM2-360M-Instruct")
    fit, primary = cacioli.scaling(model), model.layers("primary")
    assert [fit.exponent.value[16], fit.theil_sen[16]] == pytest.approx(
        [-0.04547, -0.04696], abs=1e-5
    )
    assert [fit.exponent.low[16], fit.exponent.high[16]] == pytest.approx(
        [-0.060, -0.035], abs=1e-3
    )
    on, off = (side[primary].mean() for side in magnitudes.axis_exponents(model))
    assert [on, off] == pytest.approx([0.1656, -0.0358], abs=1e-4)
    assert magnitudes.covariate_correlation(model).value[primary].mean() == pytest.approx(
        0.359, abs=1e-3
    )
    shift = cacioli.baseline_contrast(model)
    assert [shift.value, shift.pvalue] == pytest.approx([-0.0135, 0.00043], rel=0.01)


def test_only_the_models_with_a_massive_activation_are_flagged(study):
    assert [model.label for model in study.cohort("open") if model.remarks()] == [
        "SmolLM2-1.7B",
        "SmolLM2-1.7B-Instruct",
    ]
    model = study.model("HuggingFaceTB/SmolLM2-1.7B")
    assert magnitudes.scaling(model).excluded[model.layers("primary")].sum() == 108


@needs_mirror
def test_the_registered_counts_and_our_contrasts_are_the_archives(study):
    folder = Path(os.environ["LAYERCLAIMS_DATA"], "weber/results")
    counts = json.loads((folder / "appendix_e/corpus_magnitude_distribution.json").read_text())[
        "frequencies"
    ]
    assert list(study.registration.analysis.covariates["frequency"]) == [
        counts[n] for n in study.registration.stimuli.written
    ]
    archived = json.loads((folder / "scalar_variability/exploratory_results.json").read_text())
    model = study.cohort("paper")[0].restricted(("archived results",))
    shift, theirs = cacioli.baseline_contrast(model), archived["e6_instruct_vs_base"]
    assert [shift.value, shift.pvalue] == pytest.approx([theirs["mean_diff"], theirs["wilcoxon_p"]])
    assert cacioli.axis_contrast(model).pvalue == archived["llama_instruct"]["e4"]["wilcoxon_p"]


def test_an_unknown_test_of_false_positives_is_refused():
    study = open_study("embedding-geometry", ROOT)
    design = {"simulations": 10, "pairs": 20, "resamples": 20, "width": 4, "view_correlation": 0.9}
    with pytest.raises(LayerclaimsError, match="did you mean 'random slices'"):
        shivendu.false_positives(study, design, "random slice", level=0.05)


def test_an_unknown_interval_is_refused():
    study = open_study("embedding-geometry", ROOT)
    design = {"simulations": 10, "pairs": 20, "resamples": 20, "width": 4, "view_correlation": 0.9}
    with pytest.raises(LayerclaimsError, match="did you mean 'pearson'"):
        shivendu.coverage(study, design, "pearsons")


def test_a_calibration_lists_the_allowed_names_when_given_another(study):
    design = {"simulations": 4, "layers": 2, "width": 2, "layer_correlation": 0.5}
    with pytest.raises(LayerclaimsError, match=r"unknown interval 'x'\. Allowed: eucl, proj"):
        cacioli.coverage(study, design, "x")
    with pytest.raises(LayerclaimsError, match=r"unknown test 'x'.* Allowed: majority, depth"):
        cacioli.false_positives(study, design, "x", level=0.05)
    with pytest.raises(LayerclaimsError, match=r"unknown rule 'x'.* Allowed: interval, .*H1"):
        cacioli.power(study, design, "x", "eucl", 1, level=0.05)
    with pytest.raises(LayerclaimsError, match=r"unknown measure 'x'\. Allowed: eucl, proj"):
        cacioli.power(study, design, "interval", "x", 1, level=0.05)


def test_only_the_interval_over_carriers_takes_their_number_and_it_needs_one(study):
    design = {"simulations": 4, "layers": 2, "width": 2, "layer_correlation": 0.5}
    with pytest.raises(LayerclaimsError, match="`carriers` is 0"):
        cacioli.coverage(study, design, "carriers")
    with pytest.raises(LayerclaimsError, match='not to "mean"'):
        cacioli.coverage(study, design, "mean", carriers=32)


def test_a_partial_rank_correlation_has_bonett_and_wrights_interval(study):
    rho = cacioli.partial_correlation(study.model("openai-community/gpt2"), given=["tokens"])
    # There are 26 values. Fisher's z costs three of them, and the confound one more.
    half_width = 1.959964 * np.sqrt((1 + rho.value**2 / 2) / 22)
    expected = np.tanh(np.arctanh(rho.value) + np.array([-half_width, half_width]))
    assert [rho.low, rho.high] == pytest.approx(expected)
