"""Every text architecture of the installed transformers, against a plain reference.

Usage: python benchmarks/every_architecture.py [NAME ...]
"""

import multiprocessing
import os
import resource
import sys
import tempfile
from collections import Counter
from pathlib import Path

from common import ROOT, empty_cache

os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"  # a few configurations would ask the Hub for a part
sys.path.append(str(ROOT / "tests"))

from architectures import compare, text_architectures


def tried(name):
    resource.setrlimit(resource.RLIMIT_DATA, (8 * 10**9,) * 2)
    with tempfile.TemporaryDirectory() as folder, empty_cache():
        try:
            return name, *compare(name, Path(folder))
        except Exception as error:
            return name, "crashed", repr(error)


if __name__ == "__main__":
    counts = Counter()
    with multiprocessing.get_context("fork").Pool() as pool:
        for name, outcome, detail in pool.imap(tried, sys.argv[1:] or text_architectures()):
            counts[outcome] += 1
            if outcome != "exact":
                print(f"{name}: {outcome}: {' '.join(detail.split()):.250}", flush=True)
    print(dict(counts))
    sys.exit(bool(counts["wrong"] or counts["crashed"]))
