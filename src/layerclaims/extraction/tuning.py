"""The kernel of the linear layers and the size of a batch, chosen by a brief measurement.

torch sends a float32 linear layer to MKL, which on some CPUs is slow at the short, wide products of
this work, and has only a reference loop for half precision on a CPU without such instructions.
oneDNN, which torch also ships, can serve both better. Sums are in float32 either way.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from layerclaims.extraction.network import Enough, Network

# The operator that torch's own compiler calls. It is not public, so it may be absent.
_LINEAR = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
# Older releases of torch do not name the CPU.
_CPU = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
_BUDGETS = {"cpu": 512, "mps": 4096, "cuda": 16384}
_CPU_BUDGETS = (512, 1024, 2048)
_ROUNDS = 3  # the first of which warms the kernel up
_SHARE = 0.035  # of a job, that measuring may take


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


class Tuning(NamedTuple):
    budget: int  # tokens in a padded batch
    one_dnn: bool = False

    def kernel(self) -> AbstractContextManager[Any]:
        return _OneDnn() if self.one_dnn else nullcontext()


def guessed(device: torch.device, dtype: torch.dtype) -> Tuning:
    """What suits most machines of this kind, for a job that is too short to repay a measurement."""
    capability = torch.backends.cpu.get_cpu_capability() if device.type == "cpu" else ""
    if dtype == torch.float32:
        faster = capability.startswith("AVX") and "Intel" not in _CPU.get("cpu_name", "")
    else:
        faster = capability == "AVX2"
    return Tuning(_BUDGETS.get(device.type, _BUDGETS["cpu"]), faster)


def _seconds(network: Network, tuning: Tuning, length: int) -> float:
    """The first block's time for each token."""
    ids = torch.full((max(1, tuning.budget // length), length), 5, device=network.device)
    times: list[float] = []

    def lap(_: torch.Tensor) -> None:
        times.append(time.perf_counter())
        if len(times) == 2:
            raise Enough

    with suppress(Enough), network.watching(network.blocks[:2], lap), tuning.kernel():
        network.call({"input_ids": ids, "attention_mask": torch.ones_like(ids)})
    return (times[1] - times[0]) / ids.numel()


@torch.inference_mode()
def measured(network: Network, lengths: Sequence[int]) -> Tuning:
    """The fastest kernel on a CPU, then the fastest batch, as far as the job can repay trying."""
    best, length = guessed(network.device, network.dtype), sorted(lengths)[len(lengths) // 2]
    if network.device.type != "cpu" or len(network.blocks) < 2:
        return best
    allowance = _SHARE * sum(lengths) * len(network.blocks)  # in tokens through one block

    def fastest(tunings: list[Tuning]) -> Tuning:
        nonlocal allowance
        allowance -= _ROUNDS * sum(each.budget for each in tunings)
        if allowance < 0:
            return best
        rounds = [[_seconds(network, each, length) for each in tunings] for _ in range(_ROUNDS)]
        least = list(map(min, *rounds))
        return tunings[least.index(min(least))]

    # In half precision, the wrong kernel can take minutes to show that it is slow.
    if _LINEAR and network.dtype == torch.float32:
        best = fastest([best._replace(one_dnn=each) for each in (False, True)])
    return fastest([best._replace(budget=each) for each in _CPU_BUDGETS])
