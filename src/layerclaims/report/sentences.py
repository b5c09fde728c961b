"""The sentences that state a result. Each is made from it, so none can outlive its number."""

from collections import Counter

from layerclaims._words import listing
from layerclaims.evidence.fixtures import Provenance
from layerclaims.report.run import Run
from layerclaims.report.views import StudyView
from layerclaims.verdicts.gate import Cause
from layerclaims.verdicts.modes import Mode
from layerclaims.verdicts.quorum import Verdict
from layerclaims.verdicts.results import grouped


def state(run: Run) -> tuple[str, str]:
    """The state of the run or the gate, and a sentence on the record."""
    subject = "Gate" if run.mode is Mode.GATE else "Run"
    broken = any(problem.kind is Cause.BROKEN for problem in run.problems)
    title = f"{subject} {'failed' if run.failed else 'passed'}"
    title += ": the run is broken" if broken else "" if run.mode is Mode.GATE else " (gate off)"
    changed = sum(problem.kind is Cause.CHANGED for problem in run.problems)
    if run.mode is Mode.RAW:
        return title, "The record was ignored."
    if run.mode is Mode.RECORD:
        return title, f"The record was updated: {len(run.accepted)} of its lines changed."
    sentence = f"Verdicts that differ from the record: {changed or 'none'}."
    if drifted := sum(problem.kind is Cause.DRIFTED for problem in run.problems):
        sentence += f" Values past their tolerance: {drifted}."
    if run.unrecorded:
        sentence += f" Not on record: {run.unrecorded} of {len(run.overalls)} overall verdicts."
    return title, sentence


def hypotheses(view: StudyView) -> str:
    """What became of the hypotheses, in the first cohort that has verdicts on them."""
    own = [c for c in view.main if c.spec.status == "registered"] or [
        c for c in view.main if c.spec.status == "post hoc" and not view.source_cohorts
    ]
    for cohort in view.cohorts:
        verdicts = {c: overall.verdict for c in own if (overall := c.headline(cohort))}
        if set(verdicts.values()) - {Verdict.NOT_EVALUATED}:
            named = {
                c: f"“{c.spec.statement.rstrip('.')}”" if len(own) < 7 else c.name for c in own
            }
            sentences = (
                f"{verdict.capitalize()}: {listing(map(named.get, claims))}."
                for verdict, claims in grouped(verdicts, verdicts.__getitem__).items()
            )
            described = view.registration.cohorts.get(cohort)
            subject = (described and described.description) or view.label(cohort)
            return " ".join([*sentences, f"Evidence: {view.level(cohort)}, for {subject}."])
    return ""


def reproduction(view: StudyView) -> str:
    """How much of the source reproduces."""
    stated = [claim for claim in view.main if claim.spec.source_says]
    judged = [claim for claim in stated if claim.agreement]
    if not stated or not set(view.source_cohorts) & set(view.cohorts):
        return ""
    if not judged:
        return f"None of the source's {len(stated)} statements was judged on its own models."
    agreeing = len(judged) - len(view.differing)
    sentence = f"{agreeing} of the source's {len(judged)} statements reproduce"
    unjudged = len(stated) - len(judged)
    return sentence + (f", and {unjudged} more could not be judged." if unjudged else ".")


def survival(view: StudyView) -> str:
    """How the findings fared under their checks."""
    words = [answer.word for claim in view.checked for answer in claim.answers.values()]
    clauses: list[str] = []
    for word, count in Counter(words).most_common():
        noun = "" if clauses else " verdict" + "s" * (count > 1)
        said = f"are {word.replace('its control', 'their controls')}" if count > 1 else f"is {word}"
        clauses.append(f"{count}{noun} {said}")
    return f"{listing(clauses)}."


def timing(view: StudyView, made: Provenance) -> str:
    """When a fixture was extracted, relative to the lock."""
    lock = view.lock[0]
    if not lock:
        return "no lock"
    if made.extracted_at < lock.locked_at:
        return "before the lock"
    later = sum(made.extracted_at < amendment.at for amendment in lock.amendments)
    return "after the lock" + (f", before {later} of its amendments" if later else "")
