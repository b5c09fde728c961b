"""The check of the manual's outputs allows for another CPU's rounding, and for nothing more."""

import pytest
from manual import is_printed

SHOWN = "4.10: 1.162 [0.8101, 1.71], p = 4e-5, over 24 rows"


@pytest.mark.parametrize(
    "printed",
    [
        SHOWN,
        "4.10: 1.162 [0.8101,\n  1.71], p\n  = 4e-5, over 24 rows",
        "4.10: 1.162 [0.8199, 1.707], p = 3.5e-5, over 24 rows",  # as AVX2 computes it
    ],
)
def test_another_wrapping_or_rounding_is_the_same_output(printed):
    assert is_printed(SHOWN, f"Before.\n{printed}\nAfter.")


@pytest.mark.parametrize(
    "printed",
    [
        "4.10: 1.18 [0.8101, 1.71], p = 4e-5, over 24 rows",
        "4.10: 1.162 [0.85, 1.71], p = 4e-5, over 24 rows",
        "4.10: 1.162 [0.8101, 1.71], p = 4e-4, over 24 rows",
        "4.10: 1.162 [0.8101, 1.71], p = 4e-5, over 25 rows",
        "4.10: 1.162 [0.8101, 1.71], p = 4e-5, over 24 groups",
    ],
)
def test_another_value_interval_pvalue_count_or_word_is_not(printed):
    assert not is_printed(SHOWN, printed)
