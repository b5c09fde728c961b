"""The table and the statistic of a study that would run a notebook's experiment again."""

import json
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from layerclaims._words import gist
from layerclaims.datasets import frames
from layerclaims.datasets.columns import Column, Sheet
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.interventions import prompts
from layerclaims.methods.interventions.effects import EffectResult
from layerclaims.methods.interventions.functions import Call
from layerclaims.methods.interventions.specs import COLUMNS, Procedure, place_in_words
from layerclaims.methods.texts.drafts import Draft
from layerclaims.stats import labels
from layerclaims.stats.choices import RowSet, first_defect

_OF_A_CELL = {
    "effect": "the mean {}",
    "mean": "the mean {}",
    "restored": "the share of the {} restored",
}
_OF_THE_GRID = {"largest": "the largest mean {}", "smallest": "the smallest mean {}"}


def _names(given: Any) -> list[str]:
    if isinstance(given, dict | list):
        return [
            n
            for each in (given.values() if isinstance(given, dict) else given)
            for n in _names(each)
        ]
    return [given] if isinstance(given, str) else []


def _lines(sheet: Sheet, how: Procedure) -> str:
    """The columns that it reads, with the cells as they were given."""
    columns = {how.text or "text": prompts.text_column(how)}
    columns |= {n: Column("", n) for n in _names(how.model_dump(mode="json", include=COLUMNS))}
    cells = {
        name: [cell for _, cell in sheet.cells(c)] for name, c in columns.items() if sheet.places(c)
    }
    rows = (dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True))
    return "".join(f"{json.dumps(row, ensure_ascii=False, default=_plain)}\n" for row in rows)


def _plain(cell: Any) -> Any:
    return cell.tolist() if hasattr(cell, "tolist") else str(cell)


def _new_sheet(call: Call, rows: Any) -> Sheet:
    sheet = frames.sheet(rows, prompts.text_column(call.how))
    seen = set(map(gist, prompts.read(call.sheet, call.how).texts))
    for text in (text for text in prompts.read(sheet, call.how).texts if gist(text) in seen):
        raise LayerclaimsError(
            f"A new row has a text that you have already run, {text!r:.80}, so a claim about it is "
            "not made in advance. Leave it out."
        )
    return sheet


def _cell_key(result: EffectResult, cell: Any) -> tuple[list[str | int], dict[str, int]]:
    """Check a cell. Return it as an index that a test can hold, and its position on each axis."""
    entries = cell if isinstance(cell, tuple | list) else [cell]
    try:
        key = [str(entry) if isinstance(entry, str) else operator.index(entry) for entry in entries]
        positions = labels.positions(tuple(key), result.axes)
        is_one_cell = result.by_row[0][positions].ndim == 0
    except (IndexError, KeyError, TypeError):
        is_one_cell = False
    if not is_one_cell:
        raise LayerclaimsError(
            f"cell: {cell!r:.60} is no cell of {' × '.join(result.axes) or 'this result'}. "
            "Give an entry of each axis."
        )
    return key, dict(zip(result.axes, positions, strict=True))


def _searched(result: EffectResult, metric: str) -> str:
    """Name the form of a metric whose intervals hold for any cell that one may pick."""
    if metric == "restored":
        return "simultaneous_restored"
    if metric == "mean" and hasattr(result, "unedited"):
        return "mean.allowing_for_search()"
    return "simultaneous"


def _statistic(
    result: EffectResult, metric: str | None, cell: Any, *, on_own_rows: bool
) -> tuple[str, str]:
    """Write the claim's statistic as Python that follows the result, and describe it in words.

    The cell was picked with all the others in view. On the rows or the groups that gave the result,
    its interval must allow for that search.
    """
    is_whole_grid = bool(result.axes) and cell is None
    prefix, dot, name = (metric or ("largest" if is_whole_grid else "effect")).rpartition(".")
    offered = _OF_THE_GRID if is_whole_grid else _OF_A_CELL
    if name not in offered or prefix not in ("", "direct"):
        hint = ". For the others, name a cell" if is_whole_grid else ""
        raise LayerclaimsError(f"{unknown('metric', str(metric), offered)}{hint}.")
    getattr(result.direct if prefix else result, name)  # This refuses a metric that it lacks.
    if cell is None:
        return f".{prefix}{dot}{name}", _words(result, offered[name], name, prefix, {}, [])
    key, positions = _cell_key(result, cell)
    attribute = _searched(result, name) if on_own_rows else name
    words = _words(result, offered[name], name, prefix, positions, key)
    return f".{prefix}{dot}{attribute}{json.dumps(key)}", words


