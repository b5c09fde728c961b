"""Which rows were sampled together, and so stay together in folds, shuffles and resamples."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
from scipy.sparse import coo_array, csgraph

from layerclaims._files import digest
from layerclaims._words import gist
from layerclaims.stats.arrays import Array
from layerclaims.stats.sample import Sample

T = TypeVar("T", str, int)


def numbered(groups: Sequence[str] | None) -> Array | None:
    """Groups, numbered in an order that their names' meaning cannot affect."""
    if groups is None:
        return None
    places = {name: place for place, name in enumerate(sorted(set(groups), key=digest))}
    return np.array([places[name] for name in groups])


def linked(groups: Sequence[T], *texts: Sequence[str]) -> list[T]:
    """Each row's group, once groups that share a text are joined under the least of their names."""
    names, firsts = sorted(set(groups)), dict[str, int]()
    places = {name: place for place, name in enumerate(names)}
    own = [places[name] for name in groups]
    others = [
        firsts.setdefault(gist(t), p) for column in texts for t, p in zip(column, own, strict=True)
    ]
    links = coo_array((np.ones(len(others)), (own * len(texts), others)), shape=(len(names),) * 2)
    component = csgraph.connected_components(links, directed=False)[1]
    least = np.unique(component, return_index=True)[1]
    return [names[place] for place in least[component[own]]]


@dataclass(frozen=True, eq=False)
class Units:
    """Rows of one group, rows of one text, and any that these link.

    Nothing here depends on the order of the rows.
    """

    texts: Sequence[str]
    groups: Sequence[Any] | None = None
    spans: Sequence[tuple[int, int] | None] | None = None

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: Array) -> Self:
        columns = self.texts, self.groups, self.spans
        taken: list[Any] = [each and [each[row] for row in rows] for each in columns]
        return type(self)(*taken)

    @functools.cached_property
    def names(self) -> list[Any]:
        """Each row's unit, as the least of its groups' names, or of its texts."""
        return linked(self.groups or [text.strip() for text in self.texts], self.texts)

    @functools.cached_property
    def numbers(self) -> Array:
        """Each row's unit, numbered from 0 in an order that looks random."""
        return np.asarray(numbered([str(name) for name in self.names]))

    @functools.cached_property
    def places(self) -> Array:
        """Each row's place among the sorted texts and spans, which a repeat shares."""
        keys = list(zip(self.texts, self.spans or [None] * len(self), strict=True))
        places = {key: place for place, key in enumerate(sorted(set(keys)))}
        return np.array([places[key] for key in keys])

    @functools.cached_property
    def words(self) -> list[str] | None:
        """What each row's span holds."""
        both = zip(self.texts, self.spans or (), strict=False)
        return [text[slice(*span)] for text, span in both if span] or None

    @functools.cached_property
    def contexts(self) -> Array:
        """Each row's text, by number."""
        return np.asarray(numbered([text.strip() for text in self.texts]))

    @functools.cached_property
    def digest(self) -> str:
        return digest(sorted({str(name) for name in self.names}))

    def sample(self, path: tuple[str, ...], resamples: int, seed: int) -> Sample:
        """Samples with the very same units are paired, whatever their rows."""
        path = path or (f"the rows {self.digest[:12]}",)
        return Sample(
            path, self.digest, len(self), resamples, seed, "rows", self.numbers, named=True
        )
