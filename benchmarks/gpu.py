"""Check extraction and sweeps on a GPU against the CPU, and time them beside plain transformers.

Usage: python benchmarks/gpu.py [DEVICE]
It needs no network: the model has random weights in GPT-2's shape.
"""

import copy
import sys

import numpy as np
import sweeps
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

import layerclaims as lc

DEVICE = sys.argv[1] if sys.argv[1:] else str(torch.accelerator.current_accelerator(True) or "cpu")
TABLE = sweeps.prompts()


def tokenizer():
    """One token for each word of the prompts, as GPT-2's has."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(special_tokens=["<s>"], show_progress=False)
    backend.train_from_iterator(TABLE.to_numpy().ravel(), trainer)
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>")


@torch.no_grad()
def plain_states(model, words):
    ids = ([words.bos_token_id, *words.encode(text)] for text in TABLE.text)
    passes = (
        model.transformer(torch.tensor([each], device=model.device), output_hidden_states=True)
        for each in ids
    )
    return np.array([[h[0, -1].cpu().numpy() for h in each.hidden_states] for each in passes])


def main():
    torch.manual_seed(0)
    words, on_cpu = tokenizer(), GPT2LMHeadModel(GPT2Config(name_or_path="random gpt2")).eval()
    there = copy.deepcopy(on_cpu).to(DEVICE)
    expected = plain_states(on_cpu, words)
    lc.read((there, words), TABLE[:2], pooling="last")  # imports and kernels are not timed
    states, ours = sweeps.timed(lambda: np.asarray(lc.read((there, words), TABLE, pooling="last")))
    error = (np.linalg.norm(states - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()
    times = sweeps.timed(plain_states, there, words)[1] / ours
    print(f"read on {DEVICE}: {times:.1f}× a loop; relative error {error:.0e} against the CPU")
    assert error < 1e-4
    for site in ("residual", "attention", "mlp", "heads"):
        options = {"source": "source", "answer": "answer", "foil": "foil", "site": site}
        own, reference = (lc.patch((m, words), TABLE[:4], **options) for m in (there, on_cpu))
        error, size = np.abs(own.by_row - reference.by_row).max(), np.abs(own.change).max()
        print(f"patch of {site}: error {error:.0e} against the CPU, for effects up to {size:.0e}")
        assert error < min(1e-3, size / 100)
    assert sweeps.race(there, words, [sweeps.loop], every=17) < 1e-3


main()
