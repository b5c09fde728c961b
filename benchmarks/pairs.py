"""All 25 layers of mxbai on STS-B, against sentence-transformers and a large matrix product.

Usage: python benchmarks/pairs.py [PAIRS]
"""

import statistics
import sys

import torch
from common import Loaded, empty_cache, relative_error, timed
from sentence_transformers import SentenceTransformer
from torch.nn.functional import linear

from layerclaims.datasets.states import Stimulus
from layerclaims.methods.embeddings.pairs.corpora import CORPORA
from layerclaims.models.request import POOLINGS
from layerclaims.models.tuning import Tuning

NAME, SIDE = "mixedbread-ai/mxbai-embed-large-v1", 4096
# Both contenders get each distinct text once, in the same halves and in turn.
chosen = CORPORA["stsb"].load()[: int(sys.argv[1]) if sys.argv[1:] else None]
texts = sorted({text for pair in chosen for text in pair[:2]}, key=len)
halves = texts[: len(texts) * 2 // 3], texts[len(texts) * 2 // 3 :]
loaded, peer = Loaded(NAME, "mean"), SentenceTransformer(NAME, device="cpu").float()
square, products = torch.randn(SIDE, SIDE), []


def sample_the_machine():
    for _ in range(2):
        plain = timed(lambda: square @ square)[0]
        # On some CPUs the plain product is no ceiling, so oneDNN's is timed too.
        with torch.no_grad(), Tuning(0, one_dnn=True).kernel():
            products.append((plain, timed(lambda: linear(square, square, None))[0]))


ours = theirs = flops = error = 0
with empty_cache():
    for half in halves:
        stimuli = [Stimulus(text, None, text) for text in half]
        sample_the_machine()
        seconds, cache = timed(lambda s=stimuli: loaded.extract(s))
        sample_the_machine()
        encoded = loaded.tokens.encode(stimuli)
        ours += seconds
        seconds, expected = timed(lambda h=half: peer.encode(h, convert_to_tensor=True))
        theirs += seconds
        found = cache.column([each.key for each in stimuli], "states", POOLINGS.index("cls"), -1)
        error = max(error, relative_error(torch.from_numpy(found), expected))
        # Useful work is the blocks' products on real tokens: no padding, pooling or checking.
        weights = sum(p.numel() for p in loaded.model.encoder.parameters() if p.ndim == 2)
        attention = 4 * loaded.config.hidden_size * loaded.config.num_hidden_layers
        flops += sum(len(e.ids) * (2 * weights + attention * len(e.ids)) for e in encoded)

peak = 2 * SIDE**3 / min(map(statistics.median, zip(*products, strict=True)))
print(
    f"{len(texts):,} texts: ours {ours:.0f} s, sentence-transformers {theirs:.0f} s, ratio "
    f"{theirs / ours:.2f}"
)
print(
    f"useful {flops / ours / 1e9:.0f} GFLOP/s, matrix product {peak / 1e9:.0f}: "
    f"{flops / ours / peak:.0%}"
)
print(f"our error against its embeddings: {error:.0e}")
