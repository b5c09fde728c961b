"""The ways to serve a model more cheaply: an earlier layer, fewer dimensions, fewer bits."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.registration.layers import locate
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.quantising import BITS, Precision
from layerclaims.study import Model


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
        return f"{self.layer}-{self.width}-{self.precision}" + "-rescored" * self.rescore

    @classmethod
    def parse(cls, key: str) -> Self:
        parts: list[Any] = key.split("-")
        return cls(int(parts[0]), int(parts[1]), parts[2], len(parts) > 3)

    @property
    def storage(self) -> str:
        return self.precision + ", rescored" * self.rescore

    def __str__(self) -> str:
        return f"layer {self.layer}, {self.width} dimensions, {self.storage}"


def chosen(
    model: Model,
    kept: list[Option],
    layer: int | str,
    width: int | str | None,
    precision: str,
    rescore: bool = False,
) -> Option | str:
    """The option that a user named; or, if this model is too small for it, the reason."""
    number, path = locate(layer, model.blocks), model.study.path
    if not 0 <= number <= model.blocks:
        return f"a model of {model.blocks} blocks has no such layer"
    if not (widths := sorted({each.width for each in kept if each.layer == number})):
        raise LayerclaimsError(f"{path}: layer {layer} is not kept. Add it to stimuli.layers.")
    wanted = str(widths[-1] if width in (None, "full") else width)
    if wanted.isdecimal() and int(wanted) > widths[-1]:
        return f"the model has only {widths[-1]} dimensions"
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
    """The difference of two scores, with both in its note."""
    note = ours.note or theirs.note or f"{ours.value:.4f} against {theirs.value:.4f}"
    return replace(ours.derive(np.subtract, theirs), note=note)
