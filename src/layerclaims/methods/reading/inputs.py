"""The data of one call in a notebook: hidden states, and the columns that describe their rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import pandas as pd
from numpy.typing import ArrayLike

from layerclaims.methods.reading.states import ColumnLike, HiddenStates


@dataclass(frozen=True, eq=False)
class NotebookInputs:
    """What a notebook has in place of a study's data file. `register` writes that file from it.

    Attributes
    ----------
    states
        The states, with the call's groups.
    columns
        A value for each row, by the argument that gave them, such as "labels" or "group".
    """

    states: HiddenStates
    columns: dict[str, ArrayLike]

    @classmethod
    def of(cls, states: HiddenStates, arguments: Mapping[str, ColumnLike | None]) -> Self:
        """Look up and check the column of each argument that is not None."""
        columns = {}
        for argument, column in arguments.items():
            if column is not None:
                columns[argument] = states.column(column, argument)
        return cls(states.grouped(columns.get("group")), columns)

    def column_name(self, argument: str) -> ColumnLike | None:
        """Return the name of an argument's column, the names of several, or None if it has none."""
        column = self.columns.get(argument)
        if isinstance(column, pd.DataFrame):
            return list(column.columns)
        return getattr(column, "name", None)

    @property
    def is_grouped_by_pair(self) -> bool:
        """Whether the rows are minimal pairs, and have no groups but those pairs."""
        source = self.states.source
        return bool(source and source.layout.is_grouped_by_pair and "group" not in self.columns)
