"""No other weights, revision or reading can pass for the registered ones."""

import os
import shutil
import time

import numpy as np
import pytest

pytest.importorskip("torch")

import re

import tiny_models
from support import Project, extract, layerclaims, planted, quiet

from layerclaims import LayerclaimsError
from layerclaims.claims.evidence import fixtures
from layerclaims.claims.pipeline import origins
from layerclaims.cli import status
from layerclaims.errors import StaleEvidence
from layerclaims.models import weights

pytestmark = pytest.mark.usefixtures("cache")
NOT_CHECKED = "are in no folder here"


@pytest.fixture
def study(tmp_path, monkeypatch):
    project = Project(tmp_path / "project")
    monkeypatch.chdir(project.root)
    return project


@pytest.mark.parametrize(
    "line", ['load = "other"', "random_seed = 1", "max_tokens = 99", 'dtype = "bfloat16"']
)
def test_removing_a_key_makes_the_fixture_stale(study, line):
    for seed, name in enumerate(("a", "other")):
        tiny_models.save(study.root / name, "gpt2", seed)
    study.extend(f"[models.a]\n{line}")
    extract(study, "a")
    assert study.study.model("a").fixture()
    study.edit(line, "")
    with pytest.raises(StaleEvidence, match=f"stale, as {line.split()[0]} is"):
        study.study.model("a").fixture()
    assert "wrote" in extract(study, "a")


@pytest.mark.parametrize(
    ("table", "given", "revision"),
    [
        ('revision = "v1"', "org/m", "v1"),
        ('revision = "v1"', "org/m@v1", "v1"),
        ('revision = "v1"', "org/m@main", LayerclaimsError),
        ("", "org/m", None),
        ("", "org/m@step1", LayerclaimsError),
        ("", "org/other", LayerclaimsError),
        ('load = "org/real"', "org/m", None),
        ('load = "org/real"', "org/other", LayerclaimsError),
        ('load = "org/real"', "tests", LayerclaimsError),
    ],
)
def test_a_registered_id_takes_only_its_own_repository_and_revision(study, table, given, revision):
    study.edit('"c"]', '"org/m"]')
    study.extend(f'[models."org/m"]\n{table}')
    model = study.study.model("org/m")
    if revision is LayerclaimsError:
        with pytest.raises(LayerclaimsError, match=f"not for {given}.*--name"):
            origins.locate(model, given)
    else:
        assert origins.locate(model, given)[1] == revision
    assert origins.locate(study.study.model("guest"), "org/m@step1")[1] == "step1"


def test_a_released_fixture_of_another_commit_than_its_pin_is_stale(study):
    study.extend(f'[models.a]\nrevision = "{"1" * 40}"')
    model = study.add("a", planted(1))
    update = {"format": 1, "origin": "hub", "revision": "2" * 40}
    fixtures.write(
        model.extracted.path, model.fixture().provenance.model_copy(update=update), model.arrays()
    )
    with pytest.raises(StaleEvidence, match="revision is '2222"):
        study.study.model("a").fixture()


@pytest.mark.parametrize("place", ["runs/a", "../elsewhere/a"])
@pytest.mark.parametrize("pinned", [False, True])
def test_replaced_weights_are_stale_and_absent_ones_are_named(study, place, pinned):
    folder = tiny_models.save(study.root / place, "gpt2")
    extract(study, folder)
    if pinned:
        study.extend(
            f'[models.a]\nrevision = "{study.study.model("a").fixture().provenance.revision}"'
        )
    assert study.study.model("a").remarks() == []
    tiny_models.save(folder, "gpt2", seed=1)
    with pytest.raises(StaleEvidence, match=r"files in .* have changed"):
        study.study.model("a").fixture()
    if not pinned:
        assert "wrote" in extract(study, "a")  # as the remedy has it
    shutil.rmtree(folder)
    assert NOT_CHECKED in study.study.model("a").remarks()[0]
    console = quiet()
    status.show(study.root, None, console)
    assert NOT_CHECKED in console.file.getvalue()


def test_a_large_files_remembered_digest_follows_a_change_that_keeps_its_size_and_date(
    tmp_path, monkeypatch, cache
):
    monkeypatch.setattr(weights, "_LARGE", 0)
    monkeypatch.setattr(weights, "_SETTLED", -1)
    file = tmp_path / "model.safetensors"
    file.write_bytes(b"old")
    before = weights.revision(tmp_path)
    stat = file.stat()
    assert list(cache.glob("digests/*"))
    assert weights.revision(tmp_path) == before
    time.sleep(0.02)
    file.write_bytes(b"new")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert weights.revision(tmp_path) != before


def test_a_fixture_of_another_source_is_replaced_only_on_purpose(study):
    first, second = (
        tiny_models.save(study.root / f"{run}/checkpoint-500", "gpt2", seed)
        for seed, run in enumerate("xy")
    )
    extract(study, first)
    path = study.study.model("checkpoint-500").extracted.path
    before = path.read_bytes()
    with pytest.raises(LayerclaimsError, match=r"x/checkpoint-500.*--name.*--replace"):
        extract(study, second)
    with pytest.raises(LayerclaimsError, match=r"--name.*--replace"):
        study.add("checkpoint-500", planted(1), replace=False)
    assert path.read_bytes() == before
    assert "wrote" in extract(study, second, replace=True)
    np.save("states.npy", planted(1))
    layerclaims(
        "import", "tiny", "states.npy", "--model", "checkpoint-500", "--replace", cwd=study.root
    )
    with pytest.raises(LayerclaimsError, match=r"holds the evidence of states\.npy"):
        extract(study, second)


def test_two_ids_that_share_a_file_name_do_not_replace_each_other(study):
    study.add("x/y", planted(1))
    with pytest.raises(LayerclaimsError, match="--replace"):
        study.add("x--y", planted(1), replace=False)


def test_a_registered_id_takes_a_folder_of_another_name_only_once_that_is_registered(study):
    folder = tiny_models.save(study.root / "runs/step-5", "gpt2")
    with pytest.raises(LayerclaimsError, match=r'step-5 is not what .* set models."a".load'):
        extract(study, folder, name="a")
    study.extend('[models.a]\nload = "runs/step-5"')
    assert "wrote" in extract(study, folder, name="a")


def test_weights_that_cannot_be_checked_pass_a_gate_only_by_their_digest(preloaded, pytester):
    project = Project(pytester.path)
    project.edit('["a", "b", "c"]', '["a"]')
    project.edit("criterion = { above = 0 }", "criterion = { above = -99 }\nmust_hold = true")
    extract(project, tiny_models.save(project.root / "a", "gpt2"))
    assert pytester.runpytest("--claims-record").ret == 0
    shutil.rmtree(project.root / "a")
    result = pytester.runpytest("--claims-gate")
    assert result.ret == 1
    project.extend("[models.a]\n" + re.search(r'set (revision = "\w+")', result.stdout.str())[1])
    assert pytester.runpytest("--claims-gate").ret == 0
