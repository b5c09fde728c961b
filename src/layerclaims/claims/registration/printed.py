"""A figure as its source prints it, with the precision that the digits imply."""

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from layerclaims._schema import Name, Section

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?%?"


def _printed(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(f"{_NUMBER}( to {_NUMBER})?", value):
        return value
    raise ValueError(
        f"{value!r} is not a printed figure. Quote it, to keep its digits: "
        '"0.570", "87.3%" or "0.83 to 0.85"'
    )


def _parse(text: str) -> tuple[float, float]:
    """A number, and one unit of its last digit."""
    number = Decimal(text.removesuffix("%")).scaleb(-2 if text.endswith("%") else 0)
    return float(number), 10.0 ** int(number.as_tuple().exponent)


class PrintedFigure(Section):
    """One published figure, and the cell that it concerns. With no model, it concerns each."""

    printed: Annotated[str, BeforeValidator(_printed)]
    model: Name | None = None
    layer: Annotated[int, Field(ge=0)] | None = None
    part: str = ""
    unit: Annotated[float, Field(gt=0)] | None = None

    @property
    def ends(self) -> list[float]:
        """The printed number, or the two ends of a printed range."""
        return [_parse(text)[0] for text in self.printed.split(" to ")]

    @property
    def bounds(self) -> tuple[float, float]:
        """The values that round to the figure, or into its range."""
        parsed = sorted(_parse(text) for text in self.printed.split(" to "))
        (low, low_unit), (high, high_unit) = parsed[0], parsed[-1]
        return low - (self.unit or low_unit) / 2, high + (self.unit or high_unit) / 2
