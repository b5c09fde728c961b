"""Presets: keys that a group of claims share, written once and copied in before validation."""

from typing import Any

from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.errors import unknown

_MERGED = ("settings", "holds")  # key by key; any other value is replaced whole


def _chosen(claim: str, given: Any, presets: dict[str, Any]) -> list[dict[str, Any]]:
    names = given if isinstance(given, list) else [given]
    for name in names:
        if not isinstance(name, str) or name not in presets:
            raise ValueError(f"claims.{claim}.preset: {unknown('preset', str(name), presets)}")
    return [presets[name] for name in names]


def _laid_over(tables: list[dict[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for table in tables:
        for key, value in table.items():
            below = found.get(key)
            merged = key in _MERGED and isinstance(below, dict) and isinstance(value, dict)
            found[key] = found[key] | value if merged else value
    return found


def expanded(content: dict[str, Any]) -> dict[str, Any]:
    """A registration's content as it would be without presets. A claim's own keys come last."""
    content = dict(content)
    presets, claims = content.pop("presets", {}), content.get("claims")
    if not isinstance(presets, dict) or not all(isinstance(p, dict) for p in presets.values()):
        raise ValueError("presets: write each as a table, [presets.NAME], of a claim's keys")
    for name, preset in presets.items():
        for key in preset:
            if key not in ClaimSpec.model_fields:
                raise ValueError(f"presets.{name}: {unknown('key', key, ClaimSpec.model_fields)}")
    if isinstance(claims, dict):
        content["claims"] = dict(claims)
        for name, claim in claims.items():
            if isinstance(claim, dict) and "preset" in claim:
                own = {key: value for key, value in claim.items() if key != "preset"}
                tables = [*_chosen(name, claim["preset"], presets), own]
                content["claims"][name] = _laid_over(tables)
    return content


def source_of(content: dict[str, Any], place: list[str]) -> list[str]:
    """Where the value at a place in the expanded content is written."""
    if len(place) > 2 and place[0] == "claims":
        claim, key = content["claims"][place[1]], place[2]
        if isinstance(claim, dict) and key not in claim:
            given = claim.get("preset", [])
            for name in reversed(given if isinstance(given, list) else [given]):
                if key in content["presets"][name]:
                    return ["presets", name, *place[2:]]
    return place
