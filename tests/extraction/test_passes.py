"""Whatever pass the runner chooses, a text gets the states that it has alone."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

import tiny_models  # noqa: E402

from layerclaims import LayerclaimsError  # noqa: E402
from layerclaims.evidence.states import Stimulus  # noqa: E402
from layerclaims.extraction import batching, passes, tokens  # noqa: E402
from layerclaims.extraction.runner import Runner, relative_error  # noqa: E402

CPU = torch.device("cpu")
TEXTS = ["a", "the cat sat", "on the mat", "a much longer sentence than those"]


def pooled(texts, special=True):
    tokenizer = tiny_models.tokenizer(special=special)
    return [tokens.pooled(tokenizer, Stimulus(text, None, "row"), "", 100) for text in texts]


def targeted(model):
    stimuli = [
        Stimulus(f"{start}{n} more", (len(start), len(start + n)), "row")
        for start in ("", "there are ", "the count is ")
        for n in ("1", "10", "100", "2")
    ]
    tokenizer = tiny_models.tokenizer()
    (shard,) = batching.by_prefix(
        [tokens.with_target(tokenizer, model.config, s, 100) for s in stimuli]
    )
    return shard


@torch.no_grad()
def hidden(model, ids):
    """Shape (layers, tokens, width), by nothing but transformers."""
    return torch.cat(model(input_ids=torch.tensor([ids]), output_hidden_states=True).hidden_states)


@pytest.mark.parametrize(
    ("kind", "chosen"),
    [
        *(
            (kind, "streaming")
            for kind in ("bert", "roberta", "mpnet", "gpt2", "llama", "bloom", "t5")
        ),
        ("albert", "padded"),
    ],
)
def test_a_batch_equals_each_text_alone(kind, chosen):
    model, batch = tiny_models.model(kind), pooled(TEXTS)
    model = model.get_encoder() if kind == "t5" else model
    runner = Runner(model, CPU, budget=40, targets=False)
    expected = []
    for each in batch:
        h = hidden(model, each.ids)
        expected.append(torch.stack([h[:, 1:-1].mean(dim=1), h.mean(dim=1), h[:, 0], h[:, -1]]))
    assert relative_error(runner(batch), torch.stack(expected)) < 1e-5
    assert runner.passes[0].__name__ == chosen


@settings(max_examples=10)
@given(
    st.text("abc ", min_size=1, max_size=10), st.integers(1, 30), st.sampled_from(["bert", "gpt2"])
)
def test_pooling_ignores_padding(text, extra, kind):
    model = tiny_models.model(kind)
    with torch.no_grad():
        alone, beside = (
            passes.streaming(model, pooled(texts), CPU)[0]
            for texts in ([text], [text, text + "x" * extra])
        )
    assert relative_error(beside, alone) < 1e-5


@pytest.mark.parametrize(
    ("kind", "is_tree"),
    [
        ("gpt2", True),
        ("llama", True),
        ("gpt_neox", True),
        ("mistral", False),
        ("bloom", False),
        ("mamba", False),
        ("bert", False),
    ],
)
def test_the_tree_is_used_only_where_it_gives_the_plain_states(kind, is_tree):
    model = tiny_models.model(kind, initializer_range=0.2)
    runner, batch = Runner(model, CPU, budget=100, targets=True), targeted(model)
    expected = torch.stack([hidden(model, each.ids)[:, each.pools[0][0]] for each in batch])
    assert relative_error(runner(batch)[:, 0], expected) < 1e-4
    assert (runner.passes[0] is passes.tree) == is_tree


@pytest.mark.parametrize("room", [2, 0])
def test_the_batch_is_halved_when_memory_runs_out(room):
    model, batch = tiny_models.model("bert"), pooled(TEXTS)
    expected = Runner(model, CPU, budget=999, targets=False)(batch)

    def refuse(_, args, kwargs):
        if len(kwargs["input_ids"]) > room:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(refuse, with_kwargs=True)
    runner = Runner(model, CPU, budget=999, targets=False)
    if room:
        assert relative_error(runner(batch), expected) < 1e-5
        assert runner.passes[0] is passes.streaming
    else:
        with pytest.raises(LayerclaimsError, match="does not fit"):
            runner(batch)


def test_an_overflow_in_half_precision_is_refused():
    model = tiny_models.model("llama").half()
    model.norm.weight.data.fill_(60_000)
    with pytest.raises(LayerclaimsError, match=r"not finite.*--dtype float32"):
        Runner(model, CPU, budget=99, targets=False)(pooled(TEXTS))


@pytest.mark.parametrize("plan", [batching.by_prefix, lambda batch: batching.by_length(batch, 200)])
def test_the_shards_left_after_a_crash_are_those_of_the_whole_plan(plan):
    rng = np.random.default_rng(0)
    texts = {"".join(rng.choice(list("abc"), rng.integers(1, 30))) for _ in range(400)}
    encoded = [dataclasses.replace(each, pools=each.pools[-1:]) for each in pooled(texts)]
    whole = plan(encoded)
    left = [shard for shard in whole if rng.random() < 0.6]
    assert 1 < len(left) < len(whole)
    assert plan([each for shard in reversed(left) for each in shard]) == left
