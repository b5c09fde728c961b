"""`register`: from a notebook's result and a criterion to a study that pytest runs."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import tomlkit
from rich.console import Console

from layerclaims._files import cache_home, read_text, write_text
from layerclaims._progress import plain_console
from layerclaims._schema import from_arguments
from layerclaims._words import printable
from layerclaims.claims.pipeline import extracting, importing
from layerclaims.claims.pipeline.origins import Origin
from layerclaims.claims.pipeline.writer import FixtureWriter
from layerclaims.claims.registration.claims import ClaimSpec, in_words
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.registration.lock import Lock
from layerclaims.claims.study import Model, Study
from layerclaims.datasets import tables
from layerclaims.datasets.frames import TableLike
from layerclaims.datasets.states import States
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.reading.reading import LayersLike, window
from layerclaims.methods.reading.source import Reading
from layerclaims.methods.texts.drafts import MAIN_SET, Cell, Columns, Draft, Registrable
from layerclaims.models.layers import select
from layerclaims.models.ledger import Ledger, Stamp
from layerclaims.projects import locking, scaffold
from layerclaims.projects.discovery import open_study
from layerclaims.stats.arrays import Array
from layerclaims.stats.origins import too_few

# One position such as 6, -1 or "50%"; several; "all" or "last"; or {"first": 2, "last": -1}.
# At how many of its layers a claim must hold.
LayerQuorum: TypeAlias = int | Literal["all", "majority"]

_IMPORTED = "notebook"  # the id of a model that nothing names
# The conditions that say an effect exists, which one layer is enough to show.
_OF_AN_EFFECT = {"above", "at_least", "p_below", "excludes"}
_OF_THE_CURVE = {"order", "peak", "trough"}
_QUALIFIERS = {"interval", "correction", "absolute", "within"}
_TEST = '''\
"""The claims of preregistration/{name}.toml."""

import pytest

from layerclaims import texts


@pytest.mark.claim("{name}")
def test_{identifier}({parameters}):
    claim.check({statistic})
'''


def _criterion(**conditions: object) -> Criterion:
    """Build a criterion from the conditions that are not None."""
    given = {key: value for key, value in conditions.items() if value is not None}
    if not given.keys() - _QUALIFIERS:
        raise LayerclaimsError("The claim has no condition. Give one, such as above=0.")
    return from_arguments(Criterion, given)


def _claim(
    draft: Draft,
    criterion: Criterion,
    layers: LayersLike | None,
    holds: LayerQuorum | None,
    *,
    has_new_rows: bool,
) -> tuple[ClaimSpec, str]:
    """Make the claim, with no statement yet, and the Python for the statistic that it checks."""
    keys: dict[str, object] = {
        "statement": "",
        "status": "registered" if has_new_rows else "post hoc",
        "quantity": draft.quantity,
        "criterion": criterion,
    }
    conditions = criterion.model_fields_set
    names_layers = layers is not None or holds is not None

    if not draft.layers:
        if names_layers:
            raise LayerclaimsError("An experiment takes no `layers` or `holds`. Name a `cell`.")
        return from_arguments(ClaimSpec, keys), draft.statistic

    if conditions & _OF_THE_CURVE:
        if names_layers:
            raise LayerclaimsError(
                "A criterion about the whole curve takes no `layers` or `holds`. Leave them out."
            )
        index = f"[{list(draft.layers)}]" if draft.has_unread_layers else ""
        return from_arguments(ClaimSpec, keys), draft.statistic + index

    if conditions == {"p_below"} and draft.best and not names_layers:
        keys["quantity"] = f"{draft.quantity}, at its best layer"
        return from_arguments(ClaimSpec, keys), draft.best

    if layers is not None:
        keys["layers"] = window(layers)
    else:
        keys["layers"] = list(draft.layers) if draft.has_unread_layers else "all"
    claims_an_effect = conditions - _QUALIFIERS <= _OF_AN_EFFECT
    if claims_an_effect and not names_layers and len(draft.layers) > 1:
        holds = 1
    if holds is not None:
        keys["holds"] = {"layers": holds}
    claim = from_arguments(ClaimSpec, keys)
    return claim, _statistic_at_a_layer(draft, claim, has_new_rows=has_new_rows)


def _statistic_at_a_layer(draft: Draft, claim: ClaimSpec, *, has_new_rows: bool) -> str:
    """Write the Python for the statistic at one of a claim's layers, all of which were read."""
    assert claim.layers is not None
    claimed_layers = set(select(claim.layers, {}, draft.depth - 1))
    unread = claimed_layers - set(draft.layers)
    if unread:
        raise LayerclaimsError(f"layers: {min(unread)} was not read. Leave it out, or read it too.")
    if not has_new_rows and claimed_layers < set(draft.layers):
        # These layers were picked with all the others in view, on the same rows.
        return f"{draft.statistic}.allowing_for_search()[layer]"
    return f"{draft.statistic}[layer]"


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


