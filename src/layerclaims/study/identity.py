"""What the registration fixes about a model's fixture, and whether a fixture fits that."""

import json
from itertools import zip_longest
from typing import Any

from layerclaims._files import differences
from layerclaims.evidence.fixtures import Provenance
from layerclaims.study.design import Design


def recipe(study: Design, model: str) -> dict[str, Any]:
    spec, registered = study.registration.model(model), model in study.registration.model_ids
    fixed = spec.model_dump(include={"prompt", "max_tokens", "random_seed"})
    fixed["pooling"] = study.kind.pooling(spec.pooling) if registered or spec.pooling else None
    if not registered:  # its user chooses whatever the study leaves open
        fixed = {key: value for key, value in fixed.items() if value is not None}
    fixed |= spec.model_dump(include={"dtype", "revision", "load"}, exclude_none=True)
    return dict(json.loads(json.dumps({"stimuli": study.kind.recipe(model), **fixed})))


def staleness(study: Design, model: str, made: Provenance) -> str | None:
    """Why a fixture does not fit the registration, if it does not."""
    wanted: dict[str, Any] = {
        "kind": study.kind.name,
        "model": model,
        "blocks": study.registration.model(model).blocks or made.blocks,
        **recipe(study, model),
    }
    actual = made.model_dump(include={"model", "blocks", "dtype"}) | made.recipe
    actual["kind"] = made.kind or study.kind.name
    if wanted.get("revision") == made.revision:
        actual["revision"] = made.revision
    for field, old, new in differences({key: actual.get(key) for key in wanted}, wanted):
        if field.startswith("stimuli."):
            field = study.kind.field_name(field.removeprefix("stimuli."))
        if isinstance(old, list) and isinstance(new, list):
            old, new = next((a, b) for a, b in zip_longest(old, new) if a != b)
        old, new = ("absent" if each is None else f"{each!r:.120}" for each in (old, new))
        return f"{field} is {old} in the fixture and {new} in the registration"
    return None
