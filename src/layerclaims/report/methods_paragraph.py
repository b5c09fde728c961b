"""Write the paragraph on a study's methods, which its author can paste into a paper."""

from collections.abc import Iterable

from layerclaims._words import counted, listing
from layerclaims.claims.verdicts.results import grouped
from layerclaims.report.claim_view import ClaimView
from layerclaims.report.lock_view import AmendmentView
from layerclaims.report.paper import tool_and_version
from layerclaims.report.study_sentences import quoted_statement
from layerclaims.report.views import ModelEvidence, StudyView


def methods_paragraph(study: StudyView) -> str:
    """Describe the models, the data, the estimators, the main claims' criteria and the lock."""
    models = listing(_describe_model(evidence) for evidence in study.evidence) or "no model"
    sentences = [
        f"We tested {models} on {study.description.data}, with {tool_and_version()}.",
        study.description.methods,
    ]

    interval_methods = "; or ".join(_describe_interval_methods(study))
    if interval_methods:
        analysis = study.registration.analysis
        sentences += [
            f"Confidence intervals are at 95%, by {interval_methods}.",
            f"Resampling used {analysis.resamples:,} draws and the seed {analysis.seed}.",
        ]

    for rule, claims in grouped(study.featured_claims, _describe_rule).items():
        sentences.append(f"We took {_quote_all(claims)} as supported if {rule}.")
    sentences += _describe_lock(study)
    for claim in study.claims.values():
        sentences.append(claim.preregistration.warning_about(quoted_statement(claim)))
    return " ".join(sentence for sentence in sentences if sentence)


def _quote_all(claims: Iterable[ClaimView]) -> str:
    """Quote the claims' statements. Two claims that differ only in their cohorts may share one."""
    return listing(dict.fromkeys(quoted_statement(claim) for claim in claims))


def _describe_model(evidence: ModelEvidence) -> str:
    """Name a model, with enough detail for a paper to say which weights or results were used."""
    model, level, provenance = evidence
    if provenance is None:
        return f"{model.id} (from its author's {level})"
    if model.spec.random_seed is not None:
        return f"{model.spec.load or model.id} with random weights"
    revision = provenance.revision[:12]
    if provenance.origin == "imported":
        return f"{model.id} (imported, digest {revision})"
    name = model.id
    if model.spec.load and provenance.origin == "hub":
        name = f"{model.spec.load}, as {model.id}"
    return f"{name} ({provenance.dtype}, revision {revision})"


def _describe_interval_methods(study: StudyView) -> list[str]:
    """Name each method that made an interval, as in "the bootstrap over 20 to 26 values"."""
    resamplings = set()  # tuples such as ("the percentile bootstrap", 120, "queries")
    for claim in study.claims.values():
        if not claim.spec.calibrates:
            for cell in claim.cells:
                resamplings.update(cell.resampled)

    sizes_by_method: dict[str, dict[str, list[int]]] = {}
    for method, size, noun in sorted(resamplings):
        sizes_by_noun = sizes_by_method.setdefault(method, {})
        sizes_by_noun.setdefault(noun, []).append(size)

    descriptions = []
    for method, sizes_by_noun in sizes_by_method.items():
        samples = [_describe_sample(sizes, noun) for noun, sizes in sizes_by_noun.items()]
        descriptions.append(f"{method} over {listing(samples)}")
    return descriptions


def _describe_sample(sizes: list[int], noun: str) -> str:
    if min(sizes) == max(sizes):
        return f"{sizes[0]:,} {noun}"
    return f"{min(sizes):,} to {max(sizes):,} {noun}"


def _describe_rule(claim: ClaimView) -> str:
    """State a claim's criterion, and at how many layers and in how many models it must hold."""
    criterion = claim.applied_criterion.describe(claim.spec.quantity or "")
    has_several_models = len(claim.study.registration.model_ids) > 1
    scope = claim.spec.scope(models=has_several_models)
    return f"{criterion}, {scope}" if scope else criterion


def _describe_lock(study: StudyView) -> list[str]:
    """List the sentences on the lock, and on each claim that departs from it."""
    lock = study.locking.lock
    if lock is None:
        return ["The study was not locked, so every claim is post hoc."]

    opening = f"The study was locked on {lock.locked_at[:10]} (SHA-256 {lock.digest[:12]})"
    amendments = [_describe_amendment(amendment) for amendment in study.locking.amendments]
    if amendments:
        opening += f", and has {counted(len(amendments), 'amendment')}: {listing(amendments)}"
    sentences = [f"{opening}."]
    if study.locking.unamended_changes:
        sentences.append("It has since changed, with no amendment.")

    evaluated = [claim for claim in study.claims.values() if claim.level]
    if evaluated:
        sentences.append(_describe_share_registered(evaluated))
    by_reason = grouped(evaluated, lambda claim: claim.preregistration.post_hoc_reason)
    for reason, claims in by_reason.items():
        if reason:
            sentences.append(f"We report {_quote_all(claims)} as post hoc, because {reason}.")
    for claim in study.claims.values():
        original = claim.preregistration.original_criterion
        if original:
            statement = quoted_statement(claim)
            sentences.append(f"As first registered, {statement} was supported if {original}.")
    return sentences


def _describe_amendment(amendment: AmendmentView) -> str:
    timing = amendment.time[:10]
    if amendment.precedes_evidence:
        timing += ", before any evidence"
    return f"“{amendment.reason.rstrip('.')}” ({timing})"


def _describe_share_registered(claims: list[ClaimView]) -> str:
    """Say how many of these claims were registered before their evidence."""
    registered = sum(claim.preregistration.status == "registered" for claim in claims)
    if len(claims) == 1:
        subject = "Its claim was" if registered else "Its claim was not"
    elif registered == len(claims):
        subject = "All its claims were"
    else:
        verb = "was" if registered < 2 else "were"
        subject = f"Of its {len(claims):,} claims, {registered or 'none'} {verb}"
    return f"{subject} registered before the evidence."
