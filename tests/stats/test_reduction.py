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
def test_templates(tmp_path, keep, rng, width):
    project = Project(tmp_path, TEMPLATES.replace("[stimuli]", f'[stimuli]\nkeep = "{keep}"'))
    states = (rng.standard_normal((len(VALUES), 3, 4, width)) * 100 + 300).astype(np.float32)
    states[:, :, 0] = states[:, :1, 0]  # as at layer 0 of a rotary model
    model, full = project.add("a", states), np.moveaxis(states, 2, 0)
    assert_allclose(magnitudes.dispersion(model), dispersion.euclidean(full), rtol=1e-4)
    assert np.isnan(magnitudes.scaling(model).exponent.value[0])
    if keep == "all":
        assert_allclose(
            magnitudes.dispersion(model, "residual"), dispersion.residual(full), rtol=1e-4
        )
        assert_allclose(
            magnitudes.dispersion(model, "proj"), np.sqrt(dispersion.axes(full).on), rtol=1e-3
        )
        rsa = [correlation.rsa(dispersion.centroids(full), n) for n in (np.log(VALUES), VALUES)]
        assert_allclose(magnitudes.log_geometry(model).value, rsa[0] - rsa[1], atol=0.02)


@with_project
@given(rngs, st.sampled_from([1e-3, 1, 1e5]))
def test_pairs(tmp_path, rng, scale):
    project = Project(tmp_path, PAIRS)
    project.write_pairs(rng.integers(0, 6, 45))
    model, x = project.add_pairs("a", scale * (rng.standard_normal((90, 3, 16)) + 0.5))
    in_file = np.argsort([pair.row for pair in model.study.kind.pairs("own")])
    cosine, rows = geometry.cosine(x[:, 0], x[:, 1]).T, np.concatenate(x)
    scores = np.array([pair.score for pair in model.study.kind.pairs("own")])
    centred = x - rows.mean(axis=0)
    assert_allclose(pairs.mean_cosine(model).value, cosine.mean(axis=1), atol=1e-6)
    assert_allclose(
        pairs.cosines(model, view="centred"),
        geometry.cosine(centred[:, 0], centred[:, 1])[in_file].T,
        atol=1e-6,
    )
    assert_allclose(
        pairs.bin_cosine(model, None, "high").value, cosine[:, scores >= 0.6].mean(axis=1)
    )
    assert_allclose(
        pairs.score_correlation(model).value, stats.pearsonr(cosine, [scores], axis=1)[0]
    )
    narrow = geometry.cosine(x[:, 0, -1, :8], x[:, 1, -1, :8])
    assert_allclose(pairs.quality(model, width=8).value, stats.spearmanr(narrow, scores)[0])
    r = stats.pearsonr(rows[:, 0], rows[:, -1], axis=0)[0]
    assert_allclose(
        pairs.preservation(model).value, [r.mean(), r.std(), r.max(), np.abs(r).max()], atol=1e-6
    )
    unit = rows / np.linalg.norm(rows, axis=-1, keepdims=True)
    for scaling, scaled in {"raw": rows, "unit": unit, "z-score": stats.zscore(rows)}.items():
        expected = np.abs(np.diff(scaled, axis=1)).mean(axis=0).argmax(axis=0) + 1
        assert_allclose(dimensions.peak_layers(model, None, scaling)[:, 0], expected)
    last = geometry.cosine(x[:, 0, -1, 8:], x[:, 1, -1, 8:])
    assert_allclose(
        pairs.slice_statistic(model, None, "cosine")["8-16"].value, last.mean(), atol=1e-3
    )
    assert_allclose(shivendu.dot_shares(model, "own").value.sum(), 1)
