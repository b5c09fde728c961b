"""A set's pairs as a table, and the order that keeps a table and its arrays aligned."""

from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING

import numpy as np

from layerclaims.claims.study import StudyDesign
from layerclaims.errors import one_of
from layerclaims.methods.embeddings.pairs import reading
from layerclaims.methods.embeddings.pairs.kind import Pairs
from layerclaims.stats.arrays import Array

if TYPE_CHECKING:
    from pandas import DataFrame


class PairOrder(StrEnum):
    HASH = "hash"  # by the SHA-256 of the two sentences, as a fixture stores them
    FILE = "file"  # as the rows of the user's file


def order_index(study: StudyDesign, name: str | None, order: str) -> slice | Array:
    """Return the index that takes an array of pairs from the fixture's order to the given one."""
    if one_of(PairOrder, order, "order") is PairOrder.HASH:
        return slice(None)
    kind = study.require(Pairs)
    row_numbers = [pair.row for pair in kind.pairs(kind.set_name(name))]
    return np.argsort(row_numbers)


def table(study: StudyDesign, name: str | None = None, order: str = "file") -> "DataFrame":
    """Return a set's pairs as a DataFrame, in the same order as its `vectors` and `cosines`.

    Parameters
    ----------
    study
        A study of sentence pairs.
    name
        The set's key in the registration's `stimuli.sets`, or None if there is only one set.
    order
        "file" for the order of the file's rows, or "hash" to sort the pairs by the SHA-256 of their
        sentences, as the fixture does.

    Returns
    -------
    DataFrame
        One row for each pair, indexed by its row's number in the file. The columns are "first" and
        "second"; "score", from 0 to 1, and "label", where the file has them; and the file's other
        columns.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("similarity", "examples")
    >>> rows = lc.pairs.table(study)
    >>> len(rows), list(rows.columns)
    (102, ['first', 'second', 'score'])
    """
    import pandas as pd

    kind = study.require(Pairs)
    name = kind.set_name(name)
    frame = pd.DataFrame(kind.pairs(name)).set_index("row")
    frame = frame.dropna(axis="columns", how="all")  # The pairs may have no scores or no labels.
    if kind.sets[name].file:
        for column, cells in reading.other_columns(kind.table(name), kind.layout(name)).items():
            frame[column] = cells
            with suppress(ValueError, TypeError):  # A column of text stays text.
                frame[column] = pd.to_numeric(frame[column])
    ordered: DataFrame = frame.iloc[order_index(study, name, order)]
    return ordered
