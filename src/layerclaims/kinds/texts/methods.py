"""A study of texts in the words of a paper's methods."""

from layerclaims._words import listing
from layerclaims.kinds.texts.corpora import CORPORA
from layerclaims.kinds.texts.schema import Experiment, TextStimuli

_EXPERIMENTS = {
    "score": "the model's own output",
    "lens": "the logit lens (nostalgebraist 2020)",
    "attention": "the attention weights",
    "patch": "activation patching (Vig et al. 2020)",
    "ablate": "ablation",
    "steer": "activation addition (Turner et al. 2023)",
}


def data(stimuli: TextStimuli) -> str:
    def source(corpus: str | None, sample: int | None, file: str | None) -> str:
        rows = f"about {sample:,} rows of " if sample else ""
        return rows + CORPORA[corpus].title if corpus else str(file)

    tables = (*stimuli.sets.values(), *stimuli.experiments.values())
    return listing(dict.fromkeys(source(each.corpus, each.sample, each.file) for each in tables))


def _experiment(name: str, spec: Experiment) -> str:
    said = f"The experiment “{name}” measures the {spec.quantity} by {_EXPERIMENTS[spec.method]}"
    if spec.method == "attention":
        said = f"The experiment “{name}” reads {_EXPERIMENTS[spec.method]}"
    if spec.method in ("patch", "ablate", "steer"):
        said += f" at the site “{spec.edited}”"
        said += f", with a {spec.using} for the state" if spec.method == "ablate" else ""
        said += ", along the direct path alone" if spec.direct == "only" else ""
    if (spec.heads or spec.direction) and spec.draws:
        drawn = "sets of heads" if spec.heads else "directions"
        said += f", and ranks it among {spec.draws:,} random {drawn} (Phipson and Smyth 2010)"
    return f"{said}."


def of(stimuli: TextStimuli) -> str:
    said = [f"The probe “{name}” is {each.describe()}." for name, each in stimuli.probes.items()]
    if stimuli.probes:
        said.append(
            "A probe's interval follows Bayle et al. (2020), with Korn and Graubard's (1998) ends "
            "for a score from 0 to 1, and Nadeau and Bengio's (2003) correction if it has folds."
        )
    said += [_experiment(name, each) for name, each in stimuli.experiments.items()]
    return " ".join(said) or "Each row is read as one vector at each layer."
