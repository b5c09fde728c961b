"""Calling a claim's test for a cell, and adding cells up to an overall verdict."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import pytest

from layerclaims.errors import LayerclaimsError, MissingEvidence
from layerclaims.registration.levels import Level, Levels
from layerclaims.study import Model, Study
from layerclaims.verdicts import judging
from layerclaims.verdicts.plan import Case, Spot
from layerclaims.verdicts.quorum import Verdict, combine
from layerclaims.verdicts.results import Cell, Overall, grouped

ARGUMENTS = ("claim", "model", "layer", "part", "cohort")


class Claim:
    """The `claim` argument of a test: one cell of a registered claim.

    Attributes
    ----------
    id : The claim's key in the registration.
    study : The study that registers it.
    settings : The claim's `settings`, with those of the cell's part.
    """

    def __init__(self, study: Study, name: str, settings: Mapping[str, Any]) -> None:
        self.id, self.study, self.settings = name, study, settings
        self._measured: list[judging.Measured] = []

    def __repr__(self) -> str:
        return f"<Claim {self.id}>"

    def check(self, measured: judging.Measured) -> None:
        """Submit the cell's statistic to the registered criterion. Call it exactly once.

        Pass a number or an Estimate; for an ordering, peak or trough, a sequence of values.
        """
        self._measured.append(measured)


def _models(case: Case, spot: Spot) -> list[Model]:
    names = [spot.model] if spot.model else case.study.registration.members(case.spec)[spot.cohort]
    return [case.study.model(name).restricted(case.spec.evidence) for name in names]


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


def _call(test: Callable[..., Any], claim: Claim, available: Mapping[str, Any]) -> judging.Measured:
    """Run a test for one cell, and return what it gave to `claim.check`."""
    wanted = inspect.signature(test).parameters
    test(**{name: value for name, value in available.items() if name in wanted})
    if len(claim._measured) != 1:
        raise LayerclaimsError(
            f"{test.__name__} called claim.check {len(claim._measured)} times for one cell. "
            "Call it once, and give each further statistic its own part."
        )
    return claim._measured[0]


def _measure(
    case: Case, spot: Spot, test: Callable[..., Any], fixtures: Mapping[str, Any]
) -> dict[str, Any]:
    models, spec = _models(case, spot), case.spec
    for model in models:
        if not model.level:
            raise model.missing()
        if model.level is Level.EXTRACTION:
            model.fixture()  # a damaged fixture gives no verdict, whatever the test reads
    level = Levels([model.level for model in models if model.level] or [Level.SIMULATION])
    if spot.model and (spec.layers is not None or spot.layer is not None):
        if spot.layer is None or not 0 <= spot.layer <= models[0].blocks:
            note = f"a model of {models[0].blocks} blocks has no such layer"
            return {"verdict": Verdict.INCONCLUSIVE, "level": level, "note": note}
    claim = Claim(case.study, case.claim, spec.settings_for(spot.part))
    given = (claim, models[0] if spot.model else None, spot.layer, spot.part, models)
    measured = _call(test, claim, {**fixtures, **dict(zip(ARGUMENTS, given, strict=True))})
    verdict, found, note = judging.judge(
        spec.criterion, measured, figure=spot.figure, family=spot.family
    )
    numbers = {name: _finite(getattr(found, name)) for name in ("value", "low", "high")}
    if spec.criterion.p_below:
        numbers["pvalue"] = _finite(found.pvalue)
    if spot.figure and spec.criterion.standard_errors and found.se:
        numbers["z"] = _finite((found.value - spot.figure.ends[0]) / (math.sqrt(2) * found.se))
    return {"verdict": verdict, "level": level, "note": note, **numbers}


def cell(case: Case, spot: Spot, test: Callable[..., Any], fixtures: Mapping[str, Any]) -> Cell:
    try:
        found = _measure(case, spot, test, fixtures)
    except (MissingEvidence, pytest.skip.Exception) as missing:
        found = {"verdict": Verdict.NOT_EVALUATED, "note": str(missing) or "The test skipped."}
    return Cell(
        study=case.study.name,
        claim=case.claim,
        cohort=spot.cohort,
        model=spot.model,
        layer=spot.layer,
        part=spot.part,
        printed=spot.figure.printed if spot.figure else "",
        **found,
    )


def overall(case: Case, cells: list[Cell]) -> Overall:
    """Combine layers, then parts, then models, each by its registered rule."""
    assert case.cohort
    holds, by_model = case.spec.holds, {}
    for model, own in grouped(cells, lambda each: each.model).items():
        parts = [
            combine(
                (each.verdict for each in row), holds.layers if row[0].layer is not None else "all"
            )
            for row in grouped(own, lambda each: each.part).values()
        ]
        by_model[model] = combine(parts, case.spec.over_parts or "all")
    whole_cohort = case.registered and case.spec.per == "model"
    evaluated = {
        spot.model: spot for spot, each in zip(case.spots, cells, strict=True) if each.level
    }
    models = [model for spot in evaluated.values() for model in _models(case, spot)]
    return Overall(
        study=case.study.name,
        claim=case.claim,
        cohort=case.cohort,
        part=case.part,
        verdict=combine(by_model.values(), holds.models if whole_cohort else "all"),
        level=Levels.of(each.level for each in cells),
        by_model=by_model,
        flags={model.id: model.flags() for model in models if model.flags()},
        cells=cells,
    )
