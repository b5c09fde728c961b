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

seeds, widths = st.integers(0, 10**6), st.sampled_from([3, 30])
ROWS = np.arange(18)
GROUPS = np.repeat(np.arange(8), [1, 2, 3, 2, 1, 4, 2, 3])


def cloud(seed, width, rows=18):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((rows, width)) * rng.uniform(0.2, 3, width) + 1


@given(seeds, widths, st.booleans())
def test_anisotropy_is_the_mean_of_scipys_cosines(seed, width, standardise):
    x = cloud(seed, width)
    expected = 1 - spatial.distance.pdist(stats.zscore(x) if standardise else x, "cosine").mean()
    assert pairwise.anisotropy(x, GROUPS, standardise=standardise)[0].value == pytest.approx(
        expected
    )


def songs_hsic(x, y):
    """Equation 5 of Song et al. (2012)."""
    n = len(x)
    off_diagonal = 1 - np.eye(n)
    k = x @ x.T * off_diagonal
    m = y @ y.T * off_diagonal
    return np.trace(k @ m) + k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 * (k @ m).sum() / (n - 2)


@given(seeds, widths)
def test_cka_is_the_ratio_of_songs_estimators(seed, width):
    x, y = cloud(seed, width), cloud(seed, width) + cloud(seed + 1, width)
    expected = songs_hsic(x, y) / np.sqrt(songs_hsic(x, x) * songs_hsic(y, y))
    assert pairwise.cka(x, y, ROWS).value == pytest.approx(expected)


@settings(max_examples=10)
@given(seeds, widths)
def test_with_groups_cka_is_the_cosine_of_least_squares_residuals(seed, width):
    x, y = cloud(seed, width), cloud(seed + 1, width)
    i, j = np.nonzero(GROUPS[:, None] != GROUPS)
    design, kernels = np.eye(18)[i] + np.eye(18)[j], np.array([(v @ v.T)[i, j] for v in (x, y)]).T
    left = kernels - design @ np.linalg.lstsq(design, kernels)[0]
    assert pairwise.cka(x, y, GROUPS).value == pytest.approx(1 - spatial.distance.cosine(*left.T))
    np.testing.assert_allclose(pairwise.u_centred(x @ x.T, GROUPS)[i, j], left[:, 0], atol=1e-8)


@given(seeds, widths)
def test_the_participation_ratio_is_that_of_scikit_learns_spectrum(seed, width):
    spectrum = PCA().fit(x := cloud(seed, width)).explained_variance_
    found = np.exp(pairwise.log_participation(x, ROWS).value)
    assert found == pytest.approx(spectrum.sum() ** 2 / np.sum(spectrum**2))


@given(seeds, widths)
def test_two_nn_uses_scikit_learns_neighbours_and_a_repeat_counts_once(seed, width):
    first, second = NearestNeighbors(n_neighbors=2).fit(x := cloud(seed, width)).kneighbors()[0].T
    found = pairwise.intrinsic_dimension(np.vstack([x, x[:2] * (1 + 1e-7)]), np.arange(20))
    assert found.value == pytest.approx(1 / np.log(second / first).mean())


def test_two_nn_finds_a_flat_sheet_in_many_dimensions():
    sheet = np.random.default_rng(0).random((1500, 2)) @ cloud(0, 40, rows=2)
    assert pairwise.intrinsic_dimension(sheet, np.arange(1500)).value == pytest.approx(2, abs=0.15)


@given(seeds)
def test_self_similarity_is_a_loop_over_a_words_other_texts(seed):
    x, contexts = cloud(seed, 4), ROWS // 2
    for row, found in enumerate(pairwise.self_similarity(x, GROUPS, contexts)):
        others = x[(GROUPS[row] == GROUPS) & (contexts != contexts[row])]
        cosines = [1 - spatial.distance.cosine(x[row], other) for other in others]
        assert found == pytest.approx(np.mean(cosines) if cosines else np.nan, nan_ok=True)


@given(seeds, widths)
def test_rsa_is_scipys_spearman_of_the_distances(seed, width):
    x, expected = cloud(seed, width), spatial.distance.pdist(ROWS[:, None] % 5)
    found = pairwise.rsa(x, spatial.distance.squareform(expected), GROUPS).value
    assert found == pytest.approx(stats.spearmanr(spatial.distance.pdist(x, "cosine"), expected)[0])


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
    rng, units = np.random.default_rng(0), np.arange(120) // 2

    def fresh():
        own = rng.standard_normal((120, 6)) + rng.standard_normal((60, 6))[units]
        return statistic(own * np.arange(1, 7) + 2, units)

    sample, draws = Sample(("x",), "", 120, 200, 0, groups=units), [fresh() for _ in range(120)]
    variances = [sample.of_pairwise_terms(each).se ** 2 for each in draws]
    spread = np.std([each.value for each in draws])
    assert 0.8 < np.sqrt(np.mean(variances)) / spread < 2**0.5  # the most that a jackknife adds


def test_a_constant_layer_or_too_few_groups_is_undefined():
    same, x = np.ones((18, 3)), cloud(0, 3)
    undefined = [
        pairwise.cka(same, x, ROWS),
        pairwise.cka(x, x, ROWS // 6),
        pairwise.log_participation(same, ROWS),
        pairwise.anisotropy(same, ROWS, standardise=True)[0],
        pairwise.rsa(same, np.abs(ROWS[:, None] - ROWS), ROWS),
    ]
    assert np.isnan([each.value for each in undefined]).all()
    assert pairwise.anisotropy(same, ROWS)[0].value == pytest.approx(1)


def test_the_public_bootstrap_has_scipys_error_and_resamples_groups_whole():
    x, rng = cloud(0, 1, rows=200)[:, 0], np.random.default_rng(0)
    theirs = stats.bootstrap([x], np.median, n_resamples=2000, rng=rng).standard_error
    for copies in (1, 4):
        rows, groups = np.repeat(x, copies), np.repeat(np.arange(200), copies)
        found = controls.bootstrap(np.median, rows, groups=groups, resamples=1000, rng=rng)
        assert (found.value, found.se) == (np.median(x), pytest.approx(theirs, rel=0.15))


def test_two_bootstraps_are_paired_only_if_they_are_said_to_be():
    first, second = np.sort(np.random.default_rng(0).standard_normal((2, 100)))

    def difference(second, **options):
        a, b = (
            controls.bootstrap(np.mean, x, rng=np.random.default_rng(0), **options)
            for x in (first, second)
        )
        return (a - b).se

    for own in (second, second[1:]):
        assert difference(own) == pytest.approx(np.hypot(stats.sem(first), stats.sem(own)), rel=0.1)
    assert difference(second, pairing="rows") == pytest.approx(stats.sem(first - second), rel=0.1)
