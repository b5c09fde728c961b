"""Run some prompts and their sources with no edit, and keep what the edited runs will need."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from layerclaims.models import layout
from layerclaims.models.baseline import HEAD_INPUT
from layerclaims.models.execution import Execution
from layerclaims.models.hooked_model import Changes, RecordingCache, composed
from layerclaims.models.hooks import Change
from layerclaims.models.layout import Batch, Run
from layerclaims.models.prompts import attended_keys
from layerclaims.models.recording import PlaceMeans
from layerclaims.models.work import ATTENTION_PATTERN, Point


def _captures_patterns(execution: Execution) -> bool:
    return any(capture.site == ATTENTION_PATTERN for capture in execution.work.captures)


def _batches(execution: Execution) -> Iterator[Batch]:
    """Lay out the unedited runs of the prompts and their sources, as the strategy allows."""
    runs = []
    for index, prompt in enumerate(execution.baseline.prompts):
        node_count = len(prompt.tree)
        if execution.work.metric is None:  # Nothing after the last captured token can matter.
            node_count = 1 + max(map(max, execution.captured_nodes(prompt)))
        runs.append(Run(index, prompt, 0, range(node_count)))
    if execution.strategy.reuses_prefixes:
        groups = [[run] for run in runs[: len(execution.prompts)]]
        for index, source_index in execution.baseline.source_indices.items():
            groups[index].append(runs[source_index])
        return layout.shared_prefixes(groups, execution.budget)
    share_runs = not _captures_patterns(execution)
    return layout.plain_sequences(runs, execution.strategy, execution.budget, share_runs=share_runs)


def _hooks(execution: Execution, batch: Batch, points_to_keep: Collection[Point]) -> Changes:
    """Build the hooks that keep states for the baseline and record the work's captures."""
    steps: dict[Point, list[Change]] = defaultdict(list)
    for point in points_to_keep:
        steps[point].append(functools.partial(execution.baseline.keep_states, point))

    captured_runs, captured_slots = [], []
    for run, slots in zip(batch.runs, batch.slots, strict=True):
        if run.prompt_index < len(execution.prompts):  # A source's states are not captured.
            captured_runs.append(run)
            captured_slots.append(slots)
    for capture in execution.work.captures:
        means = PlaceMeans(capture, captured_runs, lambda run, node: captured_slots[run][node])
        for point in capture.points:
            steps[point].append(execution.recorder.observer(means, point.block))
    return composed(steps)


def _show_attention(execution: Execution, batch: Batch, observers: Changes) -> None:
    """Show each block's observer the attention that each token's heads pay to the keys."""
    sequence_count, length = batch.ids.shape
    keys = np.zeros((sequence_count, 1, length, length), dtype=bool)
    for sequence, run in enumerate(batch.runs):
        ids, attends_to = run.prompt.tree.ids, run.prompt.attends_to
        assert attends_to is not None
        keys[sequence, 0, : len(ids), : len(ids)] = attended_keys(ids, attends_to)
    patterns = execution.model.attention_patterns(batch)
    for point, observer in observers.items():
        pattern = patterns[point.block].float()
        paid = (pattern * torch.from_numpy(keys).to(pattern.device)).sum(dim=-1)
        observer(paid.transpose(1, 2).flatten(0, 1))


def _logits(execution: Execution, batch: Batch, hooks: Changes) -> Tensor:
    """Return the logits of a batch's scored nodes, and add the batch to the baseline."""
    work = execution.work
    has_later_runs = bool(work.conditions) or work.gradients
    is_continued = has_later_runs and execution.strategy.reuses_prefixes
    scored_slots = batch.scored_slots()

    def select(states: Tensor) -> Tensor:
        if is_continued:
            execution.baseline.keep_states(HEAD_INPUT, states)
        return states[scored_slots]

    cache = RecordingCache() if is_continued else None
    logits = execution.model.logits(batch, hooks, select, columns=execution.columns, cache=cache)
    execution.baseline.add_batch(batch, {} if cache is None else cache.recorded)
    return logits


def _keep_log_probabilities(execution: Execution, runs: Sequence[Run], logits: Tensor) -> None:
    """Keep each prompt's log-probabilities, for a metric that compares other runs with them."""
    counts = [len(run.prompt.scored_nodes) for run in runs]
    for run, run_logits in zip(runs, logits.split(counts), strict=True):
        if run.prompt_index < len(execution.prompts):
            execution.baseline.log_probabilities[run.prompt_index] = run_logits.log_softmax(dim=-1)


def run_unedited(execution: Execution, points_to_keep: Collection[Point]) -> None:
    """Record the unedited runs, and leave their states at these points in the baseline."""
    metric = execution.work.metric
    waiting = []  # A source is compared with its prompt, which may be in a later batch.
    for batch in _batches(execution):
        execution.note_width(batch)
        hooks = _hooks(execution, batch, points_to_keep)
        if _captures_patterns(execution):
            _show_attention(execution, batch, hooks)
        elif metric is None:
            execution.model.show_states(batch, hooks, stop_early=execution.strategy.skips_blocks)
        elif metric.compares:
            waiting.append((batch.runs, _logits(execution, batch, hooks)))
            _keep_log_probabilities(execution, *waiting[-1])
        else:
            execution.evaluate(batch.runs, _logits(execution, batch, hooks))
    while waiting:
        execution.evaluate(*waiting.pop())
    execution.baseline.finish()
    execution.recorder.copy_unedited_results()
