"""The claim of preregistration/retrieval-gate.toml, and the exhibits that explain its verdict."""

import pytest

from layerclaims import exhibit, retrieval


@pytest.mark.claim("non-inferior")
def test_no_worse_than_the_baseline(claim, model):
    claim.check(retrieval.change_from_baseline(model, **claim.settings))


@exhibit("non-inferior")
def tradeoff(study):
    return retrieval.tradeoff(study, "non-inferior")


@exhibit("non-inferior")
def regressions(study):
    return retrieval.regressions(study, "non-inferior")


@exhibit("non-inferior")
def options(study):
    return retrieval.cheapest(study, "non-inferior")
