"""Measure what the plugin adds to pytest's start in an unrelated project, and time `--help`."""

import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from common import LAYERCLAIMS, PYTEST, timed

ROUNDS = 25
WITHOUT_HTML = ["-pno:html", "-pno:html_fixtures", "-pno:metadata"]
COMMANDS = {
    "pytest": PYTEST,
    "pytest without layerclaims": [*PYTEST, "-pno:layerclaims"],
    "pytest without layerclaims or pytest-html": [*PYTEST, "-pno:layerclaims", *WITHOUT_HTML],
    "layerclaims --help": [*LAYERCLAIMS, "--help"],
}

times = defaultdict(list)
with tempfile.TemporaryDirectory() as folder:
    Path(folder, "test_other.py").write_text("def test_other(): pass")
    for _ in range(ROUNDS):
        for name, command in COMMANDS.items():
            seconds, _ = timed(subprocess.run, command, cwd=folder, check=True, capture_output=True)
            times[name].append(seconds)
for name in COMMANDS:
    print(f"{name}: {1000 * min(times[name]):.0f} ms")
