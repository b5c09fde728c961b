"""Say what a study found, in the sentence or two that open the report."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from layerclaims._words import counted, listing
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Cell, grouped
from layerclaims.report.claim_view import value_range
from layerclaims.report.collection import (
    CollectionRow,
    CollectionTable,
    name_or_count,
    rows_of_study,
)
from layerclaims.report.findings import WordedFinding, findings_of
from layerclaims.report.views import StudyView

_MAX_STUDIES_IN_FULL = 3  # With more, a collection gets one paragraph in the abstract.
_OUTCOMES = {
    Verdict.SUPPORTED: "held",
    Verdict.NOT_SUPPORTED: "did not hold",
    Verdict.INCONCLUSIVE: "could not be decided",
    Verdict.NOT_EVALUATED: "was not tested",
}
_UNSETTLED_WORDS = {Verdict.INCONCLUSIVE: "undecided", Verdict.NOT_EVALUATED: "untested"}


class AbstractSentence(NamedTuple):
    """One sentence of a study's abstract, which links to the evidence for it."""

    text: str
    anchor: str  # the id of the part of the page that says more


class _Candidate(NamedTuple):
    """A sentence that the abstract may use, and whether it is good, bad or uncertain news."""

    tone: Verdict
    sentence: AbstractSentence


def abstract_of(study: StudyView) -> list[AbstractSentence]:
    """Choose a study's first result, and then one with another outcome if there is one.

    So an abstract never reports only what held, when something else did not.
    """
    candidates = _candidates(study)
    if not candidates:
        return []
    first, *others = candidates
    sentences = [first.sentence]
    if others:
        contrasting = [candidate for candidate in others if candidate.tone != first.tone]
        second = (contrasting or others)[0]
        sentences.append(second.sentence)
    if _lacks_source_evidence(study):
        text = "The source's own models were not judged in this run."
        sentences.append(AbstractSentence(text, f"{study.anchor}--verdicts"))
    return sentences


def summed_up_collections(collections: Iterable[CollectionTable]) -> list[CollectionTable]:
    """List the collections of so many studies that the abstract sums each up as a whole."""
    return [table for table in collections if len(table.studies) > _MAX_STUDIES_IN_FULL]


def abstract_of_collection(collection: CollectionTable) -> list[AbstractSentence]:
    """Count a collection's results by outcome, and then name each that needs a reader's care.

    Those are the results that held in no model, and those that their checks weaken.
    """
    everywhere = [row for row in collection.rows if row.holds_everywhere]
    nowhere = []
    for row in collection.rows:
        if all(entry.verdict is not Verdict.SUPPORTED for entry in row.entries.values()):
            nowhere.append(row)
    in_some_count = len(collection.rows) - len(everywhere) - len(nowhere)
    tally = (
        f"Of {counted(len(collection.rows), 'result')}, {len(everywhere)} held in every model that "
        f"was tested, {in_some_count} in only some, and {len(nowhere)} in none."
    )
    sentences = [AbstractSentence(tally, collection.anchor)]
    for row in collection.rows:
        if row in nowhere:
            sentences.append(AbstractSentence(word_row(row), row.anchor))
        elif row.caveat:
            sentences.append(AbstractSentence(f"{row.label}, but {row.caveat}.", row.anchor))
    return sentences


def _candidates(study: StudyView) -> list[_Candidate]:
    """List the sentences that an abstract may use, the most important first."""
    candidates = []
    for finding in sorted(findings_of(study), key=_importance):
        # A study with rows is summed up by those, and by its claims that must hold.
        if finding.claim.spec.must_hold or not study.claims_by_row:
            sentence = AbstractSentence(_word_finding(finding), f"{finding.claim.anchor}--finding")
            candidates.append(_Candidate(finding.tone, sentence))
    for row in rows_of_study(study):
        tone = Verdict.SUPPORTED if row.holds_everywhere else Verdict.NOT_SUPPORTED
        candidates.append(_Candidate(tone, AbstractSentence(word_row(row), row.anchor)))
    return candidates


def _importance(finding: WordedFinding) -> tuple[bool, bool]:
    """Sort a required claim that failed first, and then the findings that their author worded."""
    is_failed_requirement = finding.claim.spec.must_hold and finding.tone is not Verdict.SUPPORTED
    return not is_failed_requirement, not _authors_template(finding)


