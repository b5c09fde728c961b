"""A run that is refused, or that judges nothing, leaves every file of the project as it was."""

import shutil

import pytest
from commands import run_module

import layerclaims as lc

TESTS = "tests/claims/test_nouns.py"


def contents(root):
    files = (path for path in root.rglob("*") if path.is_file() and "cache" not in path.parent.name)
    return {path: path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The example of probing, after one good run."""
    root = tmp_path_factory.mktemp("nouns")
    assert run_module("layerclaims", "init", ".", "--from", "probe", cwd=root).returncode == 0
    assert run_module("pytest", "-p", "no:cacheprovider", cwd=root).returncode == 0
    return root


def test_every_claim_of_the_probing_example_is_supported(finished):
    verdicts = lc.load_results(finished / "reports/latest/results.json").verdicts
    assert dict(zip(verdicts.claim, verdicts.verdict, strict=True)) == dict.fromkeys(
        ["readable", "beats-shuffled", "transfers"], "supported"
    )


@pytest.mark.parametrize(
    ("arguments", "broken_file", "exit_code"),
    [
        ("--claims-record --claims-gate", None, pytest.ExitCode.USAGE_ERROR),
        ("--claims-gate --no-such-option", None, pytest.ExitCode.USAGE_ERROR),
        ("--claims-gate no_such_folder", None, pytest.ExitCode.USAGE_ERROR),
        ("--model no-such-model", None, pytest.ExitCode.USAGE_ERROR),
        ("--claims-record", "preregistration/nouns.toml", pytest.ExitCode.USAGE_ERROR),
        ("--claims-gate", "conftest.py", pytest.ExitCode.USAGE_ERROR),
        ("--claims-gate", TESTS, pytest.ExitCode.INTERRUPTED),
        ("--claims-record --collect-only", TESTS, pytest.ExitCode.INTERRUPTED),
        ("--claims-record --setup-plan", None, pytest.ExitCode.OK),
        ("--claims-gate --help", None, pytest.ExitCode.OK),
    ],
)
def test_nothing_is_deleted_or_overwritten(finished, tmp_path, arguments, broken_file, exit_code):
    root = shutil.copytree(
        finished, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__")
    )
    if broken_file:
        (root / broken_file).write_text("this is neither TOML nor Python")
    before = contents(root)
    assert root / "reports/latest/cells.csv" in before
    done = run_module("pytest", "-p", "no:cacheprovider", *arguments.split(), cwd=root)
    assert done.returncode == exit_code, done.stdout + done.stderr
    assert contents(root) == before
