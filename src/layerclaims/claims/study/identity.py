"""Decide whether a fixture is still the evidence that its registration asks for.

A fixture is the file of arrays that a study keeps of one model. Its `Provenance` stores the
`Recipe` that made it, and identifies the weights that it came from. `staleness` compares those with
the registration, the study's lock and the model's folder as they are now. `unchecked_weights` says
what it had no way to compare.

`Provenance.versions` also records the libraries that made the fixture, but they are not compared.
These checks run wherever claims are judged, and torch and transformers may not be installed there.

Throughout, `model` is a model's id. The model is *registered* if it is in a cohort or is a
baseline. Any other model can be extracted too, and gets the study's default settings.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from itertools import zip_longest
from pathlib import Path
from typing import Any

from layerclaims._files import FieldDifference, differences
from layerclaims._words import listing
from layerclaims.claims.evidence import migration
from layerclaims.claims.evidence.fixtures import Provenance
from layerclaims.claims.registration.code import changed_files
from layerclaims.claims.study.design import StudyDesign
from layerclaims.corrections import Correction
from layerclaims.datasets.states import SERVED
from layerclaims.models import weights

_COMMAND_LINE_SETTINGS = ("dtype", "pooling", "prompt", "similarity")
_DIGEST_OF_CODE = re.compile(r"stimuli\.measurements\.[^.]+\.source")  # a field of the recipe
_SHA256 = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a model's fixture, apart from the weights themselves.

    `stimuli` is what `Kind.recipe` returns: whatever in the study's texts and analyses changes the
    arrays. The other fields are the registration's keys for the model, and are None if they are
    not set.
    """

    load: str | None = None
    revision: str | None = None
    random_seed: int | None = None
    dtype: str | None = None
    pooling: str | None = None
    prompt: str | dict[str, str] | None = None
    max_tokens: int | None = None
    similarity: str | None = None
    stimuli: Any = None


def command_line_choices(study: StudyDesign, model: str) -> set[str]:
    """Find the settings that the command line may choose, because the registration leaves them.

    For a registered model that is at most the dtype, since it must be read as it is registered.
    """
    spec = study.registration.model(model)
    is_registered = model in study.registration.model_ids
    keys = ("dtype",) if is_registered else _COMMAND_LINE_SETTINGS
    return {key for key in keys if getattr(spec, key) is None}


def recipe(
    study: StudyDesign, model: str, choices: Mapping[str, object], default_pooling: str = "mean"
) -> Recipe:
    """Build the recipe that the registration asks for.

    `choices` holds settings from the command line, such as {"dtype": "float16"}. Only those that
    `command_line_choices` allows are used, and the rest are ignored.
    """
    recipe_keys = {field.name for field in fields(Recipe)}
    settings = study.registration.model(model).model_dump(include=recipe_keys)
    for key in command_line_choices(study, model) & choices.keys():
        settings[key] = choices[key]
    settings["pooling"] = study.kind.pooling(settings["pooling"] or default_pooling)
    settings["stimuli"] = study.kind.recipe(model)
    # A stored recipe has been through JSON, which turns tuples into lists. This one must match.
    return Recipe(**json.loads(json.dumps(settings)))


def note_name(study: StudyDesign, model: str) -> str:
    """Return the key under which this machine notes the folder that a fixture came from."""
    return f"{study.name}/{model}"


def weights_folder(study: StudyDesign, model: str, provenance: Provenance | None) -> Path | None:
    """Find the folder of a model's weights, or return None if it is not on this machine.

    The registration's `load` decides. Without that, it is the folder that the fixture came from,
    or else a folder of the project that has the model's id as its path. `provenance` is that of the
    model's fixture, if there is one.
    """
    candidates: list[str | Path | None] = []
    load = study.registration.model(model).load
    if load:
        candidates = [load]
    elif provenance and provenance.from_folder:
        if provenance.source and provenance.source.startswith("./"):  # It is inside the project.
            candidates = [provenance.source, model]
        else:
            candidates = [weights.noted(study.root, note_name(study, model)), model]
    for candidate in candidates:
        if candidate and (study.root / candidate).is_dir():
            return study.root / candidate
    return None


