"""Faster linear layers on x86 CPUs.

torch sends a float32 linear layer to MKL, which on AMD's CPUs is slow at the short, wide products
of this work, and has only a reference loop for half precision on a CPU without such instructions.
oneDNN, which torch also ships, serves both better. Sums are in float32 either way.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# The operator that torch's own compiler calls. It is not public, so it may be absent.
_LINEAR = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
# Older releases of torch do not name the CPU.
_CPU = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}


class _OneDnn(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if _LINEAR and func is torch.nn.functional.linear and len(args) == 3:
            widened = (None if each is None else each.float().contiguous() for each in args)
            return _LINEAR(*widened, "none", [], "").to(args[0].dtype)
        return func(*args, **(kwargs or {}))


def tuned(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    """A context in which a model's linear layers take the faster kernel, where there is one."""
    capability = torch.backends.cpu.get_cpu_capability() if device.type == "cpu" else ""
    if dtype == torch.float32:
        faster = capability.startswith("AVX") and "Intel" not in _CPU.get("cpu_name", "")
    else:
        faster = capability == "AVX2"
    return _OneDnn() if faster else nullcontext()
