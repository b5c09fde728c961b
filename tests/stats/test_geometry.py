"""Cosines, slices of dimensions, covariances and ridge maps, against NumPy and SciPy."""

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
    """Cut the dimensions into three slices, and return their (start, stop) bounds and masks."""
    bounds = list(itertools.pairwise(geometry.halving_edges(width, 3)))
    return bounds, geometry.masks(bounds, width)


def test_slice_edges_halve_the_width_and_a_mask_marks_its_slice():
    assert geometry.halving_edges(1024, 5) == [0, 64, 128, 256, 512, 1024]
    assert geometry.halving_edges(3, 5) == [0, 1, 3]
    assert_array_equal(geometry.masks([(1, 3)], 4), [[0, 1, 1, 0]])


@given(pairs, scales)
def test_cosine_is_bounded_and_scale_free_and_agrees_with_scipy(x, scale):
    a, b = x
    expected = [1 - distance.cosine(*pair) for pair in zip(a, b, strict=True)]
    assert_allclose(geometry.cosine(a * scale, b), expected, atol=1e-12)
    for sign in (1, -1):
        parallel_cosines = geometry.cosine(a, sign * scale * a)
        assert np.all(np.abs(parallel_cosines) <= 1)
        assert_allclose(parallel_cosines, sign)
    assert np.isnan(geometry.cosine(a, 0 * b)).all()


@given(pairs)
def test_energies_sum_to_one_and_contributions_to_the_cosine(x):
    a, b = x
    bounds, slices = partition(x.shape[-1])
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
    _, slices = partition(x.shape[-1])
    expected = geometry.slice_cosines(*x, slices).mean(axis=-1)
    assert_allclose(geometry.cosine(*geometry.equalise(x, slices)), expected, atol=1e-12)


@given(clouds, rngs)
def test_covariance_against_numpy(x, rng):
    weights = resampling.counts(len(x), resamples=1, rng=rng)[0]
    assert_allclose(geometry.covariance(x), np.cov(x.T, ddof=0))
    assert_allclose(geometry.covariance(x, weights), np.cov(x.T, ddof=0, fweights=weights))


@given(clouds, rngs)
def test_participation_ratio_is_bounded_and_survives_rotation(x, rng):
    width = x.shape[1]
    covariance = geometry.covariance(x)
    spectrum = np.linalg.eigvalsh(covariance)
    ratio = geometry.participation_ratio(covariance)
    assert 1 <= ratio <= width
    assert_allclose(ratio, spectrum.sum() ** 2 / (spectrum**2).sum())

    rotated_covariance = geometry.covariance(x @ rotation(width, rng))
    assert_allclose(geometry.participation_ratio(rotated_covariance), ratio)

    slices = geometry.masks([(0, 2), (0, width)], width)
    slice_ratios = geometry.participation_ratios(covariance, slices)
    assert_allclose(slice_ratios, [geometry.participation_ratio(covariance[:2, :2]), ratio])


@given(st.integers(1, 8), rngs)
def test_a_planted_rank_is_recovered(rank, rng):
    axes = rotation(10, rng)[:rank]
    matrix = geometry.covariance(np.vstack([axes, -axes]))
    assert_allclose(geometry.participation_ratio(matrix), rank)
    assert geometry.components_for_share(matrix, 0.99) == rank


def test_components_for_share_counts_the_fewest_that_reach_the_share():
    # From the largest down, the components hold 4/8, 6/8, 7/8 and 8/8 of the variance.
    matrix = np.diag([1.0, 4, 2, 1]) / 16
    assert [geometry.components_for_share(matrix, share) for share in (0.5, 0.51, 0.9)] == [1, 2, 4]
    assert np.isnan(geometry.components_for_share(0 * matrix, 0.9))


@given(normal((3, 12), (2, 12)), rngs, st.sampled_from([1e-30, 1, 1e30]))
def test_dimensions_of_a_resample_against_its_singular_values(x, rng, scale):
    weights = 1 + rng.integers(3, size=len(x))
    weights[0] = 0
    drawn = np.repeat(x, weights, axis=0)
    singular_values = np.linalg.svd(drawn - drawn.mean(axis=0), compute_uv=False)
    cumulative = np.cumsum(singular_values**2)
    first_share = cumulative[0] / cumulative[-1]
    # Ask for just under the first component's share, just over it, and well over it.
    for share in np.minimum(first_share + np.array([-1e-5, 1e-5, 0.1]), 0.999):
        expected = 1 + np.sum(cumulative < share * cumulative[-1])
        matrix = geometry.covariance(scale * (x + 100), weights)
        assert geometry.components_for_share(matrix, share) == expected
    assert np.isnan(geometry.components_for_share(geometry.covariance(0 * x, weights), 0.9))


@given(clouds, rngs, st.floats(0.05, 3))
def test_ridge_against_the_normal_equations(x, rng, noise):
    y = x @ rng.standard_normal((x.shape[1], 3)) + noise * rng.standard_normal((len(x), 3)) + 2
    held_out = np.arange(len(x)) >= 11
    x_centred = x - x[~held_out].mean(axis=0)
    y_centred = y - y[~held_out].mean(axis=0)
    x_train, x_test = x_centred[~held_out], x_centred[held_out]
    y_train, y_test = y_centred[~held_out], y_centred[held_out]
    gram = x_train.T @ x_train

    def ridge_inverse(penalty):
        return np.linalg.solve(gram + penalty * np.eye(x.shape[1]), x_train.T)

    def generalised_cross_validation(penalty):
        hat = x_train @ ridge_inverse(penalty)
        # Eleven training rows have ten degrees of freedom once they are centred.
        return np.sum((y_train - hat @ y_train) ** 2) / (10 - np.trace(hat)) ** 2

    penalties = np.trace(gram) / len(gram) * np.logspace(-4, 3, 29)
    best_penalty = min(penalties, key=generalised_cross_validation)
    predictions = x_test @ ridge_inverse(best_penalty) @ y_train

    error, total = geometry.ridge_errors(x, y, held_out)
    assert_allclose(error, np.sum((y_test - predictions) ** 2, axis=1))
    assert_allclose(total, np.sum(y_test**2, axis=1))
