"""A claim is called registered only if nothing that decides it changed after its evidence existed.

The study has two claims on two tables. Each test changes something after both have evidence, and
says which claims must then be post hoc.
"""

import numpy as np
import pytest
from user_project import UserProject

REGISTRATION = """\
format = 2
title = "Two probes"

[stimuli]
kind = "texts"

[stimuli.sets.nouns]
file = "nouns.csv"

[stimuli.sets.verbs]
file = "verbs.csv"

[stimuli.probes.animacy]
set = "nouns"
label = "label"
penalty = 10
permutations = 0

[stimuli.probes.tense]
set = "verbs"
label = "label"
penalty = 10
permutations = 0

[analysis]
resamples = 100

[layers]
middle = [1]

[cohorts.main]
models = ["a", "b"]

[claims.animacy-is-readable]
statement = "Animacy is readable."
status = "registered"
layers = "middle"
criterion = { above = 2 }

[claims.tense-is-readable]
statement = "Tense is readable."
status = "registered"
criterion = { above = 0.5 }
"""
TESTS = """\
import pytest

from layerclaims import texts
from shared_settings import *

TENSE_LAYER = 2


@pytest.fixture
def metric():
    return "auc"


def score(model, probe, metric):
    return texts.probe(model, probe, metric)


@pytest.mark.claim("animacy-is-readable")
def test_animacy(claim, model, layer, metric):
    claim.check(score(model, "animacy", metric)[layer])


@pytest.mark.claim("tense-is-readable")
def test_tense(claim, model):
    claim.check(score(model, "tense", "auc")[TENSE_LAYER + TABLE["shift"]])
"""
FIGURE = """
import matplotlib

from layerclaims import Table, exhibit

matplotlib.rcParams["font.size"] = 9
COLUMNS = ["Model", "AUC"]


@exhibit("tense-is-readable")
def scores(study):
    rows = [[model.label, float(score(model, "tense", "auc")[1])] for model in study.selected]
    return Table(COLUMNS, rows, "The score of each model.")
"""
ANIMACY, TENSE = "animacy-is-readable", "tense-is-readable"
ROWS = 40
SETTINGS = "tests/claims/shared_settings.py"


def write_table(project, name, prefix):
    lines = [f"{prefix} {row},{row % 2}" for row in range(ROWS)]
    project.write(f"{name}.csv", "\n".join(["text,label", *lines, ""]))


def import_states(project, model, seed=0):
    """Give a model states in which both labels are easy to read at each of three layers."""
    states = np.random.default_rng([seed, ord(model)]).standard_normal((2 * ROWS, 3, 4))
    states[1::2] += 3
    np.save(project.root / "states.npy", states.astype(np.float32))
    project.layerclaims("import", "two", "states.npy", "--model", model, "--replace")


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    project = UserProject(tmp_path_factory.mktemp("locked"), "two")
    project.write(project.registration, REGISTRATION)
    project.write(project.tests, TESTS)
    project.write(SETTINGS, 'TABLE = {"shift": 0}\ndef unused():\n    return 1\n')
    write_table(project, "nouns", "noun")
    write_table(project, "verbs", "verb")
    project.layerclaims("lock", "two")
    return project


@pytest.fixture(scope="module")
def extracted(locked, tmp_path_factory):
    project = locked.copy_to(tmp_path_factory.mktemp("extracted") / "project")
    import_states(project, "a")
    import_states(project, "b")
    project.pytest("--claims-record")
    assert project.statuses() == {ANIMACY: "registered", TENSE: "registered"}
    return project


@pytest.fixture
def study(extracted, tmp_path):
    return extracted.copy_to(tmp_path / "project")


def post_hoc_claims(project):
    project.pytest("--claims-record")
    return {name for name, status in project.statuses().items() if status == "post hoc"}


