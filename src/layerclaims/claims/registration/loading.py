"""Read a registration from its TOML file, with errors that name the file, the key and the fault."""

import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from layerclaims._files import read_text
from layerclaims._schema import describe_problem, location_of, table_or_empty
from layerclaims.claims.registration import presets
from layerclaims.claims.registration.schema import Registration, Schemas
from layerclaims.errors import LayerclaimsError, unknown

MAX_BYTES = 2_000_000
_MAX_PROBLEMS_SHOWN = 5


def load(path: Path, schemas: Schemas) -> Registration:
    """Read and validate a registration, with its presets applied and in the present format."""
    content = _read_toml(path)
    schema = _choose_schema(path, content, schemas)
    file_format = content.get("format", 2)  # If the key is absent, validation asks for it.
    if file_format == 1:
        schema.migrate(content)
    elif file_format != 2:
        raise LayerclaimsError(
            f"{path}: format: format {file_format!r} is unknown. Write format = 2, or upgrade "
            "layerclaims."
        )
    try:
        expanded = presets.expand(content)
    except ValueError as error:
        raise LayerclaimsError(f"{path}: {error}.") from error
    try:
        return schema.model_validate(expanded)
    except ValidationError as error:
        raise LayerclaimsError(_list_problems(path, error, content, expanded)) from error


def _read_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise LayerclaimsError(f"{path}: larger than {MAX_BYTES:,} bytes. Split the study.")
    # Editors differ in how they store an accented letter, and that must not change a digest.
    text = unicodedata.normalize("NFC", read_text(path))
    try:
        return tomllib.loads(text)
    except ValueError as error:  # This is a TOMLDecodeError, or an integer with too many digits.
        raise LayerclaimsError(f"{path}: not valid TOML: {error}. Correct that line.") from error


def _choose_schema(path: Path, content: dict[str, Any], schemas: Schemas) -> type[Registration]:
    """Return the schema of the kind that `stimuli.kind` names."""
    kind = table_or_empty(content.get("stimuli")).get("kind")
    if kind is None:
        raise LayerclaimsError(
            f"{path}: stimuli.kind: this key is required. Add it, as one of {', '.join(schemas)}."
        )
    if str(kind) not in schemas:
        raise LayerclaimsError(f"{path}: stimuli.kind: {unknown('kind', str(kind), schemas)}.")
    return schemas[kind]


def _list_problems(
    path: Path, error: ValidationError, written: dict[str, Any], expanded: dict[str, Any]
) -> str:
    """Describe the first few problems, one on each line.

    `written` is the file's content, and `expanded` is the same with its presets applied.
    """
    # pydantic also calls a list too short when it rejects the list's entries, which would mislead.
    problems = [problem for problem in error.errors() if problem["type"] != "too_short"]
    lines: list[str] = []
    for problem in problems or error.errors():
        location = presets.where_written(written, location_of(problem, expanded))
        line = f"{path}: {describe_problem(problem, location)}"
        if line not in lines:  # A fault in a preset is found once for each claim that uses it.
            lines.append(line)
        if len(lines) == _MAX_PROBLEMS_SHOWN:
            break
    return "\n".join(lines)
