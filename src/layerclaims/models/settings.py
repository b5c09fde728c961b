"""The process-wide settings of torch and transformers: ours while a model runs, and then yours."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from transformers import logging

# Or transformers asks the Hub to convert weights, and fetches kernels from it to run.
_ENVIRONMENT = {"DISABLE_SAFETENSORS_CONVERSION": "1", "USE_HUB_KERNELS": "NO"}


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
    """Run quietly, in true float32, and with any loaded `model` in evaluation mode."""
    with ExitStack() as restore:
        restore.enter_context(torch.random.fork_rng(devices=[]))
        for name in _ENVIRONMENT.keys() - os.environ.keys():
            os.environ[name] = _ENVIRONMENT[name]
            restore.callback(os.environ.pop, name)
        restore.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if logging.is_progress_bar_enabled():
            restore.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        # TF32 keeps ten bits of a float32's 23. cuDNN uses it by default, and a program may too.
        restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        cudnn: Any = torch.backends.cudnn
        restore.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        cudnn.allow_tf32 = False
        if torch.cuda.is_initialized():
            restore.callback(torch.cuda.set_device, torch.cuda.current_device())
        for module in model.modules() if isinstance(model, torch.nn.Module) else ():
            restore.callback(setattr, module, "training", module.training)
        yield
