"""Loading a model's tokenizer, configuration and weights."""

import functools
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import tokenizers
import torch
import transformers
from safetensors import safe_open
from transformers import AutoConfig, AutoModel, AutoTokenizer

from layerclaims.errors import LayerclaimsError
from layerclaims.models import adapters, devices, weights
from layerclaims.models.network import Network
from layerclaims.models.request import Dtype
from layerclaims.models.sources import Source

NO_LIMIT = 1_000_000
_LIMITS = ("max_position_embeddings", "max_encoder_position_embeddings", "max_seq_len")
_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json")
_QUANTISED = ("F8", "F6", "F4", "I8", "U8")  # how safetensors' names of such types begin


def token_limit(skeleton: Any, tokenizer: Any, registered: int | None) -> int:
    """The least of what the registration, the tokenizer and the model's positions allow."""
    config = skeleton.config
    text = config.get_text_config(**({"encoder": True} if hasattr(config, "encoder") else {}))
    limits = [registered, tokenizer.model_max_length, *(getattr(text, n, None) for n in _LIMITS)]
    for name, table in skeleton.named_modules():
        # RoBERTa and its kin count positions from after the padding index.
        if name.endswith(("embeddings.position_embeddings", "encoder.position_embeddings")):
            if getattr(table, "padding_idx", None) is not None:
                limits.append(len(table.weight) - table.padding_idx - 1)
    return min(each for each in (*limits, NO_LIMIT) if isinstance(each, int) and each > 0)


