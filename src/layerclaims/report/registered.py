"""What the documents say of a study whatever a run found: its names, its checks and its lock."""

import itertools
from functools import cached_property

from layerclaims._words import listing
from layerclaims.errors import LayerclaimsError
from layerclaims.registration.lock import Change, Lock
from layerclaims.report.rendering import slug
from layerclaims.study import Study
from layerclaims.verdicts.results import grouped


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

    def claim_of(self, change: Change) -> str | None:
        """The claim that a change is to. An id may itself hold a dot."""
        section, _, path = change.field.partition(".")
        if section not in ("claims", "headline_parts"):
            return None
        names = itertools.accumulate(path.split("."), lambda start, step: f"{start}.{step}")
        return next((name for name in names if name in self.registration.claims), None)

    @cached_property
    def code_changes(self) -> list[Change]:
        return [change for change in self.changes.get(None, ()) if change.file]

    @cached_property
    def changes(self) -> dict[str | None, list[Change]]:
        """Every change since the lock, by its claim."""
        lock, unamended, _ = self.lock
        amended = [change for each in lock.amendments for change in each.changes] if lock else []
        return grouped([*amended, *unamended], self.claim_of)
