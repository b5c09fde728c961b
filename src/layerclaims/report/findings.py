"""Put a study's main findings into plain words, for the terminal, the HTML page and `summary.md`.

The registration words each question. The answer and every number come from the run, so that no
sentence can outlive the result that it states. All three documents print the same sentences, so a
change of wording here reaches them all.

A finding states one `Overall`, which is a claim's verdict for one cohort (a named group of models)
and one part (a named case of the claim, such as a distance metric). That verdict has no numbers of
its own. They are in its cells, of which there is one for each model and layer. A cell has a p-value
only if the claim's criterion sets `p_below`, and that p-value already includes any correction.

The *source* is the publication that the study replicates, if there is one.
"""

from typing import NamedTuple

from layerclaims._words import listing, number
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import Cell, Overall
from layerclaims.claims.verdicts.robustness import Robustness
from layerclaims.report.claim_view import ClaimView, extreme_cells
from layerclaims.report.views import StudyView

MAX_FINDINGS = 12  # the most findings that are worded for one study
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
_ORDINARY_FIRST_WORDS = ("the", "a", "how", "mean", "their", "its")


class WordedFinding(NamedTuple):
    """One claim's main verdict, as a question and its answer.

    Attributes
    ----------
    claim : All that the run found for the claim.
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


def _claims_needing_findings(study: StudyView) -> list[ClaimView]:
    """List those of a study's featured claims that no row stands for.

    The featured claims are those that open the study's report, as `StudyView.featured_claims`
    chooses them. A row belongs to the report's table of results by model. The registration's
    `report.rows` gives each row a statement, and lists the claims that test it.

    A claim in a row is left out, because `abstract.word_row` sums up its row instead. A claim
    marked `must_hold` can fail the run, so it needs a finding even if it is in a row.
    """
    return [
        claim
        for claim in study.featured_claims
        if claim.spec.must_hold or claim not in study.claims_in_rows
    ]


def findings_of(study: StudyView) -> list[WordedFinding]:
    """Word the first `MAX_FINDINGS` of a study's findings."""
    findings = []
    for claim in _claims_needing_findings(study)[:MAX_FINDINGS]:
        assert claim.main_overall is not None  # Every featured claim has one.
        findings.append(_word_finding(claim, claim.main_overall, study.default_cohort))
    return findings


def count_omitted_findings(study: StudyView) -> int:
    """Count the findings that `findings_of` has no room for."""
    return len(_claims_needing_findings(study)[MAX_FINDINGS:])


def _word_finding(claim: ClaimView, overall: Overall, default_cohort: str) -> WordedFinding:
    """Word `overall`, which is the verdict that speaks for the whole claim.

    `default_cohort` is the cohort that the study's findings are about unless they name another.
    """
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
    """Say whether the claim's result agrees with the one that the source published.

    Return "" unless the source states the claim, and `overall` is a decided verdict on the source's
    own models. The claim agrees only if all such verdicts do, including those of its other parts.
    """
    if overall not in claim.source_overalls:
        return ""
    if claim.agreement == "agrees":
        return "This reproduces the source's result."
    return "This does not reproduce the source's result."


def _describe_robustness(claim: ClaimView, overall: Overall) -> str:
    """Say whether a verdict survives the claim's variants and controls, or return "" if none ran.

    A crashed test or a failed control is always reported. Otherwise, only a decided verdict gets a
    sentence, since an undecided one has no answer that could be robust.
    """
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
    """Give the values behind a verdict, as in "The slope is 0.5 (95% interval 0.4 to 0.6).".

    Only a single cell gets an interval or a p-value. Several get their range and how many pass.
    """
    is_one_of_several_parts = bool(overall.part) and len(claim.spec.part_names) > 1
    for_part = f" for “{overall.part}”" if is_one_of_several_parts else ""

    cells_with_values = [cell for cell in overall.cells if cell.value is not None]
    if not cells_with_values:
        note = overall.cells[0].note
        if note.endswith("."):  # It is a whole sentence, such as the reason for missing evidence.
            return note
        return f"There is no value{for_part}: {note}."

    default_quantity = (claim.spec.quantity or "The value") + for_part
    # `wording.number` says what the value measures. It describes this part, so need not name it.
    quantity = claim.wording.number or default_quantity
    if quantity.partition(" ")[0] in _ORDINARY_FIRST_WORDS:
        quantity = quantity[0].upper() + quantity[1:]
    if "," in (claim.wording.number or claim.spec.quantity):
        quantity += ","  # This closes an aside, as in "The gap, in bits, is 0.5".

    sentence = f"{quantity} {_describe_range(claim, cells_with_values)}"
    if len(overall.cells) > 1:
        return f"{sentence}; {_describe_tally(claim, overall)}."
    return f"{sentence}{_describe_uncertainty(overall.cells[0])}."


def _describe_range(claim: ClaimView, cells: list[Cell]) -> str:
    """Return "is 0.5", or "ranges from 0.5 (layer 1) to 0.8 (layer 6)".

    Every cell must have a value.
    """
    lowest, highest = extreme_cells(cells)
    low = lowest.shown(lowest.value, digits=3)
    high = highest.shown(highest.value, digits=3)
    if low == high:
        return f"is {low}"
    return f"ranges from {low} ({claim.cell_label(lowest)}) to {high} ({claim.cell_label(highest)})"


def _describe_uncertainty(cell: Cell) -> str:
    """Return what follows the value of a single cell: its interval, its p-value and its note."""
    statistics = []
    if cell.interval:
        low = cell.shown(cell.low, digits=3)
        high = cell.shown(cell.high, digits=3)
        statistics.append(f"95% interval {low} to {high}")
    if cell.pvalue is not None:
        statistics.append(f"p = {number(cell.pvalue, digits=2)}")
    words = f" ({', '.join(statistics)})" if statistics else ""
    if cell.note and not cell.is_position:  # The note of a peak would only repeat its position.
        words += f"; {cell.note}"
    return words


def _describe_tally(claim: ClaimView, overall: Overall) -> str:
    """Say how many cells pass, why that may not be enough, and how many have no value."""
    words = overall.passing  # such as "142 of 144 cells pass"
    has_passing_cell = any(cell.verdict == Verdict.SUPPORTED for cell in overall.cells)
    scope = claim.spec.scope()  # such as "at every layer, in every model of a cohort"
    if has_passing_cell and overall.verdict != Verdict.SUPPORTED and scope:
        words += f", but it must hold {scope}"
    undefined = [cell for cell in overall.cells if cell.value is None]
    if undefined:
        verb = "has" if len(undefined) == 1 else "have"
        words += f", and {len(undefined)} {verb} no value ({undefined[0].note.rstrip('.')})"
    return words


def _describe_requirement(claim: ClaimView, overall: Overall) -> str:
    """State the criterion, the baseline and the settings by which a `must_hold` claim is judged."""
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

    part_verdicts = [part.verdict for part in claim.overalls_by_cohort[overall.cohort]]
    differing = sum(verdict != overall.verdict for verdict in part_verdicts)
    if differing:
        verb = "has" if differing == 1 else "have"
        sentences.append(
            f"Of the claim's {len(part_verdicts)} parts, {differing} {verb} another verdict."
        )

    for cohort in claim.overalls_by_cohort:
        other = claim.cohort_overall(cohort)
        if other and other.verdict not in (overall.verdict, Verdict.NOT_EVALUATED):
            sentences.append(f"For {claim.study.describe_cohort(cohort)}, it is {other.verdict}.")
    return " ".join(sentences)
