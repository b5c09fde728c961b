"""How often any of forty options of a gate passes, when each loses just the margin."""

import functools

import numpy as np

from layerclaims.stats import resampling
from layerclaims.stats.sample import Sample

QUERIES, OPTIONS, MARGIN, SIMULATIONS = 300, 40, 0.02, 400


def passes(seed, size):
    """The changes are like nDCG's: most queries tie."""
    rng, group = np.random.default_rng([seed, size]), np.arange(QUERIES) // size
    moves = rng.random((OPTIONS, group[-1] + 1))[:, group] < 0.3
    changes = moves * (rng.uniform(-0.5, 0.5, (OPTIONS, QUERIES)) - MARGIN / 0.3)
    sample = Sample(("queries",), "", QUERIES, 1000, seed, groups=group)
    means = (functools.partial(resampling.mean, own) for own in changes)
    alone = [sample.estimate(mean, limits=(-1, 1)) for mean in means]
    return [any(e.low > -MARGIN for e in each) for each in (alone, resampling.simultaneous(alone))]


for size in (1, 4):
    alone, together = np.mean([passes(seed, size) for seed in range(SIMULATIONS)], axis=0)
    print(f"groups of {size}: {alone:.1%} with each interval alone, {together:.1%} together")
