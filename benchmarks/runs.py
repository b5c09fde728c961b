"""Read and score two TREC runs of 10,000 queries by 1,000 documents, against pytrec_eval.

Our time is that of three whole commands: both imports, and the gate with its intervals and its
report. The runs are synthetic. Their scores have four decimals, so many of them tie.
"""

import json
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from common import LAYERCLAIMS, PYTEST, run

from layerclaims import open_study, retrieval

QUERIES = 10_000
DEPTH = 1000
DOCUMENTS = 1_000_000
JUDGED_PER_QUERY = 5
SYSTEMS = ("a", "b")
PEER_METRICS = {"ndcg@10": "ndcg_cut_10", "recall@1000": "recall_1000", "map@100": "map_cut_100"}
PEER = """
import json, pathlib, pytrec_eval
qrels = pytrec_eval.parse_qrel(open("qrels"))
evaluator = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10", "recall.1000", "map_cut.100"})
scores = {name: evaluator.evaluate(pytrec_eval.parse_run(open(f"{name}.run"))) for name in "ab"}
pathlib.Path("peer.json").write_text(json.dumps(scores))
"""
REGISTRATION = """
format = 2
title = "Runs"
baseline = "b"
cohorts.all.models = ["a"]
stimuli = {{ kind = "retrieval", sets.own = {{ {files} }} }}
[claims.no-worse]
statement = "No worse."
status = "post hoc"
must_hold = true
criterion = {{ above = -0.02 }}
"""
TEST = """
import pytest
from layerclaims import retrieval

@pytest.mark.claim("no-worse")
def test_it(claim, model):
    claim.check(retrieval.change_from_baseline(model))
"""
COLLECTIONS = {
    "the judgements alone": 'judgements = "qrels"',
    "a million documents too": 'judgements = "qrels", queries = "q.csv", documents = "d.csv"',
}


def write_ranking(file, query, documents, scores):
    ranking = sorted(zip(scores.tolist(), documents.tolist(), strict=True), reverse=True)
    for rank, (score, document) in enumerate(ranking, start=1):
        file.write(f"q{query} Q0 d{document} {rank} {score:.4f} tag\n")


def write_runs_and_judgements(root):
    """Write two equally good systems, whose score for a document is its grade plus noise."""
    rng = np.random.default_rng(0)
    with ExitStack() as files:
        judgements = files.enter_context((root / "qrels").open("w"))
        runs = [files.enter_context((root / f"{system}.run").open("w")) for system in SYSTEMS]
        for query in range(QUERIES):
            documents = rng.choice(DOCUMENTS, DEPTH, replace=False)
            grades = np.zeros(DEPTH, int)
            grades[:JUDGED_PER_QUERY] = rng.integers(4, size=JUDGED_PER_QUERY)
            for place in range(JUDGED_PER_QUERY):
                judgements.write(f"q{query} 0 d{documents[place]} {grades[place]}\n")
            for file in runs:
                write_ranking(file, query, documents, grades + rng.standard_normal(DEPTH))


def write_texts(root, prefix, count):
    rows = (f"{prefix}{number},text {number}\n" for number in range(count))
    (root / f"{prefix}.csv").write_text("id,text\n" + "".join(rows))


def largest_difference(root):
    """Compare every score of every query with the one that pytrec_eval wrote."""
    study = open_study("study", root)
    peer_scores = json.loads((root / "peer.json").read_bytes())
    differences = []
    for system in SYSTEMS:
        for metric, peer_metric in PEER_METRICS.items():
            for query, score in retrieval.by_query(study.model(system), metric=metric).items():
                differences.append(score - peer_scores[system][query][peer_metric])
    return np.abs(differences).max()


def main(root):
    write_runs_and_judgements(root)
    write_texts(root, "q", QUERIES)
    write_texts(root, "d", DOCUMENTS)
    (root / "preregistration").mkdir()
    (root / "test_study.py").write_text(TEST)

    peer = run([sys.executable, "-c", PEER], root)
    print(f"pytrec_eval takes {peer.seconds:.1f} s and {peer.gigabytes:.2f} GB.")
    for description, files in COLLECTIONS.items():
        (root / "preregistration/study.toml").write_text(REGISTRATION.format(files=files))
        costs = []
        for system in SYSTEMS:
            arguments = ["import", "study", f"{system}.run", "--model", system, "--replace"]
            costs.append(run([*LAYERCLAIMS, *arguments], root))
        costs.append(run([*PYTEST, "--claims-gate"], root))
        seconds = sum(cost.seconds for cost in costs)
        gigabytes = max(cost.gigabytes for cost in costs)
        print(
            f"With {description}, layerclaims takes {seconds:.1f} s and {gigabytes:.2f} GB, and is "
            f"{peer.seconds / seconds:.2f} times as fast (apart by {largest_difference(root):.0e})."
        )


with tempfile.TemporaryDirectory() as folder:
    main(Path(folder))
