"""Figures and tables that a study adds to the document."""

from collections.abc import Callable
from dataclasses import dataclass

from layerclaims.claims.study import Study
from layerclaims.errors import LayerclaimsError
from layerclaims.plotting.displays import Chart, Table


@dataclass(frozen=True)
class Exhibit:
    name: str
    claims: tuple[str, ...]
    draw: Callable[[Study], Chart | Table]


def exhibit(*claims: str) -> Callable[[Callable[[Study], Chart | Table]], Exhibit]:
    """Add a function's Chart or Table to the document, as evidence for the named claims.

    Define it in a study's test module, or list it there in `EXHIBITS`. It takes the Study and runs
    as a pytest item, so one that crashes fails the run, and one without evidence skips.
    """
    if not all(isinstance(claim, str) for claim in claims):
        raise LayerclaimsError('Write @exhibit("ID"), or @exhibit() for no claim.')
    return lambda draw: Exhibit(draw.__name__.replace("_", "-"), claims, draw)