def _words(
    result: EffectResult,
    template: str,
    metric: str,
    prefix: str,
    positions: Mapping[str, int],
    key: Sequence[str | int],
) -> str:
    """Describe a statistic at the cell with these positions on the result's axes."""
    how: Procedure = result._data.call.how
    cell = {axis: result.axes[axis][position] for axis, position in positions.items()}
    for axis, entry in zip(result.axes, key, strict=False):
        if axis == "block" and "head" not in cell and str(entry).endswith("%"):
            cell[axis] = f"at {entry} of the depth"  # which is another block in another model
    is_level = metric in ("mean", "restored")
    quantity = result.quantity if is_level else result.label.replace("Change", "change")
    words = template.format(f"direct {quantity}" if prefix or how.direct == "only" else quantity)
    if how.sweeps_layers and "layer" in cell:
        how = how.model_copy(update={"layer": cell.pop("layer")})
    if "head" in cell and how.is_sweep:
        how = how.model_copy(update={"heads": f"{cell.pop('block')}.{cell.pop('head')}"})
    if how.method in ("patch", "ablate", "steer"):
        place = ""
        if "position" in cell:
            del cell["position"]
            place = _place_in_words(positions["position"])
        elif "place" in cell:
            label = cell.pop("place")
            written = how.at[positions["place"]] if isinstance(how.at, tuple) else label
            place = _place_in_words(written)
        words += f" {'by' if metric == 'restored' else 'after'} {how.edit(place)}"
    elif how.method == "lens":
        words += " under the logit lens"
    return words + "".join(f" in {axis} {label}" for axis, label in cell.items())


def _place_in_words(place: str | float) -> str:
    if isinstance(place, str):
        return place_in_words(place)
    return place_in_words("last") if place == -1 else f"position {place}"


def _refuse_circular(call: Call, tested: RowSet) -> None:
    """Refuse a claim that would test heads or a direction on the rows that chose them."""
    defect = first_defect(call.choices, tested)
    if defect:
        reason, remedy = defect.args
        raise LayerclaimsError(f"Nothing was written, because {reason}. {remedy}.")


def of_effects(result: EffectResult, name: str, metric: str | None, cell: Any, rows: Any) -> Draft:
    call: Call | None = result._data.call
    if not call:
        raise LayerclaimsError("This result is a study's already. Add the claim to that study.")
    if not call.reading.model:
        raise LayerclaimsError(
            "A study cannot name a loaded model. Run it by its Hub id or folder."
        )
    sheet = call.sheet if rows is None else _new_sheet(call, rows)
    tested = prompts.read(sheet, call.how)
    _refuse_circular(call, tested.row_set)
    own_rows = result._data.row_set
    on_own_rows = bool(own_rows and own_rows.shared_with(tested.row_set))
    statistic, quantity = _statistic(result, metric, cell, on_own_rows=on_own_rows)
    files = {f"data/{name}.jsonl": _lines(sheet, call.how)}
    table = {"file": f"data/{name}.jsonl"} | call.how.model_dump(mode="json", exclude_defaults=True)
    if call.direction is not None:
        table["direction"] = f"data/{name}-direction.json"
        files[table["direction"]] = call.direction.to_json()
    statistic = f'texts.experiment(model, "{name}"){statistic}'
    return Draft(
        {},
        {},
        call.seed,
        quantity,
        statistic,
        experiments={name: table},
        files=files,
        run_as=call.reading,
        units=tested.units,
        draws=result._data.draw_count,
        tails=2 if call.how.tested_side == "two-sided" else 1,
    )
