"""Remember which rows a cell or a direction was chosen on, so that it is not tested on them.

The best of many cells owes part of its effect to the noise in the rows that chose it. Measured on
those rows again, or on other rows of the same groups, it looks significant even where every true
effect is zero (Kriegeskorte et al. 2009, Circular analysis in systems neuroscience).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from layerclaims._words import counted, key_for_repeats
from layerclaims.errors import Defect
from layerclaims.stats.origins import Origins


@dataclass(frozen=True, eq=False)
class RowSet:
    """Enough of a table to tell whether another table shares rows or groups with it.

    Attributes
    ----------
    texts : The text of each row.
    sources : The texts that states were taken from. Two tables may share these harmlessly.
    groups : The group of each row, if the rows have groups.
    """

    texts: Sequence[str]
    sources: Sequence[str] = ()
    groups: Sequence[object] | None = None

    def shared_with(self, other: "RowSet") -> str:
        """Say what two tables share, as in "12 texts", or return "" if they share nothing."""
        key = key_for_repeats([*self.texts, *self.sources, *other.texts, *other.sources])
        other_texts = set(map(key, other.texts))
        shared_texts = set(map(key, self.texts)) & (other_texts | set(map(key, other.sources)))
        shared_texts |= set(map(key, self.sources)) & other_texts
        if shared_texts:
            return counted(len(shared_texts), "text")
        shared_groups = set(map(str, self.groups or ())) & set(map(str, other.groups or ()))
        return counted(len(shared_groups), "group") if shared_groups else ""


@dataclass(frozen=True)
class Choice:
    """Something that was chosen by looking at rows.

    Attributes
    ----------
    subject : What was chosen, as the start of a sentence, such as "the heads were chosen".
    rows : The rows that it was chosen on.
    """

    subject: str
    rows: RowSet

    def defect_on(self, tested: RowSet) -> Defect | None:
        """Return why it cannot be tested on these rows, or None if it can."""
        shared = self.rows.shared_with(tested)
        if not shared:
            return None
        return Defect(
            f"{self.subject} on rows that share {shared} with the rows that test the result, "
            "which gives an effect even where there is none",
            "Split the groups into two tables. Choose on one table, and test on the other",
        )


def first_defect(choices: Iterable[Choice], tested: RowSet) -> Defect | None:
    """Return the defect of the first choice that was made on the tested rows, if any was."""
    for choice in choices:
        defect = choice.defect_on(tested)
        if defect:
            return defect
    return None


class ChosenCell(str):
    """The name of a cell, such as "9.6", which remembers the rows that singled it out.

    Attributes
    ----------
    origins : What the chooser's estimates resampled.
    rows : The chooser's rows, if they are known.
    """

    origins: Origins = frozenset()
    rows: RowSet | None = None


def chosen_cells(value: object) -> list[ChosenCell]:
    """Find the chosen cells in an index or an argument, which may be a list of them."""
    if isinstance(value, ChosenCell):
        return [value]
    cells = []
    if isinstance(value, list | tuple | set | frozenset):
        for entry in value:
            cells += chosen_cells(entry)
    return cells
