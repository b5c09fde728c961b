"""Time all 25 layers of mxbai on STS-B, against sentence-transformers and a large matrix product.

Usage: python benchmarks/pairs.py [PAIRS]

Both contenders get each distinct text once. They take turns on the shorter and the longer texts, so
that both meet the same load on the machine.
"""

import argparse
import statistics

import torch
from common import Extractor, empty_cache, relative_error, timed
from sentence_transformers import SentenceTransformer

from layerclaims.datasets.states import Stimulus
from layerclaims.methods.embeddings.pairs.corpora import CORPORA
from layerclaims.models.request import POOLINGS
from layerclaims.models.tuning import Tuning

MODEL = "mixedbread-ai/mxbai-embed-large-v1"


class MatrixProducts:
    """Samples of the machine's speed on a large matrix product, with two kernels."""

    SIDE = 4096

    def __init__(self):
        self.square = torch.randn(self.SIDE, self.SIDE)
        self.default_times = []
        self.one_dnn_times = []

    def sample(self):
        for _ in range(2):
            seconds, _ = timed(torch.matmul, self.square, self.square)
            self.default_times.append(seconds)
            with torch.no_grad(), Tuning(0, one_dnn=True).kernel():
                seconds, _ = timed(torch.nn.functional.linear, self.square, self.square, None)
            self.one_dnn_times.append(seconds)

    def flops_per_second(self):
        """Return the rate of the faster kernel, which differs between CPUs."""
        seconds = min(statistics.median(self.default_times), statistics.median(self.one_dnn_times))
        return 2 * self.SIDE**3 / seconds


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


def main(pair_count):
    distinct_texts = set()
    for pair in CORPORA["stsb"].load()[:pair_count]:
        distinct_texts.update([pair.first, pair.second])
    by_length = sorted(distinct_texts, key=len)
    boundary = len(by_length) * 2 // 3

    extractor = Extractor(MODEL, "mean")
    peer = SentenceTransformer(MODEL, device="cpu").float()
    products = MatrixProducts()
    our_seconds = peer_seconds = flops = error = 0
    for texts in (by_length[:boundary], by_length[boundary:]):
        stimuli = [Stimulus(text, None, text) for text in texts]
        products.sample()
        seconds, cache = timed(extractor.extract, stimuli)
        our_seconds += seconds
        products.sample()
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
        f"{our_rate / products.flops_per_second():.0%} of the rate of a matrix product."
    )


parser = argparse.ArgumentParser()
parser.add_argument("pairs", nargs="?", type=int, help="how many pairs to read (default: all)")
with empty_cache():
    main(parser.parse_args().pairs)
