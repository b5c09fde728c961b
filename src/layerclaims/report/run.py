"""The results of a pytest run, as the plugin hands them to the report."""

from dataclasses import dataclass, field

from pydantic import BaseModel

from layerclaims.claims.study import Study
from layerclaims.claims.verdicts.gate import Problem
from layerclaims.claims.verdicts.modes import Mode
from layerclaims.claims.verdicts.record import Move
from layerclaims.claims.verdicts.results import Cell, Overall
from layerclaims.plotting.plotted_points import PlottedPoint
from layerclaims.report.escaping import slug


class RenderedExhibit(BaseModel):
    """A figure or a table as plain data, which an xdist worker can send to the controller.

    A figure has `svg` and `points`. A table has `columns` and `rows`, and may have a `lead`.
    """

    study: str
    name: str
    claims: tuple[str, ...]  # the claims that it is evidence for
    caption: str
    svg: str = ""
    points: list[PlottedPoint] = []
    columns: list[str] = []
    rows: list[list[str]] = []
    lead: str = ""  # a conclusion, which is repeated among the study's findings

    @property
    def is_figure(self) -> bool:
        return bool(self.svg)

    @property
    def csv_path(self) -> str:
        """The path of a table's file, relative to the folder of outputs."""
        return f"tables/{slug(self.study, self.name)}.csv"


class ItemReport(BaseModel):
    """What one pytest item sends to the controller: a cell, an overall verdict or an exhibit."""

    cell: Cell | None = None
    overall: Overall | None = None
    exhibit: RenderedExhibit | None = None
    problems: list[Problem] = []
    unrecorded: bool = False  # whether the record has no entry for this overall verdict
    crashed: tuple[str, str] | None = None  # the study and the claim, if the test raised an error


@dataclass
class RunResults:
    """Everything that one pytest run found. All the documents are made from this.

    Attributes
    ----------
    studies : The project's studies by name, including any that did not run.
    exhibits : The exhibits of all studies.
    problems : The reasons why the run fails.
    crashed : The study and the claim of each test that raised an error.
    moves : The values that differ from the recorded ones.
    nodeids : pytest's id of each cell, by `Cell.key`. The key (study, claim) holds the id of one of
        that claim's overall verdicts.
    accepted : A description of each line of the record that `--claims-record` changed.
    unrecorded : The number of overall verdicts that the record has no entry for.
    partial : Why only some of the claims ran, such as "selected with -k", or "" if all did.
    failed : Whether pytest exits with an error.
    """

    studies: dict[str, Study]
    mode: Mode
    cells: list[Cell] = field(default_factory=list)
    overalls: list[Overall] = field(default_factory=list)
    exhibits: list[RenderedExhibit] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    crashed: set[tuple[str, str]] = field(default_factory=set)
    moves: list[Move] = field(default_factory=list)
    nodeids: dict[tuple[object, ...], str] = field(default_factory=dict)
    accepted: list[str] = field(default_factory=list)
    unrecorded: int = 0
    partial: str = ""
    failed: bool = False
