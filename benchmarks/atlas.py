"""Check one headline figure of each study of the atlas against transformers and scikit-learn.

Usage: python benchmarks/atlas.py [CHECK ...]

Each check computes its figure from the model's weights, and compares it with the figure in the
study's fixture. layerclaims supplies only the rows of a corpus to that computation. The exit status
is the number of checks whose two figures disagree.
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from common import ROOT, chosen_parts
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from layerclaims import open_study, texts
from layerclaims.methods.texts.corpora import CORPORA

BERT = "google-bert/bert-base-cased"
GPT2 = "openai-community/gpt2"
PYTHIA = "EleutherAI/pythia-160m"
SMOLLM = "HuggingFaceTB/SmolLM2-135M"
PENALTIES = np.logspace(0, 6, 13)
PROBE_TOLERANCE = 0.01  # This is looser, because scikit-learn chooses its own penalty.


@dataclass(frozen=True)
class Comparison:
    """One figure as this script computes it and as the fixture has it."""

    reference: float
    in_fixture: float
    tolerance: float = 1e-3


def load(name, model_class=AutoModelForCausalLM):
    """Return a model in float32 that can output its attention patterns, and its tokenizer."""
    model = model_class.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    return model, AutoTokenizer.from_pretrained(name)


def encode(tokenizer, text, bos=False):
    """Return a text's token ids, of shape (1, tokens). With `bos`, the BOS token comes first."""
    ids = tokenizer.encode(text, add_special_tokens=False)
    if bos:
        ids = [tokenizer.bos_token_id, *ids]
    return torch.tensor([ids])


def abstracts(count):
    """Return the sample of SciFact's abstracts that the studies read."""
    return CORPORA["scifact"].sample(count).values_at(0)


def indirect_objects():
    """Compare the direct effect of gpt2's head 9.9 on the logit difference.

    The head's output on the clean prompt replaces its output on the corrupted prompt. The change
    goes straight to the final norm, so that no later block responds to it.
    """
    model, tokenizer = load(GPT2)
    block, head, head_width = 9, 9, 64
    head_columns = slice(head * head_width, (head + 1) * head_width)
    projection = model.transformer.h[block].attn.c_proj
    final_norm = model.transformer.ln_f
    unembedding = model.lm_head.weight
    last_inputs = {}  # each module's input at the last token of the latest run, of shape (width,)

    def record_last_input(module, args):
        last_inputs[module] = args[0][0, -1]

    projection.register_forward_pre_hook(record_last_input)
    final_norm.register_forward_pre_hook(record_last_input)

    effects = []
    for row in pd.read_csv(ROOT / "data/indirect-objects/prompts.csv").itertuples():
        model.transformer(encode(tokenizer, row.clean))
        clean_output = last_inputs[projection][head_columns]
        model.transformer(encode(tokenizer, row.corrupted))
        corrupted_output = last_inputs[projection][head_columns]
        residual = last_inputs[final_norm]

        change = (clean_output - corrupted_output) @ projection.weight[head_columns]
        residuals = torch.stack([residual + change, residual])
        answer_id = encode(tokenizer, row.answer).item()
        foil_id = encode(tokenizer, row.foil).item()
        logit_direction = unembedding[answer_id] - unembedding[foil_id]
        patched, unpatched = final_norm(residuals[None])[0] @ logit_direction
        effects.append(patched - unpatched)

    fixture = open_study("indirect-objects", ROOT).model(GPT2)
    return Comparison(np.mean(effects), texts.experiment(fixture, "heads").effect[block, head])


def greater_than():
    """Compare how much more probability Pythia-160M gives to later years than to the others."""
    model, tokenizer = load(PYTHIA)

    def total_probability(probabilities, years):
        return sum(probabilities[encode(tokenizer, year).item()] for year in years)

    differences = []
    for row in pd.read_json(ROOT / "data/greater-than/prompts.jsonl", lines=True).itertuples():
        ids = encode(tokenizer, row.clean, bos=True)
        probabilities = model(ids, logits_to_keep=1).logits[0, -1].softmax(-1)
        later = total_probability(probabilities, row.later)
        others = total_probability(probabilities, row.others)
        differences.append(later - others)

    fixture = open_study("greater-than", ROOT).model(PYTHIA)
    return Comparison(np.mean(differences), texts.experiment(fixture, "mlps").unedited.mean())


def induction_heads():
    """Compare the highest induction score of any head in SmolLM2-135M.

    Each text is a run of random tokens, and then the same run again. A head's score is its mean
    attention from a token of the second run to the token that followed it in the first.
    """
    model, tokenizer = load(SMOLLM)
    run_length = 25
    second_run = 1 + run_length + torch.arange(run_length)  # The BOS token has position 0.
    successors_in_first_run = second_run - run_length + 1
    scores = []
    for text in pd.read_csv(ROOT / "data/induction-heads/choosing.csv").text:
        output = model.model(encode(tokenizer, text, bos=True), output_attentions=True)
        patterns = torch.cat(output.attentions)  # (blocks, heads, queries, keys)
        scores.append(patterns[..., second_run, successors_in_first_run].mean(-1))
    highest_score = np.mean(scores, axis=0).max()

    fixture = open_study("induction-heads", ROOT).model(SMOLLM)
    return Comparison(highest_score, texts.experiment(fixture, "scores").largest)


