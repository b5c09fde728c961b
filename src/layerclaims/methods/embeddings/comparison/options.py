"""The ways to serve a model more cheaply: an earlier layer, fewer dimensions or fewer bits.

An option is one combination of the three. The registration lists the layers, widths and precisions
to try, and a model's fixture stores the results of each under "SET/options/KEY".
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self, cast

from layerclaims.claims.study import Model
from layerclaims.errors import Defect, LayerclaimsError, unknown
from layerclaims.models.layers import locate, no_such_layer
from layerclaims.stats.quantising import BITS, Precision


class ServingOption(NamedTuple):
    """One way to serve a model.

    Attributes
    ----------
    layer : The number of the layer that gives the embedding.
    width : How many leading dimensions are kept.
    precision : How each dimension is stored.
    rescore : Whether the float query reorders the documents that the quantised query found. Only
        retrieval does that.
    """

    layer: int
    width: int
    precision: Precision = "float32"
    rescore: bool = False

    @property
    def bytes_per_vector(self) -> int:
        return math.ceil(self.width * BITS[self.precision] / 8)

    @property
    def precision_label(self) -> str:
        """The precision as a table or a legend shows it, such as "binary, rescored"."""
        return f"{self.precision}, rescored" if self.rescore else self.precision

    @property
    def key(self) -> str:
        """The option's name in a fixture, such as "12-256-int8" or "12-256-int8-rescored"."""
        key = f"{self.layer}-{self.width}-{self.precision}"
        return f"{key}-rescored" if self.rescore else key

    @classmethod
    def from_key(cls, key: str) -> Self:
        layer, width, precision = key.removesuffix("-rescored").split("-")
        return cls(int(layer), int(width), cast(Precision, precision), key.endswith("-rescored"))


# A run that was imported from another search system has rankings and no vectors. Its fixture
# stores them as if they were the results of this one option.
IMPORTED_RUN = ServingOption(layer=0, width=0)


def truncated_widths(requested: Iterable[int], full_width: int) -> list[int]:
    """List the requested widths that a vector can be cut to, in order and ending with its own."""
    narrower = {width for width in requested if width < full_width}
    return [*sorted(narrower), full_width]


def int8_recipe(precisions: Sequence[str], int8: str) -> dict[str, str]:
    """Return the `int8` setting for a fixture's recipe, or nothing if no option depends on it."""
    return {"int8": int8} if "int8" in precisions else {}


def in_fixture(model: Model, set_name: str) -> list[ServingOption]:
    """List, in order, the options that have arrays under "SET/options" in a model's fixture."""
    prefix = f"{set_name}/options/"
    options = set()
    for array_name in model.arrays():
        if array_name.startswith(prefix):
            key, _, _ = array_name.removeprefix(prefix).partition("/")
            options.add(ServingOption.from_key(key))
    return sorted(options)


def layer_number(model: Model, layer: int | str) -> int:
    """Turn a position such as -1 or "50%" into a number. A layer that is not there is a Defect."""
    number = locate(layer, model.blocks)
    if not 0 <= number <= model.blocks:
        raise no_such_layer(model.blocks)
    return number


def find(
    model: Model,
    available: list[ServingOption],
    layer: int | str,
    width: int | str | None,
    precision: str,
    rescore: bool = False,
) -> ServingOption:
    """Find, among the `available` options, the one that a user's arguments name.

    An option that this model can never have raises a Defect, so that other models still get their
    verdicts. One that the registration merely does not list raises a plain error.
    """
    asks_for_default = layer == -1 and (width or "full") == "full" and precision == "float32"
    if available == [IMPORTED_RUN] and not asks_for_default:
        raise Defect(
            f"{model.id} is an imported run, which has rankings but no vectors",
            "Leave out layer, width and precision for it",
        )

    path = model.study.path
    number = layer_number(model, layer)
    layer_widths = sorted({option.width for option in available if option.layer == number})
    if not layer_widths:
        raise LayerclaimsError(
            f"{path}: no results were stored for layer {layer}. Add it to stimuli.layers, and "
            "extract again."
        )
    dimensions = _find_width(model, layer_widths, width)

    precisions = dict.fromkeys(option.precision for option in available)
    if precision not in precisions:
        cause = unknown("precision", precision, precisions)
        raise LayerclaimsError(f"{path}: {cause}. Add it to stimuli.precisions.")

    # Rescoring a float32 search would change nothing, so no such option is stored.
    option = ServingOption(number, dimensions, precision, rescore and precision != "float32")
    if option not in available:
        raise LayerclaimsError(
            f"{path}: no rescored results were stored. Set stimuli.rescore, for example to 4, and "
            "extract again."
        )
    return option


def _find_width(model: Model, layer_widths: list[int], width: int | str | None) -> int:
    """Find a width among a layer's, which are in order. It may be written as text, like "64"."""
    full_width = layer_widths[-1]
    if width in (None, "full"):
        return full_width
    written = str(width)
    if written.isdecimal() and int(written) > full_width:
        raise Defect(f"the model has only {full_width} dimensions", "Name a smaller width")
    allowed = [str(stored_width) for stored_width in layer_widths]
    if written not in allowed:
        cause = unknown("width", written, [*allowed, "full"])
        raise LayerclaimsError(f"{model.study.path}: {cause}. Add it to stimuli.widths.")
    return int(written)
