"""Do a piece of work on some prompts, by one strategy. `runner` chooses and checks the strategy.

The unedited runs come first, and leave a `Baseline`. The conditions then run in groups, by the
first block that they edit. In a causal model an edit changes nothing below its block or before its
position, so a fast strategy takes all of that from the baseline.
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from layerclaims.errors import LayerclaimsError
from layerclaims.models import layout, strategies
from layerclaims.models.baseline import HEAD_INPUT, Baseline, PlaceTokens
from layerclaims.models.hooked_model import Changes, ContinuingCache, HookedModel, RecordingCache
from layerclaims.models.hooks import Change
from layerclaims.models.layout import Batch, Run
from layerclaims.models.prompts import Nodes, Prompt, attended_keys
from layerclaims.models.recording import PlaceMeans, Recorder, witness_tokens
from layerclaims.models.sites import running_order
from layerclaims.models.strategies import Strategy
from layerclaims.models.work import (
    ATTENTION_PATTERN,
    HIDDEN_STATE,
    Outcome,
    Point,
    Predictions,
    SiteEdit,
    Work,
)
from layerclaims.stats.arrays import Array

Progress = Callable[[float], None]  # It is told the share of the work that is done.

_PLANNED_BATCHES = 16  # at a time, so that planning a large sweep takes little memory
_LOGITS_PER_TOKEN = 2**16  # that take about as much memory as one token's activations


class Passes:
    """Runs work on a transformers model."""

    def __init__(self, model: HookedModel) -> None:
        self.model = model
        self.name = model.sites.name
        self.device = model.network.device
        self.dtype = model.network.dtype

    def strategies(self, work: Work, longest: int) -> list[Strategy]:
        """List the ways to do this work on prompts of up to this length, fastest first."""
        network = self.model.network
        captured_sites = {capture.site for capture in work.captures}
        needs_whole_passes = (
            work.gradients
            or not network.has_block_list
            or ATTENTION_PATTERN in captured_sites
            or (HIDDEN_STATE in captured_sites and network.projects)
        )
        if needs_whole_passes:
            return list(strategies.PLAIN_STRATEGIES)
        candidates = []
        needs_plain_rounding = work.metric is not None and self.model.amplifies_rounding
        if self.model.accepts_our_mask(longest) and network.is_causal and not needs_plain_rounding:
            candidates.append(strategies.REUSE_PREFIXES)
        candidates += [strategies.SKIP_BLOCKS, strategies.SKIP_BLOCKS_UNPADDED]
        return [*candidates, *strategies.PLAIN_STRATEGIES]

    def execute(
        self,
        work: Work,
        prompts: Sequence[Prompt],
        strategy: Strategy,
        budget: int,
        progress: Progress = lambda _: None,
    ) -> Outcome:
        """Do the work in batches of about `budget` tokens."""
        execution = _Execution(self.model, work, prompts, strategy, budget)
        execution.run_unedited()
        execution.run_conditions(progress)
        return execution.recorder.finish()


class _Application(NamedTuple):
    """One edit, with the slots of a batch that it applies to and the tokens that those hold."""

    edit: SiteEdit
    slots: list[int]
    tokens: PlaceTokens


def _in_turn(changes: Sequence[Change], states: Tensor) -> Tensor:
    for change in changes:
        states = change(states)
    return states


def _composed(steps: dict[Point, list[Change]]) -> Changes:
    return {point: functools.partial(_in_turn, changes) for point, changes in steps.items()}


def _apply_edits(applications: Sequence[_Application], states: Tensor) -> Tensor:
    edited = states.clone()
    for edit, slots, tokens in applications:
        edited[slots] = edit.apply(edited[slots], tokens)
    return edited


class _Execution:
    """One piece of work on one group of prompts."""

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
        witnesses = witness_tokens(model.vocabulary_size) if work.metric else []
        self.recorder = Recorder(work, len(prompts), witnesses)
        self.columns: Array | None = None  # the only tokens whose logits are computed
        if work.metric and strategy.reuses_prefixes and model.can_pick_tokens:
            tokens = work.metric.tokens_needed(self.baseline.prompts)
            if tokens is not None:
                self.columns = np.array(sorted({*tokens, *witnesses}))

    def _captured_nodes(self, prompt: Prompt) -> Iterator[Nodes]:
        for capture in self.work.captures:
            for place in capture.places:
                yield prompt.places[place]

    def _note_width(self, batch: Batch) -> None:
        outcome = self.recorder.outcome
        outcome.widest_sequence = max(outcome.widest_sequence, batch.attention_width)

    # The unedited runs.

    def _unedited_batches(self) -> Iterator[Batch]:
        runs = []
        for index, prompt in enumerate(self.baseline.prompts):
            node_count = len(prompt.tree)
            if self.work.metric is None:  # Nothing after the last captured token can matter.
                node_count = 1 + max(map(max, self._captured_nodes(prompt)))
            runs.append(Run(index, prompt, 0, range(node_count)))
        if self.strategy.reuses_prefixes:
            groups = [[run] for run in runs[: len(self.prompts)]]
            for index, source_index in self.baseline.source_indices.items():
                groups[index].append(runs[source_index])
            return layout.shared_prefixes(groups, self.budget)
        share_runs = not self._captures_patterns
        return layout.plain_sequences(runs, self.strategy, self.budget, share_runs=share_runs)

    @property
    def _captures_patterns(self) -> bool:
        return any(capture.site == ATTENTION_PATTERN for capture in self.work.captures)

    def _points_to_keep(self) -> set[Point]:
        """Find the points whose unedited states the edited runs will need."""
        points = set()
        for condition in self.work.conditions:
            for edit in condition.edits:
                points.update([edit.point, *edit.reads])
            if condition.edits and self.strategy.skips_blocks:
                points.add(Point("residual", min(edit.point.block for edit in condition.edits)))
        if points and self.strategy.reuses_prefixes:
            for capture in self.work.captures:
                points.update(capture.points)
        return points

    def _unedited_hooks(self, batch: Batch, points_to_keep: set[Point]) -> Changes:
        steps: dict[Point, list[Change]] = defaultdict(list)
        for point in points_to_keep:
            steps[point].append(functools.partial(self.baseline.keep_states, point))
        numbers = [n for n, run in enumerate(batch.runs) if run.prompt_index < len(self.prompts)]
        runs = [batch.runs[number] for number in numbers]  # A source's states are not captured.
        for capture in self.work.captures:
            means = PlaceMeans(capture, runs, lambda n, node: batch.slots[numbers[n]][node])
            for point in capture.points:
                steps[point].append(self.recorder.observer(means, point.block))
        return _composed(steps)

    def _show_attention(self, batch: Batch, observers: Changes) -> None:
        """Show each block's observer the attention that each token's heads pay to the keys."""
        sequence_count, length = batch.ids.shape
        keys = np.zeros((sequence_count, 1, length, length), dtype=bool)
        for sequence, run in enumerate(batch.runs):
            ids, attends_to = run.prompt.tree.ids, run.prompt.attends_to
            assert attends_to is not None
            keys[sequence, 0, : len(ids), : len(ids)] = attended_keys(ids, attends_to)
        patterns = self.model.attention_patterns(batch)
        for point, observer in observers.items():
            pattern = patterns[point.block].float()
            paid = (pattern * torch.from_numpy(keys).to(pattern.device)).sum(dim=-1)
            observer(paid.transpose(1, 2).flatten(0, 1))

    def _unedited_logits(self, batch: Batch, hooks: Changes) -> Tensor:
        is_continued = bool(self.work.conditions) and self.strategy.reuses_prefixes
        scored_slots = []
        for run, slots in zip(batch.runs, batch.slots, strict=True):
            scored_slots += [slots[node] for node in run.prompt.scored_nodes]

        def select(states: Tensor) -> Tensor:
            if is_continued:
                self.baseline.keep_states(HEAD_INPUT, states)
            return states[scored_slots]

        cache = RecordingCache() if is_continued else None
        logits = self.model.logits(batch, hooks, select, columns=self.columns, cache=cache)
        self.baseline.add_batch(batch, {} if cache is None else cache.recorded)
        return logits

    def _keep_log_probabilities(self, runs: Sequence[Run], logits: Tensor) -> None:
        counts = [len(run.prompt.scored_nodes) for run in runs]
        for run, run_logits in zip(runs, logits.split(counts), strict=True):
            if run.prompt_index < len(self.prompts):
                self.baseline.log_probabilities[run.prompt_index] = run_logits.log_softmax(dim=-1)

    def run_unedited(self) -> None:
        metric = self.work.metric
        points_to_keep = self._points_to_keep()
        waiting = []  # A source is compared with its prompt, which may be in a later batch.
        for batch in self._unedited_batches():
            self._note_width(batch)
            hooks = self._unedited_hooks(batch, points_to_keep)
            if self._captures_patterns:
                self._show_attention(batch, hooks)
            elif metric is None:
                self.model.show_states(batch, hooks, stop_early=self.strategy.skips_blocks)
            elif metric.compares:
                waiting.append((batch.runs, self._unedited_logits(batch, hooks)))
                self._keep_log_probabilities(*waiting[-1])
            else:
                self._evaluate(batch.runs, self._unedited_logits(batch, hooks))
        while waiting:
            self._evaluate(*waiting.pop())
        self.baseline.finish()
        self.recorder.copy_unedited_results()

    # The metric.

    @functools.cached_property
    def _prompt_of_source(self) -> dict[int, int]:
        return {source: index for index, source in self.baseline.source_indices.items()}

    def _reference(self, run: Run) -> Tensor | None:
        """Return the log-probabilities that a run is compared with. A source may not line up."""
        index = self._prompt_of_source.get(run.prompt_index, run.prompt_index)
        reference = self.baseline.log_probabilities[index]
        return reference if len(reference) == len(run.prompt.scored_nodes) else None

    def _evaluate(self, runs: Sequence[Run], logits: Tensor) -> Tensor:
        """Compute and record the metric of some runs, and return it with the shape (runs,)."""
        metric = self.work.metric
        assert metric is not None
        predictions = Predictions([run.prompt for run in runs], logits, self.columns)
        incomparable = set()
        if metric.compares:
            references = []
            for run in runs:
                reference = self._reference(run)
                if reference is None:
                    incomparable.add(run.prompt_index)
                    reference = logits.new_zeros(len(run.prompt.scored_nodes), logits.shape[1])
                references.append(reference)
            predictions = predictions._replace(unedited=torch.cat(references))
        values = metric(predictions)
        self.recorder.record_metric(runs, predictions, values)
        for run, value in zip(runs, values.tolist(), strict=True):
            if run.prompt_index in self._prompt_of_source and run.prompt_index not in incomparable:
                self.recorder.outcome.source_values[self._prompt_of_source[run.prompt_index]] = (
                    value
                )
        return values

    # Planning the edited runs.

    def _edits_of(self, condition: int) -> Sequence[SiteEdit]:
        return self.work.conditions[condition - 1].edits if condition else ()

    def _moved_nodes(self, edit: SiteEdit) -> list[list[int]]:
        """List, for each prompt, the nodes whose unedited states an edit would alter."""
        tokens = PlaceTokens(self.baseline, edit.place)
        for index, prompt in enumerate(self.prompts):
            for offset, node in enumerate(prompt.places[edit.place]):
                tokens.add(index, offset, node)
        states = tokens.unedited(edit.point)
        is_moved = (edit.apply(states, tokens) != states).any(dim=-1).tolist()
        moved: list[list[int]] = [[] for _ in self.prompts]
        for index, node in itertools.compress(
            zip(tokens.indices, tokens.nodes, strict=True), is_moved
        ):
            moved[index].append(node)
        return moved

    def _nodes_to_compute(self, prompt: Prompt, moved: tuple[int, ...], first_block: int) -> Nodes:
        """Find the nodes that follow a moved one and that come before one that is read."""
        if not moved:
            return ()
        if not self.strategy.reuses_prefixes:
            return range(len(prompt.tree))
        read = sorted({*prompt.scored_nodes, *itertools.chain(*self._captured_nodes(prompt))})
        if first_block == self.model.sites.depth:  # No attention follows.
            return sorted(set(moved) & set(read))
        ancestors = prompt.tree.ancestors()
        is_needed = ancestors[:, moved].any(axis=1) & ancestors[read].any(axis=0)
        return list(np.flatnonzero(is_needed).tolist())

    def _runs(self, conditions: Sequence[int], first_block: int) -> Iterator[Run]:
        """Yield the runs of these conditions, prompt by prompt.

        A strategy that skips leaves out any run in which no edit moves a state. If a node is not
        moved in the unedited run and follows none that is, then it is not moved in the edited run.
        """
        moved_nodes = functools.cache(self._moved_nodes)
        for index, prompt in enumerate(self.prompts):
            nodes_to_compute = functools.cache(functools.partial(self._nodes_to_compute, prompt))
            for condition in conditions:
                nodes: Nodes = range(len(prompt.tree))
                if self.strategy.skips_blocks:
                    moved = [moved_nodes(edit)[index] for edit in self._edits_of(condition)]
                    nodes = nodes_to_compute(tuple(itertools.chain(*moved)), first_block)
                if nodes:
                    yield Run(index, prompt, condition, nodes)

    def _room_of(self, run: Run) -> int:
        """Count the tokens that a run computes, or the logits that it needs if those take more."""
        if self.columns is not None:
            return len(run.nodes)
        logit_room = 1 + self._vocabulary_size // _LOGITS_PER_TOKEN
        return max(len(run.nodes), logit_room * len(run.prompt.scored_nodes))

    @functools.cached_property
    def _vocabulary_size(self) -> int:
        return self.model.vocabulary_size

    def _edited_batches(self, conditions: Sequence[int], first_block: int) -> Iterator[Batch]:
        planned_runs = self._runs(conditions, first_block)
        for runs in layout.filled(planned_runs, self._room_of, _PLANNED_BATCHES * self.budget):
            if self.strategy.reuses_prefixes:
                yield from layout.changed_tokens(runs, self._room_of, self.budget)
            else:
                yield from layout.plain_sequences(
                    runs, self.strategy, self.budget, share_runs=False
                )

    def run_conditions(self, progress: Progress) -> None:
        conditions_by_block: dict[int, list[int]] = defaultdict(list)
        # The unedited run is made once more if its gradients are wanted.
        for condition in range(0 if self.work.gradients else 1, 1 + len(self.work.conditions)):
            blocks = [edit.point.block for edit in self._edits_of(condition)]
            first_block = min(blocks, default=0) if self.strategy.skips_blocks else 0
            conditions_by_block[first_block].append(condition)

        costs = {}  # A condition costs about as much as the blocks from its first on.
        for first_block, conditions in conditions_by_block.items():
            costs[first_block] = len(conditions) * (self.model.sites.depth + 1 - first_block)
        done = 0
        for first_block, conditions in conditions_by_block.items():
            run_count = 0
            for batch in self._edited_batches(conditions, first_block):
                self._note_width(batch)
                self._run_edited(batch, first_block)
                run_count += len(batch.runs)
                share = run_count / (len(conditions) * len(self.prompts))
                progress((done + share * costs[first_block]) / sum(costs.values()))
            done += costs[first_block]

    # One batch of edited runs.

    def _applications(self, batch: Batch) -> dict[Point, list[_Application]]:
        """Gather the tokens of each edit over a batch's runs, so that it is called only once.

        An edit's *turn* is its rank among its condition's edits at the same point.
        """
        by_turn: dict[tuple[int, SiteEdit], _Application] = {}
        for run, slots in zip(batch.runs, batch.slots, strict=True):
            turns: Counter[Point] = Counter()
            for edit in self._edits_of(run.condition):
                key = (turns[edit.point], edit)
                turns[edit.point] += 1
                if key not in by_turn:
                    by_turn[key] = _Application(edit, [], PlaceTokens(self.baseline, edit.place))
                for offset, node in enumerate(run.prompt.places[edit.place]):
                    if node in slots:
                        by_turn[key].slots.append(slots[node])
                        by_turn[key].tokens.add(run.prompt_index, offset, node)
        applications: dict[Point, list[_Application]] = defaultdict(list)
        for key in sorted(by_turn, key=lambda key: key[0]):
            if by_turn[key].slots:
                applications[by_turn[key].edit.point].append(by_turn[key])
        return applications

    def _unedited_states(self, batch: Batch, point: Point) -> Tensor:
        """Return the unedited states of a batch's slots."""
        rows = np.zeros(batch.ids.size, dtype=int)
        for run, slots in zip(batch.runs, batch.slots, strict=True):
            baseline_rows = self.baseline.rows[run.prompt_index]
            rows[list(slots.values())] = [baseline_rows[node] for node in slots]
        return self.baseline.states[point][rows.tolist()]

    def _row_of(self, batch: Batch, number: int, node: int) -> int:
        """Find a node of a batch's nth run, among the rows that `_followed_by_baseline` gives."""
        if node in batch.slots[number]:
            return batch.slots[number][node]
        return batch.ids.size + self.baseline.rows[batch.runs[number].prompt_index][node]

    def _followed_by_baseline(self, point: Point, states: Tensor) -> Tensor:
        """Append the unedited states, which stand for the nodes that were not recomputed."""
        if not self.strategy.reuses_prefixes:
            return states
        return torch.cat([states, self.baseline.states[point].to(states.device)])

    def _can_trim_last_mlp(self, steps: dict[Point, list[Change]], first_block: int) -> bool:
        sites = self.model.sites
        if not (self.strategy.reuses_prefixes and sites.parts[-1].adds_up):
            return False
        last_mlp = running_order(Point("neurons", sites.depth - 1))
        return first_block < sites.depth and all(running_order(point) < last_mlp for point in steps)

    def _run_edited(self, batch: Batch, first_block: int) -> None:
        steps: dict[Point, list[Change]] = defaultdict(list)
        offsets: dict[tuple[PlaceMeans, int], Tensor] = {}  # by capture and block
        row_of = functools.partial(self._row_of, batch)

        def capture_states(means: PlaceMeans, point: Point, states: Tensor) -> Tensor:
            every_state = self._followed_by_baseline(point, states)
            self.recorder.record_states(means, point.block, every_state)
            if self.work.gradients:
                states, offsets[means, point.block] = means.with_offsets(states)
            return states

        if self.strategy.skips_blocks:
            start = Point("residual", first_block)
            steps[start].append(lambda _: self._unedited_states(batch, start))
        for point, applications in self._applications(batch).items():
            steps[point].append(functools.partial(_apply_edits, applications))
        for capture in self.work.captures:
            means = PlaceMeans(capture, batch.runs, row_of)
            for point in capture.points:
                if point.block >= first_block:
                    steps[point].append(functools.partial(capture_states, means, point))
        if batch.originals is not None:  # A text with several answers is edited in its first copy.
            originals = batch.originals.tolist()
            for changes in steps.values():
                changes.append(lambda states: states[originals])

        with torch.set_grad_enabled(self.work.gradients):
            values = self._evaluate(batch.runs, self._edited_logits(batch, steps, first_block))
            if self.work.gradients:
                self._record_gradients(values, offsets)

    def _edited_logits(
        self, batch: Batch, steps: dict[Point, list[Change]], first_block: int
    ) -> Tensor:
        scored_rows = []
        for number, run in enumerate(batch.runs):
            scored_rows += [self._row_of(batch, number, node) for node in run.prompt.scored_nodes]
        scored_slots = [row for row in scored_rows if row < batch.ids.size]

        def select(states: Tensor) -> Tensor:
            if len(scored_slots) < len(scored_rows):
                states = self._followed_by_baseline(HEAD_INPUT, states)
            return states[scored_rows]

        cache = None
        if batch.continued_prompts is not None:
            rows = [list(self.baseline.rows[index].values()) for index in batch.continued_prompts]
            cache = ContinuingCache(self.baseline.keys_and_values, layout.padded(rows, filler=0))
        with ExitStack() as stack:
            stack.enter_context(self.model.skipping_to(first_block))
            if 0 < len(scored_slots) < batch.ids.size:
                if self._can_trim_last_mlp(steps, first_block):
                    stack.enter_context(self.model.last_mlp_only_at(scored_slots))
            hooks = _composed(steps)
            return self.model.logits(batch, hooks, select, columns=self.columns, cache=cache)

    def _record_gradients(
        self, values: Tensor, offsets: dict[tuple[PlaceMeans, int], Tensor]
    ) -> None:
        if not values.requires_grad:
            raise LayerclaimsError(
                "The metric has no gradient with respect to the captured states. Compute it, and "
                "every edit, with torch operations that can be differentiated."
            )
        # The runs are independent, so the gradient of their sum is each run's own.
        gradients = torch.autograd.grad(
            values.sum(), list(offsets.values()), allow_unused=True, materialize_grads=True
        )
        for (means, block), gradient in zip(offsets, gradients, strict=True):
            self.recorder.record_gradients(means, block, gradient)
