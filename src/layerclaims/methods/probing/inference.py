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
from layerclaims.methods.probing import diagnostics
from layerclaims.methods.probing.design import ProbeDesign
from layerclaims.stats import intervals
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.origins import FEWEST_UNITS
from layerclaims.stats.pvalues import rank_test
from layerclaims.stats.resampling import with_test

_TIE_TOLERANCE = 1e-6  # Two values that are closer than this differ only by rounding.
_SIGNIFICANCE_LEVEL = 0.05
_SHUFFLES_CHANGE_TOO_LITTLE = Defect(
    "the labels so nearly follow the groups that shuffles within them keep most labels in place",
    "Give each group one label, or name coarser groups",
)


def estimate_metric(
    design: ProbeDesign, metric_name: str, scores: Array, values: Array, agreement: Array
) -> Estimate:
    """Give a metric its interval and its p-value, as an Estimate of shape (layers,).

    Parameters
    ----------
    scores : The probe's scores under the true labels, of shape (layers, rows, score columns).
    values : The metric, of shape (layers, labellings). Labelling 0 is the true one.
    agreement : How much of the true labels each labelling keeps, of shape (labellings,).
    """
    defect = diagnostics.find_defect(design, metric_name)
    if defect:
        return Estimate.undefined(defect, len(values))
    interval = _with_interval(design, metric_name, scores, values[:, 0])
    test = shuffle_test(values, agreement)

    # The interval is approximate and the test is exact. So that the two never disagree, the
    # interval is stretched to reach chance on each side where the test cannot rule chance out.
    low, high = interval.low, interval.high
    if test.pvalue is not None:
        chance = floats(0.5) if metric_name == "auc" else values[:, 1:].mean(axis=1)
        test_of_lower = shuffle_test(-values, agreement)
        low = np.where(test.pvalue > _SIGNIFICANCE_LEVEL, np.minimum(low, chance), low)
        high = np.where(test_of_lower.pvalue > _SIGNIFICANCE_LEVEL, np.maximum(high, chance), high)

    note = "; ".join(diagnostics.remarks(design, metric_name))
    return with_test(replace(interval, low=low, high=high, note=note), test)


def shuffle_test(values: Array, agreement: Array) -> Estimate:
    """Test whether the true labels give a higher value than the shuffled ones do.

    `values` has the shape (..., labellings), and `agreement` has (labellings,). The true labelling
    comes first. It counts among the shuffles too, so the p-value is never zero.
    """
    observed = values[..., 0]
    if len(agreement) == 1:
        return Estimate(observed)
    shuffles_keep_most_labels = agreement[1:].mean() > 0.5
    if shuffles_keep_most_labels:
        no_pvalues = np.full_like(observed, np.nan)
        return Estimate(observed, pvalue=no_pvalues, defect=_SHUFFLES_CHANGE_TOO_LITTLE)

    pvalue = rank_test(values, "greater", _TIE_TOLERANCE).pvalue
    # A shuffle that changes no label always ties with the true labelling, however good the probe.
    is_unchanged = agreement > 1 - _TIE_TOLERANCE
    return Estimate(observed, pvalue=pvalue, smallest_pvalue=np.mean(is_unchanged))


def _with_interval(design: ProbeDesign, metric_name: str, scores: Array, value: Array) -> Estimate:
    """Give `value`, of shape (layers,), an interval from each row's influence on the metric."""
    metric = design.metrics[metric_name]
    is_scored = design.is_scored
    folds = design.folds[is_scored]
    influence = np.zeros(scores.shape[:2])  # (layers, rows)
    binomial_trials = np.ones(len(scores))
    for layer in np.flatnonzero(~np.isnan(value)):
        spread = metric.spread(scores[layer, is_scored], design.scored_labels.values, folds)
        influence[layer, is_scored], binomial_trials[layer] = spread

    # The folds share training rows, so their errors are correlated: Nadeau and Bengio's correction.
    variance_factor = 1.0
    if design.is_cross_validated:
        fold_count = folds.max() + 1
        variance_factor = 1 + fold_count / (fold_count - 1)

    if metric_name.startswith("r2"):
        return _r2_interval(design, value, influence, variance_factor)

    # The other metrics are shares, so they get a binomial interval, which stays within 0 and 1.
    estimate = design.sample.of_influence(value, influence, is_scored, variance_factor)
    unit_count = diagnostics.effective_units(design, metric_name)
    if not estimate.defect and unit_count < FEWEST_UNITS:
        reason = (
            f"a class rests on {unit_count:.2g} rows or groups, and an interval needs "
            f"{FEWEST_UNITS}"
        )
        estimate = replace(estimate, defect=Defect(reason, "Add rows or groups of that class"))
    effective_trials = binomial_trials / variance_factor
    ends = intervals.korn_graubard(value, estimate.se, effective_trials, unit_count)
    low, high = np.full_like(ends, np.nan) if estimate.defect else ends
    return replace(estimate, low=low, high=high, limits=(0, 1))


def _r2_interval(
    design: ProbeDesign, r2: Array, influence: Array, variance_factor: float
) -> Estimate:
    """Find the interval of R² on the scale of log(1 - R²), which has no bound on either side."""
    unexplained = np.maximum(1 - r2, 1e-15)
    influence_on_log = -influence / unexplained[:, None]
    log_unexplained = design.sample.of_influence(
        np.log(unexplained), influence_on_log, design.is_scored, variance_factor
    )
    estimate = cast(Estimate, 1 - np.exp(log_unexplained))
    return replace(estimate, value=r2).reaching(r2)