def source_mismatch(
    study: StudyDesign, model: str, source: str | None, from_folder: bool
) -> str | None:
    """Explain why weights from `source` cannot stand for a registered model, or return None.

    `source` is a Hub id or a folder. This catches the weights of one model under another's id. If
    the registration gives a `load` or a commit, the comparison of the recipes does that instead.
    """
    spec = study.registration.model(model)
    is_pinned = weights.COMMIT.fullmatch(spec.revision or "")
    if model not in study.registration.model_ids or spec.load or is_pinned:
        return None
    full_name = (source or model).removeprefix("./")
    if from_folder:
        short_name = Path(full_name).name
    else:
        short_name = full_name.removesuffix(f"@{spec.revision}")
    if model in (full_name, short_name):
        return None
    return (
        f"{source} is not what the registration names. If it should be, set "
        f'models."{model}".load to its Hub id or path'
    )


def staleness(
    study: StudyDesign, model: str, provenance: Provenance, *, check_weights: bool = True
) -> str | None:
    """Say why a fixture is stale, in a clause that can follow "as". Return None if it is fresh.

    Only the first cause is reported. A claims run makes every check. With `check_weights=False`,
    the fixture is not compared with the weights in the model's folder or with `--claims-digest`.

    `FixtureWriter` uses that shorter check twice: to refuse a new fixture, and to decide that an
    old one is stale and may be written over without `--replace`. So a check that comes before the
    test of `check_weights` affects both of those decisions.
    """
    if provenance.outdated:  # A later release of layerclaims would compute other arrays.
        return f"it was made before a correction: {Correction[provenance.outdated]}"
    cause = (
        _changed_recipe(study, model, provenance)
        or _changed_code(study, model, provenance)
        or _wrong_source(study, model, provenance)
    )
    if cause or not check_weights:
        return cause
    cause = _unexpected_digest(study, model, provenance)
    return cause or _changed_weights(study, model, provenance)


def unchecked_weights(study: StudyDesign, model: str, provenance: Provenance) -> str | None:
    """Say which weights `staleness` could not compare with the fixture, or return None."""
    spec = study.registration.model(model)
    names_other_weights = spec.load or spec.revision not in (None, provenance.revision)
    if provenance.origin == "imported" and names_other_weights:
        return f"nothing shows that {provenance.description} is of {study.hub_name(model)}"
    if not provenance.from_folder:
        return None
    model_folder = weights_folder(study, model, provenance)
    if model_folder is None:
        return f"its weights, with the digest {provenance.revision}, are in no folder here"
    if "base" in provenance.parts and not weights.base_folder(model_folder):
        return "the model under its adapter is in no folder here"
    return None


def _changed_recipe(study: StudyDesign, model: str, provenance: Provenance) -> str | None:
    """Describe the first setting in which the fixture differs from the registration."""
    for difference in _recipe_differences(study, model, provenance):
        if provenance.code is not None and _DIGEST_OF_CODE.fullmatch(difference.field):
            continue  # `_changed_code` compares the source, and so can overlook a new comment.
        correction = migration.correction_of_field(
            difference.field, difference.old, provenance.default_pooling
        )
        return _describe_difference(study, difference) + _correction_hint(correction, provenance)
    return None


def _recipe_differences(
    study: StudyDesign, model: str, provenance: Provenance
) -> list[FieldDifference]:
    """List the settings that differ, with the fixture's value as old and the registered as new.

    Where the registration leaves a setting open, the value that the command line chose for the
    fixture counts as registered. Otherwise such a fixture would be stale as soon as it was made.
    """
    choices = {key: provenance.recipe[key] for key in provenance.chosen}
    if provenance.recipe.get("dtype") is None:  # It has the default, or an imported array's dtype.
        choices["dtype"] = provenance.dtype
    registered = {
        "kind": study.kind.name,
        "model": model,
        "blocks": study.registration.model(model).blocks or provenance.blocks,
        **asdict(recipe(study, model, choices, provenance.default_pooling)),
    }
    registered["dtype"] = registered["dtype"] or "float32"

    stored = {
        "kind": provenance.kind or study.kind.name,
        "model": provenance.model,
        "blocks": provenance.blocks,
        **asdict(Recipe()),  # This puts the fields in the order in which to report them.
        **provenance.recipe,
    }
    stored["dtype"] = stored["dtype"] or provenance.dtype
    # A registered commit is compared with the commit that was used, by whatever name it was loaded.
    is_commit = weights.COMMIT.fullmatch(registered["revision"] or "")
    is_pinned = is_commit and provenance.origin != "imported"
    if is_pinned or registered["revision"] == provenance.revision:
        stored["revision"] = provenance.revision
    return list(differences(stored, registered))


