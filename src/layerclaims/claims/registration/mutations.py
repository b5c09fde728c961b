"""Find the statements that may change an object which other code shares.

A test depends on the statements that it mentions, and also on any that alter what those made:

    TABLE = {"block": 1}
    def with_block(table, block): table["block"] = block
    FIGURE = with_block(TABLE, 5)

We note each *flow*, by which an object gets from one variable into another, and each *write*, which
changes an object in place. Here `TABLE` flows into `table`, which is written to. So the third
statement changes `TABLE`. Nothing is run, and every branch is assumed to be taken.
"""

import ast
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from layerclaims.claims.registration.code import IMPORTERS, last_name, strings_in
from layerclaims.claims.registration.names import Names, Variable
from layerclaims.claims.registration.statements import (
    COMPREHENSIONS,
    MUTATING_METHODS,
    PLOTTING_LIBRARIES,
    Statement,
    decorator_name,
    defined_name,
    root_name,
)

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_RESULT = "<result>"  # the local variable into which a function's return values flow
# Drawing from a random generator changes what it gives next.
_DRAWS = frozenset(
    name for name in (*dir(np.random.Generator), *dir(random.Random)) if name[0] != "_"
)
# These functions change their first argument.
_MUTATING_FUNCTIONS = frozenset(
    {"setattr", "delattr", "setitem", "delitem", "iadd", "ior", "next", "reload", "shuffle"}
    | {"copyto", "put", "putmask", "place", "fill_diagonal", "heappush", "heappop", "insort"}
)
# These functions and methods may return their argument, a part of it or a view, and not a copy.
_RETURNS_A_PART = frozenset(
    {"get", "getattr", "vars", "next", "min", "max", "pop", "setdefault", "__getitem__"}
    | {"asarray", "as_tensor", "from_numpy", "numpy", "to_numpy", "detach"}
    | {"ravel", "reshape", "squeeze", "transpose", "view"}
)
# A function may change what it is given under one of these keywords.
_WRITTEN_KEYWORDS = ("out", "rng", "random_state", "generator")
_CACHING_DECORATORS = frozenset({"memoise", "cache", "lru_cache"})


class _Relation(Enum):
    """How a value is related to the object in some variable."""

    SAME = auto()  # `table`
    PART = auto()  # `table["heads"]`
    HOLDER = auto()  # `[table]` or `dict(table)`, which is new but has the object's parts in it


class _Value(NamedTuple):
    """One thing that an expression may evaluate to, given by its relation to a variable."""

    variable: Variable
    relation: _Relation = _Relation.SAME


class _Position(NamedTuple):
    """Where a shared object has got to: into a variable, or only into a container there."""

    variable: Variable
    is_contained: bool = False


class _Flow(NamedTuple):
    """One step by which an object gets to another position."""

    target: _Position
    call: Statement | None  # the statement that passes the object, if it flows as an argument


class _Use(NamedTuple):
    """A statement that mentions a global, and whether it only calls that global."""

    statement: Statement
    only_calls: bool


class _Arguments(NamedTuple):
    """The values that a call passes. Those whose parameter is not known are named None."""

    positional: Sequence[set[_Value]]
    named: Mapping[str | None, set[_Value]]

    @property
    def values(self) -> set[_Value]:
        return _union([*self.positional, *self.named.values()])

    def after(self, first: set[_Value]) -> "_Arguments":
        """Put a further argument first, as calling a method does with `self`."""
        return _Arguments([first, *self.positional], self.named)


def _union(groups: Iterable[set[_Value]]) -> set[_Value]:
    return set().union(*groups)


def _related(values: Iterable[_Value], relation: _Relation) -> set[_Value]:
    """Describe a part, or a holder, of each of some values."""
    return {_Value(value.variable, relation) for value in values}


def _is_immutable(expression: ast.expr | None) -> bool:
    """Tell whether an expression is a literal that nothing can change in place."""
    if isinstance(expression, ast.Tuple):
        return all(map(_is_immutable, expression.elts))
    if isinstance(expression, ast.UnaryOp):
        return _is_immutable(expression.operand)
    if isinstance(expression, ast.Call):
        return last_name(expression.func) in ("range", "frozenset", "int", "float", "str", "len")
    return isinstance(expression, ast.Constant | ast.JoinedStr)


def _parameters(function: _Function) -> list[str]:
    arguments = function.args
    listed = [*arguments.posonlyargs, *arguments.args, arguments.vararg]
    listed += [*arguments.kwonlyargs, arguments.kwarg]
    return [parameter.arg for parameter in listed if parameter]


