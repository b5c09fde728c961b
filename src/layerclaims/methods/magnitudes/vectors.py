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
    """Return the magnitude of each value that the study writes into its templates.

    Parameters
    ----------
    study : A study of values in templates.

    Returns
    -------
    An array of shape (values,). Every other array of the study has its values in this order.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> lc.magnitudes.values(study)[-4:].tolist()
    [300.0, 500.0, 700.0, 1000.0]
    """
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
    """Return the state of each value in each template, up to a rotation of each layer.

    To save space, the fixture gives each layer of each model a basis of its own. Norms, distances
    and angles within a layer are the model's. A cosine or a difference between layers or models
    means nothing, and nor does a single coordinate. For those, keep `vectors` in a study of pairs,
    which are in the model's basis.

    Parameters
    ----------
    model : A model of a study of values in templates, such as a test's `model` argument.
    across_values : Pass False if you will only compare vectors of the same value. A study with
        `keep = "within-value"` allows nothing else.

    Returns
    -------
    An array of shape (layers, values, templates, rank), where rank is the size of the basis.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> lc.magnitudes.states(model).shape
    (13, 26, 5, 130)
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
