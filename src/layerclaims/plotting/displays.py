"""A figure or a table, with its caption."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Chart:
    """A matplotlib figure. Build any number in the caption from the result that it states."""

    figure: "Figure"
    caption: str


@dataclass(frozen=True)
class Table:
    """Rows of text. `lead` is a conclusion, which also goes on the first page and the terminal."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str
    lead: str = ""
