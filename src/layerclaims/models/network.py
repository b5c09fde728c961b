"""The part of a model that reads text, and where its hidden states really are.

Layer 0 is the first block's input, and the last layer is the model's output. Most architectures
return just that as `hidden_states`. Each is tried on a few tokens before it is believed.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from layerclaims.errors import LayerclaimsError
from layerclaims.models import devices
from layerclaims.models.settings import in_evaluation_mode

_TOKENS = 7  # in the trial
TOO_LARGE = (
    "One text does not fit in the device's memory. "
    "Use --dtype bfloat16, or a lower --max-memory to offload more weights."
)


class _Unsuitable(Exception):
    """Says why a model's states cannot be read."""


class Enough(Exception):
    """Raised by a hook, to end a pass early."""


def _parts(model: Any) -> Iterator[Any]:
    """What may read text: the model or its encoder; then, for a model of several, each part."""
    if hasattr(model, "encoder") and hasattr(model, "decoder"):
        if "input_ids" in inspect.signature(model.encoder.forward).parameters:
            model = model.encoder
    yield model
    for part in model.modules():
        if (
            part is not model
            and isinstance(part, PreTrainedModel)
            and part.main_input_name == "input_ids"
        ):
            yield part


def _same(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and torch.allclose(a.float().cpu(), b.float().cpu(), 1e-4, 1e-6)


class Network:
    def __init__(self, model: Any, config: Any) -> None:
        self.model, self.device = in_evaluation_mode(model), devices.of_inputs(model)
        self.config = getattr(model, "config", config).get_text_config()
        self.dtype: torch.dtype = next(p.dtype for p in model.parameters() if p.is_floating_point())
        self.blocks: Sequence[nn.Module] = ()
        self._omits_embeddings = False
        self.projects = False  # whether its output has another width, as OPT-350M's has
        self.depth = 0  # the number of the last layer
        self._attention = getattr(model, "attention_type", None)
        with torch.inference_mode():
            self._survey()

    @classmethod
    def within(cls, model: Any, name: str) -> Self:
        """The first part of a model whose states can be read, or a refusal with the cause."""
        causes = []
        for part in _parts(model.base_model):
            try:
                return cls(part, model.config)
            except _Unsuitable as cause:
                causes.append(str(cause))
                break
            except Exception as error:
                if devices.is_out_of_memory(error):
                    raise LayerclaimsError(TOO_LARGE) from error
                said = f"{type(error).__name__}: {error}".strip().partition("\n")[0]
                causes.append(f"it does not run on token ids alone ({said:.200})")
        raise LayerclaimsError(
            f"{name} ({model.config.model_type}) cannot be read, as {causes[-1]}. "
            "Use another model, or import its states."
        )

    def call(self, inputs: dict[str, Tensor], **options: bool) -> Any:
        if hasattr(self.config, "use_cache") and isinstance(self.model, PreTrainedModel):
            options["use_cache"] = False
        if self._attention and hasattr(self.model, "set_attention_type"):
            self.model.set_attention_type(self._attention)  # BigBird forgets it after a short text
        return self.model(**inputs, **options, return_dict=True)

    @contextmanager
    def watching(
        self, blocks: Sequence[nn.Module], see: Callable[[Tensor], None]
    ) -> Iterator[None]:
        """Show `see` the input of each block as it runs."""

        def hook(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            hidden: Any = args[0] if args else kwargs.get("hidden_states", kwargs.get("x"))
            see(hidden)

        with ExitStack() as hooks:
            for block in dict.fromkeys(blocks):
                hooks.enter_context(block.register_forward_pre_hook(hook, with_kwargs=True))
            yield

    @contextmanager
    def reading(self) -> Iterator[Callable[[Any], list[Tensor]]]:
        """Yield a function from the output of a call, made within the block, to its layers."""
        first: list[Tensor] = []
        unprojected: list[Any] = []

        def layers(output: Any) -> list[Tensor]:
            found = list(output.hidden_states)
            if self._omits_embeddings:
                found = [first[-1], *found[: len(self.blocks) - 1], found[-1]]
            last = getattr(output, "last_hidden_state", None)
            if last is not None and last.shape == found[-1].shape:
                found[-1] = last  # some leave the final norm out of `hidden_states`
            return [*found[:-1], unprojected[-1]] if self.projects else found

        with ExitStack() as hooks:
            if self._omits_embeddings:
                hooks.enter_context(
                    self.watching(self.blocks[:1], lambda x: first.append(x.clone()))
                )
            for each in self._projections():
                hooks.enter_context(
                    each.register_forward_pre_hook(lambda _, x: unprojected.append(x[0]))
                )
            yield layers

    def _projections(self) -> list[nn.Module]:
        """The linear layers outside the blocks. The last to run takes the last hidden state."""
        inside = {each for block in self.blocks for each in block.modules()}
        linear = (each for each in self.model.modules() if isinstance(each, nn.Linear))
        return [each for each in linear if each not in inside] if self.projects else []

    @contextmanager
    def capture_hidden_states(self, callback: Callable[[list[Tensor]], None]) -> Iterator[None]:
        """Give `callback` the layers of each call that another library makes to `forward`."""
        forward, had_own = self.model.forward, "forward" in vars(self.model)

        def capturing(*args: Any, **kwargs: Any) -> Any:
            with self.reading() as layers:
                output = forward(*args, **kwargs | {"output_hidden_states": True})
                callback(layers(output))
            return output

        self.model.forward = capturing
        try:
            yield
        finally:
            self.model.forward = forward
            if not had_own:
                del self.model.forward

    def hidden(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        """Each layer's states, of shape (texts, tokens, width)."""
        with self.reading() as layers:
            return layers(self.call(inputs, output_hidden_states=True))

    def _trial(self, second: int) -> dict[str, Tensor]:
        ids = torch.tensor([[5, second, *range(7, 5 + _TOKENS)]], device=self.device)
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    @torch.inference_mode()
    def is_causal(self) -> bool:
        """Whether a token's state is the same whatever follows it."""
        one, other = (self.hidden(self._trial(second))[-1][:, 0] for second in (6, 4))
        return _same(one, other)

    def _survey(self) -> None:
        lists = [m for m in self.model.modules() if isinstance(m, nn.ModuleList) and len(m)]
        depth = getattr(self.config, "num_hidden_layers", None)
        seen: dict[int, list[Tensor]] = {
            index: [] for index, m in enumerate(lists) if len(m) == depth
        }
        with ExitStack() as hooks:
            for index, inputs in seen.items():
                keep = lambda x, to=inputs: to.append(x.clone() if isinstance(x, Tensor) else x)  # noqa: E731
                hooks.enter_context(self.watching(list(lists[index]), keep))
            output = self.call(self._trial(6), output_hidden_states=True)
        hidden = getattr(output, "hidden_states", None)
        if not hidden:
            raise ValueError("it returns no hidden states")
        if not all(isinstance(each, Tensor) for each in hidden):
            raise _Unsuitable("its hidden states are not one array for each layer")
        for index, inputs in seen.items():
            if len(inputs) == depth and all(
                getattr(x, "shape", None) == hidden[0].shape for x in inputs
            ):
                self.blocks = list(lists[index])
                self._omits_embeddings = not _same(inputs[0], hidden[0]) and (
                    depth == 1 or _same(inputs[1], hidden[0])
                )
                break
        self._check(hidden)

    def _check(self, hidden: Sequence[Tensor]) -> None:
        shapes = {tuple(each.shape) for each in hidden[:-1]} or {tuple(hidden[0].shape)}
        self.projects, self.depth = tuple(hidden[-1].shape) not in shapes, len(hidden) - 1
        # Streams may have an axis of their own, or lie end to end until the output joins them.
        first, last = hidden[0].shape[-1], hidden[-1].shape[-1]
        is_joined = first > last == getattr(self.config, "hidden_size", None)
        if is_joined or any(len(shape) > 3 for shape in shapes):
            raise _Unsuitable("it keeps several residual streams, so a token has no single state")
        if any(shape[:-1] != (1, _TOKENS) for shape in (*shapes, hidden[-1].shape)):
            raise _Unsuitable("its layers do not have one state for each token")
        if len(shapes) > 1:
            raise _Unsuitable("its layers differ in width")
        if self.projects and self.hidden(self._trial(6))[-1].shape != hidden[0].shape:
            raise _Unsuitable("its last layer has another width")
        if not self.blocks:  # then layer 0 must at least not depend on the other tokens
            again, other = (self.hidden(self._trial(second)) for second in (6, 4))
            if not _same(again[0][:, 3:], other[0][:, 3:]):
                raise _Unsuitable("its hidden states do not start at the embeddings")
