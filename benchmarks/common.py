"""Timing, memory and model set-up for the benchmarks. docs/performance.md has their figures."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
LAYERCLAIMS = [sys.executable, "-m", "layerclaims"]


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def run(command, cwd=ROOT, **environment):
    """Run a command. Return its seconds, and the peak GB of all its processes together: resident,
    and resident without mapped files.
    """
    start, resident, private = time.perf_counter(), 0, 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(
            command, cwd=cwd, env=os.environ | environment, stdout=log, stderr=subprocess.STDOUT
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                used = [each.memory_info() for each in (process, *process.children(recursive=True))]
                resident = max(resident, sum(each.rss for each in used))
                private = max(private, sum(each.rss - getattr(each, "shared", 0) for each in used))
            time.sleep(0.1)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read()[-3000:]}")
    return time.perf_counter() - start, resident / 1e9, private / 1e9


def project(root, registration, models):
    """Write a study of these models that has one idle claim, and return its name."""
    (root / "preregistration").mkdir(exist_ok=True)
    (root / "preregistration/study.toml").write_text(
        f'format = 2\ntitle = "Benchmark"\ncohorts.all.models = {models}\n'
        'claims.idle = { statement = "s", status = "post hoc", criterion = { above = 0 } }\n'
        + registration
    )
    return "study"


@contextlib.contextmanager
def empty_cache():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LAYERCLAIMS_CACHE"] = folder
        yield Path(folder)


def relative_error(vectors, expected):
    """Return the largest error of any vector, as a share of its length."""
    return float(((vectors - expected).norm(dim=-1) / expected.norm(dim=-1)).max())


class Loaded:
    """A model in memory, so that no contender's time includes loading it."""

    def __init__(self, name, pooling, request=None):
        from rich.console import Console

        from layerclaims._progress import Reporter
        from layerclaims.models.extraction import ExtractionJob
        from layerclaims.models.loader import ModelLoader
        from layerclaims.models.loading import Checkpoint
        from layerclaims.models.sources import Source

        reporter = Reporter(name, Console(quiet=True))
        loader = ModelLoader(Checkpoint(Source(name, device="cpu")))
        network = loader.body(reporter.say).network
        self.job = ExtractionJob(loader, pooling, None, reporter, request)
        self.model, self.config, self.tokens = network.model, network.config, self.job.tokens

    def extract(self, stimuli):
        """Tokenize, run, check and cache, as `layerclaims extract` does with a loaded model."""
        cache = self.job.cache_of({"run": time.time()})
        self.job.run(cache, stimuli, Path())
        return cache
