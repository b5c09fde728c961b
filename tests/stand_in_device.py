"""Pretend GPUs, to test on a CPU that every tensor is on the device where it is needed.

    with pretend_gpus():
        model = on_two_devices(tiny_models.with_head("llama"))
        lc.patch((model, tokenizer), ...)

Inside the block, `tensor.to("cuda:0")` makes a copy in the CPU's memory and marks that copy as
being on "cuda:0". A marked tensor reports that device, and passes the mark on to what is computed
from it. An operation raises where CUDA would: if its tensors are on different devices, or if it
turns a marked tensor into a NumPy array.

This tests placement only. It says nothing about kernels, memory or speed, and it does not see
inside the backward pass. `torch.cuda.is_available()` stays false.
"""

import copy
import traceback
from contextlib import contextmanager
from unittest import mock

import accelerate
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

CPU = torch.device("cpu")
FIRST_GPU = torch.device("cuda:0")
SECOND_GPU = torch.device("cuda:1")

# These accept tensors on different devices, and any tensor that they return is on the first one's.
_MAY_MIX_DEVICES = {
    "copy_",
    "expand_as",
    "view_as",
    "reshape_as",
    "is_same_size",
    "new_tensor",
    "_has_compatible_shallow_copy_type",
    "_parse_to",
    "__set__",
    "backward",
}
# Most operations take a 0-dimensional CPU tensor as a plain number, but these do not.
_TAKE_NO_CPU_SCALAR = {"cat", "concat", "stack"}


class DeviceMismatch(RuntimeError):
    """An operation was given tensors, or a generator, on devices that CUDA does not let it mix."""


class NotOnCpu(TypeError):
    """A tensor on a GPU was turned into a NumPy array."""


@contextmanager
def pretend_gpus():
    """Make "cuda:0", "cuda:1" and so on usable as devices inside the block.

    Yield a list that gains a traceback for each mistake of placement. It shows the mistakes that
    the code under test catches, for example by falling back to a slower path.
    """
    mistakes = []
    with mock.patch("torch.cuda.set_device"), _PretendGpus(mistakes):
        yield mistakes


def on_one_device(model):
    """Return a copy of a model on "cuda:0". Call this inside `pretend_gpus`."""
    return copy.deepcopy(model).to(FIRST_GPU)


def on_two_devices(model):
    """Return a copy of a model that is spread over two GPUs, as `device_map="auto"` spreads it.

    The embeddings and the first half of the blocks go on "cuda:0", and the rest on "cuda:1". A head
    that is tied to the embeddings stays with them. accelerate's own hooks move each module's inputs
    to it, and the model's output back to the device of its input. Call this inside `pretend_gpus`.
    """
    model = copy.deepcopy(model)
    return accelerate.dispatch_model(
        model, _two_device_map(model), main_device=0, skip_keys=model._skip_keys_device_placement
    )


