"""List the small changes to the estimators and the verdict rules that no test notices.

Usage: python benchmarks/mutation.py [NAME ...], where NAME is part of a file's path.

A mutant is a source file with one operator, comparison, constant, condition or argument changed.
It is killed if the tests of that file fail, and it survives if they pass. Mutants are loaded from
memory, so the source is never touched.
"""

import argparse
import ast
import contextlib
import copy
import multiprocessing
import os
import signal
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The pool has a process for each core already.

# Forked workers start with these loaded. layerclaims itself must load after the mutation.
import hypothesis.strategies
import pydantic.main  # noqa: F401
import pytest
import scipy.stats  # noqa: F401

ROOT = Path(__file__).resolve().parent.parent
SOURCE = ROOT / "src/layerclaims"
TIME_LIMIT_SECONDS = 60  # A mutant may loop for ever. One that takes this long counts as killed.
PYTEST_OPTIONS = [
    "-x",
    "--noconftest",
    "--disable-plugin-autoload",
    "--assert=plain",
    "--tb=no",
    "-pno:cacheprovider",
    "-pno:unraisableexception",
]
FIELDS_WITHOUT_LOGIC = ("annotation", "returns", "decorator_list")
OPERATOR_SWAPS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
    ast.Pow: ast.Mult,
    ast.FloorDiv: ast.Mult,
    ast.Mod: ast.Mult,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.And: ast.Or,
    ast.Or: ast.And,
    ast.BitAnd: ast.BitOr,
    ast.BitOr: ast.BitAnd,
    ast.RShift: ast.LShift,
    ast.LShift: ast.RShift,
}


@dataclass(frozen=True)
class Mutant:
    """A source file with one change."""

    description: str  # the line, and its code before and after the change
    source: str  # the text of the whole changed file


def tests_by_source_file():
    """Map the path of each file to mutate to the tests that should notice a change in it."""
    tests = {}
    stats = SOURCE / "stats"
    verdict_tests = "tests/claims_machinery/verdicts"

    # Unless it is named below, a module of `stats` has its own test file, or else all of them.
    for path in sorted(stats.glob("[!_]*.py")):
        own_tests = f"tests/stats/test_{path.name}"
        tests[path] = [own_tests] if (ROOT / own_tests).exists() else ["tests/stats"]
    tests[stats / "intervals.py"] = ["tests/stats/test_sample.py", verdict_tests]
    tests[stats / "origins.py"] = ["tests/stats/test_sample.py"]
    for name in ("features.py", "metrics.py", "probing.py", "splitting.py", "units.py"):
        tests[stats / name] = ["tests/stats/test_probing.py", "tests/methods/probing"]
    for name in ("quantising.py", "searching.py"):
        tests[stats / name] = ["tests/stats/test_ranking.py"]
    for path in [stats / "arrays.py", *sorted(stats.glob("estimate/[!_]*.py"))]:
        tests[path] = ["tests/stats/test_estimate.py"]

    claims = SOURCE / "claims"
    criteria_tests = f"{verdict_tests}/test_criteria.py"
    judging_tests = f"{verdict_tests}/test_judging.py"
    sample_size_tests = f"{verdict_tests}/test_sample_size.py"
    for name in ("registration/criteria.py", "registration/printed.py", "verdicts/conditions.py"):
        tests[claims / name] = [criteria_tests, judging_tests, sample_size_tests]
    for name in ("verdicts/checked_statistic.py", "verdicts/profiles.py", "verdicts/judging.py"):
        tests[claims / name] = [judging_tests, sample_size_tests]
    tests[claims / "verdicts/sample_size.py"] = [sample_size_tests]
    tests[claims / "verdicts/quorum.py"] = [f"{verdict_tests}/test_quorum.py"]
    return tests


def copy_with(node, **fields):
    """Return a shallow copy of a syntax node, with new values in these fields."""
    changed = copy.copy(node)
    for field, value in fields.items():
        setattr(changed, field, value)
    return changed


def swapped(operator):
    return OPERATOR_SWAPS[type(operator)]()


def replacements(node):
    """Yield each node that a mutant puts in the place of this one."""
    match node:
        case ast.BinOp() | ast.BoolOp() | ast.AugAssign() if type(node.op) in OPERATOR_SWAPS:
            yield copy_with(node, op=swapped(node.op))
        case ast.Compare():
            for index, operator in enumerate(node.ops):
                operators = list(node.ops)
                operators[index] = swapped(operator)
                yield copy_with(node, ops=operators)
        case ast.UnaryOp():
            yield node.operand
        case ast.Constant(value=bool()):
            yield copy_with(node, value=not node.value)
        case ast.Constant(value=int() | float()):
            yield copy_with(node, value=node.value + 1)
        case ast.If() | ast.IfExp():
            yield copy_with(node, test=ast.UnaryOp(ast.Not(), node.test))
        case ast.Call():
            for dropped in node.keywords:
                kept = [keyword for keyword in node.keywords if keyword is not dropped]
                yield copy_with(node, keywords=kept)


