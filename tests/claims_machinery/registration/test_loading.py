import itertools
import sys

import pytest
from support import TEMPLATES, Project

from layerclaims import LayerclaimsError, open_study
from layerclaims.claims.registration.loading import MAX_BYTES
from layerclaims.claims.study import Study
from layerclaims.methods.registry import KINDS
from layerclaims.models import layers


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "above",
            "abve",
            r"grows.criterion: unknown key 'abve' \(did you mean 'above'\?\). Allowed: above,",
        ),
        (
            '"post hoc"',
            '"registred"',
            "claims.grows.status: .*'registered', 'reported' or 'post hoc', not 'registred'",
        ),
        ("[1, 2]", '"primry"', "claims.grows.layers: unknown layers 'primry'. Allowed: all, last"),
        ("[1, 2]", "[0.5]", "claims.grows.layers.0: 0.5 is not a position"),
        ('"majority"', '"most"', 'claims.grows.holds.models: .*Allowed: "all", "majority"'),
        ("layers = [1, 2]", 'cohorts = ["tny"]', "unknown cohort 'tny' .* Allowed: tiny"),
        ("layers = [1, 2]", 'control_for = "nothing"', "control_for: unknown claim 'nothing'"),
        ("there are {N}", "there are {n}", "stimuli.templates: .* must hold {N} exactly once"),
        ("[1, 2, 5,", "[0, 2, 5,", "stimuli.values.0: .*greater than 0"),
        ("[1, 2, 5,", "[1, 1, 5,", "none twice"),
        ('"templates"', '"template"', "stimuli.kind: unknown kind .* Allowed: templates, pairs"),
        ("layers = [1, 2]", 'evidence = ["archived results"]', "the gate would never judge it"),
        (
            "layers = [1, 2]\ncriterion = { above = 0 }\nholds = {",
            "criterion = { above = 0 }\nholds = { layers = 5,",
            "needs layers to count",
        ),
        ("above = 0", "equivalent = 0.1", "equivalent: write a table, .* the keys to, margin"),
        ('title = "Tiny"', "", "title: this key is required"),
        ("format = 2", "format = 3", "format 3 is unknown"),
        ('"Tiny"', "“Tiny”", r"not valid TOML: .*line 2"),
        ("[analysis]", "[models.d]\n[analysis]", "models: unknown model 'd'. Allowed: a, b, c"),
        ("[1, 2, 5, 10, 20, 50, 100]", str(list(range(1, 20_000))), "exceeds 50,000"),
    ],
    ids=lambda text: text[:20],
)
def test_an_error_names_the_file_the_key_and_what_is_allowed(tmp_path, old, new, message):
    path = tmp_path / "study.toml"
    path.write_text(TEMPLATES.replace(old, new, 1), encoding="utf-8")
    with pytest.raises(LayerclaimsError, match=f"study.toml: .*{message}"):
        Study(path, KINDS)


@pytest.mark.parametrize(
    ("content", "message"),
    [(TEMPLATES.encode("utf-16"), "not UTF-8"), (b"#" * (MAX_BYTES + 1), "larger than")],
    ids=["utf-16", "huge"],
)
def test_unreadable_files(tmp_path, content, message):
    (tmp_path / "study.toml").write_bytes(content)
    with pytest.raises(LayerclaimsError, match=message):
        Study(tmp_path / "study.toml", KINDS)


@pytest.mark.parametrize(
    ("blocks", "expected"), [(32, range(16, 32)), (12, range(6, 12)), (5, [2, 3, 4])]
)
def test_a_window_fits_any_depth(blocks, expected):
    named = {"primary": layers.Span(first="50%", last=-2)}
    assert layers.select("primary", named, blocks) == list(expected)
    assert layers.select("all", named, blocks) == list(range(blocks + 1))
    assert layers.select((-1, 0, "100%"), named, blocks) == [0, blocks]


def test_a_window_past_any_models_depth_is_a_short_error(tmp_path):
    project = Project(tmp_path)
    project.edit("layers = [1, 2]", "layers = { last = 1000000000 }")
    with pytest.raises(LayerclaimsError, match=r"claims.grows.layers.last: .* past the limit"):
        open_study("tiny", tmp_path)


def test_loading_does_work_in_proportion_to_the_claims(tmp_path):
    def lines_run(claims):
        project, lines = Project(tmp_path), itertools.count()
        table = '[claims.c{}]\nstatement = "s"\nstatus = "post hoc"\ncriterion.above = 0\n'
        project.extend("".join(map(table.format, range(claims))))

        def trace(*_):
            next(lines)
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            open_study("tiny", tmp_path)
        finally:
            sys.settrace(before)
        return next(lines)

    lines_run(1)
    assert lines_run(500) < 10.5 * lines_run(50)
