"""Decide what fails a run.

`verdict_problem` does so in every mode, for each *cell* (a claim at one model, layer and part) and
each *overall verdict* (the cells of one cohort of models, combined). A claim that is not supported
or is inconclusive is a scientific result, so it passes once the project has accepted it into the
*record*, its committed file of verdicts. Only a claim marked `must_hold` has to be supported.

`project_faults` adds the checks that `pytest --claims-gate` makes of the project as a whole: that
every claim has a test, and that no lock or record has been evaded.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel

from layerclaims.claims.registration.code import name_of_test_module
from layerclaims.claims.registration.levels import MODEL_LEVELS, Level, Levels
from layerclaims.claims.study import Model, Study, identity, rehearsals
from layerclaims.claims.verdicts.gate_explanations import (
    describe_corrections,
    describe_shortfall,
    example_cell,
)
from layerclaims.claims.verdicts.modes import Mode
from layerclaims.claims.verdicts.plan import Case
from layerclaims.claims.verdicts.quorum import Verdict
from layerclaims.claims.verdicts.record import Record
from layerclaims.claims.verdicts.recording import obsolete_keys
from layerclaims.claims.verdicts.results import Cell, Overall
from layerclaims.errors import LayerclaimsError

# The file that has each claim's test, by the study's name and then the claim's id.
ClaimTestFiles = Mapping[str, Mapping[str, Path]]

_HOW_TO_ACCEPT = "If that is right, accept it with `pytest --claims-record`."


class Cause(StrEnum):
    """The kinds of reason for a run to fail."""

    BROKEN = "broken"  # The software or the evidence is at fault.
    CHANGED = "changed"  # A verdict differs from the record.
    DRIFTED = "drifted"  # A value lies further from the record than its claim tolerates.
    UNMET = "unmet"  # A claim that had to be supported is not.


class Remedy(StrEnum):
    """The remedies that change how the report explains a failed run."""

    RECORD = "record"  # Accept the result with --claims-record.

    # The others are for a claim that must hold, whose failure no record can excuse.
    ENABLE_TEST = "enable test"  # Its test was skipped.
    GET_EVIDENCE = "get evidence"  # It was not evaluated.
    REMOVE_DEFECT = "remove defect"  # It is inconclusive because a cell is undefined.
    ADD_DATA = "add data"  # It is inconclusive because the sample is too small.
    CHANGE_MODEL = "change model"  # It is not supported.
    VERIFY_WEIGHTS = "verify weights"  # Nothing shows which weights made a fixture.
    MEND_CLAIM = "mend claim"  # Its rehearsal cast doubt on it.


class Problem(BaseModel):
    """A reason for the run to fail. Its text is whole sentences, which include the remedy.

    `remedy` tells the report which remedy that is, if it is one that the report treats specially.
    It is not written to results.json.
    """

    kind: Cause
    text: str
    remedy: Remedy | None = None

    @property
    def is_failure_of_must_hold(self) -> bool:
        return self.remedy not in (None, Remedy.RECORD)


def in_order_of_urgency(problems: Iterable[Problem]) -> list[Problem]:
    """Sort problems into faults, then failures of claims that must hold, and then the other kinds.

    A summary shows only the first few, and one failed claim may come with dozens of changed cells.
    """

    def rank(problem: Problem) -> tuple[bool, bool, Cause]:
        return problem.kind is not Cause.BROKEN, not problem.is_failure_of_must_hold, problem.kind

    return sorted(problems, key=rank)


def _problem(cause: Cause, case: Case, *sentences: str, remedy: Remedy | None = None) -> Problem:
    """Make a problem whose text starts with the study's name. Empty sentences are left out."""
    text = " ".join(sentence for sentence in sentences if sentence)
    return Problem(kind=cause, text=f"{case.study.name}: {text}", remedy=remedy)


