"""A probe's metric as an Estimate by layer: its interval, and its test against shuffled labels.

References
----------
Bayle, Bayle, Janson and Mackey (2020), Cross-validation confidence intervals for test error. Nadeau
and Bengio (2003), Inference for the generalization error. Phipson and Smyth (2010), Permutation
p-values should never be zero.
"""

from dataclasses import replace
from typing import cast

import numpy as np

from layerclaims.errors import Defect
from layerclaims.methods.probing.design import Design
from layerclaims.stats import intervals
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.origins import FEWEST
from layerclaims.stats.resampling import with_test

_TIE, _LEVEL = 1e-6, 0.05
_UNSHUFFLED = Defect(
    "the labels so nearly follow the groups that shuffles within them keep most labels in place",
    "Give each group one label, or name coarser groups",
)


def tested(values: Array, agreement: Array) -> Estimate:
    """The one-sided test of the first labelling along the last axis, which counts among all."""
    observed = values[..., 0]
    if len(agreement) == 1:
        return Estimate(observed)
    if agreement[1:].mean() > 0.5:
        return Estimate(observed, pvalue=observed * np.nan, defect=_UNSHUFFLED)
    pvalue = np.mean(values >= observed[..., None] - _TIE, axis=-1) + 0 * observed
    return Estimate(observed, pvalue=pvalue, smallest_pvalue=np.mean(agreement > 1 - _TIE))


def chance(design: Design, name: str) -> float:
    """The most that a guess can expect without the states: mostly that of one class for all."""
    if name not in ("accuracy", "f1") or not design.used.any():
        return 0.5 if name == "auc" else 0
    shares = np.bincount(design.truth.astype(int).ravel(), minlength=2) / len(design.truth)
    if name == "accuracy":
        return float(shares.max())
    return float(2 * shares[1] / (1 + shares[1])) if design.labels.columns == 1 else 1 / len(shares)


def _with_interval(design: Design, name: str, scores: Array, value: Array) -> Estimate:
    used, folds = design.used, design.folds[design.used]
    influence, trials = np.zeros(scores.shape[:2]), np.ones(len(scores))
    for layer in np.flatnonzero(~np.isnan(value)):
        spread = design.metrics[name].spread(scores[layer, used], design.truth, folds)
        influence[layer, used], trials[layer] = spread
    # The folds share training rows, so their errors are correlated: Nadeau and Bengio's correction.
    times = 1 + (folds.max() + 1) / folds.max() if design.is_crossed else 1
    if name.startswith("r2"):  # on the scale of log(1 - R²), which has no bound
        left = np.maximum(1 - value, 1e-15)
        logs = design.sample.of_influence(np.log(left), -influence / left[:, None], used, times)
        return replace(cast(Estimate, 1 - np.exp(logs)), value=value).reaching(value)
    found, units = (
        design.sample.of_influence(value, influence, used, times),
        design.units_behind(name),
    )
    if not found.defect and units < FEWEST:
        rare = f"a class rests on {units:.2g} rows or groups, and an interval needs {FEWEST}"
        found = replace(found, defect=Defect(rare, "Add some of that class"))
    ends = intervals.korn_graubard(value, found.se, trials / times, units)
    low, high = np.full_like(ends, np.nan) if found.defect else ends
    return replace(found, low=low, high=high, limits=(0, 1))


def estimate(design: Design, name: str, scores: Array, values: Array, agreement: Array) -> Estimate:
    """`scores` are by layer and row, and `values` by layer and labelling."""
    if defect := design.defect(name):
        return Estimate.undefined(defect, len(values))
    found, test = _with_interval(design, name, scores, values[:, 0]), tested(values, agreement)
    low, high = found.low, found.high
    if test.pvalue is not None:  # the interval leaves out chance only where the test does
        chance = floats(0.5) if name == "auc" else values[:, 1:].mean(axis=1)
        low = np.where(test.pvalue > _LEVEL, np.minimum(low, chance), low)
        high = np.where(tested(-values, agreement).pvalue > _LEVEL, np.maximum(high, chance), high)
    note = "; ".join(design.remarks(name))
    return with_test(replace(found, low=low, high=high, note=note), test)
