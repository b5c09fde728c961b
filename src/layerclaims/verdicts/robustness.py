"""Whether a finding survives its variants and its controls."""

from collections.abc import Sequence
from enum import StrEnum

from pydantic import BaseModel, computed_field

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
            said.append(f"checks without evidence: {self.unknown} of {self.checks}")
        return ". ".join(clause[0].upper() + clause[1:] for clause in said)


def answer(
    finding: Verdict, variants: Sequence[Overall], controls: Sequence[Overall], expected: int
) -> Answer:
    """Weigh a finding's checks, of which `expected` are registered.

    A variant flips the finding if it gets another verdict. A control claims that the effect
    exceeds a null, and is failed unless it is supported. Robust needs every check evaluated.
    """

    def others(checks: Sequence[Overall], verdict: Verdict) -> list[str]:
        fine = (verdict, Verdict.NOT_EVALUATED)
        return [check.part or check.claim for check in checks if check.verdict not in fine]

    flips, failed = others(variants, finding), others(controls, Verdict.SUPPORTED)
    unknown = expected - sum(c.verdict != Verdict.NOT_EVALUATED for c in [*variants, *controls])
    return Answer(failed_controls=failed, flips=flips, checks=expected, unknown=unknown)
