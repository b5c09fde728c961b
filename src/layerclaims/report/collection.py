"""Arrange results in a table with a row for each result and a column for each model.

A registration lists its rows under `report.rows`. The studies that name the same
`report.collection` share one table, and a study that names none gets a table of its own.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from layerclaims._words import counted, listing
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Cell, Overall, grouped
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

# The words for a check that weakens a result, by whether it is a control and by its verdict. The
# most serious come first.
_DOUBTS: dict[tuple[bool, Verdict | None], str] = {
    (True, Verdict.NOT_SUPPORTED): "it does not beat its control",
    (False, Verdict.NOT_SUPPORTED): "another analysis decides otherwise",
    (True, Verdict.INCONCLUSIVE): "its control is inconclusive",
    (False, Verdict.INCONCLUSIVE): "another analysis is inconclusive",
}


class CollectionEntry(NamedTuple):
    """One result in one model. As text, it is a mark and a value, such as "✓ 0.81 †"."""

    claim: ClaimView
    overall: Overall  # the verdict of the model's whole cohort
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

    @property
    def shown_cell(self) -> Cell:
        """The cell that a link to this entry opens: the first that has the entry's verdict."""
        return next((cell for cell in self.cells if cell.verdict is self.verdict), self.cells[0])

    @property
    def doubt(self) -> str:
        """Say how the claim's checks weaken a supported verdict in this model, if they do."""
        if self.verdict is not Verdict.SUPPORTED:
            return ""
        model = self.cells[0].model
        doubts = []
        for check, overall in self.claim.check_verdicts_on(self.overall):
            verdict = overall.by_model.get(model)
            is_control = check.spec.control_for == self.claim.name
            if (is_control, verdict) in _DOUBTS:
                doubts.append(_DOUBTS[is_control, verdict])
        return min(doubts, key=list(_DOUBTS.values()).index, default="")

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

    @property
    def holds_everywhere(self) -> bool:
        return all(entry.verdict is Verdict.SUPPORTED for entry in self.entries.values())

    @property
    def caveat(self) -> str:
        """Word what weakens the result, such as "its control is inconclusive in gpt2"."""
        models_by_doubt = grouped(self.entries, lambda model: self.entries[model].doubt)
        models_by_doubt.pop("", None)
        return listing(
            f"{doubt} in {name_or_count(models)}" for doubt, models in models_by_doubt.items()
        )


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

    @property
    def studies(self) -> list[StudyView]:
        return list(dict.fromkeys(row.study for row in self.rows))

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


def name_or_count(models: list[str]) -> str:
    """Name the models if there are at most three, and otherwise count them, as in "5 models"."""
    return listing(models) if len(models) <= 3 else counted(len(models), "model")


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
            verdict = overall.by_model[model]
            entries[label] = CollectionEntry(claim, overall, verdict, cells, is_registered)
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
