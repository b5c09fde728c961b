"""SciFact against sentence-transformers' evaluator, and a million vectors against faiss.

Usage: python benchmarks/retrieval.py [scifact] [million]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import LAYERCLAIMS, empty_cache, project, run, timed
from rich.console import Console

from layerclaims import open_study, retrieval
from layerclaims._progress import Reporter
from layerclaims.models.extraction import ExtractionJob
from layerclaims.models.loader import ModelLoader
from layerclaims.models.loading import Checkpoint
from layerclaims.models.sources import Source
from layerclaims.stats import searching
from layerclaims.stats.quantising import normalised

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SCIFACT = """
extraction.pooling = "served"
[stimuli]
kind = "retrieval"
layers = "all"
widths = [64, 128, 256]
precisions = ["float32", "int8", "binary"]
sets.scifact.corpus = "scifact"
"""
PEER = f"""
import json, pathlib
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator
queries, documents, relevant = json.loads(pathlib.Path("peer.json").read_text())
relevant = {{query: set(own) for query, own in relevant.items()}}
scores = InformationRetrievalEvaluator(queries, documents, relevant)(SentenceTransformer("{MODEL}"))
pathlib.Path("peer.txt").write_text(str(scores["cosine_ndcg@10"]))
"""
MILLION = """
stimuli.kind = "retrieval"
stimuli.sets.own = { documents = "d.csv", queries = "q.csv", judgements = "j.csv" }
"""


def closest_call(model, width):
    """The least gap in cosine between a relevant document and another among the first ten."""
    job = ExtractionJob(
        ModelLoader(Checkpoint(Source(MODEL))),
        "served",
        None,
        Reporter("", Console(quiet=True)),
        model.study.kind.request(MODEL, "served"),
    )
    stimuli, found = model.study.kind.stimuli(), model.study.kind.collection("scifact")
    vectors = job.extract(stimuli).states.layer(np.arange(len(stimuli)), "served", model.blocks)
    documents, queries = np.split(normalised(vectors[:, :width]), [len(found.documents)])
    gaps = []
    for query, document, _ in zip(*found.relevant, strict=True):
        scores = documents @ queries[query]
        gaps += [
            abs(scores[n] - scores[document]) for n in np.argsort(-scores)[:10] if n != document
        ]
    return min(gaps)


def scifact(root):
    ours, *_ = run([*LAYERCLAIMS, "extract", project(root, SCIFACT, [MODEL])], root)
    model = open_study("study", root).model(MODEL)
    for width, precision in [
        *((w, "float32") for w in (384, 256, 128, 64)),
        (384, "int8"),
        (384, "binary"),
    ]:
        ndcg, recall = (
            retrieval.quality(model, None, metric, -1, width, precision)
            for metric in ("ndcg@10", "recall@100")
        )
        print(
            f"{width} {precision}: nDCG@10 {ndcg:.5f} (SE {ndcg.se:.3f}), recall@100 {recall:.5f}"
        )
    print(f"at 256, the closest call for a relevant document is {closest_call(model, 256):.0e}")
    found, relevant = model.study.kind.collection("scifact"), {}
    for query, document, _ in zip(*found.relevant, strict=True):
        relevant.setdefault(found.queries[query].id, []).append(found.documents[document].id)
    sides = ({each.id: each.text for each in side} for side in (found.queries, found.documents))
    (root / "peer.json").write_text(json.dumps([*sides, relevant]))
    theirs, *_ = run([sys.executable, "-c", PEER], root)
    print(
        f"84 options in {ours:.0f} s, the evaluator's in {theirs:.0f} s: ratio {theirs / ours:.2f}"
    )
    print(f"its nDCG@10: {float((root / 'peer.txt').read_text()):.5f}", flush=True)


def million(root):
    """Synthetic vectors. Each query's one relevant document is the one that it was made from."""
    import faiss

    rng, count = np.random.default_rng(0), 1_000_000
    vectors = np.lib.format.open_memmap(root / "e.npy", "w+", np.float32, (count + 1000, 384))
    for block in np.array_split(vectors, 100):
        block[:] = normalised(rng.standard_normal(block.shape, np.float32))
    vectors[count:] = normalised(vectors[:1000] + 4 * vectors[count:])
    documents, queries = vectors[:count], np.array(vectors[count:])
    names = pd.Series([f"d{n}" for n in range(count)] + [f"q{n}" for n in range(1000)], name="id")
    table = names.to_frame().assign(text="the text of " + names)
    table[:count].to_csv(root / "d.csv", index=False)
    table[count:].to_csv(root / "q.csv", index=False)
    names.to_csv(root / "keys.csv", index=False)
    pd.DataFrame({"qid": names[count:].array, "docid": names[:1000].array, "grade": 1}).to_csv(
        root / "j.csv", index=False
    )

    index = faiss.IndexFlatIP(384)
    index.add(documents)
    times = {"faiss": [], "ours": []}
    for _ in range(2):
        seconds, (_, theirs) = timed(lambda: index.search(queries, 100))
        times["faiss"].append(seconds)
        blocks = (normalised(documents[start : start + 8192]) for start in range(0, count, 8192))
        seconds, ours = timed(lambda blocks=blocks: searching.search(queries, blocks, 100).top(100))
        times["ours"].append(seconds)
    index.reset()
    own, peer = min(times["ours"]), min(times["faiss"])
    print(f"search: {own:.1f} s, faiss {peer:.1f} s, ratio {peer / own:.2f}")
    print(f"the same document at {np.mean(ours == theirs):.3%} of the places")
    command = [*LAYERCLAIMS, "import", project(root, MILLION, ["a"]), "e.npy", "--model", "a"]
    seconds, _, private = run([*command, "--keys", "keys.csv"], root)
    recall = retrieval.quality(open_study("study", root).model("a"), metric="recall@100")
    expected = np.mean(np.any(theirs == np.arange(1000)[:, None], axis=1))
    print(f"whole command: {seconds:.0f} s, {private:.2f} GB without mapped files")
    print(f"recall@100 {recall:.3f}; by faiss {expected:.3f}", flush=True)


PARTS = {part.__name__: part for part in (scifact, million)}
for name in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory() as folder, empty_cache():
        PARTS[name](Path(folder))
