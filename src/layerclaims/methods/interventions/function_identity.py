"""Describe a function in memory so exactly that results which it gave can be cached.

The description has the function's bytecode, and the value of everything that it takes from around
it. That is possible only for plain data, other such functions, and the numerical libraries. A
function that uses any other object, such as a `torch.nn.Module`, has no description. Nor
has one that may read a file or import a module as it runs.
"""

import dis
import functools
import hashlib
import re
import sys
import types
from typing import Any

import numpy as np

from layerclaims._files import digest
from layerclaims.methods.interventions.directions import SteeringVector
from layerclaims.methods.interventions.function_files import captured_values

_LIBRARIES = ("torch", "numpy", "math", "operator")  # whose names always mean the same thing
_PLAIN_TYPES = (types.NoneType, types.EllipsisType, bool, int, float, str, slice, range)
# Any name by which Python or those libraries may reach data that the function does not hold.
_WAY_OUT = re.compile(
    r"load|file|txt|regex|memmap|open|read|hub|input|import|attr|eval|exec|vars|globals|environ",
    re.IGNORECASE,
)


class _NoIdentity(Exception):
    """A value may change without our noticing."""


def _is_of_a_library(module_name: str | None) -> bool:
    return str(module_name).partition(".")[0] in _LIBRARIES


def _describe_array(array: Any) -> object:
    numbers = np.asarray(array)
    if numbers.dtype.kind not in "biuf":
        raise _NoIdentity
    return [str(numbers.dtype), numbers.shape, hashlib.sha256(numbers.tobytes()).hexdigest()]


def _describe_library_function(function: Any) -> object:
    if _WAY_OUT.search(function.__qualname__):
        raise _NoIdentity
    return [function.__module__, function.__qualname__]


def _describe_code(code: types.CodeType) -> object:
    imports = any(step.opname == "IMPORT_NAME" for step in dis.get_instructions(code))
    if imports or any(map(_WAY_OUT.search, code.co_names)):
        raise _NoIdentity
    parameters = [code.co_argcount, code.co_varnames, code.co_freevars]
    return [code.co_code.hex(), code.co_names, parameters, _describe(code.co_consts)]


def _describe_function(function: types.FunctionType) -> object:
    if _is_of_a_library(function.__module__) and not function.__closure__:
        return _describe_library_function(function)
    defaults = [function.__defaults__, function.__kwdefaults__]
    return _describe([function.__code__, defaults, captured_values(function), vars(function)])


def _describe(value: Any) -> object:
    """Describe a value in JSON's types, or raise `_NoIdentity`."""
    if type(value) in _PLAIN_TYPES:
        return repr(value)
    if type(value) in (list, tuple):
        return {type(value).__name__: [_describe(entry) for entry in value]}
    if type(value) is dict:
        return {"dict": _describe(list(value.items()))}
    if isinstance(value, np.ndarray | np.generic | SteeringVector):
        return _describe_array(value)
    if _is_of_a_library(type(value).__module__) and hasattr(value, "detach"):  # a tensor
        return [str(value.dtype), _describe_array(value.detach().cpu().double())]
    if type(value).__module__ == "torch" and type(value).__name__ in ("dtype", "device"):
        return repr(value)
    if isinstance(value, types.ModuleType) and _is_of_a_library(value.__name__):
        return value.__name__
    if isinstance(value, types.CodeType):
        return _describe_code(value)
    if isinstance(value, functools.partial):
        return _describe([value.func, value.args, value.keywords])
    if isinstance(value, types.FunctionType):
        return _describe_function(value)
    if isinstance(value, types.BuiltinFunctionType) and _is_of_a_library(value.__module__):
        return _describe_library_function(value)
    raise _NoIdentity


def function_identity(function: object) -> str | None:
    """Return a digest that changes whenever the function may have, or None if there is none."""
    try:
        return digest([sys.version, _describe(function)])
    except (_NoIdentity, RecursionError):  # A function that calls itself has no end here.
        return None
