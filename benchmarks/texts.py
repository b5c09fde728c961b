"""Labelled texts: extraction against three peers, probes against scikit-learn, and growth.

Usage: python benchmarks/texts.py [extraction] [probes] [growth]
LAYERCLAIMS_DATA must hold `truth/`.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import LAYERCLAIMS, Loaded, empty_cache, project, run, timed

from layerclaims import open_study

DATA = Path(os.environ["LAYERCLAIMS_DATA"]).resolve()
MODEL, SMALL = "HuggingFaceTB/SmolLM2-135M", "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 64
TRUTH = f"""
extraction.pooling = "last"
[stimuli]
kind = "texts"
sets.cities = {{ file = "{DATA}/truth/cities.csv", group = "city" }}
sets.negated = {{ file = "{DATA}/truth/neg_cities.csv", group = "city" }}
probes.truth = {{ set = "cities", label = "label", penalty = 1000, permutations = 1000 }}
"""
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


def peers(loaded, encoded):
    """Each takes some rows, and gives each layer's states at all their tokens."""
    import torch
    from lmprobe.extraction import ActivationExtractor
    from nnsight import NNsight

    model, tokenizer = loaded.model, loaded.tokens.tokenizer
    traced, layers = NNsight(model), list(range(loaded.config.num_hidden_layers))
    extractor = ActivationExtractor(MODEL, "cpu", layers, BATCH, dtype=torch.float32)
    extractor.extract_batch(["load the weights"], layers)
    extractor.tokenizer.padding_side = "right"

    def inputs(rows):
        ids = [torch.tensor(encoded[row].ids) for row in rows]
        padded = torch.nn.utils.rnn.pad_sequence(ids, batch_first=True, padding_value=-1)
        return {"input_ids": padded.clamp(min=0), "attention_mask": (padded >= 0).long()}

    def transformers(rows):
        return model(**inputs(rows), output_hidden_states=True, use_cache=False).hidden_states

    def nnsight(rows):
        hidden = []
        with traced.trace(**inputs(rows), use_cache=False):
            for block in traced.layers:
                hidden.append(block.input.save())
            hidden.append(traced.norm.output.save())
        return hidden

    def lmprobe(rows):
        texts = [tokenizer.bos_token + encoded[row].stimulus.text for row in rows]
        return extractor.extract_batch(texts, layers)[0].chunk(len(layers), dim=-1)

    return transformers, nnsight, lmprobe


def extraction(root):
    import torch

    from layerclaims.extraction.runner import relative_error

    torch.set_grad_enabled(False)
    kind = open_study(project(root, TRUTH, [MODEL]), root).kind
    loaded, stimuli = Loaded(MODEL, "last", kind.request(MODEL, "last")), kind.stimuli()
    encoded = loaded.tokens.encode(stimuli)
    order = np.argsort([len(each.ids) for each in encoded], stable=True)

    def through(peer):
        found = []
        for rows in np.array_split(order, len(order) // BATCH + 1):
            last = range(len(rows)), [len(encoded[row].ids) - 1 for row in rows]
            found.append(torch.stack([layer[last] for layer in peer(rows)], dim=1))
        return torch.cat(found)

    before, cache = timed(lambda: loaded.extract(stimuli))
    ours = torch.from_numpy(cache.column([stimuli[row].key for row in order], "states", 0))
    for peer in peers(loaded, encoded):
        seconds, states = timed(lambda peer=peer: through(peer))
        after, _ = timed(lambda: loaded.extract(stimuli))
        own, before = (before + after) / 2, after
        error = relative_error(
            ours[:, 1:-1], states[:, :-1] if len(states[0]) < len(ours[0]) else states[:, 1:-1]
        )
        print(
            f"{peer.__name__}: {seconds:.0f} s, ours {own:.0f} s, ratio {seconds / own:.2f} "
            f"(apart by {error:.0e})",
            flush=True,
        )


def probes(root):
    """Ours does every layer. scikit-learn does three shuffles of each, which stand for 1,001."""
    from sklearn.linear_model import Ridge
    from sklearn.metrics import roc_auc_score
    from sklearn.model_selection import PredefinedSplit, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    kind = open_study(project(root, TRUTH, [MODEL]), root).kind
    loaded, prober = Loaded(MODEL, "last", kind.request(MODEL, "last")), kind.probers()["truth"]
    stimuli = [kind.stimuli()[row] for row in np.argsort(prober.rows.file_order)]
    layers = (
        loaded.extract(stimuli).column([each.key for each in stimuli], "states", 0).swapaxes(0, 1)
    )
    labels, rng = prober.targets["classes", "cities"][:, 0], np.random.default_rng(0)
    peer, folds = make_pipeline(StandardScaler(), Ridge(1000)), PredefinedSplit(prober.folds)

    def refit(x):
        for y in (rng.permutation(labels) for _ in range(3)):
            roc_auc_score(y, cross_val_predict(peer, x, y, cv=folds))

    ours = sum(timed(lambda x=x: prober(lambda _: x.astype(float)))[0] for x in layers)
    theirs = sum(timed(lambda x=x: refit(x))[0] for x in layers) / 3 * 1001
    print(
        f"probes: {ours:.0f} s, scikit-learn {theirs:.0f} s, ratio {theirs / ours:.0f}", flush=True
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


PARTS = {part.__name__: part for part in (extraction, probes, growth)}
for name in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory() as folder, empty_cache():
        PARTS[name](Path(folder))
