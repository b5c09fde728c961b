"""A claims run on ten times the input, up to each stated limit: its time and its memory.

The states are synthetic and of MiniLM's shape. Usage: python benchmarks/claims_growth.py [NAME ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import LAYERCLAIMS, run

HEAD = 'format = 2\ntitle = "Growth"\ncohorts.all.models = ["a"]\n'
CLAIM = '[claims.{}]\nstatement = "s"\nstatus = "post hoc"\ncriterion.above = -9\n'
TEST = """
import pytest
from layerclaims import magnitudes, pairs

@pytest.mark.claim(*{claims})
def test_it(claim, model):
    claim.check({statistic})
"""
LAYERS, WIDTH = 7, 384


def templates(count, keep="all"):
    stimuli = {"values": list(range(1, count + 1)), "templates": [f"{i} {{N}}" for i in range(5)]}
    keys = "".join(f"{key} = {value}\n" for key, value in stimuli.items())
    return f'[layers]\nprimary = "all"\n[stimuli]\nkind = "templates"\nkeep = "{keep}"\n{keys}'


def values(folder, count, keep="within-value"):
    statistic = "magnitudes.scaling(model).exponent[1] + magnitudes.mean_exponent(model)"
    return templates(count, keep), 5 * count, ["c"], statistic


def values_across(folder, count):
    stimuli, texts, claims, statistic = values(folder, count, "all")
    return stimuli, texts, claims, f'{statistic} + magnitudes.mean_exponent(model, measure="proj")'


def pairs(folder, count):
    rows = (f"first {i},second {i},{i % 6},{i // 5}" for i in range(count))
    (folder / "pairs.csv").write_text("\n".join(["first,second,score,topic", *rows]))
    stimuli = '[stimuli]\nkind = "pairs"\nsets.own = { file = "pairs.csv", group = "topic" }\n'
    statistic = (
        "pairs.quality(model) + pairs.score_correlation(model)[1] + pairs.mean_cosine(model)[1]"
    )
    return stimuli, 2 * count, ["c"], statistic


def claims(folder, count):
    return templates(5), 25, [f"c{i}" for i in range(count)], "1"


def measure(design, count):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        stimuli, texts, ids, statistic = design(folder, count)
        (folder / "preregistration").mkdir()
        registration = HEAD + stimuli + "".join(CLAIM.format(each) for each in ids)
        (folder / "preregistration/s.toml").write_text(registration)
        (folder / "test_s.py").write_text(TEST.format(claims=ids, statistic=statistic))
        shape = (texts, LAYERS, WIDTH)
        np.save(folder / "a.npy", np.random.default_rng(0).standard_normal(shape, np.float32))
        run([*LAYERCLAIMS, "import", "s", "a.npy", "--model", "a"], cwd=folder)
        return run([sys.executable, "-m", "pytest", "-q", "--claims-gate"], cwd=folder)


LIMITS = {values: 10_000, values_across: 10_000, pairs: 100_000, claims: 20_000}
for design, limit in LIMITS.items():
    if design.__name__ in (sys.argv[1:] or [design.__name__]):
        (small, *_), (large, memory, private) = measure(design, limit // 10), measure(design, limit)
        print(
            f"{design.__name__}: {limit // 10:,} take {small:.0f} s and {limit:,} take "
            f"{large:.0f} s, which is {large / small:.1f} times, in {memory:.2f} GB "
            f"({private:.2f} without mapped files)",
            flush=True,
        )
