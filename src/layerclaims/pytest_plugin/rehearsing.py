"""Running a study's own tests on other evidence, with no report, record or output."""

import io
import itertools
import os
import traceback
from collections.abc import Callable, Mapping
from collections.abc import Collection as Some
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

from layerclaims.claims.study import Study
from layerclaims.claims.verdicts.modes import Mode
from layerclaims.claims.verdicts.plan import Case, Place
from layerclaims.claims.verdicts.record import Record
from layerclaims.claims.verdicts.weighing import Outcome
from layerclaims.errors import LayerclaimsError
from layerclaims.pytest_plugin.collection import Collection
from layerclaims.pytest_plugin.context import Context
from layerclaims.pytest_plugin.items import case_of
from layerclaims.pytest_plugin.outcomes import Outcomes, Refused
from layerclaims.pytest_plugin.running import Running, run_unreported

# Whatever would write a file; and the last, which takes long to collect garbage.
_OFF = ("layerclaims", "cacheprovider", "html", "metadata", "unraisableexception")
_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Crash:
    """An error that a test raised, as opposed to a verdict."""

    location: str  # the file and the line, as in "tests/claims/test_nouns.py:12"
    error: str  # its type and its message

    def __str__(self) -> str:
        return f"{self.location}: {self.error}"


Results = dict[tuple[str, Place], Outcome | Crash]  # by a claim and the place of a cell


def _location(error: BaseException, root: Path) -> tuple[Path, int | None] | None:
    """Find the last line of the project's own code that an error passed through."""
    if isinstance(error, SyntaxError) and error.filename:
        return Path(error.filename), error.lineno
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        is_library = "site-packages" in path.parts or path.is_relative_to(_PACKAGE)
        if path.is_relative_to(root) and not is_library:
            return path, frame.lineno
    return None


def _crash(error: BaseException, node: pytest.Item | pytest.Collector, root: Path) -> Crash:
    """Describe the error that ended a test, or the collection of a file."""
    if isinstance(error, Refused | pytest.Collector.CollectError):
        error = error.__cause__ or error.__context__ or error  # which pytest or we had wrapped
    if isinstance(error, pytest.FixtureLookupError):
        message = f"There is no fixture named {error.argname!r}"
    elif isinstance(error, LayerclaimsError | pytest.Collector.CollectError):
        message = str(error).replace(f"{root}{os.sep}", "")
    else:
        message = f"{type(error).__name__}: {error}".removesuffix(": ")
    line_from_zero = node.location[1] if isinstance(node, pytest.Item) else None
    first_line = None if line_from_zero is None else line_from_zero + 1
    path, line = _location(error, root) or (node.path, first_line)
    location = os.path.relpath(path, root) + (f":{line}" if line else "")
    return Crash(location, message.strip().partition("\n")[0].removesuffix("."))


class _Stage:
    """A pytest plugin that runs the cells of some claims, and keeps what each one gave."""

    def __init__(
        self, study: Study, claims: Some[str], running: Running, after_cell: Callable[[str], None]
    ) -> None:
        self.after_cell = after_cell
        self.study, self.claims, self.running = study, claims, running
        self.results: Results = {}
        self.collection_errors: list[Crash] = []

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "claim: a test of a registered claim")

    def pytest_exception_interact(
        self, node: pytest.Item | pytest.Collector, call: pytest.CallInfo[object]
    ) -> None:
        if call.when == "collect" and call.excinfo:
            self.collection_errors.append(_crash(call.excinfo.value, node, self.study.root))

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        cells = []
        for item in session.items:
            case = case_of(item)
            if case and not case.cohort and case.study is self.study and case.claim in self.claims:
                cells.append((item, case))
        following = [item for item, _ in cells[1:]]
        for (item, case), next_item in itertools.zip_longest(cells, following):
            error = run_unreported(item, next_item)
            self.results[case.claim, case.spots[0].place] = self._outcome(item, case, error)
            self.after_cell(case.claim)
        return True

    def _outcome(
        self, item: pytest.Item, case: Case, error: BaseException | None
    ) -> Outcome | Crash:
        if error and not isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
            return _crash(error, item, self.study.root)
        outcome = self.running.known.get((self.study.name, case.claim, case.spots[0].place))
        if outcome is None or isinstance(outcome, BaseException):
            return f"Its test was skipped ({error})."
        return outcome


def outcomes(
    study: Study, real: Mapping[str, Study], claims: Some[str], after_cell: Callable[[str], None]
) -> Results:
    """Run the test of each cell of some claims, and return what each one gave.

    `study` stands in for its namesake among the `real` ones. `after_cell` is called with the
    claim's id each time that one of its tests has run.
    """
    studies, files = {**real, study.name: study}, real[study.name].test_files()
    records = {name: Record(each.record_path) for name, each in studies.items()}
    context = Context(study.root, Mode.RECORD, studies, records, by_model=False)
    judged = Outcomes(context)
    running = Running(judged)
    stage = _Stage(study, claims, running, after_cell)
    options = [
        "--override-ini=addopts=",
        "--capture=sys",
        "--tb=no",
        *(f"-pno:{name}" for name in _OFF),
    ]
    with redirect_stdout(io.StringIO()), redirect_stderr(errors := io.StringIO()):
        plugins = [Collection(context), judged, running, stage]
        code = pytest.main([*options, *map(str, files)], plugins)
    if stage.collection_errors:
        raise LayerclaimsError(
            f"{stage.collection_errors[0]}. The tests of {study.name} cannot be collected, so "
            "nothing was rehearsed. Mend that, and run the command again."
        )
    if code in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR):
        raise LayerclaimsError(
            f"{study.path}: pytest could not start, so nothing was rehearsed. Mend the following, "
            f"and run the command again.\n{errors.getvalue().strip()}"
        )
    return stage.results
