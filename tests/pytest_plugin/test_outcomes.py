"""How verdicts, missing evidence and a user's mistakes become pytest's outcomes and exit code."""

import json
import re
from xml.etree import ElementTree

import pytest
from support import planted


def test_with_no_record_only_an_unsupported_overall_item_fails(project):
    result = project.run()
    result.assert_outcomes(passed=7, failed=1, xfailed=6)
    result.stdout.fnmatch_lines(["*falls-overall-tiny is not supported, and not on record*"])
    output = " ".join(result.stdout.str().split())
    assert re.search(
        "grows. Supported.*6 of 6 cells pass.*falls. Not supported.*0 of 6 cells", output
    )
    assert not project.record.exists()


def test_the_record_has_one_line_for_each_series(recorded):
    record = json.loads(recorded.record.read_text())
    assert record["overall"] == {
        "falls | extraction | tiny": "not supported",
        "grows | extraction | tiny": "supported",
    }
    assert record["cells"]["grows | extraction | a"] == "1-2: supported"


def test_a_partial_run_records_only_what_it_ran(recorded):
    before = json.loads(recorded.record.read_text())
    recorded.add("a", planted(-0.5))
    result = recorded.run("--claims-record", "-k", "grows-a-L2")
    result.stdout.fnmatch_lines(
        ["Partial run: selected with -k*", "*1-2: supported -> 1: supported; 2: not supported"]
    )
    before["cells"]["grows | extraction | a"] = "1: supported; 2: not supported"
    after = json.loads(recorded.record.read_text())
    # The record holds a series' values as "1: value; 2: value", by layer.
    old_values = before["values"].pop("grows | extraction | a").split("; ")
    new_values = after["values"].pop("grows | extraction | a").split("; ")
    assert new_values[0] == old_values[0]
    assert float(new_values[1].removeprefix("2: ")) == pytest.approx(-0.5, abs=0.05)
    assert after == before


def test_missing_evidence_skips_and_is_never_recorded(recorded):
    before = recorded.record.read_bytes()
    for name in "ab":
        recorded.study.model(name).extracted.path.unlink()
    result = recorded.run("--claims-record", "-rs")
    result.assert_outcomes(passed=2, xfailed=2, skipped=6)
    result.stdout.fnmatch_lines(["*Run `layerclaims extract tiny --model a`*"])
    assert recorded.verdicts("grows") == ["not evaluated"]
    assert recorded.record.read_bytes() == before


def test_an_overall_item_weighs_all_its_cells_whatever_is_selected(recorded):
    recorded.run("-k", "grows and overall").assert_outcomes(passed=1)
    assert len(recorded.cells()) == 6


def test_raw_fails_plainly_with_the_value_interval_and_criterion(recorded):
    result = recorded.run("--claims-raw")
    result.assert_outcomes(passed=7, failed=7)
    result.stdout.re_match_lines(
        [r"E +VerdictFailure: not supported: 0\.\d+ \[0\.\d+, 0\.\d+\].* Criterion: .* below 0\."]
    )
    assert result.ret == 1


def test_raw_takes_its_exit_code_from_the_overall_items(project):
    project.add("a", planted(-0.5))
    result = project.run("--claims-raw", "-k", "grows")
    result.assert_outcomes(passed=5, failed=2)
    assert result.ret == 0
    assert project.run("--claims-raw", "-k", "grows-a").ret == 1


def test_an_unregistered_model_of_another_depth_gets_its_own_verdicts(recorded):
    recorded.extend(
        '[claims.printed]\nstatement = "s"\nstatus = "reported"\n'
        'criterion = { published = "rounded" }\nfigures = [{ printed = "1" }]',
        '@pytest.mark.claim("printed")\ndef test_printed(claim):\n    claim.check(1)',
    )
    recorded.add("org/new", planted(-0.5, layers=2, width=11))
    before = recorded.record.read_bytes()
    result = recorded.run("--model", "org/new")
    result.assert_outcomes(passed=1, xfailed=5)
    assert recorded.verdicts("grows") == ["not supported"]
    assert recorded.verdicts("falls") == ["inconclusive"]
    assert recorded.results()["partial"] == "selected with --model"
    assert recorded.run("--model", "org/new", "--claims-raw").ret == 1
    assert recorded.run("--model", "org/new", "--claims-record").ret == 0
    assert recorded.record.read_bytes() == before


def test_model_is_repeatable_and_takes_a_folder(recorded, tmp_path):
    (tmp_path / "mine").mkdir()
    recorded.add("mine", planted(1))
    assert recorded.run("--model", "a", "--model", str(tmp_path / "mine")).ret == 0
    assert {cell["model"] for cell in recorded.cells()} == {"a", "mine"}
    recorded.run("--model", "typo").stderr.fnmatch_lines(
        ["*unknown model 'typo'*layerclaims extract*"]
    )


def test_must_hold_fails_whatever_the_record_says(recorded):
    recorded.edit("[claims.falls]", "[claims.falls]\nmust_hold = true")
    for arguments in ([], ["--claims-record"]):
        recorded.run(*arguments).assert_outcomes(passed=7, failed=1, xfailed=6)


