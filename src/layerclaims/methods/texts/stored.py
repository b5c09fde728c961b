"""Give a study's tests a set's rows, its vectors and the user's measurements.

With these and `resample`, a user can write a statistic of their own. Wherever a function takes the
`name` of a set, None stands for a study's only set.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from layerclaims._memo import read_only
from layerclaims.claims.evidence import kept_vectors
from layerclaims.claims.study import Model, StudyDesign
from layerclaims.datasets.texts import TextRows
from layerclaims.errors import LayerclaimsError, MissingEvidence, unknown
from layerclaims.methods.texts.kind import Texts
from layerclaims.models.layers import locate
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.sample import Sample
from layerclaims.stats.units import Units

if TYPE_CHECKING:
    from pandas import DataFrame


def rows_of(study: StudyDesign, name: str | None) -> TextRows:
    """Return a set's rows, as read from its file or its corpus."""
    kind = study.require(Texts)
    return kind.rows(kind.set_name(name))


def set_key_prefix(study: StudyDesign, name: str | None) -> str:
    """Return what the keys of a set's arrays start with, in a fixture."""
    return f"sets/{study.require(Texts).set_name(name)}"


def sample_of(study: StudyDesign, name: str | None, units: Units) -> Sample:
    """Describe how to resample some units of a set, with the study's seed and resamples."""
    kind, analysis = study.require(Texts), study.registration.analysis
    path = kind.sample_path(kind.set_name(name))
    return units.sample(path, analysis.resamples, analysis.seed)


def table(study: StudyDesign, name: str | None = None) -> "DataFrame":
    """Return a set's rows as a DataFrame.

    Parameters
    ----------
    study
        A study of texts.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.

    Returns
    -------
    DataFrame
        One row for each of the file's, in the file's order. A column of numbers holds numbers, and
        any other column holds text.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> rows = lc.texts.table(study)
    >>> len(rows), list(rows.columns)
    (48, ['sentence', 'month', 'number', 'tense'])
    """
    return rows_of(study, name).table()


def vectors_in_fixture_order(model: Model, name: str | None, layer: int | str) -> Array:
    """Return a set's vectors at one layer, with shape (rows, width), in the fixture's order."""
    key = f"{set_key_prefix(model.study, name)}/vectors/{locate(layer, model.blocks)}"
    remedy = "List that layer in the set's `vectors`, and extract again."
    return kept_vectors.restored(key, model.array(key, remedy), model.arrays())


def states(model: Model, name: str | None = None, layer: int | str = -1) -> Array:
    """Return each row's vector at one layer.

    The vectors are in the model's own basis, and have the precision of float16.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    layer
        A layer that the set's `vectors` lists, as a number or a depth such as "50%".

    Returns
    -------
    ndarray
        A read-only array of shape (rows, width), in the file's order.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> model = study.model("openai-community/gpt2")
    >>> lc.texts.states(model, layer="50%").shape
    (48, 768)
    """
    fixture_vectors = vectors_in_fixture_order(model, name, layer)
    file_order = np.argsort(rows_of(model.study, name).order)
    return read_only(fixture_vectors[file_order])


def measurement(model: Model, name: str, array: str = "result") -> Array:
    """Return what a function of your own computed during extraction.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The measurement's key in the registration's `stimuli.measurements`.
    array
        If the function returned a dict of arrays, the key of the one to return.

    Returns
    -------
    ndarray
        The array as the function returned it, but read-only.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> model = study.model("openai-community/gpt2")
    >>> lc.texts.measurement(model, "norms").shape  # examples/measure.py gives each row's norm
    (48,)
    """
    measurements = model.study.require(Texts).registration.stimuli.measurements
    if name not in measurements:
        raise LayerclaimsError(f"{model.study.path}: {unknown('measurement', name, measurements)}.")

    key_prefix = f"measurements/{name}/"
    results = {}
    for key, stored_array in model.arrays().items():
        if key.startswith(key_prefix):
            results[key.removeprefix(key_prefix)] = stored_array
    if not results:
        raise MissingEvidence(f"{model.label} is not among the `models` of the measurement {name}.")
    if array not in results:
        raise LayerclaimsError(f"The measurement {name}: {unknown('array', array, results)}.")
    return read_only(np.asarray(results[array][0]))  # `Measurer.run` added the first axis.


def resample(
    study: StudyDesign, name: str | None, statistic: Callable[..., ArrayLike], *columns: ArrayLike
) -> Estimate:
    """Give any statistic of a set an interval, by resampling its rows or their groups.

    Parameters
    ----------
    study
        A study of texts.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    statistic
        A function that takes one array for each of `columns`, and returns a number or an array.
    columns
        Arrays with the set's rows along their first axis, in the file's order.

    Returns
    -------
    Estimate
        An Estimate of the statistic's shape. It is paired with every other estimate of this set,
        for any model, so a difference between two of them has a valid interval.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> model = study.model("openai-community/gpt2")
    >>> norms = lc.texts.measurement(model, "norms")
    >>> mean_norm = lc.texts.resample(study, "sentences", lambda x: x.mean(), norms)
    >>> bool(mean_norm.low < norms.mean() < mean_norm.high)
    True
    """
    # Every estimate of a set resamples its rows in the fixture's order, so that they all pair up.
    rows = rows_of(study, name)
    ordered_columns = []
    for column in columns:
        array = np.asarray(column)
        has_a_row_each = array.shape[:1] == (len(rows),)  # If not, `of_columns` refuses it.
        ordered_columns.append(array[rows.order] if has_a_row_each else array)
    sample = sample_of(study, name, rows.units.take(rows.order))
    return sample.of_columns(statistic, *ordered_columns)
