"""A message spells an option or an argument as its reader would type it."""

from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from layerclaims._schema import ColumnName, Count, from_arguments
from layerclaims.errors import LayerclaimsError, option, options_as_flags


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


class Options(BaseModel):
    column: ColumnName = "text"
    sizes: Annotated[tuple[Count, ...], Field(min_length=1)] = (1,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sizes": [2, 0]}, "sizes.1: must be greater than or equal to 1, not 0."),
        ({"sizes": []}, "sizes: must have at least 1 item, not 0."),
        ({"column": ["a"]}, "column: must be a valid string, not ['a']."),
    ],
)
def test_a_bad_argument_is_located_as_the_user_wrote_it(arguments, message):
    with pytest.raises(LayerclaimsError) as raised:
        from_arguments(Options, arguments)
    assert str(raised.value) == message
