"""A user's edits, captures, gradients and metrics equal plain forward hooks."""

import functools

import numpy as np
import pandas as pd
import pytest

torch = pytest.importorskip("torch")
import tiny_models  # noqa: E402
from plain_hooks import PROJECTIONS, Plain  # noqa: E402

import layerclaims as lc  # noqa: E402

pytestmark = pytest.mark.usefixtures("cache")

# A token is a character, so after the start token each word is at the positions 3 to 5.
TABLE = pd.DataFrame(
    {
        "text": ["a cat sat", "a dog ran off", "a pig dug"],
        "word": ["cat", "dog", "pig"],
        "answer": [" on", " up", " in"],
        "foil": [" by", " a", " under"],
        "letter": ["x", "y", "z"],
        "other": ["q", "r", "s"],
    }
)
WORD = slice(3, 6)
ANSWERS = {"answer": "answer", "foil": "foil"}
LETTERS = {"answer": "letter", "foil": "other", "glue": True}
SHAPES = [
    "gpt2",
    "gpt_neox",
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "gemma",
    "gemma2",
    "gemma3_text",
]
SITES = ["residual", "query", "key", "value", "heads", "attention", "neurons", "mlp"]


@functools.cache
def loaded(kind="llama"):
    shape = {"sliding_window": 6} if kind == "mistral" else {}  # so that the words reach the end
    return tiny_models.with_head(kind, **shape), tiny_models.tokenizer()


def ids(text, start=(0,)):
    return [*start, *map(tiny_models.VOCABULARY.index, text)]


def by_plain_hooks(kind, *edits, columns=ANSWERS):
    """Compute each row's logit difference. An edit is a site, a block and an in-place change."""
    plain = Plain(loaded(kind)[0])
    differences = []
    for _, row in TABLE.iterrows():
        answer, foil = (ids(row[columns[key]], ()) for key in ("answer", "foil"))
        differences.append(plain.difference(ids(row.text), answer, foil, *edits))
    return np.array(differences)


def assert_same(values, expected):
    assert np.shape(values) == np.shape(expected)
    np.testing.assert_allclose(values, expected, atol=1e-4)


def bend(states):
    return 2 * torch.sin(states) + 0.5


def bend_in_place(part):
    part.copy_(bend(part))


def head_of(states, site, head):
    """Pick a head from what the oracle's hooks give. Only a projection has an axis of heads."""
    return states[:, head] if site in PROJECTIONS else states.view(len(states), 4, -1)[:, head]


@pytest.mark.parametrize("kind", [*SHAPES, "phi3", "bloom", "opt"])
def test_an_edit_at_every_site_equals_plain_hooks(kind, capsys):
    conditions, expected = {}, []
    for site in SITES:
        conditions[site] = [lc.Edit(site, 1, bend, at="word")]
        expected.append(by_plain_hooks(kind, (site, 1, lambda x: bend_in_place(x[WORD]))))
    for site in (*PROJECTIONS, "heads"):
        conditions[f"one {site}"] = [lc.Edit(site, 2, bend, head=1)]
        edit = (site, 2, lambda x, site=site: bend_in_place(head_of(x, site, 1)))
        expected.append(by_plain_hooks(kind, edit))

    result = lc.intervene(loaded(kind), TABLE, conditions, **ANSWERS)
    assert_same(result.by_row, np.transpose(expected))
    assert np.abs(result.change).max(axis=0).min() > 1e-3
    # Mistral's window is shorter than the texts, and BLOOM takes no mask of ours.
    strategy = "skipped blocks" if kind in ("mistral", "bloom") else "prefix caching"
    assert f"({strategy})" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["gpt2", "mistral"])
def test_edits_combine_across_sites_and_apply_in_their_order(kind):
    double = lc.Edit("mlp", 0, lambda states: states.mul_(2), at="word")
    shift = lc.Edit("mlp", 0, lambda states: states + 1, at="word")
    mute = lc.Edit("key", -1, torch.zeros_like, at=2, head=0)
    conditions = {"one way": [mute, double, shift], "the other": [shift, double], "none": []}
    result = lc.intervene(loaded(kind), TABLE, conditions, **ANSWERS)

    first = ("mlp", 0, lambda x: x[WORD].mul_(2).add_(1))
    assert_same(
        result.by_row[:, 0], by_plain_hooks(kind, first, ("key", 2, lambda x: x[2, 0].zero_()))
    )
    assert_same(
        result.by_row[:, 1], by_plain_hooks(kind, ("mlp", 0, lambda x: x[WORD].add_(1).mul_(2)))
    )
    assert_same(result.by_row[:, 2], by_plain_hooks(kind))
    assert result.effect["the other"].value == pytest.approx(result.change[:, 1].mean())


