"""Draft the study that would fit a notebook's probe again: its spec, and the columns it names."""

from collections.abc import Sequence
from dataclasses import dataclass

from layerclaims._words import listing
from layerclaims.datasets import cells, columns
from layerclaims.datasets.frames import TableLike
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.probing.design import ProbeDesign, WordPolicy
from layerclaims.methods.probing.planning import design_notebook_probe
from layerclaims.methods.probing.spec import ProbeSpec
from layerclaims.methods.probing.transfer import design_transfer
from layerclaims.methods.reading.inputs import NotebookInputs
from layerclaims.methods.reading.states import as_numpy
from layerclaims.methods.texts.drafts import (
    MAIN_SET,
    Columns,
    Draft,
    DraftSet,
    on_new_rows,
)
from layerclaims.stats.arrays import floats

# What a notebook's spec calls the data that it was given as arrays.
TRANSFER_SET = "transfer"
FOLD_COLUMN = "fold"
SPLIT_COLUMN = "held_out"
# The file's other columns, spelled as `columns.name_key` compares them.
_RESERVED_COLUMNS = {"", "text", "start", "end", "target", "group", "fold", "heldout"}
_METRIC_WORDS = {"auc": "AUC", "f1": "F1", "r2": "R²"}


@dataclass(frozen=True)
class ProbedRows:
    """Some rows of a notebook, and the design under which a probe was fitted or scored on them."""

    inputs: NotebookInputs
    design: ProbeDesign


def draft(
    name: str, metric: str, scored: ProbedRows, training: ProbedRows | None, rows: TableLike | None
) -> Draft:
    """Draft a study of one metric. New `rows` take the place of the `scored` ones.

    `training` is None unless the result is a transfer, whose probe was fitted on other rows.
    """
    if rows is not None:
        scored = _on_new_rows(scored, training, rows)
    design = scored.design
    spec = _spec_for_files(design.spec, (training or scored).design)
    classes = design.labels.classes  # For a transfer, these include all the training classes.

    metric_words = _METRIC_WORDS.get(metric, metric)
    label_words = listing(design.labels.names)
    quantity = f"the held-out {metric_words} of a {spec.method} probe of {label_words}"
    if training is None:
        sets = {MAIN_SET: _draft_set(scored, spec, classes)}
        statistic = f'texts.probe(model, "{name}", "{metric}")'
        best_layer_statistic = f'texts.best_layer(model, "{name}", "{metric}")'
    else:
        sets = {
            MAIN_SET: _draft_set(training, spec, classes),
            TRANSFER_SET: _draft_set(scored, spec, classes),
        }
        quantity += ", transferred to other rows"
        statistic = f'texts.probe(model, "{name}", "{metric}", on="{TRANSFER_SET}")'
        best_layer_statistic = (
            f'texts.probe(model, "{name}", on="{TRANSFER_SET}").best_layer("{metric}")'
        )
    return Draft(
        sets=sets,
        probes={name: spec.model_dump(mode="json", exclude_unset=True, exclude_none=True)},
        seed=design.analysis.seed,
        quantity=quantity,
        statistic=statistic,
        best_layer_statistic=best_layer_statistic,
        units=design.units,
        draws=spec.permutations,
    )


def _on_new_rows(scored: ProbedRows, training: ProbedRows | None, rows: TableLike) -> ProbedRows:
    """Design the same probe, or the same transfer, for rows that no model has read."""
    source, spec = scored.inputs.states.source, scored.design.spec
    if source and source.layout.every_token:
        raise LayerclaimsError("A probe of every token cannot be read again. Drop `rows`.")
    if training is None:
        inputs = on_new_rows(scored.inputs, rows)
        design = design_notebook_probe(inputs, spec, scored.design.analysis)
    else:
        inputs = on_new_rows(scored.inputs, rows, training.inputs.states)
        design = design_transfer(
            training.design, inputs.columns["labels"], inputs.states.units, spec
        )
    return ProbedRows(inputs, design)


def _spec_for_files(spec: ProbeSpec, training_design: ProbeDesign) -> ProbeSpec:
    """Add to a spec what the notebook knew from its data, and a data file would not say."""
    changes: dict[str, object] = {}
    labels = training_design.labels
    if not labels.classes:
        changes["classes"] = False
    elif isinstance(labels.classes[0], str) or not labels.has_r2:
        changes["classes"] = True

    keeps_words_apart = training_design.word_policy is WordPolicy.KEPT_APART
    if spec.same_words is None and keeps_words_apart and training_design.units.groups:
        changes["same_words"] = False  # The file may list minimal pairs as if they were groups.

    usable_names = {columns.name_key(name) for name in labels.names} - _RESERVED_COLUMNS
    if len(usable_names) < len(labels.names):
        names = tuple(f"label {number + 1}" for number in range(len(labels.names)))
        changes["label"] = names[0] if len(names) == 1 else names
    return spec.model_copy(update=changes)


def _draft_set(rows: ProbedRows, spec: ProbeSpec, classes: Sequence[object]) -> DraftSet:
    """Lay out some rows with the columns that the spec names, in the order they were given."""
    design, states = rows.design, rows.inputs.states
    given_order = design.given_order
    label_names = [str(name) for name in spec.labels]

    probe_columns: Columns = {}
    if classes:
        spellings = _spelled_for_a_file(classes)
        class_numbers = design.labels.values[given_order]
        probe_columns[label_names[0]] = [spellings[number] for number in class_numbers]
    else:
        quantities = floats(as_numpy(rows.inputs.columns["labels"])).reshape(len(states), -1)
        probe_columns.update(zip(label_names, quantities.T.tolist(), strict=True))
    if "folds" in rows.inputs.columns:
        probe_columns[FOLD_COLUMN] = design.folds[given_order].tolist()
    if "split" in rows.inputs.columns:
        probe_columns[SPLIT_COLUMN] = design.folds[given_order].astype(bool).tolist()

    draft_set = DraftSet.of(states, probe_columns)
    if classes and isinstance(classes[0], str):
        # Otherwise the file's reader would merge "Xx" with "xx", and take "NA" for a missing label.
        draft_set.keys.update(case="keep", missing=[])
    return draft_set


def _spelled_for_a_file(classes: Sequence[object]) -> Sequence[object]:
    """Rename the classes, in the same sorted order, if a file's reader would change any of them."""
    if not isinstance(classes[0], str) or _survive_a_file(classes):
        return classes
    return [f"class {number:03}: {name!a}" for number, name in enumerate(classes)]


def _survive_a_file(names: Sequence[object]) -> bool:
    """Whether these names are read back as they are, and not as numbers or without their spaces."""
    column = [("", name) for name in names]
    try:
        read_as_values = cells.typed_column(column, None)
        read_as_classes = cells.class_names(column, "", "keep", ())
    except LayerclaimsError:
        return False
    return read_as_values == read_as_classes == list(names)
