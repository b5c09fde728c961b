"""Tiny projects on synthetic states, for testing the software.

There is a registration for each kind of study: TEMPLATES, PAIRS, TEXTS and RETRIEVAL. `Project`
writes one into a folder, with helpers to edit it, give it evidence and read its results.
"""

import csv
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from commands import run_module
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
    """Return a console whose output is kept in `console.file`, and is not printed."""
    return Console(file=io.StringIO(), soft_wrap=True)


def planted(alpha, layers=3, carriers=3, values=VALUES, width=6):
    """Make states whose spread over the carriers is very nearly proportional to n ** alpha.

    The shape is (values, carriers, layers, width).
    """
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((carriers, layers, width))
    jitter = rng.uniform(0.95, 1.05, (len(values), 1, layers, 1))
    magnitudes = np.reshape(values, (-1, 1, 1, 1)).astype(float)
    centres = 10 * magnitudes.max() ** max(alpha, 0) * (1 + 0.1 * np.log(magnitudes))
    return (centres + directions * jitter * magnitudes**alpha).astype(np.float32)


def import_states(model, states, replace=False):
    """Give a study's model a fixture from an array, as `layerclaims import` does."""
    path = model.study.root / "states.npy"
    np.save(path, states)
    importing.import_states(model, path, None, {}, quiet(), replace=replace)


def extract(project, *models, name=None, hardware=None, replace=False, **chosen):
    """Do what `layerclaims extract` does, in this process, and return what it printed."""
    console = quiet()
    hardware = hardware or Hardware()
    extracting.extract(project.study, models, name, chosen, hardware, console, replace=replace)
    return console.file.getvalue()


def write_pairs(path, scores):
    rows = [f"first {row:03},second {row:03},{score}" for row, score in enumerate(scores)]
    path.write_text("\n".join(["sentence1,sentence2,score", *rows]))


def layerclaims(*arguments, cwd, check=True, input=""):
    """Run the command line in a new process. Even a failure must print no traceback."""
    process = run_module("layerclaims", *arguments, cwd=cwd, input=input)
    assert "Traceback" not in process.stderr, process.stderr
    if check:
        assert process.returncode == 0, process.stderr
    return process


class Project:
    """A folder with one study, named "tiny", and its tests."""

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
        """Replace some text, by default in the registration."""
        path = path or self.registration
        text = path.read_text(encoding="utf-8")
        assert old in text
        path.write_text(text.replace(old, new), encoding="utf-8")
        # Python would not notice an edit of the same size that is made within the same second.
        for bytecode in path.parent.glob("__pycache__/*"):
            bytecode.unlink()

    def extend(self, registration, tests=""):
        """Append text to the registration and to the tests."""
        for path, text in ((self.registration, registration), (self.tests, tests)):
            path.write_text(f"{path.read_text(encoding='utf-8')}\n{text}\n", encoding="utf-8")

    def add(self, name, states, replace=True):
        """Import states as the fixture of the model with this name, and return that model."""
        import_states(self.study.model(name), states, replace)
        return self.study.model(name)

    def write_pairs(self, scores):
        write_pairs(self.root / "pairs.csv", scores)

    def add_pairs(self, name, states):
        """Import a state for each text, with all the first texts before all the second ones.

        Return the model, and the same states with the shape (pairs, 2, layers, width).
        """
        model = self.add(name, states)
        rows = np.array([pair.row - 2 for pair in model.study.kind.pairs("own")])
        return model, np.stack([states[rows], states[rows + len(rows)]], axis=1)

    def results(self):
        return json.loads((self.latest / "results.json").read_text(encoding="utf-8"))

    def verdicts(self, claim, study="tiny"):
        """List a claim's overall verdicts in the last run, one for each cohort and part."""
        entries = self.results()["studies"][study]["claims"][claim]["verdicts"]
        return [entry["verdict"] for entry in entries]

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


def _text_row(number):
    word, group = f"w{number % 5}", f"g{number // 2:02}"
    label, size, fold = number % 2, number / 4, number // 14
    return f"the {word} of {number}", word, group, label, size, fold, 0, 3, f"a {word} {number}"


def _judgements():
    """Give each of 20 queries one relevant document, and another whose grade is -1, 0 or 1."""
    for query in range(20):
        yield f"q{query:02}", f"{query:03}", 2, 1
        yield f"q{query:02}", f"{query + 20:03}", query % 3 - 1, 1


# The data files of TEXTS and of RETRIEVAL. Each has columns that its registration does not read.
ROWS = csv_of("text,word,group,label,size,fold,start,end,other", map(_text_row, range(40)))
_DOCUMENTS = [(f"{n:03}", f"doc {n} t{n % 7}", f"x{n}") for n in range(40)]
_QUERIES = [(f"q{n:02}", f"ask {n} t{n % 7}", "ab"[n % 2], f"y{n}") for n in range(21)]
SEARCH = {
    "documents.csv": csv_of("id,text,extra", _DOCUMENTS),
    "queries.csv": csv_of("id,text,topic,extra", _QUERIES),
    "judgements.csv": csv_of("query_id,document_id,relevance,extra", _judgements()),
}


def start(folder, registration, files):
    """Make a project with this registration, and with these texts by their paths."""
    project = Project(folder, registration)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return project
