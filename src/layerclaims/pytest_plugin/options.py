"""Add the command-line options, and set up the rest of the plugin from them.

`pytest --help` loads this module, so whatever is slow to import waits until a run really starts.
"""

from collections.abc import Mapping
from pathlib import Path

import pytest

from layerclaims._words import printable
from layerclaims.claims.verdicts.modes import Mode
from layerclaims.errors import LayerclaimsError

_HELP_FOR_MODES = {
    Mode.GATE: (
        "the strict run for CI. Like a plain run, it fails if a verdict differs from the accepted "
        "one in reports/verdicts/. It also fails if required evidence is missing, a claim has no "
        "test, or a study has changed since it was locked"
    ),
    Mode.RAW: (
        "ignore the accepted verdicts in reports/verdicts/, so that a supported claim passes and "
        "any other fails, with its numbers and its criterion"
    ),
    Mode.RECORD: (
        "accept this run's verdicts and values by saving them in reports/verdicts/. Later runs "
        "fail if a verdict differs from the saved one"
    ),
}
# In these two tables, each key is the name under which pytest stores the option.
_OPTIONS_THAT_SELECT = {
    "keyword": "-k",
    "markexpr": "-m",
    "claims_models": "--model",
    "deselect": "--deselect",
    "lf": "--last-failed",
    "stepwise": "--stepwise",
}
_OPTIONS_THAT_RUN_NO_TESTS = {
    "collectonly": "--collect-only",
    "setuponly": "--setup-only",
    "setupplan": "--setup-plan",
    "showfixtures": "--fixtures",
    "show_fixtures_per_test": "--fixtures-per-test",
    "markers": "--markers",
    "cacheshow": "--cache-show",
}


def _flags_in_use(config: pytest.Config, options: Mapping[str, str]) -> list[str]:
    """List the flags, from one of the two tables above, that this run was given."""
    return [flag for name, flag in options.items() if config.getoption(name, None)]


def _selections(config: pytest.Config) -> list[str]:
    """Name whatever on the command line leaves some claims or models out."""
    selections = _flags_in_use(config, _OPTIONS_THAT_SELECT)
    if any("::" in argument for argument in config.args):
        selections.append("a test id")
    return selections


def _mode(config: pytest.Config) -> Mode:
    """Read the run's mode from its options, and refuse options that contradict each other."""
    modes = [mode for mode in _HELP_FOR_MODES if config.getoption(f"claims_{mode}")]
    if not modes:
        return Mode.PLAIN
    if len(modes) > 1:
        raise LayerclaimsError("Use only one of --claims-gate, --claims-raw and --claims-record.")
    if modes[0] is Mode.GATE:
        conflicts = _selections(config) + _flags_in_use(config, _OPTIONS_THAT_RUN_NO_TESTS)
        if conflicts:
            raise LayerclaimsError(
                "--claims-gate must judge every claim on every model, so it refuses "
                f"{' and '.join(conflicts)}. To run or list only some tests, leave out "
                "--claims-gate."
            )
    return modes[0]


class OptionsPlugin:
    """Add the options, and register the other plugins once the project has loaded without error."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        group = parser.getgroup("layerclaims")
        for mode, help_text in _HELP_FOR_MODES.items():
            group.addoption(f"--claims-{mode}", action="store_true", help=help_text)
        group.addoption(
            "--model",
            action="append",
            dest="claims_models",
            metavar="ID",
            help="judge the claims on this model alone. It may be a registered model, or any other "
            "that `layerclaims extract --model ID` has been run for. Repeat it for several models",
        )
        group.addoption(
            "--claims-digest",
            action="append",
            default=[],
            metavar="ID=DIGEST",
            help="fail unless the evidence for the model ID came from the weights or the file with "
            "this digest, which `layerclaims digest PATH` prints. Repeat it for several models",
        )

    @pytest.hookimpl(tryfirst=True)  # We set pytest-html's options before it reads them.
    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line(
            "markers",
            "claim(*ids, study=None): this test measures the claims with these ids in "
            "preregistration/STUDY.toml, and passes its statistic to claim.check",
        )
        if config.getoption("help"):
            return
        from layerclaims.pytest_plugin.collection import CollectionPlugin
        from layerclaims.pytest_plugin.context import RunContext
        from layerclaims.pytest_plugin.outcomes import OutcomesPlugin
        from layerclaims.pytest_plugin.running import RunningPlugin
        from layerclaims.pytest_plugin.session import SessionPlugin

        try:
            context = RunContext.load(
                self._root,
                _mode(config),
                models=config.getoption("claims_models") or [],
                digests=config.getoption("claims_digest"),
            )
        except LayerclaimsError as error:
            raise pytest.UsageError(printable(str(error))) from None

        plugins = config.pluginmanager
        outcomes = OutcomesPlugin(context)
        plugins.register(CollectionPlugin(context), "layerclaims-collection")
        plugins.register(outcomes, "layerclaims-outcomes")
        plugins.register(RunningPlugin(outcomes), "layerclaims-running")
        is_xdist_worker = hasattr(config, "workerinput")
        if not is_xdist_worker:
            is_dry_run = bool(_flags_in_use(config, _OPTIONS_THAT_RUN_NO_TESTS))
            session = SessionPlugin(context, config, _selections(config), is_dry_run=is_dry_run)
            plugins.register(session, "layerclaims-session")
