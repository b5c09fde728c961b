"""How often the intervals of texts and of a gate hold the truth, and tests reject a true null.

Each simulation writes a table, imports synthetic states and calls the public functions. The truth
is worked out in plain NumPy, SciPy and scikit-learn, on a large fresh sample.

Usage: python benchmarks/intervals_texts.py [SIMULATIONS [PART ...]]
"""

import functools
import io
import os
import sys
import tempfile
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pandas as pd
from common import project
from rich.console import Console
from scipy import spatial, stats
from sklearn.metrics import r2_score, roc_auc_score

from layerclaims import open_study, texts, trends
from layerclaims.pipeline.importing import import_states
from layerclaims.stats import resampling
from layerclaims.stats.sample import Sample

ROWS, WIDTH, LARGE = 300, 48, 15_000
SPREAD = 1 / np.sqrt(np.arange(1, WIDTH + 1))
MIXING = np.linalg.qr(np.random.default_rng(1).standard_normal((WIDTH, WIDTH)))[0]
SET = """
stimuli.kind = "texts"
analysis = {{ resamples = 500, seed = {seed} }}
models = {{ a.numbers.size = 1, b.numbers.size = 10 }}
stimuli.sets.rows = {{ file = "rows.csv", group = "group", {keys} }}
"""
PROBES = """
[stimuli.probes]
two = { set = "rows", label = "two", penalty = 100, permutations = 39 }
tuned = { set = "rows", label = "two", permutations = 39 }
many = { set = "rows", label = "many", penalty = 100, permutations = 0 }
size = { set = "rows", label = "size", penalty = 100, permutations = 39 }
"""


def draw(rng, rows, each, skewed=False):
    """A table, and three layers whose labels are noise, weak and strong. Groups have `each`."""
    group = np.arange(rows) // each

    def noise(*shape):
        shared = rng.standard_normal((group[-1] + 1, *shape))[group]
        return (shared + rng.standard_normal((rows, *shape))) / np.sqrt(2)

    size = noise()
    table = pd.DataFrame({"group": group, "size": size, "two": (size > 0.3).astype(int)})
    table["many"] = np.array(["low", "mid", "top"])[np.digitize(size, [-0.5, 0.5])]
    common = noise(WIDTH)
    states = np.stack([0.7 * common + 0.7 * noise(WIDTH) for _ in range(3)], axis=1) * SPREAD
    states[..., 3] += size[:, None] * [0, 0.25, 0.9]
    if skewed:  # the widest direction has a lognormal tail
        states[..., 0] = 1.5 * np.exp(0.6 * states[..., 0])
    return table.assign(text=[f"w{g} {i}" for i, g in enumerate(group)]), states @ MIXING + 0.15


def imported(root, table, registration, **states):
    table.to_csv(root / "rows.csv", index=False)
    study = open_study(project(root, registration, ["a", "b"]), root)
    for name, own in states.items():
        np.save(root / "states.npy", own)
        import_states(study.model(name), root / "states.npy", None, {}, Console(file=io.StringIO()))
    return study.model("a")


def holds(estimate, truth):
    return bool(estimate.low <= truth <= estimate.high)


def fold_scores(x, y, folds, fresh):
    """What each fold's probe, with the penalty 100, gives fresh rows."""
    for fold in range(5):
        train, mean, sd = folds != fold, x[folds != fold].mean(0), x[folds != fold].std(0)
        z = (x[train] - mean) / sd
        weights = np.linalg.solve(
            z.T @ z + 100 * np.eye(WIDTH), z.T @ (y[train] - y[train].mean(0))
        )
        yield (fresh - mean) / sd @ weights + y[train].mean(0)


def probes(root, rng, each):
    """The truth is how well the folds' probes do on new rows."""
    table, states = draw(rng, ROWS, each)
    seed = rng.integers(1000)
    model = imported(root, table, SET.format(seed=seed, keys="vectors = []") + PROBES, a=states)
    (new, fresh), found, folds = draw(rng, LARGE, 1), {}, table.group.to_numpy() % 5
    classes = pd.get_dummies(table.many).to_numpy(float), pd.get_dummies(new.many).to_numpy()
    targets = np.column_stack([table.two, table["size"], classes[0]])
    for layer, signal in enumerate(["noise", "weak", "strong"]):
        each_fold = np.array(list(fold_scores(states[:, layer], targets, folds, fresh[:, layer])))
        scores = each_fold[np.arange(len(new)) % 5, np.arange(len(new))]
        truths = {
            ("two", "auc"): roc_auc_score(new.two, scores[:, 0]),
            ("two", "accuracy"): np.mean((scores[:, 0] > 0.5) == new.two),
            ("size", "r2"): r2_score(new["size"], scores[:, 1]),
            ("many", "auc"): np.mean(
                [roc_auc_score(c, s) for c, s in zip(classes[1].T, scores.T[2:], strict=True)]
            ),
            ("many", "accuracy"): np.mean(scores[:, 2:].argmax(1) == classes[1].argmax(1)),
        }
        for (name, metric), truth in truths.items():
            found[f"{name} {metric}, {signal}"] = holds(
                texts.probe(model, name, metric)[layer], truth
            )
    tuned = texts.probe(model, "tuned", "auc")[0]
    found["tuned auc, noise"] = holds(tuned, 0.5)
    found["false positive: interval above chance"] = texts.probe(model, "two", "auc")[0].low > 0.5
    return found


