"""Atomic writes, digests and timestamps, shared by every stored format."""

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
from typing import Any

import platformdirs
from filelock import FileLock

from layerclaims.errors import LayerclaimsError, TooLarge

_BLOCK = 2**23  # bytes


def cache_home() -> Path:
    """The folder for downloads and full states."""
    return Path(os.environ.get("LAYERCLAIMS_CACHE") or platformdirs.user_cache_dir("layerclaims"))


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write into a short error."""
    try:
        yield
    except OSError as error:
        raise LayerclaimsError(
            f"{path}: cannot be written ({error.strerror or error}). Nothing was lost; "
            "check the disk's free space and permissions, and run the same command again."
        ) from error


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block completes.

    A file that is checked on reading and can be made again need not wait to be `durable`.
    """
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".", path.parent) as folder:
            yield (scratch := Path(folder, "content"))
            if durable:
                with scratch.open("rb+") as written:
                    os.fsync(written.fileno())
            scratch.replace(path)


def local_folder(root: Path) -> Path:
    """Where a project keeps what is true of this machine alone."""
    return root / ".layerclaims"


@contextmanager
def exclusive(root: Path) -> Iterator[None]:
    """Hold the lock under which a project's files are read, changed and written back."""
    with writing(folder := local_folder(root)):
        folder.mkdir(exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
        held = FileLock(folder / "lock").acquire()
    with held:
        yield


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def json_text(data: object) -> str:
    return json.dumps(data, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, data: object) -> None:
    write_text(path, json_text(data))


def refuse_pointer(path: Path) -> None:
    """Refuse what a checkout without Git LFS leaves in a file's place."""
    if path.is_file() and path.stat().st_size < 1024:
        if path.read_bytes().startswith(b"version https://git-lfs"):
            raise LayerclaimsError(
                f"{path}: is a Git LFS pointer, and not the file. Run `git lfs pull`; in a "
                "workflow, give actions/checkout `lfs: true`."
            )


def read_blocks(path: Path, most: int | None = None) -> Iterator[str]:
    """A file's UTF-8 text, many whole lines at a time. It may be gzipped, up to `most` bytes."""
    lines = 0
    try:
        refuse_pointer(path)
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            while block := file.read(_BLOCK) + file.readline(most or -1):
                if most and file.tell() > most:
                    raise TooLarge(f"{path}: larger than {most // 10**6:,} MB. Use a sample.")
                yield block.decode("utf-8-sig")
                lines += block.count(b"\n")
    except UnicodeDecodeError as error:
        line = lines + error.object.count(b"\n", 0, error.start) + 1
        raise LayerclaimsError(
            f"{path}: line {line} is not UTF-8. Save the file with the UTF-8 encoding."
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise LayerclaimsError(f"{path}: not a whole gzip file. Get it again.") from error
    except OSError as error:
        raise LayerclaimsError(
            f"{path}: cannot be read ({error.strerror}). Check the path."
        ) from error


def read_text(path: Path, most: int | None = None) -> str:
    return "".join(read_blocks(path, most))


def digest(data: object) -> str:
    """The SHA-256 of JSON data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def timestamp(seconds: float) -> str:
    """UTC in ISO 8601, which sorts as text."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def differences(
    old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, Any, Any]]:
    """Yield the dotted name, old value and new value of each field that differs."""
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            yield from differences(before, after, f"{prefix}{key}.")
        elif before != after:
            yield f"{prefix}{key}", before, after
