"""Compute in float32 with the weights of a model that is held in half precision.

Logits near 100 come in steps of 0.5 in bfloat16, which is more than most effects. So the final norm
and the head always run in float32. The whole model can run so too, one weight matrix at a time,
which gives a reference without a second copy of the model.

Some models, such as the small Pythias, amplify even float32's rounding to 1e-3 of a logit.
`rounding_conditions` measures that.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from layerclaims.models.work import Condition, EditedTokens, Point, SiteEdit

HALF_PRECISION = (torch.float16, torch.bfloat16)
_MOST_WEIGHTS = 2**26  # This many weights are converted at once, which takes 256 MB.


def _is_half(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype in HALF_PRECISION


def _is_float32(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.float32


def _widened(value: Any) -> Any:
    return value.float() if _is_half(value) else value


def _linear_in_parts(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Apply a large half-precision matrix, such as a head, without converting all of it at once."""
    step = max(_MOST_WEIGHTS // weight.shape[1], 1)
    parts = []
    for start in range(0, len(weight), step):
        part_bias = None if bias is None else _widened(bias[start : start + step])
        parts.append(functional.linear(states, weight[start : start + step].float(), part_bias))
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)


class Float32Arithmetic(TorchFunctionMode):
    """Widen embeddings, the inputs of linear layers, and whatever else meets a float32 tensor."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.embedding:
            return _widened(func(*args, **kwargs))
        if func is functional.linear and not kwargs and _is_half(args[1]):
            return _linear_in_parts(_widened(args[0]), *args[1:])
        # An operation that writes into its first argument must be given that very tensor.
        name = getattr(func, "__name__", "")
        is_in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        writes_half = is_in_place and bool(args) and _is_half(args[0])
        if any(map(_is_float32, (*args, *kwargs.values()))) and not writes_half:
            args = [_widened(value) for value in args]
            kwargs = {key: _widened(value) for key, value in kwargs.items()}
        return func(*args, **kwargs)


def rounding_conditions(place: int) -> list[Condition]:
    """Make conditions that move each embedding by about its last bit, in three random ways.

    They change nothing but how the model rounds, so their effects measure its own rounding error.
    """

    def nudged(seed: int, states: Tensor, _: EditedTokens) -> Tensor:
        steps = np.random.default_rng(seed).integers(-1, 2, states.shape[1])
        return states * states.new_tensor(1 + steps * torch.finfo(torch.float32).eps)

    conditions = []
    for seed in range(3):
        edit = SiteEdit(Point("residual", 0), place, functools.partial(nudged, seed))
        conditions.append(Condition([edit]))
    return conditions
