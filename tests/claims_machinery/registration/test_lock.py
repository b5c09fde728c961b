import pytest
from support import PAIRS, TEMPLATES, Project

from layerclaims import LayerclaimsError
from layerclaims.projects.locking import lock


def test_comments_line_ends_key_order_and_defaults_do_not_count(tmp_path):
    project = Project(tmp_path)
    before = project.study.meaning().digest
    text = TEMPLATES.replace('format = 2\ntitle = "Tiny"', "title = 'Tiny' # a comment\nformat = 2")
    text = text.replace("above = 0", "above = 0.0, absolute = false")
    project.registration.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert project.study.meaning().digest == before


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("above = 0", "above = 0.1", r"claims.grows.criterion.above: 0.0 -> 0.1"),
        ("there are", "there were", r"stimuli.templates: .*there are.* -> .*there were"),
        ("[analysis]", "[analysis]\nmin_points = 4", "analysis.min_points: 5 -> 4"),
        (
            "[analysis]",
            '[analysis]\noutliers = { factor = 2, parts = ["eucl"] }',
            r"outliers: \(not set\) ->",
        ),
    ],
)
def test_a_change_needs_an_amendment_with_a_reason(tmp_path, old, new, change):
    project = Project(tmp_path)
    document = lock(project.study, None)
    assert project.study.meaning().digest in document
    assert "interval if it has one, is above 0" in document
    first = project.study.lock()
    project.edit(old, new)
    with pytest.raises(LayerclaimsError, match=change):
        lock(project.study, None)
    with pytest.raises(LayerclaimsError, match='--amend "the reason"'):
        lock(project.study, " ")
    assert "A good reason" in lock(project.study, "A good reason")
    amended = project.study.lock()
    assert (amended.digest, amended.locked_at) == (first.digest, first.locked_at)
    assert project.study.changes_since_lock() == []


def test_a_changed_score_is_a_change_and_the_order_of_rows_is_not(tmp_path):
    project = Project(tmp_path, PAIRS)
    project.write_pairs([1, 2, 3])
    before = project.study.meaning()
    lock(project.study, None)
    header, *rows = (tmp_path / "pairs.csv").read_text().split("\n")
    (tmp_path / "pairs.csv").write_text("\n".join([header, *reversed(rows)]))
    assert project.study.meaning() == before
    project.write_pairs([1, 2, 4])
    assert [change.field for change in project.study.changes_since_lock()] == ["data.own"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"locked_at": "2', '"locked_at": "1', "edited by hand"),
        ('"format": 3,\n "l', '"format": 9,\n "l', "upgrade"),
    ],
)
def test_an_edited_lock_is_refused(tmp_path, old, new, message):
    project = Project(tmp_path)
    lock(project.study, None)
    project.edit(old, new, project.study.lock_path)
    with pytest.raises(LayerclaimsError, match=f"tiny.lock: .*{message}"):
        project.study.lock()
