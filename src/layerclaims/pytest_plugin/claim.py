"""What a claim's test is given."""

from collections.abc import Callable, Mapping
from typing import Any

from layerclaims.claims.study import Study
from layerclaims.claims.verdicts.judging import Measured
from layerclaims.claims.verdicts.plan import Case
from layerclaims.errors import LayerclaimsError

ARGUMENTS = ("claim", "model", "layer", "part", "cohort")


class Claim:
    """The `claim` argument of a test, which stands for one cell of a registered claim.

    A cell is one combination of the claim's models, layers and parts. pytest runs the test once for
    each cell, and makes the Claim for it.

    Attributes
    ----------
    id : The claim's key in the registration.
    study : The Study that the claim belongs to.
    settings : The claim's `settings`, with those of the cell's part. Pass them to a statistic as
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
        self.id, self.study, self.settings = name, study, settings
        self._judge: Callable[[Measured], None] | None = None  # while the test's body runs

    def __repr__(self) -> str:
        return f"<Claim {self.id}>"

    def check(self, measured: Measured) -> None:
        """Judge the cell's statistic by the claim's registered criterion.

        Call it exactly once in a test. Like any assertion, it ends the test if it fails.

        Parameters
        ----------
        measured : A number or an Estimate. For an ordering, a peak or a trough, pass a sequence of
            them, or a dict of them by name.
        """
        __tracebackhide__ = True
        if self._judge is None:
            raise LayerclaimsError("claim.check was called outside a test. Call it in the test.")
        self._judge(measured)


def arguments(case: Case) -> dict[str, Any]:
    """The values of a cell's test arguments, which its fixtures may request too."""
    (spot,) = case.spots
    claim = Claim(case.study, case.claim, case.spec.settings_for(spot.part))
    models = case.models(spot)
    values = (claim, models[0] if spot.model else None, spot.layer, spot.part, models)
    return dict(zip(ARGUMENTS, values, strict=True))
