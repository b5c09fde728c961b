"""Architectures that differ in kind. benchmarks/every_architecture.py runs them all."""

import pytest

pytest.importorskip("torch")

from architectures import compare

pytestmark = pytest.mark.usefixtures("cache")
EXACT = {
    "albert": "shares one block",
    "bart": "is an encoder and a decoder",
    "big_bird": "changes its attention with the length",
    "bloom": "has ALiBi",
    "convbert": "mixes in its padding",
    "deberta-v2": "has relative positions",
    "dpr": "wraps its encoder",
    "fnet": "has no attention",
    "gemma2": "has a sliding window",
    "gemma3": "also takes images",
    "gpt2": "has learned positions",
    "jamba": "mixes attention and state spaces",
    "llama": "has rotary positions",
    "longformer": "pads by itself",
    "mamba": "leaves out the embeddings",
    "mixtral": "has experts",
    "mobilebert": "has embeddings that see their neighbours",
    "modernbert": "alternates local and global attention",
    "mpnet": "counts positions from its padding index",
    "rwkv": "is recurrent",
    "nllb-moe": "has experts of limited capacity",
    "t5": "has no start token",
    "xlnet": "puts time first",
}
REFUSED = {"gemma3n_text": "several residual streams", "canine": "one state for each token"}
QUICK = "bart", "convbert", "gemma2", "gpt2", "llama", "mamba", "modernbert", "mpnet", "t5"


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.long) for name in EXACT],
)
def test_exact(tmp_path, name):
    outcome, detail = compare(name, tmp_path)
    assert outcome == "exact", f"{name} {EXACT[name]}: {detail}"


@pytest.mark.parametrize(("name", "cause"), REFUSED.items())
def test_an_unsupported_architecture_is_refused_with_its_cause(tmp_path, name, cause):
    outcome, detail = compare(name, tmp_path)
    assert outcome == "refused", detail
    assert cause in detail
