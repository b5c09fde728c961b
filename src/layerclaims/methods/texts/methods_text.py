"""Describe a study of texts for the methods section of a paper: its data, probes and experiments.

The text numbers the sets, probes and experiments, since their names mean nothing to its reader.
Like all that a claims run needs, it never reads the rows of a corpus.
"""

from collections.abc import Iterable, Mapping

from layerclaims._words import as_phrase, capitalised, counted, listing
from layerclaims.methods.interventions.directions import Direction
from layerclaims.methods.interventions.experimenter import Experimenter
from layerclaims.methods.interventions.wording import Wording
from layerclaims.methods.probing.design import WordPolicy
from layerclaims.methods.probing.fitting import INNER_FOLDS
from layerclaims.methods.probing.spec import ProbeSpec
from layerclaims.methods.texts.corpora import CORPORA
from layerclaims.methods.texts.inputs import TextInputs
from layerclaims.models import layers as layer_rules

# What a column holds, if the registration's `report.terms` does not say.
_USUAL_MEANINGS = {"clean": "the clean version", "corrupted": "the corrupted version"}
_MEANINGS_IN_CORPORA = {
    "ewt": {
        "form": "the word as it is written",
        "lemma": "the word's lemma",
        "upos": "the word's universal part-of-speech tag",
        "xpos": "the word's language-specific part-of-speech tag",
        "deprel": "the word's dependency relation",
        "doc_id": "documents",
        "split": "the treebank's development and test splits",
    },
    "world": {
        "longitude": "the place's longitude",
        "latitude": "the place's latitude",
        "country": "countries",
        "is_test": "the table's own split",
    },
    "greater-than": {
        "later": "the two-digit endings of the later years",
        "others": "all other two-digit endings",
    },
}
_SITES_READ = {
    "residual": "the residual stream",
    "query": "the heads' queries",
    "key": "the heads' keys",
    "value": "the heads' values",
    "heads": "the heads' outputs",
    "attention": "the attention output",
    "neurons": "the MLP's neurons",
    "mlp": "the MLP output",
    "block": "the block's output",
}
_PROBE_METHODS = {
    "ridge": "a ridge regression on the standardised states",
    "logistic": "a logistic regression on the standardised states",
    "mass-mean": "a mass-mean (nearest-centroid) classifier on the states",
}


def methods_text(inputs: TextInputs) -> str:
    """Write the paragraphs on a study's data and procedures, with a blank line between them."""
    paragraphs = [_reading_sentences(inputs), _probe_sentences(inputs)]
    paragraphs += _ExperimentParagraphs(inputs).write()
    paragraphs.append(_closing_sentences(inputs))
    return "\n\n".join(" ".join(sentences) for sentences in paragraphs if sentences)


def _titles(noun: str, names: Iterable[str]) -> dict[str, str]:
    """Map names to "probe 1", "probe 2" and so on. A single name becomes "the probe"."""
    names = list(names)
    if len(names) == 1:
        return {names[0]: f"the {noun}"}
    return {name: f"{noun} {number}" for number, name in enumerate(names, start=1)}


def _meanings(inputs: TextInputs, corpus: str | None) -> dict[str, str]:
    """Say what each column holds, as far as the registration or the corpus tells."""
    meanings = _USUAL_MEANINGS | _MEANINGS_IN_CORPORA.get(corpus or "", {})
    for term, meaning in inputs.registration.report.terms.items():
        meanings[term] = as_phrase(meaning)
    return meanings


def _gloss(meanings: Mapping[str, str], column: str | int | None) -> str:
    return f" ({meanings[str(column)]})" if column in meanings else ""


