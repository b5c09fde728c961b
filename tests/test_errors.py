"""A message spells an option as its reader would type it."""

import pytest

from layerclaims.errors import option, options_as_flags


@pytest.mark.parametrize(
    ("name", "value", "keyword", "flag"),
    [
        ("dtype", "bfloat16", 'dtype="bfloat16"', "--dtype bfloat16"),
        ("max_memory", 8, "max_memory=8", "--max-memory 8"),
        ("allow_pickle", None, "allow_pickle=True", "--allow-pickle"),
    ],
)
def test_an_option_is_a_flag_only_while_a_command_runs(name, value, keyword, flag):
    with options_as_flags():
        assert option(name, value) == flag
    assert option(name, value) == keyword
