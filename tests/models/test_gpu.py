"""CUDA or MPS against the CPU, on random weights. Run `pytest -m gpu -s` to see the times.

LAYERCLAIMS_TEST_DEVICE=cpu runs the same code without a GPU, which checks only these tests.
"""

import os
import time

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import tiny_models  # noqa: E402
from support import quiet  # noqa: E402

from layerclaims._progress import Reporter  # noqa: E402
from layerclaims.datasets.states import Stimulus  # noqa: E402
from layerclaims.models import strategies  # noqa: E402
from layerclaims.models.extraction import ExtractionJob, as_prompt  # noqa: E402
from layerclaims.models.loader import ModelLoader  # noqa: E402
from layerclaims.models.loading import Checkpoint  # noqa: E402
from layerclaims.models.runner import Runner  # noqa: E402
from layerclaims.models.sources import Source  # noqa: E402
from layerclaims.models.tolerances import relative_errors  # noqa: E402
from layerclaims.models.tuning import Tuning  # noqa: E402
from layerclaims.models.work import HIDDEN_STATE, StateCapture, Work  # noqa: E402

if torch.cuda.is_available():
    AVAILABLE_DEVICE = "cuda"
elif torch.mps.is_available():
    AVAILABLE_DEVICE = "mps"
else:
    AVAILABLE_DEVICE = None
DEVICE = os.environ.get("LAYERCLAIMS_TEST_DEVICE", AVAILABLE_DEVICE)
pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not DEVICE, reason="there is no CUDA or MPS device"),
    pytest.mark.usefixtures("cache"),
]
SHAPE = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}  # as MiniLM's
EVERY_LAYER = Work(captures=[StateCapture(HIDDEN_STATE, range(7), places=[0])])
TEXTS = [Stimulus(f"{'the cat ' * (n % 9)}number {n}", None, "") for n in range(200)]
TARGETS = [
    Stimulus(f"{start} {n} more", (4, 4 + len(str(n))), "")
    for start in ("saw", "had")
    for n in range(60)
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    model_folder = tiny_models.save(tmp_path_factory.mktemp("llama"), "llama", **SHAPE)
    tokenizer = tiny_models.tokenizer()
    tokenizer.pad_token = "<pad>"
    tokenizer.save_pretrained(model_folder)
    return model_folder


def job(folder, pooling, device, **options):
    return ExtractionJob(
        ModelLoader(Checkpoint(Source(folder, device=device, **options))),
        pooling,
        None,
        Reporter("", quiet()),
    )


def timed(label, function):
    """Call a function, print how long it took, and return what it returned."""
    start = time.perf_counter()
    returned = function()
    print(f"\n{label}: {time.perf_counter() - start:.3f} s", end="")
    return returned


def extracted(folder, pooling, device, **options):
    """Return the states of `TEXTS` at every layer, and the provenance of their extraction."""
    extraction = timed(
        f"{pooling} on {device}, {options}",
        lambda: job(folder, pooling, device, **options).extract(TEXTS),
    )
    states = extraction.states.read(np.arange(len(TEXTS)), pooling, slice(None))
    return states, extraction.provenance


def states_by(strategy, backend, prompts):
    with torch.no_grad():
        return backend.execute(EVERY_LAYER, prompts, strategy, budget=4096).states[0]


@pytest.mark.parametrize(
    "strategy",
    [strategies.REUSE_PREFIXES, strategies.SKIP_BLOCKS, *strategies.PLAIN_STRATEGIES],
    ids=lambda strategy: strategy.name,
)
def test_each_strategy_on_the_device_gives_the_states_of_the_cpu(folder, tmp_path, strategy):
    cpu_job = job(folder, "target", "cpu")
    device_job = job(folder, "target", DEVICE)
    prompts = [as_prompt(text) for text in cpu_job.tokens.encode(TARGETS)]
    on_cpu = cpu_job.load(tmp_path)
    on_device = device_job.load(tmp_path)
    states_by(strategy, on_device, prompts)  # The first call loads the kernels.
    timed(f"{strategy.name} on the CPU", lambda: states_by(strategy, on_cpu, prompts))
    states = timed(f"{strategy.name} on {DEVICE}", lambda: states_by(strategy, on_device, prompts))
    expected = states_by(strategies.ONE_AT_A_TIME, on_cpu, prompts)
    assert relative_errors(states, expected).max() < 1e-4


@pytest.mark.parametrize(
    ("pooling", "options", "tolerance"),
    [
        ("mean", {}, 1e-4),
        ("served", {}, 1e-4),
        ("mean", {"dtype": "float16"}, 1e-2),
        ("mean", {"dtype": "bfloat16"}, 8e-2),
        ("mean", {"max_memory": 25_000_000}, 1e-4),  # about half of the weights
        ("served", {"max_memory": 25_000_000}, 1e-4),
        ("mean", {"max_memory": 1000}, 1e-4),  # not even the embeddings
    ],
)
def test_an_extraction_on_the_device_gives_the_states_of_the_cpu(
    folder, monkeypatch, tmp_path, pooling, options, tolerance
):
    torch.set_float32_matmul_precision("high")  # as a host program may leave it
    device_states, provenance = extracted(folder, pooling, DEVICE, **options)
    monkeypatch.setenv("LAYERCLAIMS_CACHE", str(tmp_path))  # so that the CPU computes its own
    cpu_states, _ = extracted(folder, pooling, "cpu")
    assert relative_errors(device_states, cpu_states).max() < tolerance
    # The provenance records TF32 as off on CUDA. No other device has it.
    assert provenance["tf32"] is (False if provenance["device"] == "cuda" else None)


@pytest.mark.skipif(DEVICE == "cpu", reason="a CPU's memory cannot be capped")
def test_running_out_of_memory_shrinks_the_batches_and_gives_the_same_states(folder, tmp_path):
    texts = [Stimulus(f"{n:03} {'x' * 500}", None, "") for n in range(128)]
    cpu_job = job(folder, "mean", "cpu")
    device_job = job(folder, "mean", DEVICE)
    backend = getattr(torch, DEVICE)
    prompts = [as_prompt(text) for text in cpu_job.tokens.encode(texts)]
    on_cpu = cpu_job.load(tmp_path)
    on_device = device_job.load(tmp_path)
    total = torch.cuda.mem_get_info()[1] if DEVICE == "cuda" else torch.mps.recommended_max_memory()
    backend.empty_cache()
    backend.set_per_process_memory_fraction(600e6 / total)  # the whole batch needs over 1 GB
    try:
        runner = Runner(on_device, EVERY_LAYER, prompts, Tuning(10**6))
        (states,) = timed("halving", lambda: runner.run(prompts)).states
    finally:
        backend.set_per_process_memory_fraction(1.0)
    assert runner.budget < 10**6
    expected = states_by(strategies.ONE_AT_A_TIME, on_cpu, prompts[:4])
    assert relative_errors(states[:4], expected).max() < 1e-4
