"""Keep computed hidden states on disk, so that no text goes through a model twice.

The cache has one folder for each key. A key holds everything that affects the states apart from
the text: the weights, the dtype, the poolings, the versions of the libraries, and so on.

    states/<digest of the key>/
        key.json                 the key, and the projects that have used it
        facts.json               what the first run found out about the model
        <shard>-<checksum>.npy   the states of some texts
        <shard>.lock             held by the process that is computing that shard
        offload-<random>/        weights that did not fit in memory, while a model runs

A shard is an array with one record for each text: the text's own key, its token counts, and its
states. Its name is a digest of its texts' keys, so processes that share a job agree on it. A shard
is written atomically and never changed, and is read through a memory map.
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
_DIGITS = 24  # of each digest in the name of a folder or a file
_FOLDER_NAME = re.compile(r"[0-9a-f]{24}")
_OUR_FILE_NAME = re.compile(
    r"""
      key\.json
    | facts\.(json|lock)
    | [0-9a-f]{24}-[0-9a-f]{24}\.npy    # a shard
    | [0-9a-f]{24}\.lock                # a shard's lock
    | offload-[0-9a-f]{8}(\.lock)?
    | \..*\.partial                     # a file whose writing was interrupted
    """,
    re.VERBOSE,
)


def root() -> Path:
    """Return the folder that holds the folders of all keys."""
    return cache_home() / "states"


class Entry(NamedTuple):
    """The folder of one key, as `layerclaims cache` lists and deletes it."""

    folder: Path
    key: dict[str, Any]
    used: float  # when it was last used, in seconds since the epoch. Each use rewrites key.json.

    @classmethod
    def at(cls, folder: Path) -> "Entry | None":
        """Read the entry in a folder, or return None if layerclaims did not write that folder."""
        key_path = folder / "key.json"
        with suppress(OSError, ValueError, TypeError):
            key = json.loads(key_path.read_bytes())
            if _FOLDER_NAME.fullmatch(folder.name) and {"format", "model"}.issubset(key):
                return cls(folder, key, key_path.stat().st_mtime)
        return None

    @property
    def size(self) -> int:
        """The number of bytes that our files in the folder take."""
        total = 0
        for path in self._our_paths():
            total += path.stat().st_size
            total += sum(inner_path.stat().st_size for inner_path in path.rglob("*"))
        return total

    def delete(self) -> None:
        """Delete our files, and then the folder unless someone has put other files in it."""
        for path in self._our_paths():
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()

    def _our_paths(self) -> list[Path]:
        return [path for path in self.folder.iterdir() if _OUR_FILE_NAME.fullmatch(path.name)]


def entries() -> list[Entry]:
    """List the cache's entries, starting with the one that was used most recently."""
    all_entries = []
    for folder in root().glob("*/"):
        entry = Entry.at(folder)
        if entry is not None:
            all_entries.append(entry)
    return sorted(all_entries, key=lambda entry: entry.used, reverse=True)


def with_layers(key: Mapping[str, Any], layers: Callable[[int], list[int]]) -> Iterator[Any]:
    """Find entries that could serve `key` because they hold at least the layers that it needs.

    For example, a run that stored every layer can serve a later request for layer 6. `layers` takes
    the model's number of blocks and lists the layers that are needed. We yield the "layers" field
    of each such entry's key, which equals `key` in all its other fields.
    """
    # The stored keys have been through JSON, which turns tuples into lists.
    wanted_fields = json.loads(json.dumps({"format": FORMAT, **key}))
    wanted_fields.pop("layers", None)
    for entry in entries():
        if any(entry.key.get(name) != value for name, value in wanted_fields.items()):
            continue
        with suppress(OSError, LayerclaimsError):
            facts = json.loads((entry.folder / "facts.json").read_bytes())
            if "layers" in entry.key and set(layers(facts["blocks"])) <= set(facts["layers"]):
                yield entry.key["layers"]


class _Location(NamedTuple):
    """Where one text's record is."""

    shard_path: Path
    row: int


def _shard_name(keys: Sequence[bytes]) -> str:
    return hashlib.sha256(b"".join(keys)).hexdigest()[:_DIGITS]


