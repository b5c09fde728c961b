"""The pytest items that are not a user's test function, and what any item carries."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from layerclaims.claims.exhibits import Exhibit
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts import gate
from layerclaims.claims.verdicts.gate import Cause, Problem
from layerclaims.claims.verdicts.plan import Case, Place
from layerclaims.pytest_plugin.context import Context
from layerclaims.report import exhibits
from layerclaims.report.run import Report

CASE = pytest.StashKey[Case]()  # of a cell or an overall verdict
REPORT = pytest.StashKey[Report]()
Twins = Callable[[], dict[tuple[str, Place], pytest.Item]]


def case_of(item: pytest.Item) -> Case | None:
    return item.stash.get(CASE, None)


class _Item(pytest.Item):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.stash[REPORT] = Report()

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class OverallItem(_Item):
    """A claim's verdict for a cohort. `twins` gives a spare item for each cell of its test."""

    def __init__(self, *, case: Case, twins: Twins, **options: Any) -> None:
        super().__init__(**options)
        self.twins, self.stash[CASE] = twins, case
        self.conclude: Callable[[], None]  # given once its cells are known

    def runtest(self) -> None:
        __tracebackhide__ = True
        self.conclude()


class ExhibitItem(_Item):
    def __init__(self, *, study: Study, exhibit: Exhibit, **options: Any) -> None:
        super().__init__(**options)
        self.study, self.exhibit = study, exhibit

    def runtest(self) -> None:
        self.stash[REPORT].drawn = exhibits.draw(self.exhibit, self.study)


class GateItem(_Item):
    """Fails on a broken lock, a claim with no test, and a record that outlived its claim."""

    def __init__(self, *, context: Context, tested: gate.Tested, **options: Any) -> None:
        super().__init__(**options)
        self.context, self.tested = context, tested

    def runtest(self) -> None:
        context = self.context
        found = gate.faults(context.root, context.studies, context.records, self.tested)
        faults = [context.relative(fault) for fault in found]
        self.stash[REPORT].problems = [Problem(kind=Cause.BROKEN, text=fault) for fault in faults]
        if faults:
            pytest.fail("\n".join(faults), pytrace=False)
