"""Check the study's intervals and tests on simulated pairs whose truth is known.

A pair has a uniform score. Its cosine is a noisy, saturating function of the score, so that it is
bounded and skewed as real cosines are. Each pair has two such cosines, called its views, which
share most of their noise as two layers or two models do. The true value of each statistic comes
from one very large sample.

Simulated `samples` have the shape (samples, 3, pairs). The middle axis holds the first view's
cosines, the second view's cosines, and the scores.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypedDict

import numpy as np
from scipy import special

from layerclaims._memo import memoise
from layerclaims.claims.study import Study
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.embeddings.pairs.reduction import PARTS
from layerclaims.replications.shivendu import intervals, slices
from layerclaims.stats import correlation, geometry, resampling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.sample import Sample

_FIRST_VIEW = 0
_BOTH_VIEWS = slice(0, 2)
_SCORE = 2
_POPULATION_SIZE = 400_000

# The simulated maximum is like that of the dimensions' correlations in mxbai-embed-large-v1. It has
# 1,024 of them, and their standard deviation is about 4.5 times the standard error of each.
_DIMENSION_COUNT = 1024
_DIMENSION_SPREAD = 4.5


def _mean(samples: Array, weights: Array) -> Array:
    return resampling.mean(samples[None, :, _FIRST_VIEW], weights)


def _sd(samples: Array, weights: Array) -> Array:
    return resampling.sd(samples[None, :, _FIRST_VIEW], weights)


def _pearson(samples: Array, weights: Array) -> Array:
    by_view = samples[:, _BOTH_VIEWS].swapaxes(0, 1)
    return correlation.weighted_pearson(by_view, samples[:, _SCORE], weights)


def _spearman(samples: Array, weights: Array) -> Array:
    by_sample = []
    for sample in samples:
        by_sample.append(correlation.spearman_matrix(sample, weights)[_SCORE, _BOTH_VIEWS])
    return np.stack(by_sample, axis=1)


def _auc(samples: Array, weights: Array) -> Array:
    by_sample = []
    for sample in samples:
        is_positive = sample[_SCORE] > 0.5
        by_sample.append(correlation.weighted_auc(sample[_FIRST_VIEW], is_positive, weights))
    return floats([by_sample])


# Each takes samples, and weights of shape (resamples, pairs), to the shape (views, samples,
# resamples). The correlations are computed for both views, and the others for the first alone.
_STATISTICS = {"mean": _mean, "sd": _sd, "pearson": _pearson, "spearman": _spearman, "auc": _auc}


class PairSimulationDesign(TypedDict):
    """The sizes of a simulation, as a claim gives them in `settings.design`."""

    simulations: int
    pairs: int
    resamples: int
    width: int
    view_correlation: float


class _CoverageTrial(NamedTuple):
    """An interval for each simulated sample, and the true value that each should hold."""

    estimates: Estimate
    truth: float


@dataclass(frozen=True)
class PairSimulation:
    """The simulated samples of one design, whose sizes `coverage` describes."""

    study: Study
    simulations: int
    pairs: int
    resamples: int
    width: int
    view_correlation: float

    def coverage(self, interval: str) -> Estimate:
        """Return the share of the 95% intervals of one type that hold the truth."""
        trials: dict[str, Callable[[], _CoverageTrial]] = {
            "mean": partial(self._bootstrap_trial, "mean"),
            "bin": partial(self._bootstrap_trial, "mean"),
            "pearson": partial(self._bootstrap_trial, "pearson"),
            "spearman": partial(self._bootstrap_trial, "spearman"),
            "auc": partial(self._bootstrap_trial, "auc"),
            "step": partial(self._difference_trial, "pearson"),
            "paired": partial(self._difference_trial, "spearman"),
            "fisher": self._fisher_trial,
            "sd": self._sd_trial,
            "groups": self._jackknife_trial,
            "maximum": self._maximum_trial,
            "participation": self._participation_trial,
        }
        if interval not in trials:
            raise LayerclaimsError(f"{unknown('interval', str(interval), trials)}.")
        trial = trials[interval]()
        return resampling.coverage(trial.estimates, trial.truth)

    def false_positives(self, test: str, level: float) -> Estimate:
        """Return the share of simulations with no true effect in which a test finds one."""
        tests = {
            "random slices": self._random_slices_pvalues,
            "two samples": self._two_samples_pvalues,
        }
        if test not in tests:
            raise LayerclaimsError(f"{unknown('test', str(test), tests)}.")
        pvalues = tests[test]()
        return resampling.proportion(pvalues < level)

    # The simulated pairs

    def _draw_sample(self, pair_count: int, rng: np.random.Generator) -> Array:
        """Draw the two views' cosines and the scores, with the shape (3, pairs)."""
        scores = rng.uniform(size=pair_count)
        normals = rng.standard_normal((3, pair_count))
        shared_noise = np.sqrt(self.view_correlation) * normals[0]
        noise_of_views = np.sqrt(1 - self.view_correlation) * normals[1:]
        cosines = np.tanh(0.5 + 1.2 * scores + 0.2 * (shared_noise + noise_of_views))
        return np.vstack([cosines, scores])

    @cached_property
    def _samples(self) -> Array:
        rng = self.study.rng()
        return floats([self._draw_sample(self.pairs, rng) for _ in range(self.simulations)])

    @cached_property
    def _population(self) -> Array:
        (independent_rng,) = self.study.rng().spawn(1)
        return self._draw_sample(_POPULATION_SIZE, independent_rng)

    @cached_property
    def _resampler(self) -> Sample:
        """The bootstrap of one simulated sample. All the samples meet the same resamples."""
        seed = self.study.registration.analysis.seed
        return Sample(("simulated",), "", self.pairs, self.resamples, seed)

    def _true_value(self, statistic: str) -> float:
        """Compute one of the _STATISTICS for the first view of the whole population."""
        values = _STATISTICS[statistic](self._population[None], np.ones((1, _POPULATION_SIZE)))
        return float(values[_FIRST_VIEW, 0, 0])

    @memoise
    def _bootstrap(self, statistic: str) -> Estimate:
        """Estimate one of the _STATISTICS in every sample, with the shape (views, samples)."""
        return self._resampler.estimate(partial(_STATISTICS[statistic], self._samples))

    # The intervals

    def _bootstrap_trial(self, statistic: str) -> _CoverageTrial:
        return _CoverageTrial(self._bootstrap(statistic)[_FIRST_VIEW], self._true_value(statistic))

    def _difference_trial(self, statistic: str) -> _CoverageTrial:
        """Try the paired difference between the two views, which are equally good."""
        differences = self._bootstrap(statistic).derive(lambda views: views[0] - views[1])
        return _CoverageTrial(differences, 0)

    def _fisher_trial(self) -> _CoverageTrial:
        """Try Fisher's interval of Pearson's r between the first view's cosines and the scores."""
        estimates = correlation.pearson(self._samples[:, _FIRST_VIEW], self._samples[:, _SCORE])
        return _CoverageTrial(estimates, self._true_value("pearson"))

    def _sd_trial(self) -> _CoverageTrial:
        sd = partial(resampling.sd, self._samples[:, _FIRST_VIEW])
        return _CoverageTrial(intervals.spread(self._resampler, sd), self._true_value("sd"))

    def _jackknife_trial(self) -> _CoverageTrial:
        """Try the jackknife's interval of a mean, knowing only the means of a few parts."""
        parts = np.array_split(self._samples[:, _FIRST_VIEW], PARTS, axis=1)
        part_means = floats([part.mean(axis=1) for part in parts]).T  # (samples, parts)
        sizes = floats([part.shape[1] for part in parts])
        estimates = intervals.jackknife(partial(resampling.mean, part_means), sizes)
        return _CoverageTrial(estimates, self._true_value("mean"))

    def _maximum_trial(self) -> _CoverageTrial:
        """Try the largest of many dimensions' means, each of which has a standard error of 1."""
        rng = self.study.rng()
        true_means = _DIMENSION_SPREAD * rng.standard_normal((_DIMENSION_COUNT, 1))
        shape = (self.simulations, _DIMENSION_COUNT, PARTS)
        part_means_by_simulation = true_means + np.sqrt(PARTS) * rng.standard_normal(shape)
        estimates = []
        for part_means in part_means_by_simulation:
            means = partial(resampling.mean, part_means)
            estimates.append(intervals.largest(means, np.ones(PARTS), rng))
        return _CoverageTrial(Estimate.stack(estimates), float(true_means.max()))

    def _participation_trial(self) -> _CoverageTrial:
        """Try the participation ratio of normal vectors, in half as many simulations."""
        rng = self.study.rng()
        variances = 1 / np.sqrt(np.arange(1, self.width + 1))
        estimates = []
        for _ in range(self.simulations // 2):
            vectors = rng.standard_normal((self.pairs, 1, self.width)) * np.sqrt(variances)
            estimates.append(slices.participation(vectors, self._resampler))
        truth = float(geometry.participation_ratio(np.diag(variances)))
        return _CoverageTrial(Estimate.stack(estimates), truth)

    # The tests, each of which gives a p-value for every simulation

    def _random_slices_pvalues(self) -> Array:
        """Test three slices against random sets of dimensions, where no slice is special."""
        rng = self.study.rng()
        width = 4 * self.width
        bounds = list(itertools.pairwise(geometry.halving_edges(width, 3)))
        orders = resampling.permutations(width, resamples=self.resamples // 2, rng=rng)
        masks = geometry.shuffled(geometry.masks(bounds, width), orders)  # (orders × slices, width)

        pvalues = []
        for _ in range(self.simulations):
            # Dimensions differ in their means, but not according to their position.
            means = rng.standard_normal(width)
            pairs = means + rng.standard_normal((self.pairs // 4, 2, width))
            mean_cosines = geometry.slice_cosines(pairs[:, 0], pairs[:, 1], masks).mean(axis=0)
            by_slice = mean_cosines.reshape(len(orders), -1).T  # (slices, orders)
            _, most_unusual = resampling.most_unusual(by_slice)
            pvalues.append(most_unusual.pvalue)
        return floats(pvalues)

    def _two_samples_pvalues(self) -> Array:
        """Test each sample's mean against another's, which stands for a published figure."""
        means = self._bootstrap("mean")[_FIRST_VIEW]
        other_means = np.roll(means.value, 1)
        # A published figure has no standard error, so it is taken to equal the sample's.
        z = (means.value - other_means) / (np.sqrt(2) * means.se)
        return floats(2 * special.ndtr(-np.abs(z)))


@memoise
def _simulation(study: Study, design: PairSimulationDesign) -> PairSimulation:
    """Return the simulation of a design, which is made once for all the claims that share it."""
    return PairSimulation(study, **design)


def coverage(study: Study, design: PairSimulationDesign, interval: str) -> Estimate:
    """Simulate pairs with a known truth, and count how often a 95% interval holds that truth.

    Parameters
    ----------
    study
        A study of sentence pairs.
    design
        The sizes of the simulation: the number of `simulations`, the `pairs` in each, the
        bootstrap's `resamples`, the `width` of simulated vectors, and the `view_correlation`
        between the noise in two views of a pair, such as two layers.
    interval
        The interval to check. "mean" (or "bin"), "sd", "pearson", "spearman", "auc" and
        "participation" are those of the statistic of that name, and "fisher" is Fisher's for
        Pearson's r. "step" and "paired" are of a difference between two views in Pearson's and in
        Spearman's correlation. "groups" and "maximum" are those of the mean and the maximum in
        `pairs.preservation`.

    Returns
    -------
    Estimate
        An Estimate of the share of simulations, with Clopper and Pearson's exact interval.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> from layerclaims.replications import shivendu
    >>> design = dict(simulations=100, pairs=100, resamples=200, width=16, view_correlation=0.9)
    >>> print(f"{shivendu.coverage(study, design, 'mean'):.2f}")
    0.94
    """
    return _simulation(study, design).coverage(interval)


def false_positives(
    study: Study, design: PairSimulationDesign, test: str, level: float
) -> Estimate:
    """Simulate pairs with no true effect, and count how often a test finds one.

    Parameters
    ----------
    study
        A study of sentence pairs.
    design
        The sizes of the simulation: the number of `simulations`, the `pairs` in each, the
        bootstrap's `resamples`, the `width` of simulated vectors, and the `view_correlation`
        between the noise in two views of a pair, such as two layers.
    test
        "random slices" for the test of `pairs.against_random`. Or "two samples" for the z test of a
        mean against a published one from another sample. Any other name is refused.
    level
        The p-value below which the test finds an effect, such as 0.05.

    Returns
    -------
    Estimate
        An Estimate of the share of simulations, with Clopper and Pearson's exact interval.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("embedding-geometry")
    >>> from layerclaims.replications import shivendu
    >>> design = dict(simulations=100, pairs=100, resamples=200, width=16, view_correlation=0.9)
    >>> print(f"{shivendu.false_positives(study, design, 'random slices', level=0.05):.2f}")
    0.01
    """
    return _simulation(study, design).false_positives(test, level)