class StateCache:
    """Read and write the states that are stored under one key.

    In the methods, `keys` are the keys of texts, as `Stimulus.key` gives them. Call `refresh` to
    learn of the shards that earlier runs or other processes have written.

    Parameters
    ----------
    model : The model's name, for `layerclaims cache` to show.
    key : Everything that affects the states apart from the text.
    project : The project that uses the states. By default it is the current folder.
    kept : If false, the states go in a temporary folder, which is deleted with this object.
    """

    def __init__(
        self, model: str, key: Mapping[str, Any], project: Path | None = None, *, kept: bool = True
    ) -> None:
        if kept:
            self.folder = root() / digest([FORMAT, key])[:_DIGITS]
        else:
            self.folder = Path(tempfile.mkdtemp())
            weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        self.discarded = 0  # the number of corrupt shards that we have deleted
        self._locations: dict[bytes, _Location] = {}
        self._indexed_shards: set[Path] = set()

        projects = {str(project or Path.cwd())}
        entry = Entry.at(self.folder)
        if entry is not None:
            projects.update(entry.key.get("projects", []))
        description = {"format": FORMAT, "model": model, "projects": sorted(projects), **key}
        write_json(self.folder / "key.json", description)

    def __contains__(self, key: bytes) -> bool:
        return key in self._locations

    def refresh(self, shard: str = "*") -> None:
        """Index the shards that have appeared, and delete any that fails its checksum.

        Give the name of a `shard` to look for that one alone.
        """
        if not (self.folder / "facts.json").exists():  # Shards cannot be interpreted without it.
            return
        new_paths = set(self.folder.glob(f"{shard}-*.npy")) - self._indexed_shards
        for path in sorted(new_paths):
            try:
                checksum = file_digest(path)[:_DIGITS]
            except FileNotFoundError:  # Another process found it corrupt first.
                continue
            if not path.stem.endswith(checksum):
                path.unlink(missing_ok=True)
                self.discarded += 1
                continue
            self._indexed_shards.add(path)
            keys = np.load(path, mmap_mode="r")["key"].tolist()
            for row, key in enumerate(keys):
                self._locations.setdefault(key, _Location(path, row))

    @contextmanager
    def claim(self, keys: Sequence[bytes], *, wait: bool) -> Iterator[bool]:
        """Lock the shard of these texts, and yield whether this process should compute it.

        It should not if the shard is already written, or if another process holds the lock and
        `wait` is false. The system frees the lock of a process that dies, so another can take over.
        """
        shard = _shard_name(keys)
        with ExitStack() as locks:
            try:
                locks.enter_context(FileLock(self.folder / f"{shard}.lock", blocking=wait))
            except Timeout:
                should_compute = False
            else:
                self.refresh(shard)
                should_compute = any(key not in self for key in keys)
            yield should_compute

    def facts(self, find: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Return the stored facts about the model, calling `find` for them if there are none yet.

        They are stored before any shard, and include choices such as the size of a batch. Later
        runs and other processes follow those choices, so that they compute the same numbers.
        """
        path = self.folder / "facts.json"
        with FileLock(self.folder / "facts.lock"):
            if not path.exists():
                write_json(path, find())
        return dict(json.loads(path.read_bytes()))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a temporary folder for offloaded weights."""
        # A folder whose lock is free was left by a process that was killed.
        for old_folder in self.folder.glob("offload-*/"):
            with suppress(Timeout), FileLock(f"{old_folder}.lock", blocking=False):
                shutil.rmtree(old_folder, ignore_errors=True)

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
        """Store one shard.

        `states` has shape (texts, poolings, layers, width). `counts` has shape (texts, counts), and
        its first column is each text's number of tokens.
        """
        fields = [
            ("key", "S32"),
            ("counts", "<i4", (len(counts[0]),)),
            ("states", "<f4", states.shape[1:]),
        ]
        records = np.empty(len(keys), fields)
        records["key"] = keys
        records["counts"] = counts
        records["states"] = states

        # The file's name holds its checksum, so we need its bytes before we can write it. Taking
        # the header and the body separately gives them without a copy of the states.
        header_buffer = io.BytesIO()
        npy.write_array_header_1_0(header_buffer, npy.header_data_from_array_1_0(records))
        header = header_buffer.getvalue()
        body = records.view(np.uint8).data
        checksum = hashlib.sha256(header)
        checksum.update(body)

        path = self.folder / f"{_shard_name(keys)}-{checksum.hexdigest()[:_DIGITS]}.npy"
        with replacing(path, durable=False) as partial_path, partial_path.open("wb") as file:
            file.write(header)
            file.write(body)
        self._indexed_shards.add(path)
        for row, key in enumerate(keys):
            self._locations[key] = _Location(path, row)

    def column(self, keys: Sequence[bytes], field: str, *index: int | slice) -> NDArray[Any]:
        """Gather the field "states" or "counts" of these texts, with one row for each key.

        `index` selects within each text's value. For example, `column(keys, "states", 0, -1)` gives
        the first pooling at the last layer, with shape (texts, width).
        """
        # For each shard, pair the rows of the result with the shard's rows that fill them.
        row_pairs_by_shard: dict[Path, list[tuple[int, int]]] = {}
        for result_row, key in enumerate(keys):
            path, shard_row = self._locations[key]
            row_pairs_by_shard.setdefault(path, []).append((result_row, shard_row))

        # Only one shard is mapped at a time, since there may be more than a process can have open.
        values: Any = None
        for path, row_pairs in row_pairs_by_shard.items():
            try:
                records = np.load(path, mmap_mode="r")
            except FileNotFoundError as error:
                raise LayerclaimsError(
                    f"{self.folder}: was cleared while its states were in use. Read them again."
                ) from error
            stored = records[field][:, *index]
            if values is None:
                values = np.empty((len(keys), *stored.shape[1:]), stored.dtype)
            result_rows, shard_rows = np.array(row_pairs).T
            values[result_rows] = stored[shard_rows]
        return np.asarray(values)

    def states(self, keys: Sequence[bytes], poolings: tuple[str, ...]) -> States:
        """Return a view of these texts' states, which reads from the disk only what is asked for.

        `poolings` names the stored poolings, in their order.
        """

        def read(rows: NDArray[Any], pooling: str, layers: slice) -> NDArray[Any]:
            row_keys = [keys[row] for row in rows]
            return self.column(row_keys, "states", poolings.index(pooling), layers)

        facts = self.facts(dict)
        layer_count, width = self.column(keys[:1], "states").shape[-2:]
        blocks = facts.get("blocks", layer_count - 1)
        # A served model's layers may differ in width, and are then stored padded to the widest.
        widths = facts.get("widths")
        if widths:
            width = widths[-1]
        token_counts = self.column(keys, "counts", 0)
        return States(read, poolings, blocks, width, token_counts, widths, facts.get("layers"))

    def check_room(self, needed: int) -> None:
        """Raise if the cache's disk has fewer than `needed` bytes free."""
        free = shutil.disk_usage(self.folder).free
        if needed > free:
            raise LayerclaimsError(
                f"{root()}: the states would take {needed / 1e9:,.1f} GB, and the disk has "
                f"{free / 1e9:,.1f} GB free. Keep fewer layers, make room with `layerclaims cache "
                "--clear`, or point LAYERCLAIMS_CACHE at another disk."
            )