@pytest.mark.parametrize("kind", ["gpt2", "llama", "mistral"])
def test_captures_see_the_edits_before_them(kind):
    capture = {
        "below": lc.Capture("mlp", 0),
        "edited": lc.Capture("attention", 1, at="word"),
        "earlier token": lc.Capture("residual", 2, at=1),
        "above": lc.Capture("value", 2, at="all", head=1),
        "unread": lc.Capture("neurons", 2, at="word.next"),
    }
    edit = lc.Edit("attention", 1, bend, at="word")
    result = lc.intervene(loaded(kind), TABLE, {"bent": edit}, capture=capture, **LETTERS)

    plain = Plain(loaded(kind)[0])
    pick = {
        "below": ("mlp", 0, lambda x: x[-1]),
        "edited": ("attention", 1, lambda x: x[WORD].mean(0)),
        "earlier token": ("residual", 2, lambda x: x[1]),
        "above": ("value", 2, lambda x: x[:, 1].mean(0)),
        "unread": ("neurons", 2, lambda x: x[6]),
    }
    for name, (site, block, reduce) in pick.items():
        unedited = [reduce(plain.state(ids(text), site, block)) for text in TABLE.text]
        with plain.hook("attention", 1, lambda x: bend_in_place(x[WORD])):
            edited = [reduce(plain.state(ids(text), site, block)) for text in TABLE.text]
        assert_same(result.unedited_states[name], torch.stack(unedited).numpy())
        assert_same(result.states[name][:, 0], torch.stack(edited).numpy())


@pytest.mark.parametrize("site", ["residual", "key", "neurons", "block"])
def test_gradients_equal_finite_differences(site):
    direction = torch.randn(
        {"key": 16, "neurons": 48}.get(site, 32), generator=torch.manual_seed(0)
    )
    later_edit = lc.Edit("mlp", 2, bend)
    capture = {"point": lc.Capture(site, 1, at="word")}
    result = lc.intervene(
        loaded(), TABLE, {"bent": later_edit}, capture=capture, gradients=True, **ANSWERS
    )

    def slope(*edits):
        def shifted(step):
            def shift(x):
                x[WORD] += step * direction.view(x.shape[1:])

            plain_site = "mlp" if site == "block" else site  # Both add straight to the stream.
            return by_plain_hooks("llama", (plain_site, 1, shift), *edits)

        return (shifted(0.003) - shifted(-0.003)) / 0.006

    slopes = result.unedited_gradients["point"] @ direction.numpy()
    np.testing.assert_allclose(slopes, slope(), rtol=0.01, atol=1e-3)
    slopes = result.gradients["point"][:, 0] @ direction.numpy()
    np.testing.assert_allclose(slopes, slope(("mlp", 2, bend_in_place)), rtol=0.01, atol=1e-3)
    assert all(weight.grad is None for weight in loaded()[0].parameters())


def test_a_metric_of_the_logits_may_ask_for_the_tokens():
    def entropy(logits):
        return torch.special.entr(logits.softmax(dim=-1)).sum(dim=-1)

    def margin(logits, answer, foil):
        return (logits.gather(1, answer[:, None]) - logits.gather(1, foil[:, None]))[:, 0]

    plain = Plain(loaded()[0])
    condition = {"bent": lc.Edit("mlp", 1, bend)}
    edit = ("mlp", 1, bend_in_place)
    entropies = [entropy(plain.logits(ids(text), edit)) for text in TABLE.text]
    last = lc.intervene(loaded(), TABLE, condition, metric=entropy)
    assert_same(last.by_row[:, 0], [by_position[-1] for by_position in entropies])
    everywhere = lc.intervene(loaded(), TABLE, condition, metric=entropy, over="all")
    assert_same(everywhere.by_row[:, 0], [by_position.mean() for by_position in entropies])
    margins = lc.intervene(loaded(), TABLE, condition, metric=margin, **LETTERS)
    assert_same(margins.by_row[:, 0], by_plain_hooks("llama", edit, columns=LETTERS))


def test_a_function_whose_captured_value_changed_is_run_again(tmp_path):
    loaded()[0].save_pretrained(tmp_path)
    loaded()[1].save_pretrained(tmp_path)
    factor = torch.tensor(0.5)
    condition = {"scaled": lc.Edit("mlp", 1, lambda states: states * factor)}
    for value in (0.5, 3):
        factor.fill_(value)
        result = lc.intervene(tmp_path, TABLE, condition, **ANSWERS)
        expected = by_plain_hooks("llama", ("mlp", 1, lambda x: x.mul_(factor)))
        assert_same(result.by_row[:, 0], expected)


def test_an_edit_that_changes_nothing_gives_zeros_that_support_no_claim():
    rows = pd.concat([TABLE.assign(text=TABLE.text + ending) for ending in ("", " so", " no")])
    result = lc.intervene(loaded(), rows, {"same": lc.Edit("mlp", 1, lambda x: x)}, **ANSWERS)
    assert not result.change.any()
    assert np.isnan(result.effect["same"].low)
    assert "exactly as it was" in str(result.effect["same"].defect)


