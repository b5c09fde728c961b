"""`pooling = "served"` against sentence-transformers, and what is said when it is not used."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

torch = pytest.importorskip("torch")

import huggingface_hub  # noqa: E402
import support  # noqa: E402
import tiny_models  # noqa: E402
from sentence_transformers import SentenceTransformer  # noqa: E402
from sentence_transformers.sentence_transformer import modules  # noqa: E402
from support import PAIRS, RETRIEVAL, SEARCH, Project, extract, quiet  # noqa: E402

from layerclaims import LayerclaimsError, pairs  # noqa: E402
from layerclaims.claims.pipeline.extracting import Hardware  # noqa: E402
from layerclaims.cli import extracting  # noqa: E402
from layerclaims.errors import StaleEvidence  # noqa: E402
from layerclaims.models.sources import Source  # noqa: E402

pytestmark = pytest.mark.usefixtures("cache")
SERVED = PAIRS.replace("dimensions = true", "") + '[extraction]\npooling = "served"\n'
GATE = """
import pytest
from layerclaims import pairs

@pytest.mark.claim("no-worse")
def test_it(claim, model):
    claim.check(pairs.change_from_baseline(model))
"""
PROMPTED = {"prompts": {"own": "find "}, "default_prompt_name": "own"}
# The modules after the transformer, the model's options, and what a plain extraction must say.
DESIGNS = {
    "mean": (lambda: [modules.Pooling(32), modules.Normalize()], {}, None),
    "cls": (lambda: [modules.Pooling(32, "cls")], {}, "the pooling “cls”"),
    "two poolings": (
        lambda: [modules.Pooling(32, ["max", "weightedmean"])],
        {},
        "max and weightedmean",
    ),
    "narrower": (lambda: [modules.Pooling(32), modules.Dense(32, 12)], {}, "a Dense module"),
    "wider": (lambda: [modules.Pooling(32), modules.Dense(32, 40)], {}, "a Dense module"),
    "prompt": (lambda: [modules.Pooling(32)], PROMPTED, "the prompt 'find '"),
    "prompt left out": (lambda: [modules.Pooling(32, include_prompt=False)], PROMPTED, "prompt"),
    "cut": (lambda: [modules.Pooling(32)], {"truncate_dim": 20}, "a cut to 20"),
}


def save(folder, design, kind="bert"):
    """Save a tiny sentence-transformers model with one of the `DESIGNS`, and return its path."""
    later_modules, options, _ = DESIGNS[design]
    tiny_models.model(kind, initializer_range=0.3).save_pretrained(folder)
    tokenizer = tiny_models.tokenizer(special=kind == "bert")
    tokenizer.pad_token = "<pad>"
    tokenizer.padding_side = "right" if kind == "bert" else "left"
    tokenizer.save_pretrained(folder)
    transformer = modules.Transformer(str(folder), max_seq_length=30)
    model = SentenceTransformer(modules=[transformer, *later_modules()], **options)
    model.save(str(folder), create_model_card=False)
    return str(folder)


def start(root, registration=SERVED):
    project = Project(root, registration)
    rows = [f"{'one ' * (i % 9)}cat {i},{'a dog ' * (i % 4)}{i % 20},{i % 6}" for i in range(24)]
    (root / "pairs.csv").write_text("\n".join(["first,second,score", *rows, "same,same,5"]))
    return project


def assert_as_served(model, library, prompts=(None, None)):
    """Check a study's model against `library`, the same model as a SentenceTransformer."""
    table = pairs.table(model.study)
    expected = np.stack(
        [
            library.encode(list(table[side]), prompt=prompt, batch_size=1)
            for side, prompt in zip(("first", "second"), prompts, strict=True)
        ],
        axis=1,
    )
    cosines = library.similarity_pairwise(expected[:, 0], expected[:, 1])
    assert_allclose(pairs.cosines(model)[-1], cosines, atol=1e-5)
    assert_allclose(pairs.vectors(model), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("design", "kind"), [*((design, "bert") for design in DESIGNS), ("mean", "gpt2")]
)
def test_the_last_layer_is_the_librarys_embedding(tmp_path, design, kind):
    project = start(tmp_path)
    folder = save(tmp_path / "a", design, kind)
    assert "texts were cut at 30 tokens" in extract(project, folder)
    assert_as_served(project.study.model("a"), SentenceTransformer(folder))
    assert "encoded 0 of" in extract(project, folder)


def test_earlier_layers_take_the_pooling_without_the_later_modules(tmp_path):
    project = start(tmp_path)
    folder = save(tmp_path / "a", "narrower")
    project.extend('[models.b]\npooling = "mean-special"\nload = "a"')
    extract(project, "a", "b")
    served, plain = (project.study.model(name) for name in "ab")
    assert_allclose(pairs.cosines(served)[:-1], pairs.cosines(plain)[:-1], atol=1e-5)
    assert_allclose(pairs.vectors(served, layer=0), pairs.vectors(plain, layer=0), atol=2e-3)
    torch.manual_seed(1)
    modules.Dense(32, 12).save(f"{folder}/2_Dense")
    with pytest.raises(StaleEvidence, match="have changed"):
        project.study.model("a").fixture()