def descendants(parent):
    """Yield each node under this one that may hold logic, as (its parent, the field, the node)."""
    for field, value in ast.iter_fields(parent):
        if field in FIELDS_WITHOUT_LOGIC:
            continue
        children = value if isinstance(value, list) else [value]
        for child in children:
            if isinstance(child, ast.AST):
                yield parent, field, child
                yield from descendants(child)


@contextlib.contextmanager
def replaced(parent, field, node, replacement):
    """Replace a node for a while. Its parent's field holds either that node, or a list with it."""
    original = getattr(parent, field)
    if isinstance(original, list):
        setattr(parent, field, [replacement if child is node else child for child in original])
    else:
        setattr(parent, field, replacement)
    yield
    setattr(parent, field, original)


def first_line(node):
    """Return the start of a node's code, for a mutant's description."""
    return ast.unparse(node).partition("\n")[0][:70]


def mutants_of(path):
    """List every Mutant of a source file."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    mutants = []
    for parent, field, node in descendants(tree):
        for replacement in replacements(node):
            with replaced(parent, field, node, replacement):
                source = ast.unparse(tree)
            change = f"{first_line(node)} -> {first_line(replacement)}"
            mutants.append(Mutant(f"{path.name}:{node.lineno}: {change}", source))
    return mutants


def substitute_on_import(path, source):
    """Make this process run `source` when it imports the file at `path`."""
    original_get_code = SourceFileLoader.get_code

    def get_code(loader, module_name):
        if Path(loader.path) == path:
            return compile(source, path, "exec")
        return original_get_code(loader, module_name)

    SourceFileLoader.get_code = get_code


def run_tests_quietly(tests):
    """Run tests with no output and with few generated examples. Return pytest's exit status."""
    null_device = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_device, 1)  # standard output
    os.dup2(null_device, 2)  # standard error
    hypothesis.settings.register_profile(
        "quick",
        derandomize=True,
        deadline=None,
        phases=["explicit", "generate"],
        max_examples=15,
        report_multiple_bugs=False,
    )
    hypothesis.settings.load_profile("quick")
    return pytest.main([*PYTEST_OPTIONS, *tests])


def tests_pass(tests, path, source):
    """Tell whether the tests pass when the file at `path` has this source.

    They run in a forked child, so that each mutant gets a fresh import of layerclaims.
    """
    child_id = os.fork()
    if child_id != 0:
        _, wait_status = os.waitpid(child_id, 0)
        return wait_status == 0

    exit_status = 1
    try:
        signal.alarm(TIME_LIMIT_SECONDS)
        substitute_on_import(path, source)
        exit_status = run_tests_quietly(tests)
    finally:
        os._exit(exit_status)  # Whatever happens, the child must not return into its parent's code.


def survivors_among(mutants, path, tests, pool):
    """Test the mutants of one file in parallel, and return those that no test notices."""
    jobs = [(tests, path, mutant.source) for mutant in mutants]
    passes = pool.starmap(tests_pass, jobs, chunksize=1)
    return [mutant for mutant, passed in zip(mutants, passes, strict=True) if passed]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", help="parts of the paths to mutate (default: all)")
    names = parser.parse_args().names

    os.chdir(ROOT)
    total_mutants = total_killed = 0
    with multiprocessing.get_context("fork").Pool() as pool:
        for path, tests in tests_by_source_file().items():
            if names and not any(name in str(path) for name in names):
                continue
            original_source = path.read_text(encoding="utf-8")
            assert tests_pass(tests, path, original_source), f"{path.name} fails unmutated"
            mutants = mutants_of(path)
            survivors = survivors_among(mutants, path, tests, pool)
            for mutant in survivors:
                print(f"  survived {mutant.description}")
            killed = len(mutants) - len(survivors)
            print(f"{path.name}: {killed} of {len(mutants)} killed", flush=True)
            total_mutants += len(mutants)
            total_killed += killed
    print(f"{total_killed} of {total_mutants} mutants killed: {total_killed / total_mutants:.1%}")


if __name__ == "__main__":
    main()
