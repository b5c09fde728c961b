"""One registered probe: from its sets' columns to a design, and from states to stored arrays."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from layerclaims._files import digest
from layerclaims._words import folded
from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.claims.registration.schema import Analysis
from layerclaims.datasets.texts import Rows
from layerclaims.errors import Defect, LayerclaimsError
from layerclaims.methods.probing import fitting, inference
from layerclaims.methods.probing.design import Design
from layerclaims.methods.probing.labels import Labels
from layerclaims.methods.probing.probes import ProbeResult
from layerclaims.methods.probing.spec import ProbeSpec
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.methods.texts import summaries
from layerclaims.methods.texts.reduction import packed, unpacked
from layerclaims.stats.arrays import floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.units import Units, numbered


@contextmanager
def _naming(rows: Rows) -> Iterator[None]:
    """An analysis knows nothing of files, so its errors get the file's name here."""
    try:
        yield
    except LayerclaimsError as error:
        if str(error).startswith(str(rows.path)):
            raise
        raise LayerclaimsError(f"{rows.path}: {error}") from error


class Prober:
    """`path` gives the name by which a set's sample is known."""

    def __init__(
        self,
        name: str,
        probe: ProbeSpec,
        sets: Mapping[str, Rows],
        analysis: Analysis,
        path: Callable[[str], tuple[str, ...]],
    ) -> None:
        self.name = name
        self.probe = probe
        self.sets = sets
        self.rows = sets[probe.set]
        with _naming(self.rows):
            labels = Labels.of(self._labels(self.rows), probe.classes)
            self.design = Design.of(
                replace(labels, names=tuple(map(str, probe.labels))),
                self.rows.units,
                probe,
                analysis,
                self._columns,
                is_grouped_by_pair=self.rows.is_grouped_by_pair,
                path=path(probe.set),
                where=self.rows.where,
            )
        self.transfers: dict[str, Design] = {}
        for set_name in probe.transfer:
            rows = sets[set_name]
            with _naming(rows):
                self.transfers[set_name] = self.design.transferred(
                    self._labels(rows), self._units(rows), probe, path(set_name)
                )

    def _labels(self, rows: Rows) -> Any:
        own = (rows.labels("label", each, classes=self.probe.classes) for each in self.probe.labels)
        return np.array(list(own), object).T

    @functools.cached_property
    def _columns(self) -> dict[str, list[Any]]:
        given = self.probe.model_dump(include={"folds", "split", "control"}, exclude_none=True)
        if isinstance(self.probe.folds, int):
            del given["folds"]
        return {key: self.rows.column(key, column) for key, column in given.items()}

    def _units(self, other: Rows) -> Units:
        """A transfer set with no `group` of its own takes the probe's, if it has that column."""
        group = self.rows.layout.group
        if other.layout.group or not (isinstance(group, str) and other.has(group)):
            return other.units
        return replace(other.units, groups=other.column("group", group), assigned=None)

    def _regrouped_sets(self) -> dict[str, str]:
        """Digest each set whose units or scored rows do not follow from its columns' digest.

        Those columns already fix which rows share a group or repeat a text exactly. Rows may also
        be joined or left out for their punctuation or their target word.
        """
        digests = {}
        for name, design in {self.probe.set: self.design, **self.transfers}.items():
            is_scored = design.used[np.argsort(design.order)]
            is_regrouped = design.units.unit_names != design.units.names
            if name in self.transfers:
                training = self.design.training_units
                has_text, has_group = training.repeated_in(design.units, key=folded)
                is_exact_repeat = has_text if self.probe.same_groups else has_text | has_group
                is_regrouped |= bool(np.any(~is_scored & ~is_exact_repeat))
            if is_regrouped:
                by_row = list(zip(design.units.unit_names, is_scored.tolist(), strict=True))
                digests[name] = digest(self.sets[name].ordered(by_row))
        return digests

    def recipe(self) -> dict[str, Any]:
        """Its settings, and for each set a digest of the columns that it reads."""
        found = {self.probe.set: [*map(self.rows.ordered, self._columns.values())]}
        for name in (self.probe.set, *self.probe.transfer):
            rows = self.sets[name]
            own = self._labels(rows).tolist(), self._units(rows).groups or rows.trimmed
            found[name] = [*found.get(name, ()), *map(rows.ordered, own)]
        digests = {name: digest(columns) for name, columns in found.items()}
        recipe = self.probe.model_dump(mode="json", exclude_defaults=True) | {"columns": digests}
        regrouped = self._regrouped_sets()
        if regrouped:
            recipe["units"] = digest(sorted(regrouped.items()))
        return recipe

    def size(self, width: int) -> int:
        """The bytes that it keeps of a layer."""
        designs = [self.design, *self.transfers.values(), *[self.design] * bool(self.probe.control)]
        scores = sum(len(each.order) for each in designs) + width * (1 + bool(self.probe.control))
        shuffled = sum(len(each.metrics) for each in designs) * (1 + self.probe.permutations)
        return 4 * scores * self.design.labels.columns + 8 * shuffled

    def _control(self, design: Design) -> Design:
        """Each word type takes the label of one random row (Hewitt and Liang 2019)."""
        types = np.asarray(numbered([str(each) for each in self._columns["control"]]))
        rng = np.random.default_rng(design.analysis.seed)
        label_rows = rng.integers(len(types), size=types.max() + 1)[types[design.order]]
        spec = design.spec.model_copy(update={"permutations": 0})
        return replace(design, labels=design.labels.take(label_rows), parts=design.folds, spec=spec)

    def reduce(self, states: Callable[[str], HiddenStates]) -> Arrays:
        """Fit the probe, and return what a fixture keeps. `states` gives a set's states by name.

        The folds are kept too, as another release of scikit-learn might deal others.
        """
        prefix = f"probes/{self.name}"
        training_states = states(self.probe.set)
        fitted = fitting.fit_layers(training_states, self.design, f"the probe {self.name}")
        arrays = packed(prefix, fitted | {"folds": self.design.folds.astype(np.uint8)})
        for name, design in self.transfers.items():
            scored = fitting.score_layers(fitted, training_states.layers, states(name), design)
            arrays |= packed(f"{prefix}/transfer/{name}", scored)
        if self.probe.control:
            control_design = self._control(self.design)
            control = fitting.fit_layers(training_states, control_design, "its control task")
            arrays |= packed(f"{prefix}/control", control)
        return arrays

    def result(self, arrays: Arrays, depth: int, on: str | None = None) -> ProbeResult:
        """From a fixture's arrays; `on` one of the transfer sets, or on the probe's own."""
        own, layers = unpacked(f"probes/{self.name}", arrays), arrays["layers"].tolist()
        if on:
            own |= unpacked(f"transfer/{on}", own)
            return ProbeResult(self.transfers[on], own, layers, depth)
        return ProbeResult(replace(self.design, parts=own["folds"].astype(int)), own, layers, depth)

    def control(self, result: ProbeResult) -> ProbeResult:
        """The same probe on its control task, if that can be learned."""
        design, column = result.design, self._columns["control"]
        types: Sequence[Any] = [column[row] for row in design.order]
        folds = Counter(each for each, _ in set(zip(types, design.folds, strict=True)))
        if (share := np.mean([folds[each] > 1 for each in types], where=design.used)) < 0.5:
            raise Defect(
                f"only {share:.0%} of rows have a {self.probe.control} that is in their training "
                "rows too, so the control task cannot be learned",
                "Name a `group` that spreads each over the folds",
            )
        control_arrays = unpacked("control", result._arrays)
        return replace(result, design=self._control(design), _arrays=control_arrays)

    def selectivity(self, result: ProbeResult, metric: str) -> Estimate:
        try:
            control = self.control(result)
        except Defect as defect:
            return Estimate.undefined(defect, result.depth)
        gain: Estimate = result.estimate(metric) - control.estimate(metric)
        return gain

    def commonest(self, design: Design) -> Estimate:
        """The accuracy of each word type's commonest training label, or else that of all."""
        types = np.asarray(numbered([str(each) for each in self._columns["control"]]))[design.order]
        labels, hits = design.labels.values, np.zeros(len(types))
        for fold in np.unique(design.folds[design.used]):
            counts, held = np.zeros((types.max() + 1, labels.max() + 1)), design.folds == fold
            np.add.at(counts, (types[~held], labels[~held]), 1)
            guesses = (counts + counts.sum(axis=0) / (counts.sum() + 1)).argmax(axis=1)
            hits[held] = guesses[types[held]] == labels[held]
        value = hits[design.used].mean()
        influence = (hits - value) * design.used / design.used.sum()
        return design.sample.of_influence(floats([value]), influence[None], design.used)[0]

    def summary(self, arrays: Arrays, depth: int) -> Arrays:
        """What is kept of a probe of a corpus, in place of `arrays`. It has no row's value."""
        result, found = self.result(arrays, depth), dict[str, Estimate]()
        for on in (None, *self.transfers):
            own = self.result(arrays, depth, on) if on else result
            found |= {f"{on or self.probe.set}/{name}": own.estimate(name) for name in own.names}
        if self.probe.control and result.classes:
            found["selectivity/accuracy"] = self.selectivity(result, "accuracy")
            found["commonest/accuracy"] = self.commonest(result.design)
        kept = Arrays()
        for key, each in found.items():
            kept |= summaries.stored(f"{self.name}/{key}", each)
        chances = {name: inference.chance(result.design, name) for name in result.names}
        more = {f"chance/{name}": floats([chance]) for name, chance in chances.items()}
        if not result.classes:
            held = result.held_out
            more["predictions"] = result.predictions[held][:, result.layers].astype(np.float32)
            more["quintiles"] = result.quintiles[held]
        return kept | packed(f"probes/{self.name}", more)
