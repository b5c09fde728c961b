"""Load a checkpoint's weights when they are first needed, with or without the head."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from layerclaims.errors import LayerclaimsError
from layerclaims.models import adapters, devices
from layerclaims.models.hooked_model import HookedModel
from layerclaims.models.loading import Checkpoint, needed
from layerclaims.models.network import Network
from layerclaims.models.settings import in_evaluation_mode

Say = Callable[[str], None]


class IncompleteCheckpoint(LayerclaimsError):
    """A checkpoint lacks some of the weights of the class that it was loaded into."""


def is_causal(config: Any) -> bool:
    """Tell whether a configuration is of a causal model, and not of a masked one."""
    if config.is_encoder_decoder:
        return False
    is_masked = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    return not is_masked or bool(getattr(config, "is_decoder", False))


def language_model_class(config: Any) -> Any:
    """Return the class that loads a model with its language-model head, or None if none does."""
    if config.is_encoder_decoder:
        return None
    if not is_causal(config):
        return transformers.AutoModelForMaskedLM
    if config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return transformers.AutoModelForCausalLM
    return None


class ModelLoader:
    """The weights of one checkpoint on one device.

    They are loaded only on demand, so a job that finds all its results in the cache loads none.
    """

    def __init__(self, checkpoint: Checkpoint, local_rank: int = 0) -> None:
        self.checkpoint = checkpoint
        self.name = checkpoint.source.location
        self.device = devices.choose(checkpoint.source.device, local_rank)
        self._held: HookedModel | None = None

    @property
    def is_in_memory(self) -> bool:
        """Whether the weights are already loaded, by this loader or by the user."""
        return self._held is not None or not self.checkpoint.is_named

    @functools.cached_property
    def _offload_folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory()

    def _saved_class(self) -> Any:
        """Return the class that saved the weights, which is the one with their head."""
        if self.checkpoint.has_adapter:
            return adapters.model_class(self.checkpoint.source)
        for name in self.checkpoint.config.architectures or ():
            if hasattr(transformers, name):
                return getattr(transformers, name)
        return transformers.AutoModel

    def _untrained(self, model_class: Any) -> Any:
        """Build the very weights whose states are read, under a head that is as random."""
        dtype = getattr(torch, self.checkpoint.source.dtype)
        body = self.checkpoint.untrained(dtype)
        if model_class is transformers.AutoModel:
            return body
        build = getattr(model_class, "from_config", model_class)
        model = build(self.checkpoint.config).to(dtype)
        model.base_model.load_state_dict(body.base_model.state_dict(), strict=False)
        return model

    def new_copy(self, say: Say, model_class: Any = None) -> Any:
        """Load a copy that nothing else uses, by default in the class that saved the weights."""
        checkpoint = self.checkpoint
        model_class = model_class or self._saved_class()
        if checkpoint.source.random_seed is not None:
            model = self._untrained(model_class).to(self.device)
        else:
            folder = Path(self._offload_folder.name)
            placement = checkpoint.placement(self.device, folder, say)
            model, missing_weights = checkpoint.adapted(model_class, folder, placement)
            missing_weights = needed(missing_weights, model, model)
            if missing_weights:
                raise IncompleteCheckpoint(str(checkpoint.incomplete(missing_weights)))
        return model.eval().requires_grad_(False)

    def require_language_model(self) -> Any:
        """Return the class with the model's head, or refuse a model that can have none."""
        config = self.checkpoint.config
        model_class = language_model_class(config)
        if model_class is None:
            raise LayerclaimsError(
                f"{self.name} ({config.model_type}) is neither a causal nor a masked language "
                "model, so it has no logits to score. Use a model that is."
            )
        return model_class

    def with_head(self, say: Say) -> HookedModel:
        """Return the model with its language-model head, and keep it for later calls."""
        if self._held is not None and self._held.model is not None:
            return self._held
        if self.checkpoint.is_named:
            model = self.new_copy(say, self.require_language_model())
        else:
            model = in_evaluation_mode(self.checkpoint.skeleton)
        self._held = HookedModel(Network.within(model, self.name), self.name, model)
        return self._held

    def body(self, say: Say, offload_folder: Path | None = None) -> HookedModel:
        """Return the part of the model that reads text.

        It is kept for later calls, unless it has to be loaded with the caller's `offload_folder`.
        """
        if self._held is not None:
            return self._held
        folder = offload_folder or Path(self._offload_folder.name)
        body = HookedModel(self.checkpoint.network(self.device, folder, say), self.name)
        if offload_folder is None:
            self._held = body
        return body

    def load_all(self, say: Say) -> HookedModel:
        """Load the model with its language-model head if the checkpoint has one, else its body."""
        if language_model_class(self.checkpoint.config) is None:
            return self.body(say)
        try:
            return self.with_head(say)
        except IncompleteCheckpoint:  # An embedding model is saved without its head.
            return self.body(say)
