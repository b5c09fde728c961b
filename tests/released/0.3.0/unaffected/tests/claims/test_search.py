import pytest

from layerclaims import retrieval


@pytest.mark.claim("finds")
def test_finds(claim, model):
    claim.check(retrieval.quality(model, **claim.settings))
