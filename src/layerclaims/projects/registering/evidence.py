"""Make the fixtures of a post hoc study, whose evidence the notebook has already seen."""

import hashlib
from collections.abc import Sequence

import numpy as np
from rich.console import Console

from layerclaims.claims.pipeline.extracting import Hardware, extract_model
from layerclaims.claims.pipeline.importing import IMPORTED_FACTS
from layerclaims.claims.pipeline.origins import IMPORTED
from layerclaims.claims.pipeline.reducing import reduce_to_fixture
from layerclaims.claims.pipeline.writer import FixtureWriter
from layerclaims.claims.study import Model, Study
from layerclaims.datasets.states import States
from layerclaims.methods.reading.states import HiddenStates
from layerclaims.methods.texts.drafts import Draft
from layerclaims.models.ledger import Stamp
from layerclaims.stats.arrays import Array


def make_fixtures(study: Study, draft: Draft, console: Console, *, replace: bool) -> None:
    """Give each of the study's models a fixture.

    If `extract` can repeat how the notebook read its texts, each model is extracted, mostly from
    the cache. Otherwise the notebook's own states are imported.
    """
    for model in study.selected:
        if draft.reading:
            hardware = Hardware(draft.reading.device)
            extract_model(model, model.id, {}, hardware, console, replace=replace)
        else:
            _import_notebook_states(model, draft, console, replace=replace)


def _import_notebook_states(model: Model, draft: Draft, console: Console, *, replace: bool) -> None:
    """Write a model's fixture from the notebook's states, with their digest as its revision."""
    # A study's stimuli list its sets in the order of their names.
    states_of_sets = [draft.sets[name].states for name in sorted(draft.sets)]
    first_set = states_of_sets[0]
    states_digest = hashlib.sha256()
    for set_states in states_of_sets:
        for layer in first_set.layers:
            states_digest.update(np.ascontiguousarray(set_states.layer(layer)).data)

    writer = FixtureWriter(model, IMPORTED, {}, replace=replace)
    provenance_fields = {
        **IMPORTED_FACTS,
        "rule": "as a notebook had them",
        "revision": states_digest.hexdigest()[:40],
        "dtype": first_set.layer(first_set.layers[0]).dtype.name,
        "first": dict.fromkeys(model.study.kind.samples(), Stamp.now()),
    }
    states = _concatenate_sets(states_of_sets, writer.pooling)
    writer.write(reduce_to_fixture(writer, states, provenance_fields, console), console)


def _concatenate_sets(states_of_sets: Sequence[HiddenStates], pooling: str) -> States:
    """Present the states of several sets as if one set's rows followed another's, with no copy."""
    first_set = states_of_sets[0]
    layers = list(first_set.layers)
    set_starts = np.cumsum([0, *(len(set_states) for set_states in states_of_sets)])

    def read(rows: Array, _pooling: str, layer_slice: slice) -> Array:
        """Return shape (rows, 1, width). A study asks for one layer of one set at a time."""
        set_number = int(np.searchsorted(set_starts, rows[0], "right")) - 1
        vectors = states_of_sets[set_number].layer(layers[layer_slice][0])
        return np.asarray(vectors[rows - set_starts[set_number], None])

    return States(read, (pooling,), first_set.depth - 1, first_set.width, kept_layers=layers)
