"""What every result by layer has: a table, a plot, and a way to show itself."""

import html
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from layerclaims._words import listing
from layerclaims.errors import Defect, LayerclaimsError, unknown
from layerclaims.plotting import charts, figures
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Arrays = dict[str, Array]
_ENDS = {"value": "", "low": "_low", "high": "_high", "pvalue": "_p"}


def stacked(layers: Iterable[Mapping[str, Array]]) -> Arrays:
    """The layers' arrays along a new first axis. Zeros fill out a layer that is narrower."""
    each, found = list(layers), {}
    for key in each[0]:
        own = [np.asarray(layer[key]) for layer in each]
        shape = tuple(map(max, zip(*(array.shape for array in own), strict=True)))
        found[key] = np.zeros((len(own), *shape), own[0].dtype)
        for place, array in enumerate(own):
            corner: Any = place, *map(slice, array.shape)
            found[key][corner] = array
    return found


class Result(ABC):
    """Anything by layer is indexed by the layer's own number, and is NaN where it was not read."""

    layers: Sequence[int]
    depth: int

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The attributes that are an Estimate by layer."""

    def by_layer(self, array: Array) -> Array:
        """From an entry for each layer that was read."""
        if len(self.layers) == self.depth:
            return array
        found = np.full((self.depth, *array.shape[1:]), np.nan, np.result_type(array, np.float32))
        found[list(self.layers)] = array
        return found

    def explained(self, found: Estimate) -> Estimate:
        """An Estimate by layer, with the reason why any that was not read is undefined."""
        if len(self.layers) == self.depth or found.defect:
            return found
        only = f"`layers` holds only {listing(self.layers)}"
        return replace(found, defect=Defect(only, "Add this layer, and read it"))

    def estimate(self, name: str) -> Estimate:
        if name not in self.names:
            raise LayerclaimsError(f"{unknown('metric', name, self.names)}.")
        found: Estimate = getattr(self, name)
        return found

    def to_frame(self) -> "DataFrame":
        """A row for each layer that was read. Each statistic has its 95% interval, and any p."""
        import pandas as pd

        frames = []
        for name in self.names:
            columns = {column: name + end for column, end in _ENDS.items()}
            frames.append(
                self.estimate(name).to_frame().filter(list(_ENDS)).rename(columns=columns)
            )
        return pd.concat(frames, axis=1).loc[list(self.layers)].rename_axis("layer")

    def plot(self, *names: str) -> "Figure":
        """A curve over the layers for each of these statistics, or for all, with its interval."""
        read = list(self.layers)
        curves = {name: (read, self.estimate(name)[read]) for name in names or self.names}
        panels = [figures.Panel({"": curve}, y=name) for name, curve in curves.items()]
        return figures.curves(panels, min(len(panels), 2 if len(panels) == 4 else 3))

    def _notes(self) -> list[str]:
        said: dict[str, list[str]] = {}
        for name in self.names:
            own = self.estimate(name)[list(self.layers)]
            ends = (each for each in (own.value, own.low, own.pvalue) if each is not None)
            is_whole = not any(np.isnan(each).any() for each in ends)
            for text in filter(None, [own.note, "" if is_whole else str(own.defect or "")]):
                said.setdefault(text, []).append(name)
        return [f"{listing(names)}: {text}" for text, names in said.items()]

    def _table(self) -> "DataFrame":
        import pandas as pd

        shown = {n: [self.estimate(n)[layer].brief for layer in self.layers] for n in self.names}
        return pd.DataFrame(shown, pd.Index(self.layers, name="layer"))

    def __repr__(self) -> str:
        return "\n".join([self.title, self._table().to_string(), *self._notes()])

    def _repr_html_(self) -> str:
        title, *notes = (f"<p>{html.escape(each)}</p>" for each in (self.title, *self._notes()))
        with charts.style():
            curve = charts.svg(self.plot()) if len(self.layers) > 1 else ""
        return "".join([title, curve[curve.find("<svg") :], self._table().to_html(), *notes])
