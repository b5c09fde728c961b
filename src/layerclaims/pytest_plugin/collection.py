"""Turn the test of a claim into one pytest item for each cell, and one for each overall verdict.

A cell is one combination of a claim's models, layers and parts. An overall verdict combines the
cells of a cohort, which is a registered group of models. A `Case` describes either of the two. The
arguments that a cell's test receives are defined in the module `claim`.

A claim's *parts* are its several ways to be measured, each of which has its own cells. An *exhibit*
is a figure or a table that a study adds to its results document. It too becomes an item.

pytest calls `pytest_generate_tests` from inside `pytest_pycollect_makeitem`. The inner hook checks
the test and parametrizes it by the registration's cells. The outer hook then receives the items,
attaches each one's Case, and adds the overall items after them.
"""

import functools
import inspect
import unittest
from collections.abc import Collection, Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from layerclaims.claims.exhibits import Exhibit
from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.claims.registration.code import name_of_test_module
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts import plan
from layerclaims.claims.verdicts.modes import Mode
from layerclaims.claims.verdicts.plan import Case, CellAddress
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.pytest_plugin import nearest_project
from layerclaims.pytest_plugin.claim import CELL_ARGUMENTS, cell_arguments
from layerclaims.pytest_plugin.context import RunContext
from layerclaims.pytest_plugin.items import (
    CASE,
    ExhibitItem,
    GateItem,
    OverallItem,
    SpareItems,
    case_of,
)

PythonCollector = pytest.Module | pytest.Class


