"""Every readout and edit equals plain forward hooks, on the shapes of real architectures."""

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
ONE, MANY = {"answer": "one", "foil": "other", "glue": True}, {"answer": "answer", "foil": "foil"}
pytestmark = pytest.mark.usefixtures("cache")


@functools.cache
def loaded(kind="llama", **shape):
    return tiny_models.with_head(kind, **shape), tiny_models.tokenizer(special=kind == "bert")


def ids(text, start=(0,)):
    return [*start, *map(tiny_models.VOCABULARY.index, text)]


def each_row(function, columns=MANY, table=TABLE):
    """`function` takes a row's ids, its source's, and its metric of some ids and edits."""

    def of(row):
        answer, foil = (ids(row[columns[key]], ()) for key in ("answer", "foil"))
        return function(
            ids(row.text), ids(row.source), lambda p, own, *e: p.difference(own, answer, foil, *e)
        )

    return np.array([of(row) for _, row in table.iterrows()])


def same(found, expected):
    assert found.shape == np.shape(expected)
    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("site", ["residual", "attention", "mlp", "heads"])
@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "llama", "qwen3", "gemma2", "mistral"])
def test_a_patch_equals_plain_hooks(kind, site, capsys):
    plain, table = Plain(loaded(kind)[0]), TABLE[1:]
    columns, places = (
        (MANY, [0, 3, 9]) if site in ("residual", "mlp") else (ONE, [4 + 5 * (site == "heads")])
    )
    found = lc.patch(loaded(kind), table, source="source", site=site, at="each", **columns)
    expected = each_row(
        lambda own, source, metric: plain.patches(
            own, source, site, places, functools.partial(metric, plain)
        ),
        columns,
        table,
    )
    same(found.by_row[:, :, places], expected if site == "heads" else expected[..., 0])
    way = "(skipped blocks)" if kind == "mistral" else "(prefix caching)"  # as Mistral has a window
    assert way in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["gpt2", "gemma2", "opt"])
def test_the_lens_is_the_models_own_norm_and_head(kind):
    plain = Plain(loaded(kind)[0])

    def lens(own, _, metric):
        states = (plain.state(own, "residual", layer) for layer in range(4))
        return [metric(plain, own, ("residual", 3, lambda x, s=s: x.copy_(s))) for s in states]

    found = lc.lens(loaded(kind), TABLE, **ONE)
    same(found.by_row, each_row(lens, ONE))
    same(found.by_row[:, -1], each_row(lambda own, _, metric: metric(plain, own), ONE))


def test_each_metric():
    plain, score = Plain(loaded()[0]), functools.partial(lc.score, loaded(), TABLE)
    answer, foil = (
        np.array([plain.logprob(ids(t), ids(a, ())) for t, a in zip(TABLE.text, own, strict=True)])
        for own in (TABLE.answer, TABLE.foil)
    )
    same(score(**MANY).by_row, answer - foil)
    same(score(answer=["answer", "foil"]).by_row, np.logaddexp(answer, foil))
    same(score(answer="answer", metric="loss").by_row, -answer / 3)
    same(score().by_row, [plain.logprob([0], ids(text, ())) for text in TABLE.text])
    assert score(**MANY, metric="probability").by_row == pytest.approx(
        np.exp(answer) - np.exp(foil), rel=1e-3
    )
    listed = TABLE.assign(both=[*map(list, zip(TABLE.answer, TABLE.foil, strict=True))])
    same(lc.score(loaded(), listed, answer="both").by_row, np.logaddexp(answer, foil))


def test_deleting_a_block_by_the_divergence_and_the_agreement():
    plain, zero = Plain(loaded()[0]), torch.Tensor.zero_
    before = torch.stack([plain.logits(ids(text)) for text in TABLE.text])[:, None]
    after = torch.stack(
        [
            plain.logits(ids(t), ("attention", b, zero), ("mlp", b, zero))
            for t in TABLE.text
            for b in range(3)
        ]
    ).view(3, 3, *before.shape[2:])
    delete = functools.partial(lc.ablate, loaded(), TABLE, site="block", at="all", using="zero")
    divergence = (before.exp() * (before - after)).sum(-1).numpy()
    same(delete(metric="kl").by_row, divergence[..., -1])
    same(delete(metric="kl", over="all").by_row, divergence.mean(-1))
    agrees = (before.argmax(-1) == after.argmax(-1)).numpy()
    same(delete(metric="agreement", over="all").by_row, agrees.mean(-1))