def _lacks_source_evidence(study: StudyView) -> bool:
    """Say whether the run has cells for the source's own models, but evaluated none of them."""
    source_cells = []
    for claim in study.standalone_claims:
        source_cells += [cell for cell in claim.cells if cell.cohort in study.source_cohorts]
    return bool(source_cells) and not any(cell.level for cell in source_cells)


def _authors_template(finding: WordedFinding) -> str | None:
    """Return the registration's own sentence for this finding's verdict, if it has one."""
    wording = finding.claim.wording
    templates = {
        Verdict.SUPPORTED: wording.supported,
        Verdict.NOT_SUPPORTED: wording.not_supported,
        Verdict.INCONCLUSIVE: wording.inconclusive,
    }
    return templates.get(finding.overall.verdict)


def _word_finding(finding: WordedFinding) -> str:
    """State a finding in one sentence, which is the registration's own if that can be filled in."""
    overall = finding.overall
    values = value_range(overall.cells, 2)
    template = _authors_template(finding)
    if template and (values or "{value}" not in template):
        text = _fill_template(template, finding, values)
    else:
        statement = finding.claim.spec.statement.rstrip(".")
        text = f"The claim “{statement}” {_OUTCOMES[overall.verdict]}"
        # A value that comes from a curve means nothing without the curve.
        if values and not overall.cells[0].curve:
            introduction = "values from" if " to " in values else "a value of"
            text += f", with {introduction} {values}"
    return f"{text.rstrip('.')}{_caveat(finding)}."


def _fill_template(template: str, finding: WordedFinding, values: str) -> str:
    """Fill in {value}, {passing} and {failing}.

    `str.format` would fail on any other braces, and would let a template read attributes.
    """
    passing = []
    failing = []
    for model, verdict in finding.overall.by_model.items():
        if verdict == Verdict.SUPPORTED:
            passing.append(finding.claim.study.label(model))
        elif verdict == Verdict.NOT_SUPPORTED:
            failing.append(finding.claim.study.label(model))
    replacements = {
        "{value}": values,
        "{passing}": listing(passing) or "no model",
        "{failing}": listing(failing) or "no model",
    }
    return re.sub(r"{(value|passing|failing)}", lambda match: replacements[match[0]], template)


def _caveat(finding: WordedFinding) -> str:
    """Return the clause that ends a finding's sentence if its checks leave a doubt."""
    robustness = finding.claim.robustness_of(finding.overall)
    if robustness is None:
        return ""
    if finding.is_overturned and robustness.failed_controls:
        return ", but it does not beat its control"
    if finding.is_overturned:
        return ", but that depends on how it is analysed"
    if robustness.unknown and finding.overall.verdict is Verdict.SUPPORTED:
        return ", though some of its checks gave no answer"
    return ""


def word_row(row: CollectionRow) -> str:
    """Sum up a row of a table of result by model.

    For example: "Induction heads exist in 4 of 5 models (score 0.7 to 0.9), but not in gpt2."
    """
    models_by_verdict = grouped(row.entries, lambda model: row.entries[model].verdict)
    passing = models_by_verdict.get(Verdict.SUPPORTED, [])
    failing = models_by_verdict.get(Verdict.NOT_SUPPORTED, [])
    is_unanimous = len(models_by_verdict) == 1
    model_count = len(row.entries)

    if not passing:
        first_verdict = next(iter(models_by_verdict))
        outcome = _OUTCOMES[first_verdict] if is_unanimous else "was not shown"
        models = listing(row.entries) if model_count == 1 else "any model"
        text = f"“{row.label}” {outcome} in {models}"
    elif model_count <= 2:
        text = f"{row.label} in {listing(passing)}"
    elif is_unanimous:
        text = f"{row.label} in all {model_count} models"
    else:
        text = f"{row.label} in {len(passing)} of {model_count} models"

    cells: list[Cell] = []
    for model in passing or row.entries:
        cells.extend(row.entries[model].cells)
    values = value_range(cells, 2)
    if row.quantity and values:
        text += f" ({row.quantity} {values})"

    if passing and failing:
        failing_models = name_or_count(failing).replace(" and ", " or ")
        text += f", but not in {failing_models}"
    if not is_unanimous:
        for verdict, word in _UNSETTLED_WORDS.items():
            unsettled = models_by_verdict.get(verdict)
            if unsettled:
                verb = "is" if len(unsettled) == 1 else "are"
                text += f"; {name_or_count(unsettled)} {verb} {word}"
    if row.caveat:
        text += f". But {row.caveat}"
    return f"{text}."
