"""The commands on each journey's page, run outside the checkout from an installed package.

In a page, an `sh` block is run. An HTML comment above a block changes that: `fails` for a command
that must fail, `not run`, or `append PATH` to add the block to a file.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import ROOT, needs_mirror

pytestmark = [
    pytest.mark.journey,
    pytest.mark.hub,
    pytest.mark.skipif(not find_spec("torch"), reason="the extract extra is not installed"),
]
BLOCK = re.compile(r"(?:<!-- ([^\n]*?) -->\n)?```(\w+)\n(.*?)```", re.DOTALL)


def install(folder, requirement):
    """An environment with its own layerclaims, which borrows the dependencies of this one."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    subprocess.run([*pip, "install", "-q", "--no-deps", requirement], check=True)
    (folder / "share").symlink_to(Path(sys.prefix, "share"))  # Jupyter's templates and kernel
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    for name, module in (("pytest", "pytest"), ("torchrun", "torch.distributed.run")):
        (folder / "bin" / name).write_text(
            f'#!/bin/sh\nexec "{folder}/bin/python" -m {module} "$@"\n'
        )
        (folder / "bin" / name).chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True
    )
    return install(folder / "env", next(folder.glob("*.whl")))


def follow(page, environment, folder):
    """Run a page's blocks in one shell, and return what they print."""
    script = ["set -e"]
    for note, language, body in BLOCK.findall((ROOT / "docs" / page).read_text(encoding="utf-8")):
        if note.startswith("append "):
            script.append(f"cat >> {note.removeprefix('append ')} <<'END'\n\n{body}END")
        elif note == "fails":
            script.append(f"if {body.partition('#')[0].strip()}; then exit 9; fi")
        elif language == "sh" and note != "not run":
            script.append(body)
    return run(["bash", "-c", "\n".join(script)], environment, folder)


def run(command, environment, folder):
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")
    }
    variables["PATH"] = f"{environment}/bin{os.pathsep}{variables['PATH']}"
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        (
            "your-model.md",
            ["Induction heads exist in distilgpt2", "Judged on my-tool"],
        ),
        ("../README.md", ["supported in 0 of 40", "Registered before the evidence"]),
        ("interventions.md", ["(steer), over", "of 72 cells", "Run passed"]),
        ("own-edits.md", ["(intervene), over", "Registered before the evidence", "Run passed"]),
        ("circuits.md", ["above 39 of 39 random", "Registered before the evidence", "Run passed"]),
        ("steering.md", ["of 9 random draws", "Registered before the evidence", "Run passed"]),
        ("paper.md", ["We tested distilbert/distilgpt2", "| The noise grows more slowly"]),
        ("your-hypothesis.md", ["on duration. ", "Cosine correlates with our ratings. "]),
        ("notebook.md", ["Logistic probe of alive", "alive-again\n", "Run passed"]),
        ("probing.md", ["(prefix caching", "grows", "circle", "sparse", "Run passed"]),
        ("rehearsal.md", ["readable: supported in 0 of 6 placebos"]),
        ("locking.md", ["criterion.below: 1.0 -> 0.5", "## Amendments", "Gate passed"]),
        pytest.param(
            "gating.md", ["Inconclusive", "api: wrote", "Gate passed"], marks=needs_mirror
        ),
        ("ci.md", ["present  distilbert/distilgpt2", "Gate passed"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_from_a_wheel(from_wheel, cache, tmp_path, page, expected):
    output = follow(page, from_wheel, tmp_path)
    assert [text for text in expected if text not in output] == []


def test_the_tutorial_runs_from_a_probe_to_a_registered_verdict(from_wheel, cache, tmp_path):
    shutil.copy(ROOT / "docs/tutorial.ipynb", tmp_path)
    convert = ["python", "-m", "nbconvert", "--execute", "--to=markdown", "--stdout"]
    output = " ".join(run([*convert, "tutorial.ipynb"], from_wheel, tmp_path).split())
    for said in ("supported in 0 of 40 placebos", "Locked at", "Registered before the evidence"):
        assert said in output
    record = json.loads((tmp_path / "reports/latest/results.json").read_text())
    (claim,) = record["studies"]["agreement"]["claims"].values()
    assert [each["verdict"] for each in claim["verdicts"]] == ["supported"]


@pytest.mark.long
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_a_git_url_installs_the_same_files_as_the_wheel(from_wheel, cache, tmp_path):
    from_git = install(tmp_path / "env", f"layerclaims @ git+file://localhost{ROOT}")

    def files(environment):
        package = next(environment.glob("lib/*/site-packages/layerclaims"))
        return {
            p.relative_to(package) for p in package.rglob("*.*") if "__pycache__" not in p.parts
        }

    assert files(from_git) == files(from_wheel), "Commit the package's new files."
    assert "Gate passed" in follow("ci.md", from_git, tmp_path)


def test_the_requirements_that_a_wheel_writes_install(from_wheel, tmp_path):
    subprocess.run([from_wheel / "bin/layerclaims", "init", tmp_path], check=True)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", "there"]
    subprocess.run([*pip, "-r", "requirements-claims.txt"], cwd=tmp_path, check=True)
    assert (tmp_path / "there/layerclaims/cli/commands.py").exists()
