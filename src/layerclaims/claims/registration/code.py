"""Find the Python files that a study rests on, and tell whether two versions of them differ.

Files are only parsed, and never imported, so that locking a study runs none of its code.
"""

import ast
import functools
import os
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from importlib.util import decode_source
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from layerclaims.errors import LayerclaimsError

Code = dict[str, str]  # each file's source, by its path from the project's root
IMPORTERS = ("import_module", "__import__", "importorskip")  # These import a module by its name.
_SKIPPED_FOLDERS = ("node_modules", "site-packages", "__pycache__")


class ImportedName(NamedTuple):
    """A name that may be a module's. `from ..a import b` has the level 2 and the name "a.b"."""

    level: int
    dotted_name: str


class _ClaimMarker(NamedTuple):
    """The strings that one `pytest.mark.claim("a", "b", study="s")` spells out."""

    claims: list[str]
    studies: list[str]


def parse(source: str | bytes) -> ast.Module | None:
    """Parse Python source, or return None if it has a syntax error."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return None


class _DocstringRemover(ast.NodeTransformer):
    """Drop what has no effect: docstrings, `pass`, and the prefix of a string such as u'a'."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_Pass(self, node: ast.Pass) -> None:
        return None

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Constant(node.value)


def parse_without_docstrings(source: str) -> ast.Module | None:
    """Parse Python source and drop what does nothing, or return None for a syntax error."""
    tree = parse(source)
    if tree is not None:
        _DocstringRemover().visit(tree)
    return tree


def _normalised(source: str | None) -> str | None:
    """Reduce a source to its syntax tree, as text. One that does not parse is left as it is."""
    if source is None:
        return None
    tree = parse_without_docstrings(source)
    return ast.dump(tree) if tree else source


