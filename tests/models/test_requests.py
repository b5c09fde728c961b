"""Texts and retrieval on tiny models, against transformers and sentence-transformers."""

import collections
import shutil

import numpy as np
import pytest
from support import RETRIEVAL, SEARCH, TEXTS, extract, quiet, start

torch = pytest.importorskip("torch")

import tiny_models  # noqa: E402
import transformers  # noqa: E402

from layerclaims import LayerclaimsError, texts  # noqa: E402
from layerclaims._progress import Reporter  # noqa: E402
from layerclaims.datasets.states import Stimulus  # noqa: E402
from layerclaims.errors import StaleEvidence  # noqa: E402
from layerclaims.models.extraction import ExtractionJob  # noqa: E402
from layerclaims.models.loader import ModelLoader  # noqa: E402
from layerclaims.models.loading import Checkpoint  # noqa: E402
from layerclaims.models.request import Request  # noqa: E402
from layerclaims.models.sources import Source  # noqa: E402

pytestmark = pytest.mark.usefixtures("cache")
SENTENCES = [f"the cat {n} sat{' on it' * (n % 3)}" for n in range(10, 50)]
ROWS = "text,word,group,label\n" + "".join(
    f"{t},cat,{t},{n % 2}\n" for n, t in enumerate(SENTENCES)
)
TEMPLATE = "<s>user {{ messages[0].content }}</s>{% if add_generation_prompt %}bot{% endif %}"


def job_of(folder, pooling, layers="all", **options):
    request = Request(poolings=(pooling,), layers=(layers,), **options)
    return ExtractionJob(
        ModelLoader(Checkpoint(Source(folder, device="cpu"))),
        pooling,
        None,
        Reporter("", quiet()),
        request,
    )


@torch.no_grad()
def hidden(model, text):
    """Return the states (layers, tokens, width) of a text that spells out its special tokens."""
    ids = torch.tensor([tiny_models.tokenizer().encode(text)])
    return torch.cat(model(input_ids=ids, output_hidden_states=True).hidden_states).numpy()


@pytest.mark.parametrize(("kind", "end"), [("llama", ""), ("bert", "</s>"), ("bloom", "")])
@pytest.mark.parametrize(
    ("pooling", "span", "places"),
    [
        ("last", None, slice(-1, None)),
        ("mean", (4, 7), slice(7, 10)),
        ("cls", (4, 7), slice(7, 8)),
        ("last", (4, 7), slice(9, 10)),
    ],
)
def test_the_layers_that_are_asked_for_equal_a_plain_pass(
    tmp_path, kind, end, pooling, span, places
):
    job = job_of(tiny_models.save(tmp_path, kind), pooling, (1, -1), start=True)
    states = job.extract([Stimulus(text, span, "", "q ") for text in SENTENCES[:6]]).states
    model = tiny_models.model(kind)
    expected = [
        hidden(model, f"<s>q {text}{end}")[[1, 3], places].mean(axis=1) for text in SENTENCES[:6]
    ]
    np.testing.assert_allclose(states.read(np.arange(6), pooling, slice(None)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("text", "start", "read"),
    [("a b", True, "<s>a b"), ("<s>a b", True, "<s>a b"), ("a b", False, "a b")],
)
def test_a_text_gets_one_start_token_or_a_flag(tmp_path, text, start, read):
    job = job_of(tiny_models.save(tmp_path, "gpt2"), "mean", start=start)
    extraction = job.extract([Stimulus(text, None, "")])
    expected = hidden(tiny_models.model("gpt2"), read)[:, -3:].mean(axis=1)
    np.testing.assert_allclose(
        extraction.states.read([0], "mean", slice(None))[0], expected, atol=1e-5
    )
    is_flagged = any("no start token" in flag for flag in extraction.provenance["flags"])
    assert is_flagged != start


@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_several_targets_cost_one_pass_which_stops_at_the_deepest_layer(
    tmp_path, monkeypatch, kind
):
    job = job_of(tiny_models.save(tmp_path, kind), "last", (1,), start=True)
    tokens_by_block = collections.Counter()
    engine = job.load(tmp_path)
    for number, block in enumerate(engine.model.network.blocks):
        block.register_forward_hook(
            lambda _, args, out, n=number: tokens_by_block.update({n: args[0][..., 0].numel()})
        )
    monkeypatch.setattr(job, "load", lambda _: engine)
    many = [f"{n} {text}" for n in range(10) for text in SENTENCES]
    job.extract([Stimulus(text, (at, at + 3), "") for text in many for at in (2, 6, 13)])
    one_pass = sum(len(text) + 2 for text in many)  # a token a character, and two special ones
    assert tokens_by_block[0] < 1.2 * one_pass
    assert tokens_by_block[1] < 0.1 * one_pass  # only the checks go further


def test_a_chat_template_frames_the_text_and_is_part_of_the_fixtures_identity(tmp_path):
    project = start(
        tmp_path, TEXTS.replace('kind = "texts"', 'kind = "texts"\nchat = true'), {"rows.csv": ROWS}
    )
    project.extend('[extraction]\npooling = "last"')
    folder = tiny_models.save(tmp_path / "a", "llama")
    with pytest.raises(LayerclaimsError, match="has no chat template"):
        extract(project, folder)
    (tmp_path / "a/chat_template.jinja").write_text(TEMPLATE)
    expected = hidden(tiny_models.model("llama"), f"<s>user {SENTENCES[0]}</s>bot")[-1]
    # In "<s>user the cat", the target's last character is token 12.
    for place, line in ((-1, ""), (12, 'target = "word"\n')):
        project.edit("vectors", f"{line}vectors")
        extract(project, folder)
        np.testing.assert_allclose(
            texts.states(project.study.model("a"))[0], expected[place], atol=2e-3
        )
    (tmp_path / "a/chat_template.jinja").write_text(TEMPLATE.replace("user", "me"))
    with pytest.raises(StaleEvidence, match="files"):
        project.study.model("a").fixture()


@pytest.mark.parametrize("seed", ["", "random_seed = 3"])
def test_a_measurement_gets_the_very_model_with_its_head_and_an_error_loses_no_states(
    tmp_path, seed
):
    project = start(tmp_path, TEXTS, {"rows.csv": ROWS, "m.py": "def f(): 1 / 0"})
    project.extend(
        f'[stimuli.measurements.m]\nfunction = "m.py:f"\nset = "own"\n[models.a]\n{seed}'
    )
    transformers.LlamaForCausalLM(tiny_models.model("llama").config).save_pretrained(tmp_path / "a")
    tiny_models.tokenizer().save_pretrained(tmp_path / "a")
    with pytest.raises(LayerclaimsError, match="ZeroDivisionError"):
        extract(project, "a")
    (tmp_path / "m.py").write_text(
        "import torch\ndef f(model, tokenizer, tokens, states):\n"
        "    logits = model(torch.tensor([tokens[0].ids])).logits[0, tokens[0].places].mean(0)\n"
        "    return torch.stack([logits, model.lm_head(torch.tensor(states[0, -1]))])"
    )
    assert "encoded 0 of 40" in extract(project, "a")
    direct, from_states = texts.measurement(project.study.model("a"), "m")
    assert direct.shape == (len(tiny_models.VOCABULARY),)
    np.testing.assert_allclose(direct, from_states, atol=1e-5)


def test_a_cache_that_the_disk_cannot_hold_is_refused_before_encoding(tmp_path, monkeypatch):
    job = job_of(tiny_models.save(tmp_path, "bert"), "mean", (1, 2))
    usage = shutil.disk_usage(tmp_path)
    stimuli = [Stimulus(text, None, "") for text in SENTENCES]
    needed = 40 * 2 * 32 * 4  # texts × layers × width × bytes of a float32
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=needed - 1))
    with pytest.raises(LayerclaimsError, match="Keep fewer layers"):
        job.extract(stimuli)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=needed))
    assert job.extract(stimuli).states.kept_layers == [1, 2]


