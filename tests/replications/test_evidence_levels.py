"""The bundled magnitude study with each level of evidence for the paper's models."""

import hashlib
import json
import os
import shutil

import numpy as np
import pytest
from support import needs_mirror, planted, quiet

from layerclaims import LayerclaimsError, magnitudes, open_study
from layerclaims.claims.verdicts import gate, plan
from layerclaims.claims.verdicts.cell_verdict import judge_cell
from layerclaims.claims.verdicts.checked_statistic import read_statistic
from layerclaims.claims.verdicts.modes import Mode
from layerclaims.claims.verdicts.overall_verdict import judge_overall
from layerclaims.claims.verdicts.record import Record
from layerclaims.projects import scaffold

STUDY = "scalar-variability"


@pytest.fixture
def copy(preloaded, pytester):
    """Copy the study into an empty project, and give a function that runs some of its claims.

    That function takes an expression for pytest's -k, and any more arguments. It returns pytest's
    result, and each claim's first verdict with the level of its evidence.
    """
    scaffold.init(pytester.path, STUDY, quiet())

    def run(selection, *arguments):
        result = pytester.runpytest("-k", f"overall-paper and ({selection})", *arguments)
        results_path = pytester.path / "reports/latest/results.json"
        results = json.loads(results_path.read_text(encoding="utf-8"))
        verdicts = {}
        for name, claim in results["studies"][STUDY]["claims"].items():
            first = claim["verdicts"][0]
            verdicts[name] = first["verdict"], first["level"]
        return result, verdicts

    return run


def git_digest(path):
    content = path.read_bytes()
    return "git:" + hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def plant_states(root, mirror, *, pin=True):
    """Write states in the author's layout, whose variability is proportional to the magnitude.

    With `pin`, the registration is changed to expect these files' digests.
    """
    study = open_study(STUDY, root)
    states = planted(1, layers=33, carriers=5, values=magnitudes.values(study), width=24)
    states[3, 2] = np.nan  # a failed vector
    registration_text = study.path.read_text(encoding="utf-8")
    for model in study.cohort("paper"):
        file = model.spec.archived.states
        path = mirror / "weber" / file
        path.parent.mkdir(parents=True)
        np.savez(path, per_carrier=states, centroids=np.zeros(1))
        if pin:
            pinned_digest = study.registration.archive.files[file]
            registration_text = registration_text.replace(pinned_digest, git_digest(path))
    study.path.write_text(registration_text, encoding="utf-8")


def test_with_no_archive_the_claims_skip_and_name_the_command(offline, copy):
    result, verdicts = copy("H1 or table-1", "-rs")
    assert result.ret == 0
    assert verdicts == dict.fromkeys(["H1", "H1-choices", "table-1"], ("not evaluated", ""))
    result.stdout.fnmatch_lines(["*Run `layerclaims fetch`*"])


def test_with_no_archive_the_abstract_says_whose_models_it_is_not_about(offline, copy, pytester):
    pytester.runpytest("-k", "H2 and overall and not choices")
    page = (pytester.path / "reports/latest/results.html").read_text(encoding="utf-8")
    assert "own models were not judged in this run." in page


@needs_mirror
def test_archived_states_take_over_and_the_run_stays_green(monkeypatch, tmp_path, request):
    shutil.copytree(
        f"{os.environ['LAYERCLAIMS_DATA']}/weber", tmp_path / "weber", copy_function=shutil.copyfile
    )
    for folder in tmp_path.rglob("*/"):
        folder.chmod(0o755)
    monkeypatch.setenv("LAYERCLAIMS_DATA", str(tmp_path))
    copy = request.getfixturevalue("copy")
    plant_states(request.getfixturevalue("pytester").path, tmp_path)
    result, verdicts = copy("H1 or H2 or E4 or E5 or E6 or log-geometry or table-1")
    assert result.ret == 0
    assert verdicts.pop("table-1") == ("supported", "archived results")
    assert verdicts["H1"] == verdicts["H2"] == ("supported", "archived states")
    assert {level for _, level in verdicts.values()} == {"archived states"}
    result.stdout.fnmatch_lines(["*33 failed vectors are left out*"])


def test_archived_states_that_are_not_the_pinned_ones_are_refused(offline, copy, pytester, cache):
    plant_states(pytester.path, cache / "data", pin=False)
    with pytest.raises(
        LayerclaimsError, match=r"hidden_states.npz: does not match its pinned digest"
    ):
        magnitudes.scaling(open_study(STUDY, pytester.path).cohort("paper")[0])


@needs_mirror
def test_a_lower_level_does_not_stand_in_for_the_one_that_the_gate_requires(pytester):
    scaffold.init(pytester.path, STUDY, quiet())
    path = pytester.path / f"preregistration/{STUDY}.toml"
    text = path.read_text(encoding="utf-8")
    text = text.replace('requires = "archived results"', 'requires = "archived states"')
    path.write_text(text.replace('= ["archived results"]', '= ["archived states"]'), "utf-8")
    study = open_study(STUDY, pytester.path)
    case = next(c for c in plan.cases(study, "H3", by_model=False) if c.cohort == "paper")
    supported = read_statistic(case.spec.criterion, 0.5)
    result = judge_overall(case, [judge_cell(case, cell, supported) for cell in case.cells])
    assert (result.verdict, str(result.level)) == ("supported", "archived results")
    problem = gate.verdict_problem(Mode.GATE, Record(study.record_path), case, result)
    assert "fetch --states" in problem.text
