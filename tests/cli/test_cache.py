"""`layerclaims cache` lists the cached states, and clears only those that were asked for."""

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
    ("options", "is_kept"),
    [
        ({}, [False, False, False]),
        ({"days": 30}, [True, True, False]),
        ({"gigabytes": 0.0015}, [True, False, False]),  # 1.5 MB holds only the newest entry.
        ({"model": "prod@bb"}, [True, False, True]),
        ({"model": "prod", "days": 5}, [True, False, True]),
    ],
)
def test_clear_deletes_the_entries_that_the_same_options_list(folders, options, is_kept):
    console = quiet()
    caching.show(console, **options)
    # There is a line for each selected entry, and one for the total.
    assert len(console.file.getvalue().splitlines()) == is_kept.count(False) + 1
    assert all(folder.exists() for folder in folders)
    caching.show(quiet(), clear=True, **options)
    assert [folder.exists() for folder in folders] == is_kept


@pytest.mark.parametrize(
    ("model", "message"), [("prod", "prod@aaa and prod@bbb"), ("prd", "mean 'prod'")]
)
def test_an_ambiguous_or_unknown_model_name_clears_nothing(folders, model, message):
    with pytest.raises(LayerclaimsError, match=message):
        caching.show(quiet(), clear=True, model=model)
    assert all(folder.exists() for folder in folders)


def test_clear_never_deletes_a_file_that_layerclaims_did_not_write(folders, cache):
    users_files = [
        cache / "states/mine/key.json",
        cache / "states" / ("f" * 24) / "key.json",  # Its folder is named like a real entry.
        folders[0] / "notes.npy",
        folders[0] / "mine/facts.json",
    ]
    for path in users_files:
        path.parent.mkdir(exist_ok=True)
        path.write_text('{"model": "prod"}')
    caching.show(quiet(), clear=True)
    assert {path for path in cache.rglob("*") if path.is_file()} == set(users_files)
