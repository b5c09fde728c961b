"""Make the summary that ends pytest's output: the findings, what changed, and what to do next.

This module chooses which sentences to print and lays them out. Most of them are worded elsewhere,
such as in `findings` and `run_status`, and are shared with the HTML page and `summary.md`.
"""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from layerclaims._words import listing
from layerclaims.report import study_sentences
from layerclaims.report.abstract import word_row
from layerclaims.report.claim_view import ClaimView
from layerclaims.report.collection import rows_of_study
from layerclaims.report.findings import MAX_FINDINGS, count_omitted_findings, findings_of
from layerclaims.report.run import RunResults
from layerclaims.report.run_status import describe_run
from layerclaims.report.views import StudyView

_MAX_LISTED = 12  # the most entries that are printed of any one list, such as the run's problems


class TerminalLine(NamedTuple):
    """One line of the summary, with the styles to print it in."""

    text: str
    markup: dict[str, bool]  # the keyword arguments of pytest's `TerminalReporter.line`


def _line(text: str, *styles: str) -> TerminalLine:
    """Make a line in some of pytest's styles, such as "bold" and "red"."""
    return TerminalLine(text, dict.fromkeys(styles, True))


def _paragraph(text: str, width: int) -> Iterator[TerminalLine]:
    """Wrap a text under a study's title, with a hanging indent."""
    wrapped = textwrap.wrap(f"  {text}", width, subsequent_indent=" " * 6, break_on_hyphens=False)
    for line in wrapped:
        yield _line(line)


def _short_list(texts: Sequence[str], *styles: str) -> Iterator[TerminalLine]:
    """Yield a line for each of the first `_MAX_LISTED` texts, and then count the rest."""
    for text in texts[:_MAX_LISTED]:
        yield _line(f"  {text}", *styles)
    if len(texts) > _MAX_LISTED:
        yield _line(f"  and {len(texts) - _MAX_LISTED} more", *styles)


def lines(
    run: RunResults, studies: list[StudyView], width: int, *, verbose: bool
) -> Iterator[TerminalLine]:
    """Yield the summary's lines, wrapped to `width` characters where they are prose.

    Each study gets its findings in words. It gets a table of all its claims' verdicts instead if
    `verbose` is set, as by `pytest -v`, or if it features no claim. The table has no values.

    If the studies together feature more than `MAX_FINDINGS` claims, the summary is *brief*, unless
    it is verbose. It then leaves each finding's numbers and exceptions to the HTML page.
    """
    finding_count = sum(len(study.featured_claims) for study in studies)
    brief = not verbose and finding_count > MAX_FINDINGS
    for study in studies:
        if verbose or not study.featured_claims:
            yield from _verdict_table(study)
        else:
            yield from _finding_lines(study, width, brief=brief)
        yield from _note_lines(study, width, brief=brief)
        yield _line("")
    yield from _status_lines(run)


def _finding_lines(study: StudyView, width: int, *, brief: bool) -> Iterator[TerminalLine]:
    """Yield a study's title and introduction, and then a bullet for each row and each finding.

    A row is one of the registration's `report.rows`, and sums up a result over several models, as
    in "Induction heads exist in 4 of 5 models". With `brief`, a finding has no numbers or
    exceptions.
    """
    yield _line(study.registration.title, "bold")
    introduction = f"{study_sentences.models_judged(study)} {study_sentences.reproduction(study)}"
    yield from _paragraph(introduction.strip(), width)
    for row in rows_of_study(study):
        yield from _paragraph(f"- {word_row(row)}", width)
    for finding in findings_of(study):
        sentences = [finding.question, finding.answer_sentence]
        sentences += [finding.reproduction, finding.robustness]
        if not brief:
            sentences += [finding.numbers, finding.exceptions]
        text = " ".join(sentence for sentence in sentences if sentence)
        yield from _paragraph(f"- {text}", width)
    omitted_count = count_omitted_findings(study)
    if omitted_count:
        yield _line(f"  and {omitted_count} more")


