"""Run one of a study's registered probes, and keep its result in a fixture.

A fixture has a probe's arrays under "probes/NAME/". Those of a transfer are under
"probes/NAME/transfer/SET/", and those of the control task under "probes/NAME/control/".
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from layerclaims._files import digest
from layerclaims._words import folded
from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.claims.registration.schema import Analysis
from layerclaims.datasets.texts import TextRows
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.probing import diagnostics, fitting
from layerclaims.methods.probing.control_task import ControlTask
from layerclaims.methods.probing.design import ProbeDesign
from layerclaims.methods.probing.labels import Labels
from layerclaims.methods.probing.planning import design_probe
from layerclaims.methods.probing.probes import ProbeResult
from layerclaims.methods.probing.spec import ProbeSpec
from layerclaims.methods.probing.transfer import design_transfer
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.methods.texts import summaries
from layerclaims.methods.texts.reduction import pack_arrays, unpack_arrays
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.units import Units


@contextmanager
def _errors_naming_file(rows: TextRows) -> Iterator[None]:
    """Put the name of the rows' file before any error, since a design knows nothing of files."""
    try:
        yield
    except LayerclaimsError as error:
        if str(error).startswith(str(rows.path)):
            raise
        raise LayerclaimsError(f"{rows.path}: {error}") from error


