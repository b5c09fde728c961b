"""Bring the provenance of an earlier release's fixture up to date, as it is read."""

import re
from collections.abc import Iterator
from typing import Any

from layerclaims.corrections import Correction

_RELEASES = {1: "0.1.0", 2: "0.2.0"}
_MASSIVE = 10  # times the last token's norm, which only a first token that is a sink has
# What those formats kept as a mere flag, by words that it had.
_FLAGS = {
    "declares the similarity": Correction.SIMILARITY,
    "declares a prompt for": Correction.PROMPTS,
    "runs past the target": Correction.TOKENS,
    "last block is not read": Correction.LOADING,
    "adapter changes nothing": Correction.LOADING,
    "writes the date": Correction.LOADING,
}


def _corrections(made: dict[str, Any], flags: str) -> Iterator[Correction]:
    """Those that would change the fixture, and that its recipe does not show."""
    recipe = made["recipe"]
    if recipe["stimuli"].get("probes"):
        yield Correction.FOLDS
    yield from (correction for words, correction in _FLAGS.items() if words in flags)
    if "router" in flags and recipe.get("prompt") is None:
        yield Correction.PROMPTS
    if "no start token" in flags and "bos" not in recipe["stimuli"]:
        yield Correction.START
    if recipe["pooling"] == "mean" and (made.get("first_token_ratio") or 0) > _MASSIVE:
        yield Correction.START
    if "a limit of" in (made.get("declared") or "") and not recipe.get("max_tokens"):
        yield Correction.LIMIT
    if recipe["pooling"] == "last" and made.get("truncated"):
        yield Correction.TOKENS


def _has_half_precision_logits(content: dict[str, Any]) -> bool:
    has_experiments = bool(content["recipe"]["stimuli"].get("experiments"))
    is_half = content.get("dtype") in ("float16", "bfloat16")
    return has_experiments and is_half and Correction.FLOAT32_HEAD.is_after(content["release"])


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    if content["format"] not in _RELEASES:
        if _has_half_precision_logits(content):
            return content | {"outdated": Correction.FLOAT32_HEAD.name}
        return content
    recipe, flags = content["recipe"], "; ".join(content.get("flags", ()))
    made = content | {"release": _RELEASES[content["format"]]}
    if content["format"] == 1:  # it does not tell a choice from a key that was since removed
        made["chosen"] = [key for key in ("dtype", "pooling", "prompt") if key in recipe]
        made["from_folder"] = content["origin"] == "folder"
    if content.get("declared") or recipe["pooling"] == "served":
        made["default_pooling"] = "served"
    if share := re.search(r"(\d+)% of its tokens are unknown", flags):
        made["unknown"] = max(int(share[1]), 2.1) / 100  # it was flagged from 2%, and rounded
    if "int8" in recipe["stimuli"].get("precisions", ()):
        made["recipe"] = recipe | {"stimuli": recipe["stimuli"] | {"int8": "buckets"}}
    made["outdated"] = next((each.name for each in _corrections(made, flags)), None)
    return made
