"""One round of a rehearsal, and the processes that play many."""

import functools
import io
import itertools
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
from layerclaims.rehearsal import picks
from layerclaims.rehearsal.trials import Trial, summarise
from layerclaims.rehearsal.worlds import Shape, Staged, World

_MOST_WORKERS = 8


class Key(NamedTuple):
    """Names one overall verdict of a study."""

    claim: str
    cohort: str
    part: str


Round = dict[Key, Trial]
Shapes = dict[str, Shape]  # by the model's id


@functools.cache
def _studies(root: Path) -> dict[str, Study]:
    """Once in each worker, which is the rehearsal's own to change."""
    os.chdir(root)
    os.environ.pop("PYTEST_ADDOPTS", None)
    sys.dont_write_bytecode = True
    sys.stderr = io.StringIO()  # a round's own progress would garble the rehearsal's
    threadpool_limits(1)
    return discovery.load(root)


def _play(path: Path, shapes: Shapes, claims: Collection[str], world: World) -> Round:
    """Run the tests of some claims in one world, and summarise each overall verdict."""
    real_studies = _studies(path.parent.parent)
    study = Staged(real_studies[path.stem], shapes, world)
    cases = {claim: plan.cases(study, claim, by_model=False) for claim in claims}
    for first, *_ in filter(None, cases.values()):
        for model in first.models(first.spots[0]):
            model.fixture()  # so that bad data is one short error, and not each test's
    names_read: dict[str, set[str]] = {claim: set() for claim in claims}

    def note_names(claim: str) -> None:
        names_read[claim] |= study.names_read
        study.names_read.clear()

    with picks.watching() as log:
        results = rehearsing.outcomes(study, real_studies, claims, note_names)
    trials = {}
    for case in itertools.chain(*cases.values()):
        if case.cohort:
            key = Key(case.claim, case.cohort, case.part)
            trials[key] = summarise(study, case, results, log, names_read[case.claim])
    return trials


Play = Callable[[Shapes, Collection[str], Sequence[World]], Iterator[Round]]


@contextmanager
def players(study: Study) -> Iterator[Play]:
    """Start the workers, and give a function that yields a round for each of some worlds."""
    spawn = multiprocessing.get_context("spawn")  # a fork would have this process's test modules
    for limit in ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"):
        os.environ.setdefault(limit, str(2**30))  # glibc then keeps memory for the next round
    pool = ProcessPoolExecutor(min(cpu_count(), _MOST_WORKERS), spawn)

    def play(shapes: Shapes, claims: Collection[str], worlds: Sequence[World]) -> Iterator[Round]:
        return pool.map(
            functools.partial(_play, study.path.resolve(), shapes, list(claims)), worlds
        )

    try:
        yield play
    finally:
        pool.shutdown(cancel_futures=True)
