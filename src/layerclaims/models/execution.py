"""What the unedited and the edited runs of one piece of work share, and how a run is scored."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from layerclaims.models.baseline import Baseline
from layerclaims.models.hooked_model import Changes, ContinuingCache, HookedModel
from layerclaims.models.layout import Batch, Run, padded
from layerclaims.models.prompts import Nodes, Prompt
from layerclaims.models.recording import Recorder, witness_tokens
from layerclaims.models.strategies import Strategy
from layerclaims.models.work import Outcome, Predictions, Work
from layerclaims.stats.arrays import Array

Progress = Callable[[float], None]  # It is told the share of the work that is done.


class Execution:
    """One piece of work on one group of prompts, by one strategy.

    Attributes
    ----------
    budget : The number of tokens in a batch.
    baseline : What the unedited runs leave for the edited ones.
    recorder : It collects the results of every run.
    columns : The only tokens whose logits are computed, or None for the whole vocabulary.
    """

    def __init__(
        self,
        model: HookedModel,
        work: Work,
        prompts: Sequence[Prompt],
        strategy: Strategy,
        budget: int,
    ) -> None:
        self.model = model
        self.work = work
        self.prompts = prompts
        self.strategy = strategy
        self.budget = budget
        self.baseline = Baseline(prompts)
        self._prompt_of_source = {
            source: index for index, source in self.baseline.source_indices.items()
        }
        witnesses = witness_tokens(model.vocabulary_size) if work.metric else []
        self.recorder = Recorder(work, len(prompts), witnesses)
        self.columns: Array | None = None
        if work.metric and strategy.reuses_prefixes and model.can_pick_tokens:
            tokens = work.metric.tokens_needed(self.baseline.prompts)
            if tokens is not None:
                self.columns = np.array(sorted({*tokens, *witnesses}))

    @property
    def outcome(self) -> Outcome:
        return self.recorder.outcome

    def captured_nodes(self, prompt: Prompt) -> Iterator[Nodes]:
        """Yield the nodes of each place whose states are captured."""
        for capture in self.work.captures:
            for place in capture.places:
                yield prompt.places[place]

    def note_width(self, batch: Batch) -> None:
        """Record how wide a batch's attention is, so that the runner can check wider ones."""
        self.outcome.widest_sequence = max(self.outcome.widest_sequence, batch.attention_width)

    def stored_keys_and_values(self, batch: Batch) -> ContinuingCache | None:
        """Return what a batch's tokens attend to besides one another, if it continues any run."""
        if batch.continued_prompts is None:
            return None
        rows = [list(self.baseline.rows[index].values()) for index in batch.continued_prompts]
        return ContinuingCache(self.baseline.keys_and_values, padded(rows, filler=0))

    def scored_logits(self, batch: Batch, changes: Changes) -> Tensor:
        """Return the logits of a batch's scored nodes, all of which it must compute."""
        scored_slots = batch.scored_slots()
        return self.model.logits(
            batch,
            changes,
            select=lambda states: states[scored_slots],
            columns=self.columns,
            cache=self.stored_keys_and_values(batch),
        )

    def _reference(self, run: Run) -> Tensor | None:
        """Return the unedited log-probabilities that a run is compared with.

        A source is compared with its prompt. Return None if their numbers of scored nodes differ.
        """
        index = self._prompt_of_source.get(run.prompt_index, run.prompt_index)
        reference = self.baseline.log_probabilities[index]
        return reference if len(reference) == len(run.prompt.scored_nodes) else None

    def predictions(self, runs: Sequence[Run], logits: Tensor) -> Predictions:
        """Gather all that the metric needs. `logits` has the shape (scored nodes, tokens)."""
        assert self.work.metric is not None
        predictions = Predictions([run.prompt for run in runs], logits, self.columns)
        if not self.work.metric.compares:
            return predictions
        references = []
        for run in runs:
            reference = self._reference(run)
            if reference is None:
                reference = logits.new_zeros(len(run.prompt.scored_nodes), logits.shape[1])
            references.append(reference)
        return predictions._replace(unedited=torch.cat(references))

    def evaluate(self, runs: Sequence[Run], logits: Tensor) -> Tensor:
        """Compute and record the metric of some runs, and return it with the shape (runs,)."""
        metric = self.work.metric
        assert metric is not None
        predictions = self.predictions(runs, logits)
        values = metric(predictions)
        self.recorder.record_metric(runs, predictions, values)
        for run, value in zip(runs, values.tolist(), strict=True):
            if run.prompt_index not in self._prompt_of_source:
                continue
            if not metric.compares or self._reference(run) is not None:
                self.outcome.source_values[self._prompt_of_source[run.prompt_index]] = value
        return values
