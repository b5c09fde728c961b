"""V(n) and its exponent, as registered and under other analysis choices."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from layerclaims._memo import memoise
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.stats import dispersion as measures
from layerclaims.stats import resampling
from layerclaims.stats import scaling as fits
from layerclaims.stats.estimate import Array, Estimate, floats, ratio
from layerclaims.studies.magnitudes import archive
from layerclaims.studies.magnitudes.reduction import states, values
from layerclaims.study import Model, Study

MEASURES = ("eucl", "residual", "proj")
ESTIMATORS = {"ols": fits.ols, "theil-sen": fits.theil_sen}


@dataclass(frozen=True)
class Choices:
    """One way to get an exponent. The defaults are the registered way."""

    measure: str = "eucl"  # one of MEASURES, or the variance "on" or "off" the magnitude axis
    estimator: str = "ols"
    outliers: bool | None = None  # whether to apply the rule; by default, as registered
    without_carrier: int | None = None  # counted from 1
    without_values: tuple[float, ...] = ()
    normalised: bool = False  # divide V by the centroid's norm

    def __post_init__(self) -> None:
        object.__setattr__(self, "without_values", tuple(self.without_values))
        for name, allowed in (("measure", (*MEASURES, "on", "off")), ("estimator", ESTIMATORS)):
            if getattr(self, name) not in allowed:
                raise LayerclaimsError(f"{unknown(name, getattr(self, name), allowed)}.")


class Scaling(NamedTuple):
    """By layer: α with its interval, the Theil-Sen α, and the number of points excluded."""

    exponent: Estimate
    theil_sen: Array
    excluded: Array


def _vectors(model: Model, without_carrier: int | None, *, across_values: bool) -> Array:
    found = states(model, across_values=across_values)
    return np.delete(found, without_carrier - 1, axis=2) if without_carrier else found


@memoise
def _axes(model: Model, without_carrier: int | None) -> measures.Axes:
    return measures.axes(_vectors(model, without_carrier, across_values=True))


@memoise
def centroid_norms(model: Model, without_carrier: int | None = None) -> Array:
    vectors = _vectors(model, without_carrier, across_values=False)
    return np.asarray(np.linalg.norm(measures.centroids(vectors), axis=-1))


@memoise
def dispersion(model: Model, measure: str = "eucl", without_carrier: int | None = None) -> Array:
    """V for each layer and value, before any exclusion."""
    if Choices(measure).measure == "eucl":
        return measures.euclidean(_vectors(model, without_carrier, across_values=False))
    if measure == "residual":
        return measures.residual(_vectors(model, without_carrier, across_values=True))
    on, off = _axes(model, without_carrier)
    return floats({"proj": np.sqrt(on), "on": on, "off": off}[measure])


def points(model: Model, choices: Choices) -> Array:
    """The V that goes into a fit, with NaN for each point that is left out."""
    spread = dispersion(model, choices.measure, choices.without_carrier)
    if choices.normalised:
        spread = ratio(spread, centroid_norms(model, choices.without_carrier))
    spread = np.where(np.isin(values(model.study), choices.without_values), np.nan, spread)
    rule = model.study.registration.analysis.outliers
    if rule and (choices.measure in rule.parts if choices.outliers is None else choices.outliers):
        spread[fits.outliers(spread, factor=rule.factor)] = np.nan
    return spread


@memoise
def exponents(model: Model, choices: Choices) -> Array:
    """α by layer, with no interval."""
    if archive.in_use(model) and choices == Choices(choices.measure, choices.estimator):
        field = "alpha" if choices.estimator == "ols" else "alpha_ts"
        return archive.fit(model, choices.measure, field)
    least = model.study.registration.analysis.min_points
    return ESTIMATORS[choices.estimator](
        values(model.study), points(model, choices), min_points=least
    )


@memoise
def scaling(model: Model, measure: str = "eucl") -> Scaling:
    """The registered fit of V ∝ n^α at each layer, for "eucl", "residual" or "proj"."""
    choices, analysis = Choices(measure), model.study.registration.analysis
    robust = exponents(model, replace(choices, estimator="theil-sen"))
    if archive.in_use(model):
        low, high = (archive.fit(model, measure, f"alpha_ci_{end}") for end in ("lo", "hi"))
        archived = Estimate(exponents(model, choices), low, high)
        return Scaling(archived, robust, archive.excluded(model, measure))
    kept, options = points(model, choices), {"min_points", "resamples", "seed"}
    fitted = fits.exponent(values(model.study), kept, **analysis.model_dump(include=options))
    excluded = np.sum(np.isnan(kept) & ~np.isnan(dispersion(model, measure)), axis=-1)
    return Scaling(replace(fitted, draws=None), robust, excluded)


@memoise
def _weights(study: Study) -> Array:
    resamples = study.registration.analysis.resamples
    return resampling.counts(len(values(study)), resamples=resamples, rng=study.rng())


def mean_exponent(model: Model, layers: str = "primary", **choices: Any) -> Estimate:
    """The mean α over a window of layers; the keywords are the fields of `Choices`.

    A least-squares α from states has an interval, which resamples the values and keeps the
    layers together.
    """
    chosen, window = Choices(**choices), model.layers(layers)
    if not window:
        return Estimate(np.nan, note=f"the model has no {layers} layers")
    value = exponents(model, chosen)[window].mean()
    if archive.in_use(model) or chosen.estimator != "ols":
        return Estimate(value)
    least, spread = model.study.registration.analysis.min_points, points(model, chosen)[window]
    draws = fits.weighted_ols(values(model.study), spread, _weights(model.study), min_points=least)
    return Estimate.from_percentiles(value, draws.mean(axis=0))
