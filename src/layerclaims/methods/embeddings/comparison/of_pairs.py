"""The tables of an upgrade gate: the options that pass, and the pairs that regress."""

from typing import Any

import numpy as np

from layerclaims._words import number
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts.quorum import Verdict, combine
from layerclaims.errors import Defect
from layerclaims.methods.embeddings.comparison import gate, options
from layerclaims.methods.embeddings.pairs.kind import Pairs
from layerclaims.methods.embeddings.pairs.similarity import set_name
from layerclaims.methods.embeddings.pairs.widths import (
    change_from_baseline,
    kept,
    percentiles,
    quality,
    widths,
)
from layerclaims.plotting.displays import Table

_GATE = gate.Gate(kept, quality, change_from_baseline)
cheapest, tradeoff = _GATE.cheapest, _GATE.tradeoff


def narrowest_width(study: Study, claim: str) -> Table:
    """Judge every kept width by a claim's criterion and settings.

    A width counts only if every wider one passes too, so trying many does not make a pass likelier.
    """
    spec, rows, leads = study.registration.claims[claim], [], []
    for subject, model, given in gate.subjects(study, claim):
        passing, unbroken = None, True
        every = map(spec.settings_for, spec.part_names)
        parts = [own for own in every if own.get("name") == given.get("name")]
        for width in reversed(widths(model)):
            settings: dict[str, Any] = {**given, "width": width}
            judged = gate.judged(spec, model, change_from_baseline(model, **settings))
            at_width: list[gate.Settings] = [own | {"width": width} for own in parts]
            changes = (change_from_baseline(model, **own) for own in at_width)
            verdict = combine((gate.judged(spec, model, each).verdict for each in changes), "all")
            unbroken &= verdict == Verdict.SUPPORTED
            passing = width if unbroken else passing
            figures = map(number, (float(quality(model, **settings)), judged.found.value))
            rows.append([subject, width, *figures, gate.interval(judged), verdict])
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
        ["Model", "Width", metric.upper() if metric == "auc" else metric.title(), *gate.JUDGED],
        rows,
        "Each width against the baseline at full width. A width is supported if "
        f"{spec.criterion.describe()}. It passes if every wider one is supported too. "
        "The verdict is that of all the set's parts, such as its segments.",
        " ".join(leads),
    )


def regressions(study: Study, claim: str, count: int = 10, *, quote: bool = False) -> Table:
    """The pairs whose rank by cosine moves furthest from their rank by score.

    `count` is the most rows for each candidate and set. `quote` says whether to show the sentences,
    which the report then carries wherever it goes.
    """
    rows = []
    for subject, model, settings in gate.subjects(study, claim):
        name = set_name(study, settings.get("name"))
        pairs = study.require(Pairs).pairs(name)
        try:
            wanted, old, new = percentiles(model, name, **gate.serving(settings))
        except Defect:  # which the claim's own cell says
            continue
        for index in options.worst(np.abs(new - wanted) - np.abs(old - wanted), count):
            pair, places = pairs[index], (f"{c[index]:.0f}" for c in (wanted, old, new))
            texts = [pair.first[:300], pair.second[:300]] if quote else []
            rows.append([subject, pair.row, *texts, *places])
    quoted = ["First", "Second"] if quote else []
    return Table(
        ["Model", "Row", *quoted, "By score", "By baseline", "By model"],
        rows,
        "The pairs that regress most. The last three columns place each pair among all, from 0 "
        "(least alike) to 100. Cosines of two models are not on one scale, so ranks are compared.",
    )
