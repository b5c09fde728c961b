"""Finding a model, and loading it onto the devices that there are."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import huggingface_hub
import torch
import transformers
from accelerate.utils import get_max_memory
from huggingface_hub.errors import GatedRepoError
from transformers import AutoConfig, AutoModel, AutoTokenizer

from layerclaims.errors import LayerclaimsError
from layerclaims.evidence import weights

_HEADROOM = 0.8  # of free memory may hold weights; activations need the rest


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
    def origin(self) -> Literal["hub", "folder", "random weights"]:
        if self.random_seed is not None:
            return "random weights"
        return "folder" if Path(self.location).is_dir() else "hub"


@contextmanager
def _explained(source: Source) -> Iterator[None]:
    """Turn the many errors of loading into a few lines with the remedy."""
    try:
        yield
    except LayerclaimsError:
        raise
    except Exception as error:
        said = str(error).strip().partition("\n")[0][:300]
        if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
            cause = "is gated. Accept its licence on huggingface.co, then run `hf auth login`."
        elif "trust_remote_code" in str(error) or "custom code" in str(error):
            cause = "needs its own code to run, which layerclaims never does. Import its states."
        elif "model.safetensors" in said and not source.allow_pickle:
            cause = "has no safetensors weights. If you trust its .bin file, pass --allow-pickle."
        else:
            cause = (
                f"cannot be loaded: {said}\nCheck the Hub id, revision or folder, and the network. "
                "A private or gated model needs `hf auth login`."
            )
        raise LayerclaimsError(f"{source.location} {cause}") from error


def resolve(source: Source) -> str:
    """The Hub commit, or a digest of the folder's model files."""
    folder = Path(source.location)
    if folder.is_dir():
        return weights.revision(folder)
    if source.revision and re.fullmatch(r"[0-9a-f]{40}", source.revision):
        return source.revision
    with _explained(source):
        found = huggingface_hub.resolve_revision(source.location, revision=source.revision)
        return str(found.resolved)


def choose_device(source: Source, local_rank: int) -> torch.device:
    best = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        device = torch.device(source.device or best)
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", local_rank % max(torch.cuda.device_count(), 1))
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise LayerclaimsError(
            f"The device {source.device!r} is not available here. Use --device {best}."
        ) from error
    return device


def _options(source: Source, revision: str) -> dict[str, Any]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    pinned = {} if Path(source.location).is_dir() else {"revision": revision}
    return {"trust_remote_code": False, **pinned}


def load_tokenizer(source: Source, revision: str) -> tuple[Any, Any]:
    """The tokenizer, and the configuration of the model's text side."""
    options = _options(source, revision)
    with _explained(source):
        config = AutoConfig.from_pretrained(source.location, **options)
        return AutoTokenizer.from_pretrained(source.location, **options), config.get_text_config()


def _placement(
    source: Source, needed: int, device: torch.device, offload: Path, say: Callable[[str], None]
) -> dict[str, Any]:
    """Keep the weights on the device if they fit; else let accelerate spill them."""
    slot = device.index if device.type == "cuda" else device.type
    free = {k: int(v * _HEADROOM) for k, v in get_max_memory().items() if k in (slot, "cpu")}
    free[slot] = source.max_memory or free.get(slot, needed)
    if needed <= free[slot]:
        return {"device_map": {"": device}}
    half = " Half precision (--dtype bfloat16) halves that." if source.dtype == "float32" else ""
    say(
        f"The weights take {needed / 1e9:.1f} GB and {device.type} has room for "
        f"{free[slot] / 1e9:.1f} GB, so the rest is offloaded, which is slower.{half}"
    )
    return {"device_map": "auto", "max_memory": free, "offload_folder": str(offload)}


def load_model(
    source: Source, revision: str, device: torch.device, offload: Path, say: Callable[[str], None]
) -> Any:
    """The model without its language-model head, in evaluation mode and the stated dtype."""
    options, dtype = _options(source, revision), getattr(torch, source.dtype)
    with _explained(source):
        config = AutoConfig.from_pretrained(source.location, **options)
        if source.random_seed is not None:
            torch.manual_seed(source.random_seed)
            model = AutoModel.from_config(config, dtype=dtype, trust_remote_code=False).to(device)
        else:
            with torch.device("meta"):
                size = AutoModel.from_config(config, trust_remote_code=False).num_parameters()
            model, report = AutoModel.from_pretrained(
                source.location,
                dtype=dtype,
                use_safetensors=None if source.allow_pickle else True,
                output_loading_info=True,
                **options,
                **_placement(source, size * dtype.itemsize, device, offload, say),
            )
            unused = ("pooler.", "decoder.") if config.is_encoder_decoder else ("pooler.",)
            if missing := sorted(k for k in report["missing_keys"] if not k.startswith(unused)):
                raise LayerclaimsError(
                    f"{source.location} lacks {len(missing)} weights, such as {missing[0]}, which "
                    "would be random. Use a complete checkpoint."
                )
    return (model.get_encoder() if config.is_encoder_decoder else model).eval()