def _reading_sentences(inputs: TextInputs) -> list[str]:
    """Describe the sets, and where their states are read."""
    registration, stimuli = inputs.registration, inputs.registration.stimuli
    if not stimuli.sets:
        return []
    titles = _titles("data set", stimuli.sets)
    sentences = []
    for name, title in titles.items():
        sentences.append(f"{capitalised(title)} is {_describe_set(inputs, name)}.")

    layers = "every layer"
    if stimuli.layers != "all":
        window = stimuli.layers
        if isinstance(window, str):
            window = registration.layers.get(window, window)
        layers = layer_rules.in_words(window)
    if layers.startswith("from"):
        layers = f"each layer {layers}"
    reading = f"We read {_SITES_READ[stimuli.site]} at {layers}"
    if stimuli.site == "residual":
        reading += ", where layer 0 is the embeddings"
    sentences.append(f"{reading}.")

    for measurement in stimuli.measurements.values():
        sentences.append(
            f"The study's own function {measurement.function} analysed the states of "
            f"{titles[measurement.set]}."
        )
    return sentences


def _describe_set(inputs: TextInputs, name: str) -> str:
    spec = inputs.sets[name]
    meanings = _meanings(inputs, spec.corpus)
    if spec.corpus:
        corpus = CORPORA[spec.corpus]
        words = corpus.describe(spec.sample)
        if spec.group:
            words += f", in groups{_gloss(meanings, spec.group)}"
        has_targets = corpus.is_treebank or bool(spec.target or spec.span)
    else:
        rows = inputs.rows(name)
        words = f"{len(rows):,} texts from the file {spec.file}"
        if isinstance(spec.text, tuple):
            words = f"{len(rows) // 2:,} minimal pairs of texts from the file {spec.file}"
        if rows.units.count < len(rows):
            words += f", in {counted(rows.units.count, 'group')}{_gloss(meanings, spec.group)}"
        has_targets = inputs.has_targets(name)
    if spec.every_token:
        return f"{words}, with a vector for every token"
    if has_targets:
        return f"{words}, with each vector read at one marked word of its text"
    return f"{words}, with one vector for each text"


def _probe_sentences(inputs: TextInputs) -> list[str]:
    probes = inputs.registration.stimuli.probes
    sentences = []
    for name, title in _titles("probe", probes).items():
        sentences += _describe_probe(inputs, name, title)
    if probes:
        sentences.append(
            "Within a data set, no row was scored by a probe that had been fitted on its text or "
            "its group. A probe's variance follows Bayle et al. (2020)."
        )
    if any(probe.split is None for probe in probes.values()):
        sentences.append("Under cross-validation it has Nadeau and Bengio's (2003) correction.")
    if probes:
        sentences.append(
            "A score from 0 to 1 gets Korn and Graubard's (1998) interval, and R² gets Student's "
            "on the scale of log(1 − R²)."
        )
    return sentences


def _describe_probe(inputs: TextInputs, name: str, title: str) -> list[str]:
    probe = inputs.registration.stimuli.probes[name]
    set_titles = _titles("data set", inputs.sets)
    meanings = _meanings(inputs, inputs.sets[probe.set].corpus)
    sentences = [
        f"{capitalised(title)} is {_PROBE_METHODS[probe.method]} of {set_titles[probe.set]}, "
        f"fitted at each layer to predict {_describe_labels(inputs, probe, meanings)}.",
        f"It was scored {_describe_held_out_rows(probe, meanings)}.",
    ]
    prober = inputs.probers(include_corpora=False).get(name)
    if prober and prober.design.word_policy is WordPolicy.KEPT_APART:
        sentences.append("All the rows of one marked word stayed on one side.")
    if probe.penalty:
        sentences.append(f"Its penalty is {probe.penalty:g}.")
    elif probe.method != "mass-mean":
        sentences.append(
            f"Its penalty was chosen by {INNER_FOLDS}-fold cross-validation within the training "
            "rows."
        )
    if probe.permutations:
        sentences.append(
            f"Its one-sided p-value comes from {probe.permutations:,} shuffles of the labels "
            "(Phipson and Smyth 2010), and its interval is extended to chance wherever that test "
            "cannot rule chance out."
        )
    if probe.control:
        sentences.append(
            f"Its control task gives each word type{_gloss(meanings, probe.control)} one random "
            "label (Hewitt and Liang 2019)."
        )
    if probe.transfer:
        others = listing(set_titles[other] for other in probe.transfer)
        sentences.append(f"It was also applied, without refitting, to {others}.")
    return sentences


