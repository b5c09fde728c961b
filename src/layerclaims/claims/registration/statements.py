"""Split a project's Python files into top-level statements, each with what it defines and uses.

`reach.py` follows these links from a claim's test, to find the code that can affect the claim.
Nothing here runs the code. Where the source leaves a doubt, a statement is taken to use more.
"""

import ast
import copy
import dis
import fnmatch
import functools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

from layerclaims.claims.registration.code import (
    is_claim_marker,
    last_name,
    parse_without_docstrings,
    strings_in,
)

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# pytest looks these names up by itself, so no test needs to mention them.
_READ_BY_PYTEST = ("pytest_*", "pytestmark", "setup_module", "setup_function", "setUpModule")
# A decorator from one of these packages does not store its function where other code finds it.
_PLAIN_DECORATORS = frozenset({"pytest", "layerclaims", *sys.stdlib_module_names})
# Calling one of these methods changes a list, a dictionary, a set or an array in place.
MUTATING_METHODS = frozenset(
    {"add", "append", "clear", "discard", "extend", "fill", "insert", "pop", "popitem"}
    | {"remove", "reverse", "seed", "setdefault", "sort", "update"}
    | {"appendleft", "popleft", "rotate", "move_to_end", "put", "resize", "cache_clear"}
    | {"difference_update", "intersection_update", "symmetric_difference_update"}
)
# Settings of these libraries change how a figure looks, and never a statistic.
PLOTTING_LIBRARIES = ("matplotlib", "seaborn")
_GUARDS_THAT_NEVER_RUN = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")


@dataclass(frozen=True)
class Statement:
    """One top-level statement of a file. An import of several names is one statement for each.

    Attributes
    ----------
    path : The file, from the project's root.
    text : The statement without comments, docstrings, layout or claim markers, for comparing.
    node : Its syntax tree.
    defines : The global names of its file that it binds.
    uses : The global names of its file that it reads.
    borrows : The names that it may take from other modules, as attributes or by importing them.
    requests : The pytest fixtures that it may ask for, with "*" for one whose name it computes.
    fixture_names : The names under which it is a pytest fixture.
    patterns : The strings that it spells out, with "*" for each piece that it computes.
    claims : The claims that its markers name, if it is a test or a class of tests.
    is_test : Whether pytest would collect it.
    acts_globally : Whether it can affect a test that never mentions it, as a hook can.
    """

    path: str
    text: str
    node: ast.stmt = field(default_factory=ast.Pass, compare=False, repr=False)
    defines: frozenset[str] = frozenset()
    uses: frozenset[str] = frozenset()
    borrows: frozenset[str] = frozenset()
    requests: frozenset[str] = frozenset()
    fixture_names: frozenset[str] = frozenset()
    patterns: frozenset[str] = frozenset()
    claims: frozenset[str] = frozenset()
    is_test: bool = False
    acts_globally: bool = False

    @property
    def holds_code(self) -> bool:
        """Whether it defines a function or a class, which other statements may run later."""
        return any(isinstance(node, (*_DEFINITIONS, ast.Lambda)) for node in ast.walk(self.node))


def _literal_claims(decorator: ast.expr) -> list[str] | None:
    """Return the claims of a `mark.claim("a", "b")`.

    Return None for any other decorator, and for a marker that computes one of its claims.
    """
    if not (isinstance(decorator, ast.Call) and is_claim_marker(decorator.func)):
        return None
    claims = []
    for argument in decorator.args:
        if not isinstance(argument, ast.Constant):
            return None
        claims += strings_in(argument)
    return claims


def _remove_markers(node: ast.stmt) -> set[str]:
    """Take a definition's claim markers off, and return the claims that they named."""
    claims: set[str] = set()
    if isinstance(node, _DEFINITIONS):
        for decorator in list(node.decorator_list):
            marked_claims = _literal_claims(decorator)
            if marked_claims is not None:
                claims.update(marked_claims)
                node.decorator_list.remove(decorator)
    return claims


def _split(node: ast.stmt) -> Iterator[tuple[ast.stmt, set[str]]]:
    """Yield the independent pieces of a statement, each with the claims that it tests.

    An import gives one piece for each name. A class of tests gives one copy of itself for each
    marked method, without the other marked methods.
    """
    if isinstance(node, ast.Import | ast.ImportFrom):
        for alias in node.names:
            single_import = copy.copy(node)
            single_import.names = [alias]
            yield single_import, set()
        return
    claims = _remove_markers(node)
    if not isinstance(node, ast.ClassDef):
        yield node, claims
        return
    claims_by_member = {member: _remove_markers(member) for member in node.body}
    shared_members = [member for member in node.body if not claims_by_member[member]]
    for member, member_claims in claims_by_member.items():
        if member_claims:
            class_with_one_test = copy.copy(node)
            class_with_one_test.body = [*shared_members, member]
            yield class_with_one_test, claims | member_claims
    node.body = shared_members
    yield node, claims


