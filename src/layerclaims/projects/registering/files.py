"""Lay out the files of a new study, and write them: its data, its registration and its test."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import tomlkit

from layerclaims._files import read_text, write_text
from layerclaims.datasets import tables
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.texts.drafts import MAIN_SET, Columns, Draft
from layerclaims.projects import scaffold
from layerclaims.projects.registering.claim import DraftClaim
from layerclaims.projects.registering.study_models import StudyModel

_TEST_TEMPLATE = '''\
"""The claims of preregistration/{name}.toml."""

import pytest

from layerclaims import texts


@pytest.mark.claim("{name}")
def test_{identifier}({parameters}):
    claim.check({statistic})
'''


def study_files(
    root: Path, name: str, draft: Draft, claim: DraftClaim, models: Sequence[StudyModel]
) -> dict[str, str]:
    """Return the text of each of the study's files, by its path from the project's `root`."""
    files = {}
    for set_name, draft_set in draft.sets.items():
        files[_data_path(name, set_name)] = _json_lines(draft_set.columns)
    files |= draft.files

    registration = _registration(root, name, draft, claim, models)
    files[f"preregistration/{name}.toml"] = tomlkit.dumps(registration)

    identifier = name.replace("-", "_")
    parameters = "claim, model" if claim.spec.layers is None else "claim, model, layer"
    files[f"tests/claims/test_{identifier}.py"] = _TEST_TEMPLATE.format(
        name=name, identifier=identifier, parameters=parameters, statistic=claim.statistic
    )
    return files


def write_study(root: Path, name: str, files: Mapping[str, str], *, replace: bool) -> None:
    """Write a study's files, and any settings that the project lacks.

    A file that already has the right text is no obstacle, so a notebook can be run again.
    """
    is_locked = lock_path(root, name).exists()
    for relative_path, text in files.items():
        path = root / relative_path
        if not path.exists() or read_text(path) == text:
            continue
        if is_locked:
            raise LayerclaimsError(
                f"{path}: belongs to a locked study, and nothing was written. Choose another name, "
                "or edit that study and amend its lock."
            )
        if not replace:
            raise LayerclaimsError(
                f"{path}: already exists, and nothing was written. Choose another name, or pass "
                "replace=True."
            )
    for relative_path, text in {**scaffold.missing_settings_files(root), **files}.items():
        write_text(root / relative_path, text)


def lock_path(root: Path, name: str) -> Path:
    return root / f"preregistration/{name}.lock"


def _data_path(study_name: str, set_name: str) -> str:
    if set_name == MAIN_SET:
        return f"data/{study_name}.jsonl"
    return f"data/{study_name}-{set_name}.jsonl"


def _json_lines(columns: Columns) -> str:
    """Write a set's columns as JSON Lines, with one object for each row."""
    if len(columns["text"]) > tables.MAX_ROWS:
        raise LayerclaimsError(f"A study takes up to {tables.MAX_ROWS:,} rows. Use a sample.")
    lines = []
    for values in zip(*columns.values(), strict=True):
        row = dict(zip(columns, values, strict=True))
        lines.append(json.dumps(row, ensure_ascii=False) + "\n")
    return "".join(lines)


def _registration(
    root: Path, name: str, draft: Draft, claim: DraftClaim, models: Sequence[StudyModel]
) -> dict[str, object]:
    """Build the content of the study's TOML file."""
    analysis: dict[str, float] = {"seed": draft.seed}
    registration: dict[str, object] = {
        "format": 2,
        "title": name,
        "stimuli": _stimuli_table(name, draft),
        "analysis": analysis,
    }
    if draft.reading:
        analysis["max_unknown"] = draft.reading.max_unknown
        registration["extraction"] = draft.reading.extraction.model_dump(exclude_none=True)
    model_tables = _without_empty({model.id: model.registration_table(root) for model in models})
    if model_tables:
        registration["models"] = model_tables
    registration["cohorts"] = {"main": {"models": [model.id for model in models]}}
    claim_table = claim.spec.model_dump(mode="json", exclude_defaults=True)
    registration["claims"] = {name: _with_inline_tables(claim_table)}
    return registration


def _stimuli_table(study_name: str, draft: Draft) -> dict[str, object]:
    stimuli: dict[str, object] = {"kind": "texts"}
    if draft.reading:
        stimuli |= _with_inline_tables(draft.reading.stimuli)
    elif draft.has_unread_layers:
        stimuli["layers"] = list(draft.layers)
    sets = {}
    for set_name, draft_set in draft.sets.items():
        sets[set_name] = {"file": _data_path(study_name, set_name), **draft_set.keys}
    return stimuli | _without_empty(
        {"sets": sets, "probes": draft.probes, "experiments": draft.experiments}
    )


def _without_empty(table: Mapping[str, Mapping[str, object]]) -> dict[str, object]:
    return {key: subtable for key, subtable in table.items() if subtable}


def _with_inline_tables(table: Mapping[str, object]) -> dict[str, object]:
    """Copy a table so that TOML writes each table within it on one line."""
    copy = dict(table)
    for key, value in table.items():
        if isinstance(value, dict):
            inline_table = tomlkit.inline_table()
            inline_table.update(value)
            copy[key] = inline_table
    return copy
