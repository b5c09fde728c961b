"""Chosen blocks, windows, causal tracing, steering sweeps and the removal of a direction."""

import functools

import numpy as np
import pandas as pd
import pytest

torch = pytest.importorskip("torch")
import tiny_models  # noqa: E402
from plain_hooks import PROJECTIONS, Plain  # noqa: E402

import layerclaims as lc  # noqa: E402

pytestmark = pytest.mark.usefixtures("cache")

# A token is a character, so after the start token each word begins at position 3.
TABLE = pd.DataFrame(
    {
        "text": ["a cat sat", "a horse ran", "a ox dug"],
        "source": ["a rat sat", "a moose ran", "a ax dug"],
        "word": ["cat", "horse", "ox"],
        "answer": ["x", "y", "z"],
        "foil": ["q", "r", "s"],
    }
)
ANSWERS = {"answer": "answer", "foil": "foil", "glue": True}
DIRECTION = torch.randn(32, generator=torch.manual_seed(0))


@functools.cache
def loaded(kind="llama"):
    return tiny_models.with_head(kind), tiny_models.tokenizer()


def ids(text, start=(0,)):
    return [*start, *map(tiny_models.VOCABULARY.index, text)]


def difference(kind, row, *edits):
    answer, foil = ids(row.answer, ()), ids(row.foil, ())
    return Plain(loaded(kind)[0]).difference(ids(row.text), answer, foil, *edits)


def copying(kind, text, site, block, index):
    """Make a plain edit that copies one entry of a state from the run on another text."""
    state = Plain(loaded(kind)[0]).state(ids(text), site, block)
    return site, block, lambda x: x[index].copy_(state[index])


def each_row(function):
    return np.array([function(row) for row in TABLE.itertuples()])


def assert_same(values, expected):
    assert np.shape(values) == np.shape(expected)
    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(values, expected, atol=1e-4)


@pytest.mark.parametrize("site", PROJECTIONS)
@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "qwen3"])
def test_a_sweep_over_chosen_blocks_of_a_projection(kind, site):
    position = -1 if site == "query" else 3
    result = lc.patch(
        loaded(kind), TABLE, source="source", site=site, blocks=[-1, 0], at=position, **ANSWERS
    )
    heads = 2 if kind == "qwen3" and site != "query" else 4

    def patched(row, block, head):
        return difference(kind, row, copying(kind, row.source, site, block, (position, head)))

    expected = each_row(lambda row: [[patched(row, b, h) for h in range(heads)] for b in (2, 0)])
    assert_same(result.by_row, expected)
    assert result.axes["block"] == [2, 0]
    assert result.effect["2.1"].value == pytest.approx(result.change[:, 0, 1].mean())


def test_a_window_and_the_parts_of_a_span():
    places = ["word.first", "word.middle", "word.last", "word.next"]
    options = {"source": "source", "site": "mlp", "window": 2, "at": places}
    result = lc.patch(loaded(), TABLE, **options, **ANSWERS)
    positions = {"cat": [3, 4, 5, 6], "horse": [3, 5, 7, 8], "ox": [3, 3, 4, 5]}

    def patched(row, blocks, position):
        edits = [copying("llama", row.source, "mlp", block, position) for block in blocks]
        return difference("llama", row, *edits)

    def grid(row):
        windows = [[0], [0, 1], [1, 2]]
        return [[patched(row, blocks, at) for at in positions[row.word]] for blocks in windows]

    assert_same(result.by_row, each_row(grid))


def test_chosen_blocks_of_attention_are_those_of_the_whole_grid():
    whole = lc.attention(loaded(), TABLE, to="word")
    chosen = lc.attention(loaded(), TABLE, to="word", blocks=range(1, 3))
    assert_same(chosen.by_row, whole.by_row[:, 1:])
    assert chosen.axes["block"] == [1, 2]


def test_the_direct_effect_of_neurons_is_that_of_their_mlp():
    options = {"source": "source", "direct": "only", **ANSWERS}
    of_mlp = lc.patch(loaded("gemma2"), TABLE, site="mlp", **options)
    assert_same(lc.patch(loaded("gemma2"), TABLE, site="neurons", **options).by_row, of_mlp.by_row)


