import pytest

from layerclaims import texts


@pytest.mark.claim("special")
def test_special(claim, model):
    claim.check(texts.experiment(model, "ablation").effect)
