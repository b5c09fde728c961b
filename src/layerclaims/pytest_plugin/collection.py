"""Collection: a claim's test becomes an item for each cell and each overall verdict."""

import functools
import unittest
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from layerclaims.claims.exhibits import Exhibit
from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.claims.registration.code import namesake
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts import plan
from layerclaims.claims.verdicts.modes import Mode
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.pytest_plugin import nearest_project
from layerclaims.pytest_plugin.claim import ARGUMENTS, Claim, arguments
from layerclaims.pytest_plugin.context import Context
from layerclaims.pytest_plugin.items import CASE, ExhibitItem, GateItem, OverallItem, case_of

_NOTHING = "no-cells"  # stands in for an empty parametrization, which pytest would skip


def _check_arguments(claim: str, spec: ClaimSpec, taken: Sequence[str]) -> None:
    """Refuse a test that would give one number for cells that ought to differ."""
    layered = spec.layers is not None or any(f.layer is not None for f in spec.figures)
    if "layer" in taken and not layered and not spec.figures:
        raise LayerclaimsError(f'the test takes `layer`, so give {claim} layers = "all".')
    if layered and "layer" not in taken:
        raise LayerclaimsError(f"{claim} has layers, so the test must take and use `layer`.")
    if isinstance(spec.parts, tuple) and spec.parts[1:] and "part" not in taken:
        raise LayerclaimsError(f"{claim} has parts, so the test must take and use `part`.")


def _check_scopes(metafunc: pytest.Metafunc) -> None:
    """Refuse a fixture that outlives the cell whose argument it requests."""
    # pytest has no public list of these. Without it, pytest reports the same at set-up.
    for name, (*_, fixture) in getattr(metafunc, "_arg2fixturedefs", {}).items():
        requested = sorted(set(fixture.argnames) & set(ARGUMENTS))
        if requested and fixture.scope != "function" and name not in ARGUMENTS:
            raise LayerclaimsError(
                f"the fixture {name} has the scope {fixture.scope!r}, but `{requested[0]}` changes "
                "with each cell. Remove the scope, and share the work with @layerclaims.memoise."
            )


def _check_class(name: str, obj: object) -> None:
    if isinstance(obj, type) and issubclass(obj, unittest.TestCase):
        marks = (m for each in (obj, *vars(obj).values()) for m in getattr(each, "pytestmark", ()))
        if any(mark.name == "claim" for mark in marks):
            raise pytest.Collector.CollectError(
                f"{name}: pytest cannot give a TestCase its cells. Use a plain class or function."
            )


