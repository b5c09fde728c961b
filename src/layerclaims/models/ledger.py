"""Record when a model first read each text, and which of the project's locks existed then.

A claim counts as preregistered only if its lock existed before the model met the claim's texts. The
ledger is the evidence for that. It never relies on a file's times, which copying would change.

Each model has a folder of pages. A page is a safetensors file that holds the hashes of the texts
that were new in one run, and that run's `Stamp`. Pages are only ever added, so processes that run
at the same time need no lock.
"""

import hashlib
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from layerclaims._files import digest, read_text, replacing, timestamp, write_text
from layerclaims.errors import LayerclaimsError

_FINGERPRINT_FILE = "weights.txt"


class Stamp(BaseModel):
    """A moment, and the locks that existed at that moment."""

    at: str
    locks: dict[str, int] = {}  # the number of amendments that each lock had, by the lock's id

    @classmethod
    def now(cls, locks: Mapping[str, int] | None = None) -> Self:
        """Stamp this moment. By default no lock exists."""
        return cls(at=timestamp(time.time()), locks=dict(locks or {}))

    @classmethod
    def earliest(cls, stamps: Iterable["Stamp"]) -> Self:
        """Combine stamps into their earliest time, with the locks and amendments that all had."""
        stamps = list(stamps)
        lock_ids_by_stamp = [set(stamp.locks) for stamp in stamps]
        common_locks = {}
        for lock_id in sorted(set.intersection(*lock_ids_by_stamp)):
            common_locks[lock_id] = min(stamp.locks[lock_id] for stamp in stamps)
        return cls(at=min(stamp.at for stamp in stamps), locks=common_locks)


@dataclass(frozen=True)
class Caller:
    """The project for which a model is run, if there is one, and a stamp of its present locks."""

    project: Path | None = None
    stamp: Stamp = field(default_factory=Stamp.now)


class _Page(NamedTuple):
    stamp: Stamp
    hashes: NDArray[np.uint64]  # of shape (texts,)


def _hash_texts(texts: Iterable[str]) -> NDArray[np.uint64]:
    """Return the distinct 64-bit hashes of some texts, sorted. Spaces around a text are ignored."""
    hashes = [hashlib.blake2b(text.strip().encode(), digest_size=8).digest() for text in texts]
    return np.unique(np.frombuffer(b"".join(hashes), np.uint64))


class Ledger:
    """The texts that one model has read, each with the stamp of the first time.

    The ledger is kept apart from the cached states, so that a text does not become new again under
    another pooling, layer or version of a library. It is stored under the folder `home`, and
    `source` is any JSON value that identifies the model.
    """

    def __init__(self, home: Path, source: object) -> None:
        self._home = home
        self._folder = home / "first" / digest(source)[:24]

    @classmethod
    def of_weights(cls, home: Path, fingerprint: str) -> Self:
        """Open the ledger that all copies of some weights share, on disk or in memory."""
        return cls(home, {"weights": fingerprint})

    def link_to_weights(self, fingerprint: str) -> None:
        """Remember this source's weights, so that `first` consults their ledger too."""
        write_text(self._folder / _FINGERPRINT_FILE, fingerprint)

    def linked_weights(self) -> str | None:
        """Return the fingerprint of this source's weights, if they have ever been loaded."""
        link = self._folder / _FINGERPRINT_FILE
        return read_text(link) if link.exists() else None

    def note(self, texts: Iterable[str], stamp: Stamp) -> None:
        """Record under this stamp those of the texts that are not yet in the ledger."""
        new_hashes = _hash_texts(texts)
        for page in self._pages():
            new_hashes = np.setdiff1d(new_hashes, page.hashes, assume_unique=True)
        if len(new_hashes) == 0:
            return
        content = save({"hashes": new_hashes}, {"stamp": stamp.model_dump_json()})
        with replacing(self._folder / f"{secrets.token_hex(8)}.safetensors") as partial_path:
            partial_path.write_bytes(content)

    def first(self, texts: Iterable[str]) -> Stamp:
        """Return when this source, or any copy of its weights, first read one of these texts.

        A text that was never noted may have been read before every lock. To be safe, we note it now
        with no locks.
        """
        texts = list(texts)
        self.note(texts, Stamp.now())
        pages = list(self._pages())
        fingerprint = self.linked_weights()
        if fingerprint is not None:
            pages.extend(self.of_weights(self._home, fingerprint)._pages())
        hashes = _hash_texts(texts)
        stamps = [page.stamp for page in pages if np.isin(hashes, page.hashes).any()]
        return Stamp.earliest(stamps)

    def already_read(self, texts: Iterable[str], unless_under: str | None = None) -> list[str]:
        """List those of the texts that this source, or any copy of its weights, has read.

        A reading does not count if the lock with the id `unless_under` existed at the time. Unlike
        `first`, this records nothing.
        """
        pages = list(self._pages())
        fingerprint = self.linked_weights()
        if fingerprint is not None:
            pages.extend(self.of_weights(self._home, fingerprint)._pages())
        read_hashes: set[int] = set()
        for page in pages:
            if unless_under not in page.stamp.locks:
                read_hashes.update(page.hashes.tolist())
        return [text for text in texts if int(_hash_texts([text])[0]) in read_hashes]

    def _pages(self) -> Iterator[_Page]:
        # A name that starts with a dot is a page still being written, or macOS's metadata.
        for path in self._folder.glob("[!.]*.safetensors"):
            try:
                with safe_open(path, framework="numpy") as file:
                    stamp = Stamp.model_validate_json(file.metadata()["stamp"])
                    hashes = file.get_tensor("hashes")
            except (SafetensorError, ValueError, TypeError, KeyError) as error:
                raise LayerclaimsError(f"{path}: is damaged. Delete it.") from error
            yield _Page(stamp, hashes)
