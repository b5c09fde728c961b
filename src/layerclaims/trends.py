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
    """Compute a statistic for each model of a cohort, in the order of a number that each has.

    Models of different depths are compared at the same share of their depth, at as many layers as
    the shallowest has.

    Parameters
    ----------
    cohort : The models, such as a test's `cohort` argument.
    number : A key of each model's `numbers` in the registration, such as its training step or size.
    statistic : A function that takes a model, and returns an Estimate of one number or of one for
        each layer.

    Returns
    -------
    An Estimate of shape (models,) or (models, layers), labelled by the number.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> curve = lc.trends.curve(study.cohort("small"), "parameters", lc.texts.anisotropy)
    >>> curve.shape  # the shallower model has 6 blocks
    (2, 7)
    """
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
    """Fit the least-squares change in a statistic with a number that each model has.

    The interval resamples whatever the statistic does, so it is about these very models. It says
    nothing of other seeds or other runs of training.

    Parameters
    ----------
    cohort : The models, such as a test's `cohort` argument.
    number : A key of each model's `numbers` in the registration, such as its training step or size.
    statistic : A function that takes a model, and returns an Estimate of one number or of one for
        each layer.
    log : Whether the slope is for each tenfold increase in the number, or else for each unit.

    Returns
    -------
    An Estimate of one number, or of shape (layers,) with the layers of the shallowest model.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> slope = lc.trends.slope(study.cohort("small"), "parameters", lc.texts.anisotropy)
    >>> slope.shape
    (7,)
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
    """Plot a statistic's `curve` against a number that each model has.

    A statistic by layer is drawn at up to six evenly spaced layers. The horizontal axis is
    logarithmic if every number is positive.

    Parameters
    ----------
    cohort : The models, such as a test's `cohort` argument.
    number : A key of each model's `numbers` in the registration, such as its training step or size.
    statistic : A function that takes a model, and returns an Estimate of one number or of one for
        each layer.
    quantity : The statistic's name, for the vertical axis and the caption.

    Returns
    -------
    A Chart, which an `exhibit` can return.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> models = study.cohort("small")
    >>> lc.trends.figure(models, "parameters", lc.texts.anisotropy, "Anisotropy").caption
    'Anisotropy, by parameters. A band is a 95% interval.'
    """
    numbers, found = _ordered(cohort, number)[1], curve(cohort, number, statistic)
    series = {"": (numbers, found)}
    if found.ndim > 1:
        read = np.flatnonzero(~np.isnan(found.value).all(axis=0))
        shown = np.linspace(0, len(read) - 1, min(_CURVES, len(read))).round().astype(int)
        series = {f"layer {layer}": (numbers, found[:, layer]) for layer in read[shown]}
    drawn = figures.curves([figures.Panel(series, number, quantity, log=numbers[0] > 0)])
    return Chart(drawn, f"{quantity}, by {number}. A band is a 95% interval.")
