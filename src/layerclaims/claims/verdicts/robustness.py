"""Decide whether a claim's verdict survives its checks.

A *check* is another claim that examines this one. A *variant* repeats it with another fair choice
of analysis, and a *control* claims that its effect beats a null such as shuffled labels. A check
never changes the verdict that it examines. The report shows the two side by side.
"""

from collections.abc import Sequence
from enum import StrEnum

from pydantic import BaseModel, Field, computed_field

from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Overall


class Robustness(StrEnum):
    """How a verdict fares under its checks."""

    ROBUST = "robust"
    FRAGILE = "fragile"
    NO_DIFFERENT = "no different from its control"
    UNDECIDED = "undecided"


class RobustnessSummary(BaseModel):
    """What the checks of one verdict came to. The fields are keys of `results.json`.

    Attributes
    ----------
    failed_controls : The names of the controls that the effect does not beat.
    flips : The names of the variants that decide the other way.
    checks : How many checks are registered.
    unknown : How many of those were inconclusive, or did not run.
    is_decided : Whether the verdict that they examine is itself decided.
    """

    failed_controls: list[str]
    flips: list[str]
    checks: int
    unknown: int
    is_decided: bool = Field(True, exclude=True)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def word(self) -> Robustness:
        """The conclusion. A verdict is robust only if it and all its checks are decided."""
        if self.failed_controls:
            return Robustness.NO_DIFFERENT
        if self.flips:
            return Robustness.FRAGILE
        if self.is_decided and not self.unknown:
            return Robustness.ROBUST
        return Robustness.UNDECIDED

    @property
    def reason(self) -> str:
        """Sentences that count the checks, apart from any that overturn the verdict."""
        sentences = []
        if not self.is_decided:
            sentences.append("The claim itself has no answer")
        elif self.word in (Robustness.ROBUST, Robustness.UNDECIDED):
            sentences.append(f"Checks passed: {self.checks - self.unknown} of {self.checks}")
        if self.unknown:
            sentences.append(f"Checks without an answer: {self.unknown} of {self.checks}")
        return ". ".join(sentences)


def overturns(check: Overall, finding: Verdict, *, is_control: bool) -> bool:
    """Tell whether a check speaks against `finding`, the verdict that it examines.

    A control does so if it is not supported, and a variant if it decides the other way.
    """
    if is_control:
        return check.verdict is Verdict.NOT_SUPPORTED
    return check.verdict.decided and finding.decided and check.verdict != finding


def summarise_checks(
    finding: Verdict, variants: Sequence[Overall], controls: Sequence[Overall], expected: int
) -> RobustnessSummary:
    """Sum up how a verdict fares under the variants and the controls that ran.

    `expected` is the number of its checks in the registration, including any that did not run.
    """
    decided_count = sum(check.verdict.decided for check in [*variants, *controls])
    return RobustnessSummary(
        failed_controls=_names_of_overturning(controls, finding, is_control=True),
        flips=_names_of_overturning(variants, finding, is_control=False),
        checks=expected,
        unknown=expected - decided_count,
        is_decided=finding.decided,
    )


def _names_of_overturning(
    checks: Sequence[Overall], finding: Verdict, *, is_control: bool
) -> list[str]:
    """Name each check that speaks against `finding`, by its part or else by its claim."""
    names = []
    for check in checks:
        if overturns(check, finding, is_control=is_control):
            names.append(check.part or check.claim)
    return names


def examined_part(finding: ClaimSpec, check: ClaimSpec, part: str) -> str:
    """Find which part of the claim `finding` is examined by one part of its check.

    That is the part with the same name. Failing that, it is the part whose settings the check
    repeats, or the most specific of several. Failing that too, it is the first part.
    """
    if finding.quorum_of_parts:  # The claim has one verdict for all its parts.
        return ""
    if part in finding.part_names:
        return part
    check_settings = check.settings_for(part)
    shared_setting_counts = {}
    if isinstance(finding.parts, dict):
        for name, settings in finding.parts.items():
            if settings.items() <= check_settings.items():
                shared_setting_counts[name] = len(settings)
    if not shared_setting_counts:
        return finding.part_names[0]
    return max(shared_setting_counts, key=lambda name: shared_setting_counts[name])
