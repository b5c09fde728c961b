import pytest

from layerclaims import texts


@pytest.mark.claim("readable")
def test_readable(claim, model):
    claim.check(texts.probe(model, "label", "auc")[3])
