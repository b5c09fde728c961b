"""The ways to serve a model more cheaply: an earlier layer, fewer dimensions, fewer bits."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from layerclaims.claims.study import Model
from layerclaims.errors import Defect, LayerclaimsError, unknown
from layerclaims.models.layers import locate, no_such_layer
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.quantising import BITS, Precision


class Option(NamedTuple):
    layer: int
    width: int
    precision: Precision = "float32"
    rescore: bool = False

    @property
    def bytes(self) -> int:
        """Of each vector in an index."""
        return math.ceil(self.width * BITS[self.precision] / 8)

    @property
    def key(self) -> str:
        """Its name in a fixture."""
        key = f"{self.layer}-{self.width}-{self.precision}"
        return f"{key}-rescored" if self.rescore else key

    @classmethod
    def parse(cls, key: str) -> Self:
        parts: list[Any] = key.split("-")
        return cls(int(parts[0]), int(parts[1]), parts[2], len(parts) > 3)

    @property
    def storage(self) -> str:
        return f"{self.precision}, rescored" if self.rescore else self.precision


RUN = Option(0, 0)  # another system's ranking, which has no vectors


def stored(model: Model, name: str) -> list[Option]:
    """The options that have arrays of their own in the fixture, for one set."""
    keys = (key for key in model.arrays() if key.startswith(f"{name}/options/"))
    return sorted({Option.parse(key.split("/")[2]) for key in keys})


def layer_number(model: Model, layer: int | str) -> int:
    if not 0 <= (number := locate(layer, model.blocks)) <= model.blocks:
        raise no_such_layer(model.blocks)
    return number


def chosen(
    model: Model,
    kept: list[Option],
    layer: int | str,
    width: int | str | None,
    precision: str,
    rescore: bool = False,
) -> Option:
    """The option that a user named."""
    if kept == [RUN] and (layer, width or "full", precision) != (-1, "full", "float32"):
        raise Defect(f"{model.id} is a run, with no layers, widths or precisions", "Name none")
    number, path = layer_number(model, layer), model.study.path
    if not (widths := sorted({each.width for each in kept if each.layer == number})):
        raise LayerclaimsError(f"{path}: layer {layer} is not kept. Add it to stimuli.layers.")
    wanted = str(widths[-1] if width in (None, "full") else width)
    if wanted.isdecimal() and int(wanted) > widths[-1]:
        raise Defect(f"the model has only {widths[-1]} dimensions", "Name a smaller width")
    if wanted not in map(str, widths):
        cause = unknown("width", wanted, [*map(str, widths), "full"])
        raise LayerclaimsError(f"{path}: {cause}. Add it to stimuli.widths.")
    if precision not in (precisions := dict.fromkeys(each.precision for each in kept)):
        cause = unknown("precision", precision, precisions)
        raise LayerclaimsError(f"{path}: {cause}. Add it to stimuli.precisions.")
    rescore = rescore and precision != "float32"  # which has nothing to gain
    for each in kept:
        if each == (number, int(wanted), precision, rescore):
            return each
    raise LayerclaimsError(f"{path}: nothing was rescored. Set stimuli.rescore = 4, say.")


def change(ours: Estimate, theirs: Estimate) -> Estimate:
    """The paired difference of two scores, with both in its note."""
    scenarios = {score._replace(is_reference=True): s for score, s in theirs.scenarios.items()}
    found = cast(Estimate, ours - replace(theirs, scenarios=scenarios))
    return replace(found, note=f"{float(ours):.4f} against {float(theirs):.4f}")


def worst(losses: Array, count: int = 10) -> Array:
    """The places of the greatest losses."""
    return np.argsort(-losses, kind="stable")[: min(count, np.sum(losses > 0))]


def recipe(precisions: Sequence[str], int8: str) -> dict[str, str]:
    return {"int8": int8} if "int8" in precisions else {}