def test_a_lowered_threshold_is_post_hoc_everywhere_with_its_original_criterion(study):
    assert study.claims()[ANIMACY]["verdicts"][0]["verdict"] == "not supported"
    study.replace(study.registration, "above = 2", "above = 0.6")
    study.amend("It failed.")
    terminal = study.pytest("--claims-record")

    claim = study.claims()[ANIMACY]
    assert (claim["verdicts"][0]["verdict"], claim["status"]) == ("supported", "post hoc")
    assert "above 2" in claim["original_criterion"]
    assert f"Registered before the evidence: {TENSE}." in terminal
    assert {(cell["claim"], cell["status"]) for cell in study.cells()} == {
        (ANIMACY, "post hoc"),
        (TENSE, "registered"),
    }
    for name in ("results.html", "summary.md", "methods.md", "tables/two.md", "tables/two.tex"):
        assert "above 2" in study.export(name), name
        assert "post hoc" in study.export(name).lower(), name
    assert "All its claims were registered" not in study.export("methods.md")


def test_going_back_to_the_original_criterion_restores_the_claim(study):
    study.replace(study.registration, "above = 2", "above = 0.6")
    study.amend()
    study.replace(study.registration, "above = 0.6", "above = 2")
    study.amend()
    assert post_hoc_claims(study) == set()


CHANGES_TO_THE_REGISTRATION = {
    "its layers": ('layers = "middle"', "layers = [2]", {ANIMACY}),
    "its window of layers": ("middle = [1]", "middle = [2]", {ANIMACY}),
    "its rule": ("above = 2 }", "above = 2 }\nholds = { models = 1 }", {ANIMACY}),
    "its parts": ("above = 0.5 }", "above = 0.5 }\nparts = { only = {} }", {TENSE}),
    "a model dropped": ('["a", "b"]', '["a"]', {ANIMACY, TENSE}),
    "a shared setting": ("resamples = 100", "resamples = 101", {ANIMACY, TENSE}),
    "its wording": ("Animacy is readable.", "A probe reads animacy.", set()),
    "a cohort's name": ("cohorts.main", "cohorts.both", set()),
}


@pytest.mark.parametrize("change", CHANGES_TO_THE_REGISTRATION)
def test_an_amendment_makes_post_hoc_just_the_claims_that_it_decides(study, change):
    old, new, expected = CHANGES_TO_THE_REGISTRATION[change]
    study.replace(study.registration, old, new)
    study.amend()
    assert post_hoc_claims(study) == expected


CHANGES_TO_THE_CODE = {
    "the cell that it reads": ("[layer])", "[layer - 1])", {ANIMACY}),
    "a constant": ("TENSE_LAYER = 2", "TENSE_LAYER = 1", {TENSE}),
    "a fixture": ('return "auc"', 'return "accuracy"', {ANIMACY}),
    "a shared helper": ("probe, metric)\n", "probe, metric) + 2\n", {ANIMACY, TENSE}),
}


@pytest.mark.parametrize("change", CHANGES_TO_THE_CODE)
def test_an_edit_to_code_makes_post_hoc_just_the_claims_that_reach_it(study, change):
    old, new, expected = CHANGES_TO_THE_CODE[change]
    study.replace(study.tests, old, new)
    study.amend()
    assert post_hoc_claims(study) == expected


def test_changing_an_object_under_another_name_is_post_hoc(study):
    study.append(study.tests, 'settings = TABLE\nsettings["shift"] = -1')
    study.amend()
    assert post_hoc_claims(study) == {TENSE}


def test_another_test_module_counts_only_if_it_changes_what_a_claim_uses(study):
    plots = "tests/claims/test_plots.py"
    study.write(plots, "from shared_settings import TABLE\nSHOWN = dict(TABLE, shift=-1)\n")
    study.replace(SETTINGS, "return 1", "return 2")
    study.pytest("--claims-gate")
    assert study.statuses() == {ANIMACY: "registered", TENSE: "registered"}

    study.append(plots, "_ = TABLE.update(SHOWN)")
    assert "test_plots.py: its code was added" in study.pytest("--claims-gate", status=1)
    study.amend()
    assert post_hoc_claims(study) == {TENSE}


