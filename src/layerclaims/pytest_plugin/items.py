"""The kinds of pytest item that the plugin adds, and the data that it keeps on an item.

A cell needs no class here, because it is an ordinary `pytest.Function` with a Case in its stash.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from layerclaims.claims.exhibits import Exhibit
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts import gate
from layerclaims.claims.verdicts.gate import Cause, Problem
from layerclaims.claims.verdicts.plan import Case, CellAddress
from layerclaims.pytest_plugin.context import RunContext
from layerclaims.report import exhibits
from layerclaims.report.run import ItemReport

CASE = pytest.StashKey[Case]()  # the cell or the overall verdict that an item is about
REPORT = pytest.StashKey[ItemReport]()  # what an item will send to the session

# Given an overall verdict and a cell's address, this returns an unreported copy of the cell's item.
SpareItems = Callable[[Case, CellAddress], pytest.Item]


def case_of(item: pytest.Item) -> Case | None:
    """Return what an item is about, or None if it is neither a cell nor an overall verdict."""
    return item.stash.get(CASE, None)


class _ItemWithoutFunction(pytest.Item):
    """An item that the plugin runs itself, so that it has no test function or line of source."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.stash[REPORT] = ItemReport()

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class OverallItem(_ItemWithoutFunction):
    """A claim's verdict for one cohort.

    It must weigh all its cells, even those that `-k` left out or that went to another xdist worker.
    So `RunningPlugin` first runs a copy of each such cell, which it gets from `spare_item`, and
    then sets `conclude` to the function that gives the verdict.
    """

    conclude: Callable[[], None]

    def __init__(self, *, case: Case, spare_item: SpareItems, **options: Any) -> None:
        super().__init__(**options)
        self.stash[CASE] = case
        self.spare_item = spare_item

    def runtest(self) -> None:
        __tracebackhide__ = True
        self.conclude()


class ExhibitItem(_ItemWithoutFunction):
    """The drawing of one figure or table that a study adds to the report."""

    def __init__(self, *, study: Study, exhibit: Exhibit, **options: Any) -> None:
        super().__init__(**options)
        self._study = study
        self._exhibit = exhibit

    def runtest(self) -> None:
        self.stash[REPORT].exhibit = exhibits.draw(self._exhibit, self._study)


class GateItem(_ItemWithoutFunction):
    """The last item of `--claims-gate`, which checks the project's locks, tests and records."""

    def __init__(
        self, *, context: RunContext, test_files: gate.ClaimTestFiles, **options: Any
    ) -> None:
        super().__init__(**options)
        self._context = context
        self._test_files = test_files

    def runtest(self) -> None:
        context = self._context
        faults = gate.project_faults(
            context.root, context.studies, context.records, self._test_files
        )
        messages = [context.shorten_paths(fault) for fault in faults]
        self.stash[REPORT].problems = [Problem(kind=Cause.BROKEN, text=text) for text in messages]
        if messages:
            pytest.fail("\n".join(messages), pytrace=False)
