"""Download third-party files, and verify each against the digest that pins it.

A file is kept in the user's cache. If LAYERCLAIMS_DATA names a folder, that is an offline mirror:
files are looked for there first, and nothing is downloaded.
"""

import hashlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from layerclaims._files import cache_home, file_digest, replacing
from layerclaims.errors import LayerclaimsError

if TYPE_CHECKING:
    from requests import Session

_TIMEOUTS = (3, 30)  # The seconds to wait for a connection, and then between bytes.
_MAX_ATTEMPTS = 4
_BUSY_STATUSES = (429, 500, 502, 503, 504)
_OR_USE_A_MIRROR = "or set LAYERCLAIMS_DATA to a mirror"


class Unreachable(LayerclaimsError):
    """The host did not answer, so its other files are not worth trying."""


def mirror() -> Path | None:
    """Return the offline mirror that LAYERCLAIMS_DATA names, or None if that is not set."""
    folder = os.environ.get("LAYERCLAIMS_DATA")
    if not folder:
        return None
    if not Path(folder).is_dir():
        raise LayerclaimsError(
            f"LAYERCLAIMS_DATA: {folder} is not a folder. Correct it or unset it."
        )
    return Path(folder)


def matches_pin(pin: str, path: Path) -> bool:
    """Tell whether a file has the digest `sha256:…`, or Git's blob id `git:…`."""
    algorithm, _, expected = pin.partition(":")
    if algorithm == "sha256":
        return file_digest(path) == expected
    blob_header = f"blob {path.stat().st_size}\0".encode()
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha1(blob_header)).hexdigest() == expected


def _retrying_session() -> "Session":
    """Make a session that asks a busy host again, after waiting as long as the host says."""
    import requests
    from urllib3 import Retry

    retry = Retry(
        total=_MAX_ATTEMPTS - 1,
        connect=0,
        other=0,
        status_forcelist=_BUSY_STATUSES,
        backoff_factor=2,
        raise_on_status=False,
    )
    adapter = requests.adapters.HTTPAdapter(max_retries=retry)
    session = requests.Session()
    for scheme in ("http://", "https://"):  # A redirect may change the scheme.
        session.mount(scheme, adapter)
    return session


def _save_body(session: "Session", url: str, path: Path) -> None:
    """Write a response to a file, and start again if it breaks off, which urllib3 does not do."""
    import requests

    for attempt in range(1, _MAX_ATTEMPTS + 1):
        response = session.get(url, stream=True, timeout=_TIMEOUTS)
        response.raise_for_status()
        try:
            with path.open("wb") as file:
                file.writelines(response.iter_content(chunk_size=2**20))
            return
        except requests.RequestException:
            if attempt == _MAX_ATTEMPTS:
                raise
            time.sleep(2**attempt)


def _download(url: str, path: Path) -> None:
    """Download a file, and turn any failure into a short error."""
    import requests

    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        raise Unreachable(
            f"{url}: not requested, as HF_HUB_OFFLINE is set. Unset it, {_OR_USE_A_MIRROR}."
        )
    try:
        with _retrying_session() as session:
            _save_body(session, url, path)
    except requests.exceptions.SSLError as error:
        raise Unreachable(
            f"{url}: no trusted connection, as its certificate or TLS was refused. Behind a "
            f"proxy, point REQUESTS_CA_BUNDLE at the proxy's certificate, {_OR_USE_A_MIRROR}."
        ) from error
    except (requests.ConnectionError, requests.Timeout) as error:
        raise Unreachable(f"{url}: no answer. Try again, {_OR_USE_A_MIRROR}.") from error
    except requests.RequestException as error:
        status = getattr(error.response, "status_code", None)
        cause = f"HTTP {status}" if status else "the download was cut short"
        error_class = Unreachable if status in _BUSY_STATUSES else LayerclaimsError
        raise error_class(f"{url}: {cause}. Try again, {_OR_USE_A_MIRROR}.") from error


@dataclass(frozen=True)
class Download:
    """A pinned third-party file.

    Attributes
    ----------
    name : Its path within the cache's folder of data, and within a mirror.
    is_genuine : Tells whether a local copy is the file that was pinned.
    unpacked : For an archive, the folder that it unpacks to, which a mirror may hold instead.
    """

    name: str
    url: str
    is_genuine: Callable[[Path], bool]
    unpacked: str | None = None

    @property
    def _cached_path(self) -> Path:
        return cache_home() / "data" / self.name

    def locate(self) -> Path | None:
        """Return the mirror's copy, or else the cache's, without verifying it."""
        folder = mirror()
        if folder and self.unpacked and (folder / self.unpacked).is_dir():
            return folder / self.unpacked
        if folder and (folder / self.name).is_file():
            return folder / self.name
        return self._cached_path if self._cached_path.is_file() else None

    def find(self) -> Path | None:
        """Return the verified local copy, or None if there is no copy. A wrong one is an error."""
        path = self.locate()
        if path and not self.is_genuine(path):
            raise LayerclaimsError(
                f"{self.name}: does not match its pinned digest, so it is not the published file. "
                "Run `layerclaims fetch`, and replace any copy in LAYERCLAIMS_DATA."
            )
        return path

    def fetch(self) -> Path:
        """Return the verified local copy. With no mirror, download it if it is absent or wrong."""
        folder = mirror()
        if folder:
            path = self.find()
            if path is None:
                raise LayerclaimsError(
                    f"{folder}: lacks {self.name}. Add it, or unset LAYERCLAIMS_DATA to download "
                    "it."
                )
            return path

        path = self.locate()
        if path and self.is_genuine(path):
            return path
        with replacing(self._cached_path) as scratch:
            _download(self.url, scratch)
            if not self.is_genuine(scratch):
                raise LayerclaimsError(
                    f"{self.url}: the download does not match its pinned digest, and was "
                    f"discarded. Try again, {_OR_USE_A_MIRROR}."
                )
        return self._cached_path