def test_an_unamended_edit_fails_the_gate_and_touches_only_its_claim(study):
    study.replace(study.tests, "TENSE_LAYER = 2", "TENSE_LAYER = 1")
    assert "changed since its lock" in study.pytest("--claims-gate", status=1)
    assert study.statuses() == {ANIMACY: "registered", TENSE: "post hoc"}


def test_a_figure_needs_no_amendment(study):
    study.append(study.tests, FIGURE)
    study.pytest("--claims-gate")
    assert study.statuses() == {ANIMACY: "registered", TENSE: "registered"}
    assert "The score of each model." in study.export("results.html")


def test_a_new_claim_is_post_hoc_and_leaves_the_others_registered(study):
    study.append(
        study.registration,
        '[stimuli.probes.second]\nset = "nouns"\nlabel = "label"\npenalty = 1\npermutations = 0\n'
        '[claims.new]\nstatement = "New."\nstatus = "registered"\ncriterion = { above = 0.5 }',
    )
    study.append(
        study.tests,
        '@pytest.mark.claim("new")\ndef test_new(claim, model):\n'
        '    claim.check(score(model, "second", "auc")[0])',
    )
    import_states(study, "a")
    import_states(study, "b")
    assert post_hoc_claims(study) == {"new"}
    study.amend()
    assert post_hoc_claims(study) == {"new"}


def test_swapping_the_data_is_post_hoc_even_if_the_old_fixtures_are_deleted(study):
    for fixture in (study.root / "fixtures/two").iterdir():
        fixture.unlink()
    write_table(study, "nouns", "another noun")
    study.amend("The first rows did not work.")
    import_states(study, "a", seed=1)
    import_states(study, "b", seed=1)
    assert post_hoc_claims(study) == {ANIMACY}
    assert "the data of “nouns”" in study.claims()[ANIMACY]["post_hoc_because"]


def test_a_model_that_is_added_before_its_own_evidence_is_registered(study):
    study.replace(study.registration, '["a", "b"]', '["a", "b", "c"]')
    study.amend()
    import_states(study, "c")
    assert post_hoc_claims(study) == set()


def test_a_model_that_is_added_after_its_own_evidence_is_not(study):
    import_states(study, "c")
    study.replace(study.registration, '["a", "b"]', '["a", "b", "c"]')
    study.amend()
    assert post_hoc_claims(study) == {ANIMACY, TENSE}


def test_an_amendment_before_any_evidence_is_shown_as_such(locked, tmp_path):
    study = locked.copy_to(tmp_path / "project")
    study.replace(study.registration, "above = 2", "above = 0.6")
    assert "before any evidence: A slip." in study.amend("A slip.")
    import_states(study, "a")
    import_states(study, "b")
    assert post_hoc_claims(study) == set()
    assert "before any evidence" in study.export("methods.md")
    assert "before any evidence: A slip." in study.export("results.html")
    assert "changed after the lock" not in study.export("results.html")

    study.replace(study.registration, "Tense is readable.", "A probe reads tense.")
    assert "before any evidence: Later." not in study.amend("Later.")


def test_restoring_an_earlier_lock_does_not_hide_an_amendment(locked, tmp_path):
    study = locked.copy_to(tmp_path / "project")
    study.replace(study.registration, "above = 0.5", "above = 3")
    study.amend()
    import_states(study, "a")
    for name in (study.registration, "preregistration/two.lock"):
        study.write(name, locked.read(name))
    assert TENSE in post_hoc_claims(study)

    study.replace(study.registration, "above = 0.5", "above = 0.6")
    study.amend("Another first amendment.")
    assert TENSE in post_hoc_claims(study)
