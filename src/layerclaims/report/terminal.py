"""The verdict table that ends a run, sized for one screen."""

import textwrap
from collections.abc import Iterator

from layerclaims._words import listing
from layerclaims.report import sentences
from layerclaims.report.run import Run
from layerclaims.report.views import ClaimView, StudyView
from layerclaims.verdicts.results import grouped
from layerclaims.verdicts.robustness import Robustness

Line = tuple[str, dict[str, bool]]  # text, and pytest's markup for it
_ROWS = 36  # with more claims than this, only the headline ones get a row
_LISTED = 12
_SHORT = {Robustness.UNDECIDED: "", Robustness.NO_DIFFERENT: "; = control"}


def _wrapped(text: str, width: int) -> Iterator[Line]:
    lines = textwrap.wrap(text, width, subsequent_indent="    ", break_on_hyphens=False)
    yield from ((line, {}) for line in lines)


def _entry(claim: ClaimView, cohort: str) -> str:
    overall = claim.headline(cohort)
    if not overall:
        return ""
    entry = (
        f"{overall.verdict} {overall.tally}".strip()
        + claim.mixed(cohort)
        + "*" * bool(overall.flags)
    )
    word = claim.answers[cohort].word if cohort in claim.answers else Robustness.UNDECIDED
    if claim.crashed:
        return f"{entry}; {listing(claim.crashed)} crashed"
    return entry + _SHORT.get(word, f"; {word}")


def _study(view: StudyView, shown: list[ClaimView], width: int) -> Iterator[Line]:
    cohorts = view.cohorts
    titles = [f"{view.label(cohort)} ({view.level(cohort)})" for cohort in cohorts] or [""]
    rows = [[view.name, *titles, "source"]]
    for claim in shown:
        if claim.overalls:
            rows.append([claim.name, *(_entry(claim, c) for c in cohorts), claim.agreement])
        else:
            tally = grouped(claim.cells, lambda cell: cell.verdict)
            counts = ", ".join(f"{len(cells)} {verdict}" for verdict, cells in tally.items())
            rows.append([claim.name, f"cells: {counts}", *[""] * len(titles)])
    if not any(row[-1] for row in rows[1:]):
        rows[0][-1] = ""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for index, row in enumerate(rows):
        yield "  ".join(map(str.ljust, row, widths)).rstrip(), {"bold": index == 0}

    listed = set(shown)
    rest = grouped((c for c in view.claims.values() if c not in listed), lambda c: c.agreement)
    if differing := rest.pop("differs", []):
        yield from _wrapped(f"  NOT as in the source: {listing(c.name for c in differing)}", width)
    if rest:
        kinds = {"agrees": "as in the source", "": "other claims and controls"}
        others = (f"{len(rest[kind])} {words}" for kind, words in kinds.items() if kind in rest)
        yield f"  not shown: {listing(others)}. See the report, or pass -v", {}
    flagged = [(flag, model) for model, flags in view.flags.items() for flag in flags]
    for flag, group in grouped(flagged, lambda pair: pair[0]).items():
        yield from _wrapped(f"  * {', '.join(view.label(m) for _, m in group)}: {flag}", width)
    for drawn in view.drawn:
        yield from _wrapped(f"  {drawn.lead}", width)
    notes = (note for claim in view.claims.values() for note in claim.missing)
    commands = dict.fromkeys(note.partition(". ")[2] or note for note in notes)
    if commands:
        yield from _wrapped(f"  for what is not evaluated: {' '.join(commands)}", width)
    if view.lock[1]:
        yield (
            f"  changed since its lock: {', '.join(c.field for c in view.lock[1])}",
            {"yellow": True},
        )


def _some(texts: list[str], markup: dict[str, bool]) -> Iterator[Line]:
    yield from ((f"  {text}", markup) for text in texts[:_LISTED])
    if len(texts) > _LISTED:
        yield f"  and {len(texts) - _LISTED} more", markup


def lines(run: Run, studies: list[StudyView], width: int, *, verbose: bool) -> Iterator[Line]:
    few = sum(len(view.main) for view in studies) <= _ROWS
    for view in studies:
        shown = list(view.claims.values()) if verbose else view.main if few else view.headlines
        yield from _study(view, shown, width)
        yield "", {}
    if run.partial:
        yield f"Partial run: {run.partial}.", {"yellow": True}
    title, sentence = sentences.state(run)
    yield f"{title}. {sentence}", {"bold": True, "red" if run.failed else "green": True}
    yield from _some([problem.text for problem in run.problems], {"red": True})
    yield from _some(run.accepted, {})
    if run.moves:
        yield "Values that differ from the record:", {}
        yield from _some([f"{move.study}: {move}" for move in run.moves], {})
