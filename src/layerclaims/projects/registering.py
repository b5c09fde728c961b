"""`register`: from a notebook's result and a criterion to a study that pytest runs."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit
from pydantic import ValidationError
from rich.console import Console

from layerclaims._files import read_text, write_text
from layerclaims._progress import plain_console
from layerclaims._words import printable
from layerclaims.claims.pipeline import extracting, importing
from layerclaims.claims.pipeline.origins import Origin
from layerclaims.claims.pipeline.writer import FixtureWriter
from layerclaims.claims.registration.claims import ClaimSpec, in_words
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.study import Model, Study
from layerclaims.datasets import tables
from layerclaims.datasets.states import States
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.methods.geometry.geometry import GeometryResult
from layerclaims.methods.interventions import effect_drafts
from layerclaims.methods.interventions.effects import EffectResult
from layerclaims.methods.probing.probes import ProbeResult
from layerclaims.methods.reading.reading import Reading, window
from layerclaims.methods.reading.results import Result
from layerclaims.methods.texts import drafts
from layerclaims.methods.texts.drafts import Draft
from layerclaims.models.layers import select
from layerclaims.models.ledger import Stamp
from layerclaims.projects import locking, scaffold
from layerclaims.projects.discovery import open_study
from layerclaims.stats.arrays import Array
from layerclaims.stats.origins import too_few

_IMPORTED = "notebook"  # the id of a model that nothing names
_OF_AN_EFFECT = {"above", "at_least", "p_below", "excludes"}  # which some layer is enough for
_TEST = '''\
"""The claims of preregistration/{name}.toml."""

import pytest

from layerclaims import texts


@pytest.mark.claim("{name}")
def test_{identifier}({parameters}):
    claim.check({statistic})
'''


def _claim(
    result: Result | EffectResult, draft: Draft, criterion: dict[str, Any], layers: Any, holds: Any
) -> tuple[dict[str, Any], str]:
    """A claim's table, and what its test checks."""
    for key in criterion.keys() - Criterion.model_fields.keys():
        raise LayerclaimsError(f"{unknown('condition', key, Criterion.model_fields)}.")
    claim: dict[str, Any] = {"quantity": draft.quantity, "criterion": criterion}
    if isinstance(result, EffectResult):
        if layers is not None or holds is not None:
            raise LayerclaimsError("An experiment takes no layers or holds. Name a cell.")
        return claim, draft.statistic
    is_whole, is_plain = len(result.layers) == result.depth, layers is None and holds is None
    if criterion.keys() & {"order", "peak", "trough"}:
        if not is_plain:
            raise LayerclaimsError("A criterion about the whole curve takes no layers or holds.")
        return claim, draft.statistic + ("" if is_whole else f"[{list(result.layers)}]")
    if criterion.keys() == {"p_below"} and draft.best and is_plain:
        return claim | {"quantity": f"{draft.quantity}, at its best layer"}, draft.best
    read = "all" if is_whole else list(result.layers)
    claim["layers"] = read if layers is None else window(layers)
    conditions = criterion.keys() - {"interval", "correction", "absolute"}
    if is_plain and conditions <= _OF_AN_EFFECT and len(result.layers) > 1:
        holds = 1
    claim |= {} if holds is None else {"holds": {"layers": holds}}
    return claim, f"{draft.statistic}[layer]"


def _checked(claim: dict[str, Any]) -> ClaimSpec:
    try:
        return ClaimSpec.model_validate({"statement": ""} | claim)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(step for step in map(str, problem["loc"]) if not step.startswith("<"))
        raise LayerclaimsError(f"{key}: {problem['msg'].removeprefix('Value error, ')}.") from None


def _refuse_hopeless(draft: Draft, criterion: Criterion) -> None:
    """A claim that no result could support must not be locked, and so spend its new rows."""
    origins = draft.units.sample((), 0, 0).origins()
    if few := too_few(o for o in origins if o.noun == "groups" or criterion.interval is not False):
        raise LayerclaimsError("rows: {}, so nothing was written. {}.".format(*few.args))
    if draft.draws is None or criterion.p_below is None:
        return
    smallest_pvalue = min(draft.tails / (draft.draws + 1), 1)
    if criterion.p_below <= smallest_pvalue:
        argument = "draws" if draft.experiments else "permutations"
        remedy = f"Compute the result again with more {argument}"
        if draft.tails == 2:
            remedy += ', or with alternative="greater" or "less" if you predict the sign'
        raise LayerclaimsError(
            f"p_below: with {argument}={draft.draws}, p is at least {smallest_pvalue:.2g}, so "
            f"nothing was written. {remedy}."
        )


