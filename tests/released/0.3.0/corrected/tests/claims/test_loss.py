import pytest

from layerclaims import texts


@pytest.mark.claim("harmless")
def test_harmless(claim, model):
    claim.check(texts.experiment(model, "ablation").effect)
