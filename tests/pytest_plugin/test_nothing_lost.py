"""Concurrent, killed and failing runs lose nothing, and leave no earlier success standing."""

import errno
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

from layerclaims.projects.locking import lock

OUTPUTS = ("summary.md", "results.json", "results.html")
KILLED_AS_IT_WRITES = """
import os, signal, sys
from pathlib import Path
replace = Path.replace
Path.replace = lambda self, target: (
    os.kill(os.getpid(), signal.SIGKILL) if target.name == sys.argv[1] else replace(self, target)
)
name = sys.argv[1]
if name.endswith(".lock"):
    from layerclaims.cli import app
    app(["lock"])
else:
    import pytest
    pytest.main(["--claims-record"])
"""


@pytest.fixture
def green(recorded):
    """A project whose last outputs say that its gate passed."""
    assert recorded.run("--claims-gate").ret == 0
    return recorded


def assert_says_that_it_failed(project):
    """Check that every output reports a failure, and that none holds the last run's results."""
    for name in OUTPUTS:
        text = (project.latest / name).read_text(encoding="utf-8")
        assert '"passed": false' in text or "failed" in text
        assert "Gate passed" not in text
        assert str(project.root) not in text
    assert not (project.latest / "cells.csv").exists()


def test_two_records_at_once_are_both_kept(project, pytester):
    pytester.makeconftest("""
        import os, pathlib, time

        def pytest_collection_finish():  # both have read the record by now
            pathlib.Path(f"ready-{os.getpid()}").touch()
            for _ in range(1200):
                if len(list(pathlib.Path().glob("ready-*"))) < 2:
                    time.sleep(0.05)
    """)
    command = [sys.executable, "-m", "pytest", "--claims-record", "-k"]
    runs = [subprocess.Popen([*command, claim]) for claim in ("grows", "falls")]
    assert [run.wait() for run in runs] == [0, 0]
    assert len(json.loads(project.record.read_text())["overall"]) == 2


@pytest.mark.parametrize("name", ["tiny.lock", "tiny.json"])
def test_what_a_killed_writer_leaves_is_ignored_by_git_and_by_the_next_run(project, name):
    (project.root / ".gitignore").write_text(
        (ROOT / "src/layerclaims/scaffolds/gitignore").read_text()
    )
    subprocess.run(["git", "init", "-q"], check=True)
    killed = subprocess.run([sys.executable, "-c", KILLED_AS_IT_WRITES, name])
    assert killed.returncode == -signal.SIGKILL
    assert list(project.root.rglob("*.partial"))
    listed = ["git", "status", "--porcelain", "--untracked-files=all"]
    seen = subprocess.run(listed, check=True, capture_output=True, text=True).stdout
    assert "partial" not in seen
    assert ".layerclaims" not in seen
    assert project.run("--claims-record").ret == 0


@pytest.mark.parametrize("arguments", [[], ["--claims-gate"]])
def test_a_run_that_is_killed_replaces_the_last_outputs(green, pytester, arguments):
    (green.root / "conftest.py").write_text("import os\ndef pytest_runtest_call(): os._exit(9)")
    assert pytester.runpytest_subprocess(*arguments).ret != 0
    assert_says_that_it_failed(green)


@pytest.mark.parametrize(
    "option", ["--collect-only", "--setup-only", "--setup-plan", "--fixtures", "--markers"]
)
def test_the_gate_refuses_a_run_that_runs_nothing(green, monkeypatch, option):
    monkeypatch.setenv("PYTEST_ADDOPTS", option)
    result = green.run("--claims-gate")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*it refuses*{option}*"])
    assert green.run().ret == 0


def test_a_full_disk_gives_a_short_error_and_no_cut_file(green, monkeypatch):
    write = Path.write_text

    def little_room(path, text, *args, **options):
        if len(text) > 5000:
            write(path, text[:100], *args, **options)
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, text, *args, **options)

    monkeypatch.setattr(Path, "write_text", little_room)
    result = green.run("--claims-gate")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["Gate failed*", "*cannot be written (No space left on device)*"])
    result.stdout.no_fnmatch_line("Report:*")
    assert_says_that_it_failed(green)


def test_a_read_only_checkout_gives_a_short_error(green, monkeypatch):
    def refusing(method):
        def refuse(path, *args, **options):
            if path.is_relative_to(green.root):
                raise OSError(errno.EROFS, "Read-only file system")
            return method(path, *args, **options)

        return refuse

    for name in ("mkdir", "unlink"):
        monkeypatch.setattr(Path, name, refusing(getattr(Path, name)))
    result = green.run("--claims-gate", "-p", "no:cacheprovider")
    monkeypatch.undo()
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["*Read-only file system*are an earlier run's."])


def test_the_document_is_written_without_pytest_metadata(green):
    assert green.run("--claims-gate", "-p", "no:metadata").ret == 0
    assert "Variability grows." in (green.latest / "results.html").read_text(encoding="utf-8")


def test_a_crashed_control_shows_on_its_claims_row_and_neither_is_recorded(project):
    project.extend(
        '[claims.null]\nstatement = "s"\nstatus = "post hoc"\n'
        'control_for = "grows"\ncriterion = { above = 0 }',
        '@pytest.mark.claim("null")\ndef test_null(claim, model):\n'
        '    claim.check(1 / (model.id != "c"))',
    )
    result = project.run("--claims-record")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*Variability grows.*null crashed*"])
    for name in ("summary.md", "results.html"):
        assert "null crashed" in (project.latest / name).read_text(encoding="utf-8")
    record = json.loads(project.record.read_text())
    assert {key.split(" | ")[0] for part in ("overall", "cells") for key in record[part]} == {
        "falls"
    }


def test_a_lock_whose_registration_was_renamed_fails_the_gate(project):
    lock(project.study, None)
    project.edit("below = 0", "below = 9")
    project.registration.rename(project.registration.with_stem("other"))
    (project.root / "fixtures/tiny").rename(project.root / "fixtures/other")
    result = project.run("--claims-gate")
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*tiny.lock: its study has no registration*"])
