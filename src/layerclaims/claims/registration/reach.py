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
"""

import posixpath
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from layerclaims._memo import memoise
from layerclaims.claims.registration.code import IMPORTERS, Code, imported_names, parse
from layerclaims.claims.registration.statements import Statement, statements_of

# Code that calls one of these can reach any name, or any name of an imported module.
_READS_ANY_NAME = frozenset({"globals", "vars", "eval", "exec"})
_READS_ANY_ATTRIBUTE = frozenset({"getattr", "attrgetter", "methodcaller", "*", *IMPORTERS})


@dataclass(frozen=True)
class Reach:
    """The statements that can affect a claim, in the order of their files."""

    statements: tuple[Statement, ...]

    @property
    def patterns(self) -> set[str]:
        """The strings that this code spells out, with "*" for each piece that it computes."""
        return {pattern for statement in self.statements for pattern in statement.patterns}

    def uses_attribute(self, name: str) -> bool:
        """Tell whether this code reads an attribute of that name, from any object."""
        return any(name in statement.borrows for statement in self.statements)

    def _in_comparable_order(self) -> list[str]:
        """Sort the statements, but keep the order of any that set the same name or act globally."""
        sequences: dict[str, list[str]] = {}
        for statement in self.statements:
            names = [] if statement.claims else list(statement.defines)
            if statement.acts_globally:
                names.append("")
            for name in names or [statement.text]:
                sequence = sequences.setdefault(name, [])
                if sequence[-1:] != [statement.text]:  # Two files may have the same import.
                    sequence.append(statement.text)
        return [text for name in sorted(sequences) for text in sequences[name]]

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
        self._statements: list[Statement] = []
        module_names: set[str] = set()
        for path, source in sorted(code.items()):
            self._statements += statements_of(path, source)
            tree = parse(source)
            for _, dotted_name in imported_names(tree) if tree else ():
                module_names.update(dotted_name.split("."))
        self._imported_files = {path for path in code if _module_name(path) in module_names}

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
        if "getfixturevalue" in user.borrows:
            return bool(candidate.fixture_names)
        return bool(candidate.fixture_names & user.requests)

    def _closure(self, starts: Iterable[Statement]) -> Reach:
        reached = set(starts)
        pending = list(reached)
        while pending:
            user = pending.pop()
            for candidate in self._statements:
                if candidate not in reached and self._is_needed_by(user, candidate):
                    reached.add(candidate)
                    pending.append(candidate)
        return Reach(tuple(statement for statement in self._statements if statement in reached))

    @memoise
    def reach_of_test(self, claim: str) -> Reach:
        """Find the code that can affect a claim's test while pytest runs it."""
        global_statements = [
            statement
            for statement in self._statements
            if statement.acts_globally and self._is_run_by_pytest(statement.path)
        ]
        return self._closure([*self._tests_of(claim), *global_statements])

    def _is_run_by_pytest(self, path: str) -> bool:
        """Tell a test's code from a measurement's or an edit's, which only an extraction runs."""
        if path in self._imported_files or _module_name(path) == "conftest":
            return True
        if path.endswith("__init__.py"):
            return True
        return any(
            statement.path == path and (statement.is_test or statement.claims)
            for statement in self._statements
        )

    def reach_of_function(self, function: str, files: Collection[str]) -> Reach:
        """Find the code that can affect a function, given as "FILE.py:NAME" with its files."""
        file, _, name = function.rpartition(":")
        file = posixpath.normpath(file)
        whole_files = set(map(posixpath.normpath, files))
        starts = []
        for statement in self._statements:
            is_function = statement.path == file and name in statement.defines
            is_imported = statement.path == file or statement.path in self._imported_files
            if (
                is_function
                or statement.path in whole_files
                or (is_imported and statement.acts_globally)
            ):
                starts.append(statement)
        return self._closure(starts)


def _module_name(path: str) -> str:
    """Return the last part of the name under which a file would be imported."""
    file = PurePosixPath(path)
    return file.parent.name if file.stem == "__init__" else file.stem
