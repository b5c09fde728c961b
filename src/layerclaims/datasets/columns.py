"""Find a column by its name or position, whatever the case, spaces and underscores of the name."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from layerclaims.datasets.cells import trimmed_text


def name_key(name: object) -> str:
    """Return a column's name without its case, spaces and punctuation, to compare it by."""
    folded = trimmed_text(name).casefold()
    if folded.isalnum():
        return folded
    return re.sub(r"[\W_]", "", folded)


class Column(NamedTuple):
    """A column to look for in a table.

    Attributes
    ----------
    setting : The key with which a user chooses the column, such as "columns.score". Errors name it.
    chosen : The name or the position, counted from 1, that the user chose. None if they did not.
    usual_names : The names to look for if the user chose none.
    default_position : Where the column stands in a file with no header, counted from 1.
    is_shared : Whether one setting serves several files. A file that lacks the chosen name is then
        searched for the usual ones.
    """

    setting: str
    chosen: str | int | None
    usual_names: Sequence[str] = ()
    default_position: int | None = None
    is_shared: bool = False

    @property
    def is_chosen_by_position(self) -> bool:
        return isinstance(self.chosen, int)

    def without_chosen_position(self) -> "Column":
        """Return the column as it would be if the user had not chosen a position for it."""
        if self.is_chosen_by_position:
            return self._replace(chosen=None)
        return self

    def indices_in(self, header: Sequence[object]) -> list[int]:
        """List the indices, counted from 0, at which this column may stand in a header.

        If a name is spelled exactly as the user chose it, the merely similar names are left out.
        """
        if isinstance(self.chosen, int):
            return [self.chosen - 1] if self.chosen <= len(header) else []
        wanted_names = [self.chosen] if self.chosen else self.usual_names
        wanted_keys = {name_key(name) for name in wanted_names}
        similar = [index for index, name in enumerate(header) if name_key(name) in wanted_keys]
        if self.chosen and self.is_shared and not similar:
            return self._replace(chosen=None).indices_in(header)
        exact = [index for index in similar if trimmed_text(header[index]) == self.chosen]
        return exact or similar
