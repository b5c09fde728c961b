"""Put a study's main findings into plain words, for the page, the terminal and the summary alike.

The registration words each question. The answer and every number come from the run, so that no
sentence can outlive the result that it states.
"""

from typing import NamedTuple

from layerclaims._words import listing, number
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Cell, Overall
from layerclaims.claims.verdicts.robustness import Robustness
from layerclaims.report.claim_view import ClaimView, extreme_cells
from layerclaims.report.views import StudyView

MAX_FINDINGS = 12  # that are worded for one study
_ANSWERS = {
    Verdict.SUPPORTED: "Yes",
    Verdict.NOT_SUPPORTED: "No",
    Verdict.INCONCLUSIVE: "Cannot tell",
    Verdict.NOT_EVALUATED: "Not tested",
}
_ROBUSTNESS_SENTENCES = {
    Robustness.ROBUST: "Robust: no other analysis or control that was tried changes the answer.",
    Robustness.FRAGILE: "Fragile: another reasonable analysis changes the answer.",
    Robustness.UNDECIDED: (
        "It may or may not be robust, as some of its other analyses or controls gave no answer."
    ),
}
# A quantity that starts with one of these words can safely be capitalised, unlike "α" or "nDCG".
_ORDINARY_FIRST_WORDS = ("the", "a", "how", "mean", "their")


class WordedFinding(NamedTuple):
    """One claim's main verdict, as a question and its answer.

    Attributes
    ----------
    overall : The verdict that the finding states, which is the claim's `main_overall`.
    question : The registration's question, or else the claim's statement.
    answer : A word or two, such as "Yes" or "Not supported".
    is_overturned : Whether a variant or a control goes against the verdict.
    reproduction : Whether it agrees with the source. This and the next three texts are whole
        sentences, or are empty.
    robustness : Whether it survives its checks.
    numbers : The values behind it.
    exceptions : The parts and the cohorts that have another verdict.
    """

    claim: ClaimView
    overall: Overall
    question: str
    answer: str
    is_overturned: bool
    reproduction: str
    robustness: str
    numbers: str
    exceptions: str

    @property
    def answer_sentence(self) -> str:
        """The answer as a sentence, for the documents that cannot qualify it with a colour."""
        if self.is_overturned:
            return f"{self.answer}, but with a caveat."
        return f"{self.answer}."

    @property
    def tone(self) -> Verdict:
        """The verdict whose colour the finding takes.

        An overturned finding looks inconclusive. A "no" that the source also gives is a successful
        replication, and so looks supported.
        """
        if self.is_overturned:
            return Verdict.INCONCLUSIVE
        if self.reproduction and self.claim.agreement == "agrees":
            return Verdict.SUPPORTED
        return self.overall.verdict


def findings_of(study: StudyView) -> list[WordedFinding]:
    """Word the first `MAX_FINDINGS` of a study's featured claims.

    A claim that is shown in a table of result by model is left out, unless it must hold.
    """
    findings: list[WordedFinding] = []
    for claim in study.featured_claims:
        if len(findings) == MAX_FINDINGS:
            break
        if claim.main_overall and (claim.spec.must_hold or claim not in study.claims_in_rows):
            findings.append(_word_finding(claim, claim.main_overall, study.default_cohort))
    return findings


def _word_finding(claim: ClaimView, overall: Overall, default_cohort: str) -> WordedFinding:
    if claim.wording.question:
        question, answer = claim.wording.question, _ANSWERS[overall.verdict]
    else:
        question, answer = claim.spec.statement, overall.verdict.capitalize()
    numbers = _describe_values(claim, overall)
    if claim.spec.must_hold:
        numbers += " " + _describe_requirement(claim, overall)
    return WordedFinding(
        claim=claim,
        overall=overall,
        question=question,
        answer=answer,
        is_overturned=overall.verdict.decided and bool(claim.overturning_checks(overall)),
        reproduction=_describe_reproduction(claim, overall),
        robustness=_describe_robustness(claim, overall),
        numbers=numbers,
        exceptions=_describe_exceptions(claim, overall, default_cohort),
    )


def _describe_reproduction(claim: ClaimView, overall: Overall) -> str:
    if overall not in claim.source_overalls:
        return ""
    if claim.agreement == "agrees":
        return "This reproduces the source's result."
    return "This does not reproduce the source's result."


def _describe_robustness(claim: ClaimView, overall: Overall) -> str:
    if claim.crashed_tests:
        return f"Not fully judged: the test of {listing(claim.crashed_tests)} crashed."
    robustness = claim.robustness_of(overall)
    if robustness is None:
        return ""
    if robustness.failed_controls:
        return f"No different from its control: it does not beat “{robustness.failed_controls[0]}”."
    if not overall.verdict.decided:
        return ""
    return _ROBUSTNESS_SENTENCES[robustness.word]


