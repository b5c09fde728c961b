"""The conditions that test a steering vector: its scales, random directions, and asking."""

from collections.abc import Sequence
from dataclasses import dataclass

from layerclaims._words import counted, listing
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.generation.steering_spec import SteeredPlace, SteerRepliesSpec
from layerclaims.methods.interventions import notebook
from layerclaims.methods.interventions.notebook import DirectionArgument
from layerclaims.methods.interventions.spec import GIVEN
from layerclaims.models.request import Site


@dataclass(frozen=True, eq=False, repr=False)
class SteeringConditions:
    """The conditions that test a direction, for `generate`. `steering_conditions` makes them.

    Examples
    --------
    >>> import layerclaims as lc
    >>> lc.steering_conditions([1.0, 0.0], layer=3, scales=[-1, 1], ask="Be glad.")
    <SteeringConditions -1, +1 and asked, with 49 random directions>
    """

    _direction: DirectionArgument
    _spec: SteerRepliesSpec

    def __repr__(self) -> str:
        names = listing(self._spec.condition_names)
        return f"<SteeringConditions {names}, with {counted(self._spec.draws, 'random direction')}>"


def steering_conditions(
    direction: DirectionArgument,
    *,
    ask: str | None,
    scales: Sequence[float] = (-2, -1, 1, 2),
    draws: int = 49,
    layer: int | str | None = None,
    site: Site | None = None,
    at: SteeredPlace = "reply",
) -> SteeringConditions:
    """Build the conditions that show whether a direction steers a model's replies.

    They are the direction at each scale, random directions of the same length at the largest scale,
    and a prompt that simply asks. `generate` also measures the costs of all but the random ones.

    Parameters
    ----------
    direction
        What `steering_vector` returns; a probe of two classes or one quantity; or any vector.
    ask
        An instruction that asks for what the direction should do, such as "Answer cheerfully." It
        is added to the end of the user's last message. Pass None to leave that comparison out.
    scales
        The multiples of the direction. Include both signs, since a real effect reverses.
    draws
        The number of random directions. For a probe they come from refitting it to shuffled labels,
        and otherwise they have the covariance of the prompts' states. A two-sided p-value below
        0.05 needs at least 40.
    layer
        The layer to add it to. Give it for a bare vector, or for a probe of several layers. A
        `SteeringVector` is added only where it was found.
    site
        The site to add it to. The default is where it was found, or else "residual".
    at
        "reply", for the positions that predict the reply's tokens; "prompt", for those before; or
        "all".

    Returns
    -------
    SteeringConditions
        The conditions, to pass to `generate`, which then returns a `SteeredRepliesResult`.

    Examples
    --------
    >>> import layerclaims as lc
    >>> model = "distilbert/distilgpt2"
    >>> rows = {"good": ["I love it", "It was great"], "bad": ["I hate it", "It was awful"]}
    >>> vector = lc.steering_vector(model, rows, positive="good", negative="bad", layer=3)
    >>> conditions = lc.steering_conditions(vector, scales=[-1, 1], draws=0, ask=None)
    >>> result = lc.generate(model, ["The day was", "My job is"], conditions, max_new_tokens=2)
    >>> list(result.texts.columns)
    ['unedited', '-1', '+1']
    """
    edited_site, edited_layer = notebook.where_a_direction_goes(direction, site, layer)
    if edited_layer is None:
        raise LayerclaimsError("This direction does not say which layer it is for. Give `layer`.")
    spec = SteerRepliesSpec.of_call(
        direction=GIVEN,
        ask=ask,
        scales=scales,
        draws=draws,
        layer=edited_layer,
        site=edited_site,
        at=at,
    )
    return SteeringConditions(direction, spec)
