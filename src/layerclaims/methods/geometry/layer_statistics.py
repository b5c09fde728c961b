"""Reduce one layer's vectors to the few arrays from which its geometry can be estimated.

The arrays have the keys that a fixture keeps. SCALING is "raw" or "standardised".

    norm                      ()        the largest norm over the median one
    activations               (2,)      the largest absolute activation and the median one
    by-dimension              (width,)  each dimension's term of the raw mean cosine
    self-similarity/SCALING   (rows,)   each row's mean cosine with its word in other texts

The statistics over all pairs of rows are "anisotropy/SCALING", "participation" and "dimension".
Each keeps its `PairwiseTerms` in two arrays, so that its interval can be computed without the
vectors.

    STATISTIC/summary         (3,)      the value, the centre and the excess
    STATISTIC/influence       (rows,)   how far each row moves the statistic

The centre is the value without the bias of a finite sample, and the interval is built around it.
The excess corrects the variance: it is the sum of the squared influences less the true variance
where that is known to be negative, and otherwise 0.
"""

import numpy as np

from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.stats import pairwise
from layerclaims.stats.arrays import Array, floats, ratio
from layerclaims.stats.features import blocks
from layerclaims.stats.pairwise import PairwiseTerms
from layerclaims.stats.units import Units, numbered

MAX_NEIGHBOUR_ROWS = 5000  # The intrinsic dimension is measured among at most this many rows.
_MAX_MEDIAN_ROWS = 1024  # The median activation is of at most this many, evenly spaced.


def measure_layer(vectors: Array, units: Units, *, with_dimension: bool) -> Arrays:
    """Compute the arrays of one layer, whose `vectors` have the shape (rows, width).

    `units` has each row's text and target word, and says which rows were sampled together.
    `with_dimension` adds the participation ratio and the intrinsic dimension, which cost the most.
    """
    arrays = {"norm": _norm_ratio(vectors), "activations": _largest_and_median(vectors)}
    words = numbered(units.words)
    for scaling in ("standardised", "raw"):
        standardise = scaling == "standardised"
        terms, by_dimension = pairwise.anisotropy(vectors, units.numbers, standardise=standardise)
        arrays |= _terms_as_arrays(f"anisotropy/{scaling}", terms)
        if scaling == "raw":
            arrays["by-dimension"] = by_dimension.astype(np.float32)
        if words is not None:
            cosines = pairwise.self_similarity(
                vectors, words, units.contexts, standardise=standardise
            )
            arrays[f"self-similarity/{scaling}"] = cosines.astype(np.float32)

    if with_dimension:
        log_participation = pairwise.log_participation(vectors, units.numbers)
        arrays |= _terms_as_arrays("participation", log_participation)
        arrays |= _terms_as_arrays("dimension", _intrinsic_dimension(vectors, units))
    return arrays


def _terms_as_arrays(statistic: str, terms: PairwiseTerms) -> Arrays:
    """Lay out a statistic's terms as the two arrays that a fixture keeps."""
    return {
        f"{statistic}/summary": floats([terms.value, terms.centre, terms.excess]),
        f"{statistic}/influence": terms.influence.astype(np.float32),
    }


def _norm_ratio(vectors: Array) -> Array:
    """Divide the largest norm by the median one. A huge ratio marks a massive activation."""
    block_norms = []
    for rows in blocks(0, len(vectors)):
        block_norms.append(np.linalg.norm(floats(vectors[rows]), axis=1))
    norms = np.hstack(block_norms)
    return floats(np.nan_to_num(ratio(norms.max(), np.median(norms))))


def _largest_and_median(vectors: Array) -> Array:
    """Find the largest absolute activation and the median one, without copying all the vectors."""
    largest = max(vectors.max(), -vectors.min())
    row_step = len(vectors) // _MAX_MEDIAN_ROWS + 1
    median = np.median(np.abs(vectors[::row_step]))
    return floats([largest, median])


def _intrinsic_dimension(vectors: Array, units: Units) -> PairwiseTerms:
    """Estimate the TwoNN dimension from as many whole units as `MAX_NEIGHBOUR_ROWS` allows."""
    rows = pairwise.first_rows(units.numbers, MAX_NEIGHBOUR_ROWS)
    if not len(rows):
        return PairwiseTerms.undefined(len(units))
    # Only the first of some repeated vectors counts. Sorting the rows by unit and text keeps that
    # choice from depending on the order in which the user listed them. `units.places` is each row's
    # rank by its text and span.
    rows = rows[np.lexsort((units.places[rows], units.numbers[rows]))]
    terms = pairwise.intrinsic_dimension(vectors[rows], units.numbers[rows])
    return terms.within_table(rows, len(units))
