"""Put a notebook's functions in a file, so that a study can name them and a lock can cover them.

A function that already lives in a module of the project is named where it is. Any other is copied,
and whatever it takes from its surroundings becomes a keyword argument with a default. So

    factor = 0.5
    lambda states: torch.relu(states) * factor

is written as

    import torch

    def function_1(states, *, factor=0.5):
        return torch.relu(states) * factor
"""

import ast
import dis
import inspect
import linecache
import math
import sys
import textwrap
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions.directions import SteeringVector
from layerclaims.methods.interventions.plans import Function
from layerclaims.methods.interventions.spec import function_name

_MOST_NUMBERS = 100_000  # of an array that is written out in the file
Definition = ast.FunctionDef | ast.Lambda


class _CannotCopy(Exception):
    """A function cannot be written out. The message finishes "because it ..."."""


def _global_names(code: types.CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


def captured_values(function: types.FunctionType) -> dict[str, object]:
    """Gather what a function takes from its module and from the functions around it."""
    code, module_values = function.__code__, function.__globals__
    values = {name: module_values[name] for name in _global_names(code) if name in module_values}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        values[name] = cell.cell_contents
    return values


def _holds_code(node: ast.expr, code: types.CodeType) -> bool:
    """Tell whether an expression spans the source of every instruction of some code."""
    start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
    for line, last_line, column, last_column in code.co_positions():
        if line and last_line and column is not None and last_column:
            if (line, column) < start or (last_line, last_column) > end:
                return False
    return True


def _definition(function: types.FunctionType) -> Definition:
    """Find a function's source. Several lambdas may share a line, so columns tell them apart."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    matches: list[Definition] = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Lambda) and code.co_name == "<lambda>":
            if node.lineno == code.co_firstlineno and _holds_code(node, code):
                matches.append(node)
        elif isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if node.decorator_list and node.decorator_list[0].lineno == code.co_firstlineno:
                raise _CannotCopy("has a decorator")
            if node.lineno == code.co_firstlineno:
                matches.append(node)
    if not matches:
        raise _CannotCopy("has no source that Python can find")
    return matches[-1]  # The walk reaches the innermost last.


def _is_literal(value: object) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_literal, value))  # type: ignore[call-overload]
    if type(value) is dict:
        return _is_literal(list(value.items()))
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str)


class FunctionFile:
    """The file `path` of a project at `root`, into which functions are copied as they are named."""

    def __init__(self, root: Path, path: str) -> None:
        self._root = root
        self.path = path
        self._imports: set[str] = set()
        self._names: dict[types.FunctionType, str] = {}
        self._definitions: list[str] = []

    def reference(self, function: Function) -> str:
        """Return "FILE.py:NAME" for a function, and copy it here if the project lacks it."""
        if isinstance(function, str):
            return function
        try:
            return self._in_project(function) or f"{self.path}:{self._copy(function)}"
        except _CannotCopy as cause:
            raise LayerclaimsError(
                f"Nothing was written, because the function `{function_name(function)}` {cause}. "
                "Define it at the top level of a module in the project, let that module load "
                "whatever it needs, and import it from there."
            ) from None

    def _in_project(self, function: object) -> str | None:
        """Return "FILE.py:NAME" if a study could import the function from the project."""
        module_name, name = getattr(function, "__module__", ""), getattr(function, "__name__", "")
        module = sys.modules.get(module_name)
        file = getattr(module, "__file__", None)
        # A script would run all over again if a study imported it.
        if module_name == "__main__" or not file or getattr(module, name, None) is not function:
            return None
        path = Path(file).resolve()
        if not path.is_relative_to(self._root) or "site-packages" in path.parts:
            return None
        return f"{path.relative_to(self._root).as_posix()}:{name}"

    def _expression(self, name: str, value: object) -> ast.expr:
        """Write a value as Python. A function is copied too, and is written as its name."""
        if isinstance(value, np.generic):
            value = value.item()
        is_tensor = type(value).__module__.startswith("torch") and hasattr(value, "detach")
        if isinstance(value, SteeringVector):
            self._imports.add("import torch")
            text = f"torch.tensor({np.asarray(value).tolist()})"
        elif isinstance(value, set | frozenset) and _is_literal(list(value)):
            text = f"set({sorted(value, key=repr)})"
        elif is_tensor or isinstance(value, np.ndarray):
            text = self._array_expression(name, value, is_tensor=is_tensor)
        elif _is_literal(value):
            text = repr(value)
        elif isinstance(value, types.FunctionType):
            text = self._copy(value)
        else:
            raise _CannotCopy(f"uses `{name}`, a {type(value).__name__} that cannot be written out")
        return ast.parse(text, mode="eval").body

    def _array_expression(self, name: str, array: Any, *, is_tensor: bool) -> str:
        if math.prod(array.shape) > _MOST_NUMBERS or not _is_literal(array.tolist()):
            raise _CannotCopy(f"uses `{name}`, which is not up to {_MOST_NUMBERS:,} finite numbers")
        if is_tensor:
            self._imports.add("import torch")
            return f"torch.tensor({array.tolist()}, dtype={array.dtype}, device='{array.device}')"
        self._imports.add("import numpy")
        return f"numpy.array({array.tolist()}, dtype='{array.dtype}')"

    def _arguments(self, function: types.FunctionType, arguments: ast.arguments) -> ast.arguments:
        """Write out a function's defaults, and add one for each value that it captures."""
        defaults = inspect.signature(function).parameters
        positional = [*arguments.posonlyargs, *arguments.args]
        with_defaults = positional[len(positional) - len(arguments.defaults) :]
        arguments.defaults = [
            self._expression(argument.arg, defaults[argument.arg].default)
            for argument in with_defaults
        ]
        for index, argument in enumerate(arguments.kwonlyargs):
            if arguments.kw_defaults[index] is not None:
                default = defaults[argument.arg].default
                arguments.kw_defaults[index] = self._expression(argument.arg, default)
        for argument in [*positional, *arguments.kwonlyargs]:
            argument.annotation = None

        for name, value in captured_values(function).items():
            if isinstance(value, types.ModuleType):
                alias = "" if value.__name__ == name else f" as {name}"
                self._imports.add(f"import {value.__name__}{alias}")
            elif name in ("answer", "foil") or value is function:
                raise _CannotCopy(f"uses `{name}` from outside itself")
            else:
                arguments.kwonlyargs.append(ast.arg(name))
                arguments.kw_defaults.append(self._expression(name, value))
        return arguments

    def _copy(self, function: object) -> str:
        """Add a function's definition to the file, once, and return the name that it has there."""
        if not isinstance(function, types.FunctionType):
            raise _CannotCopy("is not a plain Python function")
        if function in self._names:
            return self._names[function]
        name = function.__name__
        if not name.isidentifier() or name in self._names.values():
            stem = name if name.isidentifier() else "function"
            name = f"{stem}_{len(self._names) + 1}"
        self._names[function] = name

        definition = _definition(function)
        arguments = self._arguments(function, definition.args)
        if isinstance(definition, ast.Lambda):
            statements = [f"return {ast.unparse(definition.body)}"]
        else:
            statements = [ast.unparse(statement) for statement in definition.body]
        body = textwrap.indent("\n".join(statements), "    ")
        self._definitions.append(f"def {name}({ast.unparse(arguments)}):\n{body}\n")
        return name

    def source(self) -> str | None:
        """Return the file's text, or None if no function was copied."""
        if not self._definitions:
            return None
        header = '"""The functions of a notebook, as they were when its result was registered."""\n'
        if self._imports:
            header += "\n" + "".join(f"{line}\n" for line in sorted(self._imports))
        return "\n\n".join([header, *self._definitions])
