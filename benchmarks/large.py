"""Extract the magnitude study from random weights in Llama-3-8B's shape.

The weights need 16 GB of disk, and offloading them in float32 needs as much again.
"""

import json

import torch
from common import LAYERCLAIMS, empty_cache, run
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

CONFIG = LlamaConfig(
    vocab_size=128256,
    hidden_size=4096,
    intermediate_size=14336,
    num_hidden_layers=32,
    num_attention_heads=32,
    num_key_value_heads=8,
    dtype="bfloat16",
)


def save_random_model(folder):
    """Write a checkpoint one tensor at a time. Each is a window on one pool of random numbers."""
    CONFIG.save_pretrained(folder)
    AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M").save_pretrained(folder)
    with torch.device("meta"):
        empty_weights = AutoModelForCausalLM.from_config(CONFIG).state_dict()
    torch.manual_seed(0)
    pool = (0.02 * torch.randn(10_000_019)).bfloat16().repeat(54)
    files = {}
    for number, (name, empty) in enumerate(empty_weights.items()):
        start = 1009 * number
        tensor = pool[start : start + empty.numel()].view(empty.shape)
        if tensor.ndim == 1:  # It is the gain of a norm.
            tensor = torch.ones_like(tensor)
        files[name] = f"model-{number:05}.safetensors"
        save_file({name: tensor}, folder / files[name], {"format": "pt"})
    index = {"metadata": {}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


with empty_cache() as folder:
    save_random_model(folder / "random-8B")
    run([*LAYERCLAIMS, "init", "study", "--from", "scalar-variability"], cwd=folder)
    extract = [*LAYERCLAIMS, "extract", "scalar-variability", "--model", "../random-8B"]
    for dtype in ("float16", "float32"):
        cost = run([*extract, "--dtype", dtype], cwd=folder / "study")
        print(
            f"{dtype} takes {cost.seconds:.0f} s and {cost.gigabytes:.1f} GB, or "
            f"{cost.private_gigabytes:.1f} GB without mapped files.",
            flush=True,
        )