def defined_name(node: ast.AST) -> str:
    """Return the name of a function or a class, and "" for any other node."""
    return node.name if isinstance(node, _DEFINITIONS) else ""


def root_name(node: ast.AST) -> str:
    """Return "a" for an expression such as `a.b[0].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _run_at_import(node: ast.AST) -> Iterator[ast.AST]:
    """Walk the nodes of a statement that are in the module's own scope."""
    yield node
    if not isinstance(node, (*_DEFINITIONS, *COMPREHENSIONS, ast.Lambda)):
        for child in ast.iter_child_nodes(node):
            yield from _run_at_import(child)


def _bound_names(statement: ast.stmt) -> set[str]:
    """Find the global names that a statement binds, directly or through `global`."""
    names = set()
    for node in _run_at_import(statement):
        if isinstance(node, (*_DEFINITIONS, ast.MatchAs, ast.MatchStar)):
            if node.name:  # The pattern `_` has none.
                names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
    for node in ast.walk(statement):
        if isinstance(node, ast.Global):
            names.update(node.names)
    return names


def _global_names_read(statement: ast.stmt) -> set[str]:
    """Find the global names that a statement reads, leaving out its functions' local variables.

    The compiler already knows Python's rules of scope, so we compile the statement and look at the
    instructions that load a global.
    """
    module = ast.Module([copy.deepcopy(statement)], type_ignores=[])
    for node in ast.walk(module):
        if getattr(node, "body", None) == []:  # It held only a docstring, or `pass`.
            node.body = [ast.Pass()]  # type: ignore[attr-defined]
    try:
        pending = [compile(ast.unparse(module), "<statement>", "exec", dont_inherit=True)]
    except SyntaxError:
        return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
    names = set()
    while pending:
        code = pending.pop()
        pending += [constant for constant in code.co_consts if isinstance(constant, type(code))]
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                names.add(instruction.argval)
    return names


def _assigned_into(statement: ast.stmt) -> set[str]:
    """Find the names whose items or attributes a statement assigns, as in `name.x = 1`."""
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            names.add(root_name(node))
        elif isinstance(node, ast.Call) and last_name(node.func) == "setattr" and node.args:
            if isinstance(node.func, ast.Name):  # pytest undoes `monkeypatch.setattr`.
                names.add(root_name(node.args[0]))
    return names


def _mutated_by_method(statement: ast.stmt) -> set[str]:
    """Find the names that a statement changes with a call such as `name.append(1)`."""
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            if last_name(node.value.func) in MUTATING_METHODS:
                names.add(root_name(node.value))
    return names


def _may_be_registered(statement: ast.stmt, imports: dict[str, str]) -> bool:
    """Tell whether a decorator such as `@metrics.add` may hand a definition to other code."""
    if not isinstance(statement, _DEFINITIONS) or statement.name.lower().startswith("test"):
        return False
    packages = {imports.get(root_name(decorator)) for decorator in statement.decorator_list}
    return not packages <= _PLAIN_DECORATORS


def _called_at_import(statement: ast.stmt) -> set[str]:
    """Find the names that are called only for their side effects when the file is imported."""
    names = set()
    for node in _run_at_import(statement):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            names.add(root_name(node.value))
    return names - {"print"}


def decorator_name(decorator: ast.expr) -> str:
    """Return "fixture" for both `@pytest.fixture` and `@pytest.fixture(scope="module")`."""
    return last_name(decorator.func if isinstance(decorator, ast.Call) else decorator)


def _fixture_decorator(statement: ast.stmt) -> ast.expr | None:
    if isinstance(statement, _DEFINITIONS):
        for decorator in statement.decorator_list:
            if decorator_name(decorator) == "fixture":
                return decorator
    return None


def _is_applied_by_pytest(statement: ast.stmt) -> bool:
    """Tell whether a statement is a hook, a setting of pytest's, or an `autouse` fixture."""
    keywords = getattr(_fixture_decorator(statement), "keywords", ())
    if any(keyword.arg == "autouse" for keyword in keywords):
        return True
    names = _bound_names(statement)
    return any(fnmatch.filter(names, pattern) for pattern in _READ_BY_PYTEST)


