"""A study's main findings in plain words, for the page, the terminal and the pull request alike.

The registration words the question. Every answer and number is made here, from the run.
"""

from typing import NamedTuple

from layerclaims._words import counted, listing, number
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Cell, Overall
from layerclaims.claims.verdicts.robustness import Robustness
from layerclaims.report.claims import ClaimView
from layerclaims.report.views import StudyView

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
    Robustness.UNDECIDED: "Whether it is robust is undecided, as some checks gave no answer.",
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

    @property
    def is_as_reported(self) -> bool:
        return bool(self.source) and self.claim.agreement == "agrees"

    @property
    def tone(self) -> Verdict:
        """Whose colour it has. A source's own "no" that reproduces is a result that held."""
        if self.is_doubted:
            return Verdict.INCONCLUSIVE
        return Verdict.SUPPORTED if self.is_as_reported else self.verdict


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
    return _UNDER_CHECKS[answer.word] if lead.verdict.decided else ""


def _span(claim: ClaimView, cells: list[Cell]) -> str:
    """The values of several cells, with the place of each extreme."""
    ordered = sorted(cells, key=lambda cell: cell.value or 0)
    low, high = (cell.shown(cell.value, 3) for cell in (ordered[0], ordered[-1]))
    if low == high:
        return f"is {low}"
    first, last = (claim.where(cell) for cell in (ordered[0], ordered[-1]))
    return f"ranges from {low} ({first}) to {high} ({last})"


def _tally(claim: ClaimView, lead: Overall) -> str:
    said = lead.passing
    some_pass = any(cell.verdict == Verdict.SUPPORTED for cell in lead.cells)
    if some_pass and lead.verdict != Verdict.SUPPORTED and claim.spec.scope():
        said += f", but it must hold {claim.spec.scope()}"
    if undefined := [cell for cell in lead.cells if cell.value is None]:
        have = "has" if len(undefined) == 1 else "have"
        said += f", and {len(undefined)} {have} no value ({undefined[0].note.rstrip('.')})"
    return said


def _number(claim: ClaimView, lead: Overall) -> str:
    cells = [cell for cell in lead.cells if cell.value is not None]
    is_named = len(claim.spec.part_names) > 1 and lead.part and not (cells and claim.wording.number)
    part = f" for “{lead.part}”" if is_named else ""
    if not cells:
        note = lead.cells[0].note  # a reason for missing evidence may open with a model's name
        return note if note.endswith(".") else f"There is no value{part}: {note}."
    said, cell = _span(claim, cells), cells[0]
    if len(lead.cells) > 1:
        said += f"; {_tally(claim, lead)}"
    elif cell.interval:
        said += f" (95% interval {cell.shown(cell.low, 3)} to {cell.shown(cell.high, 3)})"
    elif cell.pvalue is not None:
        said += f" (p = {number(cell.pvalue, 2)})"
    if len(lead.cells) == 1 and cell.note and not cell.is_position:
        said += f"; {cell.note}"
    what = claim.wording.number or claim.spec.quantity or "The value"
    opening = (
        what[0].upper()
        if what.partition(" ")[0] in ("the", "a", "how", "mean", "their")
        else what[0]
    )
    return f"{opening}{what[1:]}{part}{',' * (',' in what)} {said}."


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
            said.append(f"For {study.described(cohort)}, it is {other.verdict}.")
    return " ".join(said)


def _finding(claim: ClaimView, lead: Overall, usual: str) -> Finding:
    home = f"This is for {claim.study.described(lead.cohort)}." if lead.cohort != usual else ""
    return Finding(
        claim,
        lead.verdict,
        _ANSWERS[lead.verdict] if claim.wording.question else lead.verdict.capitalize(),
        claim.wording.question or claim.spec.statement,
        _source(claim, lead),
        _checks(claim, lead),
        _number(claim, lead) + _terms_of_gate(claim, lead),
        f"{home} {_elsewhere(claim, lead)}".strip(),
        lead.cells[0] if len(lead.cells) == 1 else None,
        bool(claim.doubts(lead)) and lead.verdict.decided,
    )


def of(view: StudyView) -> list[Finding]:
    """Up to `MOST` of them, apart from those that a table of result by model shows."""
    tabled = {claim for claims in view.rows.values() for claim in claims}
    own = [claim for claim in view.findings if claim not in tabled or claim.spec.must_hold]
    return [_finding(c, c.lead, view.usual_cohort) for c in own[:MOST] if c.lead]
