"""A set that names a corpus: its fixture has finished estimates, and none of the corpus."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import TEXTS, start

from layerclaims import MissingEvidence, texts
from layerclaims.datasets.downloads import Download
from layerclaims.errors import StaleEvidence
from layerclaims.methods.texts import corpora

RANDOM = np.random.default_rng(0)
PLACES = pd.DataFrame(
    {
        "name": [f"Place {n}" for n in range(150)],
        "east": RANDOM.normal(size=150),
        "north": RANDOM.normal(size=150),
        "is_test": np.arange(150) % 3 == 0,
    }
)


@pytest.fixture
def world(tmp_path, cache, monkeypatch):
    """A project on 120 of the places, its table of them, and a model's states."""
    PLACES.to_csv(tmp_path / "places.csv", index=False)
    monkeypatch.setenv("LAYERCLAIMS_DATA", str(tmp_path))
    files = [Download("places.csv", "", lambda path: True)]
    corpus = corpora.TextCorpus("Places", files, corpora._parse_places)
    for name in ("world", "scifact"):
        monkeypatch.setitem(corpora.CORPORA, name, corpus)
    project = start(tmp_path, TEXTS, {})
    project.edit(
        'file = "rows.csv"\ngroup = "group"\nvectors = [-1]', 'corpus = "world"\nsample = 120'
    )
    project.edit('label = "label"', 'label = ["east", "north"]\nsplit = "is_test"')
    table = texts.table(project.study, "own")
    states = np.random.default_rng(1).normal(size=(120, 3, 8)).astype(np.float32)
    states[:, 2, :2] += 2 * table[["east", "north"]].to_numpy(float)
    project.add("a", states)
    return project, table, states


def test_a_probe_is_scikit_learns_after_the_corpus_is_gone(world):
    project, table, states = world
    (project.root / "places.csv").unlink()
    model = project.study.model("a")
    held = table.is_test.to_numpy(bool)
    labels = table[["east", "north"]].to_numpy(float)
    peer = make_pipeline(StandardScaler(), Ridge(10)).fit(states[~held, 2], labels[~held])
    expected = peer.predict(states[held, 2])
    assert texts.probe(model, "p", "r2")[2].value == pytest.approx(
        r2_score(labels[held], expected), abs=1e-5
    )
    np.testing.assert_allclose(texts.predictions(model, "p", 2), expected, atol=1e-4)
    fifths = pd.qcut(labels[:, 1], 5, labels=False)
    assert texts.quintiles(model, "p")[:, 1].tolist() == fifths[held].tolist()
    with pytest.raises(MissingEvidence, match="layerclaims fetch"):
        texts.table(project.study, "own")


def test_the_fixture_has_no_text_and_no_label(world):
    project, table, _ = world
    (path,) = project.root.glob("fixtures/tiny/*")
    stored = path.read_bytes()
    assert b"Place " not in stored
    for dtype in (np.float32, np.float64):
        assert not any(value.tobytes() in stored for value in table.east.to_numpy(dtype))


def test_a_sample_does_not_depend_on_the_order_of_the_corpus(world):
    project, table, _ = world
    PLACES[::-1].to_csv(project.root / "places.csv", index=False)
    assert texts.table(project.study, "own").text.tolist() == table.text.tolist()


@pytest.mark.parametrize(("old", "new"), [("120", "121"), ('"world"', '"scifact"')])
def test_another_sample_or_corpus_makes_the_fixture_stale(world, old, new):
    project, _, _ = world
    project.edit(old, new)
    with pytest.raises(StaleEvidence):
        texts.probe(project.study.model("a"), "p", "r2")
