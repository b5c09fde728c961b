"""What is known about the fixtures that earlier releases wrote.

`migrated` brings a stored provenance up to date as it is read. It marks the fixture as outdated if
a correction would change its arrays but not its recipe. Other corrections do change the recipe, so
the usual comparison already finds the fixture stale. For those, `correction_of_field` gives the
likely cause.
"""

import re
from typing import Any

from layerclaims.corrections import Correction
from layerclaims.datasets.states import SERVED

_Content = dict[str, Any]  # a provenance as it is stored

# These formats did not record the release that wrote them.
_RELEASE_BY_FORMAT = {1: "0.1.0", 2: "0.2.0"}
# A first token with this many times the last token's norm is an attention sink.
_SINK_NORM_RATIO = 10
# Formats 1 and 2 merely remarked on these faults. Each key is a phrase of such a remark.
_CORRECTION_BY_REMARK = {
    "declares the similarity": Correction.SIMILARITY,
    "declares a prompt for": Correction.PROMPTS,
    "runs past the target": Correction.TOKENS,
    "last block is not read": Correction.LOADING,
    "adapter changes nothing": Correction.LOADING,
    "writes the date": Correction.LOADING,
}
# A correction may have changed these keys of a set's recipe.
_CORRECTION_BY_KEY_OF_SET = {
    "digest": Correction.TABLES,
    "rest": Correction.TREC_EVAL,
    "spaces": Correction.AS_WRITTEN,
    "groups": Correction.LINKED,
    "own": Correction.OWN_DOCUMENT,
}
# A correction added each of these keys to an experiment's recipe.
_CORRECTION_BY_NEW_KEY_OF_EXPERIMENT = {
    "at": Correction.EDITED_PLACE,
    "site": Correction.DIRECTION_SITE,
    "layer_numbers": Correction.DIRECTION_SITE,
    "random_directions": Correction.RANDOM_DIRECTIONS,
    "scored_tokens": Correction.SCORED_TOKENS,
}


def migrated(content: _Content) -> _Content:
    """Return a stored provenance with the keys that the present release would have written."""
    if content["format"] in _RELEASE_BY_FORMAT:
        return _from_format_1_or_2(content)
    if _has_half_precision_logits(content):
        return content | {"outdated": Correction.FLOAT32_HEAD.name}
    return content


def correction_of_field(
    field: str, stored_value: object, default_pooling: str
) -> Correction | None:
    """Find a correction that could explain why a field of an older fixture's recipe differs now.

    Parameters
    ----------
    field : The dotted field, such as "stimuli.sets.nouns.digest".
    stored_value : The fixture's value for it, or None if the fixture lacks it.
    default_pooling : The pooling that the model gets when the registration sets none.
    """
    key = field.rpartition(".")[2]
    if stored_value is None:
        if re.fullmatch(r"stimuli\.(sets|probes)\.[^.]+\.units", field):
            return Correction.UNITS
        if re.fullmatch(r"stimuli\.probes\.[^.]+\.scores", field):
            return Correction.MARGINS
        if field.startswith("stimuli.experiments."):
            return _CORRECTION_BY_NEW_KEY_OF_EXPERIMENT.get(key)
    if field.startswith("stimuli.sets."):
        return _CORRECTION_BY_KEY_OF_SET.get(key)
    if field == "pooling" and stored_value == "mean" and default_pooling == SERVED:
        return Correction.SERVED
    return None


def _has_half_precision_logits(content: _Content) -> bool:
    """Tell whether a fixture's experiments ran in half precision before logits were in float32."""
    has_experiments = bool(content["recipe"]["stimuli"].get("experiments"))
    is_half = content.get("dtype") in ("float16", "bfloat16")
    return has_experiments and is_half and Correction.FLOAT32_HEAD.is_after(content["release"])


def _from_format_1_or_2(content: _Content) -> _Content:
    """Fill in the keys that these formats lacked, from their recipe and their remarks."""
    recipe = content["recipe"]
    remarks = "; ".join(content.get("flags", ()))
    updated = content | {"release": _RELEASE_BY_FORMAT[content["format"]]}
    if content["format"] == 1:
        # It does not say which settings came from the command line, so assume that any may have.
        updated["chosen"] = [key for key in ("dtype", "pooling", "prompt") if key in recipe]
        updated["from_folder"] = content["origin"] == "folder"
    if content.get("declared") or recipe["pooling"] == SERVED:
        updated["default_pooling"] = SERVED
    unknown_percent = re.search(r"(\d+)% of its tokens are unknown", remarks)
    if unknown_percent:
        # The remark was made only above 2%, so a rounded "2%" stands for a little more.
        updated["unknown"] = max(int(unknown_percent[1]), 2.1) / 100
    if "int8" in recipe["stimuli"].get("precisions", ()):  # There was only one way to quantise.
        updated["recipe"] = recipe | {"stimuli": recipe["stimuli"] | {"int8": "buckets"}}
    correction = _correction_of_arrays(content, remarks)
    updated["outdated"] = correction.name if correction else None
    return updated


def _correction_of_arrays(content: _Content, remarks: str) -> Correction | None:
    """Find a correction that would change the arrays of format 1 or 2, but not their recipe."""
    recipe = content["recipe"]
    if recipe["stimuli"].get("probes"):
        return Correction.FOLDS
    for phrase, correction in _CORRECTION_BY_REMARK.items():
        if phrase in remarks:
            return correction
    if "router" in remarks and recipe.get("prompt") is None:
        return Correction.PROMPTS
    if "no start token" in remarks and "bos" not in recipe["stimuli"]:
        return Correction.START
    first_token_is_sink = (content.get("first_token_ratio") or 0) > _SINK_NORM_RATIO
    if recipe["pooling"] == "mean" and first_token_is_sink:
        return Correction.START
    if "a limit of" in (content.get("declared") or "") and not recipe.get("max_tokens"):
        return Correction.LIMIT
    if recipe["pooling"] == "last" and content.get("truncated"):
        return Correction.TOKENS
    return None
