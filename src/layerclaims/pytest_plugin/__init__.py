"""The pytest plugin, which runs a project's registered claims as tests.

This module is the entry point. pytest loads it in every run on a machine where layerclaims is
installed, so it imports only pytest and the standard library. It looks for a project, and if there
is none it adds no option, fixture or marker. In a project, a claim goes through these steps:

1. `options` adds the command-line options. It loads the studies and their records into a
   `RunContext` (`context`), and registers the plugins of the steps below.
2. `collection` finds the test that is marked `@pytest.mark.claim("ID")`. It makes one pytest item
   for each cell, which is one model, layer and part, and one for each overall verdict (`items`).
3. `running` calls the test of each cell with a `Claim` (`claim`). When the test calls
   `claim.check`, the statistic is judged by `layerclaims.claims.verdicts`. An overall item then
   combines the results of its cells, and first runs any that this process has not run.
4. `outcomes` asks the gate whether each verdict fails the run, and ends the item as passed,
   xfailed, skipped or failed. It attaches the result to pytest's report of the item, as JSON.
5. `session` gathers those reports. Under xdist it runs in the controller alone, so only one process
   writes files. It sets the exit status, updates the record if it was asked to, prints the summary
   and writes `reports/latest/`. `html` puts the results document into pytest-html's page.

`rehearsing` runs steps 2 to 4 on simulated evidence, for `layerclaims rehearse`.
"""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import pytest

_OPTIONS_PLUGIN = "layerclaims-options"


def _is_project(folder: Path) -> bool:
    """Tell whether a folder has our registrations. Other tools may use that folder name too."""
    registrations = list(folder.glob("preregistration/*.toml"))
    if registrations and (folder / "tests" / "claims").is_dir():
        return True
    return any(b"[claims" in path.read_bytes() for path in registrations)


def nearest_project(start: Path) -> Path | None:
    """Find the root of the project at or above a path, without leaving its Git repository."""
    for folder in (start, *start.parents):
        if _is_project(folder):
            return folder
        if (folder / ".git").exists():
            break
    return None


def _projects_below(start: Path) -> Iterator[Path]:
    """Yield the outermost projects under a folder, skipping hidden folders and environments."""
    for folder, subfolders, files in os.walk(start):
        if "preregistration" in subfolders and _is_project(Path(folder)):
            yield Path(folder)
            subfolders.clear()
        elif "pyvenv.cfg" in files:
            subfolders.clear()
        else:
            subfolders[:] = [name for name in subfolders if not _is_ignored_folder(name)]


def _is_ignored_folder(name: str) -> bool:
    return name.startswith(".") or name == "node_modules"


def _test_paths(config: pytest.Config, args: Iterable[str]) -> list[Path]:
    """List the files and folders that the command line names as tests, if they exist."""
    # pytest does not know --model yet, so it takes the folder in `--model FOLDER` for a test path.
    model_arguments = {value for flag, value in itertools.pairwise(args) if flag == "--model"}
    paths = []
    for argument in config.known_args_namespace.file_or_dir:
        if argument in model_arguments:
            continue
        path_without_test_name = argument.partition("::")[0]
        path = os.path.normpath(config.invocation_params.dir / path_without_test_name)
        if os.path.exists(path):  # noqa: PTH110 - Path.exists raises if a name is too long.
            paths.append(Path(path))
    return paths


def _projects_of_run(config: pytest.Config, args: list[str]) -> set[Path]:
    """Find the projects that a run is about.

    Those are the projects of the test paths, or else the one that pytest was started in. Only if
    there is none, and an option shows that the user wants claims, are the folders below searched.
    """
    paths = _test_paths(config, args)
    roots: set[Path] = set()
    for path in paths:
        root = nearest_project(path)
        if root:
            roots.add(root)
    if roots:
        return roots

    if _is_project(config.rootpath):
        return {config.rootpath}
    working_folder = config.invocation_params.dir
    root = nearest_project(working_folder)
    if root:
        return {root}

    if any(argument.startswith("--claims-") for argument in args):
        for path in paths or [working_folder]:
            roots.update(_projects_below(path))
    return roots


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """Switch the plugin on if the run is of a project. This is the last moment to add options."""
    roots = sorted(_projects_of_run(early_config, args))
    if len(roots) > 1:
        raise pytest.UsageError(
            f"{roots[0]} and {roots[1]} are separate layerclaims projects, each with its own "
            "evidence and report. Run pytest once for each."
        )
    if roots:
        from layerclaims.pytest_plugin.options import OptionsPlugin

        early_config.pluginmanager.register(OptionsPlugin(roots[0]), _OPTIONS_PLUGIN)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Explain why a claim's test cannot run, if pytest reached it without finding its project."""
    test = metafunc.definition
    if not test.get_closest_marker("claim"):
        return
    if metafunc.config.pluginmanager.has_plugin(_OPTIONS_PLUGIN):
        return
    root = nearest_project(test.path.parent)
    if root:
        raise pytest.Collector.CollectError(
            f"{test.nodeid} belongs to a layerclaims project in a sub-folder. "
            f"Name that folder, as in `pytest {os.path.relpath(root)}`."
        )
