"""A study's readouts and interventions. `name` is one of `stimuli.experiments`."""

from layerclaims._memo import memoise
from layerclaims.claims.study import Model
from layerclaims.errors import LayerclaimsError, MissingEvidence, unknown
from layerclaims.methods.interventions.effects import EffectResult
from layerclaims.methods.texts.kind import Texts


@memoise
def experiment(model: Model, name: str) -> EffectResult:
    """A registered experiment's result, as `layerclaims.patch` or one of its kin gives it."""
    kind = model.study.require(Texts)
    if name not in (known := kind.experimenters()):
        raise LayerclaimsError(f"{model.study.path}: {unknown('experiment', name, known)}.")
    if name not in kind.experimenters(model.id):
        raise MissingEvidence(f"{model.label} is not among the `models` of the experiment {name}.")
    circularity = kind.circularity(name)
    if circularity:
        raise circularity
    return known[name].result(model.arrays(), kind.sample_path(name))
