"""The quick tests in a new environment: at the declared lower bounds, or on another Python.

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
parser = argparse.ArgumentParser()
parser.add_argument("versions", choices=["lowest", "newest"])
parser.add_argument("python", nargs="?", default=sys.executable)
parser.add_argument("--no-extract", action="store_true")
parser.add_argument("--keep", metavar="DIR", help="build the environment here, and leave it")
options = parser.parse_args()

project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
extras = project["optional-dependencies"]
wanted = project["dependencies"] + ([] if options.no_extract else extras["extract"])
wanted += [
    each for each in extras["dev"] if each.startswith(("hypothesis", "pytest", "pytrec", "pyyaml"))
]
if options.versions == "lowest":
    wanted = [re.sub(r">=([\d.]+).*", r"==\1", each) for each in wanted]

with tempfile.TemporaryDirectory() as scratch:
    folder = options.keep or scratch
    python = Path(folder, "Scripts" if sys.platform == "win32" else "bin", "python")
    subprocess.run([options.python, "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", *wanted, "-e", ROOT], check=True)
    quick = ["-m", "not hub", "--ignore=tests/claims", "--ignore=tests/report/test_browser.py"]
    quick += ["--deselect=tests/test_released.py", "-q", "-n", "2", "--tb=short"]
    sys.exit(subprocess.run([python, "-m", "pytest", *quick], cwd=ROOT).returncode)
