"""Whether a finding survives its variants and its controls."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from pydantic import BaseModel, Field, computed_field

from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Overall


class Robustness(StrEnum):
    ROBUST = "robust"
    FRAGILE = "fragile"
    NO_DIFFERENT = "no different from its control"
    UNDECIDED = "undecided"


class Answer(BaseModel):
    failed_controls: list[str]
    flips: list[str]
    checks: int
    unknown: int
    is_decided: bool = Field(True, exclude=True)  # whether the finding itself is

    @computed_field  # type: ignore[prop-decorator]
    @property
    def word(self) -> Robustness:
        if self.failed_controls:
            return Robustness.NO_DIFFERENT
        if self.flips:
            return Robustness.FRAGILE
        return Robustness.ROBUST if self.is_decided and not self.unknown else Robustness.UNDECIDED

    @property
    def reason(self) -> str:
        """What the checks came to, apart from those that overturn it."""
        said = [] if self.is_decided else ["the claim itself has no answer"]
        if self.word in (Robustness.ROBUST, Robustness.UNDECIDED) and self.is_decided:
            said.append(f"checks passed: {self.checks - self.unknown} of {self.checks}")
        if self.unknown:
            said.append(f"checks without an answer: {self.unknown} of {self.checks}")
        return ". ".join(clause[0].upper() + clause[1:] for clause in said)


def overturns(check: Overall, finding: Verdict, *, is_control: bool) -> bool:
    """A variant does if it decides the other way; a control, if the effect does not beat it."""
    if is_control:
        return check.verdict is Verdict.NOT_SUPPORTED
    return check.verdict.decided and finding.decided and check.verdict != finding


def answer(
    finding: Verdict, variants: Sequence[Overall], controls: Sequence[Overall], expected: int
) -> Answer:
    """Weigh a finding's checks, of which `expected` are registered.

    Robust needs an answer from every check, and from the finding itself.
    """

    def names(checks: Iterable[Overall]) -> list[str]:
        return [check.part or check.claim for check in checks]

    variants = [each for each in variants if each.verdict.decided]
    controls = [each for each in controls if each.verdict.decided]
    return Answer(
        failed_controls=names(c for c in controls if overturns(c, finding, is_control=True)),
        flips=names(v for v in variants if overturns(v, finding, is_control=False)),
        checks=expected,
        unknown=expected - len(variants) - len(controls),
        is_decided=finding.decided,
    )


def part_checked(finding: ClaimSpec, check: ClaimSpec, part: str) -> str:
    """Which part of a finding one part of its check is about.

    That is the part of its name; or else the one whose settings it repeats; or else the first.
    """
    if finding.over_parts:
        return ""
    if part in finding.part_names:
        return part
    settings = check.settings_for(part).items()
    own = finding.parts if isinstance(finding.parts, dict) else {}
    repeated = (name for name in own if all(each in settings for each in own[name].items()))
    return max(repeated, key=lambda name: len(own[name]), default=finding.part_names[0])
