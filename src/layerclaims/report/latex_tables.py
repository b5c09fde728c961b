r"""Set a table as LaTeX floats that fit the page of a plain `article`, and that need no package.

A table that is too wide is first narrowed by wrapping its widest cells. If that is not enough, its
columns are divided among several *panels*. A panel that is too long is divided among several
floats. The first float has the caption and the number, and each later one says that it continues.

Widths are in em of the table's own small type, and heights are in its lines.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from layerclaims.report.escaping import as_latex, one_line, slug, unset_characters_comment
from layerclaims.report.latex_wrapping import (
    breakable_latex,
    lines_as_latex,
    text_width,
    widest_part,
    wrapped,
)

# An article's page of 345 by 541 points, in type of 8 points, whose em is 8.5 and whose line 9.5.
_PAGE_WIDTH = 40.5
_PAGE_HEIGHT = 56
_COLUMN_GAP = 1.0
_ITALIC_WIDTH = 37.0  # Italic letters are wider, so a line holds fewer.
_CAPTION_WIDTH = 29.0  # A caption is in the document's own type, which may be of 12 points.
_CAPTION_LINE_HEIGHT = 1.55
_HEIGHT_OF_RULES = 4  # with the spaces around the caption and the credit
_SPACE_ABOVE_HEADING = 0.5

_LONGEST_UNBROKEN = 9.0  # A column is not kept wider than this for the sake of one long word.
_MOST_LINES_IN_A_ROW = 20  # A taller row goes on in a further row, which may start a new float.
_MOST_LINES_TO_REPEAT = 6  # A longer heading is not repeated at the top of the next float.
_MOST_CAPTION_LINES = 14  # The rest of a longer caption becomes a heading in the table.
_FLOATS_PER_CLEARPAGE = 3  # LaTeX stops if too many floats are waiting for a page.

_MINUS_SIGN = re.compile(r"(?:^|(?<=[\s\[(]))-(?=\.?\d)")
_STYLE = (
    r"\linespread{1}\fontsize{8}{9.5}\selectfont\frenchspacing\setlength{\tabcolsep}{0.5em}",
    # The rules are those of the package booktabs, if the document loads it.
    r"\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}",
    r"\providecommand{\bottomrule}{\hline}\providecommand{\addlinespace}{\noalign{\smallskip}}",
)


class TableRow(NamedTuple):
    """The cells of one row, and any heading that stands above it across the whole table."""

    cells: Sequence[str]
    heading: str = ""


class _SetRow(NamedTuple):
    """One row of a tabular as LaTeX, with the number of lines that it takes."""

    latex: str
    height: float


def latex_table(
    name: str,
    columns: Sequence[str],
    rows: Sequence[TableRow],
    caption: str,
    credit: str,
    *,
    first_column_names_rows: bool,
) -> str:
    r"""Return the text of a file for `\input`, whose table has the label "tab:NAME".

    With `first_column_names_rows`, every panel repeats the first column.
    """
    rows = [_with_minus_signs(row) for row in rows]
    columns = [one_line(column) for column in columns]
    caption_lines = wrapped(caption, _CAPTION_WIDTH)
    caption_latex = lines_as_latex(caption_lines[:_MOST_CAPTION_LINES])
    rest_of_caption = "".join("".join(line) for line in caption_lines[_MOST_CAPTION_LINES:])
    caption_height = _CAPTION_LINE_HEIGHT * (min(len(caption_lines), _MOST_CAPTION_LINES) + 1)
    room = _PAGE_HEIGHT - _HEIGHT_OF_RULES - len(wrapped(credit, _PAGE_WIDTH))

    tabulars: list[str] = []
    for numbers in _column_groups(columns, rows, first_column_names_rows):
        panel = _Panel(columns, rows, numbers)
        if tabulars:
            tabulars += panel.tabulars(room, first_room=room)
        else:
            tabulars += panel.tabulars(room, room - caption_height, opening=rest_of_caption)

    floats = []
    for number, tabular in enumerate(tabulars, start=1):
        lines = [r"\begin{table*}[htbp]"]
        if number == 1:
            label = rf"\label{{tab:{slug(name)}}}"
            lines += [rf"\sloppy\caption{{{caption_latex}}}{label}", *_STYLE, r"\smallskip"]
        else:
            lines += [*_STYLE, r"\tablename~\thetable, continued.\par\smallskip"]
        lines += [r"\centering", tabular]
        if credit:
            lines.append(rf"\par\smallskip\raggedright {breakable_latex(credit)}\par")
        lines.append(r"\end{table*}")
        if number % _FLOATS_PER_CLEARPAGE == 0:
            lines.append(r"\clearpage")
        floats.append("\n".join(lines) + "\n")

    body = "\n".join(floats)
    usage = "% This needs no package. With \\usepackage{booktabs}, its rules look better.\n"
    return usage + unset_characters_comment(body) + body


def _with_minus_signs(row: TableRow) -> TableRow:
    """Give negative numbers a minus sign. A line could break after a hyphen, and hide the sign."""
    cells = [_MINUS_SIGN.sub("−", one_line(cell)) for cell in row.cells]
    return TableRow(cells, _MINUS_SIGN.sub("−", row.heading))


def _texts_of_column(columns: Sequence[str], rows: Sequence[TableRow], number: int) -> set[str]:
    return {columns[number], *(row.cells[number] for row in rows)}


def _least_width(texts: set[str]) -> float:
    """Return the narrowest that a column should be: its words stay whole, in about three lines."""
    whole_words = max(widest_part(text) for text in texts)
    three_lines = max(text_width(text) for text in texts) / 3
    return min(max(whole_words, three_lines), _LONGEST_UNBROKEN)


def _column_groups(
    columns: Sequence[str], rows: Sequence[TableRow], repeats_first_column: bool
) -> list[list[int]]:
    """Divide the numbers of the columns among panels, each of which fits across the page."""
    needed = []
    for number in range(len(columns)):
        needed.append(_least_width(_texts_of_column(columns, rows, number)) + _COLUMN_GAP)

    groups: list[list[int]] = [[]]
    for number in range(len(columns)):
        width = sum(needed[member] for member in [*groups[-1], number]) - _COLUMN_GAP
        if width > _PAGE_WIDTH:
            groups.append([0] if repeats_first_column else [])
        groups[-1].append(number)
    return groups


def _column_widths(texts_by_column: Sequence[set[str]]) -> list[float]:
    """Narrow the widest columns, a little at a time, until the table fits across the page."""
    room = _PAGE_WIDTH - _COLUMN_GAP * (len(texts_by_column) - 1)
    natural_widths = [max(map(text_width, texts)) for texts in texts_by_column]
    least_widths = [_least_width(texts) for texts in texts_by_column]
    ceiling = _PAGE_WIDTH
    while True:
        widths = []
        for natural, least in zip(natural_widths, least_widths, strict=True):
            widths.append(max(min(natural, ceiling), least))
        if sum(widths) <= room or ceiling <= 0:
            return widths
        ceiling -= 0.1


class _Panel:
    """Some of a table's columns, with a width for each, which together fit across the page."""

    def __init__(
        self, columns: Sequence[str], rows: Sequence[TableRow], numbers: Sequence[int]
    ) -> None:
        self._widths = _column_widths([_texts_of_column(columns, rows, n) for n in numbers])
        self._header = self._set_cells([columns[number] for number in numbers])
        self._rows = [TableRow([row.cells[n] for n in numbers], row.heading) for row in rows]

    def tabulars(self, room: float, first_room: float, opening: str = "") -> list[str]:
        """Divide the rows among tabulars of at most `room` lines, or `first_room` for the first.

        `opening` is a heading to put above all the rows.
        """
        header_height = sum(row.height for row in self._header)
        pages = [self._set_heading(opening)]
        left = first_room - header_height - sum(row.height for row in pages[0])
        current_heading: list[_SetRow] = []
        for row in self._rows:
            set_rows = self._set_cells(row.cells)
            if row.heading:
                current_heading = self._set_heading(row.heading)
                # The end of a heading is never parted from the first line of its cells.
                joined = _joined(current_heading[-1], set_rows[0])
                set_rows = [*current_heading[:-1], joined, *set_rows[1:]]
            for set_row in set_rows:
                if set_row.height > left:
                    is_short = sum(part.height for part in current_heading) < _MOST_LINES_TO_REPEAT
                    pages.append(list(current_heading) if is_short and not row.heading else [])
                    left = room - header_height - sum(part.height for part in pages[-1])
                pages[-1].append(set_row)
                left -= set_row.height
        return [self._tabular(page) for page in pages]

    def _set_cells(self, cells: Sequence[str]) -> list[_SetRow]:
        """Set the cells as one row of the tabular, or as several if one of them is very long."""
        lines_by_cell = list(map(wrapped, cells, self._widths))
        height = max([1, *map(len, lines_by_cell)])
        set_rows = []
        for start in range(0, height, _MOST_LINES_IN_A_ROW):
            latex_cells = []
            for text, width, lines in zip(cells, self._widths, lines_by_cell, strict=True):
                if text_width(text) <= width:
                    latex_cells.append("" if start else as_latex(text))
                else:
                    shown_lines = lines[start : start + _MOST_LINES_IN_A_ROW]
                    latex_cells.append(_paragraph_box(lines_as_latex(shown_lines), width))
            latex = " & ".join(latex_cells) + r" \\"
            set_rows.append(_SetRow(latex, min(height - start, _MOST_LINES_IN_A_ROW)))
        return set_rows

    def _set_heading(self, heading: str) -> list[_SetRow]:
        r"""Set a heading across the page. `\rlap` keeps its width from stretching a column."""
        lines = wrapped(heading, _ITALIC_WIDTH)
        set_rows = []
        for start in range(0, len(lines), _MOST_LINES_IN_A_ROW):
            shown_lines = lines[start : start + _MOST_LINES_IN_A_ROW]
            box = _paragraph_box(rf"\itshape {lines_as_latex(shown_lines)}", _PAGE_WIDTH)
            latex = rf"\addlinespace\rlap{{{box}}} \\"
            set_rows.append(_SetRow(latex, len(shown_lines) + _SPACE_ABOVE_HEADING))
        return set_rows

    def _tabular(self, set_rows: Sequence[_SetRow]) -> str:
        """Wrap rows in a tabular. One with headings is as wide as they are."""
        alignments = "l" * max(len(self._widths), 1)
        begin, end = rf"\begin{{tabular}}{{@{{}}{alignments}@{{}}}}", r"\end{tabular}"
        if any(r"\rlap" in row.latex for row in set_rows):
            stretch = r"@{\extracolsep{\fill}}"
            begin = rf"\begin{{tabular*}}{{\linewidth}}{{{stretch}{alignments}@{{}}}}"
            end = r"\end{tabular*}"
        lines = [begin, r"\toprule", *(row.latex for row in self._header), r"\midrule"]
        lines += [*(row.latex for row in set_rows), r"\bottomrule", end]
        return "\n".join(lines)


def _joined(first: _SetRow, second: _SetRow) -> _SetRow:
    return _SetRow(f"{first.latex}\n{second.latex}", first.height + second.height)


def _paragraph_box(latex: str, width: float) -> str:
    """Put text in a box that wraps it. On a wider page than an article's, the box is wider too."""
    share_of_page = math.floor(1000 * width / _PAGE_WIDTH) / 1000
    return rf"\parbox[t]{{{share_of_page:g}\linewidth}}{{\raggedright\strut {latex}\strut}}"
