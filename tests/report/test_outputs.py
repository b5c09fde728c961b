from urllib.parse import unquote

import pytest
from support import ROOT, planted

from layerclaims import magnitudes
from layerclaims.projects import discovery as projects


def output_text(project, name):
    """Read one of the files that the project's last run wrote."""
    return (project.latest / name).read_text(encoding="utf-8")


def test_cells_have_the_documented_columns_at_full_precision(recorded):
    assert output_text(recorded, "cells.csv").startswith(
        "study,claim,model,layer,part,value,ci_low,ci_high,reported,verdict,pvalue,note,cohort,"
        "nodeid,status,warning\n"
    )
    assert (
        float(recorded.cells()[0]["value"])
        == magnitudes.scaling(recorded.study.model("a")).exponent.value[1]
    )


def test_users_text_is_no_formula_markup_or_escape_code(project):
    project.edit('"c"', '"=1+1"')
    project.edit("Variability grows.", r"a | <b>b</b> \u001b[31m")
    project.add("=1+1", planted(0.5))
    result = project.run("--claims-record", "-v")
    assert {cell["model"] for cell in project.cells()} == {"a", "b", "'=1+1"}
    assert r"a \| &lt;b>" in output_text(project, "summary.md")
    assert "\x1b" not in result.stdout.str()


def test_a_broken_run_says_so_and_leaks_no_path(recorded):
    recorded.edit("  # down", "; open(__file__ + '.gone')", recorded.tests)
    recorded.study.model("a").extracted.path.unlink()
    recorded.run()
    for name in ("results.html", "results.json", "summary.md"):
        assert "FileNotFoundError" in output_text(recorded, name)
        assert recorded.root.parent.name not in output_text(recorded, name)
        assert str(ROOT) not in output_text(recorded, name)
    assert "the run is broken" in output_text(recorded, "results.html")


def test_the_prose_follows_the_numbers_and_a_partial_run_says_so(recorded):
    assert "Variability grows. **Supported.**" in output_text(recorded, "summary.md")
    assert "partial run" not in output_text(recorded, "results.html")
    for name in "ab":
        recorded.add(name, planted(-0.5))
    recorded.run("-k", "grows")
    assert "Variability grows. **Not supported.**" in output_text(recorded, "summary.md")
    assert "This is a partial run" in output_text(recorded, "results.html")


def test_a_study_gets_figures_with_no_code_and_can_add_its_own(recorded):
    assert {path.name for path in recorded.latest.glob("figures/*")} == {
        "tiny--grows.svg",
        "tiny--falls.svg",
    }
    recorded.extend(
        "",
        "from layerclaims import Chart, exhibit\nfrom matplotlib.figure import Figure\n"
        "@exhibit('grows')\ndef mine(study):\n    return Chart(Figure(), f'Of "
        "{len(study.selected)} models.')",
    )
    recorded.run()
    assert [path.name for path in recorded.latest.glob("figures/*")] == ["tiny--mine.svg"]
    assert "Of 3 models." in output_text(recorded, "results.html")


CHECKS = """
[claims.variant]
statement = "v"
status = "post hoc"
variant_of = "grows"
parts = {{ one = {{ value = 1 }}, other = {{ value = {} }} }}
criterion = {{ above = 0 }}

[claims.control]
statement = "c"
status = "post hoc"
control_for = "grows"
settings = {{ value = {} }}
criterion = {{ above = 0 }}
"""
CHECK = """
from layerclaims import MissingEvidence

@pytest.mark.claim("variant", "control")
def test_check(claim):
    if not claim.settings["value"]:
        raise MissingEvidence("Absent.")
    claim.check(float(claim.settings["value"]))
"""


@pytest.mark.parametrize(
    ("variant", "control", "word", "flips"),
    [
        (1, 1, "robust", []),
        (-1, 1, "fragile", ["other"]),
        (-1, -1, "no different from its control", ["other"]),
        (0, 1, "undecided", []),
        (1, '"nan"', "undecided", []),
        ('"nan"', 1, "undecided", []),
    ],
)
def test_robustness_never_alters_the_verdict(project, variant, control, word, flips):
    project.extend(CHECKS.format(variant, control), CHECK)
    project.run("--claims-record")
    answer = project.results()["studies"]["tiny"]["claims"]["grows"]["robustness"]["tiny"]
    assert (project.verdicts("grows"), answer["word"], answer["flips"]) == (
        ["supported"],
        word,
        flips,
    )
    assert f"<b>{word.capitalize()}</b> for tiny" in output_text(project, "results.html")


def test_the_findings_table_is_the_published_documents():
    findings = (ROOT / "docs/findings.md").read_text("utf-8")
    table = findings.split("<!-- atlas -->\n")[1].split("<!-- end")[0]
    assert "| Source" in table
    assert table in unquote((ROOT / "reports/results.html").read_text("utf-8")), (
        "Run `make publish`."
    )


def test_the_published_document_is_of_the_present_registrations_and_fixtures():
    published = (ROOT / "reports/results.html").read_text(encoding="utf-8")
    for study in projects.load(ROOT).values():
        checksums = [m.fixture().provenance.checksum for m in study.selected if not m.spec.archived]
        stale = [
            digest
            for digest in (
                (study.meaning() if study.changes_since_lock() else study.lock().meaning).digest,
                *checksums,
            )
            if digest not in published
        ]
        assert not stale, "Run `make publish`."
