"""How a statistic changes over a cohort of models, with a number such as their step or size.

The number is a key of each model's `numbers` in the registration. A `statistic` takes a model, and
gives an Estimate of one number or of one for each layer. Models of different depths are compared at
the same share of their depth, at as many layers as the shallowest has.
"""

from collections.abc import Callable, Sequence

import numpy as np

from layerclaims._words import number as format_number
from layerclaims.claims.study import Model
from layerclaims.errors import LayerclaimsError
from layerclaims.plotting import figures
from layerclaims.plotting.displays import Chart
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate

__all__ = ["curve", "figure", "slope"]

Statistic = Callable[[Model], Estimate]
_MOST_PLOTTED_LAYERS = 6


def _sorted_by_number(
    cohort: Sequence[Model], number: str, *, must_be_positive: bool = False
) -> tuple[list[Model], Array]:
    """Return the models in the rising order of one of their `numbers`, and those numbers."""
    for model in cohort:
        value = model.spec.numbers.get(number)
        key = f'models."{model.id}".numbers.{number}'
        if value is None:
            raise LayerclaimsError(
                f"{model.study.path}: a trend over {number} needs that number for every model. "
                f"Set {key}."
            )
        if must_be_positive and value <= 0:
            raise LayerclaimsError(
                f"{model.study.path}: {key} is {value:g}, which has no logarithm. "
                "Make it positive, or pass log=False."
            )
    models = sorted(cohort, key=lambda model: model.spec.numbers[number])
    return models, floats([model.spec.numbers[number] for model in models])


def _evenly_spaced(last: int, count: int) -> Array:
    """Pick `count` positions from 0 to `last`, as evenly as whole numbers allow."""
    return np.linspace(0, last, count).round().astype(int)


def curve(cohort: Sequence[Model], number: str, statistic: Statistic) -> Estimate:
    """Compute a statistic for each model of a cohort, in the order of a number that each has.

    Models of different depths are compared at the same share of their depth, at as many layers as
    the shallowest has.

    Parameters
    ----------
    cohort
        The models, such as a test's `cohort` argument.
    number
        A key of each model's `numbers` in the registration, such as its training step or size.
    statistic
        A function that takes a model, and returns an Estimate of one number or of one for each
        layer.

    Returns
    -------
    Estimate
        An Estimate of shape (models,) or (models, layers), labelled by the number.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> curve = lc.trends.curve(study.cohort("small"), "parameters", lc.texts.anisotropy)
    >>> curve.shape  # the shallower model has 6 blocks
    (2, 7)
    """
    models, numbers = _sorted_by_number(cohort, number)
    fewest_layers = min(model.blocks for model in models) + 1
    estimates = []
    for model in models:
        estimate = statistic(model)
        if estimate.shape not in ((), (model.blocks + 1,)):
            raise LayerclaimsError(
                f"A trend's statistic has the shape {estimate.shape} for {model.label}. "
                "Give one number, or one for every layer."
            )
        if estimate.ndim:
            estimate = estimate[_evenly_spaced(model.blocks, fewest_layers)]
        estimates.append(estimate)
    labels = [f"{number} {format_number(value)}" for value in numbers]
    return Estimate.stack(estimates).labelled(labels)


def slope(
    cohort: Sequence[Model], number: str, statistic: Statistic, *, log: bool = True
) -> Estimate:
    """Fit the least-squares change in a statistic with a number that each model has.

    The interval resamples whatever the statistic does, so it is about these very models. It says
    nothing of other seeds or other runs of training.

    Parameters
    ----------
    cohort
        The models, such as a test's `cohort` argument.
    number
        A key of each model's `numbers` in the registration, such as its training step or size.
    statistic
        A function that takes a model, and returns an Estimate of one number or of one for each
        layer.
    log
        Whether the slope is for each tenfold increase in the number, or else for each unit.

    Returns
    -------
    Estimate
        An Estimate of one number, or of shape (layers,) with the layers of the shallowest model.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> slope = lc.trends.slope(study.cohort("small"), "parameters", lc.texts.anisotropy)
    >>> slope.shape
    (7,)
    """
    _, numbers = _sorted_by_number(cohort, number, must_be_positive=log)
    if not np.ptp(numbers):
        raise LayerclaimsError(
            f"{cohort[0].study.path}: a slope needs models that differ in {number}, but all have "
            f"{numbers[0]:g}. Add a model with another value to the cohort."
        )
    x = np.log10(numbers) if log else numbers
    weights = (x - x.mean()) / np.sum((x - x.mean()) ** 2)
    by_model = curve(cohort, number, statistic)
    return by_model.derive(lambda values: np.tensordot(weights, values, axes=1))


def figure(cohort: Sequence[Model], number: str, statistic: Statistic, quantity: str) -> Chart:
    """Plot a statistic's `curve` against a number that each model has.

    A statistic by layer is drawn at up to six evenly spaced layers. The horizontal axis is
    logarithmic if every number is positive.

    Parameters
    ----------
    cohort
        The models, such as a test's `cohort` argument.
    number
        A key of each model's `numbers` in the registration, such as its training step or size.
    statistic
        A function that takes a model, and returns an Estimate of one number or of one for each
        layer.
    quantity
        The statistic's name, for the vertical axis and the caption.

    Returns
    -------
    Chart
        A Chart, which an `exhibit` can return.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("months", "examples")
    >>> models = study.cohort("small")
    >>> lc.trends.figure(models, "parameters", lc.texts.anisotropy, "Anisotropy").caption
    'Anisotropy, by parameters. A band is a 95% interval.'
    """
    _, numbers = _sorted_by_number(cohort, number)
    by_model = curve(cohort, number, statistic)
    series = {"": (numbers, by_model)}
    if by_model.ndim > 1:
        measured = np.flatnonzero(~np.isnan(by_model.value).all(axis=0))
        count = min(_MOST_PLOTTED_LAYERS, len(measured))
        layers = measured[_evenly_spaced(len(measured) - 1, count)]
        series = {f"layer {layer}": (numbers, by_model[:, layer]) for layer in layers}
    panel = figures.Panel(series, number, quantity, log=numbers[0] > 0)
    return Chart(figures.curves([panel]), f"{quantity}, by {number}. A band is a 95% interval.")
