"""Mutation testing of the estimators and the verdict rules.

Each mutant changes one operator, comparison, constant, condition or argument, and is killed if
the tests of that file fail. Mutants are loaded from memory, so the source is never touched.

Usage: python benchmarks/mutation.py [NAME...], where NAME is part of a file's path.
"""

import ast
import copy
import importlib.machinery
import multiprocessing
import os
import signal
import sys
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"

# Forked workers start with these loaded. layerclaims itself must load after the mutation.
import hypothesis.strategies
import pydantic.main  # noqa: F401
import pytest
import scipy.stats  # noqa: F401

ROOT = Path(__file__).resolve().parent.parent
SOURCE = ROOT / "src/layerclaims"
VERDICTS = "tests/claims_machinery/verdicts"
CRITERIA = [f"{VERDICTS}/test_{name}.py" for name in ("criteria", "judging", "sample_size")]
ESTIMATE = ["tests/stats/test_estimate.py"]
PROBING = ["tests/stats/test_probing.py", "tests/methods/probing"]
RANKING = ["tests/stats/test_ranking.py"]


def tests_of_statistics(path):
    """A module's own test file, or all the tests of `stats` if it has none."""
    own_tests = f"tests/stats/test_{path.name}"
    return [own_tests] if (ROOT / own_tests).exists() else ["tests/stats"]


TESTS = {
    **{path: tests_of_statistics(path) for path in sorted(SOURCE.glob("stats/[!_]*.py"))},
    SOURCE / "stats/intervals.py": ["tests/stats/test_sample.py", VERDICTS],
    SOURCE / "stats/origins.py": ["tests/stats/test_sample.py"],
    **{
        SOURCE / f"stats/{name}.py": PROBING
        for name in ("features", "metrics", "probing", "splitting", "units")
    },
    SOURCE / "stats/quantising.py": RANKING,
    SOURCE / "stats/searching.py": RANKING,
    SOURCE / "stats/arrays.py": ESTIMATE,
    **dict.fromkeys(sorted(SOURCE.glob("stats/estimate/[!_]*.py")), ESTIMATE),
    SOURCE / "claims/registration/criteria.py": CRITERIA,
    SOURCE / "claims/registration/printed.py": CRITERIA,
    SOURCE / "claims/verdicts/conditions.py": CRITERIA,
    SOURCE / "claims/verdicts/checked_statistic.py": CRITERIA[1:],
    SOURCE / "claims/verdicts/profiles.py": CRITERIA[1:],
    SOURCE / "claims/verdicts/judging.py": CRITERIA[1:],
    SOURCE / "claims/verdicts/sample_size.py": CRITERIA[2:],
    SOURCE / "claims/verdicts/quorum.py": [f"{VERDICTS}/test_quorum.py"],
}
_PAIRS = (
    "Add-Sub Mult-Div Lt-LtE Gt-GtE Eq-NotEq Is-IsNot In-NotIn And-Or BitAnd-BitOr RShift-LShift"
)
SWAPS = {a: b for pair in _PAIRS.split() for a, b in (pair.split("-"), pair.split("-")[::-1])}
SWAPS |= {"Pow": "Mult", "FloorDiv": "Mult", "Mod": "Mult"}


def variants(node):
    """The mutated copies of one node."""

    def changed(**fields):
        new = copy.copy(node)
        vars(new).update(fields)
        return new

    def swapped(operator):
        return getattr(ast, SWAPS[type(operator).__name__])()

    match node:
        case ast.BinOp() | ast.BoolOp() | ast.AugAssign() if type(node.op).__name__ in SWAPS:
            yield changed(op=swapped(node.op))
        case ast.Compare(ops=ops):
            for i, operator in enumerate(ops):
                yield changed(ops=[*ops[:i], swapped(operator), *ops[i + 1 :]])
        case ast.UnaryOp(operand=operand):
            yield operand
        case ast.Constant(value=bool() as value):
            yield changed(value=not value)
        case ast.Constant(value=int() | float() as value):
            yield changed(value=value + 1)
        case ast.If() | ast.IfExp():
            yield changed(test=ast.UnaryOp(ast.Not(), node.test))
        case ast.Call(keywords=keywords):
            for i in range(len(keywords)):
                yield changed(keywords=keywords[:i] + keywords[i + 1 :])


def mutants(path):
    """Each mutant's description and source. Annotations and decorators hold no logic."""
    tree = ast.parse(path.read_text(encoding="utf-8"))

    def walk(parent):
        for field, value in ast.iter_fields(parent):
            if field in ("annotation", "returns", "decorator_list"):
                continue
            for index, node in enumerate(value if isinstance(value, list) else [value]):
                if isinstance(node, ast.AST):
                    for new in variants(node):
                        setattr(
                            parent,
                            field,
                            [*value[:index], new, *value[index + 1 :]]
                            if isinstance(value, list)
                            else new,
                        )
                        before, after = (
                            ast.unparse(each).partition("\n")[0] for each in (node, new)
                        )
                        yield (
                            f"{path.name}:{node.lineno}: {before:.70} -> {after:.70}",
                            ast.unparse(tree),
                        )
                        setattr(parent, field, value)
                    yield from walk(node)

    return list(walk(tree))


def survives(job):
    path, source = job
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    try:
        signal.alarm(60)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        loader = importlib.machinery.SourceFileLoader
        original = importlib.machinery.SourceFileLoader.get_code
        loader.get_code = lambda self, name: (
            compile(source, path, "exec") if Path(self.path) == path else original(self, name)
        )
        quick = {
            "phases": ["explicit", "generate"],
            "max_examples": 15,
            "report_multiple_bugs": False,
        }
        hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, **quick)
        hypothesis.settings.load_profile("quick")
        options = ["-x", "--noconftest", "--disable-plugin-autoload", "--assert=plain", "--tb=no"]
        os._exit(
            pytest.main(
                [*options, "-p", "no:cacheprovider", "-p", "no:unraisableexception", *TESTS[path]]
            )
        )
    finally:
        os._exit(1)


if __name__ == "__main__":
    os.chdir(ROOT)
    total = killed = 0
    with multiprocessing.get_context("fork").Pool() as pool:
        for path in (p for p in TESTS if any(name in str(p) for name in sys.argv[1:] or [""])):
            assert survives((path, path.read_text(encoding="utf-8"))), (
                f"{path.name} fails unmutated"
            )
            found = mutants(path)
            alive = pool.map(survives, [(path, source) for _, source in found], chunksize=1)
            print(
                *(
                    f"  survived {name}\n"
                    for (name, _), lives in zip(found, alive, strict=True)
                    if lives
                ),
                sep="",
                end="",
            )
            print(f"{path.name}: {alive.count(False)} of {len(found)} killed", flush=True)
            total, killed = total + len(found), killed + alive.count(False)
    print(f"{killed} of {total} mutants killed: {killed / total:.1%}")
