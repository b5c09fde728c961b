"""The magnitude study on random weights in Llama-3-8B's shape. It needs 16 GB of disk, and as
much again for offloading float32.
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
        shapes = {
            k: v.shape for k, v in AutoModelForCausalLM.from_config(CONFIG).state_dict().items()
        }
    torch.manual_seed(0)
    pool = (0.02 * torch.randn(10_000_019)).bfloat16().repeat(54)
    files = {name: f"model-{index:05}.safetensors" for index, name in enumerate(shapes)}
    for index, (name, shape) in enumerate(shapes.items()):
        tensor = pool[1009 * index :][: shape.numel()].view(shape)
        tensor = torch.ones_like(tensor) if len(shape) == 1 else tensor
        save_file({name: tensor}, folder / files[name], {"format": "pt"})
    index = {"metadata": {}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


with empty_cache() as folder:
    save_random_model(folder / "random-8B")
    run([*LAYERCLAIMS, "init", "study", "--from", "scalar-variability"], cwd=folder)
    for options in (["--dtype", "float16"], ["--dtype", "float32"]):
        command = ["extract", "scalar-variability", "--model", "../random-8B", *options]
        seconds, resident, private = run([*LAYERCLAIMS, *command], cwd=folder / "study")
        print(
            f"{' '.join(options)}: {seconds:.0f} s, {resident:.1f} GB, {private:.1f} GB without "
            "mapped files",
            flush=True,
        )
