"""Recognise a model's weights, whether they came from the Hub, from a folder or from memory.

A commit or a folder's digest names only weights that are on disk. To know that a study's model has
already read some rows in a notebook, we need a name that a loaded model has too.
"""

import hashlib
from typing import Any

import torch

_SAMPLES_PER_AXIS = 32


def weights_fingerprint(model: Any) -> str | None:
    """Digest the signs of a grid of entries from each weight matrix of a model's body.

    Signs do not change with the dtype, and the body is the same under any head. So one checkpoint
    has one fingerprint, however it was loaded. Return None if some weights are offloaded.
    """
    fingerprint = hashlib.sha256()
    body = getattr(model, "base_model", model)
    for name, weight in body.named_parameters():
        # Only some classes have a pooler, and it is random where the checkpoint lacks one.
        if weight.ndim != 2 or "pooler" in name.split("."):
            continue
        if weight.is_meta:
            return None
        row_count, column_count = weight.shape
        row_step = max(row_count // _SAMPLES_PER_AXIS, 1)
        column_step = max(column_count // _SAMPLES_PER_AXIS, 1)
        sample = weight.detach()[::row_step, ::column_step].float().cpu()
        fingerprint.update(torch.signbit(sample).numpy().tobytes())
    return fingerprint.hexdigest()
