"""The files that `init` and `ci` write for CI. acceptance/test_workflow.py runs them."""

import base64
import csv
import hashlib
import shlex
import subprocess
import zipfile

import pytest
import yaml
from manual import BLOCK
from support import ROOT, Project, layerclaims, quiet

from layerclaims.projects import scaffold, wheel

WORKFLOW = ".github/workflows/claims.yml"
REQUIREMENTS = "requirements-claims.txt"
VENDORED = f"./vendor/{wheel.file_name()}"


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("started")
    scaffold.init(folder, "starter", quiet())
    return folder


def test_the_requirements_name_a_small_wheel_that_exists(started):
    assert (started / REQUIREMENTS).read_text().splitlines()[-1] == VENDORED
    assert (started / VENDORED).stat().st_size < 2_000_000


def test_the_wheel_lists_each_of_its_files_with_its_digest(started):
    with zipfile.ZipFile(started / VENDORED) as archive:
        *names, listing_name = archive.namelist()
        *rows, last_row = csv.reader(archive.read(listing_name).decode().splitlines())
        assert last_row == [listing_name, "", ""]
        assert [name for name, _, _ in rows] == names
        for name, digest, size in rows:
            content = archive.read(name)
            stated_digest = base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=")
            assert (stated_digest, int(size)) == (hashlib.sha256(content).digest(), len(content))


def test_the_wheel_has_only_the_package_and_its_public_metadata(tmp_path, monkeypatch):
    package = tmp_path / "layerclaims"
    for name in ("cli/main.py", "cli/.main.py.swp", "cli/__pycache__/main.pyc", "bundled/a.toml"):
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).touch()
    monkeypatch.setattr(wheel, "_PACKAGE_FOLDER", package)
    wheel.write(tmp_path / "packed.whl")
    with zipfile.ZipFile(tmp_path / "packed.whl") as archive:
        names = {name.partition("/")[2] for name in archive.namelist()}
    metadata = {"METADATA", "WHEEL", "RECORD", "entry_points.txt", "licenses/LICENSE"}
    assert names == {"cli/main.py", *metadata}


def test_ci_gives_any_project_the_same_files_as_init(started, tmp_path):
    Project(tmp_path)
    output = layerclaims("ci", cwd=tmp_path / "tests").stdout
    for name in (".gitignore", WORKFLOW, REQUIREMENTS, VENDORED):
        assert (tmp_path / name).read_bytes() == (started / name).read_bytes()
        assert name.removeprefix("./") in output


@pytest.mark.parametrize("old_copy_exists", [True, False])  # 0.3.0 could name one that did not.
def test_ci_renews_the_copy_and_keeps_the_users_edits(tmp_path, old_copy_exists):
    scaffold.init(tmp_path, "starter", quiet())
    old_copy = "./vendor/layerclaims-0.3.0-py3-none-any.whl"
    (tmp_path / VENDORED).unlink()
    if old_copy_exists:
        (tmp_path / old_copy).touch()
    (tmp_path / REQUIREMENTS).write_text(f"statsmodels\n{old_copy}\n")
    (tmp_path / WORKFLOW).write_text("mine")
    scaffold.set_up_ci(tmp_path, quiet())
    assert (tmp_path / REQUIREMENTS).read_text() == f"statsmodels\n{VENDORED}\n"
    assert list(tmp_path.glob("vendor/*")) == [tmp_path / VENDORED]
    assert (tmp_path / WORKFLOW).read_text() == "mine"


def test_ci_respects_another_source_of_layerclaims(tmp_path):
    requirement = "layerclaims @ git+https://example.org/layerclaims@v0.4.0\n"
    (tmp_path / REQUIREMENTS).write_text(requirement)
    console = quiet()
    scaffold.set_up_ci(tmp_path, console)
    assert (tmp_path / REQUIREMENTS).read_text() == requirement
    assert not (tmp_path / "vendor").exists()
    assert "names no copy of layerclaims" in console.file.getvalue()


def test_init_says_how_to_add_the_files_that_git_ignores(tmp_path):
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    (tmp_path / ".gitignore").write_text("*.safetensors\nvendor/\n")
    project = tmp_path / "my study"
    console = quiet()
    scaffold.init(project, "starter", console)
    command = console.file.getvalue().splitlines()[-1]
    subprocess.run(shlex.split(command), cwd=project, check=True)
    added = subprocess.check_output(["git", "ls-files"], cwd=project, text=True).split()
    fixture = "fixtures/durations/distilbert--distilgpt2.safetensors"
    assert added == [fixture, VENDORED.removeprefix("./")]


def test_each_project_of_a_repository_gets_a_check_with_its_own_name(tmp_path):
    (tmp_path / ".git").mkdir()
    scaffold.set_up_ci(tmp_path, quiet())
    scaffold.init(tmp_path / "search", "retrieval-gate", quiet())
    workflows = [yaml.safe_load(path.read_text()) for path in tmp_path.rglob("*.yml")]
    check_names = {workflow["jobs"]["gate"]["name"] for workflow in workflows}
    assert check_names == {"claims", "claims-search"}


def test_the_guide_shows_the_workflow_that_init_writes(started):
    page = (ROOT / "docs/guides/pull-requests.md").read_text(encoding="utf-8")
    shown = [block["body"] for block in BLOCK.finditer(page) if block["language"] == "yaml"]
    assert shown == [(started / WORKFLOW).read_text()]
