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
    """Extract each model, mostly from the cache. If none has a name, use the notebook's states."""
    for model in study.selected:
        if draft.reading:
            hardware = Hardware(draft.reading.device)
            extract_model(model, model.id, {}, hardware, console, replace=replace)
        else:
            _import_notebook_states(model, draft, console, replace=replace)


def _import_notebook_states(model: Model, draft: Draft, console: Console, *, replace: bool) -> None:
    # A study's stimuli list its sets in the order of their names.
    states_of_sets = [draft.sets[name].states for name in sorted(draft.sets)]
    first_set = states_of_sets[0]
    content = hashlib.sha256()
    for set_states in states_of_sets:
        for layer in first_set.layers:
            content.update(np.ascontiguousarray(set_states.layer(layer)).data)

    writer = FixtureWriter(model, IMPORTED, {}, replace=replace)
    facts = {
        **IMPORTED_FACTS,
        "rule": "as a notebook had them",
        "revision": content.hexdigest()[:40],
        "dtype": first_set.layer(first_set.layers[0]).dtype.name,
        "first": dict.fromkeys(model.study.kind.samples(), Stamp.now()),
    }
    states = _joined(states_of_sets, writer.pooling)
    writer.write(reduce_to_fixture(writer, states, facts, console), console)


def _joined(states_of_sets: Sequence[HiddenStates], pooling: str) -> States:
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
