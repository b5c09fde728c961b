"""What a study found, in the sentence or two that open the report."""

import re
from typing import NamedTuple

from layerclaims._words import counted, listing
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import grouped
from layerclaims.report import collection, findings
from layerclaims.report.claims import values
from layerclaims.report.collection import Row
from layerclaims.report.findings import Finding
from layerclaims.report.views import StudyView

_OUTCOMES = {
    Verdict.SUPPORTED: "held",
    Verdict.NOT_SUPPORTED: "did not hold",
    Verdict.INCONCLUSIVE: "could not be decided",
    Verdict.NOT_EVALUATED: "was not tested",
}


class Sentence(NamedTuple):
    text: str
    anchor: str  # of what says more


def _models(names: list[str]) -> str:
    return listing(names) if len(names) < 4 else counted(len(names), "model")


def _worded(finding: Finding) -> str | None:
    wording = finding.claim.wording
    return getattr(wording, finding.verdict.replace(" ", "_"), None)


def _of_finding(finding: Finding) -> Sentence:
    claim, lead = finding.claim, finding.claim.lead
    assert lead
    value, worded = values(lead.cells, 2), _worded(finding)
    if worded and (value or "{value}" not in worded):
        by_verdict = grouped(lead.by_model, lead.by_model.__getitem__)
        filled = {
            "value": value,
            "passing": listing(map(claim.study.label, by_verdict.get(Verdict.SUPPORTED, ()))),
            "failing": listing(map(claim.study.label, by_verdict.get(Verdict.NOT_SUPPORTED, ()))),
        }
        said = re.sub(
            r"{(value|passing|failing)}", lambda key: filled[key[1]] or "no model", worded
        )
    else:
        said = f"The claim “{claim.spec.statement.rstrip('.')}” {_OUTCOMES[lead.verdict]}"
        if value and not lead.cells[0].curve:
            said += f", with {'values from' if ' to ' in value else 'a value of'} {value}"
    if (answer := claim.answers.get(lead.cohort)) and finding.is_doubted:
        is_control = answer.failed_controls
        doubt = (
            "it does not beat its control" if is_control else "that depends on how it is analysed"
        )
        said = f"{said.rstrip('.')}, but {doubt}"
    elif answer and answer.unknown and lead.verdict is Verdict.SUPPORTED:
        said = f"{said.rstrip('.')}, though some of its checks gave no answer"
    return Sentence(f"{said.rstrip('.')}.", f"{claim.anchor}--finding")


def of_row(row: Row) -> Sentence:
    models = grouped(row.entries, lambda model: row.entries[model].verdict)
    passing, count = models.pop(Verdict.SUPPORTED, []), len(row.entries)
    if not passing:
        outcome = _OUTCOMES[next(iter(models))] if len(models) == 1 else "was not shown"
        said = f"“{row.label}” {outcome} in {listing(row.entries) if count < 2 else 'any model'}"
        models = models if len(models) > 1 else {}
    elif count > 2:
        said = f"{row.label} in {'all' if not models else f'{len(passing)} of'} {count} models"
    else:
        said = f"{row.label} in {listing(passing)}"
    cells = [cell for model in passing or row.entries for cell in row.entries[model].cells]
    if row.number and (value := values(cells, 2)):
        said += f" ({row.number} {value})"
    if passing and (failing := models.get(Verdict.NOT_SUPPORTED)):
        said += f", but not in {_models(failing).replace(' and ', ' or ')}"
    for verdict, word in ((Verdict.INCONCLUSIVE, "undecided"), (Verdict.NOT_EVALUATED, "untested")):
        if names := models.get(verdict):
            said += f"; {_models(names)} {'are' if names[1:] else 'is'} {word}"
    return Sentence(f"{said}.", row.anchor)


def of(view: StudyView) -> list[Sentence]:
    """The first result, and the next with another outcome. A gate that failed comes before all."""
    own = findings.of(view)
    own.sort(
        key=lambda f: (f.tone is Verdict.SUPPORTED or not f.claim.spec.must_hold, not _worded(f))
    )
    results = [(f.tone, _of_finding(f)) for f in own if f.claim.spec.must_hold or not view.rows]
    for row in collection.rows(view):
        holds = all(entry.verdict is Verdict.SUPPORTED for entry in row.entries.values())
        results.append((Verdict.SUPPORTED if holds else Verdict.NOT_SUPPORTED, of_row(row)))
    rest = sorted(results[1:], key=lambda result: result[0] == results[0][0])
    found = [sentence for _, sentence in results[:1] + rest[:1]]
    theirs = [c for claim in view.main for c in claim.cells if c.cohort in view.source_cohorts]
    if found and theirs and not any(cell.level for cell in theirs):
        said = "The source's own models were not judged in this run."
        found.append(Sentence(said, f"{view.anchor}--verdicts"))
    return found
