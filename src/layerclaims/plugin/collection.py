"""Collection: a claim's test becomes an item for each cell and each overall verdict."""

from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.plugin import settings
from layerclaims.plugin.context import Context
from layerclaims.plugin.evaluation import ARGUMENTS
from layerclaims.plugin.outcomes import REPORT, case_of
from layerclaims.registration.claims import ClaimSpec
from layerclaims.report.exhibits import Exhibit
from layerclaims.report.run import Report
from layerclaims.study import Study
from layerclaims.verdicts import gate, plan
from layerclaims.verdicts.gate import Cause, Problem
from layerclaims.verdicts.modes import Mode

_NOTHING = "no-cells"  # stands in for an empty parametrization, which pytest would skip


class ExhibitItem(pytest.Item):
    def __init__(self, *, study: Study, exhibit: Exhibit, **options: Any) -> None:
        super().__init__(**options)
        self.study, self.exhibit = study, exhibit
        self.stash[REPORT] = Report()

    def runtest(self) -> None:
        self.stash[REPORT].drawn = self.exhibit.drawn(self.study)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class GateItem(pytest.Item):
    """Fails on a broken lock, a claim with no test, and a record that outlived its claim."""

    def __init__(self, *, context: Context, tested: set[tuple[str, str]], **options: Any) -> None:
        super().__init__(**options)
        self.context, self.tested = context, tested
        self.stash[REPORT] = Report()

    def runtest(self) -> None:
        context = self.context
        found = gate.faults(context.root, context.studies, context.records, self.tested)
        faults = [context.scrub(fault) for fault in found]
        self.stash[REPORT].problems = [Problem(kind=Cause.BROKEN, text=fault) for fault in faults]
        if faults:
            pytest.fail("\n".join(faults), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _check_arguments(claim: str, spec: ClaimSpec, arguments: Sequence[str]) -> None:
    """Refuse a test that would give one number for cells that ought to differ."""
    layered = spec.layers is not None or any(f.layer is not None for f in spec.figures)
    if "layer" in arguments and not layered and not spec.figures:
        raise LayerclaimsError(f'the test takes `layer`, so give {claim} layers = "all".')
    if layered and "layer" not in arguments:
        raise LayerclaimsError(f"{claim} has layers, so the test must take and use `layer`.")
    if isinstance(spec.parts, tuple) and spec.parts[1:] and "part" not in arguments:
        raise LayerclaimsError(f"{claim} has parts, so the test must take and use `part`.")


class Collection:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.tests: dict[tuple[str, str], str] = {}

    def _study(self, module: Path, claims: Sequence[str], named: str | None = None) -> Study:
        """The study that is named, else the module's namesake, else the one with these claims."""
        studies = self.context.studies
        if named and named not in studies:
            raise LayerclaimsError(f"{unknown('study', named, studies)}.")
        found = [s for s in studies.values() if s.name == named] or [
            s for s in studies.values() if module.stem == f"test_{s.name.replace('-', '_')}"
        ]
        found = found or [s for s in studies.values() if set(claims) <= set(s.registration.claims)]
        if len(found) == 1 or len(studies) == 1:
            return (found or list(studies.values()))[0]
        modules = ", ".join(f"test_{name}.py".replace("-", "_") for name in studies)
        raise LayerclaimsError(
            f"{len(found)} studies register {', '.join(claims)}. Check the id, or name the module "
            "after its study: "
            f"{modules}."
        )

    def _cases(self, metafunc: pytest.Metafunc, marker: pytest.Mark) -> list[plan.Case]:
        study = self._study(metafunc.definition.path, marker.args, marker.kwargs.get("study"))
        if not marker.args or "claim" not in metafunc.fixturenames:
            raise LayerclaimsError("give the marker a claim's id, and the test a `claim` argument.")
        if any(metafunc.definition.iter_markers("parametrize")):
            raise LayerclaimsError(
                "a claim is parametrized by its registration. List `parts` there."
            )
        found = []
        for claim in marker.args:
            if (spec := study.registration.claims.get(claim)) is None:
                raise LayerclaimsError(f"{unknown('claim', claim, study.registration.claims)}.")
            nodeid = metafunc.definition.nodeid
            if (other := self.tests.setdefault((study.name, claim), nodeid)) != nodeid:
                raise LayerclaimsError(f"{other} already tests {claim}. Keep one test for it.")
            _check_arguments(claim, spec, metafunc.fixturenames)
            settings.check(study, claim, metafunc.function)
            found += plan.cases(study, claim, by_model=self.context.by_model)
        return found

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        try:
            markers = list(metafunc.definition.iter_markers("claim"))
            cases = [case for marker in markers for case in self._cases(metafunc, marker)]
        except LayerclaimsError as error:
            raise pytest.Collector.CollectError(f"{metafunc.definition.nodeid}: {error}") from None
        if markers:
            # The other arguments are filled in for each cell when the item runs.
            names = [name for name in ARGUMENTS if name in metafunc.fixturenames]
            blanks = [None] * (len(names) - 1)
            rows = [pytest.param(case, *blanks, id=repr(case)) for case in cases]
            metafunc.parametrize(names, rows or [pytest.param(None, *blanks, id=_NOTHING)])

    def pytest_pycollect_makeitem(
        self, collector: pytest.Module | pytest.Class, name: str, obj: object
    ) -> list[pytest.Item] | None:
        listed = obj if name == "EXHIBITS" and isinstance(obj, list | tuple) else [obj]
        items: list[pytest.Item] = []
        for exhibit in (each for each in listed if isinstance(each, Exhibit)):
            try:
                study = self._study(collector.path, exhibit.claims)
                for claim in set(exhibit.claims) - set(study.registration.claims):
                    raise LayerclaimsError(f"{unknown('claim', claim, study.registration.claims)}.")
            except LayerclaimsError as error:
                raise pytest.Collector.CollectError(f"{exhibit.name}: {error}") from None
            if study.selected:
                label = f"exhibit[{exhibit.name}]"
                items.append(
                    ExhibitItem.from_parent(collector, name=label, study=study, exhibit=exhibit)
                )
        return items or None

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        items[:] = [item for item in items if not item.name.endswith(f"[{_NOTHING}]")]
        yield
        if self.context.mode is Mode.GATE:
            tested = {(case.study.name, case.claim) for item in items if (case := case_of(item))}
            name = "preregistration::gate"
            items.append(
                GateItem.from_parent(
                    session, name="gate", nodeid=name, context=self.context, tested=tested
                )
            )
