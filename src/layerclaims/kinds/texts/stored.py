"""A set's table, its kept vectors, the user's measurements, and an interval for any statistic."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from layerclaims._files import digest
from layerclaims._memo import memoise, read_only
from layerclaims._words import listing
from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence, unknown
from layerclaims.kinds.texts.kind import Texts
from layerclaims.kinds.texts.rows import Rows
from layerclaims.registration.layers import locate
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.sample import Sample
from layerclaims.study import Design, Model

if TYPE_CHECKING:
    from pandas import DataFrame


def rows_of(study: Design, name: str | None) -> Rows:
    kind = study.require(Texts)
    return kind.rows(kind.set_name(name))


def prefix(study: Design, name: str | None) -> str:
    return f"sets/{study.require(Texts).set_name(name)}"


@memoise
def sample_of(study: Design, name: str | None, *, by_word: bool = False) -> Sample:
    """What a set's intervals resample. Sets with the very same groups are paired."""
    kind, analysis, rows = study.require(Texts), study.registration.analysis, rows_of(study, name)
    names, units = (rows.words or [], rows.types) if by_word else (rows.groups, rows.units)
    path, content = (kind.first_tied(kind.set_name(name)),), digest(sorted(set(map(str, names))))
    if units.max() + 1 == len(rows) and not by_word and rows.spec.group is None:
        return Sample(
            path, digest(rows.groups), len(rows), analysis.resamples, analysis.seed, named=True
        )
    return Sample(
        path, content, len(rows), analysis.resamples, analysis.seed, groups=units, named=True
    )


def by_layer(model: Model, key: str, remedy: str = "") -> Array:
    """A stored array with an entry for every layer, which is NaN where the layer was not read."""
    stored, arrays = model.array(key, remedy), model.arrays()
    found = np.full((model.blocks + 1, *stored.shape[1:]), np.nan)
    found[arrays["layers"]] = np.where(arrays.get(f"{key}/undefined", False), np.nan, stored)
    return found


def explained(model: Model, found: Estimate) -> Estimate:
    """A result by layer, with the reason why any layer that was not read is undefined."""
    if len(read := model.arrays()["layers"]) > model.blocks or found.defect:
        return found
    defect = Defect(
        f"stimuli.layers reads only {listing(read)}", "Add this layer, and extract again"
    )
    return replace(found, defect=defect)


def table(study: Design, name: str | None = None) -> "DataFrame":
    """A set's rows, in its file's order. A column of numbers holds numbers, and any other text."""
    return rows_of(study, name).table()


def vectors(model: Model, name: str | None, layer: int | str) -> Array:
    """`states`, in the order of the fixture."""
    key = f"{prefix(model.study, name)}/vectors/{locate(layer, model.blocks)}"
    remedy = "List that layer in the set's `vectors`, and extract again."
    found = model.array(key, remedy)
    found *= model.array(f"{key}/scale", remedy)
    return found


def states(model: Model, name: str | None = None, layer: int | str = -1) -> Array:
    """The vectors of a layer that the set's `vectors` keeps.

    They are in the file's order and the model's own basis, with the precision of float16. The shape
    is (rows, width).
    """
    return read_only(vectors(model, name, layer)[rows_of(model.study, name).file_order])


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
    order, sample = np.argsort(rows_of(study, name).file_order), sample_of(study, name)
    arrays = [np.asarray(each) for each in columns]
    return sample.of_columns(
        statistic, *(a[order] if a.shape[:1] == order.shape else a for a in arrays)
    )
