"""A user's edit as a locked study, whose lock and fixture cover its code."""

import importlib
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

torch = pytest.importorskip("torch")
import tiny_models  # noqa: E402
from support import extract, quiet, start  # noqa: E402

import layerclaims as lc  # noqa: E402
from layerclaims import texts  # noqa: E402
from layerclaims._progress import Reporter  # noqa: E402
from layerclaims.errors import StaleEvidence  # noqa: E402
from layerclaims.projects.locking import lock  # noqa: E402
from layerclaims.rehearsal import running  # noqa: E402

TABLE = pd.DataFrame({"text": [f"a {n} cat" for n in range(12)], "answer": " x", "foil": " y"})
ANSWERS = {"answer": "answer", "foil": "foil"}
EDITS = """\
from pathlib import Path

import torch


def scale(states, factor):
    return states * factor


def shift(states):
    return states + float(Path(__file__).with_name("shift.txt").read_text())


def top_logit(logits):
    return torch.amax(logits, dim=1)
"""
STUDY = """\
format = 2
title = "Tiny"
cohorts.tiny.models = ["model"]

[stimuli]
kind = "texts"

[stimuli.experiments.own]
method = "intervene"
file = "rows.csv"
metric = "edits.py:top_logit"
capture.late = { site = "key", block = -1, head = 1 }
gradients = true

[stimuli.experiments.own.conditions]
halved = [{ site = "mlp", block = 1, function = "edits.py:scale", settings = { factor = 0.5 } }]
shifted = [{ site = "residual", block = 0, function = "edits.py:shift", at = "last" }]

[claims.own]
statement = "Halving matters."
status = "registered"
criterion = { excludes = 0 }
"""
TEST = """\
import pytest
from layerclaims import texts


@pytest.mark.claim("own")
def test_it(claim, model):
    result = texts.experiment(model, "own")
    assert result.gradients["late"].shape[:2] == (12, 2)
    claim.check(result.effect["halved"])
"""
NO_TORCH = "import sys\n\n\ndef pytest_unconfigure():\n    assert 'torch' not in sys.modules\n"


@pytest.fixture
def model(tmp_path, cache):
    tiny_models.with_head("llama").save_pretrained(tmp_path / "model")
    tiny_models.tokenizer().save_pretrained(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def project(model):
    files = {"rows.csv": TABLE.to_csv(index=False), "edits.py": EDITS, "shift.txt": "0.25"}
    started = start(model.parent, STUDY, files | {"conftest.py": NO_TORCH})
    started.tests.write_text(TEST)
    return started


def in_study(project):
    return texts.experiment(project.study.model("model"), "own")


def run_claims(root):
    command = [sys.executable, "-m", "pytest", "--claims-record"]
    subprocess.run(command, cwd=root, check=True)
    return lc.load_results(root).verdicts.iloc[0]


def test_a_locked_study_gives_the_notebooks_numbers_with_no_torch(project, model):
    lock(project.study, None)
    extract(project)
    conditions = {
        "halved": lc.Edit("mlp", 1, lambda states: states / 2),
        "shifted": lc.Edit("residual", 0, lambda states: states + 0.25, at="last"),
    }
    capture = {"late": lc.Capture("key", -1, head=1)}
    expected = lc.intervene(
        model, TABLE, conditions, metric=lambda x: x.amax(dim=1), capture=capture, gradients=True
    )
    np.testing.assert_allclose(in_study(project).by_row, expected.by_row, atol=1e-5)
    np.testing.assert_allclose(in_study(project).states["late"], expected.states["late"], atol=1e-5)
    assert run_claims(project.root).status == "registered"


def test_changing_an_edits_code_makes_the_fixture_stale_and_the_claim_post_hoc(project):
    lock(project.study, None)
    extract(project)
    before = in_study(project).by_row
    project.edit("def scale", "# A comment changes nothing.\ndef scale", project.root / "edits.py")
    assert project.study.changes_since_lock() == []
    np.testing.assert_array_equal(in_study(project).by_row, before)

    project.edit("states * factor", "states * -factor", project.root / "edits.py")
    assert [change.file for change in project.study.changes_since_lock()] == ["edits.py"]
    with pytest.raises(StaleEvidence, match=r"edits\.py.*changed since it was made"):
        in_study(project)
    lock(project.study, "The sign was wrong.")
    extract(project)
    assert np.abs(in_study(project).by_row - before)[:, 0].min() > 0
    assert run_claims(project.root).status == "post hoc"


def test_the_cache_notices_a_file_that_the_study_does_not_list(project):
    assert "ran on 12 of 12" in extract(project)
    assert "ran on" not in extract(project)
    before = in_study(project).by_row
    (project.root / "shift.txt").write_text("2")
    assert "ran on 12 of 12" in extract(project)
    assert np.abs(in_study(project).by_row - before)[:, 1].min() > 0


def test_a_listed_file_and_the_order_of_conditions_are_part_of_the_lock(project):
    project.edit("gradients = true", 'gradients = true\nfiles = ["shift.txt"]')
    lock(project.study, None)
    (project.root / "shift.txt").write_text("2")
    assert project.study.changes_since_lock()
    (project.root / "shift.txt").write_text("0.25")
    halved, shifted = (line for line in STUDY.splitlines() if "function =" in line)
    project.edit(f"{halved}\n{shifted}", f"{shifted}\n{halved}")
    assert project.study.changes_since_lock()


def test_it_is_rehearsed_without_running_the_users_code(project):
    (project.root / "edits.py").write_text(EDITS + "\nraise SystemExit\n")
    rehearsal = running.rehearse(project.study, Reporter("tiny", quiet()), 4, width=8)["own"]
    assert rehearsal.placebos >= 4
    assert "as it stands" not in rehearsal.words


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("edits.py:shift", "edits.py:shfit", r"unknown function 'shfit' \(did you mean 'shift'"),
        ("edits.py:shift", "../edits.py:shift", "must be in the project"),
        ("edits.py:shift", "shift", r"own\.conditions\.shifted\.0\.function: 'shift' is not a"),
        ("factor = 0.5", "size = 0.5", "row .*the edit `scale` .*unexpected keyword argument"),
        ("gradients = true", 'to = "first"', "`intervene` has no argument `to`.*`attention`"),
        ('"intervene"', '"intervine"', "did you mean 'intervene'"),
    ],
)
def test_a_bad_registration_is_named(project, old, new, message):
    project.edit(old, new)
    with pytest.raises(lc.LayerclaimsError, match=message):
        extract(project)