def test_named_places_line_up_texts_of_unequal_length():
    plain = Plain(loaded()[0])
    table = TABLE.assign(source=["so rat sat", "my big hog", "pug"], theirs=["rat", "hog", "pug"])
    found = lc.patch(
        loaded(), table, source="source", at=["word", "last"], source_at=["theirs", "last"], **MANY
    )
    starts = iter([4, 8, 1])

    def patches(own, source, metric):
        start, found = next(starts), []
        for block in range(3):
            state = plain.state(source, "residual", block)
            word = lambda x, s=state: x[3:6].copy_(s[start : start + 3])  # noqa: E731
            last = lambda x, s=state: x[9].copy_(s[-1])  # noqa: E731
            found.append([metric(plain, own, ("residual", block, e)) for e in (word, last)])
        return found

    same(found.by_row, each_row(patches, table=table))
    assert found.effect[1, "word"].value == pytest.approx(found.change[:, 1, 0].mean())
    assert found.to_frame().index.names == ["block", "place"]


@pytest.mark.parametrize("source", [None, "source"])
def test_a_set_of_heads_takes_its_mean_and_is_ranked_among_all_such_sets(source):
    plain, heads = Plain(loaded()[0]), [(0, 1), (2, 3)]
    donors = TABLE[source or "text"]
    means = {b: sum(plain.state(ids(t), "heads", b)[-1] for t in donors) / 3 for b, _ in heads}

    def ablated(*chosen):
        edits = [
            ("heads", b, lambda x, b=b, h=h: x[9].view(4, -1)[h].copy_(means[b].view(4, -1)[h]))
            for b, h in zip((0, 2), chosen, strict=True)
        ]
        return each_row(lambda own, _, metric: metric(plain, own, *edits), ONE)

    found = lc.ablate(loaded(), TABLE, heads=["0.1", (2, 3)], source=source, **ONE)
    same(found.by_row, ablated(1, 3))
    effects = np.array([(ablated(*each) - found.unedited).mean() for each in np.ndindex(4, 4)])
    tails = np.mean(effects >= effects[7]), np.mean(effects <= effects[7])
    assert found.effect.pvalue == 2 * min(tails)


def test_a_resample_is_another_rows_state():
    plain, table = Plain(loaded()[0]), TABLE[:2]
    swapped = table.assign(source=table.text[::-1].to_numpy())
    expected = each_row(
        lambda own, other, metric: plain.patches(
            own, other, "mlp", [9], functools.partial(metric, plain)
        ),
        table=swapped,
    )
    same(
        lc.ablate(loaded(), table, site="mlp", using="resample", **MANY).by_row, expected[..., 0, 0]
    )


def test_a_direction_is_added_or_projected_out():
    plain, direction = Plain(loaded()[0]), torch.randn(32, generator=torch.manual_seed(0))
    unit, options = direction / direction.norm(), {"layer": 1, "at": "all", "draws": 3, **MANY}

    def edited(change):
        return each_row(lambda own, _, metric: metric(plain, own, ("residual", 1, change)))

    found = lc.steer(loaded(), TABLE, direction, scale=-0.5, **options)
    same(found.by_row, edited(lambda x: x.sub_(direction / 2)))
    assert (len(found.null), found.effect.smallest_pvalue) == (3, 0.5)
    found = lc.ablate(loaded(), TABLE, direction=direction, using="zero", **options)
    same(found.by_row, edited(lambda x: x.sub_(torch.outer(x @ unit, unit))))


