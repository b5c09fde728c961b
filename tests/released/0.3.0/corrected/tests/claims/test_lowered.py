import pytest

from layerclaims import texts


@pytest.mark.claim("scored")
def test_scored(claim, model):
    claim.check(texts.experiment(model, "scores").mean)
