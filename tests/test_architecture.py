"""The promises that docs/explanation/architecture.md makes."""

import ast
import graphlib
from pathlib import Path

import pytest
from support import ROOT

from layerclaims.datasets import states
from layerclaims.methods.registry import KINDS

SOURCE = ROOT / "src/layerclaims"
NAME_LISTS = ("magnitudes", "pairs", "plots", "retrieval", "texts")  # modules that only re-export
# A part may import only from the parts on earlier lines.
ORDER = [
    {"errors", "corrections", "_conversions"},
    {"_files", "_memo", "_words", "_schema"},
    {"stats", "_progress"},
    {"datasets", "plotting"},
    {"models"},
    {"claims"},
    {"methods", "trends"},
    {"replications"},
    {"report", *NAME_LISTS},
    {"projects"},
    {"pytest_plugin"},
    {"rehearsal"},
    {"cli"},
]
RANKS = {part: rank for rank, parts in enumerate(ORDER) for part in parts}
MODEL_LIBRARIES = ("torch", "transformers", "peft", "sentence_transformers")


def imports(path):
    """Yield the dotted name of everything that a file imports, as a list of its parts."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                yield (prefix + alias.name).split(".")


def part_of(path):
    return Path(path.relative_to(SOURCE).parts[0]).stem


def sources(*left_out):
    return [path for path in SOURCE.rglob("*.py") if part_of(path) not in left_out]


def test_every_part_has_its_place_in_the_order():
    parts = set(map(part_of, sources("scaffolds", "__init__", "__main__")))
    assert parts == RANKS.keys()


@pytest.mark.parametrize("part", sorted(RANKS))
def test_imports_go_one_way(part):
    wrong = []
    for path in sources():
        if part_of(path) != part:
            continue
        for package, *rest in imports(path):
            if package == "layerclaims" and rest[0] != part and RANKS[rest[0]] >= RANKS[part]:
                wrong.append(f"{path.relative_to(SOURCE)} imports {'.'.join(rest)}")
    assert wrong == []


def test_only_the_plugin_imports_pytest_and_only_models_and_methods_import_torch():
    for path in sources("scaffolds"):
        for package, *_ in imports(path):
            assert package != "_pytest", path
            if package == "pytest":
                assert part_of(path) == "pytest_plugin", path
            if package in MODEL_LIBRARIES:
                assert part_of(path) in ("models", "methods"), path


def test_the_machinery_of_claims_names_no_kind_of_study():
    for path in sources("methods", "replications", "projects", "scaffolds", "__init__"):
        # The arrays in another tool's file have names of their own, and one of them is "texts".
        kinds = KINDS.keys() - (states.KEYS if path.name == "states.py" else ())
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            assert not (isinstance(node, ast.Constant) and node.value in kinds), path


def test_nothing_but_a_list_of_names_imports_a_replication():
    for path in sources("replications", *NAME_LISTS):
        assert not any("replications" in name for name in imports(path)), path


def test_no_two_modules_import_each_other():
    modules = {
        ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts): path
        for path in sources("scaffolds")
    }
    graph = {
        module: {".".join(name[:end]) for name in imports(path) for end in (-1, None)}
        & set(modules)
        for module, path in modules.items()
    }
    order = list(graphlib.TopologicalSorter(graph).static_order())  # this refuses a cycle
    assert order.index("layerclaims.claims.study.model") < order.index(
        "layerclaims.claims.study.study"
    )
