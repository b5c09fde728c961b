"""The sentences that state a result. Each is made from it, so none can outlive its number."""

import itertools
import re
from collections.abc import Iterator

from layerclaims._words import listing
from layerclaims.claims.evidence.fixtures import Provenance
from layerclaims.claims.verdicts.gate import UNCHECKED, Cause
from layerclaims.claims.verdicts.modes import Mode
from layerclaims.claims.verdicts.preregistration_status import stamp_of
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.results import grouped, reasons_missing
from layerclaims.report.run import Run
from layerclaims.report.views import StudyView

_LEVELS = {"extraction": "", "archived results": ", from the author's own archived results"}


def _few(names: list[str]) -> list[str]:
    return [*names[:3], f"{len(names) - 3} more"] if names[3:] else names


def state(run: Run) -> tuple[str, str]:
    """The state of the run or the gate, and a sentence on the record."""
    subject = "Gate" if run.mode is Mode.GATE else "Run"
    broken = any(problem.kind is Cause.BROKEN for problem in run.problems)
    title = f"{subject} {'failed' if run.failed else 'passed'}"
    if broken:
        title += ": the run is broken"
    elif not run.failed and run.mode is not Mode.GATE:
        title += ", without the stricter checks of --claims-gate"
    changed = sum(problem.kind is Cause.CHANGED for problem in run.problems)
    if run.mode is Mode.RAW:
        return title, "The record was ignored."
    if run.mode is Mode.RECORD:
        return title, f"The record was updated: {len(run.accepted)} of its lines changed."
    sentence = f"Verdicts that differ from the record: {changed or 'none'}."
    if run.failed and not changed:  # then the record is beside the point
        return title, ""
    if drifted := sum(problem.kind is Cause.DRIFTED for problem in run.problems):
        sentence += f" Values past their tolerance: {drifted}."
    if run.unrecorded:
        sentence += f" Not on record: {run.unrecorded} of {len(run.overalls)} overall verdicts."
    return title, sentence


def _unmet(run: Run) -> set[Verdict]:
    """The verdicts, other than supported, of the claims that must hold."""
    gates = (o for o in run.overalls if run.studies[o.study].registration.claims[o.claim].must_hold)
    return {overall.verdict for overall in gates} - {Verdict.SUPPORTED}


def _has_doubtful_gate(run: Run) -> bool:
    return any("`layerclaims rehearse " in problem.text for problem in run.problems)


def meaning(run: Run) -> str:
    """What that state means, for a reader who does not know the tool."""
    causes = {problem.kind for problem in run.problems}
    if Cause.BROKEN in causes:
        return "Something crashed, or some evidence is bad. That is a fault, and not a result."
    if causes & {Cause.CHANGED, Cause.DRIFTED}:
        return "Some result is not what the project last accepted into its record."
    if run.failed and _unmet(run):
        return "A claim that must hold did not pass."
    if any(UNCHECKED in problem.text for problem in run.problems):
        return "A claim that must hold was judged on weights that could not be checked."
    if run.failed and _has_doubtful_gate(run):
        return "A rehearsal found that a claim that must hold cannot be trusted as written."
    if run.failed:
        return "A claim did not pass, and that verdict has not been accepted into the record."
    if run.mode is Mode.RECORD:
        return "These verdicts are now the record that later runs must match."
    return "Nothing that must hold failed. Any other claim may still be false."