def _as_pattern(node: ast.AST) -> str:
    """Write an expression that builds a string with "*" for each piece that is not a literal."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return re.sub(r"\{[^{}]*\}|%[sd]", "*", node.value)
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_as_pattern, node.values))
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return _as_pattern(node.left) + _as_pattern(node.right)
    return "*"


def _patterns(statement: ast.stmt) -> set[str]:
    """Collect the strings that a statement can build from a literal."""
    return {pattern for pattern in map(_as_pattern, ast.walk(statement)) if pattern.strip("*")}


def _imports_by_name(tree: ast.Module) -> dict[str, str]:
    """Map each name that a file imports to the top-level package that it comes from."""
    packages = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                module = getattr(node, "module", None) or alias.name
                packages[alias.asname or alias.name.partition(".")[0]] = module.partition(".")[0]
    return packages


def patched_packages(tree: ast.Module) -> set[str]:
    """Find the packages into which a file assigns, as `texts.probe = ...` does into ours."""
    imports = _imports_by_name(tree)
    names = set()
    for statement in tree.body:
        names |= _assigned_into(statement)
    return {imports[name] for name in names & imports.keys()} - set(PLOTTING_LIBRARIES)


def _names_looked_up(statement: ast.stmt, function: str, position: int) -> set[str]:
    """Find the names that a statement gives to a function such as `getattr`, at this position.

    A name that is not written out is given as "*".
    """
    calls = {node.func: node for node in ast.walk(statement) if isinstance(node, ast.Call)}
    names = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name | ast.Attribute) and last_name(node) == function:
            arguments = calls[node].args[position:] if node in calls else []
            if arguments and isinstance(arguments[0], ast.Constant):
                names.add(str(arguments[0].value))
            else:
                names.add("*")
    return names


def _acts_globally(statement: ast.stmt, uses: set[str], imports: dict[str, str]) -> bool:
    """Tell whether a statement can affect a test that never mentions it."""
    if _is_applied_by_pytest(statement) or _may_be_registered(statement, imports):
        return True
    assigned_into = _assigned_into(statement) & uses
    changed_in_place = assigned_into | (_mutated_by_method(statement) & uses)
    # A change to one of the file's own variables is traced by `mutations.py` to those who use it.
    variables_of_file = changed_in_place - imports.keys()
    plotting = {name for name, package in imports.items() if package in PLOTTING_LIBRARIES}
    affected_names = assigned_into | _called_at_import(statement)
    return bool(affected_names - variables_of_file - plotting)


def _borrowed_names(statement: ast.stmt) -> set[str]:
    """Find the names that a statement may take from other modules."""
    names = _names_looked_up(statement, "getattr", 1)
    for node in ast.walk(statement):
        if isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.alias) and node.name != "*":
            names.add(node.name)
    return names


def _fixture_names(statement: ast.stmt) -> set[str]:
    """Find the names under which a statement may provide a pytest fixture."""
    if isinstance(statement, ast.ImportFrom):  # Importing a fixture is one way to share it.
        return _bound_names(statement)
    decorator = _fixture_decorator(statement)
    if decorator is None:
        return set()
    return {defined_name(statement), *strings_in(decorator)}  # The decorator may rename it.


def _describe(path: str, node: ast.stmt, claims: set[str], imports: dict[str, str]) -> Statement:
    """Work out what one statement defines and uses. `imports` is from `_imports_by_name`."""
    defines = _bound_names(node)
    uses = _global_names_read(node)
    borrows = _borrowed_names(node)
    fixture_names = _fixture_names(node)
    patterns = _patterns(node)
    acts_globally = _acts_globally(node, uses, imports)
    is_test = defined_name(node).lower().startswith("test")

    requests = _names_looked_up(node, "getfixturevalue", 0)
    if "usefixtures" in borrows:
        requests.update(strings_in(node))
    if is_test or claims or _fixture_decorator(node) or isinstance(node, ast.ClassDef):
        requests.update(child.arg for child in ast.walk(node) if isinstance(child, ast.arg))

    if claims and isinstance(node, _DEFINITIONS):  # The name of a claim's test decides nothing.
        node = copy.copy(node)
        node.name = "test"
    return Statement(
        path=path,
        text=ast.dump(node),
        node=node,
        defines=frozenset(defines),
        uses=frozenset(uses),
        borrows=frozenset(borrows),
        requests=frozenset(requests),
        fixture_names=frozenset(fixture_names),
        patterns=frozenset(patterns),
        claims=frozenset(claims),
        is_test=is_test,
        acts_globally=acts_globally,
    )


@functools.lru_cache(maxsize=256)
def statements_of(path: str, source: str) -> tuple[Statement, ...]:
    """Split a file into statements. One that does not parse is taken to affect everything."""
    tree = parse_without_docstrings(source)
    if tree is None:
        return (Statement(path, source, acts_globally=True),)
    imports = _imports_by_name(tree)
    statements = []
    for node in tree.body:
        running_nodes = [node]
        if isinstance(node, ast.If) and ast.unparse(node.test) in _GUARDS_THAT_NEVER_RUN:
            running_nodes = node.orelse
        for running_node in running_nodes:
            for piece, claims in _split(running_node):
                statements.append(_describe(path, piece, claims, imports))
    return tuple(statements)
