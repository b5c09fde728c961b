"""Fixtures for the software's tests. As a conftest.py, they would be part of each study's lock."""

import functools
import gc
import importlib
import os
from importlib.util import find_spec
from pathlib import Path

import pytest

# The statistics are many small products, so a second BLAS thread only takes a core from another
# xdist worker. With one, the last digits do not depend on the number of cores either.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# For xdist's workers: glibc would give each large array back to the system, and fault in the next.
os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(32 << 20))
os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(128 << 20))
if "PYTEST_XDIST_WORKER" in os.environ:  # and likewise for torch
    os.environ.setdefault("OMP_NUM_THREADS", "1")

SLOWEST_MODULES = ("test_journeys.py", "test_estimators.py")

QUICK_START = str(Path(__file__).parent / "quick_start")  # It holds a sitecustomize.py.
if QUICK_START not in os.environ.get("PYTHONPATH", ""):
    search_path = filter(None, [os.environ.get("PYTHONPATH"), QUICK_START])
    os.environ["PYTHONPATH"] = os.pathsep.join(search_path)

if os.environ.get("LAYERCLAIMS_DATA"):  # Tests change the working directory.
    os.environ["LAYERCLAIMS_DATA"] = str(Path(os.environ["LAYERCLAIMS_DATA"]).resolve())

if find_spec("hypothesis"):  # `make report` does not install it.
    from hypothesis import settings

    settings.register_profile(
        "seeded", derandomize=True, database=None, deadline=None, max_examples=40
    )
    settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    """Start the slowest modules first, so that no worker is left running one alone at the end."""
    items.sort(key=lambda item: item.path.name not in SLOWEST_MODULES)
    # The long tests are skipped and not deselected, because the gate refuses a run that deselects.
    for item in items:
        if item.get_closest_marker("long") and config.option.markexpr != "long":
            item.add_marker(pytest.mark.skip(reason="`make long` runs it"))


def pytest_collection_finish():
    gc.freeze()  # Otherwise every garbage collection would visit all of torch's objects.


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown():
    gc.freeze()  # xdist's controller ran no test, so it has no garbage to collect.


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """Give the test an empty cache, and return its folder."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("LAYERCLAIMS_CACHE", str(folder))
    return folder


@pytest.fixture
def offline(cache, monkeypatch):
    """Hide the data mirror and any downloads from the test."""
    monkeypatch.delenv("LAYERCLAIMS_DATA", raising=False)


@pytest.fixture(scope="session")
def preloaded():
    """Import in advance what a run inside pytester would import.

    pytester forgets the modules that such a run imports, but a C extension can load only once.
    """
    for name in ("session", "collection", "options", "running"):
        importlib.import_module(f"layerclaims.pytest_plugin.{name}")
    importlib.import_module("pandas.io.formats.style")
    importlib.import_module("tabulate")
    importlib.import_module("matplotlib.figure")
    importlib.import_module("matplotlib.backends.backend_svg")
    importlib.import_module("matplotlib.backends.backend_agg")


@pytest.fixture
def project(preloaded, offline, pytester):
    """Make a project with three models, in which `grows` is supported and `falls` is not.

    It has no record of verdicts yet. `project.run(*arguments)` runs pytest in it.
    """
    from support import Project, planted

    project = Project(pytester.path)
    for name in "abc":
        project.add(name, planted(0.5))
    project.run = functools.partial(pytester.runpytest, "-p", "no:hypothesispytest")
    return project


@pytest.fixture
def recorded(project):
    """Give the project a record of its verdicts, as the gate needs."""
    assert project.run("--claims-record").ret == 0
    return project
