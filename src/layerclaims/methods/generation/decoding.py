"""Write the replies of one batch, a token at a time. `batching` shows how a batch is laid out.

A *run* is one prompt under one condition, with its reply so far. A *node* is the position of a
token in a run, counted from the start of the prompt and on through the reply. A *slot* is the index
of a token in one forward pass, once the batch is flattened to the shape (tokens, width).
"""

import functools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from layerclaims.errors import LayerclaimsError
from layerclaims.methods.generation.batching import Batch
from layerclaims.methods.generation.runs import Decoding, ReplyRun
from layerclaims.models.execution import Progress
from layerclaims.models.hooked_model import Changes, HookedModel, composed
from layerclaims.models.hooks import Change
from layerclaims.models.prompts import Prompt
from layerclaims.models.recording import witness_tokens
from layerclaims.models.strategies import Strategy
from layerclaims.models.work import Point, SiteEdit
from layerclaims.stats.arrays import Array


class _Stretch(NamedTuple):
    """Consecutive nodes of one run, and the row of the flattened batch that holds the first."""

    run: ReplyRun
    nodes: range
    first_slot: int


@dataclass
class _EditedSlots:
    """The tokens of one forward pass that one edit changes. It is their `EditedTokens`."""

    slots: list[int] = field(default_factory=list)
    prompts: list[Prompt] = field(default_factory=list)
    nodes: list[int] = field(default_factory=list)

    def unedited(self, point: Point) -> Tensor:
        raise NotImplementedError("An edited reply has no unedited run with the same tokens.")

    def in_source(self, point: Point) -> Tensor:
        raise NotImplementedError("A reply has no source.")

    def edit(self, edit: SiteEdit, states: Tensor) -> Tensor:
        """Return a copy of all the pass's states, with the edit applied to these tokens."""
        edited = states.clone()
        edited[self.slots] = edit.apply(states[self.slots], self)
        return edited


def _changes(stretches: Iterable[_Stretch]) -> Changes:
    """Gather the edits of one forward pass. Those of one condition apply in their own order."""
    targets: dict[tuple[int, SiteEdit], _EditedSlots] = {}
    for run, nodes, first_slot in stretches:
        for order, edit in enumerate(run.condition.edits):
            for slot, node in enumerate(nodes, first_slot):
                if run.prompt.covers(edit.place, node):
                    target = targets.setdefault((order, edit), _EditedSlots())
                    target.slots.append(slot)
                    target.prompts.append(run.prompt)
                    target.nodes.append(node)
    steps: dict[Point, list[Change]] = {}
    for order, edit in sorted(targets, key=lambda order_and_edit: order_and_edit[0]):
        steps.setdefault(edit.point, []).append(functools.partial(targets[order, edit].edit, edit))
    return composed(steps)


def _within_top_p(scores: Tensor, top_p: float) -> Tensor:
    """Rule out all but the most probable tokens whose probabilities add up to `top_p`."""
    probabilities, order = scores.softmax(dim=-1).sort(dim=-1, descending=True)
    is_beyond = probabilities.cumsum(dim=-1) - probabilities >= top_p
    return scores.masked_fill(is_beyond.scatter(1, order, is_beyond), -torch.inf)


class _CachedSteps:
    """Run a batch's prefixes, and then give the logits of each step in turn.

    `has_our_mask` says whether the model is given the attention mask that keeps the lanes of a
    sequence apart. If not, each sequence has one lane, and the mask only hides the padding.
    """

    def __init__(self, model: HookedModel, batch: Batch, *, has_our_mask: bool) -> None:
        self._model = model
        self._batch = batch
        self._has_our_mask = has_our_mask
        # A cache that knows of a sliding window would drop tokens that other lanes have added.
        self._cache = DynamicCache(config=None if has_our_mask else model.network.config)
        lengths = np.array([len(lanes[0].prompt_ids) - 1 for lanes in batch])
        # The prefixes are padded on the left. This has the shape (sequences, longest prefix).
        self._is_prefix = np.arange(lengths.max())[::-1] < lengths[:, None]
        self._prefix_lengths = lengths
        if lengths.any():
            self._run_prefixes()

    def _logits(
        self, ids: Array, positions: Array, mask: Tensor, changes: Changes, rows: Any
    ) -> Tensor:
        """Make one forward pass, and return the logits of some rows of the flattened batch."""
        device = self._model.network.device
        inputs = {
            "input_ids": torch.from_numpy(ids).to(device),
            "position_ids": torch.from_numpy(positions).to(device),
            "attention_mask": mask.to(device),
            self._model.cache_argument: self._cache,
            "use_cache": True,
        }
        with self._model.changing(changes):
            return self._model.logits_of(inputs, lambda states: states[rows])

    def _run_prefixes(self) -> None:
        width = self._is_prefix.shape[1]
        ids = np.zeros(self._is_prefix.shape, np.int64)
        stretches = []
        for row, (first_run, *_) in enumerate(self._batch):
            prefix = first_run.prompt_ids[:-1]
            ids[row, self._is_prefix[row]] = prefix
            first_slot = (row + 1) * width - len(prefix)
            stretches.append(_Stretch(first_run, range(len(prefix)), first_slot))
        positions = np.maximum(self._is_prefix.cumsum(axis=1) - 1, 0)
        mask = torch.from_numpy(self._is_prefix).long()
        self._logits(ids, positions, mask, _changes(stretches), rows=[0])  # No logits are needed.

    def _mask(self, step: int) -> Tensor:
        """Let each token see its prefix, and its own lane at every step so far."""
        sequences, lanes = len(self._batch), len(self._batch[0])
        if not self._has_our_mask:
            is_visible = np.hstack([self._is_prefix, np.ones((sequences, step + 1), bool)])
            return torch.from_numpy(is_visible).long()
        sees_prefix = np.repeat(self._is_prefix[:, None], lanes, axis=1)
        sees_own_lane = np.tile(np.eye(lanes, dtype=bool), (sequences, 1, step + 1))
        return self._model.mask_of(np.concatenate([sees_prefix, sees_own_lane], axis=2))

    def logits(self, step: int) -> Tensor:
        """Feed each lane its latest token. Return the logits of the runs that are not finished."""
        runs = [run for lanes in self._batch for run in lanes]
        latest_tokens = [(run.reply or run.prompt_ids)[-1] for run in runs]
        ids = np.reshape(latest_tokens, (len(self._batch), -1))
        positions = np.repeat(self._prefix_lengths[:, None] + step, ids.shape[1], axis=1)
        stretches = []
        for slot, (run, node) in enumerate(zip(runs, positions.flat, strict=True)):
            if not run.is_finished:
                stretches.append(_Stretch(run, range(node, node + 1), slot))
        slots = [stretch.first_slot for stretch in stretches]
        return self._logits(ids, positions, self._mask(step), _changes(stretches), slots)


