"""A table's cells as texts, numbers or names; or an error that names the row."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from layerclaims.errors import LayerclaimsError

MAX_CHARACTERS = 10_000
# What R, pandas, SQL and spreadsheets write for a missing value.
MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "None", r"\N")
Cells = Sequence[tuple[str, Any]]  # each with its row's name in an error

_BINARY = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_THOUSANDS = {".": "[, \u00a0\u202f'’]", ",": "[. \u00a0\u202f'’]"}  # by the decimal mark
_NUMBER = {
    mark: re.compile(rf"[-+]?(?=\D?\d)([1-9]\d?\d?({group}\d\d\d)+|\d*)([{mark}]\d*)?(e[-+]?\d+)?")
    for mark, group in _THOUSANDS.items()
}
_FORMULA_ERROR = re.compile(
    r"#(N/[AD]|NV|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|ERROR|WERT|BEZUG|ZAHL)!)|Err:5\d\d"
)
_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_STAYS_TEXT = re.compile(r"0\d.*|\d{16,}|yes|no", re.IGNORECASE)  # such as the id 007
_LIST = re.compile(r"""\[(["'].*["']|[-\d., ]*)\]""")


def written(cell: object) -> str:
    """A cell as it is written, but for what depends on the system that saved it."""
    return "" if cell is None else unicodedata.normalize("NFC", str(cell)).replace("\r\n", "\n")


def text_of(cell: object) -> str:
    return written(cell).strip()


def id_key(name: str) -> str:
    """An id without the `.0` that a spreadsheet gives a whole number."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", name)


def label_key(label: object) -> str:
    return id_key(_INVISIBLE.sub("", text_of(label).casefold()))


def spelling_key(label: str) -> str:
    """Return a key that a label shares with its likely slips, such as "Animal." for "animal"."""
    key = label_key(unicodedata.normalize("NFKC", label))
    return re.sub(r"(?<=\w)\.$", "", key)


def filled(where: str, cell: object, what: str, most: int = MAX_CHARACTERS) -> str:
    """The text of a cell that must have one, with any spaces around it."""
    text = written(cell)
    if isinstance(cell, list | tuple | dict | bytes):
        cause, remedy = f"a list or an object as its {what}", "Write one value"
    elif not text.strip() or cell != cell:  # as only NaN is
        cause, remedy = f"no {what}", "Fill it in"
    elif _FORMULA_ERROR.fullmatch(text.strip()):
        cause, remedy = f"the spreadsheet error {text.strip()} as its {what}", "Correct it"
    elif _SURROGATE.search(text):
        cause, remedy = f"half of a character, such as an emoji, in its {what}", "Remove that"
    elif len(text) > most:
        cause, remedy = f"a text of over {most:,} characters", "Shorten it"
    else:
        return text
    raise LayerclaimsError(f"{where} has {cause}. {remedy}, or delete the row.")


def number_in(cell: object, decimal: str = ".") -> float:
    """A cell's number, with 1 for yes or true and 0 for no or false. NaN if it has none."""
    text = text_of(cell).casefold().replace("−", "-")
    mark = decimal if isinstance(cell, str) else "."
    if not _NUMBER[mark].fullmatch(text):
        return _BINARY.get(text, math.nan)
    return float(re.sub(_THOUSANDS[mark], "", text).replace(",", "."))


def _doubtful(where: str, cell: object, mark: str) -> LayerclaimsError:
    return LayerclaimsError(
        f"{where} has the number {cell!r:.60}, whose {mark} may mark decimals or thousands. Set "
        'decimal = "," or decimal = ".".'
    )


def _decimal_mark(cells: Cells, largest: float) -> str:
    def having(mark: str) -> list[tuple[str, Any]]:
        marked = ((where, c) for where, c in cells if isinstance(c, str) and mark in c)
        return [(w, c) for w, c in marked if looks_numeric(c)]

    commas, points = having(","), having(".")
    if not commas:
        may_group = (re.fullmatch(r"-?[1-9]\d?\d?\.\d{3}", c.strip()) for _, c in points)
        if points and all(may_group) and any(re.fullmatch(r"\d{3}", text_of(c)) for _, c in cells):
            raise _doubtful(*points[0], "point")
        return "."
    if plain := next((c for _, c in commas if "." in c or c.count(",") > 1), None):
        mark = "," if math.isnan(number_in(plain)) else "."
        odd = [(where, c) for where, c in (*commas, *points) if math.isnan(number_in(c, mark))]
    else:
        mark, odd = ",", min(commas, points, key=len)
    for where, cell in odd:
        raise LayerclaimsError(
            f"{where} has the number {cell!r:.60}, with another decimal mark than the rest of its "
            "column. Correct it, or delete the row; if the rest mark thousands, set `decimal`."
        )
    if not plain and all(abs(number_in(cell)) <= largest for _, cell in commas):
        raise _doubtful(*commas[0], "comma")
    return mark


def numbers(cells: Cells, decimal: str | None, largest: float = math.inf) -> list[float]:
    """A column's numbers, with one decimal mark for all; NaN for a cell that has none."""
    mark = decimal or _decimal_mark(cells, largest)
    return [number_in(cell, mark) for _, cell in cells]


def looks_numeric(cell: object) -> bool:
    return not all(math.isnan(number_in(cell, mark)) for mark in ".,")


def typed(cells: Cells, decimal: str | None) -> list[Any]:
    """A column as numbers if it all is, and otherwise as text. An empty cell is None."""
    texts = [text_of(cell) or None for _, cell in cells]
    if not looks_numeric(next(filter(None, texts), "")):
        return texts
    with suppress(LayerclaimsError):  # which `numbers` reports again, if the column is a label
        both = list(zip(texts, numbers(cells, decimal), strict=True))
        if all(math.isfinite(n) and not _STAYS_TEXT.fullmatch(text) for text, n in both if text):
            return [text and (int(n) if n.is_integer() else n) for text, n in both]
    return texts


def names(cells: Cells, what: str, case: str | None, missing: Collection[str] | None) -> list[str]:
    """A column of classes or segments, each in its commonest spelling."""
    found = [filled(where, cell, what).strip() for where, cell in cells]
    usual: dict[str, str] = {}
    spelled = {}
    for name, _ in sorted(Counter(found).items(), key=lambda entry: (-entry[1], entry[0])):
        spelled[name] = usual.setdefault(id_key(name) if case == "keep" else label_key(name), name)
    commonest_spelling: dict[str, str] = {}
    look_alike = {}
    for name, usual_name in spelled.items():  # The commonest come first.
        look_alike[name] = commonest_spelling.setdefault(spelling_key(name), usual_name)
    for (where, _), name in zip(cells, found, strict=True):
        if id_key(name) in (MISSING if missing is None else missing):
            cause = "marks a missing one. Fill it in, or delete the row; or set missing = []"
        elif _LIST.fullmatch(name):
            cause = "is a list. Write one value, or delete the row"
        elif not case and id_key(spelled[name]) != id_key(name) and label_key(name) not in _BINARY:
            cause = (
                f"differs from {spelled[name]!r:.60} only in case, or invisibly. Correct it; or "
                'set case = "keep" if they differ, or case = "ignore" if they do not'
            )
        elif not case and look_alike[name] != spelled[name]:
            cause = (
                f"differs from {look_alike[name]!r:.60} only in a final period or in the form of "
                'its letters. Correct it, or set case = "keep" if they are different'
            )
        else:
            continue
        raise LayerclaimsError(f"{where} has the {what} {name!r:.60}, which {cause}.")
    return [spelled[name] for name in found]
