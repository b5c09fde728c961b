"""How some states were read, so that a study can read other rows in the same way."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from layerclaims.claims.registration.schema import Analysis, Extraction
from layerclaims.datasets.texts import TextLayout
from layerclaims.stats.arrays import Array

if TYPE_CHECKING:
    from layerclaims.models.job import Job


@dataclass(frozen=True)
class ReadSettings:
    """How a model was run in a notebook, in the terms that a registration uses.

    Two of these are equal if they would read any text alike. The fields that describe one call's
    table or its hardware are therefore left out of comparisons.

    Attributes
    ----------
    model : A Hub id or a folder, or None for a model that was passed in already loaded.
    revision : The version of the model's files, such as a commit on the Hub, if that is known.
    extraction : The registration's `extraction` table.
    stimuli : The keys of the registration's `stimuli` that differ from their defaults.
    device : The device that the model ran on, such as "cpu".
    blocks : The model's number of blocks, so that a rehearsal knows it before any fixture exists.
    max_unknown : The share of unknown tokens that the call allowed.
    layout : Which columns of the table held the texts, the targets and the groups.
    spill : Whether a target may be read at tokens that hold other characters too.
    texts : The text of each state that was read, before any rows were picked from them.
    first_states : The position of each table row's first state, of shape (table rows,). A row has
        several states if every token was read.
    weights : The fingerprint of the model's weights.
    """

    model: str | None
    revision: str | None
    extraction: Extraction
    stimuli: dict[str, Any]
    device: str = field(compare=False)
    blocks: int | None = None
    max_unknown: float = Analysis().max_unknown
    layout: TextLayout = field(default_factory=TextLayout, compare=False)
    spill: bool = field(default=False, compare=False)
    texts: Sequence[str] = field(default=(), compare=False, repr=False)
    first_states: Array | None = field(default=None, compare=False, repr=False)
    weights: str | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(
        cls, job: "Job", extraction: Extraction, stimuli: dict[str, Any], blocks: int | None
    ) -> Self:
        """Record how a job ran its model. The fields that describe a table keep their defaults."""
        source = job.source
        model = None
        if job.checkpoint.is_named:
            model = str(source.folder.resolve() if source.folder else source.location)
        if model and source.dtype != "float32":  # `load` may have chosen it, and not this call.
            extraction = extraction.model_copy(update={"dtype": source.dtype})
        return cls(
            model=model,
            revision=source.revision,
            extraction=extraction,
            stimuli=stimuli,
            device=str(job.device),
            blocks=blocks,
            weights=job.known_weights(),
        )
