"""What a study of templates gives its statistics: the magnitudes, and each model's vectors."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.study import Model, StudyDesign
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.magnitudes import reduction
from layerclaims.methods.magnitudes.kind import Templates
from layerclaims.methods.magnitudes.schema import TemplateRegistration
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.sample import Sample


def registration_of(study: StudyDesign) -> TemplateRegistration:
    """Return a study's registration, and refuse a study of another kind."""
    return study.require(Templates).registration


@memoise
def values(study: StudyDesign) -> Array:
    """Return the magnitude of each value that the study writes into its templates.

    Parameters
    ----------
    study
        A study of values in templates.

    Returns
    -------
    ndarray
        An array of shape (values,). Every other array of the study has its values in this order.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> lc.magnitudes.values(study)[-4:].tolist()
    [300.0, 500.0, 700.0, 1000.0]
    """
    return floats(list(registration_of(study).stimuli.written.values()))


def covariate(study: StudyDesign, name: str) -> Array:
    """Return one of the registration's `analysis.covariates`, of shape (values,)."""
    covariates = registration_of(study).analysis.covariates
    if name not in covariates:
        raise LayerclaimsError(f"{study.path}: {unknown('covariate', name, covariates)}.")
    return floats(covariates[name])


def _require_shared_basis(model: Model) -> None:
    """Refuse a fixture in which each value's vectors have a basis of their own."""
    if registration_of(model.study).stimuli.keep != "all":
        raise LayerclaimsError(
            f'{model.study.path}: this statistic compares values, so it needs keep = "all". Set '
            "that under [stimuli], and extract again."
        )


@memoise
def _unpacked(model: Model) -> Array:
    return reduction.unpack(registration_of(model.study).stimuli, model.arrays())


def states(model: Model, *, across_values: bool = True) -> Array:
    """Return the state of each value in each template, up to a rotation of each layer.

    To save space, the fixture gives each layer of each model a basis of its own. Norms, distances
    and angles within a layer are the model's. A cosine or a difference between layers or models
    means nothing, and nor does a single coordinate. For those, keep `vectors` in a study of pairs,
    which are in the model's basis.

    Parameters
    ----------
    model
        A model of a study of values in templates, such as a test's `model` argument.
    across_values
        Pass False if you will only compare vectors of the same value. A study with `keep =
        "within-value"` allows nothing else.

    Returns
    -------
    ndarray
        An array of shape (layers, values, templates, rank), where rank is the size of the basis.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> lc.magnitudes.states(model).shape
    (13, 26, 5, 130)
    """
    if across_values:
        _require_shared_basis(model)
    return _unpacked(model)


def map_layers(
    model: Model,
    statistic: Callable[[Array], Array],
    *,
    across_values: bool = True,
    without_carrier: int | None = None,
) -> Array:
    """Compute a statistic of the model's `states`, without holding all the layers at once.

    Parameters
    ----------
    statistic : It maps an array of shape (some layers, values, templates, rank) to one of shape
        (some layers, ...), treating each layer by itself.
    across_values : Whether the statistic compares the vectors of different values.
    without_carrier : A template to leave out, counted from 1.
    """
    if across_values:
        _require_shared_basis(model)
    stimuli = registration_of(model.study).stimuli
    _, template_count = stimuli.shape
    if without_carrier not in (None, *range(1, template_count + 1)):
        raise LayerclaimsError(
            f"{model.study.path}: without_carrier is {without_carrier!r}, but the templates are "
            f"numbered from 1 to {template_count}. Give one of those, or leave it out to keep all."
        )
    statistics_by_chunk = []
    for vectors in reduction.unpack_in_chunks(stimuli, model.arrays()):
        if without_carrier is not None:
            vectors = np.delete(vectors, without_carrier - 1, axis=2)
        statistics_by_chunk.append(statistic(vectors))
    return np.concatenate(statistics_by_chunk)


@memoise
def sample(study: StudyDesign, of: Literal["values", "templates"]) -> Sample:
    """Describe the study's values or its templates as a Sample, whose rows an interval resamples.

    Both Samples have the same `path`, which marks them as the same data. Combining an estimate over
    one with an estimate over the other is therefore refused.
    """
    registration = registration_of(study)
    value_count, template_count = registration.stimuli.shape
    return Sample(
        path=(study.name,),
        content=of,
        rows=value_count if of == "values" else template_count,
        resamples=registration.analysis.resamples,
        seed=registration.analysis.seed,
        noun=of,
    )