class CollectionPlugin:
    """Collect the tests of claims, the exhibits, and the gate's own item."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        # The node id of each claim's test, by the study's name and the claim's id.
        self._test_of_claim: dict[tuple[str, str], str] = {}
        # The cells that are parametrized but have no item yet, by their `claim` argument.
        self._pending_cells: dict[object, Case] = {}

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        """Parametrize a claim's test by its cells."""
        markers = list(metafunc.definition.iter_markers("claim"))
        if not markers:
            return
        cases = []
        try:
            for marker in markers:
                cases += self._cells_of_marker(metafunc, marker)
        except LayerclaimsError as error:
            raise pytest.Collector.CollectError(f"{metafunc.definition.nodeid}: {error}") from None

        names = [name for name in CELL_ARGUMENTS if name in metafunc.fixturenames]
        parameter_sets = []
        for case in cases:
            arguments = cell_arguments(case)
            self._pending_cells[arguments["claim"]] = case
            values = [arguments[name] for name in names]
            parameter_sets.append(pytest.param(*values, id=repr(case)))
        if not parameter_sets:
            # pytest would report an empty list as a skip. `_attach_cases` drops this stand-in.
            placeholders = [None for _ in names]
            parameter_sets.append(pytest.param(*placeholders, id="no-cells"))
        metafunc.parametrize(names, parameter_sets)

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(
        self, collector: PythonCollector, name: str, obj: object
    ) -> Generator[None, Any, Any]:
        """Add the overall items to those of a claim's test, and collect exhibits."""
        _refuse_unittest_class(name, obj)
        collected = yield
        if not _is_test_of_claim(collected):
            return self._exhibit_items(collector, name, obj) or collected
        cell_items = self._attach_cases(collected)
        return [*cell_items, *self._overall_items(collector, name, obj, cell_items)]

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        """With `--claims-gate`, the strict run for CI, add a last item that checks the project.

        That item is told which file tests each claim. It fails if a claim has no test, or if the
        study's lock leaves out that file. So it is added after other plugins have dropped tests.
        """
        yield
        if self._context.mode is not Mode.GATE:
            return
        test_files: dict[str, dict[str, Path]] = {}
        for item in items:
            case = case_of(item)
            if case:
                test_files.setdefault(case.study.name, {})[case.claim] = item.path
        gate_item = GateItem.from_parent(
            session,
            name="gate",
            nodeid="preregistration::gate",
            context=self._context,
            test_files=test_files,
        )
        items.append(gate_item)

    def _cells_of_marker(self, metafunc: pytest.Metafunc, marker: pytest.Mark) -> list[Case]:
        """Check a test against the claims that one of its markers names, and list their cells."""
        test = metafunc.definition
        project = nearest_project(test.path.parent)
        if project and not project.samefile(self._context.root):
            raise LayerclaimsError(
                f"this test belongs to the project in {project}, but the run is of the project in "
                f"{self._context.root}. Run pytest once in each, and pass --ignore for a project "
                "that lies inside another."
            )
        _check_declaration(metafunc, marker)
        study = self._find_study(test.path, marker.args, marker.kwargs.get("study"))
        _check_fixture_scopes(metafunc)

        cells = []
        for claim in marker.args:
            _check_claim_exists(study, claim)
            first_test = self._test_of_claim.setdefault((study.name, claim), test.nodeid)
            if first_test != test.nodeid:
                raise LayerclaimsError(
                    f"{first_test} already tests {claim}. A claim has exactly one test, so remove "
                    "one of them, or register another claim for it."
                )
            _check_arguments(claim, study.registration.claims[claim], metafunc.fixturenames)
            cells += [case for case in self._cases(study, claim) if not case.is_overall]
        return cells

    def _cases(self, study: Study, claim: str) -> list[Case]:
        """List a claim's cells and overall verdicts.

        With `--model`, each selected model gets its own overall verdicts, and the cohorts get none.
        """
        return plan.cases(study, claim, by_model=self._context.by_model)

    def _find_study(self, module: Path, claims: Sequence[str], name: str | None = None) -> Study:
        """Find the study that a test or an exhibit belongs to.

        That is the study that its marker names, or else the project's only study, or else the one
        that its module is named after, or else the only one that registers all its claims.
        `claims` holds the ids of those claims, and `name` is the marker's `study=`, if it has one.
        """
        studies = self._context.studies
        if name:
            if name not in studies:
                raise LayerclaimsError(f"{unknown('study', name, studies)}.")
            return studies[name]
        if len(studies) == 1:
            return next(iter(studies.values()))
        candidates = [
            study for study in studies.values() if module.stem == name_of_test_module(study.name)
        ]
        if not candidates:
            for study in studies.values():
                if all(claim in study.registration.claims for claim in claims):
                    candidates.append(study)
        if len(candidates) == 1:
            return candidates[0]
        file_names = ", ".join(f"{name_of_test_module(study_name)}.py" for study_name in studies)
        if not claims:  # Only an exhibit may name none.
            raise LayerclaimsError(
                "it is not clear which study this belongs to, as it names no claim. Name one, or "
                f"name the file after its study: {file_names}."
            )
        raise LayerclaimsError(
            f"it is not clear which study this belongs to, as {len(candidates)} studies register "
            f"{', '.join(claims)}. Check the claim's id, or name the file after its study: "
            f"{file_names}."
        )

    def _attach_cases(self, functions: Sequence[pytest.Function]) -> list[pytest.Function]:
        """Give each item of a claim's test its Case, and refuse several items for one cell."""
        cell_items = []
        for item in functions:
            parameters = item.callspec.params
            if parameters["claim"] is None:  # the stand-in for a claim with no cells
                continue
            case = self._pending_cells.pop(parameters["claim"], None)
            if case is None:  # An earlier item took this cell, so a pytest fixture has `params`.
                test = item.nodeid.partition("[")[0]
                fixtures = ", ".join(sorted(parameters.keys() - set(CELL_ARGUMENTS)))
                raise pytest.Collector.CollectError(
                    f"{test}: {fixtures} has several values, but only the registration may "
                    "parametrize a claim's test. List the values there as the claim's `parts`, and "
                    "let the pytest fixture request `part`."
                )
            item.stash[CASE] = case
            cell_items.append(item)
        return cell_items

    def _overall_items(
        self,
        collector: PythonCollector,
        name: str,
        function: object,
        cell_items: Sequence[pytest.Item],
    ) -> list[OverallItem]:
        """Make an item for each overall verdict of the claims that one test function measures."""
        spare_item = _spare_items(collector, name, function)
        cells = [item.stash[CASE] for item in cell_items]
        overall_items = []
        for study, claim in dict.fromkeys((cell.study, cell.claim) for cell in cells):
            for case in self._cases(study, claim):
                if not case.is_overall:
                    continue
                test_id = repr(case).encode("unicode_escape").decode()  # as pytest does for cells
                item = OverallItem.from_parent(
                    collector, name=f"{name}[{test_id}]", case=case, spare_item=spare_item
                )
                item.own_markers += cell_items[0].own_markers  # so that -m and skips apply to it
                overall_items.append(item)
        return overall_items

    def _exhibit_items(
        self, collector: pytest.Collector, name: str, obj: object
    ) -> list[ExhibitItem]:
        """Make the items for a module's attribute, if it is an exhibit or the list `EXHIBITS`."""
        candidates = obj if name == "EXHIBITS" and isinstance(obj, list | tuple) else [obj]
        items = []
        for exhibit in candidates:
            if not isinstance(exhibit, Exhibit):
                continue
            try:
                study = self._find_study(collector.path, exhibit.claims)
                for claim in exhibit.claims:
                    _check_claim_exists(study, claim)
            except LayerclaimsError as error:
                raise pytest.Collector.CollectError(f"{exhibit.name}: {error}") from None
            if study.selected:  # With --model, a study may have no model to draw.
                item = ExhibitItem.from_parent(
                    collector, name=f"exhibit[{exhibit.name}]", study=study, exhibit=exhibit
                )
                items.append(item)
        return items


def _is_test_of_claim(collected: object) -> bool:
    """Tell whether what pytest collected from one object is the items of a claim's test."""
    if not isinstance(collected, list) or not collected:
        return False
    first = collected[0]
    return isinstance(first, pytest.Function) and first.get_closest_marker("claim") is not None