class Prober:
    """One entry of `stimuli.probes`, with the designs that follow from the study's data.

    Making a Prober checks the labels and the folds, so a bad design is refused before a model runs.

    Parameters
    ----------
    name : The probe's key in `stimuli.probes`.
    probe : The table under that key.
    sets : The rows of the study's sets, by name.
    sample_path : It maps a set's name to the `ProbeDesign.path` that names that set's data.

    Attributes
    ----------
    design : The design of the probe on its own set.
    transfers : The design of each transfer, by the name of its set.
    """

    def __init__(
        self,
        name: str,
        probe: ProbeSpec,
        sets: Mapping[str, TextRows],
        analysis: Analysis,
        sample_path: Callable[[str], tuple[str, ...]],
    ) -> None:
        self.name = name
        self.probe = probe
        self._sets = sets
        self._rows = sets[probe.set]
        self._prefix = f"probes/{name}"

        with _errors_naming_file(self._rows):
            labels = Labels.of(self._raw_labels(self._rows), probe.classes)
            label_names = tuple(str(column) for column in probe.labels)
            self.design = design_probe(
                replace(labels, names=label_names),
                self._rows.units,
                probe,
                analysis,
                self._design_columns,
                is_grouped_by_pair=self._rows.is_grouped_by_pair,
                path=sample_path(probe.set),
                describe_row=self._rows.where,
            )

        self.transfers: dict[str, ProbeDesign] = {}
        for set_name in probe.transfer:
            rows = sets[set_name]
            with _errors_naming_file(rows):
                raw_labels, units = self._raw_labels(rows), self._units(rows)
                path = sample_path(set_name)
                design = design_transfer(self.design, raw_labels, units, probe, path)
            self.transfers[set_name] = design

    def _raw_labels(self, rows: TextRows) -> Array:
        """Read a set's labels as Python objects, of shape (rows, label columns)."""
        columns = []
        for column_name in self.probe.labels:
            columns.append(rows.labels("label", column_name, classes=self.probe.classes))
        return np.array(columns, object).T

    @functools.cached_property
    def _design_columns(self) -> dict[str, list[Any]]:
        """The columns that the keys "folds", "split" and "control" name, where they name one."""
        columns = {}
        if isinstance(self.probe.folds, str):
            columns["folds"] = self._rows.column("folds", self.probe.folds)
        if self.probe.split is not None:
            columns["split"] = self._rows.column("split", self.probe.split)
        if self.probe.control is not None:
            columns["control"] = self._rows.column("control", self.probe.control)
        return columns

    def _units(self, rows: TextRows) -> Units:
        """Return a set's units.

        A set with no `group` borrows the `group` of the probe's set, if it has that column.
        """
        group = self._rows.layout.group
        has_the_probes_groups = isinstance(group, str) and rows.has(group)
        if rows.layout.group or group is None or not has_the_probes_groups:
            return rows.units
        return replace(rows.units, groups=rows.column("group", group), assigned=None)

    def _control_task(self, design: ProbeDesign) -> ControlTask:
        return ControlTask(design, self._design_columns["control"])

    def recipe(self) -> dict[str, Any]:
        """Describe everything that changes this probe's arrays, so that a stale fixture shows.

        That is the probe's settings, and for each set a digest of the columns that the probe reads.
        """
        design_columns = [self._rows.ordered(column) for column in self._design_columns.values()]
        columns_by_set = {self.probe.set: design_columns}
        for set_name in (self.probe.set, *self.probe.transfer):
            rows = self._sets[set_name]
            columns = columns_by_set.setdefault(set_name, [])
            columns.append(rows.ordered(self._raw_labels(rows).tolist()))
            columns.append(rows.ordered(self._units(rows).groups or rows.trimmed))

        recipe = self.probe.model_dump(mode="json", exclude_defaults=True)
        recipe["columns"] = {name: digest(columns) for name, columns in columns_by_set.items()}
        if self.probe.method == "mass-mean" and self.design.labels.score_columns > 1:
            recipe["scores"] = "margins"  # A fixture without this key holds the linear scores.
        regrouped_sets = self._regrouped_sets()
        if regrouped_sets:
            recipe["units"] = digest(sorted(regrouped_sets.items()))
        return recipe

    def _regrouped_sets(self) -> dict[str, str]:
        """Digest each set whose units or scored rows do not follow from its columns' digest.

        Those columns already fix which rows share a group or repeat a text exactly. Rows may also
        be joined or left out for their punctuation or their target word.
        """
        digests = {}
        for name, design in {self.probe.set: self.design, **self.transfers}.items():
            is_scored = design.is_scored[design.given_order]
            is_regrouped = design.units.unit_names != design.units.names
            if name in self.transfers:
                training = self.design.training_units
                has_text, has_group = training.repeated_in(design.units, key=folded)
                is_exact_repeat = has_text if self.probe.same_groups else has_text | has_group
                is_regrouped |= bool(np.any(~is_scored & ~is_exact_repeat))
            if is_regrouped:
                by_row = list(zip(design.units.unit_names, is_scored.tolist(), strict=True))
                digests[name] = digest(self._sets[name].ordered(by_row))
        return digests

    def bytes_per_layer(self, width: int) -> int:
        """Estimate how many bytes the probe adds to a fixture for each layer of this width."""
        fitted_designs = [self.design]
        if self.probe.control:
            fitted_designs.append(self.design)  # The control task has the same rows.
        scored_designs = [*fitted_designs, *self.transfers.values()]

        row_count = sum(len(design.order) for design in scored_designs)
        weight_count = width * len(fitted_designs)
        float32_count = (row_count + weight_count) * self.design.labels.score_columns
        metric_count = sum(len(design.metrics) for design in scored_designs)
        float64_count = metric_count * (1 + self.probe.permutations)
        return 4 * float32_count + 8 * float64_count

    def reduce(self, states_of_set: Callable[[str], HiddenStates]) -> Arrays:
        """Fit the probe, its transfers and its control task, and return what a fixture keeps.

        The folds are kept too, as another release of scikit-learn might draw different folds.
        """
        training_states = states_of_set(self.probe.set)
        fitted = fitting.fit_layers(training_states, self.design, f"the probe {self.name}")
        arrays = pack_arrays(self._prefix, fitted | {"folds": self.design.folds.astype(np.uint8)})
        for set_name, design in self.transfers.items():
            states = states_of_set(set_name)
            scored = fitting.score_layers(fitted, training_states.layers, states, design)
            arrays |= pack_arrays(f"{self._prefix}/transfer/{set_name}", scored)
        if self.probe.control:
            control_design = self._control_task(self.design).design()
            control = fitting.fit_layers(training_states, control_design, "its control task")
            arrays |= pack_arrays(f"{self._prefix}/control", control)
        return arrays

    def result(self, arrays: Arrays, depth: int, transfer_set: str | None = None) -> ProbeResult:
        """Rebuild the result on the probe's own set, or on a transfer's, from a fixture's arrays.

        `depth` is the model's number of layers, counting the embeddings.
        """
        probe_arrays = unpack_arrays(self._prefix, arrays)
        if transfer_set:
            probe_arrays |= unpack_arrays(f"transfer/{transfer_set}", probe_arrays)
            design = self.transfers[transfer_set]
        else:
            design = replace(self.design, fold_plan=probe_arrays["folds"].astype(int))
        return ProbeResult(design, probe_arrays, arrays["layers"].tolist(), depth)

    def selectivity(self, result: ProbeResult, metric: str) -> Estimate:
        """Subtract the metric on the control task from that of the probe's `result`, by layer."""
        task = self._control_task(result.design)
        defect = task.find_defect()
        if defect:
            return Estimate.undefined(defect, result.depth)
        control_arrays = unpack_arrays("control", result._arrays)
        control_result = replace(result, design=task.design(), _arrays=control_arrays)
        selectivity: Estimate = result.estimate(metric) - control_result.estimate(metric)
        return selectivity

    def lookup_accuracy(self, result: ProbeResult) -> Estimate:
        """Estimate the accuracy of a lookup table of word types, on the folds of `result`."""
        return self._control_task(result.design).lookup_accuracy()

    def summary(self, arrays: Arrays, depth: int) -> Arrays:
        """Turn the arrays of `reduce` into finished estimates, for a probe of a built-in corpus.

        A fixture may not hold a third party's texts or labels, and a claims run never downloads
        them. So it could not rebuild the design, and everything is computed during extraction.
        """
        result = self.result(arrays, depth)
        results_by_set = {self.probe.set: result}
        for set_name in self.transfers:
            results_by_set[set_name] = self.result(arrays, depth, set_name)

        estimates = {}
        for set_name, set_result in results_by_set.items():
            for metric in set_result.names:
                estimates[f"{set_name}/{metric}"] = set_result.estimate(metric)
        if self.probe.control and result.classes:
            estimates["selectivity/accuracy"] = self.selectivity(result, "accuracy")
            estimates["commonest/accuracy"] = self.lookup_accuracy(result)

        summary: Arrays = {}
        for key, estimate in estimates.items():
            summary |= summaries.pack_estimate(f"{self.name}/{key}", estimate)
        return summary | pack_arrays(self._prefix, _arrays_beside_estimates(result))


def _arrays_beside_estimates(result: ProbeResult) -> Arrays:
    """Gather each metric's chance level, and for quantities what a plot of predictions needs."""
    arrays = {}
    for metric in result.names:
        arrays[f"chance/{metric}"] = floats([diagnostics.chance_level(result.design, metric)])
    if not result.classes:
        held_out_predictions = result.predictions[result.held_out]
        arrays["predictions"] = held_out_predictions[:, result.layers].astype(np.float32)
        arrays["quintiles"] = result.quintiles[result.held_out]
    return arrays
