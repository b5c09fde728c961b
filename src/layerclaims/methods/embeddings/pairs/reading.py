"""Read sentence pairs out of a table. Every row becomes a pair, or an error that names it.

A column has one of four roles: "first", "second", "score" and "label". Only the two sentences are
required. Where there is no column of scores, the labels serve as scores.
"""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from layerclaims._files import digest
from layerclaims.datasets.cells import (
    MISSING_MARKS,
    column_numbers,
    id_key,
    label_key,
    required_text,
    trimmed_text,
)
from layerclaims.datasets.columns import Column
from layerclaims.datasets.table_files import read_table
from layerclaims.datasets.tables import DataTable, Dialect
from layerclaims.errors import LayerclaimsError

_USUAL_NAMES = {
    "first": (
        *("sentence1", "sent1", "text1", "question1", "s1"),
        *("sentence_a", "sent_a", "text_a", "question_a", "s_a"),
        *("first", "premise", "anchor", "query"),
    ),
    "second": (
        *("sentence2", "sent2", "text2", "question2", "s2"),
        *("sentence_b", "sent_b", "text_b", "question_b", "s_b"),
        *("second", "hypothesis", "positive", "passage", "document"),
    ),
    "score": (
        "score",
        "similarity",
        "similarity_score",
        "relatedness_score",
        "gold_score",
        "rating",
    ),
    "label": ("label", "gold_label", "is_duplicate", "is_paraphrase"),
}
_POSITIONS_WITHOUT_HEADER = {"first": 1, "second": 2, "score": 3}
_DEFAULT_SCORE_RANGE = (0, 5)


class Pair(NamedTuple):
    """Two sentences, their score on a scale from 0 to 1, their label, and their row's number."""

    first: str
    second: str
    score: float | None
    label: str | None
    row: int

    @property
    def sentences(self) -> tuple[str, str]:
        return self.first, self.second

    def trimmed(self) -> "Pair":
        """Return the pair without any spaces around its sentences."""
        return self._replace(first=self.first.strip(), second=self.second.strip())


@dataclass(frozen=True)
class PairLayout(Dialect):
    """How to read a file of pairs. All fields but `scored` are a set's settings of those names.

    Attributes
    ----------
    columns : The name or the position that the user chose for each role.
    score_range : The lowest and the highest score that the file may have.
    labels : The score of each label.
    skip_unscored : Whether to leave out a row with no score, rather than refuse it.
    scored : Whether to read scores at all. They are not needed where labels only choose the pairs.
    """

    columns: Mapping[str, str | int | None] = field(default_factory=dict)
    score_range: tuple[float, float] | None = None
    labels: Mapping[str, float] | None = None
    skip_unscored: bool = False
    scored: bool = True

    def column_for(self, role: str) -> Column:
        position = _POSITIONS_WITHOUT_HEADER.get(role)
        return Column(f"columns.{role}", self.columns.get(role), _USUAL_NAMES[role], position)

    def normalised_label(self, label: object) -> str:
        """Spell a label as a Pair holds it, which is in lower case unless `case` is "keep"."""
        if self.case == "keep":
            return id_key(trimmed_text(label))
        return label_key(label)


def open_table(path: Path, layout: PairLayout, suffix: str | None = None) -> DataTable:
    """Read a file of pairs as a table. `suffix` gives its type, if its name does not."""
    sentence_columns = [layout.column_for("first"), layout.column_for("second")]
    has_chosen_positions = not layout.header and any(layout.columns.values())
    table = read_table(path, sentence_columns, layout, suffix=suffix, ragged=has_chosen_positions)
    if not has_chosen_positions:
        remedy = "Set columns.first, columns.second and columns.score to their positions"
        table.check_width(len(_POSITIONS_WITHOUT_HEADER), remedy)
    return table


def _indices_by_role(table: DataTable, layout: PairLayout) -> dict[str, int]:
    """Return the index of the column that has each role. A role that none has is left out."""
    indices = {}
    for role in _USUAL_NAMES:
        column = layout.column_for(role)
        if table.should_read(column):
            indices[role] = table.index_of(column)

    chose_only_label = layout.columns.get("label") and not layout.columns.get("score")
    if "label" in indices and (layout.labels or chose_only_label or "score" not in indices):
        indices["score"] = indices["label"]
    if not layout.scored:
        indices.pop("score", None)
    elif "score" not in indices and (layout.score_range or layout.labels):
        raise LayerclaimsError(
            f'{table.path}: has no score column. Set columns.score = "its name".'
        )
    return indices


def _rows_with_scores(table: DataTable, score_index: int, layout: PairLayout) -> DataTable:
    """Return the rows that have a score, which must be all unless `skip_unscored` is set."""
    missing_marks = MISSING_MARKS if layout.missing is None else layout.missing
    not_scores = {"", *missing_marks} - set(layout.labels or ())
    row_numbers = []
    for number, (where, cell) in zip(table.row_numbers, table.cells_at(score_index), strict=True):
        if id_key(trimmed_text(cell)) not in not_scores:
            row_numbers.append(number)
        elif not layout.skip_unscored:
            raise LayerclaimsError(
                f"{where} has no score. Fill it in, or set skip_unscored = true."
            )
    if not row_numbers:
        raise LayerclaimsError(f"{table.path}: no row has a score. Check columns.score.")
    return table.with_rows(row_numbers)


