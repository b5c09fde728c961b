"""Play the rounds of a rehearsal in worker processes. A round runs the tests in one world."""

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

from joblib import cpu_count
from threadpoolctl import threadpool_limits

from layerclaims.claims.study import Study
from layerclaims.claims.verdicts import plan
from layerclaims.projects import discovery
from layerclaims.pytest_plugin import rehearsing
from layerclaims.rehearsal import cherry_picking
from layerclaims.rehearsal.simulated_evidence import SimulatedShapes, SimulatedStudy, World
from layerclaims.rehearsal.trials import Trial, make_trial

_MAX_WORKERS = 8


class VerdictKey(NamedTuple):
    """Identifies one overall verdict of a study."""

    claim: str
    cohort: str
    part: str


Round = dict[VerdictKey, Trial]
# This takes the models' shapes, the ids of some claims and some worlds. It yields a round for each
# world, in their order.
PlayRounds = Callable[[SimulatedShapes, Collection[str], Sequence[World]], Iterator[Round]]


@contextmanager
def worker_pool(study: Study) -> Iterator[PlayRounds]:
    """Start the worker processes, and provide the function that plays rounds in them."""
    for limit in ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"):
        os.environ.setdefault(limit, str(2**30))  # glibc then keeps memory for the next round.
    # A forked worker would inherit any test modules that this process has imported.
    spawn = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(min(cpu_count(), _MAX_WORKERS), spawn)

    def play(
        shapes: SimulatedShapes, claims: Collection[str], worlds: Sequence[World]
    ) -> Iterator[Round]:
        play_world = functools.partial(_play_round, study.path.resolve(), shapes, list(claims))
        return pool.map(play_world, worlds)

    try:
        yield play
    finally:
        pool.shutdown(cancel_futures=True)


@functools.cache
def _set_up_worker(root: Path) -> dict[str, Study]:
    """Prepare a worker process before its first round, and return the project's real studies."""
    os.chdir(root)
    os.environ.pop("PYTEST_ADDOPTS", None)
    sys.dont_write_bytecode = True
    sys.stderr = io.StringIO()  # A round's own progress would garble the rehearsal's.
    threadpool_limits(1)
    return discovery.load(root)


def _play_round(
    registration_path: Path, shapes: SimulatedShapes, claims: Collection[str], world: World
) -> Round:
    """Run the tests of some claims in one world, and make a trial of each overall verdict."""
    real_studies = _set_up_worker(registration_path.parent.parent)
    study = SimulatedStudy(real_studies[registration_path.stem], shapes, world)
    overall_cases = []
    for claim in claims:
        cases = plan.cases(study, claim, by_model=False)
        overall_cases += [case for case in cases if case.is_overall]
        if cases:
            # Simulate a model now, so that bad data is one short error, and not a crashed test.
            for model in cases[0].models(cases[0].cells[0]):
                model.fixture()

    names_read: dict[str, set[str]] = {claim: set() for claim in claims}

    def credit_names_to(claim: str) -> None:
        names_read[claim] |= study.names_read
        study.names_read.clear()

    with cherry_picking.watching() as pick_log:
        runs = rehearsing.run_cells(study, real_studies, claims, after_cell=credit_names_to)
    trials = {}
    for case in overall_cases:
        assert case.cohort
        key = VerdictKey(case.claim, case.cohort, case.part)
        trials[key] = make_trial(study, case, runs, pick_log, names_read[case.claim])
    return trials
