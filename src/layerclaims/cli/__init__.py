"""The `layerclaims` command.

`commands` declares every command with its options and its help. It imports almost nothing, so that
`--help` is quick. A command whose work is also available from Python calls `layerclaims.projects`
or `layerclaims.claims.pipeline` directly. Each other module here holds what only the command line
needs for one command, such as asking a question or printing a list. It is named after that command,
except for `inventory`, which serves `fetch` and also lists a study's downloads for `status`.
"""

from layerclaims.cli.commands import app, main

__all__ = ["app", "main"]
