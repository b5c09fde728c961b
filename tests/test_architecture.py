"""The promises that docs/architecture.md and docs/api.md make."""

import ast
import graphlib
import re
from pathlib import Path

import pytest
from support import ROOT

import layerclaims
from layerclaims.evidence import states
from layerclaims.kinds import KINDS
from layerclaims.registration.base import Section

SOURCE = ROOT / "src/layerclaims"
PUBLIC = ("magnitudes", "pairs", "retrieval", "texts")  # lists of names
# A part may import those on earlier lines.
ORDER = [
    {"errors", "corrections", "_conversions"},
    {"_files", "_memo", "_words"},
    {"stats", "registration", "_progress"},
    {"evidence", "plots"},
    {"analyses", "extraction"},
    {"study"},
    {"verdicts"},
    {"kinds", "trends"},
    {"project", "report", "pipeline"},
    {"replications"},
    {"plugin", *PUBLIC},
    {"rehearsal"},
    {"commands"},
    {"cli", "notebook"},
]
ONLY = {"pytest": "plugin"} | dict.fromkeys(
    ["torch", "transformers", "peft", "sentence_transformers"], "extraction"
)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


@pytest.mark.parametrize("part", sorted(set().union(*ORDER)))
def test_imports_go_one_way(part):
    rank = {name: index for index, names in enumerate(ORDER) for name in names}
    paths = [*SOURCE.glob(f"{part}.py"), *SOURCE.glob(f"{part}/**/*.py")]
    assert paths
    for path in paths:
        for package, *rest in imports(path):
            assert ONLY.get(package, part) == part, path
            assert package != "_pytest", path
            if package == "layerclaims" and rest[0] != part:
                assert rank[rest[0]] < rank[part], f"{path} imports {rest[0]}"


def sources(*but):
    return [p for p in SOURCE.rglob("*.py") if Path(p.relative_to(SOURCE).parts[0]).stem not in but]


def test_outside_its_folder_nothing_names_a_kind():
    """A replication is a user of one kind, and so is the notebook."""
    for path in sources("kinds", "replications", "notebook", "scaffolds", "__init__", *PUBLIC):
        named = [name for name in imports(path) if name[:2] == ["layerclaims", "kinds"]]
        assert named == [["layerclaims", "kinds", "KINDS"]] * (path.name == "project.py"), path
        kinds = KINDS.keys() - (states.KEYS if path.name == "states.py" else ())  # arrays' names
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            assert not (isinstance(node, ast.Constant) and node.value in kinds), path


def test_an_analysis_knows_nothing_of_registrations_or_fixtures():
    for path in SOURCE.glob("analyses/*.py"):
        assert not any({"registration", "fixtures"} & set(name) for name in imports(path)), path


def test_nothing_but_a_list_of_names_imports_a_replication():
    for path in sources("replications", *PUBLIC):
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
    assert order.index("layerclaims.study.model") < order.index("layerclaims.study.study")


@pytest.mark.parametrize(
    "part", ["", "controls", "magnitudes", "pairs", "plots", "retrieval", "texts", "trends"]
)
def test_every_public_name_has_a_docstring_for_the_api_page(part):
    module = getattr(layerclaims, part, layerclaims)
    assert f"::: {module.__name__}\n" in (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []


def test_every_key_of_the_registration_is_documented():
    def tables(base):
        return [each for child in base.__subclasses__() for each in (child, *tables(child))]

    pages = "".join(
        (ROOT / f"docs/{name}.md").read_text(encoding="utf-8")
        for name in ("registration", "formats", "interventions")
    )
    assert [
        key
        for table in tables(Section)
        for key in table.model_fields
        if not re.search(rf"`{key}`|{key} = ", pages)
    ] == []
