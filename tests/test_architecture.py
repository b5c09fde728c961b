"""The promises that docs/architecture.md and docs/api.md make."""

import ast

import pytest
from support import ROOT

import layerclaims
from layerclaims.registration.base import Section

SOURCE = ROOT / "src/layerclaims"
# A part may import those on earlier lines.
ORDER = [
    {"errors"},
    {"_files", "_memo", "_words"},
    {"stats", "registration", "evidence"},
    {"study", "extraction"},
    {"verdicts"},
    {"report"},
    {"kinds"},
    {"project", "replications"},
    {"plugin", "commands"},
    {"cli"},
]
ONLY = {"torch": "extraction", "transformers": "extraction", "pytest": "plugin"}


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


def test_every_public_name_is_documented():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    for module in (layerclaims, layerclaims.magnitudes, layerclaims.pairs):
        for name in module.__all__:
            assert getattr(module, name)
            assert f"`{name}" in page, name


def test_every_key_of_the_registration_is_documented():
    def tables(base):
        return [each for child in base.__subclasses__() for each in (child, *tables(child))]

    pages = "".join(
        (ROOT / f"docs/{name}.md").read_text(encoding="utf-8")
        for name in ("registration", "formats")
    )
    assert [
        key for table in tables(Section) for key in table.model_fields if f"`{key}`" not in pages
    ] == []
