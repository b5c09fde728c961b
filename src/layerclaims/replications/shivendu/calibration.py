"""How the study's intervals and tests behave on simulated pairs whose truth is known.

A pair has a uniform score. Its cosine is a noisy, saturating function of the score, so that it
is bounded and skewed as real cosines are. Two views of a pair, such as two layers or two models,
share most of their noise. The truth of each statistic comes from one very large sample.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypedDict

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

_POPULATION = 400_000
# As for the dimensions' r in mxbai, whose SD is about 4.5 times the standard error of each.
_DIMENSIONS, _DIMENSION_SPREAD = 1024, 4.5
Statistic = Callable[[Array, Array], Array]  # of samples, each (view, view, score), under weights

# Each gives the shape (views, samples, resamples), for the first view or for both.
_STATISTICS: dict[str, Statistic] = {
    "mean": lambda x, w: resampling.mean(x[None, :, 0], w),
    "sd": lambda x, w: resampling.sd(x[None, :, 0], w),
    "pearson": lambda x, w: correlation.weighted_pearson(x[:, :2].swapaxes(0, 1), x[:, 2], w),
    "spearman": lambda x, w: np.stack([correlation.spearman_matrix(s, w)[2, :2] for s in x], 1),
    "auc": lambda x, w: floats([[correlation.weighted_auc(s[0], s[2] > 0.5, w) for s in x]]),
}
_TESTS = ("random slices", "two samples")


class SimulationDesign(TypedDict):
    """The sizes of a simulation, as a claim gives them in `settings.design`."""

    simulations: int
    pairs: int
    resamples: int
    width: int
    view_correlation: float


@dataclass(frozen=True)
class Simulation:
    study: Study
    simulations: int
    pairs: int
    resamples: int
    width: int
    view_correlation: float

    def _sample(self, n: int, rng: np.random.Generator) -> Array:
        score, (shared, *own) = rng.uniform(size=n), rng.standard_normal((3, n))
        noise = np.sqrt(self.view_correlation) * shared + np.sqrt(
            1 - self.view_correlation
        ) * floats(own)
        return np.vstack([np.tanh(0.5 + 1.2 * score + 0.2 * noise), score])

    @cached_property
    def _samples(self) -> Array:
        rng = self.study.rng()
        return floats([self._sample(self.pairs, rng) for _ in range(self.simulations)])

    @cached_property
    def _sample_of_pairs(self) -> Sample:
        return Sample(
            ("simulated",), "", self.pairs, self.resamples, self.study.registration.analysis.seed
        )

    @cached_property
    def _population(self) -> Array:
        return self._sample(_POPULATION, self.study.rng().spawn(1)[0])

    def _truth(self, statistic: str) -> float:
        found = _STATISTICS[statistic](self._population[None], np.ones((1, _POPULATION)))
        return float(found[0, 0, 0])

    @memoise
    def _by_view(self, statistic: str) -> Estimate:
        return self._sample_of_pairs.estimate(partial(_STATISTICS[statistic], self._samples))

    def _in_parts(self) -> Estimate:
        parts = np.array_split(self._samples[:, 0], PARTS, axis=1)
        means = floats([p.mean(axis=1) for p in parts]).T
        sizes = floats([p.shape[1] for p in parts])
        return intervals.jackknife(lambda weights: resampling.mean(means, weights), sizes)

    def _maximum(self) -> tuple[Estimate, float]:
        """The largest of many dimensions' means, each with a standard error of one."""
        rng = self.study.rng()
        truth = _DIMENSION_SPREAD * rng.standard_normal((_DIMENSIONS, 1))
        means = truth + np.sqrt(PARTS) * rng.standard_normal((self.simulations, _DIMENSIONS, PARTS))
        found = [
            intervals.largest(partial(resampling.mean, each), np.ones(PARTS), rng) for each in means
        ]
        return Estimate.stack(found), float(truth.max())

    def _participation(self) -> tuple[Estimate, float]:
        rng, variances = self.study.rng(), 1 / np.sqrt(np.arange(1, self.width + 1))
        found = [
            slices.participation(
                rng.standard_normal((self.pairs, 1, self.width)) * np.sqrt(variances),
                self._sample_of_pairs,
            )
            for _ in range(self.simulations // 2)
        ]
        return Estimate.stack(found), float(geometry.participation_ratio(np.diag(variances)))

    def coverage(self, interval: str) -> Estimate:
        """The share of 95% intervals that hold the truth."""
        cosines, _, scores = self._samples.swapaxes(0, 1)
        sd = partial(resampling.sd, cosines)
        methods: dict[str, Callable[[], tuple[Estimate, float]]] = {
            "fisher": lambda: (correlation.pearson(cosines, scores), self._truth("pearson")),
            "bin": lambda: (self._by_view("mean")[0], self._truth("mean")),
            "sd": lambda: (intervals.spread(self._sample_of_pairs, sd), self._truth("sd")),
            "groups": lambda: (self._in_parts(), self._truth("mean")),
            "step": lambda: (self._by_view("pearson").derive(lambda r: r[0] - r[1]), 0),
            "paired": lambda: (self._by_view("spearman").derive(lambda r: r[0] - r[1]), 0),
            "maximum": self._maximum,
            "participation": self._participation,
        }
        if interval in methods:
            return resampling.coverage(*methods[interval]())
        return resampling.coverage(self._by_view(interval)[0], self._truth(interval))

    def _random_slices_p(self) -> Array:
        rng = self.study.rng()
        edges = geometry.halving_edges(4 * self.width, 3)
        masks = geometry.masks(list(itertools.pairwise(edges)), edges[-1])
        orders = resampling.permutations(edges[-1], resamples=self.resamples // 2, rng=rng)
        drawn = geometry.shuffled(masks, orders)
        found = []
        for _ in range(self.simulations):
            # Dimensions differ in their mean, but no slice differs from another by design.
            means = rng.standard_normal(edges[-1])
            pairs = means + rng.standard_normal((self.pairs // 4, 2, edges[-1]))
            cosines = geometry.slice_cosines(pairs[:, 0], pairs[:, 1], drawn).mean(axis=0)
            found.append(resampling.most_unusual(cosines.reshape(len(orders), -1).T)[1].pvalue)
        return floats(found)

    def false_positives(self, test: str, level: float) -> Estimate:
        """The share of simulations with no true effect in which a test finds one."""
        if test not in _TESTS:
            raise LayerclaimsError(f"{unknown('test', str(test), _TESTS)}.")
        if test == "random slices":
            return resampling.proportion(self._random_slices_p() < level)
        # Two samples of one population, the second standing for a published figure.
        means = self._by_view("mean")[0]
        z = (means.value - np.roll(means.value, 1)) / (np.sqrt(2) * means.se)
        return resampling.proportion(2 * special.ndtr(-np.abs(z)) < level)


@memoise
def simulation(
    study: Study, simulations: int, pairs: int, resamples: int, width: int, view_correlation: float
) -> Simulation:
    """The simulation of this design, made once for all the claims that share it."""
    return Simulation(study, simulations, pairs, resamples, width, view_correlation)


def coverage(study: Study, design: SimulationDesign, interval: str) -> Estimate:
    """Simulate pairs with a known truth, and count how often a 95% interval holds that truth.

    Parameters
    ----------
    study : A study of sentence pairs.
    design : The sizes of the simulation: the number of `simulations`, the `pairs` in each, the
        bootstrap's `resamples`, the `width` of simulated vectors, and the `view_correlation`
        between the noise in two views of a pair, such as two layers.
    interval : The interval to check. "mean" (or "bin"), "sd", "pearson", "spearman", "auc" and
        "participation" are those of the statistic of that name, and "fisher" is Fisher's for
        Pearson's r. "step" and "paired" are of a difference between two views in Pearson's and in
        Spearman's correlation. "groups" and "maximum" are those of the mean and the maximum in
        `pairs.preservation`.

    Returns
    -------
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
    return simulation(study, **design).coverage(interval)


def false_positives(study: Study, design: SimulationDesign, test: str, level: float) -> Estimate:
    """Simulate pairs with no true effect, and count how often a test finds one.

    Parameters
    ----------
    study : A study of sentence pairs.
    design : The sizes of the simulation: the number of `simulations`, the `pairs` in each, the
        bootstrap's `resamples`, the `width` of simulated vectors, and the `view_correlation`
        between the noise in two views of a pair, such as two layers.
    test : "random slices" for the test of `pairs.against_random`. Or "two samples" for the z test
        of a mean against a published one from another sample. Any other name is refused.
    level : The p-value below which the test finds an effect, such as 0.05.

    Returns
    -------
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
    return simulation(study, **design).false_positives(test, level)
