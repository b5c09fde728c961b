"""The decorator by which a study adds its own figures and tables to the results document."""

from collections.abc import Callable
from dataclasses import dataclass

from layerclaims.claims.study import Study
from layerclaims.errors import LayerclaimsError
from layerclaims.plotting.displays import Chart, Table


@dataclass(frozen=True)
class Exhibit:
    """A function that `exhibit` has decorated, with the claims whose evidence it shows."""

    name: str
    claims: tuple[str, ...]
    draw: Callable[[Study], Chart | Table]


def exhibit(*claims: str) -> Callable[[Callable[[Study], Chart | Table]], Exhibit]:
    """Make a decorator that adds a function's Chart or Table to the results document.

    Define the function in a study's test module, or list it there in `EXHIBITS`. It takes the
    Study, and runs as a pytest item: one that crashes fails the run, and one without evidence is
    skipped.

    Parameters
    ----------
    claims
        The ids of the claims for which the figure or table is evidence. There may be none.

    Returns
    -------
    Callable[[Callable[[Study], Chart | Table]], Exhibit]
        A decorator. The exhibit that it makes is named after the function.

    Examples
    --------
    >>> import layerclaims as lc
    >>> @lc.exhibit("readable")
    ... def model_depths(study):
    ...     rows = [[model.label, model.blocks] for model in study.selected]
    ...     return lc.Table(["Model", "Blocks"], rows, "The depth of each model.")
    >>> model_depths.draw(lc.open_study("months", "examples")).rows
    [['distilgpt2', 6], ['gpt2', 12]]
    """
    if not all(isinstance(claim, str) for claim in claims):
        raise LayerclaimsError(
            '`exhibit` takes the ids of claims. Write @exhibit("ID"), or @exhibit() with its '
            "parentheses for a figure that belongs to no claim."
        )

    def decorate(draw: Callable[[Study], Chart | Table]) -> Exhibit:
        return Exhibit(draw.__name__.replace("_", "-"), claims, draw)

    return decorate
