"""Choosing, at run time, the fastest pass that agrees with the plain one on this model."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from layerclaims.errors import LayerclaimsError
from layerclaims.extraction import kernels, passes
from layerclaims.extraction.batching import Batch, by_length
from layerclaims.extraction.passes import Pass

# The greatest relative error of a vector. Half precision cannot agree better than it rounds.
TOLERANCES = {torch.float32: 5e-5, torch.float16: 5e-3, torch.bfloat16: 4e-2}
# Depth amplifies its rounding too, so it is compared only this far. A wrong mask shows by then.
HALF_PRECISION_LAYERS = 4


def relative_error(found: Tensor, expected: Tensor) -> float:
    return float(((found - expected).norm(dim=-1) / expected.norm(dim=-1).clamp_min(1e-30)).max())


def _finite(states: Tensor) -> Tensor:
    if not states.sum(dim=-1).isfinite().all():
        raise LayerclaimsError(
            "The model's states are not finite. float16 overflows at 65,504: "
            "use --dtype float32 or bfloat16, and check the weights."
        )
    return states


class Runner:
    """Runs batches, dropping a pass for good once it fails or disagrees."""

    def __init__(self, model: Any, device: torch.device, *, budget: int, targets: bool) -> None:
        self.model, self.device, self.budget = model, device, budget
        self.passes: list[Pass] = [passes.streaming, passes.padded, passes.alone]
        if targets:
            self.passes.insert(0, passes.tree)
        self._largest: int | None = None
        self._trusted: set[tuple[Pass, bool]] = set()

    @torch.inference_mode()
    def __call__(self, batch: Batch) -> Tensor:
        with kernels.tuned(self.device, self.model.dtype):
            return self._first_that_agrees(batch)

    def _first_that_agrees(self, batch: Batch) -> Tensor:
        while True:
            candidate = self.passes[0]
            try:
                states = self._run(candidate, batch)
            except LayerclaimsError:
                raise
            except Exception as error:  # architectures refuse a mask or a hook in many ways
                if candidate is passes.alone:
                    raise LayerclaimsError(
                        f"The model does not give hidden states for token ids ({error!s:.200}). "
                        "Use a text encoder or decoder, or import its states."
                    ) from error
            else:
                if candidate is passes.alone or self._agrees(candidate, batch, states):
                    return _finite(states)
            del self.passes[0]

    def _run(self, candidate: Pass, batch: Batch) -> Tensor:
        """Run a batch in pieces that fit, halving them when the device's memory runs out."""
        while True:
            size = self._largest or len(batch)
            groups = [batch] if candidate is passes.tree else by_length(batch, self.budget)
            pieces = [g[start : start + size] for g in groups for start in range(0, len(g), size)]
            try:
                found = [candidate(self.model, piece, self.device) for piece in pieces]
                break
            except torch.OutOfMemoryError as error:
                self._largest = max(map(len, pieces)) // 2
                if not self._largest:
                    raise LayerclaimsError(
                        "One text does not fit in the device's memory. "
                        "Use --dtype bfloat16, or a lower --max-memory to offload more weights."
                    ) from error
            torch.cuda.empty_cache()
        order = [each.key for piece in pieces for each in piece]
        if len(found) == 1 and order == [each.key for each in batch]:
            return found[0]
        place = {key: row for row, key in enumerate(order)}
        return torch.cat(found)[[place[each.key] for each in batch]]

    def _agrees(self, candidate: Pass, batch: Batch, states: Tensor) -> bool:
        rows = range(len(batch))
        if candidate is passes.tree:
            # Every tree is checked, at the stimuli that ALiBi, a sliding window or a recurrence
            # would disturb most: the deepest, and those far from the root.
            deepest = max(rows, key=lambda row: len(batch[row].prefix))
            probes, reference = sorted({deepest, len(batch) // 2, rows[-1]}), passes.padded
            # One token past the target is enough to expose a model that looks ahead.
            texts = [batch[row] for row in probes]
            texts = [replace(each, ids=each.ids[: len(each.prefix) + 1]) for each in texts]
        else:
            # Batching is checked once without padding and once with it.
            case = (candidate, len({len(each.ids) for each in batch}) > 1)
            if case in self._trusted:
                return True
            self._trusted.add(case)
            probes, reference = [min(rows, key=lambda row: len(batch[row].ids))], passes.alone
            texts = [batch[row] for row in probes]
        expected = _finite(reference(self.model, texts, self.device))
        if expected.shape[1:] != states.shape[1:]:
            return False
        depth = None if self.model.dtype == torch.float32 else HALF_PRECISION_LAYERS
        error = relative_error(states[probes, :, :depth], expected[:, :, :depth])
        return error < TOLERANCES[self.model.dtype]
