"""Timing, memory and model set-up for the benchmarks. docs/performance.md has their figures."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
LAYERCLAIMS = [sys.executable, "-m", "layerclaims"]
PYTEST = [sys.executable, "-m", "pytest", "-q"]


@dataclass(frozen=True)
class Cost:
    """What a command cost. Memory is the peak of all its processes together."""

    seconds: float
    gigabytes: float
    private_gigabytes: float  # This leaves out mapped files, which the system can page out.


def timed(function, *arguments, **options):
    """Call a function, and return the seconds that it took and its result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def times_of(function, repeats):
    """Call a function several times, and list the seconds that each call took."""
    times = []
    for _ in range(repeats):
        seconds, _ = timed(function)
        times.append(seconds)
    return times


def peak_flops_per_second(device):
    """Time a large matrix product with each kernel that we might use, and return the best rate."""
    # These imports load torch, which the benchmarks of whole commands do not need.
    import torch

    from layerclaims.models.tuning import Tuning

    rows, width = 4096, 2048
    inputs = torch.randn(rows, width, device=device)
    weight, bias = inputs[:width], inputs[0]

    def multiply():
        product = torch.nn.functional.linear(inputs, weight, bias)
        return float(product[0, 0])  # Reading a value makes a GPU finish its work.

    default_tuning = Tuning(0)
    our_tuning = Tuning.of(torch.device(device), torch.float32)
    times = []
    for tuning in (default_tuning, our_tuning):
        with torch.no_grad(), tuning.kernel():
            times += times_of(multiply, 10)  # The first few products run well below the peak.
    return 2 * rows * width**2 / min(times)


def memory_in_use(process):
    """Return the resident bytes of a process and its children, with and without mapped files."""
    resident = mapped = 0
    for member in [process, *process.children(recursive=True)]:
        memory = member.memory_info()
        resident += memory.rss
        mapped += getattr(memory, "shared", 0)  # Only Linux reports this.
    return resident, resident - mapped


def run(command, cwd=ROOT):
    """Run a command and return its Cost. If it fails, exit with the end of its output."""
    start = time.perf_counter()
    peak_resident = peak_private = 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(command, cwd=cwd, stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):  # A process may end while it is measured.
                resident, private = memory_in_use(process)
                peak_resident = max(peak_resident, resident)
                peak_private = max(peak_private, private)
            time.sleep(0.1)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read()[-3000:]}")
    return Cost(time.perf_counter() - start, peak_resident / 1e9, peak_private / 1e9)


def chosen_parts(functions):
    """Return the functions that the command line names, or all of them if it names none."""
    by_name = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(
        description=sys.modules["__main__"].__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(by_name)} (default: all)")
    names = parser.parse_args().parts or list(by_name)
    for name in names:
        if name not in by_name:
            parser.error(f"There is no part {name!r}. Choose from {', '.join(by_name)}.")
    return [by_name[name] for name in names]


def write_study(root, registration, models):
    """Write a study of these models, with one claim that nothing tests. Return its name."""
    (root / "preregistration").mkdir(exist_ok=True)
    (root / "preregistration/study.toml").write_text(
        f'format = 2\ntitle = "Benchmark"\ncohorts.all.models = {models}\n'
        'claims.idle = { statement = "s", status = "post hoc", criterion = { above = 0 } }\n'
        + registration
    )
    return "study"


@contextlib.contextmanager
def empty_cache():
    """Point layerclaims at a new cache. Yield its folder, which is also scratch space."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LAYERCLAIMS_CACHE"] = folder
        yield Path(folder)


def relative_error(vectors, expected):
    """Return the largest error of any vector, as a share of its length."""
    errors = (vectors - expected).norm(dim=-1)
    return float((errors / expected.norm(dim=-1)).max())


class Extractor:
    """The work of `layerclaims extract` on a model in memory, so that loading is not timed."""

    def __init__(self, name, pooling, request=None):
        # These imports load torch, which the benchmarks of whole commands do not need.
        from rich.console import Console

        from layerclaims._progress import Reporter
        from layerclaims.models.extraction import ExtractionJob
        from layerclaims.models.loader import ModelLoader
        from layerclaims.models.loading import Checkpoint
        from layerclaims.models.sources import Source

        reporter = Reporter(name, Console(quiet=True))
        loader = ModelLoader(Checkpoint(Source(name, device="cpu")))
        network = loader.body(reporter.say).network
        self.model = network.model
        self.config = network.config
        self.job = ExtractionJob(loader, pooling, None, reporter, request)

    def encode(self, stimuli):
        """Tokenize the stimuli, and find the positions to pool in each."""
        return self.job.tokens.encode(stimuli)

    def extract(self, stimuli):
        """Tokenize, run, check and store the stimuli. Return the new cache that holds them."""
        cache = self.job.cache_of({"run": time.time()})
        self.job.run(cache, stimuli, Path())
        return cache