def _refuse_unread(layers: set[int], result: Result) -> None:
    unread = layers - set(result.layers)
    if unread:
        raise LayerclaimsError(f"layers: {min(unread)} was not read. Leave it out, or read it too.")


def _statement(spec: ClaimSpec) -> str:
    bounds = " and ".join(words for words, _ in spec.criterion.regions())
    said = f"is {bounds}" if bounds else f"is such that {spec.criterion.describe()}"
    if bounds and spec.criterion.p_below:
        said += f", with p < {spec.criterion.p_below:g}"
    which = "some layer" if spec.holds.layers == 1 else in_words(spec.holds.layers, "layer")
    where = f" at {which}" if spec.layers == "all" else ""
    return f"{spec.quantity[0].upper()}{spec.quantity[1:]} {said}{where}."


def _models(
    reading: Reading | None, requested: Sequence[str | Path] | None, root: Path
) -> dict[str, dict[str, Any]]:
    """Map the id of each of the study's models to its table in the registration."""
    own_name = reading.model if reading else None
    tables_by_id: dict[str, dict[str, Any]] = {}
    for given in [own_name or _IMPORTED] if requested is None else requested:
        name = os.fspath(given)
        table: dict[str, Any] = {}
        is_folder = Path(name).is_dir() and (requested is not None or name == own_name)
        if is_folder:
            name = str(Path(name).resolve())
        else:
            name, _, revision = name.partition("@")
            table["revision"] = revision or None
        if reading and name == own_name:
            table["blocks"] = reading.blocks
            table["revision"] = table.get("revision") or reading.revision
        if is_folder:
            table["load"] = Path(os.path.relpath(name, root)).as_posix()
            name = Path(name).name
        if name in tables_by_id:
            raise LayerclaimsError(
                f"models: two of them would have the id {name!r}, so nothing was written. List "
                "each model once, and give each folder a name of its own."
            )
        tables_by_id[name] = {key: value for key, value in table.items() if value is not None}
    return tables_by_id


def _check_models(draft: Draft, models: Sequence[str | Path] | None, has_new_rows: bool) -> None:
    """Refuse a list of models on which the result's study could not run."""
    if models is None:
        return
    if isinstance(models, str | Path) or not models:
        raise LayerclaimsError(
            f"`models` must be a list of Hub ids or folders, but got {models!r:.80}. Write it as "
            'in models=["openai-community/gpt2", "distilbert/distilgpt2"].'
        )
    if not (has_new_rows or (draft.reading and draft.reading.model)):
        raise LayerclaimsError(
            "These states came from no Hub id or folder, so `models` cannot be read in the same "
            "way. Leave `models` out, or give `layerclaims.read` the model's name."
        )


def _inline(table: Mapping[str, Any]) -> dict[str, Any]:
    """With its own tables each on one line."""
    found = dict(table)
    for key in (key for key, value in table.items() if isinstance(value, dict)):
        found[key] = tomlkit.inline_table()
        found[key].update(table[key])
    return found


def _registration(
    name: str,
    result: Any,
    draft: Draft,
    claim: dict[str, Any],
    models: dict[str, dict[str, Any]],
) -> dict[str, Any]:
    reading, stimuli = draft.reading, dict[str, Any](kind="texts")
    how_models_are_read = {}
    if reading and reading.model:
        how_models_are_read["extraction"] = reading.extraction.model_dump(exclude_none=True)
    if any(models.values()):
        how_models_are_read["models"] = {model: table for model, table in models.items() if table}
    if reading:
        stimuli |= _inline(reading.stimuli)
    elif len(result.layers) < result.depth:
        stimuli["layers"] = list(result.layers)
    sets = {n: {"file": _data(name, n), **each.keys} for n, each in draft.sets.items()}
    own = {"sets": sets, "probes": draft.probes, "experiments": draft.experiments}
    analysis = {"seed": draft.seed} | ({"max_unknown": reading.max_unknown} if reading else {})
    return {
        "format": 2,
        "title": name,
        "stimuli": stimuli | {key: table for key, table in own.items() if table},
        "analysis": analysis,
        **how_models_are_read,
        "cohorts": {"main": {"models": list(models)}},
        "claims": {name: _inline(claim)},
    }


