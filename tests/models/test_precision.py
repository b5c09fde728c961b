"""Neither half precision nor a fast strategy may change a conclusion."""

import copy
import logging

import numpy as np
import pandas as pd
import pytest

torch = pytest.importorskip("torch")
import tiny_models  # noqa: E402
import transformers  # noqa: E402
from plain_hooks import Plain  # noqa: E402

import layerclaims as lc  # noqa: E402
from layerclaims.models import job  # noqa: E402
from layerclaims.models.hooked_model import HookedModel  # noqa: E402

pytestmark = pytest.mark.usefixtures("cache")

WORDS = ["cat", "dog", "pig", "hen", "cow", "fox", "owl", "bee"]
TABLE = pd.DataFrame(
    {
        "text": [f"a {word} sat" for word in WORDS],
        "source": [f"a {word} sat" for word in reversed(WORDS)],
        "answer": "x",
        "foil": "y",
    }
)
ANSWERS = {"answer": "answer", "foil": "foil", "glue": True}
PATCH = {"source": "source", "site": "heads", **ANSWERS}


def pair(model):
    return model, tiny_models.tokenizer()


def ids(text):
    return [0, *map(tiny_models.VOCABULARY.index, text)]


def with_large_logits(kind):
    """Make a model whose logits all lie near 100, as GPT-2's do."""
    model = tiny_models.with_head(kind, tie_word_embeddings=False)
    norm = model.transformer.ln_f if kind == "gpt2" else model.gpt_neox.final_layer_norm
    norm.weight.data[0] = 0
    norm.bias.data[0] = 100
    model.get_output_embeddings().weight.data[:, 0] = 1
    return model


@pytest.mark.parametrize(("kind", "dtype"), [("gpt2", torch.bfloat16), ("gpt_neox", torch.float16)])
def test_half_precision_has_a_float32_head_and_reports_its_error(kind, dtype):
    half = with_large_logits(kind).to(dtype)
    exact = lc.patch(pair(copy.deepcopy(half).float()), TABLE, **PATCH)
    result = lc.patch(pair(half), TABLE, **PATCH)

    step_of_a_logit = 64 * torch.finfo(dtype).eps  # the gap between floats from 64 to 128
    true_error = np.sqrt(np.mean(np.square(result.change - exact.change)))
    assert true_error < step_of_a_logit / 20
    assert true_error / 3 < result.precision_error < 3 * true_error
    assert not hasattr(exact, "precision_error")
    assert {weight.dtype for weight in half.parameters()} == {dtype}


def test_an_effect_below_the_error_of_half_precision_supports_nothing():
    half = pair(tiny_models.with_head("llama").bfloat16())
    nudge = torch.randn(32, generator=torch.manual_seed(0))
    conditions = {
        "tiny": lc.Edit("residual", 0, lambda states: states + 0.0002 * nudge),
        "large": lc.Edit("residual", 2, lambda states: states + 3 * nudge),
    }
    result = lc.intervene(half, TABLE, conditions, **ANSWERS)
    assert abs(result.effect["tiny"].value) < result.precision_error
    assert result.effect["tiny"].low <= 0 <= result.effect["tiny"].high
    assert result.effect["tiny"].pvalue == 1
    assert result.effect["large"].pvalue < 0.05


@pytest.mark.parametrize(
    ("dtype", "metric"),
    [("float32", "probability"), ("float32", "kl"), ("bfloat16", "kl"), ("bfloat16", "logprob")],
)
@pytest.mark.parametrize("weights", ["small", "large"])
def test_prefix_caching_is_not_trusted_under_alibi(weights, dtype, metric, capsys):
    model = tiny_models.with_head("mpt")
    if weights == "small":
        model = tiny_models.model("mpt", loader=transformers.AutoModelForCausalLM)
    answer = {} if metric == "kl" else {"answer": "answer", "glue": True}
    options = {"source": "source", "at": "each", "metric": metric, **answer}
    result = lc.patch(pair(model.to(getattr(torch, dtype))), TABLE, **options)
    assert "(skipped blocks)" in capsys.readouterr().err
    if dtype == "bfloat16":
        return
    plain = Plain(model, ("transformer.blocks", "", "", ""))
    text, source = ids(TABLE.text[0]), ids(TABLE.source[0])
    unedited = plain.logits(text)[-1]

    def value(tokens, edit):
        edited = plain.logits(tokens, edit)[-1]
        if metric == "kl":
            return (unedited.exp() * (unedited - edited)).sum()
        return edited[ids("x")[1]].exp()

    expected = plain.patches(text, source, "residual", range(len(text)), value)[..., 0]
    np.testing.assert_allclose(result.by_row[0], expected, rtol=1e-3, atol=5e-7)


