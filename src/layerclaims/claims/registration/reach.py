"""Find the part of a project's code that can affect one claim.

The search starts from the claim's test, and follows every global name, import and fixture that
the test uses. In this file, for example,

    LAYER = 3
    def score(model): return texts.probe(model, "nouns", "auc")[LAYER]

    @pytest.mark.claim("readable")
    def test_readable(claim, model): claim.check(score(model))

    @exhibit("readable")
    def curve(study): ...

the claim "readable" reaches its test, `score`, `LAYER` and the import of `texts`. It does not reach
`curve`, so that figure can be added or edited without touching the claim.

A claim also reaches every statement that may change an object that it uses. `mutations.py` finds
those, wherever they are.
"""

import ast
import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from layerclaims._memo import memoise
from layerclaims.claims.registration.code import (
    IMPORTERS,
    Code,
    imported_names,
    is_collected,
    module_name,
    parse,
)
from layerclaims.claims.registration.mutations import Mutations
from layerclaims.claims.registration.names import Names, Variable
from layerclaims.claims.registration.statements import Statement, statements_of

# Code that calls one of these can reach any name.
_READS_ANY_NAME = frozenset({"globals", "vars", "eval", "exec"})
# These can reach any name of an imported module. "*" stands for a `getattr` of a computed name.
_READS_ANY_ATTRIBUTE = frozenset({"attrgetter", "methodcaller", "*", *IMPORTERS})
_SIDE_EFFECTS = ""  # stands for the state that statements with side effects share, as if a name


@dataclass(frozen=True)
class Reach:
    """The statements that can affect a claim, in the order of their files.

    `changers` are those among them that may change an object which another statement made.
    """

    statements: tuple[Statement, ...]
    changers: frozenset[Statement]

    @property
    def patterns(self) -> set[str]:
        """The strings that this code spells out, with "*" for each piece that it computes."""
        patterns: set[str] = set()
        for statement in self.statements:
            patterns |= statement.patterns
        return patterns

    def uses_attribute(self, name: str) -> bool:
        """Tell whether this code reads an attribute of that name, from any object."""
        return any(name in statement.borrows for statement in self.statements)

    def _in_comparable_order(self) -> list[str]:
        """List the statements' texts in sorted order, but keep their order wherever it can matter.

        It can among those that set one name, and among those that have side effects. Once an
        object is changed or a name is set twice, it also matters when each value is computed.
        """
        binding_counts: Counter[tuple[str, str]] = Counter()
        for statement in self.statements:
            binding_counts.update((statement.path, name) for name in statement.defines)

        # Each statement joins the sequence of every name for which its order matters.
        sequences: dict[str, list[str]] = defaultdict(list)
        for statement in self.statements:
            names = [] if statement.claims else list(statement.defines)
            is_computed = bool(statement.uses) and not statement.holds_code
            if is_computed:
                names += [
                    name for name in statement.uses if binding_counts[statement.path, name] > 1
                ]
            has_effects = statement.acts_globally or statement in self.changers
            if has_effects or (is_computed and self.changers):
                names.append(_SIDE_EFFECTS)
            for name in names or [statement.text]:
                sequence = sequences[name]
                if sequence[-1:] != [statement.text]:  # Two files may have the same import.
                    sequence.append(statement.text)

        texts = []
        for name in sorted(sequences):
            texts += sequences[name]
        return texts

    def files_changed_in(self, later: "Reach") -> list[str]:
        """List the files in which a later version of this code does something else."""
        if self._in_comparable_order() == later._in_comparable_order():
            return []
        before = {(statement.path, statement.text) for statement in self.statements}
        after = {(statement.path, statement.text) for statement in later.statements}
        differing = (before ^ after) or after  # If only the order changed, name every file.
        return sorted({path for path, _ in differing})


