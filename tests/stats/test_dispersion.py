"""Measures of how far a value's states spread over its carrier sentences."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from strategies import normal, rngs, rotation, scales

from layerclaims.stats import dispersion, resampling


def projected(states):
    """Compute each value's standard deviation along the main axis of the values' centroids."""
    return np.sqrt(dispersion.axes(states).on)


states = normal((1, 3), (4, 8), (2, 5), (3, 9))  # layers, values, carriers, width
measures = pytest.mark.parametrize(
    "measure", [dispersion.euclidean, dispersion.residual, projected]
)


def distances(layer):
    """Compute each value's mean distance from its centroid, one vector at a time."""
    means = []
    for vectors in layer:
        centroid = vectors.mean(axis=0)
        means.append(np.mean([np.linalg.norm(vector - centroid) for vector in vectors]))
    return means


@measures
@given(states, rngs)
def test_a_measure_ignores_rotation_translation_and_carrier_order(measure, x, rng):
    moved = x @ rotation(x.shape[-1], rng) + rng.standard_normal(x.shape[-1])
    carrier_order = rng.permutation(x.shape[2])
    assert_allclose(measure(moved[:, :, carrier_order]), measure(x), atol=1e-5)


@measures
@given(states, scales)
def test_a_measure_is_proportional_to_the_scale_of_the_states(measure, x, scale):
    assert_allclose(measure(x * scale), measure(x) * scale, rtol=1e-7)


@measures
@given(states)
def test_each_layer_stands_alone_whatever_the_others_scale(measure, x):
    x *= 1e7 ** np.arange(len(x))[:, None, None, None]
    assert_allclose([measure(layer) for layer in x], measure(x))
    assert_allclose(measure(x[None])[0], measure(x))


@given(states, rngs)
def test_residual_ignores_an_offset_for_each_carrier(x, rng):
    shifted = x + 10 * rng.standard_normal(x.shape[2:])
    assert_allclose(dispersion.residual(shifted), dispersion.residual(x))
    assert np.all(dispersion.euclidean(shifted) != dispersion.euclidean(x))


@given(states)
def test_every_measure_agrees_with_a_loop_over_the_layers(x):
    on_axis, off_axis = dispersion.axes(x)
    for index, layer in enumerate(x):
        centroids = layer.mean(axis=1)
        _, _, components = np.linalg.svd(centroids - centroids.mean(axis=0))
        axis = components[0]
        deviations = layer - centroids[:, None]
        off_axis_deviations = deviations - (deviations @ axis)[..., None] * axis
        assert_allclose(dispersion.euclidean(x)[index], distances(layer))
        assert_allclose(dispersion.residual(x)[index], distances(layer - layer.mean(axis=0)))
        assert_allclose(projected(x)[index], (layer @ axis).std(axis=1, ddof=1), atol=1e-5)
        assert_allclose(on_axis[index], (layer @ axis).var(axis=1, ddof=1), atol=1e-9)
        assert_allclose(off_axis[index], (off_axis_deviations**2).sum(axis=-1).mean(axis=1))


@measures
@given(states, scales, rngs)
def test_rounding_noise_is_zero_and_a_small_spread_is_not(measure, x, scale, rng):
    identical_carriers = np.broadcast_to(x[:, :, :1], x.shape) * scale
    with_rounding = identical_carriers * (1 + 1e-7 * rng.uniform(-1, 1, x.shape))
    assert_array_equal(measure(with_rounding), 0)
    with_small_spread = identical_carriers * (1 + 1e-3 * rng.uniform(-1, 1, x.shape))
    assert np.median(measure(with_small_spread)) > 0


@given(normal((1, 2), (4, 6), (3, 5), (3, 6)))
def test_a_vector_of_nans_is_left_out(x):
    expected = dispersion.euclidean(x[:, :1, 1:])
    x[:, 0, 0] = np.nan  # Value 0 loses one carrier.
    x[:, 1] = np.nan  # Value 1 loses them all, so it alone is undefined.
    assert_allclose(dispersion.euclidean(x)[:, :1], expected)
    for spreads in (dispersion.euclidean(x), dispersion.residual(x), *dispersion.axes(x)):
        assert_array_equal(np.isnan(spreads).all(axis=0), np.arange(x.shape[1]) == 1)


@given(states, rngs)
def test_resampled_carriers_against_a_plain_loop(x, rng):
    weights = resampling.counts(x.shape[2], resamples=7, rng=rng)
    offsets = 1e6 * rng.standard_normal((*x.shape[:2], 1, x.shape[3]))
    expected = [dispersion.euclidean(np.repeat(x, row.astype(int), axis=2)) for row in weights]
    spreads = dispersion.resampled_euclidean((x + offsets)[None], weights)[0]
    assert_allclose(spreads, np.stack(expected, -1), atol=1e-6)


@given(states)
def test_norm_ratio_against_a_plain_loop(x):
    norms = np.linalg.norm(x, axis=-1)
    assert_allclose(dispersion.norm_ratio(x), [layer / np.median(layer) for layer in norms])


@given(normal((1, 2), (2, 9), (2, 9)))
def test_span_coordinates_are_triangular_and_keep_inner_products(x):
    coordinates = dispersion.span_coordinates(x)
    assert_allclose(coordinates @ coordinates.mT, x @ x.mT, atol=1e-12)
    assert_array_equal(coordinates, np.tril(coordinates))
