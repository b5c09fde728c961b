"""The names of sites, poolings and dtypes, and a request for some layers of a model."""

from collections.abc import Mapping
from typing import Literal, Self, TypeAlias, get_args

from pydantic import BaseModel, ConfigDict

from layerclaims.errors import LayerclaimsError
from layerclaims.models import layers as layer_rules
from layerclaims.models.layers import Layers

Dtype = Literal["float32", "float16", "bfloat16"]
Pooling = Literal["mean", "mean-special", "cls", "last"]
POOLINGS: tuple[Pooling, ...] = get_args(Pooling)

# The sites are in the order in which a forward pass reaches them within a block.
Site = Literal["residual", "query", "key", "value", "heads", "attention", "neurons", "mlp", "block"]
SITES: tuple[Site, ...] = get_args(Site)
SITES_WITH_HEADS = ("query", "key", "value", "heads")


ChatOption: TypeAlias = bool | int | float | str
ChatArgument: TypeAlias = bool | Mapping[str, ChatOption]


def chat_keys(chat: ChatArgument) -> dict[str, object]:
    """Turn a function's argument `chat` into the keys of a request or of a study's `stimuli`."""
    if isinstance(chat, Mapping):
        return {"chat": True, "chat_options": dict(chat)}
    return {"chat": chat}


def layer_count(site: Site, blocks: int) -> int:
    """Count a site's layers. The residual stream has one more than the model has blocks."""
    return blocks + 1 if site == "residual" else blocks


class Request(BaseModel):
    """Which states to read, where that is not every pooling of every layer.

    Attributes
    ----------
    layers : Windows of layers, none of which is a name from a registration.
    start : Whether a start token goes first, if the tokenizer adds none.
    chat : Whether a text is the user's turn in the model's chat template.
    chat_options : Variables of that template, such as `enable_thinking`.
    has_messages : Whether some rows are lists of messages, which always go through the template.
    site : At any other site than the residual stream, a layer's number is its block's.
    """

    model_config = ConfigDict(frozen=True)

    poolings: tuple[str, ...]
    layers: tuple[Layers, ...]
    start: bool = False
    chat: bool = False
    chat_options: dict[str, ChatOption] = {}
    has_messages: bool = False
    site: Site = "residual"

    def select(self, last_layer: int) -> list[int]:
        """List the layers that any window holds, given the number of the last at this site."""
        chosen: set[int] = set()
        for window in self.layers:
            chosen.update(layer_rules.present(window, {}, last_layer))
        if not chosen:
            raise LayerclaimsError(
                f"At the site {self.site!r} this model has the layers 0 to {last_layer}, and so "
                "none of stimuli.layers. Name them in a way that fits any depth, such as "
                '[-1, "50%"].'
            )
        return sorted(chosen)

    def including(self, layer: int) -> Self:
        """Return a copy of this request that asks for one more layer."""
        return self.model_copy(update={"layers": (*self.layers, (layer,))})
