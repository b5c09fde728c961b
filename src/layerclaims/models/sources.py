"""Find a model on the Hub or in a folder, read its small files, and explain why loading failed."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import huggingface_hub
from huggingface_hub import errors as hub_errors

from layerclaims._files import cache_home, digest, read_text, write_text
from layerclaims.errors import LayerclaimsError, option
from layerclaims.models import weights

NEEDS_CODE = "needs its own code to run, which layerclaims never does. Import its states."

# Matches an attn_implementation with a slash in its value, which makes it the id of a repository.
# The value is a string, or a table with one string for each part of the model.
_HUB_ATTENTION = re.compile(r'"_?attn_implementation": (\{[^}]*|"[^"]*)/')


@dataclass(frozen=True)
class Source:
    """Where a model is, and how to load it.

    Attributes
    ----------
    location : A Hub id or the path of a folder.
    revision : A branch, tag or commit. After `resolved`, a commit or the digest of the folder.
    random_seed : If this is set, the weights are drawn at random instead of being loaded.
    dtype : The name of the dtype in which to run, whatever the checkpoint holds.
    device : The device on which to run, or None for the best one.
    max_memory : The most bytes of weights to keep on that device. The rest are offloaded.
    allow_pickle : Whether .bin files may be loaded, although a pickle can run code.
    """

    location: str
    revision: str | None = None
    random_seed: int | None = None
    dtype: str = "float32"
    device: str | None = None
    max_memory: int | None = None
    allow_pickle: bool = False

    @property
    def folder(self) -> Path | None:
        """The model's folder, or None if the model is on the Hub."""
        path = Path(self.location)
        return path if path.is_dir() else None

    @property
    def origin(self) -> Literal["hub", "folder", "random weights"]:
        """Where the weights come from, as a fixture records it."""
        if self.random_seed is not None:
            return "random weights"
        return "folder" if self.folder else "hub"

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments that every call of `from_pretrained` needs."""
        options: dict[str, Any] = {"trust_remote_code": False}
        if not self.folder:
            options["revision"] = self.revision
        return options

    def resolved(self) -> Self:
        """Return this source with a revision that cannot move: a commit, or a folder's digest."""
        if self.folder:
            return replace(self, revision=weights.revision(self.folder))
        if self.revision and weights.COMMIT.fullmatch(self.revision):
            return self
        with self.explained():
            try:
                revision = huggingface_hub.resolve_revision(self.location, revision=self.revision)
            except hub_errors.HfHubHTTPError as error:
                if not _means_busy(_http_status(error)):
                    raise
                revision = huggingface_hub.resolve_revision(
                    self.location, revision=self.revision, local_files_only=True
                )
        return replace(self, revision=str(revision.resolved))

    def file(self, name: str) -> Path | None:
        """Return the path of one of the model's files, or None if the model has no such file.

        The file is downloaded if need be. If we cannot find out whether it exists, we raise: to
        take it for absent could silently change how the model is read.
        """
        if self.folder:
            path = self.folder / name
            return path if path.is_file() else None

        repository: dict[str, Any] = {"repo_id": self.location, "revision": self.revision}
        cached = huggingface_hub.try_to_load_from_cache(filename=name, **repository)
        if isinstance(cached, str):
            return Path(cached)
        if cached is not None:  # The Hub's cache remembers that the file does not exist.
            return None
        if _is_absent_from_cached_listing(repository, name):
            return None
        with self.explained():
            return _download_if_present(repository, name)

    def json(self, name: str) -> Any:
        """Return the content of one of the model's JSON files, or {} if it has no such file."""
        try:
            path = self.file(name)
            return json.loads(read_text(path)) if path else {}
        except ValueError as error:
            raise LayerclaimsError(f"{self.location}: {name} is not JSON. Restore it.") from error

    def refuse_kernels(self) -> None:
        """Raise if the configuration would make transformers run attention code from the Hub."""
        names_hub_code = _HUB_ATTENTION.search(json.dumps(self.json("config.json")))
        is_allowed = os.environ.get("USE_HUB_KERNELS", "NO").upper() in ("1", "YES", "TRUE")
        if names_hub_code and not is_allowed:
            raise LayerclaimsError(
                f"{self.location}: its config.json names an attn_implementation on the Hub, which "
                "is code. Remove that from a copy; or if you trust it, set USE_HUB_KERNELS=YES."
            )

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn any error of a library inside the block into a short message with a remedy."""
        try:
            yield
        except LayerclaimsError:
            raise
        except Exception as error:
            raise LayerclaimsError(f"{self.location} {self._diagnose(error)}") from error

    def _diagnose(self, error: BaseException) -> str:
        """Give the cause of an error and its remedy, in words that follow the model's name."""
        chain = _error_chain(error)
        first_line = str(error).strip().partition("\n")[0][:300]

        def caused_by(*error_types: type[BaseException]) -> bool:
            return any(isinstance(cause, error_types) for cause in chain)

        if caused_by(hub_errors.GatedRepoError):
            return "is gated. Accept its licence on huggingface.co, then run `hf auth login`."
        if "trust_remote_code" in str(error) or "custom code" in str(error):
            return NEEDS_CODE
        if caused_by(ImportError):
            return f"needs a package that is not installed: {first_line}"

        is_offline = not self.folder and huggingface_hub.is_offline_mode()
        if is_offline and caused_by(OSError, hub_errors.RevisionResolutionError):
            return "is not all in the cache, and HF_HUB_OFFLINE forbids a download. Unset it once."
        for cause in chain:
            status = _http_status(cause)
            if _means_busy(status):
                return (
                    f"is not all in the cache, and the Hub is busy (HTTP {status}). "
                    "Try again later."
                )
        if caused_by(hub_errors.LocalEntryNotFoundError, hub_errors.RevisionResolutionError):
            return "is not all in the cache, and the Hub did not answer. Check the network."

        if "model.safetensors" in first_line and not self.allow_pickle:
            if self.folder and not any(self.folder.glob("*.bin")):
                return "holds no weights. Save the model there, or correct the path."
            return (
                "has no safetensors weights. If you trust its .bin file, "
                f"pass {option('allow_pickle')}."
            )
        if caused_by(hub_errors.HfHubHTTPError, hub_errors.HFValidationError):
            return (
                f"cannot be found: {first_line}\nCheck the Hub id, revision or folder. "
                "A private model needs `hf auth login`."
            )
        return f"cannot be loaded: {first_line}\nCheck its files, or import its states."


