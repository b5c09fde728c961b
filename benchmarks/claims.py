"""The time and memory of all the bundled claims and their report, against their budgets."""

import sys
from statistics import median

from common import run

SECONDS, GIGABYTES, ROUNDS = 60, 1.5, 3
AS_MAKE_REPORT = [sys.executable, "-m", "pytest", "-q", "-n2", "--dist=loadscope", "tests/claims"]

times, memories, _ = zip(*(run(AS_MAKE_REPORT) for _ in range(ROUNDS)), strict=True)
seconds, memory = median(times), max(memories)
print(f"{[round(each, 1) for each in times]} s; median {seconds / SECONDS:.2f} of its budget")
print(f"at most {memory:.2f} GB, which is {memory / GIGABYTES:.2f} of its budget")
sys.exit(seconds > SECONDS or memory > GIGABYTES)
