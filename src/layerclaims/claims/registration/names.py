"""Work out what a global name stands for, by following the imports between a project's files."""

import ast
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from layerclaims.claims.registration.code import module_name
from layerclaims.claims.registration.statements import Statement

LIBRARY = "<library>"  # stands in for the path of an installed package


class Variable(NamedTuple):
    """Something that can hold an object.

    Attributes
    ----------
    path : Its file, or `LIBRARY` for an installed package.
    name : Its name or the package's. It is empty for the file's module itself.
    scope : The function or comprehension to which it is local, or None if it is global.
    """

    path: str
    name: str = ""
    scope: ast.AST | None = None

    @property
    def is_library(self) -> bool:
        """Whether it stands for an installed package, with everything in it."""
        return self.path == LIBRARY

    @property
    def is_module(self) -> bool:
        """Whether it stands for the module of one of the project's files."""
        return not self.name


class Names:
    """The global names of some files. A module is known by the last part of its dotted name.

    Attributes
    ----------
    paths : The files.
    bindings : The statements that give each global variable a value, other than by importing it.
    """

    def __init__(self, paths: Iterable[str], statements: Iterable[Statement]) -> None:
        self.paths = list(paths)
        self.bindings: dict[Variable, list[Statement]] = defaultdict(list)
        # Each import is kept as its dotted parts: `from a.b import c` gives ["a", "b", "c"].
        self._imports: dict[Variable, list[list[str]]] = defaultdict(list)
        for statement in statements:
            if not isinstance(statement.node, ast.Import | ast.ImportFrom):
                for name in statement.defines:
                    self.bindings[Variable(statement.path, name)].append(statement)
            for node in ast.walk(statement.node):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    self._note_import(statement.path, node)

    def _note_import(self, path: str, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            parts = alias.name.split(".")
            if isinstance(node, ast.ImportFrom):
                module = node.module or module_name(path, parents=node.level)
                parts = [*module.split("."), *parts]
            elif not alias.asname:  # `import a.b` binds only `a`.
                parts = parts[:1]
            self._imports[Variable(path, alias.asname or parts[-1])].append(parts)

    def files_of(self, module: str) -> list[str]:
        """List the files that a module's dotted name may mean."""
        return [path for path in self.paths if module_name(path) == module.rpartition(".")[2]]

    def starred_names(self, module: str, seen: frozenset[str] = frozenset()) -> set[str]:
        """Find the names that `from module import *` may bind. A library's are given as "*"."""
        files = self.files_of(module)
        names = set() if files else {"*"}
        for path in set(files) - seen:
            variables = [*self.bindings, *self._imports]
            names |= {variable.name for variable in variables if variable.path == path} - {"*"}
            for starred_module in self._starred_modules(path):
                names |= self.starred_names(starred_module, seen | {path})
        return names

    def _starred_modules(self, path: str) -> list[str]:
        """List the modules from which a file imports `*`."""
        return [parts[-2] for parts in self._imports.get(Variable(path, "*"), ())]

    def resolve(self, variable: Variable, seen: frozenset[Variable] = frozenset()) -> set[Variable]:
        """Follow a file's name to the variables, modules or libraries that it may stand for.

        `seen` holds the names that are already being followed, since imports may form a cycle.
        """
        if variable in seen:
            return set()
        seen |= {variable}
        origins = {variable} if variable in self.bindings else set()
        for parts in self._imports.get(variable, ()):
            origins |= self._resolve_import(parts, seen)
        for module in self._starred_modules(variable.path):
            for path in self.files_of(module):
                origins |= self.resolve(Variable(path, variable.name), seen)
        return origins

    def _resolve_import(self, parts: list[str], seen: frozenset[Variable]) -> set[Variable]:
        """Resolve `from a import b`, where `b` may be a module or a variable of `a`."""
        package, name = parts[0], parts[-1]
        origins = {Variable(path) for path in self.files_of(name)}
        if len(parts) > 1:
            for path in self.files_of(parts[-2]):
                origins |= self.resolve(Variable(path, name), seen)
        if package == "layerclaims" or not origins:
            return {Variable(LIBRARY, package)}
        return origins

    def resolve_dotted(self, path: str, expression: ast.expr) -> set[Variable]:
        """Resolve a global name, or an attribute of a module such as `helpers.TABLE`."""
        if isinstance(expression, ast.Name):
            return self.resolve(Variable(path, expression.id))
        if not isinstance(expression, ast.Attribute):
            return set()
        origins = set()
        for owner in self.resolve_dotted(path, expression.value):
            if owner.is_library:
                origins.add(owner)
            elif owner.is_module:
                origins |= self.resolve(Variable(owner.path, expression.attr))
            # What looks like a library may be a folder of the project that has no `__init__.py`.
            may_have_submodules = owner.is_library or owner.is_module
            if may_have_submodules and owner.name != "layerclaims":
                origins |= {Variable(file) for file in self.files_of(expression.attr)}
        return origins