class Checkpoint:
    """A model at a fixed revision. Nothing is read until it is asked for."""

    is_named = True  # whether its source says what its weights are

    def __init__(self, source: Source) -> None:
        self.source = source.resolved()
        self.has_adapter = bool(self.source.file(weights.ADAPTER))
        self.base = adapters.base(self.source)
        self.base.refuse_kernels()

    @functools.cached_property
    def config(self) -> Any:
        with self.base.explained():
            return AutoConfig.from_pretrained(self.base.location, **self.base.options)

    @functools.cached_property
    def skeleton(self) -> Any:
        """The model without weights."""
        with self.base.explained(), torch.device("meta"):
            return AutoModel.from_config(self.config, trust_remote_code=False)

    def shape(self) -> tuple[int, int] | None:
        """The blocks and the width, if the configuration states them in the usual way."""
        with suppress(LayerclaimsError, AttributeError, ValueError, TypeError):
            text = self.config.get_text_config()
            return int(text.num_hidden_layers), int(text.hidden_size)
        return None

    @functools.cached_property
    def _tokenizer_source(self) -> Source:
        own = self.base is self.source or any(map(self.source.file, _TOKENIZER_FILES))
        return self.source if own else self.base

    @functools.cached_property
    def tokenizer(self) -> Any:
        source, config = self._tokenizer_source, self.config
        absent = LayerclaimsError(
            f"{source.location} has no tokenizer files. Save its tokenizer there, with "
            "`tokenizer.save_pretrained`."
        )
        try:
            with source.explained():
                found = AutoTokenizer.from_pretrained(
                    source.location, config=config, **source.options
                )
        except LayerclaimsError:
            if any(map(source.file, _TOKENIZER_FILES)):
                raise
            raise absent from None
        if len(found) <= len(found.added_tokens_decoder) + 1:  # transformers makes an empty one
            raise absent
        return found

    @functools.cached_property
    def saved_tokenizer(self) -> tokenizers.Tokenizer | None:
        """tokenizer.json as it stands. A class of transformers may replace its rules."""
        if not (path := self._tokenizer_source.file("tokenizer.json")):
            return None
        with self.source.explained():
            found = tokenizers.Tokenizer.from_file(str(path))
        found.no_padding()
        found.no_truncation()
        return found

    def quantisation(self) -> str | None:
        """How the stored weights were quantised, if they were. They must have been loaded."""
        if self.source.random_seed is not None:
            return None
        if declared := self.base.json("config.json").get("quantization_config"):
            return str(declared.get("quant_method", "an unnamed method"))
        config = self.base.file("config.json")
        for path in sorted(config.parent.glob("model*.safetensors")) if config else ():
            with safe_open(path, "pt") as file:
                names = (name for name in file.offset_keys() if name.endswith(".weight"))
                stored = {file.get_slice(name).get_dtype() for name in names}
            if narrow := sorted(each for each in stored if each.startswith(_QUANTISED)):
                return str(narrow[0])
        return None

    def placement(
        self, device: torch.device, scratch: Path, say: Callable[[str], None]
    ) -> dict[str, Any]:
        size = self.skeleton.num_parameters() * getattr(torch, self.source.dtype).itemsize
        return devices.placement(self.source, size, device, scratch, say)

    def _classes(self) -> Iterator[Any]:
        """The class to load with; then the one that saved it, as DPR's weights fit no other."""
        yield adapters.model_class(self.source) if self.has_adapter else AutoModel
        for name in self.config.architectures or ():
            if hasattr(transformers, name):
                yield getattr(transformers, name)

    def pretrained(self, loader: Any, scratch: Path, **options: Any) -> tuple[Any, list[str]]:
        """The model, and the names of the weights that its checkpoint lacks."""
        base = self.base
        with base.explained():
            if self.has_adapter and base is self.source:
                base = adapters.without_adapter(base, scratch)
            model, report = loader.from_pretrained(
                base.location,
                use_safetensors=None if base.allow_pickle else True,
                output_loading_info=True,
                **base.options,
                **options,
            )
        return model, sorted(report["missing_keys"])

    def adapted(
        self, loader: Any, scratch: Path, placement: dict[str, Any]
    ) -> tuple[Any, list[str]]:
        """`pretrained`, with any adapter merged. That needs the weights before any is offloaded."""
        is_later = self.has_adapter and "max_memory" in placement
        options = {"dtype": getattr(torch, self.source.dtype), **({} if is_later else placement)}
        model, missing = self.pretrained(loader, scratch, **options)
        if self.has_adapter:
            with self.source.explained():
                model = adapters.merged(model, self.source)
        return devices.dispatched(model, placement) if is_later else model, missing

    def incomplete(self, missing: list[str]) -> LayerclaimsError:
        return LayerclaimsError(
            f"{self.base.location} lacks {len(missing)} weights, such as {missing[0]}, which "
            "would be random. Use a complete checkpoint."
        )

    def untrained(self, dtype: torch.dtype) -> Any:
        """The model with random weights, from the source's seed."""
        torch.manual_seed(self.source.random_seed)
        with self.source.explained():
            return AutoModel.from_config(self.config, dtype=dtype, trust_remote_code=False)

    def network(self, device: torch.device, scratch: Path, say: Callable[[str], None]) -> Network:
        """The part of the model that reads text, with no head, in the stated dtype."""
        source, dtype, refusals = self.source, getattr(torch, self.source.dtype), []
        if source.random_seed is not None:
            return Network.within(self.untrained(dtype).to(device), source.location)
        placement = self.placement(device, scratch, say)
        for loader in self._classes():
            model, missing = self.adapted(loader, scratch, placement)
            found = Network.within(model, source.location)
            if not (missing := needed(missing, model, found.model)):
                return found
            refusals.append(self.incomplete(missing))
            del model, found
        raise refusals[0]


class InMemory(Checkpoint):
    """A model that the user has loaded, and may have changed."""

    is_named = False

    def __init__(self, model: Any, tokenizer: Any) -> None:
        if not (hasattr(model, "base_model") and hasattr(tokenizer, "all_special_ids")):
            raise LayerclaimsError(
                "That is not a transformers model and its tokenizer. Give those two, in that "
                "order; or give another tool's states to `probe` as an array."
            )
        dtype, device = str(model.dtype).removeprefix("torch."), str(devices.of_inputs(model))
        if dtype not in get_args(Dtype):
            raise LayerclaimsError(f"The model is in {dtype}. Convert it with model.float().")
        self.source = self.base = Source("the loaded model", dtype=dtype, device=device)
        self.skeleton, self.config, self.tokenizer = model, model.config, tokenizer
        self.has_adapter, self.saved_tokenizer = False, None

    def quantisation(self) -> str | None:
        return None

    def network(self, device: torch.device, scratch: Path, say: Callable[[str], None]) -> Network:
        return Network.within(self.skeleton, self.source.location)


def needed(missing: list[str], model: Any, part: Any) -> list[str]:
    """Those of a model's missing weights that the states of this part of it depend on."""
    used = set(map(id, part.state_dict(keep_vars=True).values()))
    held = model.state_dict(keep_vars=True)
    read = (name for name in missing if name not in held or id(held[name]) in used)
    return [name for name in read if "pooler" not in name.split(".")]