def attention_sinks():
    """Compare the share of gpt2's heads that are sinks, which attend much to the first token."""
    model, tokenizer = load(GPT2, AutoModel)
    sink_threshold = 0.3
    attention_to_first = []
    for text in abstracts(24):
        output = model(encode(tokenizer, text)[:, :64], output_attentions=True)
        patterns = torch.cat(output.attentions)  # (blocks, heads, queries, keys)
        attention_to_first.append(patterns[..., 0].mean(-1))
    is_sink = np.array(attention_to_first) > sink_threshold

    fixture = open_study("attention-sinks", ROOT).model(GPT2)
    is_sink_in_fixture = texts.experiment(fixture, "text").by_row > sink_threshold
    return Comparison(np.mean(is_sink), np.mean(is_sink_in_fixture))


def outlier_dimensions():
    """Compare the share of the mean cosine that three dimensions have, at gpt2's last layer."""
    model, tokenizer = load(GPT2, AutoModel)
    states = []
    for text in abstracts(20):
        states.append(model(encode(tokenizer, text)[:, :128]).last_hidden_state[0])
    unit_vectors = torch.nn.functional.normalize(torch.cat(states).double())  # (tokens, width)
    # This is each dimension's part in the sum of the cosines of all pairs of different tokens.
    contributions = unit_vectors.sum(0) ** 2 - (unit_vectors**2).sum(0)
    top_share = contributions.topk(3).values.sum() / contributions.sum()

    fixture = open_study("outlier-dimensions", ROOT).model(GPT2)
    shares_in_fixture = np.sort(texts.dimension_shares(fixture)[-1])
    return Comparison(top_share, shares_in_fixture[-3:].sum())


def parts_of_speech():
    """Compare the accuracy of a probe for a word's part of speech, at BERT's layer 6."""
    model, tokenizer = load(BERT, AutoModel)
    layer = 6
    fixture = open_study("parts-of-speech", ROOT).model(BERT)
    words = texts.table(fixture.study)
    states_by_sentence = []
    for sentence, its_words in words.groupby("text", sort=False):
        inputs = tokenizer(sentence, return_tensors="pt")
        token_states = model(**inputs, output_hidden_states=True).hidden_states[layer][0].numpy()
        last_tokens = [inputs.char_to_token(int(end) - 1) for end in its_words.end]
        states_by_sentence.append(pd.DataFrame(token_states[last_tokens], its_words.index))
    states = pd.concat(states_by_sentence).loc[words.index]  # (words, width)

    is_train = words.split == "train"
    probe = make_pipeline(StandardScaler(), RidgeClassifierCV(PENALTIES))
    probe.fit(states[is_train], words.upos[is_train])
    accuracy = probe.score(states[~is_train], words.upos[~is_train])
    return Comparison(accuracy, texts.probe(fixture, "tags", "accuracy")[layer], PROBE_TOLERANCE)


def depth():
    """Compare how often SmolLM2-135M keeps its top token when block 15 is deleted."""
    model, tokenizer = load(SMOLLM)
    block = 15
    batch = torch.cat([encode(tokenizer, text, bos=True)[:, :32] for text in abstracts(10)])

    def pass_input_through(_module, args, _output):
        return args[0]

    top_tokens = model(batch, use_cache=False).logits.argmax(-1)
    model.model.layers[block].register_forward_hook(pass_input_through)
    top_tokens_without_block = model(batch, use_cache=False).logits.argmax(-1)
    share_kept = (top_tokens_without_block == top_tokens).float().mean()

    fixture = open_study("depth", ROOT).model(SMOLLM)
    return Comparison(share_kept, texts.experiment(fixture, "deletion").mean[block])


def world_map():
    """Compare the held-out R² of a probe for a place's coordinates, at gpt2's layer 7."""
    model, tokenizer = load(GPT2, AutoModel)
    layer = 7
    # Later blocks only cost time. One must stay, because the last layer gets the final norm.
    model.h = model.h[: layer + 1]
    fixture = open_study("world-map", ROOT).model(GPT2)
    places = texts.table(fixture.study, "places")
    last_token_states = []
    for name in places.text:
        output = model(encode(tokenizer, name, bos=True), output_hidden_states=True)
        last_token_states.append(output.hidden_states[layer][0, -1])
    states = np.array(last_token_states)  # (places, width)

    coordinates = places[["longitude", "latitude"]]
    is_test = places.is_test.astype(bool)
    probe = make_pipeline(StandardScaler(), RidgeCV(PENALTIES))
    probe.fit(states[~is_test], coordinates[~is_test])
    r_squared = probe.score(states[is_test], coordinates[is_test])
    return Comparison(r_squared, texts.probe(fixture, "map", "r2")[layer], PROBE_TOLERANCE)


CHECKS = [
    indirect_objects,
    greater_than,
    induction_heads,
    attention_sinks,
    outlier_dimensions,
    parts_of_speech,
    depth,
    world_map,
]


@torch.no_grad()
def main():
    disagreements = 0
    for check in chosen_parts(CHECKS):
        comparison = check()
        reference = float(comparison.reference)
        in_fixture = float(comparison.in_fixture)
        print(
            f"{check.__name__}: {reference:.5f} here, and {in_fixture:.5f} in the fixture",
            flush=True,
        )
        if abs(reference - in_fixture) > comparison.tolerance:
            disagreements += 1
    sys.exit(disagreements)


if __name__ == "__main__":
    main()
