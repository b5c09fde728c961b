"""The command-line options, and the setting up of a run from them."""

from pathlib import Path

import pytest

from layerclaims._words import printable
from layerclaims.claims.verdicts.modes import Mode
from layerclaims.errors import LayerclaimsError

_MODES = {
    Mode.GATE: "for CI: also fail on missing evidence, a claim with no test, or a broken lock",
    Mode.RAW: "ignore the record: each claim plainly passes or fails",
    Mode.RECORD: "accept this run's verdicts into reports/verdicts/",
}
_SELECTIONS = {
    "keyword": "-k",
    "markexpr": "-m",
    "claims_models": "--model",
    "deselect": "--deselect",
    "lf": "--last-failed",
    "stepwise": "--stepwise",
}
_DRY_RUNS = {
    "collectonly": "--collect-only",
    "setuponly": "--setup-only",
    "setupplan": "--setup-plan",
    "showfixtures": "--fixtures",
    "show_fixtures_per_test": "--fixtures-per-test",
    "markers": "--markers",
    "cacheshow": "--cache-show",
}


def _used(config: pytest.Config, options: dict[str, str]) -> list[str]:
    return [flag for name, flag in options.items() if config.getoption(name, None)]


def selection(config: pytest.Config) -> list[str]:
    """The options in use that leave claims or models out."""
    return _used(config, _SELECTIONS) + (
        ["a test id"] if any("::" in arg for arg in config.args) else []
    )


def _mode(config: pytest.Config) -> Mode:
    given = [mode for mode in _MODES if config.getoption(f"claims_{mode}")]
    if len(given) > 1:
        raise LayerclaimsError("Use only one of --claims-gate, --claims-raw and --claims-record.")
    if given == [Mode.GATE] and (used := selection(config) + _used(config, _DRY_RUNS)):
        raise LayerclaimsError(
            f"--claims-gate judges every claim and model, so it refuses {' and '.join(used)}. "
            "Drop one or the other."
        )
    return given[0] if given else Mode.PLAIN


class Options:
    """Adds the options, and sets up the rest of the plugin. A refusal here writes no file."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        group = parser.getgroup("layerclaims")
        for mode, words in _MODES.items():
            group.addoption(f"--claims-{mode}", action="store_true", help=words)
        group.addoption(
            "--model",
            action="append",
            dest="claims_models",
            metavar="ID",
            help="judge only this model, registered or not; repeatable",
        )
        group.addoption(
            "--claims-digest",
            action="append",
            default=[],
            metavar="ID=DIGEST",
            help="the digest that a model's weights or imported file must have; repeatable",
        )

    @pytest.hookimpl(tryfirst=True)  # before pytest-html reads its options
    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line(
            "markers", "claim(*ids, study=None): the test that measures these registered claims"
        )
        if config.getoption("help"):
            return
        from layerclaims.pytest_plugin.collection import Collection
        from layerclaims.pytest_plugin.context import Context
        from layerclaims.pytest_plugin.outcomes import Outcomes
        from layerclaims.pytest_plugin.running import Running
        from layerclaims.pytest_plugin.session import Session

        try:
            context = Context.load(
                self.root, _mode(config), config.getoption("claims_models") or []
            )
            context.expect(config.getoption("claims_digest"))
        except LayerclaimsError as error:
            raise pytest.UsageError(printable(str(error))) from None
        config.pluginmanager.register(Collection(context), "layerclaims-collection")
        config.pluginmanager.register(outcomes := Outcomes(context), "layerclaims-outcomes")
        config.pluginmanager.register(Running(outcomes), "layerclaims-running")
        if not hasattr(config, "workerinput"):  # only xdist's controller writes files
            is_dry_run = bool(_used(config, _DRY_RUNS))
            session = Session(context, config, selection(config), is_dry_run=is_dry_run)
            config.pluginmanager.register(session, "layerclaims-session")