class Program:
    """One version of a study's code, indexed so that each claim's reach is quick to find."""

    def __init__(self, code: Code) -> None:
        statements: list[Statement] = []
        module_names: set[str] = set()
        for path, source in sorted(code.items()):
            statements += statements_of(path, source)
            tree = parse(source)
            if tree:
                for imported in imported_names(tree):
                    module_names.update(imported.dotted_name.split("."))
        self._imported_files = {path for path in code if module_name(path) in module_names}
        self._names = Names(code, statements)
        self._mutations = Mutations(self._names, statements)
        self._statements: list[Statement] = []
        for statement in statements:
            self._statements += self._without_star(statement)

    def _without_star(self, statement: Statement) -> list[Statement]:
        """Turn `from helpers import *` into one import for each name that the module has."""
        node = statement.node
        if not (isinstance(node, ast.ImportFrom) and "*" in statement.defines):
            return [statement]
        imports = []
        for name in sorted(self._names.starred_names(node.module or "")):
            names = frozenset({name})
            imports.append(
                replace(
                    statement,
                    text=f"{statement.text} {name}",
                    defines=names,
                    borrows=(names - {"*"}) | {"__all__"},
                    fixture_names=names - {"*"},
                )
            )
        return imports

    @memoise
    def _changers_of(self, variable: Variable) -> set[Statement]:
        return self._mutations.changers_of(variable)

    @memoise
    def _changers_of_statement(self, statement: Statement) -> set[Statement]:
        """Find the statements that may change what this one defines, or a library that it uses."""
        variables = {Variable(statement.path)}
        variables |= {Variable(statement.path, name) for name in statement.defines}
        for name in statement.uses | statement.defines:
            origins = self._names.resolve(Variable(statement.path, name))
            variables |= {origin for origin in origins if origin.is_library or origin.is_module}
        changers = set()
        for variable in variables:
            changers |= self._changers_of(variable)
        return changers

    def is_changed_from_outside(self, paths: Collection[str]) -> bool:
        """Tell whether code in any other file may change an object that these files use."""
        for statement in self._statements:
            if statement.path in paths:
                changers = self._changers_of_statement(statement)
                if any(changer.path not in paths for changer in changers):
                    return True
        return False

    def _is_a_fixture(self, statement: Statement) -> bool:
        """Tell whether a statement defines a fixture, or imports one of the project's."""
        for name in statement.defines:
            for origin in self._names.resolve(Variable(statement.path, name)):
                if any(binding.fixture_names for binding in self._names.bindings.get(origin, ())):
                    return True
        return False

    def _tests_of(self, claim: str) -> list[Statement]:
        """Find a claim's test. If no marker spells the claim out, any unmarked test may be it."""
        marked = [statement for statement in self._statements if claim in statement.claims]
        if marked:
            return marked
        return [test for test in self._statements if test.is_test and not test.claims]

    def _is_needed_by(self, user: Statement, candidate: Statement) -> bool:
        """Tell whether running `user` may depend on `candidate`."""
        if user.uses & _READS_ANY_NAME:
            return True
        if candidate.path == user.path:
            if candidate.defines & user.uses or "*" in candidate.defines:
                return True
        elif candidate.path in self._imported_files:
            if candidate.defines & user.borrows or "*" in candidate.defines:
                return True
            if (user.uses | user.borrows) & _READS_ANY_ATTRIBUTE:
                return True
        if "*" in user.requests and self._is_a_fixture(candidate):
            return True
        return bool(candidate.fixture_names & user.requests)

    def _closure(self, starts: Iterable[Statement]) -> Reach:
        """Follow some statements to all that they need, and all that may change what they use."""
        reached = set(starts)
        pending = list(reached)
        changers: set[Statement] = set()
        while pending:
            user = pending.pop()
            changers |= self._changers_of_statement(user)
            for candidate in self._statements:
                if candidate in reached:
                    continue
                if candidate in changers or self._is_needed_by(user, candidate):
                    reached.add(candidate)
                    pending.append(candidate)
        in_order = tuple(statement for statement in self._statements if statement in reached)
        return Reach(in_order, frozenset(changers))

    @memoise
    def reach_of_test(self, claim: str) -> Reach:
        """Find the code that can affect a claim's test while pytest runs it."""
        starts = self._tests_of(claim)
        for statement in self._statements:
            if statement.acts_globally and self._is_run_by_pytest(statement.path):
                starts.append(statement)
        return self._closure(starts)

    def _is_run_by_pytest(self, path: str) -> bool:
        """Tell a test's code from a measurement's or an edit's, which only an extraction runs."""
        if path in self._imported_files or is_collected(path):
            return True
        if path.endswith("__init__.py"):
            return True
        return any(
            statement.path == path and (statement.is_test or statement.claims)
            for statement in self._statements
        )

    def reach_of_function(self, function: str, files: Collection[str]) -> Reach:
        """Find the code that can affect a function, given as "FILE.py:NAME".

        `files` are those that the registration lists beside the function. Each counts in full.
        """
        file, _, name = function.rpartition(":")
        file = posixpath.normpath(file)
        whole_files = set(map(posixpath.normpath, files))
        starts = []
        for statement in self._statements:
            is_function = statement.path == file and name in statement.defines
            is_imported = statement.path == file or statement.path in self._imported_files
            acts_on_import = is_imported and statement.acts_globally
            if is_function or acts_on_import or statement.path in whole_files:
                starts.append(statement)
        return self._closure(starts)