def _statement(claim: ClaimSpec) -> str:
    """Put a claim into one sentence, for a user who gave none."""
    criterion = claim.criterion
    bounds = " and ".join(words for words, _ in criterion.regions())
    if not bounds:
        predicate = f"is such that {criterion.describe()}"
    elif criterion.p_below:
        predicate = f"is {bounds}, with p < {criterion.p_below:g}"
    else:
        predicate = f"is {bounds}"
    if claim.layers == "all":
        quorum = claim.holds.layers
        predicate += " at some layer" if quorum == 1 else f" at {in_words(quorum, 'layer')}"
    return f"{claim.quantity[0].upper()}{claim.quantity[1:]} {predicate}."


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


def _with_inline_tables(table: Mapping[str, object]) -> dict[str, object]:
    """Copy a table so that TOML writes each table within it on one line."""
    copy = dict(table)
    for key, value in table.items():
        if isinstance(value, dict):
            inline_table = tomlkit.inline_table()
            inline_table.update(value)
            copy[key] = inline_table
    return copy


def _stimuli(study_name: str, draft: Draft) -> dict[str, object]:
    """Build the registration's `stimuli` table."""
    stimuli: dict[str, object] = {"kind": "texts"}
    if draft.reading:
        stimuli |= _with_inline_tables(draft.reading.stimuli)
    elif draft.has_unread_layers:
        stimuli["layers"] = list(draft.layers)
    sets = {}
    for set_name, draft_set in draft.sets.items():
        sets[set_name] = {"file": _data_path(study_name, set_name), **draft_set.keys}
    sections = {"sets": sets, "probes": draft.probes, "experiments": draft.experiments}
    return stimuli | {key: table for key, table in sections.items() if table}


def _registration(
    name: str, draft: Draft, claim: ClaimSpec, models: dict[str, dict[str, Any]]
) -> dict[str, object]:
    """Build the content of the study's TOML file."""
    analysis: dict[str, float] = {"seed": draft.seed}
    registration: dict[str, object] = {
        "format": 2,
        "title": name,
        "stimuli": _stimuli(name, draft),
        "analysis": analysis,
    }
    reading = draft.reading
    if reading:
        analysis["max_unknown"] = reading.max_unknown
        if reading.model:
            registration["extraction"] = reading.extraction.model_dump(exclude_none=True)
    if any(models.values()):
        registration["models"] = {model: table for model, table in models.items() if table}
    registration["cohorts"] = {"main": {"models": list(models)}}
    claim_table = claim.model_dump(mode="json", exclude_defaults=True)
    registration["claims"] = {name: _with_inline_tables(claim_table)}
    return registration


def _data_path(study_name: str, set_name: str) -> str:
    if set_name == MAIN_SET:
        return f"data/{study_name}.jsonl"
    return f"data/{study_name}-{set_name}.jsonl"


def _json_lines(columns: Columns) -> str:
    """Write a set's columns as JSON Lines, with one object for each row."""
    if len(columns["text"]) > tables.MAX_ROWS:
        raise LayerclaimsError(f"A study takes up to {tables.MAX_ROWS:,} rows. Use a sample.")
    lines = []
    for values in zip(*columns.values(), strict=True):
        row = dict(zip(columns, values, strict=True))
        lines.append(json.dumps(row, ensure_ascii=False) + "\n")
    return "".join(lines)


def _files(
    name: str, draft: Draft, claim: ClaimSpec, statistic: str, models: dict[str, dict[str, Any]]
) -> dict[str, str]:
    """Map the path of each of the study's files to its text: data, registration and test."""
    files = {}
    for set_name, draft_set in draft.sets.items():
        files[_data_path(name, set_name)] = _json_lines(draft_set.columns)
    files |= draft.files
    files[f"preregistration/{name}.toml"] = tomlkit.dumps(_registration(name, draft, claim, models))
    identifier = name.replace("-", "_")
    parameters = "claim, model" if claim.layers is None else "claim, model, layer"
    files[f"tests/claims/test_{identifier}.py"] = _TEST.format(
        name=name, identifier=identifier, parameters=parameters, statistic=statistic
    )
    return files


def _new_texts(name: str, draft: Draft, files: Mapping[str, str]) -> list[str]:
    """List the distinct texts that a model will read for the new rows, a patch's sources too."""
    if not draft.experiments:
        return list(dict.fromkeys(draft.units.texts))
    with tempfile.TemporaryDirectory() as folder:  # Nothing may be written into the project yet.
        for path, text in files.items():
            write_text(Path(folder, path), text)
        samples = open_study(name, Path(folder)).kind.samples()
        return list(dict.fromkeys(text for texts in samples.values() for text in texts))


