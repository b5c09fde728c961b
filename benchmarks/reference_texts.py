"""A probe for truth and two curves of anisotropy, beside scikit-learn and a published archive.

LAYERCLAIMS_DATA must hold `truth/` (Marks and Tegmark 2023) and `contextual/` (Ethayarajh 2019).
"""

import json
import os
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import LAYERCLAIMS, project, run
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from layerclaims import open_study, texts

DATA = Path(os.environ["LAYERCLAIMS_DATA"]).resolve()
MODEL, LAYERS = "HuggingFaceTB/SmolLM2-135M", [0, 7, 15, 30]
ARCHIVED = {"google-bert/bert-base-cased": "bert", "openai-community/gpt2": "gpt2"}
TRUTH = f"""
extraction.pooling = "last"
[stimuli]
kind = "texts"
layers = {LAYERS}
sets.cities = {{ file = "{DATA}/truth/cities.csv", group = "city", vectors = "all" }}
sets.negated = {{ file = "{DATA}/truth/neg_cities.csv", group = "city" }}
probes.truth = {{ set = "cities", label = "label", penalty = 1000, transfer = ["negated"] }}
"""
WORDS = """
extraction.pooling = "last"
stimuli = { kind = "texts", bos = false, sets.words = { file = "words.csv", span = ["a", "b"] } }
"""


def truth(root):
    run([*LAYERCLAIMS, "extract", project(root, TRUTH, [MODEL])], root)
    model = open_study("study", root).model(MODEL)
    table = texts.table(model.study, "cities")
    folds = PredefinedSplit(np.unique(table.city, return_inverse=True)[1] % 5)
    auc, accuracy = (texts.probe(model, "truth", metric) for metric in ("auc", "accuracy"))
    transfer = texts.probe(model, "truth", "auc", on="negated")
    for layer in LAYERS:
        peer, x = make_pipeline(StandardScaler(), Ridge(1000)), texts.states(model, "cities", layer)
        theirs = roc_auc_score(table.label, cross_val_predict(peer, x, table.label, cv=folds))
        print(
            f"layer {layer}: AUC {auc[layer]:.4f} (scikit-learn {theirs:.4f}), "
            f"accuracy {accuracy[layer]:.4f}, transfer {transfer[layer]:.4f}"
        )


def anisotropy(root):
    """One random word or mark from each of 1,000 STS-B sentences."""
    rng = np.random.default_rng(0)
    sentences = pd.read_csv(DATA / "stsb-en-test.csv", header=None)[0].str.strip().unique()
    rows = [
        (text, *rng.choice([found.span() for found in re.finditer(r"\w+|[.,]", text)]))
        for text in rng.choice([each for each in sentences if each.isascii()], 1000, replace=False)
    ]
    pd.DataFrame(rows, columns=["text", "a", "b"]).to_csv(root / "words.csv", index=False)
    run([*LAYERCLAIMS, "extract", project(root, WORDS, list(ARCHIVED))], root)
    for name, file in ARCHIVED.items():
        model = open_study("study", root).model(name)
        archive = json.loads((DATA / f"contextual/{file}.json").read_text())
        theirs = np.array(list(archive["mean cosine similarity across words"].values()))
        ours = texts.anisotropy(model).value
        print(
            f"{name}: {ours.round(3)}, at most {np.abs(ours - theirs).max():.3f} from the archive"
        )
        print(
            f"  standardised, at most {texts.anisotropy(model, standardised=True).value.max():.3f}"
        )


for part in (truth, anisotropy):
    with tempfile.TemporaryDirectory() as folder:
        part(Path(folder))
