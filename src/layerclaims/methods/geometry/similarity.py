"""Whether two layers, two models, or a layer and a hypothesis represent a set's rows alike."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from pandas import DataFrame

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.datasets.texts import TextRows
from layerclaims.errors import LayerclaimsError, MissingEvidence
from layerclaims.methods.geometry.geometry import MAX_CKA_MATRIX_ROWS, distance_matrix
from layerclaims.methods.geometry.in_study import geometry
from layerclaims.methods.texts.stored import rows_of
from layerclaims.models.layers import locate
from layerclaims.plotting import figures
from layerclaims.plotting.displays import Chart
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate


@memoise
def cka(
    model: Model,
    name: str | None,
    layer: int | str,
    other_layer: int | str | None = None,
    other: Model | None = None,
) -> Estimate:
    """Measure how alike two layers represent a set's rows, by debiased linear CKA.

    Centred kernel alignment is 1 for two layers that differ only by a rotation and a scale, and
    near 0 for unrelated ones. It is computed from the unbiased HSIC of Song et al. (2012), which
    leaves out each row's pairing with itself, and here also with its own group. The set's `vectors`
    must list both layers.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    layer
        A layer's number, where 0 is the embeddings and -1 the last, or a depth such as "50%".
    other_layer
        The layer to compare with. By default `layer` is looked up in `other` too, so that -1 or
        "50%" may be layers of different numbers in two models of different depths.
    other
        The model that has `other_layer`, such as `model.baseline`. By default it is `model`.

    Returns
    -------
    Estimate
        An Estimate of one number. It is undefined with fewer than four groups.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> model = study.model("openai-community/gpt2")
    >>> student = study.model("distilbert/distilgpt2")
    >>> print(f"{lc.texts.cka(model, 'sentences', '50%', other=student):.1f}")
    1.0
    """
    other = other or model
    if other_layer is None:
        other_layer = layer
    layer_number = locate(layer, model.blocks)
    other_number = locate(other_layer, other.blocks)
    return geometry(model, name).cka(layer_number, other_number, geometry(other, name).states)


def cka_figure(model: Model, name: str | None = None, other: Model | None = None) -> Chart:
    """Draw a heat map of the `cka` between every two layers that a set's `vectors` lists.

    At most 1,000 rows are used.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    other
        A second model, whose layers run across the map. By default `model` is compared with itself.

    Returns
    -------
    Chart
        A Chart, which an `exhibit` can return.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> model = study.model("openai-community/gpt2")
    >>> print(lc.texts.cka_figure(model).caption)
    How alike two layers represent all 48 rows. A constant layer is blank.
    """
    other = other or model
    row_axis = _axis_of_layers(model, name)
    column_axis = _axis_of_layers(other, name)
    matrix = geometry(model, name).cka_matrix(geometry(other, name).states)
    figure = figures.similarity_heatmap(matrix, row_axis, column_axis, "Debiased linear CKA")

    row_count = len(rows_of(model.study, name))
    rows_used = f"all {row_count:,} rows"
    if row_count > MAX_CKA_MATRIX_ROWS:
        rows_used = f"up to {MAX_CKA_MATRIX_ROWS:,} of the {row_count:,} rows"
    return Chart(figure, f"How alike two layers represent {rows_used}. A constant layer is blank.")


def _axis_of_layers(model: Model, name: str | None) -> tuple[str, Sequence[int]]:
    """Give a heat map's axis its title and its ticks, which are the layers that have vectors."""
    layers = geometry(model, name).states.layers
    if not layers:
        raise MissingEvidence(f'{model.label} has no vectors. Set vectors = "all", and extract.')
    return f"Layer of {model.label}", layers


def rsa(
    model: Model,
    name: str | None,
    layer: int | str,
    against: str | None = None,
    *,
    period: float | None = None,
    distances: ArrayLike | DataFrame | None = None,
) -> Estimate:
    """Correlate the distances between a set's states with the distances that you expect.

    This is representational similarity analysis: Spearman's ρ, over every two rows, between their
    cosine distance and their expected distance. At most 2,000 rows are used.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    layer
        A layer that the set's `vectors` lists, as a number or a depth such as "50%".
    against
        The column that gives the expected distances. Two numbers are as far apart as their
        difference. Two words are 0 apart if they are the same, and otherwise 1.
    period
        Puts the column's numbers on a circle of this length, as 7 does for weekdays. It cannot be
        combined with `distances`.
    distances
        A symmetric matrix of expected distances over the rows, in the file's order. With `against`,
        it is over that column's sorted values instead, or is a DataFrame that has those values as
        its index and columns.

    Returns
    -------
    Estimate
        An Estimate of one number.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> model = study.model("openai-community/gpt2")
    >>> on_a_circle = lc.texts.rsa(model, "sentences", "50%", "number", period=12)
    >>> print(f"{on_a_circle:.1f}")
    0.5
    """
    rows = rows_of(model.study, name)

    def expected_distances(picked_rows: Array) -> Array:
        if distances is None and against:
            return _distances_in_column(rows, picked_rows, against, period)
        if distances is None or period is not None:
            raise LayerclaimsError(
                "rsa needs a column in `against`, or a matrix in `distances`. A `period` applies "
                "only to a column, so it cannot be combined with `distances`."
            )
        if against:
            return _distances_by_value(rows, picked_rows, against, distances)
        matrix = distance_matrix(distances, len(rows))
        return floats(matrix[np.ix_(picked_rows, picked_rows)])

    return geometry(model, name).rsa(locate(layer, model.blocks), expected_distances)


def _distances_in_column(
    rows: TextRows, picked_rows: Array, column: str, period: float | None
) -> Array:
    """Measure how far apart the picked rows' values are, of shape (picked rows, picked rows).

    `picked_rows` has the position in the set's file of each row that the analysis uses.
    """
    all_values = rows.labels("against", column)
    values = [all_values[row] for row in picked_rows]
    if isinstance(values[0], str):
        if period:
            raise LayerclaimsError(
                f"A period needs numbers, and the column {column} has words. Leave `period` out, "
                "or name a column of numbers."
            )
        words = np.array(values)
        return floats(words[:, None] != words)
    numbers = floats(values)
    gaps = np.abs(numbers[:, None] - numbers)
    if period:
        gaps = np.minimum(gaps % period, -gaps % period)  # Go the shorter way round the circle.
    return floats(gaps)


def _distances_by_value(
    rows: TextRows, picked_rows: Array, column: str, distances: ArrayLike | DataFrame
) -> Array:
    """Look up the picked rows in a matrix of the distances between one column's values.

    A plain matrix follows the column's distinct values in sorted order, in which numbers sort as
    numbers. The result has the shape (picked rows, picked rows).
    """
    values = rows.column("against", column)
    if isinstance(distances, DataFrame):
        index = list(distances.index)
        absent = set(values) - set(index)
        if absent:
            raise LayerclaimsError(
                f"The distances lack {min(absent)!r:.60}. Add it to their index."
            )
        distances = distances.loc[index, index]
    else:
        index = sorted(set(values))
    positions = [index.index(values[row]) for row in picked_rows]
    return distance_matrix(distances, len(index))[np.ix_(positions, positions)]
