"""The commands `status`, `init` and `lock`, and the errors that the command line gives."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support import PAIRS, ROOT, Project, layerclaims, planted, quiet

from layerclaims import LayerclaimsError
from layerclaims.claims.evidence import stamps
from layerclaims.cli import locking, status
from layerclaims.projects import scaffold
from layerclaims.projects.locking import lock


def test_status_gives_each_state_with_its_reason_and_command(tmp_path):
    project = Project(tmp_path)
    project.add("a", planted(1))
    project.edit("there are", "there were")
    project.add("b", planted(2)).extracted.path.write_bytes(b"x")
    project.add("guest", planted(2))
    console = quiet()
    status.show(tmp_path, None, console)
    pytest.LineMatcher(console.file.getvalue().splitlines()).fnmatch_lines(
        [
            "  stale    a: *stimuli.templates*`layerclaims import tiny FILE --model a`*",
            "  damaged  b: truncated*",
            "  missing  c: *`layerclaims extract tiny --model c`*",
            "  present  guest: *not registered",
            "  missing  lock: *`layerclaims lock tiny`*",
        ]
    )


def test_an_error_is_short_and_has_the_remedy(tmp_path):
    Project(tmp_path)
    done = layerclaims("extract", "tny", cwd=tmp_path / "tests", check=False)
    assert done.returncode == 1
    assert done.stderr.endswith("unknown study 'tny' (did you mean 'tiny'?). Allowed: tiny.\n")


def test_extract_without_transformers_names_the_extra_to_install(tmp_path):
    Project(tmp_path)
    code = (
        "import sys; sys.modules['transformers'] = None; from layerclaims.cli import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, "extract", "tiny"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.stderr.startswith("error: Extraction needs")
    assert '".[extract]"' in done.stderr


def test_init_asks_for_a_change_of_folder_only_if_one_is_needed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    elsewhere, here = quiet(), quiet()
    scaffold.init(Path("my study"), "starter", elsewhere)
    scaffold.init(Path(), "starter", here)
    assert "  cd 'my study'\n" in elsewhere.file.getvalue()
    assert "into this folder." in here.file.getvalue()
    assert "  cd " not in here.file.getvalue()


@pytest.mark.parametrize(
    "study", [path.stem for path in sorted(ROOT.glob("preregistration/*.toml"))]
)
def test_init_copies_all_that_a_bundled_studys_verdicts_rest_on(tmp_path, study):
    scaffold.init(tmp_path, study, quiet())
    needed = [
        *ROOT.glob(f"fixtures/{study}/*"),
        *ROOT.glob(f"preregistration/{study}.*"),
        ROOT / f"reports/verdicts/{study}.json",
    ]
    for path in [
        *needed,
        ROOT / f"tests/claims/test_{study.replace('-', '_')}.py",
        ROOT / ".github/workflows/claims.yml",
    ]:
        assert (tmp_path / path.relative_to(ROOT)).read_bytes() == path.read_bytes()


def test_init_overwrites_nothing(tmp_path):
    for name in (".gitignore", "pyproject.toml"):
        (tmp_path / name).write_text("mine")
    scaffold.init(tmp_path, "starter", quiet())
    assert (tmp_path / ".gitignore").read_text() == "mine"
    assert not (tmp_path / "pytest.ini").exists()
    with pytest.raises(LayerclaimsError, match="already exists, and nothing was written"):
        scaffold.init(tmp_path, "starter", quiet())


def test_the_version_is_the_one_in_pyproject(tmp_path):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert layerclaims("--version", cwd=tmp_path).stdout == f"layerclaims {declared}\n"


def test_status_check_fails_on_missing_or_stale_evidence_alone(tmp_path):
    project = Project(tmp_path)
    project.extend('[cohorts.spare]\nmodels = ["d"]\nrequires = "nothing"')
    for name in "ab":
        project.add(name, planted(1))
    assert layerclaims("status", cwd=tmp_path).returncode == 0
    assert layerclaims("status", "--check", cwd=tmp_path, check=False).returncode == 1
    project.add("c", planted(1))
    assert "--model d`. (not required)" in layerclaims("status", "--check", cwd=tmp_path).stdout
    project.add("guest", planted(1))
    project.edit("there are", "there were")
    assert status.show(tmp_path, None, quiet()).faults == 3


def test_status_lists_everything_past_a_fault(tmp_path):
    Project(tmp_path)
    (tmp_path / "preregistration/bad.toml").write_text("not TOML")
    (tmp_path / "preregistration/no-data.toml").write_text(PAIRS)
    (tmp_path / "preregistration/gone.lock").write_text("{}")
    done = layerclaims("status", cwd=tmp_path, check=False)
    assert done.returncode == 1
    pytest.LineMatcher(done.stdout.splitlines()).fnmatch_lines(
        [
            "  damaged  the registration: *bad.toml: not valid TOML*",
            "  damaged  the data: *pairs.csv: no such file*",
            "  missing  b: *",
            "tiny",
            "  missing  c: *",
            "  stale    file: *gone.lock: its study has no registration*",
        ]
    )


def test_the_workflow_goes_at_the_root_of_the_repository(tmp_path):
    (tmp_path / ".git").mkdir()
    scaffold.init(tmp_path / "evals/my search", "retrieval-gate", quiet())
    (path,) = tmp_path.rglob("*.yml")
    assert path == tmp_path / ".github/workflows/claims-evals-my-search.yml"
    for line in ('PROJECT: "evals/my search"', "lfs: true", "merge_group"):
        assert line in path.read_text()


@pytest.mark.parametrize("options", [["--count", "5"], ["--no-rehearse", "--width", "8"]])
def test_lock_refuses_the_settings_of_a_rehearsal_that_would_not_run(tmp_path, options):
    project = Project(tmp_path)
    process = layerclaims("lock", *options, cwd=tmp_path, check=False)
    assert process.returncode != 0
    assert "settings of a rehearsal" in " ".join(process.stderr.split())
    assert project.study.lock() is None


def test_runs_are_refused_outside_retrieval_before_a_model_is_opened(tmp_path):
    Project(tmp_path)
    (tmp_path / "empty").mkdir()  # To open this folder as a model would give another error.
    process = layerclaims(
        "extract", "tiny", "--model", "./empty", "--runs", "runs", cwd=tmp_path, check=False
    )
    assert process.returncode != 0
    assert "only a study of retrieval has runs" in " ".join(process.stderr.split())


@pytest.mark.parametrize(("early_set", "late_set"), [("apples", "pears"), ("pears", "apples")])
def test_lock_warns_of_any_set_that_was_read_before_it(tmp_path, monkeypatch, early_set, late_set):
    project = Project(tmp_path)
    evidence = project.add("a", planted(1)).extracted
    first = {early_set: stamps.now(tmp_path)}
    lock(project.study, None)
    first[late_set] = stamps.now(tmp_path)
    provenance = evidence.stored().model_copy(update={"first": first})
    monkeypatch.setattr(type(evidence), "stored", lambda _: provenance)
    assert "a" in locking._models_read_before_lock(project.study)


def test_status_goes_on_past_a_test_file_that_cannot_be_read(tmp_path):
    project = Project(tmp_path)
    lock(project.study, None)
    (tmp_path / "preregistration/zebra.toml").write_bytes(project.registration.read_bytes())
    project.tests.write_bytes(b"\xff\xfe\x00 def (")
    console = quiet()
    status.show(tmp_path, None, console)
    lines = pytest.LineMatcher(console.file.getvalue().splitlines())
    lines.fnmatch_lines(["  damaged  lock: *test_tiny.py*", "zebra", "  missing  lock: *"])
