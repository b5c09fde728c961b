"""What the documents say of a study whatever a run found: its names, its checks and its lock."""

import itertools
from functools import cached_property

from layerclaims._words import listing
from layerclaims.claims.registration.lock import Change, Lock, Rehearsed
from layerclaims.claims.registration.versions import History
from layerclaims.claims.study import Description, Study, rehearsals
from layerclaims.claims.verdicts.preregistration_status import is_before_any_evidence
from layerclaims.claims.verdicts.results import grouped
from layerclaims.errors import LayerclaimsError
from layerclaims.report import amendments
from layerclaims.report.rendering import slug


class Registered:
    def __init__(self, study: Study) -> None:
        self.study, self.name, self.registration = study, study.name, study.registration
        self.anchor = slug(study.name)
        self.source_cohorts = [name for name, c in self.registration.cohorts.items() if c.source]

    @cached_property
    def _checks(self) -> dict[str | None, list[tuple[str | None, str]]]:
        specs = self.registration.claims.items()
        links = (
            (of, name) for name, s in specs for of in dict.fromkeys([s.variant_of, s.control_for])
        )
        return grouped(links, lambda link: link[0])

    def checks_of(self, claim: str) -> list[str]:
        """The registered variants and controls of a claim."""
        return [name for _, name in self._checks.get(claim, ())]

    def label(self, name: str) -> str:
        """The short name of a model; a cohort's is its own."""
        return name if name in self.registration.cohorts else self.study.model(name).label

    def described(self, cohort: str) -> str:
        """A cohort in the reader's words: its description, or else its models."""
        if not (spec := self.registration.cohorts.get(cohort)):
            return self.label(cohort)
        names = [self.label(model) for model in spec.models]
        return spec.description or (
            listing(names) if 0 < len(names) < 4 else f"the cohort {cohort}"
        )

    def by_flag(self, flags: dict[str, list[str]]) -> dict[str, str]:
        """Each list of models, in words, with the flags that just those models have."""

        def models_with(flag: str) -> str:
            return listing(self.label(model) for model, own in flags.items() if flag in own)

        distinct = dict.fromkeys(itertools.chain(*flags.values()))
        return {who: "; ".join(own) for who, own in grouped(distinct, models_with).items()}

    @cached_property
    def lock(self) -> tuple[Lock | None, list[Change], str]:
        """The lock, the changes since it that no amendment covers, and the present digest."""
        try:
            lock, changes = self.study.lock(), self.study.changes_since_lock()
            meaning = lock.meaning if lock and not changes else self.study.meaning()
            return lock, changes, meaning.digest
        except LayerclaimsError:  # the run reports this as a problem
            return None, [], ""

    @cached_property
    def versions(self) -> History | None:
        """Each version of the study since its lock, if it has a lock that can be read."""
        return self.study.history() if self.lock[0] else None

    @cached_property
    def rehearsals(self) -> dict[str, Rehearsed]:
        """The latest rehearsal of each claim that has not changed since."""
        try:
            return rehearsals.outcomes(self.study)
        except LayerclaimsError:  # The gate reports this as a problem.
            return {}

    @cached_property
    def early_amendments(self) -> list[bool]:
        """For each amendment, whether it was made before any model was read."""
        lock = self.lock[0]
        if lock is None:
            return []
        indices = range(len(lock.amendments))
        return [is_before_any_evidence(self.study, lock, index) for index in indices]

    @cached_property
    def history(self) -> list[list[amendments.Entry]]:
        """What each amendment changed; and last, what has changed since with none."""
        lock, unamended, _ = self.lock
        amended = [each.changes for each in lock.amendments] if lock else []
        return amendments.in_words(self.registration.claims, [*amended, unamended])

    @cached_property
    def changes(self) -> dict[str | None, list[amendments.Entry]]:
        """Every change since the lock that did not precede all evidence, by its claim."""
        is_early = [*self.early_amendments, False]
        entries = []
        for own_entries, came_first in zip(self.history, is_early, strict=True):
            if not came_first:
                entries += own_entries
        return grouped(entries, lambda entry: entry.claim)

    @cached_property
    def description(self) -> Description:
        try:
            return self.study.kind.describe()
        except LayerclaimsError:  # the run reports this as a problem
            return Description("The data cannot be read.", [], "data that cannot be read", "")

    @property
    def source(self) -> str:
        """Its short name, if it has one."""
        source = self.registration.report.source
        return source.name if source else ""
