import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import distance
from strategies import normal, rngs, rotation, scales

from layerclaims.stats import geometry, resampling

pairs = normal((2, 2), (1, 5), (8, 20))
clouds = normal((12, 20), (3, 9))


def partition(width):
    bounds = list(itertools.pairwise(geometry.halving_edges(width, 3)))
    return bounds, geometry.masks(bounds, width)


def test_halving():
    assert geometry.halving_edges(1024, 5) == [0, 64, 128, 256, 512, 1024]
    assert geometry.halving_edges(3, 5) == [0, 1, 3]
    assert_array_equal(geometry.masks([(1, 3)], 4), [[0, 1, 1, 0]])


@given(pairs, scales)
def test_cosine_is_bounded_and_scale_free_and_agrees_with_scipy(x, scale):
    a, b = x
    assert_allclose(
        geometry.cosine(a * scale, b),
        [1 - distance.cosine(*p) for p in zip(a, b, strict=True)],
        atol=1e-12,
    )
    for sign in (1, -1):
        found = geometry.cosine(a, sign * scale * a)
        assert np.all(np.abs(found) <= 1)
        assert_allclose(found, sign)
    assert np.isnan(geometry.cosine(a, 0 * b)).all()


@given(pairs)
def test_energies_sum_to_one_and_contributions_to_the_cosine(x):
    (a, b), (bounds, slices) = x, partition(x.shape[-1])
    assert_allclose(geometry.contributions(a, a, slices).sum(axis=-1), 1)
    assert_allclose(
        geometry.contributions(a, b, slices).sum(axis=-1), geometry.cosine(a, b), atol=1e-12
    )
    for index, (start, stop) in enumerate(bounds):
        assert_allclose(
            geometry.slice_norms(a, slices)[:, index], np.linalg.norm(a[:, start:stop], axis=1)
        )
        assert_allclose(
            geometry.slice_cosines(a, b, slices)[:, index], geometry.cosine(*x[..., start:stop])
        )


@given(pairs)
def test_equalised_cosine_is_the_mean_of_the_slice_cosines(x):
    slices = partition(x.shape[-1])[1]
    expected = geometry.slice_cosines(*x, slices).mean(axis=-1)
    assert_allclose(geometry.cosine(*geometry.equalise(x, slices)), expected, atol=1e-12)


@given(clouds, rngs)
def test_covariance_against_numpy(x, rng):
    weights = resampling.counts(len(x), resamples=1, rng=rng)[0]
    assert_allclose(geometry.covariance(x), np.cov(x.T, ddof=0))
    assert_allclose(geometry.covariance(x, weights), np.cov(x.T, ddof=0, fweights=weights))


@given(clouds, rngs)
def test_participation_ratio_is_bounded_and_survives_rotation(x, rng):
    matrix, width = geometry.covariance(x), x.shape[1]
    found, spectrum = geometry.participation_ratio(matrix), np.linalg.eigvalsh(matrix)
    assert 1 <= found <= width
    assert_allclose(found, spectrum.sum() ** 2 / (spectrum**2).sum())
    assert_allclose(
        geometry.participation_ratio(geometry.covariance(x @ rotation(width, rng))), found
    )
    within = geometry.participation_ratios(matrix, geometry.masks([(0, 2), (0, width)], width))
    assert_allclose(within, [geometry.participation_ratio(matrix[:2, :2]), found])


@given(st.integers(1, 8), rngs)
def test_a_planted_rank_is_recovered(rank, rng):
    axes = rotation(10, rng)[:rank]
    matrix = geometry.covariance(np.vstack([axes, -axes]))
    assert_allclose(geometry.participation_ratio(matrix), rank)
    assert geometry.components_for_share(matrix, 0.99) == rank


def test_dimensions_for_a_share_of_the_variance():
    matrix = np.diag([1.0, 4, 2, 1]) / 16
    assert [geometry.components_for_share(matrix, share) for share in (0.5, 0.51, 0.9)] == [1, 2, 4]
    assert np.isnan(geometry.components_for_share(0 * matrix, 0.9))


@given(normal((3, 12), (2, 12)), rngs, st.sampled_from([1e-30, 1, 1e30]))
def test_dimensions_of_a_resample_against_its_singular_values(x, rng, scale):
    weights = 1 + rng.integers(3, size=len(x))
    weights[0] = 0
    drawn = np.repeat(x, weights, axis=0)
    held = np.cumsum(np.linalg.svd(drawn - drawn.mean(axis=0), compute_uv=False) ** 2)
    # Just either side of a component's edge.
    for share in np.minimum(held[0] / held[-1] + np.array([-1e-5, 1e-5, 0.1]), 0.999):
        expected = 1 + np.sum(held < share * held[-1])
        matrix = geometry.covariance(scale * (x + 100), weights)
        assert geometry.components_for_share(matrix, share) == expected
    assert np.isnan(geometry.components_for_share(geometry.covariance(0 * x, weights), 0.9))


@given(clouds, rngs, st.floats(0.05, 3))
def test_ridge_against_the_normal_equations(x, rng, noise):
    y = x @ rng.standard_normal((x.shape[1], 3)) + noise * rng.standard_normal((len(x), 3)) + 2
    held = np.arange(len(x)) >= 11
    a, b = x - x[~held].mean(axis=0), y - y[~held].mean(axis=0)
    gram, eye = a[~held].T @ a[~held], np.eye(x.shape[1])

    def solve(penalty):
        return np.linalg.solve(gram + penalty * eye, a[~held].T)

    def cross_validated(penalty):
        hat = a[~held] @ solve(penalty)
        return np.sum((b[~held] - hat @ b[~held]) ** 2) / (10 - np.trace(hat)) ** 2

    best = min(np.trace(gram) / len(gram) * np.logspace(-4, 3, 29), key=cross_validated)
    error, total = geometry.ridge_errors(x, y, held)
    assert_allclose(error, np.sum((b[held] - a[held] @ solve(best) @ b[~held]) ** 2, axis=1))
    assert_allclose(total, np.sum(b[held] ** 2, axis=1))
