"""Running a study's own tests on other evidence, with no report, record or output."""

import io
from collections.abc import Collection as Some
from collections.abc import Mapping
from contextlib import redirect_stderr, redirect_stdout

import pytest

from layerclaims.errors import LayerclaimsError
from layerclaims.plugin.collection import Collection
from layerclaims.plugin.context import Context
from layerclaims.plugin.items import case_of
from layerclaims.plugin.outcomes import Outcomes
from layerclaims.plugin.running import Running, run_unreported
from layerclaims.study import Study
from layerclaims.verdicts.modes import Mode
from layerclaims.verdicts.plan import Place
from layerclaims.verdicts.record import Record
from layerclaims.verdicts.weighing import Outcome

# Whatever would write a file; and the last, which takes long to collect garbage.
_OFF = ("layerclaims", "cacheprovider", "html", "metadata", "unraisableexception")
Results = dict[tuple[str, Place], Outcome]


class _Stage:
    def __init__(self, study: Study, claims: Some[str], running: Running) -> None:
        self.study, self.claims, self.running = study, claims, running
        self.results: Results = {}
        self.faults: list[str] = []

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "claim: a test of a registered claim")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.faults.append(f"{report.nodeid}: {report.longreprtext.strip().splitlines()[-1]}")

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        cells = [
            (item, case) for item in session.items if (case := case_of(item)) and not case.cohort
        ]
        cells = [(i, c) for i, c in cells if c.study is self.study and c.claim in self.claims]
        for place, (item, case) in enumerate(cells, 1):
            error = run_unreported(item, cells[place][0] if place < len(cells) else None)
            key = case.claim, case.spots[0].place
            said = f"Its test ended with {type(error).__name__}: {error}".partition("\n")[0]
            known = self.running.known.get((self.study.name, *key), said)
            self.results[key] = said if isinstance(known, BaseException) else known
        return True


def outcomes(study: Study, real: Mapping[str, Study], claims: Some[str]) -> Results:
    """Of each cell of these claims. `study` stands in for its namesake among the `real` ones."""
    studies, files = {**real, study.name: study}, real[study.name].test_files()
    records = {name: Record(each.record_path) for name, each in studies.items()}
    context = Context(study.root, Mode.RECORD, studies, records, by_model=False)
    stage = _Stage(study, claims, running := Running(judged := Outcomes(context)))
    options = ["--override-ini=addopts=", "--capture=sys", *(f"-pno:{name}" for name in _OFF)]
    with redirect_stdout(io.StringIO()), redirect_stderr(errors := io.StringIO()):
        plugins = [Collection(context), judged, running, stage]
        code = pytest.main([*options, *map(str, files)], plugins)
    if stage.faults or code in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR):
        cause = [*stage.faults, errors.getvalue().strip()][0]
        raise LayerclaimsError(f"{study.path}: its tests cannot be collected. Mend that: {cause}")
    return stage.results