def verdict_problem(
    mode: Mode, record: Record, case: Case, result: Cell | Overall
) -> Problem | None:
    """Return the reason why a result fails the run, or None if it does not.

    `case` is what the pytest item is about, and `result` is the verdict that it has just reached.
    The first of these rules that applies decides:

    1. In the mode GATE (`--claims-gate`), an overall verdict fails if it lacks required evidence.
    2. In every mode, the overall verdict of a `must_hold` claim fails unless it is supported and
       can be trusted. The record cannot excuse either of these first two failures.
    3. A result that was not evaluated passes, as does any in the mode RECORD (`--claims-record`).
    4. The mode RAW (`--claims-raw`) ignores the record, and passes only what is supported.
    5. The modes PLAIN and GATE compare the result with the record.

    No rule depends on the claim's `status`, which says whether it is "registered" or "post hoc".
    """
    if isinstance(result, Overall):
        problem = None
        if mode is Mode.GATE:
            problem = _missing_evidence_problem(case, result)
        if not problem and case.spec.must_hold:
            problem = _must_hold_problem(record, case, result)
        if problem:
            return problem

    if result.verdict == Verdict.NOT_EVALUATED or mode is Mode.RECORD:
        return None
    if mode is Mode.RAW:
        if result.verdict == Verdict.SUPPORTED:
            return None
        return _problem(Cause.UNMET, case, f"{case!r} is {result.verdict}.")
    if not case.is_in_registration:
        return None  # This verdict exists only because of --model, so the record never holds it.
    return _record_problem(mode, record, case, result)


def _required_level(case: Case) -> Level | None:
    """Return the level of evidence that the gate insists on for an overall verdict, if any.

    That is the cohort's `requires`, unless the claim is optional or cannot use such evidence.
    """
    assert case.cohort
    required = case.study.registration.cohorts[case.cohort].requires
    if case.spec.optional or required not in case.spec.evidence:
        return None
    return Level(required)


def _missing_evidence_problem(case: Case, overall: Overall) -> Problem | None:
    """Detect required evidence that is absent. Evidence of a lower level cannot replace it."""
    required = _required_level(case)
    if required is None:
        return None
    reasons = overall.missing  # This is a new list of the reasons why cells were not evaluated.
    if not reasons:
        sufficient_levels = MODEL_LEVELS[: MODEL_LEVELS.index(required) + 1]  # The best come first.
        for model in case.all_models():
            if not model.has(required):
                reasons.append(str(model.missing(*sufficient_levels)))
    if not reasons:
        return None
    return _problem(Cause.BROKEN, case, "required evidence is missing.", reasons[0])


def _must_hold_problem(record: Record, case: Case, overall: Overall) -> Problem | None:
    """Detect a claim that must hold and is not supported, or whose support cannot be trusted."""
    if overall.verdict != Verdict.SUPPORTED:
        statement = case.spec.statement.rstrip(".")
        sentences = [
            f"“{statement}” ({case!r}) must hold, and is {overall.verdict}.",
            describe_shortfall(case.spec.criterion, overall),
        ]
        if record.verdict(overall) is Verdict.SUPPORTED:
            sentences.append(describe_corrections(record, case, overall))
        return _problem(Cause.UNMET, case, *sentences, remedy=_remedy_for_shortfall(overall))

    opening = f"{case!r} is supported, but it must hold and that verdict cannot be trusted."
    reason = _why_weights_are_unverified(case)
    if reason:
        return _problem(Cause.UNMET, case, opening, reason, remedy=Remedy.VERIFY_WEIGHTS)
    warning = _warning_from_rehearsal(case)
    if warning:
        return _problem(Cause.UNMET, case, opening, warning, remedy=Remedy.MEND_CLAIM)
    return None


def _remedy_for_shortfall(overall: Overall) -> Remedy:
    """Choose what could make a claim supported, going by the cell that its problem describes."""
    if overall.verdict == Verdict.NOT_SUPPORTED:
        return Remedy.CHANGE_MODEL
    if overall.verdict == Verdict.NOT_EVALUATED:
        return Remedy.GET_EVIDENCE
    is_undefined = example_cell(overall).value is None
    return Remedy.REMOVE_DEFECT if is_undefined else Remedy.ADD_DATA


def skipped_test_problem(case: Case) -> Problem:
    """Word the problem of a claim that must hold, and whose test has a marker to skip it."""
    text = f"{case!r} must hold, so its test may not be skipped or xfailed."
    return _problem(Cause.UNMET, case, text, remedy=Remedy.ENABLE_TEST)


