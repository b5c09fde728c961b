import pytest

from layerclaims import texts


@pytest.mark.claim("moved")
def test_moved(claim, model):
    claim.check(texts.experiment(model, "stream").effect[4])
