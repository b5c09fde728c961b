import pytest

CLAIM = """
[claims.mean]
statement = "s"
status = "post hoc"
criterion = { above = 0 }
settings = { %s = "proj" }
"""
TEST = """
def own(model, *, scale):
    return 1

def anything(model, **options):
    return 1

@pytest.mark.claim("mean")
def test_mean(claim, model):
    %s
"""


@pytest.mark.parametrize(
    ("key", "body", "message"),
    [
        (
            "mesure",
            "claim.check(magnitudes.mean_exponent(model, 'all', **claim.settings))",
            "(did you mean 'measure'?). Allowed: measure, estimator, *magnitudes.mean_exponent.",
        ),
        ("size", "found = own(model, **claim.settings); claim.check(found)", "Allowed: scale, *"),
        ("scale", "claim.check(own(model, scale=2, **claim.settings))", "none is defined*"),
    ],
)
def test_a_setting_that_the_function_lacks_is_refused_before_any_cell_runs(
    project, key, body, message
):
    project.extend(CLAIM % key, TEST % body)
    result = project.run("--collect-only")
    result.stdout.fnmatch_lines([f"*tiny.toml: claims.mean: unknown setting '{key}'*{message}"])
    assert result.ret == pytest.ExitCode.INTERRUPTED


@pytest.mark.parametrize(
    "body",
    [
        "claim.check(magnitudes.mean_exponent(model, 'all', **claim.settings))",
        "claim.check(anything(model, **claim.settings))",
        "claim.check(own(model, **claim.settings) if claim.id == 'other' else 1)",
        "own = anything; claim.check(own(model, **claim.settings))",
        "if claim.id == 'mean': return claim.check(1)\n    own(model, **claim.settings)",
    ],
)
def test_a_test_that_works_is_not_refused(project, body):
    project.extend(CLAIM % "measure", TEST % body)
    project.run("-k", "test_mean").assert_outcomes(passed=4)


def test_another_type_error_is_a_crash_whatever_it_says(project):
    body = "raise TypeError(\"unexpected keyword argument 'measure'\")"
    project.extend(CLAIM % "measure", TEST % body)
    project.run("-k", "test_mean").stdout.fnmatch_lines(["*test_mean crashed: TypeError*"])
