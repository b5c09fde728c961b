"""Load a model's configuration, tokenizer and weights.

`Checkpoint` stands for a model on the Hub or in a folder, and `InMemory` for one that the user has
already loaded. They offer the same methods, so the code that runs a model need not tell them apart.
"""

import functools
from collections.abc import Callable, Mapping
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

NO_LIMIT = 1_000_000  # the token limit of a model that states none
_CONFIG_LIMITS = ("max_position_embeddings", "max_encoder_position_embeddings", "max_seq_len")
_POSITION_TABLES = ("embeddings.position_embeddings", "encoder.position_embeddings")
_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json")
_QUANTISED_DTYPE_PREFIXES = ("F8", "F6", "F4", "I8", "U8")  # as safetensors names its dtypes


def token_limit(skeleton: Any, tokenizer: Any, registered: int | None) -> int:
    """Return the most tokens that a text may have.

    That is the least of the user's `max_tokens`, given as `registered`, the tokenizer's limit and
    the number of positions that the model has.
    """
    config = skeleton.config
    if hasattr(config, "encoder"):
        text_config = config.get_text_config(encoder=True)
    else:
        text_config = config.get_text_config()

    limits = [NO_LIMIT, registered, tokenizer.model_max_length]
    for name in _CONFIG_LIMITS:
        limits.append(getattr(text_config, name, None))
    for name, module in skeleton.named_modules():
        # RoBERTa and its relatives count positions from after the padding index.
        if name.endswith(_POSITION_TABLES) and getattr(module, "padding_idx", None) is not None:
            limits.append(len(module.weight) - module.padding_idx - 1)
    return min(limit for limit in limits if isinstance(limit, int) and limit > 0)


def needed(missing: list[str], model: Any, part: Any) -> list[str]:
    """Return the names of those missing weights of `model` that its submodule `part` depends on.

    A pooler does not count, because it comes after the last hidden state.
    """
    ids_in_part = {id(weight) for weight in part.state_dict(keep_vars=True).values()}
    model_weights = model.state_dict(keep_vars=True)
    needed_names = []
    for name in missing:
        if "pooler" in name.split("."):
            continue
        # Merging an adapter can rename a weight, and then we cannot rule it out.
        if name not in model_weights or id(model_weights[name]) in ids_in_part:
            needed_names.append(name)
    return needed_names


