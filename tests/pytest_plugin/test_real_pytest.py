"""A cell is an ordinary pytest item, and an overall verdict does not depend on which ran."""

import sys
from unittest import mock

import pytest
from support import import_states, planted

from layerclaims import open_study
from layerclaims.claims.verdicts import cell_verdict

FIXTURES = """\
import pytest
from layerclaims import magnitudes

@pytest.fixture
def alpha(model, layer, part, tmp_path, request):
    log = request.config.rootpath / "log"
    with log.open("a") as file:
        print("up", model.id, layer, repr(part), file=file)
    yield magnitudes.scaling(model).exponent[layer]
    with log.open("a") as file:
        print("down", model.id, layer, repr(part), file=file)

@pytest.mark.claim("grows", "falls")
def test_it(claim, alpha):
    claim.check(alpha)
"""


@pytest.fixture
def with_fixtures(recorded):
    """A project whose one test gets its statistic from a pytest fixture that logs its calls."""
    recorded.tests.write_text(FIXTURES)
    return recorded


@pytest.mark.parametrize("selection", ["grows", "grows and overall", "grows-b or grows-overall"])
def test_a_fixture_gets_each_cells_own_arguments_once(with_fixtures, selection):
    assert with_fixtures.run("-k", selection).ret == 0
    lines = (with_fixtures.root / "log").read_text().splitlines()
    assert sorted(lines[::2]) == [f"up {m} {layer} ''" for m in "abc" for layer in (1, 2)]
    assert [line.replace("up", "down") for line in lines[::2]] == lines[1::2]


@pytest.mark.parametrize("arguments", [["-k", "overall"], ["-n", "2"], ["-p", "backwards"]])
def test_an_overall_verdict_is_the_same_however_it_is_reached(with_fixtures, pytester, arguments):
    pytester.makepyfile(backwards="def pytest_collection_modifyitems(items): items.reverse()")
    pytester.syspathinsert()
    with_fixtures.add("a", planted(-0.5))

    def verdicts(*arguments):
        with_fixtures.run(*arguments)
        claims = with_fixtures.results()["studies"]["tiny"]["claims"]
        return {name: (claim["verdicts"], claim["cells"]) for name, claim in claims.items()}

    assert verdicts(*arguments) == verdicts()


def test_a_fixture_of_a_model_without_evidence_or_without_the_layer(with_fixtures):
    with_fixtures.study.model("a").extracted.path.unlink()
    with_fixtures.add("b", planted(0.5, layers=2))
    with_fixtures.run("--claims-record", "-k", "grows").assert_outcomes(
        passed=3, skipped=2, xfailed=1
    )


def test_a_crash_in_a_fixture_gives_no_overall_verdict(with_fixtures):
    with_fixtures.edit("    yield", "    1 / (layer - 2)\n    yield", with_fixtures.tests)
    result = with_fixtures.run("-k", "grows-overall")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*1 / (layer - 2)", "*test_it crashed: ZeroDivisionError*"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "@pytest.fixture\n",
            "@pytest.fixture(params=[0, 100])\n",
            "*alpha has several values*`parts`*",
        ),
        (
            "@pytest.fixture\n",
            "@pytest.fixture(scope='module')\n",
            "*alpha has the scope 'module'*memoise*",
        ),
        (
            "import pytest\n",
            "import pytest, unittest\nclass Old(unittest.TestCase):\n"
            "    @pytest.mark.claim('grows')\n    def test_old(self): pass\n",
            "*Old: *pytest cannot parametrize a unittest.TestCase*",
        ),
    ],
)
def test_a_use_that_cannot_be_served_is_refused_at_collection(with_fixtures, old, new, message):
    with_fixtures.edit(old, new, with_fixtures.tests)
    result = with_fixtures.run()
    assert result.ret == pytest.ExitCode.INTERRUPTED
    result.stdout.fnmatch_lines([message])


def test_a_failing_cell_shows_its_line_and_its_locals(recorded):
    result = recorded.run("--claims-raw", "-l", "-k", "falls-a-L1")
    result.stdout.fnmatch_lines(
        [">*claim.check(alpha)", "E*not supported*", "alpha*<Estimate 0.5*"]
    )


def test_the_debugger_stops_in_the_test(recorded, pytester):
    recorded.add("a", planted(-0.5))
    command = [sys.executable, "-m", "pytest", "--pdb", "-k", "falls-a-L1"]
    result = pytester.run(
        *command, stdin=b"p ('seen', layer, model.id, round(float(alpha), 1))\nc\n"
    )
    result.stdout.fnmatch_lines(["*test_tiny.py(*)test_down()", "*('seen', 1, 'a', -0.5)"])


