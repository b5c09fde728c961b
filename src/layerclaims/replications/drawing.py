"""What the replications' figures share: which models to draw, and what the source published."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from layerclaims.claims.registration.levels import MODEL_LEVELS, Level
from layerclaims.claims.study import Model, Study


class PublishedValue(NamedTuple):
    """A number that the source printed, with the layer and the part of the claim that it is for."""

    layer: int | None
    part: str
    value: float


def models_with_evidence(study: Study, levels: Sequence[Level] = MODEL_LEVELS) -> list[Model]:
    """Return the models of this run whose evidence is at one of these levels.

    If there is none, raise MissingEvidence, which makes pytest skip the exhibit.
    """
    models = [model for model in study.selected if model.level in levels]
    if not models:
        raise study.selected[0].missing(*levels)
    return models


def model_tick_labels(models: Sequence[Model]) -> list[str]:
    """Wrap the models' names so that they fit side by side under an axis."""
    return [textwrap.fill(model.label, 11) for model in models]


def published_values(model: Model, claim: str) -> list[PublishedValue]:
    """List the numbers that a claim's source printed for this model. Ranges are left out."""
    registration = model.study.registration
    spec = registration.claims.get(claim)
    if spec is None:
        return []
    cohorts = registration.members(spec).values()
    if not any(model.id in model_ids for model_ids in cohorts):
        return []

    values = {}  # If the source printed two numbers for one layer and part, the last one is drawn.
    for printed in spec.figures:
        is_range = len(printed.ends) != 1
        if printed.model in (None, model.id) and not is_range:
            values[printed.layer, printed.part] = printed.ends[0]
    return [PublishedValue(layer, part, value) for (layer, part), value in values.items()]


def published_by_part(model: Model, claim: str) -> dict[str, float]:
    """Map each part of a claim without layers to the number that the source printed for it."""
    return {published.part: published.value for published in published_values(model, claim)}
