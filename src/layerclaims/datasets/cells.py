"""Read a table's cells as texts, numbers or the names of classes.

A cell that cannot be read raises an error that names its row. pandas does not type the columns,
because it would silently read the id 007 as 7, the text "None" as a missing value, and a column
with decimal commas or with one slip in it as text.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from layerclaims.errors import LayerclaimsError

MAX_CHARACTERS = 10_000
# What R, pandas, SQL and spreadsheets write for a missing value. These are refused as the names of
# classes, and count as missing among the scores of pairs and in the DataFrames of `frames`.
MISSING_MARKS = (
    *("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN"),
    *("NULL", "null", "None", r"\N"),
)

# One column, as pairs of (where, cell). `where` names the row in an error, as in "a.csv: row 7".
Cells = Sequence[tuple[str, Any]]

_TRUTH_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_THOUSANDS_SEPARATORS = {".": "[, \u00a0\u202f'’]", ",": "[. \u00a0\u202f'’]"}  # by decimal mark
_SPREADSHEET_ERROR = re.compile(
    r"#(N/[AD]|NV|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|ERROR|WERT|BEZUG|ZAHL)!)|Err:5\d\d"
)
_INVISIBLE_CHARACTER = re.compile("[\u00ad\u200b\u2060\ufeff]")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
# These can be read as numbers, but keep their column as text: 007, a very long id, yes and no.
_STAYS_TEXT = re.compile(r"0\d.*|\d{16,}|yes|no", re.IGNORECASE)
_LIST_AS_TEXT = re.compile(r"""\[(["'].*["']|[-\d., ]*)\]""")


# Texts


def cell_text(cell: object) -> str:
    """Return a cell's text, the same whichever system saved it. An empty cell gives "".

    Accents are composed (NFC) and CRLF becomes a line feed. Spaces around the text are kept.
    """
    if cell is None:
        return ""
    return unicodedata.normalize("NFC", str(cell)).replace("\r\n", "\n")


def trimmed_text(cell: object) -> str:
    """Return a cell's text without the spaces around it."""
    return cell_text(cell).strip()


def is_empty(cell: object) -> bool:
    """Tell whether a cell is None, NaN or nothing but spaces."""
    is_nan = cell != cell
    return not trimmed_text(cell) or is_nan


def plain_cell(cell: Any) -> Any:
    """Convert a cell to JSON's types. The reader of JSON gives an object as a tuple of pairs."""
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if isinstance(cell, tuple) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in cell):
        cell = dict(cell)
    if isinstance(cell, dict):
        return {str(key): plain_cell(value) for key, value in cell.items()}
    if isinstance(cell, list | tuple):
        return [plain_cell(entry) for entry in cell]
    return cell if isinstance(cell, str | int | float | None) else str(cell)


def required_text(where: str, cell: object, what: str, max_characters: int = MAX_CHARACTERS) -> str:
    """Return the text of a cell that must be filled in, with any spaces around it.

    An error names the row with `where`, and the cell's meaning with `what`, such as "label".
    """
    text = cell_text(cell)
    if isinstance(cell, list | tuple | dict | bytes):
        cause, remedy = f"a list or an object as its {what}", "Write one value"
    elif is_empty(cell):
        cause, remedy = f"no {what}", "Fill it in"
    elif _SPREADSHEET_ERROR.fullmatch(text.strip()):
        cause, remedy = f"the spreadsheet error {text.strip()} as its {what}", "Correct it"
    elif _LONE_SURROGATE.search(text):
        cause, remedy = f"half of a character, such as an emoji, in its {what}", "Remove that half"
    elif len(text) > max_characters:
        cause, remedy = f"a text of over {max_characters:,} characters", "Shorten it"
    else:
        return text
    raise LayerclaimsError(f"{where} has {cause}. {remedy}, or delete the row.")


# Keys under which two spellings count as one


def id_key(name: str) -> str:
    """Return an id without the ".0" that a spreadsheet adds to a whole number."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", name)


def label_key(label: object) -> str:
    """Return a label in lower case, without invisible characters, outer spaces or a final ".0"."""
    return id_key(_INVISIBLE_CHARACTER.sub("", trimmed_text(label).casefold()))


def spelling_key(label: str) -> str:
    """Return a key that a label shares with its likely slips, such as "Animal." for "animal"."""
    key = label_key(unicodedata.normalize("NFKC", label))
    return re.sub(r"(?<=\w)\.$", "", key)


# Numbers


def _number_pattern(decimal_mark: str) -> re.Pattern[str]:
    """Build the pattern of a number that has this decimal mark, and may have grouped thousands."""
    separator = _THOUSANDS_SEPARATORS[decimal_mark]
    sign = r"[-+]?"
    has_a_digit = r"(?=\D?\d)"
    whole_part = rf"([1-9]\d?\d?({separator}\d\d\d)+|\d*)"
    fraction = rf"([{decimal_mark}]\d*)?"
    exponent = r"(e[-+]?\d+)?"
    return re.compile(sign + has_a_digit + whole_part + fraction + exponent)


_NUMBER_PATTERNS = {mark: _number_pattern(mark) for mark in ".,"}


def number_in(cell: object, decimal_mark: str = ".") -> float:
    """Return a cell's number, or NaN if it has none. Yes and true are 1, and no and false are 0."""
    if not isinstance(cell, str):
        decimal_mark = "."  # The file stored a real number, which Python prints with a point.
    text = trimmed_text(cell).casefold().replace("−", "-")
    if not _NUMBER_PATTERNS[decimal_mark].fullmatch(text):
        return _TRUTH_VALUES.get(text, math.nan)
    ungrouped = re.sub(_THOUSANDS_SEPARATORS[decimal_mark], "", text)
    return float(ungrouped.replace(",", "."))


def looks_numeric(cell: object) -> bool:
    """Tell whether a cell is a number under either decimal mark."""
    return not (math.isnan(number_in(cell, ".")) and math.isnan(number_in(cell, ",")))


def _numbers_written_with(mark: str, cells: Cells) -> Cells:
    """Return the cells that spell a number as text, with `mark` somewhere in it."""
    return [
        (where, cell)
        for where, cell in cells
        if isinstance(cell, str) and mark in cell and looks_numeric(cell)
    ]


def _ambiguous_mark_error(cells: Cells, mark_name: str) -> LayerclaimsError:
    """Build the error that asks for the decimal mark, with the first of `cells` as its example."""
    where, cell = cells[0]
    return LayerclaimsError(
        f"{where} has the number {cell!r:.60}, whose {mark_name} may mark decimals or thousands. "
        'Set decimal = "," or decimal = ".".'
    )


def _points_may_mark_thousands(with_points: Cells, column: Cells) -> bool:
    """Tell whether a column is like 850, 950, 1.200, where the last may well be 1200."""
    if not all(re.fullmatch(r"-?[1-9]\d?\d?\.\d{3}", cell.strip()) for _, cell in with_points):
        return False
    return any(re.fullmatch(r"\d{3}", trimmed_text(cell)) for _, cell in column)


def _infer_decimal_mark(column: Cells, largest: float) -> str:
    """Work out a column's decimal mark, or ask the user for it if both would do."""
    with_commas = _numbers_written_with(",", column)
    with_points = _numbers_written_with(".", column)
    if not with_commas:
        if with_points and _points_may_mark_thousands(with_points, column):
            raise _ambiguous_mark_error(with_points, "point")
        return "."

    # A number such as 1,200.5 or 1,200,000 can be read in only one way, so it settles the matter.
    decisive = next((cell for _, cell in with_commas if "." in cell or cell.count(",") > 1), None)
    misfits: Cells
    if decisive:
        mark = "," if math.isnan(number_in(decisive, ".")) else "."
        marked = [*with_commas, *with_points]
        misfits = [(where, cell) for where, cell in marked if math.isnan(number_in(cell, mark))]
    else:
        mark = ","
        # If the column has both marks, the cells with the rarer one are taken for the slips.
        misfits = min(with_commas, with_points, key=len)
    if misfits:
        where, cell = misfits[0]
        raise LayerclaimsError(
            f"{where} has the number {cell!r:.60}, with another decimal mark than the rest of its "
            "column. Correct it, or delete the row; if the rest mark thousands, set `decimal`."
        )
    # The commas may still mark thousands, unless that makes some number invalid or too large.
    if not decisive and all(abs(number_in(cell, ".")) <= largest for _, cell in with_commas):
        raise _ambiguous_mark_error(with_commas, "comma")
    return mark


def column_numbers(
    column: Cells, decimal_mark: str | None, largest: float = math.inf
) -> list[float]:
    """Read a column as numbers, with NaN for a cell that has none.

    If `decimal_mark` is None, one mark is inferred for the whole column. `largest` is the greatest
    size that a number may have, which can settle the mark: a score of 1,250 out of 5 is 1.25.
    """
    decimal_mark = decimal_mark or _infer_decimal_mark(column, largest)
    return [number_in(cell, decimal_mark) for _, cell in column]


def typed_column(column: Cells, decimal_mark: str | None) -> list[Any]:
    """Read a column as numbers if every filled cell is one, and otherwise as trimmed texts.

    A whole number becomes an int, and an empty cell becomes None.
    """
    texts = [trimmed_text(cell) or None for _, cell in column]
    first_text = next(filter(None, texts), "")
    if not looks_numeric(first_text):
        return texts
    try:
        numbers = column_numbers(column, decimal_mark)
    except LayerclaimsError:
        return texts  # A doubtful decimal mark is reported only if the column is used as a label.

    values: list[int | float | None] = []
    for text, number in zip(texts, numbers, strict=True):
        if text is None:
            values.append(None)
        elif not math.isfinite(number) or _STAYS_TEXT.fullmatch(text):
            return texts
        elif number.is_integer():
            values.append(int(number))
        else:
            values.append(number)
    return values


# Classes


def _class_problem(
    name: str, spelling: str, look_alike: str, case: str | None, missing_marks: Collection[str]
) -> str | None:
    """Say why a name cannot be a class and what to do, or return None if it can.

    `spelling` is the commonest spelling of its class. `look_alike` is the commonest class that it
    may be a slip for.
    """
    if id_key(name) in missing_marks:
        return "marks a missing one. Fill it in, or delete the row; or set missing = []"
    if _LIST_AS_TEXT.fullmatch(name):
        return "is a list. Write one value, or delete the row"
    if case:
        return None
    if id_key(spelling) != id_key(name) and label_key(name) not in _TRUTH_VALUES:
        return (
            f"differs from {spelling!r:.60} only in case, or invisibly. Correct it; or "
            'set case = "keep" if they differ, or case = "ignore" if they do not'
        )
    if look_alike != spelling:
        return (
            f"differs from {look_alike!r:.60} only in a final period or in the form of "
            'its letters. Correct it, or set case = "keep" if they are different'
        )
    return None


def class_names(
    column: Cells, what: str, case: str | None, missing_marks: Collection[str] | None
) -> list[str]:
    """Read a column of classes or segments, and give each class its commonest spelling.

    Return one name for each row. A segment is some rows that get a verdict of their own, such as
    those of one language.

    Parameters
    ----------
    what : What an error calls a cell, such as "label".
    case : "keep" if "Cat" and "cat" are two classes, and "ignore" if they are one. With None, the
        rarer of the two is refused as a likely slip.
    missing_marks : The names that stand for a missing value, and so are refused. None means
        MISSING_MARKS.
    """
    if missing_marks is None:
        missing_marks = MISSING_MARKS
    row_names = [required_text(where, cell, what).strip() for where, cell in column]
    counts = Counter(row_names)
    class_key = id_key if case == "keep" else label_key

    spelling_by_class: dict[str, str] = {}
    spelling_by_look: dict[str, str] = {}
    spellings = {}
    problems = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):  # The commonest come first.
        spellings[name] = spelling_by_class.setdefault(class_key(name), name)
        look_alike = spelling_by_look.setdefault(spelling_key(name), spellings[name])
        problems[name] = _class_problem(name, spellings[name], look_alike, case, missing_marks)

    for (where, _), name in zip(column, row_names, strict=True):
        if problems[name]:
            raise LayerclaimsError(f"{where} has the {what} {name!r:.60}, which {problems[name]}.")
    return [spellings[name] for name in row_names]
