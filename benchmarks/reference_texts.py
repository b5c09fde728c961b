"""Check a probe for truth against scikit-learn, and two curves of anisotropy against an archive.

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
PROBED_MODEL = "HuggingFaceTB/SmolLM2-135M"
PROBED_LAYERS = [0, 7, 15, 30]
ARCHIVES = {"google-bert/bert-base-cased": "bert.json", "openai-community/gpt2": "gpt2.json"}


def read_statements(name):
    return lc.read(PROBED_MODEL, DATA / f"truth/{name}.csv", pooling="last", layers=PROBED_LAYERS)


def truth():
    """Compare the AUC of all the out-of-fold scores together, on the same five folds of cities."""
    states = read_statements("cities")
    labels = states.rows.label
    _, city_numbers = np.unique(states.rows.city, return_inverse=True)
    folds = city_numbers % 5
    result = lc.probe(states, "label", group="city", folds=folds, penalty=1000)
    transfer = result.transfer(read_statements("neg_cities"), "label").auc
    peer = make_pipeline(StandardScaler(), Ridge(1000))
    for layer in PROBED_LAYERS:
        peer_scores = cross_val_predict(
            peer, states.layer(layer), labels, cv=PredefinedSplit(folds)
        )
        our_auc = roc_auc_score(labels, result.predictions[:, layer])
        peer_auc = roc_auc_score(labels, peer_scores)
        print(
            f"layer {layer}: AUC {our_auc:.4f} (scikit-learn {peer_auc:.4f}), "
            f"accuracy {result.accuracy[layer]:.4f}, transfer {transfer[layer]:.4f}"
        )


def random_words():
    """Choose one word or mark from each of 1,000 sentences of STS-B."""
    rng = np.random.default_rng(0)
    sentences = pd.read_csv(DATA / "stsb-en-test.csv", header=None)[0].str.strip().unique()
    plain_sentences = [sentence for sentence in sentences if sentence.isascii()]
    rows = []
    for sentence in rng.choice(plain_sentences, 1000, replace=False):
        spans = [match.span() for match in re.finditer(r"\w+|[.,]", sentence)]
        start, end = rng.choice(spans)
        rows.append({"text": sentence, "start": start, "end": end})
    return pd.DataFrame(rows)


def anisotropy():
    """Compare the mean cosine of random words at each layer with the one that was published."""
    words = random_words()
    for model, file_name in ARCHIVES.items():
        states = lc.read(model, words, span=("start", "end"), spill=True, pooling="last", bos=False)
        result = lc.geometry(states)
        archive = json.loads((DATA / "contextual" / file_name).read_text())
        archived = np.array(list(archive["mean cosine similarity across words"].values()))
        ours = result.anisotropy.value
        largest_difference = np.abs(ours - archived).max()
        print(
            f"{model}: {ours.round(3)}, at most {largest_difference:.3f} from the archive\n"
            f"  standardised, at most {result.standardised_anisotropy.value.max():.3f}\n"
            f"  the largest share of one dimension: {result.dimension_shares.max(axis=1).round(2)}"
        )


truth()
anisotropy()
