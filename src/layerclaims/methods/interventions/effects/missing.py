"""Say which attributes a result lacks, why, and how to get a result that has them."""

import numpy as np

from layerclaims.methods.interventions.effects.data import CAPTURES, EffectData

_OF_A_SOURCE = ("source", "gap", "restored", "simultaneous_restored")
_OF_A_SLOPE = ("slope", "slope_by_row", "wrong_way")


def missing_attributes(data: EffectData) -> dict[str, str]:
    """Map each attribute that other results have, and this one lacks, to the reason."""
    reasons = {}
    if not data.is_edit:
        reasons["unedited"] = "It makes no edit, so read its `by_row`"
    if "source" not in data.arrays:
        reason = "It has no source to restore. Use `patch` for that, or read this one's `effect`"
        reasons |= dict.fromkeys(_OF_A_SOURCE, reason)
    if not data.draw_count:
        reasons["null"] = (
            "It has no random heads or directions. Those are drawn for an edit of given `heads` or "
            "of a `direction`, if `draws` is above 0"
        )
    if "direct/by_row" not in data.arrays:
        reasons["direct"] = (
            "It holds no direct effects beside its own. Ask an edit for both, with `direct` set "
            "to true"
        )
    if data.precision_error is None:
        reasons["precision_error"] = (
            "It is measured only in half precision, or if a model amplifies rounding"
        )
    for prefix in CAPTURES:
        if not data.arrays_under(prefix):
            captured = prefix.removeprefix("unedited_")
            reasons[prefix] = f"Ask `intervene` to capture {captured} to get them"
    return reasons | _missing_slopes(data)


def _missing_slopes(data: EffectData) -> dict[str, str]:
    scales = data.arrays.get("scales")
    if scales is None or not scales.any():
        return dict.fromkeys(_OF_A_SLOPE, "A slope needs `steer`, with a scale other than 0")
    if data.compares_runs and np.any(scales < 0):
        reason = (
            f"The {data.quantity} responds alike to steering either way, so its slope is defined "
            "only if no scale is negative. Steer once with the direction and once with its "
            "negative, or score an answer"
        )
        return dict.fromkeys(_OF_A_SLOPE, reason)
    if data.compares_runs:
        reason = (
            f"The {data.quantity} can leave its unedited value in only one way, so no way is "
            "wrong. Score an answer against a foil"
        )
        return {"wrong_way": reason}
    if data.metric == "loss" and data.alternative == "two-sided":
        reason = (
            "A loss is better when it falls, so say which way steering should move it. Set "
            '`alternative` to "less" for down, or to "greater" for up'
        )
        return {"wrong_way": reason}
    return {}
