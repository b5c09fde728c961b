"""How a statistic changes over a cohort, with a number that each model has: its step, or its size.

`cohort` is the models, and `number` a key of their `numbers`.
A `statistic` takes a model, and gives an Estimate of one number or of one for each layer. Models of
different depths are compared at the same share of their depth, by the shallowest one's layers.
"""

from collections.abc import Callable, Sequence

import numpy as np

from layerclaims._words import number as in_words
from layerclaims.claims.study import Model
from layerclaims.errors import LayerclaimsError
from layerclaims.plotting import figures
from layerclaims.plotting.displays import Chart
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate

__all__ = ["curve", "figure", "slope"]
Statistic = Callable[[Model], Estimate]
_CURVES = 6  # layers in a figure


def _ordered(cohort: Sequence[Model], number: str, log: bool = False) -> tuple[list[Model], Array]:
    for model in cohort:
        if (own := model.spec.numbers.get(number)) is None or (log and own <= 0):
            raise LayerclaimsError(
                f'{model.study.path}: give models."{model.id}" its numbers.{number}'
                + (", above zero; or pass log=False." if log else ".")
            )
    models = sorted(cohort, key=lambda model: model.spec.numbers[number])
    return models, floats([model.spec.numbers[number] for model in models])


def curve(cohort: Sequence[Model], number: str, statistic: Statistic) -> Estimate:
    """Each model's statistic, in order of a number: shape (models,) or (models, layers)."""
    (models, numbers), found = _ordered(cohort, number), []
    depth = min(model.blocks for model in models)
    for model in models:
        own = statistic(model)
        if own.shape not in ((), (model.blocks + 1,)):
            raise LayerclaimsError(
                f"A trend's statistic has the shape {own.shape} for {model.label}. "
                "Give one number, or one for every layer."
            )
        found.append(
            own[np.linspace(0, model.blocks, depth + 1).round().astype(int)] if own.shape else own
        )
    return Estimate.stack(found).labelled([f"{number} {in_words(each)}" for each in numbers])


def slope(
    cohort: Sequence[Model], number: str, statistic: Statistic, *, log: bool = True
) -> Estimate:
    """The least-squares change in a statistic for each tenfold of a number, or each unit of it.

    `log` says whether the number is on a logarithmic scale. It gives one slope, or one for each
    layer. Its interval resamples what the statistic does, so it is about these very models. It says
    nothing of other seeds or other runs of training.
    """
    numbers = _ordered(cohort, number, log)[1]
    if not np.ptp(numbers):
        raise LayerclaimsError(
            f"{cohort[0].study.path}: a slope needs models that differ in {number}."
        )
    x = np.log10(numbers) if log else numbers
    weights = (x - x.mean()) / np.sum((x - x.mean()) ** 2)
    return curve(cohort, number, statistic).derive(lambda y: np.tensordot(weights, y, 1))


def figure(cohort: Sequence[Model], number: str, statistic: Statistic, quantity: str) -> Chart:
    """The `curve` of a `quantity` against the number, at up to six evenly spaced layers."""
    numbers, found = _ordered(cohort, number)[1], curve(cohort, number, statistic)
    series = {"": (numbers, found)}
    if found.ndim > 1:
        read = np.flatnonzero(~np.isnan(found.value).all(axis=0))
        shown = np.linspace(0, len(read) - 1, min(_CURVES, len(read))).round().astype(int)
        series = {f"layer {layer}": (numbers, found[:, layer]) for layer in read[shown]}
    drawn = figures.curves([figures.Panel(series, number, quantity, log=numbers[0] > 0)])
    return Chart(drawn, f"{quantity}, by {number}. A band is a 95% interval.")
