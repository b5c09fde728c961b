"""Experiments edit what is scored, ignore no argument, and score the tokens of the whole string.

Only the public API and the command line are used. Expected values come from plain forward hooks.
"""

import itertools

import numpy as np
import pandas as pd
import pytest
from commands import run_module

torch = pytest.importorskip("torch")
import tiny_models  # noqa: E402
import tokenizers  # noqa: E402
import transformers  # noqa: E402
from plain_hooks import Plain  # noqa: E402
from support import csv_of, layerclaims, start  # noqa: E402

import layerclaims as lc  # noqa: E402

pytestmark = pytest.mark.usefixtures("cache")

TABLE = pd.DataFrame(
    {
        "text": f"{first}{second} is so",
        "source": f"{second}{first} is so",
        "subject": first + second,
        "verb": "is",
        "answer": " x",
        "foil": " y",
        "early": first < second,
    }
    for first, second in itertools.permutations("abcd", 2)
)
CHOICE = {"answer": "answer", "foil": "foil"}
VECTOR = np.random.default_rng(0).standard_normal(32).astype(np.float32)


def tokens_of(text):
    """Encode a text for the tiny models, which have one token for each character."""
    return [tiny_models.VOCABULARY.index(character) for character in text]


def differences(model, *edits):
    """Compute each row's logit difference under some plain hooks."""
    plain, answer, foil = Plain(model), tokens_of(" x"), tokens_of(" y")
    return [plain.difference([0, *tokens_of(text)], answer, foil, *edits) for text in TABLE.text]


def adding(vector, position=-1):
    """Make a hook that adds a vector at one position of the prompt, which has 9 tokens."""
    return lambda states: states[position % 9].add_(torch.as_tensor(vector).float())


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-4)


@pytest.fixture(scope="module")
def llama():
    return tiny_models.with_head("llama"), tiny_models.tokenizer()


@pytest.fixture(scope="module")
def bert():
    tokenizer = tiny_models.tokenizer(special=True)
    tokenizer.add_special_tokens({"mask_token": "[MASK]"})
    return tiny_models.with_head("bert", vocab_size=42), tokenizer


def saved(model_and_tokenizer, folder):
    for part in model_and_tokenizer:
        part.save_pretrained(folder)
    return folder


def write_study(root, stimuli):
    """Write a study of the folder `model`, whose `[stimuli]` table ends with these lines."""
    TABLE.to_json(root / "rows.jsonl", orient="records", lines=True)
    (root / "preregistration").mkdir(exist_ok=True)
    (root / "preregistration/tiny.toml").write_text(
        'format = 2\ntitle = "Tiny"\ncohorts.tiny.models = ["model"]\n'
        'extraction.pooling = "last"\n'
        'claims.any = { statement = "Any.", status = "post hoc", criterion = { above = 0 } }\n'
        f'[stimuli]\nkind = "texts"\n{stimuli}'
    )


# The default place


def test_the_whole_text_is_edited_when_the_whole_text_is_scored(llama):
    plain = Plain(llama[0])
    expected = [
        [
            -plain.logprob([0], tokens_of(text), ("mlp", block, torch.Tensor.zero_)) / 8
            for block in range(3)
        ]
        for text in TABLE.text
    ]
    result = lc.ablate(llama, TABLE, site="mlp", using="zero", metric="loss")
    assert_close(result.by_row, expected)


def test_a_masked_model_is_edited_at_its_mask(bert):
    table = pd.DataFrame({"text": ["a[MASK]c"], "source": ["b[MASK]d"], "answer": "x", "foil": "y"})
    plain = Plain(bert[0])

    def difference(ids, edit):
        return np.subtract(*plain.logits(ids, edit)[2, tokens_of("xy")].tolist())

    expected = plain.patches([0, 4, 41, 6, 2], [0, 5, 41, 7, 2], "residual", [2], difference)
    result = lc.patch(bert, table, source="source", **CHOICE)
    assert_close(result.by_row[0], expected[:, 0, 0])


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("ablate", {"metric": "loss", "at": "last"}, "cannot matter"),
        ("ablate", {"metric": "accuracy", "at": ["last"]}, "comes after the last prediction"),
        ("ablate", {"heads": ["2.1"], "at": "subject", **CHOICE}, "what the last block writes"),
        ("ablate", {"site": "mlp", "at": "verb", "direct": "only", **CHOICE}, "direct effect"),
        ("ablate", {"at": "first", **CHOICE}, "its mean is the state itself"),
        ("ablate", {"within": "text", **CHOICE}, "its mean is the state itself"),
        ("ablate", {"at": "first", "using": "resample", **CHOICE}, "replaced by an equal one"),
        ("ablate", {"direction": VECTOR, "layer": 0, **CHOICE}, "exactly as it was"),
        ("patch", {"source": "text", **CHOICE}, "replaced by an equal one"),
        ("patch", {"source": "source", "at": "first", **CHOICE}, "replaced by an equal one"),
        ("steer", {"direction": VECTOR, "layer": 1, "scale": 0}, "cannot matter"),
        (
            "steer",
            {"direction": VECTOR, "layer": 2, "site": "mlp", "at": 2, **CHOICE},
            "last block",
        ),
        ("attention", {"at": "subject", "to": "verb"}, "cannot attend to later tokens"),
    ],
)
def test_an_edit_that_cannot_matter_is_refused(llama, method, arguments, message):
    with pytest.raises(lc.LayerclaimsError, match=message):
        getattr(lc, method)(llama, TABLE, **arguments)