def spied_noise(model, call):
    """Watch a call's plain passes, and return each text's first noise on the embeddings."""
    embeddings = model.get_input_embeddings()
    noises = {}
    last_ids = []

    def record(_, args, kwargs):
        for text, states in zip(
            last_ids[-1], args[0] if args else kwargs["hidden_states"], strict=True
        ):
            noise = states - embeddings.weight[text]
            if noise.abs().max() > 0:
                noises.setdefault(tuple(text.tolist()), noise)

    with (
        embeddings.register_forward_pre_hook(lambda _, args: last_ids.append(args[0])),
        model.model.layers[0].register_forward_pre_hook(record, with_kwargs=True),
    ):
        return call(), noises


def test_tracing_restores_clean_states_in_a_noisy_run():
    # Mistral runs on plain sequences, in which a hook of ours can see the noise.
    model = loaded("mistral")[0]
    options = {"subject": "word", "repeats": 1, **ANSWERS}
    for number, row in enumerate(TABLE.itertuples()):
        rows = TABLE[number : number + 1]
        call = functools.partial(lc.trace, loaded("mistral"), rows, site="attention", **options)
        result, noises = spied_noise(model, call)
        noise = noises[tuple(ids(row.text))]
        end = 3 + len(row.word)  # The subject starts at position 3.
        assert np.flatnonzero(noise.abs().sum(dim=1).detach()).tolist() == list(range(3, end))
        spread = 3 * model.get_input_embeddings().weight.std().item()
        assert noise[3:end].std().item() == pytest.approx(spread, rel=0.25)

        corrupt = ("residual", 0, lambda x, noise=noise: x.add_(noise))
        expected = np.empty((3, 5))
        for block, place in np.ndindex(expected.shape):
            position = [3, (3 + end - 1) // 2, end - 1, end, -1][place]
            restore = copying("mistral", row.text, "attention", block, position)
            expected[block, place] = difference("mistral", row, corrupt, restore)
        assert_same(result.by_row[0], expected)
        assert result.unedited[0] == pytest.approx(difference("mistral", row, corrupt), abs=1e-4)
        assert result.source[0] == pytest.approx(difference("mistral", row), abs=1e-4)


def test_tracing_is_seeded_by_the_row_and_is_the_same_with_prefix_caching(capsys):
    options = {"subject": "word", "repeats": 3, **ANSWERS}
    result = lc.trace(loaded(), TABLE, **options)
    assert "(prefix caching)" in capsys.readouterr().err
    # Llama ignores this setting, so it changes no number, but it rules out prefix caching.
    model = tiny_models.with_head("llama")
    model.config.sliding_window = 2
    plain = lc.trace((model, loaded()[1]), TABLE[::-1], **options)
    assert "(skipped blocks)" in capsys.readouterr().err
    assert_same(result.by_row, plain.by_row[::-1])
    assert np.abs(lc.trace(loaded(), TABLE, seed=1, **options).unedited - result.unedited).min() > 0

    whole_subject = lc.trace(loaded(), TABLE, at=["word"], blocks=0, **options)
    assert_same(whole_subject.by_row[:, 0, 0], result.source)


def test_steering_over_layers_and_scales():
    scales = [-1, 0, 0.5]
    options = {"layer": [2, 0], "scale": scales, "at": "all", "draws": 3}
    result = lc.steer(loaded(), TABLE, DIRECTION, **options, **ANSWERS)

    def steered(row, layer, scale):
        return difference("llama", row, ("residual", layer, lambda x: x.add_(scale * DIRECTION)))

    expected = each_row(lambda row: [[steered(row, n, s) for s in scales] for n in (2, 0)])
    assert_same(result.by_row, expected)
    assert result.axes == {"layer": [2, 0], "scale": scales}
    slopes = np.polyfit(scales, expected.reshape(-1, 3).T, 1)[0].reshape(3, 2)
    assert_same(result.slope_by_row, slopes)
    np.testing.assert_allclose(result.wrong_way.value, (slopes < 0).mean(axis=0))
    alone = lc.steer(loaded(), TABLE, DIRECTION, **options | {"layer": 0, "scale": 0.5}, **ANSWERS)
    assert_same(result.null[1, 2], alone.null)


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "llama"])
def test_removing_a_direction_everywhere_equals_removing_it_from_the_weights(kind):
    """Arditi et al. show that the two are the same, so the weights are an independent oracle."""
    options = {"direction": DIRECTION, "layer": "all", "using": "zero", "draws": 2}
    result = lc.ablate(loaded(kind), TABLE, **options, **ANSWERS)

    model = tiny_models.with_head(kind)
    model.get_output_embeddings().weight = torch.nn.Parameter(
        model.get_output_embeddings().weight.clone()
    )
    unit = DIRECTION / DIRECTION.norm()
    projection = torch.eye(32) - torch.outer(unit, unit)
    writers = ("wte", "wpe", "embed_in", "embed_tokens", "c_proj", "dense", "4h_to_h", "o_proj")
    for name, module in model.named_modules():
        if name.endswith((*writers, "down_proj")):
            weight = module.weight.data
            is_linear = isinstance(module, torch.nn.Linear)
            module.weight.data = projection @ weight if is_linear else weight @ projection
            if getattr(module, "bias", None) is not None:
                module.bias.data = module.bias.data @ projection
    assert_same(result.by_row, lc.score((model, loaded()[1]), TABLE, **ANSWERS).by_row)
    assert len(result.null) == 2


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lc.patch, {"source": "source", "blocks": [3]}, "no block 3. Name one from 0 to 2"),
        (lc.patch, {"source": "source", "blocks": [2, -1]}, "names block 2 twice"),
        (lc.patch, {"source": "source", "site": "heads", "window": 2}, "nothing in common"),
        (lc.patch, {"source": "source", "site": "key", "direct": True}, "no direct effect"),
        (lc.ablate, {"heads": ["0.1"], "blocks": 1}, "are for a sweep"),
        (lc.ablate, {"site": "value", "heads": ["0.2"]}, "no head 0.2. Name one from 0.0 to 2.1"),
        (lc.trace, {"subject": "text"}, "row 0 ends with 'a cat sat', so no token follows"),
        (lc.trace, {"subject": "word", "at": ["first"]}, "comes before the subject"),
        (lc.trace, {"subject": "word", "noise": 0}, "noise: .*greater than 0"),
        (lc.steer, {"direction": DIRECTION, "layer": 1, "scale": [1, 1]}, "a number twice"),
        (lc.score, {"text": ["text", "source"]}, "`text` must be the name of one column"),
        (lc.score, {"anwser": "answer"}, "did you mean 'answer'"),
    ],
)
def test_bad_options_are_named(function, options, message):
    with pytest.raises(lc.LayerclaimsError, match=message):
        function(loaded(), TABLE, **options, **ANSWERS)


