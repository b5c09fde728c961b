"""One round of a rehearsal, and the processes that play many."""

import functools
import io
import multiprocessing
import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from layerclaims import project
from layerclaims.plugin import rehearsing
from layerclaims.rehearsal.worlds import Staged, World
from layerclaims.stats.scenarios import CHANCE
from layerclaims.study import Study
from layerclaims.verdicts import plan, vacuity, weighing
from layerclaims.verdicts.judging import OUT_OF_REACH, Reading
from layerclaims.verdicts.plan import Case
from layerclaims.verdicts.quorum import Verdict

_MOST_WORKERS = 8
Key = tuple[str, str, str]  # a claim, a cohort and a part


class Trial(NamedTuple):
    """One overall verdict in one world."""

    world: World
    verdict: Verdict
    value: float  # the median of its cells', or NaN
    chance: float | None  # what that would be for a model that knows nothing, if it is a score
    is_gate: bool
    is_plain: bool  # whether it has neither an interval nor a p-value
    obstacle: str  # why no cell could pass, whatever its value


Trials = dict[Key, list[Trial]]


def _trial(study: Staged, case: Case, results: rehearsing.Results) -> Trial:
    own = [results.get((case.claim, spot.place), "It has no test.") for spot in case.spots]
    cells = [weighing.cell(case, *each) for each in zip(case.spots, own, strict=True)]
    found = [
        each.found for each in own if isinstance(each, Reading) and np.isfinite(each.found.value)
    ]
    chances = [values[CHANCE] for each in found[:1] for values in each.scenarios.values()]
    obstacle = "" if any(cell.value is not None for cell in cells) else cells[0].note
    if all(cell.note.startswith(OUT_OF_REACH) for cell in cells):
        obstacle = f"{cells[0].note.capitalize()}. Add more."
    for name, cause in study.failures.items():
        if f"the measurement {name}." in obstacle:
            obstacle = f"The measurement {name} cannot run on placebos. {cause}"
    return Trial(
        study.world,
        weighing.overall(case, cells).verdict,
        float(np.median([each.value for each in found])) if found else np.nan,
        float(chances[0]) if chances else None,
        any(vacuity.is_no_worse(case.spec.criterion, each) for each in found),
        all(each.low is None and each.pvalue is None for each in found),
        obstacle,
    )


@functools.cache
def _studies(root: Path) -> dict[str, Study]:
    """Once in each worker, which is the rehearsal's own to change."""
    os.chdir(root)
    os.environ.pop("PYTEST_ADDOPTS", None)
    sys.dont_write_bytecode = True
    sys.stderr = io.StringIO()  # a round's own progress would garble the rehearsal's
    threadpool_limits(1)
    return project.load(root)


def _play(
    path: Path, shapes: dict[str, tuple[int, int]], claims: Collection[str], world: World
) -> dict[Key, Trial]:
    real = _studies(path.parent.parent)
    study = Staged(real[path.stem], shapes, world)
    for name in claims:  # so that bad data is one short error, and not each test's
        for case in plan.cases(study, name, by_model=False)[:1]:
            for model in case.models(case.spots[0]):
                model.fixture()
    results = rehearsing.outcomes(study, real, claims)
    cases = (case for name in claims for case in plan.cases(study, name, by_model=False))
    return {(c.claim, c.cohort, c.part): _trial(study, c, results) for c in cases if c.cohort}


Play = Callable[[Collection[str], Sequence[World], Callable[[float], None]], Trials]


@contextmanager
def players(study: Study, shapes: dict[str, tuple[int, int]]) -> Iterator[Play]:
    """A function that judges some claims in some worlds, and reports each round that is done."""
    spawn = multiprocessing.get_context("spawn")  # a fork would have this process's test modules
    for limit in ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"):
        os.environ.setdefault(limit, str(2**30))  # glibc then keeps memory for the next round
    pool = ProcessPoolExecutor(min(cpu_count(), _MOST_WORKERS), spawn)

    def play(
        claims: Collection[str], worlds: Sequence[World], advance: Callable[[float], None]
    ) -> Trials:
        trials: Trials = {}
        one = functools.partial(_play, study.path.resolve(), shapes, list(claims))
        for found in pool.map(one, worlds):
            advance(1)
            for key, trial in found.items():
                trials.setdefault(key, []).append(trial)
        return trials

    try:
        yield play
    finally:
        pool.shutdown(cancel_futures=True)
