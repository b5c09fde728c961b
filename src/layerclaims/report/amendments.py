"""Describe the changes to a locked registration in words.

A lock lists each change as a dotted key with its old and its new value, such as
`claims.falls.criterion.below: 0 -> 0.1`. A reader is better served by the claim's whole rule before
and after. The lock does not store those rules, so they are rebuilt: starting from the present
claims, the amendments are undone one by one, from the latest to the earliest.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pydantic import ValidationError

from layerclaims._words import listing
from layerclaims.claims.registration.claims import ClaimSpec, Holds
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.registration.lock import Change
from layerclaims.claims.verdicts.results import grouped


class DescribedChange(NamedTuple):
    """All that one amendment did to one claim, or one thing that it did elsewhere."""

    claim: str | None  # None if the change is not to a claim that still exists
    text: str  # a clause, such as "it was added"
    diff: Sequence[str] = ()  # the lines of a unified diff, if the change is to a file of code


def describe_history(
    claims: Mapping[str, ClaimSpec], history: Sequence[list[Change]]
) -> list[list[DescribedChange]]:
    """Describe the changes of each amendment.

    `history` lists the amendments' changes, the earliest first, and the result is in that order.
    `claims` are as they stand after the last amendment.
    """
    rewound_claims = dict(claims)  # as they stood just after the amendment being described
    descriptions_by_amendment = []
    for changes in reversed(history):
        descriptions: list[DescribedChange] = []
        changes_by_claim = grouped(changes, lambda change: _claim_changed(change, claims))
        for name, claim_changes in changes_by_claim.items():
            if name is None:
                descriptions.extend(_describe_other_change(change) for change in claim_changes)
                continue
            text, earlier_spec = _describe_claim_changes(name, rewound_claims[name], claim_changes)
            rewound_claims[name] = earlier_spec
            descriptions.append(DescribedChange(name, text))
        descriptions_by_amendment.append(descriptions)
    return descriptions_by_amendment[::-1]


def _claim_changed(change: Change, claims: Mapping[str, ClaimSpec]) -> str | None:
    """Return which of these claims a change is to, if any."""
    section, *steps = change.field.split(".")
    if section not in ("claims", "headline_parts"):
        return None
    # A claim's id may itself hold dots, so try ever longer starts of the key.
    for length in range(1, len(steps) + 1):
        name = ".".join(steps[:length])
        if name in claims:
            return name
    return None


def _describe_other_change(change: Change) -> DescribedChange:
    if change.file:
        return DescribedChange(None, str(change), change.diff)
    return DescribedChange(None, _describe_setting(change.field, change))


def _describe_claim_changes(
    name: str, spec: ClaimSpec, changes: list[Change]
) -> tuple[str, ClaimSpec]:
    """Describe what one amendment did to a claim, which `spec` shows as it stood afterwards.

    Also return the claim with the rule that it had before that amendment.
    """
    changes_by_key = {}  # by the key within the claim, such as "criterion.below"
    first_part_changes = []
    for change in changes:
        if change.field == f"claims.{name}":
            return ("it was removed" if change.new is None else "it was added"), spec
        if change.field.startswith("claims."):
            changes_by_key[change.field.removeprefix(f"claims.{name}.")] = change
        else:
            first_part_changes.append(change)

    rule_changes = {}
    for key, change in changes_by_key.items():
        if key.startswith(("criterion.", "holds.")):
            rule_changes[key] = change
    earlier_spec = _undo_rule_changes(spec, rule_changes)

    clauses = []
    is_rule_reworded = earlier_spec.rule() != spec.rule()
    if is_rule_reworded:
        clauses.append(
            f"the old rule was that {earlier_spec.rule()}. The new rule is that {spec.rule()}"
        )
    for key, change in changes_by_key.items():
        if not (is_rule_reworded and key in rule_changes):
            clauses.append(_describe_setting(key.replace("_", " "), change))
    for change in first_part_changes:
        clauses.append(_describe_setting("its first part", change))
    return "; ".join(clauses), earlier_spec


def _undo_rule_changes(spec: ClaimSpec, changes_by_key: Mapping[str, Change]) -> ClaimSpec:
    """Return a claim as it was before these changes to its `criterion` and its `holds`.

    If the old values do not make a valid rule, return the claim as it is. Its changes are then
    described key by key.
    """
    rule = spec.model_dump(include={"criterion", "holds"})
    try:
        for dotted_key, change in changes_by_key.items():
            *table_names, key = dotted_key.split(".")
            table = rule
            for table_name in table_names:
                table = table[table_name]
            table[key] = change.old
        criterion = Criterion.model_validate(rule["criterion"])
        holds = Holds(**rule["holds"])
    except (ValidationError, LookupError, TypeError):
        return spec
    return spec.model_copy(update={"criterion": criterion, "holds": holds})


def _describe_setting(name: str, change: Change) -> str:
    if change.new is None:
        return f"{name} was removed, and had been {_describe_value(change.old)}"
    if change.old is None:
        return f"{name} was set to {_describe_value(change.new)}"
    return f"{name} went from {_describe_value(change.old)} to {_describe_value(change.new)}"


def _describe_value(value: object) -> str:
    """Word any TOML value. Of a table, only the keys that are set are named."""
    if isinstance(value, dict):
        settings = []
        for key, setting in value.items():
            is_unset = setting is False or setting in (None, "", [], {})
            if not is_unset:
                settings.append(f"{key} {_describe_value(setting)}")
        return f"({', '.join(settings)})" if settings else "its defaults"
    if isinstance(value, list):
        return listing(_describe_value(element) for element in value) or "nothing"
    if isinstance(value, str):
        return f"“{value}”"
    return str(value).lower().removesuffix(".0")