def _verdict_table(study: StudyView) -> Iterator[TerminalLine]:
    """Yield a table with a row for each claim and a column for each cohort of models.

    If the study replicates a publication, a last column says whether each claim agrees with it.
    """
    cohorts = study.cohorts or [""]  # Even without a cohort, one column must count the cells.
    header = [study.name]
    for cohort in cohorts:
        header.append(f"{study.label(cohort)} ({study.evidence_level(cohort)})" if cohort else "")
    header.append("source" if study.source_cohorts else "")

    rows = [header]
    for claim in study.claims.values():
        if claim.overalls:
            entries = [_table_entry(claim, cohort) for cohort in cohorts]
        else:  # Only single cells were selected, so there is no overall verdict.
            entries = [""] * len(cohorts)
            entries[0] = _count_cells(claim)
        rows.append([claim.name, *entries, claim.agreement])

    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padded = [text.ljust(width) for text, width in zip(row, column_widths, strict=True)]
        yield TerminalLine("  ".join(padded).rstrip(), {"bold": row is header})


def _table_entry(claim: ClaimView, cohort: str) -> str:
    """Sum up a claim in a cohort, as in "supported 48/48 layers; robust"."""
    overall = claim.cohort_overall(cohort)
    if overall is None:
        return ""
    entry = f"{overall.verdict} {overall.tally}".strip() + claim.parts_suffix(cohort)
    if claim.crashed_tests:
        return f"{entry}; {listing(claim.crashed_tests)} crashed"
    robustness = claim.robustness_of(overall)
    if robustness:
        return f"{entry}; {robustness.word}"
    return entry


def _count_cells(claim: ClaimView) -> str:
    """Count a claim's cells by verdict, as in "cells: 3 supported, 1 inconclusive"."""
    counts = Counter(cell.verdict for cell in claim.cells)
    return "cells: " + ", ".join(f"{count} {verdict}" for verdict, count in counts.items())


def _note_lines(study: StudyView, width: int, *, brief: bool) -> Iterator[TerminalLine]:
    """Yield the remarks on a study's evidence, its tables' conclusions, and notes on its lock.

    A remark says something unusual about one model's evidence, such as that its states were
    imported. With `brief`, only the models that have remarks are named.
    """
    remarks_by_model = study.remarks_by_model
    if not brief:
        for models, remarks in study.merge_remarks(remarks_by_model).items():
            yield from _paragraph(f"* {models}: {remarks}", width)
    elif remarks_by_model:
        models = listing(study.label(model) for model in remarks_by_model)
        yield from _paragraph(f"* The report has remarks on the evidence of {models}.", width)

    for exhibit in study.exhibits:
        if exhibit.lead:  # This is the conclusion that a study's author attached to a table.
            yield from _paragraph(exhibit.lead, width)
    for note in study_sentences.preregistration_notes(study):
        yield from _paragraph(note, width)

    changes = study.locking.unamended_changes
    if changes:
        names = listing(change.file or change.field for change in changes)
        yield _line(f"  Changed since the study was locked, with no amendment: {names}", "yellow")


def _status_lines(run: RunResults) -> Iterator[TerminalLine]:
    """Say whether the run passed, list its problems and changes, and give the next step.

    There are two kinds of change. `run.accepted` describes the lines that `--claims-record` has
    just changed in `reports/verdicts/`, and `run.moves` holds the values that differ from the
    recorded ones.
    """
    status = describe_run(run)
    if run.partial:
        yield _line(f"Partial run: {run.partial}.", "yellow")
    colour = "red" if run.failed else "green"
    yield _line(f"{status.title}. {status.comparison}".strip(), "bold", colour)
    yield from _short_list([problem.text for problem in run.problems], "red")
    yield from _short_list(run.accepted)
    if run.moves:
        yield _line("Values that have moved since they were recorded:")
        yield from _short_list([f"{move.study}: {move}" for move in run.moves])
    yield _line(f"Next: {status.next_step}")
