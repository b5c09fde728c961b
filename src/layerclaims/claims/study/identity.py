"""What made a fixture, what the registration asks for, and the one comparison of the two."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from layerclaims._files import differences
from layerclaims._words import listing
from layerclaims.claims.evidence.fixtures import CHOICES, Provenance
from layerclaims.claims.registration import code
from layerclaims.claims.study.design import Design
from layerclaims.corrections import Correction
from layerclaims.datasets.states import SERVED
from layerclaims.models import weights

_OF_CODE = re.compile(r"stimuli\.measurements\.[^.]+\.source")
# The last word of a field of the recipe, and the correction that may change it.
_CORRECTED = {
    "digest": Correction.TABLES,
    "rest": Correction.TREC_EVAL,
    "spaces": Correction.AS_WRITTEN,
    "groups": Correction.LINKED,
    "own": Correction.OWN_DOCUMENT,
    "source": Correction.SOURCE,
    "files": Correction.LINE_ENDS,
}
# Likewise for a key that an experiment's recipe has, and that an older fixture lacks.
_CORRECTED_IN_EXPERIMENTS = {
    "at": Correction.EDITED_PLACE,
    "site": Correction.DIRECTION_SITE,
    "layer_numbers": Correction.DIRECTION_SITE,
    "random_directions": Correction.RANDOM_DIRECTIONS,
    "scored_tokens": Correction.SCORED_TOKENS,
}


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
    similarity: str | None = None
    stimuli: Any = None


def open_to_choice(study: Design, model: str) -> set[str]:
    """What the command line may set. A registered model is read only as it is registered."""
    spec = study.registration.model(model)
    keys = ("dtype",) if model in study.registration.model_ids else CHOICES
    return {key for key in keys if getattr(spec, key) is None}


def recipe(
    study: Design, model: str, chosen: Mapping[str, Any], default_pooling: str = "mean"
) -> Recipe:
    """The registration's recipe, with those of a user's choices that it leaves open."""
    given = study.registration.model(model).model_dump(include=set(vars(Recipe())))
    given |= {key: chosen[key] for key in open_to_choice(study, model) if key in chosen}
    given["pooling"] = study.kind.pooling(given["pooling"] or default_pooling)
    given["stimuli"] = study.kind.recipe(model)
    return Recipe(**json.loads(json.dumps(given)))


def _changed_setting(study: Design, model: str, made: Provenance) -> tuple[str, Any, Any] | None:
    """The first field that differs, with its value in the fixture and in the registration."""
    chosen = {key: made.recipe[key] for key in made.chosen}
    if made.recipe.get("dtype") is None:  # it is then the default, or that of an imported array
        chosen["dtype"] = made.dtype
    wanted = recipe(study, model, chosen, made.default_pooling)
    actual = asdict(Recipe()) | made.recipe | {"dtype": made.recipe.get("dtype") or made.dtype}
    wanted = replace(wanted, dtype=wanted.dtype or "float32")
    pinned = (
        wanted.revision and weights.COMMIT.fullmatch(wanted.revision) and made.origin != "imported"
    )
    if pinned or wanted.revision == made.revision:  # whatever name the commit was asked for by
        actual["revision"] = made.revision
    blocks = study.registration.model(model).blocks
    actual |= {"kind": made.kind or study.kind.name, "model": made.model, "blocks": made.blocks}
    asked = {"kind": study.kind.name, "model": model, "blocks": blocks or made.blocks}
    found = differences(dict.fromkeys(asked) | actual, asked | asdict(wanted))
    # The source itself, where a fixture has it, says more than its digest.
    return next((d for d in found if made.code is None or not _OF_CODE.fullmatch(d[0])), None)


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


def foreign(study: Design, model: str, source: str | None, from_folder: bool) -> str | None:
    """How a source is not the one that the registration gives a model, and how to name it."""
    spec, name = study.registration.model(model), (source or model).removeprefix("./")
    is_pinned = weights.COMMIT.fullmatch(spec.revision or "")
    if model not in study.registration.model_ids or spec.load or is_pinned:
        return None
    if model in (name, Path(name).name if from_folder else name.removesuffix(f"@{spec.revision}")):
        return None
    return (
        f"{source} is not what the registration names. If it should be, set "
        f'models."{model}".load to its Hub id or path'
    )


def _corrected(field: str, made: Provenance, old: Any) -> str:
    """What to add, if a correction of ours may be why a field of the recipe differs."""
    is_of_data = field.startswith("stimuli.sets.") or field in ("source", "files")
    correction = _CORRECTED.get(field.rpartition(".")[2]) if is_of_data else None
    if re.fullmatch(r"stimuli\.(sets|probes)\.[^.]+\.units", field) and old is None:
        correction = Correction.UNITS
    if field.startswith("stimuli.experiments.") and old is None:
        correction = _CORRECTED_IN_EXPERIMENTS.get(field.rpartition(".")[2])
    if field == "pooling" and old == "mean" and made.default_pooling == SERVED:
        correction = Correction.SERVED
    if not (correction and correction.is_after(made.release)):
        return ""
    return f". If you changed nothing, that is a correction: {correction}"


def _how_it_differs(study: Design, field: str, old: Any, new: Any) -> str:
    if field.startswith("stimuli."):
        field = study.kind.field_name(field.removeprefix("stimuli."))
    if (old is None or new is None) and isinstance(old or new, dict):
        return f"{field} was {'added to' if new else 'removed from'} the registration"
    if isinstance(old, list) and isinstance(new, list):
        old, new = next((a, b) for a, b in zip_longest(old, new) if a != b)
    return f"{field} is {_shown(old)} in the fixture and {_shown(new)} in the registration"


def staleness(study: Design, model: str, made: Provenance, *, weighed: bool = True) -> str | None:
    """Why a fixture does not fit the registration and, if `weighed`, the model's folder."""
    if made.outdated:
        return f"it was made before a correction: {Correction[made.outdated]}"
    if changed := _changed_setting(study, model, made):
        return _how_it_differs(study, *changed) + _corrected(changed[0], made, changed[1])
    if made.code is not None and (edited := code.changed(made.code, study.kind.code(model))):
        return f"{listing(edited)}, which the extraction runs, changed since it was made"
    if other := foreign(study, model, made.source, made.from_folder):
        pin = f', or revision = "{made.revision}"'
        return other + pin + _corrected("source", made, None)
    if made.origin == "hub" and (pinned := study.pinned(model)) not in (None, made.revision):
        return f"it is of the commit {made.revision}, and the lock pins {pinned}"
    if weighed and (expected := study.expected.get(model)):
        if not expected.startswith(made.revision):
            return f"it is of {made.named}, and --claims-digest asks for {expected}"
        if made.from_folder and not weights.is_of(expected, made.revision, made.parts):
            return "--claims-digest asks for other modules, another base or another chat template"
    if weighed and made.origin != "imported" and (found := folder(study, model, made)):
        if changed_in := _changed_folder(found, made):
            said = f"the model's files in {changed_in.name} have changed since it was made"
            return said + _corrected("files", made, None)
    return None


def unchecked(study: Design, model: str, made: Provenance) -> str | None:
    """Which of the model's weights `staleness` could not compare."""
    here, spec = folder(study, model, made), study.registration.model(model)
    if made.origin == "imported" and (spec.load or spec.revision not in (None, made.revision)):
        return f"nothing shows that {made.named} is of {study.hub_name(model)}"
    if made.from_folder and not here:
        return f"its weights, with the digest {made.revision}, are in no folder here"
    if made.from_folder and here and "base" in made.parts and not weights.base_folder(here):
        return "the model under its adapter is in no folder here"
    return None