def test_must_hold_cannot_be_skipped(recorded):
    recorded.edit("[claims.grows]", "[claims.grows]\nmust_hold = true")
    recorded.edit("def test_up", "@pytest.mark.skip\ndef test_up", recorded.tests)
    recorded.run().assert_outcomes(errors=1, skipped=6, xfailed=7)


def test_parts_need_the_argument_and_the_table_shows_when_they_disagree(project):
    project.edit("[claims.grows]", '[claims.grows]\nparts = ["1", "-1"]')
    project.run().stdout.fnmatch_lines(["*must take and use `part`*"])
    project.edit(
        "test_up(claim, model, layer):",
        "test_up(claim, layer, part):\n    return claim.check(int(part))",
        project.tests,
    )
    project.run("-v").stdout.fnmatch_lines(["grows *supported 6/6 layers in 1 of 2 parts"])


def test_an_undefined_statistic_counts_neither_way(project):
    for name in "ab":
        project.add(name, planted(0)[:, [0, 0, 0]])
    project.run("--claims-record")
    assert project.verdicts("grows") == project.verdicts("falls") == ["inconclusive"]


def test_a_damaged_fixture_fails_with_no_verdict_and_no_traceback(recorded):
    recorded.study.model("a").extracted.path.write_bytes(b"x")
    result = recorded.run()
    assert result.ret == 1
    result.stdout.fnmatch_lines(
        ["Run failed: the run is broken*", "  fixtures/tiny/a.safetensors: truncated*"]
    )
    result.stdout.no_fnmatch_line("*Error*")
    assert recorded.verdicts("grows") == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('claim("falls")', 'claim("fals")', "*unknown claim 'fals' (did you mean 'falls'?)*"),
        ('claim("falls")', 'claim("grows")', "*test_up already tests grows*"),
        ("claim.check(alpha)", "pass", "*ended without calling claim.check*"),
        ("[layer])\n", "[layer]); claim.check(1)\n", "*claim.check more than once*"),
        ("[layer]  # down", "", "*needs one value*"),
        (
            "test_down(claim, model, layer)",
            "test_down(claim, model)",
            "*must take and use `layer`*",
        ),
        (
            "import pytest",
            "import pytest, layerclaims\nx = layerclaims.exhibit('gros')(len)",
            "*unknown claim 'gros'*",
        ),
        (
            "import pytest",
            "import pytest, layerclaims\nx = layerclaims.exhibit()(str)",
            "*must return Chart*",
        ),
    ],
)
def test_a_mistake_in_a_test_is_explained(recorded, old, new, message):
    recorded.edit(old, new, recorded.tests)
    result = recorded.run()
    assert result.ret != 0
    result.stdout.fnmatch_lines([message])
    if result.ret == pytest.ExitCode.INTERRUPTED:  # It was not collected, so the last run stands.
        assert recorded.results()["problems"] == []
    else:
        assert recorded.results()["problems"][0]["kind"] == "broken"


@pytest.mark.parametrize("path", ["registration", "record"])
def test_a_bad_stored_file_is_one_message(recorded, path):
    getattr(recorded, path).write_text("<<<<<<< HEAD")
    result = recorded.run()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([f"*{getattr(recorded, path).name}: not*"])


def test_a_test_may_use_other_fixtures(recorded):
    recorded.edit(
        "def test_up(claim, model, layer):",
        "def test_up(claim, model, layer, tmp_path):\n    assert tmp_path.is_dir()",
        recorded.tests,
    )
    assert recorded.run().ret == 0


def test_junit_has_the_verdicts_under_xdist(recorded):
    recorded.run("-n", "2", "--junitxml=junit.xml")
    case = ElementTree.parse(recorded.root / "junit.xml").find(
        ".//testcase[@name='test_down[falls-a-L1]']"
    )
    properties = {element.get("name"): element.get("value") for element in case.iter("property")}
    assert properties["verdict"] == "not supported"
    assert properties["model"] == "a"
    assert properties["layer"] == "1"


def test_a_run_of_other_tests_leaves_the_report_alone(recorded):
    before = (recorded.latest / "results.html").read_bytes()
    (recorded.root / "test_other.py").write_text("def test_other(): assert 1 == 2")
    recorded.run("test_other.py").stdout.no_fnmatch_line("*verdicts*")
    assert (recorded.latest / "results.html").read_bytes() == before


def test_the_document_is_written_without_pytest_html(recorded):
    (recorded.latest / "results.html").unlink()
    assert recorded.run("-p", "no:html").ret == 0
    assert "Variability grows." in (recorded.latest / "results.html").read_text(encoding="utf-8")


def test_a_stale_fixture_is_one_fault_with_its_whole_remedy_and_no_crash(project):
    project.edit("there are {N}", "there were {N}")
    project.run()
    problems = json.loads((project.latest / "results.json").read_bytes())["problems"]
    assert problems
    for problem in problems:
        assert ".safetensors: stale" in problem["text"][:50]


def test_an_unregistered_model_is_not_told_to_record(project):
    project.add("guest", planted(-0.5))
    assert "--claims-record" not in project.run("--model", "guest").stdout.str()
