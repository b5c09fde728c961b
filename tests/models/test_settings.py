"""A call gives the same numbers whatever the caller's torch settings, and leaves those alone."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

torch = pytest.importorskip("torch")
import tiny_models  # noqa: E402
import transformers  # noqa: E402
from support import layerclaims  # noqa: E402

import layerclaims as lc  # noqa: E402
from layerclaims.models import settings  # noqa: E402

pytestmark = pytest.mark.usefixtures("cache")

TABLE = pd.DataFrame(
    {
        "text": ["a cat sat", "a dog ran"],
        "source": ["a rat sat", "a hog ran"],
        "answer": [" on", " up"],
        "foil": [" by", " at"],
    }
)


def read(model):
    return np.asarray(lc.read(model, TABLE, text="text"))


def patch(model):
    return lc.patch(model, TABLE, source="source", answer="answer", foil="foil", site="mlp").by_row


@pytest.fixture
def loaded():
    return tiny_models.with_head("llama"), tiny_models.tokenizer()


@pytest.fixture
def folder(loaded, tmp_path):
    for part in loaded:
        part.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


# The precision of float32

# Each program is a list of steps that a user might take before calling us.
PRECISION_PROGRAMS = {
    "untouched": [],
    "TrainingArguments(tf32=True)": ["torch.backends.fp32_precision = 'tf32'"],
    "TrainingArguments(tf32=False)": ["torch.backends.fp32_precision = 'ieee'"],
    "a backend's flag": ["torch.backends.cudnn.fp32_precision = 'tf32'"],
    "operations' flags": [
        "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
        "torch.backends.mkldnn.matmul.fp32_precision = 'bf16'",
        "torch.backends.mkldnn.conv.fp32_precision = 'bf16'",
    ],
    "the old flag of cuBLAS": ["torch.backends.cuda.matmul.allow_tf32 = True"],
    "the old flags": [
        "torch.set_float32_matmul_precision('medium')",
        "torch.backends.cudnn.allow_tf32 = False",
    ],
    "a mix": [
        "torch.set_float32_matmul_precision('high')",
        "torch.backends.cudnn.allow_tf32 = True",
        "torch.backends.cuda.matmul.fp32_precision = 'ieee'",
        "torch.backends.fp32_precision = 'bf16'",
    ],
}


@pytest.fixture(scope="module")
def precision_reports():
    """Run the programs in a fresh interpreter, as torch's first state cannot be brought back."""
    if not (hasattr(torch.backends, "fp32_precision") and hasattr(os, "fork")):
        pytest.skip("This needs torch 2.9 or later, and a system that can fork.")
    script = Path(tiny_models.__file__).with_name("precision_probe.py")
    process = subprocess.run(
        [sys.executable, script],
        input=json.dumps(PRECISION_PROGRAMS),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.parametrize("program", PRECISION_PROGRAMS)
def test_a_model_runs_in_full_float32_and_the_flags_are_then_as_they_were(
    precision_reports, program
):
    report = precision_reports[program]
    assert report["precisions_during_call"] == ["ieee"]
    assert report["flags_after_call"] == report["flags_without_call"]
    assert report["numbers"] == precision_reports["untouched"]["numbers"]


def test_a_torch_with_only_the_old_flags(loaded, monkeypatch):
    def old_flags():
        return torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32

    monkeypatch.delattr(type(torch.backends), "fp32_precision", raising=False)
    flags_during_call = set()
    loaded[0].model.layers[0].register_forward_hook(lambda *_: flags_during_call.add(old_flags()))
    torch.set_float32_matmul_precision("medium")
    try:
        read(loaded)
        assert old_flags() == ("medium", True)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert flags_during_call == {("highest", False)}


# Autocast, the default device and dtype, and gradients


@contextmanager
def default_device(device):
    torch.set_default_device(device)
    try:
        yield
    finally:
        torch.set_default_device(None)


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


CALLER_CONTEXTS = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "set_default_device": lambda: default_device("meta"),
    "device context": lambda: torch.device("meta"),
    "default float64": lambda: default_dtype(torch.float64),
    "default bfloat16": lambda: default_dtype(torch.bfloat16),
    "inference_mode": torch.inference_mode,
    "no_grad": torch.no_grad,
}


def torch_state():
    new_tensor = torch.empty(0)
    return {
        "device": new_tensor.device.type,
        "dtype": new_tensor.dtype,
        "autocast": torch.is_autocast_enabled("cpu"),
        "inference": torch.is_inference_mode_enabled(),
        "gradients": torch.is_grad_enabled(),
    }


