"""Give a study's tests the results of its experiments on replies."""

from layerclaims.claims.study import Model
from layerclaims.methods.generation.results import GenerationResult
from layerclaims.methods.interventions.in_study import result_of_class


def generation(model: Model, name: str) -> GenerationResult:
    """Return the result of a registered experiment whose method is "generate" or "steer-replies".

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The experiment's key in the registration's `stimuli.experiments`.

    Returns
    -------
    GenerationResult
        What `layerclaims.generate` would give. It has `texts` only if the experiment sets
        `keep_replies`.

    Examples
    --------
    >>> import layerclaims as lc
    >>> model = lc.open_study("steered-sentiment").model("HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> list(lc.texts.generation(model, "small").effect.axes)
    ['condition']
    """
    return result_of_class(model, name, GenerationResult, '"generate" or "steer-replies"')
