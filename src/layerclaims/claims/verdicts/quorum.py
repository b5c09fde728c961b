"""The four verdicts, and the counting rule by which several verdicts add up to one."""

from collections.abc import Iterable
from enum import StrEnum

from layerclaims.claims.registration import claims
from layerclaims.claims.registration.claims import Quorum


class Verdict(StrEnum):
    """What the evidence says about a claim."""

    SUPPORTED = "supported"
    NOT_SUPPORTED = "not supported"
    INCONCLUSIVE = "inconclusive"  # There is evidence, but it cannot decide.
    NOT_EVALUATED = "not evaluated"  # The evidence is missing.

    @classmethod
    def of(cls, holds: bool) -> "Verdict":
        """Return SUPPORTED for True, and NOT_SUPPORTED for False."""
        return cls.SUPPORTED if holds else cls.NOT_SUPPORTED

    @property
    def decided(self) -> bool:
        """Whether the evidence settled the question, one way or the other."""
        return self in (Verdict.SUPPORTED, Verdict.NOT_SUPPORTED)


def combine(verdicts: Iterable[Verdict], quorum: Quorum) -> Verdict:
    """Decide whether enough verdicts are supported: all, a majority, or at least so many.

    Undecided verdicts still count towards the total, and the result is decided only if they could
    not change it. Two supported layers of three are a majority whatever the third is. But one
    supported, one not supported and one inconclusive layer are inconclusive together.
    """
    verdicts = list(verdicts)
    if not verdicts:
        return Verdict.INCONCLUSIVE
    needed = claims.cells_needed(quorum, len(verdicts))
    if verdicts.count(Verdict.SUPPORTED) >= needed:
        return Verdict.SUPPORTED
    if set(verdicts) == {Verdict.NOT_EVALUATED}:
        return Verdict.NOT_EVALUATED
    if needed > len(verdicts):  # "At least 5 layers" cannot be tested on a model with 4.
        return Verdict.INCONCLUSIVE
    could_be_supported = len(verdicts) - verdicts.count(Verdict.NOT_SUPPORTED)
    if could_be_supported < needed:
        return Verdict.NOT_SUPPORTED
    if Verdict.NOT_EVALUATED in verdicts:
        return Verdict.NOT_EVALUATED
    return Verdict.INCONCLUSIVE
