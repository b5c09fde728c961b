"""Probes against scikit-learn on real states, and their growth on synthetic ones.

Usage: python benchmarks/probes.py [permutations] [logistic] [growth] [memory]
LAYERCLAIMS_DATA must hold `truth/`.
"""

import functools
import os
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from common import timed
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import layerclaims as lc

CITIES = pd.read_csv(Path(os.environ["LAYERCLAIMS_DATA"], "truth/cities.csv"))
SHUFFLES = 3  # of each layer, on which scikit-learn is timed


@functools.cache
def states():
    return np.asarray(lc.read("openai-community/gpt2", CITIES, pooling="last"))


def ours(**options):
    result = lc.probe(states(), CITIES.label, group=CITIES.city, **options)
    result.to_frame()
    return result


def theirs(peer, folds, labellings, method="predict", dtype=np.float32):
    """Each layer's out-of-fold predictions of the last labelling, with the AUC of every one."""
    found = []
    for x in states().astype(dtype).swapaxes(0, 1):
        for y in labellings:
            scores = cross_val_predict(peer, x, y, cv=PredefinedSplit(folds), method=method)
            roc_auc_score(y, scores := scores.reshape(len(y), -1)[:, -1])
        found.append(scores)
    return np.transpose(found)


def permutations():
    rng, labels = np.random.default_rng(0), CITIES.label.to_numpy()
    labellings = [*(rng.permutation(labels) for _ in range(SHUFFLES - 1)), labels]
    ours(permutations=0, method="mass-mean")
    for method, penalty, peer in [
        ("ridge", 1000, make_pipeline(StandardScaler(), Ridge(1000))),
        ("mass-mean", None, NearestCentroid()),
    ]:
        own, result = timed(
            functools.partial(ours, method=method, penalty=penalty, permutations=1000)
        )
        for threads in (None, 1):  # its libraries' threads compete, so one may be the faster
            with threadpool_limits(threads):
                loop = timed(functools.partial(theirs, peer, result.folds, labellings))[0]
            print(
                f"{method}: {own:.1f} s, scikit-learn with {threads or 'its default'} threads "
                f"{loop / SHUFFLES * 1001:.0f} s, ratio {loop / SHUFFLES * 1001 / own:.0f}",
                flush=True,
            )


def logistic():
    """scikit-learn needs float64 and this tolerance to come as near the optimum."""
    options = {"method": "logistic", "penalty": 100}
    runs = [timed(functools.partial(ours, permutations=n, **options)) for n in (0, 0, 200)]
    (own, result), shuffled = min(runs[:2], key=lambda run: run[0]), runs[2][0]
    peer = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, tol=1e-6, max_iter=9999))
    for threads in (None, 1):
        with threadpool_limits(threads):
            seconds, expected = timed(
                lambda: theirs(peer, result.folds, [CITIES.label], "predict_proba", np.float64)
            )
        apart = np.abs(expected - result.predictions).max()
        print(
            f"logistic: {own:.1f} s, scikit-learn with {threads or 'its default'} threads "
            f"{seconds:.1f} s, ratio {seconds / own:.1f} (apart by {apart:.0e}); with 200 "
            f"shuffles {shuffled:.0f} s, ratio {201 * seconds / shuffled:.0f}",
            flush=True,
        )


def synthetic(rows, width, classes):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((rows, width), np.float32), rng.integers(classes, size=rows)
    x[np.arange(rows), y % width] += 1
    return x, y


def growth():
    for method, classes, width, shuffles in [
        ("ridge", 2, 384, 200),
        ("ridge", 77, 64, 200),
        ("logistic", 77, 64, 5),
        ("mass-mean", 77, 64, 200),
    ]:
        seconds = []
        for rows in (500, 2000, 20_000):  # the first only warms up
            x, y = synthetic(rows, width, classes)
            options = {"method": method, "classes": True, "permutations": shuffles}
            seconds.append(timed(lambda x=x, y=y, o=options: lc.probe(x, y, **o).to_frame())[0])
        print(
            f"{method}, {classes} classes: {seconds[1]:.1f} s for 2,000 rows, and "
            f"{seconds[2] / seconds[1]:.1f} times that for 20,000",
            flush=True,
        )


def memory():
    for what, (rows, width, classes), call in [
        ("ridge", (200_000, 768, 2), lc.probe),
        (
            "logistic",
            (200_000, 768, 2),
            functools.partial(lc.probe, method="logistic", permutations=20),
        ),
        (
            "77 classes",
            (200_000, 768, 77),
            functools.partial(lc.probe, classes=True, permutations=2),
        ),
        ("geometry", (200_000, 768, 2), lambda x, _: lc.geometry(x)),
        (
            "10,000 shuffles",
            (100_000, 16, 2),
            functools.partial(lc.probe, penalty=1, permutations=10_000),
        ),
    ]:
        x, y = synthetic(rows, width, classes)
        tracemalloc.start()
        seconds, _ = timed(lambda call=call, x=x, y=y: call(x, y).to_frame())
        peak = tracemalloc.get_traced_memory()[1] / 1e9
        tracemalloc.stop()
        print(
            f"{what}, {rows:,} × {width}: {seconds:.0f} s, {peak:.2f} GB beyond the array",
            flush=True,
        )


PARTS = {part.__name__: part for part in (permutations, logistic, growth, memory)}
for name in sys.argv[1:] or PARTS:
    PARTS[name]()
