"""The tables and the chart that explain a gate on retrieval."""

import numpy as np

from layerclaims._words import number
from layerclaims.claims.study import Model, Study
from layerclaims.errors import Defect
from layerclaims.methods.embeddings.comparison import gate
from layerclaims.methods.embeddings.comparison.differences import largest_losses
from layerclaims.methods.embeddings.retrieval import changes, measures
from layerclaims.methods.embeddings.retrieval.collection import RetrievalText
from layerclaims.methods.embeddings.retrieval.kind import Retrieval
from layerclaims.methods.embeddings.retrieval.stored_search import (
    RankingMeasure,
    Serving,
    StoredSearch,
)
from layerclaims.plotting.displays import Chart, Table

_GATE = gate.Gate(measures.searched_options, measures.quality, changes.change_from_baseline)
_QUOTED_CHARACTERS = 160


def cheapest(study: Study, claim: str) -> Table:
    """Find the cheapest way to serve each candidate that still passes a claim.

    An option is one combination of the layers, widths and precisions that the registration lists.
    Each is compared with the baseline as it is served, and judged by the claim's criterion. The
    intervals are widened to hold for all the options at once, so trying many does not make a pass
    likelier. An option must pass on every part of the claim.

    Parameters
    ----------
    study
        A study of retrieval.
    claim
        The id of a claim that compares the candidates with their baseline.

    Returns
    -------
    Table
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
    study
        A study of retrieval.
    claim
        The id of a claim that compares the candidates with their baseline.

    Returns
    -------
    Chart
        A Chart with two panels for each candidate, in which a line marks the baseline's score. It
        shows the claim's first part.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("search", "examples")
    >>> chart = lc.retrieval.tradeoff(study, "non-inferior")
    >>> [axes.get_xlabel() for axes in chart.figure.axes]
    ['Bytes for each vector', 'Layer']
    """
    return _GATE.tradeoff(study, claim)


def regressions(study: Study, claim: str, count: int = 10, *, quote: bool = False) -> Table:
    """List the queries on which each candidate loses most against its baseline.

    Parameters
    ----------
    study
        A study of retrieval.
    claim
        The id of a claim that compares the candidates with their baseline.
    count
        The most rows to show for each candidate and set.
    quote
        Whether to show texts beside the ids. The report then carries them wherever it goes.

    Returns
    -------
    Table
        A Table with a row for each query, worst first. It gives both models' scores, and the
        document that each ranks first.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("search", "examples")
    >>> table = lc.retrieval.regressions(study, "non-inferior", count=3)
    >>> len(table.rows), table.columns[:4]
    (3, ['Model', 'Query', 'Before', 'After'])
    """
    rows = []
    for label, model, settings in gate.candidates_on_sets(study, claim):
        try:
            worst_queries = _worst_queries(model, settings, count, quote)
        except Defect:
            continue  # The claim's own cell reports the defect.
        rows += [[label, *cells] for cells in worst_queries]

    caption = (
        "The queries on which the model loses most. Before is the baseline's score on the query, "
        "and After is the model's. ✓ marks a relevant document."
    )
    return Table(
        ["Model", "Query", "Before", "After", "The baseline ranks first", "The model ranks first"],
        rows,
        caption,
    )


def _worst_queries(
    model: Model, settings: gate.Settings, count: int, quote: bool
) -> list[list[str]]:
    """Build the rows of `regressions` for one candidate on one set, without their first cell."""
    kind = model.study.require(Retrieval)
    name = kind.set_name(settings.get("name"))
    measure_settings = {key: settings[key] for key in RankingMeasure._fields if key in settings}
    measure = RankingMeasure(**measure_settings)
    baseline = StoredSearch.find(model.baseline, name, Serving())
    candidate = StoredSearch.find(model, name, Serving(**gate.serving_settings(settings)))
    before = baseline.values(measure)
    after = candidate.values(measure)

    queries = kind.collection(name).queries
    in_segment = kind.segment_mask(name, settings.get("segment"))
    rows = []
    for query in largest_losses(before - after, count, among=in_segment):
        row = [
            _describe(queries[query], quote),
            number(before[query], 3),
            number(after[query], 3),
            _describe_first_document(baseline, query, quote),
            _describe_first_document(candidate, query, quote),
        ]
        rows.append(row)
    return rows


def _describe(entry: RetrievalText, quote: bool) -> str:
    """Name a query or a document, and with `quote` add the start of its text."""
    if not quote:
        return entry.name
    if len(entry.text) > _QUOTED_CHARACTERS:
        return f"{entry.name}: {entry.text[:_QUOTED_CHARACTERS]}…"
    return f"{entry.name}: {entry.text}"


def _describe_first_document(search: StoredSearch, query: int, quote: bool) -> str:
    """Name the document that a search ranks first for a query, with a tick if it is relevant."""
    collection = search.kind.collection(search.set_name)
    document = search.first_document(query)
    searchable_count = len(collection.documents)
    if document < searchable_count:
        description = _describe(collection.documents[document], quote)
    elif document < searchable_count + len(collection.absent):
        description = collection.absent[document - searchable_count]
    else:  # An imported run lacks the query, or ranks a document that the set does not have.
        description = "no document of this set"

    relevant = collection.relevant
    if np.any((relevant.queries == query) & (relevant.documents == document)):
        return f"✓ {description}"
    return description
