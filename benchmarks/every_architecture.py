"""Read every text architecture of the installed transformers, against a plain forward pass.

Usage: python benchmarks/every_architecture.py [NAME ...]

tests/architectures.py builds a tiny random model of each architecture, and makes the comparison.
This script lists those that are not read exactly, and fails if any is read wrongly or crashes. It
is no failure if layerclaims refuses a model, or if no tiny model can be built.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
from collections import Counter
from pathlib import Path

from common import ROOT, empty_cache

os.environ["OMP_NUM_THREADS"] = "1"  # The pool has a process for each core already.
os.environ["HF_HUB_OFFLINE"] = "1"  # A few configurations would ask the Hub for a part.
sys.path.append(str(ROOT / "tests"))

from architectures import compare, text_architectures

MEMORY_LIMIT_BYTES = 8 * 10**9  # A model that stays large must fail, and not exhaust the machine.


def check_architecture(name):
    """Return the outcome, such as "exact" or "refused", and the size of the error or its cause."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    with tempfile.TemporaryDirectory() as folder, empty_cache():
        try:
            return compare(name, Path(folder))
        except Exception as error:
            return "crashed", repr(error)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", help="model types, such as gpt2 (default: all)")
    names = parser.parse_args().names or text_architectures()

    counts = Counter()
    with multiprocessing.get_context("fork").Pool() as pool:
        results = pool.imap(check_architecture, names)
        for name, (outcome, detail) in zip(names, results, strict=True):
            counts[outcome] += 1
            if outcome != "exact":
                detail_on_one_line = " ".join(detail.split())
                print(f"{name}: {outcome}: {detail_on_one_line:.250}", flush=True)
    print(dict(counts))
    if counts["wrong"] or counts["crashed"]:
        sys.exit(1)


if __name__ == "__main__":
    main()
