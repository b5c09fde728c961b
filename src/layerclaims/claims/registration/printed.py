"""A number as a publication prints it, with the precision that its digits imply."""

import re
from decimal import Decimal
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field

from layerclaims._schema import Name, Section

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?%?"


class _PrintedNumber(NamedTuple):
    value: float
    unit: float  # the size of its last digit, which is 0.001 for both "0.570" and "87.3%"


def _check_printed(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(f"{_NUMBER}( to {_NUMBER})?", value):
        return value
    raise ValueError(
        f"{value!r} is not a printed figure. Quote it, to keep its digits: "
        '"0.570", "87.3%" or "0.83 to 0.85"'
    )


def _parse(text: str) -> _PrintedNumber:
    power_of_ten = -2 if text.endswith("%") else 0
    number = Decimal(text.removesuffix("%")).scaleb(power_of_ten)
    return _PrintedNumber(float(number), unit=10.0 ** int(number.as_tuple().exponent))


class PrintedFigure(Section):
    """One published number or range, and the cell of a claim that should reproduce it.

    Attributes
    ----------
    printed
        The figure as it is printed, such as `"0.570"`, `"87.3%"` or `"0.83 to 0.85"`. It is a
        string so that its digits show its precision.
    model
        The model that the figure is about. If you leave it out, the figure concerns every model.
    layer
        The layer that the figure is about, which the test takes as `layer`.
    part
        A name that tells the figure from others of the same model and layer. The test takes it as
        `part`.
    unit
        The step to which the figure was rounded, if that is not its last digit.
    """

    printed: Annotated[str, BeforeValidator(_check_printed)]
    model: Name | None = None
    layer: Annotated[int, Field(ge=0)] | None = None
    part: str = ""
    unit: Annotated[float, Field(gt=0)] | None = None

    def _numbers(self) -> list[_PrintedNumber]:
        return [_parse(text) for text in self.printed.split(" to ")]

    @property
    def ends(self) -> list[float]:
        """The printed number, or the two ends of a printed range."""
        return [number.value for number in self._numbers()]

    def distance_to(self, value: float) -> float:
        """Return how far a value lies above the figure, which is negative if it lies below.

        A range is measured from its nearer end, and a value inside it has a distance of 0.
        """
        nearest = min(max(value, min(self.ends)), max(self.ends))
        return value - nearest

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and highest values that round to the figure, or into its range."""
        lowest, highest = min(self._numbers()), max(self._numbers())
        low = lowest.value - (self.unit or lowest.unit) / 2
        high = highest.value + (self.unit or highest.unit) / 2
        return low, high