@pytest.mark.parametrize("kind", ["gpt2", "llama", "gemma2"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_keeps_the_fast_strategy(kind, dtype, capsys):
    model = pair(tiny_models.with_head(kind).to(dtype))
    lc.patch(model, TABLE, source="source", site="value", at="all", **ANSWERS)
    lc.read(model, TABLE)
    assert capsys.readouterr().err.count("(prefix caching") == 2


def test_a_fallback_is_logged_with_its_cause(monkeypatch, caplog, capsys):
    def broken(*_):
        raise ZeroDivisionError("our own bug")

    model = pair(tiny_models.with_head("llama"))
    expected = lc.patch(model, TABLE, source="source", at="all", **ANSWERS).by_row
    monkeypatch.setattr(HookedModel, "last_mlp_only_at", broken)
    with caplog.at_level(logging.INFO, "layerclaims"):
        result = lc.patch(model, TABLE, source="source", at="all", **ANSWERS)
    np.testing.assert_allclose(result.by_row, expected, atol=1e-4)
    assert (
        "prefix caching” is given up on this model, because it raised Zero"
        in capsys.readouterr().err
    )
    assert caplog.records[0].exc_info[0] is ZeroDivisionError


def test_flash_attention_is_never_given_a_mask_of_ours(capsys):
    masks = []

    def pretend_flash(module, query, key, value, attention_mask, **options):
        masks.append(attention_mask)
        sdpa = transformers.integrations.sdpa_attention.sdpa_attention_forward
        return sdpa(module, query, key, value, None, **options)

    transformers.AttentionInterface.register("pretend_fused_kernel", pretend_flash)
    model = tiny_models.with_head("llama")
    expected = lc.patch(pair(model), TABLE, **PATCH).by_row
    model.config._attn_implementation = "pretend_fused_kernel"
    np.testing.assert_allclose(lc.patch(pair(model), TABLE, **PATCH).by_row, expected, atol=1e-4)
    lc.read(pair(model), TABLE)
    assert masks
    assert all(mask is None or mask.ndim == 2 for mask in masks)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (lc.patch, PATCH),
        (lc.ablate, {"site": "mlp", "at": "all", **ANSWERS}),
        (lc.steer, {"direction": np.ones(32), "layer": 1, "draws": 3, **ANSWERS}),
        (lc.attention, {"to": "first"}),
    ],
)
def test_running_out_of_memory_gives_smaller_batches_and_the_same_numbers(function, options):
    model = tiny_models.with_head("llama")
    expected = function(pair(model), TABLE, **options).by_row
    refusals = []

    def refuse_large_batches(_, args):
        if args[0].numel() > 20:
            refusals.append(args[0].shape)
            raise torch.OutOfMemoryError

    model.get_input_embeddings().register_forward_pre_hook(refuse_large_batches)
    np.testing.assert_allclose(function(pair(model), TABLE, **options).by_row, expected, atol=1e-4)
    assert refusals


def test_running_out_of_memory_while_keeping_states_gives_a_smaller_shard(monkeypatch):
    from layerclaims.models.baseline import Baseline

    model = pair(tiny_models.with_head("llama"))
    finish = Baseline.finish
    refused_sizes = []
    expected = lc.patch(model, TABLE, **PATCH).by_row

    def finish_if_small(baseline):
        if len(baseline.prompts) > 6:
            refused_sizes.append(len(baseline.prompts))
            raise torch.OutOfMemoryError
        finish(baseline)

    monkeypatch.setattr(Baseline, "finish", finish_if_small)
    np.testing.assert_allclose(lc.patch(model, TABLE, **PATCH).by_row, expected, atol=1e-4)
    assert refused_sizes


def test_a_new_version_of_our_arithmetic_does_not_read_the_old_cache(tmp_path, monkeypatch, capsys):
    tiny_models.with_head("llama").save_pretrained(tmp_path)
    tiny_models.tokenizer().save_pretrained(tmp_path)

    def computes():
        """Say whether `patch` and `read` each ran the model, and did not use the cache."""
        lc.patch(tmp_path, TABLE, **PATCH)
        lc.read(tmp_path, TABLE)
        log = capsys.readouterr().err
        return ["patch ran on 8" in log, "encoded 8" in log]

    assert computes() == [True, True]
    assert computes() == [False, False]
    monkeypatch.setattr(job, "ARITHMETIC_VERSION", job.ARITHMETIC_VERSION + 1)
    assert computes() == [True, True]


def test_a_sweep_past_the_limit_is_refused_before_any_weights_are_read(tmp_path):
    tiny_models.with_head("llama", num_hidden_layers=300).config.save_pretrained(tmp_path)
    tiny_models.tokenizer().save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"These are no weights.")
    rows = pd.DataFrame({"text": [f"{n:04} {'x' * 95}" for n in range(1000)], "answer": " a"})
    rows.loc[999, "text"] = "This row would be refused too, if it were tokenised."
    with pytest.raises(lc.LayerclaimsError, match="1,000 rows by 121,200 cells is over"):
        lc.ablate(tmp_path, rows, answer="answer", site="heads", at="each")


@pytest.mark.hub
def test_a_model_that_amplifies_rounding_equals_plain_hooks_and_its_noise_supports_nothing(capsys):
    model = lc.load("EleutherAI/pythia-70m")
    rows = pd.DataFrame({"text": [f"The {word} that we saw near the sea" for word in WORDS]})
    rows = rows.assign(source=rows.text.str.replace(" that", "s that"), answer=" are", foil=" is")
    verbs = {"answer": "answer", "foil": "foil"}
    result = lc.patch(model, rows, source="source", site="mlp", **verbs)
    assert "amplifies rounding" in capsys.readouterr().err

    plain = Plain(model.model)
    encode = model.tokenizer.encode

    def difference(tokens, edit):
        return plain.difference(tokens, encode(" are"), encode(" is"), edit)

    for row in range(3):
        text, source = ([0, *encode(rows[column][row])] for column in ("text", "source"))
        expected = plain.patches(text, source, "mlp", [-1], difference)[:, 0, 0]
        np.testing.assert_allclose(result.by_row[row], expected, atol=1e-3)

    # Every reader of the stream is a LayerNorm, so adding a constant has no true effect.
    steered = lc.steer(model, rows, np.ones(512), layer=5, scale=[2, 3, 5], draws=0, **verbs)
    assert steered.precision_error > 1e-4
    assert np.all((steered.effect.low <= 0) & (steered.effect.high >= 0))
