"""Hold the process-wide settings of torch and transformers steady while a model runs.

The program that calls us may have turned on TF32 or autocast, or changed torch's default device.
Any of these would change our numbers without changing the key under which they are cached. So
every run happens inside `in_force`, which applies our settings and then puts the caller's back.

Each private function here changes one group of settings. It takes an `ExitStack` named `restore`,
and adds the steps that undo its changes. The stack runs those steps in reverse order.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from transformers import logging

# Without these, transformers asks the Hub to convert weights, and runs kernels from the Hub.
_ENVIRONMENT_DEFAULTS = {"DISABLE_SAFETENSORS_CONVERSION": "1", "USE_HUB_KERNELS": "NO"}

# Autocast has a separate switch for each type of device.
_AUTOCAST_DEVICE_TYPES = (
    "cpu",
    "cuda",
    "mps",
    "xpu",
    "hpu",
    "xla",
    "ipu",
    "mtia",
    "maia",
    "privateuseone",
)


def in_evaluation_mode(model: Any) -> Any:
    """Turn off dropout and the like, in a way that `in_force` can undo, and return the model.

    `model.eval()` may do more than clear the flags: transformers then fetches other kernels from
    the Hub, and some adapters merge their weights.
    """
    for module in model.modules():
        module.training = False
    return model


@contextmanager
def in_force(model: Any = None) -> Iterator[None]:
    """Apply our settings inside the block, and restore the caller's after it.

    Inside the block:

    - float32 is computed in full, with no TF32 and no autocast;
    - the default device is the CPU, and the default dtype is float32;
    - gradients are enabled, even if the caller is in `no_grad` or `inference_mode`;
    - transformers logs only errors, and shows no progress bars.

    The CPU's random state, the current CUDA device and the `training` flags of `model` are left
    for the block to change, and are restored as well. `model` is the one that the user passed in,
    if there is one.
    """
    with ExitStack() as restore:
        restore.enter_context(torch.inference_mode(False))
        restore.enter_context(torch.enable_grad())
        restore.enter_context(torch.random.fork_rng(devices=[]))
        _use_standard_tensor_defaults(restore)
        _turn_off_autocast(restore)
        if hasattr(torch.backends, "fp32_precision"):
            _use_full_float32(restore)
        else:
            _use_full_float32_with_old_flags(restore)
        _set_environment_defaults(restore)
        _quieten_transformers(restore)

        if torch.cuda.is_initialized():
            restore.callback(torch.cuda.set_device, torch.cuda.current_device())
        if isinstance(model, torch.nn.Module):
            for module in model.modules():
                restore.callback(setattr, module, "training", module.training)
        yield


def _use_standard_tensor_defaults(restore: ExitStack) -> None:
    """Make new tensors float32 and put them on the CPU, unless their maker says otherwise."""
    restore.callback(torch.set_default_dtype, torch.get_default_dtype())
    torch.set_default_dtype(torch.float32)

    # We ask a new tensor, since an older `get_default_device` overlooks `with torch.device(...)`.
    # Such a context slows every call to torch, so we enter ours only if it is needed.
    if torch.empty(0).device.type != "cpu":
        restore.enter_context(torch.device("cpu"))


def _turn_off_autocast(restore: ExitStack) -> None:
    for device_type in _AUTOCAST_DEVICE_TYPES:
        if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
            restore.callback(torch.set_autocast_enabled, device_type, True)
            torch.set_autocast_enabled(device_type, False)


def _use_full_float32(restore: ExitStack) -> None:
    """Forbid TF32 and bfloat16 inside float32 operations, on torch 2.9 or later.

    TF32 keeps 10 of a float32's 23 bits of mantissa. cuDNN uses it by default, and a program may
    allow it elsewhere. The `fp32_precision` flags that control it form a tree, in which a flag
    that holds "none" inherits from its parent, and "ieee" means full precision:

        generic ─┬─ cuda ──── matmul, conv, rnn
                 └─ mkldnn ── matmul, conv, rnn

    Three facts about these flags decide the order of the steps below:

    1. Reading a flag gives its inherited value. To write that back would cut the flag off from its
       parent, so we read a flag only after its ancestors have been cleared.
    2. torch also keeps its old flags, and raises if one is read while the new ones contradict it.
    3. CUDA's conv and rnn flags may start in a special state, "TF32 unless an ancestor is set",
       which cannot be written back. Setting `cudnn.allow_tf32` also ends that state.
    """
    _set_precision(restore, "generic", "all", "none")
    for backend in ("cuda", "mkldnn"):
        _set_precision(restore, backend, "all", "none")
        _set_precision(restore, backend, "matmul", "ieee")

    # The old flag for matmul can now be read. Writing it overwrites the two new flags for matmul,
    # which does no harm because they are restored after it.
    restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    torch.set_float32_matmul_precision("highest")

    # A flag that does not follow the root now has a value of its own, which is safe to write back.
    _set_precision(restore, "generic", "all", "ieee")
    for backend in ("cuda", "mkldnn"):
        for operation in ("conv", "rnn"):
            if torch._C._get_fp32_precision_getter(backend, operation) != "ieee":
                _set_precision(restore, backend, operation, "ieee")


def _set_precision(restore: ExitStack, backend: str, operation: str, precision: str) -> None:
    """Set one `fp32_precision` flag, and arrange to write back the value that it reads now."""
    # The public attributes will not do, as `torch.backends.mkldnn.fp32_precision` reads the
    # backend's flag but writes the generic one.
    previous = torch._C._get_fp32_precision_getter(backend, operation)
    restore.callback(torch._C._set_fp32_precision_setter, backend, operation, previous)
    torch._C._set_fp32_precision_setter(backend, operation, precision)


def _use_full_float32_with_old_flags(restore: ExitStack) -> None:
    """Forbid TF32 and bfloat16 inside float32 operations, on torch 2.7 or 2.8."""
    restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    torch.set_float32_matmul_precision("highest")

    backends: list[Any] = [torch.backends.cudnn, torch.backends.mkldnn]
    for backend in backends:
        if getattr(backend, "allow_tf32", False):
            restore.callback(setattr, backend, "allow_tf32", True)
            backend.allow_tf32 = False


def _set_environment_defaults(restore: ExitStack) -> None:
    """Set those of our environment variables that the user has not set."""
    for name, value in _ENVIRONMENT_DEFAULTS.items():
        if name not in os.environ:
            os.environ[name] = value
            restore.callback(os.environ.pop, name)


def _quieten_transformers(restore: ExitStack) -> None:
    restore.callback(logging.set_verbosity, logging.get_verbosity())
    logging.set_verbosity_error()
    if logging.is_progress_bar_enabled():
        restore.callback(logging.enable_progress_bar)
        logging.disable_progress_bar()
