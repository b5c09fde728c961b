"""The errors that reach a user as a short message, with no traceback."""

import difflib
from collections.abc import Iterable


class LayerclaimsError(Exception):
    """Bad input. The message names the file, the cause and the remedy."""


class MissingEvidence(LayerclaimsError):
    """The evidence for a cell is absent. The message names the command that gets it."""


class StaleEvidence(LayerclaimsError):
    """A fixture is whole, but was made for other stimuli or settings than the registered ones."""


def unknown(what: str, name: str, allowed: Iterable[str]) -> str:
    """Say that `name` is not allowed, and what is."""
    options = list(allowed)
    guess = "".join(f" (did you mean {m!r}?)" for m in difflib.get_close_matches(name, options, 1))
    return f"unknown {what} {name!r}{guess}. Allowed: {', '.join(options) or 'none is defined'}"
