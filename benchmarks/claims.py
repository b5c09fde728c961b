"""Measure the time and memory of all the bundled claims and their report.

The command is that of `make report`. The script fails if the claims take over a minute, or need
over 1.5 GB.
"""

import sys
from statistics import median

from common import PYTEST, run

ROUNDS = 3
LONGEST_SECONDS = 60
MOST_GIGABYTES = 1.5

costs = [run([*PYTEST, "-n2", "--dist=loadscope", "tests/claims"]) for _ in range(ROUNDS)]
seconds = median(cost.seconds for cost in costs)
gigabytes = max(cost.gigabytes for cost in costs)
print(f"The median of {ROUNDS} runs is {seconds:.0f} s, and the peak memory is {gigabytes:.2f} GB.")
sys.exit(seconds > LONGEST_SECONDS or gigabytes > MOST_GIGABYTES)