def test_a_sweep_runs_although_its_last_block_cannot_matter(llama):
    result = lc.ablate(llama, TABLE, site="mlp", using="zero", at="subject", **CHOICE)
    for block in range(3):
        edit = "mlp", block, lambda states: states[1:3].zero_()
        assert_close(result.by_row[:, block], differences(llama[0], edit))


# No argument is ignored


@pytest.mark.parametrize("layers", [[2, 0], range(1, 3), np.array([0, 1])])
def test_several_layers_are_steered_in_turn(llama, layers):
    result = lc.steer(llama, TABLE, VECTOR, layer=layers, draws=3, **CHOICE)
    assert result.axes == {"layer": list(layers)}
    for column, layer in enumerate(layers):
        expected = differences(llama[0], ("residual", layer, adding(VECTOR)))
        assert_close(result.by_row[:, column], expected)
    alone = lc.steer(llama, TABLE, VECTOR, layer=layers[1], draws=3, **CHOICE)
    assert_close(result.null[1], alone.null)


def test_positions_are_named_by_number(llama):
    arguments = {"layer": 1, "draws": 0, **CHOICE}
    several = lc.steer(llama, TABLE, VECTOR, at=[0, 2], **arguments)
    for column, position in enumerate([0, 2]):
        expected = differences(llama[0], ("residual", 1, adding(VECTOR, position)))
        assert_close(several.by_row[:, column], expected)
    one = lc.steer(llama, TABLE, VECTOR, at=-2, **arguments)
    assert_close(one.by_row, differences(llama[0], ("residual", 1, adding(VECTOR, -2))))
    with pytest.raises(lc.LayerclaimsError, match=r"has 9 tokens.*no position 9"):
        lc.steer(llama, TABLE, VECTOR, at=9, **arguments)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("ablate", {"draws": 20, **CHOICE}, "`draws` would be ignored"),
        ("ablate", {"heads": ["1.1"], "site": "residual", **CHOICE}, "Remove `site`"),
        ("ablate", {"method": "patch", **CHOICE}, "unknown option 'method'"),
        ("score", {"at": "last"}, "`score` has no argument `at`"),
        ("score", {"glue": True}, "there is no answer"),
        ("score", {"over": "last"}, "`over` is only for"),
        ("score", {"metric": "loss", "alternative": "less"}, "no p-value"),
        ("steer", {"direction": VECTOR, "layer": [1, -3], **CHOICE}, "Remove the repeat"),
        ("read", {"every_token": True, "pooling": "last"}, "would be ignored"),
        (
            "patch",
            {
                "source": "source",
                "at": {"one": "verb", "two": "last"},
                "source_at": {"two": "last", "one": "verb"},
                **CHOICE,
            },
            "different orders",
        ),
    ],
)
def test_an_argument_that_would_be_ignored_is_refused(llama, method, arguments, message):
    with pytest.raises(lc.LayerclaimsError, match=message):
        getattr(lc, method)(llama, TABLE, **arguments)


def fitted_probe(model, **reading):
    states = lc.read(model, TABLE, pooling="last", **reading)
    return lc.probe(states, "early", method="mass-mean", folds=2, permutations=0)


def unit_step(probe, layer):
    return probe.direction[layer] / np.sum(probe.direction[layer] ** 2)


