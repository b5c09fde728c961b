"""The tables and the chart that explain a gate on sentence pairs."""

from layerclaims.claims.study import Study
from layerclaims.errors import Defect
from layerclaims.methods.embeddings.comparison import gate
from layerclaims.methods.embeddings.comparison.differences import largest_losses
from layerclaims.methods.embeddings.pairs import measures, widths
from layerclaims.methods.embeddings.pairs.kind import Pairs
from layerclaims.plotting.displays import Chart, Table

_GATE = gate.Gate(widths.stored_options, measures.quality, measures.change_from_baseline)
_QUOTED_CHARACTERS = 300


def cheapest(study: Study, claim: str) -> Table:
    """Find the cheapest way to serve each candidate that still passes a claim.

    An option is one combination of the layers, widths and precisions that the registration lists.
    Each is compared with the baseline as it is served, and judged by the claim's criterion. The
    intervals are widened to hold for all the options at once, so trying many does not make a pass
    likelier. An option must pass on every part of the claim.

    Parameters
    ----------
    study
        A study of sentence pairs.
    claim
        The id of a claim that compares the candidates with their baseline.

    Returns
    -------
    Table
        A Table with a row for each candidate and option, cheapest first, whose figures are of the
        claim's first part. Its `lead` names the cheapest option that passes.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("similarity", "examples")
    >>> [(row[3], str(row[-1])) for row in lc.pairs.cheapest(study, "non-inferior").rows]
    [(64, 'supported'), (256, 'supported'), (768, 'supported')]
    """
    return _GATE.cheapest(study, claim)


def tradeoff(study: Study, claim: str) -> Chart:
    """Plot a claim's metric against the bytes of a vector, and against depth.

    Parameters
    ----------
    study
        A study of sentence pairs.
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
    >>> study = lc.open_study("similarity", "examples")
    >>> chart = lc.pairs.tradeoff(study, "non-inferior")
    >>> [axes.get_xlabel() for axes in chart.figure.axes]
    ['Bytes for each vector', 'Layer']
    """
    return _GATE.tradeoff(study, claim)


def regressions(study: Study, claim: str, count: int = 10, *, quote: bool = False) -> Table:
    """List the pairs on which each candidate does worst, compared with its baseline.

    The cosines of two models are not on one scale, so ranks are compared. A pair regresses by how
    much further its rank by cosine lies from its rank by score than it does under the baseline.

    Parameters
    ----------
    study
        A study of sentence pairs.
    claim
        The id of a claim that compares the candidates with their baseline.
    count
        The most rows to show for each candidate and set.
    quote
        Whether to show the sentences. The report then carries them wherever it goes.

    Returns
    -------
    Table
        A Table with a row for each pair, worst first, that gives its place among all pairs from 0
        to 100.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("similarity", "examples")
    >>> table = lc.pairs.regressions(study, "non-inferior", count=3)
    >>> len(table.rows), table.columns
    (3, ['Model', 'Row', 'By score', 'By baseline', 'By model'])
    """
    rows = []
    for label, model, settings in gate.candidates_on_sets(study, claim):
        kind = study.require(Pairs)
        name = kind.set_name(settings.get("name"))
        pairs = kind.pairs(name)
        try:
            ranks = measures.percentile_ranks(model, name, **gate.serving_settings(settings))
        except Defect:
            continue  # The claim's own cell reports the defect.

        in_segment = kind.segment_mask(name, settings.get("segment"))
        for index in largest_losses(ranks.losses(), count, among=in_segment):
            pair = pairs[index]
            row = [label, pair.row]
            if quote:
                row += [pair.first[:_QUOTED_CHARACTERS], pair.second[:_QUOTED_CHARACTERS]]
            for percentiles in (ranks.by_score, ranks.by_baseline, ranks.by_model):
                row.append(f"{percentiles[index]:.0f}")
            rows.append(row)

    sentence_columns = ["First", "Second"] if quote else []
    columns = ["Model", "Row", *sentence_columns, "By score", "By baseline", "By model"]
    caption = (
        "The pairs on which the model does worst compared with its baseline. The last three "
        "columns give the pair's rank among all pairs, from 0 (least alike) to 100 (most alike), "
        "by its score in the data and by each model's similarity. Ranks are shown because two "
        "models' cosines are not on one scale."
    )
    return Table(columns, rows, caption)
