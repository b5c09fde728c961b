"""What a study of templates gives its statistics: the magnitudes, and each model's vectors."""

from layerclaims._memo import memoise
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.kinds.templates import reduction
from layerclaims.kinds.templates.kind import Templates
from layerclaims.kinds.templates.schema import TemplateRegistration
from layerclaims.stats.arrays import Array, floats
from layerclaims.study import Design, Model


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


@memoise
def _unpacked(model: Model) -> Array:
    return reduction.unpack(registered(model.study).stimuli, model.arrays())


def states(model: Model, *, across_values: bool = True) -> Array:
    """The model's vectors up to a rotation of each layer: (layers, values, templates, rank).

    Pass `across_values=False` for a statistic that compares only the vectors of one value.
    """
    if across_values and registered(model.study).stimuli.keep != "all":
        raise LayerclaimsError(
            f'{model.study.path}: this statistic compares values, so it needs keep = "all".'
        )
    return _unpacked(model)
