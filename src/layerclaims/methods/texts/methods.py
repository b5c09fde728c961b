"""A study of texts in the words of a paper's methods."""

from collections.abc import Mapping

from layerclaims._words import listing
from layerclaims.methods.interventions.experimenter import Experimenter
from layerclaims.methods.texts.corpora import CORPORA
from layerclaims.methods.texts.schema import TextStimuli


def data(stimuli: TextStimuli) -> str:
    def source(corpus: str | None, sample: int | None, file: str | None) -> str:
        return CORPORA[corpus].describe(sample) if corpus else str(file)

    tables = (*stimuli.sets.values(), *stimuli.experiments.values())
    return listing(dict.fromkeys(source(each.corpus, each.sample, each.file) for each in tables))


def of(stimuli: TextStimuli, experimenters: Mapping[str, Experimenter]) -> str:
    said = [f"{'A' if stimuli.bos else 'No'} start token is put before a decoder's texts."]
    said += ["Each row is read as one vector at each layer."] * bool(stimuli.sets)
    said += [f"“{name}” is {each.describe()}." for name, each in stimuli.probes.items()]
    if stimuli.probes:
        said.append(
            "A probe's interval follows Bayle et al. (2020), with Korn and Graubard's (1998) ends "
            "for a score from 0 to 1, and Nadeau and Bengio's (2003) correction if it has folds."
        )
    said += [experimenter.in_methods() for experimenter in experimenters.values()]
    return " ".join(said)
