"""Notice a test that picks a cell for its luck, and then checks that cell's own interval.

Counting the placebos that support a claim misses such a test when there are few cells, or when the
bound is far from the value of no effect. So a rehearsal also watches which entry of an Estimate
each test takes. The entry of a test that searches moves from placebo to placebo, and is higher (or
lower) than the entry that the test took in another placebo. An entry that was chosen on other
rows moves too, but is no higher.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
from scipy import stats

from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.estimate import Estimate


@dataclass(frozen=True)
class PickedEntry:
    """The entry that a test checked, among the values that it was taken from."""

    values: Array  # shape (entries,), negated if the test negated its entry
    index: int


def _fingerprint(entry: Estimate) -> tuple[float, ...]:
    """Identify an entry by its numbers, in a way that survives a change of sign."""
    numbers = [abs(entry.value)]
    if entry.low is not None:
        numbers += sorted([abs(entry.low), abs(entry.high)])
    if entry.pvalue is not None:
        numbers.append(entry.pvalue)
    return tuple(np.nan_to_num(numbers).tolist())


class PickLog:
    """Every single entry that was taken from an Estimate in one round."""

    def __init__(self) -> None:
        # By an entry's fingerprint: all the values that it was taken from, and its own value.
        self._entries: dict[tuple[float, ...], tuple[Array, float]] = {}

    def add(self, grid: Estimate, entry: Estimate) -> None:
        """Note that `entry`, a single number, was taken from `grid` by indexing."""
        self._entries[_fingerprint(entry)] = floats(grid.value).ravel(), float(entry.value)

    def find(self, checked: Estimate) -> PickedEntry | None:
        """Find where a checked estimate came from, if it is an entry with its own interval."""
        if _fingerprint(checked) not in self._entries:
            return None
        values, value = self._entries[_fingerprint(checked)]
        (matches,) = np.nonzero(values == value)
        if len(matches) != 1:  # among tied entries, the one that was taken is unknown
            return None
        return PickedEntry(values if value == checked.value else -values, int(matches[0]))


@contextmanager
def watching() -> Iterator[PickLog]:
    """Log the entries that are taken from any Estimate. Only a worker process may call this."""
    log = PickLog()
    original_getitem = Estimate.__getitem__

    def take_and_log(grid: Estimate, key: Any) -> Estimate:
        entry = original_getitem(grid, key)
        # Intervals that hold over a whole grid have no replicates. Any entry of those is sound.
        if not entry.ndim and grid.draws is not None:
            log.add(grid, entry)
        return entry

    with mock.patch.object(Estimate, "__getitem__", take_and_log):
        yield log


def pvalue_of_luck(picks: Sequence[PickedEntry], luck_of: Callable[[Array], Array]) -> float:
    """Test whether a cell's picks are luckier than picks made on other evidence would be.

    `picks` has one pick for each placebo. `luck_of` maps values to numbers that are higher for
    luckier ones, as `np.negative` does if a low value is lucky. Within its own placebo, each pick
    is ranked among the entries that the test took in all the placebos. The score test then asks
    whether these ranks lie above the middle.
    """
    if len(picks) < 3 or len({len(pick.values) for pick in picks}) > 1:
        return 1
    indices = [pick.index for pick in picks]
    ranks = []  # from -1, below all the others, to 1
    for pick in picks:
        luck = luck_of(pick.values)
        signs = np.sign(luck[pick.index] - luck[indices])
        ranks.append(np.nan_to_num(signs).mean())
    if not np.any(ranks):  # as when the test takes the same entry every time
        return 1
    # With no search, each rank is as likely to have either sign. That gives their sum's variance.
    return float(stats.norm.sf(np.sum(ranks) / np.linalg.norm(ranks)))
