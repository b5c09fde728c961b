"""`extract` on tiny models saved in folders."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

torch = pytest.importorskip("torch")

import tiny_models  # noqa: E402
from huggingface_hub import errors  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402
from support import PAIRS, Project, extract  # noqa: E402

from layerclaims import LayerclaimsError, magnitudes, pairs  # noqa: E402
from layerclaims.claims.pipeline.extracting import Hardware  # noqa: E402
from layerclaims.models import loading  # noqa: E402

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def templates(tmp_path):
    """A project with a study of templates."""
    return Project(tmp_path)


@pytest.fixture
def sentences(tmp_path):
    """A project with a study of 30 sentence pairs."""
    project = Project(tmp_path, PAIRS)
    project.write_pairs(np.arange(30) % 6)
    return project


def test_provenance_names_no_path_and_follows_the_weights(templates, tmp_path):
    extract(templates, tiny_models.save(tmp_path / "a", "llama"))
    model = templates.study.model("a")
    provenance = model.fixture().provenance
    assert provenance.origin == "folder"
    assert provenance.dtype == "float32"
    assert provenance.blocks == 3
    assert provenance.width == 32
    assert str(tmp_path).encode() not in model.extracted.path.read_bytes()

    with_new_weights = tiny_models.save(tmp_path / "a", "llama", seed=1)
    assert "encoded 21 of 21" in extract(templates, with_new_weights)
    assert templates.study.model("a").fixture().provenance.revision != provenance.revision


def test_float32_is_the_default_whatever_is_stored_and_half_is_remarked_on(templates, tmp_path):
    folder = tiny_models.save(tmp_path / "a", "llama")
    tiny_models.model("llama").bfloat16().save_pretrained(folder)
    assert "float32" in extract(templates, folder)
    assert "encoded 21 of 21" in extract(templates, folder, name="half", dtype="bfloat16")
    assert templates.study.model("half").remarks() == ["its states are in bfloat16"]
    templates.extend('[extraction]\ndtype = "float16"')
    with pytest.raises(LayerclaimsError, match="dtype is 'float16' for a, not 'float32'"):
        extract(templates, folder, dtype="float32")


def test_offloaded_weights_give_the_same_states(templates, tmp_path, monkeypatch):
    folder = tiny_models.save(tmp_path / "a", "llama")
    extract(templates, folder)
    monkeypatch.setenv("LAYERCLAIMS_CACHE", str(tmp_path / "other"))
    templates.extend('[models.b]\nload = "a"')
    output = extract(templates, folder, name="b", hardware=Hardware(max_memory=70_000))
    assert "offloaded" in output
    assert 'dtype="bfloat16"' in output
    in_memory = magnitudes.dispersion(templates.study.model("a"))
    offloaded = magnitudes.dispersion(templates.study.model("b"))
    assert_allclose(in_memory, offloaded, rtol=1e-4)


def test_a_new_reduction_needs_no_model_and_new_texts_are_all_that_is_encoded(
    sentences, tmp_path, monkeypatch
):
    folder = tiny_models.save(tmp_path / "a", "bert")
    assert "encoded 60 of 60" in extract(sentences, folder)
    sentences.write_pairs(np.arange(80) % 6)
    assert "encoded 100 of 160" in extract(sentences, folder)
    sentences.edit("slices = 3", "slices = 2")
    monkeypatch.delattr(loading.Checkpoint, "network")
    assert "encoded 0 of 160" in extract(sentences, folder)


def test_each_model_has_its_own_pooling_prompt_and_limit(sentences, tmp_path):
    sentences.extend('[models.b]\nload = "a"\npooling = "cls"\nprompt = "q "\nmax_tokens = 13')
    folder = tiny_models.save(tmp_path / "a", "bert", initializer_range=0.5)
    extract(sentences, folder)
    assert "30 texts were cut at 13 tokens" in extract(sentences, folder, name="b")
    model = tiny_models.model("bert", initializer_range=0.5)
    tokenizer = tiny_models.tokenizer(special=True)

    def cls_state(text):
        tokens = tokenizer(f"q {text}", truncation=True, max_length=13, return_tensors="pt")
        return model(**tokens).last_hidden_state[:, 0]

    expected = torch.cosine_similarity(cls_state("first 000"), cls_state("second 000"))
    cosines = pairs.cosines(sentences.study.model("b"))  # layers, pairs
    assert_allclose(cosines[-1, 0], expected.item(), atol=1e-5)
    # At layer 0 the CLS state is the same for every text, so centring leaves nothing.
    assert np.isnan(pairs.cosines(sentences.study.model("b"), view="centred")[0]).all()
    sentences.edit('prompt = "q "\n', "")
    with pytest.raises(LayerclaimsError, match="stale, as prompt"):
        sentences.study.model("b").fixture()


def test_a_sweep_goes_on_past_a_model_that_fails(templates, tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(LayerclaimsError, match="1 of 2 models failed: empty"):
        extract(templates, str(tmp_path / "empty"), tiny_models.save(tmp_path / "a", "gpt2"))
    assert templates.study.model("a").level == "extraction"


def test_missing_weights_pickles_and_remote_code_are_refused(templates, tmp_path):
    folder = tiny_models.save(tmp_path / "a", "gpt2")
    stored = tmp_path / "a/model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(stored).items()}
    incomplete = {name: tensor for name, tensor in weights.items() if name != "ln_f.bias"}
    save_file(incomplete, stored, {"format": "pt"})
    with pytest.raises(LayerclaimsError, match=r"lacks 1 weights, such as ln_f.bias"):
        extract(templates, folder)
    stored.unlink()
    torch.save(weights, tmp_path / "a/pytorch_model.bin")
    with pytest.raises(LayerclaimsError, match="allow_pickle=True"):
        extract(templates, folder)
    assert "wrote" in extract(templates, folder, hardware=Hardware(allow_pickle=True))
    (tmp_path / "a/config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}'
    )
    with pytest.raises(LayerclaimsError, match="needs its own code"):
        extract(templates, folder)


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (errors.GatedRepoError, "Accept its licence"),
        (errors.RepositoryNotFoundError, "Check the Hub id"),
    ],
)
def test_an_unknown_or_gated_model_gets_its_remedy(templates, monkeypatch, error, remedy):
    def refuse(*_, **__):
        raise error.__new__(error, "refused")

    monkeypatch.setattr("huggingface_hub.resolve_revision", refuse)
    with pytest.raises(LayerclaimsError, match=remedy):
        extract(templates, "someone/something")
