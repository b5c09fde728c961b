"""A rehearsal's warning follows the claim into the gate and into every export."""

import numpy as np
import pytest
from user_project import UserProject

REGISTRATION = """\
format = 2
title = "A bound that noise passes"

[stimuli]
kind = "texts"

[stimuli.sets.rows]
file = "rows.csv"

[stimuli.probes.label]
set = "rows"
label = "label"
penalty = 10
permutations = 0

[analysis]
resamples = 100

[cohorts.main]
models = ["a"]

[models.a]
blocks = 1

[claims.readable]
statement = "The label is readable."
status = "registered"
must_hold = true
criterion = { above = 0.1 }

[report]
rows."The label is readable" = ["readable"]
"""
TESTS = """\
import pytest

from layerclaims import texts


@pytest.mark.claim("readable")
def test_readable(claim, model):
    claim.check(texts.probe(model, "label", "auc").value[1])
"""
ROWS = 80
QUICKLY = ("--count", 10, "--width", 8)


@pytest.fixture(scope="module")
def rehearsed(tmp_path_factory):
    """A locked study whose claim any placebo passes, since chance gives an AUC of 0.5."""
    project = UserProject(tmp_path_factory.mktemp("rehearsed"), "easy")
    project.write(project.registration, REGISTRATION)
    project.write(project.tests, TESTS)
    project.write("rows.csv", "text,label\n" + "".join(f"w{n},{n % 2}\n" for n in range(ROWS)))
    project.layerclaims("lock", "easy")
    project.layerclaims("rehearse", "easy", *QUICKLY, status=1)
    states = np.random.default_rng(0).standard_normal((ROWS, 2, 4))
    states[1::2] += 1.5
    np.save(project.root / "states.npy", states.astype(np.float32))
    project.layerclaims("import", "easy", "states.npy", "--model", "a")
    return project


@pytest.fixture
def study(rehearsed, tmp_path):
    return rehearsed.copy_to(tmp_path / "project")


def test_a_doubtful_claim_fails_the_gate_and_every_export_says_why(study):
    terminal = study.pytest("--claims-gate", status=1)
    assert "10 of 10 placebos passed this claim" in terminal
    assert "Run `layerclaims rehearse easy`" in terminal
    assert "Next: Fix the claim that failed its rehearsal" in terminal
    exports = ["results.html", "results.json", "summary.md", "methods.md", "cells.csv"]
    for name in [*exports, "tables/easy.md", "tables/easy.tex"]:
        assert "10 of 10 placebos" in study.export(name), name
    assert "‡ marks a claim that a rehearsal" in study.export("tables/easy--by-model.md")


def test_the_warning_outlasts_an_amendment_that_leaves_the_claim_as_it_was(study):
    study.replace(study.registration, "The label is readable.", "A probe reads the label.")
    study.amend()
    assert "10 of 10 placebos" in study.pytest("--claims-gate", status=1)


def test_a_smaller_rehearsal_does_not_lift_the_warning(study):
    study.layerclaims("rehearse", "easy", "--count", 1, "--width", 8, status=1)
    assert "placebos passed this claim" in study.pytest("--claims-gate", status=1)


def test_mending_the_claim_lifts_the_warning(study):
    study.replace(study.registration, "above = 0.1", "above = 0.8")
    study.amend()
    study.pytest("--claims-gate")
    assert "placebos" not in study.export("methods.md")


def test_a_damaged_record_of_the_rehearsal_does_not_pass_the_gate(study):
    study.write("reports/rehearsals/easy.json", "{")
    assert "rehearsals/easy.json: is not a rehearsal" in study.pytest("--claims-gate", status=1)
