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

@pytest.mark.claim("mean")
def test_mean(claim, model):
    %s
"""


@pytest.mark.parametrize(
    ("key", "body"),
    [
        ("mesure", "claim.check(magnitudes.mean_exponent(model, 'all', **claim.settings))"),
        ("mesure", "claim.check(magnitudes.scaling(model, **claim.settings).exponent[1])"),
        ("size", "found = own(model, **claim.settings); claim.check(found)"),
    ],
)
def test_a_setting_that_the_function_lacks_is_named(project, key, body):
    project.extend(CLAIM % key, TEST % body)
    result = project.run("-k", "test_mean")
    result.stdout.fnmatch_lines([f"*tiny.toml: claims.mean: unknown setting '{key}'*Correct it*"])
    result.assert_outcomes(failed=4)


def test_another_type_error_is_a_crash(project):
    body = "raise TypeError(\"unexpected keyword argument 'measure'\")"
    project.extend(CLAIM % "measure", TEST % body)
    project.run("-k", "test_mean").stdout.fnmatch_lines(["*test_mean crashed: TypeError*"])
