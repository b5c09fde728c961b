"""A probe's design: which rows it is fitted on, which it is scored on, and by which metrics.

A design depends on the texts and the labels, but never on the states. One design therefore serves
every layer of every model. `planning` and `transfer` make designs.
"""

import functools
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Self

import numpy as np

from layerclaims.claims.registration.schema import Analysis
from layerclaims.methods.probing.labellings import Labellings
from layerclaims.methods.probing.labels import Labels
from layerclaims.methods.probing.spec import ProbeSpec
from layerclaims.stats import metrics, splitting
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.sample import Sample
from layerclaims.stats.units import Units


class WordPolicy(Enum):
    """What a design does about target words that occur in several texts."""

    UNRELATED = auto()  # There are none, or the label does not depend on them.
    KEPT_APART = auto()  # No word is both in training and in testing.
    SHARED = auto()  # Words may recur in testing, as they do in a word-level task.


@dataclass(frozen=True, eq=False)
class ProbeDesign:
    """The rows of a probe, with their labels and their folds.

    The rows are sorted into an order of the design's own, so that no result depends on the order in
    which the user listed them. Everything by row is in the design's order, except `units`.

    Attributes
    ----------
    analysis : It gives the seed and the number of resamples.
    units : Which rows stay together, in the order that the user gave.
    path : The name of the data, such as (study, set), which every estimate records as its origin.
    order : Shape (rows,). The design's row i is the user's row `order[i]`.
    fold_plan : The number of folds to draw, or else each row's fold. Read it through `folds`.
    is_scored : Shape (rows,). Whether each row counts towards the metrics.
    is_cross_validated : Whether each fold is held out in turn. If not, the probe is fitted once.
    note : What a reader should know about the design. Every Estimate carries it.
    """

    spec: ProbeSpec
    analysis: Analysis
    units: Units
    path: tuple[str, ...]
    order: Array
    labels: Labels
    fold_plan: int | Array
    is_scored: Array
    is_cross_validated: bool
    note: str = ""
    word_policy: WordPolicy = WordPolicy.UNRELATED

    @classmethod
    def undivided(
        cls,
        labels: Labels,
        units: Units,
        spec: ProbeSpec,
        analysis: Analysis,
        path: tuple[str, ...],
    ) -> Self:
        """Start a design by sorting the rows by unit, text and label. It has no folds yet."""
        label_columns = labels.values.reshape(len(units), -1).T
        order = np.lexsort((*label_columns, units.places, units.numbers))
        return cls(
            spec=spec,
            analysis=analysis,
            units=units,
            path=path,
            order=order,
            labels=labels.take(order),
            fold_plan=0,
            is_scored=np.ones(len(units), bool),
            is_cross_validated=True,
        )

    def with_note(self, note: str) -> Self:
        """Add a clause to the design's note."""
        if self.note:
            note = f"{self.note}; {note}"
        return replace(self, note=note)

    def grouped_by_word(self, labels: Labels, word_units: Units) -> Self:
        """Start this undivided design again, with units that keep each target word together.

        `labels` are this design's labels, in the order that the user gave.
        """
        design = self.undivided(labels, word_units, self.spec, self.analysis, self.path)
        note = (
            "the label follows the target word, so the rows are grouped by that word, into "
            f"{word_units.count:,} groups in place of {self.units.count:,}"
        )
        return replace(design.with_note(note), word_policy=WordPolicy.KEPT_APART)

    def with_held_out_rows(self, is_held_out: Array, is_seen_in_training: Array) -> Self:
        """Score only the held-out rows, and leave out those that training has given away.

        Both masks have the shape (rows,), and are in the order that the user gave.
        """
        design = replace(
            self,
            fold_plan=is_held_out[self.order].astype(int),
            is_scored=(is_held_out & ~is_seen_in_training)[self.order],
            is_cross_validated=False,
        )
        left_out_count = np.sum(is_held_out & is_seen_in_training)
        if not left_out_count:
            return design
        return design.with_note(
            f"{left_out_count:,} of the {is_held_out.sum():,} held-out rows share "
            f"{self.shared_within_a_unit} with the training rows, and are left out"
        )

    @property
    def shared_within_a_unit(self) -> str:
        """What the rows of one unit have in common, for a message."""
        if self.word_policy is WordPolicy.KEPT_APART:
            return "a text, a group or a target word"
        return "a text or a group"

    @functools.cached_property
    def given_order(self) -> Array:
        """The positions that take an array in the design's order back to the user's order."""
        return np.argsort(self.order)

    @functools.cached_property
    def sample(self) -> Sample:
        """The sample whose units an interval resamples, with its rows in the design's order."""
        sample = self.units.sample(self.path, self.analysis.resamples, self.analysis.seed)
        return replace(sample, groups=self.units.numbers[self.order])

    @functools.cached_property
    def folds(self) -> Array:
        """Each row's fold, of shape (rows,). Without cross-validation, 1 means held out."""
        if not isinstance(self.fold_plan, int):
            return self.fold_plan
        classes = self.labels.values if self.labels.classes else None
        rng = np.random.default_rng(self.analysis.seed)
        return splitting.folds(classes, self.sample.units, self.fold_plan, rng)

    @property
    def is_training_row(self) -> Array:
        """Which rows the final probe, the one that gives the direction, is fitted on."""
        if self.is_cross_validated:
            return np.ones(len(self.order), bool)
        return np.asarray(self.folds == 0)

    @functools.cached_property
    def training_units(self) -> Units:
        """The units of the rows that the final probe is fitted on, in the design's order."""
        return self.units.take(self.order[self.is_training_row])

    @functools.cached_property
    def scored_labels(self) -> Labels:
        """The true labels of the scored rows."""
        return self.labels.take(self.is_scored)

    @functools.cached_property
    def class_counts(self) -> Array:
        """The number of scored rows in each fold and class, of shape (scored folds, classes)."""
        folds = np.unique(self.folds[self.is_scored], return_inverse=True)[1]
        return self.scored_labels.class_counts(folds)

    @functools.cached_property
    def labellings(self) -> Labellings:
        """The true labels of the scored rows, and their shuffles."""
        return Labellings(
            labels=self.scored_labels,
            units=self.sample.units[self.is_scored],
            folds=self.folds[self.is_scored],
            shuffle_count=self.spec.permutations,
            seed=self.analysis.seed,
            row_count=len(self.order),
        )

    @functools.cached_property
    def metrics(self) -> dict[str, metrics.Metric]:
        """The metrics that suit the labels, by name. A fixture keeps their values in this order."""
        if self.labels.classes:
            return _metrics_of_classes(self.labels, self.class_counts, self.spec)
        return _metrics_of_quantities(self.labels.score_columns)


