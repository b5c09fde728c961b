"""An experiment as a study: the notebook's numbers, with a lock, a rehearsal and a verdict."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("torch")
import tiny_models
from support import extract, quiet, start

import layerclaims as lc
from layerclaims import texts
from layerclaims._progress import Reporter
from layerclaims.errors import StaleEvidence
from layerclaims.models import shards, sharing
from layerclaims.models.runner import Runner
from layerclaims.projects.discovery import open_study
from layerclaims.projects.locking import lock
from layerclaims.rehearsal import running

TABLE = pd.DataFrame(
    [
        (f"{a}{b} is", f"{b}{a} is", f" {a}", f" {b}", a, a < b)
        for a, b in itertools.permutations("abcdefg", 2)
    ],
    columns=["text", "source", "answer", "foil", "kin", "early"],
)
OTHERS = TABLE.assign(text=TABLE.text + " so")  # on which a study chooses its heads
PATCH = {"source": "source", "answer": "answer", "foil": "foil", "group": "kin"}
STUDY = """\
format = 2
title = "Tiny"
cohorts.tiny.models = ["model"]
extraction.pooling = "last"

[stimuli]
kind = "texts"
sets.own.file = "rows.csv"
probes.early = { set = "own", label = "early", penalty = 1, permutations = 0 }

[stimuli.experiments.looks]
method = "attention"
file = "others.csv"
to = "first"

[stimuli.experiments.out]
method = "ablate"
file = "rows.csv"
answer = "answer"
heads = { of = "looks", top = 2 }
draws = 5

[stimuli.experiments.push]
method = "steer"
file = "rows.csv"
answer = "answer"
direction = "early"
layer = -2
draws = 5

[claims.out]
statement = "Some head matters."
status = "registered"
criterion = { above = 0 }
"""
CLAIM_TEST = """\
import pytest
from layerclaims import texts

@pytest.mark.claim("out")
def test_it(claim, model):
    claim.check(texts.experiment(model, "out").effect)
"""
FORBID_TORCH = """\
import sys

def pytest_unconfigure():
    assert "torch" not in sys.modules
