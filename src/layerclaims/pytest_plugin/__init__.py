"""The pytest entry point. Outside a layerclaims project it adds no option, fixture or marker."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

_NAME = "layerclaims-options"


def _is_project(folder: Path) -> bool:
    registrations = list(folder.glob("preregistration/*.toml"))
    if registrations and (folder / "tests" / "claims").is_dir():
        return True
    return any(b"[claims" in path.read_bytes() for path in registrations)


def nearest_project(start: Path) -> Path | None:
    """The project at or above a folder, within its repository."""
    for folder in (start, *start.parents):
        if _is_project(folder):
            return folder
        if (folder / ".git").exists():
            break
    return None


def _projects_below(start: Path) -> Iterator[Path]:
    for folder, inside, files in os.walk(start):
        if found := "preregistration" in inside and _is_project(Path(folder)):
            yield Path(folder)
        skipped = found or "pyvenv.cfg" in files
        inside[:] = [] if skipped else [n for n in inside if n[0] != "." and n != "node_modules"]


def _projects(config: pytest.Config, args: list[str]) -> list[Path]:
    """Those of the paths that were given; else the one that we are in; else any below."""
    here = config.invocation_params.dir
    # pytest does not know --model yet, so it takes the folder in `--model FOLDER` for a test path.
    models = {value for flag, value in itertools.pairwise(args) if flag == "--model"}
    given = (each for each in config.known_args_namespace.file_or_dir if each not in models)
    named = (os.path.normpath(here / each.partition("::")[0]) for each in given)
    paths = [Path(each) for each in named if os.path.exists(each)]  # noqa: PTH110 - never raises
    found = [root for path in paths if (root := nearest_project(path))]
    if not found:
        root = config.rootpath if _is_project(config.rootpath) else nearest_project(here)
        found = [root] if root else []
    if not found and any(each.startswith("--claims-") for each in args):
        found = [root for path in paths or [here] for root in _projects_below(path)]
    return sorted(set(found))


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    roots = _projects(early_config, args)
    if len(roots) > 1:
        raise pytest.UsageError(
            f"{roots[0]} and {roots[1]} are separate layerclaims projects, each with its own "
            "evidence and report. Run pytest once for each."
        )
    if roots:
        from layerclaims.pytest_plugin.options import Options

        early_config.pluginmanager.register(Options(roots[0]), _NAME)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    test = metafunc.definition
    if test.get_closest_marker("claim") and not metafunc.config.pluginmanager.has_plugin(_NAME):
        if root := nearest_project(test.path.parent):
            raise pytest.Collector.CollectError(
                f"{test.nodeid} belongs to a layerclaims project in a sub-folder. "
                f"Name that folder, as in `pytest {os.path.relpath(root)}`."
            )
