"""Every readout and edit equals plain forward hooks, on the shapes of real architectures.

The models have 3 blocks of 4 heads, and each character is a token. After the start token, a text of
`TABLE` therefore has its word at positions 3 to 5, and its last token at position 9.
"""

import functools

import numpy as np
import pandas as pd
import pytest

torch = pytest.importorskip("torch")
import tiny_models  # noqa: E402
from plain_hooks import Plain  # noqa: E402

import layerclaims as lc  # noqa: E402

TABLE = pd.DataFrame(
    {
        "text": ["a cat sat", "a dog ran", "a pig dug"],
        "source": ["a rat sat", "a hog ran", "o pug dug"],
        "word": ["cat", "dog", "pig"],
        "answer": [" on", " up", " in"],
        "foil": [" by", " a", " under"],
        "one": ["x", "y", "z"],
        "other": ["q", "r", "s"],
    }
)
# Options that score an answer of one token, and an answer of several.
LETTERS = {"answer": "one", "foil": "other", "glue": True}
WORDS = {"answer": "answer", "foil": "foil"}
pytestmark = pytest.mark.usefixtures("cache")


@functools.cache
def loaded(kind="llama", **shape):
    return tiny_models.with_head(kind, **shape), tiny_models.tokenizer(special=kind == "bert")


def ids(text, start=(0,)):
    return [*start, *map(tiny_models.VOCABULARY.index, text)]


def for_each_row(plain, compute, columns=WORDS, table=TABLE):
    """Stack `compute(text_ids, source_ids, metric)` over the rows of a table.

    `metric(token_ids, *edits)` is the log-probability of the row's answer minus that of its foil.
    """

    def compute_row(row):
        answer = ids(row[columns["answer"]], start=())
        foil = ids(row[columns["foil"]], start=())

        def metric(token_ids, *edits):
            return plain.difference(token_ids, answer, foil, *edits)

        return compute(ids(row.text), ids(row.source), metric)

    return np.array([compute_row(row) for _, row in table.iterrows()])


def metric_by_row(plain, *edits, columns=WORDS):
    """Return each row's metric with the same edits. An edit is a site, a block and a change."""
    return for_each_row(plain, lambda text_ids, _, metric: metric(text_ids, *edits), columns)


def overwrite_with(new_states):
    """Make a change that replaces the states at every position."""
    return lambda states: states.copy_(new_states)


def assert_same(actual, expected):
    assert actual.shape == np.shape(expected)
    assert np.ptp(expected) > 0.01  # Values that hardly vary could match by accident.
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("site", ["residual", "attention", "mlp", "heads"])
@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "llama", "qwen3", "gemma2", "mistral"])
def test_a_patch_equals_plain_hooks(kind, site, capsys):
    plain = Plain(loaded(kind)[0])
    table = TABLE[1:]
    columns = WORDS if site in ("residual", "mlp") else LETTERS
    positions = {"residual": [0, 3, 9], "mlp": [0, 3, 9], "attention": [4], "heads": [9]}[site]

    def patches(text_ids, source_ids, metric):
        return plain.patches(text_ids, source_ids, site, positions, metric)

    patched = lc.patch(loaded(kind), table, source="source", site=site, at="each", **columns)
    expected = for_each_row(plain, patches, columns, table)
    if site != "heads":
        expected = expected[..., 0]
    assert_same(patched.by_row[:, :, positions], expected)
    # Mistral's sliding window rules out prefix caching.
    strategy = "(skipped blocks)" if kind == "mistral" else "(prefix caching)"
    assert strategy in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["gpt2", "gemma2", "opt"])
def test_the_lens_is_the_models_own_norm_and_head(kind):
    plain = Plain(loaded(kind)[0])

    def decode_each_layer(text_ids, _, metric):
        by_layer = []
        for layer in range(4):
            states = plain.state(text_ids, "residual", layer)
            # Layer 3 is the last block's output, which only the final norm and the head read.
            by_layer.append(metric(text_ids, ("residual", 3, overwrite_with(states))))
        return by_layer

    lens = lc.lens(loaded(kind), TABLE, **LETTERS)
    assert_same(lens.by_row, for_each_row(plain, decode_each_layer, LETTERS))
    assert_same(lens.by_row[:, -1], metric_by_row(plain, columns=LETTERS))


