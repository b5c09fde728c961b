"""Draft the study that would run a notebook's experiment again: its spec, table and statistic."""

import json
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from layerclaims._words import key_for_repeats
from layerclaims.datasets import frames
from layerclaims.datasets.cells import plain_cell
from layerclaims.datasets.columns import Column
from layerclaims.datasets.frames import TableLike
from layerclaims.datasets.tables import DataTable
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.interventions import tables
from layerclaims.methods.interventions.effects import EffectResult
from layerclaims.methods.interventions.function_files import FunctionFile
from layerclaims.methods.interventions.plans import Attachment
from layerclaims.methods.interventions.spec import ExperimentSpec
from layerclaims.methods.interventions.tables import PromptTable, TableColumns
from layerclaims.methods.reading.source import ReadSettings
from layerclaims.methods.texts.drafts import Cell, Draft
from layerclaims.stats import labels
from layerclaims.stats.choices import Choice, RowSet, first_defect

# The statistics that a claim can check, each with its words.
_OF_A_CELL = {
    "effect": "the mean {}",
    "mean": "the mean {}",
    "restored": "the share of the {} restored",
}
_OF_THE_GRID = {"largest": "the largest mean {}", "smallest": "the smallest mean {}"}
_OVER_SCALES = {
    "slope": "the mean {}, for each unit of scale,",
    "wrong_way": "the share of rows with a {} in the wrong direction",
}
CellKey = list[str | int]


def _json_lines(data: DataTable, columns: TableColumns) -> str:
    """Write the columns that an experiment reads, with the cells as they were given."""
    wanted = {columns.text or "text": columns.text_column}
    wanted |= {name: Column("", name) for name in columns.names()}
    cells = {}
    for name, column in wanted.items():
        if data.matches(column):
            cells[name] = data.values(column)
    if columns.keeps_cells:
        cells = {name: data.values_at(index) for name, index in tables.named_columns(data).items()}
    lines = []
    for row in zip(*cells.values(), strict=True):
        record = dict(zip(cells, map(plain_cell, row), strict=True))
        lines.append(json.dumps(record, ensure_ascii=False) + "\n")
    return "".join(lines)


def _cell_key(axes: labels.Axes, cell: Cell) -> tuple[CellKey, dict[str, Any]]:
    """Check a cell. Return it as an index that a test can hold, and its label on each axis."""
    entries: Sequence[Any] = cell if isinstance(cell, tuple | list) else [cell]
    try:
        key = [str(entry) if isinstance(entry, str) else operator.index(entry) for entry in entries]
        positions = map(operator.index, labels.positions(tuple(key), axes))
        cell_labels = {axis: axes[axis][index] for axis, index in zip(axes, positions, strict=True)}
    except (IndexError, KeyError, TypeError, ValueError):
        raise LayerclaimsError(
            f"cell: {cell!r:.60} is no cell of {' × '.join(axes) or 'this result'}. Give an entry "
            "of each axis."
        ) from None
    for axis, entry in zip(axes, key, strict=False):
        if axis == "block" and "head" not in axes and str(entry).endswith("%"):
            # A percentage is another block in another model, so the label keeps the percentage.
            cell_labels[axis] = f"at {entry} of the depth"
    return key, cell_labels


def _allowing_for_search(spec: ExperimentSpec, statistic: str) -> str:
    """Name the form of a statistic whose intervals hold for any cell that one may pick."""
    if statistic == "restored":
        return "simultaneous_restored"
    if statistic in _OVER_SCALES or (statistic == "mean" and spec.makes_edits):
        return f"{statistic}.allowing_for_search()"
    return "simultaneous"


