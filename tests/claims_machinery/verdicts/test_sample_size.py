"""How much more data would decide an interval."""

import re

import numpy as np
import pytest

from layerclaims import Estimate
from layerclaims.claims.registration.criteria import Criterion
from layerclaims.claims.verdicts.judging import judge
from layerclaims.stats import resampling
from layerclaims.stats.sample import Sample

ABOVE = Criterion(above=0, interval=True)


@pytest.mark.parametrize(
    ("criterion", "numbers", "advice"),
    [
        (ABOVE, (1, -1, 9), "about 4 times the data"),
        (ABOVE, (-1, -9, 2), "about 9 times the data"),
        (ABOVE, (0.01, -1, 1), "too close to the bound"),
        (ABOVE, (0, -1, 1), "too close to the bound"),
        (Criterion(equivalent={"margin": 2}), (1, -5, 4), "about 9 times"),
        (Criterion(equivalent={"margin": 2}), (3, 1, 5), "about 4 times"),
        (Criterion(below=2, absolute=True, interval=True), (-1, -3, 5), "about 4 times"),
    ],
)
def test_the_advice_assumes_that_an_interval_shrinks_with_the_root_of_the_data(
    criterion, numbers, advice
):
    # In the first case, the interval reaches 2 below a value that is 1 above the bound: (2 / 1)².
    assert advice in judge(criterion, Estimate(*numbers)).note


@pytest.mark.parametrize("estimate", [Estimate(2, 1, 3), Estimate(-2, -3, -1)])
def test_no_advice_where_more_data_is_no_remedy(estimate):
    assert judge(ABOVE, estimate).note == ""


@pytest.mark.parametrize(("size", "noun"), [(1, "rows"), (4, "groups")])
def test_the_advised_number_decides_a_sample_with_the_same_estimate(size, noun):
    rng = np.random.default_rng(0)

    def judged(units):
        groups = np.repeat(np.arange(units), size)
        x = rng.exponential(size=units)[groups] + rng.standard_normal(len(groups))
        x += 0.12 - x.mean()
        sample = Sample(("x",), "", len(x), 400, 0, groups=groups if size > 1 else None)
        return judge(ABOVE, sample.estimate(lambda weights: resampling.mean(x, weights)))

    advised_counts = []
    for _ in range(100):
        advice = re.match(rf"about ([\d,]+) {noun}, in place of 100,", judged(100).note)
        advised_counts.append(int(advice[1].replace(",", "")))

    def share_decided(multiple):
        return np.mean([judged(int(multiple * count)).verdict.decided for count in advised_counts])

    # At the advised number the interval should just reach the bound, so about half are decided.
    assert share_decided(0.6) < 0.1
    assert 0.3 < share_decided(1) < 0.7
    assert share_decided(1.6) > 0.9


@pytest.mark.parametrize(
    ("criterion", "verdict"),
    [
        ({"below": 0.25}, "inconclusive"),
        ({"at_most": 0.25}, "supported"),
        ({"below": 0.3}, "supported"),
        ({"above": 0.5}, "not supported"),
    ],
)
def test_a_bound_that_a_p_value_cannot_reach_is_inconclusive(criterion, verdict):
    smallest_possible_p = Estimate(0.25, pvalue=0.25, smallest_pvalue=0.25)
    assert judge(Criterion(**criterion), smallest_possible_p).verdict == verdict
