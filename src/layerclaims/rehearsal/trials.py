"""Reduce one overall verdict in one world to the few facts that a rehearsal keeps of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layerclaims._words import capitalised
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.verdicts.cell_verdict import unevaluated_cell
from layerclaims.claims.verdicts.conditions import with_interval_decided
from layerclaims.claims.verdicts.gate_sanity_checks import is_claim_of_no_worse
from layerclaims.claims.verdicts.judging import PVALUE_OUT_OF_REACH
from layerclaims.claims.verdicts.overall_verdict import judge_overall
from layerclaims.claims.verdicts.plan import Case, CellAddress
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Cell
from layerclaims.pytest_plugin.rehearsing import CellRuns, Crash
from layerclaims.rehearsal.cherry_picking import PickedEntry, PickLog
from layerclaims.rehearsal.simulated_evidence import SimulatedStudy, World
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.origins import IntervalStep
from layerclaims.stats.scenarios import CHANCE, PERFECT

VALUE, LOW, HIGH = range(3)  # the last axis of `Trial.numbers`
_SEARCH_STEPS = (IntervalStep.WHOLE_GRID, IntervalStep.BONFERRONI)


@dataclass(frozen=True)
class StatisticTraits:
    """What kind of number a test checked.

    A *score* is a statistic with a known chance level and a known best value, such as an AUC.

    Attributes
    ----------
    score_count : How many scores it is made of: 1 for an AUC, and 2 for a difference of AUCs.
    chance : Its value if all those scores were at chance.
    span : How far those scores could take it from that value.
    is_bounded : Whether it has limits, as an accuracy has.
    searches_cells : Whether its interval allows for a search, as that of `largest` does.
    is_gate : Whether the claim is that one model is no worse than another.
    is_judged_by_value : Whether neither an interval nor a p-value decides the verdict.
    """

    score_count: int = 0
    chance: float = np.nan
    span: float = np.nan
    standard_error: float = np.nan
    is_bounded: bool = False
    searches_cells: bool = False
    is_gate: bool = False
    is_judged_by_value: bool = False


@dataclass(frozen=True)
class Trial:
    """One overall verdict in one world.

    Attributes
    ----------
    value : The median of the cells' values, or NaN if none has one.
    addresses : Each cell's model, layer and part.
    numbers : Shape (cells, 3). Each cell's value, and the two ends by which it was judged. Both
        ends are the value itself where no interval decides. A cell with no verdict has NaN.
    picks : For each cell whose test checked one entry of a larger Estimate, that entry.
    names_read : The names by which the test asked for statistics, such as an experiment's.
    obstacle : Why no cell could pass whatever its value, or "" if one could.
    crash : The first error that the test raised, if it raised any.
    """

    world: World
    verdict: Verdict
    value: float
    statistic: StatisticTraits
    addresses: Sequence[CellAddress]
    numbers: Array
    picks: dict[CellAddress, PickedEntry]
    names_read: set[str]
    obstacle: str
    crash: Crash | None

    @property
    def is_supported(self) -> bool:
        return self.verdict is Verdict.SUPPORTED


def make_trial(
    study: SimulatedStudy, case: Case, runs: CellRuns, pick_log: PickLog, names_read: set[str]
) -> Trial:
    """Judge an overall verdict from the runs of its cells' tests, and keep what matters of it."""
    cells = []
    estimates = []  # of the cells that have a value
    crashes = []
    picks = {}
    for planned in case.cells:
        run = runs.get((case.claim, planned.address))
        if run is None:
            cells.append(unevaluated_cell(case, planned, "It has no test."))
            continue
        if isinstance(run, Crash):
            crashes.append(run)
            cells.append(unevaluated_cell(case, planned, f"Its test raised an error at {run}."))
            continue
        cells.append(run.result(planned))
        if run.statistic and np.isfinite(run.statistic.estimate.value):
            estimates.append(run.statistic.estimate)
            pick = pick_log.find(run.statistic.estimate)
            if pick:
                picks[planned.address] = pick

    traits = _traits(case.spec.criterion, estimates)
    values = [estimate.value for estimate in estimates]
    return Trial(
        world=study.world,
        verdict=judge_overall(case, cells).verdict,
        value=float(np.median(values)) if values else np.nan,
        statistic=traits,
        addresses=[planned.address for planned in case.cells],
        numbers=np.array([_judged_numbers(cell, traits) for cell in cells], dtype=float),
        picks=picks,
        names_read=names_read,
        obstacle=_obstacle(study, cells),
        crash=crashes[0] if crashes else None,
    )


def _traits(criterion: Criterion, estimates: Sequence[Estimate]) -> StatisticTraits:
    """Describe the statistic of a claim's cells, taking the first to be typical of them."""
    if not estimates:
        return StatisticTraits()
    first = estimates[0]
    chance = span = np.nan
    if first.scenarios:
        scenarios = floats(list(first.scenarios.values()))  # shape (scores, 3)
        chance = round(float(first.value + np.sum(scenarios[:, CHANCE] - first.value)), 12)
        span = float(np.abs(scenarios[:, PERFECT] - scenarios[:, CHANCE]).sum())
    has_floor = any(region.low > -np.inf for _, region in criterion.regions())
    is_no_worse = any(is_claim_of_no_worse(criterion, estimate) for estimate in estimates)
    applied = with_interval_decided(criterion, first)
    return StatisticTraits(
        score_count=len(first.scenarios),
        chance=chance,
        span=span,
        standard_error=np.nan if first.se is None else float(first.se),
        is_bounded=first.limits is not None and bool(np.isfinite(first.limits).all()),
        searches_cells=not first.interval_steps.isdisjoint(_SEARCH_STEPS),
        is_gate=has_floor and is_no_worse,
        is_judged_by_value=not (applied.uses_interval or applied.p_below),
    )


def _judged_numbers(cell: Cell, traits: StatisticTraits) -> tuple[float | None, ...]:
    """Return a cell's row of `Trial.numbers`."""
    if traits.is_judged_by_value or cell.low is None:
        return cell.value, cell.value, cell.value
    return cell.value, cell.low, cell.high


def _obstacle(study: SimulatedStudy, cells: Sequence[Cell]) -> str:
    """Say why none of these cells could pass whatever its value, or return "" if one could."""
    first_note = cells[0].note
    if all(cell.note.startswith(PVALUE_OUT_OF_REACH) for cell in cells):
        return f"{capitalised(first_note)}. Add more."
    if any(cell.value is not None for cell in cells):
        return ""
    for name, cause in study.failed_measurements.items():
        if f"the measurement {name}." in first_note:
            return f"The measurement {name} cannot run on placebos. {cause}"
    return first_note