@pytest.mark.parametrize("site", ["heads", "mlp"])
def test_a_probes_direction_goes_to_its_own_site_and_block(llama, site):
    probe = fitted_probe(llama, site=site)
    expected = differences(llama[0], (site, 1, adding(unit_step(probe, 1))))
    assert_close(lc.steer(llama, TABLE, probe, layer=1, draws=0, **CHOICE).by_row, expected)
    from_the_end = lc.steer(llama, TABLE, probe, layer=-2, site=site, draws=0, **CHOICE)
    assert_close(from_the_end.by_row, expected)
    only_layer = fitted_probe(llama, site=site, layers=-2)
    assert_close(lc.steer(llama, TABLE, only_layer, draws=0, **CHOICE).by_row, expected)
    with pytest.raises(lc.LayerclaimsError, match=f'a probe of the site "{site}"'):
        lc.steer(llama, TABLE, probe, layer=1, site="residual", **CHOICE)


def test_a_probes_direction_is_refused_for_other_weights(llama, tmp_path):
    probe, other = fitted_probe(llama), (tiny_models.with_head("llama", seed=1), llama[1])
    with pytest.raises(lc.LayerclaimsError, match="whose weights differ"):
        lc.steer(other, TABLE, probe, layer=1, **CHOICE)
    on_disk = lc.steer(saved(llama, tmp_path), TABLE, probe, layer=1, draws=0, **CHOICE)
    expected = differences(llama[0], ("residual", 1, adding(unit_step(probe, 1))))
    assert_close(on_disk.by_row, expected)


def test_a_probe_of_an_array_of_some_layers_is_not_taken_for_the_models_layers(llama):
    states = np.asarray(lc.read(llama, TABLE, pooling="last", layers=[1, 2]))
    probe = lc.probe(states, TABLE.early, method="mass-mean", folds=2, permutations=0)
    with pytest.raises(lc.LayerclaimsError, match="have 2 layers, but this model has 4"):
        lc.steer(llama, TABLE, probe, layer=1, **CHOICE)


def test_a_study_resolves_places_sites_and_layers_as_a_notebook_does(llama, tmp_path):
    saved(llama, tmp_path / "model")
    stimuli = """\
site = "mlp"
sets.own.file = "rows.jsonl"
probes.early = { set = "own", label = "early", method = "mass-mean", folds = 2, permutations = 0 }
experiments.loss = { method = "ablate", file = "rows.jsonl", metric = "loss", site = "mlp" }

[stimuli.experiments.push]
method = "steer"
file = "rows.jsonl"
answer = "answer"
foil = "foil"
direction = "early"
layer = [0, -2]
at = -2
draws = 5
"""
    write_study(tmp_path, stimuli)
    extracted = run_module("layerclaims", "extract", "tiny", cwd=tmp_path)
    assert extracted.returncode == 0, extracted.stderr
    model, probe = lc.open_study("tiny", tmp_path).model("model"), fitted_probe(llama, site="mlp")
    push = lc.texts.experiment(model, "push")
    for block in (0, 1):
        expected = differences(llama[0], ("mlp", block, adding(unit_step(probe, block), -2)))
        assert_close(push.by_row[:, block], expected)
    assert_close(
        push.null, lc.steer(llama, TABLE, probe, layer=[0, 1], at=-2, draws=5, **CHOICE).null
    )
    everywhere = lc.ablate(llama, TABLE, metric="loss", site="mlp", at="all")
    assert_close(lc.texts.experiment(model, "loss").by_row, everywhere.by_row)

    write_study(tmp_path, stimuli + 'site = "residual"\n')
    with pytest.raises(lc.LayerclaimsError, match='its probe reads "mlp"'):
        lc.open_study("tiny", tmp_path)


# A fair null


@pytest.fixture(scope="module")
def anisotropic():
    """Make a model whose states vary fifty times as much in some dimensions as in others."""
    model = tiny_models.with_head("gpt2", n_layer=2)
    model.transformer.wte.weight.data *= torch.logspace(0.7, -1, 32)
    return model, tiny_models.tokenizer()


