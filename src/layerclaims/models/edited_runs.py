"""Run one batch of edited runs: apply their edits, capture states, and take gradients."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor

from layerclaims.errors import LayerclaimsError
from layerclaims.models.baseline import HEAD_INPUT, PlaceTokens
from layerclaims.models.execution import Execution
from layerclaims.models.hooked_model import composed
from layerclaims.models.hooks import Change
from layerclaims.models.layout import Batch
from layerclaims.models.recording import PlaceMeans
from layerclaims.models.sites import running_order
from layerclaims.models.work import Point, SiteEdit


class _Application(NamedTuple):
    """One edit, with the slots of a batch that it applies to and the tokens that those hold."""

    edit: SiteEdit
    slots: list[int]
    tokens: PlaceTokens


def _apply_edits(applications: Sequence[_Application], states: Tensor) -> Tensor:
    edited = states.clone()
    for edit, slots, tokens in applications:
        edited[slots] = edit.apply(edited[slots], tokens)
    return edited


def gradients_of(values: Tensor, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """Differentiate each run's metric, of shape (runs,), with respect to some tensors."""
    if not values.requires_grad:
        raise LayerclaimsError(
            "The metric has no gradient with respect to the model's states. Compute it, and every "
            "edit, with torch operations that can be differentiated."
        )
    # The runs are independent, so the gradient of their sum is each run's own.
    return torch.autograd.grad(values.sum(), inputs, allow_unused=True, materialize_grads=True)


class EditedPass:
    """One forward pass over a batch whose runs edit no block before `first_block`."""

    def __init__(self, execution: Execution, batch: Batch, first_block: int) -> None:
        self._execution = execution
        self._baseline = execution.baseline
        self._batch = batch
        self._first_block = first_block
        # Vectors of zeros that are added to the captured places, by capture and block.
        self._offsets: dict[tuple[PlaceMeans, int], Tensor] = {}

    def run(self) -> None:
        """Make the pass, and give its results to the execution's recorder."""
        execution = self._execution
        with torch.set_grad_enabled(execution.work.gradients):
            values = execution.evaluate(self._batch.runs, self._logits(self._steps()))
            if not execution.work.gradients:
                return
            gradients = gradients_of(values, list(self._offsets.values()))
        for (means, block), gradient in zip(self._offsets, gradients, strict=True):
            execution.recorder.record_gradients(means, block, gradient)

    def _applications(self) -> dict[Point, list[_Application]]:
        """Gather the tokens of each edit over the batch's runs, so that it is called only once.

        An edit's *turn* is its rank among its condition's edits at the same point.
        """
        by_turn: dict[tuple[int, SiteEdit], _Application] = {}
        for run, slots in zip(self._batch.runs, self._batch.slots, strict=True):
            turns: Counter[Point] = Counter()
            for edit in self._execution.work.edits_of(run.condition):
                key = (turns[edit.point], edit)
                turns[edit.point] += 1
                if key not in by_turn:
                    by_turn[key] = _Application(edit, [], PlaceTokens(self._baseline, edit.place))
                for offset, node in enumerate(run.prompt.places[edit.place]):
                    if node in slots:
                        by_turn[key].slots.append(slots[node])
                        by_turn[key].tokens.add(run.prompt_index, offset, node)
        applications: dict[Point, list[_Application]] = defaultdict(list)
        for key in sorted(by_turn, key=lambda key: key[0]):
            if by_turn[key].slots:
                applications[by_turn[key].edit.point].append(by_turn[key])
        return applications

    def _unedited_states(self, point: Point) -> Tensor:
        """Return the unedited states of the batch's slots, of shape (slots, width)."""
        return self._baseline.states[point][self._baseline.rows_of(self._batch).tolist()]

    def _row_of(self, run_number: int, node: int) -> int:
        """Find a node of one of the runs, among the rows that `_followed_by_baseline` gives."""
        batch = self._batch
        if node in batch.slots[run_number]:
            return batch.slots[run_number][node]
        return batch.ids.size + self._baseline.rows[batch.runs[run_number].prompt_index][node]

    def _followed_by_baseline(self, point: Point, states: Tensor) -> Tensor:
        """Append the unedited states, which stand for the nodes that were not recomputed."""
        if not self._execution.strategy.reuses_prefixes:
            return states
        return torch.cat([states, self._baseline.states[point].to(states.device)])

    def _capture(self, means: PlaceMeans, point: Point, states: Tensor) -> Tensor:
        """Record a capture at one point, and prepare for its gradients if they are wanted."""
        every_state = self._followed_by_baseline(point, states)
        self._execution.recorder.record_states(means, point.block, every_state)
        if self._execution.work.gradients:
            states, self._offsets[means, point.block] = means.with_offsets(states)
        return states

    def _steps(self) -> dict[Point, list[Change]]:
        """List all that happens to the states at each point, in order."""
        steps: dict[Point, list[Change]] = defaultdict(list)
        if self._execution.strategy.skips_blocks:
            start = Point("residual", self._first_block)
            steps[start].append(lambda _: self._unedited_states(start))
        for point, applications in self._applications().items():
            steps[point].append(functools.partial(_apply_edits, applications))
        for capture in self._execution.work.captures:
            means = PlaceMeans(capture, self._batch.runs, self._row_of)
            for point in capture.points:
                if point.block >= self._first_block:
                    steps[point].append(functools.partial(self._capture, means, point))
        if self._batch.originals is not None:
            # A text with several answers has several copies, and is edited in the first of them.
            originals = self._batch.originals.tolist()
            for changes in steps.values():
                changes.append(lambda states: states[originals])
        return steps

    def _can_trim_last_mlp(self, hooked_points: Sequence[Point]) -> bool:
        """Tell whether the last MLP may be left out at the tokens whose logits nobody reads."""
        sites = self._execution.model.sites
        if not (self._execution.strategy.reuses_prefixes and sites.parts[-1].adds_up):
            return False
        if self._first_block == sites.depth:
            return False
        last_mlp = running_order(Point("neurons", sites.depth - 1))
        return all(running_order(point) < last_mlp for point in hooked_points)

    def _logits(self, steps: dict[Point, list[Change]]) -> Tensor:
        """Make the pass with these steps, and return logits of shape (scored nodes, tokens)."""
        execution, batch = self._execution, self._batch
        scored_rows = []
        for number, run in enumerate(batch.runs):
            scored_rows += [self._row_of(number, node) for node in run.prompt.scored_nodes]
        scored_slots = [row for row in scored_rows if row < batch.ids.size]

        def select(states: Tensor) -> Tensor:
            if len(scored_slots) < len(scored_rows):
                states = self._followed_by_baseline(HEAD_INPUT, states)
            return states[scored_rows]

        model = execution.model
        with ExitStack() as stack:
            stack.enter_context(model.skipping_to(self._first_block))
            if 0 < len(scored_slots) < batch.ids.size and self._can_trim_last_mlp(list(steps)):
                stack.enter_context(model.last_mlp_only_at(scored_slots))
            cache = execution.stored_keys_and_values(batch)
            hooks = composed(steps)
            return model.logits(batch, hooks, select, columns=execution.columns, cache=cache)
