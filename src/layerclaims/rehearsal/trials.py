"""What a rehearsal keeps of one overall verdict in one world."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layerclaims.claims.verdicts import soundness, vacuity, weighing
from layerclaims.claims.verdicts.judging import OUT_OF_REACH, Reading
from layerclaims.claims.verdicts.plan import Case, Place
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Cell
from layerclaims.pytest_plugin.rehearsing import Crash, Results
from layerclaims.rehearsal.picks import Pick, PickLog
from layerclaims.rehearsal.worlds import Staged, World
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.scenarios import CHANCE, PERFECT


@dataclass(frozen=True)
class Statistic:
    """What kind of number a test checked."""

    scores: int = 0  # how many scores it is made of: one for an AUC, two for a difference of AUCs
    chance: float = np.nan  # its value if all those scores were at chance
    span: float = np.nan  # how far those scores could take it from that value
    standard_error: float = np.nan
    is_bounded: bool = False  # whether it has limits, as an accuracy has
    is_gate: bool = False  # whether it is a claim that one model is no worse than another
    is_judged_by_value: bool = False  # whether neither an interval nor a p-value decides


@dataclass(frozen=True)
class Trial:
    """One overall verdict in one world.

    Attributes
    ----------
    value : The median of the cells' values, or NaN if none has one.
    places : Each cell's model, layer and part.
    cells : Shape (cells, 3). Each cell's value, and the two ends by which it was judged. Both ends
        are the value itself where no interval decides. A cell with no verdict has NaN.
    picks : For each cell whose test checked an entry of a grid, that entry.
    names_read : The names by which the test asked for statistics, such as an experiment's.
    obstacle : Why no cell could pass whatever its value, if that is so.
    crash : The first error that the test raised, if it raised any.
    """

    world: World
    verdict: Verdict
    value: float
    statistic: Statistic
    places: Sequence[Place]
    cells: Array
    picks: dict[Place, Pick]
    names_read: set[str]
    obstacle: str
    crash: Crash | None

    @property
    def is_supported(self) -> bool:
        return self.verdict is Verdict.SUPPORTED


def _describe(case: Case, estimates: Sequence[Estimate]) -> Statistic:
    if not estimates:
        return Statistic()
    criterion, first = case.spec.criterion, estimates[0]
    applied = soundness.as_applied(criterion, first)
    chance = span = np.nan
    if first.scenarios:
        scenarios = floats(list(first.scenarios.values()))  # shape (scores, 3)
        chance = round(float(first.value + np.sum(scenarios[:, CHANCE] - first.value)), 12)
        span = float(np.abs(scenarios[:, PERFECT] - scenarios[:, CHANCE]).sum())
    has_floor = any(region.low > -np.inf for _, region in criterion.regions())
    return Statistic(
        scores=len(first.scenarios),
        chance=chance,
        span=span,
        standard_error=np.nan if first.se is None else float(first.se),
        is_bounded=first.limits is not None and bool(np.isfinite(first.limits).all()),
        is_gate=has_floor and any(vacuity.is_no_worse(criterion, each) for each in estimates),
        is_judged_by_value=not (applied.uses_interval or applied.p_below),
    )


def _judged_numbers(cell: Cell, statistic: Statistic) -> list[float | None]:
    if statistic.is_judged_by_value or cell.low is None:
        return [cell.value] * 3
    return [cell.value, cell.low, cell.high]


def _obstacle(study: Staged, cells: Sequence[Cell]) -> str:
    if all(cell.note.startswith(OUT_OF_REACH) for cell in cells):
        return f"{cells[0].note.capitalize()}. Add more."
    if any(cell.value is not None for cell in cells):
        return ""
    for name, cause in study.failures.items():
        if f"the measurement {name}." in cells[0].note:
            return f"The measurement {name} cannot run on placebos. {cause}"
    return cells[0].note


def summarise(
    study: Staged, case: Case, results: Results, log: PickLog, names_read: set[str]
) -> Trial:
    """Judge an overall verdict from the results of its cells' tests."""
    cells, estimates, crashes = [], [], []
    picks = {}
    for spot in case.spots:
        outcome = results.get((case.claim, spot.place), "It has no test.")
        if isinstance(outcome, Crash):
            crashes.append(outcome)
            outcome = f"Its test raised an error at {outcome}."
        cells.append(weighing.cell(case, spot, outcome))
        if isinstance(outcome, Reading) and np.isfinite(outcome.found.value):
            estimates.append(outcome.found)
            pick = log.find(outcome.found)
            if pick:
                picks[spot.place] = pick
    statistic = _describe(case, estimates)
    values = [estimate.value for estimate in estimates]
    return Trial(
        world=study.world,
        verdict=weighing.overall(case, cells).verdict,
        value=float(np.median(values)) if values else np.nan,
        statistic=statistic,
        places=[spot.place for spot in case.spots],
        cells=np.array([_judged_numbers(cell, statistic) for cell in cells], dtype=float),
        picks=picks,
        names_read=names_read,
        obstacle=_obstacle(study, cells),
        crash=crashes[0] if crashes else None,
    )