def _describe_labels(inputs: TextInputs, probe: ProbeSpec, meanings: Mapping[str, str]) -> str:
    if isinstance(inputs.sets[probe.set].text, tuple) and probe.labels == ("label",):
        return "whether a text is the first or the second of its pair"
    phrases = []
    for label in map(str, probe.labels):
        if label in meanings:
            phrases.append(meanings[label])
        elif label == "label" or label.isdecimal():  # A column may be given by its position.
            phrases.append("each row's label")
        else:
            phrases.append(f"the label that each row has for “{label}”")
    return listing(phrases)


def _describe_held_out_rows(probe: ProbeSpec, meanings: Mapping[str, str]) -> str:
    if probe.split:
        gloss = _gloss(meanings, probe.split)
        return f"on held-out rows, by a fixed division into training and test rows{gloss}"
    if isinstance(probe.folds, str):
        return f"by cross-validation over folds that the data fix{_gloss(meanings, probe.folds)}"
    return f"by {probe.folds}-fold cross-validation"


class _ExperimentParagraphs:
    """Write a paragraph for each experiment, without repeating what an earlier one has said."""

    def __init__(self, inputs: TextInputs) -> None:
        self._inputs = inputs
        self._titles = _titles("experiment", inputs.experimenters())
        self._earlier: list[Experimenter] = []
        self._definitions_given: set[str] = set()
        self._last_metric = ""

    def write(self) -> list[list[str]]:
        """List the sentences of each experiment's paragraph."""
        paragraphs = []
        for experimenter in self._inputs.experimenters().values():
            paragraphs.append(self._sentences(experimenter))
            self._earlier.append(experimenter)
        return paragraphs

    def _sentences(self, experimenter: Experimenter) -> list[str]:
        wording = self._wording(experimenter)
        spec, registered = experimenter.placed_spec, experimenter.registered
        procedure = spec.in_methods(wording)
        opening = "We" if len(self._titles) == 1 else f"In {self._titles[experimenter.name]}, we"
        sentences = [f"{opening} {procedure.action}.", *procedure.details]
        for definition in procedure.definitions:
            if definition not in self._definitions_given:
                self._definitions_given.add(definition)
                sentences.append(definition)

        metric = spec.metric_in_methods(wording)
        if metric and metric == self._last_metric:
            sentences.append(f"The metric is again the {spec.quantity}.")
        elif metric:
            self._last_metric = metric
            sentences.append(metric)

        sentences += self._row_sentences(experimenter, wording)
        if registered.models:
            sentences.append(f"It ran only on {listing(registered.models)}.")
        if registered.bos not in (None, self._inputs.registration.stimuli.bos):
            sentences.append(f"Here we added {'a' if registered.bos else 'no'} start token.")
        return sentences

    def _wording(self, experimenter: Experimenter) -> Wording:
        registered, attachment = experimenter.registered, experimenter.attachment
        direction = "The direction is a vector that is stored with the study."
        rivals = "directions of the same length, from the same probe refitted to shuffled labels"
        if registered.direction_probe:
            probe = _titles("probe", self._inputs.registration.stimuli.probes)
            direction = f"The direction is the weights of {probe[registered.direction_probe]}."
        elif isinstance(attachment, Direction) and attachment.refits is not None:
            direction = "The direction is the weights of a probe, and is stored with the study."
        else:
            rivals = "random directions of the same length, drawn with the covariance of the states"
        lists_places = bool(registered.corpus or experimenter.table.places)
        meanings = _meanings(self._inputs, registered.corpus)
        return Wording(meanings, self._titles, direction, rivals, lists_places)

    def _row_sentences(self, experimenter: Experimenter, wording: Wording) -> list[str]:
        """Say which rows an experiment uses, and what each holds."""
        columns = experimenter.spec.columns
        on_same_rows = [other for other in self._earlier if _have_same_rows(other, experimenter)]
        for other in on_same_rows:
            if _roles(other) == _roles(experimenter):
                return [f"It uses the same rows as {self._titles[other.name]}."]

        sentences = [f"It uses {_describe_rows(experimenter, wording)}."]
        if on_same_rows:
            other = on_same_rows[0]
            title = self._titles[other.name]
            sentences = [f"It uses the same rows as {title}."]
            if columns.text and columns.text == other.spec.columns.source:
                sentences = [f"It uses the rows of {title}, whose source prompts are its prompts."]
            elif columns.text != other.spec.columns.text:
                sentences = [f"It uses the rows of {title}, with other prompts."]

        contents = [f"a prompt{wording.gloss(columns.text)}"]
        if columns.source:
            contents.append(f"a second text as its source prompt{wording.gloss(columns.source)}")
        if columns.answer:
            contents.append(f"a correct answer{wording.gloss(columns.answer)}")
        if columns.foil:
            contents.append(f"a wrong answer as its foil{wording.gloss(columns.foil)}")
        if contents != ["a prompt"]:
            sentences.append(f"Each row has {listing(contents)}.")
        return sentences


