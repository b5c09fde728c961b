"""Which locks stood when evidence was first computed. No file's time is ever consulted."""

import hashlib
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from layerclaims._files import digest, read_text, replacing, timestamp, write_text
from layerclaims.errors import LayerclaimsError

_FINGERPRINT_FILE = "weights.txt"


class Stamp(BaseModel):
    at: str
    locks: dict[str, int] = {}  # each lock that stood, by its id, and its number of amendments

    @classmethod
    def now(cls, locks: Mapping[str, int] | None = None) -> Self:
        """Stamp this moment. By default no lock stands."""
        return cls(at=timestamp(time.time()), locks=dict(locks or {}))

    @classmethod
    def earliest(cls, stamps: Iterable["Stamp"]) -> Self:
        """With the locks that stood for them all."""
        stamps = list(stamps)
        ids = set.intersection(*(set(each.locks) for each in stamps))
        locks = {name: min(each.locks[name] for each in stamps) for name in sorted(ids)}
        return cls(at=min(each.at for each in stamps), locks=locks)


@dataclass(frozen=True)
class Caller:
    """The project for which a model is run, if there is one, and the locks that it has."""

    project: Path | None = None
    stamp: Stamp = field(default_factory=Stamp.now)


def _hashes(texts: Iterable[str]) -> NDArray[np.uint64]:
    own = (hashlib.blake2b(text.strip().encode(), digest_size=8).digest() for text in texts)
    return np.unique(np.frombuffer(b"".join(own), np.uint64))


class Ledger:
    """The texts that one source has met, each under the Stamp of the first time.

    It is apart from the states, so another pooling, layer or library does not make a text new.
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

    def _pages(self) -> Iterator[tuple[Stamp, NDArray[np.uint64]]]:
        for path in self._folder.glob("[!.]*.safetensors"):
            try:
                with safe_open(path, framework="numpy") as file:
                    yield (
                        Stamp.model_validate_json(file.metadata()["stamp"]),
                        file.get_tensor("hashes"),
                    )
            except (SafetensorError, ValueError, TypeError, KeyError) as error:
                raise LayerclaimsError(f"{path}: is damaged. Delete it.") from error

    def note(self, texts: Iterable[str], stamp: Stamp) -> None:
        new = _hashes(texts)
        for _, known in self._pages():
            new = np.setdiff1d(new, known, assume_unique=True)
        if len(new):
            with replacing(self._folder / f"{secrets.token_hex(8)}.safetensors") as scratch:
                scratch.write_bytes(save({"hashes": new}, {"stamp": stamp.model_dump_json()}))

    def first(self, texts: Iterable[str]) -> Stamp:
        """Return when this source, or any copy of its weights, first read one of these texts.

        A text that was never noted came before every lock, for all that is known.
        """
        texts = list(texts)
        self.note(texts, Stamp.now())
        pages = list(self._pages())
        link = self._folder / _FINGERPRINT_FILE
        if link.exists():
            pages += self.of_weights(self._home, read_text(link))._pages()
        wanted = _hashes(texts)
        return Stamp.earliest(stamp for stamp, known in pages if np.isin(wanted, known).any())
