"""What a run says in words, and the curves that it keeps."""

import pandas as pd
import pytest
from matplotlib.figure import Figure
from support import planted

from layerclaims import Estimate, LayerclaimsError
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.plotting import charts
from layerclaims.plotting.plotted_points import plotted_points
from layerclaims.projects.locking import lock
from layerclaims.report.escaping import as_markdown

WORDS = """
[report]
source = { name = "A paper", url = "https://example.org/paper" }
findings.falls = { question = "Does it fall?", number = "The slope" }
"""
CONTROL = """
[claims.null]
statement = "It beats a null."
status = "post hoc"
control_for = "grows"
criterion = { above = 0 }
"""


def test_the_page_the_terminal_and_the_summary_give_the_runs_own_answer(project):
    project.edit("[claims.falls]", '[claims.falls]\nreported = "supported"')
    project.edit("[cohorts.tiny]", "[cohorts.tiny]\nsource = true")
    project.extend(WORDS)
    for alpha, answer, source in (
        (0.5, "No", "This does not reproduce the source"),
        (-0.5, "Yes", "This reproduces the source"),
    ):
        for name in "abc":
            project.add(name, planted(alpha))
        result = project.run("-q", "--claims-record")
        values = sorted(float(cell["value"]) for cell in project.cells())
        number = f"The slope ranges from {values[0]:.3g} (a, layer "
        terminal = " ".join(result.stdout.str().split())
        assert f"Does it fall? {answer}. {source}'s result. {number}" in terminal
        assert "Next: Commit the record" in terminal
        assert result.outlines[0].split() == ["[100%]"]  # and no dots
        for name in ("summary.md", "results.html"):
            page = (project.latest / name).read_text("utf-8")
            assert source in page
            assert number in page
            assert "https://example.org/paper" in page


def test_words_for_the_reader_need_no_amendment_but_a_statement_does(project):
    lock(project.study, None)
    project.extend(WORDS)
    project.edit('"Tiny"', '"Another title"')
    project.edit("[claims.falls]", "[claims.falls]\nheadline = true")
    assert project.study.changes_since_lock() == []
    project.edit("Variability falls.", "It falls.")
    changed_fields = [change.field for change in project.study.changes_since_lock()]
    assert changed_fields == ["claims.falls.statement"]
    project.edit("https://example.org", "javascript:")
    with pytest.raises(LayerclaimsError, match=r"report\.source\.url"):
        project.study.meaning()


def test_a_claim_whose_check_came_later_is_marked_and_the_amendment_is_in_words(project):
    lock(project.study, None)
    project.extend(CONTROL, '@pytest.mark.claim("null")\ndef test_null(claim):\n    claim.check(1)')
    project.edit("below = 0", "below = 0.1")
    lock(project.study, "A reason")
    project.run("--claims-record")
    page = (project.latest / "results.html").read_text("utf-8")
    assert "Its checks were changed after the lock" in page
    assert '--null">null</a>: it was added' in page
    assert '--falls">falls</a>: the old rule was that the value' in page


def test_a_peak_keeps_its_curve_and_is_shown_by_name(project):
    project.extend(
        '[claims.top]\nstatement = "s"\nstatus = "post hoc"\ncriterion = { peak = 1 }',
        '@pytest.mark.claim("top")\ndef test_top(claim):\n    claim.check(CURVE)\n'
        'CURVE = {"=a": 1, "b": 3, "c": 2}',
    )
    project.run("--claims-record")
    curve = pd.read_csv(project.latest / "curves.csv").query("model == 'a'")
    # The apostrophe keeps a spreadsheet from reading "=a" as a formula.
    assert dict(zip(curve.position, curve.value, strict=True)) == {"'=a": 1, "b": 3, "c": 2}
    page = (project.latest / "results.html").read_text("utf-8")
    assert "“b” (the peak is 3" in page
    assert '<polyline points="2,22 50,2 98,12"/>' in page  # 1, 3 and 2, with y pointing down
    plotted = pd.read_csv(project.latest / "figures.csv").query(
        "figure == 'grows' and series == 'a'"
    )
    assert list(plotted.y) == pytest.approx([float(cell["value"]) for cell in project.cells()[:2]])


def test_a_flag_that_models_share_is_said_once(project):
    result = project.run("--claims-record")
    page = (project.latest / "results.html").read_text("utf-8")
    summary = (project.latest / "summary.md").read_text("utf-8")
    for text in (result.stdout.str(), page, summary):
        assert "a, b and c: its states were imported from another tool" in text
    assert summary.count("imported from another tool") == 1