def _data(study: str, name: str) -> str:
    return f"data/{study}.jsonl" if name == drafts.OWN else f"data/{study}-{name}.jsonl"


def _lines(columns: drafts.Columns) -> str:
    if len(columns["text"]) > tables.MAX_ROWS:
        raise LayerclaimsError(f"A study takes up to {tables.MAX_ROWS:,} rows. Use a sample.")
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def _write(root: Path, name: str, files: Mapping[str, str], *, replace: bool) -> None:
    others = [p for p, text in files.items() if (root / p).exists() and read_text(root / p) != text]
    if others and (root / f"preregistration/{name}.lock").exists():
        raise LayerclaimsError(
            f"{root / others[0]}: belongs to a locked study, and nothing was written. Choose "
            "another name, or edit that study and amend its lock."
        )
    if others and not replace:
        raise LayerclaimsError(
            f"{root / others[0]}: already exists, and nothing was written. Choose another name, "
            "or pass replace=True."
        )
    for place, text in {**scaffold.settings(root), **files}.items():
        write_text(root / place, text)


def _import(model: Model, draft: Draft, console: Console, *, replace: bool) -> None:
    """File the notebook's own states, in the order of the study's stimuli."""
    sets = [each.states for _, each in sorted(draft.sets.items())]
    first, starts = sets[0], np.cumsum([0, *map(len, sets)])
    layers, content = list(first.layers), hashlib.sha256()

    def read(rows: Array, _: str, kept: slice) -> Array:
        own = int(np.searchsorted(starts, rows[0], "right")) - 1  # as a call is for one set
        return np.asarray(sets[own].layer(layers[kept][0])[rows - starts[own], None])

    for vectors in (each.layer(layer) for each in sets for layer in layers):
        content.update(np.ascontiguousarray(vectors).data)
    writer = FixtureWriter(model, Origin(), {}, replace=replace)
    states = States(read, (str(writer.recipe.pooling),), first.depth - 1, first.width, kept=layers)
    importing.file_states(
        writer,
        states,
        console,
        rule="as a notebook had them",
        revision=content.hexdigest()[:40],
        dtype=first.layer(layers[0]).dtype.name,
        first=dict.fromkeys(model.study.kind.samples(), Stamp.now()),
    )


def _make_fixtures(study: Study, draft: Draft, console: Console, *, replace: bool) -> None:
    """Give a post hoc study its evidence, from the cache or from the notebook's own states."""
    for model in study.selected:
        if draft.reading:
            hardware = extracting.Hardware(draft.reading.device)
            extracting.extract(
                model, model.id, chosen={}, hardware=hardware, console=console, replace=replace
            )
        else:
            _import(model, draft, console, replace=replace)


def _next_steps(study: Study, draft: Draft, *, is_locked: bool) -> str:
    """Tell the user how to go on with a study whose rows no model has read yet."""
    name = study.name
    command = f"extract {name}"
    if not draft.reading:
        command = f"import {name} FILE --model {study.selected[0].id}"
    if is_locked:
        return f"It is locked. Commit it, and then run `layerclaims {command}` and pytest there."
    return (
        f"It is a draft. Edit it as you like, and run `layerclaims rehearse {name}`. Then run "
        f"`layerclaims lock {name}`, and only after that `layerclaims {command}`."
    )


def _draft(result: Any, name: str, metric: str | None, cell: Any, rows: Any) -> Draft:
    if isinstance(result, EffectResult):
        return effect_drafts.of_effects(result, name, metric, cell, rows)
    if not isinstance(result, ProbeResult | GeometryResult):
        raise LayerclaimsError('Give the whole result, and name its statistic as metric="auc".')
    if cell is not None:
        raise LayerclaimsError("cell is for an experiment's grid. Name layers instead.")
    result.estimate(metric := metric or result.names[0])  # which refuses one that it lacks
    if isinstance(result, ProbeResult):
        return drafts.of_probe(result, name, metric, rows)
    return drafts.of_geometry(result, metric, rows)


