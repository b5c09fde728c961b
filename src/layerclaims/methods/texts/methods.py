"""A study of texts in the words of a paper's methods."""

from collections.abc import Mapping

from layerclaims._words import listing
from layerclaims.methods.interventions.experimenter import Experimenter
from layerclaims.methods.interventions.specs import place_in_words
from layerclaims.methods.texts.corpora import CORPORA
from layerclaims.methods.texts.schema import TextStimuli

_SOURCES = {"patch": " (Vig et al. 2020)", "steer": " (Turner et al. 2023)"}


def data(stimuli: TextStimuli) -> str:
    def source(corpus: str | None, sample: int | None, file: str | None) -> str:
        return CORPORA[corpus].describe(sample) if corpus else str(file)

    tables = (*stimuli.sets.values(), *stimuli.experiments.values())
    return listing(dict.fromkeys(source(each.corpus, each.sample, each.file) for each in tables))


def _random_draws(experimenter: Experimenter) -> str:
    """Say what an experiment's effect is ranked among."""
    if experimenter.how.heads:
        return "random sets of heads from the same blocks"
    direction = experimenter.direction
    if direction is None or direction.refits is not None:
        return "directions of the same length from the same probe, refitted to shuffled labels"
    return "random directions of the same length, drawn with the covariance of the states"


def _experiment(experimenter: Experimenter) -> str:
    name, spec, place = experimenter.name, experimenter.spec, place_in_words(experimenter.place)
    said = f"The experiment “{name}” measures the {spec.quantity}"
    said += f" in the texts “{spec.text}”" if spec.text and spec.source else ""
    if spec.to is not None:
        return f"{said} from {place} to {place_in_words(spec.to)}."
    if spec.method == "lens":
        return f"{said} at each layer, by the logit lens (nostalgebraist 2020)."
    if spec.method == "score":
        return f"{said}."
    said += f" after {spec.edit(place)}{_SOURCES.get(spec.method, '')}"
    said += ", block by block" * spec.is_sweep
    said += f", with states from the texts “{spec.source}”" if spec.source else ""
    said += f" of the same “{spec.within}”" if spec.within else ""
    said += ", along the direct path alone" * (spec.direct == "only")
    if (spec.heads or spec.direction) and spec.draws:
        drawn = f"{spec.draws:,} {_random_draws(experimenter)}"
        said += f", and ranks that among {drawn} (Phipson and Smyth 2010)"
    return f"{said}."


def of(stimuli: TextStimuli, experimenters: Mapping[str, Experimenter]) -> str:
    said = [f"{'A' if stimuli.bos else 'No'} start token is put before a decoder's texts."]
    said += ["Each row is read as one vector at each layer."] * bool(stimuli.sets)
    said += [f"“{name}” is {each.describe()}." for name, each in stimuli.probes.items()]
    if stimuli.probes:
        said.append(
            "A probe's interval follows Bayle et al. (2020), with Korn and Graubard's (1998) ends "
            "for a score from 0 to 1, and Nadeau and Bengio's (2003) correction if it has folds."
        )
    said += [_experiment(experimenter) for experimenter in experimenters.values()]
    return " ".join(said)
