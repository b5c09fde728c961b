"""Time `read` against length-sorted batches in three peers, and a study on ten times the rows.

LAYERCLAIMS_DATA must hold `truth/`.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import LAYERCLAIMS, chosen_parts, empty_cache, run, timed, write_study
from lmprobe.extraction import ActivationExtractor
from nnsight import NNsight
from transformers import AutoModel, AutoTokenizer

import layerclaims as lc

DATA = Path(os.environ["LAYERCLAIMS_DATA"]).resolve()
MODEL = "HuggingFaceTB/SmolLM2-135M"
SMALL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH_SIZE = 64
REGISTRATION = """
stimuli.kind = "texts"
stimuli.sets.rows = { file = "rows.csv", vectors = ["50%", -1] }
stimuli.probes.p = { set = "rows", label = "label", penalty = 1000 }
"""
STATISTICS = f"""
from layerclaims import open_study, texts
model = open_study("study").model("{SMALL_MODEL}")
texts.probe(model, "p", "auc")
texts.anisotropy(model)
texts.cka(model, "rows", "50%", -1)
"""


def make_peers(model, tokenizer):
    """Return functions that take a batch of texts, and give each layer's states at every token."""
    traced = NNsight(model)
    blocks = list(range(model.config.num_hidden_layers))
    extractor = ActivationExtractor(MODEL, "cpu", blocks, BATCH_SIZE, dtype=torch.float32)
    extractor.extract_batch(["This call loads the weights."], blocks)
    extractor.tokenizer.padding_side = "right"

    def tokenize(texts):
        return tokenizer(texts, padding=True, return_tensors="pt")

    def transformers(texts):
        return model(**tokenize(texts), output_hidden_states=True, use_cache=False).hidden_states

    def nnsight(texts):
        layers = []
        with traced.trace(**tokenize(texts), use_cache=False):
            for block in traced.layers:
                layers.append(block.input.save())
            layers.append(traced.norm.output.save())
        return layers

    def lmprobe(texts):
        side_by_side, _ = extractor.extract_batch(texts, blocks)
        return side_by_side.chunk(len(blocks), dim=-1)

    return [transformers, nnsight, lmprobe]


@torch.no_grad()
def read(_root):
    """Read the last token of every statement. Ours is timed before and after each peer."""
    model = AutoModel.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, pad_token="<|endoftext|>")
    table = pd.concat(pd.read_csv(path) for path in sorted(DATA.glob("truth/*.csv")))
    texts = np.array([tokenizer.bos_token + statement for statement in table.statement])
    lengths = np.array([len(ids) for ids in tokenizer(texts.tolist()).input_ids])
    by_length = np.argsort(lengths, stable=True)

    def read_with_layerclaims():
        return np.asarray(lc.read((model, tokenizer), table, pooling="last"))[by_length]

    def read_with(peer):
        batches = []
        for rows in np.array_split(by_length, len(by_length) // BATCH_SIZE + 1):
            last_tokens = (range(len(rows)), lengths[rows] - 1)
            layers = peer(texts[rows].tolist())
            batches.append(torch.stack([layer[last_tokens] for layer in layers], dim=1))
        return torch.cat(batches).numpy()

    lc.read((model, tokenizer), ["Imports are not timed."])
    seconds_before, our_states = timed(read_with_layerclaims)
    for peer in make_peers(model, tokenizer):
        peer_seconds, peer_states = timed(read_with, peer)
        seconds_after, _ = timed(read_with_layerclaims)
        our_seconds = (seconds_before + seconds_after) / 2
        seconds_before = seconds_after
        # The peers differ on whether the last layer has the final norm, so compare the one before.
        expected = peer_states[:, -2]
        error = np.linalg.norm(our_states[:, -2] - expected) / np.linalg.norm(expected)
        print(
            f"layerclaims reads {len(table):,} statements in {our_seconds:.0f} s, and is "
            f"{peer_seconds / our_seconds:.2f} times as fast as {peer.__name__} (apart by "
            f"{error:.0e}).",
            flush=True,
        )


def statements_about_cities():
    """Pair every city with every country, in two wordings that serve as the labels."""
    cities = pd.read_csv(DATA / "truth/cities.csv")
    places = cities[["city"]].drop_duplicates()
    places = places.merge(cities[["country"]].drop_duplicates(), how="cross")
    inside = places.assign(label=0, text=places.city + " is in " + places.country)
    near = places.assign(label=1, text=places.city + " is near " + places.country)
    return pd.concat([inside, near])


def growth(root):
    """Extract a study and compute its statistics, on 10,000 rows and on 100,000."""
    statements = statements_about_cities()
    study = write_study(root, REGISTRATION, [SMALL_MODEL])
    rng = np.random.default_rng(0)
    total_seconds = []
    for row_count in (10_000, 100_000):
        statements.sample(row_count, random_state=rng).to_csv(root / "rows.csv", index=False)
        with empty_cache():
            extraction = run([*LAYERCLAIMS, "extract", study], root)
            estimation = run([sys.executable, "-c", STATISTICS], root)
        total_seconds.append(extraction.seconds + estimation.seconds)
        print(
            f"{row_count:,} rows take {extraction.seconds:.0f} s to extract and "
            f"{estimation.seconds:.0f} s to estimate, in "
            f"{max(extraction.gigabytes, estimation.gigabytes):.2f} GB.",
            flush=True,
        )
    print(f"Ten times the rows take {total_seconds[1] / total_seconds[0]:.1f} times as long.")


for part in chosen_parts([read, growth]):
    with tempfile.TemporaryDirectory() as folder, empty_cache():
        part(Path(folder))
