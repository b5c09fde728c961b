"""Whatever strategy the runner chooses, a text gets the states that it has alone."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

import tiny_models  # noqa: E402

from layerclaims import LayerclaimsError  # noqa: E402
from layerclaims.datasets.states import Stimulus  # noqa: E402
from layerclaims.models import shards, strategies  # noqa: E402
from layerclaims.models.extraction import as_prompt  # noqa: E402
from layerclaims.models.hooked_model import HookedModel  # noqa: E402
from layerclaims.models.network import Network  # noqa: E402
from layerclaims.models.passes import Passes  # noqa: E402
from layerclaims.models.runner import Runner  # noqa: E402
from layerclaims.models.tokens import Tokens  # noqa: E402
from layerclaims.models.tuning import Tuning  # noqa: E402
from layerclaims.models.work import HIDDEN_STATE, StateCapture, Work  # noqa: E402

TEXTS = ["a", "the cat sat", "on the mat", "a much longer sentence than those"]


def pooled(texts, special=True):
    """Encode whole texts, each with all four poolings."""
    tokenizer = tiny_models.tokenizer(special=special)
    return Tokens(tokenizer, None, 100).encode([Stimulus(text, None, "row") for text in texts])


def targeted(model):
    """Encode a shard of texts that share their prefixes, and whose targets are numbers."""
    stimuli = []
    for prefix in ("", "there are ", "the count is "):
        for number in ("1", "10", "100", "2"):
            span = len(prefix), len(prefix + number)
            stimuli.append(Stimulus(f"{prefix}{number} more", span, "row"))
    tokenizer = tiny_models.tokenizer()
    (shard,) = shards.by_prefix(Tokens(tokenizer, model.config, 100).encode(stimuli))
    return shard


class Reader:
    """A runner that reads every layer of some encoded texts."""

    def __init__(self, model, texts, budget):
        network = Network.within(model, "tiny")
        capture = StateCapture(HIDDEN_STATE, range(network.depth + 1), range(len(texts[0].pools)))
        backend = Passes(HookedModel(network, "tiny"))
        prompts = [as_prompt(text) for text in texts]
        self.runner = Runner(backend, Work(captures=[capture]), prompts, Tuning(budget))

    def __call__(self, texts):
        """Return states of the shape (texts, poolings, layers, width)."""
        (states,) = self.runner.run([as_prompt(text) for text in texts]).states
        return torch.from_numpy(states[:, 0])


def relative_error(vectors, expected):
    return float(((vectors - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


@torch.no_grad()
def hidden(model, ids):
    """Compute states of the shape (layers, tokens, width) with transformers alone."""
    return torch.cat(model(input_ids=torch.tensor([ids]), output_hidden_states=True).hidden_states)


@pytest.mark.parametrize(
    ("kind", "chosen"),
    [
        *((kind, strategies.REUSE_PREFIXES) for kind in ("gpt2", "llama")),
        *((kind, strategies.SKIP_BLOCKS) for kind in ("bert", "roberta", "mpnet", "bloom", "t5")),
        ("albert", strategies.FULL_PASSES),
    ],
)
def test_a_batch_equals_each_text_alone(kind, chosen):
    model, batch = tiny_models.model(kind), pooled(TEXTS)
    model = model.get_encoder() if kind == "t5" else model
    reader = Reader(model, batch, 40)
    expected = []
    for text in batch:
        states = hidden(model, text.ids)
        inner_mean = states[:, 1:-1].mean(dim=1)  # without the special tokens
        expected.append(torch.stack([inner_mean, states.mean(dim=1), states[:, 0], states[:, -1]]))
    assert relative_error(reader(batch), torch.stack(expected)) < 1e-5
    assert reader.runner.strategy == chosen


@settings(max_examples=10)
@given(
    st.text("abc ", min_size=1, max_size=10), st.integers(1, 30), st.sampled_from(["bert", "gpt2"])
)
def test_pooling_ignores_padding(text, extra, kind):
    model = tiny_models.model(kind)
    batches = [pooled(texts) for texts in ([text], [text, text + "x" * extra])]
    alone, beside = (Reader(model, batch, 99)(batch)[0] for batch in batches)
    assert relative_error(beside, alone) < 1e-5


@pytest.mark.parametrize(
    ("kind", "shares_prefixes"),
    [
        ("gpt2", True),
        ("llama", True),
        ("gpt_neox", True),
        ("mistral", False),
        ("bloom", False),
        ("bert", False),
    ],
)
def test_prefixes_are_shared_only_where_that_gives_the_plain_states(kind, shares_prefixes):
    model = tiny_models.model(kind, initializer_range=0.2)
    batch = targeted(model)
    reader = Reader(model, batch, 100)
    expected = torch.stack([hidden(model, text.ids)[:, text.pools[0][0]] for text in batch])
    assert relative_error(reader(batch)[:, 0], expected) < 1e-4
    assert (reader.runner.strategy == strategies.REUSE_PREFIXES) == shares_prefixes


@pytest.mark.parametrize("room", [2, 0])
@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("MPS backend out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes."),
    ],
)
def test_the_batch_is_halved_when_memory_runs_out(room, error):
    model, batch = tiny_models.model("bert"), pooled(TEXTS)
    expected = Reader(model, batch, 999)(batch)

    def refuse(_, args, kwargs):
        if len(kwargs["input_ids"]) > room:
            raise error

    reader = Reader(model, batch, 999)
    model.register_forward_pre_hook(refuse, with_kwargs=True)
    if room:
        assert relative_error(reader(batch), expected) < 1e-5
        assert reader.runner.strategy == strategies.SKIP_BLOCKS
    else:
        with pytest.raises(LayerclaimsError, match="does not fit"):
            reader(batch)


def test_an_overflow_in_half_precision_is_refused():
    model = tiny_models.model("llama").half()
    model.norm.weight.data.fill_(60_000)
    with pytest.raises(LayerclaimsError, match=r'not finite.*dtype="float32"'):
        Reader(model, pooled(TEXTS), 99)(pooled(TEXTS))


@pytest.mark.parametrize("plan", [shards.by_prefix, lambda batch: shards.by_length(batch, 200)])
def test_the_shards_left_after_a_crash_are_those_of_the_whole_plan(plan):
    rng = np.random.default_rng(0)
    texts = {"".join(rng.choice(list("abc"), rng.integers(1, 30))) for _ in range(400)}
    encoded = [dataclasses.replace(text, pools=text.pools[-1:]) for text in pooled(texts)]
    all_shards = plan(encoded)
    shards_left = [shard for shard in all_shards if rng.random() < 0.6]
    assert 1 < len(shards_left) < len(all_shards)
    texts_left = list(itertools.chain(*reversed(shards_left)))
    assert plan(texts_left) == shards_left


@pytest.mark.parametrize("targets", [False, True])
def test_texts_on_both_sides_of_longropes_switch_get_their_own_states(targets):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
    sizes = {"original_max_position_embeddings": 24, "max_position_embeddings": 96}
    model = tiny_models.model("phi3", rope_parameters=rope, initializer_range=0.2, **sizes)
    span = (4, 7) if targets else None
    texts = [Stimulus("the cat " + "x" * length, span, "") for length in (2, 3, 9, 20, 40)]
    batch = Tokens(tiny_models.tokenizer(), None, 96).encode(texts)
    reader = Reader(model, batch, 999)
    states = torch.cat([reader(batch[:2]), reader(batch[2:])])[:, 0]
    expected = [hidden(model, text.ids)[:, list(text.pools[0])].mean(dim=1) for text in batch]
    assert relative_error(states, torch.stack(expected)) < 1e-5


def test_a_text_too_long_for_the_trial_of_padding_leaves_the_shorter_ones_their_padding():
    model, batch = tiny_models.model("bert"), pooled(TEXTS)
    expected = torch.stack([hidden(model, text.ids).mean(dim=1) for text in batch])

    def refuse_the_longest_in_company(_, args, kwargs):
        rows, length = kwargs["input_ids"].shape
        if rows > 1 and length == len(batch[-1].ids):
            raise torch.OutOfMemoryError

    reader = Reader(model, batch, 999)
    model.register_forward_pre_hook(refuse_the_longest_in_company, with_kwargs=True)
    assert relative_error(reader(batch[2:])[:, 1], expected[2:]) < 1e-5
    assert not reader.runner.strategy.pads  # as no trial vouches for that length
    assert relative_error(reader(batch[:2])[:, 1], expected[:2]) < 1e-5
    assert reader.runner.strategy == strategies.SKIP_BLOCKS


@pytest.mark.parametrize("room", [2, 0])
def test_exact_values_take_fewer_prompts_when_memory_runs_out(monkeypatch, room):
    model, batch = tiny_models.model("bert"), pooled(TEXTS)
    runner = Reader(model, batch, 999).runner
    execute = runner.backend.execute

    def execute_if_there_is_room(work, prompts, *arguments):
        if len(prompts) > room:
            raise torch.OutOfMemoryError
        return execute(work, prompts, *arguments)

    monkeypatch.setattr(runner.backend, "execute", execute_if_there_is_room)
    prompts = [as_prompt(text) for text in batch]
    if room:
        (states,) = runner.exact_values(prompts, []).states
        expected = torch.stack([hidden(model, text.ids).mean(dim=1) for text in batch])
        assert relative_error(torch.from_numpy(states[:, 0, 1]), expected) < 1e-5
    else:
        with pytest.raises(LayerclaimsError, match=r"out of memory.*max_memory"):
            runner.exact_values(prompts, [])
