"""The pretend GPUs refuse the mistakes that CUDA refuses, and allow what it allows."""

from contextlib import suppress

import numpy as np
import pytest

torch = pytest.importorskip("torch")
import tiny_models  # noqa: E402
from stand_in_device import (  # noqa: E402
    CPU,
    FIRST_GPU,
    SECOND_GPU,
    on_one_device,
    on_two_devices,
    pretend_gpus,
)

# Each function takes a tensor of shape (2, 2) on the first GPU.
MISTAKES = {
    "adding a CPU tensor": lambda x: x + torch.ones(2),
    "adding a tensor from the other GPU": lambda x: x + x.to(SECOND_GPU),
    "adding a scalar from the other GPU": lambda x: x + x.to(SECOND_GPU).sum(),
    "adding a view to a CPU tensor": lambda x: torch.ones(2) + x.T[0].detach(),
    "accumulating in a CPU scalar": lambda x: torch.tensor(0.0).add_(x.sum()),
    "joining with a CPU tensor": lambda x: torch.cat([x, torch.ones(2, 2)]),
    "stacking with a CPU scalar": lambda x: torch.stack([x.sum(), torch.tensor(1.0)]),
    "a CPU keyword argument": lambda x: torch.add(x, other=torch.ones(2)),
    "a layer on the CPU": lambda x: torch.nn.Linear(2, 2)(x),
    "embedding CPU ids": lambda x: torch.nn.functional.embedding(torch.tensor([0]), x),
    "gathering by a CPU index": lambda x: x.gather(0, torch.tensor([[0, 1]])),
    "indexing a CPU tensor": lambda x: torch.ones(2)[x.argmax(dim=0)],
    "an index from the other GPU": lambda x: x[x.argmax(dim=0).to(SECOND_GPU)],
    "assigning CPU values to listed rows": lambda x: x.__setitem__([0], torch.ones(1, 2)),
    "a CPU generator": lambda x: torch.randn(2, device=x.device, generator=torch.Generator()),
}
ALLOWED = {
    "a CPU scalar": (lambda x: x * torch.tensor(2.0), FIRST_GPU),
    "a CPU index": (lambda x: x[torch.tensor([1, 0])], FIRST_GPU),
    "a copy from the CPU": (lambda x: x.copy_(torch.ones(2, 2)), FIRST_GPU),
    "a tensor like it": (lambda x: torch.zeros_like(x), FIRST_GPU),
    "a tensor like it elsewhere": (lambda x: torch.zeros_like(x, device="cpu"), CPU),
    "one of several results": (lambda x: x.max(dim=0).indices, FIRST_GPU),
    "another dtype": (lambda x: x.to(torch.float64), FIRST_GPU),
    "moving to it": (lambda x: torch.ones(2).to(x), FIRST_GPU),
    "moving by number": (lambda x: x.to(1), SECOND_GPU),
    "moving back": (lambda x: x.cpu(), CPU),
    "a parameter": (lambda x: torch.nn.Parameter(x), FIRST_GPU),
    "a list of its elements": (lambda x: torch.tensor([x[0, 0], x[1, 1]]), CPU),
}


@pytest.fixture
def on_gpu():
    with pretend_gpus():
        yield torch.eye(2, device="cuda")


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_raises(on_gpu, mistake):
    with pytest.raises(RuntimeError, match=r"same device|device type for generator"):
        MISTAKES[mistake](on_gpu)


@pytest.mark.parametrize("case", ALLOWED)
def test_what_cuda_allows_gives_a_result_on_the_right_device(on_gpu, case):
    operation, device = ALLOWED[case]
    assert operation(on_gpu).device == device
    assert on_gpu.device == FIRST_GPU


def test_a_mistake_is_recorded_even_if_it_is_caught():
    with pretend_gpus() as mistakes, suppress(RuntimeError):
        torch.ones(2, device="cuda") + torch.ones(2)
    (mistake,) = mistakes
    assert "test_stand_in_device.py" in mistake
    assert "cpu and cuda:0" in mistake


def test_a_slice_may_be_assigned_from_another_device(on_gpu):
    on_cpu = torch.zeros(2, 2)
    on_cpu[:1] = on_gpu[:1]
    assert on_cpu.numpy().tolist() == [[1, 0], [0, 0]]


@pytest.mark.parametrize("convert", [np.asarray, lambda tensor: tensor.numpy()])
def test_only_a_cpu_tensor_turns_into_numpy(on_gpu, convert):
    with pytest.raises(TypeError, match="can't convert cuda:0"):
        convert(on_gpu)
    assert convert(on_gpu.cpu()).tolist() == [[1, 0], [0, 1]]


def test_moving_a_tensor_leaves_the_original_where_it_was(on_gpu):
    original = torch.ones(2)
    assert original.to(FIRST_GPU).is_cuda
    assert torch.as_tensor(original, device=FIRST_GPU).is_cuda
    assert original.device == CPU


def test_a_gradient_is_on_the_device_of_its_tensor(on_gpu):
    on_gpu.requires_grad_()
    hook_devices = []
    on_gpu.register_hook(lambda gradient: hook_devices.append((gradient * 2).device))
    (gradient,) = torch.autograd.grad(on_gpu.to(SECOND_GPU).sum(), on_gpu)
    on_gpu.to(SECOND_GPU).sum().backward()
    assert [gradient.device, on_gpu.grad.device, *hook_devices] == [FIRST_GPU] * 4


@pytest.mark.parametrize("place", [on_one_device, on_two_devices])
@pytest.mark.parametrize("kind", ["gpt2", "llama", "bert"])
def test_a_placed_model_gives_the_logits_of_the_cpu(kind, place):
    model = tiny_models.with_head(kind)
    ids = torch.tensor([[0, 5, 6, 7]])
    expected = model(ids).logits
    with pretend_gpus():
        logits = place(model)(ids.to(FIRST_GPU)).logits
        assert (logits.device, model.device) == (FIRST_GPU, CPU)
        torch.testing.assert_close(logits.cpu(), expected)


def test_a_model_on_one_device_refuses_ids_on_the_cpu():
    with pretend_gpus():
        model = on_one_device(tiny_models.with_head("llama"))
        with pytest.raises(RuntimeError, match="same device"):
            model(torch.tensor([[0, 5]]))


@pytest.mark.parametrize(("is_tied", "head_device"), [(True, FIRST_GPU), (False, SECOND_GPU)])
def test_the_blocks_are_split_and_a_tied_head_stays_with_the_embeddings(is_tied, head_device):
    with pretend_gpus():
        model = on_two_devices(tiny_models.with_head("llama", tie_word_embeddings=is_tied))
        block_devices = [block.mlp.up_proj.weight.device for block in model.model.layers]
        assert block_devices == [FIRST_GPU, SECOND_GPU, SECOND_GPU]
        assert model.model.norm.weight.device == SECOND_GPU
        assert model.lm_head.weight.device == head_device
        assert (model.lm_head.weight is model.model.embed_tokens.weight) == is_tied