def test_each_metric_of_score_follows_from_plain_log_probabilities():
    plain = Plain(loaded()[0])
    score = functools.partial(lc.score, loaded(), TABLE)

    def logprobs(continuations):
        rows = zip(TABLE.text, continuations, strict=True)
        return np.array([plain.logprob(ids(text), ids(ending, start=())) for text, ending in rows])

    answer = logprobs(TABLE.answer)
    foil = logprobs(TABLE.foil)
    assert_same(score(**WORDS).by_row, answer - foil)
    assert_same(score(answer=["answer", "foil"]).by_row, np.logaddexp(answer, foil))
    tokens_per_answer = 3
    assert_same(score(answer="answer", metric="loss").by_row, -answer / tokens_per_answer)
    assert_same(score().by_row, [plain.logprob([0], ids(text, start=())) for text in TABLE.text])
    probability = score(**WORDS, metric="probability")
    assert probability.by_row == pytest.approx(np.exp(answer) - np.exp(foil), rel=1e-3)
    listed = TABLE.assign(both=TABLE[["answer", "foil"]].to_numpy().tolist())
    assert_same(lc.score(loaded(), listed, answer="both").by_row, np.logaddexp(answer, foil))


def test_deleting_a_block_gives_the_divergence_and_the_agreement_of_plain_hooks():
    plain = Plain(loaded()[0])
    zero = torch.Tensor.zero_

    def without_each_block(text):
        deletions = [[("attention", block, zero), ("mlp", block, zero)] for block in range(3)]
        return torch.stack([plain.logits(ids(text), *edits) for edits in deletions])

    # These log-probabilities broadcast to the shape (rows, blocks, tokens, vocabulary).
    before = torch.stack([plain.logits(ids(text)) for text in TABLE.text])[:, None]
    after = torch.stack([without_each_block(text) for text in TABLE.text])
    delete = functools.partial(lc.ablate, loaded(), TABLE, site="block", at="all", using="zero")
    divergence = (before.exp() * (before - after)).sum(-1).numpy()
    assert_same(delete(metric="kl").by_row, divergence[..., -1])
    assert_same(delete(metric="kl", over="all").by_row, divergence.mean(-1))
    agrees = (before.argmax(-1) == after.argmax(-1)).numpy()
    assert_same(delete(metric="agreement", over="all").by_row, agrees.mean(-1))


def test_named_places_line_up_texts_of_unequal_length():
    plain = Plain(loaded()[0])
    table = TABLE.assign(source=["so rat sat", "my big hog", "pug"], theirs=["rat", "hog", "pug"])
    patched = lc.patch(
        loaded(), table, source="source", at=["word", "last"], source_at=["theirs", "last"], **WORDS
    )
    word_starts = iter([4, 8, 1])  # the positions of "rat", "hog" and "pug" in their sources

    def copying(source_states, positions):
        return lambda states: states[positions].copy_(source_states)

    def patches(text_ids, source_ids, metric):
        start = next(word_starts)
        by_block = []
        for block in range(3):
            source_states = plain.state(source_ids, "residual", block)
            at_word = ("residual", block, copying(source_states[start : start + 3], slice(3, 6)))
            at_last = ("residual", block, copying(source_states[-1], 9))
            by_block.append([metric(text_ids, at_word), metric(text_ids, at_last)])
        return by_block

    assert_same(patched.by_row, for_each_row(plain, patches, table=table))
    assert patched.effect[1, "word"].value == pytest.approx(patched.change[:, 1, 0].mean())
    assert patched.to_frame().index.names == ["block", "place"]


@pytest.mark.parametrize("source", [None, "source"])
def test_a_set_of_heads_takes_its_mean_and_is_ranked_among_all_such_sets(source):
    plain = Plain(loaded()[0])
    averaged_texts = TABLE[source or "text"]
    mean_by_block = {}
    for block in (0, 2):
        last_states = [plain.state(ids(text), "heads", block)[-1] for text in averaged_texts]
        mean_by_block[block] = sum(last_states) / 3

    def mean_ablation(block, head):
        mean = mean_by_block[block].view(4, -1)[head]
        return "heads", block, lambda states: states[9].view(4, -1)[head].copy_(mean)

    def metric_without(head_of_block_0, head_of_block_2):
        edits = mean_ablation(0, head_of_block_0), mean_ablation(2, head_of_block_2)
        return metric_by_row(plain, *edits, columns=LETTERS)

    ablated = lc.ablate(loaded(), TABLE, heads=["0.1", (2, 3)], source=source, **LETTERS)
    assert_same(ablated.by_row, metric_without(1, 3))

    # The null holds all 16 sets with one head in each of these blocks, and the test is two-sided.
    effects = np.empty((4, 4))
    for heads in np.ndindex(4, 4):
        effects[heads] = (metric_without(*heads) - ablated.unedited).mean()
    upper_tail = np.mean(effects >= effects[1, 3])
    lower_tail = np.mean(effects <= effects[1, 3])
    assert ablated.effect.pvalue == 2 * min(upper_tail, lower_tail)


