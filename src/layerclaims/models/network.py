"""Find the part of a model that reads text, and where its hidden states really are.

Layer 0 is the first block's input, and the last layer is the model's output. Most architectures
return just that as `hidden_states`, but some do not, so each is first tried on a few tokens.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from layerclaims.errors import LayerclaimsError, option
from layerclaims.models import devices
from layerclaims.models.settings import in_evaluation_mode

_TRIAL_LENGTH = 7


class _Unreadable(Exception):
    """A model runs, but has no single state for each token and layer. The message says why."""


def too_large() -> LayerclaimsError:
    """Build the error for a model that runs out of memory on a single text."""
    return LayerclaimsError(
        f"One text does not fit in the device's memory. Use {option('dtype', 'bfloat16')}, or "
        f"offload more weights with a limit in gigabytes, such as {option('max_memory', 8)}."
    )


def first_input(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Return the states that a module was called with."""
    return args[0] if args else kwargs.get("hidden_states", kwargs.get("x"))


@contextmanager
def replaced_forward(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Give a module another `forward` for a while. Its hooks still run."""
    original = vars(module).get("forward")  # accelerate sets one on the instance too
    vars(module)["forward"] = forward
    try:
        yield
    finally:
        if original is None:
            del vars(module)["forward"]
        else:
            vars(module)["forward"] = original


def _text_readers(model: Any) -> Iterator[Any]:
    """Yield what may read text: the model or its encoder, and then each model within that."""
    if hasattr(model, "encoder") and hasattr(model, "decoder"):
        if "input_ids" in inspect.signature(model.encoder.forward).parameters:
            model = model.encoder
    yield model
    for part in model.modules():
        if part is not model and isinstance(part, PreTrainedModel):
            if part.main_input_name == "input_ids":
                yield part


def _are_close(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape:
        return False
    return torch.allclose(first.float().cpu(), second.float().cpu(), rtol=1e-4, atol=1e-6)


def _recording_inputs(modules: Sequence[nn.Module], inputs: list[Any]) -> ExitStack:
    """Append a copy of each module's input to `inputs` as it runs, within the returned context."""

    def record(_: nn.Module, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        states = first_input(args, kwargs)
        inputs.append(states.clone() if isinstance(states, Tensor) else states)

    hooks = ExitStack()
    for module in dict.fromkeys(modules):
        hooks.enter_context(module.register_forward_pre_hook(record, with_kwargs=True))
    return hooks


class Network:
    """The part of a model that turns token ids into hidden states.

    Attributes
    ----------
    blocks : Its blocks in order, or none if it has no list of them.
    depth : The number of its last layer.
    projects : Whether its output has another width than its blocks, as OPT-350M's has.
    """

    def __init__(self, model: Any, config: Any) -> None:
        self.model = in_evaluation_mode(model)
        self.device = devices.of_inputs(model)
        self.config = getattr(model, "config", config).get_text_config()
        self.dtype: torch.dtype = next(
            weight.dtype for weight in model.parameters() if weight.is_floating_point()
        )
        self.blocks: Sequence[nn.Module] = ()
        self.depth = 0
        self.projects = False
        self._omits_embeddings = False  # whether its `hidden_states` start after the first block
        self._attention_type = getattr(model, "attention_type", None)
        with torch.no_grad():
            hidden_states = self._find_blocks()
            self._check_layers(hidden_states)

    @classmethod
    def within(cls, model: Any, name: str) -> Self:
        """Return the first part of a model whose states can be read, or refuse with the cause."""
        cause = ""
        for part in _text_readers(model.base_model):
            try:
                return cls(part, model.config)
            except _Unreadable as error:
                cause = str(error)
                break
            except Exception as error:  # A part that needs images or audio fails in its own way.
                if devices.is_out_of_memory(error):
                    raise too_large() from error
                first_line = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
                cause = f"it does not run on token ids alone ({first_line:.200})"
        raise LayerclaimsError(
            f"{name} ({model.config.model_type}) cannot be read, because {cause}. "
            "Use another model, or import its states."
        )

    @property
    def has_block_list(self) -> bool:
        """Whether it has a list of blocks that each run once, which hooks on a block need."""
        return bool(self.blocks) and len(set(self.blocks)) == len(self.blocks)

    def call(self, inputs: dict[str, Any], **options: bool) -> Any:
        """Run the network, and keep no keys and values."""
        if hasattr(self.config, "use_cache") and isinstance(self.model, PreTrainedModel):
            options["use_cache"] = False
        if self._attention_type and hasattr(self.model, "set_attention_type"):
            # BigBird forgets its kind of attention after a short text.
            self.model.set_attention_type(self._attention_type)
        return self.model(**(inputs | options), return_dict=True)

    def _output_projections(self) -> list[nn.Module]:
        """List the linear layers outside the blocks. The last to run takes the last state."""
        in_blocks = {module for block in self.blocks for module in block.modules()}
        return [
            module
            for module in self.model.modules()
            if isinstance(module, nn.Linear) and module not in in_blocks
        ]

    def layers_of(self, forward: Callable[..., Any]) -> tuple[Any, list[Tensor]]:
        """Make a pass with `forward`, and return its output with the states of every layer.

        Each layer has the shape (texts, tokens, width).
        """
        embeddings: list[Tensor] = []
        unprojected: list[Tensor] = []
        first_block = self.blocks[:1] if self._omits_embeddings else []
        projections = self._output_projections() if self.projects else []
        with (
            _recording_inputs(first_block, embeddings),
            _recording_inputs(projections, unprojected),
        ):
            output = forward(output_hidden_states=True)

        layers = list(output.hidden_states)
        if self._omits_embeddings:
            layers = [embeddings[-1], *layers[: len(self.blocks) - 1], layers[-1]]
        last_state = getattr(output, "last_hidden_state", None)
        if self.projects:
            layers[-1] = unprojected[-1]
        elif last_state is not None and last_state.shape == layers[-1].shape:
            layers[-1] = last_state  # Some models leave the final norm out of `hidden_states`.
        return output, layers

    @contextmanager
    def capture_hidden_states(self, callback: Callable[[list[Tensor]], None]) -> Iterator[None]:
        """Give `callback` the layers of each call that another library makes to the network."""
        forward = self.model.forward

        def capturing(*args: Any, **kwargs: Any) -> Any:
            output, layers = self.layers_of(functools.partial(forward, *args, **kwargs))
            callback(layers)
            return output

        with replaced_forward(self.model, capturing):
            yield

    def _trial_inputs(self, second_tokens: Sequence[int] = (6,)) -> dict[str, Tensor]:
        """Make short texts that differ only in their second token."""
        texts = [[5, token, *range(7, 5 + _TRIAL_LENGTH)] for token in second_tokens]
        ids = torch.tensor(texts, device=self.device)
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    def _trial_layers(self, second_tokens: Sequence[int] = (6,)) -> list[Tensor]:
        _, layers = self.layers_of(functools.partial(self.call, self._trial_inputs(second_tokens)))
        return layers

    @functools.cached_property
    @torch.no_grad()
    def is_causal(self) -> bool:
        """Whether a token's state is the same whatever follows it."""
        text, other_text = self._trial_layers([6, 4])[-1]
        return _are_close(text[0], other_text[0])

    def _find_blocks(self) -> Sequence[Tensor]:
        """Find the list of modules that the states pass through. Return the trial's states."""
        depth = getattr(self.config, "num_hidden_layers", None)
        inputs_by_list: dict[nn.ModuleList, list[Any]] = {}
        with ExitStack() as hooks:
            for module in self.model.modules():
                if isinstance(module, nn.ModuleList) and depth and len(module) == depth:
                    inputs_by_list[module] = []
                    hooks.enter_context(_recording_inputs(list(module), inputs_by_list[module]))
            output = self.call(self._trial_inputs(), output_hidden_states=True)

        hidden_states: Sequence[Tensor] = getattr(output, "hidden_states", None) or ()
        if not hidden_states:
            raise ValueError("it returns no hidden states")
        if not all(isinstance(layer, Tensor) for layer in hidden_states):
            raise _Unreadable("its hidden states are not one array for each layer")
        first_layer = hidden_states[0]
        for modules, inputs in inputs_by_list.items():
            shapes = [getattr(states, "shape", None) for states in inputs]
            if shapes == [first_layer.shape] * len(modules):
                self.blocks = list(modules)
                if not _are_close(inputs[0], first_layer):
                    self._omits_embeddings = depth == 1 or _are_close(inputs[1], first_layer)
                break
        return hidden_states

    def _check_layers(self, hidden_states: Sequence[Tensor]) -> None:
        """Refuse a network that has no single state of one width for each token and layer."""
        first_shape, last_shape = hidden_states[0].shape, hidden_states[-1].shape
        inner_shapes = {layer.shape for layer in hidden_states[:-1]} or {first_shape}
        self.depth = len(hidden_states) - 1
        self.projects = last_shape not in inner_shapes

        # Several streams may have an axis of their own, or lie end to end until the output.
        are_joined = first_shape[-1] > last_shape[-1] == getattr(self.config, "hidden_size", None)
        if are_joined or any(len(shape) > 3 for shape in inner_shapes):
            raise _Unreadable("it keeps several residual streams, so a token has no single state")
        if any(shape[:-1] != (1, _TRIAL_LENGTH) for shape in (*inner_shapes, last_shape)):
            raise _Unreadable("its layers do not have one state for each token")
        if len(inner_shapes) > 1:
            raise _Unreadable("its layers differ in width")
        if self.projects and self._trial_layers()[-1].shape != first_shape:
            raise _Unreadable("its last layer has another width")
        if not self.blocks:
            # With no block to watch, we can only check that layer 0 ignores the other tokens.
            embeddings, others = self._trial_layers()[0], self._trial_layers([4])[0]
            if not _are_close(embeddings[:, 3:], others[:, 3:]):
                raise _Unreadable("its hidden states do not start at the embeddings")
