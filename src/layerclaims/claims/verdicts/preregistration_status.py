"""Decide, claim by claim, whether a verdict may be called registered.

A claim keeps that word only if nothing that decides its verdict changed after its evidence existed.
Evidence knows how many amendments the lock had when it was first computed, and each amendment knows
which evidence existed when it was made. Together they give the version of the study that stood
before the claim had any evidence, which is then compared with the present one.

The *lock* freezes a study's registration, data and code, and an *amendment* records a later change
to them. A *fixture* here is the file that holds one model's evidence, and not a pytest fixture. For
each named *set* of stimuli, it has a *stamp*: the time when the model first read that set, and the
number of amendments that each lock then had. The set name "" stands for all of a model's stimuli,
in a study without sets or an older fixture with only one date.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import ValidationError

from layerclaims._memo import memoise
from layerclaims._words import listing
from layerclaims.claims.registration.basis import BasisComparison, cohorts_of, reading_of
from layerclaims.claims.registration.claims import ClaimSpec
from layerclaims.claims.registration.levels import Level
from layerclaims.claims.registration.lock import Change, Lock
from layerclaims.claims.registration.versions import StudyHistory, Version
from layerclaims.claims.study import Model, Study
from layerclaims.claims.verdicts.results import Cell, grouped
from layerclaims.models.ledger import Stamp

_WORDS_FOR_KEYS = {"holds": "rule for which cells must hold", "figures": "printed figures"}


@memoise
def first_evidence_stamp(model: Model, sets: Sequence[str] = ()) -> Stamp:
    """Return when this model first read these sets, or any set, and which locks existed then.

    `sets` holds names of sets of stimuli. If it is empty, every set in the fixture is used.
    """
    provenance = model.fixture().provenance
    set_names = sets or provenance.first or [""]
    return Stamp.earliest(provenance.stamp(name, model.study.root) for name in set_names)


def is_before_any_evidence(study: Study, lock: Lock, index: int) -> bool:
    """Tell whether the lock's amendment with this index was made before any model was read.

    An amendment's `evidence` is empty if there was none, and None if an older format did not record
    it. The stamps of the fixtures that are present must also show that the amendment came first.
    """
    if lock.amendments[index].evidence:
        return False
    stamps = []
    for model in study.registration.model_ids:
        provenance = study.model(model).extracted.stored()
        if provenance:
            set_names = provenance.first or [""]
            stamps += [provenance.stamp(name, study.root) for name in set_names]
    if not stamps:  # An older amendment does not say, and no fixture is here to show it.
        return lock.amendments[index].evidence is not None
    return all(stamp.locks.get(lock.id, 0) > index for stamp in stamps)


class _EvidenceSource(NamedTuple):
    """One model whose evidence some cells rest on.

    Attributes
    ----------
    sets : The sets of stimuli that the cells resampled. It is empty if those are not known.
    cohort : The cohort in which the model was judged, or None if it served as a baseline.
    """

    model: Model
    sets: list[str]
    cohort: str | None


def _resampled_sets(cells: Sequence[Cell]) -> list[str]:
    """List the sets that some cells resampled, or nothing unless every cell says which it did."""
    names: set[str] = set()
    for cell in cells:
        if not cell.sets:
            return []
        names.update(cell.sets)
    return sorted(names)


def _evidence_sources(study: Study, claim: str, cells: Sequence[Cell]) -> Iterator[_EvidenceSource]:
    """Yield each model and each baseline behind those of the cells that were evaluated.

    A cell that names no model is about a whole cohort, and rests on all its members. Each member is
    restricted to the levels of evidence that the claim allows.
    """
    spec = study.registration.claims[claim]
    judged_cells = [cell for cell in cells if cell.level]
    by_subject = grouped(judged_cells, lambda cell: (cell.model, cell.cohort))
    for (cell_model, cohort), cells_of_subject in by_subject.items():
        sets = _resampled_sets(cells_of_subject)
        model_ids = [cell_model] if cell_model else study.registration.members(spec)[cohort]
        for model_id in model_ids:
            model = study.model(model_id).restricted(spec.evidence)
            yield _EvidenceSource(model, sets, cohort)
            if model.spec.baseline and model.baseline.level:
                yield _EvidenceSource(model.baseline, sets, None)


def _is_registered_in(version: Version, claim: str) -> bool:
    """Tell whether a version of the study has this claim, with the status "registered"."""
    return bool(version.values["claims"].get(claim, {}).get("status") == "registered")


def _describe(change: Change, claim: str) -> str:
    """Name what a change is to, in words that can be the subject of "changed".

    For the claim H1, the field "claims.H1.criterion.at_least" gives "its criterion", and the field
    "data.nouns/spaces" gives "the data of “nouns”".
    """
    if change.field.startswith(f"claims.{claim}."):
        key = change.field.removeprefix(f"claims.{claim}.").partition(".")[0]
        return f"its {_WORDS_FOR_KEYS.get(key, key)}"
    if change.field.startswith("headline_parts."):
        return "its parts"
    if change.field.startswith("data."):
        return f"the data of “{change.field.removeprefix('data.').partition('/')[0]}”"
    return change.field


@dataclass(frozen=True)
class Deviation:
    """How a claim differs from what was registered before its evidence existed.

    Attributes
    ----------
    reason : Why that makes the claim post hoc, as a clause. It is empty if nothing differs.
    original_rule : The criterion and scope that were registered, if they differ from today's.
    """

    reason: str = ""
    original_rule: str = ""


class ClaimStatus:
    """Compare the evidence of one claim with the history of its study's lock.

    `cells` are all the cells of the claim that this run judged. `history.locked[n]` is the study as
    it stood after n amendments, and `history.present` is the study as it is now.
    """

    def __init__(
        self, study: Study, lock: Lock, history: StudyHistory, claim: str, cells: Sequence[Cell]
    ) -> None:
        self._study = study
        self._lock = lock
        self._history = history
        self._claim = claim
        self._spec = study.registration.claims[claim]
        self._sources: list[_EvidenceSource] = []  # those that this project itself extracted
        self._resampled: set[str] = set()
        for source in _evidence_sources(study, claim, cells):
            if source.model.registered and source.model.level is Level.EXTRACTION:
                self._sources.append(source)
                self._resampled.update(source.sets)
        self.deviation = self._deviation()

    def _compared_with(self, version: Version) -> BasisComparison:
        """Compare what decides this claim in an earlier version with what decides it now."""
        return BasisComparison(self._claim, version, self._history.present, self._resampled)

    def _amendments_before_evidence(self) -> dict[str, int]:
        """Count the amendments that came before each model's first evidence for this claim.

        The result maps a model's id to an index into `history.locked`. A fixture's stamp gives one
        count, and so does each amendment that lists the model's evidence for this claim. The least
        is kept, so that deleting a fixture hides nothing. A count is ignored if the claim was not
        registered in that version, so a model may be absent from the result.
        """
        counts_by_model: dict[str, int] = {}
        for source in self._sources:
            count = first_evidence_stamp(source.model, source.sets).locks.get(self._lock.id, 0)
            count = min(count, len(self._lock.amendments))  # `_why_too_early` reports any excess.
            if _is_registered_in(self._history.locked[count], self._claim):
                earliest_so_far = counts_by_model.get(source.model.id, count)
                counts_by_model[source.model.id] = min(count, earliest_so_far)
        for count, amendment in enumerate(self._lock.amendments):
            version = self._history.locked[count]
            if not amendment.evidence or not _is_registered_in(version, self._claim):
                continue
            sets_read = {"", *(table.name for table in self._compared_with(version).tables)}
            members = frozenset().union(*cohorts_of(version, self._claim))
            for model, seen in amendment.evidence.items():
                if model in members and not sets_read.isdisjoint(seen.sets):
                    counts_by_model[model] = min(count, counts_by_model.get(model, count))
        return counts_by_model

    def _may_grow_into(self, earlier: frozenset[str], later: frozenset[str]) -> bool:
        """Tell whether a cohort is as it was, or has only gained models that must all pass too."""
        is_conjunction = self._spec.holds.models == "all" and self._spec.per == "model"
        if is_conjunction and not self._spec.criterion.correction:
            return earlier <= later
        return earlier == later

    def _changes_for(self, model: str, count: int) -> Iterator[str]:
        """Name what changed for this claim since a model's first evidence.

        `count` is the number of amendments that the lock had at that time. Changes to the model's
        baseline count too, where the baseline is the one that the model had then.
        """
        earlier, present = self._history.locked[count], self._history.present
        comparison = self._compared_with(earlier)
        baseline = reading_of(earlier, model)["baseline"]
        models = [model, baseline] if baseline else [model]
        for change in comparison.changed_values(models):
            yield _describe(change, self._claim)
        # Only a claim that must hold is checked against a useless model, which can void a verdict.
        if earlier.values["claims"][self._claim].get("must_hold") and not self._spec.must_hold:
            yield "its must_hold"
        if earlier.code is not None:
            yield from (f"its code in {path}" for path in comparison.changed_files())
        present_cohorts = cohorts_of(present, self._claim)
        for cohort in cohorts_of(earlier, self._claim):
            is_kept = any(self._may_grow_into(cohort, later) for later in present_cohorts)
            if model in cohort and not is_kept:
                yield "its models"
        if self._has_other_weights(model, count):
            yield f"the weights of {model}"

    def _has_other_weights(self, model: str, count: int) -> bool:
        """Tell whether an amendment pointed a model's id at other weights than had been read."""
        provenance = self._study.model(model).extracted.stored()
        fields = (f"models.{model}", f"models.{model}.load", f"models.{model}.revision")
        for amendment in self._lock.amendments[count:]:
            seen = (amendment.evidence or {}).get(model)
            if seen and provenance and seen.revision != provenance.revision:
                if any(change.field in fields for change in amendment.changes):
                    return True
        return False

    def _original_rule(self, version: Version) -> str:
        """Word the claim's rule in an earlier version, or return "" if it is as it is today."""
        try:
            original = ClaimSpec.model_validate(version.values["claims"][self._claim])
        except ValidationError:  # An early release allowed it. The amendment still shows it.
            return ""
        return "" if original.rule() == self._spec.rule() else original.rule()

    def _deviation(self) -> Deviation:
        """Find what changed for this claim after any of its models first had evidence."""
        counts_by_model = self._amendments_before_evidence()
        changed: dict[str, None] = {}  # Its keys serve as an ordered set.
        for model, count in counts_by_model.items():
            if self._history.locked[count] is not self._history.present:
                changed.update(dict.fromkeys(self._changes_for(model, count)))
        if not changed:
            return Deviation()
        original = self._history.locked[min(counts_by_model.values())]
        reason = f"{listing(changed)} changed after its evidence existed"
        return Deviation(reason, self._original_rule(original))

    def _why_too_early(self, source: _EvidenceSource) -> str | None:
        """Say why one model's evidence was not predicted, as the end of a sentence about it."""
        model = source.model
        if not model.registered:
            return "is from a model that the registration does not name"
        if model.level is not Level.EXTRACTION:
            return "was published by its author, and not computed under this project's lock"
        stamp = first_evidence_stamp(model, source.sets)
        if self._lock.id not in stamp.locks:
            if stamp.at >= self._lock.locked_at:
                return "was first computed in a copy of the project that did not have this lock"
            if stamp.locks:
                return "was first computed before this lock, under one that it does not amend"
            return "was first computed before this lock"
        count = stamp.locks[self._lock.id]
        if count > len(self._lock.amendments):
            return "was first computed under an amendment that this lock no longer has"
        version = self._history.locked[count]
        if version.code is None:
            return "was first computed under a lock that did not cover the code of the test"
        if source.cohort is None:
            return None
        if not _is_registered_in(version, self._claim) or not self._was_a_member(source, version):
            return "was first computed before this claim was registered for it"
        return None

    def _was_a_member(self, source: _EvidenceSource, version: Version) -> bool:
        """Tell whether a model was in its present cohort in an earlier version of the study."""
        members = self._study.registration.members(self._spec)
        present_cohorts = [frozenset(models) for models in members.values()]
        if source.cohort in members:
            present_cohorts = [frozenset(members[source.cohort])]
        for earlier in cohorts_of(version, self._claim):
            is_kept = any(self._may_grow_into(earlier, later) for later in present_cohorts)
            if source.model.id in earlier and is_kept:
                return True
        return False

    def why_post_hoc(self, cells: Sequence[Cell]) -> str:
        """Say why the verdict on these cells is not registered, or return "" if it is.

        `cells` may be all the claim's cells, or only those behind one verdict. A `deviation` makes
        every verdict post hoc. Evidence that came too early affects only the cells that rest on it.
        """
        if self.deviation.reason:
            return self.deviation.reason
        reasons = {}
        for source in _evidence_sources(self._study, self._claim, cells):
            reason = self._why_too_early(source)
            if reason:
                reasons[source.model.label] = reason
        clauses = []
        for reason, labels in grouped(reasons, lambda label: reasons[label]).items():
            clauses.append(f"the evidence of {listing(labels)} {reason}")
        return "; ".join(clauses)