def test_a_served_query_and_document_each_take_their_own_prompt_and_route(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    def route(seed):
        folder = tiny_models.save(tmp_path / str(seed), "bert", seed)
        tokenizer = tiny_models.tokenizer(special=True)
        tokenizer.pad_token = "<pad>"
        tokenizer.save_pretrained(folder)
        return [modules.Transformer(folder), modules.Pooling(32)]

    router = modules.Router.for_query_document(route(1), route(2))
    peer = SentenceTransformer(modules=[router], prompts={"query": "ask ", "document": "doc "})
    peer.save(str(tmp_path / "a"))
    stimuli = [
        Stimulus(t, None, "", role=role) for role in ("query", "document") for t in SENTENCES[:3]
    ]
    extraction = job_of(str(tmp_path / "a"), "served", "last").extract(stimuli)
    expected = np.vstack([peer.encode_query(SENTENCES[:3]), peer.encode_document(SENTENCES[:3])])
    np.testing.assert_allclose(
        extraction.states.layer(np.arange(6), "served", 3), expected, atol=1e-5
    )
    assert extraction.provenance["flags"] == []


def test_two_poolings_of_one_search_model_share_a_pass(tmp_path):
    project = start(tmp_path, RETRIEVAL, SEARCH)
    project.extend('[models.b]\nload = "a"\npooling = "cls"')
    tiny_models.save(tmp_path / "a", "bert")
    assert "b: encoded 0 of 60" in extract(project)


@pytest.mark.parametrize("pooling", ["mean", "served"])
def test_narrowing_the_layers_encodes_nothing_again(tmp_path, pooling):
    registration = RETRIEVAL.replace("widths = [4]", 'layers = "all"')
    project = start(tmp_path, f'{registration}[extraction]\npooling = "{pooling}"', SEARCH)
    tiny_models.model("bert").save_pretrained(tmp_path / "a")
    tokenizer = tiny_models.tokenizer(special=True)
    tokenizer.pad_token = "<pad>"
    tokenizer.save_pretrained(tmp_path / "a")
    extract(project, "a")
    before = project.study.model("a").arrays()
    project.edit('"all"', "[1]")
    assert "encoded 0 of 60" in extract(project, "a")
    after = project.study.model("a").arrays()
    searched_layers = {key.split("/")[2][0] for key in after if "options" in key}
    assert searched_layers == {"1", "3"}  # The last layer is always searched.
    assert all(np.array_equal(before[key], after[key]) for key in after)


@pytest.mark.parametrize(("site", "last_layer"), [("residual", 12), ("mlp", 11)])
def test_a_refusal_of_the_layers_gives_those_that_the_site_has(site, last_layer):
    request = Request(poolings=("mean",), layers=((20,),), site=site)
    with pytest.raises(
        LayerclaimsError, match=f"'{site}' this model has the layers 0 to {last_layer},"
    ):
        request.select(last_layer)
