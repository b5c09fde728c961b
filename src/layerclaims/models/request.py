"""What a kind asks of an extraction, where that is not every pooling of every layer."""

from typing import Literal, Self, get_args

from pydantic import BaseModel, ConfigDict

from layerclaims.errors import LayerclaimsError
from layerclaims.models import layers as layer_rules
from layerclaims.models.layers import Layers

Dtype = Literal["float32", "float16", "bfloat16"]
Pooling = Literal["mean", "mean-special", "cls", "last"]
POOLINGS: tuple[Pooling, ...] = get_args(Pooling)
Site = Literal["residual", "attention", "mlp", "heads", "block"]


class Request(BaseModel):
    model_config = ConfigDict(frozen=True)

    poolings: tuple[str, ...]
    layers: tuple[Layers, ...]  # windows, none of which is a registration's own name
    start: bool = False  # whether a start token goes first, if the tokenizer adds none
    chat: bool = False  # whether a text is the user's turn in the model's chat template
    site: Site = "residual"  # at any other, a layer's number is its block's

    def select(self, blocks: int) -> list[int]:
        """The layers of a model of this depth that any window holds."""
        chosen = {n for window in self.layers for n in layer_rules.present(window, {}, blocks)}
        if not chosen:
            raise LayerclaimsError(
                f"A model of {blocks} blocks has none of stimuli.layers. Name them in a way that "
                'fits any depth, such as [-1, "50%"].'
            )
        return sorted(chosen)

    def including(self, layer: int) -> Self:
        return self.model_copy(update={"layers": (*self.layers, (layer,))})
