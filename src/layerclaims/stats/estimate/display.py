"""Show an Estimate as text, as HTML or as a DataFrame."""

import html
from typing import TYPE_CHECKING

import numpy as np

from layerclaims._words import number
from layerclaims.stats import labels
from layerclaims.stats.estimate.fields import EstimateFields, axes_of, by_entry

if TYPE_CHECKING:
    from pandas import DataFrame

_COLUMNS = ("value", "low", "high", "se", "pvalue")
_HTML_ROWS = 60


def as_frame(estimate: EstimateFields) -> "DataFrame":
    """Tabulate an estimate, with a row for each entry and a level of the index for each axis."""
    import pandas as pd

    from layerclaims.stats.watched_frames import watched

    axes = axes_of(estimate)
    index = pd.Index([0])
    if axes:
        names = [None if labels.is_unnamed(axis) else axis for axis in axes]
        index = pd.MultiIndex.from_product(list(axes.values()), names=names)
        if len(axes) == 1:
            index = index.get_level_values(0)
    columns = {}
    for name in _COLUMNS:
        if getattr(estimate, name) is not None:
            columns[name] = by_entry(estimate, name).ravel()
    return watched(pd.DataFrame(columns, index=index), [estimate])


def brief(estimate: EstimateFields) -> str:
    """Write one number with its interval and p-value, as in "0.12 [0.1, 0.2], p = 0.012"."""
    text = number(float(np.asarray(estimate.value)))
    if estimate.low is not None and estimate.high is not None and not np.isnan(estimate.low):
        text += f" [{number(float(estimate.low))}, {number(float(estimate.high))}]"
    if estimate.pvalue is not None and not np.isnan(estimate.pvalue):
        text += f", p = {number(float(estimate.pvalue), 2)}"
    return text


def as_text(estimate: EstimateFields) -> str:
    """Write one number on a line, or an array as a table."""
    remark = _remark(estimate)
    in_brackets = f" ({remark})" if remark else ""
    if estimate.ndim:
        return f"Estimate of shape {estimate.shape}{in_brackets}\n{as_frame(estimate)}"
    return f"<Estimate {brief(estimate)}{in_brackets}>"


def as_html(estimate: EstimateFields) -> str | None:
    """Write an array as a table. For one number, None makes a notebook fall back on the text."""
    if not estimate.ndim:
        return None
    table = as_frame(estimate).to_html(max_rows=_HTML_ROWS)
    remark = _remark(estimate)
    return f"{table}<p>{html.escape(remark)}</p>" if remark else table


def _remark(estimate: EstimateFields) -> str:
    """Return the reason why a value is undefined, or else the note and why it has no interval."""
    if estimate.defect and np.isnan(estimate.value).any():
        return str(estimate.defect)
    if estimate.defect and (estimate.low is None or np.isnan(estimate.low).all()):
        return "; ".join(filter(None, [estimate.note, str(estimate.defect)]))
    return estimate.note