def nulls(root, rng, each):
    """Labels that are noise, though alike within a group, against states that are too."""
    (table, _), (_, states) = draw(rng, ROWS // 2, each), draw(rng, ROWS // 2, each)
    table["whole"] = table.groupby("group").two.transform("first")
    whole = 'whole = { set = "rows", label = "whole", penalty = 100, permutations = 39 }'
    registration = SET.format(seed=rng.integers(1000), keys="vectors = [0]") + PROBES + whole
    model, found = imported(root, table, registration, a=states), {}
    for name, metric in (
        ("two", "auc"),
        ("two", "accuracy"),
        ("tuned", "auc"),
        ("size", "r2"),
        ("whole", "auc"),
    ):
        found[f"false positive: {name} {metric}"] = (
            texts.probe(model, name, metric)[1].pvalue <= 0.05
        )
        found[f"false positive: {name} {metric}, best layer"] = (
            texts.best_layer(model, name, metric).pvalue <= 0.05
        )
    found["false positive: RSA"] = not holds(texts.rsa(model, "rows", 0, "size"), 0)
    return found


def mean_cosine(x):
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    return (np.sum(unit.sum(0) ** 2) - len(x)) / (len(x) * (len(x) - 1))


def two_nn(x):
    distances = spatial.distance.squareform(spatial.distance.pdist(x))
    _, first, second = np.sort(distances, axis=1)[:, :3].T
    return 1 / np.mean(np.log(second / first))


@functools.cache
def geometric_truths(each, skewed):
    rng = np.random.default_rng(0)
    table, states = draw(rng, 200_000, 1, skewed)
    x, y, sizes = states[:, 2], states[:, 1], table["size"].to_numpy()
    covariance = np.cov(x.T, y.T)
    xx, xy, yy = covariance[:WIDTH, :WIDTH], covariance[:WIDTH, WIDTH:], covariance[WIDTH:, WIDTH:]
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    twos = draw(rng, 100_000, 2, skewed)[1][:, 2]
    twos /= np.linalg.norm(twos, axis=1, keepdims=True)
    return {
        "anisotropy": mean_cosine(x),
        "anisotropy, standardised": mean_cosine(stats.zscore(x)),
        "anisotropy, between layers": mean_cosine(x) - mean_cosine(states[:, 0]),
        "anisotropy, slope": mean_cosine(x + 0.05) - mean_cosine(x),
        "self-similarity": np.mean(np.sum(twos[::2] * twos[1::2], axis=1)),
        "CKA": np.sum(xy**2) / np.linalg.norm(xx) / np.linalg.norm(yy),
        "RSA": stats.spearmanr(-np.sum(unit[1:] * unit[:-1], 1), np.abs(np.diff(sizes)))[0],
        "participation ratio": np.trace(xx) ** 2 / np.sum(xx**2),
        "intrinsic dimension": np.mean(
            [two_nn(draw(rng, ROWS, each, skewed)[1][:, 2]) for _ in range(300)]
        ),
        "a user's median": np.median(x[:, 0]),
    }


def geometry(root, rng, each, skewed=False):
    table, states = draw(rng, ROWS, each, skewed)
    table["word"] = "w" + table.group.astype(str)
    keys = 'vectors = [1, 2], dimension = true, target = "word"'
    registration = SET.format(seed=rng.integers(1000), keys=keys)
    model = imported(root, table, registration, a=states, b=states + 0.05)
    cone = texts.anisotropy(model)
    found = {
        "anisotropy": cone[2],
        "anisotropy, standardised": texts.anisotropy(model, standardised=True)[2],
        "anisotropy, between layers": cone[2] - cone[0],
        "anisotropy, slope": trends.slope(model.study.cohort("all"), "size", texts.anisotropy)[2],
        "CKA": texts.cka(model, "rows", 2, 1),
        "RSA": texts.rsa(model, "rows", 2, "size"),
        "participation ratio": texts.participation_ratio(model)[2],
        "intrinsic dimension": texts.intrinsic_dimension(model)[2],
        "a user's median": texts.resample(model.study, "rows", np.median, states[:, 2, 0]),
    }
    if each > 1:
        found["self-similarity"] = texts.self_similarity(model)[2]
    return {name: holds(own, geometric_truths(each, skewed)[name]) for name, own in found.items()}


def skewed_geometry(root, rng, each):
    return geometry(root, rng, each, skewed=True)


def options(root, rng, each):
    """Forty options that each lose just the margin, in scores like nDCG's: most queries tie."""
    group = np.arange(ROWS) // each
    moves = rng.random((40, group[-1] + 1))[:, group] < 0.3
    changes = moves * (rng.uniform(-0.5, 0.5, (40, ROWS)) - 0.02 / 0.3)
    sample = Sample(("queries",), "", ROWS, 1000, int(rng.integers(1000)), groups=group)
    means = (functools.partial(resampling.mean, own) for own in changes)
    alone = [sample.estimate(mean, limits=(-1, 1)) for mean in means]
    return {
        "a change in nDCG": holds(alone[0], -0.02),
        "false positive: any of 40 options, each alone": any(one.low > -0.02 for one in alone),
        "false positive: any of 40 options": any(
            one.low > -0.02 for one in resampling.simultaneous(alone)
        ),
    }


PARTS = {part.__name__: part for part in (probes, nulls, geometry, skewed_geometry, options)}
simulations = int(sys.argv[1]) if sys.argv[1:] else 1000
for name in sys.argv[2:] or PARTS:
    shares = {}
    for scenario, each in {"rows": 1, "groups of 4": 4}.items():
        with tempfile.TemporaryDirectory() as folder:
            seeds = (np.random.default_rng([seed, each]) for seed in range(simulations))
            shares[scenario] = pd.DataFrame(
                PARTS[name](Path(folder), rng, each) for rng in seeds
            ).mean()
    print(f"{name}, in % of {simulations}\n{(100 * pd.DataFrame(shares)).round(1)}", flush=True)
