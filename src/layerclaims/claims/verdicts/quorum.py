"""The four verdicts, and how those of cells add up to that of a claim."""

from collections.abc import Iterable
from enum import StrEnum

from layerclaims.claims.registration import claims
from layerclaims.claims.registration.claims import Quorum


class Verdict(StrEnum):
    SUPPORTED = "supported"
    NOT_SUPPORTED = "not supported"
    INCONCLUSIVE = "inconclusive"
    NOT_EVALUATED = "not evaluated"

    @classmethod
    def of(cls, holds: bool) -> "Verdict":
        return cls.SUPPORTED if holds else cls.NOT_SUPPORTED

    @property
    def decided(self) -> bool:
        return self in (Verdict.SUPPORTED, Verdict.NOT_SUPPORTED)


def combine(verdicts: Iterable[Verdict], quorum: Quorum) -> Verdict:
    """Whether enough of `verdicts` are supported: all, more than half, or at least so many.

    The unknown ones stay in the denominator, and the answer is given only if they could not
    change it. Otherwise it is not evaluated while evidence is missing, else inconclusive. So is
    a count that there are too few cells to reach.
    """
    cells = list(verdicts)
    if not cells:
        return Verdict.INCONCLUSIVE
    needed = claims.needed(quorum, len(cells))
    if cells.count(Verdict.SUPPORTED) >= needed:
        return Verdict.SUPPORTED
    if set(cells) == {Verdict.NOT_EVALUATED}:
        return Verdict.NOT_EVALUATED
    if needed > len(cells):
        return Verdict.INCONCLUSIVE
    if len(cells) - cells.count(Verdict.NOT_SUPPORTED) < needed:
        return Verdict.NOT_SUPPORTED
    return Verdict.NOT_EVALUATED if Verdict.NOT_EVALUATED in cells else Verdict.INCONCLUSIVE
