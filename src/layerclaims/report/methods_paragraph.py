"""Write the text on a study's methods, which its author can paste into a paper.

Its paragraphs give the models, the data and procedures, the intervals, the criteria and the lock.
The study's kind words the data and the procedures, in its `describe`. Every sentence must be true
of this run, and must make sense to a reader who has not seen the registration.
"""

import re
from collections.abc import Iterable, Sequence

from layerclaims._words import as_phrase, capitalised, counted, listing
from layerclaims.claims.evidence.fixtures import Provenance
from layerclaims.claims.registration.claims import quorum_in_words
from layerclaims.claims.verdicts.judging import CHANCES_TO_PASS
from layerclaims.claims.verdicts.results import Cell, grouped
from layerclaims.models import layers as layer_rules
from layerclaims.report.claim_view import ClaimView, JudgedStudy
from layerclaims.report.escaping import as_markdown, unset_characters_comment
from layerclaims.report.latex_wrapping import breakable_latex
from layerclaims.report.lock_view import AmendmentView
from layerclaims.report.paper import tool_and_version
from layerclaims.report.study_sentences import quoted_statement
from layerclaims.report.views import ModelEvidence, StudyView
from layerclaims.stats.interval_methods import IntervalMethod

_POOLINGS = {
    "mean": "the mean of its tokens' states, without the special tokens",
    "mean-special": "the mean of all its tokens' states",
    "cls": "its first token's state",
    "last": "its last token's state",
    "served": "pooled as sentence-transformers pools it",
}
_SIMILARITIES = {
    "cosine": "cosine similarity",
    "dot": "dot product",
    "euclidean": "Euclidean distance",
    "manhattan": "Manhattan distance",
}
_MOST_PARTS_NAMED = 6


def methods_markdown(studies: Sequence[StudyView]) -> str:
    """Write `methods.md`, which has a section for each study."""
    blocks = []
    for study in studies:
        blocks.append(f"## {as_markdown(study.registration.title)}")
        blocks += [as_markdown(paragraph) for paragraph in methods_paragraphs(study)]
    return "\n\n".join(blocks) + "\n"


def methods_latex(studies: Sequence[StudyView]) -> str:
    """Write `methods.tex`, which needs no package. It has headings if there are several studies."""
    blocks = []
    for study in studies:
        if len(studies) > 1:
            blocks.append(rf"\subsection*{{{breakable_latex(study.registration.title)}}}")
        blocks += [breakable_latex(paragraph) for paragraph in methods_paragraphs(study)]
    # Without `sloppypar`, the models' long ids would stick out into the margin.
    body = "\n\n".join([r"\begin{sloppypar}", *blocks, r"\end{sloppypar}"]) + "\n"
    return unset_characters_comment(body) + body


def methods_paragraph(study: StudyView) -> str:
    """Return all of a study's `methods_paragraphs`, with a blank line between them."""
    return "\n\n".join(methods_paragraphs(study))


def methods_paragraphs(study: StudyView) -> list[str]:
    """Describe the models, the procedures, the intervals, the criteria and the lock."""
    warnings = []
    for claim in study.claims.values():
        if claim.preregistration.warning:
            warnings.append(claim.preregistration.warning_about(quoted_statement(claim)))
    paragraphs = [
        " ".join([*_describe_models(study), *_describe_extraction(study)]),
        *study.description.methods.split("\n\n"),
        " ".join(study.registration.credits),
        " ".join(_describe_intervals(study)),
        " ".join(_describe_criteria(study)),
        " ".join([*_describe_lock(study), *warnings]),
    ]
    return [paragraph for paragraph in paragraphs if paragraph]


# The models


def _describe_models(study: StudyView) -> list[str]:
    if not study.evidence:
        return [f"We tested no model with {tool_and_version()}."]
    models = listing(_describe_model(evidence) for evidence in study.evidence)
    sentences = [f"We tested {models}, with {tool_and_version()}."]
    cohorts = _models_by_cohort(study)
    if len(cohorts) > 1:
        members = "; ".join(f"“{name}” is {listing(labels)}" for name, labels in cohorts.items())
        sentences.append(f"A claim has one verdict for each cohort that it concerns: {members}.")
    return sentences


def _models_by_cohort(study: JudgedStudy) -> dict[str, list[str]]:
    """Map each registered cohort that was evaluated to the short names of its models."""
    cohorts = {}
    for claim in study.claims.values():
        for cell in claim.cells:
            cohort = study.registration.cohorts.get(cell.cohort)
            if cohort and cohort.models and cell.level:
                cohorts[cell.cohort] = [study.label(model) for model in cohort.models]
    return cohorts


