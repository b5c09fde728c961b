"""The cells and overall verdicts that a registration calls for."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from layerclaims._memo import memoise
from layerclaims.errors import LayerclaimsError
from layerclaims.registration.claims import ClaimSpec
from layerclaims.registration.printed import PrintedFigure
from layerclaims.study import Study


@dataclass(frozen=True)
class Spot:
    """A cell's place. `family` counts the cells that a correction of p-values is over."""

    cohort: str
    model: str
    layer: int | None
    part: str
    figure: PrintedFigure | None
    family: int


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


def _spots(study: Study, spec: ClaimSpec, cohort: str, model: str, models: int) -> list[Spot]:
    places: list[tuple[int | None, str, PrintedFigure | None]]
    if spec.figures:
        places = [(f.layer, f.part, f) for f in spec.figures if f.model in (None, model)]
    else:
        try:
            found = study.model(model).layers(spec.layers) if spec.layers is not None else []
        except LayerclaimsError:  # one cell stands for the unknown layers, and says why
            found = []
        layers: list[int | None] = [*found] or [None]
        places = [(layer, part, None) for part in spec.part_names for layer in layers]
    return [Spot(cohort, model, *place, models * len(places)) for place in places]


def _groups(study: Study, spec: ClaimSpec, by_model: bool) -> Iterator[tuple[str, list[Spot]]]:
    members = study.registration.members(spec)
    if not by_model:
        for cohort, models in members.items():
            names = [""] if spec.per == "cohort" else models
            yield (
                cohort,
                [s for name in names for s in _spots(study, spec, cohort, name, len(names))],
            )
    elif spec.per == "model":
        for model in study.selected:
            home = next((cohort for cohort, models in members.items() if model.id in models), None)
            if home:
                yield model.id, _spots(study, spec, home, model.id, len(members[home]))
            elif not model.registered and spec.suits_any_model:
                yield model.id, _spots(study, spec, model.id, model.id, 1)


@memoise
def cases(study: Study, claim: str, *, by_model: bool) -> list[Case]:
    """A claim's overall items, then its cells."""
    spec = study.registration.claims[claim]
    overalls = []
    cells: dict[tuple[str, int | None, str], Case] = {}
    for cohort, spots in _groups(study, spec, by_model):
        for part in [""] if spec.over_parts else spec.part_names:
            if chosen := tuple(spot for spot in spots if spec.over_parts or spot.part == part):
                overalls.append(Case(study, claim, chosen, part, cohort))
        for spot in spots:
            place = (spot.model or cohort, spot.layer, spot.part)
            cells.setdefault(place, Case(study, claim, (spot,), spot.part))
    return [*overalls, *cells.values()]


def every_case(studies: Iterable[Study], *, by_model: bool) -> Iterator[Case]:
    for study in studies:
        for claim in study.registration.claims:
            yield from cases(study, claim, by_model=by_model)
