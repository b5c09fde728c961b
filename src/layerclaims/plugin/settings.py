"""Checking a claim's `settings` against the signatures that its test passes them to."""

import ast
import functools
import inspect
import textwrap
import typing
from collections.abc import Callable, Iterator
from typing import Any

from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.study import Study

_CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.Lambda)
_SIMPLE = (ast.Expr, ast.Assign, ast.AnnAssign, ast.Assert, ast.Return)


def _calls(node: ast.AST) -> Iterator[ast.Call]:
    """The calls that unpack `**claim.settings`, apart from any that may not run."""
    if isinstance(node, ast.Call):
        if any(ast.unparse(keyword) == "**claim.settings" for keyword in node.keywords):
            yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, _CONDITIONAL):
            yield from _calls(child)


def _keywords(function: Callable[..., Any], call: ast.Call) -> list[str] | None:
    """The keywords that are left for the settings, or None if the function takes any."""
    names: list[str] = []
    parameters = inspect.signature(function).parameters.values()
    for index, each in enumerate(parameters):
        if each.kind is each.VAR_KEYWORD:
            if typing.get_origin(each.annotation) is not typing.Unpack:
                return None
            names += typing.get_args(each.annotation)[0].__annotations__
        elif each.kind is each.KEYWORD_ONLY or (
            each.kind is each.POSITIONAL_OR_KEYWORD and index >= len(call.args)
        ):
            names.append(each.name)
    return [name for name in names if name not in {keyword.arg for keyword in call.keywords}]


@functools.cache
def _receivers(test: Callable[..., Any]) -> dict[str, list[str]]:
    """Each function of the test's module that always gets the settings, and what it accepts."""
    test = inspect.unwrap(test)
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(test))).body[0]
    except (OSError, TypeError, SyntaxError):  # without its source, Python's own error stands
        return {}
    found = {}
    for statement in getattr(definition, "body", ()):
        if not isinstance(statement, _SIMPLE):
            break
        for call in _calls(statement):
            head, *attributes = (name := ast.unparse(call.func)).split(".")
            function = None if head in test.__code__.co_varnames else test.__globals__.get(head)
            for attribute in attributes:
                function = getattr(function, attribute, None)
            if inspect.isfunction(function) and (accepted := _keywords(function, call)) is not None:
                found[name] = accepted
    return found


def check(study: Study, claim: str, test: Callable[..., Any]) -> None:
    """Refuse a setting that the test would pass to a function that does not take it."""
    spec = study.registration.claims[claim]
    given = dict.fromkeys(key for part in spec.part_names for key in spec.settings_for(part))
    for function, accepted in _receivers(test).items():
        for key in given:
            if key not in accepted:
                raise LayerclaimsError(
                    f"{study.path}: claims.{claim}: {unknown('setting', key, accepted)}, "
                    f"as the test passes them to {function}."
                )