def next_step(run: Run) -> str:
    causes = {problem.kind for problem in run.problems}
    if Cause.BROKEN in causes:
        return "Mend the faults above. `layerclaims status` checks the evidence and the locks."
    if any("--claims-record" in problem.text for problem in run.problems) or (
        run.unrecorded and not run.failed and run.mode is not Mode.RECORD
    ):
        return "If these verdicts are right, accept them with `pytest --claims-record`."
    if run.accepted:
        return "Commit the record, with `git add reports/verdicts`."
    if _unmet(run) == {Verdict.INCONCLUSIVE}:
        return "The data cannot decide. Each cell's note says why, or how much more would."
    commands = (re.findall(r"`layerclaims [^`]*`", note) for note in reasons_missing(run.cells))
    if wanted := list(dict.fromkeys(itertools.chain(*commands))):
        if not run.failed or _unmet(run) == {Verdict.NOT_EVALUATED}:
            return f"Some evidence is missing. To get it, run {listing(_few(wanted))}."
    if run.failed and not _unmet(run) and _has_doubtful_gate(run):
        return "Mend the claim that the rehearsal doubts, and rehearse it again."
    if run.failed:
        return "See each failing cell, with `pytest --claims-raw`."
    return "Nothing needs doing. `pytest -v` lists every claim."


def evidence(view: StudyView) -> str:
    """Which models the findings are about, and what is known of them."""
    if not (cohort := view.usual_cohort) or view.rows:
        return ""
    level = view.level(cohort)
    return f"Judged on {view.described(cohort)}{_LEVELS.get(level, f' ({level})')}."


def judged(view: StudyView) -> Iterator[str]:
    """Each model's evidence; and for a gate, how much data it rests on, and what it leaves out."""
    for model, level, made in view.evidence:
        when = "imported" if made and made.origin == "imported" else "extracted"
        what = made and f"{made.named}, {when} {made.extracted_at[:16].replace('T', ' ')} UTC"
        yield f"{model.label}: {what or level}"
    if view.gates:
        yield from view.study.kind.accounts()
        registration = view.registration
        gated = {
            m for c in view.gates for own in registration.members(c.spec).values() for m in own
        }
        gated |= {str(registration.model(each).baseline) for each in gated}
        if others := [view.label(each) for each in registration.model_ids if each not in gated]:
            yield f"The cohorts and models of the claims that must hold leave out {listing(others)}"


def reproduction(view: StudyView) -> str:
    """How much of the source reproduces."""
    stated = [claim for claim in view.main if claim.spec.source_says]
    judged = [claim for claim in stated if claim.agreement]
    if not stated or not set(view.source_cohorts) & set(view.cohorts):
        return ""
    if not judged:
        return f"None of the source's {len(stated)} statements was judged on its own models."
    whose = "the source's statements in this run" if view.is_partial else "the source's statements"
    agree, differ = len(judged) - len(view.differing), len(view.differing)
    sentence = f"Of {whose}, {agree or 'none'} {'reproduce' if agree > 1 else 'reproduces'}"
    sentence += f" and {differ} {'do' if differ > 1 else 'does'} not." if agree and differ else "."
    if agree == len(stated):
        sentence = f"Each of {whose} reproduces ({agree} tested)."
    if unjudged := [f"“{c.spec.statement.rstrip('.')}”" for c in stated if not c.agreement]:
        sentence += f" The source's models give no verdict on {listing(_few(unjudged))}."
    return sentence


def timing(view: StudyView, made: Provenance) -> str:
    """When a fixture's states were first computed, relative to the lock."""
    if not (lock := view.lock[0]):
        return "no lock"
    stood = stamp_of(view.study.model(made.model)).locks.get(lock.id)
    if stood is None:
        return "before the lock"
    later = len(lock.amendments) - stood
    return "after the lock" + (f", before {later} of its amendments" if later else "")


def standings(view: StudyView) -> Iterator[str]:
    """Which claims were fixed before their evidence, which only say so, and which are doubtful."""
    claimed = (c for c in view.claims.values() if c.spec.status == "registered" and c.level)
    for reason, claims in grouped(claimed, lambda claim: claim.unearned).items():
        names = listing(claim.name for claim in claims)
        if reason:
            yield f"Post hoc, whatever the registration says: {names}. That is because {reason}."
        else:
            yield f"Registered before the evidence: {names}."
    for claim in view.claims.values():
        if claim.original_rule:
            yield f"As first registered, {claim.name} was supported if {claim.original_rule}."
        if claim.warning:
            yield claim.warning.replace("this claim", claim.name)
