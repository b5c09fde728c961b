"""Call a user's edit or metric, and refuse one that would make the results wrong.

The runner gives a function the tokens of many runs in one call, and leaves out the tokens that
cannot matter. That is right only if the function treats each token by itself, and always in the
same way. So each function is first tried on a few real states, together and apart.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from layerclaims.errors import LayerclaimsError
from layerclaims.models import devices
from layerclaims.models.metrics import mean_by_run, scorings_of
from layerclaims.models.precision import Float32Arithmetic
from layerclaims.models.prompts import Prompt, ScoredToken
from layerclaims.models.work import EditedTokens, Predictions

_TRIAL_ROWS = 4
_ROUNDING = 5e-5  # of a result's size, by which batches of other sizes may differ


def _called(what: str, row: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, whose own tensors may be in half precision or in float32.

    If it raises, the error calls the function `what` and the prompt `row`.
    """
    try:
        with Float32Arithmetic():
            return function(*args, **kwargs)
    except Exception as error:
        if devices.is_out_of_memory(error):
            raise
        first_line = str(error).strip().partition("\n")[0]
        raise LayerclaimsError(
            f"{row}: {what} raised {type(error).__name__}: {first_line:.300}. It was given a "
            f"float32 tensor of the shape {tuple(args[0].shape)} on {args[0].device}."
        ) from error


def _refuse_other_shape(what: str, row: str, returned: Any, shape: Sequence[int]) -> None:
    if isinstance(returned, Tensor) and returned.shape == tuple(shape):
        return
    description = f"an object of the type {type(returned).__name__}"
    if returned is None:
        description = "None"
    elif isinstance(returned, Tensor):
        description = f"the shape {tuple(returned.shape)}"
    raise LayerclaimsError(
        f"{row}: {what} returned {description}. It must return a tensor of the shape "
        f"{tuple(shape)} here."
    )


def _refuse_non_finite(what: str, prompts: Sequence[Prompt], values: Tensor) -> None:
    is_finite = values.isfinite().reshape(len(values), -1).all(dim=1).tolist()
    if not all(is_finite):
        raise LayerclaimsError(
            f"{prompts[is_finite.index(False)].name}: {what} returned a value that is not finite. "
            "Look for a division by zero or an overflow in it."
        )


def _trial_rows(count: int) -> list[int]:
    """Pick a few rows from all over a batch. If it has only one, that row is picked twice."""
    return list(np.linspace(0, count - 1, max(min(count, _TRIAL_ROWS), 2)).astype(int).tolist())


def _depends_on_other_rows(apply: Callable[[Tensor, list[int]], Tensor], inputs: Tensor) -> bool:
    """Tell whether a function gives a row another result alone than it does among others.

    `apply` takes some inputs, with the numbers of their rows.
    """
    rows = _trial_rows(len(inputs))
    trial = inputs[rows].detach().clone()
    trial[0] /= 2  # The rows must differ, even if they are all of one token.
    with torch.no_grad():
        together = apply(trial, rows).reshape(len(rows), -1)
        apart = [apply(trial[number][None], [row]) for number, row in enumerate(rows)]
    alone = torch.cat(apart).reshape(len(rows), -1)
    # Rounding follows the size of the inputs as well, since a result may be a small difference.
    sizes = torch.maximum(together.norm(dim=1), trial.nan_to_num(neginf=0).abs().amax(dim=1))
    is_different = (together - alone).norm(dim=1) > _ROUNDING * sizes
    is_undefined_alone = alone.isnan() & ~together.isnan()
    return bool(is_different.any() or is_undefined_alone.any())


class UserEdit:
    """A user's function of states, as the function of a `SiteEdit`. `what` names it in errors."""

    def __init__(self, function: Callable[[Tensor], Tensor], what: str) -> None:
        self._function = function
        self._what = what
        self._is_checked = False

    def _apply(self, states: Tensor, row: str) -> Tensor:
        # The copy lets the function work in place.
        edited = _called(self._what, row, self._function, states.to(torch.float32, copy=True))
        _refuse_other_shape(self._what, row, edited, states.shape)
        return torch.as_tensor(edited).to(states.device, torch.float32)

    def __call__(self, states: Tensor, tokens: EditedTokens) -> Tensor:
        prompts = tokens.prompts
        row = prompts[0].name
        edited = self._apply(states, row).to(states.dtype)
        _refuse_non_finite(self._what, prompts, edited)
        if not self._is_checked:
            if _depends_on_other_rows(lambda trial, _: self._apply(trial, row), states.float()):
                raise LayerclaimsError(
                    f"{row}: {self._what} gives a token another state alone than among other "
                    "tokens. The function gets tokens of many prompts at once, so it must treat "
                    "each by itself and draw no random numbers. Compute any mean or noise outside "
                    "it, and choose positions with `at`."
                )
            self._is_checked = True
        return edited


class UserMetric:
    """A user's function of logits of shape (positions, vocabulary), giving one number for each.

    If it has a parameter `answer` or `foil`, that gets each position's token id.
    """

    name = "custom"
    compares = False

    def __init__(self, function: Callable[..., Tensor], what: str) -> None:
        self._function = function
        self._what = what
        self._wanted = token_parameters(function)
        self._is_checked = False

    def tokens_needed(self, prompts: Sequence[Prompt]) -> None:
        return None

    def _token_ids(self, predictions: Predictions) -> dict[str, Tensor]:
        """Gather each run's answer and foil as token ids, for those that the function asks for."""
        scorings = scorings_of(predictions.prompts)
        targets: dict[str, list[ScoredToken]] = {}
        if "answer" in self._wanted:
            targets["answer"] = [scoring.answers[0][0] for scoring in scorings]
        if "foil" in self._wanted:
            targets["foil"] = [scoring.foils[0][0] for scoring in scorings]
        device = predictions.logits.device
        return {
            name: torch.tensor([target.token for target in by_run], device=device)
            for name, by_run in targets.items()
        }

    def __call__(self, predictions: Predictions) -> Tensor:
        prompts = [prompt for prompt in predictions.prompts for _ in prompt.scored_nodes]
        token_ids = self._token_ids(predictions)

        def apply(logits: Tensor, rows: list[int]) -> Tensor:
            row = prompts[rows[0]].name
            ids = {name: tokens[rows] for name, tokens in token_ids.items()}
            values = _called(self._what, row, self._function, logits.clone(), **ids)
            _refuse_other_shape(self._what, row, values, [len(logits)])
            return torch.as_tensor(values).to(logits.device, torch.float32)

        values = apply(predictions.logits, list(range(len(prompts))))
        _refuse_non_finite(self._what, prompts, values)
        if not self._is_checked:
            if _depends_on_other_rows(apply, predictions.logits):
                raise LayerclaimsError(
                    f"{prompts[0].name}: {self._what} gives a row another value alone than among "
                    "other rows. The function gets the logits of many runs at once, so it must "
                    "treat each row by itself and draw no random numbers."
                )
            self._is_checked = True
        return mean_by_run(values, predictions.prompts)


def token_parameters(function: Callable[..., Any]) -> set[str]:
    """Find which of the parameters `answer` and `foil` a metric's function has."""
    try:
        return {"answer", "foil"} & inspect.signature(function).parameters.keys()
    except ValueError:  # A function that is written in C may have no signature.
        return set()
