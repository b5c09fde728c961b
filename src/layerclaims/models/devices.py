"""Choosing a device, fitting a model onto it, and recognising that it is full."""

import gc
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from layerclaims.errors import LayerclaimsError
from layerclaims.models.sources import Source

_HEADROOM = 0.8  # of free memory may hold weights; activations need the rest
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_FULL = (
    *("out of memory", "can't allocate memory", "not enough memory", "invalid buffer size"),
    *("_status_alloc_failed", "bad_alloc", "bad allocation"),
)


def choose(wanted: str | None, local_rank: int) -> torch.device:
    """This process's device. No other GPU is touched."""
    best = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        device = torch.device(wanted or best)
        if device.type == "cuda":
            if device.index is None:
                device = torch.device("cuda", local_rank % max(torch.cuda.device_count(), 1))
            torch.cuda.set_device(device)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, AttributeError, ImportError) as error:
        raise LayerclaimsError(
            f"The device {wanted!r} is not available here. Use --device {best}."
        ) from error
    return device


def _limits() -> Iterator[int]:
    """The bytes that this process's cgroups allow, as a container or a job scheduler sets them."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controllers)
        for above in (own := Path(group.lstrip("/")), *own.parents):
            with suppress(OSError, ValueError):  # it has none, or it is "max"
                yield int((_CGROUPS / controllers / above / str(name)).read_text())


def _free(device: torch.device) -> dict[int | str, int]:
    held = psutil.Process().memory_info().rss
    room = min([psutil.virtual_memory().available, *(limit - held for limit in _limits())])
    found: dict[int | str, int] = {"cpu": max(room, 0)}
    if device.type == "cuda":
        return {device.index: torch.cuda.mem_get_info(device)[0], **found}
    return {"mps": torch.mps.recommended_max_memory()} if device.type == "mps" else found


def placement(
    source: Source, needed: int, device: torch.device, offload: Path, say: Callable[[str], None]
) -> dict[str, Any]:
    """Keep the weights on the device if they fit; else let accelerate spill them."""
    slot = device.index if device.type == "cuda" else device.type
    free = {place: int(size * _HEADROOM) for place, size in _free(device).items()}
    free[slot] = source.max_memory or free.get(slot, needed)
    if needed <= free[slot]:
        return {"device_map": {"": device}}
    half = " Half precision (--dtype bfloat16) halves that." if source.dtype == "float32" else ""
    say(
        f"The weights take {needed / 1e9:.1f} GB and {device.type} has room for "
        f"{free[slot] / 1e9:.1f} GB, so the rest is offloaded, which is slower.{half}"
    )
    return {"device_map": "auto", "max_memory": free, "offload_folder": str(offload)}


def dispatched(model: Any, placement: dict[str, Any]) -> Any:
    """A model that is whole on the CPU, put where `placement` says."""
    import accelerate

    blocks = list(getattr(model, "_no_split_modules", None) or ())
    where = accelerate.infer_auto_device_map(
        model, placement["max_memory"], blocks, clean_result=False
    )
    main = next((each for each in where.values() if each not in ("cpu", "disk")), "cpu")
    return accelerate.dispatch_model(
        model, where, main, offload_dir=placement["offload_folder"], force_hooks=True
    )


def of_inputs(model: torch.nn.Module) -> torch.device:
    """Where a model's inputs belong, which is not the chosen device if nothing fitted there."""
    placed = (each.device for each in model.parameters() if not each.is_meta)
    return next(placed, torch.device("cpu"))  # accelerate's hooks move them on from there


def is_out_of_memory(error: BaseException) -> bool:
    """CUDA's allocator has an exception for this. Its libraries, MPS and the CPU have words."""
    said = isinstance(error, RuntimeError) and any(each in str(error).lower() for each in _FULL)
    return said or isinstance(error, torch.OutOfMemoryError | MemoryError)


def release() -> None:
    gc.collect()
    torch.cuda.empty_cache()
    if torch.mps.is_available():
        torch.mps.empty_cache()
