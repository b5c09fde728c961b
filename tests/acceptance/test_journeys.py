"""Every guide of the manual, followed outside the checkout from an installed package.

`tests/manual.py` says how a page marks its files, its commands and their output.
"""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest
from manual import follow, missing_outputs, run, shell_script, shown_outputs
from support import ROOT, needs_mirror

pytestmark = [
    pytest.mark.journey,
    pytest.mark.hub,
    pytest.mark.skipif(not find_spec("torch"), reason="the extract extra is not installed"),
]
GUIDES = ROOT / "docs/guides"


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


def pages():
    for page in [ROOT / "README.md", *sorted(GUIDES.glob("*.md"))]:
        marks = [needs_mirror] if "layerclaims fetch" in shell_script(page) else []
        yield pytest.param(page, marks=marks, id=page.name)


@pytest.mark.parametrize("page", list(pages()))
def test_a_page_prints_what_it_shows(from_wheel, cache, tmp_path, page):
    assert shown_outputs(page), "The page shows no output, so nothing would be checked."
    output = follow(page, from_wheel, tmp_path)
    assert missing_outputs(page, output) == [], output[-6000:]


def test_the_tutorial_runs_from_a_probe_to_a_registered_verdict(from_wheel, cache, tmp_path):
    shutil.copy(ROOT / "docs/tutorial.ipynb", tmp_path)
    convert = ["python", "-m", "nbconvert", "--execute", "--to=markdown", "--stdout"]
    output = " ".join(run([*convert, "tutorial.ipynb"], from_wheel, tmp_path).split())
    for phrase in ("supported in 0 of 40 placebos", "Locked at", "Registered before the evidence"):
        assert phrase in output
    record = json.loads((tmp_path / "reports/latest/results.json").read_text())
    (claim,) = record["studies"]["agreement"]["claims"].values()
    assert [entry["verdict"] for entry in claim["verdicts"]] == ["supported"]


def package_files(folder):
    """List the files of the layerclaims that is installed somewhere inside a folder."""
    (package,) = (path.parents[1] for path in folder.glob("**/layerclaims/cli/commands.py"))
    files = set()
    for path in package.rglob("*"):
        if path.is_file() and "__pycache__" not in path.parts:
            files.add(path.relative_to(package))
    return files


@pytest.mark.long
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
@pytest.mark.skipif(
    (ROOT / ".git/shallow").exists(), reason="pip's filtered clone of a shallow one never ends"
)
def test_a_git_url_installs_the_same_files_as_the_wheel(from_wheel, cache, tmp_path):
    from_git = install(tmp_path / "env", f"layerclaims @ git+file://localhost{ROOT}")
    assert package_files(from_git) == package_files(from_wheel), "Commit the package's new files."
    run(["layerclaims", "init", "study"], from_git, tmp_path)
    assert "Gate passed" in run(["pytest", "--claims-gate"], from_git, tmp_path / "study")


def test_ci_installs_all_of_the_package_but_the_bundled_studies(from_wheel, tmp_path):
    run(["layerclaims", "init", "."], from_wheel, tmp_path)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
    subprocess.run(
        [*pip, "--target", "installed", "-r", "requirements-claims.txt"], cwd=tmp_path, check=True
    )
    needed = {path for path in package_files(from_wheel) if path.parts[0] != "bundled"}
    assert package_files(tmp_path / "installed") == needed
