"""`upgrade`: rewrite a registration in today's format, with its meaning and its comments."""

import difflib
import re
import tomllib
from collections.abc import Callable

import tomlkit
from rich.console import Console

from layerclaims._files import exclusive, read_text, write_text
from layerclaims._words import printable
from layerclaims.claims.study import Study
from layerclaims.claims.verdicts.record import Record
from layerclaims.cli import status
from layerclaims.corrections import RELEASE
from layerclaims.errors import LayerclaimsError

_KEPT = (
    "Its criteria will mean what they did, and any lock still holds. Each added key keeps an "
    "earlier default. For today's, which is safer, delete that key, and amend any lock."
)


def _rewritten(study: Study, text: str) -> str:
    document, expected = tomlkit.parse(text), tomllib.loads(text)
    if expected["format"] != 1:
        return text
    for content in (document, expected):
        study.registration.migrate(content)
    found = re.sub(r"(\{ [^{}]* = false)\}", r"\1 }", tomlkit.dumps(document))
    if tomllib.loads(found) != expected:
        raise LayerclaimsError(
            f"{study.path}: cannot be rewritten as it is laid out, and was left alone. It still "
            "works. To upgrade it, write each `criterion` and `holds` as one table."
        )
    return found


def upgrade(study: Study, console: Console, confirm: Callable[[str], bool]) -> None:
    """Show the change and what corrections leave to do, and then ask before writing."""
    name, old = study.path.relative_to(study.root).as_posix(), read_text(study.path)
    new = _rewritten(study, old)
    lines = [
        *difflib.unified_diff(old.splitlines(), new.splitlines(), name, name, n=1, lineterm="")
    ]
    lines.append(_KEPT if lines else f"{name} is in today's format.")
    if faults := [str(row) for row in status.rows(study.root, study.name) if row.is_fault]:
        lines += ["Whether or not it is rewritten, this needs mending:", *faults]
    if (release := Record.read(study.record_path).release) != RELEASE:
        lines.append(
            f"Its record is from layerclaims {release}. `pytest` names each verdict that a "
            "correction changes, and `pytest --claims-record` accepts them. A test that "
            "imports a name that is gone needs a step from layerclaims' CHANGELOG.md."
        )
    for line in lines:
        console.print(printable(line.expandtabs()))
    if new != old and confirm(f"Rewrite {name}?"):
        with exclusive(study.root):
            if read_text(study.path) != old:
                raise LayerclaimsError(f"{study.path}: was edited meanwhile. Run this again.")
            write_text(study.path, new)
        console.print(f"Rewrote {name}.")
