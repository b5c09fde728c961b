"""Which rows a probe is fitted on and scored on, and what that design can show."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from layerclaims._words import gist, gist_with_symbols, key_for_repeats
from layerclaims.claims.registration.schema import Analysis
from layerclaims.errors import Defect, LayerclaimsError
from layerclaims.methods.probing import target_words
from layerclaims.methods.probing.labels import Labels
from layerclaims.methods.probing.spec import ProbeSpec
from layerclaims.methods.reading.inputs import NotebookInputs
from layerclaims.methods.reading.states import values_of
from layerclaims.stats import metrics, splitting
from layerclaims.stats.arrays import Array, floats, ratio, unit_sums
from layerclaims.stats.origins import FEWEST, too_few
from layerclaims.stats.sample import Sample, effective_number
from layerclaims.stats.units import Units, linked

_NUMBERS = 2**22  # of the targets that are held at once
_KEPT = 2**27  # bytes of labellings, up to which they are not drawn again for each layer
_TRAINING = {"train", "training"}
Where = Callable[[int], str]
_SAME_WORDS_REMEDY = "To test on the same words in new texts, set same_words to true"


class Words(Enum):
    """What a design does about target words that occur in several texts."""

    UNRELATED = auto()  # There are none, or the label does not depend on them.
    KEPT_APART = auto()  # No word is both in training and in testing.
    SHARED = auto()  # Words may recur in testing, as they do in a word-level task.


def _held_out(split: Array) -> Array:
    """From true and false, or from "train" and one other word."""
    distinct = set(words := [str(each).casefold() for each in split.tolist()])
    if len(distinct) == 2 and split.dtype.kind in "biuf" and set(split.tolist()) == {0, 1}:
        return split.astype(bool)
    if len(distinct) == 2 and len(distinct & _TRAINING) == 1:
        return np.array([word not in _TRAINING for word in words])
    raise LayerclaimsError(
        f"split has the values {', '.join(sorted(distinct)):.100}. Make it true for the held-out "
        'rows and false for the others, or "test" and "train".'
    )


def _given_folds(folds: Array, units: Array, where: Where, shared: str) -> Array:
    """Number the folds that a column gives. `shared` says what the rows of a unit share."""
    folds = folds.astype(str) if folds.dtype.kind == "O" else folds
    distinct, found = np.unique(folds, return_inverse=True)
    sizes, names = np.bincount(found), {str(each).casefold() for each in distinct}
    if names & {*_TRAINING, "-1"} or (len(sizes) == 2 and sizes.max() > 2 * sizes.min()):
        raise LayerclaimsError(
            "folds looks like a division into training and test rows, and cross-validation would "
            "also fit on the test rows. Give it as split, which is true for the held-out rows."
        )
    if not 2 <= len(sizes) <= 100:
        raise LayerclaimsError(f"folds has {len(sizes):,} values. Give it from 2 to 100.")
    first = np.unique(units, return_index=True)[1][units]
    is_separated = found != found[first]
    if is_separated.any():
        row = int(is_separated.argmax())
        raise LayerclaimsError(
            f"{where(row)} shares {shared} with {where(first[row])}, and is in another fold. "
            "Put them in one, or set folds to a number."
        )
    return np.asarray(found)


def _with_decorated_repeats_joined(labels: Labels, units: Units) -> Units:
    """Join the texts that differ only in symbols, if the label ignores those symbols.

    `Units` takes symbols for content where a few texts have very many of them. But if each text has
    one label whatever its symbol, then its variants are repeats after all.
    """
    if units.assigned or key_for_repeats(units.texts) is gist:
        return units
    bare_texts = [gist(text) for text in units.texts]
    if not target_words.dependence(labels, bare_texts, together=units.texts).is_dominant:
        return units
    return replace(units, assigned=linked(units.unit_names, units.texts, key=gist))


@dataclass(frozen=True, eq=False)
class Design:
    """Every array here is in an `order` of the rows that does not depend on the one given."""

    spec: ProbeSpec
    analysis: Analysis  # gives the seed and the number of resamples
    units: Units  # in the order given
    path: tuple[str, ...]  # names the data, as `Origin.path` does
    order: Array
    labels: Labels
    parts: int | Array  # a number of folds, or each row's fold; with a split, 1 if it is held out
    used: Array  # the rows that count towards a metric
    is_crossed: bool
    note: str = ""
    words: Words = Words.UNRELATED

    @classmethod
    def _undivided(
        cls,
        labels: Labels,
        units: Units,
        spec: ProbeSpec,
        analysis: Analysis,
        path: tuple[str, ...],
    ) -> Self:
        """Put the rows in the design's order, with no folds yet."""
        label_columns = labels.values.reshape(len(units), -1).T
        order = np.lexsort((*label_columns, units.places, units.numbers))
        every_row = np.ones(len(units), bool)
        ordered_labels = labels.take(order)
        return cls(
            spec, analysis, units, path, order, ordered_labels, 0, every_row, is_crossed=True
        )

    @classmethod
    def of(
        cls,
        labels: Labels,
        units: Units,
        spec: ProbeSpec,
        analysis: Analysis,
        columns: Mapping[str, ArrayLike],
        *,
        is_grouped_by_pair: bool,
        path: tuple[str, ...] = (),
        where: Where = "the row at position {}".format,
    ) -> Self:
        """Design cross-validation over the spec's folds, or with a split a single fit.

        `columns` has each row's value of "folds" or "split", if the spec names such a column.

        Where the label follows the target word, the rows of each word stay together, unless the
        spec allows the same words. If it leaves that open and the user has named groups, words
        only join those groups where that leaves enough of them. Groups such as frames would all
        become one.
        """
        if spec.method != "ridge" and not labels.classes:
            raise LayerclaimsError(
                f"A {spec.method} probe needs classes, and the label is a quantity. Use ridge; "
                "or if its numbers are classes, set classes to true."
            )
        folds, split = columns.get("folds", spec.folds), columns.get("split")
        same_words = spec.allows_same_words(is_grouped_by_pair=is_grouped_by_pair)
        units = _with_decorated_repeats_joined(labels, units)
        grouping = target_words.word_grouping(labels, units)
        defers_to_groups = same_words is None and bool(units.groups)
        if grouping.units and not same_words and (grouping.is_required or not defers_to_groups):
            by_word = cls._undivided(labels, grouping.units, spec, analysis, path)
            by_word = by_word._with_words_kept_apart(units)
            if grouping.is_required and not defers_to_groups:
                return by_word._divided_by_word(folds, split, where)
            with suppress(LayerclaimsError):  # There may be too few words for these folds.
                by_word = by_word._divided(folds, split, where)
                if by_word._can_give_a_verdict():
                    return by_word

        design = cls._undivided(labels, units, spec, analysis, path)._divided(folds, split, where)
        if grouping.label_follows_words:
            design = design._noting(
                "the label follows the target word, and words may be both in training and in "
                "testing, so the probe may only be recalling them"
            )
        if grouping.label_follows_words or grouping.is_word_level_task:
            design = replace(design, words=Words.SHARED)
        return design

    @classmethod
    def of_notebook(cls, inputs: NotebookInputs, spec: ProbeSpec, analysis: Analysis) -> Self:
        """Design a probe of a notebook's rows, whose labels no file reader has checked."""
        labels = Labels.of(inputs.columns["labels"], spec.classes)
        labels.refuse_slips()
        return cls.of(
            labels,
            inputs.states.units,
            spec,
            analysis,
            inputs.columns,
            is_grouped_by_pair=inputs.is_grouped_by_pair,
        )

    def _noting(self, note: str) -> Self:
        return replace(self, note=f"{self.note}; {note}" if self.note else note)

    def _with_words_kept_apart(self, ungrouped: Units) -> Self:
        """Record that these units are those of `ungrouped`, regrouped by target word."""
        note = (
            "the label follows the target word, so the rows are grouped by that word, into "
            f"{self.units.count:,} groups in place of {ungrouped.count:,}"
        )
        return replace(self._noting(note), words=Words.KEPT_APART)

    @property
    def _shared(self) -> str:
        """What the rows of one unit have in common, for a message."""
        if self.words is Words.KEPT_APART:
            return "a text, a group or a target word"
        return "a text or a group"

    def _divided(self, folds: Any, split: Any, where: Where) -> Self:
        """Divide the rows into folds, or into the two sides of a split."""
        numbers = self.units.numbers
        if split is not None:
            held = _held_out(values_of(split, "split"))
            return self._scoring(held, np.isin(numbers, numbers[~held]))
        if not isinstance(folds, int | np.integer):
            given = _given_folds(values_of(folds, "folds"), numbers, where, self._shared)
            return replace(self, parts=given[self.order])
        if folds > self.units.count:
            raise LayerclaimsError(
                f"There are {self.units.count:,} groups of rows, and {folds} folds. Ask for no "
                "more folds than there are groups. A text in two groups joins them."
            )
        return replace(self, parts=int(folds))

    def _divided_by_word(self, folds: Any, split: Any, where: Where) -> Self:
        """Divide the rows, and explain any refusal by the grouping that the user did not name."""
        try:
            return self._divided(folds, split, where)
        except LayerclaimsError as error:
            raise LayerclaimsError(
                f"{error} The rows are grouped by their target word, because the label follows "
                f"that word and a probe could simply recall it. {_SAME_WORDS_REMEDY}."
            ) from None

    def _can_give_a_verdict(self) -> bool:
        """Whether enough units are scored for each metric to have an interval."""
        if not self.used.any() or too_few(self.sample.origins(self.used)):
            return False
        for name in self.metrics:
            if self.defect(name) or self.units_behind(name) < FEWEST:
                return False
        return True

    def _scoring(self, held: Array, seen: Array) -> Self:
        """Score only those `held` rows that were not `seen` in training. Both are masks."""
        parts = held[self.order].astype(int)
        used = (held & ~seen)[self.order]
        design = replace(self, parts=parts, used=used, is_crossed=False)
        if not np.any(held & seen):
            return design
        return design._noting(
            f"{np.sum(held & seen):,} of the {held.sum():,} held-out rows share {self._shared} "
            "with the training rows, and are left out"
        )

    @property
    def _training_rows(self) -> Array:
        """Which rows, in the design's order, the probe of all the training rows is fitted on."""
        if self.is_crossed:
            return np.ones(len(self.order), bool)
        return np.asarray(self.folds == 0)

    @functools.cached_property
    def training_units(self) -> Units:
        return self.units.take(self.order[self._training_rows])

    def _with_training_labels(self, labels: Labels) -> Labels:
        """Put the training rows' labels before those of other rows."""
        training_values = self.labels.values[self._training_rows]
        return replace(labels, values=np.concatenate([training_values, labels.values]))

    def _dependence_across(
        self, labels: Labels, units: Units, keys: Sequence[str]
    ) -> target_words.Dependence:
        """Measure how far the label follows `keys`, of the training rows and then of the others."""
        texts = [*self.training_units.texts, *units.texts]
        return target_words.dependence(self._with_training_labels(labels), keys, together=texts)

    def label_follows_groups(self, given_labels: Any, units: Units) -> bool:
        """Whether a group of the training rows gives away the label of its other rows."""
        groups = [*(self.training_units.groups or ()), *(units.groups or ())]
        if len(groups) < len(self.training_units) + len(units):
            return False
        keys = [gist_with_symbols(str(group)) for group in groups]
        return self._dependence_across(self.labels.like(given_labels), units, keys).is_dominant

    def _recalled_words(self, labels: Labels, units: Units) -> Array:
        """Mark the other rows whose label the probe could recall from their target word."""
        training_words = self.training_units.words
        if self.words is Words.SHARED or not (training_words and units.words):
            return np.zeros(len(units), bool)
        all_labels = self._with_training_labels(labels)
        keys = target_words.word_keys([*training_words, *units.words], all_labels)
        if self.words is Words.UNRELATED:
            if not self._dependence_across(labels, units, keys).is_dominant:
                return np.zeros(len(units), bool)
        return np.isin(keys[len(training_words) :], keys[: len(training_words)])

    def transferred(
        self, other_labels: ArrayLike, units: Units, spec: ProbeSpec, path: tuple[str, ...] = ()
    ) -> Self:
        """Design the scoring of other rows by the probe that is fitted on these.

        A row is left out if it repeats a training text. Unless `spec.same_groups`, it is also left
        out if it is of a training group. Unless `spec.same_words`, the same goes for a training
        word that gives its label away.
        """
        labels = self.labels.like(other_labels)
        seen, in_training_group = self.training_units.repeated_in(units)
        if not spec.same_groups:
            seen |= in_training_group
        design = self._undivided(labels, units, spec, self.analysis, path)
        if not spec.same_words:
            grouping = target_words.word_grouping(labels, units)
            if grouping.units and grouping.is_required and not units.groups:
                if self.words is not Words.SHARED:
                    by_word = self._undivided(labels, grouping.units, spec, self.analysis, path)
                    design = by_word._with_words_kept_apart(units)
            recalled = self._recalled_words(labels, units) & ~seen
            if recalled.any() and not spec.same_groups:
                seen |= recalled
                design = replace(design, words=Words.KEPT_APART)
        design = design._scoring(np.ones(len(units), bool), seen)
        kept_count = np.sum(in_training_group & ~seen)
        if kept_count:
            return design._noting(f"{kept_count:,} of its rows are of groups that training has too")
        return design

    @functools.cached_property
    def sample(self) -> Sample:
        sample = self.units.sample(self.path, self.analysis.resamples, self.analysis.seed)
        return replace(sample, groups=self.units.numbers[self.order])

    @functools.cached_property
    def folds(self) -> Array:
        if not isinstance(self.parts, int):
            return self.parts
        classes = self.labels.values if self.labels.classes else None
        rng = np.random.default_rng(self.analysis.seed)
        return splitting.folds(classes, self.sample.units, self.parts, rng)

    @functools.cached_property
    def truth(self) -> Array:
        """The labels of the rows that are used."""
        return np.asarray(self.labels.values[self.used])

    @functools.cached_property
    def _counts(self) -> Array:
        """Of the rows that are used, by fold and class."""
        folds = np.unique(self.folds[self.used], return_inverse=True)[1]
        counts = np.zeros((folds.max(initial=0) + 1, len(self.labels.classes)))
        np.add.at(counts, (folds, self.truth), 1)
        return counts

    @functools.cached_property
    def metrics(self) -> dict[str, metrics.Metric]:
        labels, found = self.labels, dict[str, metrics.Metric]()
        if not labels.classes:
            several = range(labels.columns if labels.columns > 1 else 0)
            each = {f"r2/{c}": metrics.R2(columns=slice(c, c + 1)) for c in several}
            return {"r2": metrics.R2(), **each}
        ranked, present = self._counts[:, : labels.columns].all(axis=0), self._counts.any(axis=0)
        is_two = labels.columns == 1
        found["auc"] = metrics.Auc(np.flatnonzero([0, 1] if is_two or not ranked.any() else ranked))
        found["accuracy"] = metrics.Accuracy()
        found["f1"] = metrics.F1(np.flatnonzero([0, 1] if is_two else present))
        if labels.has_r2 and self.spec.method == "ridge":
            found["r2"] = metrics.R2(floats([0, 1] if is_two else labels.classes))
        return found

    def units_behind(self, name: str) -> float:
        """The effective number of units that a metric rests on, which a rare class lowers."""
        metric, units = self.metrics[name], self.sample.units[self.used]
        whole = effective_number(np.bincount(units))
        if not isinstance(metric, metrics.Auc | metrics.F1):
            return whole
        own = [self.truth == each for each in metric.classes]
        rest = [~each for each in own] if isinstance(metric, metrics.Auc) else own
        sides = floats([[effective_number(np.bincount(units, m)) for m in s] for s in (own, rest)])
        return min(whole, len(own) / np.mean(1 / sides.min(axis=0)))

    @functools.cached_property
    def _unlearnable(self) -> float:
        """The number of rows whose class their training rows lack."""
        if self.is_crossed:
            return float(self._counts[:, np.count_nonzero(self._counts, axis=0) == 1].sum())
        trained = self.labels.values[self.folds == 0]
        known = trained if len(trained) else np.arange(max(self.labels.columns, 2))
        return float(np.sum(~np.isin(self.truth, known)))

    def defect(self, name: str) -> Defect | None:
        """Why the design cannot tell a good probe from a bad one by this metric."""
        if not self.used.any():
            remedy = "Hold out new texts. For new texts of the same groups, set same_groups to true"
            if self.words is Words.KEPT_APART:
                remedy = f"Hold out new words. {_SAME_WORDS_REMEDY}"
            return Defect(self.note, remedy)
        if name.startswith("r2"):
            return None
        if (np.count_nonzero(self._counts, axis=1) < 2).any() and (
            self.is_crossed or name == "auc"
        ):
            if not self.is_crossed:
                return Defect("the held-out rows are all of one class", "Add some of another")
            remedy = "Use fewer folds, or add groups of the rarer class"
            return Defect("the rows of a fold are all of one class", remedy)
        if self._unlearnable > len(self.truth) / 2:
            remedy = "Give each class rows in several groups, or merge classes"
            return Defect("most rows are of a class that their training rows lack", remedy)
        metric = self.metrics[name]
        if isinstance(metric, metrics.Auc) and not self._counts[:, metric.classes].all():
            return Defect("no class is in every fold", "Use fewer folds")
        if isinstance(metric, metrics.F1) and not self._counts[:, metric.classes].any():
            return Defect("no held-out row is of the second class", "Add some")
        return None

    def remarks(self, name: str) -> Iterator[str]:
        if self.note:
            yield self.note
        for mark in self.labels.marks_counted_as_classes:
            yield f"the label {mark} counts as a class"
        if self.labels.classes and self._unlearnable and name in ("accuracy", "f1"):
            yield f"{self._unlearnable:,.0f} rows are of a class that training lacks, so are errors"
        if isinstance(metric := self.metrics[name], metrics.Auc) and self.labels.columns > 1:
            if (present := self._counts.any(axis=0).sum()) > len(metric.classes):
                yield f"of {len(metric.classes)} of the {present} classes, as the rest are too rare"

    @functools.cached_property
    def _shuffle(self) -> splitting.Shuffles:
        units = np.unique(self.sample.units[self.used], return_inverse=True)[1]
        return splitting.Shuffles(self.truth, units, self.folds[self.used], self.analysis.seed)

    def batches(self, size: int = 0) -> list[range]:
        """The labellings that are fitted together. Number 0 is the true one, and is by itself.

        Each column of one needs a number for each row, or `size` numbers if that is more.
        """
        step = max(_NUMBERS // (max(len(self.order), size) * self.labels.columns), 1)
        stop = self.spec.permutations + 1
        return [range(1), *(range(n, min(n + step, stop)) for n in range(1, stop, step))]

    def _drawn(self, batch: range) -> Array:
        truth = self.truth.astype(np.int16) if self.labels.classes else self.truth
        return np.stack([truth[self._shuffle(n)] if n else truth for n in batch], axis=1)

    @functools.cached_property
    def _kept(self) -> Array | None:
        first, every = self._drawn(range(1)), range(self.spec.permutations + 1)
        return self._drawn(every) if first.nbytes * len(every) <= _KEPT else None

    def labellings(self, batch: range) -> Array:
        """`truth` with a second axis of labellings."""
        return self._drawn(batch) if self._kept is None else self._kept[:, batch.start : batch.stop]

    def agreement(self) -> Array:
        """How much of the true labels each labelling keeps: 1 is all, and 0 no more than chance."""
        folds = np.unique(self.folds[self.used], return_inverse=True)[1]
        if self.labels.classes:
            counts = self._counts
            chance = np.sum(counts**2 / counts.sum(axis=1, keepdims=True)) / len(folds)
            same = [
                np.mean(self.labellings(b) == self.truth[:, None], axis=0) for b in self.batches()
            ]
            return floats(np.nan_to_num(ratio(np.concatenate(same) - chance, 1 - chance), nan=1))
        means = (unit_sums(self.truth, folds) / np.bincount(folds)[:, None])[folds, None]
        own = self.truth[:, None] - means
        gaps = [
            np.sum((self.labellings(b) - means - own) ** 2, axis=(0, 2)) for b in self.batches()
        ]
        return floats(np.nan_to_num(1 - ratio(np.concatenate(gaps), 2 * np.sum(own**2)), nan=1))
