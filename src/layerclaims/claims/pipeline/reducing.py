"""Reduce a model's full hidden states to the few arrays that a study's claims need."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from layerclaims._words import printable
from layerclaims.claims.evidence.fixtures import Arrays, Fixture
from layerclaims.claims.pipeline.writer import FixtureWriter
from layerclaims.datasets.states import SERVED, TARGET, States

if TYPE_CHECKING:
    from layerclaims.models.extraction import ExtractionJob

# Each pooling in words, as a fixture's provenance records it.
POOLING_RULES = {
    TARGET: "the last token that overlaps the value",
    SERVED: "sentence-transformers' embedding as the last layer, and its pooling of the others",
    "mean": "the mean over tokens, without the special ones",
    "mean-special": "the mean over all tokens",
    "cls": "the first token",
    "last": "the last token",
}


def reduce_to_fixture(
    writer: FixtureWriter,
    states: States,
    facts: Mapping[str, Any],
    console: Console,
    *,
    job: "ExtractionJob | None" = None,
    runs: Path | None = None,
) -> Fixture:
    """Compute the fixture of some states, ready for `writer` to save.

    Parameters
    ----------
    facts : The fields of the provenance that say how the states were made.
    job : The model that gave the states, for any experiment or measurement that needs it.
    runs : A folder in which to save the model's rankings as TREC runs.
    """
    model, kind, recipe = writer.model, writer.model.study.kind, writer.recipe
    writer.check_expected_size(states.blocks, states.width)
    states = dataclasses.replace(states, similarity=recipe.similarity or states.similarity)
    # The provenance may be refused, so it comes before the slow work.
    provenance = writer.provenance(
        {**facts, "similarity": states.similarity, "blocks": states.blocks, "width": states.width}
    )

    if runs:
        folder = runs / model.extracted.path.stem
        kind.write_runs(states, writer.pooling, folder)
        console.print(printable(f"{model.id}: wrote its rankings into {folder}, as TREC runs"))

    arrays = kind.reduce(model.id, states, writer.pooling, recipe.prompt)
    measured = kind.measure(model.id, states, writer.pooling, recipe.prompt, arrays, job)
    if measured:
        arrays |= measured
        check_measured_size(writer, arrays)
    return Fixture(provenance, arrays)


def check_measured_size(writer: FixtureWriter, arrays: Arrays) -> None:
    """Refuse results of the user's own code that are too large. No estimate could foresee them."""
    size = sum(array.nbytes for array in arrays.values())
    writer.check_size(size, "Let the measurements return less, or capture less")
