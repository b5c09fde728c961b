"""The claim of preregistration/upgrade-gate.toml, and the two tables that explain its verdict."""

import pytest

from layerclaims import exhibit, pairs


@pytest.mark.claim("non-inferior")
def test_no_worse_than_the_baseline(claim, model):
    claim.check(pairs.change_from_baseline(model, **claim.settings))


@exhibit("non-inferior")
def cheapest(study):
    return pairs.cheapest(study, "non-inferior")


@exhibit("non-inferior")
def regressions(study):
    return pairs.regressions(study, "non-inferior")
