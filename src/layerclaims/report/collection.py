"""Arrange results in a table with a row for each result and a column for each model.

A registration lists its rows under `report.rows`. The studies that name the same
`report.collection` share one table, and a study that names none gets a table of its own.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Cell, grouped
from layerclaims.report.claim_view import ClaimView
from layerclaims.report.escaping import slug
from layerclaims.report.rendering import VERDICT_MARKS
from layerclaims.report.views import StudyView

_KEY = (
    "✓ supported, ✗ not supported, ? inconclusive, – not evaluated. A number is the claim's value; "
    "a fraction counts the layers or parts that pass. † marks a post hoc result; any other "
    "was registered before its model ran."
)
_KEY_TO_WARNINGS = "‡ marks a claim that a rehearsal found cannot be trusted."


class CollectionEntry(NamedTuple):
    """One result in one model. As text, it is a mark and a value, such as "✓ 0.81 †"."""

    claim: ClaimView
    verdict: Verdict
    cells: list[Cell]
    is_registered: bool  # whether the claim was fixed before this model was run

    @property
    def value(self) -> str:
        """The value of its one cell, or else how many of its cells pass, such as "11/12"."""
        if len(self.cells) > 1:
            passing = sum(cell.verdict is Verdict.SUPPORTED for cell in self.cells)
            return f"{passing}/{len(self.cells)}"
        cell = self.cells[0]
        if cell.value is None or cell.curve:  # A place in a curve means nothing without the curve.
            return ""
        value = cell.shown(cell.value, 2)
        if self.verdict is Verdict.SUPPORTED:
            return value
        return value + self.claim.pvalue_suffix(cell)  # which may be why a large value fails

    def __str__(self) -> str:
        words = [VERDICT_MARKS[self.verdict]]
        if self.value:
            words.append(self.value)
        if not self.is_registered:
            words.append("†")
        if self.claim.preregistration.warning:
            words.append("‡")
        return " ".join(words)


class CollectionRow(NamedTuple):
    """One result of one study, in every model that it was tested on."""

    study: StudyView
    label: str
    anchor: str  # the id of the row in the HTML page
    quantity: str  # what the values are, or "" if the registration does not say
    entries: dict[str, CollectionEntry]  # by the model's label


class CollectionTable(NamedTuple):
    """A table with a row for each result and a column for each model.

    A model that is in fewer than half the rows has no column of its own, and goes under "Also".
    """

    name: str
    rows: list[CollectionRow]
    column_models: list[str]  # the labels of the models that have a column of their own

    @property
    def anchor(self) -> str:
        """The id of the table in the HTML page, which also names its files."""
        return slug(self.name, "by-model")

    def other_entries(self, row: CollectionRow) -> dict[str, CollectionEntry]:
        """Return a row's entries for the models that have no column of their own."""
        entries = row.entries.items()
        return {model: entry for model, entry in entries if model not in self.column_models}

    @property
    def has_other_entries(self) -> bool:
        return any(self.other_entries(row) for row in self.rows)

    @property
    def key(self) -> str:
        """The sentences that explain the marks in the table."""
        for row in self.rows:
            if any(entry.claim.preregistration.warning for entry in row.entries.values()):
                return f"{_KEY} {_KEY_TO_WARNINGS}"
        return _KEY


def rows_of_study(study: StudyView) -> list[CollectionRow]:
    """List those of a study's rows that have a verdict in some model."""
    rows = []
    for index, (label, claims) in enumerate(study.claims_by_row.items()):
        entries: dict[str, CollectionEntry] = {}
        for claim in claims:
            entries.update(_entries_by_model(claim))
        if not entries:
            continue
        quantities = [claim.wording.number for claim in claims if claim.wording.number]
        quantity = quantities[0] if quantities else ""
        anchor = slug(study.name, "row", str(index))
        rows.append(CollectionRow(study, label, anchor, quantity, entries))
    return rows


def _entries_by_model(claim: ClaimView) -> dict[str, CollectionEntry]:
    """Map each model's label to its entry, taken from the verdict that speaks for its cohort."""
    entries = {}
    for cohort in claim.overalls_by_cohort:
        overall = claim.cohort_overall(cohort)
        if overall is None:
            continue
        for model, cells in grouped(overall.cells, lambda cell: cell.model).items():
            is_registered = claim.preregistration.status_of(cells) == "registered"
            label = claim.study.label(model or cohort)  # A cell about a whole cohort has no model.
            entries[label] = CollectionEntry(claim, overall.by_model[model], cells, is_registered)
    return entries


def collection_tables(studies: Sequence[StudyView]) -> list[CollectionTable]:
    """Gather the rows of all studies into a table for each collection."""
    rows_by_collection: dict[str, list[CollectionRow]] = {}
    for study in studies:
        name = study.registration.report.collection or study.name
        for row in rows_of_study(study):
            rows_by_collection.setdefault(name, []).append(row)

    tables = []
    for name, rows in rows_by_collection.items():
        row_counts: Counter[str] = Counter()
        for row in rows:
            row_counts.update(row.entries.keys())
        column_models = [model for model, count in row_counts.items() if count >= len(rows) / 2]
        tables.append(CollectionTable(name, rows, column_models))
    return tables
