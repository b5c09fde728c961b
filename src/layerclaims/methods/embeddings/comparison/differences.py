"""The difference between a candidate's score and its baseline's, and the rows that cause it."""

from dataclasses import replace
from typing import cast

import numpy as np

from layerclaims.claims.study import Model
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate


def require_evidence(model: Model) -> None:
    """Raise MissingEvidence, which says how to get it, if a model has no evidence."""
    if not model.level:
        raise model.missing()


def paired_difference(candidate: Estimate, reference: Estimate) -> Estimate:
    """Subtract a reference's score from a candidate's, and give both scores in the note.

    The reference's score is marked as such, because a gate later asks whether the candidate would
    also have passed with a score at chance, and has to know which of the two to replace.
    """
    scenarios = {
        score._replace(is_reference=True): values for score, values in reference.scenarios.items()
    }
    difference = cast(Estimate, candidate - replace(reference, scenarios=scenarios))
    return replace(difference, note=f"{float(candidate):.4f} against {float(reference):.4f}")


def largest_losses(losses: Array, count: int = 10, among: Array | None = None) -> Array:
    """Return the indices of up to `count` rows that have a positive loss, worst first.

    `losses` has the shape (rows,). `among` is a mask of the rows to consider, or None for all.
    """
    if among is not None:
        losses = losses * among
    worst_first = np.argsort(-losses, kind="stable")
    return worst_first[: min(count, np.sum(losses > 0))]
