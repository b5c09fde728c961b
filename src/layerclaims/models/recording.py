"""Collect the metric, the captured states and the gradients of many batches into one Outcome."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from layerclaims.models.layout import Run
from layerclaims.models.metrics import in_float64, sum_by_group
from layerclaims.models.work import Outcome, Predictions, StateCapture, Work
from layerclaims.stats.arrays import Array

WITNESS_COUNT = 8


def witness_tokens(vocabulary_size: int) -> list[int]:
    """Pick the tokens whose logits the runner compares between strategies.

    They have low ids, which belong to ordinary tokens.
    """
    return [int(token) for token in np.linspace(4, min(vocabulary_size, 1000) - 1, WITNESS_COUNT)]


class PlaceMeans:
    """Average a batch's states over each place of one capture, in each of some runs.

    `row_of` gives the row of the states that holds a node of the nth run.
    """

    def __init__(
        self, capture: StateCapture, runs: Sequence[Run], row_of: Callable[[int, int], int]
    ) -> None:
        self.capture = capture
        self.runs = runs
        groups = []
        for number, run in enumerate(runs):
            for place in capture.places:
                groups.append([row_of(number, node) for node in run.prompt.places[place]])
        self._sizes = torch.tensor([len(group) for group in groups], dtype=torch.long)
        self._rows = torch.tensor(list(itertools.chain(*groups)), dtype=torch.long)

    def of(self, states: Tensor) -> Tensor:
        """Return float32 means of shape (runs × places, width), on the states' own device."""
        starts = self._sizes.cumsum(0) - self._sizes
        table = states[:, self.capture.columns].float().contiguous()
        rows = self._rows.to(states.device)
        return torch.nn.functional.embedding_bag(rows, table, starts.to(rows.device), mode="mean")

    def with_offsets(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Add a vector of zeros to each place, and return the new states with those vectors.

        The gradient with respect to such a vector is the sum of those of its place's tokens.
        """
        width = states[:, self.capture.columns].shape[1]
        offsets = torch.zeros(len(self._sizes), width, device=states.device, requires_grad=True)
        by_token = offsets.repeat_interleave(self._sizes.to(states.device), dim=0)
        shifts = torch.zeros_like(states)
        rows = self._rows.to(states.device)
        shifts[:, self.capture.columns] = shifts[:, self.capture.columns].index_add(
            0, rows, by_token.to(states.dtype)
        )
        return states + shifts, offsets


class Recorder:
    """Fill an Outcome. A run that is never recorded keeps the results of the unedited run."""

    def __init__(self, work: Work, prompt_count: int, witnesses: Sequence[int]) -> None:
        self._work = work
        self._witnesses = list(witnesses)
        self._shape = (prompt_count, 1 + len(work.conditions))
        self._states: dict[StateCapture, Array] = {}
        self._gradients: dict[StateCapture, Array] = {}
        self.outcome = Outcome(
            values=np.full(self._shape, np.nan),
            source_values=np.full(prompt_count, np.nan),
            witnesses=np.zeros((*self._shape, 2 * len(self._witnesses)), np.float32),
        )

    @staticmethod
    def _cells(runs: Sequence[Run]) -> tuple[list[int], list[int]]:
        """Return the index of these runs in an array whose first axes are (prompts, runs)."""
        return [run.prompt_index for run in runs], [run.condition for run in runs]

    def _witnesses_of(self, predictions: Predictions) -> Array:
        """Return each run's centred witnesses: their mean, and then those of its last node."""
        columns = self._witnesses
        if predictions.columns is not None:
            columns = np.searchsorted(predictions.columns, columns).tolist()
        logits = in_float64(predictions.logits.detach()[:, columns]).nan_to_num(neginf=0)
        self.outcome.logit_size = max(self.outcome.logit_size, float(logits.abs().max()))
        logits -= logits.mean(dim=1, keepdim=True)
        counts = torch.tensor([len(prompt.scored_nodes) for prompt in predictions.prompts])
        means = sum_by_group(logits, counts.tolist()) / counts[:, None]
        return torch.hstack([means, logits[counts.cumsum(0) - 1]]).numpy()

    def record_metric(self, runs: Sequence[Run], predictions: Predictions, values: Tensor) -> None:
        """Record the runs of prompts. Any run of a source, which has a later index, is left out."""
        kept = [number for number, run in enumerate(runs) if run.prompt_index < self._shape[0]]
        cells = self._cells([runs[number] for number in kept])
        self.outcome.values[cells] = values.detach().numpy()[kept]
        self.outcome.witnesses[cells] = self._witnesses_of(predictions)[kept]

    def _record(
        self, arrays: dict[StateCapture, Array], means: PlaceMeans, block: int, vectors: Tensor
    ) -> None:
        """Write one block's vectors, of shape (runs × places, width), into a capture's array."""
        capture = means.capture
        width = vectors.shape[-1]
        if capture not in arrays:
            shape = (*self._shape, len(capture.places), len(capture.blocks), width)
            arrays[capture] = np.zeros(shape, np.float32)
        by_run = vectors.detach().cpu().numpy().reshape(len(means.runs), len(capture.places), width)
        arrays[capture][*self._cells(means.runs), :, capture.blocks.index(block)] = by_run

    def record_states(self, means: PlaceMeans, block: int, states: Tensor) -> Tensor:
        """Record the means of a point's states, and return the states as they are."""
        if means.runs:
            self._record(self._states, means, block, means.of(states.detach()))
        return states

    def observer(self, means: PlaceMeans, block: int) -> Callable[[Tensor], Tensor]:
        """Make a hook that records the means of one block's states."""
        return functools.partial(self.record_states, means, block)

    def record_gradients(self, means: PlaceMeans, block: int, gradients: Tensor) -> None:
        self._record(self._gradients, means, block, gradients)

    def copy_unedited_results(self) -> None:
        """Give every condition the unedited run's results, until it is recorded itself."""
        for array in (self.outcome.values, self.outcome.witnesses, *self._states.values()):
            array[:, 1:] = array[:, :1]

    def finish(self) -> Outcome:
        captures = self._work.captures
        self.outcome.states = [self._states[capture] for capture in captures]
        if self._work.gradients:
            self.outcome.gradients = [self._gradients[capture] for capture in captures]
        return self.outcome
