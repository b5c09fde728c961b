import pytest

from layerclaims import texts


@pytest.mark.claim("matters")
def test_matters(claim, model):
    claim.check(texts.experiment(model, "best").effect)
