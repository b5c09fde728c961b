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
    before, after = Program(code), Program(edited_code)
    return "".join(
        claim
        for claim in EVERY_CLAIM
        if before.reach_of_test(claim).files_changed_in(after.reach_of_test(claim))
    )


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
