"""Check extraction and sweeps on a GPU against the CPU, and time them beside plain transformers.

Usage: python benchmarks/gpu.py [DEVICE]
It needs no network: the model has random weights in GPT-2's shape.
"""

import argparse
import copy

import numpy as np
import sweeps
import torch
from common import timed
from name_prompts import prompts
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

import layerclaims as lc

TABLE = prompts()


def train_tokenizer():
    """Train a tokenizer that has one token for each word of the prompts, as GPT-2's has."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(special_tokens=["<s>"], show_progress=False)
    backend.train_from_iterator(TABLE.to_numpy().ravel(), trainer)
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>")


@torch.no_grad()
def plain_states(model, tokenizer):
    """Return the last token's states, of shape (rows, layers, width), one prompt at a time."""
    rows = []
    for text in TABLE.text:
        ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer.encode(text)]], device=model.device)
        layers = model.transformer(ids, output_hidden_states=True).hidden_states
        rows.append(torch.stack(layers)[:, 0, -1].cpu().numpy())
    return np.array(rows)


def check_reading(on_cpu, on_device, tokenizer, device):
    """Compare `read` on the device with a loop on the CPU, and time it beside a loop there."""
    expected = plain_states(on_cpu, tokenizer)
    loaded = (on_device, tokenizer)
    lc.read(loaded, TABLE[:2], pooling="last")  # Imports and kernels are not timed.
    seconds, states = timed(lambda: np.asarray(lc.read(loaded, TABLE, pooling="last")))
    distances = np.linalg.norm(states - expected, axis=-1)
    error = (distances / np.linalg.norm(expected, axis=-1)).max()
    loop_seconds, _ = timed(plain_states, on_device, tokenizer)
    speed = loop_seconds / seconds
    print(f"read on {device}: {speed:.1f}× a loop; relative error {error:.0e} against the CPU")
    assert error < 1e-4


def experiments(loaded):
    """Yield the name and the result of a sweep at each site, and of a user's own edits."""
    rows = TABLE[:4]
    scoring = {"answer": "answer", "foil": "foil"}
    for site in ("residual", "query", "key", "value", "heads", "attention", "neurons", "mlp"):
        result = lc.patch(loaded, rows, source="source", site=site, blocks=[0, 6, 11], **scoring)
        yield f"patch of {site}", result
    halve_mlp = lc.Edit("mlp", 3, lambda states: states / 2)
    mute_value = lc.Edit("value", 1, lambda states: states * 0, head=9)
    conditions = {"halved": [halve_mlp], "both": [halve_mlp, mute_value]}
    yield "intervene", lc.intervene(loaded, rows, conditions, **scoring)


def check_float32(on_cpu, on_device, tokenizer):
    """Compare each experiment on the device with the same experiment on the CPU."""
    expected = dict(experiments((on_cpu, tokenizer)))
    for name, result in experiments((on_device, tokenizer)):
        error = np.abs(result.by_row - expected[name].by_row).max()
        size = np.abs(expected[name].change).max()
        print(f"{name}: error {error:.0e} against the CPU, for effects up to {size:.0e}")
        assert error < np.clip(size / 100, 2e-5, 1e-3)  # Devices round sums differently.


def check_bfloat16(on_cpu, tokenizer, device):
    """Compare bfloat16 on the device with the same rounded weights in float32 on the CPU.

    The error that a result reports is measured on a few runs, so the worst may be a few times that.
    """
    in_bfloat16 = copy.deepcopy(on_cpu).to(torch.bfloat16)
    rounded_in_float32 = copy.deepcopy(in_bfloat16).float()
    expected = dict(experiments((rounded_in_float32, tokenizer)))
    for name, result in experiments((in_bfloat16.to(device), tokenizer)):
        error = np.abs(result.change - expected[name].change).max()
        print(f"{name} in bfloat16: error {error:.0e}, reported as {result.precision_error:.0e}")
        assert error < 10 * result.precision_error


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("device", nargs="?", help="default: the accelerator, or else the CPU")
    device = parser.parse_args().device
    if device is None:
        device = str(torch.accelerator.current_accelerator(check_available=True) or "cpu")

    torch.manual_seed(0)
    tokenizer = train_tokenizer()
    on_cpu = GPT2LMHeadModel(GPT2Config(name_or_path="random gpt2")).eval()
    on_device = copy.deepcopy(on_cpu).to(device)
    check_reading(on_cpu, on_device, tokenizer, device)
    check_float32(on_cpu, on_device, tokenizer)
    check_bfloat16(on_cpu, tokenizer, device)
    assert sweeps.race(on_device, tokenizer, [sweeps.with_plain_hooks], every=17) < 1e-3
    assert sweeps.race_own_edit(on_device, tokenizer) < 1e-3


if __name__ == "__main__":
    main()
