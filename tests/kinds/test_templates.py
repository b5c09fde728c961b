import pytest
from support import Project

from layerclaims import LayerclaimsError, open_study


def test_a_value_is_written_in_digits(tmp_path):
    project = Project(tmp_path)
    project.edit("[1, 2, 5, 10, 20, 50, 100]", "[0.00001, 0.3, 20, 1e15]")
    written = [each.text[slice(*each.span)] for each in project.study.kind.stimuli()[::3]]
    assert written == ["0.00001", "0.3", "20", "1000000000000000"]


def test_a_second_placeholder_is_named_and_latex_is_not_one(tmp_path):
    project = Project(tmp_path)
    project.edit("there are {N}", r"{N} is in \\mathbb{R}")
    assert project.study.kind.stimuli()[1].text == r"1 is in \mathbb{R}"
    project.edit("{N} was the value", "{N} plus {M}")
    with pytest.raises(LayerclaimsError, match=r"holds \{M\}, which nothing fills in"):
        open_study("tiny", tmp_path)
