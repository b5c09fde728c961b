import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import save_file
from support import PAIRS, ROOT, Project, import_states, planted, quiet

from layerclaims import LayerclaimsError, magnitudes
from layerclaims.claims.evidence import fixtures
from layerclaims.claims.pipeline import importing, writer


@pytest.fixture
def model(tmp_path):
    return Project(tmp_path).add("a", planted(1))


def rewrite(path, arrays=(), **fields):
    """Change a fixture's arrays or provenance, and leave its checksum and seal as they were."""
    with safe_open(path, "numpy") as file:
        content = json.loads(file.metadata()["layerclaims"]) | fields
    save_file(fixtures.read(path).arrays | dict(arrays), path, {"layerclaims": json.dumps(content)})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "truncated"),
        (lambda path: path.write_bytes(b""), "truncated"),
        (
            lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"),
            "is a Git LFS",
        ),
        (lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\x01"), "altered"),
        (lambda path: rewrite(path, revision="invented"), "altered"),
        (
            lambda path: rewrite(path, {"coordinates": np.array([np.nan])}),
            "the array coordinates is not finite",
        ),
        (lambda path: rewrite(path, format=4), "a fixture of a later format"),
        (lambda path: save_file({"x": np.ones(1)}, path), "it lacks a fixture's provenance"),
    ],
)
def test_a_damaged_fixture_is_refused_by_name(model, damage, message):
    damage(model.extracted.path)
    with pytest.raises(LayerclaimsError, match=f"a.safetensors: {message}"):
        magnitudes.scaling(model)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "there are",
            "there were",
            "stimuli.templates is 'there are {N}' in the fixture and 'there were",
        ),
        ("50, 100]", "50, 101]", "stimuli.values is '100'"),
        ("[analysis]", '[models.a]\nrevision = "v2"\n[analysis]', "revision is absent"),
        ("50, 100]", "50, 100, 200]", "stimuli.values is absent in the fixture and '200'"),
        ("[analysis]", '[extraction]\ndtype = "float16"\n[analysis]', "dtype is 'float"),
        ("[analysis]", "[models.a]\nblocks = 7\n[analysis]", "blocks is 2"),
    ],
)
def test_a_stale_fixture_names_the_field(tmp_path, old, new, message):
    project = Project(tmp_path)
    project.add("a", planted(1))
    project.edit(old, new)
    with pytest.raises(
        LayerclaimsError, match=f"stale, as {message}.*layerclaims import tiny FILE --model a"
    ):
        project.study.model("a").fixture()


def test_a_fixture_of_the_other_kind_is_stale(tmp_path):
    Project(tmp_path).add("a", planted(1))
    project = Project(tmp_path, PAIRS)
    project.write_pairs([1, 2, 3])
    with pytest.raises(LayerclaimsError, match="kind is 'templates' in the fixture and 'pairs'"):
        project.study.model("a").fixture()


def test_one_models_fixture_cannot_pass_for_anothers(model):
    other = model.study.model("b")
    model.extracted.path.rename(other.extracted.path)
    with pytest.raises(LayerclaimsError, match="model is 'a' in the fixture"):
        other.fixture()


def test_a_transposed_array_survives(model):
    array = np.arange(6.0).reshape(2, 3).T
    fixtures.write(model.extracted.path, model.fixture().provenance, {"x": array})
    assert_array_equal(fixtures.read(model.extracted.path).arrays["x"], array)


def test_the_same_states_later_keep_the_file_and_its_date(model, monkeypatch):
    before = model.extracted.path.read_bytes()
    monkeypatch.setattr("time.time", lambda: 4e9)
    import_states(model, np.load(model.study.root / "states.npy"))
    assert model.extracted.path.read_bytes() == before


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_write_leaves_the_old_file_whole(model, monkeypatch, failure):
    def fail(_):
        raise failure

    before = model.extracted.path.read_bytes()
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises((KeyboardInterrupt, LayerclaimsError)):
        fixtures.write(model.extracted.path, model.fixture().provenance, {"x": np.ones(1)})
    assert [path.read_bytes() for path in model.extracted.path.parent.iterdir()] == [before]


def test_the_bundled_fixtures_keep_to_their_budget():
    sizes = [path.stat().st_size for path in ROOT.glob("fixtures/*/*")]
    assert max(sizes) < 20e6
    assert sum(sizes) < 62e6


def test_a_fixture_that_github_would_block_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_GITHUB_LIMIT", 100)
    path = tmp_path / "a.npy"
    np.save(path, planted(1))
    console = quiet()
    importing.import_states(Project(tmp_path).study.model("a"), path, None, {}, console)
    assert "git lfs track" in console.file.getvalue()
