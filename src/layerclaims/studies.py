"""The import paths that the claim tests of release 0.1.0 use. New code has no need of them."""

import sys
from importlib import import_module
from types import ModuleType

__path__: list[str] = []  # makes this a package, so that the paths below can be imported

_MOVED = {
    "magnitudes": ["kinds.templates"],
    "magnitudes.calibration": ["replications.cacioli.calibration"],
    "magnitudes.control_figures": ["replications.cacioli.control_figures"],
    "magnitudes.controls": ["kinds.templates.controls", "replications.cacioli.analyses"],
    "magnitudes.figures": ["replications.cacioli.figures"],
    "pairs": ["kinds.pairs"],
    "pairs.calibration": ["replications.shivendu.calibration"],
    "pairs.figures": ["replications.shivendu.figures"],
    **{
        f"pairs.{name}": [f"kinds.pairs.{name}", "replications.shivendu.analyses"]
        for name in ("dimensions", "similarity", "slices", "widths")
    },
}


def _alias(old: str, homes: list[str]) -> None:
    module = sys.modules[old] = ModuleType(old)
    for home in homes:
        names = vars(import_module(f"layerclaims.{home}"))
        vars(module).update({name: each for name, each in names.items() if name[0] != "_"})
    parent, _, name = old.rpartition(".")
    setattr(sys.modules[parent], name, module)


for _old, _homes in _MOVED.items():
    _alias(f"{__name__}.{_old}", _homes)
