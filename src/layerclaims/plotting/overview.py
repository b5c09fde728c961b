"""What the report shows of one model's result, without any code from the study's author.

Each kind of result describes itself as an `Overview`. `report/method_exhibits.py` then puts the
overviews of all of a study's models into shared figures and tables.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from layerclaims._words import counted
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.sample import Sample

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RANKED_ENTRIES = 10  # the most entries of one model's grid that a table lists


@dataclass(frozen=True)
class NullComparison:
    """One result, beside the results that chance gave.

    Attributes
    ----------
    label : What the numbers measure, such as "Change in loss".
    estimate : The real result, whose p-value is its rank among the draws.
    draws : The result of each random draw, of the shape (draws,).
    noun : What one draw is, such as "random circuit".
    """

    label: str
    estimate: Estimate
    draws: Array
    noun: str


@dataclass(frozen=True)
class Overview:
    """The parts of one result that the report shows.

    Attributes
    ----------
    label : What the numbers measure, such as "Change in logit difference".
    sample : How much data they rest on, such as "96 rows in 16 groups", or "" if that is unknown.
    entries : The rows of the table, in order. Each is an Estimate of one number, by its name.
    about_entries : Sentences for the table's caption, on how the entries were chosen.
    values : The Estimate to draw, in one figure with those of the other models.
    is_change : Whether 0 means no effect in `values`, so that colours are centred on it.
    draw : A function that draws a figure of this result alone. It is used if there are no `values`,
        or if they would make a figure of just one number.
    null : The comparison with random draws, if any were made.
    """

    label: str
    sample: str
    entries: Mapping[str, Estimate]
    about_entries: str = ""
    values: Estimate | None = None
    is_change: bool = False
    draw: Callable[[], "Figure"] | None = None
    null: NullComparison | None = None


def describe_sample(sample: Sample) -> str:
    """Count a sample's rows, and its groups if it has any, as in "96 rows in 16 groups"."""
    rows = counted(sample.rows, "row")
    group_count = len(np.unique(sample.units))
    if group_count == sample.rows:
        return rows
    return f"{rows} in {counted(group_count, 'group')}"
