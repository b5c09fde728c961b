"""The probe example's rehearsal: its time, and that as a ratio to one claims run.

Usage: python benchmarks/rehearsal.py
"""

import subprocess
import sys
import tempfile
import time


def seconds(folder, *arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", *arguments], cwd=folder, check=True)
    return time.perf_counter() - start


with tempfile.TemporaryDirectory() as scratch:
    seconds(scratch, "layerclaims", "init", ".", "--from", "probe")
    claims = seconds(scratch, "pytest", "-q")
    rehearsal = seconds(scratch, "layerclaims", "rehearse", "nouns")
print(f"The rehearsal takes {rehearsal:.0f} s, which is {rehearsal / claims:.0f} claims runs.")
sys.exit(rehearsal > 60)
