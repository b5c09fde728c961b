"""What a paper takes from a run, and the sentences that open it."""

import re
import tomllib
from xml.etree import ElementTree

import pytest
import yaml
from latex_checks import compiled, needs_latex
from support import ROOT, layerclaims, planted

HOSTILE = r"[α] 50% & $x_1$ \input{a} # ~^ -- <b>"


def abstract(project):
    """List the sentences of the abstract in the project's last report."""
    page = (project.latest / "results.html").read_text()
    return re.findall(r'class="quiet" href="[^"]*">([^<]*)', page)


def test_cells_csv_gains_its_columns_after_the_released_ones(project):
    project.edit("{ above = 0 }", "{ above = 0, p_below = 0.05 }")
    project.edit(
        "from layerclaims import magnitudes",
        "from layerclaims import Estimate, magnitudes",
        project.tests,
    )
    project.edit(
        "check(magnitudes.scaling(model).exponent[layer])",
        "check(Estimate(2, 1, 3, pvalue=0.001, note='=A1'))",
        project.tests,
    )
    project.run("-k", "overall or grows-a-L1")
    cells = project.cells()
    assert list(cells[0])[9:] == [
        "verdict",
        "pvalue",
        "note",
        "cohort",
        "nodeid",
        "status",
        "warning",
    ]
    assert (cells[0]["pvalue"], cells[0]["cohort"]) == ("0.002", "tiny")  # two models of three
    assert cells[0]["note"].startswith("'=A1")
    assert "CI above 0; p < 0.05" in (project.latest / "tables/tiny.md").read_text()
    collected = project.run("--collect-only", "-q").outlines
    assert {cell["nodeid"] for cell in cells} == {
        i for i in collected if "::" in i and "overall" not in i
    }


def test_a_figure_has_its_title_and_its_credit(project):
    project.extend(
        f"[report]\nsource.name = '{HOSTILE}'\nauthors = ['A lab']\nlicence = 'CC BY 4.0'"
    )
    project.run("--claims-record")
    svg = ElementTree.parse(project.latest / "figures/tiny--grows.svg").getroot()
    assert svg.findtext("{*}title") == "Tiny: grows"
    assert "by layer" in svg.findtext("{*}desc")
    credit = " ".join(label.text for label in svg.findall("{*}text"))
    assert re.fullmatch(
        rf"Tiny: grows, after {re.escape(HOSTILE)}. A lab. Drawn by .*. CC BY 4.0.", credit
    )
    assert "author = {{A lab}}" in (project.latest / "citation.bib").read_text()


@pytest.fixture
def hostile(project):
    """Give a project that has run, whose names are full of markup and control characters."""
    project.edit("claims.falls", f"claims.'{HOSTILE}'")
    project.edit('"falls"', f'r"{HOSTILE}"', project.tests)
    project.edit('"Tiny"', f"'{HOSTILE} | x'")
    project.edit('"Variability grows."', '"# Big \\u001b[2J \\u202e"')
    project.extend(
        f"[report]\nsource.name = 'x | y'\nrows.'{HOSTILE}' = ['{HOSTILE}']\nfindings.grows = {{}}"
    )
    project.run("--claims-record")
    return project


def test_text_stays_text_in_markdown_and_on_the_page(hostile):
    table = (hostile.latest / "tables/tiny--by-model.md").read_text().splitlines()[2:-2]
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in table} == {6}
    assert "\n- \\# Big" in (hostile.latest / "summary.md").read_text()
    for path in hostile.latest.rglob("*.*"):
        if path.suffix != ".json":
            assert not {"\x1b", "\u202e"} & set(path.read_text()), path


@needs_latex
def test_a_plain_article_sets_the_methods_the_tables_and_the_citation(hostile):
    body = r"\input{methods}\input{tables/tiny}\input{tables/tiny--by-model}"
    article = compiled(hostile.latest, body, style="plain")
    assert article.complaints == []
    assert "Confidence intervals are at 95%. We used" in article.text
    assert article.text.count("After x | y. Computed with layerclaims") == 2
    assert "Results computed with layerclaims" in article.text


def test_latex_has_the_runs_numbers_and_no_command_of_the_users(hostile):
    latex, cell = (hostile.latest / "tables/tiny.tex").read_text(), hostile.cells()[0]
    values = sorted(float(c["value"]) for c in hostile.cells() if c["claim"] == cell["claim"])
    assert f"tiny & {values[0]:.3g} to {values[-1]:.3g} & 6/6 & supported" in latex
    assert "Criterion: CI above 0." in latex
    assert r"{}[\ensuremath{\alpha}] 50\% \& \$x\_1\$ {\textbackslash}input" in latex
    assert all(rule in latex for rule in (r"\toprule", r"\midrule", r"\bottomrule"))


def test_the_methods_and_the_amendments_are_in_words(project):
    layerclaims("lock", cwd=project.root)
    for old, new in (("below = 0", "below = 0, above = -2"), ("below = 0, above", "above")):
        project.edit(old, new)
        layerclaims("lock", "--amend", "A reviewer asked.", cwd=project.root)
    project.run("--claims-record")
    methods = (project.latest / "methods.md").read_text()
    for phrase in (
        "a (imported, digest",
        "7 values, each in 3 templates",
        "(Hesterberg 2015) over 7 values",
        "2 amendments: “A reviewer asked”",
        "“Variability grows” as supported if",
    ):
        assert phrase in methods
    page = (project.latest / "results.html").read_text()
    rules = re.findall(r"the old rule was that (.*?);.*?The new rule is that (.*?);", page)
    bounds = [[re.findall(r"is (\w+ -?\d)", rule) for rule in both] for both in rules[:2]]
    assert bounds == [
        [["below 0"], ["above -2", "below 0"]],
        [["above -2", "below 0"], ["above -2"]],
    ]


def test_the_abstract_has_what_held_and_what_did_not_in_the_registrations_words(project):
    project.add("c", planted(-0.5))
    project.run("--claims-record")
    held, failed = abstract(project)
    assert re.fullmatch(
        r"The claim “Variability grows” held, with values from -0.\d+ to 0.\d+.", held
    )
    assert failed.startswith("The claim “Variability falls” did not hold")
    project.extend("""[report.findings]
        grows.supported = "It grows in {passing}, not {failing} {0.__class__}"
        grows.not_supported = "No"
        falls = { supported = "It falls" }""")
    project.run()
    assert abstract(project) == ["It grows in a and b, not c {0.__class__}.", failed]


def test_rows_give_a_table_of_result_by_model(project):
    project.add("c", planted(-0.5))
    project.extend(
        '[report]\ncollection = "All"\nrows = { "It grows" = ["grows"], Falls = ["falls"] }'
    )
    project.run("--claims-record")
    lines = (project.latest / "tables/All--by-model.md").read_text().splitlines()
    assert [[cell.strip() for cell in line.split("|")[2:-1]] for line in (lines[2], lines[4])] == [
        ["Result", "a", "b", "c"],
        ["It grows", "✓ 2/2 †", "✓ 2/2 †", "✗ 0/2 †"],
    ]
    assert abstract(project) == [
        "It grows in 2 of 3 models, but not in c.",
        "Falls in 1 of 3 models, but not in a or b.",
    ]


def test_the_citation_file_is_of_this_release():
    cited = yaml.safe_load((ROOT / "CITATION.cff").read_text())
    assert (
        cited["version"]
        == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    )