def test_each_cell_is_judged_once_for_its_own_item_and_its_overall_verdict(recorded, monkeypatch):
    spy = mock.Mock(wraps=cell_verdict.judge_cell)
    monkeypatch.setattr(cell_verdict, "judge_cell", spy)
    recorded.run().assert_outcomes(passed=7, xfailed=7)
    assert spy.call_count == len(recorded.cells()) == 12


def test_a_model_in_two_cohorts_gets_the_correction_of_each(project):
    project.edit(
        "criterion = { above = 0 }", 'criterion = { p_below = 0.05, correction = "bonferroni" }'
    )
    project.edit(
        "claim.check(magnitudes.scaling(model).exponent[layer])",
        "claim.check(Estimate(1, pvalue=0.01))",
        project.tests,
    )
    project.edit("import magnitudes", "import Estimate, magnitudes", project.tests)
    project.extend('[cohorts.alone]\nmodels = ["a"]')
    project.run("-k", "grows")
    assert project.verdicts("grows") == ["not supported", "supported"]  # of 6 cells, and of 2


def test_a_test_cannot_swallow_its_verdict(recorded):
    swallowed = "try: claim.check(alpha)\n    except BaseException: pass"
    recorded.edit("claim.check(alpha)", swallowed, recorded.tests)
    recorded.run("--claims-raw", "-k", "falls").assert_outcomes(failed=7)


def test_a_crash_after_a_check_that_passed_gives_no_verdict(recorded):
    recorded.edit("[layer])\n", "[layer]); 1 / 0\n", recorded.tests)
    recorded.run("-k", "grows").assert_outcomes(failed=7)
    assert recorded.results()["studies"] == {}


def test_a_test_that_changes_its_settings_changes_no_other_cell(project):
    project.edit("[claims.grows]", "[claims.grows]\nsettings.left = [1]")
    project.edit(
        "claim.check(magnitudes.scaling(model).exponent[layer])",
        "claim.check(claim.settings['left'].pop())",
        project.tests,
    )
    project.run("-k", "grows").assert_outcomes(passed=7)


@pytest.mark.parametrize("arguments", [[], ["--model", "b"]])
def test_bonferronis_family_is_the_cohorts_cells_whatever_their_depths(project, arguments):
    project.edit(
        "layers = [1, 2]\ncriterion = { above = 0 }",
        'layers = "all"\ncriterion = { p_below = 0.05, correction = "bonferroni" }',
    )
    project.edit(
        "claim.check(magnitudes.scaling(model).exponent[layer])",
        "claim.check(Estimate(1, pvalue=0.001))",
        project.tests,
    )
    project.edit("import magnitudes", "import Estimate, magnitudes", project.tests)
    project.add("b", planted(0.5, layers=7))
    project.run("-k", "grows", *arguments)
    cells = project.results()["studies"]["tiny"]["claims"]["grows"]["cells"]
    assert [cell["pvalue"] for cell in cells] == pytest.approx([0.001 * (3 + 7 + 3)] * len(cells))


UNITTEST_CLASSES = """
import unittest
from unittest import mock

class Marked(unittest.TestCase):
    pytestmark = pytest.mark.filterwarnings("error")
    def test_marked(self): pass

class Mocked(unittest.TestCase):
    client = mock.Mock()
    def test_mocked(self): pass
"""


def test_a_unittest_class_that_tests_no_claim_is_left_alone(project):
    project.extend("", UNITTEST_CLASSES)
    project.run("-k", "Marked or Mocked").assert_outcomes(passed=2)


@pytest.fixture
def two_studies(project):
    """A project with a second study, "twin", whose claims have the same ids and other evidence."""
    (project.root / "preregistration/twin.toml").write_bytes(project.registration.read_bytes())
    for name in "abc":
        import_states(open_study("twin", project.root).model(name), planted(-0.5))
    return project


def test_one_test_serves_claims_of_the_same_id_in_two_studies(two_studies):
    marker = '@pytest.mark.claim("grows")'
    both = f'{marker}\n@pytest.mark.claim("grows", study="twin")'
    two_studies.edit(marker, both, two_studies.tests)
    two_studies.run("-k", "grows-overall")
    assert two_studies.verdicts("grows") == ["supported"]
    assert two_studies.verdicts("grows", "twin") == ["not supported"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("@pytest.mark.claim\ndef test_it(claim): pass", "*the marker needs a claim's id*"),
        ("@layerclaims.exhibit()\ndef table(study): pass", "*as it names no claim*test_twin.py*"),
    ],
)
def test_a_missing_id_is_named_as_the_fault_among_several_studies(two_studies, code, message):
    two_studies.tests.with_name("test_other.py").write_text(f"import layerclaims, pytest\n{code}")
    two_studies.run().stdout.fnmatch_lines([message])