def _scores_of_labels(table: DataTable, index: int, labels: Mapping[str, float]) -> list[float]:
    """Look up each row's score by its label, and scale the scores to run from 0 to 1.

    A label that `labels` spells exactly goes before one that differs from it in case.
    """
    score_by_label = {label_key(label): score for label, score in labels.items()} | dict(labels)
    low, high = min(score_by_label.values()), max(score_by_label.values())
    scores = []
    for where, cell in table.cells_at(index):
        label = required_text(where, cell, "label").strip()
        score = score_by_label.get(label, score_by_label.get(label_key(label)))
        if score is None:
            raise LayerclaimsError(f"{where} has the label {label!r:.60}. Add it to labels.")
        scores.append((score - low) / (high - low))
    return scores


def _numeric_scores(table: DataTable, index: int, layout: PairLayout) -> list[float]:
    """Read each row's score, and scale it so that `score_range` runs from 0 to 1."""
    low, high = layout.score_range or _DEFAULT_SCORE_RANGE
    cells = table.cells_at(index)
    numbers = column_numbers(cells, layout.decimal, largest=max(-low, high))
    scores = []
    for (where, cell), number in zip(cells, numbers, strict=True):
        if math.isnan(number):
            raise LayerclaimsError(
                f"{where} has the score {trimmed_text(cell)!r:.60}, which is not a number. Correct "
                "it, or give each label a score, as in labels = { same = 1, different = 0 }."
            )
        if not low <= number <= high:
            raise LayerclaimsError(
                f"{where} has the score {trimmed_text(cell)}, outside {low:g} to {high:g}. "
                "Correct it, or set score_range."
            )
        scores.append(round((number - low) / (high - low), 6))
    return scores


def _sentences_by_row(table: DataTable, index: int, what: str) -> dict[int, str]:
    """Map each row's number to its sentence in one column, which errors call `what`."""
    sentences = [required_text(where, cell, what) for where, cell in table.cells_at(index)]
    return dict(zip(table.row_numbers, sentences, strict=True))


def _sort_key(pair: Pair) -> tuple[str, float, str, str]:
    """Sort by the SHA-256 of the trimmed sentences. The rest only orders a pair's repeats."""
    sentences = "\t".join(pair.trimmed().sentences)
    sentence_hash = hashlib.sha256(sentences.encode()).hexdigest()
    return sentence_hash, pair.score or 0, pair.label or "", pair.first + pair.second


def pairs_in(table: DataTable, layout: PairLayout) -> list[Pair]:
    """Return a table's pairs sorted by their hashes, whatever the order of its rows."""
    indices = _indices_by_role(table, layout)
    # The sentences are checked in every row, even in one that is then skipped for having no score.
    firsts = _sentences_by_row(table, indices["first"], "first sentence")
    seconds = _sentences_by_row(table, indices["second"], "second sentence")

    scores: Sequence[float | None] = [None] * len(table)
    if "score" in indices:
        table = _rows_with_scores(table, indices["score"], layout)
        if layout.labels:
            scores = _scores_of_labels(table, indices["score"], layout.labels)
        else:
            scores = _numeric_scores(table, indices["score"], layout)
    labels: Sequence[str | None] = [None] * len(table)
    if "label" in indices:
        labels = [layout.normalised_label(cell) for cell in table.values_at(indices["label"])]

    rows = zip(table.row_numbers, scores, labels, strict=True)
    pairs = [Pair(firsts[row], seconds[row], score, label, row) for row, score, label in rows]
    return sorted(pairs, key=_sort_key)


def read_pairs(path: Path, layout: PairLayout, suffix: str | None = None) -> list[Pair]:
    """Read a file's pairs, sorted by their hashes. `suffix` overrides the file's own."""
    return pairs_in(open_table(path, layout, suffix), layout)


def check_labels(table: DataTable, layout: PairLayout) -> None:
    """Refuse a slip in the labels, which would drop a pair from a set that is chosen by label."""
    column = layout.column_for("label")
    if table.should_read(column):
        table.classes(column, "label")


def other_columns(table: DataTable, layout: PairLayout) -> dict[str, list[Any]]:
    """Return the cells of each column that is not part of a Pair, under a name of its own."""
    used_indices = _indices_by_role(table, layout).values()
    columns = {}
    for index, name in enumerate(map(trimmed_text, table.names)):
        if index in used_indices:
            continue
        if not name:
            name = f"column {index + 1}"
        elif name in columns or name in Pair._fields:
            name = f"{name} (column {index + 1})"
        columns[name] = table.values_at(index)
    return columns


def fingerprint(pairs: Sequence[Pair], *, with_labels: bool = False) -> str:
    """Return a digest of the trimmed sentences and their scores, whatever file they came in."""
    records = []
    for pair in pairs:
        record = [*pair.trimmed().sentences, pair.score]
        if with_labels:
            record.append(pair.label)
        records.append(record)
    return digest(records)
