"""The claims of preregistration/parts-of-speech.toml."""

import pytest

from layerclaims import Chart, exhibit, plots, texts


def accuracy(model):
    return texts.probe(model, "tags", "accuracy")


@pytest.mark.claim("printed-gain", "rises", "rises-original")
def test_the_middle_against_the_embeddings(claim, model):
    claim.check(accuracy(model)["50%"] - accuracy(model)[0])


@pytest.mark.claim("falls", "falls-original")
def test_the_middle_against_the_last(claim, model):
    claim.check(accuracy(model)["50%"] - accuracy(model)[-1])


@pytest.mark.claim("beats-lookup", "beats-lookup-original")
def test_against_the_commonest_tag(claim, model):
    claim.check(accuracy(model)["50%"] - texts.commonest_label(model, "tags"))


@pytest.mark.claim("selective", "selective-original")
def test_against_the_control_task(claim, model):
    claim.check(texts.selectivity(model, "tags", "accuracy")["50%"])


@pytest.mark.claim("beats-untrained")
def test_against_random_weights(claim, model):
    claim.check(accuracy(model)["50%"] - accuracy(model.baseline)["50%"])


@exhibit("rises", "falls", "rises-original", "falls-original")
def accuracy_by_depth(study):
    curves = {model.label: accuracy(model) for model in study.selected}
    caption = "The probe's accuracy on held-out words. A band is a 95% interval over sentences."
    return Chart(plots.profiles(curves, "Accuracy"), caption)
