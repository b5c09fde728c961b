"""One headline figure of each study of the atlas, from plain transformers and scikit-learn.

Usage: python benchmarks/atlas.py [FUNCTION ...]
Each function gives its own figure, and the fixture's. layerclaims supplies only a corpus's rows.
"""

import sys

import numpy as np
import pandas as pd
import torch
from common import ROOT
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from layerclaims import open_study, texts
from layerclaims.methods.texts.corpora import CORPORA

GPT2, PYTHIA, SMOL = "openai-community/gpt2", "EleutherAI/pythia-160m", "HuggingFaceTB/SmolLM2-135M"
PENALTIES = np.logspace(0, 6, 13)
torch.set_grad_enabled(False)


def load(name, study, loader=AutoModelForCausalLM):
    """The model, a function from a text to its ids, and the study's view of the same model."""
    model = loader.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    tokenizer = AutoTokenizer.from_pretrained(name)

    def ids(text, start=False):
        own = tokenizer.encode(text, add_special_tokens=False)
        return torch.tensor([[tokenizer.bos_token_id] * start + own])

    return model, ids, open_study(study, ROOT).model(name)


def abstracts(count):
    return CORPORA["scifact"].sample(count).values_at(0)


def indirect_objects():
    """The direct effect of gpt2's head 9.9."""
    model, ids, ours = load(GPT2, "indirect-objects")
    body, seen, effects = model.transformer, {}, []
    projection, head = body.h[9].attn.c_proj, slice(9 * 64, 10 * 64)
    for module in (projection, body.ln_f):
        module.register_forward_pre_hook(lambda own, x: seen.update({own: x[0][0, -1]}))
    for row in pd.read_csv(ROOT / "data/indirect-objects/prompts.csv").itertuples():
        body(ids(row.clean))
        clean = seen[projection][head]
        body(ids(row.corrupted))
        last, added = seen[body.ln_f], (clean - seen[projection][head]) @ projection.weight[head]
        towards = model.lm_head.weight[ids(row.answer)] - model.lm_head.weight[ids(row.foil)]
        after, before = body.ln_f(torch.stack([last + added, last])[None])[0] @ towards.ravel()
        effects.append(after - before)
    return np.mean(effects), texts.experiment(ours, "heads").effect[9, 9], 1e-3


def greater_than():
    """The probability difference in Pythia-160M."""
    model, ids, ours = load(PYTHIA, "greater-than")
    found = []
    for row in pd.read_json(ROOT / "data/greater-than/prompts.jsonl", lines=True).itertuples():
        chances = model(ids(row.clean, True), logits_to_keep=1).logits[0, -1].softmax(-1)
        later, others = (
            sum(chances[ids(end).item()] for end in e) for e in (row.later, row.others)
        )
        found.append(later - others)
    return np.mean(found), texts.experiment(ours, "mlps").unedited.mean(), 1e-3


def induction_heads():
    """The highest induction score in SmolLM2-135M."""
    model, ids, ours = load(SMOL, "induction-heads")
    scores, repeat = [], torch.arange(26, 51)
    for text in pd.read_csv(ROOT / "data/induction-heads/choosing.csv").text:
        patterns = torch.cat(model.model(ids(text, True), output_attentions=True).attentions)
        scores.append(patterns[..., repeat, repeat - 24].mean(-1))
    return np.mean(scores, axis=0).max(), texts.experiment(ours, "scores").largest, 1e-3


def attention_sinks():
    """The share of gpt2's heads that are sinks."""
    model, ids, ours = load(GPT2, "attention-sinks", AutoModel)
    runs = (model(ids(text)[:, :64], output_attentions=True) for text in abstracts(24))
    first = np.array([torch.cat(run.attentions)[..., 0].mean(-1) for run in runs])
    return np.mean(first > 0.3), np.mean(texts.experiment(ours, "text").by_row > 0.3), 1e-3


def outlier_dimensions():
    """The share of the mean cosine that three dimensions have, at gpt2's last layer."""
    model, ids, ours = load(GPT2, "outlier-dimensions", AutoModel)
    states = torch.cat([model(ids(text)[:, :128]).last_hidden_state[0] for text in abstracts(20)])
    units = torch.nn.functional.normalize(states.double())
    terms = units.sum(0) ** 2 - (units**2).sum(0)
    theirs = terms.topk(3).values.sum() / terms.sum()
    return theirs, np.sort(texts.dimension_shares(ours)[-1])[-3:].sum(), 1e-3


def parts_of_speech():
    """The accuracy at BERT's layer 6. scikit-learn chooses its own penalty."""
    name = "google-bert/bert-base-cased"
    (model, _, ours), tokenizer = (
        load(name, "parts-of-speech", AutoModel),
        AutoTokenizer.from_pretrained(name),
    )
    words, states = texts.table(ours.study), []
    for text, own in words.groupby("text", sort=False):
        inputs = tokenizer(text, return_tensors="pt")
        hidden = model(**inputs, output_hidden_states=True).hidden_states[6][0].numpy()
        states.append(
            pd.DataFrame(hidden[[inputs.char_to_token(int(e) - 1) for e in own.end]], own.index)
        )
    states, train = pd.concat(states).loc[words.index], words.split == "train"
    probe = make_pipeline(StandardScaler(), RidgeClassifierCV(PENALTIES))
    theirs = probe.fit(states[train], words.upos[train]).score(states[~train], words.upos[~train])
    return theirs, texts.probe(ours, "tags", "accuracy")[6], 0.01


def depth():
    """How often SmolLM2-135M keeps its top token without block 15."""
    model, ids, ours = load(SMOL, "depth")
    batch = torch.cat([ids(text, True)[:, :32] for text in abstracts(10)])
    whole = model(batch, use_cache=False).logits.argmax(-1)
    model.model.layers[15].register_forward_hook(lambda _, inputs, __: inputs[0])
    kept = (model(batch, use_cache=False).logits.argmax(-1) == whole).float().mean()
    return kept, texts.experiment(ours, "deletion").mean[15], 1e-3


def world_map():
    """The held-out R² at gpt2's layer 7. scikit-learn chooses its own penalty."""
    model, ids, ours = load(GPT2, "world-map", AutoModel)
    places = texts.table(ours.study, "places")
    model.h = model.h[:8]
    runs = (model(ids(name, True), output_hidden_states=True) for name in places.text)
    states = np.array([run.hidden_states[7][0, -1] for run in runs])
    where, test = places[["longitude", "latitude"]], places.is_test.astype(bool)
    probe = make_pipeline(StandardScaler(), RidgeCV(PENALTIES)).fit(states[~test], where[~test])
    return probe.score(states[test], where[test]), texts.probe(ours, "map", "r2")[7], 0.01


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
misses = 0
for check in (each for each in CHECKS if each.__name__ in sys.argv or not sys.argv[1:]):
    theirs, ours, tolerance = map(float, check())
    print(f"{check.__name__}: {theirs:.5f} here, and {ours:.5f} in the fixture", flush=True)
    misses += abs(theirs - ours) > tolerance
sys.exit(misses)
