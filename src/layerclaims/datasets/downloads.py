"""Third-party files: pinned, verified, and found in the mirror or the user's cache."""

import hashlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from layerclaims._files import cache_home, file_digest, replacing
from layerclaims.errors import LayerclaimsError

_TIMEOUTS = (3, 30)  # seconds to connect, and between bytes
_TRIES = 4
_BUSY = (429, 500, 502, 503, 504)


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


def _download(url: str, path: Path) -> None:
    import requests
    from urllib3 import Retry

    remedy = "or set LAYERCLAIMS_DATA to a mirror"
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        raise Unreachable(f"{url}: not requested, as HF_HUB_OFFLINE is set. Unset it, {remedy}.")
    retry = Retry(_TRIES - 1, connect=0, other=0, status_forcelist=_BUSY, backoff_factor=2)
    adapter = requests.adapters.HTTPAdapter(max_retries=retry.new(raise_on_status=False))
    try:
        with requests.Session() as session:
            for scheme in ("http://", "https://"):  # as a redirect may lead anywhere
                session.mount(scheme, adapter)
            for tried in range(1, _TRIES + 1):  # urllib3 does not retry once the body has begun
                response = session.get(url, stream=True, timeout=_TIMEOUTS)
                response.raise_for_status()
                try:
                    with path.open("wb") as file:
                        return file.writelines(response.iter_content(1 << 20))
                except requests.RequestException:
                    if tried == _TRIES:
                        raise
                    time.sleep(2**tried)
    except requests.exceptions.SSLError as error:
        raise Unreachable(
            f"{url}: no trusted connection, as its certificate or TLS was refused. Behind a "
            f"proxy, point REQUESTS_CA_BUNDLE at the proxy's certificate, {remedy}."
        ) from error
    except (requests.ConnectionError, requests.Timeout) as error:
        raise Unreachable(f"{url}: no answer. Try again, {remedy}.") from error
    except requests.RequestException as error:
        status = getattr(error.response, "status_code", None)
        cause = f"HTTP {status}" if status else "cut short"
        kind = Unreachable if status in _BUSY else LayerclaimsError
        raise kind(f"{url}: {cause}. Try again, {remedy}.") from error


@dataclass(frozen=True)
class Download:
    """A file at `url`, kept as `name` in the cache and in the mirror."""

    name: str
    url: str
    is_genuine: Callable[[Path], bool]
    unpacked: str | None = None  # the folder of an archive, which a mirror may hold instead

    @property
    def _cached(self) -> Path:
        return cache_home() / "data" / self.name

    def locate(self) -> Path | None:
        """The local copy, not yet verified. The mirror's comes first."""
        folder = mirror()
        if folder and self.unpacked and (folder / self.unpacked).is_dir():
            return folder / self.unpacked
        places = [folder / self.name, self._cached] if folder else [self._cached]
        return next((path for path in places if path.is_file()), None)

    def find(self) -> Path | None:
        """The verified local copy."""
        path = self.locate()
        if path and not self.is_genuine(path):
            raise LayerclaimsError(
                f"{self.name}: does not match its pinned digest, so it is not the published file. "
                "Run `layerclaims fetch`, and replace any copy in LAYERCLAIMS_DATA."
            )
        return path

    def fetch(self) -> Path:
        """The verified local copy, downloaded if there is none and no mirror is set."""
        if folder := mirror():
            if path := self.find():
                return path
            raise LayerclaimsError(
                f"{folder}: lacks {self.name}. Add it, or unset LAYERCLAIMS_DATA to download it."
            )
        if (here := self.locate()) and self.is_genuine(here):
            return here
        with replacing(self._cached) as scratch:
            _download(self.url, scratch)
            if not self.is_genuine(scratch):
                raise LayerclaimsError(
                    f"{self.url}: the download does not match its pinned digest, and was "
                    "discarded. Try again, or set LAYERCLAIMS_DATA to a mirror."
                )
        return self._cached
