"""What the plugin adds to pytest's start in an unrelated project, and the time of `--help`."""

import subprocess
import sys
import tempfile
from pathlib import Path

from common import LAYERCLAIMS, timed

PYTEST = [sys.executable, "-m", "pytest", "-q"]
COMMANDS = {
    "pytest": PYTEST,
    "pytest without layerclaims": [*PYTEST, "-p", "no:layerclaims"],
    "and without pytest-html": [
        *PYTEST,
        *(f"-pno:{name}" for name in ("layerclaims", "html", "html_fixtures", "metadata")),
    ],
    "layerclaims --help": [*LAYERCLAIMS, "--help"],
}

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "test_other.py").write_text("def test_other(): pass")
    times = {name: [] for name in COMMANDS}
    for _ in range(25):
        for name, command in COMMANDS.items():
            options = {"cwd": folder, "check": True, "capture_output": True}
            times[name].append(timed(lambda c=command, o=options: subprocess.run(c, **o))[0])
for name, seconds in times.items():
    print(f"{name}: {1000 * min(seconds):.0f} ms")