def _is_absent_from_cached_listing(repository: dict[str, Any], name: str) -> bool:
    """Say whether the list of files left by the download of a whole repository lacks this one."""
    try:
        listing = huggingface_hub.get_cached_repo_tree(**repository)
        return all(file.path != name for file in listing)
    except hub_errors.CachedRepoTreeNotFoundError:
        return False


def _download_if_present(repository: dict[str, Any], name: str) -> Path | None:
    """Download a file from the Hub, or return None if the repository is known not to have it."""
    # The Hub's cache does not remember a 404 from a mirror, so we do, for later runs offline.
    absence_marker = cache_home() / "absent" / digest([repository, name])
    try:
        return Path(huggingface_hub.hf_hub_download(filename=name, **repository))
    except hub_errors.EntryNotFoundError as error:
        if 404 in (_http_status(error), _http_status(error.__cause__)):
            write_text(absence_marker, "")
        elif not absence_marker.exists():
            raise
    return None


def _error_chain(error: BaseException) -> list[BaseException]:
    """List an error, the error that led to it, and so on."""
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in chain:
        chain.append(cause)
        cause = cause.__cause__ or cause.__context__
    return chain


def _http_status(error: BaseException | None) -> int:
    """Return the status of the HTTP response behind an error, or 0 if there was no response."""
    response = getattr(error, "response", None)
    return getattr(response, "status_code", 0)


def _means_busy(status: int) -> bool:
    """Say whether an HTTP status is a timeout, a rate limit or a fault of the server."""
    return status in (408, 429) or status >= 500
