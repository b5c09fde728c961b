"""The command-line options, and the setting up of a run from them."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from layerclaims._words import printable
from layerclaims.errors import LayerclaimsError
from layerclaims.verdicts.modes import Mode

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


def selection(config: pytest.Config) -> list[str]:
    """The options in use that leave claims or models out."""
    used = [flag for name, flag in _SELECTIONS.items() if config.getoption(name, None)]
    return used + (["a test id"] if any("::" in arg for arg in config.args) else [])


def _mode(config: pytest.Config) -> Mode:
    given = [mode for mode in _MODES if config.getoption(f"claims_{mode}")]
    if len(given) > 1:
        raise pytest.UsageError("Use only one of --claims-gate, --claims-raw and --claims-record.")
    if given == [Mode.GATE] and (used := selection(config)):
        raise pytest.UsageError(
            f"--claims-gate judges every claim and model, so it refuses {' and '.join(used)}. "
            "Drop one or the other."
        )
    return given[0] if given else Mode.PLAIN


@dataclass(eq=False)
class Options:
    root: Path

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

    @pytest.hookimpl(tryfirst=True)  # before pytest-html reads its options
    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line(
            "markers", "claim(*ids, study=None): the test that measures these registered claims"
        )
        if config.getoption("help"):
            return
        from layerclaims.plugin.collection import Collection
        from layerclaims.plugin.context import Context
        from layerclaims.plugin.outcomes import Outcomes
        from layerclaims.plugin.session import Session

        try:
            context = Context.load(
                self.root, _mode(config), config.getoption("claims_models") or []
            )
        except LayerclaimsError as error:
            raise pytest.UsageError(printable(str(error))) from None
        config.pluginmanager.register(Collection(context), "layerclaims-collection")
        config.pluginmanager.register(Outcomes(context), "layerclaims-outcomes")
        if not hasattr(config, "workerinput"):  # only xdist's controller writes files
            session = Session(context, config, selection(config))
            config.pluginmanager.register(session, "layerclaims-session")
