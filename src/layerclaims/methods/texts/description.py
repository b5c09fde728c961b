"""Describe a study of texts in words, for its report and for a registry."""

from collections.abc import Iterator

from layerclaims._words import listing
from layerclaims.claims.study import StimuliDescription
from layerclaims.methods.texts.corpora import CORPORA
from layerclaims.methods.texts.inputs import TextInputs
from layerclaims.methods.texts.methods_text import methods_text
from layerclaims.methods.texts.schema import TextStimuli


def describe(inputs: TextInputs) -> StimuliDescription:
    """Say how a study's texts are read, what it holds, and where its data come from."""
    stimuli = inputs.registration.stimuli
    sentences = []
    if stimuli.sets:
        sentences.append("Each row of a set is read as one vector at each layer.")
    if stimuli.chat:
        sentences.append("A model's chat template frames it, where the study says so.")
    sentences.append("The study has:")
    pools_tokens = any(not text_set.every_token for text_set in stimuli.sets.values())
    return StimuliDescription(
        text=" ".join(sentences),
        items=list(_contents(inputs)),
        data=_data_sources(stimuli),
        methods=methods_text(inputs),
        pools_tokens=pools_tokens,
    )


def _contents(inputs: TextInputs) -> Iterator[str]:
    """Yield a line for each set, probe, experiment and measurement."""
    for name, spec in inputs.sets.items():
        if spec.corpus:
            yield f"{name}: {spec.source_of_rows}"
    for name in inputs.file_sets:
        yield _describe_file_set(inputs, name)
    for name, probe in inputs.registration.stimuli.probes.items():
        yield f"The probe {name}: {probe.describe()}"
    for experimenter in inputs.experimenters().values():
        yield experimenter.describe()
    for measurer in inputs.measurers():
        yield (
            f"The measurement {measurer.name}: {measurer.spec.function} on {measurer.spec.set}, "
            f"with the digest {inputs.measurement_digest(measurer.name)}"
        )


def _describe_file_set(inputs: TextInputs, name: str) -> str:
    """Write the line for a set that comes from a file of the user's."""
    spec, rows = inputs.sets[name], inputs.rows(name)
    clauses = [f"{name}: the {len(rows):,} rows of {spec.file}"]
    if inputs.has_targets(name):
        clauses.append("read at their targets")
    if spec.every_token:
        clauses.append("read at every token")
    if spec.group:
        clauses.append(f"in groups by the column {spec.group}")
    clauses.append(f"with the digest {inputs.data_digests()[name]}")
    return ", ".join(clauses)


def _data_sources(stimuli: TextStimuli) -> str:
    """List the study's distinct files and corpora, as part of a sentence."""
    sources = []
    for table in stimuli.data_tables:
        if table.corpus:
            sources.append(CORPORA[table.corpus].describe(table.sample))
        else:
            sources.append(str(table.file))
    return listing(dict.fromkeys(sources))