def changed_files(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """List the files that were added, removed, or edited in more than comments and layout.

    Both versions are parsed now. A stored syntax tree would differ between versions of Python.
    """
    paths = []
    for path in sorted({*old, *new}):
        old_source, new_source = old.get(path), new.get(path)
        if old_source != new_source and _normalised(old_source) != _normalised(new_source):
            paths.append(path)
    return paths


def strings_in(node: ast.AST) -> list[str]:
    """List the string literals anywhere inside a node."""
    strings = []
    for child in ast.walk(node):
        if isinstance(child, ast.Constant) and isinstance(child.value, str):
            strings.append(child.value)
    return strings


def last_name(node: ast.AST) -> str:
    """Return "c" for the expression `a.b.c` or `c`, and "" for any other kind of node."""
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def is_claim_marker(node: ast.AST) -> bool:
    """Tell whether an expression is `mark.claim`, whatever comes before that."""
    if not isinstance(node, ast.Attribute):
        return False
    return node.attr == "claim" and last_name(node.value) == "mark"


def module_name(path: str, parents: int = 0) -> str:
    """Return the last part of the name under which a file, or a folder above it, is imported.

    For "a/b/c.py" that is "c", or "b" with `parents=1`. It is "" above the project's root.
    """
    file = PurePosixPath(path)
    if parents > len(file.parents):
        return ""
    if parents:
        return file.parents[parents - 1].name
    return file.parent.name if file.stem == "__init__" else file.stem


def is_collected(path: str) -> bool:
    """Tell whether pytest imports a file of this name by itself, with its default settings."""
    stem = PurePosixPath(path).stem
    return stem == "conftest" or stem.startswith("test_") or stem.endswith("_test")


def imported_names(tree: ast.Module) -> Iterator[ImportedName]:
    """Yield every name that a file may import, by a statement, a call or `pytest_plugins`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield ImportedName(0, alias.name)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield ImportedName(node.level, f"{node.module or ''}.{alias.name}")
        elif isinstance(node, ast.Call) and last_name(node.func) in IMPORTERS and node.args:
            for name in strings_in(node.args[0]):
                yield ImportedName(0, name)
        elif isinstance(node, ast.Assign) and last_name(node.targets[0]) == "pytest_plugins":
            for name in strings_in(node.value):
                yield ImportedName(0, name)


@functools.lru_cache(maxsize=1024)  # Each study of a project looks through every file.
def _claim_markers(source: bytes) -> list[_ClaimMarker]:
    """List every `mark.claim` in a file's source, whether or not it decorates a test."""
    if b"mark" not in source or b"claim" not in source:  # This saves parsing most files.
        return []
    tree = parse(source)
    if tree is None:
        return []
    calls = {node.func: node for node in ast.walk(tree) if isinstance(node, ast.Call)}
    markers = []
    for node in ast.walk(tree):
        if isinstance(node, ast.expr) and is_claim_marker(node):
            markers.append(_read_marker(calls.get(node)))
    return markers


def _read_marker(call: ast.Call | None) -> _ClaimMarker:
    """Read a marker's arguments. `call` is None where `mark.claim` is named but not called."""
    claims: list[str] = []
    studies: list[str] = []
    if call:
        for argument in call.args:
            if isinstance(argument, ast.Constant):
                claims += strings_in(argument)
        for keyword in call.keywords:
            studies += strings_in(keyword)
    return _ClaimMarker(claims, studies)


def name_of_test_module(study: str) -> str:
    """Name the test module that belongs to a study, even if others have claims of the same ids."""
    return f"test_{study.replace('-', '_')}"


def _module_files(folder: Path, parts: Sequence[str]) -> list[Path]:
    """List the files under a folder that importing a dotted name runs, its packages' included."""
    files = []
    for part in parts:
        candidates = [folder / part / "__init__.py", folder / f"{part}.py"]
        files += [path for path in candidates if path.is_file()]
        folder = folder / part
    return files


class ProjectFiles:
    """The Python files of a project, without its environments and any project inside it."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @functools.cached_property
    def files(self) -> list[Path]:
        """Every Python file of the project that is not hidden, in sorted order."""
        paths = []
        for folder, subfolders, file_names in os.walk(self.root):
            is_inner_project = "preregistration" in subfolders and Path(folder) != self.root
            is_environment = "pyvenv.cfg" in file_names or "conda-meta" in subfolders
            if is_inner_project or is_environment:
                subfolders.clear()  # `os.walk` enters only the folders that stay in this list.
                continue
            for name in list(subfolders):
                if name.startswith(".") or name in _SKIPPED_FOLDERS:
                    subfolders.remove(name)
            for name in file_names:
                if name.endswith(".py") and not name.startswith("."):
                    paths.append(Path(folder, name))
        return sorted(path for path in paths if path.is_file())

    def tests(self, study: str, claims: Collection[str]) -> list[Path]:
        """List the files that test a study, given the ids of its claims.

        They are the module named after the study, and any file with a marker that names the study.
        A marker that names no study counts if all its claims are this study's, unless it is in a
        module named after another study.
        """
        registrations = self.root.glob("preregistration/*.toml")
        modules_of_studies = {name_of_test_module(path.stem) for path in registrations}

        def is_for_this_study(marker: _ClaimMarker, path: Path) -> bool:
            if marker.studies:
                return marker.studies == [study]
            return path.stem not in modules_of_studies and set(marker.claims) <= set(claims)

        test_files = []
        for path in self.files:
            markers = _claim_markers(path.read_bytes())
            is_marked = any(is_for_this_study(marker, path) for marker in markers)
            if is_marked or path.stem == name_of_test_module(study):
                test_files.append(path)
        return test_files

    def with_conftests(self, test_files: Sequence[Path]) -> list[Path]:
        """Add to some test files each `conftest.py` and `__init__.py` that lies above them."""
        paths = list(test_files)
        for test_file in test_files:
            for folder in self._folders_above(test_file):
                candidates = [folder / "conftest.py", folder / "__init__.py"]
                paths += [path for path in candidates if path.is_file()]
        return paths

    def code(self, paths: Iterable[Path]) -> Code:
        """Read these files, and every module of the project that they import, even indirectly."""
        sources: Code = {}
        pending = list(paths)
        while pending:
            path = pending.pop()
            relative_path = Path(os.path.relpath(path, self.root)).as_posix()
            if relative_path in sources:
                continue
            try:
                sources[relative_path] = decode_source(path.read_bytes())
            except (OSError, SyntaxError, UnicodeDecodeError) as error:
                raise LayerclaimsError(
                    f"{path}: cannot be read ({error}). The study depends on this file, so check "
                    "its permissions and its encoding."
                ) from error
            tree = parse(sources[relative_path])
            if tree:
                for imported in set(imported_names(tree)):
                    pending += self._files_run_by(imported, path)
        return dict(sorted(sources.items()))

    def _folders_above(self, path: Path) -> list[Path]:
        """List a file's folders, nearest first, up to the root of the repository or the project."""
        top = self.root
        for folder in (self.root, *self.root.parents):
            if (folder / ".git").exists():
                top = folder
                break
        return [folder for folder in path.parents if folder.is_relative_to(top)]

    def _files_run_by(self, imported: ImportedName, importer: Path) -> list[Path]:
        """List the project's files that one import in the file `importer` may run.

        We do not know what `sys.path` will be. So the nearest folder above the importer that has
        the module is taken. If there is none, every folder of the project that could supply it is.
        """
        parts = [part for part in imported.dotted_name.split(".") if part]
        if imported.level > len(importer.parents):
            return []
        if imported.level:  # A relative import also runs the package that it starts from.
            package = importer.parents[imported.level - 1]
            return _module_files(package.parent, [package.name, *parts])
        if not parts or parts[0] == "layerclaims" or parts[0] in sys.stdlib_module_names:
            return []
        for folder in self._folders_above(importer):
            files = _module_files(folder, parts)
            if files:
                return files
        files = []
        for folder in self._folders_holding(parts[0]):
            if not (folder / "__init__.py").exists():  # A package would not be on the path.
                files += _module_files(folder, parts)
        return files

    def _folders_holding(self, module: str) -> set[Path]:
        """Find the project's folders that have a Python file or a subfolder of this name."""
        folders = set()
        for file in self.files:
            for path in (file, *file.parents):
                if path.stem == module and path.parent.is_relative_to(self.root):
                    folders.add(path.parent)
        return folders
