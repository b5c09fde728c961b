"""Time SciFact against sentence-transformers' evaluator, and a million vectors against faiss."""

import json
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
from common import LAYERCLAIMS, Extractor, chosen_parts, empty_cache, run, timed, write_study

from layerclaims import open_study, retrieval
from layerclaims.stats import searching
from layerclaims.stats.quantising import normalised

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WIDTH = 384
SCIFACT = """
extraction.pooling = "served"
[stimuli]
kind = "retrieval"
layers = "all"
widths = [64, 128, 256]
precisions = ["float32", "int8", "binary"]
sets.scifact.corpus = "scifact"
"""
PRINTED_OPTIONS = [
    (WIDTH, "float32"),
    (256, "float32"),
    (128, "float32"),
    (64, "float32"),
    (WIDTH, "int8"),
    (WIDTH, "binary"),
]
PEER = f"""
import json, pathlib
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator
queries, documents, relevant = json.loads(pathlib.Path("peer.json").read_text())
relevant = {{query: set(ids) for query, ids in relevant.items()}}
scores = InformationRetrievalEvaluator(queries, documents, relevant)(SentenceTransformer("{MODEL}"))
pathlib.Path("peer.txt").write_text(str(scores["cosine_ndcg@10"]))
"""

DOCUMENTS = 1_000_000
QUERIES = 1000
DEPTH = 100
MILLION = """
stimuli.kind = "retrieval"
stimuli.sets.own = { documents = "d.csv", queries = "q.csv", judgements = "j.csv" }
"""


def closest_call(model, width):
    """Return the least gap in cosine between a relevant document and another of the first ten.

    A gap within rounding error explains why two correct tools can give different scores.
    """
    kind = model.study.kind
    collection = kind.collection("scifact")
    stimuli = kind.stimuli()
    states = Extractor(MODEL, "served", kind.request(MODEL, "served")).job.extract(stimuli).states
    vectors = states.layer(np.arange(len(stimuli)), "served", model.blocks)
    documents, queries = np.split(normalised(vectors[:, :width]), [len(collection.documents)])
    gaps = []
    for query, relevant_document, _ in zip(*collection.relevant, strict=True):
        cosines = documents @ queries[query]
        for document in np.argsort(-cosines)[:10]:
            if document != relevant_document:
                gaps.append(abs(cosines[document] - cosines[relevant_document]))
    return min(gaps)


def write_for_the_evaluator(collection, path):
    queries = {query.id: query.text for query in collection.queries}
    documents = {document.id: document.text for document in collection.documents}
    relevant = defaultdict(list)
    for query, document, _ in zip(*collection.relevant, strict=True):
        relevant[collection.queries[query].id].append(collection.documents[document].id)
    path.write_text(json.dumps([queries, documents, relevant]))


def scifact(root):
    """Score 84 ways to serve MiniLM, while the evaluator scores one. Both are whole commands."""
    study = write_study(root, SCIFACT, [MODEL])
    ours = run([*LAYERCLAIMS, "extract", study], root)
    model = open_study(study, root).model(MODEL)
    for width, precision in PRINTED_OPTIONS:
        ndcg = retrieval.quality(model, metric="ndcg@10", width=width, precision=precision)
        recall = retrieval.quality(model, metric="recall@100", width=width, precision=precision)
        print(
            f"{width} {precision}: nDCG@10 {ndcg:.5f} (SE {ndcg.se:.3f}), recall@100 {recall:.5f}"
        )
    print(f"At 256, the closest call for a relevant document is {closest_call(model, 256):.0e}.")

    write_for_the_evaluator(model.study.kind.collection("scifact"), root / "peer.json")
    peer = run([sys.executable, "-c", PEER], root)
    peer_ndcg = float((root / "peer.txt").read_text())
    print(
        f"layerclaims scores 84 options in {ours.seconds:.0f} s, and is "
        f"{peer.seconds / ours.seconds:.2f} times as fast as the evaluator is for one. The "
        f"evaluator's nDCG@10 is {peer_ndcg:.5f}.",
        flush=True,
    )


def write_synthetic_collection(root):
    """Write random vectors and their tables. Query i is a noisy copy of document i.

    Return the documents' vectors and the queries', each of shape (count, WIDTH).
    """
    rng = np.random.default_rng(0)
    shape = (DOCUMENTS + QUERIES, WIDTH)
    vectors = np.lib.format.open_memmap(root / "vectors.npy", "w+", np.float32, shape)
    for block in np.array_split(vectors, 100):
        block[:] = normalised(rng.standard_normal(block.shape, np.float32))
    vectors[DOCUMENTS:] = normalised(vectors[:QUERIES] + 4 * vectors[DOCUMENTS:])

    document_ids = [f"d{number}" for number in range(DOCUMENTS)]
    query_ids = [f"q{number}" for number in range(QUERIES)]
    table = pd.DataFrame({"id": document_ids + query_ids})
    table.to_csv(root / "keys.csv", index=False)
    table["text"] = "the text of " + table.id
    table[:DOCUMENTS].to_csv(root / "d.csv", index=False)
    table[DOCUMENTS:].to_csv(root / "q.csv", index=False)
    judgements = pd.DataFrame({"qid": query_ids, "docid": document_ids[:QUERIES], "grade": 1})
    judgements.to_csv(root / "j.csv", index=False)
    return vectors[:DOCUMENTS], np.array(vectors[DOCUMENTS:])


def search_with_layerclaims(queries, documents):
    starts = range(0, len(documents), 8192)
    blocks = (normalised(documents[start : start + 8192]) for start in starts)
    return searching.search(queries, blocks, DEPTH).top(DEPTH)


def million(root):
    """Find the exact top 100 of a million vectors, first in memory and then with `import`."""
    documents, queries = write_synthetic_collection(root)
    index = faiss.IndexFlatIP(WIDTH)
    index.add(documents)
    our_times, peer_times = [], []
    for _ in range(2):
        seconds, (_, peer_ranking) = timed(index.search, queries, DEPTH)
        peer_times.append(seconds)
        seconds, our_ranking = timed(search_with_layerclaims, queries, documents)
        our_times.append(seconds)
    index.reset()
    agreement = np.mean(our_ranking == peer_ranking)
    print(
        f"The search takes {min(our_times):.1f} s, and is {min(peer_times) / min(our_times):.2f} "
        f"times as fast as faiss. They agree at {agreement:.3%} of the ranks."
    )

    study = write_study(root, MILLION, ["a"])
    arguments = ["import", study, "vectors.npy", "--model", "a", "--keys", "keys.csv"]
    cost = run([*LAYERCLAIMS, *arguments], root)
    recall = retrieval.quality(open_study(study, root).model("a"), metric="recall@100")
    is_relevant = peer_ranking == np.arange(QUERIES)[:, None]
    print(
        f"The whole command takes {cost.seconds:.0f} s and {cost.private_gigabytes:.2f} GB without "
        f"mapped files. Its recall@100 is {recall:.3f}, and faiss's is "
        f"{is_relevant.any(axis=1).mean():.3f}.",
        flush=True,
    )


for part in chosen_parts([scifact, million]):
    with tempfile.TemporaryDirectory() as folder, empty_cache():
        part(Path(folder))
