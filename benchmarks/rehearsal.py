"""Time the rehearsal of the example `probe`, and compare it with one run of its claims.

The script fails if the rehearsal takes over a minute.
"""

import sys

from common import LAYERCLAIMS, PYTEST, empty_cache, run

LONGEST_SECONDS = 60

with empty_cache() as folder:
    run([*LAYERCLAIMS, "init", ".", "--from", "probe"], cwd=folder)
    claims = run(PYTEST, cwd=folder)
    rehearsal = run([*LAYERCLAIMS, "rehearse", "nouns"], cwd=folder)
print(
    f"The rehearsal takes {rehearsal.seconds:.0f} s, which is as long as "
    f"{rehearsal.seconds / claims.seconds:.0f} runs of the claims."
)
sys.exit(rehearsal.seconds > LONGEST_SECONDS)