def _have_same_rows(first: Experimenter, second: Experimenter) -> bool:
    keys = {"file", "corpus", "sample", "only", "group"}
    first_keys, second_keys = first.registered.model_dump(), second.registered.model_dump()
    return all(first_keys[key] == second_keys[key] for key in keys)


def _roles(experimenter: Experimenter) -> tuple[object, ...]:
    """List the columns of an experiment's prompt, source prompt, answer and foil."""
    columns = experimenter.spec.columns
    return columns.text, columns.source, columns.answer, columns.foil


def _describe_rows(experimenter: Experimenter, wording: Wording) -> str:
    registered = experimenter.registered
    marks = listing(wording.quoted(str(value)) for value in registered.only.values())
    if registered.corpus:
        rows = CORPORA[registered.corpus].describe(registered.sample)
        if registered.only.keys() == {"half"}:
            return f"half {marks} of {rows}, which a hash of each prompt divides in two"
        return f"the part marked {marks} of {rows}" if marks else rows

    table = experimenter.table
    rows = f"the {counted(len(table.rows), 'row')} of the file {registered.file}"
    if marks:
        rows += f" that are marked {marks}"
    if table.units.count < len(table.rows):
        rows += (
            f", in {counted(table.units.count, 'group')}{wording.gloss(experimenter.spec.group)}"
        )
    return rows


def _closing_sentences(inputs: TextInputs) -> list[str]:
    """Say how the texts are framed, and give the seed if anything in the procedures is random."""
    stimuli = inputs.registration.stimuli
    sentences = []
    if stimuli.chat is True or inputs.has_messages:
        sentences.append("A prompt to a chat model was put in that model's own chat template.")
    else:
        if stimuli.chat:
            sentences.append(
                f"For {listing(stimuli.chat)}, each text was put in its chat template."
            )
        outside_chat = "otherwise, " if stimuli.chat else ""
        start_token = "we added no start token beyond any that a model's tokenizer adds itself"
        if stimuli.bos:
            start_token = "we put a start token before each text if a decoder's tokenizer adds none"
        if any(table.bos not in (None, stimuli.bos) for table in stimuli.experiments.values()):
            start_token += ", except where stated"
        sentences.append(f"{capitalised(outside_chat + start_token)}.")

    is_random = any(table.spec.is_random for table in stimuli.experiments.values())
    for probe in stimuli.probes.values():
        has_random_folds = probe.split is None and isinstance(probe.folds, int)
        is_random = is_random or bool(has_random_folds or probe.permutations or probe.control)
    if is_random:
        seed = inputs.registration.analysis.seed
        sentences.append(f"The random choices in these procedures used the seed {seed}.")
    return sentences
