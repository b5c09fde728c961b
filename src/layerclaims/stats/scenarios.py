"""What a statistic would be had one of its scores been different, which shows if a gate can fail.

A gate that a model which knows nothing would pass is worthless. So an Estimate of a score carries
three other values of that score through all the arithmetic that is done on it. The verdict can
then ask whether the claim would also have held at chance.
"""

from collections.abc import Mapping
from typing import NamedTuple

from layerclaims.stats.arrays import Array

# Positions along the last axis: the score at chance, a perfect one, and with ties broken at random.
SCENARIO_COUNT = 3
CHANCE, PERFECT, UNTIED = range(SCENARIO_COUNT)


class Score(NamedTuple):
    """The identity of one score that a statistic was computed from.

    Attributes
    ----------
    model : The id of the model that was scored.
    advice : What to tell the user if chance would pass their claim.
    serving : The layer, width and precision of the vectors that were scored.
    name : The name of the data set.
    segment : The segment of that data set, if only one was scored.
    is_reference : Whether this is the score that a candidate is held to.
    gap : What the score lacks and its UNTIED scenario makes up for, in words.
    """

    model: str
    advice: str
    serving: str = ""
    name: str | None = None
    segment: str | None = None
    is_reference: bool = False
    gap: str = ""


# For each score, the statistic under its scenarios, of the shape (*value.shape, SCENARIO_COUNT).
Scenarios = Mapping[Score, Array]
