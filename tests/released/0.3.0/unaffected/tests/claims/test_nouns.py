import pytest

from layerclaims import texts


@pytest.mark.claim("cone")
def test_cone(claim, model, layer, part):
    claim.check(getattr(texts, part)(model)[layer])