def _defaults(function: _Function) -> dict[str, ast.expr]:
    """Map each parameter that has a default to the default's expression."""
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    with_default = positional[len(positional) - len(arguments.defaults) :]
    defaults = {}
    for parameter, default in zip(
        [*with_default, *arguments.kwonlyargs],
        [*arguments.defaults, *arguments.kw_defaults],
        strict=True,
    ):
        if default:
            defaults[parameter.arg] = default
    return defaults


def _shares_result(decorator: ast.expr) -> bool:
    """Tell whether a decorator makes all calls share a result, as a cache or a scope does."""
    if decorator_name(decorator) in _CACHING_DECORATORS:
        return True
    if not isinstance(decorator, ast.Call):
        return False
    return any(keyword.arg == "scope" for keyword in decorator.keywords)


def _returned_by(function_name: str, values: set[_Value]) -> set[_Value]:
    """Describe what a library's function or method returns, given its arguments or its owner."""
    if function_name in _RETURNS_A_PART:
        return _related(values, _Relation.PART)
    return _related(values, _Relation.HOLDER)


def _local_names(scope: ast.AST) -> set[str]:
    """Find the names that a function or a comprehension binds for itself."""
    names = set(_parameters(scope)) if isinstance(scope, _Function) else set()
    outer_names = set()
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Global | ast.Nonlocal):
            outer_names.update(node.names)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.MatchAs | ast.MatchStar):
            if node.name:  # The pattern `_` has none.
                names.add(node.name)
        elif not isinstance(node, (ast.Lambda, *COMPREHENSIONS)):
            pending += ast.iter_child_nodes(node)
    return names - outer_names


class Mutations:
    """The flows and the writes of some statements, and what follows from them.

    Attributes
    ----------
    flows : The steps that an object can take from each position.
    writes : The statements that change the object at each position in place.
    rebindings : The statements that give each global a new value from inside a function.
    users : The statements that mention each global.
    methods : The methods of all the project's classes, by name, each with its file.
    fixtures : The functions that define each pytest fixture.
    """

    def __init__(self, names: Names, statements: Sequence[Statement]) -> None:
        self.names = names
        self.flows: dict[_Position, set[_Flow]] = defaultdict(set)
        self.writes: dict[_Position, set[Statement]] = defaultdict(set)
        self.rebindings: dict[Variable, set[Statement]] = defaultdict(set)
        self.users: dict[Variable, set[_Use]] = defaultdict(set)
        self.methods: dict[str, list[tuple[str, ast.FunctionDef]]] = defaultdict(list)
        self.fixtures: dict[str, list[Statement]] = defaultdict(list)
        for statement in statements:
            self._note_fixtures_and_methods(statement)
        for statement in statements:
            _StatementReader(self, statement).read(statement.node)

    def _note_fixtures_and_methods(self, statement: Statement) -> None:
        if isinstance(statement.node, _Function):
            for name in statement.fixture_names:
                self.fixtures[name].append(statement)
        for node in ast.walk(statement.node):
            if isinstance(node, ast.ClassDef):
                for member in node.body:
                    if isinstance(member, ast.FunctionDef):
                        self.methods[member.name].append((statement.path, member))

    def _positions_from(self, start: _Position, *, into_calls: bool) -> set[_Position]:
        """Follow the flows from a position, and those of arguments only if `into_calls`."""
        reached = {start}
        pending = [start]
        while pending:
            for flow in self.flows.get(pending.pop(), ()):
                if flow.target not in reached and (into_calls or not flow.call):
                    reached.add(flow.target)
                    pending.append(flow.target)
        return reached

    def _is_constant(self, variable: Variable) -> bool:
        """Tell whether a global is only ever given values that cannot be changed in place."""
        nodes = [statement.node for statement in self.names.bindings.get(variable, ())]
        return bool(nodes) and all(
            isinstance(node, ast.Assign | ast.AnnAssign) and _is_immutable(node.value)
            for node in nodes
        )

    def _with_callers(self, changers: set[Statement]) -> set[Statement]:
        """Add the statements that may run one of these, however indirectly."""
        callers = set(changers)
        pending = {statement for statement in changers if statement.holds_code}
        followed = set()
        while pending:
            callee = pending.pop()
            followed.add(callee)
            for name in callee.defines:
                if defined_name(callee.node) not in ("", name):
                    continue  # The function sets this name through `global`.
                for user, only_calls in self.users.get(Variable(callee.path, name), ()):
                    callers.add(user)
                    # After `result = function()`, using `result` does not run the function again.
                    holds_only_the_result = only_calls and not isinstance(callee.node, ast.ClassDef)
                    if user not in followed and (user.holds_code or not holds_only_the_result):
                        pending.add(user)
        return callers

    def changers_of(self, variable: Variable) -> set[Statement]:
        """Find the statements that may change a global, a module or a library after it is made."""
        changers = set(self.rebindings.get(variable, ()))
        if not self._is_constant(variable):
            for position in self._positions_from(_Position(variable), into_calls=False):
                changers |= self.writes.get(position, set())
                # A function that writes to its parameter may have many callers. Only the call that
                # passes this object counts as changing it.
                for flow in self.flows.get(position, ()):
                    if flow.call and self._leads_to_a_write(flow.target):
                        changers.add(flow.call)
        return self._with_callers(changers)

    def _leads_to_a_write(self, position: _Position) -> bool:
        """Tell whether an object at this position may be changed, here or wherever it flows."""
        return not self._positions_from(position, into_calls=True).isdisjoint(self.writes)


