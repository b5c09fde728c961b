"""Whether two layers, two models, or a layer and a hypothesis represent a set's rows alike."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.datasets.texts import Rows
from layerclaims.errors import LayerclaimsError, MissingEvidence
from layerclaims.methods.geometry.geometry import MATRIX_ROWS, symmetric
from layerclaims.methods.geometry.in_study import geometry
from layerclaims.methods.texts.stored import rows_of
from layerclaims.models.layers import locate
from layerclaims.plotting import figures
from layerclaims.plotting.displays import Chart
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from pandas import DataFrame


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
    model : A model of a study of texts, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    layer : A layer's number, where 0 is the embeddings and -1 the last, or a depth such as "50%".
    other_layer : The layer to compare with. By default it is the same position as `layer`.
    other : The model that has `other_layer`, such as `model.baseline`. By default it is `model`.

    Returns
    -------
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
    other, second = other or model, layer if other_layer is None else other_layer
    layers = locate(layer, model.blocks), locate(second, other.blocks)
    return geometry(model, name).cka(*layers, geometry(other, name).states)


def cka_figure(model: Model, name: str | None = None, other: Model | None = None) -> Chart:
    """Draw a heat map of the `cka` between every two layers that a set's `vectors` lists.

    At most 1,000 rows are used.

    Parameters
    ----------
    model : A model of a study of texts, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    other : A second model, whose layers run across the map. By default `model` is compared with
        itself.

    Returns
    -------
    A Chart, which an `exhibit` can return.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> model = study.model("openai-community/gpt2")
    >>> print(lc.texts.cka_figure(model).caption)
    How alike two layers represent all 48 rows. A constant layer is blank.
    """
    both, sides = (model, other or model), []
    for each in both:
        if not (layers := geometry(each, name).states.layers):
            raise MissingEvidence(f'{each.label} has no vectors. Set vectors = "all", and extract.')
        sides.append((f"Layer of {each.label}", layers))
    matrix = geometry(model, name).cka_matrix(geometry(both[1], name).states)
    figure = figures.heatmap(matrix, sides[0], sides[1], "Debiased linear CKA")
    count = len(rows_of(model.study, name))
    taken = f"up to {MATRIX_ROWS:,} of the" if count > MATRIX_ROWS else "all"
    return Chart(
        figure, f"How alike two layers represent {taken} {count:,} rows. A constant layer is blank."
    )


def _of_column(values: Sequence[Any], period: float | None, column: str) -> Array:
    if isinstance(values[0], str):
        if period:
            raise LayerclaimsError(f"A period needs numbers, and the column {column} has words.")
        return floats(np.array(values)[:, None] != np.array(values))
    gaps = np.abs(floats(values)[:, None] - floats(values))
    return floats(np.minimum(gaps % period, -gaps % period) if period else gaps)


def _of_matrix(rows: Rows, some: Array, matrix: Any, column: str | None) -> Array:
    places, count = list(some), len(rows)
    if column:
        values = rows.column("against", column)
        names = list(matrix.index) if hasattr(matrix, "loc") else sorted(set(values))
        if absent := set(values) - set(names):
            raise LayerclaimsError(
                f"The distances lack {min(absent)!r:.60}. Add it to their index."
            )
        matrix = matrix.loc[names, names] if hasattr(matrix, "loc") else matrix
        places, count = [names.index(values[row]) for row in some], len(names)
    return floats(symmetric(matrix, count)[np.ix_(places, places)])


def rsa(
    model: Model,
    name: str | None,
    layer: int | str,
    against: str | None = None,
    *,
    period: float | None = None,
    distances: "ArrayLike | DataFrame | None" = None,
) -> Estimate:
    """Correlate the distances between a set's states with the distances that you expect.

    This is representational similarity analysis: Spearman's ρ, over every two rows, between their
    cosine distance and their expected distance. At most 2,000 rows are used.

    Parameters
    ----------
    model : A model of a study of texts, such as a test's `model` argument.
    name : The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    layer : A layer that the set's `vectors` lists, as a number or a depth such as "50%".
    against : The column that gives the expected distances. Two numbers are as far apart as their
        difference. Two words are 0 apart if they are the same, and otherwise 1.
    period : Puts the column's numbers on a circle of this length, as 7 does for weekdays. It cannot
        be combined with `distances`.
    distances : A symmetric matrix of expected distances over the rows, in the file's order. With
        `against`, it is over that column's sorted values instead, or is a DataFrame that has those
        values as its index and columns.

    Returns
    -------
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

    def expected(some: Array) -> Array:
        if distances is not None and period is None:
            return _of_matrix(rows, rows.order[some], distances, against)
        if not against or distances is not None:
            raise LayerclaimsError(
                "rsa needs a column, perhaps with a period; or distances, without."
            )
        values = rows.labels("against", against)
        return _of_column([values[row] for row in rows.order[some]], period, against)

    return geometry(model, name).rsa(locate(layer, model.blocks), expected)
