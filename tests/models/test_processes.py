"""Crashes, full disks and neighbours, with real processes."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("torch")
resource = pytest.importorskip("resource")

import tiny_models  # noqa: E402
from support import PAIRS, Project  # noqa: E402

from layerclaims.models import sharing  # noqa: E402
from layerclaims.models.cache import StateCache  # noqa: E402

PAIR_COUNT = 300
EXTRACT = ["-m", "layerclaims", "extract", "tiny", "--model", "a"]


class Job:
    def __init__(self, root):
        self.project, self.root = Project(root, PAIRS), root

    def start(self, *launcher, **options):
        environment = os.environ | {
            "LAYERCLAIMS_CACHE": str(self.root / "cache"),
            "OMP_NUM_THREADS": "1",
        }
        command = [sys.executable, *launcher, *EXTRACT]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.root, env=environment, **pipes, **options)

    @staticmethod
    def encoded(process):
        """How many texts each of the process's workers encoded."""
        output = process.communicate(timeout=300)[0]
        assert process.returncode == 0, output
        return [int(count.replace(",", "")) for count in re.findall(r"encoded ([\d,]+) of", output)]

    def shards(self):
        return sorted(self.root.glob("cache/states/*/*.npy"))

    def fixture(self):
        return self.project.study.model("a").fixture()


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """One process's uninterrupted run."""
    job = Job(tmp_path_factory.mktemp("whole"))
    job.project.write_pairs(np.arange(PAIR_COUNT) % 6)
    tiny_models.save(job.root / "a", "bert", hidden_size=256, intermediate_size=2048)
    assert job.encoded(job.start()) == [2 * PAIR_COUNT]
    return job


@pytest.fixture
def job(whole, tmp_path):
    shutil.copytree(
        whole.root, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("cache", "fixtures")
    )
    return Job(tmp_path)


def same(job, whole):
    return job.fixture().provenance.checksum == whole.fixture().provenance.checksum


@pytest.mark.long
def test_after_kill_9_the_same_command_does_only_what_is_left(job, whole):
    process = job.start()
    while len(job.shards()) < 3 and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    done = sum(len(np.load(shard)) for shard in job.shards())
    assert 0 < done < 2 * PAIR_COUNT
    assert job.encoded(job.start()) == [2 * PAIR_COUNT - done]
    assert same(job, whole)
    assert not list(job.root.glob("cache/**/offload-*/"))


@pytest.mark.long
def test_a_corrupt_shard_is_redone_and_a_failed_write_loses_nothing(job, whole):
    shutil.copytree(whole.root / "cache", job.root / "cache")
    shutil.copytree(whole.root / "fixtures", job.root / "fixtures")
    flipped, cut = job.shards()[:2]
    lost = len(np.load(flipped)) + len(np.load(cut))
    flipped.write_bytes(flipped.read_bytes()[:-1] + b"\x7f")
    cut.write_bytes(cut.read_bytes()[:1000])
    # A limit on file size fails a write half-way through, as a full disk does.
    process = job.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999)))
    output = process.communicate(timeout=300)[0]
    assert re.search(
        "(?s)discarded 2 corrupt shards.*cannot be written.*run the same command", output
    )
    assert "Traceback" not in output
    assert same(job, whole)
    assert job.encoded(job.start()) == [lost]
    assert same(job, whole)


@pytest.mark.long
def test_commands_that_share_a_cache_repeat_nothing(job, whole):
    both = [job.start(), job.start()]
    assert sum(job.encoded(process)[0] for process in both) == 2 * PAIR_COUNT
    assert same(job, whole)
    job.project.write_pairs(np.arange(PAIR_COUNT + 50) % 6)
    assert job.encoded(job.start()) == [100]


@pytest.mark.long
def test_torchrun_splits_the_work_and_gives_one_processs_result(job, whole):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    counts = job.encoded(job.start(*launcher))
    assert len(counts) == 2  # one for each process
    assert sum(counts) == 2 * PAIR_COUNT
    for name, array in whole.fixture().arrays.items():
        assert_allclose(job.fixture().arrays[name], array, rtol=1e-5)


def test_a_process_starts_on_its_own_share_and_then_helps_from_the_end(cache, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    assert sharing.launched() == sharing.ALONE  # as that is a stray name
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    keys = [[b"%d" % n] for n in range(5)]
    order = []
    states = StateCache("a", {})

    def write(index):
        order.append(index)
        states.write(keys[index], np.ones((1, 1)), [[1]])

    assert sharing.fill(states, keys, write, sharing.launched()) == 5
    assert order == [1, 3, 4, 2, 0]  # The second of two processes owns the odd shards.
