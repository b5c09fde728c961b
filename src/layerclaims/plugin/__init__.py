"""The pytest entry point. Outside a layerclaims project it adds no option, fixture or marker."""

from pathlib import Path

import pytest


def _is_project(folder: Path) -> bool:
    registrations = list(folder.glob("preregistration/*.toml"))
    if registrations and (folder / "tests" / "claims").is_dir():
        return True
    return any(b"[claims" in path.read_bytes() for path in registrations)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # pytest has already chosen rootdir, and takes the folder in `--model FOLDER` for a test path.
    starts = (early_config.rootpath, early_config.invocation_params.dir)
    for folder in (*starts, *starts[1].parents):
        if _is_project(folder):
            from layerclaims.plugin.options import Options

            early_config.pluginmanager.register(Options(folder), "layerclaims-options")
            return
        if folder != starts[0] and (folder / ".git").exists():
            return
