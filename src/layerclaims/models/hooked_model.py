"""One forward pass of a published model over a batch, with hooks and without needless work.

The model's own `forward` does all the arithmetic. This module only builds its inputs, attaches
hooks, and passes over the parts whose results nobody reads.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import DynamicCache
from transformers.activations import NewGELUActivation

from layerclaims.models.block_parts import first_output
from layerclaims.models.hooks import Change, Location, hooked, with_first_output
from layerclaims.models.layout import PADDING, Batch
from layerclaims.models.network import Network, first_input, replaced_forward
from layerclaims.models.precision import HALF_PRECISION, Float32Arithmetic
from layerclaims.models.sites import Sites, running_order
from layerclaims.models.work import ATTENTION_PATTERN, HIDDEN_STATE, Point
from layerclaims.stats.arrays import Array

Changes = Mapping[Point, Change]
KeysAndValues = dict[int, tuple[Tensor, Tensor]]  # by block, each (sequences, heads, tokens, width)

_WINDOW_SETTINGS = ("sliding_window", "attention_chunk_size", "window_size")
_EMBEDDING_SAMPLE = 4096  # tokens, from which the spread of all embeddings is estimated


def _in_turn(changes: Sequence[Change], states: Tensor) -> Tensor:
    for change in changes:
        states = change(states)
    return states


def composed(steps: Mapping[Point, Sequence[Change]]) -> Changes:
    """Join each point's changes into one, which applies them in order."""
    return {point: functools.partial(_in_turn, changes) for point, changes in steps.items()}


class _NothingMoreIsNeeded(Exception):
    """Raised by a hook, to end a forward pass early."""


class RecordingCache(DynamicCache):  # type: ignore[misc]
    """Keep the keys and values of one forward pass."""

    def __init__(self) -> None:
        super().__init__()
        self.recorded: KeysAndValues = {}

    def update(self, keys: Tensor, values: Tensor, block: int, *_: Any, **__: Any) -> Any:
        self.recorded[block] = keys, values
        return keys, values


class ContinuingCache(DynamicCache):  # type: ignore[misc]
    """Put stored keys and values before those of each sequence, and keep nothing.

    `stored` has the shape (tokens, heads, width) for each block. `rows`, of shape (sequences,
    stored tokens), picks those that go before each sequence.
    """

    def __init__(self, stored: KeysAndValues, rows: Array) -> None:
        super().__init__()
        self._stored = stored
        self._rows = torch.from_numpy(rows)

    def update(self, keys: Tensor, values: Tensor, block: int, *_: Any, **__: Any) -> Any:
        rows = self._rows.to(keys.device)
        stored_keys, stored_values = self._stored[block]
        return (
            torch.cat([stored_keys[rows].transpose(1, 2), keys], dim=2),
            torch.cat([stored_values[rows].transpose(1, 2), values], dim=2),
        )


