"""Read and write files safely, and compute the digests and timestamps that stored formats share.

A write is atomic, so an interrupted command leaves the old file whole. A failure to read or to
write becomes a LayerclaimsError that names the file.
"""

import gzip
import hashlib
import json
import os
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs
from filelock import FileLock

from layerclaims.errors import LayerclaimsError, TooLarge

_BLOCK_BYTES = 2**23
_MAX_LFS_POINTER_BYTES = 1024


def cache_home() -> Path:
    """Return the folder for downloads and full states, which all projects share."""
    return Path(os.environ.get("LAYERCLAIMS_CACHE") or platformdirs.user_cache_dir("layerclaims"))


def local_folder(root: Path) -> Path:
    """Return the folder, ignored by git, for a project's notes about this machine."""
    return root / ".layerclaims"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError inside the block into a short error that `path` cannot be written."""
    try:
        yield
    except OSError as error:
        raise LayerclaimsError(
            f"{path}: cannot be written ({error.strerror or error}). Nothing was lost; "
            "check the disk's free space and permissions, and run the same command again."
        ) from error


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path to write to, which replaces `path` only if the block completes.

    `durable` waits until the content is on the disk, so that it survives a power cut. Turn that off
    for a file that is checked when it is read and can be made again.
    """
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # A rename is atomic only within one file system, so the scratch file lies beside `path`.
        with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=path.parent) as folder:
            scratch = Path(folder, "content")
            yield scratch
            if durable:
                with scratch.open("rb+") as file:
                    os.fsync(file.fileno())
            scratch.replace(path)


@contextmanager
def exclusive(root: Path) -> Iterator[None]:
    """Hold a project's file lock, so that no other process changes a file that we are updating."""
    folder = local_folder(root)
    with writing(folder):
        folder.mkdir(exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
        held_lock = FileLock(folder / "lock").acquire()
    with held_lock:
        yield


def write_text(path: Path, text: str) -> None:
    """Write a text atomically, in UTF-8 and with its line ends unchanged."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def json_text(data: object) -> str:
    """Format data as strict JSON, with one value on each line so that a diff is easy to read."""
    return json.dumps(data, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, data: object) -> None:
    """Write data atomically, as `json_text` formats it."""
    write_text(path, json_text(data))


def refuse_lfs_pointer(path: Path) -> None:
    """Raise an error if a file is the placeholder that a checkout without Git LFS leaves."""
    if path.is_file() and path.stat().st_size < _MAX_LFS_POINTER_BYTES:
        if path.read_bytes().startswith(b"version https://git-lfs"):
            raise LayerclaimsError(
                f"{path}: is a Git LFS pointer, and not the file. Run `git lfs pull`; in a "
                "workflow, give actions/checkout `lfs: true`."
            )


def _blocks_of_bytes(path: Path, max_bytes: int | None) -> Iterator[bytes]:
    is_gzipped = path.suffix.lower() == ".gz"
    with gzip.open(path) if is_gzipped else path.open("rb") as file:
        while True:
            block = file.read(_BLOCK_BYTES)
            block += file.readline(max_bytes or -1)  # Finish the line, so no character is split.
            if not block:
                return
            if max_bytes and file.tell() > max_bytes:
                raise TooLarge(f"{path}: larger than {max_bytes // 10**6:,} MB. Use a sample.")
            yield block


def read_blocks(path: Path, max_bytes: int | None = None) -> Iterator[str]:
    """Yield the UTF-8 text of a file, which may be gzipped, in large blocks of whole lines.

    TooLarge is raised as soon as the text, once it is decompressed, passes `max_bytes`.
    """
    lines_read = 0
    try:
        refuse_lfs_pointer(path)
        for block in _blocks_of_bytes(path, max_bytes):
            yield block.decode("utf-8-sig")
            lines_read += block.count(b"\n")
    except UnicodeDecodeError as error:
        line = lines_read + error.object.count(b"\n", 0, error.start) + 1
        raise LayerclaimsError(
            f"{path}: line {line} is not UTF-8. Save the file with the UTF-8 encoding."
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise LayerclaimsError(
            f"{path}: not a whole gzip file. Download or copy it again."
        ) from error
    except OSError as error:
        raise LayerclaimsError(
            f"{path}: cannot be read ({error.strerror}). Check the path."
        ) from error


def read_text(path: Path, max_bytes: int | None = None) -> str:
    """Return the whole UTF-8 text of a file, with the checks that `read_blocks` makes."""
    return "".join(read_blocks(path, max_bytes))


def digest(data: object) -> str:
    """Compute the SHA-256 of JSON data. The order of a dictionary's keys does not matter."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """Compute the SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def timestamp(seconds: float) -> str:
    """Format a Unix time as UTC in ISO 8601, so that earlier times sort first as text."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


class FieldDifference(NamedTuple):
    """A dotted field, such as "analysis.seed", with its two values. An absent value is None."""

    field: str
    old: Any
    new: Any


def differences(
    old: Mapping[str, object], new: Mapping[str, object], prefix: str = ""
) -> Iterator[FieldDifference]:
    """Yield each field in which two nested tables differ, in the order of their keys."""
    for key in {**old, **new}:
        old_value, new_value = old.get(key), new.get(key)
        if isinstance(old_value, Mapping) and isinstance(new_value, Mapping):
            yield from differences(old_value, new_value, f"{prefix}{key}.")
        elif old_value != new_value:
            yield FieldDifference(f"{prefix}{key}", old_value, new_value)
