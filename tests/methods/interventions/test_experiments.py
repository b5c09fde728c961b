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


@pytest.fixture
def model(tmp_path, cache):
    tiny_models.with_head("llama").save_pretrained(tmp_path / "model")
    tiny_models.tokenizer().save_pretrained(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def project(model):
    tables = {"rows.csv": TABLE.to_csv(index=False), "others.csv": OTHERS.to_csv(index=False)}
    found = start(model.parent, STUDY, tables)
    found.tests.write_text(
        "import pytest\nfrom layerclaims import texts\n@pytest.mark.claim('out')\n"
        "def test_it(claim, model):\n    claim.check(texts.experiment(model, 'out').effect)\n"
    )
    return found


def test_register_gives_the_same_numbers_under_pytest_with_no_torch(model):
    found = lc.patch(model, TABLE, site="heads", at="all", direct=True, **PATCH)
    lc.register(found, "one", cell="1.2", metric="direct.effect", above=-9, root=model.parent)
    lc.register(found, "any", above=-9, root=model.parent)
    pushed = lc.steer(model, TABLE[::-1], np.arange(32.0), layer=1, answer="answer", draws=9)
    lc.register(pushed, "push", above=-9, root=model.parent)
    (model.parent / "conftest.py").write_text(
        "import sys\ndef pytest_unconfigure():\n    assert 'torch' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-m", "pytest", "--claims-gate"], cwd=model.parent, check=True)
    cells = lc.load_results(model.parent).cells.set_index("claim")[["value", "low", "high"]]
    for name, own in {
        "one": found.direct.simultaneous[1, 2],
        "any": found.largest,
        "push": pushed.effect,
    }.items():
        assert list(cells.loc[name]) == pytest.approx([own.value, own.low, own.high], rel=1e-9)
    said = "direct change in logit difference after patching head 1.2 at every position is above -9"
    assert said in open_study("one", model.parent).registration.claims["one"].statement
    methods = (model.parent / "reports/latest/methods.md").read_text()
    assert "adding a direction to the residual stream at layer 1, at the last token" in methods
    assert "<svg" in found._repr_html_() + pushed._repr_html_()


def test_a_study_takes_its_heads_and_its_direction_from_its_own_results(project, model):
    lock(project.study, None)
    extract(project)
    own, heads = project.study.model("model"), lc.attention(model, OTHERS, to="first").cells(2)
    probe = lc.probe(lc.read(model, TABLE, pooling="last"), "early", penalty=1, permutations=0)
    expected = {
        "out": lc.ablate(model, TABLE, answer="answer", heads=heads, draws=5),
        "push": lc.steer(model, TABLE, probe, layer=2, answer="answer", draws=5),
    }
    for name, each in expected.items():
        np.testing.assert_allclose(texts.experiment(own, name).by_row, each.by_row, atol=1e-5)
        np.testing.assert_allclose(texts.experiment(own, name).null, each.null, atol=1e-5)
    (project.root / "rows.csv").write_text(TABLE[::-1].to_csv(index=False))
    again = texts.experiment(project.study.model("model"), "out").by_row
    assert (list(again[::-1]), project.study.changes_since_lock()) == (
        list(texts.experiment(own, "out").by_row),
        [],
    )
    project.edit("top = 2", "top = 3")
    assert len(project.study.changes_since_lock()) == 1
    with pytest.raises(StaleEvidence, match=r"experiments\.out\.heads\.top is 2"):
        project.study.model("model").arrays()


def test_a_registered_prediction_knows_its_models_depth_before_any_fixture(model):
    new = TABLE.assign(text=TABLE.text + " so", source=TABLE.source + " so")
    lc.register(lc.patch(model, TABLE, **PATCH), "new", above=0, rows=new, root=model.parent)
    registered = open_study("new", model.parent).model("model")
    assert not registered.level
    assert registered.blocks == json.loads((model / "config.json").read_text())["num_hidden_layers"]


def test_an_experiment_is_rehearsed_with_no_model(project):
    found = running.rehearse(project.study, Reporter("tiny", quiet()), 4, width=8)["out"]
    assert found.placebos >= 4
    assert "as it stands" not in found.words
    project.edit("{ above = 0 }", "{ above = 0, p_below = 0.05 }")  # with 5 draws, p is 1/6 or more
    found = running.rehearse(project.study, Reporter("tiny", quiet()), 2, width=8)["out"]
    assert "cannot be supported as it stands. There are too few draws" in found.words


def test_a_claim_that_no_result_could_support_is_not_locked(model):
    is_new = TABLE.text.str.contains("g")
    seen, new = TABLE[~is_new], TABLE[is_new]
    found = lc.steer(model, seen, np.arange(32.0), layer=1, answer="answer", group="kin", draws=19)
    with pytest.raises(lc.LayerclaimsError, match=r"with draws=19, p is at least 0\.1,"):
        lc.register(found, "new", p_below=0.05, rows=new[new.kin != "g"], root=model.parent)
    with pytest.raises(lc.LayerclaimsError, match="there are 2 groups, and an interval needs 6"):
        lc.register(found, "new", above=0, rows=new[:4].assign(kin=[*"aabb"]), root=model.parent)
    assert list(model.parent.iterdir()) == [model]


def test_a_sweep_resumes_and_is_shared_through_the_cache(model, monkeypatch, capsys):
    monkeypatch.setattr(shards, "MOST_EDITED_TOKENS", 100)
    whole, calls, run = (
        lc.patch((*_loaded(model),), TABLE, **PATCH).by_row,
        [],
        Runner.run,
    )

    def dying(self, rows, advance):
        calls.append(len(rows))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return run(self, rows, advance)

    monkeypatch.setattr(Runner, "run", dying)
    with pytest.raises(KeyboardInterrupt):
        lc.patch(model, TABLE, **PATCH)
    assert np.array_equal(lc.patch(model, TABLE, **PATCH).by_row, whole)
    assert f"ran on {42 - sum(calls[:2])} of 42 rows" in capsys.readouterr().err


def test_a_later_process_takes_a_share_and_writes_no_fixture(project, monkeypatch):
    monkeypatch.setattr(sharing, "launched", lambda: sharing.Process(1, 2, 1))
    assert "attention ran on 42 of 42" in extract(project)
    assert not project.study.model("model").level
    monkeypatch.setattr(sharing, "launched", lambda: sharing.ALONE)
    assert "attention ran" not in extract(project)
    assert texts.experiment(project.study.model("model"), "looks").by_row.shape == (42, 3, 4)


def _loaded(folder):
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(folder), tiny_models.tokenizer()
