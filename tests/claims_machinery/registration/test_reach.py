"""Which edits to a project's code can affect a claim."""

import pytest

from layerclaims.claims.registration.reach import Program

TEST = """\
import pytest
import helpers
from layerclaims import texts
from tools import scale

BOUNDS = {"low": 0}

@pytest.mark.claim("a")
def test_a(claim, model, offset):
    heads = helpers.read(model)
    claim.check(scale(heads) + offset + BOUNDS["low"])

@pytest.mark.claim("b")
def test_b(claim, model):
    claim.check(texts.anisotropy(model))

class TestMore:
    shift = 1

    @pytest.mark.claim("c")
    def test_c(self, claim):
        claim.check(self.shift)

    @pytest.mark.claim("d")
    def test_d(self, claim):
        claim.check(4)
"""
CODE = {
    "test_study.py": TEST,
    "helpers.py": "SIZE = 3\ndef read(model):\n    return SIZE\ndef draw(study):\n    return 5\n",
    "tools/__init__.py": "from .inner import scale\n",
    "tools/inner.py": "def scale(x):\n    return 2 * x\n",
    "conftest.py": "import pytest\n@pytest.fixture\ndef offset():\n    return 7\n",
}
EVERY_CLAIM = "abcd"


def affected_claims(edited_code, code=CODE):
    """Return the claims that an edit affects, as a string of their one-letter ids."""
    before, after = Program(code), Program(edited_code)
    affected = ""
    for claim in EVERY_CLAIM:
        if before.reach_of_test(claim).files_changed_in(after.reach_of_test(claim)):
            affected += claim
    return affected


@pytest.mark.parametrize(
    ("path", "old", "new", "expected"),
    [
        ("helpers.py", "SIZE = 3", "SIZE = 4", "a"),
        ("helpers.py", "return 5", "return 6", ""),
        ("tools/inner.py", "2 * x", "3 * x", "a"),
        ("conftest.py", "return 7", "return 8", "a"),
        ("test_study.py", "shift = 1", "shift = 2", "cd"),
        ("test_study.py", "check(4)", "check(5)", "d"),
        ("test_study.py", "import texts", "import pairs as texts", "b"),
        ("test_study.py", "import texts", "import plots, texts", ""),
        ("test_study.py", "def test_b(", "def test_renamed(", ""),
        ("test_study.py", 'claim("b")', 'claim("b", "e")', ""),
        ("test_study.py", 'claim("b")', 'claim("b"', EVERY_CLAIM),
    ],
)
def test_an_edit_affects_the_claims_that_reach_it(path, old, new, expected):
    assert old in CODE[path]
    assert affected_claims(CODE | {path: CODE[path].replace(old, new)}) == expected


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ("def heads(study):\n    return 1", ""),
        ("import matplotlib.pyplot as plt\nplt.style.use('ggplot')", ""),
        ("COLOURS = {}\nfor name in 'xy':\n    COLOURS[name] = 1", ""),
        ("if __name__ == '__main__':\n    pytest.main()", ""),
        ("BOUNDS['low'] = 9", "a"),
        ("BOUNDS.update(low=9)", "a"),
        ("def figure(study):\n    BOUNDS['low'] = 9", "a"),
        ("def figure(study):\n    global scale\n    scale = abs", "a"),
        ("def scale(x):\n    return 9", "a"),
        ("@pytest.fixture(name='offset')\ndef other():\n    return 9", "a"),
        ("texts.anisotropy = print", EVERY_CLAIM),
        ("setattr(texts, 'anisotropy', print)", EVERY_CLAIM),
        ("helpers.configure(9)", EVERY_CLAIM),
        ("@helpers.register\ndef metric():\n    return 9", EVERY_CLAIM),
        ("@pytest.fixture(autouse=True)\ndef patched():\n    return 9", EVERY_CLAIM),
        ("pytestmark = pytest.mark.skip", EVERY_CLAIM),
    ],
)
def test_added_code_affects_the_claims_that_it_can_change(added, expected):
    assert affected_claims(CODE | {"test_study.py": f"{TEST}\n{added}\n"}) == expected


@pytest.mark.parametrize("lookup", ["getattr(helpers, model.id)", "eval(model.id)"])
def test_a_name_that_is_computed_can_reach_anything(lookup):
    code = CODE | {"test_study.py": TEST.replace("helpers.read", lookup)}
    edited = code | {"helpers.py": CODE["helpers.py"].replace("return 5", "return 6")}
    assert affected_claims(edited, code) == "a"


def test_a_marker_that_does_not_spell_out_its_claims_still_has_its_test_covered():
    code = CODE | {"test_study.py": TEST.replace('claim("b")', "claim(*NAMES)")}
    edited = code | {"test_study.py": code["test_study.py"].replace("anisotropy", "geometry")}
    assert affected_claims(edited, code) == "b"


def test_swapping_two_assignments_to_one_name_is_a_change():
    code = CODE | {"helpers.py": "SIZE = 1\nSIZE = 2\ndef read(model):\n    return SIZE\n"}
    edited = code | {"helpers.py": "SIZE = 2\nSIZE = 1\ndef read(model):\n    return SIZE\n"}
    assert affected_claims(edited, code) == "a"


