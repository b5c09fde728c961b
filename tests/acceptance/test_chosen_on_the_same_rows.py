"""What was chosen on some rows is not tested on those rows, or its interval allows for the search.

The model is untrained and each row's answer is a coin flip, so every true effect is zero.
"""

import json
import string

import numpy as np
import pytest
from user_project import UserProject

import layerclaims as lc

tiny_models = pytest.importorskip("tiny_models")

COLUMNS = {"text": "text", "answer": "answer", "foil": "foil"}
REGISTRATION = """\
format = 2
title = "Chosen heads"

[stimuli]
kind = "texts"

[stimuli.experiments.sweep]
method = "ablate"
file = "choosing.jsonl"
answer = "answer"
foil = "foil"
group = "group"
site = "heads"

[stimuli.experiments.best]
method = "ablate"
file = "testing.jsonl"
answer = "answer"
foil = "foil"
group = "group"
heads = { of = "sweep", top = 3 }
draws = 0

[cohorts.main]
models = ["tiny"]

[claims.matters]
statement = "The strongest heads matter."
status = "registered"
criterion = { above = 0 }
"""
TESTS = """\
import pytest

from layerclaims import texts


@pytest.mark.claim("matters")
def test_matters(claim, model):
    claim.check(texts.experiment(model, "best").effect)
"""


def coin_flips(seed, count=30, first_group=0):
    """Make random texts, each of which has "a" or "b" for its answer and the other as its foil."""
    rng = np.random.default_rng(seed)
    rows = []
    for number in range(count):
        answer, foil = rng.permutation(["a", "b"]).tolist()
        text = "".join(rng.choice(list(string.ascii_lowercase), 6))
        group = f"group {first_group + number}"
        rows.append({"text": text, "answer": f" {answer}", "foil": f" {foil}", "group": group})
    return rows


@pytest.fixture
def project(tmp_path, monkeypatch):
    tiny_models.with_head("gpt2").save_pretrained(tmp_path / "tiny")
    tiny_models.tokenizer().save_pretrained(tmp_path / "tiny")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LAYERCLAIMS_CACHE", str(tmp_path / ".cache"))
    return UserProject(tmp_path, "chosen")


def write_study(project, choosing, testing):
    project.write(project.registration, REGISTRATION)
    project.write(project.tests, TESTS)
    for name, rows in {"choosing": choosing, "testing": testing}.items():
        project.write(f"{name}.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))


@pytest.mark.parametrize("command", ["lock", "rehearse", "extract"])
def test_a_study_that_chooses_and_tests_heads_on_one_table_is_refused(project, command):
    write_study(project, coin_flips(0), coin_flips(0))
    message = project.layerclaims(command, "chosen", status=1)
    assert "stimuli.experiments.best: the heads were chosen on rows that share 30 texts" in message
    assert not (project.root / "preregistration/chosen.lock").exists()


def test_other_rows_of_the_same_groups_are_refused_too(project):
    write_study(project, coin_flips(0), coin_flips(1, first_group=28))
    assert "share 2 groups" in project.layerclaims("lock", "chosen", status=1)


def test_heads_that_were_chosen_on_other_groups_get_a_verdict(project):
    write_study(project, coin_flips(0), coin_flips(1, first_group=30))
    project.layerclaims("lock", "chosen")
    project.layerclaims("extract", "chosen")
    project.pytest("--claims-record")
    (cell,) = project.cells()
    assert float(cell["ci_low"]) < float(cell["value"]) < float(cell["ci_high"])


def test_a_notebook_gives_no_interval_for_heads_on_the_rows_that_chose_them(project):
    rows = coin_flips(0)
    heads = lc.ablate("tiny", rows, site="heads", **COLUMNS).cells(3)

    circular = lc.ablate("tiny", rows, heads=heads, draws=9, **COLUMNS)
    assert np.isnan(circular.effect.low)
    assert circular.effect.pvalue is None
    assert "the heads were chosen on rows that share 30 texts" in repr(circular)
    with pytest.raises(lc.LayerclaimsError, match="Nothing was written, because the heads"):
        lc.register(circular, "circular", above=0)

    held_out = lc.ablate("tiny", coin_flips(1), heads=heads[:2], draws=9, **COLUMNS)
    assert held_out.effect.low < held_out.effect.high


def test_a_probes_direction_is_not_ablated_for_the_answers_that_it_was_fitted_to(project):
    rows = coin_flips(0)
    states = lc.read("tiny", rows, text="text", pooling="last")
    probe = lc.probe(states, "answer", permutations=0)
    arguments = {"direction": probe, "layer": 2, "draws": 9, **COLUMNS}
    assert "the probe was fitted on rows" in repr(lc.ablate("tiny", rows, **arguments))
    assert np.isfinite(lc.ablate("tiny", coin_flips(1), **arguments).effect.low)


def test_the_best_cell_of_a_grid_of_noise_is_seldom_above_zero(project):
    """The cell's own interval is above zero in about a quarter of such tables."""
    tables = 40
    above_zero = {"by name": 0, "max": 0}
    for seed in range(tables):
        sweep = lc.ablate("tiny", coin_flips(seed), site="heads", **COLUMNS)
        above_zero["by name"] += sweep.effect[sweep.cells(1)[0]].low > 0
        above_zero["max"] += sweep.effect.max().low > 0
    assert max(above_zero.values()) <= 4, above_zero  # A rate of 2.5% gives more 0.3% of the time.


@pytest.mark.parametrize("cell", ["1.2", (1, 2), ("34%", 2)])
def test_a_cell_that_is_registered_on_its_own_rows_allows_for_the_search(project, cell):
    sweep = lc.ablate("tiny", coin_flips(0), site="heads", **COLUMNS)
    lc.register(sweep, "chosen", cell=cell, above=0)
    project.pytest("--claims-record")
    (judged,) = project.cells()
    uncorrected = sweep.effect[1, 2]
    assert float(judged["value"]) == pytest.approx(sweep.change[:, 1, 2].mean(), rel=1e-4)
    # Over twelve cells, Bonferroni's rule widens a normal interval by half.
    judged_width = float(judged["ci_high"]) - float(judged["ci_low"])
    assert judged_width > 1.25 * (uncorrected.high - uncorrected.low)


def test_a_layer_that_is_registered_on_its_own_rows_allows_for_the_search(project):
    states = lc.read("tiny", coin_flips(0, count=80), text="text", pooling="last")
    probe = lc.probe(states, "answer", permutations=0)
    lc.register(probe, "chosen", layers=2, above=0.5)
    project.pytest("--claims-record")
    (judged,) = project.cells()
    uncorrected = probe.auc[2]
    assert float(judged["value"]) == pytest.approx(uncorrected.value)
    assert float(judged["ci_low"]) < uncorrected.low - 0.01