@dataclass(frozen=True)
class Call:
    """All that a study needs to run a notebook's experiment again.

    Attributes
    ----------
    data : The table that it was given.
    choices : The rows on which its heads, direction or circuit were chosen.
    rows : The rows that it ran on.
    """

    spec: ExperimentSpec
    data: DataTable
    attachment: Attachment | None
    reading: ReadSettings
    seed: int
    choices: Sequence[Choice]
    rows: RowSet

    def _new_table(self, rows: TableLike) -> tuple[DataTable, PromptTable]:
        """Read the new rows of a study, and refuse any text that the call has already run."""
        columns = self.spec.columns
        data = frames.as_table(rows, columns.text_column)
        table = tables.read(data, columns)
        explored_texts = tables.read(self.data, columns).texts
        key = key_for_repeats([*explored_texts, *table.texts])
        explored_keys = set(map(key, explored_texts))
        repeats = [text for text in table.texts if key(text) in explored_keys]
        if repeats:
            raise LayerclaimsError(
                f"A new row has a text that you have already run, {repeats[0]!r:.80}, so a claim "
                "about it is not made in advance. Leave it out."
            )
        return data, table

    def _words(self, template: str, quantity: str, statistic: str, cell: Mapping[str, Any]) -> str:
        """Describe a statistic of one cell. `template` has a gap for the `quantity`."""
        words = template.format(quantity)
        action, described_axes = self.spec.describe(cell)
        if action and self.spec.makes_edits:
            words += f" by {action}" if statistic == "restored" else f" after {action}"
        elif action:
            words += f" {action}"
        for axis, label in cell.items():
            if axis not in described_axes:
                words += f" in {axis} {label}"
        return words

    def _statistic(
        self, result: EffectResult, metric: str | None, cell: Cell | None, *, on_own_rows: bool
    ) -> tuple[str, str]:
        """Write the claim's statistic as Python that follows the result, and describe it in words.

        The cell was picked with all the others in view. On the rows or the groups that gave the
        result, its interval must allow for that search.
        """
        axes = dict(result.axes)
        if metric in _OVER_SCALES:
            axes.pop("scale", None)
        is_whole_grid = bool(axes) and cell is None
        default_metric = "largest" if is_whole_grid else "effect"
        # A metric such as "direct.effect" names the path before its statistic.
        path, dot, statistic = (metric or default_metric).rpartition(".")
        offered = dict(_OF_THE_GRID if is_whole_grid else _OF_A_CELL)
        if hasattr(result, "slope") and not is_whole_grid:
            offered |= _OVER_SCALES
        if statistic not in offered or path not in ("", "direct"):
            hint = ". For the others, name a cell" if is_whole_grid else ""
            raise LayerclaimsError(f"{unknown('metric', str(metric), offered)}{hint}.")
        # If the result lacks the path or the statistic, these lookups raise with the reason.
        result_of_path = getattr(result, path) if path else result
        getattr(result_of_path, statistic)

        quantity = result.label.replace("Change", "change")
        if statistic in ("mean", "restored"):
            quantity = result.quantity
        if path or "total" not in self.spec.paths:
            quantity = f"direct {quantity}"
        if cell is None:
            words = self._words(offered[statistic], quantity, statistic, {})
            return f".{path}{dot}{statistic}", words
        key, cell_labels = _cell_key(axes, cell)
        attribute = _allowing_for_search(self.spec, statistic) if on_own_rows else statistic
        words = self._words(offered[statistic], quantity, statistic, cell_labels)
        return f".{path}{dot}{attribute}{json.dumps(key, ensure_ascii=False)}", words

    def draft_of_effects(
        self,
        result: EffectResult,
        name: str,
        metric: str | None,
        cell: Cell | None,
        rows: TableLike | None,
        root: Path,
    ) -> Draft:
        """Draft the study `name` of one cell of a grid of effects, or of its best cell."""

        def statistic(on_own_rows: bool) -> tuple[str, str]:
            code, words = self._statistic(result, metric, cell, on_own_rows=on_own_rows)
            return f'texts.experiment(model, "{name}"){code}', words

        tails = 2 if self.spec.tested_side == "two-sided" else 1
        return self.draft(name, rows, root, statistic, draws=result._data.draw_count, tails=tails)

    def draft(
        self,
        name: str,
        rows: TableLike | None,
        root: Path,
        statistic: Callable[[bool], tuple[str, str]],
        *,
        draws: int | None = None,
        tails: int = 2,
    ) -> Draft:
        """Draft the study `name`, on the call's own rows or on new `rows`.

        `statistic` is told whether those rows share any with the call's. It returns the Python that
        gives the claim's Estimate, and the same in words. `draws` and `tails` are as in a `Draft`.
        """
        if not self.reading.model:
            raise LayerclaimsError(
                "A study cannot name a model that you loaded or changed yourself. Run it by its "
                "Hub id or folder, or through `load`."
            )
        if rows is None:
            data, table = self.data, tables.read(self.data, self.spec.columns)
        else:
            data, table = self._new_table(rows)
        circularity = first_defect(self.choices, table.row_set)
        if circularity and not self.spec.allows_same_rows:
            reason, remedy = circularity.args
            raise LayerclaimsError(f"Nothing was written, because {reason}. {remedy}.")
        on_own_rows = bool(self.rows.shared_with(table.row_set))
        code, quantity = statistic(on_own_rows)

        function_file = FunctionFile(root, f"edits/{name.replace('-', '_')}.py")
        spec = self.spec.admitting(circularity).with_functions(function_file.reference)
        keys = {"file": f"data/{name}.jsonl"} | spec.model_dump(mode="json", exclude_defaults=True)
        files = {keys["file"]: _json_lines(data, spec.columns)}
        if self.attachment is not None:
            path = f"data/{name}-{spec.attachment_key}.json"
            keys[spec.attachment_key] = path
            files[path] = self.attachment.to_json()
        copied_functions = function_file.source()
        if copied_functions:
            files[function_file.path] = copied_functions

        return Draft(
            {},
            {},
            self.seed,
            quantity,
            code,
            experiments={name: keys},
            files=files,
            run_as=self.reading,
            units=table.units,
            draws=draws,
            tails=tails,
            fits_one_model=self.attachment is not None,
        )
