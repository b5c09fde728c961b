"""Run `python -m layerclaims` or `python -m pytest` in a new process, without the wait for imports.

The tests run these commands hundreds of times, and two thirds of each run would go on importing
SciPy, pandas and matplotlib. So one server imports them once, and each command is a fork of it. A
command still has its own memory, folder, environment and exit status.

The server never imports torch. A test of what a command imports, or of how it is killed, must use
`subprocess` instead, as the tests of the manual's pages do.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

PRELOADED = [
    "layerclaims.methods.registry",
    "layerclaims.pytest_plugin.collection",
    "layerclaims.pytest_plugin.session",
    "matplotlib.backends.backend_agg",
    "matplotlib.backends.backend_pdf",
    "matplotlib.backends.backend_svg",
    "matplotlib.figure",
    "pandas.io.formats.style",
    "scipy.stats",
    "tabulate",
]
STREAMS = ("stdin", "stdout", "stderr")  # in the order of their file descriptors


def run_module(module, *arguments, cwd, input="", env=None):
    """Run a module as `python -m` does, and return a `CompletedProcess` with its output as text.

    `env` replaces the environment, as it does for `subprocess.run`.
    """
    command = [module, *map(str, arguments)]
    environment = dict(os.environ if env is None else env)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    with tempfile.TemporaryDirectory() as folder:
        stream_files = [Path(folder, name) for name in STREAMS]
        stdin_file, stdout_file, stderr_file = stream_files
        stdin_file.write_text(input, encoding="utf-8")
        process = context.Process(
            target=run_in_child, args=(command, cwd, environment, stream_files)
        )
        process.start()
        process.join()
        stdout = stdout_file.read_text(encoding="utf-8")
        stderr = stderr_file.read_text(encoding="utf-8")
    return subprocess.CompletedProcess(command, process.exitcode, stdout, stderr)


def run_in_child(command, cwd, environment, stream_files):
    """In the forked process, take on the command's surroundings and then run it."""
    for descriptor, path in enumerate(stream_files):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115 (It stays open until exit.)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    sys.path.insert(0, str(Path.cwd()))
    sys.argv = command
    runpy.run_module(command[0], run_name="__main__", alter_sys=True)
