"""The arrays and the settings from which a result computes all that it offers."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from layerclaims.errors import Defect
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.choices import RowSet
from layerclaims.stats.labels import Axes
from layerclaims.stats.pvalues import Alternative
from layerclaims.stats.sample import Sample

# The prefixes of the arrays that `intervene` captures, as in "states/NAME".
CAPTURES = ("states", "unedited_states", "gradients", "unedited_gradients")


@dataclass(frozen=True, eq=False, repr=False)
class EffectData:
    """One experiment's output. `build_result` describes each field."""

    arrays: Mapping[str, Array]
    axes: Axes
    sample: Sample
    method: str
    metric: str
    quantity: str
    alternative: Alternative
    zero_is_null: bool
    tokens: Sequence[str]
    row_set: RowSet | None
    defect: Defect | None
    spec: BaseModel | None
    call: Any

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the grid of cells."""
        return tuple(self.arrays["by_row"].shape[1:])

    @property
    def is_edit(self) -> bool:
        """Whether the model was edited. A readout only measures it."""
        return "unedited" in self.arrays

    @property
    def is_share(self) -> bool:
        """Whether the metric is a share of hits, from 0 to 1."""
        return self.metric in ("accuracy", "agreement")

    @property
    def compares_runs(self) -> bool:
        """Whether the metric measures how far an edited run is from the unedited one."""
        return self.metric in ("kl", "agreement")

    @property
    def by_row(self) -> Array:
        """The metric in float64, of the shape (rows, *cells)."""
        return floats(self.arrays["by_row"])

    @property
    def change(self) -> Array:
        """The metric less that of the unedited run, if there is one, as (rows, *cells)."""
        unedited = floats(self.arrays.get("unedited", 0))
        return floats(self.by_row - unedited.reshape(-1, *[1] * len(self.axes)))

    @property
    def draw_count(self) -> int | None:
        """The number of random draws, or None for an experiment that has no such control."""
        if "draws" not in self.arrays:
            return None
        return int(self.arrays["draws"].shape[-1]) - 1

    @property
    def draws_directions(self) -> bool:
        """Whether any random draws are of directions. Otherwise they are of heads."""
        return getattr(self.spec, "direction", None) is not None

    @property
    def drawn_changes(self) -> Array | None:
        """The mean change under the real edit and then each draw, as (*cells, 1 + draws)."""
        if not self.draw_count:
            return None
        return floats(floats(self.arrays["draws"]) - floats(self.arrays["unedited"]).mean())

    @functools.cached_property
    def precision_error(self) -> float | None:
        """The measured rounding error, or None if it is no more than float32's usual one."""
        if "precision_error" not in self.arrays:
            return None
        return float(self.arrays["precision_error"].item())

    def arrays_under(self, prefix: str) -> dict[str, Array]:
        """Return the arrays that are named "PREFIX/NAME", by their NAME."""
        arrays = {}
        for key, array in self.arrays.items():
            if key.startswith(f"{prefix}/"):
                arrays[key.removeprefix(f"{prefix}/")] = array
        return arrays

    def of_direct_effects(self) -> "EffectData":
        """Return the same experiment, with the direct effects in the place of the total ones."""
        shared = {key: array for key, array in self.arrays.items() if "/" not in key}
        return replace(self, arrays=shared | self.arrays_under("direct"))
