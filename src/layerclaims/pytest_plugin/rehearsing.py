"""Run a study's own tests on simulated evidence, with no report, record or output.

This is the part of `layerclaims.rehearsal` that needs pytest. It starts a pytest session inside the
present process, with only those of our plugins that collect and run cells.
"""

import io
import itertools
import os
import traceback
from collections.abc import Callable, Collection, Mapping
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

from layerclaims.claims.study import Study
from layerclaims.claims.verdicts.modes import Mode
from layerclaims.claims.verdicts.plan import CellAddress
from layerclaims.claims.verdicts.record import Record
from layerclaims.errors import LayerclaimsError
from layerclaims.pytest_plugin.collection import CollectionPlugin
from layerclaims.pytest_plugin.context import RunContext
from layerclaims.pytest_plugin.items import CASE, case_of
from layerclaims.pytest_plugin.outcomes import BadInput, OutcomesPlugin
from layerclaims.pytest_plugin.running import CellRun, RunningPlugin, run_unreported

_PYTEST_OPTIONS = [
    "--override-ini=addopts=",
    "--capture=sys",
    "--tb=no",
    # These plugins would write files.
    "-pno:layerclaims",
    "-pno:cacheprovider",
    "-pno:html",
    "-pno:metadata",
    # This one ends each session with a slow collection of garbage.
    "-pno:unraisableexception",
]
_OUR_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Crash:
    """An error that a test raised, as opposed to a verdict."""

    location: str  # the file and the line, as in "tests/claims/test_nouns.py:12"
    error: str  # its type and its message

    def __str__(self) -> str:
        return f"{self.location}: {self.error}"


CellRuns = dict[tuple[str, CellAddress], CellRun | Crash]  # by a claim's id and a cell's address


def run_cells(
    study: Study,
    real_studies: Mapping[str, Study],
    claims: Collection[str],
    after_cell: Callable[[str], None],
) -> CellRuns:
    """Run the test of each cell of some claims, and return what each one gave.

    Parameters
    ----------
    study : A study with simulated evidence. It takes the place of the real one with its name.
    real_studies : All the project's studies, by name, since one file may test several.
    claims : The ids of the claims to run.
    after_cell : It is called with the claim's id each time that the test of a cell has run.
    """
    studies = {**real_studies, study.name: study}
    empty_records = {name: Record(studies[name].record_path) for name in studies}
    # In this mode no verdict fails for being off the record. With no session, nothing is written.
    context = RunContext(study.root, Mode.RECORD, studies, empty_records, by_model=False)
    outcomes = OutcomesPlugin(context)
    running = RunningPlugin(outcomes)
    rehearsal = _RehearsalPlugin(study, claims, running, after_cell)

    test_files = [str(path) for path in real_studies[study.name].test_files()]
    plugins = [CollectionPlugin(context), outcomes, running, rehearsal]
    stderr = io.StringIO()
    with redirect_stdout(io.StringIO()), redirect_stderr(stderr):
        exit_code = pytest.main([*_PYTEST_OPTIONS, *test_files], plugins)

    if rehearsal.collection_errors:
        raise LayerclaimsError(
            f"{rehearsal.collection_errors[0]}. The tests of {study.name} cannot be collected, so "
            "nothing was rehearsed. Mend that, and run the command again."
        )
    if exit_code in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR):
        raise LayerclaimsError(
            f"{study.path}: pytest could not start, so nothing was rehearsed. Mend the following, "
            f"and run the command again.\n{stderr.getvalue().strip()}"
        )
    return rehearsal.runs


class _RehearsalPlugin:
    """Replace pytest's main loop with one that runs the cells of some claims, and nothing else."""

    def __init__(
        self,
        study: Study,
        claims: Collection[str],
        running: RunningPlugin,
        after_cell: Callable[[str], None],
    ) -> None:
        self._study = study
        self._claims = claims
        self._running = running
        self._after_cell = after_cell
        self.runs: CellRuns = {}
        self.collection_errors: list[Crash] = []

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "claim: a test of a registered claim")

    def pytest_exception_interact(
        self, node: pytest.Item | pytest.Collector, call: pytest.CallInfo[object]
    ) -> None:
        if call.when == "collect" and call.excinfo:
            crash = _describe_crash(call.excinfo.value, node, self._study.root)
            self.collection_errors.append(crash)

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = [item for item in session.items if self._is_rehearsed_cell(item)]
        for item, next_item in itertools.zip_longest(items, items[1:]):
            case = item.stash[CASE]
            self.runs[case.claim, case.cell.address] = self._run(item, next_item)
            self._after_cell(case.claim)
        return True

    def _is_rehearsed_cell(self, item: pytest.Item) -> bool:
        case = case_of(item)
        if case is None or case.is_overall:
            return False
        return case.study is self._study and case.claim in self._claims

    def _run(self, item: pytest.Item, next_item: pytest.Item | None) -> CellRun | Crash:
        """Run one cell's test, keeping the pytest fixtures that `next_item` also needs."""
        error = run_unreported(item, next_item)
        if error and not isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
            return _describe_crash(error, item, self._study.root)
        case = item.stash[CASE]
        run = self._running.run_of(case, case.cell)
        if isinstance(run, CellRun):
            return run
        return CellRun(case, skip_reason=f"Its test was skipped ({error}).")


def _describe_crash(
    error: BaseException, node: pytest.Item | pytest.Collector, root: Path
) -> Crash:
    """Describe the error that ended a test, or the collection of a file."""
    if isinstance(error, BadInput | pytest.Collector.CollectError):
        error = error.__cause__ or error.__context__ or error  # which we or pytest had wrapped
    if isinstance(error, pytest.FixtureLookupError):
        message = f"There is no fixture named {error.argname!r}"
    elif isinstance(error, LayerclaimsError | pytest.Collector.CollectError):
        message = str(error).replace(f"{root}{os.sep}", "")
    else:
        message = f"{type(error).__name__}: {error}".removesuffix(": ")
    first_line = message.strip().partition("\n")[0]

    path, line = _last_line_in_project(error, root) or _definition(node)
    location = os.path.relpath(path, root)
    if line:
        location += f":{line}"
    return Crash(location, first_line.removesuffix("."))


def _last_line_in_project(error: BaseException, root: Path) -> tuple[Path, int | None] | None:
    """Find the last line of the project's own code that an error passed through."""
    if isinstance(error, SyntaxError) and error.filename:
        return Path(error.filename), error.lineno
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        is_library = "site-packages" in path.parts or path.is_relative_to(_OUR_PACKAGE)
        if path.is_relative_to(root) and not is_library:
            return path, frame.lineno
    return None


def _definition(node: pytest.Item | pytest.Collector) -> tuple[Path, int | None]:
    """Return the file of a test or a module, and the first line of the test if that is known."""
    if isinstance(node, pytest.Item):
        _, line_from_zero, _ = node.location
        if line_from_zero is not None:
            return node.path, line_from_zero + 1
    return node.path, None
