"""A study's main findings in plain words, for the page, the terminal and the pull request alike.

The registration words the question. Every answer and number is made here, from the run.
"""

from typing import NamedTuple

from layerclaims._words import counted, listing, number
from layerclaims.registration.report import Finding as Wording
from layerclaims.report.views import ClaimView, StudyView
from layerclaims.verdicts.quorum import Verdict
from layerclaims.verdicts.results import Cell, Overall
from layerclaims.verdicts.robustness import Robustness

MOST = 12  # findings of one study
_ANSWERS = {
    Verdict.SUPPORTED: "Yes",
    Verdict.NOT_SUPPORTED: "No",
    Verdict.INCONCLUSIVE: "Cannot tell",
    Verdict.NOT_EVALUATED: "Not tested",
}
_UNDER_CHECKS = {
    Robustness.ROBUST: "Robust: it survives its checks.",
    Robustness.FRAGILE: "Fragile: another fair analysis changes the answer.",
    Robustness.UNDECIDED: "Undecided: some of its checks gave no answer.",
}


class Finding(NamedTuple):
    """Each text is whole sentences, or is empty."""

    claim: ClaimView
    verdict: Verdict
    answer: str
    question: str
    source: str  # whether it reproduces
    checks: str  # whether it survives them
    number: str
    elsewhere: str  # the parts and cohorts that answer otherwise
    cell: Cell | None  # if one alone decides it
    is_doubted: bool  # by its checks

    @property
    def in_full(self) -> str:
        """The answer as a sentence, where there is no colour to qualify it."""
        return f"{self.answer}, but see its checks." if self.is_doubted else f"{self.answer}."


def _source(claim: ClaimView, lead: Overall) -> str:
    if not lead.verdict.decided or not any(each is lead for each in claim.in_source):
        return ""
    if claim.agreement == "agrees":
        return "Reproduces: the source says so too."
    return "Does not reproduce: the source says otherwise."


def _checks(claim: ClaimView, lead: Overall) -> str:
    if claim.crashed:
        return f"Not fully judged: {listing(claim.crashed)} crashed."
    if not (answer := claim.answers.get(lead.cohort)):
        return ""
    if answer.failed_controls:
        return f"No different from its control: it does not beat “{answer.failed_controls[0]}”."
    return _UNDER_CHECKS[answer.word]


def _number(claim: ClaimView, lead: Overall, wording: Wording) -> str:
    cells = [cell for cell in lead.cells if cell.value is not None]
    is_named = len(claim.spec.part_names) > 1 and lead.part and not (cells and wording.number)
    part = f", for “{lead.part}”" if is_named else ""
    if not cells:
        note = lead.cells[0].note  # a reason for missing evidence may open with a model's name
        return note if note.endswith(".") else f"No value{part}: {note}."
    values = sorted(cell.value for cell in cells if cell.value is not None)
    low, high = (cells[0].shown(end, 3) for end in (values[0], values[-1]))
    said = low if low == high else f"lowest {low}, highest {high}"
    if len(lead.cells) > 1:
        said += f"; {lead.passing}"
        some_pass = any(cell.verdict == Verdict.SUPPORTED for cell in cells)
        if some_pass and lead.verdict != Verdict.SUPPORTED and claim.spec.scope():
            said += f", but it must hold {claim.spec.scope()}"
        if undefined := [cell for cell in lead.cells if cell.value is None]:
            said += f", and {len(undefined)} have no value ({undefined[0].note.rstrip('.')})"
    elif cells[0].interval:
        ends = (cells[0].shown(end, 3) for end in (cells[0].low, cells[0].high))
        said += f" (95% interval {' to '.join(ends)})"
    elif cells[0].pvalue is not None:
        said += f" (p = {number(cells[0].pvalue, 2)})"
    if len(lead.cells) == 1 and cells[0].note and not cells[0].is_position:
        said += f"; {cells[0].note}"
    what = wording.number or claim.spec.quantity or "The value"
    opening = what[0].upper() if what.partition(" ")[0] in ("the", "a", "how", "mean") else what[0]
    return f"{opening}{what[1:]}{part}: {said}."


def _terms_of_gate(claim: ClaimView, lead: Overall) -> str:
    """What a claim that must hold was held to."""
    if not claim.spec.must_hold:
        return ""
    said = [f" It passes if {claim.spec.criterion.describe()}"]
    if baseline := claim.study.registration.model(lead.cells[0].model).baseline:
        said.append(f"the baseline is {claim.study.label(baseline)}")
    settings = claim.spec.settings_for(lead.part).items()
    said += [f"the {key} is {value}" for key, value in settings if key not in ("name", "segment")]
    return f"{'; '.join(said)}."


def _elsewhere(claim: ClaimView, lead: Overall) -> str:
    study, said = claim.study, []
    parts = claim.overalls[lead.cohort]
    if unlike := sum(each.verdict != lead.verdict for each in parts):
        said.append(f"Its verdict differs in {unlike} of its {counted(len(parts), 'part')}.")
    for cohort in claim.overalls:
        other = claim.headline(cohort)
        if other and other.verdict not in (lead.verdict, Verdict.NOT_EVALUATED):
            said.append(f"For {study.described(cohort)}: {_word(claim, other.verdict).lower()}.")
    return " ".join(said)


def _wording(claim: ClaimView) -> Wording:
    return claim.study.registration.report.findings.get(claim.name, Wording())


def _word(claim: ClaimView, verdict: Verdict) -> str:
    return _ANSWERS[verdict] if _wording(claim).question else verdict.capitalize()


def _finding(claim: ClaimView, lead: Overall, usual: str) -> Finding:
    wording, answer = _wording(claim), claim.answers.get(lead.cohort)
    home = f"This is for {claim.study.described(lead.cohort)}." if lead.cohort != usual else ""
    return Finding(
        claim,
        lead.verdict,
        _word(claim, lead.verdict),
        wording.question or claim.spec.statement,
        _source(claim, lead),
        _checks(claim, lead),
        _number(claim, lead, wording) + _terms_of_gate(claim, lead),
        f"{home} {_elsewhere(claim, lead)}".strip(),
        lead.cells[0] if len(lead.cells) == 1 else None,
        bool(answer and (answer.flips or answer.failed_controls)) and lead.verdict.decided,
    )


def of(view: StudyView) -> list[Finding]:
    """Up to `MOST` of them."""
    return [_finding(c, c.lead, view.usual_cohort) for c in view.findings[:MOST] if c.lead]