def _two_device_map(model):
    """Map the names of a model's blocks, and of the modules around them, to the GPUs 0 and 1."""
    depth = model.config.num_hidden_layers
    blocks = next(
        module
        for module in model.modules()
        if isinstance(module, torch.nn.ModuleList) and len(module) == depth
    )
    device_map = {}
    parameters_on_first_gpu = set()
    current_gpu = 0
    for name, module in _unsplit_modules(model, blocks):
        if module is blocks[depth // 2]:
            current_gpu = 1
        if current_gpu == 0:
            parameters_on_first_gpu.update(module.parameters())
        is_tied = not parameters_on_first_gpu.isdisjoint(module.parameters())
        device_map[name] = 0 if is_tied else current_gpu
    return device_map


def _unsplit_modules(parent, blocks, prefix=""):
    """Yield, with their names, the largest modules that do not contain the list of blocks."""
    for name, child in parent.named_children():
        if blocks in child.modules():
            yield from _unsplit_modules(child, blocks, f"{prefix}{name}.")
        else:
            yield prefix + name, child


class _PretendGpus(TorchFunctionMode):
    """Intercept every call to torch. The mode is off while one of its own methods runs."""

    def __init__(self, mistakes):
        super().__init__()
        self._mistakes = mistakes

    def __torch_function__(self, function, types, args=(), kwargs=None):
        try:
            return self._call(function, args, dict(kwargs or {}))
        except (DeviceMismatch, NotOnCpu) as error:
            callers = traceback.format_stack(limit=6)[:-1]
            self._mistakes.append("".join(callers) + str(error))
            raise

    def _call(self, function, args, kwargs):
        name = function.__name__
        if function is torch.device:
            return _construct_device(*args, **kwargs)
        if name == "__get__":
            return _read_attribute(function, args[0])
        if name in ("numpy", "__array__"):
            return _to_numpy(function, args, kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return _move(name, args[0], args[1:], kwargs)
        if name == "get_device":
            return -1 if _device_of(args[0]) == CPU else _device_of(args[0]).index
        if function is torch.autograd.grad:
            return _compute_gradients(args, kwargs)
        if function is Tensor.register_hook:
            return _register_gradient_hook(*args, self._mistakes)

        device = _device_of_result(function, args, kwargs)
        if device.type == "cuda":
            if kwargs.get("generator") is not None:
                raise DeviceMismatch("Expected a 'cuda' device type for generator but found 'cpu'")
            if kwargs.get("device") is not None:
                kwargs["device"] = CPU
        result = function(*args, **kwargs)

        if name in ("as_tensor", "asarray"):  # These may return their input's own memory.
            return _copy_to(result, device)
        if device.type == "cuda":
            for tensor in _tensors_in(result):
                _mark(tensor, device)
        return result


def _mark(tensor, device):
    """Mark a tensor's storage, so that its views and any `Parameter` made of it are marked too."""
    tensor.untyped_storage().pretend_device = device


def _device_of(tensor):
    if tensor.layout != torch.strided:  # It has no storage.
        return tensor.device
    return getattr(tensor.untyped_storage(), "pretend_device", tensor.device)


def _tensors_in(value):
    """List the tensors in a value, which may be a nest of lists and tuples."""
    if isinstance(value, Tensor):
        return [value]
    tensors = []
    if isinstance(value, list | tuple):
        for element in value:
            tensors.extend(_tensors_in(element))
    return tensors


def _construct_device(*args, **kwargs):
    """Stand in for `torch.device`, which takes a bare number for a GPU only if there is one."""
    if args and isinstance(args[0], int):
        return torch.device("cuda", args[0])
    return torch.device(*args, **kwargs)


def _parse_device(name_or_number):
    device = _construct_device(name_or_number)
    if device.type == "cuda" and device.index is None:
        return FIRST_GPU
    return device


def _read_attribute(getter, tensor):
    attribute = getattr(getter.__self__, "__name__", None)
    device = _device_of(tensor)
    if attribute == "device":
        return device
    if attribute in ("is_cuda", "is_cpu"):
        return attribute == f"is_{device.type}"
    value = getter(tensor)
    if attribute == "grad" and value is not None:
        return _copy_to(value, device)
    return value


def _to_numpy(function, args, kwargs):
    tensor = args[0]
    device = _device_of(tensor)
    if device.type != "cuda":
        return function(*args, **kwargs)
    if kwargs.get("force"):
        return tensor.detach().numpy().copy()
    raise NotOnCpu(
        f"can't convert {device} device type tensor to numpy. "
        "Use Tensor.cpu() to copy the tensor to host memory first."
    )


def _copy_to(tensor, device):
    """Return the tensor itself if it is on the device, and otherwise a copy that is there."""
    if _device_of(tensor) == device:
        return tensor
    if device.type == "meta" or tensor.is_meta:
        return tensor.to(device)
    moved = tensor.clone()
    if device.type == "cuda":
        _mark(moved, device)
    return moved


def _move(method_name, tensor, args, kwargs):
    """Stand in for `Tensor.to`, `cpu`, `cuda` and `type_as`."""
    device = {"cpu": CPU, "cuda": FIRST_GPU}.get(method_name, _device_of(tensor))
    dtype = tensor.dtype
    for argument in (*args, *kwargs.values()):
        if isinstance(argument, Tensor):
            device, dtype = _device_of(argument), argument.dtype
        elif isinstance(argument, torch.dtype):
            dtype = argument
        elif type(argument) in (torch.device, str, int):
            device = _parse_device(argument)
    return _copy_to(tensor.to(dtype, copy=kwargs.get("copy", False)), device)


def _compute_gradients(args, kwargs):
    """Stand in for `torch.autograd.grad`, which puts each gradient on the device of its input."""
    _, inputs = args
    gradients = []
    for tensor, gradient in zip(inputs, torch.autograd.grad(*args, **kwargs), strict=True):
        gradients.append(None if gradient is None else _copy_to(gradient, _device_of(tensor)))
    return tuple(gradients)


def _register_gradient_hook(tensor, hook, mistakes):
    """Stand in for `Tensor.register_hook`. The mode is off in a backward pass, so we renew it."""
    device = _device_of(tensor)

    def hook_on_device(gradient):
        gradient = _copy_to(gradient, device)
        with _PretendGpus(mistakes):
            return hook(gradient)

    return tensor.register_hook(hook_on_device)


def _device_of_result(function, args, kwargs):
    """Return the device on which CUDA would put a call's result, or raise where CUDA would."""
    name = function.__name__
    if kwargs.get("device") is not None and name != "_parse_to":
        return _parse_device(kwargs["device"])
    if function in _device_constructors() or name in _MAY_MIX_DEVICES:
        is_conversion = name in ("tensor", "as_tensor", "asarray")
        follows_first = is_conversion or name in _MAY_MIX_DEVICES
        if follows_first and args and isinstance(args[0], Tensor):
            return _device_of(args[0])
        return CPU
    if name in ("__getitem__", "__setitem__", "index_put", "index_put_"):
        return _device_of_indexing(*args[:3])

    tensors = _tensors_in([*args, *kwargs.values()])
    devices = set()
    for position, tensor in enumerate(tensors):
        device = _device_of(tensor)
        is_written_to = position == 0 and name.endswith("_") and not name.endswith("__")
        may_be_number = not is_written_to and name not in _TAKE_NO_CPU_SCALAR
        if not (may_be_number and device == CPU and tensor.ndim == 0):
            devices.add(device)
    if len(devices) > 1:
        raise _different_devices(name, devices)
    return devices.pop() if devices else CPU


def _device_of_indexing(tensor, index, new_value=None):
    """Check `tensor[index]` or `tensor[index] = new_value`, and return the tensor's device."""
    device = _device_of(tensor)
    index_tensors = [part for part in _tensors_in(index) if part.ndim > 0]
    for index_tensor in index_tensors:
        if _device_of(index_tensor) not in (CPU, device):
            raise DeviceMismatch(
                "indices should be either on cpu or on the same device as the indexed tensor "
                f"({device})"
            )

    # Assigning to a slice is a copy, which may cross devices. Assigning to a list of rows is not.
    index_parts = index if isinstance(index, tuple) else (index,)
    is_slice = not index_tensors and not any(isinstance(part, list | range) for part in index_parts)
    if not is_slice and isinstance(new_value, Tensor) and new_value.ndim > 0:
        if _device_of(new_value) != device:
            raise _different_devices("index_put", {device, _device_of(new_value)})
    return device


def _different_devices(operation, devices):
    names = " and ".join(sorted(str(device) for device in devices))
    return DeviceMismatch(
        f"Expected all tensors to be on the same device, but found {names} in {operation}."
    )