@pytest.mark.parametrize("design", DESIGNS)
def test_a_plain_extraction_says_what_it_did_not_follow(tmp_path, design):
    project = start(tmp_path, PAIRS)
    folder = save(tmp_path / "a", design)
    output = extract(project, folder, name="guest", pooling="mean-special")
    _, _, expected_remark = DESIGNS[design]
    if expected_remark:
        assert expected_remark in output
    else:
        assert "declares" not in output


@pytest.mark.parametrize("design", ["cls", "narrower", "prompt"])
def test_a_model_with_no_pooling_set_embeds_as_it_is_served(tmp_path, design):
    project = start(tmp_path, PAIRS.replace("dimensions = true", ""))
    folder = save(tmp_path / "a", design)
    extract(project, folder)
    assert_as_served(project.study.model("a"), SentenceTransformer(folder))


@pytest.mark.parametrize("similarity", ["dot", "euclidean", "manhattan"])
def test_pairs_are_scored_by_the_declared_similarity(tmp_path, monkeypatch, similarity):
    design = DESIGNS["cls"][0], {"similarity_fn_name": similarity}, None
    monkeypatch.setitem(DESIGNS, "own", design)
    project = start(tmp_path)
    library = SentenceTransformer(save(tmp_path / "a", "own"))
    extract(project, "a")
    table = pairs.table(project.study)
    first, second = (library.encode(list(table[side])) for side in ("first", "second"))
    similarities = library.similarity_pairwise(first, second)
    pearson = pairs.quality(project.study.model("a"), metric="pearson")
    assert pearson.value == pytest.approx(np.corrcoef(similarities, table["score"])[0, 1], abs=1e-4)


def test_a_declared_limit_is_followed_with_any_pooling(tmp_path):
    project = start(tmp_path, SERVED.replace('"served"', '"mean-special"'))
    folder = save(tmp_path / "a", "prompt left out")
    library = SentenceTransformer(folder, prompts={"own": ""})
    library.max_seq_length = 99
    library.default_prompt_name = None
    library.save(folder, create_model_card=False)
    config = tmp_path / "a/sentence_bert_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_seq_length": 12}))
    assert "cut at 12 tokens" in extract(project, folder)
    assert_as_served(project.study.model("a"), SentenceTransformer(folder))


def test_a_static_model_has_one_layer(tmp_path):
    static = modules.StaticEmbedding(tiny_models.tokenizer().backend_tokenizer, embedding_dim=16)
    SentenceTransformer(modules=[static]).save(str(tmp_path / "a"), create_model_card=False)
    project = start(tmp_path)
    assert "only its served embedding" in extract(project, "a")
    assert_as_served(project.study.model("a"), SentenceTransformer(str(tmp_path / "a")))


def test_a_module_of_the_models_own_a_pickle_and_missing_weights_are_refused(tmp_path):
    project = start(tmp_path)
    folder = tmp_path / "a"
    save(folder, "narrower")
    tiny_models.model("bert", num_hidden_layers=2).save_pretrained(tmp_path / "short")
    (tmp_path / "short/model.safetensors").replace(folder / "model.safetensors")
    with pytest.raises(LayerclaimsError, match=r"lacks \d+ weights"):
        extract(project, "a")
    (folder / "2_Dense/model.safetensors").rename(folder / "2_Dense/pytorch_model.bin")
    with pytest.raises(LayerclaimsError, match="allow_pickle=True"):
        extract(project, "a")
    (folder / "modules.json").write_text(json.dumps([{"type": "own.Module", "path": ""}]))
    with pytest.raises(LayerclaimsError, match="needs its own code"):
        extract(project, "a")


@pytest.mark.hub
@pytest.mark.long
def test_e5_with_a_prompt_for_each_side_embeds_as_it_is_served(tmp_path):
    name = "intfloat/e5-small-v2"
    project = start(tmp_path)
    project.extend('prompt = { first = "query: ", second = "passage: " }')
    extract(project, name)
    assert_as_served(project.study.model(name), SentenceTransformer(name), ("query: ", "passage: "))


