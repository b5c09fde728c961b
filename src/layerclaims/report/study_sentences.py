"""Word the sentences around a study's findings: on its evidence, its source and its lock."""

from collections.abc import Iterable, Mapping, Sequence

from layerclaims._words import listing
from layerclaims.claims.evidence.fixtures import Provenance
from layerclaims.claims.verdicts.preregistration_status import first_evidence_stamp
from layerclaims.claims.verdicts.results import grouped
from layerclaims.report.claim_view import ClaimView
from layerclaims.report.views import StudyView


def first_few(names: Sequence[str]) -> str:
    """List up to three names and count the rest, as in "a, b, c and 2 more"."""
    if len(names) <= 3:
        return listing(names)
    return listing([*names[:3], f"{len(names) - 3} more"])


def quoted_statement(claim: ClaimView) -> str:
    """Quote a claim's statement, for use within a sentence."""
    return f"“{claim.spec.statement.rstrip('.')}”"


def to_the_minute(iso_time: str) -> str:
    """Shorten a time such as "2026-12-25T16:03:41Z" to "2026-12-25 16:03"."""
    return iso_time[:16].replace("T", " ")


def version_list(versions: Mapping[str, str]) -> str:
    """List libraries with their versions, as in "torch 2.5.1, transformers 4.46.0"."""
    return ", ".join(f"{library} {version}" for library, version in versions.items())


def extraction_versions(provenances: Iterable[Provenance]) -> list[str]:
    """List each distinct set of libraries that these fixtures were extracted with."""
    version_lists = []
    for provenance in provenances:
        versions = version_list(dict(sorted(provenance.versions.items())))
        if versions and versions not in version_lists:
            version_lists.append(versions)
    return version_lists


def models_judged(study: StudyView) -> str:
    """Say which models the findings are about, or return "" if the study's rows name them."""
    cohort = study.default_cohort
    if not cohort or study.claims_by_row:
        return ""
    models = study.describe_cohort(cohort)
    level = study.evidence_level(cohort)
    if level == "extraction":
        return f"Judged on {models}."
    if level == "archived results":
        return f"Judged on {models}, from the author's own archived results."
    return f"Judged on {models} ({level})."


def evidence_list(study: StudyView) -> list[str]:
    """List each model's evidence, in lines without a full stop.

    If some claim must hold, also say how much data it rests on and which models it leaves out.
    """
    lines = []
    for model, level, provenance in study.evidence:
        if provenance is None:
            lines.append(f"{model.label}: {level}")
            continue
        action = "imported" if provenance.origin == "imported" else "extracted"
        time = to_the_minute(provenance.extracted_at)
        lines.append(f"{model.label}: {provenance.description}, {action} {time} UTC")
    if study.required_claims:
        lines.extend(study.study.kind.data_coverage())
        left_out = _models_outside_required_claims(study)
        if left_out:
            pronoun = "it" if len(left_out) == 1 else "them"
            lines.append(
                f"The claims that must hold leave out {listing(left_out)}, so this run requires "
                f"nothing of {pronoun}"
            )
    return lines


def _models_outside_required_claims(study: StudyView) -> list[str]:
    """List the labels of the models that no required claim judges or uses as a baseline."""
    registration = study.registration
    covered: set[str | None] = set()
    for claim in study.required_claims:
        for model_ids in registration.members(claim.spec).values():
            for model_id in model_ids:
                covered.add(model_id)
                covered.add(registration.model(model_id).baseline)
    return [study.label(model_id) for model_id in registration.model_ids if model_id not in covered]


def reproduction(study: StudyView) -> str:
    """Say how many of the source's statements reproduce on its own models, if those were run."""
    has_source_cohort = any(cohort in study.cohorts for cohort in study.source_cohorts)
    if not study.source_claims or not has_source_cohort:
        return ""
    total = len(study.source_claims)
    undecided = [claim for claim in study.source_claims if not claim.agreement]
    if len(undecided) == total:
        return f"None of the source's {total} statements was judged on its own models."

    differing = len(study.claims_against_source)
    agreeing = total - len(undecided) - differing
    statements = "the source's statements"
    if study.is_partial:
        statements += " in this run"
    if agreeing == total:
        return f"Each of {statements} reproduces ({total} tested)."

    verb = "reproduce" if agreeing > 1 else "reproduces"
    text = f"Of {statements}, {agreeing or 'none'} {verb}"
    if agreeing and differing:
        text += " and 1 does not" if differing == 1 else f" and {differing} do not"
    text += "."
    if undecided:
        quotations = [quoted_statement(claim) for claim in undecided]
        text += f" The source's models give no verdict on {first_few(quotations)}."
    return text


def timing_against_lock(study: StudyView, provenance: Provenance) -> str:
    """Say when a fixture's states were first computed, such as "after the lock"."""
    lock = study.locking.lock
    if lock is None:
        return "no lock"
    # The stamp records each lock that existed then, and how many amendments it had.
    stamp = first_evidence_stamp(study.study.model(provenance.model))
    earlier_amendments = stamp.locks.get(lock.id)
    if earlier_amendments is None:
        return "before the lock"
    later_amendments = len(lock.amendments) - earlier_amendments
    if later_amendments:
        return f"after the lock, before {later_amendments} of its amendments"
    return "after the lock"


def preregistration_notes(study: StudyView) -> list[str]:
    """Say which claims were fixed before their evidence, which were not, and which are doubtful."""
    marked_as_registered = []
    for claim in study.claims.values():
        if claim.spec.status == "registered" and claim.level:
            marked_as_registered.append(claim)

    notes = []
    by_reason = grouped(marked_as_registered, lambda claim: claim.preregistration.post_hoc_reason)
    for reason, claims in by_reason.items():
        names = listing(claim.name for claim in claims)
        if reason:
            notes.append(
                f"Marked as registered, but reported as post hoc: {names}. That is because "
                f"{reason}."
            )
        else:
            notes.append(f"Registered before the evidence: {names}.")

    for claim in study.claims.values():
        original = claim.preregistration.original_criterion
        if original:
            notes.append(f"As first registered, {claim.name} was supported if {original}.")
        if claim.preregistration.warning:
            notes.append(claim.preregistration.warning_about(claim.name))
    return notes