def test_a_resample_is_another_rows_state():
    plain = Plain(loaded()[0])
    table = TABLE[:2]  # With two rows, each can only draw the other.
    swapped = table.assign(source=table.text[::-1].to_numpy())

    def patches(text_ids, source_ids, metric):
        return plain.patches(text_ids, source_ids, "mlp", [9], metric)

    expected = for_each_row(plain, patches, table=swapped)
    resampled = lc.ablate(loaded(), table, site="mlp", using="resample", **WORDS)
    assert_same(resampled.by_row, expected[..., 0, 0])


def test_a_direction_is_added_or_projected_out():
    plain = Plain(loaded()[0])
    direction = torch.randn(32, generator=torch.manual_seed(0))
    unit = direction / direction.norm()
    options = {"layer": 1, "at": "all", "draws": 3, **WORDS}

    steered = lc.steer(loaded(), TABLE, direction, scale=-0.5, **options)
    subtract_half = ("residual", 1, lambda states: states.sub_(direction / 2))
    assert_same(steered.by_row, metric_by_row(plain, subtract_half))
    assert len(steered.null) == 3
    assert steered.effect.smallest_pvalue == 0.5  # two-sided with 3 draws: 2 / (3 + 1)

    ablated = lc.ablate(loaded(), TABLE, direction=direction, using="zero", **options)
    project_out = ("residual", 1, lambda states: states.sub_(torch.outer(states @ unit, unit)))
    assert_same(ablated.by_row, metric_by_row(plain, project_out))


@pytest.mark.parametrize("kind", ["gpt2", "gemma2", "gpt_neox"])
def test_a_direct_effect_freezes_every_other_part(kind):
    plain = Plain(loaded(kind)[0])
    parts = [(site, block) for site in ("attention", "mlp") for block in range(3)]

    def direct_effects(text_ids, source_ids, metric):
        def metric_with_the_rest_frozen(token_ids, patch):
            _, patched_block, _ = patch
            freezes = []
            for site, block in parts:
                if (site, block) != ("attention", patched_block):
                    unedited = plain.state(token_ids, site, block)
                    freezes.append((site, block, overwrite_with(unedited)))
            return metric(token_ids, patch, *freezes)

        return plain.patches(text_ids, source_ids, "heads", [9], metric_with_the_rest_frozen)[:, 0]

    options = {"source": "source", "site": "heads", **LETTERS}
    total_and_direct = lc.patch(loaded(kind), TABLE[:1], direct=True, **options)
    assert_same(
        total_and_direct.direct.by_row, for_each_row(plain, direct_effects, LETTERS, TABLE[:1])
    )
    only_direct = lc.patch(loaded(kind), TABLE[:1], direct="only", **options)
    assert_same(only_direct.by_row, total_and_direct.direct.by_row)


@pytest.mark.parametrize("site", ["residual", "mlp", "heads"])
def test_a_masked_model_is_scored_at_its_mask(site):
    model, tokenizer = loaded("bert", vocab_size=42)
    tokenizer.add_special_tokens({"mask_token": "<mask>"})
    plain = Plain(model)
    table = pd.DataFrame(
        {"text": ["a<mask>c"], "source": ["b<mask>d"], "one": ["x"], "other": ["y"]}
    )
    patched = lc.patch((model, tokenizer), table, source="source", site=site, at="each", **LETTERS)

    def metric(token_ids, edit):
        at_mask = plain.logits(token_ids, edit)[2]
        answer, foil = at_mask[ids("xy", start=())].tolist()
        return answer - foil

    text_ids = [0, 4, 41, 6, 2]  # <s> a <mask> c </s>
    source_ids = [0, 5, 41, 7, 2]  # <s> b <mask> d </s>
    expected = plain.patches(text_ids, source_ids, site, range(5), metric)
    if site != "heads":
        expected = expected[..., 0]
    assert_same(patched.by_row[0], expected)


