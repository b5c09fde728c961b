"""The names, arguments and flags that layerclaims offers. As a script, it prints them as JSON."""

import inspect
import json

import typer

import layerclaims
from layerclaims.cli import app

METHODS = {
    "Claim": ["check"],
    "Estimate": ["derive", "from_error", "from_percentiles", "labelled", "stack"],
    "Model": ["layers"],
    "Study": ["cohort", "model", "rng"],
}
MADE_BY_THE_LIBRARY = {"Claim", "Model", "Study", "LayerclaimsError", "MissingEvidence"}


def _parameters(function):
    """Each parameter as `name` or `name=default`, in order."""
    return [
        each.name if each.default is each.empty else f"{each.name}={each.default!r}"
        for each in inspect.signature(function).parameters.values()
        if each.kind is not each.VAR_KEYWORD
    ]


def functions():
    found = {}
    for name in layerclaims.__all__:
        public = getattr(layerclaims, name)
        if inspect.ismodule(public):
            found |= {f"{name}.{each}": getattr(public, each) for each in public.__all__}
        elif name not in MADE_BY_THE_LIBRARY:
            found[name] = public
        found |= {f"{name}.{each}": getattr(public, each) for each in METHODS.get(name, [])}
    return {name: _parameters(function) for name, function in found.items()}


def commands():
    return {
        name: [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]
        for name, command in typer.main.get_command(app).commands.items()
    }


if __name__ == "__main__":
    print(json.dumps({"functions": functions(), "commands": commands()}, indent=1))
