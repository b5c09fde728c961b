"""Measure how far a circuit depends on the rows that it was found on.

The groups are split at random into two halves, a circuit is found in each, and the two are
compared. These are the complementary pairs of Shah and Samworth (2013). Resamples with replacement
would share most of their groups, and so would agree in part even where every score is noise.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse, special

from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.origins import TAILS, too_few
from layerclaims.stats.sample import Sample

SPLITS = 100
_SPLITS_AT_ONCE = 10
_METHOD = "Student's t on the spread of the overlap over random splits of the groups into halves"


def overlap(first: Array, second: Array) -> float:
    """Return the Jaccard index of two sets of edges: the shared ones, as a share of them all."""
    shared = len(np.intersect1d(first, second))
    return shared / (len(first) + len(second) - shared) if shared else 0.0


def split_overlaps(scores: Array, sample: Sample, choose: Callable[[Array], Array]) -> Array:
    """Return the overlap of two halves' circuits in each of SPLITS splits.

    `scores` has the shape (rows, edges). `choose` takes their sum over some rows, and returns the
    numbers of a circuit's edges.
    """
    rows = np.arange(sample.rows)
    is_in_group = sparse.csr_array((np.ones(sample.rows, scores.dtype), (sample.units, rows)))
    by_group = is_in_group @ scores
    group_count = len(by_group)
    rng = np.random.default_rng(sample.seed)
    overlaps = []
    for _ in range(SPLITS // _SPLITS_AT_ONCE):
        is_first = np.array([rng.permutation(group_count) % 2 for _ in range(_SPLITS_AT_ONCE)])
        first_sums = is_first.astype(scores.dtype) @ by_group
        second_sums = (1 - is_first).astype(scores.dtype) @ by_group
        for first, second in zip(first_sums, second_sums, strict=True):
            overlaps.append(overlap(choose(first), choose(second)))
    return np.array(overlaps)


def mean_overlap(overlaps: Array, sample: Sample, size: int) -> Estimate:
    """Estimate the overlap of two circuits of `size` edges that are found on separate halves.

    The mean over the splits varies less between samples than a single split's overlap does, but by
    how much cannot be told from one sample. So the interval takes the spread of single splits as
    the standard error. It is never narrower than what one different edge would make.
    """
    (origin,) = sample.origins()
    origins = frozenset([origin._replace(analytic=True, special=_METHOD)])
    value, spread = overlaps.mean(), overlaps.std(ddof=1)
    defect = too_few(origins)
    if defect:
        return Estimate(value, np.nan, np.nan, np.nan, origins=origins, defect=defect)
    critical_t = special.stdtrit(origin.effective - 1, TAILS[1])
    half_width = max(critical_t * spread, 2 / (size + 1))
    low, high = np.clip([value - half_width, value + half_width], 0, 1)
    note = f"of circuits of up to {size:,} edges, each from half of the {origin.noun}"
    return Estimate(value, low, high, spread, origins=origins, note=note)
