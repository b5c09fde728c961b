"""The cells and overall verdicts that a registration calls for."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from layerclaims._memo import memoise
from layerclaims.claims.registration.claims import ClaimSpec, Quorum, needed
from layerclaims.claims.registration.printed import PrintedFigure
from layerclaims.claims.study import Model, Study
from layerclaims.claims.verdicts.results import grouped
from layerclaims.errors import LayerclaimsError

Place = tuple[str, int | None, str]


@dataclass(frozen=True)
class Spot:
    """A cell's place. `judging.decide` says what `family` and `tries` count."""

    cohort: str
    model: str
    layer: int | None
    part: str
    figure: PrintedFigure | None = None
    family: int = 1
    tries: int = 1

    @property
    def place(self) -> Place:
        """What its test is given. A model in two cohorts has two spots at one place."""
        return self.model or self.cohort, self.layer, self.part


@dataclass(frozen=True, repr=False)
class Case:
    """One pytest item: a cell, or with a `cohort` the overall verdict on its `spots`."""

    study: Study
    claim: str
    spots: tuple[Spot, ...]
    part: str
    cohort: str | None = None

    @property
    def spec(self) -> ClaimSpec:
        return self.study.registration.claims[self.claim]

    @property
    def registered(self) -> bool:
        """Whether the registration calls for this verdict, and so the record holds it."""
        if self.cohort:
            return self.cohort in self.study.registration.cohorts
        return self.spots[0].cohort in self.study.registration.cohorts

    def models(self, spot: Spot) -> list[Model]:
        """The models of one cell, each with only the evidence that the claim allows."""
        study = self.study
        names = [spot.model] if spot.model else study.registration.members(self.spec)[spot.cohort]
        return [study.model(name).restricted(self.spec.evidence) for name in names]

    def __repr__(self) -> str:
        """The test id, such as H1-gpt2-L6-eucl or H1-overall-open-eucl."""
        spot = self.spots[0]
        subject = self.study.model(spot.model).label if spot.model else spot.cohort
        if self.cohort:
            names = ["overall", self.cohort if self.registered else subject]
        else:
            names = [subject, "" if spot.layer is None else f"L{spot.layer}"]
        # A part may be a phrase. This keeps it typeable after -k.
        part = self.part.replace("α", "alpha").replace("ρ", "rho")
        part = re.sub(r"[^\w.-]+", "_", part.replace("'", ""))
        return "-".join(filter(None, [self.claim, *names, part]))


def _places(study: Study, spec: ClaimSpec, cohort: str, model: str) -> Iterator[Spot]:
    if spec.figures:
        own = (each for each in spec.figures if each.model in (None, model))
        yield from (Spot(cohort, model, each.layer, each.part, each) for each in own)
        return
    names, found = [model] if model else study.registration.members(spec)[cohort], []
    try:
        if spec.layers is not None and names:  # a cohort's layers are its shallowest model's
            found = min(map(study.model, names), key=lambda each: each.blocks).layers(spec.layers)
    except LayerclaimsError:  # one cell stands for the unknown layers, and says why
        found = []
    layers: list[int | None] = [*found] or [None]
    yield from (Spot(cohort, model, layer, part) for part in spec.part_names for layer in layers)


def _chances(quorum: Quorum | None, cells: int) -> int:
    """To show that k of m hold, each is tested at 1 / (m - k + 1) of the level.

    That is Bonferroni's test of a partial conjunction (Benjamini and Heller 2008).
    """
    return max(cells - needed(quorum or "all", cells) + 1, 1)


def _spots(study: Study, spec: ClaimSpec, cohort: str, models: Iterable[str]) -> list[Spot]:
    """A claim's cells in one cohort, which are the family of a correction."""
    spots, holds = [s for model in models for s in _places(study, spec, cohort, model)], spec.holds
    layers = Counter((spot.model, spot.part) for spot in spots)
    others = _chances(holds.models, len({spot.model for spot in spots}))
    others *= _chances(holds.parts, len(spec.part_names))

    def tries(spot: Spot) -> int:
        return others * _chances(holds.layers, layers[spot.model, spot.part]) if holds.adjust else 1

    return [replace(spot, family=len(spots), tries=tries(spot)) for spot in spots]


def _groups(study: Study, spec: ClaimSpec, by_model: bool) -> Iterator[tuple[str, list[Spot]]]:
    members = study.registration.members(spec)
    if not by_model:
        for cohort, models in members.items():
            yield cohort, _spots(study, spec, cohort, [""] if spec.per == "cohort" else models)
    elif spec.per == "model":
        for model in study.selected:
            home = next((cohort for cohort, models in members.items() if model.id in models), None)
            if home:
                spots = _spots(study, spec, home, members[home])
                yield model.id, [spot for spot in spots if spot.model == model.id]
            elif not model.registered and spec.suits_any_model:
                yield model.id, _spots(study, spec, model.id, [model.id])


@memoise
def cases(study: Study, claim: str, *, by_model: bool) -> list[Case]:
    """A claim's overall items, then its cells."""
    spec = study.registration.claims[claim]
    overalls = []
    cells: dict[Place, Case] = {}
    for cohort, spots in _groups(study, spec, by_model):
        by_part = grouped(spots, lambda spot: "" if spec.over_parts else spot.part)
        overalls += [Case(study, claim, tuple(own), part, cohort) for part, own in by_part.items()]
        for spot in spots:
            cells.setdefault(spot.place, Case(study, claim, (spot,), spot.part))
    return [*overalls, *cells.values()]


def every_case(studies: Iterable[Study], *, by_model: bool) -> Iterator[Case]:
    for study in studies:
        for claim in study.registration.claims:
            yield from cases(study, claim, by_model=by_model)
