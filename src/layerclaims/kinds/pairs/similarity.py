"""The cosine of a pair at each layer, and how it follows the pair's score.

`name` is a set of pairs in the registration, and may be left out if there is only one. `view`
is a pooling rule, or "centred" for states less their layer's mean over the set. By default it
is the model's registered pooling.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from layerclaims._memo import memoise
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.kinds.pairs.kind import Pairs
from layerclaims.kinds.pairs.rows import in_order
from layerclaims.kinds.pairs.schema import PairSet
from layerclaims.registration.layers import locate
from layerclaims.registration.schema import POOLINGS
from layerclaims.stats import moments, resampling
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.moments import Moments
from layerclaims.study import Design, Model

_VIEWS = (*POOLINGS, "centred", "widths", "shares")


def set_name(study: Design, name: str | None) -> str:
    return study.require(Pairs).set_name(name)


def set_spec(study: Design, name: str | None) -> PairSet:
    return study.require(Pairs).sets[set_name(study, name)]


def over_pairs(
    study: Design, statistic: Callable[[Array], Array], n: int, *, slow: bool = False
) -> Estimate:
    """Bootstrap over pairs. A slow statistic gets few resamples, and so a standard error."""
    analysis = study.registration.analysis
    resamples = analysis.slow_resamples if slow else analysis.resamples
    found = resampling.bootstrap(statistic, n, resamples=resamples, rng=study.rng(), biased=slow)
    return found if n > 1 else Estimate(found.value * np.nan, note="one pair has no interval")


def _stored(model: Model, name: str | None, view: str | None, array: str) -> Array:
    if view not in (None, *_VIEWS):
        raise LayerclaimsError(f"{unknown('view', str(view), _VIEWS)}.")
    prefix = f"{set_name(model.study, name)}/{view or model.fixture().provenance.recipe['pooling']}"
    model.array(f"{prefix}/undefined", f"Run `{model.extracted.remedy}`.")
    return model.array(f"{prefix}/{array}", "Give the pairs a score column, and extract again.")


def cosines(
    model: Model, name: str | None = None, view: str | None = None, order: str = "hash"
) -> Array:
    """Each pair's cosine: shape (layers, pairs), aligned with the `table` of the same `order`."""
    undefined = _stored(model, name, view, "undefined")[:, None]
    stored = _stored(model, name, view, "pairs")[in_order(model.study, name, order)]
    return np.where(undefined, np.nan, stored.T)


def scores(study: Design, name: str | None = None) -> Array:
    """Each pair's score, from 0 to 1. This reads the data, as no fixture holds it."""
    found = [pair.score for pair in study.require(Pairs).pairs(set_name(study, name))]
    if None in found:
        raise LayerclaimsError(
            f'{set_spec(study, name).source}: has no scores. Set columns.score = "its name".'
        )
    return floats(found)


def vectors(model: Model, name: str | None = None, layer: int = -1, order: str = "hash") -> Array:
    """The pooled states of a layer that the set's `vectors` keeps: shape (pairs, 2, width).

    They are in the model's own basis, and aligned with the `table` of the same `order`.
    """
    key = f"{set_name(model.study, name)}/vectors/{locate(layer, model.blocks)}"
    remedy = "List that layer in the set's `vectors`, and the model in any `vectors_for`."
    stored = model.array(key, remedy)[in_order(model.study, name, order)]
    return floats(stored * model.array(f"{key}/scale", remedy))


@memoise
def mean_cosine(model: Model, name: str | None = None, view: str | None = None) -> Estimate:
    """The mean cosine by layer, with a bootstrap interval."""
    found = cosines(model, name, view)
    return over_pairs(model.study, lambda weights: resampling.mean(found, weights), found.shape[1])


def bin_moments(model: Model, name: str | None, view: str | None) -> dict[str, Moments]:
    """The moments of each bin's cosines by layer, with the score as the last variable."""
    counts, means, scatters = (
        _stored(model, name, view, key) for key in ("count", "mean", "scatter")
    )
    means[:, np.flatnonzero(_stored(model, name, view, "undefined"))] = np.nan
    bins = set_spec(model.study, name).edges
    return {b: Moments(int(counts[i]), means[i], scatters[i]) for i, b in enumerate(bins)}


@memoise
def bin_cosine(model: Model, name: str | None, bin: str, view: str | None = None) -> Estimate:
    """The mean cosine of one bin of scores, by layer. Undefined for fewer than two pairs."""
    bins, analysis = bin_moments(model, name, view), model.study.registration.analysis
    if bin not in bins:
        raise LayerclaimsError(f"{model.study.path}: {unknown('bin', bin, bins)}.")
    rng = np.random.default_rng([analysis.seed, list(bins).index(bin)])  # bins are independent
    found = moments.means(bins[bin], resamples=analysis.resamples, rng=rng)
    note = f"the bin {bin} holds {bins[bin].count} pairs" if bins[bin].count < 2 else ""
    return replace(found[range(len(found.value) - 1)], note=note)


@memoise
def bin_gap(model: Model, name: str | None = None, view: str | None = None) -> Estimate:
    """The mean cosine of the highest bin less that of the lowest, by layer."""
    bins = list(set_spec(model.study, name).edges)
    low, high = (bin_cosine(model, name, bins[end], view) for end in (0, -1))
    return replace(high.derive(np.subtract, low), note=low.note or high.note)


@memoise
def score_correlation(model: Model, name: str | None = None, view: str | None = None) -> Estimate:
    """Pearson's r of cosine and score by layer, with Fisher's interval."""
    first, *others = bin_moments(model, name, view).values()
    resamples = model.study.registration.analysis.resamples
    return moments.correlations_with_last(
        sum(others, first), resamples=resamples, rng=model.study.rng()
    )
