"""Run the quick tests in a new environment: at the declared lower bounds, or on another Python.

Usage: python benchmarks/bounds.py lowest [PYTHON]
       python benchmarks/bounds.py newest PYTHON

With `lowest`, every requirement of pyproject.toml is installed at its lower bound. Pass
--no-extract where there is no CPU build of torch at that version, or for that Python.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TEST_TOOLS = ("hypothesis", "pytest", "pytrec", "pyyaml")
QUICK_TESTS = [
    "-m",
    "not hub",
    "--ignore=tests/claims",
    "--ignore=tests/report/test_browser.py",
    "--deselect=tests/test_released.py",
]


def requirements(lowest, with_extract):
    """List what the quick tests need, as declared or pinned to the lower bounds."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    declared = list(project["dependencies"])
    if with_extract:
        declared += extras["extract"]
    for requirement in extras["dev"]:
        if requirement.startswith(TEST_TOOLS):
            declared.append(requirement)
    if lowest:
        return [re.sub(r">=([\d.]+).*", r"==\1", requirement) for requirement in declared]
    return declared


parser = argparse.ArgumentParser()
parser.add_argument("versions", choices=["lowest", "newest"])
parser.add_argument("python", nargs="?", default=sys.executable)
parser.add_argument("--no-extract", action="store_true")
parser.add_argument("--keep", metavar="DIR", help="build the environment here, and leave it")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch:
    environment = arguments.keep or scratch
    python = Path(environment, "Scripts" if sys.platform == "win32" else "bin", "python")
    packages = requirements(arguments.versions == "lowest", not arguments.no_extract)
    subprocess.run([arguments.python, "-m", "venv", environment], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", *packages, "-e", ROOT], check=True)
    tests = subprocess.run([python, "-m", "pytest", "-qn2", "--tb=short", *QUICK_TESTS], cwd=ROOT)
    sys.exit(tests.returncode)