def _ledgers(
    reading: Reading | None, models: Sequence[str | Path] | None
) -> list[tuple[str, Ledger]]:
    """Open the ledgers of the study's models, each with the model's name. No weights are loaded."""
    own_name = reading.model if reading else None
    ledgers = []
    names = [own_name] if models is None else [os.fspath(model) for model in models]
    for name in names:
        if name is None:
            continue
        revision = None
        if reading and name == own_name:
            revision = reading.revision
            if reading.weights:
                ledgers.append((name, Ledger.of_weights(cache_home(), reading.weights)))
        else:
            with suppress(LayerclaimsError, ImportError):  # `extract` will say what is wrong.
                from layerclaims.models.sources import Source

                location, _, branch = (name, "", "") if Path(name).is_dir() else name.partition("@")
                revision = Source(location, branch or None).resolved().revision
        if revision:  # As in `Job.ledger`, for trained weights with no adapter.
            ledgers.append((name, Ledger(cache_home(), [revision, None, None])))
    return ledgers


def _earlier_reading(
    texts: Sequence[str], ledgers: Sequence[tuple[str, Ledger]], lock: Lock | None
) -> str | None:
    """Say which model has already read some of the new texts, or return None if none has.

    `lock` is the study's own, if a notebook is being run again. What was read under it is allowed.
    """
    for model, ledger in ledgers:
        repeats = ledger.already_read(texts, unless_under=lock.id if lock else None)
        if repeats:
            return (
                f"The weights of {model} have already read {len(repeats):,} of the new texts in an "
                f"earlier call, such as {repeats[0]!r:.80}, so the claim is not made in advance. "
                "To register one in advance, give `rows` that no call has read."
            )
    return None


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


