"""Which project a run is of."""

import shutil

import pytest
from support import Project, planted


@pytest.fixture
def repository(preloaded, offline, pytester):
    """Two projects, of which only the first has evidence."""
    pytester.mkdir(".git")
    first, second = (Project(pytester.path / "studies" / name) for name in ("first", "second"))
    for project in (first, second):
        project.edit("below = 0", "below = 9")
    for name in "abc":
        first.add(name, planted(0.5))
    return pytester


@pytest.mark.parametrize("paths", [["studies/first", "studies/second"], ["studies"], []])
def test_two_projects_in_one_run_are_refused(repository, paths):
    result = repository.runpytest_subprocess("--claims-gate", "--import-mode=importlib", *paths)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*first and *second are separate*once for each*"])


@pytest.mark.parametrize(("name", "code"), [("first", 0), ("second", 1)])
def test_a_named_project_is_judged_on_its_own_evidence(repository, monkeypatch, name, code):
    assert repository.runpytest("--claims-gate", f"studies/{name}/tests").ret == code
    monkeypatch.chdir("studies/first")
    assert repository.runpytest("--claims-gate", f"../{name}").ret == code


def test_the_only_project_is_found_from_the_repositorys_root(repository):
    shutil.rmtree("studies/second")
    repository.runpytest("--claims-gate", "-n", "2").assert_outcomes(passed=15)
    repository.runpytest().stdout.fnmatch_lines(
        ["*Name that folder, as in `pytest studies/first`."]
    )


def test_the_tests_of_a_project_inside_this_one_are_refused(recorded):
    Project(recorded.root / "inner")
    result = recorded.run("--claims-gate", "--import-mode=importlib")
    assert result.ret != 0
    result.stdout.fnmatch_lines(["*belongs to the project in *inner*--ignore*"])
    assert recorded.run("--claims-gate", "--ignore=inner").ret == 0
