"""What a run found, in a form that can cross from an xdist worker to the controller."""

from dataclasses import dataclass, field

from pydantic import BaseModel

from layerclaims.claims.study import Study
from layerclaims.claims.verdicts.gate import Problem
from layerclaims.claims.verdicts.modes import Mode
from layerclaims.claims.verdicts.record import Move
from layerclaims.claims.verdicts.results import Cell, Overall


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
    points: list[tuple[str, str, str, float]] = []  # of a figure: panel, series, x and y


class Report(BaseModel):
    """What one pytest item sends."""

    cell: Cell | None = None
    overall: Overall | None = None
    drawn: Drawn | None = None
    problems: list[Problem] = []
    unrecorded: bool = False
    crashed: tuple[str, str] | None = None  # the study and the claim


@dataclass
class Run:
    """Everything that the documents are made from."""

    studies: dict[str, Study]
    mode: Mode
    cells: list[Cell] = field(default_factory=list)
    overalls: list[Overall] = field(default_factory=list)
    drawn: list[Drawn] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    crashed: set[tuple[str, str]] = field(default_factory=set)
    moves: list[Move] = field(default_factory=list)
    nodeids: dict[tuple[object, ...], str] = field(
        default_factory=dict
    )  # by a cell's or a claim's key
    accepted: list[str] = field(default_factory=list)
    unrecorded: int = 0
    partial: str = ""
    failed: bool = False
