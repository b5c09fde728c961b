"""Compute each statistic once, however many of a claim's cells ask for it."""

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

from layerclaims import _conversions
from layerclaims.errors import LayerclaimsError

P = ParamSpec("P")
T = TypeVar("T")


class _Remembered(NamedTuple):
    """How one call ended, and the Estimates that it turned into plain numbers on the way."""

    result: object
    error: LayerclaimsError | None
    conversions: list[_conversions.Conversion]


def _hashable(value: object) -> Hashable:
    """Turn nested lists and dictionaries into a value that can be a dictionary's key."""
    if isinstance(value, list | tuple):
        return tuple(_hashable(entry) for entry in value)
    if isinstance(value, Mapping):
        return frozenset((key, _hashable(entry)) for key, entry in value.items())
    return value


def read_only(value: T) -> T:
    """Return a read-only view of an array, or of each array in a tuple. Other values pass as is."""
    if isinstance(value, np.ndarray) and value.flags.writeable:
        view = value.view()
        view.flags.writeable = False
        return cast(T, view)
    if isinstance(value, tuple) and any(isinstance(entry, np.ndarray) for entry in value):
        rebuild = getattr(value, "_make", tuple)  # A named tuple keeps its class.
        return cast(T, rebuild(read_only(entry) for entry in value))
    return value


def memoise(function: Callable[P, T]) -> Callable[P, T]:
    """Make a statistic run once for each model or study, however many cells ask for it.

    The result is remembered on the first argument, and so is a LayerclaimsError that the function
    raises. All callers share the result, so its arrays are made read-only.

    Parameters
    ----------
    function
        A function that takes a Model or a Study first. Its other arguments must be hashable, or be
        lists or dicts of hashable values.

    Returns
    -------
    Callable[P, T]
        A function with the same signature.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> @lc.memoise
    ... def mean_spread(model):
    ...     return lc.magnitudes.dispersion(model).mean(axis=1)
    >>> mean_spread(model) is mean_spread(model)
    True
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def memoised(*args: P.args, **kwargs: P.kwargs) -> T:
        # Binding gives a call the same key however its arguments are spelled.
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        owner, *other_arguments = call.arguments.values()
        # The results live on their owner and are freed with it, even if it is a frozen dataclass.
        memory = owner.__dict__.setdefault("_memo", {})
        key = (function, _hashable(other_arguments))
        if key not in memory:
            with _conversions.recording() as conversions:
                try:
                    result = read_only(function(*args, **kwargs))
                    memory[key] = _Remembered(result, None, conversions)
                except LayerclaimsError as error:
                    memory[key] = _Remembered(None, error, conversions)

        remembered: _Remembered = memory[key]
        # If the call dropped an interval, every cell that uses its result must learn of that.
        _conversions.record(remembered.conversions)
        if remembered.error is not None:
            raise remembered.error.with_traceback(None)
        return cast(T, remembered.result)

    return memoised
