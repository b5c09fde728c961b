"""Turn replies into numbers: by the user's score, and by how much each reply repeats itself."""

import inspect
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions.spec import function_name
from layerclaims.methods.interventions.tables import PromptRow
from layerclaims.stats.arrays import Array

Replies = Sequence[Sequence[str]]  # by row, and then by run
_NGRAM_LENGTH = 3


def pack_replies(replies: Replies) -> Array:
    """Write each row's replies as JSON in an array of shape (rows, bytes), padded with spaces."""
    lines = [json.dumps(list(row)).encode() for row in replies]
    width = max(map(len, lines))
    return np.array([np.frombuffer(line.ljust(width), np.uint8) for line in lines])


def unpack_replies(packed: Array) -> Replies:
    """Undo `pack_replies`."""
    return [json.loads(row.tobytes()) for row in packed]


def repeated_share(tokens: Sequence[int]) -> float:
    """Return the share of a reply's trigrams of tokens that repeat an earlier one.

    References
    ----------
    Welleck et al. (2020), Neural text generation with unlikelihood training, call this seq-rep-3.
    """
    starts = range(len(tokens) - _NGRAM_LENGTH + 1)
    ngrams = [tuple(tokens[start : start + _NGRAM_LENGTH]) for start in starts]
    return 1 - len(set(ngrams)) / len(ngrams) if ngrams else 0


def _asks_for_rows(function: Callable[..., Any]) -> bool:
    try:
        return "rows" in inspect.signature(function).parameters
    except ValueError:  # A function that is written in C may have no signature.
        return False


def _scores_of_run(
    function: Callable[..., Any],
    replies: list[str],
    rows: Sequence[PromptRow],
    index: Any,
    run_name: str,
) -> Array:
    """Score one reply for each row, and refuse anything but one finite number for each."""
    import pandas as pd

    name = f"the score `{function_name(function)}`"
    arguments = {}
    if _asks_for_rows(function):
        arguments["rows"] = pd.DataFrame([row.cells for row in rows], index)
    try:
        returned = function(replies, **arguments)
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0].rstrip(".")
        raise LayerclaimsError(
            f"On the replies under {run_name}, {name} raised {type(error).__name__}: "
            f"{first_line:.300}. It gets a list of all the rows' replies at once."
        ) from error

    if hasattr(returned, "tolist"):
        returned = returned.tolist()
    if not isinstance(returned, list | tuple):
        raise LayerclaimsError(
            f"On the replies under {run_name}, {name} returned {returned!r:.60}. It must return a "
            f"list of {len(rows):,} numbers, one for each reply."
        )
    if len(returned) != len(rows):
        row = rows[min(len(returned), len(rows) - 1)]
        fault = "has no score" if len(returned) < len(rows) else "is the last row"
        raise LayerclaimsError(
            f"{row.where} {fault}, and {name} returned {len(returned):,} numbers for the "
            f"{len(rows):,} replies under {run_name}. Return one number for each reply."
        )
    scores = []
    for row, value in zip(rows, returned, strict=True):
        number = value.tolist() if hasattr(value, "tolist") else value
        if not isinstance(number, int | float) or not np.isfinite(number):
            raise LayerclaimsError(
                f"{row.where}: under {run_name}, {name} gave its reply {value!r:.60}. Return a "
                "finite number for every reply, even an empty one."
            )
        scores.append(float(number))
    return np.array(scores)


def scores_of(
    function: Callable[..., Any],
    replies: Replies,
    rows: Sequence[PromptRow],
    run_names: Sequence[str],
    index: Any = None,
) -> Array:
    """Call a score once for each run, and return an array of the shape (rows, runs).

    `index` is that of the DataFrame which the score gets, if it asks for the rows.
    """
    columns = []
    for number, run_name in enumerate(run_names):
        replies_of_run = [row_replies[number] for row_replies in replies]
        columns.append(_scores_of_run(function, replies_of_run, rows, index, run_name))
    return np.column_stack(columns)
