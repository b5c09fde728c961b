"""Whether a finding survives its variants and its controls."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from pydantic import BaseModel, computed_field

from layerclaims.registration.claims import ClaimSpec
from layerclaims.verdicts.quorum import Verdict
from layerclaims.verdicts.results import Overall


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

    @computed_field  # type: ignore[prop-decorator]
    @property
    def word(self) -> Robustness:
        if self.failed_controls:
            return Robustness.NO_DIFFERENT
        if self.flips:
            return Robustness.FRAGILE
        return Robustness.UNDECIDED if self.unknown else Robustness.ROBUST

    @property
    def reason(self) -> str:
        said = []
        if self.failed_controls:
            said.append(f"does not beat: {'; '.join(self.failed_controls)}")
        if self.flips:
            said.append(f"flips with: {'; '.join(self.flips)}")
        if not said and self.checks > self.unknown:
            said.append(f"checks passed: {self.checks - self.unknown} of {self.checks}")
        if self.unknown:
            said.append(f"checks without an answer: {self.unknown} of {self.checks}")
        return ". ".join(clause[0].upper() + clause[1:] for clause in said)


def answer(
    finding: Verdict, variants: Sequence[Overall], controls: Sequence[Overall], expected: int
) -> Answer:
    """Weigh a finding's checks, of which `expected` are registered.

    A variant flips the finding if it decides otherwise. A control claims that the effect
    exceeds a null, and is failed if it is not supported. Robust needs an answer from every check.
    """

    def names(checks: Iterable[Overall]) -> list[str]:
        return [check.part or check.claim for check in checks]

    variants = [each for each in variants if each.verdict.decided]
    controls = [each for each in controls if each.verdict.decided]
    return Answer(
        failed_controls=names(each for each in controls if each.verdict != Verdict.SUPPORTED),
        flips=names(each for each in variants if each.verdict != finding),
        checks=expected,
        unknown=expected - len(variants) - len(controls),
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