class Checkpoint:
    """A model on the Hub or in a folder, at a fixed revision.

    The configuration, the tokenizer and the weights are each read only when they are asked for.

    Attributes
    ----------
    source : Where the model is, with its revision resolved.
    base : Where its full weights are. This is `source` itself, unless that is only an adapter.
    has_adapter : Whether `source` holds a PEFT adapter.
    is_named : Whether `source` identifies the weights, so that their results may be cached.
    """

    is_named = True

    def __init__(self, source: Source) -> None:
        self.source = source.resolved()
        self.has_adapter = bool(self.source.file(weights.ADAPTER))
        self.base = adapters.base(self.source)
        self.base.refuse_kernels()

    @functools.cached_property
    def config(self) -> Any:
        """The model's transformers configuration."""
        with self.base.explained():
            return AutoConfig.from_pretrained(self.base.location, **self.base.options)

    @functools.cached_property
    def skeleton(self) -> Any:
        """The model's modules on the meta device, where weights have shapes but take no memory."""
        with self.base.explained(), torch.device("meta"):
            return AutoModel.from_config(self.config, trust_remote_code=False)

    def shape(self) -> tuple[int, int] | None:
        """Return the number of blocks and the width, or None if the configuration omits them."""
        try:
            text_config = self.config.get_text_config()
            return int(text_config.num_hidden_layers), int(text_config.hidden_size)
        except (LayerclaimsError, AttributeError, ValueError, TypeError):
            return None

    @functools.cached_property
    def _tokenizer_source(self) -> Source:
        """An adapter uses its base model's tokenizer, unless it was saved with its own."""
        if self.base is self.source or _has_tokenizer_files(self.source):
            return self.source
        return self.base

    @functools.cached_property
    def tokenizer(self) -> Any:
        """The model's tokenizer, as transformers loads it."""
        source = self._tokenizer_source
        config = self.config
        no_tokenizer = LayerclaimsError(
            f"{source.location} has no tokenizer files. Save its tokenizer there with "
            "`tokenizer.save_pretrained`."
        )
        try:
            with source.explained():
                tokenizer = AutoTokenizer.from_pretrained(
                    source.location, config=config, **source.options
                )
        except LayerclaimsError:
            if _has_tokenizer_files(source):
                raise
            raise no_tokenizer from None
        # For some architectures transformers does not raise, but makes up an empty vocabulary.
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
            raise no_tokenizer
        return tokenizer

    @functools.cached_property
    def saved_tokenizer(self) -> tokenizers.Tokenizer | None:
        """The tokenizer exactly as tokenizer.json describes it, if the model has that file.

        A tokenizer class of transformers may replace the file's rules with its own. We compare the
        two, and tell the user if they split a text differently.
        """
        path = self._tokenizer_source.file("tokenizer.json")
        if path is None:
            return None
        with self.source.explained():
            tokenizer = tokenizers.Tokenizer.from_file(str(path))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    def quantisation(self) -> str | None:
        """Name the method or dtype with which the stored weights were quantised, if they were.

        Load the weights first, because this looks only at files that have been downloaded.
        """
        if self.source.random_seed is not None:
            return None
        quantization_config = self.base.json("config.json").get("quantization_config")
        if quantization_config:
            return _quantisation_method(quantization_config)

        config_path = self.base.file("config.json")
        if config_path is None:
            return None
        for path in sorted(config_path.parent.glob("model*.safetensors")):
            for dtype in sorted(_stored_weight_dtypes(path)):
                if dtype.startswith(_QUANTISED_DTYPE_PREFIXES):
                    return dtype
        return None

    def placement(
        self, device: torch.device, scratch: Path, say: Callable[[str], None]
    ) -> dict[str, Any]:
        """Return the options of `from_pretrained` that fit this model onto a device.

        Weights that do not fit may be offloaded to the folder `scratch`, and `say` reports that.
        """
        bytes_per_weight = getattr(torch, self.source.dtype).itemsize
        needed_bytes = self.skeleton.num_parameters() * bytes_per_weight
        return devices.placement(self.source, needed_bytes, device, scratch, say)

    def pretrained(self, loader: Any, scratch: Path, **options: Any) -> tuple[Any, list[str]]:
        """Load the base model, without any adapter, through `loader.from_pretrained`.

        Return the model and the names of the weights that its checkpoint lacks. transformers fills
        those with random numbers and does not raise.
        """
        base = self.base
        with base.explained():
            if self.has_adapter and base is self.source:
                base = adapters.without_adapter(base, scratch)
            model, loading_info = loader.from_pretrained(
                base.location,
                use_safetensors=None if base.allow_pickle else True,
                output_loading_info=True,
                **base.options,
                **options,
            )
        return model, sorted(loading_info["missing_keys"])

    def adapted(
        self, loader: Any, scratch: Path, placement: dict[str, Any]
    ) -> tuple[Any, list[str]]:
        """Load the model in the source's dtype, merge any adapter, and apply the `placement`.

        Return the model and the names of the weights that its checkpoint lacks.
        """
        # An adapter cannot be merged into offloaded weights, so those are offloaded afterwards.
        offload_after_merging = self.has_adapter and "max_memory" in placement
        options = {"dtype": getattr(torch, self.source.dtype)}
        if not offload_after_merging:
            options.update(placement)
        model, missing = self.pretrained(loader, scratch, **options)

        if self.has_adapter:
            with self.source.explained():
                model = adapters.merged(model, self.source)
        if offload_after_merging:
            model = devices.dispatched(model, placement)
        return model, missing

    def incomplete(self, missing: list[str]) -> LayerclaimsError:
        """Build the error for a checkpoint that lacks the weights with these names."""
        return LayerclaimsError(
            f"{self.base.location} lacks {len(missing)} weights, such as {missing[0]}, which "
            "would be random. Use a complete checkpoint."
        )

    def untrained(self, dtype: torch.dtype) -> Any:
        """Build the model with random weights, drawn from the source's seed."""
        torch.manual_seed(self.source.random_seed)
        with self.source.explained():
            return AutoModel.from_config(self.config, dtype=dtype, trust_remote_code=False)

    def _candidate_classes(self) -> list[Any]:
        """List the classes with which to try loading the weights, in order.

        The general class comes first. The classes that saved the weights follow, because some
        weights, such as DPR's, fit no other.
        """
        classes = [adapters.model_class(self.source) if self.has_adapter else AutoModel]
        for name in self.config.architectures or ():
            if hasattr(transformers, name):
                classes.append(getattr(transformers, name))
        return classes

    def network(self, device: torch.device, scratch: Path, say: Callable[[str], None]) -> Network:
        """Load the part of the model that reads text, with no head, in the source's dtype."""
        source = self.source
        if source.random_seed is not None:
            model = self.untrained(getattr(torch, source.dtype))
            return Network.within(model.to(device), source.location)

        placement = self.placement(device, scratch, say)
        refusals = []
        for model_class in self._candidate_classes():
            model, missing = self.adapted(model_class, scratch, placement)
            network = Network.within(model, source.location)
            missing = needed(missing, model, network.model)
            if not missing:
                return network
            refusals.append(self.incomplete(missing))
            del model, network  # Free this copy before the next is loaded.
        raise refusals[0]


