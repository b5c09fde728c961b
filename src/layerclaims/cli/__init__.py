"""The command line. `commands` declares each command, and the other modules do their work."""

from layerclaims.cli.commands import app, main

__all__ = ["app", "main"]
