"""Time probes against scikit-learn on real states, and measure their growth on synthetic ones.

scikit-learn is timed with its default threads and with one thread. Its libraries' threads compete,
so one thread may be the faster. LAYERCLAIMS_DATA must hold `truth/`.
"""

import functools
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from common import chosen_parts, timed
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import layerclaims as lc

CITIES = pd.read_csv(Path(os.environ["LAYERCLAIMS_DATA"], "truth/cities.csv"))
THREAD_LIMITS = {"its default threads": None, "one thread": 1}
PEER_LABELLINGS = 3  # scikit-learn is timed on so many labellings, which stand for all


@functools.cache
def city_states():
    """Return gpt2's states, of shape (statements, layers, width)."""
    return np.asarray(lc.read("openai-community/gpt2", CITIES, pooling="last"))


def probe_fully(states, labels, **options):
    """Fit a probe, and compute every statistic of the result."""
    result = lc.probe(states, labels, **options)
    result.to_frame()
    return result


def probe_cities(**options):
    return probe_fully(city_states(), CITIES.label, group=CITIES.city, **options)


def probe_with_sklearn(estimator, folds, labellings, method="predict", dtype=np.float32):
    """Compute the out-of-fold AUC of each labelling at each layer.

    Return the predictions for the last labelling, of shape (statements, layers).
    """
    split = PredefinedSplit(folds)
    by_layer = []
    for states in city_states().astype(dtype).swapaxes(0, 1):
        for labels in labellings:
            predictions = cross_val_predict(estimator, states, labels, cv=split, method=method)
            scores = predictions.reshape(len(labels), -1)[:, -1]
            roc_auc_score(labels, scores)
        by_layer.append(scores)
    return np.transpose(by_layer)


def permutations():
    """Time ridge and mass-mean probes, each with 1,000 permutations of the labels."""
    rng = np.random.default_rng(0)
    labels = CITIES.label.to_numpy()
    labellings = [rng.permutation(labels) for _ in range(PEER_LABELLINGS - 1)]
    labellings.append(labels)
    probe_cities(permutations=0, method="mass-mean")  # Reading and imports are not timed.
    for method, penalty, estimator in [
        ("ridge", 1000, make_pipeline(StandardScaler(), Ridge(1000))),
        ("mass-mean", None, NearestCentroid()),
    ]:
        our_seconds, result = timed(probe_cities, method=method, penalty=penalty, permutations=1000)
        for description, thread_limit in THREAD_LIMITS.items():
            with threadpool_limits(thread_limit):
                seconds, _ = timed(probe_with_sklearn, estimator, result.folds, labellings)
            labelling_count = 1001  # the permutations, and the true labels
            peer_seconds = seconds / PEER_LABELLINGS * labelling_count
            print(
                f"{method} takes {our_seconds:.1f} s, and is {peer_seconds / our_seconds:.0f} "
                f"times as fast as scikit-learn with {description}.",
                flush=True,
            )


def logistic():
    """Time a logistic probe, with no permutations and with 200."""
    probe = functools.partial(probe_cities, method="logistic", penalty=100)
    probe(permutations=0)  # Reading and imports are not timed.
    our_seconds, result = timed(probe, permutations=0)
    permuted_seconds, _ = timed(probe, permutations=200)
    # scikit-learn needs float64 and this tolerance to come as near the optimum as we do.
    estimator = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, tol=1e-6, max_iter=9999))
    arguments = (estimator, result.folds, [CITIES.label], "predict_proba", np.float64)
    for description, thread_limit in THREAD_LIMITS.items():
        with threadpool_limits(thread_limit):
            peer_seconds, expected = timed(probe_with_sklearn, *arguments)
        difference = np.abs(expected - result.predictions).max()
        peer_permuted_seconds = 201 * peer_seconds  # for the permutations, and the true labels
        print(
            f"logistic takes {our_seconds:.1f} s, and is {peer_seconds / our_seconds:.1f} times as "
            f"fast as scikit-learn with {description} (apart by {difference:.0e}). With 200 "
            f"permutations, it is {peer_permuted_seconds / permuted_seconds:.0f} times as fast.",
            flush=True,
        )


def synthetic(row_count, width, class_count):
    """Return random states of shape (rows, width), and labels that one dimension gives away."""
    rng = np.random.default_rng(0)
    states = rng.standard_normal((row_count, width), np.float32)
    labels = rng.integers(class_count, size=row_count)
    states[np.arange(row_count), labels % width] += 1
    return states, labels


def growth():
    """Time each kind of probe on 2,000 rows and on 20,000."""
    for method, class_count, width, permutation_count in [
        ("ridge", 2, 384, 200),
        ("ridge", 77, 64, 200),
        ("logistic", 77, 64, 5),
        ("mass-mean", 77, 64, 200),
    ]:
        options = {"method": method, "classes": True, "permutations": permutation_count}
        seconds = {}
        for row_count in (500, 2000, 20_000):  # The first size only warms up.
            states, labels = synthetic(row_count, width, class_count)
            seconds[row_count], _ = timed(probe_fully, states, labels, **options)
        print(
            f"{method} with {class_count} classes takes {seconds[2000]:.1f} s for 2,000 rows, and "
            f"{seconds[20_000] / seconds[2000]:.1f} times as long for 20,000.",
            flush=True,
        )


def print_peak_memory(description, function, states, *arguments, **options):
    tracemalloc.start()
    seconds, _ = timed(function, states, *arguments, **options)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    print(
        f"{description}, on states of shape {states.shape}, takes {seconds:.0f} s and "
        f"{peak_bytes / 1e9:.2f} GB beyond the array.",
        flush=True,
    )


def memory():
    """Measure the memory that one very large layer needs, beyond its own array."""
    states, labels = synthetic(200_000, 768, 2)
    print_peak_memory("Ridge", probe_fully, states, labels)
    print_peak_memory("Logistic", probe_fully, states, labels, method="logistic", permutations=20)
    print_peak_memory("Geometry", lambda states: lc.geometry(states).to_frame(), states)
    states, labels = synthetic(200_000, 768, 77)
    print_peak_memory(
        "Ridge, 77 classes", probe_fully, states, labels, classes=True, permutations=2
    )
    states, labels = synthetic(100_000, 16, 2)
    print_peak_memory(
        "Ridge, 10,000 permutations", probe_fully, states, labels, penalty=1, permutations=10_000
    )


for part in chosen_parts([permutations, logistic, growth, memory]):
    part()
