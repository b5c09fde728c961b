"""What is particular to each kind of stimuli: its reduction, statistics and figures."""

from layerclaims.studies import magnitudes, pairs
from layerclaims.studies.magnitudes import reduction as _templates
from layerclaims.studies.pairs import reduction as _pairs
from layerclaims.study import Design

__all__ = ["design", "magnitudes", "pairs"]


def design(kind: str) -> Design:
    """The design for a registration's `stimuli.kind`."""
    designs: dict[str, Design] = {"templates": _templates, "pairs": _pairs}
    return designs[kind]
