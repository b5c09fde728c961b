"""`read` against length-sorted batches in three peers, and the growth of a whole study.

Usage: python benchmarks/texts.py [read] [growth]
LAYERCLAIMS_DATA must hold `truth/`.
"""

import importlib.util
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import LAYERCLAIMS, empty_cache, project, run, timed

import layerclaims as lc

DATA = Path(os.environ["LAYERCLAIMS_DATA"]).resolve()
MODEL, SMALL = "HuggingFaceTB/SmolLM2-135M", "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 64
MANY = """
stimuli.kind = "texts"
stimuli.sets.rows = { file = "rows.csv", vectors = ["50%", -1] }
stimuli.probes.p = { set = "rows", label = "label", penalty = 1000 }
"""
STATISTICS = f"""
from layerclaims import open_study, texts
model = open_study("study").model("{SMALL}")
texts.probe(model, "p", "auc"), texts.anisotropy(model), texts.cka(model, "rows", "50%", -1)
"""


def peers(model, tokenizer):
    """Each takes some texts, and gives each layer's states at all their tokens."""
    import torch

    def inputs(texts):
        return tokenizer(texts, padding=True, return_tensors="pt")

    def transformers(texts):
        return model(**inputs(texts), output_hidden_states=True, use_cache=False).hidden_states

    yield transformers
    if not all(map(importlib.util.find_spec, ("lmprobe", "nnsight"))):
        return
    from lmprobe.extraction import ActivationExtractor
    from nnsight import NNsight

    traced, layers = NNsight(model), list(range(model.config.num_hidden_layers))
    extractor = ActivationExtractor(MODEL, "cpu", layers, BATCH, dtype=torch.float32)
    extractor.extract_batch(["load the weights"], layers)
    extractor.tokenizer.padding_side = "right"

    def nnsight(texts):
        hidden = []
        with traced.trace(**inputs(texts), use_cache=False):
            for block in traced.layers:
                hidden.append(block.input.save())
            hidden.append(traced.norm.output.save())
        return hidden

    def lmprobe(texts):
        return extractor.extract_batch(texts, layers)[0].chunk(len(layers), dim=-1)

    yield from (nnsight, lmprobe)


def read(_):
    """Every contender has the model loaded. Ours is timed before and after each peer."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    torch.set_grad_enabled(False)
    model = AutoModel.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, pad_token="<|endoftext|>")
    table = pd.concat(pd.read_csv(path) for path in sorted(DATA.glob("truth/*.csv")))
    texts = np.array([tokenizer.bos_token + each for each in table.statement])
    lengths = np.array([len(ids) for ids in tokenizer(texts.tolist()).input_ids])
    order = np.argsort(lengths, stable=True)

    def ours():
        return np.asarray(lc.read((model, tokenizer), table, pooling="last"))[order]

    def through(peer):
        found = []
        for rows in np.array_split(order, len(order) // BATCH + 1):
            last = range(len(rows)), lengths[rows] - 1
            found.append(torch.stack([each[last] for each in peer(texts[rows].tolist())], dim=1))
        return torch.cat(found).numpy()

    lc.read((model, tokenizer), ["the imports are not timed"])
    before, found = timed(ours)
    for peer in peers(model, tokenizer):
        seconds, expected = timed(lambda peer=peer: through(peer))
        after, _ = timed(ours)
        own, before, expected = (before + after) / 2, after, expected[:, -2]
        error = np.linalg.norm(found[:, -2] - expected) / np.linalg.norm(expected)
        print(
            f"{peer.__name__}: {seconds:.0f} s, ours {own:.0f} s, ratio {seconds / own:.2f} "
            f"(apart by {error:.0e})",
            flush=True,
        )


def growth(root):
    cities, rng, found = pd.read_csv(DATA / "truth/cities.csv"), np.random.default_rng(0), []
    pairs = pd.merge(
        *(cities[[name]].drop_duplicates() for name in ("city", "country")), how="cross"
    )
    pairs = pd.concat(
        [
            pairs.assign(label=n, text=pairs.city + verb + pairs.country)
            for n, verb in enumerate([" is in ", " is near "])
        ]
    )
    for rows in (10_000, 100_000):
        pairs.sample(rows, random_state=rng).to_csv(root / "rows.csv", index=False)
        with empty_cache():
            steps = (
                [*LAYERCLAIMS, "extract", project(root, MANY, [SMALL])],
                [sys.executable, "-c", STATISTICS],
            )
            seconds, memory, _ = np.array([run(step, root) for step in steps]).T
        found.append(seconds.sum())
        print(
            f"{rows:,} rows: {seconds.round()} s to extract and to estimate, {memory.max():.2f} GB",
            flush=True,
        )
    print(f"ten times the rows: {found[1] / found[0]:.1f} times the time")


PARTS = {part.__name__: part for part in (read, growth)}
for name in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory() as folder, empty_cache():
        PARTS[name](Path(folder))
