"""The errors that reach a user as a short message, with no traceback."""


class LayerclaimsError(Exception):
    """Bad input. The message names the file, the cause and the remedy."""


class MissingEvidence(LayerclaimsError):
    """The evidence for a cell is absent. The message names the command that gets it."""


class StaleEvidence(LayerclaimsError):
    """A fixture is whole, but was made for other stimuli or settings than the registered ones."""
