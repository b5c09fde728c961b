"""The verdict on a cell, and on a claim's cells together."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from pydantic import BaseModel

from layerclaims._words import number
from layerclaims.claims.registration.levels import Levels
from layerclaims.claims.verdicts.quorum import Verdict

# What a cell carries for the documents alone, and which no table of cells has.
FOR_THE_REPORT = {"sets", "worst", "curve", "is_position", "resampled"}
K = TypeVar("K")
T = TypeVar("T")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


class Point(BaseModel):
    """One entry of the sequence that an ordering, a peak or a trough was judged on."""

    name: str
    value: float | None
    low: float | None = None
    high: float | None = None


class Cell(BaseModel):
    """One claim at one model, layer and part. A cell about a whole cohort has no model."""

    study: str
    claim: str
    cohort: str
    model: str
    layer: int | None
    part: str
    verdict: Verdict
    level: Levels = Levels()
    value: float | None = None
    low: float | None = None
    high: float | None = None
    pvalue: float | None = None
    z: float | None = None
    printed: str = ""
    note: str = ""
    sets: list[str] = []  # those that a registered claim resampled, if that is known
    worst: list[str] = []  # the rows that lose most against a baseline, if it does not pass
    curve: list[Point] = []
    is_position: bool = False  # whether the value is a place in the curve
    resampled: list[tuple[str, int, str]] = []  # for the interval: its method, and how many of what

    @property
    def key(self) -> tuple[str, str, str, str, int]:
        layer = -1 if self.layer is None else self.layer
        return self.study, self.claim, self.model or self.cohort, self.part, layer

    @property
    def where(self) -> str:
        layer = "" if self.layer is None else f"layer {self.layer}"
        return ", ".join(filter(None, [self.model or self.cohort, layer, self.part]))

    def shown(self, value: float | None, digits: int = 4) -> str:
        """A number in the unit of the printed figure, or the name of a place in the curve."""
        if (
            value is not None
            and self.is_position
            and not all(p.name.isdecimal() for p in self.curve)
        ):
            return f"“{self.curve[int(value)].name}”"
        if value is not None and self.printed.endswith("%"):
            return f"{number(100 * value, digits)}%"
        return number(value, digits)

    @property
    def interval(self) -> str:
        if self.low is None or self.high is None or (self.is_position and self.low == self.high):
            return ""
        return f"[{self.shown(self.low)}, {self.shown(self.high)}]"

    @property
    def tests(self) -> str:
        p = [f"p = {number(self.pvalue, 2)}"] if self.pvalue is not None else []
        return ", ".join(p + ([f"z = {self.z:.2f}"] if self.z is not None else []))

    @property
    def measured(self) -> str:
        """The value with its interval, its tests and its note."""
        if self.value is None:
            return self.note
        value = f"{self.shown(self.value)} {self.interval}".strip()
        return ", ".join(filter(None, [value, self.tests])) + (
            f" ({self.note})" if self.note else ""
        )


def reasons_missing(cells: Iterable[Cell]) -> list[str]:
    """Why cells were not evaluated, each reason once."""
    return list(dict.fromkeys(c.note for c in cells if c.verdict == Verdict.NOT_EVALUATED))


class Overall(BaseModel):
    """A claim's verdict for a cohort and part. With `--model`, the cohort is that one model."""

    study: str
    claim: str
    cohort: str
    part: str
    verdict: Verdict
    level: Levels
    by_model: dict[str, Verdict]
    flags: dict[str, list[str]]
    cells: list[Cell]

    @property
    def missing(self) -> list[str]:
        return reasons_missing(self.cells)

    @property
    def tally(self) -> str:
        """How many cells are supported, such as "0/48 layers"."""
        if len(self.cells) == 1 or self.verdict == Verdict.NOT_EVALUATED:
            return ""
        first = self.cells[0]
        if first.printed or len({cell.part for cell in self.cells}) > 1:
            noun = "figures" if first.printed else "cells"
        else:
            noun = "layers" if any(cell.layer is not None for cell in self.cells) else "models"
        supported = sum(cell.verdict == Verdict.SUPPORTED for cell in self.cells)
        return f"{supported}/{len(self.cells)} {noun}"

    @property
    def passing(self) -> str:
        """The tally as a reader is told it, such as "142 of 144 cells pass"."""
        has_several_models = self.by_model.keys() - {self.cells[0].model}
        tally = self.tally.replace("layers", "cells") if has_several_models else self.tally
        return tally and f"{tally.replace('/', ' of ')} pass"
