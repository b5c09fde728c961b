"""The claims of preregistration/retrieval-advice.toml."""

import pytest

from layerclaims import retrieval
from layerclaims.replications import shivendu

EXHIBITS = shivendu.RETRIEVAL_EXHIBITS


@pytest.mark.claim("middle-layer")
def test_a_middle_layer_retrieves_much_worse(claim, model):
    claim.check(retrieval.change_from_full(model, metric="ndcg@10", layer="50%"))


@pytest.mark.claim("middle-layer-centred")
def test_it_still_does_when_centred(claim, model):
    middle, last = (retrieval.quality(model, view=v) for v in ("middle-centred", "last-centred"))
    claim.check(middle - last)


@pytest.mark.claim("negatives-look-alike")
def test_a_middle_layer_cannot_tell_hard_negatives_apart(claim, model):
    claim.check(retrieval.quality(model, metric="wins", layer="50%"))


@pytest.mark.claim("truncation-loses-recall")
def test_truncation_loses_recall(claim, model):
    claim.check(retrieval.change_from_full(model, metric="recall@10", **claim.settings))


@pytest.mark.claim("truncation-separates")
def test_truncation_tells_hard_negatives_apart(claim, model):
    claim.check(retrieval.change_from_full(model, metric="wins", **claim.settings))


@pytest.mark.claim("first-beat-random")
def test_the_first_dimensions_beat_random_ones(claim, model, part):
    first = retrieval.quality(model, metric="wins", **claim.settings)
    claim.check(first - retrieval.quality(model, metric="wins", view=f"random-{part}"))


@pytest.mark.claim("last-slice-hurts")
def test_the_last_half_hurts_on_hard_negatives(claim, model):
    claim.check(retrieval.change_from_full(model, metric="wins", view="first-half"))


@pytest.mark.claim("equalising-keeps-ranking")
def test_equalising_keeps_the_ranking(claim, model):
    claim.check(retrieval.quality(model, metric="overlap@10", view="equalised"))


@pytest.mark.claim("equalising-keeps-quality")
def test_equalising_keeps_the_quality(claim, model):
    claim.check(retrieval.change_from_full(model, metric="ndcg@10", view="equalised"))


@pytest.mark.claim("last-slice-decides")
def test_the_last_half_decides_the_ranking(claim, model):
    claim.check(retrieval.quality(model, metric="overlap@10", view="last-half"))


@pytest.mark.claim("last-beats-random")
def test_the_last_half_beats_a_random_one(claim, model):
    last = retrieval.quality(model, metric="overlap@10", view="last-half")
    claim.check(last - retrieval.quality(model, metric="overlap@10", view="random-half"))