def infinite_in_the_second_row(states):
    plain = Plain(tiny_models.with_head("llama"))
    is_target = (states - plain.state(ids(TABLE.text[1]), "mlp", 1)[3]).norm(dim=1) < 1e-4
    return states / (~is_target)[:, None]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (
            lc.Edit("mlp", 3, bend),
            r'edit `bend` of "mlp" in block 3 \(condition .it.\).*no block 3',
        ),
        (lc.Edit("query", 1, bend, head=4), "no head 4. Name one from 0 to 3"),
        (lc.Edit("key", 1, bend, head=2), "no key-value head 2. Name one from 0 to 1"),
        (
            lc.Edit("mlp", 1, lambda x: x[:, 1:]),
            r"row 0: the edit of .*returned the shape \(\d+, 31\)",
        ),
        (
            lc.Edit("mlp", 1, lambda x: x.numpy()),
            "row 0: the edit .*returned an object of the type ndarray",
        ),
        (lc.Edit("mlp", 1, lambda x: None), "row 0: the edit .*returned None"),
        (lc.Edit("mlp", 1, lambda x: x @ x), "row 0: the edit .*raised RuntimeError"),
        (lc.Edit("mlp", 1, infinite_in_the_second_row), "row 1: the edit .* not finite"),
        (lc.Edit("mlp", 1, lambda x: x - x.mean(0)), "row 0: .*another state alone"),
        (lc.Edit("mlp", 1, lambda x: x / x.norm(), at="first"), "another state alone"),
        (lc.Edit("mlp", 1, lambda x: x.cumsum(0)), "another state alone"),
        (lc.Edit("mlp", 1, lambda x: x + torch.randn_like(x)), "draw no random numbers"),
        (lc.Edit("mlp", 2, bend, at="word"), "row 0: the edit .*cannot affect what is scored"),
        (lc.Edit("query", 2, bend, at="first"), "no later attention could carry"),
        (lc.Edit("mlp", 1, bend, at=40), "row 0 has 10 tokens.*no position 40"),
        (lc.Edit("mlp", 1, bend, at="verb"), "verb"),
        ("bend", "must be a list of `lc.Edit`"),
    ],
)
def test_a_bad_edit_is_named(edit, message):
    with pytest.raises(lc.LayerclaimsError, match=message):
        lc.intervene(loaded(), TABLE, {"fine": lc.Edit("mlp", 0, bend), "it": [edit]}, **ANSWERS)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("attn", 1, bend), {}, "site: .*'attention'"),
        (("mlp", 1.5, bend), {}, "block: 1.5 is not a position"),
        (("mlp", 1, 0.5), {}, "0.5 is not a function"),
        (("mlp", 1, bend), {"head": 2}, 'site "mlp" has no heads'),
        (("heads", 1, bend), {"head": -1}, "head: .*greater than or equal to 0"),
        (("mlp", 1, bend), {"at": "each"}, 'cannot be "each"'),
    ],
)
def test_a_malformed_edit_is_refused_as_it_is_made(arguments, options, message):
    with pytest.raises(lc.LayerclaimsError, match=message):
        lc.Edit(*arguments, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": lambda logits: logits}, r"row 0: the metric .* returned the shape"),
        ({"metric": lambda logits: logits[:, 0] - logits.mean()}, "another value alone"),
        ({"metric": lambda logits: logits[:, 0], **LETTERS}, "has no parameter `answer`"),
        ({"metric": lambda logits, answer: logits[:, 0]}, "needs a column for its parameter"),
        ({"metric": lambda logits, answer: logits[:, 0], "answer": "answer"}, "several tokens"),
        ({"gradients": True}, "Give `capture` too"),
        ({"capture": {"c": lc.Capture("mlp", 7)}}, "The capture 'c': the model has no block 7"),
    ],
)
def test_a_bad_metric_or_capture_is_named(options, message):
    with pytest.raises(lc.LayerclaimsError, match=message):
        lc.intervene(loaded(), TABLE, {"bent": lc.Edit("mlp", 0, bend)}, **options)


def test_the_last_token_cannot_matter_when_the_whole_text_is_scored():
    with pytest.raises(lc.LayerclaimsError, match="comes after the last prediction"):
        lc.intervene(loaded(), TABLE, {"late": lc.Edit("mlp", 0, bend, at="last")})


def test_a_mixture_of_experts_has_no_neurons():
    with pytest.raises(lc.LayerclaimsError, match=r"mixtral.*no site 'neurons'.*mixture"):
        lc.intervene(loaded("mixtral"), TABLE, {"it": lc.Edit("neurons", 0, bend)}, **ANSWERS)


def test_projections_that_are_not_what_their_names_say_are_refused():
    model = tiny_models.with_head("llama", num_key_value_heads=4)
    for block in model.model.layers:  # This shuffles the heads between the query and its reader.
        attention = block.self_attn
        attention.o_proj.register_forward_pre_hook(lambda _, x: x[0].roll(8, dims=-1))
    with pytest.raises(lc.LayerclaimsError, match="no site 'query'"):
        lc.intervene((model, loaded()[1]), TABLE, {"it": lc.Edit("query", 0, bend)}, **ANSWERS)