@pytest.mark.parametrize("kind", ["gpt2", "gemma2", "gpt_neox"])
def test_a_direct_effect_freezes_every_other_part(kind):
    plain = Plain(loaded(kind)[0])

    def direct(own, source, metric):
        def frozen(own, patch):
            parts = {(s, b) for s in ("attention", "mlp") for b in range(3)} - {
                ("attention", patch[1])
            }
            kept = [
                (*p, functools.partial(torch.Tensor.copy_, other=plain.state(own, *p)))
                for p in parts
            ]
            return metric(plain, own, patch, *kept)

        return plain.patches(own, source, "heads", [9], frozen)[:, 0]

    found = lc.patch(loaded(kind), TABLE[:1], source="source", site="heads", direct=True, **ONE)
    same(found.direct.by_row, each_row(direct, ONE, TABLE[:1]))
    alone = lc.patch(loaded(kind), TABLE[:1], source="source", site="heads", direct="only", **ONE)
    same(alone.by_row, found.direct.by_row)


@pytest.mark.parametrize("site", ["residual", "mlp", "heads"])
def test_a_masked_model_is_scored_at_its_mask(site):
    model, tokenizer = loaded("bert", vocab_size=42)
    tokenizer.add_special_tokens({"mask_token": "<mask>"})
    plain = Plain(model)
    table = pd.DataFrame(
        {"text": ["a<mask>c"], "source": ["b<mask>d"], "one": ["x"], "other": ["y"]}
    )
    found = lc.patch((model, tokenizer), table, source="source", site=site, at="each", **ONE)

    def metric(own, edit):
        return np.subtract(*plain.logits(own, edit)[2, ids("xy", ())].tolist())

    expected = plain.patches([0, 4, 41, 6, 2], [0, 5, 41, 7, 2], site, range(5), metric)
    same(found.by_row[0], expected if site == "heads" else expected[..., 0])


def test_attention_is_the_eager_pattern_and_the_model_is_left_as_it_was():
    model, _ = loaded()
    found = lc.attention(loaded(), TABLE, to="word").by_row[0]
    induction = lc.attention(loaded(), ["abcab"], at="all", to="induction").by_row[0]
    assert model.config._attn_implementation == "sdpa"
    eager = tiny_models.with_head("llama", attn_implementation="eager")
    one, other = (
        torch.cat(eager(torch.tensor([ids(text)]), output_attentions=True).attentions).detach()
        for text in (TABLE.text[0], "abcab")
    )
    same(found, one[:, :, -1, 3:6].sum(-1).numpy())
    same(induction, (other[:, :, 4, 2] + other[:, :, 5, 3]).numpy() / 2)


@pytest.mark.parametrize("site", ["attention", "mlp", "heads"])
def test_read_takes_the_same_sites(site):
    plain = Plain(loaded("gemma2")[0])
    expected = [[plain.state(ids(t), site, b)[5].numpy() for b in range(3)] for t in TABLE.text]
    found = lc.read(loaded("gemma2"), TABLE, target="word", pooling="last", site=site)
    same(np.asarray(found), expected)


def test_a_site_that_does_not_add_up_is_refused_and_the_stream_still_works():
    model = tiny_models.with_head("llama"), tiny_models.tokenizer()
    for block in model[0].model.layers:  # a hook inside the attention, after its projection
        block.self_attn.register_forward_hook(lambda _, __, y: (y[0].tanh(), *y[1:]))
    with pytest.raises(lc.LayerclaimsError, match=r"llama.*no site 'heads'.*do not add up"):
        lc.patch(model, TABLE, source="source", site="heads", **MANY)
    found = lc.patch(model, TABLE, source="source", at="all", **MANY)
    same(found.by_row[:, 1], lc.score(model, TABLE, text="source", **MANY).by_row)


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
        lc.patch(loaded(), table, source="source", **MANY, **options)


def test_a_direction_of_the_wrong_width_is_refused():
    with pytest.raises(
        lc.LayerclaimsError, match="has the width 31, and the site 'residual' has 32"
    ):
        lc.steer(loaded(), TABLE, np.ones(31), layer=1, **MANY)