def _describe_model(evidence: ModelEvidence) -> str:
    """Name a model, with enough detail for a paper to say which weights or results were used."""
    model, level, provenance = evidence
    details = []
    name = model.spec.load or model.id
    if provenance is None:
        details.append(f"from its author's {level}")
    elif provenance.origin == "imported":
        name = model.id
        details += ["imported", f"digest {provenance.revision[:12]}"]
    elif model.spec.random_seed is not None:
        name += " with random weights"
        details += [provenance.dtype, f"seed {model.spec.random_seed}"]
    else:
        details.append(provenance.dtype)
        if provenance.quantised:
            details.append(f"quantised as {provenance.quantised}")
        identifier = "revision" if provenance.origin == "hub" else "digest"
        details.append(f"{identifier} {provenance.revision[:12]}")
    if model.label != name.rpartition("/")[2]:  # The tables and the other sentences use the label.
        details.append(f"called {model.label} here")
    return f"{name} ({', '.join(details)})"


def _describe_extraction(study: StudyView) -> list[str]:
    """State how the models read the texts, and name the models wherever they differ."""
    labels_by_fact: dict[str, list[str]] = {}
    for model, _, provenance in study.evidence:
        for fact in _facts_of_extraction(study, provenance) if provenance else []:
            labels_by_fact.setdefault(fact, []).append(model.label)
    sentences = []
    for fact, labels in labels_by_fact.items():
        if len(labels) == len(study.evidence):
            sentences.append(f"{capitalised(fact)}.")
        else:
            sentences.append(f"For {listing(labels)}, {fact}.")
    return sentences


def _facts_of_extraction(study: StudyView, provenance: Provenance) -> list[str]:
    """List clauses on how one model's evidence was made."""
    if provenance.origin == "imported":
        return ["we ran no model, but imported what another tool had computed"]
    facts = []
    pooling = provenance.recipe.get("pooling")
    if study.description.pools_tokens and pooling in _POOLINGS:
        subject = "a text or a marked word" if "of the target" in provenance.rule else "a text"
        facts.append(f"the vector of {subject} is {_POOLINGS[pooling]}")

    prompt = provenance.recipe.get("prompt") or {}
    prefixes = {"text": prompt} if isinstance(prompt, str) else prompt
    for role, prefix in prefixes.items():
        if prefix:
            facts.append(f"each {role} was prefixed with “{prefix}”")

    limit = provenance.max_tokens if provenance.truncated else provenance.recipe.get("max_tokens")
    if limit:
        facts.append(f"texts were limited to their first {limit:,} tokens")
    if study.description.ranks_documents:
        similarity = _SIMILARITIES.get(provenance.similarity, provenance.similarity)
        facts.append(f"documents were ranked by {similarity}")
    return facts


# The intervals


def _describe_intervals(study: StudyView) -> list[str]:
    """Name each method that made an interval in this run, and any resampling that it used."""
    cells: list[Cell] = []
    for claim in study.claims.values():
        if not claim.spec.calibrates:
            cells += [cell for cell in claim.cells if cell.interval]
    if not cells:
        return []
    methods: list[IntervalMethod] = []
    for cell in cells:
        methods += cell.interval_methods

    sentences = ["Confidence intervals are at 95%."]
    by_statistic = grouped(methods, lambda method: method.statistic)
    general_methods = by_statistic.pop("", [])
    for statistic, its_methods in by_statistic.items():
        sentences.append(f"For {statistic}, we used {_describe_methods(its_methods)}.")
    if general_methods:
        opening = "For other statistics, we" if by_statistic else "We"
        sentences.append(f"{opening} used {_describe_methods(general_methods)}.")
    if not all(cell.interval_methods for cell in cells):
        sentences.append("An interval that is not described here comes from the study's own code.")

    if any(method.noun == "groups" for method in methods):
        sentences.append(
            "The rows of a group are related, so each group counts as one observation."
        )
    resamplings = sorted({method.resampling for method in methods if method.resampling})
    if resamplings:
        settings = [f"{count:,} resamples with the seed {seed}" for count, seed in resamplings]
        sentences.append(f"Each bootstrap drew {' or '.join(settings)}.")
    if any(method.allows_for_search for method in methods):
        sentences.append(
            "Where one of several values was picked, such as the highest, its interval was widened "
            "for that search, by Bonferroni's rule unless another is named here."
        )
    return sentences


def _describe_methods(methods: Iterable[IntervalMethod]) -> str:
    """Name some methods with their samples, as in "the bootstrap over 20 to 26 values"."""
    descriptions = []
    for words, uses in grouped(methods, lambda method: method.method).items():
        samples = []
        for noun, uses_of_noun in grouped(uses, lambda method: method.noun).items():
            samples.append(_describe_sample([use.units for use in uses_of_noun], noun))
        descriptions.append(f"{words} over {' or '.join(samples)}")
    return "; or ".join(descriptions)


def _describe_sample(sizes: list[int], noun: str) -> str:
    if min(sizes) == max(sizes):
        return f"{sizes[0]:,} {noun}"
    return f"{min(sizes):,} to {max(sizes):,} {noun}"


# The criteria


def _describe_criteria(study: StudyView) -> list[str]:
    """State when each main claim is supported, and define the study's terms that this uses."""
    claims = study.featured_claims
    sentences = []
    for rule, claims_with_rule in grouped(claims, _describe_rule).items():
        sentences.append(f"We took {_quote_all(claims_with_rule)} as supported if {rule}.")

    sentences += _define_terms(study, " ".join(sentences))
    if any(claim.applied_criterion.uses_interval for claim in claims):
        sentences.append("An interval that lies across a criterion's bound is inconclusive.")
    if any(_is_adjusted(claim) for claim in claims):
        sentences.append(
            "Where only some layers, parts or models had to pass, each interval or p-value was "
            "corrected by Bonferroni's test of a partial conjunction (Benjamini and Heller 2008)."
        )
    return sentences