class Collection:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.tests: dict[tuple[str, str], str] = {}
        self.cells: dict[Claim, plan.Case] = {}

    def _study(self, module: Path, claims: Sequence[str], named: str | None = None) -> Study:
        """The study that is named, else the module's namesake, else the one with these claims."""
        studies = self.context.studies
        if named and named not in studies:
            raise LayerclaimsError(f"{unknown('study', named, studies)}.")
        found = [s for s in studies.values() if s.name == named] or [
            s for s in studies.values() if module.stem == namesake(s.name)
        ]
        found = found or [
            s for s in studies.values() if set(claims) <= s.registration.claims.keys()
        ]
        if len(found) == 1 or len(studies) == 1:
            return (found or list(studies.values()))[0]
        modules = ", ".join(f"{namesake(name)}.py" for name in studies)
        raise LayerclaimsError(
            f"{len(found)} studies register {', '.join(claims)}. Check the id, or name the module "
            "after its study: "
            f"{modules}."
        )

    def _cases(self, metafunc: pytest.Metafunc, marker: pytest.Mark) -> list[plan.Case]:
        home = nearest_project(metafunc.definition.path.parent)
        if home and not home.samefile(self.context.root):
            raise LayerclaimsError(
                f"it belongs to the project in {home}, and this run is of {self.context.root}. "
                "Run pytest once in each, and pass --ignore for a project inside another."
            )
        study = self._study(metafunc.definition.path, marker.args, marker.kwargs.get("study"))
        if not marker.args or "claim" not in metafunc.fixturenames:
            raise LayerclaimsError("give the marker a claim's id, and the test a `claim` argument.")
        if any(metafunc.definition.iter_markers("parametrize")):
            raise LayerclaimsError(
                "a claim is parametrized by its registration. List `parts` there."
            )
        _check_scopes(metafunc)
        found = []
        for claim in marker.args:
            if (spec := study.registration.claims.get(claim)) is None:
                raise LayerclaimsError(f"{unknown('claim', claim, study.registration.claims)}.")
            nodeid = metafunc.definition.nodeid
            if (other := self.tests.setdefault((study.name, claim), nodeid)) != nodeid:
                raise LayerclaimsError(f"{other} already tests {claim}. Keep one test for it.")
            _check_arguments(claim, spec, metafunc.fixturenames)
            found += plan.cases(study, claim, by_model=self.context.by_model)
        return [case for case in found if not case.cohort]

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        try:
            markers = list(metafunc.definition.iter_markers("claim"))
            cases = [case for marker in markers for case in self._cases(metafunc, marker)]
        except LayerclaimsError as error:
            raise pytest.Collector.CollectError(f"{metafunc.definition.nodeid}: {error}") from None
        if markers:
            names, rows = [name for name in ARGUMENTS if name in metafunc.fixturenames], []
            for case in cases:
                given = arguments(case)
                self.cells[given["claim"]] = case
                rows.append(pytest.param(*(given[name] for name in names), id=repr(case)))
            metafunc.parametrize(names, rows or [pytest.param(*[None] * len(names), id=_NOTHING)])

    def _own(self, made: list[Any]) -> list[pytest.Item]:
        """Give each of a test's items its cell, refusing a test that has several for one."""
        functions = [item for item in made if item.callspec.params["claim"]]
        for item in functions:
            if (case := self.cells.pop(item.callspec.params["claim"], None)) is None:
                others = ", ".join(sorted(item.callspec.params.keys() - set(ARGUMENTS)))
                raise pytest.Collector.CollectError(
                    f"{item.nodeid.partition('[')[0]}: {others} has several values, but a claim is "
                    "parametrized by its registration. List them there as `parts`, and let the "
                    "fixture request `part`."
                )
            item.stash[CASE] = case
        return functions

    def _overalls(
        self, collector: pytest.Module | pytest.Class, name: str, obj: object, cells: list[Any]
    ) -> Iterator[OverallItem]:
        @functools.cache
        def twins() -> dict[tuple[str, plan.Place], pytest.Item]:
            again = collector.ihook.pytest_pycollect_makeitem(
                collector=collector, name=name, obj=obj
            )
            spare = (
                (item.stash[CASE], item) for item in again if isinstance(item, pytest.Function)
            )
            return {(case.claim, case.spots[0].place): item for case, item in spare}

        for study, claim in dict.fromkeys(
            (c.stash[CASE].study, c.stash[CASE].claim) for c in cells
        ):
            for case in plan.cases(study, claim, by_model=self.context.by_model):
                if case.cohort:
                    label = f"{name}[{repr(case).encode('unicode_escape').decode()}]"
                    item = OverallItem.from_parent(collector, name=label, case=case, twins=twins)
                    item.own_markers += cells[0].own_markers
                    yield item

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Module | pytest.Class, name: str, obj: object
    ) -> Generator[None, Any, Any]:
        _check_class(name, obj)
        made = yield
        first = made[0] if isinstance(made, list) and made else None
        if isinstance(first, pytest.Function) and first.get_closest_marker("claim"):
            cells = self._own(made)
            return [*cells, *self._overalls(collector, name, obj, cells)]
        return self._exhibits(collector, name, obj) or made

    def _exhibits(self, collector: pytest.Collector, name: str, obj: object) -> list[pytest.Item]:
        listed = obj if name == "EXHIBITS" and isinstance(obj, list | tuple) else [obj]
        items: list[pytest.Item] = []
        for exhibit in (each for each in listed if isinstance(each, Exhibit)):
            try:
                study = self._study(collector.path, exhibit.claims)
                for claim in (c for c in exhibit.claims if c not in study.registration.claims):
                    raise LayerclaimsError(f"{unknown('claim', claim, study.registration.claims)}.")
            except LayerclaimsError as error:
                raise pytest.Collector.CollectError(f"{exhibit.name}: {error}") from None
            if study.selected:
                label = f"exhibit[{exhibit.name}]"
                items.append(
                    ExhibitItem.from_parent(collector, name=label, study=study, exhibit=exhibit)
                )
        return items

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        yield
        if self.context.mode is Mode.GATE:
            tested = {(c.study.name, c.claim): item.path for item in items if (c := case_of(item))}
            names = {"name": "gate", "nodeid": "preregistration::gate"}
            gate = GateItem.from_parent(session, **names, context=self.context, tested=tested)
            items.append(gate)
