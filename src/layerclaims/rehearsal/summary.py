"""Put the histories of a claim's overall verdicts into the one line that the user reads."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from layerclaims.claims.registration.lock import RehearsalOutcome
from layerclaims.rehearsal import doubtful_claims, power_analysis
from layerclaims.rehearsal.history import ClaimType, TrialHistory, count_supported
from layerclaims.rehearsal.rounds import VerdictKey


class _Concern(NamedTuple):
    """How much attention a verdict needs. Comparing two of these compares each field in turn."""

    is_doubtful: bool
    can_run: bool
    severity: float


def summarise_claim(histories: Mapping[VerdictKey, TrialHistory]) -> RehearsalOutcome:
    """Report on whichever of one claim's overall verdicts most needs attention."""
    has_cohorts = len({key.cohort for key in histories}) > 1
    has_parts = len({key.part for key in histories}) > 1
    outcomes = {}
    for key, history in histories.items():
        names = []
        if has_cohorts:
            names.append(key.cohort)
        if has_parts:
            names.append(key.part)
        outcomes[key] = _summarise_verdict(history, label=", ".join(names))
    worst = max(outcomes, key=lambda key: _concern(histories[key], outcomes[key]))
    return outcomes[worst]


def _concern(history: TrialHistory, outcome: RehearsalOutcome) -> _Concern:
    """Rate one verdict, so that the greatest rating among a claim's verdicts marks the worst."""
    if outcome.is_doubtful:  # The more placebos support it, the worse.
        severity = outcome.supported / outcome.placebos
    elif history.claim_type is not ClaimType.EFFECT:  # It should pass when nothing has changed.
        severity = -count_supported(history.equal_candidates or history.placebos)
    elif outcome.power is None:
        severity = math.inf
    else:  # The larger the effect that it needs, the worse.
        severity = abs(outcome.power - history.null)
    return _Concern(outcome.is_doubtful, history.can_run, severity)


def _summarise_verdict(history: TrialHistory, label: str) -> RehearsalOutcome:
    """Put one history into words. `label` tells it from any other verdicts of its claim."""
    placebos = history.placebos
    if not history.can_run:
        return RehearsalOutcome(words=f"cannot be rehearsed. {placebos[0].obstacle}")
    supported = count_supported(placebos)
    scope = f", for {label}" if label else ""
    sentences = [f"supported in {supported} of {len(placebos)} placebos{scope}."]

    cause = doubtful_claims.cause_for_doubt(history)
    powered_value = None
    if cause:
        sentences.append(f"It cannot be trusted as written. The likely cause is {cause}.")
    else:
        if history.claim_type is ClaimType.EFFECT and doubtful_claims.passes_too_often(history):
            sentences.append(
                "Noise passes it often, so read its verdict as a description, and not as evidence "
                "of an effect."
            )
        statement = power_analysis.describe_power(history)
        sentences.append(statement.words)
        powered_value = statement.powered_value

    crashes = [trial.crash for trial in placebos if trial.crash]
    if crashes:
        sentences.append(
            f"On {len(crashes)} of the placebos its test raised an error, at {crashes[0]}."
        )
    return RehearsalOutcome(
        supported=supported,
        placebos=len(placebos),
        is_doubtful=cause is not None,
        power=powered_value,
        words=" ".join(sentences),
    )
