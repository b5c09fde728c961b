"""Measure how often a gate wrongly passes any of forty options, which each lose just the margin.

An option, such as a narrower embedding, passes if the interval of its change in quality lies wholly
above minus the margin. None should pass here. The script compares intervals that each hold alone
with intervals that are widened to hold together.
"""

import functools

import numpy as np

from layerclaims.stats import resampling
from layerclaims.stats.sample import Sample

QUERIES = 300
OPTIONS = 40
MARGIN = 0.02
SHARE_CHANGED = 0.3  # As with nDCG, an option leaves the scores of most queries as they were.
SIMULATIONS = 400


def draw_changes(rng, groups):
    """Draw changes in score whose true mean is -MARGIN, of shape (options, queries).

    `groups` has the number of each query's group. An option changes all of a group, or none of it.
    """
    group_count = groups[-1] + 1
    is_group_changed = rng.random((OPTIONS, group_count)) < SHARE_CHANGED
    changes = rng.uniform(-0.5, 0.5, (OPTIONS, QUERIES)) - MARGIN / SHARE_CHANGED
    return np.where(is_group_changed[:, groups], changes, 0)


def estimate_options(seed, group_size):
    """Simulate one set of queries, and return an Estimate of each option's mean change."""
    rng = np.random.default_rng([seed, group_size])
    groups = np.arange(QUERIES) // group_size
    sample = Sample(("queries",), "", rows=QUERIES, resamples=1000, seed=seed, groups=groups)
    estimates = []
    for changes in draw_changes(rng, groups):
        mean_change = functools.partial(resampling.mean, changes)
        estimates.append(sample.estimate(mean_change, limits=(-1, 1)))
    return estimates


def any_passes(estimates):
    return any(estimate.low > -MARGIN for estimate in estimates)


def main():
    for group_size in (1, 4):
        passes_alone, passes_together = [], []
        for seed in range(SIMULATIONS):
            estimates = estimate_options(seed, group_size)
            passes_alone.append(any_passes(estimates))
            passes_together.append(any_passes(resampling.simultaneous(estimates)))
        print(
            f"groups of {group_size}: {np.mean(passes_alone):.1%} with each interval alone, "
            f"{np.mean(passes_together):.1%} together"
        )


if __name__ == "__main__":
    main()
