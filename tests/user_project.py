"""A project that tests drive as its user would: by editing files and running commands.

Nothing here imports layerclaims, so a test that uses it survives a rewrite of the package.
"""

import csv
import json
import os
import shutil

from commands import run_module


class UserProject:
    """A folder with one study. Its cache lies inside it, so a copy of the folder is complete."""

    def __init__(self, root, study):
        self.root = root
        self.study = study
        self.registration = f"preregistration/{study}.toml"
        self.tests = f"tests/claims/test_{study.replace('-', '_')}.py"

    def copy_to(self, root):
        shutil.copytree(self.root, root)
        return UserProject(root, self.study)

    def read(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")

    def append(self, name, text):
        self.write(name, f"{self.read(name)}\n{text}\n")

    def replace(self, name, old, new):
        text = self.read(name)
        assert old in text, f"{name} does not contain {old!r}"
        self.write(name, text.replace(old, new, 1))

    def _run(self, module, arguments):
        environment = os.environ | {
            "LAYERCLAIMS_CACHE": str(self.root / ".cache"),
            "COLUMNS": "400",
        }
        environment.pop("PYTEST_XDIST_WORKER", None)
        for compiled in self.root.glob("**/__pycache__"):  # Python dates them to the second.
            shutil.rmtree(compiled)
        finished = run_module(module, *arguments, cwd=self.root, env=environment)
        finished.stdout += finished.stderr
        return finished

    def layerclaims(self, *arguments, status=0):
        """Run the command line, check its exit status, and return all that it printed."""
        finished = self._run("layerclaims", arguments)
        assert finished.returncode == status, finished.stdout
        assert "Traceback" not in finished.stdout, finished.stdout
        return " ".join(finished.stdout.split())

    def amend(self, reason="A reason."):
        return self.layerclaims("lock", self.study, "--amend", reason)

    def pytest(self, *arguments, status=0):
        """Run the claims, check pytest's exit status unless it is None, and return its output."""
        finished = self._run("pytest", ["-q", "-p", "no:hypothesispytest", *arguments])
        assert status in (None, finished.returncode), finished.stdout
        return " ".join(finished.stdout.split())

    def export(self, name):
        """Return the text of a file that the last run wrote, with its spacing evened out."""
        return " ".join(self.read(f"reports/latest/{name}").split())

    def claims(self):
        """Return each claim's entry in the last run's `results.json`."""
        results = json.loads(self.read("reports/latest/results.json"))
        return results["studies"][self.study]["claims"]

    def statuses(self):
        return {name: claim["status"] for name, claim in self.claims().items()}

    def cells(self):
        return list(csv.DictReader(self.read("reports/latest/cells.csv").splitlines()))
