"""However a claim that must hold fails, following the advice that is printed makes the run pass."""

import re
import shlex

import pytest
from support import layerclaims, planted

from layerclaims.claims.pipeline.importing import revision
from layerclaims.projects.locking import lock

GATE = "--claims-gate"
RECORD = "--claims-record"


@pytest.fixture
def required(project):
    """A project whose only claim, `grows`, must hold and is supported. Nothing is recorded."""
    registration, _, _ = project.registration.read_text().partition("[claims.falls]")
    project.registration.write_text(f"{registration}must_hold = true\n")
    tests, _, _ = project.tests.read_text().rpartition("@pytest.mark.claim")
    project.tests.write_text(tests)
    return project


def failing_run(project, *arguments):
    """Run claims that must fail. Return the summary's lines of problems, and its next step."""
    result = project.run(*arguments)
    assert result.ret == 1
    _, _, status = result.stdout.str().rpartition(" verdicts =")
    problems = re.findall(r"^  (tiny: .*)", status, re.MULTILINE)
    (next_step,) = re.findall(r"^Next: (.*)", status, re.MULTILINE)
    assert RECORD not in " ".join([*problems, next_step])
    return problems, next_step


def use_models(project, exponent):
    for name in "abc":
        project.add(name, planted(exponent))


@pytest.mark.parametrize("options", [[], [GATE], [RECORD], ["--claims-raw"]])
def test_an_unrecorded_claim_that_is_not_supported_needs_another_model(required, options):
    use_models(required, -0.5)
    _, next_step = failing_run(required, *options)
    assert "try another model" in next_step


def test_a_claim_that_was_supported_needs_the_change_undone(required):
    required.run(RECORD)
    use_models(required, -0.5)
    problems, next_step = failing_run(required, GATE)
    assert "must hold, and is not supported" in problems[0]  # before the six changed cells
    assert "Undo the change" in next_step
    assert "by marking it `must_hold`, did not pass" in (required.latest / "summary.md").read_text()
    use_models(required, 0.5)
    assert required.run(GATE).ret == 0


def test_a_claim_that_is_no_longer_required_can_be_recorded(required):
    required.run(RECORD)
    use_models(required, -0.5)
    _, next_step = failing_run(required, GATE)
    assert "remove `must_hold`" in next_step
    required.edit("must_hold = true", "")
    required.run(GATE).stdout.fnmatch_lines([f"Next: *`pytest {RECORD}`*"])
    required.run(RECORD)
    assert required.run(GATE).ret == 0


def test_recording_is_advised_for_a_changed_cell_of_a_claim_that_still_holds(required):
    required.run(RECORD)
    required.add("a", planted(-0.5))
    required.run(GATE).stdout.fnmatch_lines([f"Next: *`pytest {RECORD}`*"])
    required.run(RECORD)
    assert required.run(GATE).ret == 0


def test_a_failed_requirement_comes_before_recording_another_claim(project):
    project.edit("[claims.grows]", "[claims.grows]\nmust_hold = true")
    project.edit("{ above = 0 }", "{ above = 9 }")
    project.run(GATE).stdout.fnmatch_lines(["Next: A claim that must hold is not supported*"])


def test_an_interval_that_straddles_the_bound_needs_more_data(required):
    required.run(RECORD)
    required.edit("{ above = 0 }", "{ above = 0.5 }")
    problems, next_step = failing_run(required, GATE)
    assert "must hold, and is inconclusive" in problems[0]
    assert "Add data" in next_step


def test_an_undefined_cell_needs_its_own_remedy_and_not_more_data(required):
    required.run(RECORD)
    good_test = required.tests.read_text()
    raises = "raise layerclaims.Defect('the labels are off', 'Mend them')\n    claim.check"
    required.tests.write_text("import layerclaims\n" + good_test.replace("claim.check", raises))
    problems, next_step = failing_run(required, GATE)
    assert "Mend them" in problems[0]
    assert "Follow the remedy" in next_step
    required.tests.write_text(good_test)
    assert required.run(GATE).ret == 0


def test_missing_evidence_gets_the_commands_for_the_claim_that_must_hold(required):
    required.edit("must_hold = true", 'must_hold = true\ncohorts = ["tiny"]')
    required.edit("[cohorts.tiny]", '[cohorts.spare]\nmodels = ["d"]\n\n[cohorts.tiny]')
    required.extend(
        '[claims.other]\nstatement = "."\nstatus = "post hoc"\ncriterion = { above = 0 }',
        "@pytest.mark.claim('other')\ndef test_other(claim, model):\n    claim.check(1)",
    )
    for name in "ab":
        required.study.model(name).extracted.path.unlink()
    _, next_step = failing_run(required)
    assert re.findall(r"`layerclaims extract tiny --model (\w)`", next_step) == ["a", "b"]
    use_models(required, 0.5)
    assert required.run().ret == 0


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ("def test_up", "@pytest.mark.skip\ndef test_up", "Remove the `skip` or `xfail` marker"),
        ("claim.check", "pytest.skip('later')\n    claim.check", "Remove the cause"),
    ],
)
def test_a_skipped_test_must_run(required, old, new, advice):
    required.edit(old, new, required.tests)
    _, next_step = failing_run(required)
    assert advice in next_step


@pytest.fixture
def unverified(required):
    """The registration says where a model's weights are, but its evidence was imported."""
    required.extend('[models."a"]\nload = "nightly"')
    required.add("a", planted(0.5))
    return required


@pytest.mark.parametrize("is_locked", [False, True])
def test_unverified_weights_can_be_pinned(unverified, is_locked):
    if is_locked:
        lock(unverified.study, None)
    (problem,), next_step = failing_run(unverified, GATE)
    assert "Show which weights" in next_step
    line, table = re.search(r'set (revision = "\w+") under (\S+)', problem).groups()
    unverified.edit(table, f"{table}\n{line}")
    if is_locked:
        command = re.search(r"`layerclaims (lock [^`]+)`", problem)[1]
        layerclaims(*shlex.split(command), cwd=unverified.root)
    assert unverified.run(GATE).ret == 0


def test_unverified_weights_can_be_named_by_their_digest(unverified):
    (problem,), _ = failing_run(unverified, GATE)
    option = re.search(r"`(--claims-digest [^`]+)`", problem)[1]
    digest = revision(unverified.root / "states.npy")
    assert unverified.run(GATE, *option.replace("DIGEST", digest).split()).ret == 0
