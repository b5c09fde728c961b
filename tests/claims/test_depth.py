"""The claims of preregistration/depth.toml."""

import pytest

from layerclaims import Chart, exhibit, plots, texts


def without_a_middle_block(model):
    deletion, third = texts.experiment(model, "deletion"), model.blocks // 3
    return deletion.mean_of(deletion.by_row[:, third:-third].mean(axis=1))


@pytest.mark.claim("refined", "refined-original")
def test_the_lens_improves(claim, model):
    claim.check(texts.experiment(model, "lens").mean[1:])


@pytest.mark.claim("printed-range", "middle", "middle-original")
def test_a_middle_block(claim, model):
    claim.check(without_a_middle_block(model))


@pytest.mark.claim("ends", "ends-original")
def test_the_first_and_the_last(claim, model):
    without_it = texts.experiment(model, "deletion").mean[claim.settings["block"]]
    claim.check(without_a_middle_block(model) - without_it)


@pytest.mark.claim("beats-untrained")
def test_against_random_weights(claim, model):
    claim.check(without_a_middle_block(model) - without_a_middle_block(model.baseline))


def by_depth(study, name, label, caption):
    trained = (model for model in study.selected if model.id != "gpt2-untrained")
    curves = {model.label: texts.experiment(model, name).mean for model in trained}
    return Chart(plots.profiles(curves, label), caption)


@exhibit("refined", "refined-original")
def logit_lens(study):
    return by_depth(study, "lens", "KL divergence", "How far each layer's lens is from the output.")


@exhibit("middle", "middle-original", "ends", "ends-original")
def deleted_blocks(study):
    caption = "How often the top token stays the same when one block is deleted."
    return by_depth(study, "deletion", "Top-1 agreement", caption)
