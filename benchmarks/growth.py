"""Measure the whole `extract` command on ten times the texts, and on the largest bundled model."""

import csv

from common import LAYERCLAIMS, chosen_parts, empty_cache, run

from layerclaims.methods.embeddings.pairs.corpora import CORPORA

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MXBAI = "mixedbread-ai/mxbai-embed-large-v1"


def write_copies_of_stsb(path, copies):
    """Write STS-B several times. A leading digit makes each copy's texts distinct."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["sentence1", "sentence2", "score"])
        for pair in CORPORA["stsb"].load():
            for digit in range(copies):
                writer.writerow([f"{digit} {pair.first}", f"{digit} {pair.second}", pair.score])


def cost_of_extracting_stsb(copies):
    with empty_cache() as folder:
        run([*LAYERCLAIMS, "init", "gate", "--from", "upgrade-gate"], cwd=folder)
        write_copies_of_stsb(folder / "gate/data/pairs.csv", copies)
        return run([*LAYERCLAIMS, "extract", "upgrade-gate", "--model", MINILM], folder / "gate")


def texts():
    small = cost_of_extracting_stsb(1)
    large = cost_of_extracting_stsb(10)
    print(
        f"STS-B takes {small.seconds:.0f} s and {small.private_gigabytes:.2f} GB, without mapped "
        f"files. Ten copies take {large.seconds / small.seconds:.1f} times as long, and "
        f"{large.private_gigabytes / small.private_gigabytes:.2f} times the memory."
    )


def mxbai():
    study = "embedding-geometry"
    with empty_cache() as folder:
        run([*LAYERCLAIMS, "init", "study", "--from", study], cwd=folder)
        cost = run([*LAYERCLAIMS, "extract", study, "--model", MXBAI], cwd=folder / "study")
    print(f"The whole study takes {cost.seconds:.0f} s and {cost.gigabytes:.2f} GB on mxbai.")


for part in chosen_parts([texts, mxbai]):
    part()
