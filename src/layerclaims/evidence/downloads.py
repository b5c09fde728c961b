"""Third-party files: pinned, verified, and found in the mirror or the user's cache."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from layerclaims._files import cache_home, file_digest, replacing
from layerclaims.errors import LayerclaimsError

_TIMEOUTS = (3, 30)  # seconds to connect, and between bytes


class Unreachable(LayerclaimsError):
    """The host did not answer, so its other files are not worth trying."""


def mirror() -> Path | None:
    """The offline mirror that LAYERCLAIMS_DATA names."""
    named = os.environ.get("LAYERCLAIMS_DATA")
    if named and not Path(named).is_dir():
        raise LayerclaimsError(
            f"LAYERCLAIMS_DATA: {named} is not a folder. Correct it or unset it."
        )
    return Path(named) if named else None


def matches(pin: str, path: Path) -> bool:
    """Whether a file has the digest `sha256:…`, or the blob id `git:…`."""
    kind, _, expected = pin.partition(":")
    if kind == "sha256":
        return file_digest(path) == expected
    with path.open("rb") as file:
        header = f"blob {path.stat().st_size}\0".encode()
        return hashlib.file_digest(file, lambda: hashlib.sha1(header)).hexdigest() == expected


@dataclass(frozen=True)
class Download:
    """A file at `url`, kept as `name` in the cache, and as `mirrored` or `name` in the mirror."""

    name: str
    url: str
    is_genuine: Callable[[Path], bool]
    mirrored: str | None = None

    @property
    def _cached(self) -> Path:
        return cache_home() / "data" / self.name

    def locate(self) -> Path | None:
        """The local copy, not yet verified. The mirror's comes first."""
        folder = mirror()
        places = [folder / (self.mirrored or self.name)] if folder else []
        return next((path for path in [*places, self._cached] if path.is_file()), None)

    def find(self) -> Path | None:
        """The verified local copy."""
        path = self.locate()
        if path and not self.is_genuine(path):
            raise LayerclaimsError(
                f"{path}: does not match its pinned digest, so it is not the published file. "
                "Delete it, and run `layerclaims fetch`."
            )
        return path

    def fetch(self) -> Path:
        """The verified local copy, downloaded if there is none and no mirror is set."""
        if self._cached == self.locate() and self.is_genuine(self._cached):
            return self._cached
        if folder := mirror():
            if path := self.find():
                return path
            raise LayerclaimsError(
                f"{folder}: lacks {self.mirrored or self.name}. "
                "Add it, or unset LAYERCLAIMS_DATA to download it."
            )
        import pooch
        import requests

        with replacing(self._cached) as scratch:
            try:
                pooch.HTTPDownloader(timeout=_TIMEOUTS)(self.url, str(scratch), None)
            except requests.RequestException as error:
                silent = isinstance(error, requests.ConnectionError | requests.Timeout)
                status = getattr(error.response, "status_code", None)
                cause = "no answer" if silent else f"HTTP {status}" if status else "cut short"
                raise (Unreachable if silent else LayerclaimsError)(
                    f"{self.url}: {cause}. Try again, or set LAYERCLAIMS_DATA to a mirror."
                ) from error
            if not self.is_genuine(scratch):
                raise LayerclaimsError(
                    f"{self.url}: the download does not match its pinned digest, and was "
                    "discarded. Try again, or set LAYERCLAIMS_DATA to a mirror."
                )
        return self._cached