def test_chosen_heads_keep_their_rows_in_a_set_and_are_refused_in_an_array():
    heads = lc.patch(loaded(), TABLE, source="source", site="heads", **ANSWERS).cells(2)
    result = lc.ablate(loaded(), TABLE, heads=set(heads), draws=0, **ANSWERS)
    assert "the heads were chosen" in str(result.effect.defect)
    with pytest.raises(lc.LayerclaimsError, match="forgets the rows that chose"):
        lc.ablate(loaded(), TABLE, heads=np.array(heads), **ANSWERS)


@pytest.mark.hub
def test_an_answer_that_is_glued_to_the_word_before_a_mask_is_a_continuing_token():
    model = lc.load("distilbert/distilbert-base-uncased")
    rows = [{"text": "The cat[MASK] sleep.", "answer": "s"}]
    with pytest.raises(lc.LayerclaimsError, match="glued to the word before the mask"):
        lc.score(model, rows, answer="answer")
    tokens = model.tokenizer.encode(rows[0]["text"])
    logits = model.model(torch.tensor([tokens])).logits[0, 3]
    expected = logits.log_softmax(dim=0)[model.tokenizer.convert_tokens_to_ids("##s")]
    result = lc.score(model, rows, answer="answer", glue=True)
    assert result.by_row[0] == pytest.approx(expected.item(), abs=1e-4)
