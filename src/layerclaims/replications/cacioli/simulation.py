"""Simulated studies whose true exponent is known, for `calibration`.

The states of one value scatter over the templates as independent normal vectors, whose standard
deviation is n^α. The scatter at one layer carries into the next, as it does in a residual stream.
A distance V is proportional to that standard deviation, so one simulation at α = 0 serves every α.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Study
from layerclaims.methods.magnitudes.vectors import registration_of, values
from layerclaims.stats import dispersion, resampling, scaling
from layerclaims.stats.arrays import Array, floats

# The resamples or shuffles within one simulation. Only the paper's interval takes the registered
# number instead.
RESAMPLES = 999
_SIMULATIONS_PER_BATCH = 100


class SpreadSimulationSizes(TypedDict):
    """The sizes of a simulation, as a claim gives them in `settings.design`."""

    simulations: int
    layers: int
    width: int
    layer_correlation: float


@dataclass(frozen=True)
class SpreadSimulation:
    """Many independent simulations of one model in a study of values in templates.

    Attributes
    ----------
    study : It gives the magnitudes, the number of templates and the seed.
    count : The number of simulations.
    layer_count, width : The size of the simulated model.
    layer_correlation : The correlation between one layer's noise and the next's.
    """

    study: Study
    count: int
    layer_count: int
    width: int
    layer_correlation: float

    @property
    def magnitudes(self) -> Array:
        """The magnitude n of each value, of shape (values,)."""
        return values(self.study)

    @property
    def min_points(self) -> int:
        """The fewest values from which the study fits an exponent."""
        return registration_of(self.study).analysis.min_points

    @cached_property
    def orders(self) -> Array:
        """The values in their true order, and then in shuffled ones: (1 + RESAMPLES, values)."""
        value_count = len(self.magnitudes)
        return resampling.permutations(value_count, resamples=RESAMPLES, rng=self.study.rng())

    def spreads(self, measure: str, exponent: float = 0) -> Array:
        """Return V with this true exponent, of shape (simulations, layers, values)."""
        return floats(self._spreads_without_effect[measure] * self.magnitudes**exponent)

    def mean_spreads(self, measure: str, exponent: float = 0) -> Array:
        """Take the geometric mean of V over the layers, of shape (simulations, values).

        The exponent of this mean is the mean of the layers' exponents.
        """
        return floats(np.exp(np.log(self.spreads(measure, exponent)).mean(axis=1)))

    def exponents(self, measure: str, exponent: float = 0) -> Array:
        """Fit α to the `spreads` by least squares, of shape (simulations, layers)."""
        spreads = self.spreads(measure, exponent)
        return scaling.ols(self.magnitudes, spreads, min_points=self.min_points)

    @cached_property
    def _spreads_without_effect(self) -> dict[str, Array]:
        """V at α = 0 by the name of its measure. The first coordinate is the magnitude axis."""
        rng = self.study.rng()
        value_count, template_count = registration_of(self.study).stimuli.shape
        shape = (self.count, value_count, template_count, self.width)
        new_noise_scale = np.sqrt(1 - self.layer_correlation**2)  # This keeps the variance at 1.

        states = rng.standard_normal(shape)
        layers_by_measure = defaultdict(list)
        for _ in range(self.layer_count):
            variances = states.var(axis=-2, ddof=1)  # (simulations, values, width)
            on_axis = variances[..., 0].copy()
            layers_by_measure["eucl"].append(dispersion.euclidean(states))
            layers_by_measure["proj"].append(np.sqrt(on_axis))
            layers_by_measure["on"].append(on_axis)
            layers_by_measure["off"].append(variances[..., 1:].sum(axis=-1))
            states *= self.layer_correlation
            states += new_noise_scale * rng.standard_normal(shape)
        return {name: np.stack(layers, axis=1) for name, layers in layers_by_measure.items()}


@memoise
def simulate(
    study: Study, simulations: int, layers: int, width: int, layer_correlation: float
) -> SpreadSimulation:
    """Return the simulation of these sizes, which all the claims that ask for them share."""
    return SpreadSimulation(study, simulations, layers, width, layer_correlation)


def in_batches(by_simulation: Array) -> list[Array]:
    """Split an array along its first axis of simulations, so that resampling it fits in memory."""
    batch_count = math.ceil(len(by_simulation) / _SIMULATIONS_PER_BATCH)
    return np.array_split(by_simulation, batch_count)
