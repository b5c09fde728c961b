"""Write `results.json`, which holds a run's results for programs to read.

Its keys are a stored format: `frames.load_results` and users' scripts depend on them.
"""

from collections.abc import Sequence
from importlib.metadata import version

from layerclaims._files import json_text
from layerclaims.claims.verdicts.results import Cell, Overall
from layerclaims.report.claim_view import ClaimView
from layerclaims.report.outputs import RESULTS_FORMAT
from layerclaims.report.run import RunResults
from layerclaims.report.study_sentences import timing_against_lock
from layerclaims.report.views import ModelEvidence, StudyView

_LIBRARIES = ("layerclaims", "numpy", "scipy", "matplotlib", "pytest", "pytest-html")


def library_versions() -> dict[str, str]:
    """Look up the installed version of each library that has a part in a run's results."""
    return {library: version(library) for library in _LIBRARIES}


def results_json(run: RunResults, studies: Sequence[StudyView]) -> str:
    """Return the text of `results.json`."""
    results = {
        "format": RESULTS_FORMAT,
        "mode": run.mode,
        "passed": not run.failed,
        "partial": run.partial or None,
        "problems": [problem.model_dump(exclude={"remedy"}) for problem in run.problems],
        "moved": [move._asdict() for move in run.moves],
        "versions": library_versions(),
        "studies": {study.name: _study_entry(study) for study in studies},
    }
    return json_text(results)


def _study_entry(study: StudyView) -> dict[str, object]:
    lock = study.locking.lock
    return {
        "title": study.registration.title,
        "registration_digest": study.locking.digest,
        "seed": study.registration.analysis.seed,
        "lock": lock.model_dump(exclude={"meaning", "rehearsal"}) if lock else None,
        "changed_since_lock": [change.model_dump() for change in study.locking.unamended_changes],
        "models": {evidence.model.id: _model_entry(study, evidence) for evidence in study.evidence},
        "claims": {name: _claim_entry(claim) for name, claim in study.claims.items()},
        "conclusions": [exhibit.lead for exhibit in study.exhibits if exhibit.lead],
    }


def _model_entry(study: StudyView, evidence: ModelEvidence) -> dict[str, object]:
    entry: dict[str, object] = {"level": str(evidence.level)}
    if evidence.provenance:
        entry["timing"] = timing_against_lock(study, evidence.provenance)
        entry.update(evidence.provenance.model_dump(exclude={"recipe", "code"}))
    return entry


def _claim_entry(claim: ClaimView) -> dict[str, object]:
    preregistration = claim.preregistration
    rehearsal = preregistration.rehearsal
    robustness = claim.robustness_by_cohort
    return {
        **claim.spec.model_dump(include={"statement", "source"}),
        "status": preregistration.status,
        "post_hoc_because": preregistration.post_hoc_reason or None,
        "warning": preregistration.warning or None,
        "rehearsal": rehearsal.model_dump() if rehearsal else None,
        "criterion": claim.spec.rule(),
        "original_criterion": preregistration.original_criterion or None,
        "reported": claim.spec.reported_verdict,
        "crashed": claim.crashed_tests,
        "agreement": claim.agreement or None,
        "verdicts": [_verdict_entry(claim, overall) for overall in claim.overalls],
        "cells": [_cell_entry(cell) for cell in claim.cells],
        "robustness": {cohort: summary.model_dump() for cohort, summary in robustness.items()},
    }


def _verdict_entry(claim: ClaimView, overall: Overall) -> dict[str, object]:
    robustness = claim.robustness_of(overall)
    return {
        **overall.model_dump(mode="json", exclude={"study", "claim", "cells"}),
        "status": claim.preregistration.status_of(overall.cells),
        "tally": overall.tally,
        "missing": overall.missing,
        "robustness": robustness.word if robustness else None,
    }


def _cell_entry(cell: Cell) -> dict[str, object]:
    left_out = {"study", "claim", "interval_methods"}
    return cell.model_dump(mode="json", exclude=left_out, exclude_defaults=True)
