"""A model on the Hub or in a folder: its revision, its small files, and why it cannot be loaded."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import huggingface_hub
from huggingface_hub import errors

from layerclaims._files import read_text
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence import weights

NEEDS_CODE = "needs its own code to run, which layerclaims never does. Import its states."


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
        with self.explained():
            found = huggingface_hub.resolve_revision(self.location, revision=self.revision)
        return replace(self, revision=str(found.resolved))

    def file(self, name: str, *, sure: bool = False) -> Path | None:
        """One of the model's files, if it has it. To be `sure` of that may need the Hub."""
        if self.folder:
            return self.folder / name if (self.folder / name).is_file() else None
        known = huggingface_hub.try_to_load_from_cache(self.location, name, revision=self.revision)
        if known is not None:  # the cache remembers an absent file too
            return Path(known) if isinstance(known, str) else None
        with self.explained():
            try:
                return Path(
                    huggingface_hub.hf_hub_download(self.location, name, revision=self.revision)
                )
            except errors.EntryNotFoundError as error:
                answer = getattr(error.__cause__ or error, "response", None)
                if sure and getattr(answer, "status_code", None) != 404:  # it could not be asked
                    raise
                return None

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
        if not self.folder and huggingface_hub.is_offline_mode() and isinstance(error, OSError):
            return "is not all in the cache, and HF_HUB_OFFLINE forbids a download. Unset it once."
        if met(errors.LocalEntryNotFoundError):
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
