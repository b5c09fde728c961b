"""What was released keeps working.

tests/released/0.1.0 is a frozen copy of that release's studies, and is never updated. Its
fixtures are those in fixtures/, which their digests there pin.
"""

import hashlib
import json
import os
import shutil

import pytest
from support import ROOT

from layerclaims import open_study

RELEASE = ROOT / "tests/released/0.1.0"
STUDIES = [path.stem for path in sorted(RELEASE.glob("preregistration/*.toml"))]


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


@pytest.mark.parametrize("study", STUDIES)
def test_a_released_registration_keeps_its_digest(tmp_path, study):
    copy_out(study, tmp_path)
    stored = json.loads((RELEASE / f"preregistration/{study}.lock").read_bytes())
    latest = [stored, *stored["amendments"]][-1]["digest"]
    assert open_study(study, tmp_path).meaning().digest == latest


def test_files_stored_in_format_1_still_pass_the_gate(preloaded, pytester):
    """tests/format-1 holds each stored format as it was first written. Never update it."""
    shutil.copytree(ROOT / "tests/format-1", pytester.path, dirs_exist_ok=True)
    (pytester.path / "claims.txt").rename(pytester.path / "test_claims.py")
    result = pytester.runpytest("--claims-gate")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["Gate passed. Verdicts that differ from the record: none."])
