"""The `stimuli` command, which prints a study's texts as JSON Lines."""

import json
from collections.abc import Mapping

from rich.console import Console

from layerclaims._words import printable
from layerclaims.claims.pipeline.extracting import preview_tokens
from layerclaims.claims.study import Study
from layerclaims.datasets.states import Stimulus
from layerclaims.errors import LayerclaimsError
from layerclaims.projects import discovery


def print_stimuli(
    study: Study, name_or_path: str | None, console: Console, *, with_tokens: bool
) -> None:
    """Print each text. If a model is named, print it as that model gets it."""
    if not name_or_path:
        if with_tokens:
            raise LayerclaimsError("--tokens needs --model, to know which tokenizer to use.")
        for stimulus in study.kind.stimuli(None):
            print(json.dumps(_as_record(stimulus)))
        return

    model = study.model(discovery.model_id(name_or_path, [study]))
    stimuli = study.kind.stimuli(model.spec.prompt)
    if with_tokens:
        previews = preview_tokens(model, name_or_path, console)
        for stimulus, preview in zip(stimuli, previews, strict=True):
            print(_readable_json(_as_record(stimulus) | preview))
    else:
        for stimulus in stimuli:
            print(json.dumps(_as_record(stimulus)))


def _as_record(stimulus: Stimulus) -> dict[str, object]:
    fields = {
        "id": stimulus.id,
        "text": stimulus.text,
        "span": stimulus.span,
        "prompt": stimulus.prompt,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _readable_json(record: Mapping[str, object]) -> str:
    """Write JSON for people to read, with no escapes unless a character could drive a terminal."""
    line = json.dumps(record, ensure_ascii=False)
    return line if line == printable(line) else json.dumps(record)
