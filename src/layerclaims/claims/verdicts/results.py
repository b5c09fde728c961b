"""The results of a run: the verdict on one cell, and the overall verdict on a claim's cells.

Both are pydantic models, because they travel as JSON from pytest's workers to its controller. The
names of their fields are also the keys of `results.json`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from pydantic import BaseModel

from layerclaims._words import number
from layerclaims.claims.registration.levels import Levels
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.stats.interval_methods import IntervalMethod

# The fields of a Cell that only the report reads. Tables of cells and JUnit files leave them out.
REPORT_ONLY_FIELDS = {"sets", "worst", "curve", "is_position", "interval_methods"}
K = TypeVar("K")
T = TypeVar("T")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Group items by a key, keeping the order in which the keys and the items first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


class CurvePoint(BaseModel):
    """One entry of the sequence on which an ordering, a peak or a trough was judged."""

    name: str
    value: float | None
    low: float | None = None
    high: float | None = None


class Cell(BaseModel):
    """The verdict on one claim at one model, layer and part.

    Attributes
    ----------
    model : The model's id, or "" if the claim is about a whole cohort.
    layer : The layer, or None if the claim has no layers.
    part : The part's name, or "" if the claim has no parts.
    level : The levels of evidence behind the verdict. It is empty if the cell was not evaluated.
    value, low, high : The statistic and its confidence interval, where they are finite.
    pvalue : The p-value after any correction, if the criterion asks for one.
    printed : The figure in a publication that the value is compared with, such as "87.3%".
    z : How many standard errors the value lies from that figure, or outside it if it is a range.
    note : A remark on the numbers, or the reason why there are none.
    sets : For a registered claim, the sets of stimuli that were resampled, if they are known.
    worst : For a comparison that does not pass, the rows that lose most against the baseline.
    curve : The sequence on which an ordering, a peak or a trough was judged.
    is_position : Whether `value` is the position of a peak or a trough in `curve`.
    interval_methods : How the interval was made, for each sample behind it.
    """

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
    sets: list[str] = []
    worst: list[str] = []
    curve: list[CurvePoint] = []
    is_position: bool = False
    interval_methods: list[IntervalMethod] = []

    @property
    def subject(self) -> str:
        """The model that the cell is about, or else its cohort."""
        return self.model or self.cohort

    @property
    def key(self) -> tuple[str, str, str, str, int]:
        """A sortable key that identifies the cell within a run."""
        layer = -1 if self.layer is None else self.layer
        return self.study, self.claim, self.subject, self.part, layer

    @property
    def where(self) -> str:
        """The cell's place in words, such as "gpt2, layer 6, cosine"."""
        names = [self.subject]
        if self.layer is not None:
            names.append(f"layer {self.layer}")
        if self.part:
            names.append(self.part)
        return ", ".join(names)

    def shown(self, value: float | None, digits: int = 4) -> str:
        """Format the cell's value, or an end of its interval, for a reader.

        A position in a curve with named points is given by its name. A value that is compared with
        a printed percentage is given as a percentage too.
        """
        if value is None:
            return number(value, digits)
        if self.is_position and not all(point.name.isdecimal() for point in self.curve):
            return f"“{self.curve[int(value)].name}”"
        if self.printed.endswith("%"):
            return f"{number(100 * value, digits)}%"
        return number(value, digits)

    @property
    def interval(self) -> str:
        """The confidence interval as "[0.78, 0.83]", or "" if there is none to show."""
        if self.low is None or self.high is None:
            return ""
        if self.is_position and self.low == self.high:
            return ""
        return f"[{self.shown(self.low)}, {self.shown(self.high)}]"

    @property
    def tests(self) -> str:
        """The test statistics, as in "p = 0.003, z = 1.20", or "" if there are none."""
        statistics = []
        if self.pvalue is not None:
            statistics.append(f"p = {number(self.pvalue, 2)}")
        if self.z is not None:
            statistics.append(f"z = {self.z:.2f}")
        return ", ".join(statistics)

    @property
    def measured(self) -> str:
        """Everything that was measured, as in "0.81 [0.78, 0.83], p = 0.003 (the note)"."""
        if self.value is None:
            return self.note
        text = self.shown(self.value)
        if self.interval:
            text += f" {self.interval}"
        if self.tests:
            text += f", {self.tests}"
        if self.note:
            text += f" ({self.note})"
        return text


def reasons_missing(cells: Iterable[Cell]) -> list[str]:
    """List the distinct reasons why some of these cells were not evaluated."""
    notes = [cell.note for cell in cells if cell.verdict == Verdict.NOT_EVALUATED]
    return list(dict.fromkeys(notes))


class Overall(BaseModel):
    """The verdict on a claim for one cohort and part, which combines those of its cells.

    Attributes
    ----------
    cohort : The cohort's name. In a run with `--model`, it is the id of that one model.
    part : The part's name, or "" if the claim has no parts or combines them in one verdict.
    level : The levels of evidence behind any of the cells.
    by_model : Each model's verdict, over its layers and parts.
    flags : The remarks on each model's evidence, by the model's id.
    """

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
        """The distinct reasons why some of the cells were not evaluated."""
        return reasons_missing(self.cells)

    @property
    def _noun_for_cells(self) -> str:
        """What distinguishes the cells from each other, in the plural."""
        if self.cells[0].printed:
            return "figures"
        if len({cell.part for cell in self.cells}) > 1:
            return "cells"
        if any(cell.layer is not None for cell in self.cells):
            return "layers"
        return "models"

    @property
    def tally(self) -> str:
        """How many cells are supported, as in "0/48 layers", or "" if a count would add nothing."""
        if len(self.cells) == 1 or self.verdict == Verdict.NOT_EVALUATED:
            return ""
        supported = sum(cell.verdict == Verdict.SUPPORTED for cell in self.cells)
        return f"{supported}/{len(self.cells)} {self._noun_for_cells}"

    @property
    def passing(self) -> str:
        """The tally as a clause, such as "142 of 144 cells pass", or "" if there is no tally."""
        tally = self.tally
        if not tally:
            return ""
        if len(self.by_model) > 1:  # "144 layers" would suggest one very deep model.
            tally = tally.replace("layers", "cells")
        return f"{tally.replace('/', ' of ')} pass"
