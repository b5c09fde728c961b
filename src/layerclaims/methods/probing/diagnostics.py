"""What a design can and cannot show by each metric, which is known before any model runs."""

import numpy as np

from layerclaims.errors import Defect
from layerclaims.methods.probing.design import ProbeDesign, WordPolicy
from layerclaims.stats import metrics
from layerclaims.stats.arrays import floats
from layerclaims.stats.origins import FEWEST_UNITS, too_few
from layerclaims.stats.sample import effective_number

SAME_WORDS_REMEDY = "To test on the same words in new texts, set same_words to true"


def chance_level(design: ProbeDesign, metric_name: str) -> float:
    """Return the best value of a metric that a guess can expect without seeing the states."""
    if metric_name == "auc":
        return 0.5
    if metric_name not in ("accuracy", "f1") or not design.is_scored.any():
        return 0
    class_numbers = design.scored_labels.values.astype(int).ravel()
    shares = np.bincount(class_numbers, minlength=2) / len(class_numbers)
    if metric_name == "accuracy":
        return float(shares.max())  # Always guess the commonest class.
    if design.labels.score_columns == 1:
        return float(2 * shares[1] / (1 + shares[1]))  # Always guess the second class.
    return 1 / len(shares)  # Guess each class as often as it occurs.


def effective_units(design: ProbeDesign, metric_name: str) -> float:
    """Count the independent units that a metric rests on, allowing for their unequal sizes.

    An AUC or an F1 is a mean over classes, and each class's term is only as precise as the rows of
    that class allow. A rare class therefore lowers the count, however many other rows there are.
    """
    metric = design.metrics[metric_name]
    units = design.sample.units[design.is_scored]
    overall_count = effective_number(np.bincount(units))
    if not isinstance(metric, metrics.Auc | metrics.F1):
        return overall_count

    counts_by_class = []
    for class_number in metric.classes:
        is_of_class = design.scored_labels.values == class_number
        count = effective_number(np.bincount(units, weights=is_of_class))
        if isinstance(metric, metrics.Auc):  # It ranks the class against the rest, so needs both.
            count_of_rest = effective_number(np.bincount(units, weights=~is_of_class))
            count = np.minimum(count, count_of_rest)
        counts_by_class.append(count)
    # The variance of a mean of k terms is the mean of their variances, divided by k.
    count_of_mean = len(counts_by_class) / np.mean(1 / floats(counts_by_class))
    return min(overall_count, count_of_mean)


def _unlearnable_row_count(design: ProbeDesign) -> int:
    """Count the scored rows whose class is absent from the rows that their probe is fitted on."""
    if design.is_cross_validated:
        is_in_one_fold = np.count_nonzero(design.class_counts, axis=0) == 1
        return int(design.class_counts[:, is_in_one_fold].sum())
    training_classes = design.labels.values[design.is_training_row]
    if not len(training_classes):  # This is a transfer, whose training rows are in another design.
        training_classes = np.arange(design.labels.training_class_count)
    return int(np.sum(~np.isin(design.scored_labels.values, training_classes)))


def find_defect(design: ProbeDesign, metric_name: str) -> Defect | None:
    """Say why the design cannot tell a good probe from a bad one by this metric, if it cannot."""
    if not design.is_scored.any():
        remedy = "Hold out new texts. For new texts of the same groups, set same_groups to true"
        if design.word_policy is WordPolicy.KEPT_APART:
            remedy = f"Hold out new words. {SAME_WORDS_REMEDY}"
        return Defect(design.note, remedy)
    if metric_name.startswith("r2"):
        return None

    classes_per_fold = np.count_nonzero(design.class_counts, axis=1)
    if np.any(classes_per_fold < 2):
        if design.is_cross_validated:
            remedy = "Use fewer folds, or add groups of the rarer class"
            return Defect("the rows of a fold are all of one class", remedy)
        if metric_name == "auc":
            remedy = "Hold out some rows of another class too"
            return Defect("the held-out rows are all of one class", remedy)
    if _unlearnable_row_count(design) > design.is_scored.sum() / 2:
        remedy = "Give each class rows in several groups, or merge classes"
        return Defect("most rows are of a class that their training rows lack", remedy)

    metric = design.metrics[metric_name]
    if isinstance(metric, metrics.Auc) and not design.class_counts[:, metric.classes].all():
        return Defect("no class is in every fold", "Use fewer folds")
    if isinstance(metric, metrics.F1) and not design.class_counts[:, metric.classes].any():
        return Defect("no held-out row is of the second class", "Hold out some rows of that class")
    return None


def remarks(design: ProbeDesign, metric_name: str) -> list[str]:
    """List what a reader should know about a metric, though it leaves the verdict true."""
    labels = design.labels
    clauses = []
    if design.note:
        clauses.append(design.note)
    for mark in labels.marks_counted_as_classes:
        clauses.append(f"the label {mark} counts as a class")

    if metric_name in ("accuracy", "f1"):
        row_count = _unlearnable_row_count(design)
        if row_count:
            clauses.append(f"{row_count:,} rows are of a class that training lacks, so are errors")

    metric = design.metrics[metric_name]
    if isinstance(metric, metrics.Auc) and labels.score_columns > 1:
        ranked_count = len(metric.classes)
        class_count = design.class_counts.any(axis=0).sum()
        if ranked_count < class_count:
            clauses.append(
                f"of {ranked_count} of the {class_count} classes, as the rest are too rare"
            )
    return clauses


def can_give_a_verdict(design: ProbeDesign) -> bool:
    """Whether enough units are scored for every metric to have an interval."""
    if not design.is_scored.any() or too_few(design.sample.origins(design.is_scored)):
        return False
    for metric_name in design.metrics:
        if find_defect(design, metric_name) or effective_units(design, metric_name) < FEWEST_UNITS:
            return False
    return True
