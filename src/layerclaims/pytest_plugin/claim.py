"""What a claim's test is given."""

from collections.abc import Callable, Mapping
from typing import Any

from layerclaims.claims.study import Study
from layerclaims.claims.verdicts.judging import Measured
from layerclaims.claims.verdicts.plan import Case
from layerclaims.errors import LayerclaimsError

ARGUMENTS = ("claim", "model", "layer", "part", "cohort")


class Claim:
    """The `claim` argument of a test: one cell of a registered claim.

    Attributes
    ----------
    id : The claim's key in the registration.
    settings : The claim's `settings`, with those of the cell's part.
    """

    def __init__(self, study: Study, name: str, settings: Mapping[str, Any]) -> None:
        self.id, self.study, self.settings = name, study, settings
        self._judge: Callable[[Measured], None] | None = None  # while the test's body runs

    def __repr__(self) -> str:
        return f"<Claim {self.id}>"

    def check(self, measured: Measured) -> None:
        """Assert the registered criterion of the cell's statistic. Call it exactly once.

        Pass a number or an Estimate; for an ordering, peak or trough, a sequence of values.
        Like any assertion, it ends the test if it fails.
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
