"""Every public function gives the same numbers on one or two pretend GPUs as on the CPU."""

import functools

import numpy as np
import pandas as pd
import pytest

torch = pytest.importorskip("torch")
import tiny_models  # noqa: E402
from stand_in_device import on_one_device, on_two_devices, pretend_gpus  # noqa: E402

import layerclaims as lc  # noqa: E402

pytestmark = pytest.mark.usefixtures("cache")

TABLE = pd.DataFrame(
    {
        "text": ["a cat sat", "a dog ran", "a pig dug"],
        "source": ["a rat sat", "a hog ran", "o pug dug"],
        "word": ["cat", "dog", "pig"],
        "answer": ["x", "y", "z"],
        "foil": ["q", "r", "s"],
    }
)
ANSWERS = {"answer": "answer", "foil": "foil", "glue": True}
PATCH = {"source": "source", **ANSWERS}
DIRECTION = {"direction": np.linspace(-1, 1, 32), "layer": 2, "draws": 19}
CONDITIONS = {
    "two": [lc.Edit("mlp", 0, torch.tanh, at="word"), lc.Edit("value", 2, torch.neg, head=1)]
}
CAPTURE = {"early": lc.Capture("heads", 0), "late": lc.Capture("block", 2, at="word")}
CIRCUIT = lc.Circuit.from_edges(["input->a1.h0<v>", "a1.h0->m2", "m2->logits"])
STEERING = lc.steering_conditions(np.linspace(-1, 1, 32), layer=2, scales=[1], draws=2, ask=None)
SAMPLING = {"temperature": 1, "top_p": 0.9, "max_new_tokens": 3}

# Each call is a public function and its options.
CALLS = {
    "read": (lc.read, {"text": "text"}),
    "read-target": (lc.read, {"text": "text", "target": "word", "pooling": "last"}),
    "read-heads": (lc.read, {"text": "text", "site": "heads"}),
    "read-block": (lc.read, {"text": "text", "site": "block"}),
    "score": (lc.score, ANSWERS),
    "lens": (lc.lens, ANSWERS),
    "attention": (lc.attention, {"to": "word"}),
    "patch-residual": (lc.patch, {"site": "residual", "at": "word", **PATCH}),
    "patch-attention": (lc.patch, {"site": "attention", **PATCH}),
    "patch-mlp": (lc.patch, {"site": "mlp", **PATCH}),
    "patch-block": (lc.patch, {"site": "block", **PATCH}),
    "patch-heads": (lc.patch, {"site": "heads", **PATCH}),
    "patch-direct": (lc.patch, {"site": "heads", "direct": True, **PATCH}),
    "ablate-mean": (lc.ablate, {"site": "heads", "using": "mean", **ANSWERS}),
    "ablate-resample": (lc.ablate, {"site": "mlp", "using": "resample", **ANSWERS}),
    "ablate-direction": (lc.ablate, {"using": "zero", **DIRECTION, **ANSWERS}),
    "patch-key": (lc.patch, {"site": "key", "at": "word", **PATCH}),
    "patch-kl": (lc.patch, {"source": "source", "metric": "kl"}),
    "trace": (lc.trace, {"subject": "word", "site": "neurons", "repeats": 2, **ANSWERS}),
    "intervene": (lc.intervene, {"conditions": CONDITIONS, "capture": CAPTURE, **ANSWERS}),
    "gradients": (
        lc.intervene,
        {"conditions": CONDITIONS, "capture": CAPTURE, "gradients": True, **ANSWERS},
    ),
    "own-metric": (lc.lens, {"metric": lambda logits: logits[:, 7] - logits.mean(dim=1)}),
    "steer": (lc.steer, {**DIRECTION, **ANSWERS}),
    "attribute": (lc.attribute, {"steps": 2, **PATCH}),
    "path-patch": (lc.path_patch, {"to": ["a2.h1<v>"], **PATCH}),
    "faithfulness": (lc.faithfulness, {"circuit": CIRCUIT, "draws": 2, "using": "mean", **PATCH}),
    "generate": (lc.generate, {"conditions": CONDITIONS, "costs": True, "max_new_tokens": 3}),
    "steer-replies": (lc.generate, {"conditions": STEERING, "unrelated": ["a"], **SAMPLING}),
}


@functools.cache
def cpu_model(kind):
    """GPT-2's head is tied to its embeddings, and Llama's is not."""
    return tiny_models.with_head(kind)


def run(call, model):
    """Make one of the calls, and return all the numbers in its result as one flat array."""
    function, options = CALLS[call]
    result = function((model, tiny_models.tokenizer()), TABLE, **options)
    if function is lc.read:
        return np.ravel(result)
    if function is lc.intervene:
        vectors = result.gradients if options.get("gradients") else result.states
        return np.hstack([result.by_row.ravel(), *map(np.ravel, vectors.values())])
    if function is lc.generate:
        return np.ravel(result.losses)
    if options.get("direct"):
        return np.ravel([result.by_row, result.direct.by_row])
    return np.ravel(result.by_row)


@functools.cache
def run_on_cpu(call, kind):
    return run(call, cpu_model(kind))


@pytest.mark.parametrize(
    ("kind", "place"),
    [("llama", on_one_device), ("llama", on_two_devices), ("gpt2", on_two_devices)],
    ids=["one-gpu", "two-gpus", "two-gpus-tied-head"],
)
@pytest.mark.parametrize("call", CALLS)
def test_a_call_gives_the_numbers_of_the_cpu(call, kind, place):
    expected = run_on_cpu(call, kind)
    assert np.ptp(expected) > 0.001
    with pretend_gpus() as mistakes:
        actual = run(call, place(cpu_model(kind)))
    # A fast path that fails may fall back to a slow one, and so still give the right numbers.
    assert not mistakes, mistakes[0]
    np.testing.assert_allclose(actual, expected, atol=1e-4)
