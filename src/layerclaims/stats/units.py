"""Which rows were sampled together, and so stay together in folds, shuffles and resamples."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self, TypeVar

import numpy as np
from scipy.sparse import coo_array, csgraph

from layerclaims._files import digest
from layerclaims._words import folded, gist_with_symbols, key_for_repeats
from layerclaims.stats.arrays import Array
from layerclaims.stats.sample import Sample

T = TypeVar("T", str, int)


def numbered(groups: Sequence[str] | None) -> Array | None:
    """Number each row's group from 0, in the order of the digests of the groups' names.

    That order looks random, so names that follow the labels cannot bias a split.
    """
    if groups is None:
        return None
    number_of = {name: number for number, name in enumerate(sorted(set(groups), key=digest))}
    return np.array([number_of[name] for name in groups])


def joined_by(groups: Sequence[T], *key_columns: Sequence[Hashable]) -> list[T]:
    """Join the groups that share a key, directly or through other groups.

    `groups` and each column of keys have an entry for each row. The result names each row's joined
    group by the least of its groups' names.
    """
    names = sorted(set(groups))
    number_of = {name: number for number, name in enumerate(names)}
    group_numbers = [number_of[name] for name in groups]
    first_group_with: dict[Hashable, int] = {}
    partners = []
    for keys in key_columns:
        for key, number in zip(keys, group_numbers, strict=True):
            partners.append(first_group_with.setdefault(key, number))
    # Each key links its row's group to the first group that had that key.
    edges = (group_numbers * len(key_columns), partners)
    links = coo_array((np.ones(len(partners)), edges), shape=(len(names), len(names)))
    components = csgraph.connected_components(links, directed=False)[1]
    least_member = np.unique(components, return_index=True)[1]
    return [names[number] for number in least_member[components[group_numbers]]]


def linked(
    groups: Sequence[T], *text_columns: Sequence[str], key: Callable[[str], str] | None = None
) -> list[T]:
    """Join the groups that share a text.

    Two texts are the same if `key` is equal for them. By default, `key_for_repeats` chooses it.
    """
    cached_key = functools.cache(key or key_for_repeats(chain(*text_columns)))
    key_columns = [list(map(cached_key, texts)) for texts in text_columns]
    return joined_by(groups, *key_columns)


@dataclass(frozen=True, eq=False)
class Units:
    """The rows of a table, divided into the units that were sampled independently.

    A unit holds the rows of one group, the rows that repeat one text, and any that these link.
    Nothing here depends on the order of the rows.

    Attributes
    ----------
    texts : Each row's text.
    groups : Each row's group, if the table has a column of them.
    spans : The characters of each row's target, if the rows have targets.
    assigned : The name of each row's unit, if that is not to follow from the texts and groups.
    """

    texts: Sequence[str]
    groups: Sequence[Any] | None = None
    spans: Sequence[tuple[int, int] | None] | None = None
    assigned: Sequence[Any] | None = None

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Array) -> Self:
        """Return the units of the rows at these positions."""

        def pick(column: Sequence[Any] | None) -> Any:
            return [column[row] for row in rows] if column else column

        return type(self)(
            pick(self.texts), pick(self.groups), pick(self.spans), pick(self.assigned)
        )

    @functools.cached_property
    def names(self) -> list[Any]:
        """Each row's group or text, joined only where texts differ in nothing but case and spaces.

        Locks hold digests of these names, so the rule is fixed. Statistics use `unit_names`.
        """
        groups = self.groups or [text.strip() for text in self.texts]
        return linked(groups, self.texts, key=folded)

    @functools.cached_property
    def unit_names(self) -> list[Any]:
        """Each row's unit, named by the least of its groups' names or of its texts."""
        if self.assigned:
            return list(self.assigned)
        return linked(self.names, self.texts)

    @functools.cached_property
    def numbers(self) -> Array:
        """Each row's unit, numbered from 0 in an order that looks random."""
        return np.asarray(numbered([str(name) for name in self.unit_names]))

    @property
    def count(self) -> int:
        """The number of units."""
        return int(self.numbers.max()) + 1

    def repeated_in(
        self, other: "Units", key: Callable[[str], str] | None = None
    ) -> tuple[Array, Array]:
        """Mark the other rows that have one of these texts, and those that have one of the groups.

        Two texts or groups are the same if `key` is equal for them. By default, punctuation
        counts in neither, and symbols count in groups and where they are the texts' content.
        """
        cached_key = functools.cache(key or key_for_repeats([*self.texts, *other.texts]))
        texts = set(map(cached_key, self.texts))
        has_text = np.array([cached_key(text) in texts for text in other.texts])
        has_group = np.zeros(len(other), bool)
        if self.groups and other.groups:
            group_key = functools.cache(key or gist_with_symbols)
            groups = {group_key(str(group)) for group in self.groups}
            has_group = np.array([group_key(str(group)) in groups for group in other.groups])
        return has_text, has_group

    @functools.cached_property
    def places(self) -> Array:
        """Each row's rank by its text and span, which orders rows whatever the file's order."""
        keys = list(zip(self.texts, self.spans or [None] * len(self), strict=True))
        rank_of = {key: rank for rank, key in enumerate(sorted(set(keys)))}
        return np.array([rank_of[key] for key in keys])

    @functools.cached_property
    def words(self) -> list[str] | None:
        """The text of each row's target, or None if the rows have no targets."""
        words = []
        for text, span in zip(self.texts, self.spans or (), strict=False):
            if span:
                start, stop = span
                words.append(text[start:stop])
        return words or None

    @functools.cached_property
    def contexts(self) -> Array:
        """A number for each row's text, which rows with the same text share."""
        return np.asarray(numbered([text.strip() for text in self.texts]))

    @functools.cached_property
    def digest(self) -> str:
        """A digest of the set of units, which ignores how many rows each has."""
        return digest(sorted({str(name) for name in self.unit_names}))

    def sample(self, path: tuple[str, ...], resamples: int, seed: int) -> Sample:
        """Make the Sample that bootstraps these units. `path` names the data, and may be empty.

        Two samples with the very same units are paired, whatever their rows.
        """
        path = path or (f"the rows {self.digest[:12]}",)
        return Sample(
            path, self.digest, len(self), resamples, seed, "rows", self.numbers, named=True
        )
