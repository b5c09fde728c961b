"""The time and memory of all the bundled claims and their report, against their budgets."""

import sys
from statistics import median

from common import run

SECONDS, GIGABYTES, ROUNDS = 45, 1.5, 3
AS_MAKE_REPORT = ["-m", "pytest", "-q", "-n", "2", "--dist", "loadscope", "tests/claims"]

times, memories, _ = zip(
    *(run([sys.executable, *AS_MAKE_REPORT]) for _ in range(ROUNDS)), strict=True
)
print(
    f"{[round(each, 1) for each in times]} s: the median is {median(times) / SECONDS:.2f} of {SECONDS} s"
)
print(f"at most {max(memories):.2f} GB, which is {max(memories) / GIGABYTES:.2f} of {GIGABYTES} GB")
sys.exit(median(times) > SECONDS or max(memories) > GIGABYTES)
