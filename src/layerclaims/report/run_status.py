"""Say whether a run passed, what that means, and what its user should do next."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from layerclaims._words import counted
from layerclaims.claims.verdicts.gate import Cause, Remedy
from layerclaims.claims.verdicts.modes import Mode
from layerclaims.claims.verdicts.results import Cell, reasons_missing
from layerclaims.report.run import RunResults
from layerclaims.report.study_sentences import first_few

_RECORD_FOLDER = "reports/verdicts"

# What to do about a claim that must hold. If several have failed, the first that applies is given.
# "Above" is the list of problems, which every document shows before its next step.
_STEPS_FOR_MUST_HOLD = {
    Remedy.ENABLE_TEST: "Remove the `skip` or `xfail` marker from the test of the claim above.",
    Remedy.GET_EVIDENCE: (
        "A claim that must hold was not evaluated. Remove the cause that is given above, and run "
        "pytest again."
    ),
    Remedy.REMOVE_DEFECT: (
        "A defect keeps a claim that must hold from having a verdict. Follow the remedy that is "
        "given above, and run pytest again."
    ),
    Remedy.CHANGE_MODEL: (
        "A claim that must hold is not supported, and recording cannot excuse that. Undo the "
        "change that broke it, or try another model. If you no longer require the claim, remove "
        "`must_hold` from its registration."
    ),
    Remedy.ADD_DATA: (
        "There is too little data to decide a claim that must hold, and recording cannot excuse "
        "that. Add data, and `layerclaims status` will list the commands that renew the evidence. "
        "If the estimate itself misses the criterion, you probably need another model too."
    ),
    Remedy.VERIFY_WEIGHTS: (
        "Show which weights the evidence came from, in one of the two ways that are given above."
    ),
    Remedy.MEND_CLAIM: (
        "Fix the claim that failed its rehearsal. The command above shows what is wrong with it, "
        "and afterwards checks your fix."
    ),
}


class RunStatus(NamedTuple):
    """The outcome of a run in words, for a reader who may not know this tool.

    Attributes
    ----------
    title : A few words without a full stop, such as "Gate passed".
    meaning : Why the run failed, or what its passing does and does not show.
    comparison : How the verdicts compare with the recorded ones. It may be empty.
    next_step : What to do now.
    """

    title: str
    meaning: str
    comparison: str
    next_step: str


def describe_run(run: RunResults) -> RunStatus:
    """Word the outcome of a run, for the terminal, the HTML page and `summary.md`."""
    return RunStatus(_title(run), _meaning(run), _comparison(run), _next_step(run))


def _count_problems(run: RunResults, cause: Cause) -> int:
    return sum(problem.kind is cause for problem in run.problems)


def _needs_remedy(run: RunResults, remedy: Remedy) -> bool:
    return any(problem.remedy is remedy for problem in run.problems)


def _remedy_for_must_hold(run: RunResults) -> Remedy | None:
    """Return the most urgent remedy for a claim that must hold, or None if none has failed."""
    for remedy in _STEPS_FOR_MUST_HOLD:
        if _needs_remedy(run, remedy):
            return remedy
    return None


def _title(run: RunResults) -> str:
    subject = "Gate" if run.mode is Mode.GATE else "Run"
    title = f"{subject} failed" if run.failed else f"{subject} passed"
    if _count_problems(run, Cause.BROKEN):
        return f"{title}: the run is broken"
    if not run.failed and run.mode is not Mode.GATE:
        return f"{title}, without the stricter checks of --claims-gate"
    return title


def _meaning(run: RunResults) -> str:
    """Give the most serious reason why the run failed, or say what its passing shows."""
    if _count_problems(run, Cause.BROKEN):
        return (
            "Something crashed, or something that the run needs is missing, damaged or out of "
            "date. That is a fault, and not a result about the claims."
        )
    remedy = _remedy_for_must_hold(run)
    if remedy is Remedy.VERIFY_WEIGHTS:
        return "A claim marked `must_hold` was judged on weights that could not be checked."
    if remedy is Remedy.MEND_CLAIM:
        return (
            "A claim marked `must_hold` cannot be trusted as written, according to its rehearsal "
            "on simulated data."
        )
    if remedy:
        return "A claim that the project requires, by marking it `must_hold`, did not pass."
    if _count_problems(run, Cause.CHANGED) or _count_problems(run, Cause.DRIFTED):
        return "A verdict or a value has changed since the project last recorded its results."
    if run.failed:
        return "A claim did not pass, and the project has not recorded that verdict as expected."
    if run.mode is Mode.RECORD:
        return "From now on, a run fails if it gives other verdicts than these."
    return (
        "Passing does not mean that every claim is true, so read each claim's own verdict. It "
        "means that nothing crashed, and that no claim marked `must_hold` failed."
    )


def _comparison(run: RunResults) -> str:
    """Say how the run's verdicts and values compare with the recorded ones."""
    if run.mode is Mode.RAW:
        return f"The verdicts were not compared with those recorded in {_RECORD_FOLDER}."
    if run.mode is Mode.RECORD:
        changed_lines = counted(len(run.accepted), "line")
        return f"The verdicts were recorded in {_RECORD_FOLDER}, where {changed_lines} changed."

    changed = _count_problems(run, Cause.CHANGED)
    if changed:
        verb = "has" if changed == 1 else "have"
        sentences = [f"{counted(changed, 'verdict')} recorded in {_RECORD_FOLDER} {verb} changed."]
    elif run.failed:
        return ""  # The run failed for another reason, which this sentence would distract from.
    elif run.unrecorded and run.unrecorded == len(run.overalls):
        return f"None of these verdicts has been recorded in {_RECORD_FOLDER} yet."
    else:
        sentences = [f"No verdict has changed since it was recorded in {_RECORD_FOLDER}."]

    drifted = _count_problems(run, Cause.DRIFTED)
    if drifted:
        sentences.append(f"{counted(drifted, 'value')} moved by more than the claim's tolerance.")
    if run.unrecorded:
        verb = "has" if run.unrecorded == 1 else "have"
        sentences.append(
            f"Of this run's {counted(len(run.overalls), 'verdict')}, {run.unrecorded:,} {verb} not "
            "been recorded yet."
        )
    return " ".join(sentences)