class Decoder:
    """Generate from one model with one way of choosing tokens.

    Parameters
    ----------
    stop_tokens : The tokens that end any reply. A prompt's own `end_of_turn` does so too.
    """

    def __init__(
        self, model: HookedModel, decoding: Decoding, stop_tokens: Collection[int]
    ) -> None:
        self._model = model
        self._decoding = decoding
        self._stop_tokens = stop_tokens
        self._witness_tokens = witness_tokens(model.vocabulary_size)

    def plain_logits(self, run: ReplyRun, reply: Sequence[int]) -> Tensor:
        """Return the logits that follow some of a reply, as (1, vocabulary), from one whole pass.

        This uses no cache, no padding and no mask of our own, so it defines the right result.
        """
        ids = torch.tensor([[*run.prompt_ids, *reply]], device=self._model.network.device)
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False}
        with self._model.changing(_changes([_Stretch(run, range(ids.shape[1]), 0)])):
            return self._model.logits_of(inputs, lambda states: states[-1:])

    def witnesses(self, logits: Tensor) -> Array:
        """Pick the few logits by which a fast strategy is checked, as (runs, witnesses)."""
        return np.asarray(logits[:, self._witness_tokens].cpu().numpy())

    def _gumbel_noise(self, runs: Sequence[ReplyRun], step: int, like: Tensor) -> Tensor:
        """Draw noise of the shape (runs, vocabulary), with the dtype and the device of `like`.

        The runs of one row of the user's table get the same noise, whatever their conditions.
        """
        by_stream = {}
        for stream in {run.prompt.random_stream for run in runs}:
            rng = np.random.default_rng([self._decoding.seed, stream, step])
            by_stream[stream] = like.new_tensor(rng.gumbel(size=like.shape[1]))
        return torch.stack([by_stream[run.prompt.random_stream] for run in runs])

    def _extend(self, runs: Sequence[ReplyRun], logits: Tensor, step: int) -> None:
        """Choose the next token of each run from its logits, of the shape (runs, vocabulary).

        Taking the highest of the logits plus Gumbel noise samples from their softmax. With the same
        noise, two conditions choose the same token unless an edit has moved the logits enough.
        """
        decoding = self._decoding
        scores = logits
        if decoding.temperature:
            scores = logits / decoding.temperature
            if decoding.top_p < 1:
                scores = _within_top_p(scores, decoding.top_p)
            scores = scores + self._gumbel_noise(runs, step, scores)
        best_scores, tokens = scores.max(dim=-1)
        choices = zip(tokens.tolist(), best_scores.isfinite().tolist(), strict=True)
        for run, (token, is_finite), witnesses in zip(
            runs, choices, self.witnesses(logits), strict=True
        ):
            if not is_finite:
                raise LayerclaimsError(
                    f"{run.prompt.name} has logits that are not finite under {run.condition.name}. "
                    "Make the edit smaller, or use float32."
                )
            run.reply.append(token)
            run.witnesses = witnesses
            run.is_finished = token in self._stop_tokens or token == run.prompt.end_of_turn

    def write(self, batch: Batch, strategy: Strategy, progress: Progress) -> None:
        """Fill in the `reply` of every run of a batch."""
        cached_steps = None
        if strategy.batches:
            cached_steps = _CachedSteps(self._model, batch, has_our_mask=strategy.reuses_prefixes)
        runs = [run for lanes in batch for run in lanes]
        for step in range(self._decoding.max_new_tokens):
            if cached_steps is None:
                logits = torch.cat([self.plain_logits(run, run.reply) for run in runs])
            else:
                logits = cached_steps.logits(step)
            self._extend(runs, logits, step)
            progress((step + 1) / self._decoding.max_new_tokens)
            runs = [run for run in runs if not run.is_finished]
            if not runs:
                return
