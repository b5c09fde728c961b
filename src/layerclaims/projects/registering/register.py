"""The public function `register`, which takes each step of writing a study in turn."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from layerclaims._progress import plain_console
from layerclaims._words import printable
from layerclaims.claims.registration.lock import Lock
from layerclaims.claims.study import Study
from layerclaims.datasets.frames import TableLike
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.reading.reading import LayersLike
from layerclaims.methods.texts.drafts import Cell, Draft, Registrable
from layerclaims.projects import locking
from layerclaims.projects.discovery import open_study
from layerclaims.projects.registering import new_rows
from layerclaims.projects.registering.claim import LayerQuorum, make_claim, make_criterion
from layerclaims.projects.registering.evidence import make_fixtures
from layerclaims.projects.registering.files import lock_path, study_files, write_study
from layerclaims.projects.registering.study_models import list_models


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
    order : Literal["increasing", "decreasing"], optional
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
    correction : Literal["bonferroni"], optional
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
        raise LayerclaimsError(
            f"{name!r:.80} cannot name files. Use up to 60 letters, digits, hyphens and "
            "underscores, and start with a letter or a digit."
        )
    if not isinstance(result, Registrable):
        raise LayerclaimsError(
            "`result` must be what `probe`, `geometry` or an intervention returned, but got a "
            f"value of type {type(result).__name__}. Give the whole result, and name its statistic "
            'as metric="auc".'
        )
    root = Path(root).resolve()
    has_new_rows = rows is not None
    draft = result._draft(name, metric, cell, rows, root)
    study_models = list_models(draft, models, has_new_rows=has_new_rows)
    criterion = make_criterion(
        {
            "above": above,
            "below": below,
            "at_least": at_least,
            "at_most": at_most,
            "between": between,
            "equivalent": equivalent,
            "excludes": excludes,
            "includes": includes,
            "p_below": p_below,
            "order": order,
            "peak": peak,
            "trough": trough,
            "within": within,
            "absolute": absolute or None,
            "interval": interval,
            "correction": correction,
        }
    )
    claim = make_claim(draft, criterion, layers, holds, statement, has_new_rows=has_new_rows)
    files = study_files(root, name, draft, claim, study_models)

    earlier_reading = None
    if has_new_rows:
        new_rows.refuse_hopeless_claim(draft, criterion)
        texts = new_rows.texts_to_be_read(name, draft, files)
        existing_lock = Lock.read(lock_path(root, name))
        earlier_reading = new_rows.find_earlier_reading(texts, study_models, existing_lock)
    if earlier_reading:
        claim = claim.as_post_hoc()
        files = study_files(root, name, draft, claim, study_models)
    write_study(root, name, files, replace=replace)

    study = open_study(name, root)
    console = plain_console()
    should_lock = has_new_rows if lock is None else lock
    if should_lock:
        locking.lock(study, None)
    if has_new_rows:
        next_steps = _steps_for_new_rows(study, draft, is_locked=should_lock)
    else:
        make_fixtures(study, draft, console, replace=replace)
        next_steps = "Run pytest there."

    folder = "this folder" if root == Path.cwd() else root
    summary = f"Wrote the {claim.spec.status} study {name} into {folder}: {claim.spec.statement}"
    console.print(printable(f"{summary} {next_steps}"))
    if earlier_reading:
        console.print(printable(earlier_reading))
    return open_study(name, root)  # `study` may remember that it had no lock or no fixtures.


def _steps_for_new_rows(study: Study, draft: Draft, *, is_locked: bool) -> str:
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
