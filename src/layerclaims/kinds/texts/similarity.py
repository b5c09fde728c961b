"""Whether two layers, two models, or a layer and a hypothesis represent a set's rows alike."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from layerclaims._memo import memoise
from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence
from layerclaims.kinds.texts.rows import Rows
from layerclaims.kinds.texts.stored import prefix, rows_of, sample_of, vectors
from layerclaims.plots import figures
from layerclaims.plots.displays import Chart
from layerclaims.stats import pairwise
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.estimate import Estimate
from layerclaims.study import Model

RSA_ROWS, FIGURE_ROWS = 2000, 1000


@memoise
def cka(
    model: Model,
    name: str | None,
    layer: int | str,
    other_layer: int | str | None = None,
    other: Model | None = None,
) -> Estimate:
    """Debiased linear CKA of two layers whose `vectors` the set keeps.

    Parameters
    ----------
    model, name, layer : The model, the set, and a position such as 3, -1 or "50%".
    other_layer : The position to compare with. By default it is the same.
    other : The model that has that layer, such as ``model.baseline``. By default it is the same.

    Returns
    -------
    One number, from the unbiased HSIC of Song et al. (2012), which leaves out each row's pairing
    with itself and here also with its own group. It is undefined with fewer than four groups.
    """
    second = vectors(other or model, name, layer if other_layer is None else other_layer)
    units = rows_of(model.study, name).units
    found = sample_of(model.study, name).of_terms(
        pairwise.cka(vectors(model, name, layer), second, units)
    )
    note = (
        "pairs of rows from one group or text are left out" if units.max() + 1 < len(units) else ""
    )
    return replace(found, note=note)


def _kernels(model: Model, name: str | None, some: Array, units: Array) -> tuple[list[int], Array]:
    """The kept layers, and each one's U-centred kernel as a row of unit length."""
    arrays, start = model.arrays(), f"{prefix(model.study, name)}/vectors"
    if not (layers := [n for n in range(model.blocks + 1) if f"{start}/{n}" in arrays]):
        raise MissingEvidence(f'{model.label} has no vectors. Set vectors = "all", and extract.')
    found = np.full((len(layers), len(some) ** 2), np.nan, np.float32)
    for place, layer in enumerate(layers):
        if not pairwise.is_constant(x := vectors(model, name, layer)[some]):
            x -= x.mean(axis=0)
            kernel = pairwise.u_centred(x @ x.T, units).ravel()
            found[place] = ratio(kernel, np.linalg.norm(kernel))
    return layers, found


def cka_figure(model: Model, name: str | None = None, other: Model | None = None) -> Chart:
    """`cka` of every kept layer with every other, or with those of an `other` model."""
    rows, other = rows_of(model.study, name), other or model
    if len(some := pairwise.first_rows(rows.units, FIGURE_ROWS)) < 4:
        raise MissingEvidence(f"The figure needs four groups within {FIGURE_ROWS:,} rows.")
    (ours, first), (theirs, second) = (
        _kernels(m, name, some, rows.units[some]) for m in (model, other)
    )
    sides = (f"Layer of {model.label}", ours), (f"Layer of {other.label}", theirs)
    figure = figures.heatmap(first @ second.T, *sides, "Debiased linear CKA")
    taken = f"{len(some):,} of the {len(rows):,}" if len(some) < len(rows) else f"all {len(rows):,}"
    return Chart(figure, f"How alike two layers represent {taken} rows. A constant layer is blank.")


def _of_column(values: Sequence[Any], period: float | None, column: str) -> Array:
    if isinstance(values[0], str):
        if period:
            raise LayerclaimsError(f"A period needs numbers, and the column {column} has words.")
        return floats(np.array(values)[:, None] != np.array(values))
    gaps = np.abs(floats(values)[:, None] - floats(values))
    return floats(np.minimum(gaps % period, -gaps % period) if period else gaps)


def _of_matrix(rows: Rows, some: Array, matrix: Any, column: str | None) -> Array:
    places: Any = np.argsort(rows.file_order)[some]
    count = len(rows)
    if column:
        values = rows.column("against", column)
        names = list(matrix.index) if hasattr(matrix, "loc") else sorted(set(values))
        if absent := set(values) - set(names):
            raise LayerclaimsError(
                f"The distances lack {min(absent)!r:.60}. Add it to their index."
            )
        matrix = matrix.loc[names, names] if hasattr(matrix, "loc") else matrix
        places, count = [names.index(values[row]) for row in some], len(names)
    found = floats(matrix)
    if found.shape != (count, count) or not np.allclose(found, found.T):
        raise LayerclaimsError(
            f"The distances have the shape {found.shape}. They must be symmetric, without NaN, "
            f"and of the shape ({count}, {count})."
        )
    return floats(found[np.ix_(places, places)])


def rsa(
    model: Model,
    name: str | None,
    layer: int | str,
    against: str | None = None,
    *,
    period: float | None = None,
    distances: Any = None,
) -> Estimate:
    """Spearman's ρ between the cosine distances of a set's rows and the distances you expect.

    Parameters
    ----------
    model, name, layer : The model, the set, and a layer whose `vectors` the set keeps.
    against : A column. Two numbers are as far apart as their difference, and two words 0 or 1.
    period : Puts the column's numbers on a circle, as 7 does for weekdays.
    distances : A symmetric matrix over the rows, in the file's order. With `against` it is over
        that column's sorted values, or is a DataFrame that has them as its index and columns.

    Returns
    -------
    One number, over every two rows. Of over 2,000 rows, that many are used.
    """
    rows = rows_of(model.study, name)
    if len(some := pairwise.first_rows(rows.units, RSA_ROWS)) < 4:
        return Estimate.undefined(
            Defect(f"no four rows are in groups of up to {RSA_ROWS:,}", "Add some")
        )
    if distances is not None and period is None:
        expected = _of_matrix(rows, some, distances, against)
    elif against and distances is None:
        values = rows.labels("against", against)
        expected = _of_column([values[row] for row in some], period, against)
    else:
        raise LayerclaimsError("rsa needs a column, perhaps with a period; or distances, without.")
    terms = pairwise.rsa(vectors(model, name, layer)[some], expected, rows.units[some])
    found = sample_of(model.study, name).of_terms(terms.among(some, len(rows)))
    note = f"from {len(some):,} of the {len(rows):,} rows" if len(some) < len(rows) else ""
    return replace(found, note=note)
