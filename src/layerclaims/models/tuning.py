"""Choose the kernel of the linear layers and the size of a batch, by the kind of device.

torch sends a float32 linear layer to MKL, which uses AVX-512 only on Intel's CPUs, and has only a
reference loop for half precision on a CPU with AVX2. oneDNN, which torch also ships, serves those
two cases. Sums are in float32 either way.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Self

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# Older releases of torch do not name the CPU.
_CPU = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
_BATCH_TOKENS = {"cpu": 512, "mps": 4096, "cuda": 16384}


def _repays_one_dnn(states: torch.Tensor) -> bool:
    """Tell whether oneDNN is worth using for a linear layer with this input.

    It reorders the weights in each call, which a few rows of float32 do not repay.
    """
    if torch.is_grad_enabled():  # Its tensors cannot be differentiated in the usual way.
        return False
    fewest_rows = 32 if states.dtype == torch.float32 else 0
    return states.numel() > fewest_rows * states.shape[-1]


class _OneDnn(TorchFunctionMode):
    """Send linear layers to oneDNN."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is torch.addmm and not kwargs and args[0].ndim == 1 and _repays_one_dnn(args[1]):
            bias, states, weight = args  # This is how GPT-2's Conv1D writes a linear layer.
            func, args = functional.linear, (states, weight.T, bias)
        if func is functional.linear and len(args) == 3 and _repays_one_dnn(args[0]):
            states, weight, bias = args
            inputs = states.float().contiguous().to_mkldnn()
            outputs = func(inputs, weight.float(), None if bias is None else bias.float())
            return outputs.to_dense().to(states.dtype)
        return func(*args, **(kwargs or {}))


class Tuning(NamedTuple):
    """How many tokens a batch has, padding included, and whether linear layers run on oneDNN."""

    budget: int
    one_dnn: bool = False

    @classmethod
    def of(cls, device: torch.device, dtype: torch.dtype) -> Self:
        """Choose the tuning for a model of this dtype on this device."""
        capability = torch.backends.cpu.get_cpu_capability() if device.type == "cpu" else ""
        if dtype == torch.float32:
            is_faster = capability == "AVX512" and "AMD" in _CPU.get("cpu_name", "")
        else:
            is_faster = capability == "AVX2"
        budget = _BATCH_TOKENS.get(device.type, _BATCH_TOKENS["cpu"])
        return cls(budget, is_faster and torch.backends.mkldnn.is_available())

    def kernel(self) -> AbstractContextManager[object]:
        """Return a context within which linear layers run on the chosen kernel."""
        return _OneDnn() if self.one_dnn else nullcontext()