class InMemory(Checkpoint):
    """A model that the user has loaded, and may have changed since."""

    is_named = False

    def __init__(self, model: Any, tokenizer: Any) -> None:
        if not (hasattr(model, "base_model") and hasattr(tokenizer, "all_special_ids")):
            raise LayerclaimsError(
                "That is not a transformers model and its tokenizer. Give those two, in that "
                "order; or give another tool's states to `probe` as an array."
            )
        dtype = str(model.dtype).removeprefix("torch.")
        if dtype not in get_args(Dtype):
            raise LayerclaimsError(f"The model is in {dtype}. Convert it with model.float().")
        self.source = Source("the loaded model", dtype=dtype, device=str(devices.of_inputs(model)))
        self.base = self.source
        self.has_adapter = False

        # These take the place of the properties that would read files.
        self.skeleton = model
        self.config = model.config
        self.tokenizer = tokenizer
        self.saved_tokenizer = None

    def quantisation(self) -> str | None:
        """Name the method, dtype or tensor class with which the model is quantised, if it is."""
        quantization_config = getattr(self.config, "quantization_config", None)
        if quantization_config:
            return _quantisation_method(quantization_config)
        # A library that quantises a model after it is loaded leaves the configuration as it was.
        for module in self.skeleton.modules():
            storage = _quantised_storage(module)
            if storage:
                return storage
        return None

    def network(self, device: torch.device, scratch: Path, say: Callable[[str], None]) -> Network:
        """Find the part of the model that reads text. It stays on the devices where it is."""
        return Network.within(self.skeleton, self.source.location)


def _has_tokenizer_files(source: Source) -> bool:
    return any(source.file(name) for name in _TOKENIZER_FILES)


def _stored_weight_dtypes(path: Path) -> set[str]:
    """Read the dtypes of the weights in a safetensors file from its header."""
    dtypes = set()
    with safe_open(path, "pt") as file:
        for name in file.offset_keys():
            if name.endswith(".weight"):
                dtypes.add(file.get_slice(name).get_dtype())
    return dtypes


def _quantisation_method(quantization_config: Any) -> str:
    """Name the method in transformers' `quantization_config`, which is a dict or an object."""
    if not isinstance(quantization_config, Mapping):
        quantization_config = quantization_config.to_dict()
    method = quantization_config.get("quant_method", "an unnamed method")
    return str(getattr(method, "value", method))  # It may be a member of an enumeration.


def _quantised_storage(module: torch.nn.Module) -> str | None:
    """Name the dtype or tensor class of a module's own weight, if that shows it to be quantised."""
    weight: Any = getattr(module, "qweight", None)  # GPTQ and AWQ use this name.
    if weight is None:
        weight = getattr(module, "weight", None)
    if hasattr(module, "_packed_params") and callable(weight):
        weight = weight()  # torch's own quantised layers unpack their weight on request.
    if not isinstance(weight, torch.Tensor):
        return None

    is_integer = not (weight.is_floating_point() or weight.is_complex())
    if is_integer or weight.dtype.itemsize == 1:
        return str(weight.dtype).removeprefix("torch.")
    # torchao and quanto wrap integers in a subclass that reports a floating-point dtype. The
    # subclasses in torch.distributed only share ordinary weights among devices.
    weight_class = type(weight)
    is_ordinary = weight_class in (torch.Tensor, torch.nn.Parameter)
    if is_ordinary or weight_class.__module__.startswith("torch.distributed"):
        return None
    return weight_class.__name__
