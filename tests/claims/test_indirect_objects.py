"""The claims of preregistration/indirect-objects.toml."""

import pytest

from layerclaims import Chart, exhibit, plots, texts

NAME_MOVERS = [9, 9, 10], [9, 6, 0]  # their blocks, and their heads


def clean(model):
    heads = texts.experiment(model, "heads")
    return heads.mean_of(heads.source)


@pytest.mark.claim("logit-difference", "solves", "solves-original")
def test_the_logit_difference(claim, model):
    claim.check(clean(model))


@pytest.mark.claim("right")
def test_how_often_it_is_right(claim, model):
    heads = texts.experiment(model, "heads")
    claim.check(heads.mean_of(heads.source > 0))


@pytest.mark.claim("name-movers")
def test_a_named_head(claim, model):
    block, head, sign = (claim.settings[key] for key in ("block", "head", "sign"))
    claim.check(sign * texts.experiment(model, "heads").simultaneous[block, head])


@pytest.mark.claim("attention")
def test_their_attention(claim, model):
    found = texts.experiment(model, "attention")
    claim.check(found.mean_of(found.by_row[:, *NAME_MOVERS].mean(axis=1)))


@pytest.mark.claim("knockout")
def test_their_knockout(claim, model):
    claim.check(-texts.experiment(model, "knockout").effect / clean(model))


@pytest.mark.claim("few-heads", "few-heads-original")
def test_a_few_heads_carry_it(claim, model):
    heads = texts.experiment(model, "heads")
    claim.check(heads.top(5) / heads.gap)


@pytest.mark.claim("needs-the-names", "needs-the-names-original")
def test_unrelated_names(claim, model):
    heads = texts.experiment(model, "heads")
    claim.check(heads.mean_of(heads.unedited))


@exhibit("few-heads", "few-heads-original", "name-movers")
def map_of_heads(study):
    grids = {model.label: texts.experiment(model, "heads").effect for model in study.selected}
    caption = "Each head's direct effect when it is restored. Red writes the indirect object."
    return Chart(plots.heatmaps(grids, "Direct effect on the logit difference"), caption)
