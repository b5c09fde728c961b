"""Computing each statistic once, however many cells read it."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from layerclaims import _conversions
from layerclaims.errors import LayerclaimsError

P = ParamSpec("P")
T = TypeVar("T")


def _hashable(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return tuple(map(_hashable, value))
    if not isinstance(value, Mapping):
        return value
    return frozenset((key, _hashable(each)) for key, each in value.items())


def read_only(value: T) -> T:
    """An array, or a tuple of them, that cannot be changed in place. Anything else is as it was."""
    if isinstance(value, np.ndarray) and value.flags.writeable:
        view = value.view()
        view.flags.writeable = False
        return cast(T, view)
    if isinstance(value, tuple) and any(isinstance(each, np.ndarray) for each in value):
        make: Any = getattr(value, "_make", tuple)  # a named tuple keeps its names
        return cast(T, make(map(read_only, value)))
    return value


def memoise(function: Callable[P, T]) -> Callable[P, T]:
    """Make a statistic run once for each model or study, however many cells ask for it.

    The result is remembered on the first argument, and so is a LayerclaimsError that the function
    raises. All callers share the result, so its arrays are made read-only.

    Parameters
    ----------
    function : A function that takes a Model or a Study first. Its other arguments must be hashable,
        or be lists or dicts of hashable values.

    Returns
    -------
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
    def remembered(*args: P.args, **kwargs: P.kwargs) -> T:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        owner, *rest = bound.arguments.values()
        memory, key = vars(owner).setdefault("_memo", {}), (function, _hashable(rest))
        if key not in memory:
            with _conversions.recording() as conversions:
                try:
                    memory[key] = read_only(function(*args, **kwargs)), conversions
                except LayerclaimsError as refusal:
                    memory[key] = refusal, conversions
        result, conversions = memory[key]
        _conversions.record(conversions)  # every cell that uses the result inherits what it lost
        if isinstance(result, LayerclaimsError):
            raise result.with_traceback(None)
        return cast(T, result)

    return remembered
