"""What the installed plugin does where it is not wanted, and what a claims run never does."""

import subprocess
import sys


def test_an_unrelated_project_keeps_its_options_fixtures_and_files(pytester):
    pytester.mkdir("preregistration").joinpath("plan.toml").write_text('title = "Not ours"')
    pytester.makeconftest('def pytest_addoption(parser): parser.addoption("--model")')
    pytester.makepyfile("""
        import sys

        def test_untouched(pytestconfig):
            assert pytestconfig.getoption("model") == "theirs"
            assert not pytestconfig.getoption("htmlpath")
            ours = {name for name in sys.modules if name.startswith("layerclaims")}
            assert ours == {"layerclaims", "layerclaims.pytest_plugin"}
            assert not {"numpy", "pandas"} & sys.modules.keys()
    """)
    pytester.runpytest_subprocess("--model=theirs").assert_outcomes(passed=1)
    assert not (pytester.path / "reports").exists()


def test_a_claims_run_imports_no_torch_and_opens_no_socket(recorded, pytester):
    pytester.makeconftest("""
        import sys

        used = []
        sys.addaudithook(lambda event, _: event == "socket.connect" and used.append(event))

        def pytest_unconfigure():
            print("used:", [*used, *sys.modules.keys() & {"torch", "transformers"}])
    """)
    result = pytester.runpytest_subprocess()
    assert result.ret == 0
    result.stdout.fnmatch_lines(["used: [[]]"])


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "layerclaims", "--help"],
        capture_output=True,
        text=True,
    )
    assert "extract" in done.stdout
    assert not {"numpy", "pandas", "pydantic", "torch"} & set(done.stderr.split())


def test_a_projects_own_hook_for_the_html_table_works_beside_ours(recorded, pytester):
    pytester.makeconftest("""
        def pytest_html_results_table_row(cells):
            cells.pop()
            cells.insert(1, "<td>theirs</td>")
    """)
    assert recorded.run().ret == 0
    page = (recorded.latest / "results.html").read_text("utf-8")
    assert "theirs" in page
    assert "grows-overall-tiny" in page