def _describe_difference(study: StudyDesign, difference: FieldDifference) -> str:
    """Say in a clause what a setting is in the fixture, and what it is in the registration."""
    field, stored, registered = difference
    if field.startswith("stimuli."):
        field = study.kind.field_name(field.removeprefix("stimuli."))
    if stored is None and isinstance(registered, dict):
        return f"{field} was added to the registration"
    if registered is None and isinstance(stored, dict):
        return f"{field} was removed from the registration"
    if isinstance(stored, list) and isinstance(registered, list):
        stored, registered = _first_unequal_entries(stored, registered)
    return (
        f"{field} is {_describe_value(stored)} in the fixture and "
        f"{_describe_value(registered)} in the registration"
    )


def _first_unequal_entries(old: list[object], new: list[object]) -> tuple[object, object]:
    """Find where two lists first differ. An entry past the end of a list is None."""
    for old_entry, new_entry in zip_longest(old, new):
        if old_entry != new_entry:
            return old_entry, new_entry
    return old, new


def _describe_value(value: object) -> str:
    if value is None:
        return "absent"
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, str) and _SHA256.fullmatch(value):
        return f"{value[:12]}…"
    return f"{value!r:.120}"


def _correction_hint(correction: Correction | None, provenance: Provenance) -> str:
    """Return a sentence to append if the fixture predates this correction, and "" if not.

    A correction is a mistake that a release of layerclaims fixed. It can make a fixture stale
    although the user changed nothing, so the message offers it as the likely cause.
    """
    if correction and correction.is_after(provenance.release):
        return f". If you changed nothing, that is a correction: {correction}"
    return ""


def _changed_code(study: StudyDesign, model: str, provenance: Provenance) -> str | None:
    """Name the files of the user's measurements and edits that changed after the extraction.

    The fixture stores their source, so a change to comments or layout alone does not count.
    """
    if provenance.code is None:  # An older fixture has only a digest, in its recipe.
        return None
    files = changed_files(provenance.code, study.kind.code(model))
    if files:
        return f"{listing(files)}, which the extraction runs, changed since it was made"
    return None


def _wrong_source(study: StudyDesign, model: str, provenance: Provenance) -> str | None:
    """Describe how the fixture is of another repository, folder or commit than it should be."""
    cause = source_mismatch(study, model, provenance.source, provenance.from_folder)
    if cause:
        other_remedy = f', or revision = "{provenance.revision}"'
        return cause + other_remedy + _correction_hint(Correction.SOURCE, provenance)
    if provenance.origin == "hub":
        pinned = study.pinned(model)
        if pinned not in (None, provenance.revision):
            return f"it is of the commit {provenance.revision}, and the lock pins {pinned}"
    return None


def _unexpected_digest(study: StudyDesign, model: str, provenance: Provenance) -> str | None:
    """Describe how the fixture is not of the weights that pytest's `--claims-digest` asks for.

    The expected digest starts with a revision. For a folder, digits that identify its parts may
    follow: see `weights.whole_digest`.
    """
    expected = study.expected.get(model)
    if not expected:
        return None
    if not expected.startswith(provenance.revision):
        return f"it is of {provenance.description}, and --claims-digest asks for {expected}"
    has_expected_parts = weights.is_of(expected, provenance.revision, provenance.parts)
    if provenance.from_folder and not has_expected_parts:
        return "--claims-digest asks for other modules, another base or another chat template"
    return None


def _changed_weights(study: StudyDesign, model: str, provenance: Provenance) -> str | None:
    """Name the folder whose files changed after the extraction, if it is on this machine."""
    if provenance.origin == "imported":
        return None
    model_folder = weights_folder(study, model, provenance)
    changed_folder = _changed_folder(model_folder, provenance) if model_folder else None
    if changed_folder is None:
        return None
    cause = f"the model's files in {changed_folder.name} have changed since it was made"
    return cause + _correction_hint(Correction.LINE_ENDS, provenance)


def _changed_folder(model_folder: Path, provenance: Provenance) -> Path | None:
    """Return the model's folder, or that of its adapter's base model, if its files have changed.

    A folder's revision is a digest of the weights, configuration and tokenizer at its top. Its
    parts are digests of whatever else the extraction used: an adapter's "base" model, a "chat"
    template, or the "modules" of a sentence-transformers model.
    """
    parts = weights.parts(
        model_folder,
        served=provenance.recipe["pooling"] == SERVED,  # It ran through sentence-transformers.
        chat="chat" in provenance.parts,
    )
    changed_parts = {name for name in parts if parts[name] != provenance.parts.get(name)}
    if weights.revision(model_folder) != provenance.revision or changed_parts - {"base"}:
        return model_folder
    if changed_parts:
        return weights.base_folder(model_folder)
    return None
