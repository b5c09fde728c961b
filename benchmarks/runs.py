"""Two TREC runs of 10,000 queries by 1,000 documents, read and scored, against pytrec_eval.

Ours is three whole commands: both imports, and the gate with its intervals and its report. The runs
are synthetic, and their scores have four decimals, so many tie.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import LAYERCLAIMS, run

from layerclaims import open_study, retrieval

QUERIES, DEPTH, DOCUMENTS = 10_000, 1000, 1_000_000
METRICS = {"ndcg@10": "ndcg_cut_10", "recall@1000": "recall_1000", "map@100": "map_cut_100"}
PEER = """
import json, pathlib, pytrec_eval
qrels = pytrec_eval.parse_qrel(open("qrels"))
evaluator = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.10", "recall.1000", "map_cut.100"})
found = {name: evaluator.evaluate(pytrec_eval.parse_run(open(f"{name}.run"))) for name in "ab"}
pathlib.Path("peer.json").write_text(json.dumps(found))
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
SETS = {
    "the judgements alone": 'judgements = "qrels"',
    "a million documents too": 'judgements = "qrels", queries = "q.csv", documents = "d.csv"',
}


def write(root):
    rng = np.random.default_rng(0)
    with (
        (root / "a.run").open("w") as a,
        (root / "b.run").open("w") as b,
        (root / "qrels").open("w") as qrels,
    ):
        for query in range(QUERIES):
            documents, grades = rng.choice(DOCUMENTS, DEPTH, replace=False), rng.integers(4, size=5)
            qrels.writelines(
                f"q{query} 0 d{d} {g}\n" for d, g in zip(documents, grades, strict=False)
            )
            for file in (a, b):
                scores = rng.standard_normal(DEPTH) + np.pad(grades, (0, DEPTH - 5))
                rows = enumerate(
                    sorted(zip(scores.tolist(), documents.tolist(), strict=True), reverse=True), 1
                )
                file.writelines(f"q{query} Q0 d{d} {rank} {s:.4f} tag\n" for rank, (s, d) in rows)
    for name, count in {"q": QUERIES, "d": DOCUMENTS}.items():
        (root / f"{name}.csv").write_text(
            "id,text\n" + "".join(f"{name}{n},text {n}\n" for n in range(count))
        )
    (root / "preregistration").mkdir()
    (root / "test_study.py").write_text(TEST)


with tempfile.TemporaryDirectory() as folder:
    write(root := Path(folder))
    theirs, memory, _ = run([sys.executable, "-c", PEER], root)
    print(f"pytrec_eval: {theirs:.1f} s, {memory:.2f} GB")
    peer = json.loads((root / "peer.json").read_bytes())
    for what, files in SETS.items():
        (root / "preregistration/study.toml").write_text(REGISTRATION.format(files=files))
        commands = [
            [*LAYERCLAIMS, "import", "study", f"{n}.run", "--model", n, "--replace"] for n in "ab"
        ]
        commands.append([sys.executable, "-m", "pytest", "--claims-gate"])
        times, memories, _ = zip(*(run(each, root) for each in commands), strict=True)
        study = open_study("study", root)
        apart = max(
            abs(value - peer[name][query][key])
            for name in "ab"
            for metric, key in METRICS.items()
            for query, value in retrieval.by_query(study.model(name), metric=metric).items()
        )
        print(
            f"with {what}: {np.round(times, 1)} s, ratio {theirs / sum(times):.2f}, "
            f"{max(memories):.2f} GB; a query's scores differ by at most {apart:.0e}"
        )
