"""Tiny projects on synthetic states, for testing the software."""

import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console

from layerclaims import open_study
from layerclaims.claims.pipeline import importing
from layerclaims.claims.pipeline.extracting import Hardware
from layerclaims.cli import extracting

ROOT = Path(__file__).parent.parent
VALUES = np.array([1, 2, 5, 10, 20, 50, 100])
needs_mirror = pytest.mark.skipif(
    not os.environ.get("LAYERCLAIMS_DATA"), reason="LAYERCLAIMS_DATA does not name the data mirror"
)

TEMPLATES = """\
format = 2
title = "Tiny"

[stimuli]
kind = "templates"
templates = ["the number {N} is here", "there are {N}", "{N} was the value"]
values = [1, 2, 5, 10, 20, 50, 100]

[analysis]
resamples = 50

[cohorts.tiny]
models = ["a", "b", "c"]

[claims.grows]
statement = "Variability grows."
status = "post hoc"
layers = [1, 2]
criterion = { above = 0 }
holds = { models = "majority" }

[claims.falls]
statement = "Variability falls."
status = "post hoc"
layers = [1, 2]
criterion = { below = 0 }
holds = { models = "majority" }
"""

TESTS = """\
import pytest
from layerclaims import magnitudes

@pytest.mark.claim("grows")
def test_up(claim, model, layer):
    claim.check(magnitudes.scaling(model).exponent[layer])

@pytest.mark.claim("falls")
def test_down(claim, model, layer):
    alpha = magnitudes.scaling(model).exponent[layer]  # down
    claim.check(alpha)
"""

PAIRS = """\
format = 2
title = "Tiny pairs"
baseline = "b"

[stimuli]
kind = "pairs"
slices = 3

[stimuli.sets.own]
file = "pairs.csv"
score_range = [0, 5]
bins = { low = 0, high = 0.6 }
dimensions = true
vectors = [0, -1]

[analysis]
resamples = 200
slow_resamples = 20
min_pairs = 20

[cohorts.tiny]
models = ["a"]

[claims.no-worse]
statement = "No worse."
status = "post hoc"
must_hold = true
settings = { metric = "spearman" }
criterion = { above = -0.1 }
"""


def quiet():
    return Console(file=io.StringIO(), soft_wrap=True)


def planted(alpha, layers=3, carriers=3, values=VALUES, width=6):
    """States whose spread is very nearly proportional to n^alpha."""
    rng = np.random.default_rng(0)
    scatter = rng.standard_normal((carriers, layers, width)) * rng.uniform(
        0.95, 1.05, (len(values), 1, layers, 1)
    )
    size = np.reshape(values, (-1, 1, 1, 1)).astype(float)
    return (
        10 * size.max() ** max(alpha, 0) * (1 + 0.1 * np.log(size)) + scatter * size**alpha
    ).astype(np.float32)


def import_states(model, states, replace=False):
    path = model.study.root / "states.npy"
    np.save(path, states)
    importing.import_states(model, path, None, {}, quiet(), replace=replace)


def extract(project, *models, name=None, hardware=None, replace=False, **chosen):
    console, hardware = quiet(), hardware or Hardware()
    extracting.extract(project.study, models, name, chosen, hardware, console, replace=replace)
    return console.file.getvalue()


def write_pairs(path, scores):
    rows = [f"first {i:03},second {i:03},{score}" for i, score in enumerate(scores)]
    path.write_text("\n".join(["sentence1,sentence2,score", *rows]))


def layerclaims(*arguments, cwd, check=True, input=""):
    command = [sys.executable, "-m", "layerclaims", *arguments]
    done = subprocess.run(command, cwd=cwd, input=input, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


class Project:
    def __init__(self, root, registration=TEMPLATES, tests=TESTS):
        self.root = root
        self.registration = root / "preregistration/tiny.toml"
        self.tests = root / "tests/claims/test_tiny.py"
        self.record = root / "reports/verdicts/tiny.json"
        self.latest = root / "reports/latest"
        for path, text in ((self.registration, registration), (self.tests, tests)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")

    @property
    def study(self):
        return open_study("tiny", self.root)

    def edit(self, old, new, path=None):
        path = path or self.registration
        text = path.read_text(encoding="utf-8")
        assert old in text
        path.write_text(text.replace(old, new), encoding="utf-8")
        for stale in path.parent.glob("__pycache__/*"):  # which go by the size and the second
            stale.unlink()

    def extend(self, registration, tests=""):
        for path, text in ((self.registration, registration), (self.tests, tests)):
            path.write_text(f"{path.read_text(encoding='utf-8')}\n{text}\n", encoding="utf-8")

    def add(self, name, states, replace=True):
        import_states(self.study.model(name), states, replace)
        return self.study.model(name)

    def write_pairs(self, scores):
        write_pairs(self.root / "pairs.csv", scores)

    def add_pairs(self, name, states):
        """Import one row for each text, firsts before seconds. Return them by pair as well."""
        model = self.add(name, states)
        rows = np.array([pair.row - 2 for pair in model.study.kind.pairs("own")])
        return model, np.stack([states[rows], states[rows + len(rows)]], axis=1)

    def results(self):
        return json.loads((self.latest / "results.json").read_text(encoding="utf-8"))

    def verdicts(self, claim, study="tiny"):
        found = self.results()["studies"][study]["claims"][claim]["verdicts"]
        return [each["verdict"] for each in found]

    def cells(self):
        with (self.latest / "cells.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))


TEXTS = """\
format = 2
title = "Tiny texts"
baseline = "b"

[stimuli]
kind = "texts"

[stimuli.sets.own]
file = "rows.csv"
group = "group"
vectors = [-1]

[stimuli.probes.p]
set = "own"
label = "label"
penalty = 10
permutations = 19

[analysis]
resamples = 100

[cohorts.tiny]
models = ["a"]

[claims.readable]
statement = "It can be read."
status = "post hoc"
criterion = { above = 0.5 }
"""

RETRIEVAL = """\
format = 2
title = "Tiny search"
baseline = "b"

[stimuli]
kind = "retrieval"
widths = [4]

[stimuli.sets.own]
documents = "documents.csv"
queries = "queries.csv"
judgements = "judgements.csv"

[analysis]
resamples = 200
min_queries = 5

[cohorts.tiny]
models = ["a"]

[claims.no-worse]
statement = "No worse."
status = "post hoc"
must_hold = true
parts = "sets"
criterion = { above = -0.1 }
"""


def csv_of(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


ROWS = csv_of(
    "text,word,group,label,size,fold,start,end,other",
    [
        (
            f"the w{i % 5} of {i}",
            f"w{i % 5}",
            f"g{i // 2:02}",
            i % 2,
            i / 4,
            i // 14,
            0,
            3,
            f"a w{i % 5} {i}",
        )
        for i in range(40)
    ],
)
SEARCH = {
    "documents.csv": csv_of(
        "id,text,extra", [(f"{i:03}", f"doc {i} t{i % 7}", f"x{i}") for i in range(40)]
    ),
    "queries.csv": csv_of(
        "id,text,topic,extra",
        [(f"q{i:02}", f"ask {i} t{i % 7}", "ab"[i % 2], f"y{i}") for i in range(21)],
    ),
    "judgements.csv": csv_of(
        "query_id,document_id,relevance,extra",
        [(f"q{i:02}", f"{i + 20 * j:03}", (2, i % 3 - 1)[j], 1) for i in range(20) for j in (0, 1)],
    ),
}


def start(folder, registration, files):
    project = Project(folder, registration)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return project
