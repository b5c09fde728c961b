"""The workflow that layerclaims writes for GitHub Actions must install and pass as it is.

These tests play GitHub's part. They clone the user's project, so that they miss whatever Git
ignores, and run the workflow's commands in a Python that has nothing installed but pip.
"""

import os
import subprocess
import venv

import numpy as np
import pytest
import yaml
from support import layerclaims

import layerclaims as lc


def git(*arguments, cwd):
    author = ["-c", "user.name=A user", "-c", "user.email=user@example.org"]
    subprocess.run(["git", *author, *arguments], cwd=cwd, check=True, capture_output=True)


def commit_and_clone(repository, clone):
    git("add", "--all", cwd=repository)
    git("commit", "--no-gpg-sign", "--message", "Add the claims", cwd=repository)
    git("clone", repository, clone, cwd=repository)


class Runner:
    """A stand-in for one of GitHub's machines, which keeps all its files in one folder."""

    def __init__(self, folder):
        self.python_folder = folder / "python"
        self.summary = folder / "summary.md"
        venv.create(self.python_folder, symlinks=True, with_pip=True)
        self.variables = {}
        for name, value in os.environ.items():  # pip needs this machine's settings for its index.
            if not name.startswith(("PYTHON", "PYTEST_", "LAYERCLAIMS_")):
                self.variables[name] = value
        self.variables |= {
            "PATH": f"{self.python_folder}/bin{os.pathsep}{os.defpath}",
            "GITHUB_STEP_SUMMARY": str(self.summary),
            "LAYERCLAIMS_CACHE": str(folder / "cache"),
            "PIP_COMPILE": "false",  # To compile every module of SciPy would double the time.
        }

    def run_workflow(self, path):
        """Run a workflow's commands. Each must succeed, even if GitHub would go on without it."""
        workflow = yaml.safe_load(path.read_text(encoding="utf-8"))
        (job,) = workflow["jobs"].values()
        assert job["defaults"]["run"]["working-directory"] == "${{ env.PROJECT }}"
        repository = path.parents[2]
        commands = [step["run"] for step in job["steps"] if "run" in step]
        for command in commands:
            process = subprocess.run(
                ["bash", "-e", "-c", command],
                cwd=repository / workflow["env"]["PROJECT"],
                env=self.variables,
                capture_output=True,
                text=True,
            )
            assert process.returncode == 0, f"{command}\n{process.stdout}\n{process.stderr}"

    def has_package(self, name):
        return any(self.python_folder.glob(f"lib/*/site-packages/{name}"))


@pytest.mark.long
@pytest.mark.usefixtures("cache")
def test_the_workflow_passes_in_a_clean_environment(tmp_path):
    repository = tmp_path / "repository"
    git("init", repository, cwd=tmp_path)
    layerclaims("init", "evals", cwd=repository)
    # A study from a notebook joins the example, so the workflow judges two kinds of study.
    states = np.random.default_rng(0).standard_normal((100, 3, 8))
    labels = np.arange(100) % 2
    states[:, 2, 0] += 4 * labels
    probe = lc.probe(states, labels, permutations=19)
    lc.register(probe, "parity", above=0.7, root=repository / "evals")
    commit_and_clone(repository, tmp_path / "clone")

    runner = Runner(tmp_path / "runner")
    runner.run_workflow(tmp_path / "clone/.github/workflows/claims-evals.yml")

    summary = runner.summary.read_text(encoding="utf-8")
    assert summary.startswith("## Gate passed")
    assert "durations" in summary
    assert "parity" in summary
    assert runner.has_package("layerclaims")
    assert not runner.has_package("torch")
