"""The arguments that a claim's test receives, of which `claim` is the one that it must take."""

from collections.abc import Callable, Mapping
from typing import Any

from layerclaims.claims.study import Study
from layerclaims.claims.verdicts.checked_statistic import Measured
from layerclaims.claims.verdicts.plan import Case
from layerclaims.errors import LayerclaimsError

# To give tests a new argument, name it here and give its value in `cell_arguments`.
CELL_ARGUMENTS = ("claim", "model", "layer", "part", "cohort")


class Claim:
    """The `claim` argument of a test, which stands for one cell of a registered claim.

    A cell is one combination of the claim's models, layers and parts. pytest runs the test once for
    each cell, and makes the Claim for it.

    Attributes
    ----------
    id
        The claim's key in the registration.
    study
        The Study that the claim belongs to.
    settings
        The claim's `settings`, with those of the cell's part. Pass them to a statistic as
        `**claim.settings`.

    Examples
    --------
    >>> import pytest
    >>> from layerclaims import texts
    >>> @pytest.mark.claim("readable")
    ... def test_the_tense_can_be_read(claim, model, layer):
    ...     claim.check(texts.probe(model, "tense", "auc")[layer])
    """

    def __init__(self, study: Study, name: str, settings: Mapping[str, Any]) -> None:
        self.id = name
        self.study = study
        self.settings = settings
        # The plugin sets this for as long as the body of the test runs.
        self._judge: Callable[[Measured], None] | None = None

    def __repr__(self) -> str:
        return f"<Claim {self.id}>"

    def check(self, measured: Measured) -> None:
        """Judge the cell's statistic by the claim's registered criterion.

        Call it exactly once in a test. Like any assertion, it ends the test if it fails.

        Parameters
        ----------
        measured
            A number or an Estimate. For an ordering, a peak or a trough, pass a sequence of them,
            or a dict of them by name.
        """
        __tracebackhide__ = True
        if self._judge is None:
            raise LayerclaimsError(
                "claim.check was called outside the body of its test, as from a pytest fixture. "
                "Let the fixture return the statistic, and call claim.check in the test."
            )
        self._judge(measured)


def cell_arguments(case: Case) -> dict[str, object]:
    """Return the value of each argument that a cell's test, or its pytest fixtures, may request."""
    cell = case.cell
    models = case.models(cell)
    return {
        "claim": Claim(case.study, case.claim, case.spec.settings_for(cell.part)),
        "model": models[0] if cell.model else None,  # None if the claim is about a whole cohort
        "layer": cell.layer,
        "part": cell.part,
        "cohort": models,
    }
