"""The claims of preregistration/steered-sentiment.toml."""

import pytest

from layerclaims import Chart, Table, exhibit, texts

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-360M-Instruct"
EXPERIMENTS = {SMALL: "small", LARGE: "large"}


def steered(model):
    return texts.generation(model, EXPERIMENTS[model.id])


@pytest.mark.claim("steers")
def test_the_effect(claim, model):
    claim.check(steered(model).effect["+2"])


@pytest.mark.claim("beats-random")
def test_the_rank_among_random_directions(claim, model):
    claim.check(steered(model).against_random)


@pytest.mark.claim("dose")
def test_the_slope(claim, model):
    claim.check(steered(model).slope)


@pytest.mark.claim("reliable")
def test_the_share_that_moves_the_wrong_way(claim, model):
    claim.check(steered(model).wrong_way["+2"])


@pytest.mark.claim("fluent")
def test_the_loss(claim, model):
    claim.check(steered(model).loss_change["+2"])


@pytest.mark.claim("beats-asking")
def test_the_lead_over_asking(claim, model):
    claim.check(steered(model).over_asking)


def every_measure(model):
    return Chart(steered(model).plot(), f"Every measure of steering {model.label}, by the scale.")


@exhibit("steers", "beats-random", "dose", "reliable", "fluent", "beats-asking")
def steering_the_small_model(study):
    return every_measure(study.model(SMALL))


@exhibit("steers", "beats-random", "dose", "reliable", "fluent", "beats-asking")
def steering_the_large_model(study):
    return every_measure(study.model(LARGE))


@exhibit("steers", "beats-asking")
def first_replies(study):
    rows = []
    for model in study.selected:
        for condition, reply in steered(model).texts.iloc[0].items():
            rows.append([model.label, condition, reply])
    caption = "Each model's replies to the first prompt, “Describe a train journey.”"
    return Table(["Model", "Condition", "Reply"], rows, caption)
