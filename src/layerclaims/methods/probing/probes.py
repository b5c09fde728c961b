"""Linear probes of every layer: how well each reads a label, and what it reads it with."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from layerclaims._memo import memoise, read_only
from layerclaims._progress import Reporter
from layerclaims.errors import Defect, LayerclaimsError, unknown
from layerclaims.methods.probing import fitting, inference
from layerclaims.methods.probing.design import Design, Settings
from layerclaims.methods.probing.labels import Labels
from layerclaims.methods.reading.results import Arrays, Result, stacked
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.stats import metrics
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.scenarios import Score


@dataclass(frozen=True)
class Given:
    """What a notebook's call was given, from which `register` writes a study."""

    states: HiddenStates
    columns: dict[str, Any]  # the labels, and any group, folds or split
    classes: bool | None = None
    trained: "ProbeResult | None" = None  # if this is a transfer
    same_groups: bool = False
    same_words: bool | None = None

    @classmethod
    def of(cls, states: HiddenStates, **columns: Any) -> Self:
        """Each of the `columns` has a value for each row, or is the name of one that has."""
        found = {
            key: each if _is_count(key, each) else states.column(each, key)
            for key, each in columns.items()
            if each is not None or key == "labels"
        }
        return cls(states.grouped(found.get("group")), found)

    def name(self, key: str) -> Any:
        """That of the table's column, or those of several, if they have any."""
        given: Any = self.columns.get(key)
        return list(given.columns) if hasattr(given, "columns") else getattr(given, "name", None)

    def design(self, settings: Settings) -> Design:
        labels, units = self.columns["labels"], self.states.units
        if self.trained:
            return self.trained.design.transferred(
                labels, units, same_groups=self.same_groups, same_words=self.same_words
            )
        folds, split = self.columns.get("folds", 5), self.columns.get("split")
        same_words = self.same_words
        if same_words is None and self._has_only_pairs_as_groups:
            same_words = False
        labels = Labels.of(labels, self.classes)
        labels.refuse_slips()
        return Design.of(labels, units, settings, folds, split, same_words=same_words)

    @property
    def _has_only_pairs_as_groups(self) -> bool:
        """Whether the rows are minimal pairs, which have groups though the user named none."""
        source = self.states.source
        return bool(source and source.layout.is_grouped_by_pair and "group" not in self.columns)


def as_score(found: Estimate, model: str, metric: str, chance: float) -> Estimate:
    advice = (
        f"Chance gives the {metric} {chance:.4g}, which a bound or a baseline must beat by more "
        "than any margin. Check that each label is of its own row, and that the layer has it"
    )
    return found.as_score(Score(model, advice), chance)


def _is_count(key: str, given: Any) -> bool:
    return key == "folds" and isinstance(given, int | np.integer)


