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
    """Find the cheapest way to serve each candidate that still passes a claim.

    An option is one combination of the layers, widths and precisions that the registration lists.
    Each is compared with the baseline as it is served, and judged by the claim's criterion. The
    intervals are widened to hold for all the options at once, so trying many does not make a pass
    likelier. An option must pass on every part of the claim.

    Parameters
    ----------
    study : A study of retrieval.
    claim : The id of a claim that compares the candidates with their baseline.

    Returns
    -------
    A Table with a row for each candidate and option, cheapest first, whose figures are of the
    claim's first part. Its `lead` names the cheapest option that passes. An imported run has no
    options, and so no rows.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("search", "examples")
    >>> table = lc.retrieval.cheapest(study, "non-inferior")
    >>> [row[1] for row in table.rows]  # the bytes of a vector under each option
    [8, 32, 96, 256, 1024, 3072]
    """
    return _GATE.cheapest(study, claim)


def tradeoff(study: Study, claim: str) -> Chart:
    """Plot a claim's metric against the bytes of a vector, and against depth.

    Parameters
    ----------
    study : A study of retrieval.
    claim : The id of a claim that compares the candidates with their baseline.

    Returns
    -------
    A Chart with two panels for each candidate, in which a line marks the baseline's score. It shows
    the claim's first part.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("search", "examples")
    >>> chart = lc.retrieval.tradeoff(study, "non-inferior")
    >>> [axes.get_xlabel() for axes in chart.figure.axes]
    ['Bytes for each vector', 'Layer']
    """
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
    """List the queries on which each candidate loses most against its baseline.

    Parameters
    ----------
    study : A study of retrieval.
    claim : The id of a claim that compares the candidates with their baseline.
    count : The most rows to show for each candidate and set.
    quote : Whether to show texts beside the ids. The report then carries them wherever it goes.

    Returns
    -------
    A Table with a row for each query, worst first. It gives both models' scores, and the document
    that each ranks first.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("search", "examples")
    >>> table = lc.retrieval.regressions(study, "non-inferior", count=3)
    >>> len(table.rows), table.columns[:4]
    (3, ['Model', 'Query', 'Before', 'After'])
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
