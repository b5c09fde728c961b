"""Apply presets, which hold the keys that several claims share.

    [presets.strict]
    criterion = { above = 0.5 }

    [claims.readable]
    preset = "strict"

A preset's keys are copied into each claim before validation. No other code sees presets, so moving
keys into one changes neither a study's meaning nor its lock.
"""

from typing import Any

from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.errors import unknown

_Table = dict[str, Any]
# These tables are merged key by key. Any other value replaces the earlier one whole.
_MERGED_TABLES = ("settings", "holds")


def expand(content: _Table) -> _Table:
    """Return a registration's content as it would be written without presets.

    A later preset overrides an earlier one, and a claim's own keys override them all. A fault in
    the presets raises ValueError.
    """
    expanded = dict(content)
    presets = expanded.pop("presets", {})
    _check_presets(presets)
    claims = content.get("claims")
    if isinstance(claims, dict):  # If not, validation says what is wrong.
        expanded["claims"] = {
            name: _expand_claim(name, claim, presets) for name, claim in claims.items()
        }
    return expanded


def where_written(content: _Table, location: list[str]) -> list[str]:
    """Turn a location in the expanded content into the place where the file gives that value.

    For the example above, ["claims", "readable", "criterion", "above"] becomes
    ["presets", "strict", "criterion", "above"].
    """
    if len(location) < 3 or location[0] != "claims":
        return location
    _, claim_name, key, *inner_keys = location
    claim = content["claims"][claim_name]
    if isinstance(claim, dict) and key not in claim:
        for name in reversed(_preset_names(claim)):
            if key in content["presets"][name]:
                return ["presets", name, key, *inner_keys]
    return location


def _check_presets(presets: object) -> None:
    advice = "presets: write each as a table, [presets.NAME], of a claim's keys"
    if not isinstance(presets, dict):
        raise ValueError(advice)
    for name, preset in presets.items():
        if not isinstance(preset, dict):
            raise ValueError(advice)
        for key in preset:
            if key not in ClaimSpec.model_fields:
                raise ValueError(f"presets.{name}: {unknown('key', key, ClaimSpec.model_fields)}")


def _preset_names(claim: _Table) -> list[Any]:
    names = claim.get("preset", [])
    return names if isinstance(names, list) else [names]


def _expand_claim(claim_name: str, claim: object, presets: dict[str, _Table]) -> object:
    if not isinstance(claim, dict) or "preset" not in claim:
        return claim
    expanded: _Table = {}
    for name in _preset_names(claim):
        if not isinstance(name, str) or name not in presets:
            cause = unknown("preset", str(name), presets)
            raise ValueError(f"claims.{claim_name}.preset: {cause}")
        _override(expanded, presets[name])
    _override(expanded, claim)
    del expanded["preset"]
    return expanded


def _override(claim: _Table, overrides: _Table) -> None:
    for key, value in overrides.items():
        earlier = claim.get(key)
        if key in _MERGED_TABLES and isinstance(earlier, dict) and isinstance(value, dict):
            claim[key] = earlier | value
        else:
            claim[key] = value
