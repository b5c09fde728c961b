"""What a run found, in a form that can cross from an xdist worker to the controller."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from pydantic import BaseModel

from layerclaims._words import number
from layerclaims.registration.claims import LEVELS
from layerclaims.registration.verdicts import Verdict
from layerclaims.study import Study

K = TypeVar("K")
T = TypeVar("T")
Mode = Literal["plain", "gate", "raw", "record"]
SIMULATION = "simulation"  # the level of evidence of a claim about no model


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def joined(levels: Iterable[str]) -> str:
    """The level of evidence of a verdict that draws on several."""
    present = {part for level in levels for part in level.split(" + ")}
    return " + ".join(level for level in (*LEVELS, SIMULATION) if level in present)


class Cell(BaseModel):
    """One claim at one model, layer and part. A cell about a whole cohort has no model."""

    study: str
    claim: str
    cohort: str
    model: str
    layer: int | None
    part: str
    verdict: Verdict
    level: str = ""
    value: float | None = None
    low: float | None = None
    high: float | None = None
    pvalue: float | None = None
    z: float | None = None
    printed: str = ""
    note: str = ""

    @property
    def key(self) -> tuple[str, str, str, str, int]:
        layer = -1 if self.layer is None else self.layer
        return self.study, self.claim, self.model or self.cohort, self.part, layer

    def shown(self, value: float | None) -> str:
        """A number in the unit of the printed figure."""
        if value is not None and self.printed.endswith("%"):
            return f"{number(100 * value)}%"
        return number(value)

    @property
    def interval(self) -> str:
        if self.low is None or self.high is None:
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
    level: str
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


class Drawn(BaseModel):
    """A figure or a table, ready for the document."""

    study: str
    name: str
    claims: tuple[str, ...]
    caption: str
    svg: str = ""
    columns: list[str] = []
    rows: list[list[str]] = []
    lead: str = ""


class Problem(BaseModel):
    """A reason for the run to fail. Only "broken" puts the software or evidence at fault."""

    kind: Literal["broken", "changed", "unmet"]
    text: str


class Report(BaseModel):
    """What one pytest item sends."""

    cell: Cell | None = None
    overall: Overall | None = None
    drawn: Drawn | None = None
    problems: list[Problem] = []
    unrecorded: bool = False


@dataclass
class Run:
    """Everything that the documents are made from."""

    studies: dict[str, Study]
    mode: Mode
    cells: list[Cell] = field(default_factory=list)
    overalls: list[Overall] = field(default_factory=list)
    drawn: list[Drawn] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)
    unrecorded: int = 0
    partial: str = ""
    failed: bool = False