@dataclass(frozen=True, eq=False, repr=False)
class ProbeResult(Result):
    """A probe at each layer, scored on rows that it was not fitted on.

    `auc`, `accuracy`, `f1` and `r2` are each an Estimate by layer, with a one-sided p-value against
    shuffled labels. Rows are in the order that was given.
    """

    design: Design
    arrays: Arrays  # by layer that was read, but for the shuffles' `agreement`
    layers: Sequence[int]
    depth: int
    given: Given | None = None
    model: str = ""  # its id in a study

    @property
    def title(self) -> str:
        design = self.design
        how = f"{design.folds.max() + 1}-fold cross-validation" if design.is_crossed else "held out"
        probe = f"{design.settings.method.capitalize()} probe of {', '.join(design.labels.names)}"
        return f"{probe}: {design.used.sum():,} rows, {how}. Intervals are 95%."

    @property
    def names(self) -> list[str]:
        shown = [name for name in self.design.metrics if "/" not in name]
        return shown[:3] if len(self.classes) == 2 else shown

    def _values(self, name: str) -> Array:
        """By layer and labelling."""
        if name not in (offered := list(self.design.metrics)):
            cause = unknown("metric for these labels", name, [n for n in offered if "/" not in n])
            how = ". If its numbers are classes, set classes to true" * (offered[0] == "r2")
            raise LayerclaimsError(f"{cause}{how}.")
        return self.by_layer(self.arrays["metrics"][:, offered.index(name)])

    @memoise
    def estimate(self, name: str) -> Estimate:
        values, scores = self._values(name), self.by_layer(self.arrays["scores"])
        found = inference.estimate(self.design, name, scores, values, self.arrays["agreement"])
        return self._as_score(self.explained(found), name)

    def _as_score(self, found: Estimate, name: str) -> Estimate:
        return as_score(found, self.model, name, inference.chance(self.design, name))

    @property
    def auc(self) -> Estimate:
        """The mean of the folds' AUCs; of many classes, the mean of each against the rest."""
        return self.estimate("auc")

    @property
    def accuracy(self) -> Estimate:
        return self.estimate("accuracy")

    @property
    def f1(self) -> Estimate:
        """That of the second of two `classes`, or the mean of many classes', from pooled counts."""
        return self.estimate("f1")

    @property
    def r2(self) -> Estimate:
        """Of all the predictions together; of several columns, their mean."""
        return self.estimate("r2")

    @property
    def r2_by_column(self) -> Estimate:
        """Shape (columns, layers), labelled by the columns' names."""
        own = [name for name in self.design.metrics if name.startswith("r2/")] or ["r2"]
        return Estimate.stack([*map(self.estimate, own)]).labelled(self.design.labels.names)

    def shuffled(self, metric: str) -> Array:
        """The metric under each shuffle of the labels, of shape (layers, permutations)."""
        return read_only(self._values(metric)[:, 1:])

    def best_layer(self, metric: str, layers: Iterable[int] | None = None) -> Estimate:
        """The metric at the best of some layers, tested against each shuffle's own best layer.

        The best was partly lucky, so it has no interval.
        """
        searched = [n for n in (self.layers if layers is None else layers) if n in self.layers]
        values = self._values(metric)[searched]
        if not searched:
            return Estimate.undefined(
                Defect("none of these layers was read", "Add one to `layers`")
            )
        if defect := self.design.defect(metric):
            return Estimate.undefined(defect)
        found = inference.tested(values.max(axis=0), self.arrays["agreement"])
        note = f"at layer {searched[values[:, 0].argmax()]}, the best of {len(searched)}"
        origins = self.design.sample.origins(self.design.used)
        return self._as_score(replace(found, note=note, origins=origins), metric)

    @property
    def classes(self) -> tuple[Any, ...]:
        """Those that the probe tells apart, in sorted order."""
        return self.design.labels.classes[: max(self.design.labels.columns, 2)]

    @functools.cached_property
    def _in_order(self) -> Array:
        return np.argsort(self.design.order)

    @property
    def folds(self) -> Array:
        """Each row's fold; without cross-validation, 1 if it is held out."""
        return np.asarray(self.design.folds[self._in_order])

    @property
    def _scores(self) -> Array:
        """Shape (rows, layers, columns)."""
        found = self.by_layer(self.arrays["scores"]).astype(np.float64).swapaxes(0, 1)
        found[(self.design.folds == 0) & (not self.design.is_crossed)] = np.nan
        return np.asarray(found[self._in_order])

    @property
    def predictions(self) -> Array:
        """Each row's score from a probe that never saw it: shape (rows, layers).

        Many classes or columns add a last axis. A logistic probe gives probabilities, and two
        classes always part at 0.5. The training rows of a split have NaN.
        """
        found, labels = self._scores, self.design.labels
        if self.design.settings.method == "logistic":
            found = special.expit(found) if labels.columns == 1 else np.exp(found)
        elif labels.classes:
            found += 0.5 * (labels.columns == 1)
        found = found * labels.scale + labels.centre
        return np.asarray(found[..., 0] if labels.columns == 1 else found)

    @property
    def held_out(self) -> Array:
        """Whether each row was held out, and so has a prediction."""
        return np.asarray(self.design.used[self._in_order])

    @property
    def quintiles(self) -> Array:
        """The fifth, from 0 to 4, that each row's quantity lies in: shape (rows, columns)."""
        values = self.design.labels.values[self._in_order].reshape(len(self.folds), -1)
        edges = np.quantile(values, [0.2, 0.4, 0.6, 0.8], axis=0)
        return np.asarray((values > edges[:, None]).sum(axis=0), np.uint8)

    @property
    def predicted(self) -> Array:
        """Each row's predicted class, or None where it has no prediction: shape (rows, layers)."""
        if not self.classes:
            raise LayerclaimsError("The label is a quantity, so it has only `predictions`.")
        found = np.array(self.classes, object)[metrics.predicted(scores := self._scores)]
        found[np.isnan(scores[..., 0])] = None
        return found

    @property
    def direction(self) -> Array:
        """The weights of the probe of all its training rows, in the states' own basis.

        The shape is (layers, width), or (layers, columns, width) for many classes or columns.
        """
        weights = self.arrays["weights"] / self.arrays["unit"][:, None, None]
        found = self.by_layer(weights) * np.reshape(self.design.labels.scale, (-1, 1))
        return np.asarray(found[:, 0] if found.shape[1] == 1 else found)

    @property
    def penalty(self) -> Array:
        """That probe's, by layer."""
        return self.by_layer(self.arrays["penalty"])

    def scored(self, states: HiddenStates, design: Design) -> "ProbeResult":
        """Other rows, by the probe of all the training rows."""
        weights, keys = self.arrays["weights"], ("weights", "unit", "intercept")
        if states.depth != self.depth or states.width != weights.shape[-1]:
            raise LayerclaimsError(
                f"The probe is of {self.depth} layers of width {weights.shape[-1]}, and these "
                f"states have {states.depth} of width {states.width}. Use the same model."
            )
        probes = ({k: self.arrays[k][place] for k in keys} for place in range(len(self.layers)))
        found = stacked(
            fitting.held_out(fitting.scored(states.layer(layer), own, design), design)
            for layer, own in zip(self.layers, probes, strict=True)
        )
        return replace(self, design=design, arrays=self.arrays | found | _agreement(design))

    def transfer(
        self, states: Any, labels: Any, *, group: Any = None, same_groups: bool = False
    ) -> "ProbeResult":
        """Score other rows with the probe that is fitted on all these.

        Rows that repeat a training text are left out, and counted in each Estimate's note. So are
        those whose `group` is a training group, or whose target is a training word that gives the
        label away, unless `same_groups`. Without a `group`, a column of the training group's name
        serves for the intervals, and leaves rows out only if the label follows it. A class that
        training lacks counts as an error.
        """
        trained = self.given.trained or self if self.given else self
        other = HiddenStates.of(states, getattr(labels, "index", None))
        inherits_group = False
        if group is None and trained.given and (name := trained.given.name("group")):
            if other.rows is not None and name in other.rows:
                group, inherits_group = name, True
        if other.source is None or (trained.given and trained.given.states.source is None):
            other = _known_by_states(other, trained)
        given = Given.of(other, labels=labels, group=group)
        if inherits_group and not same_groups:
            other_labels, other_units = given.columns["labels"], given.states.units
            same_groups = not trained.design.label_follows_groups(other_labels, other_units)
        same_words = trained.given.same_words if trained.given else None
        given = replace(given, trained=trained, same_groups=same_groups, same_words=same_words)
        found = trained.scored(given.states, given.design(trained.design.settings))
        return replace(found, given=given)


