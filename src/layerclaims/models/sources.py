"""A model on the Hub or in a folder: its revision, its small files, and why it cannot be loaded."""

import functools
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import huggingface_hub
from huggingface_hub import errors

from layerclaims._files import cache_home, digest, read_text, write_text
from layerclaims.errors import LayerclaimsError
from layerclaims.models import weights

NEEDS_CODE = "needs its own code to run, which layerclaims never does. Import its states."


def _status(error: BaseException | None) -> int:
    return getattr(getattr(error, "response", None), "status_code", 0)


def _is_busy(status: int) -> bool:
    return status in (408, 429) or status >= 500


@dataclass(frozen=True)
class Source:
    """A Hub id or a folder, and how to run it."""

    location: str
    revision: str | None = None
    random_seed: int | None = None
    dtype: str = "float32"
    device: str | None = None
    max_memory: int | None = None
    allow_pickle: bool = False

    @property
    def folder(self) -> Path | None:
        return Path(self.location) if Path(self.location).is_dir() else None

    @property
    def origin(self) -> Literal["hub", "folder", "random weights"]:
        if self.random_seed is not None:
            return "random weights"
        return "folder" if self.folder else "hub"

    @property
    def options(self) -> dict[str, Any]:
        """What every `from_pretrained` is given."""
        return {"trust_remote_code": False, **({} if self.folder else {"revision": self.revision})}

    def resolved(self) -> Self:
        """This source at its Hub commit, or with the digest of its folder."""
        if self.folder:
            return replace(self, revision=weights.revision(self.folder))
        if self.revision and weights.COMMIT.fullmatch(self.revision):
            return self
        resolve = functools.partial(
            huggingface_hub.resolve_revision, self.location, revision=self.revision
        )
        with self.explained():
            try:
                found = resolve()
            except errors.HfHubHTTPError as error:
                if not _is_busy(_status(error)):
                    raise
                found = resolve(local_files_only=True)
        return replace(self, revision=str(found.resolved))

    def file(self, name: str) -> Path | None:
        """One of the model's files, or None if it has none. Not to know is an error."""
        if self.folder:
            return self.folder / name if (self.folder / name).is_file() else None
        where: dict[str, Any] = {"repo_id": self.location, "revision": self.revision}
        known = huggingface_hub.try_to_load_from_cache(filename=name, **where)
        if known is not None:  # the cache remembers an absent file too
            return Path(known) if isinstance(known, str) else None
        with suppress(errors.CachedRepoTreeNotFoundError):  # a whole download leaves a listing
            if name not in (each.path for each in huggingface_hub.get_cached_repo_tree(**where)):
                return None
        note = cache_home() / "absent" / digest([where, name])  # the Hub's cache omits a mirror's
        with self.explained():
            try:
                return Path(huggingface_hub.hf_hub_download(filename=name, **where))
            except errors.EntryNotFoundError as error:
                if 404 in (_status(error), _status(error.__cause__)):
                    write_text(note, "")
                elif not note.exists():
                    raise
        return None

    def refuse_kernels(self) -> None:
        """A configuration can name a repository of attention code, which transformers would run."""
        named = re.search(
            r'"_?attn_implementation": (\{[^}]*|"[^"]*)/', json.dumps(self.json("config.json"))
        )
        if named and os.environ.get("USE_HUB_KERNELS", "NO").upper() not in ("1", "YES", "TRUE"):
            raise LayerclaimsError(
                f"{self.location}: its config.json names an attn_implementation on the Hub, which "
                "is code. Remove that from a copy; or if you trust it, set USE_HUB_KERNELS=YES."
            )

    def json(self, name: str) -> Any:
        """The content of a JSON file, or an empty table if there is none."""
        try:
            return json.loads(read_text(path)) if (path := self.file(name)) else {}
        except ValueError as error:
            raise LayerclaimsError(f"{self.location}: {name} is not JSON. Restore it.") from error

    def _cause(self, error: BaseException) -> str:
        chain = [error]
        while (below := chain[-1].__cause__ or chain[-1].__context__) and below not in chain:
            chain.append(below)
        said = str(error).strip().partition("\n")[0][:300]

        def met(*kinds: type[BaseException]) -> bool:
            return any(isinstance(each, kinds) for each in chain)

        if met(errors.GatedRepoError):
            return "is gated. Accept its licence on huggingface.co, then run `hf auth login`."
        if "trust_remote_code" in str(error) or "custom code" in str(error):
            return NEEDS_CODE
        if met(ImportError):
            return f"needs a package that is not installed: {said}"
        is_asking = met(OSError, errors.RevisionResolutionError)
        if not self.folder and huggingface_hub.is_offline_mode() and is_asking:
            return "is not all in the cache, and HF_HUB_OFFLINE forbids a download. Unset it once."
        for status in filter(_is_busy, map(_status, chain)):
            return f"is not all in the cache, and the Hub is busy (HTTP {status}). Try again later."
        if met(errors.LocalEntryNotFoundError, errors.RevisionResolutionError):
            return "is not all in the cache, and the Hub did not answer. Check the network."
        if "model.safetensors" in said and not self.allow_pickle:
            if self.folder and not any(self.folder.glob("*.bin")):
                return "holds no weights. Save the model there, or correct the path."
            return "has no safetensors weights. If you trust its .bin file, pass --allow-pickle."
        if met(errors.HfHubHTTPError, errors.HFValidationError):
            return (
                f"cannot be found: {said}\nCheck the Hub id, revision or folder. "
                "A private model needs `hf auth login`."
            )
        return f"cannot be loaded: {said}\nCheck its files, or import its states."

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn the many errors of loading into a few lines with the remedy."""
        try:
            yield
        except LayerclaimsError:
            raise
        except Exception as error:
            raise LayerclaimsError(f"{self.location} {self._cause(error)}") from error
