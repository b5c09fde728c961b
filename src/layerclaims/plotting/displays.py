"""What an exhibit returns: a figure or a table, with its caption."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Chart:
    """A figure with its caption, which an `exhibit` adds to the results document.

    Attributes
    ----------
    figure
        A matplotlib Figure.
    caption
        The text under the figure. Compute any number in it from the result that it states, so that
        the two cannot drift apart.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from layerclaims import Chart
    >>> norms = [1.0, 4.0, 9.0]
    >>> figure = Figure()
    >>> lines = figure.subplots().plot(norms)
    >>> Chart(figure, f"The norm grows to {norms[-1]:.0f}.").caption
    'The norm grows to 9.'
    """

    figure: "Figure"
    caption: str


@dataclass(frozen=True)
class Table:
    """A table with its caption, which an `exhibit` adds to the results document.

    Attributes
    ----------
    columns
        The headings.
    rows
        For each row, one cell for each column. Cells are shown as text.
    caption
        The text that explains the table.
    lead
        A conclusion, if there is one. It also goes on the first page and to the terminal.

    Examples
    --------
    >>> from layerclaims import Table
    >>> table = Table(["Layer", "AUC"], [[0, 0.5], [6, 0.9]], "The probe's AUC.", "Layer 6 wins.")
    >>> table.lead
    'Layer 6 wins.'
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str
    lead: str = ""
