"""The cache of full states: memory-mapped shards, each written atomically.

A shard is a `.npy` file of records, named after the texts in it and its own SHA-256. A folder
holds the shards of one key, which is everything that changes the states apart from the text.
"""

import hashlib
import io
import json
import re
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout
from numpy.lib import format as npy
from numpy.typing import NDArray

from layerclaims._files import cache_home, digest, file_digest, replacing, write_json
from layerclaims.datasets.states import States
from layerclaims.errors import LayerclaimsError

FORMAT = 3
_DIGITS = 24
_FOLDER = re.compile(r"[0-9a-f]{24}")
_OWN = re.compile(
    r"key\.json|facts\.(json|lock)|[0-9a-f]{24}(-[0-9a-f]{24}\.npy|\.lock)"
    r"|offload-[0-9a-f]{8}(\.lock)?|\..*\.partial"
)


def root() -> Path:
    return cache_home() / "states"


class Entry(NamedTuple):
    """The folder of one key. Each use writes its `key.json` again."""

    folder: Path
    key: dict[str, Any]
    used: float

    @classmethod
    def at(cls, folder: Path) -> "Entry | None":
        """None for a folder that layerclaims did not write."""
        with suppress(OSError, ValueError, TypeError):
            key = json.loads((path := folder / "key.json").read_bytes())
            if _FOLDER.fullmatch(folder.name) and {"format", "model"} <= set(key):
                return cls(folder, key, path.stat().st_mtime)
        return None

    def _own(self) -> list[Path]:
        return [path for path in self.folder.iterdir() if _OWN.fullmatch(path.name)]

    @property
    def size(self) -> int:
        return sum(each.stat().st_size for path in self._own() for each in (path, *path.rglob("*")))

    def delete(self) -> None:
        """Anything else in its folder stays."""
        for path in self._own():
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()


def entries() -> list[Entry]:
    """The most recently used first."""
    return sorted(filter(None, map(Entry.at, root().glob("*/"))), key=lambda each: -each.used)


def with_layers(key: Mapping[str, Any], layers: Callable[[int], list[int]]) -> Iterator[Any]:
    """The `layers` of each key that differs only in them, and holds those wanted of its depth."""
    wanted = json.loads(json.dumps({"format": FORMAT, **key}))
    for entry in entries():
        if all(entry.key.get(name) == value for name, value in wanted.items() if name != "layers"):
            with suppress(OSError, LayerclaimsError):
                facts = json.loads((entry.folder / "facts.json").read_bytes())
                if "layers" in entry.key and set(layers(facts["blocks"])) <= set(facts["layers"]):
                    yield entry.key["layers"]