def _define_terms(study: StudyView, text: str) -> list[str]:
    """Define each of the registration's terms and windows of layers that a text uses."""
    sentences = []
    for term, meaning in study.registration.report.terms.items():
        if re.search(rf"(?<!\w){re.escape(term)}s?(?!\w)", text):
            sentences.append(f"By “{term}” we mean {as_phrase(meaning)}.")
    for name, window in study.registration.layers.items():
        if f"{name} layer" in text:
            sentences.append(f"The {name} layers are {layer_rules.in_words(window)}.")
    return sentences


def _is_adjusted(claim: ClaimView) -> bool:
    """Tell whether any of a claim's cells was corrected for its several chances to pass."""
    return any(CHANCES_TO_PASS in cell.note for cell in claim.cells)


def _quote_all(claims: Iterable[ClaimView]) -> str:
    """Quote the claims' statements. Two claims that differ only in their cohorts may share one."""
    return listing(dict.fromkeys(quoted_statement(claim) for claim in claims))


def _describe_rule(claim: ClaimView) -> str:
    """State a claim's criterion, and in which layers, parts and models it must hold."""
    spec, study = claim.spec, claim.study
    clauses = [claim.applied_criterion.describe(spec.quantity)]
    if spec.criterion.extreme is not None and spec.quantity:  # The criterion leaves that out.
        clauses.append(f"in the curve of {spec.quantity}")
    if spec.layers is not None:
        clauses.append(_describe_layers(claim, spec.layers))
    elif any(figure.layer is not None for figure in spec.figures):
        clauses.append(f"in {quorum_in_words(spec.holds.layers, 'printed layer')}")

    parts = spec.part_names
    if len(parts) > 1:
        names = f"{len(parts)} in all"
        if len(parts) <= _MOST_PARTS_NAMED:
            names = listing(f"“{part}”" for part in parts)
        if spec.quorum_of_parts:
            clauses.append(f"for {quorum_in_words(spec.quorum_of_parts, 'part')} ({names})")
        else:
            clauses.append(f"with a verdict for each part ({names})")

    if spec.per == "model" and len(study.registration.model_ids) > 1:
        models = f"in {quorum_in_words(spec.holds.models, 'model')}"
        clauses.append(f"{models} of a cohort" if len(_models_by_cohort(study)) > 1 else models)
    return ", ".join(clauses)


def _describe_layers(claim: ClaimView, layers: layer_rules.Layers) -> str:
    """Say at which layers a criterion must hold, as in "at every layer from layer 3 to layer 5"."""
    quorum = claim.spec.holds.layers
    preposition = "in" if isinstance(quorum, int) else "at"  # to avoid "at at least 3"
    share = f"{preposition} {quorum_in_words(quorum, 'layer')}"
    if layers == "all":
        return share
    if isinstance(layers, str):
        layers = (layer_rules.BUILT_IN | claim.study.registration.layers)[layers]
    window = layer_rules.in_words(layers)
    if isinstance(layers, layer_rules.Span):
        return f"{share} {window}"
    return f"at {window}" if quorum == "all" else f"{share} among {window}"


# The lock


def _describe_lock(study: StudyView) -> list[str]:
    """List the sentences on the lock, and on each claim that departs from it."""
    lock = study.locking.lock
    if lock is None:
        return ["The study was not locked, so every claim is post hoc."]

    opening = (
        f"The study's registration was locked on {lock.locked_at[:10]} (SHA-256 {lock.digest[:12]})"
    )
    amendments = [_describe_amendment(amendment) for amendment in study.locking.amendments]
    if amendments:
        opening += f", and has {counted(len(amendments), 'amendment')}: {listing(amendments)}"
    sentences = [f"{opening}."]
    if study.locking.unamended_changes:
        sentences.append("It has since changed, with no amendment.")

    evaluated = [claim for claim in study.claims.values() if claim.level]
    if evaluated:
        sentences.append(_describe_share_registered(evaluated, len(study.registration.claims)))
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


def _describe_share_registered(claims: list[ClaimView], total: int) -> str:
    """Say how many of the evaluated claims, of the study's `total`, preceded their evidence."""
    registered = sum(claim.preregistration.status == "registered" for claim in claims)
    verb = "was" if registered < 2 else "were"
    if len(claims) < total:
        evaluated = f"We evaluated {len(claims):,} of its {total:,} claims"
        subject = f"{evaluated}, and of those {registered or 'none'} {verb}"
    elif len(claims) == 1:
        subject = "Its claim was" if registered else "Its claim was not"
    elif registered == len(claims):
        subject = "All its claims were"
    else:
        subject = f"Of its {len(claims):,} claims, {registered or 'none'} {verb}"
    return f"{subject} registered before the evidence."
