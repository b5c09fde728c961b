"""Give a study's tests the results of the experiments that its registration lists."""

from typing import TypeVar, cast

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.errors import LayerclaimsError, MissingEvidence, unknown
from layerclaims.methods.interventions.effects import EffectResult
from layerclaims.methods.texts.kind import Texts
from layerclaims.plotting.overview import Overview

Result = TypeVar("Result")


@memoise
def result_of_experiment(model: Model, name: str) -> object:
    """Build the result of a registered experiment of any method, from the model's fixture."""
    kind = model.study.require(Texts)
    experimenters = kind.experimenters()
    if name not in experimenters:
        cause = unknown("experiment", name, experimenters)
        raise LayerclaimsError(f"{model.study.path}: {cause}.")
    if name not in kind.experimenters(model.id):
        raise MissingEvidence(f"{model.label} is not among the `models` of the experiment {name}.")
    circularity = kind.circularity(name)
    if circularity:
        raise circularity
    experimenter = experimenters[name]
    chosen = None
    if experimenter.spec.choice and experimenter.spec.attaches_choice:
        earlier_result = result_of_experiment(model, experimenter.spec.choice.of)
        _, chosen = experimenter.spec.with_choice(earlier_result)
    return experimenter.result(model.arrays(), kind.sample_path(name), chosen)


def overview_of_experiment(model: Model, name: str) -> Overview:
    """Say what the report shows of a registered experiment. Every method's result can do that."""
    return experiment(model, name)._overview()


def result_of_class(model: Model, name: str, result_class: type[Result], methods: str) -> Result:
    """Return an experiment's result, which must be of the class that `methods`, in words, give."""
    result = result_of_experiment(model, name)
    if not isinstance(result, result_class):
        raise LayerclaimsError(
            f"{model.study.path}: the `method` of the experiment {name} is not {methods}. Read it "
            "with `texts.experiment`."
        )
    return result


def experiment(model: Model, name: str) -> EffectResult:
    """Return the result of a registered experiment, such as a patching sweep or a logit lens.

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The experiment's key in the registration's `stimuli.experiments`.

    Returns
    -------
    EffectResult
        The `EffectResult` that the experiment's method, such as `layerclaims.patch`, would give. If
        the experiment lists its `models` and this one is not among them, MissingEvidence is raised.

    Examples
    --------
    >>> import layerclaims as lc
    >>> model = lc.open_study("depth").model("openai-community/gpt2")
    >>> lc.texts.experiment(model, "deletion").effect.shape  # one entry for each block
    (12,)
    """
    return cast(EffectResult, result_of_experiment(model, name))
