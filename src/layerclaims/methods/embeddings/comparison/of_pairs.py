"""The tables of an upgrade gate: the options that pass, and the pairs that regress."""

import numpy as np

from layerclaims.claims.study import Study
from layerclaims.errors import Defect
from layerclaims.methods.embeddings.comparison import gate, options
from layerclaims.methods.embeddings.pairs.kind import Pairs
from layerclaims.methods.embeddings.pairs.similarity import set_name
from layerclaims.methods.embeddings.pairs.widths import (
    change_from_baseline,
    kept,
    percentiles,
    quality,
)
from layerclaims.plotting.displays import Chart, Table

_GATE = gate.Gate(kept, quality, change_from_baseline)


def cheapest(study: Study, claim: str) -> Table:
    return _GATE.cheapest(study, claim)


def tradeoff(study: Study, claim: str) -> Chart:
    return _GATE.tradeoff(study, claim)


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