def register(
    result: Result | EffectResult,
    name: str,
    *,
    metric: str | None = None,
    layers: Any = None,
    holds: int | str | None = None,
    cell: Any = None,
    statement: str | None = None,
    rows: Any = None,
    models: Sequence[str | Path] | None = None,
    lock: bool | None = None,
    root: str | Path = ".",
    replace: bool = False,
    **criterion: Any,
) -> Study:
    """Write a study that claims something of a result: its data, registration and test.

    The claim is post hoc, and gets its fixture at once. With new `rows` it is registered and locked
    instead, and no model reads them until you extract.

    Parameters
    ----------
    metric : Which statistic, such as "accuracy". By default it is the first that the result shows.
    layers, holds : Where the criterion applies, and at how many of those layers: "all", "majority"
        or a count. With neither, a lower bound must hold at some layer, allowing for that search;
        and any other condition at every layer.
    cell : One cell of an experiment's grid, such as "9.9" or (8, "last"), for its "effect", "mean"
        or "restored". Without one, the metric is the "largest" or "smallest" effect of any cell.
        "direct." may go before each. Without new `rows`, the interval of a cell or of chosen
        `layers` allows for your having seen all the others.
    rows : A table with the columns that the result used, and none of its texts. For a transfer,
        it takes the place of the rows that were transferred to.
    models : The Hub ids or folders of all the models in which the claim must hold. By default it
        is the one model that gave the result.
    lock : Whether to lock the study. By default it is locked if it has new `rows`. Pass False to
        get a draft, which you can rehearse and edit before you run `layerclaims lock`.
    root : The project's folder.
    criterion : The conditions, such as ``above=0.7``, as a registration's `criterion` has them.
    """
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,59}", name, re.ASCII):
        raise LayerclaimsError(f"{name!r:.80} cannot name files. Use letters, digits, - and _.")
    root, draft = Path(root).resolve(), _draft(result, name, metric, cell, rows)
    _check_models(draft, models, has_new_rows=rows is not None)
    model_tables = _models(draft.reading, models, root)
    if len(model_tables) > 1 and any("direction" in table for table in draft.experiments.values()):
        raise LayerclaimsError(
            "A direction belongs to the states of one model, so nothing was written. Leave "
            "`models` out, or write a study whose experiment names a probe as its `direction`."
        )
    claim, statistic = _claim(result, draft, criterion, layers, holds)
    spec = _checked(claim | {"status": "post hoc" if rows is None else "registered"})
    if rows is not None:
        _refuse_hopeless(draft, spec.criterion)
    if isinstance(result, Result) and spec.layers is not None:
        claimed_layers = set(select(spec.layers, {}, result.depth - 1))
        _refuse_unread(claimed_layers, result)
        if rows is None and claimed_layers < set(result.layers):
            # These layers were picked with all the others in view, on the same rows.
            statistic = f"{draft.statistic}.allowing_for_search()[layer]"
    claim = {"statement": statement or _statement(spec)} | spec.model_dump(
        mode="json", exclude={"statement"}, exclude_defaults=True
    )

    identifier = name.replace("-", "_")
    parameters = "claim, model, layer" if "layers" in claim else "claim, model"
    files = {_data(name, own): _lines(each.columns) for own, each in draft.sets.items()}
    files |= draft.files
    files[f"preregistration/{name}.toml"] = tomlkit.dumps(
        _registration(name, result, draft, claim, model_tables)
    )
    files[f"tests/claims/test_{identifier}.py"] = _TEST.format(
        name=name, identifier=identifier, parameters=parameters, statistic=statistic
    )
    _write(root, name, files, replace=replace)

    study, console = open_study(name, root), plain_console()
    should_lock = rows is not None if lock is None else lock
    if should_lock:
        locking.lock(study, None)
    if rows is None:
        _make_fixtures(study, draft, console, replace=replace)
        then = "Run pytest there."
    else:
        then = _next_steps(study, draft, is_locked=should_lock)
    where = "this folder" if root == Path.cwd() else root
    said = f"Wrote the {spec.status} study {name} into {where}: {claim['statement']}"
    console.print(printable(f"{said} {then}"))
    return open_study(name, root)
