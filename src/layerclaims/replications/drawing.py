"""What the bundled figures share: which model to draw, and the source's figures to lay over it."""

import textwrap
from collections.abc import Sequence

from layerclaims.claims.registration.levels import MODEL_LEVELS, Level
from layerclaims.claims.study import Model, Study


def available(study: Study, levels: Sequence[Level] = MODEL_LEVELS) -> list[Model]:
    """The models of this run that have one of these levels of evidence; at least one."""
    found = [model for model in study.selected if model.level in levels]
    if not found:
        raise study.selected[0].missing(*levels)
    return found


def ticks(models: Sequence[Model]) -> list[str]:
    """The models' names, wrapped to stand side by side under an axis."""
    return [textwrap.fill(model.label, 11) for model in models]


def printed(model: Model, claim: str) -> dict[tuple[int | None, str], float]:
    """The single numbers that a claim's source prints for this model, by layer and part."""
    registration = model.study.registration
    spec = registration.claims.get(claim)
    if not spec or not any(model.id in each for each in registration.members(spec).values()):
        return {}
    own = (each for each in spec.figures if each.model in (None, model.id) and len(each.ends) == 1)
    return {(each.layer, each.part): each.ends[0] for each in own}
