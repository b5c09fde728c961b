"""How some states were read, so that a study can read other rows in the same way."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from layerclaims.claims.registration.schema import Analysis, Extraction
from layerclaims.datasets.texts import Layout
from layerclaims.stats.arrays import Array

if TYPE_CHECKING:
    from layerclaims.models.job import Job


@dataclass(frozen=True)
class Reading:
    """How a model was run, as a registration would say it. Equal ones read texts alike.

    Attributes
    ----------
    model : A Hub id or a folder, or None for a model that was passed in.
    stimuli : The keys of the registration's `stimuli` that differ from their defaults.
    blocks : The model's depth, so that a rehearsal has it before any fixture does.
    texts : Those of all the states that were read.
    firsts : The index of each row's first state, since a row may have one for every token.
    weights : The fingerprint of the model's weights.
    """

    model: str | None
    revision: str | None
    extraction: Extraction
    stimuli: dict[str, Any]
    device: str = field(compare=False)
    blocks: int | None = None
    max_unknown: float = Analysis().max_unknown
    layout: Layout = field(default_factory=Layout, compare=False)
    spill: bool = field(default=False, compare=False)
    texts: Sequence[str] = field(default=(), compare=False, repr=False)
    firsts: Array | None = field(default=None, compare=False, repr=False)
    weights: str | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(
        cls, job: "Job", extraction: Extraction, stimuli: dict[str, Any], blocks: int | None
    ) -> Self:
        name = job.source.folder.resolve() if job.source.folder else job.source.location
        model = str(name) if job.checkpoint.is_named else None
        if model and job.source.dtype != "float32":  # `load` may have chosen it, and not this call.
            extraction = extraction.model_copy(update={"dtype": job.source.dtype})
        weights = job.known_weights()
        revision = job.source.revision
        return cls(model, revision, extraction, stimuli, str(job.device), blocks, weights=weights)
