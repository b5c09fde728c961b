"""A set's table, its kept vectors, the user's measurements, and an interval for any statistic."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from layerclaims._memo import read_only
from layerclaims.claims.evidence import kept_vectors
from layerclaims.claims.study import Design, Model
from layerclaims.datasets.texts import Rows
from layerclaims.errors import LayerclaimsError, MissingEvidence, unknown
from layerclaims.methods.texts.kind import Texts
from layerclaims.models.layers import locate
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.sample import Sample
from layerclaims.stats.units import Units

if TYPE_CHECKING:
    from pandas import DataFrame


def rows_of(study: Design, name: str | None) -> Rows:
    kind = study.require(Texts)
    return kind.rows(kind.set_name(name))


def prefix(study: Design, name: str | None) -> str:
    return f"sets/{study.require(Texts).set_name(name)}"


def sample_of(study: Design, name: str | None, units: Units) -> Sample:
    """What the intervals of a set's units resample."""
    kind, analysis = study.require(Texts), study.registration.analysis
    return units.sample(kind.sample_path(kind.set_name(name)), analysis.resamples, analysis.seed)


def table(study: Design, name: str | None = None) -> "DataFrame":
    """A set's rows, in its file's order. A column of numbers holds numbers, and any other text."""
    return rows_of(study, name).table()


def vectors(model: Model, name: str | None, layer: int | str) -> Array:
    """`states`, in the order of the fixture."""
    key = f"{prefix(model.study, name)}/vectors/{locate(layer, model.blocks)}"
    remedy = "List that layer in the set's `vectors`, and extract again."
    return kept_vectors.restored(key, model.array(key, remedy), model.arrays())


def states(model: Model, name: str | None = None, layer: int | str = -1) -> Array:
    """The vectors of a layer that the set's `vectors` keeps.

    They are in the file's order and the model's own basis, with the precision of float16. The shape
    is (rows, width).
    """
    return read_only(vectors(model, name, layer)[np.argsort(rows_of(model.study, name).order)])


def measurement(model: Model, name: str, array: str = "result") -> Array:
    """What a registered measurement returned; or if that was a dict, its entry `array`."""
    known = model.study.require(Texts).registration.stimuli.measurements
    start = f"measurements/{name}/"
    if name not in known:
        raise LayerclaimsError(f"{model.study.path}: {unknown('measurement', name, known)}.")
    found = {k.removeprefix(start): v for k, v in model.arrays().items() if k.startswith(start)}
    if not found:
        raise MissingEvidence(f"{model.label} is not among the `models` of the measurement {name}.")
    if array not in found:
        raise LayerclaimsError(f"The measurement {name}: {unknown('array', array, found)}.")
    return read_only(np.asarray(found[array][0]))


def resample(
    study: Design, name: str | None, statistic: Callable[..., ArrayLike], *columns: ArrayLike
) -> Estimate:
    """Give any statistic of a set an interval that resamples its rows, or their groups.

    `statistic` takes one array for each column, and gives a number or an array. `columns` are
    arrays with the set's rows along their first axis, in the file's order. It gives the statistic,
    paired with every other estimate of the set, of this model or another.
    """
    rows, arrays = rows_of(study, name), map(np.asarray, columns)
    own = (each[rows.order] if each.shape[:1] == (len(rows),) else each for each in arrays)
    return sample_of(study, name, rows.units.take(rows.order)).of_columns(statistic, *own)
