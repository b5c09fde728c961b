"""What was released keeps working.

tests/released/0.1.0 is a frozen copy of that release's studies, and is never updated. Its
fixtures are those in fixtures/, which their digests there pin.
"""

import hashlib
import json
import os
import shutil

import numpy as np
import pytest
import surface
from support import ROOT, Project, import_states, needs_mirror, planted, write_pairs

from layerclaims import magnitudes, open_study

RELEASE = ROOT / "tests/released/0.1.0"
SURFACE = json.loads((RELEASE / "surface.json").read_text(encoding="utf-8"))
STUDIES = [path.stem for path in sorted(RELEASE.glob("preregistration/*.toml"))]
# The verdicts that a correction has changed since. That release recorded each as not supported.
CORRECTED = {
    # Three signs cannot give the p-value that it asks for.
    "scalar-variability": {
        ("sign-test-by-model", "paper", "one_sign_for_each_model"): "inconclusive"
    },
    # These two intervals were too narrow, and now cover.
    "embedding-geometry": {
        ("coverage", "simulation", "a_step_in_r_between_layers"): "supported",
        ("coverage", "simulation", "a_participation_ratio"): "supported",
    },
}


def copy_out(study, folder):
    """Write what `layerclaims init --from STUDY` wrote in that release."""
    for pattern in (f"*/**/{study}.*", f"tests/claims/test_{study.replace('-', '_')}.py"):
        for path in RELEASE.glob(pattern):
            target = folder / path.relative_to(RELEASE)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
    shutil.copytree(
        ROOT / "fixtures" / study, folder / "fixtures" / study, copy_function=os.symlink
    )


def test_the_released_fixtures_are_unchanged():
    for line in (RELEASE / "fixtures.sha256").read_text().splitlines():
        digest, name = line.split()
        assert hashlib.sha256((ROOT / name).read_bytes()).hexdigest() == digest, name


@needs_mirror
@pytest.mark.parametrize("study", STUDIES)
def test_a_released_study_passes_the_gate_but_for_its_corrected_verdicts(pytester, study):
    copy_out(study, pytester.path)
    result = pytester.runpytest_subprocess("-q", "--claims-gate", "--tb=line")
    results = json.loads((pytester.path / "reports/latest/results.json").read_bytes())
    changed = {problem["text"].partition(". If that")[0] for problem in results["problems"]}
    assert changed == {
        f"{study}: {name} was not supported, and is now {verdict}"
        for (claim, subject, part), verdict in CORRECTED.get(study, {}).items()
        for name in (f"{claim}-{subject}-{part}", f"{claim}-overall-{subject}-{part}")
    }
    assert result.ret == bool(changed)


@pytest.mark.parametrize("study", STUDIES)
def test_a_released_registration_keeps_its_digest(tmp_path, study):
    copy_out(study, tmp_path)
    stored = json.loads((RELEASE / f"preregistration/{study}.lock").read_bytes())
    latest = [stored, *stored["amendments"]][-1]["digest"]
    assert open_study(study, tmp_path).meaning().digest == latest


def test_the_released_upgrade_gate_passes_a_model_that_equals_its_baseline(preloaded, pytester):
    shutil.copytree(RELEASE / "upgrade-gate", pytester.path, dirs_exist_ok=True)
    write_pairs(pytester.path / "data/pairs.csv", np.arange(120) % 6)
    study = open_study("upgrade-gate", pytester.path)
    states = np.random.default_rng(0).standard_normal((240, 2, 40))
    for model in study.selected:
        import_states(model, states)
    assert pytester.runpytest("--claims-gate").ret == 0


def test_files_stored_in_format_1_still_pass_the_gate(preloaded, pytester):
    """tests/format-1 holds each stored format as it was first written. Never update it."""
    shutil.copytree(ROOT / "tests/format-1", pytester.path, dirs_exist_ok=True)
    (pytester.path / "claims.txt").rename(pytester.path / "test_claims.py")
    result = pytester.runpytest("--claims-gate")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["Gate passed. Verdicts that differ from the record: none."])


@pytest.mark.parametrize("name", SURFACE["functions"])
def test_a_released_function_takes_the_same_arguments(name):
    released, present = SURFACE["functions"][name], surface.functions()[name]
    assert present[: len(released)] == released
    assert all("=" in added for added in present[len(released) :])


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_a_released_command_takes_the_same_flags(command):
    assert set(SURFACE["commands"][command]) <= set(surface.commands()[command])


def test_the_released_attributes_and_keywords(tmp_path):
    model = Project(tmp_path).add("a", planted(1))
    assert (model.id, model.label, model.level, model.blocks) == ("a", "a", "extraction", 2)
    assert model.study.cohort("tiny") == model.study.selected
    assert model.study.registration.stimuli.kind == "templates"
    assert model.study.registration.analysis.min_pairs == 100
    exponent, theil_sen, excluded = magnitudes.scaling(model)
    assert (exponent.value[1], theil_sen[1], excluded[1]) == pytest.approx((1, 1, 0), abs=0.05)
    choices = {"measure": "proj", "estimator": "theil-sen", "outliers": False, "normalised": False}
    found = magnitudes.mean_exponent(model, "all", **choices, without_carrier=1, without_values=[2])
    assert found.value == pytest.approx(1, abs=0.05)
