"""The claims of preregistration/published-circuits.toml."""

import pytest

from layerclaims import Chart, exhibit, texts

GPT2 = "openai-community/gpt2"
S_INHIBITION = ["a7.h3", "a7.h9", "a8.h6", "a8.h10"]


@pytest.mark.claim("years-performance")
def test_a_printed_probability_difference(claim, model):
    result = texts.faithfulness(model, claim.settings["experiment"])
    runs = result.unedited if claim.settings["whole_model"] else result.by_row
    claim.check(result.mean_of(runs))


@pytest.mark.claim("years-size")
def test_the_size_after_pruning(claim, model, part):
    circuit = texts.attribution(model, "years-eap-ig").circuit(200)
    claim.check(len(circuit.edges if part == "edges" else circuit.nodes))


@pytest.mark.claim("years-held-out")
def test_faithfulness_on_the_other_half(claim, model):
    claim.check(texts.faithfulness(model, "years-held-out").faithfulness)


@pytest.mark.claim("years-stable")
def test_the_overlap_of_two_halves(claim, model):
    claim.check(texts.attribution(model, claim.settings["experiment"]).stability(200))


@pytest.mark.claim("names-share")
def test_the_share_of_the_logit_difference(claim, model):
    claim.check(texts.faithfulness(model, "names-mean").share_of_model)


@pytest.mark.claim("names-inhibition")
def test_the_senders_to_the_name_movers(claim, model):
    paths = texts.experiment(model, "names-paths")
    heads = [sender for sender in paths.senders if sender.startswith("a")]
    other_heads = [head for head in heads if head not in S_INHIBITION]
    claim.check(paths.effect[other_heads].min() - paths.effect[S_INHIBITION].max())


@pytest.mark.claim("names-faithful", "names-beat-random")
def test_faithfulness_under_mean_ablation(claim, model):
    claim.check(texts.faithfulness(model, "names-mean").faithfulness)


@pytest.mark.claim("names-each-ablation")
def test_faithfulness_under_one_ablation_and_order(claim, model):
    claim.check(texts.faithfulness(model, claim.settings["experiment"]).faithfulness)


@exhibit("years-performance", "years-size")
def greater_than_circuit(study):
    circuit = texts.attribution(study.model(GPT2), "years-eap-ig").circuit(200)
    return Chart(circuit.plot(), "EAP-IG's circuit for the years. A wider edge has a larger score.")


@exhibit("names-inhibition")
def paths_to_the_name_movers(study):
    paths = texts.experiment(study.model(GPT2), "names-paths")
    caption = "The effect of corrupting each sender's edges to the queries of the name movers."
    return Chart(paths.plot(), caption)