class HookedModel:
    """A loaded network with its sites, and the `model` around it if that may have a head."""

    def __init__(self, network: Network, name: str, model: Any = None) -> None:
        self.model = model
        self.network = network
        self.sites = Sites(self.network, name)
        self.checked_sites: set[str | None] = set()  # None stands for the logits
        # The self-check finds out whether any other order of arithmetic would move its logits.
        self.amplifies_rounding = False

    @property
    def head(self) -> Any:
        """The linear layer that gives the logits, or None."""
        return None if self.model is None else self.model.get_output_embeddings()

    @functools.cached_property
    def vocabulary_size(self) -> int:
        return int(self.network.config.vocab_size)

    def accepts_our_mask(self, longest: int) -> bool:
        """Tell whether sequences of up to this length may be tried with a mask of our own.

        Flash attention would read such a mask as indices, and so crash the process on CUDA. A
        sliding window is part of the model's own mask, and would be lost.
        """
        if self.network.config._attn_implementation not in ("sdpa", "eager"):
            return False
        windows = [getattr(self.network.config, name, None) for name in _WINDOW_SETTINGS]
        return not any(type(window) is int and 0 < window < longest for window in windows)

    @property
    def can_pick_tokens(self) -> bool:
        """Whether the head is a plain matrix in memory, so that a few of its rows can be used."""
        return type(self.head) is nn.Linear and not self.head.weight.is_meta

    @functools.cached_property
    def cache_argument(self) -> str:
        """The argument of `forward` that takes keys and values, which transformers has renamed."""
        is_renamed = "cache" in inspect.signature(self.model.forward).parameters
        return "cache" if is_renamed else "past_key_values"

    def mask_of(self, visible: Array) -> Tensor:
        """Turn booleans of shape (sequences, queries, keys) into an attention mask of our own."""
        is_hidden = torch.from_numpy(~visible[:, None]).to(self.network.device)
        mask = torch.zeros_like(is_hidden, dtype=self.network.dtype)
        return mask.masked_fill_(is_hidden, torch.finfo(mask.dtype).min)

    def _inputs(self, batch: Batch, cache: DynamicCache | None = None) -> dict[str, Any]:
        """Turn a batch into the keyword arguments of the model's `forward`."""
        device, config = self.network.device, self.network.config
        is_token = batch.ids != PADDING
        pad_token = max(getattr(config, "pad_token_id", None) or 0, 0)
        ids = torch.from_numpy(np.where(is_token, batch.ids, pad_token))
        inputs: dict[str, Any] = {"input_ids": ids.to(device)}
        if batch.visible is None:
            inputs["attention_mask"] = torch.from_numpy(is_token).to(device, torch.long)
        else:
            inputs["attention_mask"] = self.mask_of(batch.visible)
            inputs["position_ids"] = torch.from_numpy(np.asarray(batch.positions)).to(device)
        if cache is not None:
            inputs[self.cache_argument] = cache
        elif hasattr(config, "use_cache"):
            inputs["use_cache"] = False
        return inputs

    @functools.cached_property
    def _slow_activations(self) -> list[nn.Module]:
        """The modules that spell out GELU in eight steps, as GPT-2's do, where torch takes one."""
        modules = self.network.model.modules()
        return [module for module in modules if type(module) is NewGELUActivation]

    @functools.cached_property
    def _embedding_spread(self) -> float:
        """The standard deviation of the entries of the token embeddings."""
        step = max(self.vocabulary_size // _EMBEDDING_SAMPLE, 1)
        ids = torch.arange(0, self.vocabulary_size, step, device=self.network.device)
        return float(self.model.get_input_embeddings()(ids).float().std())

    def _add_noise(self, batch: Batch, spread: float, embeddings: Tensor) -> Tensor:
        """Add each prompt's noise, in units of `spread`, to embeddings of shape (slots, width)."""
        noisy = embeddings.clone()
        for run, slots in zip(batch.runs, batch.slots, strict=True):
            noise = run.prompt.noise
            if noise is None:
                continue
            rng = np.random.default_rng(noise.seed)
            vectors = rng.standard_normal((len(noise.nodes), embeddings.shape[1]))
            vectors *= noise.level * spread
            for node, vector in zip(noise.nodes, vectors, strict=True):
                if node in slots:
                    noisy[slots[node]] += torch.from_numpy(vector).float().to(noisy)
        return noisy if batch.originals is None else noisy[batch.originals.tolist()]

    @contextmanager
    def _prepared(self, batch: Batch, changes: Changes) -> Iterator[None]:
        """Attach all that one pass over a batch needs."""
        with ExitStack() as stack:
            if batch.visible is not None:  # Any other layout must round just as a plain pass does.
                for module in self._slow_activations:
                    stack.enter_context(replaced_forward(module, nn.GELU("tanh")))
            if any(run.prompt.noise for run in batch.runs):
                embeddings = Location(self.model.get_input_embeddings(), "output")
                add_noise = functools.partial(self._add_noise, batch, self._embedding_spread)
                stack.enter_context(hooked(embeddings, add_noise))
            stack.enter_context(self.changing(changes))
            yield

    @contextmanager
    def changing(self, changes: Changes) -> Iterator[None]:
        """Pass some points' states through their changes, in the one pass within the context."""
        with ExitStack() as stack:
            for point in sorted(changes, key=running_order):
                stack.enter_context(self.sites.hooked(point, changes[point]))
            yield

    @contextmanager
    def skipping_to(self, first_block: int) -> Iterator[None]:
        """Let the blocks before this one pass on their input untouched."""

        def pass_on(usual_output: Any, *args: Any, **kwargs: Any) -> Any:
            return with_first_output(usual_output, first_input(args, kwargs))

        with ExitStack() as stack:
            for number, block in enumerate(self.network.blocks[:first_block]):
                forward = functools.partial(pass_on, self.sites.parts[number].returned)
                stack.enter_context(replaced_forward(block, forward))
            yield

    @contextmanager
    def last_mlp_only_at(self, slots: Sequence[int]) -> Iterator[None]:
        """Run the last block's MLP only at the slots that are read, since no attention follows."""
        mlp = self.sites.parts[-1].mlp[0]
        forward = mlp.forward

        def at_slots(states: Tensor, *others: Any) -> Any:
            by_token = states.reshape(-1, states.shape[-1])
            output = None if others else forward(by_token[list(slots)][None])
            if not isinstance(output, Tensor):  # This MLP takes or gives more than states.
                return forward(states, *others)
            everywhere = output.new_zeros(len(by_token), output.shape[-1])
            everywhere[list(slots)] = output[0]
            return everywhere.view(*states.shape[:-1], -1)

        with replaced_forward(mlp, at_slots):
            yield

    def logits(
        self,
        batch: Batch,
        changes: Changes,
        select: Callable[[Tensor], Tensor],
        *,
        columns: Array | None = None,
        cache: DynamicCache | None = None,
    ) -> Tensor:
        """Run the model with its head, and return float32 logits of shape (selected, columns).

        `select` picks the states that the head is given, from those of shape (slots, width).
        `columns` are the tokens whose logits are wanted, if those are not all.
        """
        with self._prepared(batch, changes):
            return self.logits_of(self._inputs(batch, cache), select, columns)

    def logits_of(
        self,
        inputs: Mapping[str, Any],
        select: Callable[[Tensor], Tensor],
        columns: Array | None = None,
    ) -> Tensor:
        """Do what `logits` does, given the keyword arguments of the model's `forward`."""
        head = self.head
        slot_count = inputs["input_ids"].numel()
        with ExitStack() as stack:
            needs_widening = self.network.dtype in HALF_PRECISION

            def in_float32(states: Tensor) -> Tensor:
                nonlocal needs_widening
                if needs_widening:
                    stack.enter_context(Float32Arithmetic())
                    needs_widening = False
                return states.float()

            def after_last_block(_: nn.Module, args: Any, output: Any) -> Any:
                return with_first_output(output, in_float32(first_output(output)))

            def before_head(_: nn.Module, args: Sequence[Tensor]) -> Tensor:
                return select(in_float32(args[0]).reshape(slot_count, -1))[None]

            def head_at_columns(states: Tensor) -> Tensor:
                rows = np.asarray(columns).tolist()
                bias = None if head.bias is None else head.bias[rows]
                return nn.functional.linear(states.to(head.weight.device), head.weight[rows], bias)

            if needs_widening and self.network.has_block_list:
                stack.enter_context(self.network.blocks[-1].register_forward_hook(after_last_block))
            stack.enter_context(head.register_forward_pre_hook(before_head))
            if columns is not None:
                stack.enter_context(replaced_forward(head, head_at_columns))
            logits: Tensor = self.model(**inputs).logits[0]
        return logits.float()

    def show_states(self, batch: Batch, observers: Changes, *, stop_early: bool) -> None:
        """Run the network without its head, and show each observer the states of its point.

        With `stop_early`, hidden states are taken from hooks, and the pass ends at the last hook.
        Otherwise they are those that transformers returns.
        """
        hooks: dict[Point, Change] = {}
        returned_layers: dict[int, Change] = {}
        for point, observer in observers.items():
            if point.site != HIDDEN_STATE:
                hooks[point] = observer
            elif stop_early and point.block < self.network.depth:
                hooks[Point("residual", point.block)] = observer
            else:
                returned_layers[point.block] = observer
        if stop_early and not returned_layers:
            last_point = max(hooks, key=running_order)
            hooks[last_point] = functools.partial(_observe_and_stop, hooks[last_point])

        forward = functools.partial(self.network.call, self._inputs(batch))
        layers: Mapping[int, Tensor] = {}
        with self._prepared(batch, hooks), suppress(_NothingMoreIsNeeded):
            if not returned_layers:
                forward()
            elif stop_early:
                layers = {self.network.depth: forward().last_hidden_state}
            else:
                layers = dict(enumerate(self.network.layers_of(forward)[1]))
        for layer, observer in returned_layers.items():
            observer(layers[layer].reshape(batch.ids.size, layers[layer].shape[-1]))

    def attention_patterns(self, batch: Batch) -> Sequence[Tensor]:
        """Return each block's attention, of shape (sequences, heads, queries, keys)."""
        model = self.network.model
        implementation = model.config._attn_implementation
        model.set_attn_implementation("eager")  # The others never form the pattern.
        try:
            output = self.network.call(self._inputs(batch), output_attentions=True)
        finally:
            model.set_attn_implementation(implementation)
        patterns: Sequence[Tensor] = getattr(output, "attentions", None) or ()
        sequences, length = batch.ids.shape
        expected_shape = (sequences, self.sites.head_count("heads"), length, length)
        shapes = [getattr(pattern, "shape", None) for pattern in patterns]
        if shapes != [expected_shape] * self.network.depth:
            raise self.sites.refusal(ATTENTION_PATTERN, "some block gives none for each head")
        return patterns


def _observe_and_stop(observer: Change, states: Tensor) -> Tensor:
    observer(states)
    raise _NothingMoreIsNeeded