WITH_LOW = "def with_low(bounds, low):\n    bounds['low'] = low\n    return bounds\n"


@pytest.mark.parametrize(
    "added",
    [
        "other = BOUNDS\nother['low'] = 9",
        "_ = BOUNDS.update(low=9)",
        "old = BOUNDS.pop('low')",
        WITH_LOW + "FIGURE = with_low(BOUNDS, 9)",
        WITH_LOW + "FIGURE = with_low(low=9, bounds=BOUNDS)",
        WITH_LOW + "FIGURES = list(map(with_low, [BOUNDS], [9]))",
        WITH_LOW + "alias = with_low\nFIGURE = alias(BOUNDS, 9)",
        "for bounds in [BOUNDS]:\n    bounds['low'] = 9",
        "ALL = {'one': BOUNDS}\nALL['one']['low'] = 9",
        "_ = [bounds.clear() for bounds in (BOUNDS,)]",
        "change = BOUNDS.update\n_ = change(low=9)",
        "_ = dict.update(BOUNDS, low=9)",
        "def get():\n    return BOUNDS\ndef figure(study):\n    get()['low'] = 9",
        "def figure(study, bounds=BOUNDS):\n    bounds |= {'low': 9}",
        "@pytest.fixture\ndef bounds():\n    return BOUNDS\ndef test_x(bounds): bounds.clear()",
        "match BOUNDS:\n    case bounds:\n        bounds['low'] = 9",
        "_ = getattr(BOUNDS, 'update')(low=9)",
        "from unittest import mock\n_ = mock.patch.dict(BOUNDS, low=9).start()",
        "class Style:\n    bounds = BOUNDS\nStyle.bounds['low'] = 9",
        "module = helpers\nmodule.SIZE = 9",
        "def figure(study):\n    import helpers as h\n    h.SIZE = 9",
        "import sys\ndef figure(study):\n    found = sys.modules['helpers']\n    found.SIZE = 9",
        "class Box:\n    def __init__(self, content):\n        self.content = content\n"
        "    def spoil(self):\n        self.content['low'] = 9\n_ = Box(BOUNDS).spoil()",
    ],
)
def test_changing_an_object_by_any_route_affects_the_claim_that_uses_it(added):
    assert affected_claims(CODE | {"test_study.py": f"{TEST}\n{added}\n"}) == "a"


@pytest.mark.parametrize(
    "added",
    [
        "LOW = BOUNDS['low']",
        "rows = {}\nfor key in BOUNDS:\n    rows.setdefault(key, []).append(1)",
        "other = dict(BOUNDS)\nother['low'] = 9",
        WITH_LOW + "FIGURE = with_low({**BOUNDS}, 9)",
        "def figure(study):\n    rows = []\n    rows.append(BOUNDS['low'])\n    rows.sort()",
        "def figure(study):\n    frame = texts.table(study, BOUNDS)\n    frame['x'] = scale(1)",
        "import matplotlib.pyplot as plt\ndef figure(study):\n"
        "    _, ax = plt.subplots(len(BOUNDS))\n    ax.plot(helpers.read(1), BOUNDS.get('low'))",
        "def test_x(monkeypatch):\n    monkeypatch.setitem(BOUNDS, 'low', 9)",
        "@pytest.mark.claim('e')\ndef test_e(claim, offset):\n    claim.check(BOUNDS['low'])",
    ],
)
def test_reading_or_copying_an_object_affects_no_claim(added):
    assert affected_claims(CODE | {"test_study.py": f"{TEST}\n{added}\n"}) == ""


@pytest.mark.parametrize("body", ["global SIZE\n    SIZE = 9", "read.limit = 9"])
def test_a_new_call_of_an_old_function_that_changes_something_counts(body):
    code = CODE | {"helpers.py": f"{CODE['helpers.py']}def enlarge():\n    {body}\n"}
    assert affected_claims(code | {"test_study.py": f"{TEST}_ = helpers.enlarge()\n"}, code) == "a"


def test_a_star_import_reaches_only_the_names_that_are_used():
    code = CODE | {"test_study.py": TEST.replace("import scale", "import *")}
    assert affected_claims(code | {"helpers.py": code["helpers.py"].replace("5", "6")}, code) == ""
    assert affected_claims(code | {"tools/inner.py": "scale = abs\n"}, code) == "a"


@pytest.mark.parametrize("name", ["'offset'", "model.id"])
def test_a_fixture_that_is_looked_up_is_reached_but_a_figure_is_not(name):
    test = TEST.replace("model, offset", "model, request")
    code = CODE | {"test_study.py": test.replace("+ offset", f"+ request.getfixturevalue({name})")}
    figure = "from layerclaims import Chart\ndef figure(study):\n    return Chart()\n"
    assert affected_claims(code | {"test_study.py": code["test_study.py"] + figure}, code) == ""
    assert (
        affected_claims(code | {"conftest.py": code["conftest.py"].replace("7", "8")}, code) == "a"
    )