def test_a_long_table_is_folded_and_an_empty_one_says_so(project):
    project.extend(
        "",
        "from layerclaims import Table, exhibit\n"
        'long = exhibit()(lambda study: Table(["n"], [[n] for n in range(26)], "Long."))\n'
        '@exhibit()\ndef empty(study):\n    return Table(["Unseen"], [], "Empty.")',
    )
    project.run("--claims-record")
    page = (project.latest / "results.html").read_text("utf-8")
    assert "<summary>All 26 rows</summary>" in page
    assert "This table has no rows." in page
    assert "Unseen" not in page


def test_a_failure_lists_a_few_cells_and_counts_the_rest(project):
    project.run().stdout.fnmatch_lines(["*and 3 more, which the report lists under this claim"])


def test_a_figure_keeps_a_label_that_starts_with_an_underscore_and_exports_its_categories():
    figure = Figure()
    axes = figure.subplots()
    charts.draw_dots(axes, ["64", "128"], Estimate([0.8, 0.9], [0, 0], [1, 1]), label="_mine")
    charts.draw_reference_line(axes, 0.5)
    charts.add_legend(figure)
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["_mine"]
    assert plotted_points(figure) == [
        ("", "_mine", "64", 0.8, 0, 1),
        ("", "_mine", "128", 0.9, 0, 1),
    ]


def test_a_figure_that_a_user_drew_by_hand_has_its_points_exported(project):
    project.extend(
        "",
        "from layerclaims import Chart, exhibit\nfrom matplotlib.figure import Figure\n"
        "@exhibit()\ndef mine(study):\n"
        "    figure = Figure()\n"
        "    left, right = figure.subplots(1, 2)\n"
        "    left.plot([-1, 2], [0.25, 0.5], label='=norm')\n"
        "    right.imshow([[0.5, -2.0]])\n"
        "    right.set(title='+map', yticks=[0], yticklabels=['@row'])\n"
        "    right.set_xticks([0, 1], ['=1+1', '-1'])\n"
        "    return Chart(figure, 'Mine.')",
    )
    project.run("--claims-record")
    assert (project.latest / "figures.csv").read_text("utf-8").splitlines() == [
        "study,figure,panel,series,x,y,low,high",
        "tiny,mine,,'=norm,-1,0.25,,",
        "tiny,mine,,'=norm,2,0.5,,",
        "tiny,mine,'+map,'@row,'=1+1,0.5,,",
        "tiny,mine,'+map,'@row,-1,-2.0,,",
    ]


def test_markdown_keeps_a_command_and_spells_out_what_would_drive_a_display():
    # The first control code clears a terminal, and the second reverses the direction of text.
    escaped = as_markdown("Run `pytest -k a_b`. \x1b[2J\u202e*")
    assert escaped == r"Run `pytest -k a_b`. \\x1b\[2J\\u202e\*"


def test_a_peak_near_a_share_of_the_depth_is_a_range():
    described = Criterion(peak="50%", within="10%", interval=False).describe()
    assert described == "the peak is 40% to 60% of the way along"


def test_claims_in_rows_are_not_counted_among_the_findings_that_are_left_out(project):
    names = [f"claim{number}" for number in range(13)]  # one more than the 12 that are shown
    for name in names:
        project.extend(
            f'[claims.{name}]\nstatement = "s"\nstatus = "post hoc"\ncriterion.above = 0'
        )
    project.extend(
        '[report]\nrows.Both = ["grows", "falls"]\n'
        + "".join(f'findings.{name}.question = "Is it?"\n' for name in names),
        f"@pytest.mark.claim(*{names})\ndef test_many(claim):\n    claim.check(1)",
    )
    assert "  and 1 more" in project.run("--claims-record").outlines
    page = (project.latest / "results.html").read_text("utf-8")
    assert "It has 1 more finding." in page
    assert page.count("↑ Its finding") == 12
    summary = (project.latest / "summary.md").read_text("utf-8")
    assert "- The report has 1 more finding." in summary.splitlines()


def test_a_finding_gives_the_pvalue_that_its_criterion_tests_beside_the_interval(project):
    project.edit('models = ["a", "b", "c"]', 'models = ["a"]')
    project.extend(
        '[claims.rare]\nstatement = "s"\nstatus = "post hoc"\ncriterion.p_below = 0.05',
        "from layerclaims import Estimate\n"
        '@pytest.mark.claim("rare")\ndef test_rare(claim):\n'
        "    claim.check(Estimate(2.5, 1.5, 3.5, pvalue=0.25))",
    )
    terminal = " ".join(project.run("--claims-record").stdout.str().split())
    assert "is 2.5 (95% interval 1.5 to 3.5, p = 0.25)" in terminal