def _step_for_missing_evidence(cells: Iterable[Cell]) -> str | None:
    """Give the commands that the cells without evidence suggest, or None if they suggest none."""
    commands = []
    for reason in reasons_missing(cells):
        commands.extend(re.findall(r"`layerclaims [^`]*`", reason))
    if not commands:
        return None
    distinct_commands = list(dict.fromkeys(commands))
    return f"Some evidence is missing. To get it, run {first_few(distinct_commands)}."


def _cells_that_must_hold(run: RunResults) -> list[Cell]:
    cells = []
    for cell in run.cells:
        if run.studies[cell.study].registration.claims[cell.claim].must_hold:
            cells.append(cell)
    return cells


def _next_step(run: RunResults) -> str:
    """Choose one piece of advice. The cases are tried in order, the most urgent first."""
    if _count_problems(run, Cause.BROKEN):
        return "Fix the faults above. `layerclaims status` checks the evidence and the locks."

    # While a claim that must hold fails, so does the run, whatever is recorded or committed.
    remedy = _remedy_for_must_hold(run)
    if remedy is Remedy.GET_EVIDENCE:
        step = _step_for_missing_evidence(_cells_that_must_hold(run))
        return step or _STEPS_FOR_MUST_HOLD[remedy]
    if remedy:
        return _STEPS_FOR_MUST_HOLD[remedy]

    passed_unrecorded = run.unrecorded and not run.failed and run.mode is not Mode.RECORD
    if passed_unrecorded or _needs_remedy(run, Remedy.RECORD):
        return "If these verdicts are right, record them as expected with `pytest --claims-record`."
    if run.accepted:
        return f"Commit the recorded verdicts, with `git add {_RECORD_FOLDER}`."
    if run.failed:
        return "To see each model and layer that fails, run `pytest --claims-raw`."
    step = _step_for_missing_evidence(run.cells)
    return step or "Nothing needs doing. `pytest -v` lists every claim."
