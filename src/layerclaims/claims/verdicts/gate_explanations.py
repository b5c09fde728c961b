"""Word the details that help a user to understand why a verdict failed the run."""

from collections.abc import Sequence

from layerclaims._words import listing, number
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.verdicts.plan import Case
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.record import Record
from layerclaims.claims.verdicts.results import Cell, Overall, grouped
from layerclaims.corrections import Correction


def describe_shortfall(criterion: Criterion, overall: Overall) -> str:
    """Say which cell keeps a claim from being supported, by how much, and on which rows."""
    cell = example_cell(overall)
    if cell.value is None:
        return f"For {cell.where}: {cell.note}"
    sentences = [
        f"For {cell.where}, the result is {cell.measured}.",
        f"It would pass if {criterion.describe()}.",
    ]
    interval = [end for end in (cell.low, cell.high) if end is not None]
    distance = _distance_beyond_bounds(criterion, interval or [cell.value])
    if distance > 0 and not criterion.absolute:
        quantity = "interval" if len(interval) == 2 else "value"
        sentences.append(f"Its {quantity} misses that by {number(distance)}.")
    if cell.worst:
        sentences.append(f"Against the baseline, these lose most: {', '.join(cell.worst)}.")
    return " ".join(sentences)


def example_cell(overall: Overall) -> Cell:
    """Pick a cell that shares the overall verdict, or else any cell that is not supported."""
    for cell in overall.cells:
        if cell.verdict == overall.verdict:
            return cell
    for cell in overall.cells:
        if cell.verdict != Verdict.SUPPORTED:
            return cell
    return overall.cells[0]


def _distance_beyond_bounds(criterion: Criterion, values: Sequence[float]) -> float:
    """Return the furthest that any of the values lies outside the criterion's bounds, or 0."""
    distance = 0.0
    for _, region in criterion.regions():
        distance = max(distance, region.low - min(values), max(values) - region.high)
    return distance


def describe_corrections(record: Record, case: Case, result: Cell | Overall) -> str:
    """Name the corrections to layerclaims, since the record was written, that may explain a change.

    The result is one sentence, or "" if no correction could have changed this result.
    """
    cells = result.cells if isinstance(result, Overall) else [result]
    corrections = []
    for correction in _relevant_corrections(case, cells):
        if correction.is_after(record.release):
            corrections.append(correction)
    if not corrections:
        return ""
    clauses = []
    by_release = grouped(corrections, lambda correction: correction.release)
    for release, release_corrections in by_release.items():
        changes = listing(correction.description for correction in release_corrections)
        clauses.append(f"since layerclaims {release}, {changes}")
    return f"If you changed nothing, the cause is a correction: {'; '.join(clauses)}."


def _relevant_corrections(case: Case, cells: Sequence[Cell]) -> list[Correction]:
    """List the corrections, of any release, to a number that decided these cells."""
    kind_corrections = case.study.kind.corrections  # These apply only to this kind of study.
    has_defect = any(cell.verdict is Verdict.INCONCLUSIVE and cell.value is None for cell in cells)
    if has_defect:
        value_corrections = [
            correction for correction in kind_corrections if correction.affects == "value"
        ]
        return [Correction.UNDEFINED, Correction.KEPT, *value_corrections]

    criterion = case.spec.criterion
    deciding_numbers = {"value"}
    if criterion.uses_interval or criterion.prefers_interval:
        deciding_numbers.add("interval")
    if criterion.p_below or any("p below" in cell.note for cell in cells):
        deciding_numbers.add("pvalue")
    candidates = [*kind_corrections, Correction.WIDENED, Correction.OUT_OF_REACH]
    return [correction for correction in candidates if correction.affects in deciding_numbers]