def _fingerprint(vector: Array) -> int:
    return hash(vector.astype(np.float32).tobytes())


def _known_by_states(other: HiddenStates, trained: ProbeResult) -> HiddenStates:
    """Name the other rows when there are no texts to compare.

    A row that has the states of exactly one training text is taken to repeat that text.
    """
    texts = [f"new {text}" for text in other.units.texts]
    if trained.given:
        layer = trained.layers[-1]
        training_texts = defaultdict(set)
        training_vectors = trained.given.states.layer(layer)
        for vector, text in zip(training_vectors, trained.design.units.texts, strict=True):
            training_texts[_fingerprint(vector)].add(text)
        for row, vector in enumerate(other.layer(layer)):
            matches = training_texts.get(_fingerprint(vector), set())
            if len(matches) == 1:
                (texts[row],) = matches
    return replace(other, units=replace(other.units, texts=texts, spans=None), source=None)


def _agreement(design: Design) -> Arrays:
    return {"agreement": design.agreement() if design.used.any() else np.ones(1)}


def fit(states: HiddenStates, design: Design, name: str = "probe") -> ProbeResult:
    with Reporter(name).counting(len(states.layers)) as advance:
        found = stacked(fitting.fitted(states.layer(n), design, advance) for n in states.layers)
    return ProbeResult(design, found | _agreement(design), states.layers, states.depth)


def probe(
    states: Any,
    labels: Any,
    *,
    method: str = "ridge",
    penalty: float | None = None,
    group: Any = None,
    folds: Any = 5,
    split: Any = None,
    classes: bool | None = None,
    same_words: bool | None = None,
    permutations: int = 200,
    seed: int = 0,
) -> ProbeResult:
    """Fit a linear probe at each layer, and score it on rows that it never saw.

    Parameters
    ----------
    states : From `read`, or any array of the shape (rows, layers, width).
    labels : A class or a number for each row, or several columns of numbers. This, `group`, `folds`
        and `split` may also name a column of the table that was read.
    method : "ridge" or "logistic", on features that are standardised within the training rows; or
        "mass-mean", the nearest class mean.
    penalty : scikit-learn's `alpha`, or its ``1 / C``. By default it is chosen by cross-validation
        within the training rows.
    group : Rows that were sampled together, and so stay together in folds, shuffles and intervals.
        Rows that repeat a text always do, whatever their case, spaces and punctuation. Without a
        group, so do the rows of one target word if the label follows that word.
    folds : The number of stratified folds, or each row's fold.
    split : True for the held-out rows, in place of cross-validation.
    classes : Whether numbers are classes. By default, two values or up to 20 integers are. A -1
        beside other classes may mean "no label", so it is refused unless this is given.
    same_words : Whether a held-out row may have a target word of the training rows, though the
        label follows the word. By default it may only in a word-level task, or if the words cut
        across a `group`.
    permutations : How many shuffles of the labels give the p-value. Each is a whole new fit.
    """
    settings = Settings(method, penalty, permutations, seed=seed)
    found = HiddenStates.of(states, getattr(labels, "index", None))
    if not isinstance(states, HiddenStates):
        found = found.with_repeats_joined()
    if split is not None and not (isinstance(folds, int) and folds == 5):
        raise LayerclaimsError("folds and split each say which rows are held out. Give only one.")
    given = Given.of(found, labels=labels, group=group, folds=folds, split=split)
    given = replace(given, classes=classes, same_words=same_words)
    return replace(fit(given.states, given.design(settings)), given=given)