@pytest.mark.hub
@pytest.mark.long
def test_a_long_text_is_cut_where_the_model_cuts_it(tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    project = start(tmp_path)
    project.edit(
        "same,same", "cats purr " * 130 + "markets fell " * 120 + ",markets", tmp_path / "pairs.csv"
    )
    extract(project, name)
    assert_as_served(project.study.model(name), SentenceTransformer(name))
    project.edit('"served"', '"mean-special"')
    assert "cut at 256 tokens" in extract(project, name)


def test_a_router_gives_pairs_its_default_route_only_when_asked(tmp_path):
    first = modules.Transformer(save(tmp_path / "plain", "mean"))
    router = modules.Router.for_query_document([modules.Dense(32, 8)], [modules.Dense(32, 8)])
    library = SentenceTransformer(modules=[first, modules.Pooling(32), router])
    library.save(str(tmp_path / "a"), create_model_card=False)
    project = start(tmp_path)
    with pytest.raises(LayerclaimsError, match=r"a router\. Set its prompt"):
        extract(project, "a")
    project.extend('prompt = ""')
    assert "takes the default route" in extract(project, "a")
    assert_as_served(project.study.model("a"), library)


def test_a_candidate_that_is_worse_only_as_served_fails_the_gate(preloaded, pytester):
    """The scores are the baseline's own cosines, and the candidate differs only by its module."""
    project = start(pytester.path)
    project.tests.write_text(GATE)
    save(pytester.path / "a", "narrower")
    table = pairs.table(project.study)
    library = SentenceTransformer(save(pytester.path / "b", "mean"))
    sides = (library.encode(list(table[side])) for side in ("first", "second"))
    ranks = library.similarity_pairwise(*sides).argsort().argsort().numpy()
    table.assign(score=5 * ranks / len(ranks)).to_csv("pairs.csv", index=False)
    project.edit("above = -0.1", "above = -0.001")
    extract(project, "a", "b")
    assert pytester.runpytest("--claims-gate").ret == 1
    assert float(project.cells()[0]["value"]) < -0.001


def test_a_declared_prompt_that_nothing_uses_is_refused_until_one_is_set(tmp_path, monkeypatch):
    monkeypatch.setitem(DESIGNS, "named", (DESIGNS["mean"][0], {"prompts": {"query": "q "}}, None))
    project = start(tmp_path)
    folder = save(tmp_path / "a", "named")
    with pytest.raises(LayerclaimsError, match=r"'query': 'q '.* Set its prompt"):
        extract(project, folder)
    project.extend('prompt = { first = "q " , second = "" }')
    extract(project, folder)
    assert_as_served(project.study.model("a"), SentenceTransformer(folder), ("q ", ""))


@pytest.mark.parametrize(
    ("options", "prompts"),
    [
        ({"prompts": {"query": "q ", "passage": "p "}}, ("q ", "p ")),
        (PROMPTED, ("find ", "find ")),
        ({"prompts": {"query": "q "}, "default_prompt_name": "query"}, ("q ", "")),
        ({"prompts": {"search": "s "}}, None),
    ],
)
def test_queries_and_documents_get_the_prompts_that_are_declared(
    tmp_path, monkeypatch, options, prompts
):
    monkeypatch.setitem(DESIGNS, "own", (DESIGNS["mean"][0], options, None))
    project = support.start(tmp_path, RETRIEVAL, SEARCH)
    folder = save(tmp_path / "a", "own")
    if not prompts:
        with pytest.raises(LayerclaimsError, match=r"'search': 's '.* Set its prompt"):
            extract(project, folder)
        return
    extracting.extract(project.study, [folder], None, {}, Hardware(), quiet(), runs=tmp_path)

    # Rebuild the texts of the run's first line from their ids, and add the prompts by hand.
    query_id, _, document_id, _, score, _ = (tmp_path / "a/own.run").read_text().split()[:6]
    query_prompt, document_prompt = prompts
    query = f"{query_prompt}ask {int(query_id[1:])} t0"
    document = f"{document_prompt}doc {int(document_id)} t{int(document_id) % 7}"
    embeddings = SentenceTransformer(folder).encode((query, document), prompt="")
    assert float(score) == pytest.approx(np.dot(*embeddings), abs=1e-5)


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """A model as AutoModel and AutoTokenizer leave it in the cache, without its module files."""
    repository = tmp_path / "hub/models--some--model"
    commit = "c" * 40
    snapshot = repository / "snapshots" / commit
    shutil.copytree(save(tmp_path / "whole", "cls"), snapshot)
    for name in ("modules.json", "sentence_bert_config.json"):
        (snapshot / name).unlink()
    for name, text in {"refs/main": commit, f".no_exist/{commit}/adapter_config.json": ""}.items():
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_text(text)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return snapshot


@pytest.mark.parametrize("pooling", ["served", "mean"])
def test_a_file_that_could_not_be_asked_for_is_not_taken_to_be_absent(tmp_path, hub_cache, pooling):
    project = start(tmp_path, SERVED.replace("served", pooling))
    for name in ("modules.json", "sentence_bert_config.json"):
        with pytest.raises(LayerclaimsError, match="is not all in the cache"):
            extract(project, "some/model")
        shutil.copy(tmp_path / "whole" / name, hub_cache)


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_leaves_the_cached_revision_or_is_named(hub_cache, monkeypatch, status):
    def busy(*_, **__):
        response = SimpleNamespace(status_code=status, headers={}, request=None)
        raise huggingface_hub.errors.HfHubHTTPError("busy", response=response)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.HfApi, "repo_info", busy)
    assert Source("some/model").resolved().revision == hub_cache.name
    with pytest.raises(LayerclaimsError, match=rf"the Hub is busy \(HTTP {status}\)"):
        Source("other/model").resolved()
