"""One table of result by model, for the studies that name one `report.collection`."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Cell, grouped
from layerclaims.report.claims import ClaimView
from layerclaims.report.rendering import MARKS, slug
from layerclaims.report.views import StudyView


class Entry(NamedTuple):
    """One result in one model."""

    claim: ClaimView
    verdict: Verdict
    cells: list[Cell]
    is_predicted: bool  # whether it was registered before its evidence

    @property
    def value(self) -> str:
        """Its one value; or how many of its cells pass."""
        if self.cells[1:]:
            return f"{sum(c.verdict is Verdict.SUPPORTED for c in self.cells)}/{len(self.cells)}"
        cell = self.cells[0]
        if cell.value is None or cell.curve:
            return ""
        why = "" if self.verdict is Verdict.SUPPORTED else self.claim.pvalue_of(cell)
        return cell.shown(cell.value, 2) + why

    def __str__(self) -> str:
        words = [MARKS[self.verdict], self.value]
        if not self.is_predicted:
            words.append("†")
        if self.claim.warning:
            words.append("‡")
        return " ".join(filter(None, words))


class Row(NamedTuple):
    study: StudyView
    label: str
    entries: dict[str, Entry]  # by the model's label

    @property
    def anchor(self) -> str:
        return slug(self.study.name, "row", str(list(self.study.rows).index(self.label)))

    @property
    def number(self) -> str:
        """What the values are, if the registration says so in a few words."""
        return next((n for c in self.study.rows[self.label] if (n := c.wording.number)), "")


class Collection(NamedTuple):
    name: str
    rows: list[Row]
    models: list[str]  # those of half the rows or more, which get a column

    @property
    def anchor(self) -> str:
        return slug(self.name, "by-model")

    def others(self, row: Row) -> dict[str, Entry]:
        return {model: entry for model, entry in row.entries.items() if model not in self.models}

    @property
    def has_others(self) -> bool:
        return any(map(self.others, self.rows))


def rows(view: StudyView) -> list[Row]:
    found = []
    for label, claims in view.rows.items():
        entries = {}
        for claim in claims:
            for overall in filter(None, map(claim.headline, claim.overalls)):
                for model, cells in grouped(overall.cells, lambda cell: cell.model).items():
                    is_earned = claim.status_of(cells) == "registered"
                    entry = Entry(claim, overall.by_model[model], cells, is_earned)
                    entries[view.label(model or overall.cohort)] = entry
        found.append(Row(view, label, entries))
    return [row for row in found if row.entries]


def of(views: Sequence[StudyView]) -> list[Collection]:
    """A study with rows and no collection has a table of its own."""
    every = (row for view in views for row in rows(view))
    named = grouped(every, lambda r: r.study.registration.report.collection or r.study.name)
    found = []
    for name, own in named.items():
        counts = Counter(model for row in own for model in row.entries)
        found.append(Collection(name, own, [m for m, n in counts.items() if 2 * n >= len(own)]))
    return found
