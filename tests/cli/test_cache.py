"""`layerclaims cache`."""

import os
import time

import numpy as np
import pytest
from support import layerclaims, quiet

from layerclaims import LayerclaimsError
from layerclaims.cli import caching
from layerclaims.models.cache import StateCache


@pytest.fixture
def folders(cache, tmp_path):
    """Three entries of 1 MB each, last used 1, 10 and 100 days ago."""
    entry_folders = []
    for days, model, revision in ((1, "prod", "aaa"), (10, "prod", "bbb"), (100, "old", "ccc")):
        entry = StateCache(model, {"revision": revision}, tmp_path / f"project-{revision}")
        with entry.claim([b"k"], wait=True):
            entry.facts(dict)
            entry.write([b"k"], np.ones((1, 1, 1, 250_000)), [[1]])
        os.utime(entry.folder / "key.json", (time.time() - days * 86_400,) * 2)
        entry_folders.append(entry.folder)
    return entry_folders


def test_each_row_has_its_revision_last_use_and_project(folders, tmp_path):
    rows = [line.split() for line in layerclaims("cache", cwd=tmp_path).stdout.splitlines()]
    day = time.strftime("%Y-%m-%d", time.gmtime(time.time() - 10 * 86_400))
    project = tmp_path / "project-bbb"
    assert " ".join(rows[1]) == f"1.0 MB prod@bbb last used on {day} by {project}"


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({}, [0, 0, 0]),
        ({"days": 30}, [1, 1, 0]),
        ({"gigabytes": 0.0015}, [1, 0, 0]),
        ({"model": "prod@bb"}, [1, 0, 1]),
        ({"model": "prod", "days": 5}, [1, 0, 1]),
    ],
)
def test_it_clears_what_it_would_list(folders, options, left):
    caching.show(console := quiet(), **options)
    assert len(console.file.getvalue().splitlines()) == left.count(0) + 1
    assert all(each.exists() for each in folders)
    caching.show(quiet(), clear=True, **options)
    assert [each.exists() for each in folders] == left


@pytest.mark.parametrize(
    ("model", "message"), [("prod", "prod@aaa and prod@bbb"), ("prd", "mean 'prod'")]
)
def test_a_name_that_is_not_of_one_model_clears_nothing(folders, model, message):
    with pytest.raises(LayerclaimsError, match=message):
        caching.show(quiet(), clear=True, model=model)
    assert all(each.exists() for each in folders)


def test_it_never_deletes_what_it_did_not_write(folders, cache):
    own = [cache / "states" / name / "key.json" for name in ("mine", "f" * 24)]
    own += [folders[0] / "notes.npy", folders[0] / "mine/facts.json"]
    for path in own:
        path.parent.mkdir(exist_ok=True)
        path.write_text('{"model": "prod"}')
    caching.show(quiet(), clear=True)
    assert {path for path in cache.rglob("*") if path.is_file()} == set(own)
