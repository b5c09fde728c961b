import pytest
from support import TEMPLATES, planted

from layerclaims import LayerclaimsError
from layerclaims.claims.registration.lock import Lock
from layerclaims.projects.locking import lock

both_ways = pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["serial", "xdist"])


def assert_gate_fails(project, workers, *lines):
    """Run the gate, check that it fails with output that matches each line, and return the run."""
    result = project.run("--claims-gate", *workers)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    assert project.results()["passed"] is False
    result.stdout.fnmatch_lines(["Gate failed*"])
    for line in lines:
        result.stdout.fnmatch_lines([line])
    return result


@both_ways
def test_green_while_the_verdicts_are_as_recorded(recorded, workers):
    before = recorded.record.read_bytes(), recorded.cells()
    result = recorded.run("--claims-gate", *workers)
    result.assert_outcomes(passed=8, xfailed=7)
    assert result.ret == 0
    assert (recorded.record.read_bytes(), recorded.cells()) == before


@both_ways
def test_red_for_a_flip_in_either_direction(recorded, workers):
    for name in "ab":
        recorded.add(name, planted(-0.5))
    result = assert_gate_fails(
        recorded,
        workers,
        "*grows-overall-tiny was supported, and is now not supported*",
        "*falls-overall-tiny was not supported, and is now supported*",
    )
    result.assert_outcomes(failed=10, passed=3, xfailed=2)


def test_red_for_a_flipped_cell_that_leaves_the_overall_verdict(recorded):
    recorded.add("a", planted(-0.5))
    assert_gate_fails(recorded, [], "*grows-a-L1 was supported*").assert_outcomes(
        failed=4, passed=6, xfailed=5
    )


@both_ways
def test_red_for_a_deleted_fixture_though_the_others_decide(recorded, workers):
    recorded.study.model("a").extracted.path.unlink()
    assert_gate_fails(
        recorded, workers, "*required evidence is missing*`layerclaims extract tiny --model a`*"
    )


@both_ways
def test_red_for_a_deleted_test(recorded, workers):
    recorded.edit('@pytest.mark.claim("falls")\ndef test_down', "def unused", recorded.tests)
    assert_gate_fails(recorded, workers, "*no test gave a verdict on the registered claim falls*")


@both_ways
def test_red_for_a_crash_in_a_claim_recorded_as_not_supported(recorded, workers):
    recorded.edit("  # down", "; assert 1 == 2", recorded.tests)
    assert_gate_fails(recorded, workers, "*test_down crashed: AssertionError*").assert_outcomes(
        failed=7, passed=8
    )
    assert "falls" not in recorded.results()["studies"]["tiny"]["claims"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def test_down", "@pytest.mark.skip\ndef test_down"),
        ("  # down", "; pytest.skip()"),
        ("  # down", "; pytest.xfail()"),
        (
            "def test_down(claim, model, layer):",
            "@pytest.mark.xfail\ndef test_down(claim, model, layer):\n    1 / 0",
        ),
    ],
)
def test_red_for_a_silenced_test(recorded, old, new):
    recorded.edit(old, new, recorded.tests)
    assert_gate_fails(recorded, [])


def test_red_with_every_test_deleted(recorded):
    recorded.tests.unlink()
    assert_gate_fails(recorded, [], "*registered claim grows*")


def test_red_for_a_claim_dropped_from_the_registration_and_the_tests(recorded):
    recorded.registration.write_text(TEMPLATES.partition("[claims.falls]")[0])
    recorded.edit('@pytest.mark.claim("falls")\ndef test_down', "def unused", recorded.tests)
    assert_gate_fails(
        recorded, [], "*falls for tiny is on record, but the registration no longer has it*"
    )
    assert recorded.run("--claims-record").ret == 0
    assert "falls" not in recorded.record.read_text()
    assert recorded.run("--claims-gate").ret == 0


def test_red_for_a_moved_goalpost_until_it_is_amended(project):
    lock(project.study, None)
    project.run("--claims-record")
    project.edit("above = 0", "above = 0.1")
    assert_gate_fails(
        project, [], "*changed since its lock: claims.grows.criterion.above: 0.0 -> 0.1*"
    )
    lock(project.study, "A <b>reviewer</b> asked.")
    assert project.run("--claims-gate").ret == 0
    html = (project.latest / "results.html").read_text(encoding="utf-8")
    assert "A &lt;b&gt;reviewer&lt;/b&gt; asked." in html
    assert "before the lock" in html
    assert html.count("was changed after the lock") == 2  # on its finding, and in its section
    project.study.lock_path.unlink()
    with pytest.raises(LayerclaimsError, match="Restore it from version control"):
        lock(project.study, None)
    Lock.of(project.study.meaning()).write(project.study.lock_path)
    assert_gate_fails(project, [], "*tiny.lock: deleted or replaced*")


def test_red_for_a_registered_claim_until_there_is_a_lock(recorded):
    recorded.edit('"post hoc"', '"registered"')
    assert_gate_fails(
        recorded, [], '*grows is "registered", and the study has no lock*`layerclaims lock tiny`*'
    )
    lock(recorded.study, None)
    assert recorded.run("--claims-gate").ret == 0


def test_red_for_a_deleted_lock_that_was_made_after_the_record(recorded):
    lock(recorded.study, None)
    recorded.study.lock_path.unlink()
    assert_gate_fails(recorded, [], "*tiny.lock: deleted or replaced*")
    recorded.run("--claims-record").stdout.fnmatch_lines(["*tiny's lock: * -> (removed)"])


def test_evidence_made_after_the_lock_is_said_to_be(project):
    lock(project.study, None)
    project.run("--claims-record")
    project.add("a", planted(0.6))
    project.run()
    models = project.results()["studies"]["tiny"]["models"]
    assert [models[name]["timing"] for name in "ab"] == ["after the lock", "before the lock"]


@pytest.mark.parametrize(
    "selection",
    [
        ["-k", "grows"],
        ["-m", "claim"],
        ["--model", "a"],
        ["--deselect", "x"],
        ["tests/claims/test_tiny.py::test_up"],
        ["--claims-raw"],
    ],
)
def test_refuses_a_selection(project, selection):
    result = project.run("--claims-gate", *selection)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*--claims-gate*"])
