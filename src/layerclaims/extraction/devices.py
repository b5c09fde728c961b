"""Choosing a device, fitting a model onto it, and recognising that it is full."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import torch

from layerclaims.errors import LayerclaimsError
from layerclaims.extraction.sources import Source

_HEADROOM = 0.8  # of free memory may hold weights; activations need the rest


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


def _free(device: torch.device) -> dict[int | str, int]:
    found: dict[int | str, int] = {"cpu": psutil.virtual_memory().available}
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


def of_inputs(model: torch.nn.Module) -> torch.device:
    """Where a model's inputs belong, which is not the chosen device if nothing fitted there."""
    placed = (each.device for each in model.parameters() if not each.is_meta)
    return next(placed, torch.device("cpu"))  # accelerate's hooks move them on from there


def is_out_of_memory(error: BaseException) -> bool:
    """CUDA has an exception for this. MPS and the CPU say it only in words."""
    words = ("out of memory", "can't allocate memory", "invalid buffer size")
    said = isinstance(error, RuntimeError) and any(each in str(error).lower() for each in words)
    return said or isinstance(error, torch.OutOfMemoryError | MemoryError)


def release(device: torch.device) -> None:
    if device.type in ("cuda", "mps"):
        getattr(torch, device.type).empty_cache()
