"""A rehearsal says what a study's claims can show, with no model."""

import re

import numpy as np
import pytest
from commands import run_module
from scipy import optimize, stats
from support import RETRIEVAL, TEXTS, csv_of, layerclaims, quiet, start

from layerclaims._progress import Reporter
from layerclaims.rehearsal import running
from layerclaims.stats import power

HEAD = TEXTS.partition("[claims")[0].replace('baseline = "b"\n', "")
AUC = 'texts.probe(model, "p", "auc")'
# A claim's keys, its statistic, and what its line must say.
CLAIMS = {
    "sound": ("criterion.above = 0.5", f"{AUC}[-1]", r"in [01] of 12.*four times in five"),
    "searching": (
        'layers = "all"\nholds.layers = 1\ncriterion = { above = 0.52, interval = false }',
        f"{AUC}[layer]",
        "many layers, parts or models with no correction",
    ),
    "low": ("criterion.above = 0.2", f"{AUC}[-1]", "a threshold under chance, which is 0.5"),
    "by-word": (  # its rows are grouped by their target word, so the label cannot leak
        "criterion.above = 0.6",
        'texts.probe(model, "leaky", "auc")[-1]',
        r"in [01] of 12 placebos. Even a value of 1 leaves it inconclusive",
    ),
    "absent": ("criterion.below = 0.8", f"{AUC}[-1]", r"no effect.*effect refutes it"),
    "needs-model": (
        "criterion.above = 0",
        'texts.measurement(model, "m")',
        "cannot be rehearsed. The measurement m cannot run on placebos",
    ),
}
MORE = """
[stimuli.sets.words]
file = "rows.csv"
target = "word"
[stimuli.probes.leaky]
set = "words"
label = "even"
penalty = 10
permutations = 0
[stimuli.measurements.m]
function = "m.py:f"
set = "own"
[models.a]
blocks = 6
"""


def study_of(folder, registration, claims, files):
    """Start a project with some claims added to a registration, and a test for each of them.

    `claims` maps each id to a tuple that starts with the claim's keys and its test's statistic.
    """
    tests = "import pytest\nfrom layerclaims import retrieval, texts\n"
    for name, (keys, statistic, *_) in claims.items():
        registration += f'[claims.{name}]\nstatement = "S"\nstatus = "post hoc"\n{keys}\n'
        arguments = "claim, model, layer" if "layers" in keys else "claim, model"
        tests += (
            f"@pytest.mark.claim({name!r})\n"
            f"def test_{name.replace('-', '_')}({arguments}):\n"
            f"    claim.check({statistic})\n"
        )
    project = start(folder, registration, files)
    project.tests.write_text(tests)
    return project


def test_each_fault_is_named_with_no_torch_and_only_the_doubts_are_stored(tmp_path):
    rows = [(f"a w{n % 12} {n}", f"w{n % 12}", n // 2, n % 2, n % 2) for n in range(120)]
    files = {"rows.csv": csv_of("text,word,group,label,even", rows), "m.py": "f = lambda model: 1"}
    files["conftest.py"] = "import sys\nassert 'torch' not in sys.modules\n"
    study_of(tmp_path, HEAD + MORE, CLAIMS, files)
    before = set(tmp_path.rglob("*.*"))
    process = layerclaims(
        "rehearse", "tiny", "--count", "12", "--width", "16", cwd=tmp_path, check=False
    )
    lines = dict(line.split(": ", 1) for line in process.stdout.splitlines())
    for name, line in lines.items():
        _, _, pattern = CLAIMS[name]
        assert re.search(pattern, line), f"{name}: {line}"
    assert list(lines) == list(CLAIMS)
    written = {path.name for path in set(tmp_path.rglob("*.*")) - before}
    assert written - {".layerclaims", ".gitignore"} == {"tiny.json"}


@pytest.mark.long
def test_a_probes_power_is_the_binomials_and_the_lock_keeps_it_for_the_report(tmp_path):
    held = 150
    rows = [(f"text {n}", n, n % 2, n < held) for n in range(held + 400)]
    head = HEAD.replace("permutations = 19", 'permutations = 0\nsplit = "held"')
    claims = {"right": ("criterion.above = 0.6", 'texts.probe(model, "p", "accuracy")[-1]')}
    files = {"rows.csv": csv_of("text,group,label,held", rows)}
    project = study_of(tmp_path, head + "[models.a]\nblocks = 1\n", claims, files)
    layerclaims("lock", "--rehearse", "--count", "60", "--width", "4", cwd=tmp_path)
    outcome = project.study.lock().rehearsal["right"]
    # Clopper and Pearson's interval is above 0.6 when more held-out rows than this are right.
    critical_count = stats.binom.isf(0.025, held, 0.6)
    # The true accuracy at which that happens four times in five.
    accuracy = optimize.brentq(lambda p: stats.binom.sf(critical_count, held, p) - 0.8, 0.5, 1)
    assert outcome.power == pytest.approx(accuracy, abs=0.025)
    project.add("a", np.random.default_rng(0).standard_normal((len(rows), 2, 4)))
    run_module("pytest", cwd=tmp_path)
    assert outcome.words[1:] in (project.latest / "results.html").read_text("utf-8")


def test_a_gate_gives_the_regression_that_it_catches(tmp_path):
    files = {
        "documents.csv": csv_of("id,text", [(n, f"d {n}") for n in range(300)]),
        "queries.csv": csv_of("id,text", [(f"q{n}", f"q {n}") for n in range(300)]),
        "judgements.csv": csv_of("qid,docid,grade", [(f"q{n}", n, 1) for n in range(300)]),
    }
    claims = {
        "gate": (
            "must_hold = true\ncriterion.above = -0.1",
            "retrieval.change_from_baseline(model)",
        ),
        "open": ("criterion.above = -2", "retrieval.change_from_baseline(model)"),
    }
    head = RETRIEVAL.partition("[claims")[0].replace("widths = [4]", "")
    study = study_of(tmp_path, head, claims, files).study
    outcomes = running.rehearse(study, Reporter("tiny", quiet()), 12, width=32)
    gate = outcomes["gate"]
    assert not gate.is_doubtful
    assert outcomes["open"].is_doubtful  # A score between 0 and 1 cannot fall by 2.
    assert gate.supported == 0
    assert "passes 6 of 6 equal candidates" in gate.words
    assert -0.1 < gate.power < -0.05  # the margin, less about one standard error


def test_the_detectable_effect_is_that_of_a_z_test():
    rng = np.random.default_rng(0)
    sizes = np.geomspace(1, 5, 600)
    values = sizes + rng.standard_normal(len(sizes))
    expected = stats.norm.ppf(0.975) + stats.norm.ppf(0.8)
    assert power.detectable(sizes, values, values > 1.96) == pytest.approx(expected, abs=0.15)