def _describe_values(claim: ClaimView, overall: Overall) -> str:
    """Give the values behind a verdict, as in "The slope is 0.5 (95% interval 0.4 to 0.6)."."""
    is_one_of_several_parts = bool(overall.part) and len(claim.spec.part_names) > 1
    for_part = f" for “{overall.part}”" if is_one_of_several_parts else ""

    cells_with_values = [cell for cell in overall.cells if cell.value is not None]
    if not cells_with_values:
        note = overall.cells[0].note
        if note.endswith("."):  # It is a whole sentence, such as the reason for missing evidence.
            return note
        return f"There is no value{for_part}: {note}."

    # The registration's words for the number describe this very part, so need not name it.
    quantity = claim.wording.number or (claim.spec.quantity or "The value") + for_part
    if quantity.partition(" ")[0] in _ORDINARY_FIRST_WORDS:
        quantity = quantity[0].upper() + quantity[1:]
    if "," in (claim.wording.number or claim.spec.quantity):
        quantity += ","  # This closes an aside, as in "The gap, in bits, is 0.5".

    sentence = f"{quantity} {_describe_range(claim, cells_with_values)}"
    if len(overall.cells) > 1:
        return f"{sentence}; {_describe_tally(claim, overall)}."
    return f"{sentence}{_describe_uncertainty(overall.cells[0])}."


def _describe_range(claim: ClaimView, cells: list[Cell]) -> str:
    """Return "is 0.5", or "ranges from 0.5 (layer 1) to 0.8 (layer 6)"."""
    lowest, highest = extreme_cells(cells)
    low = lowest.shown(lowest.value, 3)
    high = highest.shown(highest.value, 3)
    if low == high:
        return f"is {low}"
    return f"ranges from {low} ({claim.cell_label(lowest)}) to {high} ({claim.cell_label(highest)})"


def _describe_uncertainty(cell: Cell) -> str:
    """Return what follows the value of a single cell: its interval or its p-value, and its note."""
    words = ""
    if cell.interval:
        words = f" (95% interval {cell.shown(cell.low, 3)} to {cell.shown(cell.high, 3)})"
    elif cell.pvalue is not None:
        words = f" (p = {number(cell.pvalue, 2)})"
    if cell.note and not cell.is_position:  # The note of a peak would only repeat its position.
        words += f"; {cell.note}"
    return words


def _describe_tally(claim: ClaimView, overall: Overall) -> str:
    """Say how many cells pass, why that may not be enough, and how many have no value."""
    words = overall.passing
    has_passing_cell = any(cell.verdict == Verdict.SUPPORTED for cell in overall.cells)
    if has_passing_cell and overall.verdict != Verdict.SUPPORTED and claim.spec.scope():
        words += f", but it must hold {claim.spec.scope()}"
    undefined = [cell for cell in overall.cells if cell.value is None]
    if undefined:
        verb = "has" if len(undefined) == 1 else "have"
        words += f", and {len(undefined)} {verb} no value ({undefined[0].note.rstrip('.')})"
    return words


def _describe_requirement(claim: ClaimView, overall: Overall) -> str:
    """State the criterion, the baseline and the settings that a required claim was held to."""
    clauses = [f"It passes if {claim.spec.criterion.describe()}"]
    baseline = claim.study.registration.model(overall.cells[0].model).baseline
    if baseline:
        clauses.append(f"the baseline is {claim.study.label(baseline)}")
    for key, value in claim.spec.settings_for(overall.part).items():
        if key not in ("name", "segment"):  # These only choose which data to judge.
            clauses.append(f"the {key} is {value}")
    return "; ".join(clauses) + "."


def _describe_exceptions(claim: ClaimView, overall: Overall, default_cohort: str) -> str:
    """Name the verdict's cohort if that is unusual, and the parts and cohorts that disagree."""
    sentences = []
    if overall.cohort != default_cohort:
        sentences.append(f"This is for {claim.study.describe_cohort(overall.cohort)}.")

    parts = claim.overalls_by_cohort[overall.cohort]
    differing = sum(part.verdict != overall.verdict for part in parts)
    if differing:
        verb = "has" if differing == 1 else "have"
        sentences.append(f"Of the claim's {len(parts)} parts, {differing} {verb} another verdict.")

    for cohort in claim.overalls_by_cohort:
        other = claim.cohort_overall(cohort)
        if other and other.verdict not in (overall.verdict, Verdict.NOT_EVALUATED):
            sentences.append(f"For {claim.study.describe_cohort(cohort)}, it is {other.verdict}.")
    return " ".join(sentences)
