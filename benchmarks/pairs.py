"""Time all 25 layers of mxbai on STS-B, against sentence-transformers and a large matrix product.

Usage: python benchmarks/pairs.py [PAIRS]

Both contenders get each distinct text once. They take turns on the shorter and the longer texts, so
that both meet the same load on the machine.
"""

import argparse
import statistics

import torch
from common import Extractor, empty_cache, peak_flops_per_second, relative_error, timed
from sentence_transformers import SentenceTransformer

from layerclaims.datasets.states import Stimulus
from layerclaims.methods.embeddings.pairs.corpora import CORPORA
from layerclaims.models.request import POOLINGS

MODEL = "mixedbread-ai/mxbai-embed-large-v1"


def useful_flops(extractor, stimuli):
    """Count the blocks' products on real tokens, which leaves out padding, pooling and checking."""
    weight_count = 0
    for parameter in extractor.model.encoder.parameters():
        if parameter.ndim == 2:
            weight_count += parameter.numel()
    per_pair_of_tokens = 4 * extractor.config.hidden_size * extractor.config.num_hidden_layers
    flops = 0
    for encoded in extractor.encode(stimuli):
        length = len(encoded.ids)
        flops += 2 * weight_count * length + per_pair_of_tokens * length**2
    return flops


def race(pair_count):
    """Read the texts of the first pairs with both contenders, and print how they compare."""
    distinct_texts = set()
    for pair in CORPORA["stsb"].load()[:pair_count]:
        distinct_texts.update([pair.first, pair.second])
    by_length = sorted(distinct_texts, key=len)
    boundary = len(by_length) * 2 // 3

    extractor = Extractor(MODEL, "mean")
    peer = SentenceTransformer(MODEL, device="cpu").float()
    peak_rates = []  # The load on the machine varies, so this is measured before each turn.
    our_seconds = peer_seconds = flops = error = 0
    for texts in (by_length[:boundary], by_length[boundary:]):
        stimuli = [Stimulus(text, None, text) for text in texts]
        peak_rates.append(peak_flops_per_second("cpu"))
        seconds, cache = timed(extractor.extract, stimuli)
        our_seconds += seconds
        peak_rates.append(peak_flops_per_second("cpu"))
        seconds, expected = timed(peer.encode, texts, convert_to_tensor=True)
        peer_seconds += seconds

        keys = [stimulus.key for stimulus in stimuli]
        embeddings = cache.column(keys, "states", POOLINGS.index("cls"), -1)
        error = max(error, relative_error(torch.from_numpy(embeddings), expected))
        flops += useful_flops(extractor, stimuli)

    our_rate = flops / our_seconds
    print(
        f"layerclaims reads {len(by_length):,} texts in {our_seconds:.0f} s, and is "
        f"{peer_seconds / our_seconds:.2f} times as fast as sentence-transformers (apart by "
        f"{error:.0e}). It does {our_rate / 1e9:.0f} useful GFLOP/s, which is "
        f"{our_rate / statistics.median(peak_rates):.0%} of the rate of a matrix product."
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("pairs", nargs="?", type=int, help="how many pairs to read (default: all)")
    arguments = parser.parse_args()
    with empty_cache():
        race(arguments.pairs)


if __name__ == "__main__":
    main()
