"""Which rows a probe is fitted on and scored on, and what that design can show."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from layerclaims._words import gist
from layerclaims.analyses.labels import Labels
from layerclaims.analyses.states import values_of
from layerclaims.errors import Defect, LayerclaimsError, unknown
from layerclaims.stats import metrics, splitting
from layerclaims.stats.arrays import Array, floats, ratio, unit_sums
from layerclaims.stats.sample import Sample, effective_number
from layerclaims.stats.units import Units

METHODS = ("ridge", "logistic", "mass-mean")
_NUMBERS = 2**22  # of the targets that are held at once
_KEPT = 2**27  # bytes of labellings, up to which they are not drawn again for each layer
_TRAINING = {"train", "training"}
Where = Callable[[int], str]


@dataclass(frozen=True)
class Settings:
    method: str = "ridge"
    penalty: float | None = None
    permutations: int = 200
    resamples: int = 2000
    seed: int = 0

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise LayerclaimsError(f"{unknown('method', str(self.method), METHODS)}.")
        if self.penalty is not None and (
            self.method == "mass-mean" or not 0 < self.penalty < np.inf
        ):
            raise LayerclaimsError("A penalty is above 0, and mass-mean takes none. Leave it out.")
        if not 0 <= self.permutations <= 10_000:
            raise LayerclaimsError("There may be from 0 to 10,000 permutations. Ask for fewer.")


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


def _given_folds(folds: Array, units: Array, where: Where) -> Array:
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
    for row in np.flatnonzero(found != found[first]).tolist():
        raise LayerclaimsError(
            f"{where(row)} shares its group or its text with {where(first[row])}, and is in "
            "another fold. Put them in one, or set folds to a number."
        )
    return np.asarray(found)


@dataclass(frozen=True, eq=False)
class Design:
    """Every array here is in an `order` of the rows that does not depend on the one given."""

    settings: Settings
    units: Units  # in the order given
    path: tuple[str, ...]  # names the data, as `Origin.path` does
    order: Array
    labels: Labels
    parts: int | Array  # a number of folds, or each row's fold; with a split, 1 if it is held out
    used: Array  # the rows that count towards a metric
    is_crossed: bool
    note: str = ""

    @classmethod
    def _of(cls, labels: Labels, units: Units, settings: Settings, path: tuple[str, ...]) -> Self:
        keys = labels.values.reshape(len(units), -1).T
        order, every = np.lexsort((*keys, units.places, units.numbers)), np.ones(len(units), bool)
        return cls(settings, units, path, order, labels.take(order), 0, every, is_crossed=True)

    @classmethod
    def of(
        cls,
        labels: Labels,
        units: Units,
        settings: Settings,
        folds: Any = 5,
        split: Any = None,
        *,
        path: tuple[str, ...] = (),
        where: Where = "the row at position {}".format,
    ) -> Self:
        """For cross-validation over `folds`, or with a `split` for one fit."""
        if settings.method != "ridge" and not labels.classes:
            raise LayerclaimsError(
                f"A {settings.method} probe needs classes, and the label is a quantity. Use ridge; "
                "or if its numbers are classes, set classes to true."
            )
        found, numbers = cls._of(labels, units, settings, path), units.numbers
        if split is not None:
            held = _held_out(values_of(split, "split"))
            return found._scoring(held, np.isin(numbers, numbers[~held]))
        if not isinstance(folds, int | np.integer):
            given = _given_folds(values_of(folds, "folds"), numbers, where)
            return replace(found, parts=given[found.order])
        if not 2 <= folds <= min(numbers.max() + 1, 100):
            raise LayerclaimsError(
                f"There are {numbers.max() + 1:,} groups of rows, and {folds} folds. Ask for 2 to "
                "100 folds, and no more than there are groups. A text in two groups joins them."
            )
        return replace(found, parts=int(folds))

    def _scoring(self, held: Array, seen: Array) -> Self:
        """With only those `held` rows scored that were not `seen` in training."""
        shared = f"{np.sum(held & seen):,} of the {held.sum():,} held-out rows share a text or a "
        note = f"{shared}group with the training rows, and are left out" * bool((held & seen).any())
        parts, used = held[self.order].astype(int), (held & ~seen)[self.order]
        return replace(self, parts=parts, used=used, is_crossed=False, note=note)

    def transferred(
        self, labels: Any, units: Units, *, same_groups: bool, path: tuple[str, ...] = ()
    ) -> Self:
        """For other rows, to be scored by the probe that is fitted on these."""
        trained = self.order if self.is_crossed else self.order[self.folds == 0]
        ours = self.units.take(trained)
        texts, groups = set(map(gist, ours.texts)), {gist(str(g)) for g in ours.groups or ()}
        seen = np.array([gist(text) in texts for text in units.texts])
        known = np.zeros(len(units), bool)
        if units.groups:
            known |= [gist(str(group)) in groups for group in units.groups]
        found = self._of(self.labels.like(labels), units, self.settings, path)
        found = found._scoring(np.ones(len(units), bool), seen if same_groups else seen | known)
        if same_groups and (count := np.sum(known & ~seen)):
            said = [found.note, f"{count:,} of its rows are of groups that training has too"]
            return replace(found, note="; ".join(filter(None, said)))
        return found

    @functools.cached_property
    def sample(self) -> Sample:
        found = self.units.sample(self.path, self.settings.resamples, self.settings.seed)
        return replace(found, groups=self.units.numbers[self.order])

    @functools.cached_property
    def folds(self) -> Array:
        if not isinstance(self.parts, int):
            return self.parts
        classes = self.labels.values if self.labels.classes else None
        rng = np.random.default_rng(self.settings.seed)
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
        if labels.has_r2 and self.settings.method == "ridge":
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
        if self.labels.classes and self._unlearnable and name in ("accuracy", "f1"):
            yield f"{self._unlearnable:,.0f} rows are of a class that training lacks, so are errors"
        if isinstance(metric := self.metrics[name], metrics.Auc) and self.labels.columns > 1:
            if (present := self._counts.any(axis=0).sum()) > len(metric.classes):
                yield f"of {len(metric.classes)} of the {present} classes, as the rest are too rare"

    @functools.cached_property
    def _shuffle(self) -> splitting.Shuffles:
        units = np.unique(self.sample.units[self.used], return_inverse=True)[1]
        return splitting.Shuffles(self.truth, units, self.folds[self.used], self.settings.seed)

    def batches(self, size: int = 0) -> list[range]:
        """The labellings that are fitted together. Number 0 is the true one, and is by itself.

        Each column of one needs a number for each row, or `size` numbers if that is more.
        """
        step = max(_NUMBERS // (max(len(self.order), size) * self.labels.columns), 1)
        stop = self.settings.permutations + 1
        return [range(1), *(range(n, min(n + step, stop)) for n in range(1, stop, step))]

    def _drawn(self, batch: range) -> Array:
        truth = self.truth.astype(np.int16) if self.labels.classes else self.truth
        return np.stack([truth[self._shuffle(n)] if n else truth for n in batch], axis=1)

    @functools.cached_property
    def _kept(self) -> Array | None:
        first, every = self._drawn(range(1)), range(self.settings.permutations + 1)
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
