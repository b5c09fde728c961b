"""The exhibits of a retrieval gate: the options that pass, and the queries that lose most."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from layerclaims._words import number
from layerclaims.claims.study import Model, Study
from layerclaims.errors import Defect
from layerclaims.methods.embeddings.comparison import gate, options
from layerclaims.methods.embeddings.retrieval import measures
from layerclaims.methods.embeddings.retrieval.collection import Collection, Entry
from layerclaims.methods.embeddings.retrieval.kind import Retrieval
from layerclaims.plotting.displays import Chart, Table

_GATE = gate.Gate(measures.kept, measures.quality, measures.change_from_baseline)
_QUOTED = 160  # characters of a text


def cheapest(study: Study, claim: str) -> Table:
    return _GATE.cheapest(study, claim)


def tradeoff(study: Study, claim: str) -> Chart:
    return _GATE.tradeoff(study, claim)


def _shown(entry: Entry, quote: bool) -> str:
    text = entry.text if len(entry.text) <= _QUOTED else f"{entry.text[:_QUOTED]}…"
    return f"{entry.name}: {text}" if quote else entry.name


def _first(model: Model, prefix: str, collection: Collection, query: int, quote: bool) -> str:
    """The document that a model ranks first for a query."""
    place, relevant = model.arrays()[f"{prefix}/first"].reshape(-1)[query], collection.relevant
    mark = "✓ " if np.any((relevant.owners == query) & (relevant.documents == place)) else ""
    if place < len(collection.documents):
        return mark + _shown(collection.documents[place], quote)
    return mark + [*collection.absent[place - len(collection.documents) :], "none of the set's"][0]


def _losses(model: Model, settings: gate.Settings, count: int, quote: bool) -> Iterator[list[str]]:
    kind = model.study.require(Retrieval)
    name = kind.set_name(settings.get("name"))
    measure = measures.Measure(
        **{k: settings[k] for k in measures.Measure._fields if k in settings}
    )
    ways = [(model.baseline, {}), (model, gate.serving(settings))]
    both = [(each, measures.place(each, name, **own)) for each, own in ways]
    old, new = (measures.values(*each, measure) for each in both)
    collection = kind.collection(name)
    for query in options.worst(old - new, count):
        firsts = (_first(*each, collection, query, quote) for each in both)
        text = _shown(collection.queries[query], quote)
        yield [text, number(old[query], 3), number(new[query], 3), *firsts]


def regressions(study: Study, claim: str, count: int = 10, *, quote: bool = False) -> Table:
    """The queries that lose most against the baseline, with what each model ranks first.

    `count` is the most rows for each candidate and set. `quote` says whether to show texts beside
    the ids, which the report then carries wherever it goes.
    """
    rows = []
    for subject, model, settings in gate.subjects(study, claim):
        with suppress(Defect):  # which the claim's own cell says
            rows += [[subject, *row] for row in _losses(model, settings, count, quote)]
    return Table(
        ["Model", "Query", "Before", "After", "The baseline ranks first", "The model ranks first"],
        rows,
        "The queries that lose most, with each model's score on them. ✓ marks a relevant document.",
    )
