"""Work out how a study, and each of its claims, stands against the study's lock.

A lock or a fixture that cannot be read has already failed the run, with its own message. The report
must still be written, so the views here catch that error and carry on without the file.
"""

from functools import cached_property
from typing import NamedTuple

from layerclaims.claims.registration.lock import Change, Lock, RehearsalOutcome
from layerclaims.claims.registration.versions import StudyHistory
from layerclaims.claims.study import Study, rehearsals
from layerclaims.claims.verdicts.preregistration_status import ClaimStatus, is_before_any_evidence
from layerclaims.claims.verdicts.results import Cell, grouped
from layerclaims.errors import LayerclaimsError
from layerclaims.report.amendments import DescribedChange, describe_history


class AmendmentView(NamedTuple):
    """One amendment to a lock, with its changes in words."""

    time: str  # in ISO format, in UTC
    reason: str
    precedes_evidence: bool  # whether it was made before any model was run
    changes: list[DescribedChange]


class LockView:
    """A study's lock, and all that has happened to the registration since.

    Attributes
    ----------
    lock : None if the study is not locked.
    unamended_changes : The changes since the lock that no amendment covers.
    digest : The digest of the registration as it stands now.
    """

    def __init__(self, study: Study) -> None:
        self.study = study
        self.lock: Lock | None = None
        self.unamended_changes: list[Change] = []
        self.digest = ""
        try:
            lock = study.lock()
            changes = study.changes_since_lock()
            meaning = lock.meaning if lock and not changes else study.meaning()
            self.digest = meaning.digest
        except LayerclaimsError:
            return
        self.lock = lock
        self.unamended_changes = changes

    @cached_property
    def versions(self) -> StudyHistory | None:
        """Each version of the study since its lock, if it has one."""
        return self.study.history() if self.lock else None

    @cached_property
    def rehearsals(self) -> dict[str, RehearsalOutcome]:
        """The latest rehearsal of each claim that has not changed since it was rehearsed."""
        try:
            return rehearsals.outcomes(self.study)
        except LayerclaimsError:
            return {}

    @cached_property
    def _described_history(self) -> list[list[DescribedChange]]:
        """The changes of each amendment in words, followed by those that no amendment covers."""
        history = []
        if self.lock:
            history = [amendment.changes for amendment in self.lock.amendments]
        history.append(self.unamended_changes)
        return describe_history(self.study.registration.claims, history)

    @cached_property
    def amendments(self) -> list[AmendmentView]:
        """The amendments, the earliest first."""
        if self.lock is None:
            return []
        views = []
        for index, amendment in enumerate(self.lock.amendments):
            precedes_evidence = is_before_any_evidence(self.study, self.lock, index)
            changes = self._described_history[index]
            views.append(AmendmentView(amendment.at, amendment.reason, precedes_evidence, changes))
        return views

    @property
    def unamended_descriptions(self) -> list[DescribedChange]:
        """The `unamended_changes` in words."""
        return self._described_history[-1]

    @cached_property
    def late_changes_by_claim(self) -> dict[str | None, list[DescribedChange]]:
        """Every change since the lock, apart from the amendments that preceded all evidence."""
        changes = []
        for amendment in self.amendments:
            if not amendment.precedes_evidence:
                changes.extend(amendment.changes)
        changes.extend(self.unamended_descriptions)
        return grouped(changes, lambda change: change.claim)


class PreregistrationView:
    """Whether one claim was fixed before its evidence existed, and what its rehearsal found.

    A registration gives each claim a status, such as "registered" or "post hoc". The report repeats
    "registered" only if the lock bears that out, and otherwise says "post hoc" and gives a reason.
    """

    def __init__(self, locking: LockView, claim_name: str, cells: list[Cell]) -> None:
        self._locking = locking
        self._claim_name = claim_name
        self._cells = cells
        self._declared_status = locking.study.registration.claims[claim_name].status

    @cached_property
    def _against_lock(self) -> ClaimStatus | None:
        """The claim's standing against the lock, or None if the study is not locked."""
        lock, versions = self._locking.lock, self._locking.versions
        if lock is None or versions is None:
            return None
        return ClaimStatus(self._locking.study, lock, versions, self._claim_name, self._cells)

    def _post_hoc_reason_for(self, cells: list[Cell]) -> str:
        if self._declared_status != "registered":
            return ""
        try:
            if self._against_lock is None:
                return "the study has no lock"
            return self._against_lock.why_post_hoc(cells)
        except LayerclaimsError:
            return "its evidence cannot be read"

    @cached_property
    def post_hoc_reason(self) -> str:
        """A clause that says why a claim marked as registered is post hoc, or else ""."""
        return self._post_hoc_reason_for(self._cells)

    @property
    def status(self) -> str:
        """The status of the claim as a whole."""
        return "post hoc" if self.post_hoc_reason else self._declared_status

    def status_of(self, cells: list[Cell]) -> str:
        """Return the status of a verdict that rests on only these cells.

        It can be better than the whole claim's, if only other models were run before the lock.
        """
        return "post hoc" if self._post_hoc_reason_for(cells) else self._declared_status

    @cached_property
    def status_by_cohort(self) -> dict[str, str]:
        """The status of the claim in each cohort, judged on that cohort's cells alone."""
        cells_by_cohort = grouped(self._cells, lambda cell: cell.cohort)
        return {cohort: self.status_of(cells) for cohort, cells in cells_by_cohort.items()}

    @cached_property
    def original_criterion(self) -> str:
        """The criterion as first registered, if it was changed after the evidence existed."""
        lock = self._locking.lock
        if lock is None or not (lock.amendments or self._locking.unamended_changes):
            return ""
        try:
            if self._against_lock is None:
                return ""
            return self._against_lock.deviation.original_rule
        except LayerclaimsError:
            return ""

    @property
    def rehearsal(self) -> RehearsalOutcome | None:
        return self._locking.rehearsals.get(self._claim_name)

    @property
    def warning(self) -> str:
        """The sentence that every document carries if a rehearsal found the claim doubtful."""
        return self.rehearsal.warning if self.rehearsal else ""

    def warning_about(self, subject: str) -> str:
        """Return the `warning` with the claim called `subject`, for use away from the claim."""
        return self.warning.replace("this claim", subject)