def _spare_items(collector: PythonCollector, name: str, function: object) -> SpareItems:
    """Return a function that gives a spare item for any cell of one test.

    A spare is a copy of a cell's item. An overall item runs one, without reporting it, for each
    cell that `-k` left out or that went to another xdist worker. The cell's own item is left for
    pytest to run and report. The spares come from collecting the test a second time, which happens
    only if one is needed.
    """

    @functools.cache
    def collect_again() -> dict[tuple[str, str, CellAddress], pytest.Item]:
        """Return new items, by the study's name, the claim's id and the cell's address."""
        items = collector.ihook.pytest_pycollect_makeitem(
            collector=collector, name=name, obj=function
        )
        spares: dict[tuple[str, str, CellAddress], pytest.Item] = {}
        for item in items:
            case = item.stash[CASE]
            if not case.is_overall:
                spares[case.study.name, case.claim, case.cell.address] = item
        return spares

    def spare_item(overall: Case, address: CellAddress) -> pytest.Item:
        return collect_again()[overall.study.name, overall.claim, address]

    return spare_item


def _check_claim_exists(study: Study, claim: str) -> None:
    if claim not in study.registration.claims:
        raise LayerclaimsError(f"{unknown('claim', claim, study.registration.claims)}.")


def _check_declaration(metafunc: pytest.Metafunc, marker: pytest.Mark) -> None:
    """Refuse a test that names no claim, cannot check one, or is parametrized by hand."""
    if not marker.args or "claim" not in metafunc.fixturenames:
        raise LayerclaimsError(
            "the marker needs a claim's id, and the test needs a `claim` argument. Write "
            '`@pytest.mark.claim("ID")` above `def test_name(claim, model):`.'
        )
    if metafunc.definition.get_closest_marker("parametrize"):
        raise LayerclaimsError(
            "only the registration may parametrize a claim's test. Remove the `parametrize` "
            "marker, list its values as the claim's `parts`, and give the test a `part` argument."
        )


def _check_arguments(claim: str, spec: ClaimSpec, argument_names: Collection[str]) -> None:
    """Refuse a test whose `layer` and `part` arguments do not match the claim's registration.

    A test that lacked one would give the same number for cells that ought to differ. `spec` is the
    claim's table in the registration, and `argument_names` holds all that the test or its pytest
    fixtures request.
    """
    # These figures are published numbers that the claim should reproduce. Each may name a layer.
    figures_have_layers = any(figure.layer is not None for figure in spec.figures)
    if "layer" in argument_names and spec.layers is None and not spec.figures:
        raise LayerclaimsError(
            f"the test takes `layer`, but the claim {claim} has no layers. Add "
            'layers = "all" to its registration, or remove the argument.'
        )
    if "layer" not in argument_names and (spec.layers is not None or figures_have_layers):
        raise LayerclaimsError(
            f"the claim {claim} is registered with layers, so its test must take and use `layer`."
        )
    # Parts that are given as a table reach the test through `claim.settings` instead.
    has_list_of_parts = isinstance(spec.parts, tuple) and len(spec.parts) > 1
    if "part" not in argument_names and has_list_of_parts:
        raise LayerclaimsError(
            f"the claim {claim} is registered with parts, so its test must take and use `part`."
        )


def _check_fixture_scopes(metafunc: pytest.Metafunc) -> None:
    """Refuse a pytest fixture that outlives the cell whose argument it requests."""
    # pytest has no public list of these. If this one goes, pytest reports the same fault at set-up.
    definitions_by_name = getattr(metafunc, "_arg2fixturedefs", {})
    for name, definitions in definitions_by_name.items():
        fixture = definitions[-1]  # which overrides the others
        requested = sorted(set(fixture.argnames) & set(CELL_ARGUMENTS))
        is_replaced = name in CELL_ARGUMENTS  # A user's own `model` gives way to the cell's value.
        if requested and fixture.scope != "function" and not is_replaced:
            raise LayerclaimsError(
                f"the pytest fixture {name} has the scope {fixture.scope!r}, but it requests "
                f"`{requested[0]}`, which changes from one run of the test to the next. Remove the "
                "scope, and share any slow work with @layerclaims.memoise."
            )


def _refuse_unittest_class(name: str, obj: object) -> None:
    """Raise if `obj` is a unittest.TestCase with a `claim` marker on itself or on a method."""
    if not (isinstance(obj, type) and issubclass(obj, unittest.TestCase)):
        return
    # Any other attribute, such as a Mock, may answer to the name `pytestmark` with anything.
    methods = [member for member in obj.__dict__.values() if inspect.isroutine(member)]
    for class_or_method in (obj, *methods):
        marks = getattr(class_or_method, "pytestmark", [])
        if not isinstance(marks, list | tuple):  # as in `pytestmark = pytest.mark.slow`
            marks = [marks]
        if any(mark.name == "claim" for mark in marks):
            raise pytest.Collector.CollectError(
                f"{name}: a claim's test runs once for each model and layer, and pytest cannot "
                "parametrize a unittest.TestCase. Use a plain class or function."
            )