def register(
    result: Registrable,
    name: str,
    *,
    metric: str | None = None,
    layers: LayersLike | None = None,
    holds: LayerQuorum | None = None,
    cell: Cell | None = None,
    above: float | None = None,
    below: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
    between: tuple[float, float] | None = None,
    equivalent: Mapping[Literal["to", "margin"], float] | None = None,
    excludes: float | None = None,
    includes: float | None = None,
    p_below: float | None = None,
    order: Literal["increasing", "decreasing"] | None = None,
    peak: int | str | None = None,
    trough: int | str | None = None,
    within: int | str | None = None,
    absolute: bool = False,
    interval: bool | None = None,
    correction: Literal["bonferroni"] | None = None,
    statement: str | None = None,
    rows: TableLike | None = None,
    models: Sequence[str | Path] | None = None,
    lock: bool | None = None,
    root: str | Path = ".",
    replace: bool = False,
) -> Study:
    """Write a study that claims something of a result: its data, registration and test.

    The claim is post hoc, and gets its fixture at once. With new `rows` it is registered and locked
    instead, and no model reads them until you extract.

    The arguments from `above` to `correction` make up the claim's criterion. Give at least one
    condition. All those that you give must hold.

    Parameters
    ----------
    result : ProbeResult, GeometryResult or EffectResult
        What `probe`, `geometry` or an intervention such as `patch` returned.
    name : str
        The name of the study and of its claim: up to 60 letters, digits, hyphens and underscores.
    metric : str, optional
        Which statistic, such as "accuracy". By default it is the first that the result shows. One
        `cell` of an experiment has an "effect", a "mean" and perhaps "restored". Its whole grid has
        a "largest" and a "smallest" effect. "direct." may go before each of these.
    layers : int, str, list or dict, optional
        The layers of a probe or a geometry to which the criterion applies, such as 6,
        ``[0, "50%", -1]`` or ``{"first": 2, "last": -1}``. By default they are all that were read.
        Without new `rows`, their intervals allow for your having seen the other layers.
    holds : int or {"all", "majority"}, optional
        At how many of the layers the criterion must hold. By default it must hold at all. But if
        you name no `layers`, then `above`, `at_least`, `excludes` and `p_below` need only hold at
        some layer, allowing for that search.
    cell : str, int or tuple, optional
        One cell of an experiment's grid, such as "9.9" or ``(8, "last")``. Without new `rows`, its
        interval allows for your having seen the other cells.
    above, below : float, optional
        The statistic's whole 95% interval lies strictly on this side of the bound.
    at_least, at_most : float, optional
        Its whole interval lies on this side of the bound, which it may touch.
    between : tuple of two floats, optional
        Its whole interval lies in this range, ends included.
    equivalent : dict, optional
        Its whole interval lies within "margin" of "to", as in ``{"to": 0.5, "margin": 0.05}``.
        "to" is 0 by default.
    excludes, includes : float, optional
        Its interval leaves out this number, or holds it.
    p_below : float, optional
        Its p-value is lower than this. If that is a probe's only condition, and you give no
        `layers` or `holds`, the claim is about the probe's best layer.
    order : {"increasing", "decreasing"}, optional
        It rises, or falls, from each layer to the next. Give no other condition with this.
    peak, trough : int or str, optional
        It is highest, or lowest, at this position, such as 3, -1 or "50%". Give no other condition
        with one of these.
    within : int or str, optional
        How far from that position the `peak` or `trough` may be, such as 2 or "25%". By default
        it must be exactly there.
    absolute : bool, default False
        Whether the bounds apply to the statistic's size, whatever its sign.
    interval : bool, optional
        False judges the value alone, and True insists on an interval. By default the interval
        decides if the statistic has one.
    correction : {"bonferroni"}, optional
        Multiply the p-value by the number of the claim's cells before comparing it with `p_below`.
    statement : str, optional
        The claim in your own words. By default a sentence is made from the criterion.
    rows : DataFrame, list, dict or path, optional
        New rows on which to test the claim: a table with the columns that the result used. If one
        of the study's models has read any of their texts in another call, the claim is post hoc.
        For a transfer, they take the place of the rows that were transferred to.
    models : list of str or Path, optional
        The Hub ids or folders of all the models in which the claim must hold. By default it is the
        one model that gave the result.
    lock : bool, optional
        Whether to lock the study. By default it is locked if it has new `rows`. Pass False to get a
        draft, which you can rehearse and edit before you run `layerclaims lock`.
    root : str or Path, default "."
        The project's folder.
    replace : bool, default False
        Whether to write over the files of a study with this name. A locked one is never replaced.

    Returns
    -------
    Study
        The study that was written. Run pytest in `root` for its verdict.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import layerclaims as lc
    >>> states = np.random.default_rng(0).standard_normal((100, 3, 8))
    >>> labels = np.arange(100) % 2
    >>> states[:, 2, 0] += 4 * labels
    >>> result = lc.probe(states, labels, permutations=19)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     study = lc.register(result, "parity", above=0.7, root=folder)
    >>> study.registration.claims["parity"].statement
    'The held-out AUC of a ridge probe of label is above 0.7 at some layer.'
    """
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,59}", name, re.ASCII):
        raise LayerclaimsError(f"{name!r:.80} cannot name files. Use letters, digits, - and _.")
    root = Path(root).resolve()
    has_new_rows = rows is not None
    if not isinstance(result, Registrable):
        raise LayerclaimsError('Give the whole result, and name its statistic as metric="auc".')
    draft = result._draft(name, metric, cell, rows, Path(root).resolve())
    _check_models(draft, models, has_new_rows=has_new_rows)
    model_tables = _models(draft.reading, models, root)
    if len(model_tables) > 1 and any("direction" in table for table in draft.experiments.values()):
        raise LayerclaimsError(
            "A direction belongs to the states of one model, so nothing was written. Leave "
            "`models` out, or write a study whose experiment names a probe as its `direction`."
        )

    criterion = _criterion(
        above=above,
        below=below,
        at_least=at_least,
        at_most=at_most,
        between=between,
        equivalent=equivalent,
        excludes=excludes,
        includes=includes,
        p_below=p_below,
        order=order,
        peak=peak,
        trough=trough,
        within=within,
        absolute=absolute or None,
        interval=interval,
        correction=correction,
    )
    claim, statistic = _claim(draft, criterion, layers, holds, has_new_rows=has_new_rows)
    claim = claim.model_copy(update={"statement": statement or _statement(claim)})
    files = _files(name, draft, claim, statistic, model_tables)
    earlier_reading = None
    if has_new_rows:
        _refuse_hopeless(draft, criterion)
        earlier_reading = _earlier_reading(
            _new_texts(name, draft, files),
            _ledgers(draft.reading, models),
            Lock.read(root / f"preregistration/{name}.lock"),
        )
    if earlier_reading:
        claim = claim.model_copy(update={"status": "post hoc"})
        files = _files(name, draft, claim, statistic, model_tables)
    _write(root, name, files, replace=replace)

    study = open_study(name, root)
    console = plain_console()
    should_lock = has_new_rows if lock is None else lock
    if should_lock:
        locking.lock(study, None)
    if has_new_rows:
        next_steps = _next_steps(study, draft, is_locked=should_lock)
    else:
        _make_fixtures(study, draft, console, replace=replace)
        next_steps = "Run pytest there."
    folder = "this folder" if root == Path.cwd() else root
    summary = f"Wrote the {claim.status} study {name} into {folder}: {claim.statement}"
    console.print(printable(f"{summary} {next_steps}"))
    if earlier_reading:
        console.print(printable(earlier_reading))
    return open_study(name, root)