def _metrics_of_quantities(column_count: int) -> dict[str, metrics.Metric]:
    """List the mean R², and with several columns each column's own as "r2/0", "r2/1" and so on."""
    by_name: dict[str, metrics.Metric] = {"r2": metrics.R2()}
    if column_count > 1:
        for column in range(column_count):
            by_name[f"r2/{column}"] = metrics.R2(columns=slice(column, column + 1))
    return by_name


def _metrics_of_classes(
    labels: Labels, class_counts: Array, spec: ProbeSpec
) -> dict[str, metrics.Metric]:
    """List the metrics of classes, each with the classes that it can be computed for."""
    second_class = np.array([1])
    has_two_classes = labels.score_columns == 1
    if has_two_classes:
        auc_classes = f1_classes = second_class
    else:
        # An AUC is computed fold by fold, so it needs a training class that is in every fold.
        is_in_every_fold = class_counts[:, : labels.score_columns].all(axis=0)
        auc_classes = np.flatnonzero(is_in_every_fold)
        if not len(auc_classes):
            auc_classes = second_class  # Any class will do, as `diagnostics` then finds a defect.
        f1_classes = np.flatnonzero(class_counts.any(axis=0))

    by_name: dict[str, metrics.Metric] = {
        "auc": metrics.Auc(auc_classes),
        "accuracy": metrics.Accuracy(),
        "f1": metrics.F1(f1_classes),
    }
    if labels.has_r2 and spec.method == "ridge":
        class_values = (0, 1) if has_two_classes else labels.classes
        by_name["r2"] = metrics.R2(floats(class_values))
    return by_name