def _why_weights_are_unverified(case: Case) -> str | None:
    """Explain why a fixture could not be compared with its registered weights, or return None.

    A fixture holds the evidence that was extracted from a model. Those of the case's models and of
    their baselines are checked, except where the user has vouched for one by naming its digest.
    """
    models = case.all_models()
    baselines = [model.baseline for model in models if model.spec.baseline]
    for model in [*models, *baselines]:
        if model.level is not Level.EXTRACTION:
            continue
        provenance = model.fixture().provenance
        is_named_by_option = model.id in case.study.expected  # The option is --claims-digest.
        is_named_in_registration = model.spec.revision == provenance.revision
        if is_named_by_option or is_named_in_registration:
            continue
        reason = identity.unchecked_weights(case.study, model.id, provenance)
        if reason:
            return (
                f"The fixture of {model.id} may have come from other weights than the "
                f"registration names, as {reason}. {_how_to_verify(case, model)}"
            )
    return None


def _how_to_verify(case: Case, model: Model) -> str:
    """Give the two ways to vouch for the weights, or the file, that a model's fixture came from."""
    revision = model.fixture().provenance.revision
    pin = f'set revision = "{revision}" under [models."{model.id}"] in the registration'
    if case.study.lock_path.exists():
        pin += f', and run `layerclaims lock {case.study.name} --amend "the reason"`'
    return (
        f"If the fixture is right, {pin}. Or give pytest `--claims-digest {model.id}=DIGEST`, with "
        "the digest that `layerclaims digest PATH` prints for the model's folder or imported file."
    )


def _warning_from_rehearsal(case: Case) -> str | None:
    """Give the warning and its remedy, if a rehearsal found that noise can pass this claim."""
    rehearsed = rehearsals.outcomes(case.study).get(case.claim)
    if rehearsed is None or not rehearsed.is_doubtful:
        return None
    return (
        f"{rehearsed.warning} Run `layerclaims rehearse {case.study.name}` to see the cause, and "
        "mend the claim."
    )


def _record_problem(
    mode: Mode, record: Record, case: Case, result: Cell | Overall
) -> Problem | None:
    """Detect a result that differs from the record, or that should be on record and is not.

    A cell fails only if its verdict changed. An overall verdict also fails if its values have
    drifted, or if it is not supported and is missing from a record that should hold it.
    `describe_corrections` names any later fix to layerclaims itself that may explain a change.
    """
    recorded = record.verdict(result)
    if recorded and recorded != result.verdict:
        # Whether recording would help depends on the overall verdict, which a cell cannot see.
        may_break_must_hold = case.spec.must_hold and result.verdict != Verdict.SUPPORTED
        return _problem(
            Cause.CHANGED,
            case,
            f"{case!r} was {recorded}, and is now {result.verdict}.",
            describe_corrections(record, case, result),
            "" if may_break_must_hold else _HOW_TO_ACCEPT,
            remedy=Remedy.RECORD,
        )
    if isinstance(result, Cell):
        return None
    if not recorded and result.verdict != Verdict.SUPPORTED and _belongs_on_record(case, result):
        return _problem(
            Cause.UNMET,
            case,
            f"{case!r} is {result.verdict}, and not on record.",
            _HOW_TO_ACCEPT,
            remedy=Remedy.RECORD,
        )
    return _tolerance_problem(mode, record, case, result)


def _belongs_on_record(case: Case, overall: Overall) -> bool:
    """Tell whether a verdict rests on just the evidence that the gate requires of it.

    A verdict at another level is not expected on record, since CI may not have that evidence.
    """
    required = _required_level(case)
    if required is None:
        return False
    return overall.level in (Levels([required]), Levels([Level.SIMULATION]))