@pytest.mark.parametrize("context", CALLER_CONTEXTS)
@pytest.mark.parametrize("call", [read, patch])
def test_the_callers_context_changes_no_number_and_is_restored(loaded, folder, call, context):
    expected = call(loaded)
    with CALLER_CONTEXTS[context]():
        state_before = torch_state()
        from_memory = call(loaded)
        from_folder = call(folder)
        assert torch_state() == state_before
    from_cache = call(folder)
    np.testing.assert_array_equal(from_memory, expected)
    np.testing.assert_allclose(from_folder, expected, atol=1e-5)
    np.testing.assert_array_equal(from_cache, from_folder)


@pytest.mark.parametrize("context", CALLER_CONTEXTS)
def test_gradients_can_be_computed_and_the_context_is_restored_after_an_error(context):
    def differentiate_and_fail():
        with settings.in_force():
            x = torch.ones(2, requires_grad=True)
            (x @ x).backward()
            assert x.grad.tolist() == [2, 2]
            raise KeyError

    with CALLER_CONTEXTS[context]():
        state_before = torch_state()
        with pytest.raises(KeyError):
            differentiate_and_fail()
        assert torch_state() == state_before


@pytest.mark.parametrize("device_type", ["cuda", "mps", "xpu"])
def test_autocast_is_off_on_other_types_of_device(loaded, device_type):
    was_enabled = set()
    loaded[0].model.layers[0].register_forward_hook(
        lambda *_: was_enabled.add(torch.is_autocast_enabled(device_type))
    )
    torch.set_autocast_enabled(device_type, True)
    try:
        read(loaded)
        assert torch.is_autocast_enabled(device_type)
    finally:
        torch.set_autocast_enabled(device_type, False)
    assert was_enabled == {False}


def test_no_device_context_slows_a_run_whose_default_is_already_the_cpu():
    with settings.in_force():
        assert not torch.overrides.has_torch_function([torch.empty(0)])


def test_the_environment_the_log_level_and_the_random_state_are_restored():
    def process_state():
        random_state = torch.get_rng_state().tolist()
        return dict(os.environ), transformers.logging.get_verbosity(), random_state

    transformers.logging.set_verbosity_warning()
    state_before = process_state()
    with settings.in_force():
        torch.manual_seed(1)
    assert process_state() == state_before


# Quantised models in memory


class NarrowLinear(torch.nn.Module):
    """A linear layer that stores its weight in 8 bits."""

    def __init__(self, linear, dtype):
        super().__init__()
        self.scale = linear.weight.abs().max().item() / 127
        narrow_weight = (linear.weight.detach() / self.scale).to(dtype)
        self.weight = torch.nn.Parameter(narrow_weight, requires_grad=False)

    def forward(self, x):
        return x @ self.weight.float().T * self.scale


class WrappedWeight(torch.nn.Parameter):
    """Stands for the classes in which libraries such as torchao wrap quantised weights."""


def test_an_ordinary_model_is_not_called_quantised(loaded, capsys):
    read(loaded)
    assert "quantised" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "config",
    [{"quant_method": "bitsandbytes"}, transformers.BitsAndBytesConfig()],
    ids=["dict", "object"],
)
def test_a_quantization_config_is_recorded(loaded, capsys, config):
    loaded[0].config.quantization_config = config
    read(loaded)
    assert "its weights are quantised (bitsandbytes)" in capsys.readouterr().err


@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fn"])
def test_weights_of_eight_bits_are_recorded(loaded, capsys, dtype):
    mlp = loaded[0].model.layers[1].mlp
    mlp.up_proj = NarrowLinear(mlp.up_proj, getattr(torch, dtype))
    read(loaded)
    assert f"its weights are quantised ({dtype})" in capsys.readouterr().err


def test_weights_of_a_tensor_subclass_are_recorded(loaded, capsys):
    linear = loaded[0].model.layers[1].mlp.up_proj
    linear.weight = WrappedWeight(linear.weight.data)
    read(loaded)
    assert "its weights are quantised (WrappedWeight)" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_torchs_own_dynamic_quantisation_is_recorded(loaded, capsys):
    if torch.backends.quantized.engine == "none":
        pytest.skip("This build of torch has no quantised kernels.")
    model, tokenizer = loaded
    read((torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}), tokenizer))
    assert "its weights are quantised (qint8)" in capsys.readouterr().err


# The spelling of options in messages


def test_a_remedy_in_python_names_a_keyword(folder, loaded):
    with pytest.raises(lc.LayerclaimsError, match=r'Use device="\w+"\.'):
        lc.read(folder, TABLE, text="text", device="cuda:99")

    (folder / "model.safetensors").unlink()
    torch.save(loaded[0].state_dict(), folder / "pytorch_model.bin")
    with pytest.raises(lc.LayerclaimsError, match="pass allow_pickle=True"):
        patch(folder)


def test_a_remedy_on_the_command_line_names_a_flag(project, folder):
    arguments = ["extract", "tiny", "--model", str(folder), "--device", "cuda:99"]
    process = layerclaims(*arguments, cwd=project.root, check=False)
    assert "Use --device " in process.stderr
