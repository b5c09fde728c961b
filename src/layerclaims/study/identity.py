"""What made a fixture, what the registration asks for, and the one comparison of the two."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from layerclaims._files import differences
from layerclaims.evidence import weights
from layerclaims.evidence.fixtures import CHOICES, Provenance
from layerclaims.evidence.states import SERVED
from layerclaims.study.design import Design


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a model's fixture, but for the weights themselves. None is unset."""

    load: str | None = None
    revision: str | None = None
    random_seed: int | None = None
    dtype: str | None = None
    pooling: str | None = None
    prompt: str | dict[str, str] | None = None
    max_tokens: int | None = None
    stimuli: Any = None


def open_to_choice(study: Design, model: str) -> set[str]:
    """What the command line may set. A registered model is read only as it is registered."""
    spec = study.registration.model(model)
    keys = ("dtype",) if model in study.registration.model_ids else CHOICES
    return {key for key in keys if getattr(spec, key) is None}


def recipe(study: Design, model: str, chosen: Mapping[str, Any]) -> Recipe:
    """The registration's recipe, with those of a user's choices that it leaves open."""
    given = study.registration.model(model).model_dump(include=set(vars(Recipe())))
    given |= {key: chosen[key] for key in open_to_choice(study, model) if key in chosen}
    given |= {"pooling": study.kind.pooling(given["pooling"]), "stimuli": study.kind.recipe(model)}
    return Recipe(**json.loads(json.dumps(given)))


def _changed_setting(study: Design, model: str, made: Provenance) -> tuple[str, Any, Any] | None:
    """The first field that differs, with its value in the fixture and in the registration."""
    chosen = {key: made.recipe[key] for key in made.chosen}
    if made.recipe.get("dtype") is None:  # it is then the default, or that of an imported array
        chosen["dtype"] = made.dtype
    wanted = recipe(study, model, chosen)
    actual = asdict(Recipe()) | made.recipe | {"dtype": made.recipe.get("dtype") or made.dtype}
    wanted = replace(wanted, dtype=wanted.dtype or "float32")
    pinned = (
        wanted.revision and weights.COMMIT.fullmatch(wanted.revision) and made.origin != "imported"
    )
    if pinned or wanted.revision == made.revision:  # whatever name the commit was asked for by
        actual["revision"] = made.revision
    blocks = study.registration.model(model).blocks
    return next(
        differences(
            {
                "kind": made.kind or study.kind.name,
                "model": made.model,
                "blocks": made.blocks,
                **actual,
            },
            {
                "kind": study.kind.name,
                "model": model,
                "blocks": blocks or made.blocks,
                **asdict(wanted),
            },
        ),
        None,
    )


def _shown(value: Any) -> str:
    if isinstance(value, str) and re.fullmatch(r"[0-9a-f]{64}", value):
        return f"{value[:12]}…"
    return (
        "absent" if value is None else "a table" if isinstance(value, dict) else f"{value!r:.120}"
    )


def note_name(study: Design, model: str) -> str:
    return f"{study.name}/{model}"


def folder(study: Design, model: str, made: Provenance | None) -> Path | None:
    """The model's folder, if it is on this machine."""
    places: list[str | Path | None] = [study.registration.model(model).load]
    if not places[0] and made and made.from_folder:
        inside = made.source if made.source and made.source.startswith("./") else None
        places = [inside or weights.noted(study.root, note_name(study, model)), model]
    return next((path for each in places if each and (path := study.root / each).is_dir()), None)


def _changed_folder(folder: Path, made: Provenance) -> Path | None:
    """The model's folder, or that of its adapter's base, if it is not as it was."""
    parts = weights.parts(
        folder, served=made.recipe["pooling"] == SERVED, chat="chat" in made.parts
    )
    changed = {name for name, found in parts.items() if made.parts.get(name) != found}
    if weights.revision(folder) != made.revision or changed - {"base"}:
        return folder
    return weights.base_folder(folder) if changed else None


def staleness(study: Design, model: str, made: Provenance, *, weighed: bool = True) -> str | None:
    """Why a fixture does not fit the registration and, if `weighed`, the model's folder."""
    if changed := _changed_setting(study, model, made):
        field, old, new = changed
        if field.startswith("stimuli."):
            field = study.kind.field_name(field.removeprefix("stimuli."))
        if (old is None or new is None) and isinstance(old or new, dict):
            return f"{field} was {'added to' if new else 'removed from'} the registration"
        if isinstance(old, list) and isinstance(new, list):
            old, new = next((a, b) for a, b in zip_longest(old, new) if a != b)
        return f"{field} is {_shown(old)} in the fixture and {_shown(new)} in the registration"
    if weighed and made.origin != "imported" and (found := folder(study, model, made)):
        if changed_in := _changed_folder(found, made):
            return f"the model's files in {changed_in.name} have changed since it was made"
    return None


def unchosen_reading(study: Design, model: str, made: Provenance) -> str | None:
    """What the model declares, if the fixture differs from that by default and not by choice."""
    is_chosen = study.registration.model(model).pooling or "pooling" in made.chosen
    return None if is_chosen else made.declared


def flags(study: Design, model: str, made: Provenance) -> list[str]:
    """What the comparison could not vouch for."""
    found = []
    here = folder(study, model, made)
    if made.from_folder and here and "base" in made.parts and not weights.base_folder(here):
        found.append("the model under its adapter was not checked, as that is not in a folder here")
    if made.from_folder and not here:
        found.append("its weights were not checked, as their folder is not here")
    if made.source and model in study.registration.model_ids and not made.recipe.get("load"):
        source = made.source.removeprefix("./") if made.from_folder else made.source
        at_pin = f"{model}@{made.recipe.get('revision')}"
        if source not in (model, at_pin) and not (made.from_folder and Path(source).name == model):
            found.append(
                f"it was extracted from {made.source}, which the registration does not name"
            )
    return found