@pytest.mark.parametrize("method", ["mass-mean", "ridge", "vector"])
def test_a_direction_of_coin_flips_is_no_more_extreme_than_the_random_ones(anisotropic, method):
    rng = np.random.default_rng(0)
    texts = ["".join(word) for word in rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (30, 4))]
    states = lc.read(anisotropic, texts, pooling="last", layers=1)
    highest = lowest = 0
    for seed in range(20):
        labels = rng.permutation(30) % 2
        if method == "vector":
            direction = np.diff(
                [states.layer(1)[labels == label].mean(0) for label in (0, 1)], axis=0
            )[0]
        else:
            direction = lc.probe(states, labels, method=method, folds=2, permutations=0)
        arguments = {"layer": 1, "metric": "kl", "draws": 19, "seed": seed}
        result = lc.ablate(anisotropic, texts, direction=direction, **arguments)
        highest += np.all(result.null < result.effect.value)
        lowest += np.all(result.null > result.effect.value)
    # Each count is binomial with a chance of 1 in 20, and so exceeds 4 with a chance of 0.3%.
    assert max(highest, lowest) <= 4


def test_a_registered_direction_keeps_the_notebooks_null(llama, tmp_path):
    folder = saved(llama, tmp_path / "model")
    probe = fitted_probe(folder, site="mlp")
    result = lc.steer(folder, TABLE, probe, layer=[0, -2], at=[2, -1], draws=9, **CHOICE)
    study = lc.register(result, "push", cell=(1, 1), above=-9, root=tmp_path)
    registered = lc.texts.experiment(study.model("model"), "push")
    np.testing.assert_array_equal(registered.null, result.null)
    np.testing.assert_array_equal(registered.effect.pvalue, result.effect.pvalue)
    statement = (tmp_path / "preregistration/push.toml").read_text()
    assert "at layer -2, at the last token" in statement


def test_only_a_null_of_zero_gets_a_p_value(llama):
    assert lc.score(llama, TABLE, metric="loss").effect.pvalue is None
    assert lc.attention(llama, TABLE, to="first").effect.pvalue is None
    both, greater, less = (
        float(lc.score(llama, TABLE, alternative=side, **CHOICE).effect.pvalue)
        for side in ("two-sided", "greater", "less")
    )
    assert both == pytest.approx(2 * min(greater, less), rel=0.05)


# The tokens that are scored


@pytest.fixture(scope="module")
def with_merges():
    """Make a model whose tokenizer splits as GPT-2's does, with a few tokens of several letters."""
    merges = [("Ċ", "Ċ"), ("Ġ", "r"), (")", "'"), ("Ġ", "s"), ("Ġs", "w")]
    symbols = ["<s>", "<pad>", "</s>", *"abcdefghijklmnopqrstuvwxyzĠĊ()'.:", *map("".join, merges)]
    vocabulary = {symbol: number for number, symbol in enumerate(symbols)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>"
    )
    tokenizer.chat_template = "<s>user:\n{{ messages[0].content }}</s>bot:\n"
    return tiny_models.with_head("gpt2", vocab_size=len(symbols)), tokenizer


@pytest.mark.parametrize("glue", [False, True])
@pytest.mark.parametrize(("text", "prompt_length"), [("it:\n\n", 5), ("it is ", 5)])
def test_an_answer_has_the_tokens_of_the_whole_string(with_merges, text, prompt_length, glue):
    model, tokenizer = with_merges
    ids = tokenizer.encode(text + "rome")
    expected = Plain(model).logprob([0, *ids[:prompt_length]], ids[prompt_length:])
    table = pd.DataFrame({"text": [text], "answer": "rome"})
    assert_close(lc.score(with_merges, table, answer="answer", glue=glue).by_row, [expected])


def test_an_answer_that_begins_its_foil_is_refused_with_a_remedy_that_works(with_merges):
    model, tokenizer = with_merges
    table = pd.DataFrame({"text": ["they"], "answer": " sw", "foil": " sws"})
    with pytest.raises(lc.LayerclaimsError, match=r"full stop.*' sw\.' and ' sws\.'"):
        lc.score(with_merges, table, **CHOICE)
    text, answer, foil = map(tokenizer.encode, ["they", " sw.", " sws."])
    result = lc.score(with_merges, table.assign(answer=" sw.", foil=" sws."), **CHOICE)
    assert_close(result.by_row, [Plain(model).difference([0, *text], answer, foil)])


def test_a_chat_template_is_not_scored(with_merges):
    model, tokenizer = with_merges
    opening, words = tokenizer.encode("<s>user:\n"), tokenizer.encode("a cat")
    expected = Plain(model).logprob(opening, words)
    assert_close(lc.score(with_merges, ["a cat"], chat=True).by_row, [expected])


