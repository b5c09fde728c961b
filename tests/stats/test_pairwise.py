"""Statistics over every two rows, against SciPy, scikit-learn and plain loops."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import spatial, stats
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from layerclaims import controls
from layerclaims.stats import pairwise
from layerclaims.stats.sample import Sample

seeds = st.integers(0, 10**6)
widths = st.sampled_from([3, 30])
ROWS = np.arange(18)  # As a grouping, this puts each row in a group by itself.
GROUPS = np.repeat(np.arange(8), [1, 2, 3, 2, 1, 4, 2, 3])


def cloud(seed, width, rows=18):
    """Draw vectors of the shape (rows, width), off the origin and with unequal variances."""
    rng = np.random.default_rng(seed)
    return rng.standard_normal((rows, width)) * rng.uniform(0.2, 3, width) + 1


@given(seeds, widths, st.booleans())
def test_anisotropy_is_the_mean_of_scipys_cosines(seed, width, standardise):
    x = cloud(seed, width)
    compared = stats.zscore(x) if standardise else x
    expected = 1 - spatial.distance.pdist(compared, "cosine").mean()
    anisotropy, _ = pairwise.anisotropy(x, GROUPS, standardise=standardise)
    assert anisotropy.value == pytest.approx(expected)


def songs_hsic(x, y):
    """Equation 5 of Song et al. (2012)."""
    n = len(x)
    off_diagonal = 1 - np.eye(n)
    k = x @ x.T * off_diagonal
    m = y @ y.T * off_diagonal
    return np.trace(k @ m) + k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 * (k @ m).sum() / (n - 2)


@given(seeds, widths)
def test_cka_is_the_ratio_of_songs_estimators(seed, width):
    x = cloud(seed, width)
    y = x + cloud(seed + 1, width)
    expected = songs_hsic(x, y) / np.sqrt(songs_hsic(x, x) * songs_hsic(y, y))
    assert pairwise.cka(x, y, ROWS).value == pytest.approx(expected)


@settings(max_examples=10)
@given(seeds, widths)
def test_with_groups_cka_is_the_cosine_of_least_squares_residuals(seed, width):
    x = cloud(seed, width)
    y = cloud(seed + 1, width)
    # Over pairs of rows in different groups, regress each inner product on a term for each row.
    i, j = np.nonzero(GROUPS[:, None] != GROUPS)
    design = np.eye(18)[i] + np.eye(18)[j]
    inner_products = np.column_stack([(x @ x.T)[i, j], (y @ y.T)[i, j]])
    coefficients = np.linalg.lstsq(design, inner_products)[0]
    x_residuals, y_residuals = (inner_products - design @ coefficients).T

    expected = 1 - spatial.distance.cosine(x_residuals, y_residuals)
    assert pairwise.cka(x, y, GROUPS).value == pytest.approx(expected)
    np.testing.assert_allclose(pairwise.u_centred(x @ x.T, GROUPS)[i, j], x_residuals, atol=1e-8)


@given(seeds, widths)
def test_the_participation_ratio_is_that_of_scikit_learns_spectrum(seed, width):
    x = cloud(seed, width)
    spectrum = PCA().fit(x).explained_variance_
    ratio = np.exp(pairwise.log_participation(x, ROWS).value)
    assert ratio == pytest.approx(spectrum.sum() ** 2 / np.sum(spectrum**2))


@given(seeds, widths)
def test_two_nn_uses_scikit_learns_neighbours_and_a_repeat_counts_once(seed, width):
    x = cloud(seed, width)
    distances, _ = NearestNeighbors(n_neighbors=2).fit(x).kneighbors()
    nearest, second_nearest = distances.T
    with_repeats = np.vstack([x, x[:2] * (1 + 1e-7)])
    dimension = pairwise.intrinsic_dimension(with_repeats, np.arange(20))
    assert dimension.value == pytest.approx(1 / np.log(second_nearest / nearest).mean())


def test_two_nn_finds_a_flat_sheet_in_many_dimensions():
    sheet = np.random.default_rng(0).random((1500, 2)) @ cloud(0, 40, rows=2)
    assert pairwise.intrinsic_dimension(sheet, np.arange(1500)).value == pytest.approx(2, abs=0.15)


@given(seeds)
def test_self_similarity_is_a_loop_over_a_words_other_texts(seed):
    x = cloud(seed, 4)
    words = GROUPS
    contexts = ROWS // 2
    for row, similarity in enumerate(pairwise.self_similarity(x, words, contexts)):
        others = x[(words == words[row]) & (contexts != contexts[row])]
        cosines = [1 - spatial.distance.cosine(x[row], other) for other in others]
        expected = np.mean(cosines) if cosines else np.nan
        assert similarity == pytest.approx(expected, nan_ok=True)


@given(seeds, widths)
def test_rsa_is_scipys_spearman_of_the_distances(seed, width):
    x = cloud(seed, width)
    predicted_distances = spatial.distance.pdist(ROWS[:, None] % 5)
    cosine_distances = spatial.distance.pdist(x, "cosine")
    expected = stats.spearmanr(cosine_distances, predicted_distances).statistic
    rsa = pairwise.rsa(x, spatial.distance.squareform(predicted_distances), GROUPS)
    assert rsa.value == pytest.approx(expected)


@pytest.mark.parametrize(
    "statistic",
    [
        lambda x, units: pairwise.anisotropy(x, units)[0],
        lambda x, units: pairwise.cka(x, x[:, :2] ** 3, units),
        lambda x, units: pairwise.log_participation(x, units),
        lambda x, units: pairwise.rsa(x, np.abs(x[:, :1] - x[:, 0]), units),
    ],
)
def test_a_standard_error_is_near_the_spread_over_fresh_samples(statistic):
    rng = np.random.default_rng(0)
    units = np.arange(120) // 2

    def measure_fresh_sample():
        row_noise = rng.standard_normal((120, 6))
        group_noise = rng.standard_normal((60, 6))[units]
        return statistic((row_noise + group_noise) * np.arange(1, 7) + 2, units)

    sample = Sample(("x",), "", 120, 200, 0, groups=units)
    measurements = [measure_fresh_sample() for _ in range(120)]
    variances = [sample.of_pairwise_terms(terms).se ** 2 for terms in measurements]
    spread = np.std([terms.value for terms in measurements])
    assert 0.8 < np.sqrt(np.mean(variances)) / spread < 2**0.5  # the most that a jackknife adds


def test_a_constant_layer_or_too_few_groups_is_undefined():
    constant = np.ones((18, 3))
    x = cloud(0, 3)
    three_groups = ROWS // 6
    assert np.isnan(pairwise.cka(constant, x, ROWS).value)
    assert np.isnan(pairwise.cka(x, x, three_groups).value)
    assert np.isnan(pairwise.log_participation(constant, ROWS).value)
    assert np.isnan(pairwise.anisotropy(constant, ROWS, standardise=True)[0].value)
    assert np.isnan(pairwise.rsa(constant, np.abs(ROWS[:, None] - ROWS), ROWS).value)
    # Unless they are standardised, identical vectors do have a cosine.
    assert pairwise.anisotropy(constant, ROWS)[0].value == pytest.approx(1)


def test_the_public_bootstrap_has_scipys_error_and_resamples_groups_whole():
    x = cloud(0, 1, rows=200)[:, 0]
    rng = np.random.default_rng(0)
    scipy_error = stats.bootstrap([x], np.median, n_resamples=2000, rng=rng).standard_error
    for copies in (1, 4):
        rows = np.repeat(x, copies)
        groups = np.repeat(np.arange(200), copies)
        median = controls.bootstrap(np.median, rows, groups=groups, resamples=1000, rng=rng)
        assert median.value == np.median(x)
        assert median.se == pytest.approx(scipy_error, rel=0.15)


def test_two_bootstraps_are_paired_only_if_they_are_said_to_be():
    # Sorting correlates the two samples, so pairing makes the error much smaller.
    first, second = np.sort(np.random.default_rng(0).standard_normal((2, 100)))

    def error_of_difference(a, b, **options):
        mean_a = controls.bootstrap(np.mean, a, rng=np.random.default_rng(0), **options)
        mean_b = controls.bootstrap(np.mean, b, rng=np.random.default_rng(0), **options)
        return (mean_a - mean_b).se

    for other in (second, second[1:]):
        independent_error = np.hypot(stats.sem(first), stats.sem(other))
        assert error_of_difference(first, other) == pytest.approx(independent_error, rel=0.1)
    paired_error = stats.sem(first - second)
    assert error_of_difference(first, second, pairing="rows") == pytest.approx(
        paired_error, rel=0.1
    )
