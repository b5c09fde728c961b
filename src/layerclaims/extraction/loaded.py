"""What a user's own measurement may ask for: the model with its head, and each text's tokens."""

import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from layerclaims.errors import LayerclaimsError
from layerclaims.evidence.states import SERVED, Read, Stimulus
from layerclaims.extraction import adapters
from layerclaims.extraction.job import Job
from layerclaims.extraction.loading import needed


class Reloader:
    def __init__(self, job: Job) -> None:
        self.job, self.checkpoint = job, job.checkpoint

    def _class(self) -> Any:
        """The class that saved the weights, which is the one with their head."""
        if self.checkpoint.has_adapter:
            return adapters.model_class(self.job.source)
        named = (getattr(transformers, n, None) for n in self.checkpoint.config.architectures or ())
        return next(filter(None, named), transformers.AutoModel)

    def _untrained(self, dtype: torch.dtype) -> Any:
        """The very weights whose states were read, under a head that is as random."""
        body, loader = self.checkpoint.untrained(dtype), self._class()
        if loader is transformers.AutoModel:
            return body
        model = loader(self.checkpoint.config).to(dtype)
        model.base_model.load_state_dict(body.base_model.state_dict(), strict=False)
        return model

    @functools.cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory()

    def whole_model(self) -> Any:
        """A new copy, so that one measurement's hooks and edits cannot reach the next."""
        job, checkpoint, dtype = self.job, self.checkpoint, getattr(torch, self.job.source.dtype)
        if job.source.random_seed is not None:
            return self._untrained(dtype).to(job.device).eval().requires_grad_(False)
        placement = checkpoint.placement(
            job.device, scratch := Path(self._scratch.name), job.reporter.say
        )
        model, missing = checkpoint.adapted(self._class(), scratch, placement)
        if missing := needed(missing, model, model):
            raise checkpoint.incomplete(missing)
        return model.eval().requires_grad_(False)

    def tokenizer(self) -> Any:
        return self.checkpoint.tokenizer

    def read(self, stimuli: Sequence[Stimulus]) -> list[Read]:
        if self.job.pooling == SERVED:
            raise LayerclaimsError(
                "A measurement asks for `tokens`, which a served model chooses for itself. "
                "Name another pooling, or use the `tokenizer`."
            )
        pool = self.job.poolings.index(self.job.pooling)
        encoded = self.job.tokens.encode(self.job.by_token(stimuli)[0])
        return [Read(list(each.ids), list(each.pools[pool])) for each in encoded]
