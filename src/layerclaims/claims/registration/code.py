"""A project's own Python: which files an analysis rests on, and whether two versions differ."""

import ast
import functools
import os
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from importlib.util import decode_source
from pathlib import Path, PurePosixPath

from layerclaims.errors import LayerclaimsError

Code = dict[str, str]  # each file's source, by its path from the project's root
IMPORTERS = ("import_module", "__import__", "importorskip")
_NOT_OURS = ("node_modules", "site-packages", "__pycache__")


def parse(source: str | bytes) -> ast.Module | None:
    """Parse Python source, or return None if it has a syntax error."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return None


class _Plain(ast.NodeTransformer):
    """Drops what does nothing: docstrings, the `pass` that stands for one, and a string's u."""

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
        _Plain().visit(tree)
    return tree


def _meaning(source: str | None) -> str | None:
    tree = None if source is None else parse_without_docstrings(source)
    return ast.dump(tree) if tree else source


def changed(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """The files that differ in more than comments, docstrings and layout, to this interpreter."""
    edited = (path for path in sorted({*old, *new}) if old.get(path) != new.get(path))
    return [path for path in edited if _meaning(old.get(path)) != _meaning(new.get(path))]


def strings_in(node: ast.AST) -> list[str]:
    """List the string literals anywhere inside a node."""
    constants = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
    return [each for each in constants if isinstance(each, str)]


def last_name(node: ast.AST) -> str:
    """Return "c" for the expression `a.b.c` or `c`, and "" for any other kind of node."""
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def module_name(path: str, parents: int = 0) -> str:
    """Return the last part of the name under which a file, or a folder above it, is imported."""
    file = PurePosixPath(path)
    if parents:
        return "".join(folder.name for folder in file.parents[parents - 1 : parents])
    return file.parent.name if file.stem == "__init__" else file.stem


def is_collected(path: str) -> bool:
    """Tell whether pytest imports a file of this name by itself, with its default settings."""
    stem = PurePosixPath(path).stem
    return stem == "conftest" or stem.startswith("test_") or stem.endswith("_test")


def imported_names(tree: ast.Module) -> Iterator[tuple[int, str]]:
    """Each name that may be a module, after its number of leading dots."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.level, f"{node.module or ''}.{alias.name}") for alias in node.names)
        elif isinstance(node, ast.Call) and last_name(node.func) in IMPORTERS and node.args:
            yield from ((0, name) for name in strings_in(node.args[0]))
        elif isinstance(node, ast.Assign) and last_name(node.targets[0]) == "pytest_plugins":
            yield from ((0, name) for name in strings_in(node.value))


@functools.lru_cache(maxsize=1024)  # as each study of a project looks through every file
def _markers_in(source: bytes) -> list[tuple[list[str], list[str]]]:
    tree = parse(source) if b"mark" in source and b"claim" in source else None
    return list(_markers(tree)) if tree else []


def _markers(tree: ast.Module) -> Iterator[tuple[list[str], list[str]]]:
    """The claims and the study that each `mark.claim` spells out."""
    calls = {node.func: node for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and (last_name(node.value), node.attr) == (
            "mark",
            "claim",
        ):
            call = calls.get(node, ast.Call(node, [], []))
            ids = [
                name
                for each in call.args
                if isinstance(each, ast.Constant)
                for name in strings_in(each)
            ]
            yield ids, [name for each in call.keywords for name in strings_in(each)]


def namesake(study: str) -> str:
    """The name of the module whose claims are this study's, whatever other studies register."""
    return f"test_{study.replace('-', '_')}"


class Tree:
    """The Python files of a project, without its environments and any project inside it."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @functools.cached_property
    def files(self) -> list[Path]:
        found: list[Path] = []
        for folder, inside, names in os.walk(self.root):
            is_project = "preregistration" in inside and Path(folder) != self.root
            if is_project or "pyvenv.cfg" in names or "conda-meta" in inside:
                inside.clear()
                continue
            inside[:] = [name for name in inside if name[0] != "." and name not in _NOT_OURS]
            found += (Path(folder, n) for n in names if n.endswith(".py") and n[0] != ".")
        return sorted(path for path in found if path.is_file())

    def tests(self, study: str, claims: Collection[str]) -> list[Path]:
        """The files that mark a test with one of a study's claims."""
        others = {namesake(path.stem) for path in self.root.glob("preregistration/*.toml")}

        def is_ours(path: Path, ids: list[str], named: list[str]) -> bool:
            if named:
                return named == [study]
            return path.stem not in others and set(ids) <= set(claims)

        def has_ours(path: Path) -> bool:
            return any(is_ours(path, *each) for each in _markers_in(path.read_bytes()))

        return [path for path in self.files if path.stem == namesake(study) or has_ours(path)]

    def _above(self, path: Path) -> Iterator[Path]:
        """A file's folders up to the project's root, and on to that of any repository."""
        tops = (each for each in (self.root, *self.root.parents) if (each / ".git").exists())
        top = next(tops, self.root)
        return (folder for folder in path.parents if folder.is_relative_to(top))

    def with_conftests(self, tests: Iterable[Path]) -> list[Path]:
        """Those files, and those that pytest runs for lying above them."""
        names = "conftest.py", "__init__.py"
        around = (folder / name for path in tests for folder in self._above(path) for name in names)
        return [*tests, *filter(Path.is_file, around)]

    def _modules(self, importer: Path, dots: int, name: str) -> Iterator[Path]:
        """The files that an import may run. Any folder may be on the path; the nearest wins."""
        parts = [part for part in name.split(".") if part]

        def files(base: Path) -> list[Path]:
            stems = [base.joinpath(*parts[:end]) for end in range(not dots, len(parts) + 1)]
            both = (p for s in stems for p in (s / "__init__.py", s.with_name(f"{s.name}.py")))
            return [*filter(Path.is_file, both)]

        if dots:
            yield from (p for base in importer.parents[dots - 1 : dots] for p in files(base))
        elif parts and parts[0] not in (*sys.stdlib_module_names, "layerclaims"):
            if nearest := next(filter(None, map(files, self._above(importer))), None):
                yield from nearest
                return
            named = (p for path in self.files for p in (path, *path.parents) if p.stem == parts[0])
            bases = {p.parent for p in named if p.parent.is_relative_to(self.root)}
            yield from (p for b in bases if not (b / "__init__.py").exists() for p in files(b))

    def code(self, paths: Iterable[Path]) -> Code:
        """Of these files, and of the project's modules that they import, however indirectly."""
        found, pending = Code(), list(paths)
        while pending:
            path = pending.pop()
            if (name := Path(os.path.relpath(path, self.root)).as_posix()) in found:
                continue
            try:
                found[name] = decode_source(path.read_bytes())
            except (OSError, SyntaxError, UnicodeDecodeError) as error:
                raise LayerclaimsError(f"{path}: cannot be read ({error}). Mend it.") from error
            if tree := parse(found[name]):
                pending += (
                    p for each in set(imported_names(tree)) for p in self._modules(path, *each)
                )
        return dict(sorted(found.items()))
