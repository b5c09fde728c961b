"""The exhibits of a retrieval gate: the options that pass, and the queries that lose most."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from layerclaims._words import number
from layerclaims.kinds import gates
from layerclaims.kinds.options import TooSmall
from layerclaims.kinds.retrieval import measures
from layerclaims.kinds.retrieval.collection import Collection
from layerclaims.kinds.retrieval.kind import Retrieval
from layerclaims.report.exhibits import Chart, Table
from layerclaims.study import Model, Study

_GATE = gates.Gate(measures.kept, measures.quality, measures.change_from_baseline)
_QUOTED = 160  # characters of a text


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


def _quoted(text: str) -> str:
    return text if len(text) <= _QUOTED else f"{text[:_QUOTED]}…"


def _first(model: Model, prefix: str, collection: Collection, query: int) -> str:
    """The document that a model ranks first for a query."""
    place, relevant = model.arrays()[f"{prefix}/first"].reshape(-1)[query], collection.relevant
    is_relevant = np.any((relevant.owners == query) & (relevant.documents == place))
    name, text, *_ = collection.documents[place]
    quoted = _quoted(text if name == text else f"{name}: {text}")
    return f"✓ {quoted}" if is_relevant else quoted


def _losses(model: Model, settings: gates.Settings, count: int) -> Iterator[list[str]]:
    kind = model.study.require(Retrieval)
    name, metric = kind.set_name(settings.get("name")), settings.get("metric", "ndcg@10")
    both = [(model.baseline, {}), (model, gates.serving(settings))]
    old, new = (measures.by_query(each, name, metric, **own) for each, own in both)
    collection = kind.collection(name)
    for query in np.argsort(new - old, kind="stable")[: min(count, np.sum(new < old))]:
        firsts = (_first(m, measures.place(m, name, **own), collection, query) for m, own in both)
        text = _quoted(collection.queries[query].text)
        yield [text, number(old[query], 3), number(new[query], 3), *firsts]


def regressions(study: Study, claim: str, count: int = 10) -> Table:
    """The queries that lose most against the baseline, with what each model ranks first.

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
        with suppress(TooSmall):  # which the claim's own cell says
            rows += [[subject, *row] for row in _losses(model, settings, count)]
    return Table(
        ["Model", "Query", "Before", "After", "The baseline ranks first", "The model ranks first"],
        rows,
        "The queries that lose most, with each model's score on them. ✓ marks a relevant document.",
    )
