"""Reading a registration, with errors that name the file, the key and the allowed values."""

import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from layerclaims._files import read_text
from layerclaims.claims.registration import presets
from layerclaims.claims.registration.schema import Registration, Schemas
from layerclaims.errors import LayerclaimsError, unknown

MAX_BYTES = 2_000_000
_SHOWN = 5


def _explain(error: ErrorDetails, content: dict[str, Any]) -> str:
    path = presets.source_of(content, [str(step) for step in error["loc"]])
    key = ".".join(s for s in path if s not in ("<name>", "<list>", "<span>", "<table>", "[key]"))
    if error["type"] == "value_error":
        cause = error["msg"].removeprefix("Value error, ")
    elif error["type"] == "missing":
        cause = "this key is required. Add it"
    elif key == "format":
        cause = f"format {error['input']!r} is unknown. Write format = 2, or upgrade layerclaims"
    elif isinstance(error["input"], dict):
        cause = error["msg"]
    else:
        cause = f"{error['msg']}, not {error['input']!r:.80}"
    return f"{key}: {cause}." if key else f"{cause}."


def _schema(path: Path, content: dict[str, Any], schemas: Schemas) -> type[Registration]:
    stimuli = content.get("stimuli")
    kind = stimuli.get("kind") if isinstance(stimuli, dict) else None
    if kind is None:
        raise LayerclaimsError(
            f"{path}: stimuli.kind: this key is required. Add it, as one of {', '.join(schemas)}."
        )
    if str(kind) not in schemas:
        raise LayerclaimsError(f"{path}: stimuli.kind: {unknown('kind', str(kind), schemas)}.")
    return schemas[kind]


def load(path: Path, schemas: Schemas) -> Registration:
    if path.stat().st_size > MAX_BYTES:
        raise LayerclaimsError(f"{path}: larger than {MAX_BYTES:,} bytes. Split the study.")
    try:
        content = tomllib.loads(unicodedata.normalize("NFC", read_text(path)))
        schema = _schema(path, content, schemas)
        if content.get("format") == 1:
            schema.migrate(content)
        return schema.model_validate(presets.expanded(content))
    except tomllib.TOMLDecodeError as error:
        raise LayerclaimsError(f"{path}: not valid TOML: {error}. Correct that line.") from error
    except ValidationError as error:
        # A list with a bad entry is also reported as too short, which would mislead.
        problems = sorted(error.errors(), key=lambda each: each["type"] == "too_short")
        if problems[0]["type"] != "too_short":
            problems = [each for each in problems if each["type"] != "too_short"]
        lines = dict.fromkeys(f"{path}: {_explain(problem, content)}" for problem in problems)
        raise LayerclaimsError("\n".join(list(lines)[:_SHOWN])) from error
    except ValueError as error:
        raise LayerclaimsError(f"{path}: {error}.") from error
