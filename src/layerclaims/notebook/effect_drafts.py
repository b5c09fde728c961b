"""The table and the statistic of a study that would run a notebook's experiment again."""

import json
import re
from collections.abc import Sequence
from typing import Any

from layerclaims._words import gist
from layerclaims.analyses.effects import EffectResult
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.evidence import prompts
from layerclaims.evidence.columns import Column, Sheet
from layerclaims.notebook import tables
from layerclaims.notebook.drafts import Draft
from layerclaims.notebook.interventions import Call
from layerclaims.registration.experiments import COLUMNS, Procedure, place_in_words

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
    sheet = tables.sheet(rows, prompts.text_column(call.how))
    seen = set(map(gist, prompts.read(call.sheet, call.how).texts))
    for text in (text for text in prompts.read(sheet, call.how).texts if gist(text) in seen):
        raise LayerclaimsError(
            f"A new row has a text that you have already run, {text!r:.80}, so a claim about it is "
            "not made in advance. Leave it out."
        )
    return sheet


def _statistic(result: EffectResult, metric: str | None, cell: Any) -> tuple[str, str]:
    """As Python that follows the result, and in words."""
    is_grid = bool(result.axes) and cell is None
    prefix, dot, own = (metric or ("largest" if is_grid else "effect")).rpartition(".")
    offered = _OF_THE_GRID if is_grid else _OF_A_CELL
    if own not in offered or prefix not in ("", "direct"):
        how = ". For the others, name a cell" * is_grid
        raise LayerclaimsError(f"{unknown('metric', str(metric), offered)}{how}.")
    found, index = getattr(result.direct if prefix else result, own), ""
    if cell is not None:
        is_head = isinstance(cell, str) and re.fullmatch(r"\d+\.\d+", cell)
        keys = (
            map(int, cell.split("."))
            if is_head
            else cell
            if isinstance(cell, tuple | list)
            else [cell]
        )
        key = [each if isinstance(each, str) else int(each) for each in keys]
        try:
            float(found[*key])
        except (IndexError, KeyError, TypeError):
            raise LayerclaimsError(
                f"cell: {cell!r:.60} is no cell of {' × '.join(result.axes) or 'this result'}. "
                "Give an entry of each axis."
            ) from None
        index = json.dumps(key)
    return f".{prefix}{dot}{own}{index}", _words(result, offered[own], own, prefix, index)


def _place_of_entry(how: Procedure, labels: Sequence[Any], entry: str | int) -> str | int:
    """Find the place, as `at` wrote it, that a label or an index of the axis of places means."""
    index = list(labels).index(entry) if isinstance(entry, str) else entry
    return how.at[index] if isinstance(how.at, tuple) else str(labels[index])


def _words(result: EffectResult, template: str, metric: str, prefix: str, index: str) -> str:
    how, cell = result.call.how, dict(zip(result.axes, json.loads(index or "[]"), strict=False))
    is_level = metric in ("mean", "restored")
    what = result.quantity if is_level else result.label.replace("Change", "change")
    said = template.format(f"direct {what}" if prefix or how.direct == "only" else what)
    if how.sweeps_layers and "layer" in cell:
        entry = cell.pop("layer")
        how = how.model_copy(
            update={"layer": how.layers[entry] if isinstance(entry, int) else entry}
        )
    if "head" in cell and how.is_sweep:
        how = how.model_copy(update={"heads": f"{cell.pop('block')}.{cell.pop('head')}"})
    if how.method in ("patch", "ablate", "steer"):
        place = cell.pop("position", None)
        if "place" in cell:
            place = _place_of_entry(how, result.axes["place"], cell.pop("place"))
        place = "last" if place == -1 else place
        own = place_in_words(place) if isinstance(place, str) else f"position {place}"
        edit = how.edit() if place is None else how.edit(own)
        said += f" {'by' if metric == 'restored' else 'after'} {edit}"
    elif how.method == "lens":
        said += " under the logit lens"
    return said + "".join(f" in {name} {each}" for name, each in cell.items())


def of_effects(result: EffectResult, name: str, metric: str | None, cell: Any, rows: Any) -> Draft:
    call: Call | None = result.call
    if not call:
        raise LayerclaimsError("This result is a study's already. Add the claim to that study.")
    if not call.reading.model:
        raise LayerclaimsError(
            "A study cannot name a loaded model. Run it by its Hub id or folder."
        )
    statistic, quantity = _statistic(result, metric, cell)
    sheet = call.sheet if rows is None else _new_sheet(call, rows)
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
        units=prompts.read(sheet, call.how).units,
        draws=result.null.shape[-1] if "draws" in result.arrays else None,
    )
