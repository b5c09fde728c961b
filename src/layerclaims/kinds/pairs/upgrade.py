"""The tables of an upgrade gate: the options that pass, and the pairs that regress."""

from typing import Any

import numpy as np

from layerclaims._words import number
from layerclaims.kinds import gates
from layerclaims.kinds.options import TooSmall
from layerclaims.kinds.pairs.kind import Pairs
from layerclaims.kinds.pairs.similarity import scores, set_name
from layerclaims.kinds.pairs.widths import change_from_baseline, kept, quality, similarities, widths
from layerclaims.report.exhibits import Chart, Table
from layerclaims.stats import correlation
from layerclaims.study import Study
from layerclaims.verdicts.judging import judge
from layerclaims.verdicts.quorum import Verdict, combine

_GATE = gates.Gate(kept, quality, change_from_baseline)


def cheapest(study: Study, claim: str) -> Table:
    """Judge every layer, width and precision by a claim's criterion, allowing for so many tries.

    Parameters
    ----------
    study : The study, such as ``model.study``.
    claim : The id of the claim whose criterion and settings apply.

    Returns
    -------
    A Table, for an exhibit.
    """
    return _GATE.cheapest(study, claim)


def tradeoff(study: Study, claim: str) -> Chart:
    """A claim's metric against the bytes of a vector, and against depth.

    Parameters
    ----------
    study : The study, such as ``model.study``.
    claim : The id of the claim whose criterion and settings apply.

    Returns
    -------
    A Chart, for an exhibit.
    """
    return _GATE.tradeoff(study, claim)


def narrowest_width(study: Study, claim: str) -> Table:
    """Judge every kept width by a claim's criterion and settings.

    A width counts only if every wider one passes too, so trying many does not make a pass likelier.

    Parameters
    ----------
    study : The study, such as ``model.study``.
    claim : The id of the claim whose criterion and settings apply.

    Returns
    -------
    A Table, for an exhibit.
    """
    spec, rows, leads = study.registration.claims[claim], [], []
    for subject, model, given in gates.subjects(study, claim):
        passing, unbroken = None, True
        parts = [
            own
            for own in map(spec.settings_for, spec.part_names)
            if own.get("name") == given.get("name")
        ]
        for width in reversed(widths(model)):
            settings: dict[str, Any] = {**given, "width": width}
            change = change_from_baseline(model, **settings)
            _, found, note = judge(spec.criterion, change)
            at_width: list[gates.Settings] = [own | {"width": width} for own in parts]
            changes = (change_from_baseline(model, **own) for own in at_width)
            verdict = combine((judge(spec.criterion, each).verdict for each in changes), "all")
            unbroken &= verdict == Verdict.SUPPORTED
            passing = width if unbroken else passing
            interval = (
                f"[{number(found.low)}, {number(found.high)}]" if found.low is not None else note
            )
            own = quality(model, **settings).value
            rows.append(
                [subject, width, number(float(own)), number(found.value), interval, verdict]
            )
        subject += "".join(
            f", with the {key} {given[key]}," for key in ("layer", "precision") if key in given
        )
        leads.append(
            f"The narrowest width of {subject} that passes is {passing} of {widths(model)[-1]}."
            if passing
            else f"No width of {subject} passes."
        )
    metric = str(spec.settings.get("metric", "spearman"))
    return Table(
        [
            "Model",
            "Width",
            metric.upper() if metric == "auc" else metric.title(),
            "Change",
            "95% interval",
            "Verdict",
        ],
        rows,
        "Each width against the baseline at full width. A width is supported if "
        f"{spec.criterion.describe()}. It passes if every wider one is supported too. "
        "The verdict is that of all the set's parts, such as its segments.",
        " ".join(leads),
    )


def regressions(study: Study, claim: str, count: int = 10) -> Table:
    """The pairs whose rank by cosine moves furthest from their rank by score.

    Parameters
    ----------
    study : The study, such as ``model.study``.
    claim : The id of the claim whose criterion and settings apply.
    count : The most rows for each candidate and set.

    Returns
    -------
    A Table, for an exhibit.
    """
    rows = []
    for subject, model, settings in gates.subjects(study, claim):
        name = set_name(study, settings.get("name"))
        truth, pairs = scores(study, name), study.require(Pairs).pairs(name)
        try:
            served = similarities(model, name, **gates.serving(settings))
        except TooSmall:  # which the claim's own cell says
            continue
        columns = (truth, similarities(model.baseline, name), served)
        wanted, old, new = (100 * (correlation.ranks(c) - 0.5) / len(truth) for c in columns)
        worse = np.abs(new - wanted) - np.abs(old - wanted)
        for index in np.argsort(-worse, kind="stable")[: min(count, np.sum(worse > 0))]:
            pair, places = pairs[index], (f"{c[index]:.0f}" for c in (wanted, old, new))
            rows.append([subject, pair.row, pair.first[:300], pair.second[:300], *places])
    return Table(
        ["Model", "Row", "First", "Second", "By score", "By baseline", "By model"],
        rows,
        "The pairs that regress most. The last three columns place each pair among all, from 0 "
        "(least alike) to 100. Cosines of two models are not on one scale, so ranks are compared.",
    )