def test_an_answer_takes_the_space_that_a_mask_swallows(with_merges):
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(with_merges[1].backend_tokenizer.to_str()),
        bos_token="<s>",
        mask_token=tokenizers.AddedToken("<mask>", lstrip=True),
    )
    model = tiny_models.with_head("bert", vocab_size=len(tokenizer))
    logits = Plain(model).logits([0, *tokenizer.encode("it <mask>.")])
    table = pd.DataFrame({"text": ["it <mask>."], "answer": "r"})
    expected = logits[3, tokenizer.convert_tokens_to_ids("Ġr")]
    assert_close(lc.score((model, tokenizer), table, answer="answer").by_row, [expected])


# Ordinary files and models


def test_a_place_takes_the_tokens_that_overlap_it(with_merges, capsys):
    model, tokenizer = with_merges
    table = pd.DataFrame({"text": ["mill (e)'s owner"], "subject": "mill (e)", "answer": " r"})
    ids, plain = [0, *tokenizer.encode(table.text[0])], Plain(model)
    edit = "mlp", 0, lambda states: states[1:9].zero_()
    result = lc.ablate(with_merges, table, answer="answer", site="mlp", using="zero", at="subject")
    assert_close(result.by_row[0, 0], plain.logprob(ids, tokenizer.encode(" r"), edit))
    assert '")\'"]' in capsys.readouterr().err

    states = lc.read(with_merges, table, target="subject", pooling="last")
    assert_close(states.layer(1)[0], plain.state(ids, "residual", 1)[8])
    assert '")\'"]' in capsys.readouterr().err


def test_a_fixture_counts_overlaps_and_cut_texts_and_quotes_none(with_merges, tmp_path):
    for part in with_merges:
        part.save_pretrained(tmp_path / "model")
    rows = [(f"{letter} (zebra)'s owner", f"{letter} (zebra)") for letter in "abcdefgh"]
    long_rows = [(letter * 40,) for letter in "abcdefgh"]
    files = {"rows.csv": csv_of("text,subject", rows), "long.csv": csv_of("text", long_rows)}
    registration = """
        format = 2
        title = "Private rows"
        cohorts.all.models = ["model"]
        claims.idle = { statement = "s", status = "post hoc", criterion = { above = 0 } }
        extraction = { max_tokens = 30, pooling = "mean" }
        [stimuli]
        kind = "texts"
        sets.words = { file = "rows.csv", target = "subject" }
        experiments.cut = { method = "score", file = "long.csv", metric = "loss" }
        [stimuli.experiments.place]
        method = "ablate"
        file = "rows.csv"
        metric = "loss"
        site = "mlp"
        at = "subject"
    """
    start(tmp_path, registration, files)
    extraction = layerclaims("extract", "tiny", cwd=tmp_path)
    printed = " ".join((extraction.stdout + extraction.stderr).split())
    assert "'a (zebra)' has the tokens" in printed

    (fixture,) = tmp_path.glob("fixtures/tiny/*.safetensors")
    stored = fixture.read_bytes()
    assert b"8 words are read at a token that they share" in stored
    assert b"in 8 of 8 rows a token runs past the edge" in stored
    assert b"8 texts were cut at 30 tokens" in stored
    assert b"zebra" not in stored


def test_a_model_in_training_mode_is_evaluated_and_left_as_it_was(tmp_path):
    original = tiny_models.with_head("gpt2")
    original.save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).train()
    model.transformer.h[1].eval()
    modes = [module.training for module in model.modules()]
    result = lc.score((model, tiny_models.tokenizer()), TABLE, **CHOICE)
    assert_close(result.by_row, differences(original))
    assert [module.training for module in model.modules()] == modes


def test_granites_heads_give_a_plain_hooks_numbers():
    model = tiny_models.with_head("granite", residual_multiplier=0.22, logits_scaling=0.5)
    arguments = {"site": "heads", "using": "zero", "direct": True, **CHOICE}
    result = lc.ablate((model, tiny_models.tokenizer()), TABLE, at="all", **arguments)

    def without_head(states):
        states[:, 8:16].zero_()

    assert_close(result.by_row[:, 1, 1], differences(model, ("heads", 1, without_head)))
    # A head of the last block acts directly if that block's MLP writes what it wrote before.
    plain, ids = Plain(model), [0, *tokens_of(TABLE.text[0] + " ")]
    unedited_mlp = plain.state(ids, "mlp", 2)
    frozen = "mlp", 2, lambda states: states.copy_(unedited_mlp)
    logits = plain.logits(ids, ("heads", 2, without_head), frozen)[-1, tokens_of("xy")]
    assert_close(result.direct.by_row[0, 2, 1], logits[0] - logits[1])
