"""A fixture gives the statistics that the full states give."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from strategies import rngs
from support import PAIRS, TEMPLATES, VALUES, Project

from layerclaims import magnitudes, pairs
from layerclaims.replications import shivendu
from layerclaims.replications.shivendu import dimensions
from layerclaims.stats import correlation, dispersion, geometry

with_project = settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.mark.parametrize("keep", ["all", "within-value"])
@with_project
@given(rngs, st.sampled_from([2, 9, 200]))
def test_a_fixture_of_templates_gives_the_statistics_of_the_full_states(tmp_path, keep, rng, width):
    project = Project(tmp_path, TEMPLATES.replace("[stimuli]", f'[stimuli]\nkeep = "{keep}"'))
    states = (rng.standard_normal((len(VALUES), 3, 4, width)) * 100 + 300).astype(np.float32)
    states[:, :, 0] = states[:, :1, 0]  # as at layer 0 of a rotary model
    model = project.add("a", states)
    full = np.moveaxis(states, 2, 0)  # layers, values, carriers, width
    assert_allclose(magnitudes.dispersion(model), dispersion.euclidean(full), rtol=1e-4)
    assert np.isnan(magnitudes.scaling(model).exponent.value[0])
    if keep == "all":
        assert_allclose(
            magnitudes.dispersion(model, "residual"), dispersion.residual(full), rtol=1e-4
        )
        assert_allclose(
            magnitudes.dispersion(model, "proj"), np.sqrt(dispersion.axes(full).on), rtol=1e-3
        )
        centroids = dispersion.centroids(full)
        log_rsa = correlation.rsa(centroids, np.log(VALUES))
        linear_rsa = correlation.rsa(centroids, VALUES)
        assert_allclose(magnitudes.log_geometry(model).value, log_rsa - linear_rsa, atol=0.02)


@with_project
@given(rngs, st.sampled_from([1e-3, 1, 1e5]))
def test_a_fixture_of_pairs_gives_the_statistics_of_the_full_states(tmp_path, rng, scale):
    project = Project(tmp_path, PAIRS)
    project.write_pairs(rng.integers(0, 6, 45))
    # `states` has the shape (pairs, the two sentences, layers, width).
    model, states = project.add_pairs("a", scale * (rng.standard_normal((90, 3, 16)) + 0.5))
    sentence_pairs = model.study.kind.pairs("own")
    file_order = np.argsort([pair.row for pair in sentence_pairs])
    scores = np.array([pair.score for pair in sentence_pairs])
    sentences = np.concatenate(states)  # sentences, layers, width

    cosines = geometry.cosine(states[:, 0], states[:, 1]).T
    assert_allclose(pairs.mean_cosine(model).value, cosines.mean(axis=1), atol=1e-6)

    centred = states - sentences.mean(axis=0)
    centred_cosines = geometry.cosine(centred[:, 0], centred[:, 1])
    assert_allclose(pairs.cosines(model, view="centred"), centred_cosines[file_order].T, atol=1e-6)

    high_bin_cosines = cosines[:, scores >= 0.6]
    assert_allclose(pairs.bin_cosine(model, None, "high").value, high_bin_cosines.mean(axis=1))

    score_correlations = stats.pearsonr(cosines, [scores], axis=1).statistic
    assert_allclose(pairs.score_correlation(model).value, score_correlations)

    first_half_cosines = geometry.cosine(states[:, 0, -1, :8], states[:, 1, -1, :8])
    first_half_quality = stats.spearmanr(first_half_cosines, scores).statistic
    assert_allclose(pairs.quality(model, width=8).value, first_half_quality)

    # Each dimension's correlation between the first layer and the last.
    r = stats.pearsonr(sentences[:, 0], sentences[:, -1], axis=0).statistic
    assert_allclose(
        pairs.preservation(model).value, [r.mean(), r.std(), r.max(), np.abs(r).max()], atol=1e-6
    )

    scalings = {
        "raw": sentences,
        "unit": sentences / np.linalg.norm(sentences, axis=-1, keepdims=True),
        "z-score": stats.zscore(sentences),
    }
    for scaling, scaled in scalings.items():
        mean_steps = np.abs(np.diff(scaled, axis=1)).mean(axis=0)
        peak_layers = mean_steps.argmax(axis=0) + 1  # Step 0 leads into layer 1.
        assert_allclose(dimensions.peak_layers(model, None, scaling)[:, 0], peak_layers)

    second_half_cosines = geometry.cosine(states[:, 0, -1, 8:], states[:, 1, -1, 8:])
    slice_cosines = pairs.slice_statistic(model, None, "cosine")
    assert_allclose(slice_cosines["8-16"].value, second_half_cosines.mean(), atol=1e-3)
    assert_allclose(shivendu.dot_shares(model, "own").value.sum(), 1)
