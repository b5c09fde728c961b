"""Time the magnitude study on SmolLM2-360M, against a loop, a padded batch, nnsight and minicons.

Each contender returns the states of the target token, of shape (stimuli, layers, width). Last, the
script shows how our time for one stimulus changes with the number of stimuli.
"""

import dataclasses
import statistics

import torch
from common import ROOT, Extractor, empty_cache, relative_error, timed, times_of
from minicons import cwe
from nnsight import NNsight
from torch.nn.utils.rnn import pad_sequence

from layerclaims import open_study

MODEL = "HuggingFaceTB/SmolLM2-360M"


def make_peers(extractor, stimuli):
    """Load the peers, and return a function that runs each, by name."""
    model = extractor.model
    encoded = extractor.encode(stimuli)
    token_ids = [torch.tensor(stimulus.ids) for stimulus in encoded]
    # The first pooling is that of the target, which has one position.
    targets = [stimulus.pools[0][0] for stimulus in encoded]
    padded_ids = pad_sequence(token_ids, batch_first=True, padding_value=-1)
    batch = {"input_ids": padded_ids.clamp(min=0), "attention_mask": (padded_ids >= 0).long()}

    traced = NNsight(model)
    scorer = cwe.CWE(MODEL, "cpu")
    scorer.model.float()
    scorer.tokenizer.padding_side = "right"
    texts = [scorer.tokenizer.bos_token + stimulus.text for stimulus in stimuli]

    def at_targets(layers):
        return torch.stack([layer[range(len(targets)), targets] for layer in layers], dim=1)

    def in_a_loop():
        rows = []
        for ids, target in zip(token_ids, targets, strict=True):
            layers = model(ids[None], output_hidden_states=True).hidden_states
            rows.append(torch.stack([layer[0, target] for layer in layers]))
        return torch.stack(rows)

    def in_one_batch():
        return at_targets(model(**batch, output_hidden_states=True, use_cache=False).hidden_states)

    def with_nnsight():
        layers = []
        with traced.trace(**batch, use_cache=False):
            for block in traced.layers:
                layers.append(block.input.save())
            layers.append(traced.norm.output.save())
        return at_targets(layers)

    def with_minicons():
        _, layers = scorer.encode_text(texts, layer="all")
        return at_targets(layers)

    return {
        "a loop": in_a_loop,
        "a padded batch": in_one_batch,
        "nnsight": with_nnsight,
        "minicons": with_minicons,
    }


def race(extractor, stimuli):
    def with_layerclaims():
        cache = extractor.extract(stimuli)
        keys = [stimulus.key for stimulus in stimuli]
        return torch.from_numpy(cache.column(keys, "states", 0))

    our_states = with_layerclaims()
    for name, peer in make_peers(extractor, stimuli).items():
        # Ours runs on both sides of each peer, so that both meet the same load on the machine.
        our_times = times_of(with_layerclaims, 2)
        peer_seconds, peer_states = timed(peer)
        our_times += times_of(with_layerclaims, 2)
        our_seconds = statistics.median(our_times)
        print(
            f"layerclaims takes {our_seconds:.2f} s, and is {peer_seconds / our_seconds:.1f} times "
            f"as fast as {name} (apart by {relative_error(our_states, peer_states):.0e}).",
            flush=True,
        )


def distinct_copies(stimuli, copies):
    """Repeat the stimuli, and start each copy with its number so that the texts differ."""
    repeated = []
    for number in range(copies):
        prefix = f"{number:02} "
        for stimulus in stimuli:
            start, end = stimulus.span
            span = (start + len(prefix), end + len(prefix))
            repeated.append(dataclasses.replace(stimulus, text=prefix + stimulus.text, span=span))
    return repeated


@torch.no_grad()
def main():
    stimuli = open_study("scalar-variability", ROOT).kind.stimuli()
    extractor = Extractor(MODEL, "target")
    race(extractor, stimuli)
    for copies in (1, 10, 30):
        repeated = distinct_copies(stimuli, copies)
        seconds, _ = timed(extractor.extract, repeated)
        print(f"{len(repeated):,} stimuli take {1000 * seconds / len(repeated):.1f} ms each.")


with empty_cache():
    main()
