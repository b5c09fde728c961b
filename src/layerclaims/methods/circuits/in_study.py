"""Give a study's tests the results of its experiments on circuits."""

from layerclaims.claims.study import Model
from layerclaims.methods.circuits.scores import AttributionResult
from layerclaims.methods.circuits.verification import FaithfulnessResult
from layerclaims.methods.interventions.in_study import result_of_class


def attribution(model: Model, name: str) -> AttributionResult:
    """Return the scores of a registered experiment whose method is "eap" or "eap-ig".

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The experiment's key in the registration's `stimuli.experiments`.

    Returns
    -------
    AttributionResult
        What `layerclaims.attribute` would give, but without `by_row`. It has the `stability` of the
        `sizes` that the experiment lists.

    Examples
    --------
    >>> import layerclaims as lc
    >>> model = lc.open_study("published-circuits").model("openai-community/gpt2")
    >>> lc.texts.attribution(model, "years-eap-ig").circuit(200)
    <Circuit of 150 edges and 29 nodes>
    """
    return result_of_class(model, name, AttributionResult, '"eap" or "eap-ig"')


def faithfulness(model: Model, name: str) -> FaithfulnessResult:
    """Return the tests of a circuit, from a registered experiment whose method is "faithfulness".

    Parameters
    ----------
    model
        A model of a study of texts, such as a test's `model` argument.
    name
        The experiment's key in the registration's `stimuli.experiments`.

    Returns
    -------
    FaithfulnessResult
        What `layerclaims.faithfulness` would give.

    Examples
    --------
    >>> import layerclaims as lc
    >>> model = lc.open_study("published-circuits").model("openai-community/gpt2")
    >>> lc.texts.faithfulness(model, "names-mean").circuit
    <Circuit of 26 heads at 3 places>
    """
    return result_of_class(model, name, FaithfulnessResult, '"faithfulness"')