class _StatementReader:
    """Add the flows and the writes of one statement to a `Mutations`."""

    def __init__(self, mutations: Mutations, statement: Statement) -> None:
        self._mutations = mutations
        self._names = mutations.names
        self._statement = statement
        self._path = statement.path
        # The functions and comprehensions that we are inside, innermost last, with their locals.
        self._scopes: list[tuple[ast.AST, set[str]]] = []

    def _flow(self, values: Iterable[_Value], target: Variable, *, is_call: bool = False) -> None:
        """Note that these values get into a variable, by assignment or as an argument."""
        call = self._statement if is_call else None
        for variable, relation in values:
            # A shared object may be the variable's value or lie inside it, so each case has a flow.
            for was_contained in (False, True):
                is_contained = relation is _Relation.HOLDER
                if relation is _Relation.SAME:
                    is_contained = was_contained
                flow = _Flow(_Position(target, is_contained), call)
                self._mutations.flows[_Position(variable, was_contained)].add(flow)

    def _write(self, values: Iterable[_Value], stored: Iterable[_Value] = ()) -> None:
        """Note that these values are changed in place, and that they then hold `stored`."""
        for variable, relation in values:
            if variable.is_library and variable.name in PLOTTING_LIBRARIES:
                continue
            if relation is not _Relation.HOLDER:
                self._mutations.writes[_Position(variable)].add(self._statement)
                if not variable.is_library:
                    self._flow(_related(stored, _Relation.HOLDER), variable)
            if relation is _Relation.PART:
                self._mutations.writes[_Position(variable, is_contained=True)].add(self._statement)

    def _local(self, name: str) -> Variable | None:
        """Return the local variable that a name means here, or None if the name is global."""
        for scope, local_names in reversed(self._scopes):
            if name in local_names:
                return Variable(self._path, name, scope)
        return None

    def _globals(self, expression: ast.expr, *, is_called: bool = False) -> set[Variable]:
        """Resolve an expression that is a global's name, and note that this statement uses it."""
        if self._local(root_name(expression)):
            return set()
        variables = self._names.resolve_dotted(self._path, expression)
        for variable in variables:
            self._mutations.users[variable].add(_Use(self._statement, only_calls=is_called))
        return variables

    def _assign(self, target: ast.expr, values: set[_Value]) -> None:
        """Note an assignment. One to an item or an attribute is a write to its owner."""
        if isinstance(target, ast.Name):
            variable = self._local(target.id) or Variable(self._path, target.id)
            self._flow(values, variable)
            if variable.scope is None and self._scopes:
                self._mutations.rebindings[variable].add(self._statement)
        elif isinstance(target, ast.Attribute | ast.Subscript):
            self._write(self.read(target.value), stored=values)
        else:  # Several targets, among which the value is unpacked.
            for element in ast.iter_child_nodes(target):
                if isinstance(element, ast.expr):
                    self._assign(element, _related(values, _Relation.PART))

    def _read_all(self, nodes: Iterable[ast.AST]) -> set[_Value]:
        values = set()
        for node in nodes:
            values |= self.read(node)
        return values

    def read(self, node: ast.AST) -> set[_Value]:
        """Note what a node does, and return what its value may share with any variable."""
        if isinstance(node, _Function):
            self._read_function(node)
        elif isinstance(node, ast.expr):
            return self._read_expression(node)
        elif isinstance(node, ast.Assign):
            values = self.read(node.value)
            for target in node.targets:
                self._assign(target, values)
        elif isinstance(node, ast.AnnAssign):
            values = self.read(node.value) if node.value else set()
            self._assign(node.target, values)
        elif isinstance(node, ast.AugAssign):
            values = _related(self.read(node.value), _Relation.HOLDER)
            if isinstance(node.target, ast.Name):
                self._write(self.read(node.target))
            self._assign(node.target, values)
        elif isinstance(node, ast.Delete):
            for target in node.targets:
                self._assign(target, set())
        elif isinstance(node, ast.For | ast.comprehension):
            self._assign(node.target, _related(self.read(node.iter), _Relation.PART))
            self._read_all(node.body + node.orelse if isinstance(node, ast.For) else node.ifs)
        elif isinstance(node, ast.ClassDef):
            self._read_class(node)
        elif isinstance(node, ast.Match):
            self._read_match(node)
        elif isinstance(node, ast.withitem) and node.optional_vars:
            self._assign(node.optional_vars, self.read(node.context_expr))
        elif isinstance(node, ast.Return) and node.value:
            self._return(self.read(node.value))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            self._read_call(node.value, is_discarded=True)
        else:
            self._read_all(ast.iter_child_nodes(node))
        return set()

    def _read_match(self, node: ast.Match) -> None:
        """Read a `match`, whose patterns may capture any part of its subject."""
        subject = _related(self.read(node.subject), _Relation.PART)
        for case in node.cases:
            for pattern in ast.walk(case.pattern):
                if isinstance(pattern, ast.MatchAs | ast.MatchStar) and pattern.name:
                    self._assign(ast.Name(pattern.name), subject)
            self.read(case)

    def _read_class(self, node: ast.ClassDef) -> None:
        """Read a class, which holds its attributes and those of its bases."""
        contents = self._read_all(node.bases)
        self._read_all(node.decorator_list)
        for member in node.body:
            if isinstance(member, ast.Assign | ast.AnnAssign) and member.value:
                contents |= self.read(member.value)
            else:
                self.read(member)
        variable = self._local(node.name) or Variable(self._path, node.name)
        self._flow(_related(contents, _Relation.HOLDER), variable)

    def _return(self, values: set[_Value]) -> None:
        """Note that the function which is being read returns or yields these values."""
        if self._scopes:
            self._flow(values, Variable(self._path, _RESULT, self._scopes[-1][0]))

    def _read_expression(self, node: ast.expr) -> set[_Value]:
        """Note what an expression does, and return all that it may evaluate to."""
        if isinstance(node, ast.Call):
            return self._read_call(node)
        if isinstance(node, ast.Name):
            local = self._local(node.id)
            variables = {local} if local else self._globals(node)
            return {_Value(variable) for variable in variables}
        if isinstance(node, ast.Attribute | ast.Subscript):
            return self._read_part(node)
        if isinstance(node, ast.NamedExpr):
            values = self.read(node.value)
            self._assign(node.target, values)
            return values
        if isinstance(node, COMPREHENSIONS):
            self._scopes.append((node, _local_names(node)))
            values = self._read_all(ast.iter_child_nodes(node))
            self._scopes.pop()
            return _related(values, _Relation.HOLDER)
        values = self._read_all(ast.iter_child_nodes(node))
        if isinstance(node, ast.Yield | ast.YieldFrom):
            self._return(values)
        if isinstance(node, ast.IfExp | ast.BoolOp | ast.Await):
            return values
        if isinstance(node, ast.Compare | ast.JoinedStr):
            return set()
        if isinstance(node, ast.Starred):
            return _related(values, _Relation.PART)
        return _related(values, _Relation.HOLDER)

    def _read_part(self, node: ast.Attribute | ast.Subscript) -> set[_Value]:
        """Read `owner.name` or `owner[key]`."""
        if isinstance(node, ast.Subscript):
            self.read(node.slice)
            if ast.unparse(node.value) == "sys.modules":
                return self._modules_named_by(node.slice)
        else:
            variables = self._globals(node)
            if variables:  # It is a global of another module, such as `helpers.TABLE`.
                return {_Value(variable) for variable in variables}
        owners = self.read(node.value)
        if last_name(node) in MUTATING_METHODS:  # It may be called later, under another name.
            self._write(owners)
        return _related(owners, _Relation.PART)

    def _modules_named_by(self, expression: ast.AST) -> set[_Value]:
        """Find the module that a literal names. A name that is computed may be any module's."""
        paths = self._names.paths
        if isinstance(expression, ast.Constant):
            paths = self._names.files_of(str(expression.value))
        return {_Value(Variable(path)) for path in paths}

    def _request(self, fixture_name: str) -> set[_Value]:
        """Note that this statement runs a fixture, and return the fixture's value."""
        values = set()
        for fixture in self._mutations.fixtures.get(fixture_name, ()):
            variable = Variable(fixture.path, defined_name(fixture.node))
            self._mutations.users[variable].add(_Use(self._statement, only_calls=True))
            values.add(_Value(Variable(fixture.path, _RESULT, fixture.node)))
        return values

    def _read_function(self, function: _Function) -> None:
        """Read a function's definition, with what flows into its parameters without any call."""
        decorators = [] if isinstance(function, ast.Lambda) else function.decorator_list
        decorator_arguments = _related(self._read_all(decorators), _Relation.PART)
        # The function's own name stands for any object that all its calls share.
        shared_by_calls = {_Value(Variable(self._path, defined_name(function) or "<lambda>"))}
        for name in _parameters(function):
            parameter = Variable(self._path, name, function)
            if self._statement.is_test:  # `parametrize` passes its arguments on.
                self._flow(decorator_arguments, parameter)
            if name in self._statement.requests:
                self._flow(self._request(name), parameter)

        for name, default in _defaults(function).items():
            if not _is_immutable(default):  # All calls share a default.
                values = self.read(default) | shared_by_calls
                self._flow(values, Variable(self._path, name, function))

        self._scopes.append((function, _local_names(function)))
        if any(_shares_result(decorator) for decorator in decorators):
            self._return(shared_by_calls)
        if isinstance(function, ast.Lambda):
            self._return(self.read(function.body))
        else:
            self._read_all(function.body)
        self._scopes.pop()

    def _definitions(self, variables: Iterable[Variable]) -> Iterator[tuple[str, ast.AST]]:
        """Yield the functions and classes that these globals are bound to, each with its file."""
        for variable in variables:
            for statement in self._names.bindings.get(variable, ()):
                if defined_name(statement.node) == variable.name:
                    yield statement.path, statement.node

    def _enter(self, path: str, function: _Function, arguments: _Arguments) -> set[_Value]:
        """Pass arguments to a function of the project, and return its result.

        An argument that cannot be matched with one parameter goes to every parameter.
        """
        parameters = _parameters(function)
        positional_count = len(function.args.posonlyargs) + len(function.args.args)
        unmatched = _union(arguments.positional[positional_count:])
        for name, values in arguments.named.items():
            if name not in parameters:
                unmatched |= values
        for index, name in enumerate(parameters):
            values = arguments.named.get(name, set()) | _related(unmatched, _Relation.PART)
            if index < min(positional_count, len(arguments.positional)):
                values |= arguments.positional[index]
            self._flow(values, Variable(path, name, function), is_call=True)
        return {_Value(Variable(path, _RESULT, function))}

    def _read_arguments(self, call: ast.Call) -> _Arguments:
        """Read a call's arguments, and note what any function might do with them."""
        positional = [self.read(argument) for argument in call.args]
        named: dict[str | None, set[_Value]] = defaultdict(set)
        for keyword in call.keywords:
            named[keyword.arg] |= self.read(keyword.value)
        values = _Arguments(positional, named).values
        if any(isinstance(argument, ast.Starred) for argument in call.args):
            named[None] |= values
        for written_keyword in _WRITTEN_KEYWORDS:
            self._write(named.get(written_keyword, ()))

        # A function that is passed along, as to `map`, may be called with the other arguments.
        in_any_order = _Arguments([], {None: values})
        for path, node in self._definitions(value.variable for value in values):
            if isinstance(node, _Function):
                self._enter(path, node, in_any_order)
        for argument in call.args:
            if isinstance(argument, ast.Lambda):
                self._enter(self._path, argument, in_any_order)
        return _Arguments(positional, named)

    def _read_call(self, call: ast.Call, *, is_discarded: bool = False) -> set[_Value]:
        """Read a call. `is_discarded` says that it is a statement, whose result nothing uses."""
        name = last_name(call.func)
        arguments = self._read_arguments(call)
        if name in IMPORTERS and call.args:
            return self._modules_named_by(call.args[0])
        if name == "getfixturevalue":
            fixture_names = strings_in(call) or list(self._mutations.fixtures)
            return _union(self._request(fixture_name) for fixture_name in fixture_names)

        callees = self._globals(call.func, is_called=True)
        libraries = {callee for callee in callees if callee.is_library}
        definitions = list(self._definitions(callees))
        if definitions:
            return self._call_definitions(definitions, arguments)
        if isinstance(call.func, ast.Attribute) and not callees:
            return self._call_method(call.func, arguments, is_discarded=is_discarded)
        if not libraries and (callees or self._local(name) or not name):
            # We cannot tell which function this variable holds, so it may do anything.
            if not name:  # It may be a method, as in `getattr(table, method)(...)`.
                self._write(self.read(call.func))
            parts = _related(arguments.values, _Relation.PART)
            self._write(parts)
            return parts
        return self._call_library(name, libraries, arguments, is_discarded=is_discarded)

    def _call_library(
        self, name: str, libraries: set[Variable], arguments: _Arguments, *, is_discarded: bool
    ) -> set[_Value]:
        """Call a function of one of these libraries, or a builtin if there are none."""
        if name in ("globals", "locals", "vars", "exec", "eval") and not arguments.values:
            module = {_Value(Variable(self._path))}
            if name in ("exec", "eval"):
                self._write(module)
            return module
        if name in _MUTATING_FUNCTIONS and arguments.positional:
            first, *rest = arguments.positional
            self._write(first, stored=_union(rest))
        is_setting = name.endswith("seed") or name.startswith("set_")
        # `os.environ.update(...)` changes something in its library, but `y = np.sort(x)` does not.
        acts_in_place = name in ("update", "setdefault", "pop") or is_discarded
        if is_setting or (name in MUTATING_METHODS and acts_in_place):
            self._write(_Value(library) for library in libraries)
        library_names = {library.name for library in libraries}
        gives_a_new_object = not library_names.isdisjoint([*PLOTTING_LIBRARIES, "layerclaims"])
        if gives_a_new_object or name == "deepcopy":
            return set()
        return _returned_by(name, arguments.values)

    def _call_definitions(
        self, definitions: Sequence[tuple[str, ast.AST]], arguments: _Arguments
    ) -> set[_Value]:
        """Call the project's functions or classes, and return their results."""
        results = set()
        for path, node in definitions:
            if isinstance(node, _Function):
                results |= self._enter(path, node, arguments)
            elif isinstance(node, ast.ClassDef):
                results |= self._instantiate(path, node, arguments)
        return results

    def _instantiate(self, path: str, node: ast.ClassDef, arguments: _Arguments) -> set[_Value]:
        """Make an instance, which holds the arguments and any mutable attribute of its class."""
        contents = arguments.values
        for member in node.body:
            if isinstance(member, ast.FunctionDef) and member.name == "__init__":
                contents.add(_Value(Variable(path, "self", member)))
                self._enter(path, member, arguments.after(set()))
            elif isinstance(member, ast.Assign | ast.AnnAssign):
                if member.value and not _is_immutable(member.value):
                    contents.add(_Value(Variable(path, node.name)))
        return _related(contents, _Relation.HOLDER)

    def _call_method(
        self, method: ast.Attribute, arguments: _Arguments, *, is_discarded: bool
    ) -> set[_Value]:
        """Call a method of an object whose class we do not know, and return its result."""
        name = method.attr
        owners = self.read(method.value)
        # PyTorch's in-place methods end in an underscore, and so does `__setitem__`.
        is_mutating = name in MUTATING_METHODS or name.endswith("_")
        changes_state = name in _DRAWS or name.startswith(("set", "fit"))
        if is_mutating:
            is_called_on_a_type = last_name(method.value) in ("dict", "list", "set", "object")
            if is_called_on_a_type and arguments.positional:
                owners = arguments.positional[0]  # as in `dict.update(table, ...)`
            stored = arguments.values
            if name in ("setdefault", "pop"):  # Their first argument is a key, which cannot change.
                stored = _union(arguments.positional[1:])
            self._write(owners, stored)
        elif name == "start":  # Nothing undoes `mock.patch.dict(table, ...).start()`.
            self._write(_related(owners, _Relation.PART))
        elif changes_state or "inplace" in arguments.named or is_discarded:
            self._write(owners)  # A call whose result is not used is made for its effect.
        if name == "shuffle":
            self._write(arguments.values)

        results = _returned_by(name, owners)
        for path, function in self._mutations.methods.get(name, ()):
            decorators = [last_name(decorator) for decorator in function.decorator_list]
            passed = arguments if "staticmethod" in decorators else arguments.after(owners)
            results |= self._enter(path, function, passed)
        return results