def _tolerance_problem(mode: Mode, record: Record, case: Case, overall: Overall) -> Problem | None:
    """Detect a value that has moved further from the record than its claim's `tolerance`.

    Where `--claims-gate` requires evidence for the claim, it also fails a value that is not on
    record, since the tolerance would then check nothing.
    """
    tolerance = case.spec.tolerance
    if tolerance is None:
        return None
    move = record.largest_move(overall)
    if move and abs(move.change) > tolerance:
        return _problem(
            Cause.DRIFTED,
            case,
            f"{move}, which is past its tolerance of {tolerance:g}.",
            describe_corrections(record, case, overall),
            _HOW_TO_ACCEPT,
            remedy=Remedy.RECORD,
        )
    if mode is Mode.GATE and _required_level(case):
        if any(cell.value is not None and record.value(cell) is None for cell in overall.cells):
            return _problem(
                Cause.UNMET,
                case,
                f"{case!r} has a tolerance, but its values are not on record.",
                "Store them with `pytest --claims-record`.",
                remedy=Remedy.RECORD,
            )
    return None


def project_faults(
    root: Path,
    studies: Mapping[str, Study],
    records: Mapping[str, Record],
    test_files: ClaimTestFiles,
) -> Iterator[str]:
    """Describe everything that fails `pytest --claims-gate`, apart from the verdicts.

    `root` is the project's folder, and the three mappings are keyed by the name of a study.
    """
    for name, study in studies.items():
        files_by_claim = test_files.get(name, {})
        yield from _lock_faults(study, records[name], files_by_claim.values())
        for claim in study.registration.claims:
            if claim not in files_by_claim:
                yield describe_untested(study, claim)
        yield from _obsolete_verdict_faults(study, records[name])
    yield from describe_abandoned_files(root)


def describe_untested(study: Study, claim: str) -> str:
    """Word the fault of a claim whose test is missing or was skipped."""
    return (
        f"{study.name}: no test gave a verdict on the registered claim {claim}. "
        f'Add or enable a test marked @pytest.mark.claim("{claim}").'
    )


def _lock_faults(study: Study, record: Record, test_files: Iterable[Path]) -> list[str]:
    """Describe why a study's lock is damaged, replaced, missing or out of date, if it is.

    The lock freezes the study's registration, data and code. It is also a fault if the lock leaves
    out one of `test_files`, or if the study's file of rehearsals is damaged.
    """
    try:
        lock = study.lock()
        record.check_lock(lock, study.lock_path)
        rehearsals.outcomes(study)  # A damaged file of rehearsals might hide a warning.
    except LayerclaimsError as error:
        return [str(error)]

    registered_claims = study.registration.registered_claims
    if not lock and registered_claims:
        return [
            f'{study.path}: {registered_claims[0]} is "registered", and the study has no lock. Run '
            f'`layerclaims lock {study.name}`, or set status = "post hoc".'
        ]
    if lock and lock.meaning.code is not None:  # A lock of format 1 covers no code.
        for path in dict.fromkeys(test_files):
            relative_path = Path(os.path.relpath(path, study.root)).as_posix()
            if relative_path not in study.code():
                return [
                    f"{path}: this file tests claims of {study.name}, but the lock does not cover "
                    "it, because that cannot be seen from its source. Name the file "
                    f"{name_of_test_module(study.name)}.py, or write out each `pytest.mark.claim` "
                    "in it."
                ]
    return [
        f"{study.path}: changed since its lock: {change}. {study.how_to_amend}"
        for change in study.changes_since_lock()
    ]


def _obsolete_verdict_faults(study: Study, record: Record) -> Iterator[str]:
    """Describe the recorded verdicts whose claim or model has been dropped from the study."""
    obsolete = obsolete_keys(study, record)
    keys = obsolete.overall or obsolete.cells  # A dropped claim's cells need no mention.
    for claim, subject in dict.fromkeys((key.claim, key.subject) for key in keys):
        yield (
            f"{study.name}: {claim} for {subject} is on record, but the registration no longer "
            f"has it. {_HOW_TO_ACCEPT}"
        )


def describe_abandoned_files(root: Path) -> Iterator[str]:
    """Describe each lock and record whose study is gone. Renaming a study must not escape them."""
    for pattern in ("preregistration/[!.]*.lock", "reports/verdicts/[!.]*.json"):
        for path in sorted(root.glob(pattern)):
            if not (root / "preregistration" / f"{path.stem}.toml").exists():
                yield (
                    f"{path}: its study has no registration. Restore the registration, or rename "
                    "this file if the study was renamed, or delete this file if the study is "
                    "abandoned."
                )
