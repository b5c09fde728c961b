"""What every result by layer has: a table, a plot, a display, and a way to be registered."""

import html
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from layerclaims import _conversions
from layerclaims._words import listing
from layerclaims.datasets.frames import TableLike
from layerclaims.errors import Defect, LayerclaimsError
from layerclaims.methods.optional_attributes import HasOptionalAttributes
from layerclaims.methods.reading.layer_arrays import with_unread_layers
from layerclaims.methods.texts.drafts import Cell, Draft
from layerclaims.plotting import charts, figures
from layerclaims.stats.arrays import Array
from layerclaims.stats.estimate import Estimate
from layerclaims.stats.watched_frames import watched

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# What `to_frame` adds to a statistic's name, for each column of an Estimate's own frame.
_COLUMN_SUFFIXES = {"value": "", "low": "_low", "high": "_high", "pvalue": "_p"}


class LayerResult(HasOptionalAttributes):
    """The base class of a result that has some statistics for each layer.

    Anything by layer is indexed by the layer's own number, and is NaN where the layer was not read.

    Attributes
    ----------
    layers : The numbers of the layers that were read. Layer 0 is the embeddings.
    depth : The number of layers that the model has, counting the embeddings.
    """

    layers: Sequence[int]
    depth: int

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The statistics that the table and the plot show. Each is an Estimate by layer."""

    @abstractmethod
    def estimate(self, name: str) -> Estimate:
        """Return a statistic by its name, and refuse one that this result lacks."""

    @property
    @abstractmethod
    def _title(self) -> str:
        """The line that is shown above the table."""

    @abstractmethod
    def _draft_of_metric(self, name: str, metric: str, rows: TableLike | None) -> Draft:
        """Draft the study `name`, which computes one of this result's statistics."""

    def by_layer(self, array: Array) -> Array:
        """Index an array by the layers' own numbers.

        Parameters
        ----------
        array : ndarray of shape (len(layers), ...)
            An entry for each layer that was read.

        Returns
        -------
        ndarray of shape (depth, ...)
            The same entries, with NaN at each layer that was not read.
        """
        return with_unread_layers(array, self.layers, self.depth)

    def explained(self, estimate: Estimate) -> Estimate:
        """Make an Estimate say why it is undefined at the layers that were not read.

        Parameters
        ----------
        estimate : Estimate of shape (depth,)
            A statistic by layer.

        Returns
        -------
        Estimate of shape (depth,)
            The same numbers. Unless it had a `defect`, that now lists the layers that were read.
        """
        if len(self.layers) == self.depth or estimate.defect:
            return estimate
        reason = f"`layers` holds only {listing(self.layers)}"
        return replace(estimate, defect=Defect(reason, "Add this layer, and read it"))

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the statistics in `names`.

        Returns
        -------
        DataFrame
            A row for each layer that was read. A statistic such as "auc" has the columns `auc`,
            `auc_low` and `auc_high` for its value and its 95% interval, and `auc_p` if it has a
            p-value.
        """
        estimates = {name: self.estimate(name) for name in self.names}
        frames = []
        for name, estimate in estimates.items():
            new_names = {column: name + suffix for column, suffix in _COLUMN_SUFFIXES.items()}
            frame = estimate.to_frame().filter(list(new_names))
            frames.append(frame.rename(columns=new_names))
        with _conversions.recording():  # Joining the frames takes no number out of them.
            table = pd.concat(frames, axis=1).loc[list(self.layers)].rename_axis("layer")
        return watched(table, list(estimates.values()))

    def plot(self, *names: str) -> "Figure":
        """Draw statistics as curves over the layers, with their 95% intervals.

        Parameters
        ----------
        *names : str
            The statistics to draw. By default they are all those in `names`.

        Returns
        -------
        matplotlib.figure.Figure
            A panel for each statistic.
        """
        layers = list(self.layers)
        panels = []
        for name in names or self.names:
            curve = (layers, self.estimate(name)[layers])
            panels.append(figures.Panel({"": curve}, y=name))
        column_count = 2 if len(panels) == 4 else min(len(panels), 3)
        return figures.curves(panels, column_count)

    def _draft(
        self, name: str, metric: str | None, cell: Cell | None, rows: TableLike | None, root: Path
    ) -> Draft:
        """Draft the study `name`, as `Registrable` asks."""
        if cell is not None:
            raise LayerclaimsError("`cell` is for an experiment's grid. Name `layers` instead.")
        metric = metric or self.names[0]
        self.estimate(metric)  # This refuses a metric that the result lacks.
        draft = self._draft_of_metric(name, metric, rows)
        return replace(draft, layers=self.layers, depth=self.depth)

    def _notes(self) -> list[str]:
        """List each note and each reason for a missing number, with the statistics it concerns."""
        names_by_note: dict[str, list[str]] = {}
        for name in self.names:
            estimate = self.estimate(name)[list(self.layers)]
            if estimate.note:
                names_by_note.setdefault(estimate.note, []).append(name)
            if estimate.defect and _has_missing_numbers(estimate):
                names_by_note.setdefault(str(estimate.defect), []).append(name)
        return [f"{listing(names)}: {note}" for note, names in names_by_note.items()]

    def _table(self) -> pd.DataFrame:
        """Tabulate the statistics as short text, for display."""
        columns = {}
        for name in self.names:
            estimate = self.estimate(name)
            columns[name] = [estimate[layer].brief for layer in self.layers]
        return pd.DataFrame(columns, pd.Index(self.layers, name="layer"))

    def __repr__(self) -> str:
        return "\n".join([self._title, self._table().to_string(), *self._notes()])

    def _repr_html_(self) -> str:
        parts = [f"<p>{html.escape(self._title)}</p>"]
        if len(self.layers) > 1:
            with charts.style():
                document = charts.to_svg(self.plot())
            parts.append(document[document.find("<svg") :])
        parts.append(self._table().to_html())
        for note in self._notes():
            parts.append(f"<p>{html.escape(note)}</p>")
        return "".join(parts)


def _has_missing_numbers(estimate: Estimate) -> bool:
    """Whether any value, interval or p-value that an Estimate offers is NaN."""
    for numbers in (estimate.value, estimate.low, estimate.pvalue):
        if numbers is not None and np.isnan(numbers).any():
            return True
    return False
