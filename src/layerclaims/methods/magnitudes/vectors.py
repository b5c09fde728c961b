"""What a study of templates gives its statistics: the magnitudes, and each model's vectors."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Design, Model
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.magnitudes import reduction
from layerclaims.methods.magnitudes.kind import Templates
from layerclaims.methods.magnitudes.schema import TemplateRegistration
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.sample import Sample


def registered(study: Design) -> TemplateRegistration:
    return study.require(Templates).registration


@memoise
def values(study: Design) -> Array:
    """The magnitude of each value."""
    return floats(list(registered(study).stimuli.written.values()))


def covariate(study: Design, name: str) -> Array:
    covariates = registered(study).analysis.covariates
    if name not in covariates:
        raise LayerclaimsError(f"{study.path}: {unknown('covariate', name, covariates)}.")
    return floats(covariates[name])


def _check(model: Model, across_values: bool) -> None:
    if across_values and registered(model.study).stimuli.keep != "all":
        raise LayerclaimsError(
            f'{model.study.path}: this statistic compares values, so it needs keep = "all".'
        )


@memoise
def _unpacked(model: Model) -> Array:
    return reduction.unpack(registered(model.study).stimuli, model.arrays())


def states(model: Model, *, across_values: bool = True) -> Array:
    """The model's vectors up to a rotation of each layer.

    Each layer of each model has a basis of its own. Norms, distances and angles within a layer are
    the model's. A cosine or a difference between layers or models means nothing, and nor does one
    coordinate. For those, keep `vectors` in a study of pairs, which are in the model's basis.
    `across_values` is False if only the vectors of one value will be compared. The shape is
    (layers, values, templates, rank).
    """
    _check(model, across_values)
    return _unpacked(model)


def by_layer(
    model: Model, statistic: Callable[[Array], Array], *, across_values: bool = True
) -> Array:
    """A statistic of `states` that keeps the layers' axis, without holding them all at once."""
    _check(model, across_values)
    pieces = reduction.pieces(registered(model.study).stimuli, model.arrays())
    return np.concatenate([statistic(piece) for piece in pieces])


@memoise
def sample(study: Design, of: Literal["values", "templates"]) -> Sample:
    """The values or the templates, as what an interval resamples.

    Both name the same data, so an estimate over one is never combined with one over the other.
    """
    spec, analysis = registered(study).stimuli, study.registration.analysis
    rows = len(getattr(spec, of))
    return Sample((study.name,), of, rows, analysis.resamples, analysis.seed, of)
