"""What a statistic would be had one of its scores been different, which shows if a gate can fail.

A score carries three other values through all the arithmetic that is done on it.
"""

from collections.abc import Mapping
from typing import NamedTuple

from layerclaims.stats.arrays import Array

# The last axis of a scenario: the score at chance, a perfect one, and with ties broken at random.
CHANCE, PERFECT, UNTIED = range(3)


class Score(NamedTuple):
    """Whose score it is, and of what. `advice` is for when chance would be good enough."""

    model: str
    advice: str
    serving: str = ""  # its layer, width and precision
    name: str | None = None  # its set
    segment: str | None = None
    is_reference: bool = False  # whether it is what a candidate is held to
    gap: str = ""  # what it lacks, which its UNTIED value makes good


Scenarios = Mapping[Score, Array]
