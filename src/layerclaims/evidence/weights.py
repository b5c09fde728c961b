"""A model's folder: the digest of its files, and where it lies on this machine."""

import json
import time
from contextlib import suppress
from pathlib import Path

from layerclaims._files import cache_home, digest, file_digest, local_folder, write_json, write_text
from layerclaims.errors import LayerclaimsError

_SUFFIXES = {".safetensors", ".bin", ".json", ".txt", ".model", ".tiktoken"}
_LARGE = 50_000_000  # bytes, from which a file's digest is remembered
_SETTLED = 3  # seconds, after which any further write must change the file's times


def _remembered_digest(path: Path) -> str:
    """A file's digest, read again only if the system says that the file may have changed."""
    stat = path.stat()
    if stat.st_size < _LARGE or time.time() - stat.st_ctime < _SETTLED:
        return file_digest(path)
    signs = [str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    note = cache_home() / "digests" / digest(signs)
    with suppress(OSError):
        return note.read_text()
    found = file_digest(path)
    with suppress(LayerclaimsError):
        write_text(note, found)
    return found


def revision(folder: Path) -> str:
    """The digest of a folder's weights, configuration and tokenizer."""
    try:
        files = (f for f in folder.iterdir() if f.suffix in _SUFFIXES and f.is_file())
        return digest({file.name: _remembered_digest(file) for file in files})[:40]
    except OSError as error:
        raise LayerclaimsError(
            f"{error.filename}: cannot be read ({error.strerror}). Check its permissions."
        ) from error


def _notes(root: Path) -> dict[str, str]:
    with suppress(OSError, ValueError):  # without its note, a folder is reported as not checked
        return dict(json.loads((local_folder(root) / "folders.json").read_bytes()))
    return {}


def noted(root: Path, fixture: str) -> Path | None:
    """The folder that a fixture was extracted from on this machine. No fixture holds a path."""
    return Path(path) if (path := _notes(root).get(fixture)) else None


def note(root: Path, fixture: str, folder: Path) -> None:
    """Remember a fixture's folder. Hold the project's lock."""
    write_json(local_folder(root) / "folders.json", _notes(root) | {fixture: str(folder.resolve())})
