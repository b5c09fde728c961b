"""The lock covers the analysis, and only what it does."""

import json
import shutil

import pytest
from support import PAIRS, ROOT, ROWS, TEXTS, Project, import_states, planted, start

from layerclaims import LayerclaimsError, open_study
from layerclaims.errors import StaleEvidence
from layerclaims.projects.locking import lock

FILES = {
    "conftest.py": "pytest_plugins = ['tools.fixtures']\n",
    "tools/__init__.py": "from . import inner\n",
    "tools/fixtures.py": "A = 1\n",
    "tools/inner.py": "def f():\n    import importlib\n    importlib.import_module('late')\n",
    "src/late.py": "A = 1\n",
    "tests/claims/conftest.py": "A = 1\n",
    "tests/claims/helper.py": "A = 1\n",
    "tests/more/test_other.py": "import pytest, helper\n@pytest.mark.claim('falls')\ndef test(): 1",
}


@pytest.fixture
def locked(tmp_path):
    """A locked project whose tests reach each of FILES, and do not reach `unrelated.py`."""
    project = start(tmp_path, Project(tmp_path).registration.read_text(), FILES)
    (tmp_path / "unrelated.py").write_text("A = 1\n")
    lock(project.study, None)
    return project


def changed(project):
    """List the files and fields whose changes need an amendment."""
    return [change.file or change.field for change in project.study.changes_since_lock()]


@pytest.mark.parametrize("name", [*FILES, "tests/claims/test_tiny.py", "unrelated.py"])
def test_an_edit_to_any_code_that_the_tests_run_is_a_change(locked, name):
    (locked.root / name).write_text((locked.root / name).read_text() + "\nconfigure(2)\n")
    expected = [] if name == "unrelated.py" else [name]
    assert changed(locked) == expected


def test_a_new_conftest_is_a_change_and_so_is_a_lost_module(locked):
    (locked.root / "tests/conftest.py").write_text("configure(1)\n")
    (locked.root / "src/late.py").unlink()
    assert changed(locked) == ["src/late.py", "tests/conftest.py"]


def test_comments_docstrings_and_layout_are_not_changes(locked):
    text = locked.tests.read_text().replace("# down", "").replace('"grows"', "(\n  'grows'\n)")
    text = '"""New."""\n' + text.replace("layer):\n", 'layer,):\n\n    "Why."  # a comment\n')
    locked.tests.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert changed(locked) == []


def test_the_gate_wants_an_amendment_and_the_report_shows_its_diff(recorded):
    lock(recorded.study, None)
    recorded.edit("claim.check(alpha)", "claim.check(alpha + 0 * (1 < 2))", recorded.tests)
    assert recorded.run("--claims-gate").ret == 1
    assert "its code was edited" in (recorded.latest / "summary.md").read_text("utf-8")
    with pytest.raises(LayerclaimsError, match=r"\+    claim.check\(alpha \+ 0"):
        lock(recorded.study, None)
    assert "-    claim.check(alpha)" in lock(recorded.study, "Why")
    assert recorded.run("--claims-gate").ret == 0
    page = (recorded.latest / "results.html").read_text("utf-8")
    assert "+    claim.check(alpha + 0 * (1 &lt; 2))" in page


def test_a_module_that_a_measurement_imports_reaches_the_lock_and_the_fixture(tmp_path):
    measurement = '[stimuli.measurements.m]\nfunction = "m/own.py:f"\nset = "own"\n'
    source = "from scale_of_m import K\ndef f(states):\n    return K * states[:, 0, 0]\n"
    files = {"rows.csv": ROWS, "m/own.py": source, "m/scale_of_m.py": "K = 1\n"}
    project = start(tmp_path, TEXTS + measurement, files)
    import_states(project.study.model("a"), planted(0.5, values=range(1, 41))[:, 0])
    lock(project.study, None)
    project.edit("def f", "# a comment\ndef f", tmp_path / "m/own.py")
    assert project.study.model("a").arrays()
    project.edit("1", "2", tmp_path / "m/scale_of_m.py")
    assert changed(project) == ["m/scale_of_m.py"]
    with pytest.raises(StaleEvidence, match=r"scale_of_m\.py, which the extraction runs"):
        project.study.model("a").arrays()


def test_a_label_column_with_no_header_reaches_the_lock(tmp_path):
    registration = TEXTS.replace('label = "label"', "label = 4")
    project = start(tmp_path, registration, {"rows.csv": ROWS.replace("label", "")})
    lock(project.study, None)
    project.edit("g01,1", "g01,0", tmp_path / "rows.csv")
    assert changed(project) == ["data.own/columns"]


def test_an_extra_column_in_a_table_of_pairs_reaches_the_lock(tmp_path):
    table = "sentence1,sentence2,score,votes\na,b,1,7\nc,d,2,8\ne,f,3,9"
    project = start(tmp_path, PAIRS, {"pairs.csv": table})
    lock(project.study, None)
    project.edit(",8", ",6", tmp_path / "pairs.csv")
    assert changed(project) == ["data.own/columns"]


def test_an_older_lock_holds_says_what_it_lacks_and_takes_it_in_with_an_amendment(tmp_path):
    root = shutil.copytree(ROOT / "tests/released/0.2.0/unaffected", tmp_path / "old")
    before = json.loads((root / "preregistration/nouns.lock").read_text())
    assert "does not cover the code" in lock(open_study("nouns", root), None)
    assert "does not cover" not in lock(open_study("nouns", root), "To cover the code")
    after = open_study("nouns", root).lock()
    assert after.digest == before["digest"]
    assert after.locked_at == before["locked_at"]
    assert list(after.meaning.code) == ["tests/claims/test_nouns.py"]


@pytest.mark.parametrize("name", ["tests/test_plots.py", "tests/plots/conftest.py"])
@pytest.mark.parametrize(
    ("source", "is_covered"),
    [
        ("import helper\nhelper.A = 5\n", True),
        ("import helper\nB = helper.A\n", False),
        ("import layerclaims\nlayerclaims.magnitudes.dispersion = None\n", True),
        ("import matplotlib\nmatplotlib.rcParams['font.size'] = 9\n", False),
    ],
)
def test_another_file_that_pytest_imports_is_covered_if_it_changes_something(
    locked, name, source, is_covered
):
    (locked.root / name).parent.mkdir(exist_ok=True)
    (locked.root / name).write_text(source)
    assert (name in changed(locked)) == is_covered
