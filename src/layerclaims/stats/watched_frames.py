"""A DataFrame of Estimates that notes in the log of conversions when its numbers are read.

A number that is taken from `estimate.to_frame()` has lost its interval, but a frame that is only
printed or saved has lost nothing. So while a claim's test runs, `to_frame` gives a `WatchedFrame`,
which can tell the two apart. At any other time it gives an ordinary DataFrame.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from layerclaims import _conversions
from layerclaims._conversions import Conversion, Use

# These hand out no number. Any that returns a frame returns a watched one.
_HARMLESS_METHODS = {
    *("to_string", "to_html", "to_markdown", "to_latex", "to_csv", "_repr_html_"),
    *("rename", "rename_axis", "reset_index", "filter", "round", "head", "tail", "copy"),
}
_LAYOUT = {"index", "columns", "shape"}


class WatchedFrame(pd.DataFrame):
    """A DataFrame for which every use counts as a conversion, except the harmless ones above."""

    _estimates: Sequence[Any] = ()

    def _note_reading(self) -> None:
        _conversions.record(Conversion(Use.AS_ARRAY, estimate) for estimate in self._estimates)

    def _call_unwatched(self, method: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        with _conversions.recording():  # which discards what pandas itself reads
            result = method(*args, **options)
        return watched(result, self._estimates) if isinstance(result, pd.DataFrame) else result

    def __getattribute__(self, name: str) -> Any:
        if name in _HARMLESS_METHODS:
            return functools.partial(self._call_unwatched, super().__getattribute__(name))
        if not name.startswith("_") and name not in _LAYOUT:
            self._note_reading()
        return super().__getattribute__(name)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, list):  # which selects columns, and so gives a frame
            return self._call_unwatched(super().__getitem__, key)
        self._note_reading()
        return super().__getitem__(key)

    def __repr__(self) -> str:
        return str(self._call_unwatched(super().__repr__))


def watched(frame: pd.DataFrame, estimates: Sequence[Any]) -> pd.DataFrame:
    """Watch a frame that holds the numbers of some Estimates, if conversions are being logged."""
    uncertain = [estimate for estimate in estimates if not estimate.is_exact]
    if not (uncertain and _conversions.is_recording()):
        return frame
    watched_frame: pd.DataFrame = WatchedFrame(frame)
    object.__setattr__(watched_frame, "_estimates", uncertain)  # pandas would take it for a column
    return watched_frame