"""


@pytest.fixture
def model(tmp_path, cache):
    tiny_models.with_head("llama").save_pretrained(tmp_path / "model")
    tiny_models.tokenizer().save_pretrained(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def project(model):
    tables = {"rows.csv": TABLE.to_csv(index=False), "others.csv": OTHERS.to_csv(index=False)}
    project = start(model.parent, STUDY, tables)
    project.tests.write_text(CLAIM_TEST)
    return project


def test_register_gives_the_same_numbers_under_pytest_with_no_torch(model):
    root = model.parent
    patched = lc.patch(model, TABLE, site="heads", at="all", direct=True, **PATCH)
    lc.register(patched, "one", cell="1.2", metric="direct.effect", above=-9, root=root)
    lc.register(patched, "any", above=-9, root=root)
    steered = lc.steer(model, TABLE[::-1], np.arange(32.0), layer=1, answer="answer", draws=9)
    lc.register(steered, "push", above=-9, root=root)

    (root / "conftest.py").write_text(FORBID_TORCH)
    subprocess.run([sys.executable, "-m", "pytest", "--claims-gate"], cwd=root, check=True)

    cells = lc.load_results(root).cells.set_index("claim")[["value", "low", "high"]]
    notebook_estimates = {
        "one": patched.direct.simultaneous[1, 2],
        "any": patched.largest,
        "push": steered.effect,
    }
    for claim, estimate in notebook_estimates.items():
        expected = [estimate.value, estimate.low, estimate.high]
        assert list(cells.loc[claim]) == pytest.approx(expected, rel=1e-9)
    statement = open_study("one", root).registration.claims["one"].statement
    assert (
        "direct change in logit difference after patching head 1.2 at every position is above -9"
        in statement
    )
    methods = (root / "reports/latest/methods.md").read_text()
    assert "adding a direction to the residual stream at layer 1, at the last token" in methods
    assert "<svg" in patched._repr_html_() + steered._repr_html_()


def test_a_study_takes_its_heads_and_its_direction_from_its_own_results(project, model):
    lock(project.study, None)
    extract(project)
    extracted = project.study.model("model")
    heads = lc.attention(model, OTHERS, to="first").cells(2)
    probe = lc.probe(lc.read(model, TABLE, pooling="last"), "early", penalty=1, permutations=0)
    notebook_results = {
        "out": lc.ablate(model, TABLE, answer="answer", heads=heads, draws=5),
        "push": lc.steer(model, TABLE, probe, layer=2, answer="answer", draws=5),
    }
    for name, expected in notebook_results.items():
        registered = texts.experiment(extracted, name)
        np.testing.assert_allclose(registered.by_row, expected.by_row, atol=1e-5)
        np.testing.assert_allclose(registered.null, expected.null, atol=1e-5)

    # Sorting the file changes neither the evidence nor the lock.
    (project.root / "rows.csv").write_text(TABLE[::-1].to_csv(index=False))
    reversed_rows = texts.experiment(project.study.model("model"), "out").by_row
    assert list(reversed_rows[::-1]) == list(texts.experiment(extracted, "out").by_row)
    assert project.study.changes_since_lock() == []

    project.edit("top = 2", "top = 3")
    assert len(project.study.changes_since_lock()) == 1
    with pytest.raises(StaleEvidence, match=r"experiments\.out\.heads\.top is 2"):
        project.study.model("model").arrays()


def test_a_negative_top_takes_the_lowest_heads(project, model):
    project.edit("top = 2", "top = -2")
    lock(project.study, None)
    extract(project)
    attention = lc.attention(model, OTHERS, to="first").by_row.mean(axis=0)
    blocks, heads = np.unravel_index(np.argsort(attention, axis=None)[:2], attention.shape)
    lowest = [f"{block}.{head}" for block, head in zip(blocks, heads, strict=True)]
    expected = lc.ablate(model, TABLE, answer="answer", heads=lowest, draws=0)
    registered = texts.experiment(project.study.model("model"), "out")
    np.testing.assert_allclose(registered.by_row, expected.by_row, atol=1e-5)


def test_a_top_of_zero_is_refused(project):
    project.edit("top = 2", "top = 0")
    with pytest.raises(lc.LayerclaimsError, match="0 takes nothing"):
        open_study("tiny", project.root)


def test_a_registered_prediction_knows_its_models_depth_before_any_fixture(model):
    new = TABLE.assign(text=TABLE.text + " so", source=TABLE.source + " so")
    lc.register(lc.patch(model, TABLE, **PATCH), "new", above=0, rows=new, root=model.parent)
    registered = open_study("new", model.parent).model("model")
    assert not registered.level
    assert registered.blocks == json.loads((model / "config.json").read_text())["num_hidden_layers"]


def test_an_experiment_is_rehearsed_with_no_model(project):
    outcome = running.rehearse(project.study, Reporter("tiny", quiet()), 4, width=8)["out"]
    assert outcome.placebos >= 4
    assert "as it stands" not in outcome.words
    project.edit("{ above = 0 }", "{ above = 0, p_below = 0.05 }")  # with 5 draws, p is 1/6 or more
    outcome = running.rehearse(project.study, Reporter("tiny", quiet()), 2, width=8)["out"]
    assert "cannot be supported as it stands. There are too few draws" in outcome.words


def test_a_claim_that_no_result_could_support_is_not_locked(model):
    is_new = TABLE.text.str.contains("g")
    seen, new = TABLE[~is_new], TABLE[is_new]
    pilot = lc.steer(model, seen, np.arange(32.0), layer=1, answer="answer", group="kin", draws=19)
    with pytest.raises(lc.LayerclaimsError, match=r"with draws=19, p is at least 0\.1,"):
        lc.register(pilot, "new", p_below=0.05, rows=new[new.kin != "g"], root=model.parent)
    with pytest.raises(lc.LayerclaimsError, match="there are 2 groups, and an interval needs 6"):
        lc.register(pilot, "new", above=0, rows=new[:4].assign(kin=[*"aabb"]), root=model.parent)
    assert list(model.parent.iterdir()) == [model]


def test_a_sweep_resumes_and_is_shared_through_the_cache(model, monkeypatch, capsys):
    monkeypatch.setattr(shards, "MOST_EDITED_TOKENS", 100)
    uninterrupted = lc.patch(in_memory(model), TABLE, **PATCH).by_row
    shard_sizes = []
    original_run = Runner.run

    def run_until_the_third_shard(self, rows, advance):
        shard_sizes.append(len(rows))
        if len(shard_sizes) == 3:
            raise KeyboardInterrupt
        return original_run(self, rows, advance)

    monkeypatch.setattr(Runner, "run", run_until_the_third_shard)
    with pytest.raises(KeyboardInterrupt):
        lc.patch(model, TABLE, **PATCH)
    assert np.array_equal(lc.patch(model, TABLE, **PATCH).by_row, uninterrupted)
    assert f"ran on {42 - sum(shard_sizes[:2])} of 42 rows" in capsys.readouterr().err


def test_a_later_process_takes_a_share_and_writes_no_fixture(project, monkeypatch):
    monkeypatch.setattr(sharing, "launched", lambda: sharing.Process(1, 2, 1))
    assert "attention ran on 42 of 42" in extract(project)
    assert not project.study.model("model").level
    monkeypatch.setattr(sharing, "launched", lambda: sharing.ALONE)
    assert "attention ran" not in extract(project)
    assert texts.experiment(project.study.model("model"), "looks").by_row.shape == (42, 3, 4)


def in_memory(folder):
    """Load a model as a user would, so that its results share no cache with the folder's."""
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(folder), tiny_models.tokenizer()
