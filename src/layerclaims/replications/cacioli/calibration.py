"""How the study's intervals and tests behave on simulated states whose truth is known.

Each value's carriers scatter as independent normal vectors, whose standard deviation is n^α.
The scatter at one layer carries into the next, as it does in a residual stream. V is linear in
that standard deviation, so one simulation at α = 0 serves every α.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypedDict

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts.conditions import Measurement, meets
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.methods.magnitudes.controls import depth_trend
from layerclaims.methods.magnitudes.vectors import covariate, registered, sample, values
from layerclaims.replications.cacioli import analyses, methods
from layerclaims.stats import correlation, dispersion, resampling, scaling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate

_CHUNK = 100
_RESAMPLES = 999  # within each simulation, for all but the registered interval


class SimulationDesign(TypedDict):
    """The sizes of a simulation, as a claim gives them in `settings.design`."""

    simulations: int
    layers: int
    width: int
    layer_correlation: float


@dataclass(frozen=True)
class Simulation:
    study: Study
    simulations: int
    layers: int
    width: int
    layer_correlation: float

    @cached_property
    def n(self) -> Array:
        return values(self.study)

    @property
    def _least(self) -> int:
        return registered(self.study).analysis.min_points

    @cached_property
    def _spreads(self) -> dict[str, Array]:
        """V of shape (simulations, layers, values). The first coordinate is the magnitude axis."""
        rng, found = self.study.rng(), []
        size = (self.simulations, *registered(self.study).stimuli.shape, self.width)
        vectors = rng.standard_normal(size)
        for _ in range(self.layers):
            variances = vectors.var(axis=-2, ddof=1)
            found.append(
                (dispersion.euclidean(vectors), variances[..., 0], variances[..., 1:].sum(-1))
            )
            vectors *= self.layer_correlation
            vectors += np.sqrt(1 - self.layer_correlation**2) * rng.standard_normal(size)
        eucl, on, off = np.moveaxis(np.array(found), 0, 2)
        return {"eucl": eucl, "proj": np.sqrt(on), "on": on, "off": off}

    def spread(self, measure: str, exponent: float = 0) -> Array:
        return floats(self._spreads[measure] * self.n**exponent)

    def alphas(self, measure: str, exponent: float = 0) -> Array:
        return scaling.ols(self.n, self.spread(measure, exponent), min_points=self._least)

    def _interval(self, measure: str) -> Estimate:
        options = registered(self.study).analysis.model_dump(include={"resamples", "seed"})
        pieces = (
            methods.exponent(self.n, rows, min_points=self._least, **options)
            for rows in self._chunks(self.spread(measure)[:, 0])
        )
        return Estimate(*np.hstack([[each.value, each.low, each.high] for each in pieces]))

    @cached_property
    def _intervals(self) -> dict[str, Estimate]:
        return {measure: self._interval(measure) for measure in ("eucl", "proj")}

    def interval(self, measure: str, exponent: float = 0) -> Estimate:
        """The registered interval at one layer. A planted α adds itself to every resample's."""
        found = self._intervals[measure]
        return Estimate(found.value + exponent, found.low + exponent, found.high + exponent)

    def _chunks(self, data: Array) -> list[Array]:
        return np.array_split(data, -(-len(data) // _CHUNK))

    @cached_property
    def orders(self) -> Array:
        return resampling.permutations(len(self.n), resamples=_RESAMPLES, rng=self.study.rng())

    def permutation_p(self, spread: Array) -> Array:
        """Nothing is excluded here, so a contrast of α over layers is the α of one combined V."""
        slopes = scaling.permuted_ols(self.n, spread, self.orders, min_points=self._least)
        return floats(resampling.permutation_test(slopes).pvalue)

    def together(self, measure: str, exponent: float = 0) -> Array:
        """The geometric mean of V over layers, whose α is the mean α."""
        return floats(np.exp(np.log(self.spread(measure, exponent)).mean(axis=1)))

    def _mean_interval(self) -> Estimate:
        return replace(sample(self.study, "values"), resamples=_RESAMPLES).estimate(
            lambda w: scaling.weighted_ols(self.n, self.together("eucl"), w, min_points=self._least)
        )

    def _carrier_interval(self, carriers: int) -> Estimate:
        rng = self.study.rng()
        vectors = rng.standard_normal((self.simulations // 4, len(self.n), carriers, self.width))
        drawn = replace(
            sample(self.study, "templates"), rows=carriers, resamples=_RESAMPLES // 2, widened=False
        )
        fit = partial(analyses.carrier_exponents, self.n, min_points=self._least)
        return drawn.estimate(lambda weights: np.stack([fit(v, weights) for v in vectors]))

    def _frequency(self) -> Estimate:
        return correlation.spearman(covariate(self.study, "frequency"), self.spread("eucl")[:, 0])

    def coverage(self, interval: str, carriers: int = 0) -> Estimate:
        """The share of 95% intervals that hold the truth, which is zero."""
        intervals: dict[str, Callable[[], Estimate]] = {
            "eucl": lambda: self.interval("eucl"),
            "proj": lambda: self.interval("proj"),
            "mean": self._mean_interval,
            "spearman": self._frequency,
            "carriers": lambda: self._carrier_interval(carriers),
        }
        return resampling.coverage(intervals[interval](), 0)

    def _partial_p(self) -> Array:
        # V falls with magnitude here, and frequency has no effect of its own.
        x, fixed = covariate(self.study, "frequency"), self.n[None]
        chunks = self._chunks(self.spread("eucl", -0.04))
        rhos = np.vstack(
            [analyses.permuted_partial(x, rows, fixed, self.orders) for rows in chunks]
        )
        return floats(resampling.permutation_test(rhos).pvalue)

    def false_positives(self, test: str, level: float) -> Estimate:
        """The share of simulations with no true effect in which a test finds one."""
        alphas = self.alphas("eucl")
        others = [np.roll(alphas, shift, axis=0) for shift in (1, 2)]  # independent models

        if test == "majority":  # a rule with no level
            return resampling.proportion(np.mean(alphas > 0, axis=-1) > 0.5)
        pvalues: dict[str, Callable[[], Array]] = {
            "depth": lambda: correlation.spearman(np.arange(self.layers), alphas).pvalue,
            "axis": lambda: methods.signed_rank_p(self.alphas("on") - self.alphas("off")),
            "baseline": lambda: methods.signed_rank_p(alphas - others[0]),
            "signs": lambda: analyses.sign_test(np.hstack([alphas, *others])).pvalue,
            "frequency": lambda: self._frequency().pvalue,
            "permutation": lambda: self.permutation_p(self.together("eucl")),
            "permuted axis": lambda: self.permutation_p(self.together("on") / self.together("off")),
            "permuted depth": lambda: self.permutation_p(
                np.exp(depth_trend(np.log(self.spread("eucl"))))
            ),
            "partial": self._partial_p,
        }
        return resampling.proportion(pvalues[test]() < level)

    def power(self, rule: str, measure: str, exponent: float, level: float) -> Estimate:
        """The share of simulations in which a planted exponent is detected.

        `rule` is "interval", "permutation", or the id of a claim whose criterion must hold at
        more than half of the layers.
        """
        if rule == "interval":
            found = self.interval(measure, exponent)
            return resampling.proportion(found.low > 0 if exponent > 0 else found.high < 0)
        if rule == "permutation":
            return resampling.proportion(
                self.permutation_p(self.together(measure, exponent)) < level
            )
        criterion = self.study.registration.claims[rule].criterion
        alphas = self.alphas(measure, exponent).tolist()
        met = [[meets(criterion, Measurement(alpha)) for alpha in row] for row in alphas]
        return resampling.proportion(np.mean(np.array(met) == Verdict.SUPPORTED, axis=-1) > 0.5)


@memoise
def simulation(
    study: Study, simulations: int, layers: int, width: int, layer_correlation: float
) -> Simulation:
    """The simulation of this design, made once for all the claims that share it."""
    return Simulation(study, simulations, layers, width, layer_correlation)


def coverage(study: Study, design: SimulationDesign, interval: str, carriers: int = 0) -> Estimate:
    """Simulate states with a known exponent, and count how often a 95% interval holds it.

    Parameters
    ----------
    study : A study of values in templates.
    design : The sizes of the simulation: the number of `simulations`, the `layers` and the `width`
        of the simulated states, and the `layer_correlation` between one layer's noise and the
        next's.
    interval : The interval to check. "eucl" and "proj" are the paper's interval of α at one layer,
        "mean" is that of the mean α over layers, "spearman" is that of the correlation with
        frequency, and "carriers" is that of `over_carriers`.
    carriers : The number of templates to simulate for the interval "carriers".

    Returns
    -------
    An Estimate of the share of simulations, with Clopper and Pearson's exact interval.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> from layerclaims.replications import cacioli
    >>> design = {"simulations": 100, "layers": 16, "width": 8, "layer_correlation": 0.97}
    >>> print(f"{cacioli.coverage(study, design, 'mean'):.2f}")
    0.95
    """
    return simulation(study, **design).coverage(interval, carriers)


def false_positives(study: Study, design: SimulationDesign, test: str, level: float) -> Estimate:
    """Simulate states with no true effect, and count how often a test finds one.

    Parameters
    ----------
    study : A study of values in templates.
    design : The sizes of the simulation: the number of `simulations`, the `layers` and the `width`
        of the simulated states, and the `layer_correlation` between one layer's noise and the
        next's.
    test : The paper's tests are "depth", "axis", "baseline", "signs" and "frequency". Its rule that
        α is positive at most layers is "majority", which has no `level`. The permutation tests are
        "permutation", "permuted axis", "permuted depth" and "partial".
    level : The p-value below which a test finds an effect, such as 0.05.

    Returns
    -------
    An Estimate of the share of simulations, with Clopper and Pearson's exact interval.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> from layerclaims.replications import cacioli
    >>> design = {"simulations": 100, "layers": 16, "width": 8, "layer_correlation": 0.97}
    >>> print(f"{cacioli.false_positives(study, design, 'axis', level=0.05):.1f}")
    0.8
    """
    return simulation(study, **design).false_positives(test, level)


def power(
    study: Study, design: SimulationDesign, rule: str, measure: str, exponent: float, level: float
) -> Estimate:
    """Simulate states with a planted exponent, and count how often a rule detects it.

    Parameters
    ----------
    study : A study of values in templates.
    design : The sizes of the simulation: the number of `simulations`, the `layers` and the `width`
        of the simulated states, and the `layer_correlation` between one layer's noise and the
        next's.
    rule : "interval" asks that the paper's interval at one layer excludes zero on the side of
        `exponent`. "permutation" asks for a permutation p below `level`. Anything else is the id of
        a claim, whose criterion must hold at more than half of the layers.
    measure : How V is measured: "eucl" or "proj".
    exponent : The true α.
    level : The p-value below which a test finds an effect, such as 0.05.

    Returns
    -------
    An Estimate of the share of simulations, with Clopper and Pearson's exact interval.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> from layerclaims.replications import cacioli
    >>> design = {"simulations": 100, "layers": 16, "width": 8, "layer_correlation": 0.97}
    >>> print(f"{cacioli.power(study, design, 'permutation', 'eucl', 0.1, level=0.05):.1f}")
    1.0
    """
    return simulation(study, **design).power(rule, measure, exponent, level)
