"""A probe for truth and two curves of anisotropy, beside scikit-learn and a published archive.

LAYERCLAIMS_DATA must hold `truth/` (Marks and Tegmark 2023) and `contextual/` (Ethayarajh 2019).
"""

import json
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import layerclaims as lc

DATA = Path(os.environ["LAYERCLAIMS_DATA"]).resolve()
MODEL, LAYERS = "HuggingFaceTB/SmolLM2-135M", [0, 7, 15, 30]
ARCHIVED = {"google-bert/bert-base-cased": "bert", "openai-community/gpt2": "gpt2"}


def truth():
    """On the folds of the reference, with all the out-of-fold scores pooled as it has them."""
    states, negated = (
        lc.read(MODEL, DATA / f"truth/{name}.csv", pooling="last", layers=LAYERS)
        for name in ("cities", "neg_cities")
    )
    table, peer = states.rows, make_pipeline(StandardScaler(), Ridge(1000))
    folds = np.unique(table.city, return_inverse=True)[1] % 5
    result = lc.probe(states, "label", group="city", folds=folds, penalty=1000)
    transfer = result.transfer(negated, "label").auc
    for layer in LAYERS:
        theirs = cross_val_predict(
            peer, states.layer(layer), table.label, cv=PredefinedSplit(folds)
        )
        ours, theirs = (
            roc_auc_score(table.label, s) for s in (result.predictions[:, layer], theirs)
        )
        print(
            f"layer {layer}: AUC {ours:.4f} (scikit-learn {theirs:.4f}), "
            f"accuracy {result.accuracy[layer]:.4f}, transfer {transfer[layer]:.4f}"
        )


def anisotropy():
    """One random word or mark from each of 1,000 STS-B sentences."""
    rng = np.random.default_rng(0)
    sentences = pd.read_csv(DATA / "stsb-en-test.csv", header=None)[0].str.strip().unique()
    rows = [
        (text, *rng.choice([found.span() for found in re.finditer(r"\w+|[.,]", text)]))
        for text in rng.choice([each for each in sentences if each.isascii()], 1000, replace=False)
    ]
    words = pd.DataFrame(rows, columns=["text", "a", "b"])
    for name, file in ARCHIVED.items():
        states = lc.read(name, words, span=("a", "b"), spill=True, pooling="last", bos=False)
        archive = json.loads((DATA / f"contextual/{file}.json").read_text())
        theirs = np.array(list(archive["mean cosine similarity across words"].values()))
        ours = (result := lc.geometry(states)).anisotropy.value
        print(
            f"{name}: {ours.round(3)}, at most {np.abs(ours - theirs).max():.3f} from the archive\n"
            f"  standardised, at most {result.standardised_anisotropy.value.max():.3f}\n"
            f"  the largest share of one dimension: {result.dimension_shares.max(axis=1).round(2)}"
        )


truth()
anisotropy()