def test_register_copies_a_notebooks_functions_with_what_they_capture(model):
    vector, factor = torch.linspace(-1, 1, 32), np.float64(0.5)

    def squash(states):
        """It calls another function, which is copied too."""
        return torch.tanh(shrink(states))

    def shrink(states):
        return states * factor

    conditions = {
        f"added {size}": lc.Edit("mlp", 0, lambda states, size=size: states + size * vector)
        for size in (1, -2)
    }
    conditions["two"] = [lc.Edit("mlp", 1, lambda x: -x), lc.Edit("mlp", 2, lambda x: x * 3)]
    conditions["squashed"] = lc.Edit("heads", 1, squash, head=2)
    result = lc.intervene(model, TABLE, conditions, **ANSWERS)
    study = lc.register(result, "my-edits", cell="two", excludes=0, root=model.parent)
    registered = texts.experiment(study.model("model"), "my-edits")
    np.testing.assert_allclose(registered.by_row, result.by_row, atol=1e-6)


def test_register_names_a_function_of_the_project_where_it_is(model, monkeypatch):
    source = "import torch\n\nlayer = torch.nn.Tanh()\n\n\ndef squash(x):\n    return layer(x)\n"
    (model.parent / "own_edits.py").write_text(source)
    monkeypatch.syspath_prepend(model.parent)
    squash = importlib.import_module("own_edits").squash
    result = lc.intervene(model, TABLE, {"it": lc.Edit("mlp", 1, squash)}, **ANSWERS)
    study = lc.register(result, "it", cell="it", excludes=0, root=model.parent)
    assert 'function = "own_edits.py:squash"' in study.path.read_text()

    layer = torch.nn.Tanh()
    result = lc.intervene(model, TABLE, {"it": lc.Edit("mlp", 1, lambda x: layer(x))}, **ANSWERS)
    with pytest.raises(lc.LayerclaimsError, match=r"Nothing was written.*uses `layer`, a Tanh"):
        lc.register(result, "other", cell="it", excludes=0, root=model.parent)


def test_a_trace_and_a_slope_are_registered_and_rehearsed(model):
    rows = TABLE.assign(text=TABLE.text + " is", subject="cat")
    traced = lc.trace(model, rows, subject="subject", blocks=[2, 0], repeats=2, **ANSWERS)
    options = {"layer": [1, 2], "scale": [-1, 1], "draws": 3, **ANSWERS}
    steered = lc.steer(model, rows, np.arange(32.0), **options)
    for name, result, claim in [
        ("traced", traced, {"cell": ("0", "subject last")}),
        ("steered", steered, {"metric": "slope", "cell": "2"}),
    ]:
        study = lc.register(result, name, above=0, root=model.parent, **claim)
        registered = texts.experiment(study.model("model"), name)
        np.testing.assert_allclose(registered.by_row, result.by_row, atol=1e-6)
        assert registered.axes == result.axes
        rehearsal = running.rehearse(study, Reporter(name, quiet()), 4, width=8)[name]
        assert "as it stands" not in rehearsal.words
