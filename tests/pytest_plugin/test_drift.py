"""A verdict can stand while its value moves."""

import json

import pytest
from support import planted


def forget_values(project):
    """Leave the record as release 0.1.0 wrote it."""
    content = json.loads(project.record.read_text())
    del content["values"]
    project.record.write_text(json.dumps(content | {"format": 1}))


def test_a_move_is_shown_and_fails_nothing_by_default(recorded):
    assert recorded.run("--claims-gate").ret == 0
    assert recorded.results()["moved"] == []
    recorded.add("b", planted(0.8))
    assert recorded.run("--claims-gate").ret == 0
    summary = (recorded.latest / "summary.md").read_text("utf-8")
    row = next(line for line in summary.splitlines() if "| grows |" in line)
    cell, *numbers = row.strip("| ").split(" | ")[2:]
    assert cell.startswith("b, layer")
    # The recorded exponent, the newly planted one, and the move between them.
    assert [float(number) for number in numbers] == pytest.approx([0.5, 0.8, 0.3], abs=0.03)


@pytest.mark.parametrize(("alpha", "code"), [(0.55, 0), (0.65, 1), (0.35, 1)])
def test_a_move_past_the_tolerance_fails_until_it_is_recorded(recorded, alpha, code):
    recorded.edit("[claims.grows]", "[claims.grows]\ntolerance = 0.1")
    recorded.add("b", planted(alpha))
    result = recorded.run("--claims-gate")
    assert result.ret == code
    assert ("past its tolerance of 0.1" in result.stdout.str()) == bool(code)
    recorded.run("--claims-record")
    assert recorded.run("--claims-gate").ret == 0


def test_a_released_record_opens_and_gains_values(recorded):
    with_values = recorded.record.read_text()
    forget_values(recorded)
    assert recorded.run("--claims-gate").ret == 0
    recorded.edit("[claims.grows]", "[claims.grows]\ntolerance = 0.1")
    recorded.run("--claims-gate").stdout.fnmatch_lines(
        ["*has a tolerance, but its values are not on record*"]
    )
    recorded.run("--claims-record")
    assert recorded.record.read_text() == with_values