def test_attention_is_the_eager_pattern_and_the_model_is_left_as_it_was():
    model, _ = loaded()
    to_word = lc.attention(loaded(), TABLE, to="word").by_row[0]
    induction = lc.attention(loaded(), ["abcab"], at="all", to="induction").by_row[0]
    assert model.config._attn_implementation == "sdpa"
    eager = tiny_models.with_head("llama", attn_implementation="eager")

    def eager_pattern(text):
        """Return the attention weights, with the shape (blocks, heads, queries, keys)."""
        output = eager(torch.tensor([ids(text)]), output_attentions=True)
        return torch.cat(output.attentions).detach().numpy()

    assert_same(to_word, eager_pattern(TABLE.text[0])[:, :, -1, 3:6].sum(-1))
    # The second "a" and "b", at 4 and 5, look at what followed the first ones, at 2 and 3.
    repeated = eager_pattern("abcab")
    assert_same(induction, (repeated[:, :, 4, 2] + repeated[:, :, 5, 3]) / 2)


@pytest.mark.parametrize("site", ["attention", "mlp", "heads"])
def test_read_gives_the_states_that_a_plain_hook_sees_at_each_site(site):
    plain = Plain(loaded("gemma2")[0])
    expected = []
    for text in TABLE.text:
        expected.append([plain.state(ids(text), site, block)[5].numpy() for block in range(3)])
    states = lc.read(loaded("gemma2"), TABLE, target="word", pooling="last", site=site)
    assert_same(np.asarray(states), expected)


def test_a_site_that_does_not_add_up_is_refused_and_the_stream_still_works():
    model = tiny_models.with_head("llama"), tiny_models.tokenizer()
    for block in model[0].model.layers:  # a hook inside the attention, after its projection
        block.self_attn.register_forward_hook(lambda _, __, y: (y[0].tanh(), *y[1:]))
    with pytest.raises(lc.LayerclaimsError, match=r"llama.*no site 'heads'.*do not add up"):
        lc.patch(model, TABLE, source="source", site="heads", **WORDS)
    # Patching the whole stream makes the model answer as it does for the source.
    patched = lc.patch(model, TABLE, source="source", at="all", **WORDS)
    assert_same(patched.by_row[:, 1], lc.score(model, TABLE, text="source", **WORDS).by_row)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ({"source": "a hogs ran"}, {"at": "each"}, "row 1 has 10 tokens, and its source has 11"),
        ({"text": "a dog", "source": "a hog"}, {"at": "each"}, "row 1 has 6 tokens, and .*row 0"),
        ({"answer": "up"}, {}, "row 1 has the answer 'up', which is glued"),
        ({"answer": " a"}, {}, "row 1 has ' a' twice"),
        ({"answer": None}, {}, "row 1 has no answer"),
        ({"answer": "[' a', ' b']"}, {}, "row 1 has a list written as text"),
        ({"word": "cow"}, {"at": "word"}, "row 1 lacks its target 'cow'"),
        ({"text": "dog a dog"}, {"at": "word"}, "row 1 has its target 'dog' 2 times"),
        ({}, {"heads": ["3.0"]}, "no head 3.0. Name one from 0.0 to 2.3"),
        ({}, {"heads": [1.1]}, "is not a head"),
        ({}, {"site": "head"}, "site: .*'heads'"),
        (
            {},
            {"using": "zero"},
            "`patch` has no argument `using`. That argument belongs to `ablate`",
        ),
        ({}, {"direct": True}, "no direct effect"),
    ],
)
def test_bad_input_is_named(cells, options, message):
    table = TABLE.copy()
    table.loc[1, list(cells)] = list(cells.values())
    with pytest.raises(lc.LayerclaimsError, match=message):
        lc.patch(loaded(), table, source="source", **WORDS, **options)


def test_a_direction_of_the_wrong_width_is_refused():
    with pytest.raises(
        lc.LayerclaimsError, match="has the width 31, and the site 'residual' has 32"
    ):
        lc.steer(loaded(), TABLE, np.ones(31), layer=1, **WORDS)
