"""A command that `commands.run_module` forks behaves as one that `python -m` starts."""

import subprocess
import sys

import pytest
from commands import run_module

PROGRAM = """
import os
import sys

print(__name__, sys.argv[1:], os.getcwd(), os.environ["COLOUR"], input(), "torch" in sys.modules)
print("A complaint.", file=sys.stderr)
sys.exit(int(sys.argv[1]))
"""


@pytest.mark.parametrize("status", ["0", "3"])
def test_the_output_and_the_exit_status_are_those_of_a_new_python(tmp_path, monkeypatch, status):
    (tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.setenv("COLOUR", f"shade {status}")
    options = {"cwd": tmp_path, "input": "An answer.\n"}
    command = [sys.executable, "-m", "program", status]
    expected = subprocess.run(command, capture_output=True, text=True, **options)
    forked = run_module("program", status, **options)
    assert forked.returncode == expected.returncode == int(status)
    assert (forked.stdout, forked.stderr) == (expected.stdout, expected.stderr)


def test_an_exception_gives_a_traceback_and_the_status_1(tmp_path):
    (tmp_path / "program.py").write_text("raise KeyError('lost')")
    forked = run_module("program", cwd=tmp_path)
    assert forked.returncode == 1
    assert "Traceback" in forked.stderr
    assert "KeyError: 'lost'" in forked.stderr