class StateCache:
    def __init__(
        self, model: str, key: Mapping[str, Any], project: Path | None = None, *, kept: bool = True
    ) -> None:
        """One that is not `kept` is a temporary folder, which goes when its states do."""
        self.folder = root() / digest([FORMAT, key])[:_DIGITS] if kept else Path(tempfile.mkdtemp())
        if not kept:
            weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        self.discarded = 0
        self._places: dict[bytes, tuple[Path, int]] = {}
        self._verified: set[Path] = set()
        before = entry.key.get("projects", []) if (entry := Entry.at(self.folder)) else []
        users = {"model": model, "projects": sorted({*before, str(project or Path.cwd())})}
        write_json(self.folder / "key.json", {"format": FORMAT, **users, **key})

    def __contains__(self, key: bytes) -> bool:
        return key in self._places

    def refresh(self, shard: str = "*") -> None:
        """Index the shards that have appeared, and delete any that fails its checksum."""
        if not (self.folder / "facts.json").exists():  # shards are of no use without it
            return
        for path in sorted(set(self.folder.glob(f"{shard}-*.npy")) - self._verified):
            try:
                whole = path.stem.endswith(file_digest(path)[:_DIGITS])
            except FileNotFoundError:  # another process found it corrupt first
                continue
            if not whole:
                path.unlink(missing_ok=True)
                self.discarded += 1
                continue
            self._verified.add(path)
            for row, key in enumerate(np.load(path, mmap_mode="r")["key"].tolist()):
                self._places.setdefault(key, (path, row))

    @staticmethod
    def _shard(keys: Sequence[bytes]) -> str:
        return hashlib.sha256(b"".join(keys)).hexdigest()[:_DIGITS]

    @contextmanager
    def claim(self, keys: Sequence[bytes], *, wait: bool) -> Iterator[bool]:
        """Hold a shard's lock, and say whether the shard is this process's to write.

        The system frees the lock of a process that dies, so another can take over its shard.
        """
        shard = self._shard(keys)
        with ExitStack() as held:
            try:
                held.enter_context(FileLock(self.folder / f"{shard}.lock", blocking=wait))
            except Timeout:
                ours = False
            else:
                self.refresh(shard)
                ours = not all(key in self for key in keys)
            yield ours

    def facts(self, find: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """What the first process to ask found out about the model, stored before any shard."""
        path = self.folder / "facts.json"
        with FileLock(self.folder / "facts.lock"):
            if not path.exists():
                write_json(path, find())
        return dict(json.loads(path.read_bytes()))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for offloaded weights. Those that killed processes left are deleted first."""
        for left in self.folder.glob("offload-*/"):
            with suppress(Timeout), FileLock(f"{left}.lock", blocking=False):
                shutil.rmtree(left, ignore_errors=True)
        folder = self.folder / f"offload-{secrets.token_hex(4)}"
        with FileLock(f"{folder}.lock"):
            folder.mkdir()
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    def write(
        self,
        keys: Sequence[bytes],
        states: NDArray[Any],
        counts: Sequence[Sequence[int]],
    ) -> None:
        """Store `states`, of shape (texts, poolings, layers, width), and a few counts for each
        text, of which the first is its number of tokens.
        """
        fields = [("key", "S32"), ("counts", "<i4", (len(counts[0]),))]
        records = np.empty(len(keys), [*fields, ("states", "<f4", states.shape[1:])])
        records["key"], records["counts"] = keys, counts
        records["states"] = states
        # The name holds the checksum, so the file's bytes are needed first; this copies none.
        header, body = io.BytesIO(), records.view(np.uint8).data
        npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(records))
        checksum = hashlib.sha256(header.getvalue())
        checksum.update(body)
        path = self.folder / f"{self._shard(keys)}-{checksum.hexdigest()[:_DIGITS]}.npy"
        with replacing(path, durable=False) as scratch, scratch.open("wb") as file:
            file.writelines([header.getvalue(), body])
        self._verified.add(path)
        self._places.update({key: (path, row) for row, key in enumerate(keys)})

    def column(self, keys: Sequence[bytes], field: str, *index: int | slice) -> NDArray[Any]:
        """One field of each text. Each shard is mapped only while it is read."""
        wanted: dict[Path, list[tuple[int, int]]] = {}
        for position, key in enumerate(keys):
            path, row = self._places[key]
            wanted.setdefault(path, []).append((position, row))
        found: Any = None
        for path, places in wanted.items():
            try:
                stored = np.load(path, mmap_mode="r")[field][:, *index]
            except FileNotFoundError as error:
                cause = f"{self.folder}: was cleared while its states were in use"
                raise LayerclaimsError(f"{cause}. Read them again.") from error
            if found is None:
                found = np.empty((len(keys), *stored.shape[1:]), stored.dtype)
            positions, rows = np.array(places).T
            found[positions] = stored[rows]
        return np.asarray(found)

    def states(self, keys: Sequence[bytes], poolings: tuple[str, ...]) -> States:
        def read(rows: NDArray[Any], pooling: str, layers: slice) -> NDArray[Any]:
            chosen = [keys[row] for row in rows]
            return self.column(chosen, "states", poolings.index(pooling), layers)

        facts, (layers, width) = self.facts(dict), self.column(keys[:1], "states").shape[-2:]
        blocks, widths = facts.get("blocks", layers - 1), facts.get("widths")
        width, tokens = widths[-1] if widths else width, self.column(keys, "counts", 0)
        return States(read, poolings, blocks, width, tokens, widths, facts.get("layers"))

    def check_room(self, needed: int) -> None:
        if needed > (free := shutil.disk_usage(self.folder).free):
            raise LayerclaimsError(
                f"{root()}: the states would take {needed / 1e9:,.1f} GB, and the disk has "
                f"{free / 1e9:,.1f} GB free. Keep fewer layers, make room with `layerclaims cache "
                "--clear`, or point LAYERCLAIMS_CACHE at another disk."
            )
