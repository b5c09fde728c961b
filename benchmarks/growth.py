"""The whole `extract` command on ten times the texts, and mxbai's memory on its study.

Usage: python benchmarks/growth.py [texts | mxbai]
"""

import csv
import sys

from common import LAYERCLAIMS, empty_cache, run

from layerclaims.methods.embeddings.pairs.corpora import CORPORA


def texts():
    """STS-B once and ten times, each copy made distinct by one leading digit."""
    results = []
    for copies in (1, 10):
        with empty_cache() as folder:
            run([*LAYERCLAIMS, "init", "gate", "--from", "upgrade-gate"], cwd=folder)
            with (folder / "gate/data/pairs.csv").open("w", newline="", encoding="utf-8") as file:
                writer = csv.writer(file)
                writer.writerow(["sentence1", "sentence2", "score"])
                for pair in CORPORA["stsb"].load():
                    writer.writerows(
                        (f"{n} {pair.first}", f"{n} {pair.second}", pair.score)
                        for n in range(copies)
                    )
            command = [
                "extract",
                "upgrade-gate",
                "--model",
                "sentence-transformers/all-MiniLM-L6-v2",
            ]
            results.append(run([*LAYERCLAIMS, *command], cwd=folder / "gate"))
            print(
                f"STS-B × {copies}: {results[-1][0]:.0f} s, {results[-1][2]:.2f} GB without "
                "mapped files"
            )
    small, large = results
    print(f"ratios: time {large[0] / small[0]:.1f}, memory {large[2] / small[2]:.2f}")


def mxbai():
    with empty_cache() as folder:
        run([*LAYERCLAIMS, "init", "study", "--from", "embedding-geometry"], cwd=folder)
        command = ["extract", "embedding-geometry", "--model", "mixedbread-ai/mxbai-embed-large-v1"]
        seconds, memory, _ = run([*LAYERCLAIMS, *command], cwd=folder / "study")
    print(
        f"mxbai, the whole study: {seconds:.0f} s, {memory:.2f} GB ({memory / 3:.0%} of its budget)"
    )


for name in sys.argv[1:] or ["texts", "mxbai"]:
    {"texts": texts, "mxbai": mxbai}[name]()
