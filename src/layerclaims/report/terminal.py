"""What ends a run in the terminal: the findings in words, what changed, and what to do next."""

import re
import textwrap
from collections.abc import Iterator

from layerclaims._words import listing
from layerclaims.claims.verdicts.results import grouped
from layerclaims.report import abstract, collection, findings, sentences
from layerclaims.report.claims import ClaimView
from layerclaims.report.run import Run
from layerclaims.report.views import StudyView

Line = tuple[str, dict[str, bool]]  # text, and pytest's markup for it
_LISTED = 12


def _wrapped(text: str, width: int, **markup: bool) -> Iterator[Line]:
    lines = textwrap.wrap(text, width, subsequent_indent="      ", break_on_hyphens=False)
    yield from ((line, markup) for line in lines)


def _entry(claim: ClaimView, cohort: str) -> str:
    if not (overall := claim.headline(cohort)):
        return ""
    entry = f"{overall.verdict} {overall.tally}".strip() + claim.mixed(cohort)
    if claim.crashed:
        return f"{entry}; {listing(claim.crashed)} crashed"
    return entry + (f"; {claim.answers[cohort].word}" if cohort in claim.answers else "")


def _table(view: StudyView) -> Iterator[Line]:
    """Every claim, in every cohort."""
    titles = [f"{view.label(cohort)} ({view.level(cohort)})" for cohort in view.cohorts] or [""]
    rows = [[view.name, *titles, "source" if view.source_cohorts else ""]]
    for claim in view.claims.values():
        if claim.overalls:
            rows.append(
                [claim.name, *(_entry(claim, c) for c in view.cohorts or [""]), claim.agreement]
            )
        else:
            tally = grouped(claim.cells, lambda cell: cell.verdict)
            counts = ", ".join(f"{len(cells)} {verdict}" for verdict, cells in tally.items())
            rows.append([claim.name, f"cells: {counts}", *[""] * len(titles)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for index, row in enumerate(rows):
        yield "  ".join(map(str.ljust, row, widths)).rstrip(), {"bold": index == 0}


def _findings(view: StudyView, width: int, *, brief: bool) -> Iterator[Line]:
    """`brief` leaves the numbers to the report."""
    yield view.registration.title, {"bold": True}
    if about := f"{sentences.evidence(view)} {sentences.reproduction(view)}".strip():
        yield from _wrapped(f"  {about}", width)
    for row in collection.rows(view):
        yield from _wrapped(f"  - {abstract.of_row(row).text}", width)
    for each in findings.of(view):
        said = [re.sub(r":.*", ".", each.source), each.checks]
        said += [] if brief else [each.number, each.elsewhere]
        yield from _wrapped(
            f"  - {each.question} {each.in_full} {' '.join(filter(None, said))}", width
        )
    if more := view.findings[findings.MOST :]:
        yield f"  and {len(more)} more", {}


def _notes(view: StudyView, width: int, *, brief: bool) -> Iterator[Line]:
    if not brief:
        for models, said in view.by_flag(view.flags).items():
            yield from _wrapped(f"  * {models}: {said}", width)
    elif flagged := listing(map(view.label, view.flags)):
        yield from _wrapped(f"  * The report has remarks on {flagged}.", width)
    for drawn in view.drawn:
        yield from _wrapped(f"  {drawn.lead}", width)
    for said in sentences.standings(view):
        yield from _wrapped(f"  {said}", width)
    if changed := listing(change.file or change.field for change in view.lock[1]):
        yield f"  Changed since its lock: {changed}", {"yellow": True}


def _some(texts: list[str], markup: dict[str, bool]) -> Iterator[Line]:
    yield from ((f"  {text}", markup) for text in texts[:_LISTED])
    if len(texts) > _LISTED:
        yield f"  and {len(texts) - _LISTED} more", markup


def lines(run: Run, studies: list[StudyView], width: int, *, verbose: bool) -> Iterator[Line]:
    brief = not verbose and sum(len(view.findings) for view in studies) > findings.MOST
    for view in studies:
        yield from (
            _findings(view, width, brief=brief) if view.findings and not verbose else _table(view)
        )
        yield from _notes(view, width, brief=brief)
        yield "", {}
    if run.partial:
        yield f"Partial run: {run.partial}.", {"yellow": True}
    title, sentence = sentences.state(run)
    yield f"{title}. {sentence}".strip(), {"bold": True, "red" if run.failed else "green": True}
    yield from _some([problem.text for problem in run.problems], {"red": True})
    yield from _some(run.accepted, {})
    if run.moves:
        yield "Values that differ from the record:", {}
        yield from _some([f"{move.study}: {move}" for move in run.moves], {})
    yield f"Next: {sentences.next_step(run)}", {}
