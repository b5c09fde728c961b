"""What an experiment or a measurement may ask for: the model with its head, and the tokens."""

import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.datasets.states import SERVED, Read, Stimulus
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions.directions import Direction
from layerclaims.methods.interventions.experiments import Experiment
from layerclaims.methods.interventions.prompts import Prompts
from layerclaims.methods.interventions.specs import Procedure
from layerclaims.models import adapters
from layerclaims.models.job import Job
from layerclaims.models.loading import needed
from layerclaims.models.settings import in_evaluation_mode


class Reloader:
    def __init__(self, job: Job, max_unknown: float = 0.02) -> None:
        self.job, self.checkpoint = job, job.checkpoint
        self._max_unknown = max_unknown
        self._held: tuple[Any, Any] | None = None  # a class, and the experiments' model in it

    def _class(self) -> Any:
        """The class that saved the weights, which is the one with their head."""
        if self.checkpoint.has_adapter:
            return adapters.model_class(self.job.source)
        named = (getattr(transformers, n, None) for n in self.checkpoint.config.architectures or ())
        return next(filter(None, named), transformers.AutoModel)

    def _untrained(self, loader: Any, dtype: torch.dtype) -> Any:
        """The very weights whose states were read, under a head that is as random."""
        body = self.checkpoint.untrained(dtype)
        if loader is transformers.AutoModel:
            return body
        model = getattr(loader, "from_config", loader)(self.checkpoint.config).to(dtype)
        model.base_model.load_state_dict(body.base_model.state_dict(), strict=False)
        return model

    @functools.cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory()

    def whole_model(self, loader: Any = None) -> Any:
        """A new copy, so that one measurement's hooks and edits cannot reach the next."""
        job, checkpoint, dtype = self.job, self.checkpoint, getattr(torch, self.job.source.dtype)
        loader = loader or self._class()
        if job.source.random_seed is not None:
            return self._untrained(loader, dtype).to(job.device).eval().requires_grad_(False)
        placement = checkpoint.placement(
            job.device, scratch := Path(self._scratch.name), job.reporter.say
        )
        model, missing = checkpoint.adapted(loader, scratch, placement)
        if missing := needed(missing, model, model):
            raise checkpoint.incomplete(missing)
        return model.eval().requires_grad_(False)

    def _shared(self, loader: Any) -> Any:
        """One copy for all the experiments, which leave it as it was."""
        if not self.checkpoint.is_named:
            return in_evaluation_mode(self.checkpoint.skeleton)
        if not self._held or loader not in (None, self._held[0]):
            self._held = None
            self._held = loader, self.whole_model(loader)
        return self._held[1]

    def prepared(
        self, how: Procedure, prompts: Prompts, direction: Direction | None, seed: int
    ) -> Experiment:
        return Experiment(self.job, self._shared, how, prompts, direction, seed)

    def experiment(
        self, how: Procedure, prompts: Prompts, direction: Direction | None, seed: int
    ) -> Arrays | None:
        return self.prepared(how, prompts, direction, seed).run(self._max_unknown)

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
