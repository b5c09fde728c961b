"""Choose a device, fit a model's weights onto it, and recognise when it is out of memory."""

import gc
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from layerclaims.errors import LayerclaimsError, option
from layerclaims.models.sources import Source

_WEIGHTS_SHARE = 0.8  # Weights may take this share of free memory. Activations need the rest.
_MEMBERSHIP = Path("/proc/self/cgroup")  # lists the control groups that this process is in
_CGROUPS = Path("/sys/fs/cgroup")
# The file that holds a group's memory limit, by controller. Version 2 of cgroups names none.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
_OUT_OF_MEMORY_PHRASES = (
    "out of memory",
    "can't allocate memory",
    "not enough memory",
    "invalid buffer size",
    "_status_alloc_failed",
    "bad_alloc",
    "bad allocation",
)


def _best_device_type() -> str:
    if torch.cuda.is_available():
        return "cuda"
    if torch.mps.is_available():
        return "mps"
    return "cpu"


def choose(wanted: str | None, local_rank: int) -> torch.device:
    """Return the device that the user wants, or else the best one, and check that it works.

    Where several processes share a machine, each takes the GPU numbered by its `local_rank`. No
    other GPU is touched, since even a query would take some of its memory.
    """
    best = _best_device_type()
    try:
        device = torch.device(wanted or best)
        if device.type == "cuda":
            if device.index is None:
                gpu_count = max(torch.cuda.device_count(), 1)
                device = torch.device("cuda", local_rank % gpu_count)
            torch.cuda.set_device(device)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, AttributeError, ImportError) as error:
        raise LayerclaimsError(
            f"The device {wanted!r} is not available here. Use {option('device', best)}."
        ) from error
    return device


def _cgroup_limits() -> list[int]:
    """List the memory limits, in bytes, that a container or a job scheduler has put on us."""
    if not _MEMBERSHIP.exists():
        return []
    limits = []
    for line in _MEMBERSHIP.read_text().splitlines():  # such as "4:memory:/job/step"
        _, controller, group_name = line.split(":", 2)
        if controller not in _LIMIT_FILES:
            continue
        innermost = Path(group_name.lstrip("/"))
        for group in (innermost, *innermost.parents):
            limit_file = _CGROUPS / controller / group / _LIMIT_FILES[controller]
            with suppress(OSError, ValueError):  # A group with no limit has no file, or says "max".
                limits.append(int(limit_file.read_text()))
    return limits


def _free_main_memory() -> int:
    """Return how many more bytes of the machine's own memory this process may take."""
    free_bytes = psutil.virtual_memory().available
    used_bytes = psutil.Process().memory_info().rss
    for limit in _cgroup_limits():
        free_bytes = min(free_bytes, limit - used_bytes)
    return int(max(free_bytes, 0))


def _free_memory(device: torch.device) -> dict[int | str, int]:
    """Return the free bytes in each place that may hold weights, under accelerate's name for it."""
    if device.type == "mps":  # It shares the CPU's memory, so there is nothing to gain there.
        return {"mps": torch.mps.recommended_max_memory()}
    if device.type == "cuda":
        free_on_gpu, _ = torch.cuda.mem_get_info(device)
        return {device.index: free_on_gpu, "cpu": _free_main_memory()}
    return {"cpu": _free_main_memory()}


def placement(
    source: Source, needed: int, device: torch.device, offload: Path, say: Callable[[str], None]
) -> dict[str, Any]:
    """Return the options of `from_pretrained` that place `needed` bytes of weights.

    If the weights fit on the device, they all go there. Otherwise accelerate puts the rest in the
    CPU's memory and then in the folder `offload`, and we tell the user through `say`. Only in that
    case does the result have the key "max_memory".
    """
    budgets = {}
    for place, free_bytes in _free_memory(device).items():
        budgets[place] = int(free_bytes * _WEIGHTS_SHARE)
    main_place = device.index if device.type == "cuda" else device.type
    # We cannot measure every type of device, and assume that the weights fit on one that we cannot.
    budgets[main_place] = source.max_memory or budgets.get(main_place, needed)
    if needed <= budgets[main_place]:
        return {"device_map": {"": device}}

    message = (
        f"The weights take {needed / 1e9:.1f} GB and {device.type} has room for "
        f"{budgets[main_place] / 1e9:.1f} GB, so the rest is offloaded, which is slower."
    )
    if source.dtype == "float32":
        message += f" With {option('dtype', 'bfloat16')} they would take half as much."
    say(message)
    return {"device_map": "auto", "max_memory": budgets, "offload_folder": str(offload)}


def dispatched(model: Any, placement: dict[str, Any]) -> Any:
    """Spread a model that is wholly on the CPU as an offloading `placement` says, and return it."""
    import accelerate

    block_class_names = list(getattr(model, "_no_split_modules", None) or ())
    device_map = accelerate.infer_auto_device_map(
        model, placement["max_memory"], block_class_names, clean_result=False
    )
    accelerators = [place for place in device_map.values() if place not in ("cpu", "disk")]
    main_device = accelerators[0] if accelerators else "cpu"
    return accelerate.dispatch_model(
        model, device_map, main_device, offload_dir=placement["offload_folder"], force_hooks=True
    )


def of_inputs(model: torch.nn.Module) -> torch.device:
    """Return the device on which a model expects its inputs: that of its first weight in memory.

    If every weight is offloaded, that is the CPU, and accelerate's hooks move the inputs on.
    """
    for parameter in model.parameters():
        if not parameter.is_meta:
            return parameter.device
    return torch.device("cpu")


def is_out_of_memory(error: BaseException) -> bool:
    """Say whether an error means that a device ran out of memory."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    # CUDA's libraries, MPS and the CPU's allocator raise a plain RuntimeError.
    if not isinstance(error, RuntimeError):
        return False
    message = str(error).lower()
    return any(phrase in message for phrase in _OUT_OF_MEMORY_PHRASES)


def release() -> None:
    """Give the memory of tensors that are no longer in use back to the device."""
    gc.collect()
    torch.cuda.empty_cache()
    if torch.mps.is_available():
        torch.mps.empty_cache()
