"""Choosing, at run time, the fastest pass that agrees with the plain one on this model."""

import operator
from dataclasses import replace
from typing import Protocol

import torch
from torch import Tensor

from layerclaims.errors import LayerclaimsError
from layerclaims.models import devices
from layerclaims.models.batching import Batch, by_length, tree_of
from layerclaims.models.network import TOO_LARGE, Network
from layerclaims.models.passes import Pass
from layerclaims.models.tuning import Tuning

# The greatest relative error of a vector. Half precision cannot agree better than it rounds.
TOLERANCES = {torch.float32: 5e-5, torch.float16: 5e-3, torch.bfloat16: 4e-2}
# Depth amplifies its rounding too, so it is compared only this far. A wrong mask shows by then.
HALF_PRECISION_LAYERS = 4
_SHORT = 48  # tokens, within which only a model that says so changes its rules


def relative_error(found: Tensor, expected: Tensor) -> float:
    return float(((found - expected).norm(dim=-1) / expected.norm(dim=-1).clamp_min(1e-30)).max())


def _finite(states: Tensor) -> Tensor:
    if not states.sum(dim=-1).isfinite().all():
        raise LayerclaimsError(
            "The model's states are not finite. float16 overflows at 65,504: "
            "use --dtype float32 or bfloat16, and check the weights."
        )
    return states


class Engine(Protocol):
    """A loaded model's passes. The last candidate runs each text alone."""

    device: torch.device
    dtype: torch.dtype
    layers: list[int]  # those that a pass gives

    @property
    def network(self) -> Network | None: ...

    def candidates(self, *, targets: bool) -> list[Pass]: ...

    def padded(self, batch: Batch) -> Tensor: ...

    def alone(self, batch: Batch) -> Tensor: ...


class Runner:
    """Runs batches, giving up padding, and then a pass, for good once it fails or disagrees."""

    def __init__(self, engine: Engine, tuning: Tuning, texts: Batch, *, targets: bool) -> None:
        """`texts` are all those of the job."""
        self.engine, self.tuning = engine, tuning
        self.passes, self.pads = engine.candidates(targets=targets), True
        self._ends = [end(texts, key=lambda each: len(each.ids)) for end in (min, max)]
        self._largest: int | None = None
        self._trusted: set[tuple[Pass, bool, bool]] = set()
        self._trusted_tree: tuple[int, ...] = (0, 0, 0)  # its depth, nodes and texts
        self._spanned = False

    @property
    def chosen(self) -> str:
        return self.passes[0].__name__

    @torch.inference_mode()
    def __call__(self, batch: Batch) -> Tensor:
        with self.tuning.kernel():
            while True:
                try:
                    if (states := self._checked(batch)) is not None:
                        return _finite(states)
                except LayerclaimsError:
                    raise
                except Exception as error:  # architectures refuse a mask or a hook in many ways
                    if self.chosen == "alone":
                        raise LayerclaimsError(
                            f"The model fails on one of the texts ({error!s:.200}). Check that the "
                            "tokenizer is its own, or set a lower max_tokens."
                        ) from error
                    del self.passes[0]

    def _checked(self, batch: Batch) -> Tensor | None:
        """The states; or None, having given up whatever made them doubtful."""
        if self.chosen != "alone" and self.pads and not self._spanned and self._may_switch():
            self._spanned = True
            self.pads = self._padding_is_harmless()
        if self.chosen == "tree" and not self.pads:
            del self.passes[0]
        states = self._run(self.passes[0], batch)
        if self.chosen == "alone" or self._agrees(batch, states):
            return states
        del self.passes[0]
        return None

    def _may_switch(self) -> bool:
        """Whether lengths must be tried. A tree of short texts is checked well enough without."""
        shortest, longest = (len(each.ids) for each in self._ends)
        if self.chosen != "tree":
            return shortest < longest
        rope = str(
            getattr(self.engine.network and self.engine.network.config, "rope_parameters", "")
        )
        return longest > _SHORT or "longrope" in rope or "dynamic" in rope

    def _padding_is_harmless(self) -> bool:
        """Whether the shortest text keeps its states beside the longest.

        It does not if the model mixes in the padding, or changes its rules with a batch's length
        as LongRoPE does.
        """
        shortest, longest = self._ends
        if self.chosen == "tree":
            shortest = replace(shortest, ids=shortest.prefix)
        try:
            beside = self.engine.padded([shortest, longest])[:1]
        except LayerclaimsError:
            raise
        except Exception:
            return False
        return self._close(beside, self.engine.alone([shortest]))

    def _pieces(self, batch: Batch) -> list[Batch]:
        groups = [batch]
        if self.chosen != "tree":
            groups = by_length(batch, self.tuning.budget, pads=self.pads)
        size = self._largest or len(batch)
        return [
            group[start : start + size] for group in groups for start in range(0, len(group), size)
        ]

    def _run(self, candidate: Pass, batch: Batch) -> Tensor:
        """Run a batch in pieces that fit, halving them when the device's memory runs out."""
        while True:
            pieces = self._pieces(batch)
            try:
                found = [candidate(piece) for piece in pieces]
                break
            except Exception as error:
                if not devices.is_out_of_memory(error):
                    raise
                self._largest = max(map(len, pieces)) // 2
                if not self._largest:
                    raise LayerclaimsError(TOO_LARGE) from error
            devices.release()
        order = [each.key for piece in pieces for each in piece]
        if len(found) == 1 and order == [each.key for each in batch]:
            return found[0]
        place = {key: row for row, key in enumerate(order)}
        return torch.cat(found)[[place[each.key] for each in batch]]

    def _close(self, found: Tensor, expected: Tensor) -> bool:
        if found.shape != _finite(expected).shape:
            return False
        early = sum(layer < HALF_PRECISION_LAYERS for layer in self.engine.layers)
        depth = None if self.engine.dtype == torch.float32 else early or 1
        return (
            relative_error(found[:, :, :depth], expected[:, :, :depth])
            < TOLERANCES[self.engine.dtype]
        )

    def _agrees(self, batch: Batch, states: Tensor) -> bool:
        rows = range(len(batch))
        if self.chosen == "tree":
            # A tree is checked if it is deeper or larger than any before, at the stimuli that
            # ALiBi, a window or a recurrence would disturb most: the deepest and the farthest.
            deepest = max(rows, key=lambda row: len(batch[row].prefix))
            size = len(batch[deepest].prefix), len(tree_of(batch)[0]), len(batch)
            if all(map(operator.le, size, self._trusted_tree)):
                return True
            self._trusted_tree = tuple(map(max, size, self._trusted_tree))
            probes = sorted({deepest, len(batch) // 2, rows[-1]})
            # One token past the target is enough to expose a model that looks ahead.
            texts = [batch[row] for row in probes]
            texts = [replace(each, ids=each.ids[: len(each.prefix) + 1]) for each in texts]
            return self._close(states[probes], self._run(self.engine.padded, texts))
        # A pass is checked once on one text, once on several, and once with padding.
        lengths = {len(each.ids) for each in batch}
        case = (self.passes[0], len(batch) > 1, self.pads and len(lengths) > 1)
        if case in self._trusted:
            return True
        self._trusted.add(case)
        shortest = min(rows, key=lambda row: len(batch[row].ids))
        # The last text would suffer most from a capacity that the batch shares.
        probes = sorted({shortest, rows[-1]})
        return self._close(
            states[probes], self._run(self.engine.alone, [batch[row] for row in probes])
        )
