"""The kernel of the linear layers and the size of a batch, by the kind of device.

torch sends a float32 linear layer to MKL, which uses AVX-512 only on Intel's CPUs, and has only a
reference loop for half precision on a CPU with AVX2. oneDNN, which torch also ships, serves those
two cases. Sums are in float32 either way.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Self

import torch
from torch.overrides import TorchFunctionMode

# Older releases of torch do not name the CPU.
_CPU = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
_BUDGETS = {"cpu": 512, "mps": 4096, "cuda": 16384}


def _is_many(x: torch.Tensor) -> bool:
    """oneDNN reorders the weights in each call, which a few rows of float32 do not repay."""
    return x.numel() > (32 * x.shape[-1] if x.dtype == torch.float32 else 0)


class _OneDnn(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is torch.addmm and not kwargs and args[0].ndim == 1 and _is_many(args[1]):  # Conv1D
            func, args = torch.nn.functional.linear, (args[1], args[2].T, args[0])
        if func is torch.nn.functional.linear and len(args) == 3 and _is_many(args[0]):
            x, *rest = (None if each is None else each.float() for each in args)
            assert x is not None
            return func(x.contiguous().to_mkldnn(), *rest).to_dense().to(args[0].dtype)
        return func(*args, **(kwargs or {}))


class Tuning(NamedTuple):
    budget: int  # tokens in a padded batch
    one_dnn: bool = False

    @classmethod
    def of(cls, device: torch.device, dtype: torch.dtype) -> Self:
        capability = torch.backends.cpu.get_cpu_capability() if device.type == "cpu" else ""
        if dtype == torch.float32:
            faster = capability == "AVX512" and "AMD" in _CPU.get("cpu_name", "")
        else:
            faster = capability == "AVX2"
        budget = _BUDGETS.get(device.type, _BUDGETS["cpu"])
        return cls(budget, faster and torch.backends.mkldnn.is_available())

    def kernel(self) -> AbstractContextManager[Any]:
        return _OneDnn() if self.one_dnn else nullcontext()
