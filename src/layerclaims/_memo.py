"""Computing each statistic once, however many cells read it."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from layerclaims.errors import LayerclaimsError

P = ParamSpec("P")
T = TypeVar("T")


def _hashable(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return tuple(map(_hashable, value))
    if isinstance(value, (str, int)) or not isinstance(value, Mapping):  # the first test is quicker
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
    """Remember a function's result, or its refusal, on its first argument: a model or a study.

    All callers share the result, so its arrays are read-only.

    Parameters
    ----------
    function : Takes a model or a study first. Its other arguments are hashable, or lists or dicts
        of such.

    Returns
    -------
    The function, computed once for each set of arguments.
    """
    signature = inspect.signature(function)

    is_plain = all(
        each.kind is each.POSITIONAL_OR_KEYWORD for each in signature.parameters.values()
    )

    def in_order(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterable[Any]:
        if is_plain and not kwargs and len(args) == len(signature.parameters):
            return args  # binding them would take longer than all the rest
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments.values()

    @functools.wraps(function)
    def remembered(*args: P.args, **kwargs: P.kwargs) -> T:
        owner, *rest = in_order(args, kwargs)
        memory, key = vars(owner).setdefault("_memo", {}), (function, _hashable(rest))
        if key not in memory:
            try:
                memory[key] = read_only(function(*args, **kwargs))
            except LayerclaimsError as refusal:
                memory[key] = refusal
        if isinstance(memory[key], LayerclaimsError):
            raise memory[key].with_traceback(None)
        return cast(T, memory[key])

    return remembered
