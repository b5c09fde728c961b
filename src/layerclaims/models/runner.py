"""Run any work by the fastest strategy that agrees with plain forward passes on this model.

The runner tries its strategies in order, and checks a few runs of each against the same runs made
one at a time. It gives up a strategy for good once that fails or disagrees, and says why. When the
device's memory runs out, it halves its batches and tries again.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
import torch

from layerclaims.errors import LayerclaimsError, option
from layerclaims.models import devices, tolerances
from layerclaims.models.execution import Progress
from layerclaims.models.network import too_large
from layerclaims.models.precision import HALF_PRECISION, Float32Arithmetic
from layerclaims.models.prompts import Prompt
from layerclaims.models.strategies import FULL_PASSES, ONE_AT_A_TIME, Strategy
from layerclaims.models.tuning import Tuning
from layerclaims.models.work import Outcome, Work

logger = logging.getLogger(__name__)


class Backend(Protocol):
    """A loaded model that can do work in several ways. The last way is ONE_AT_A_TIME."""

    name: str
    device: torch.device
    dtype: torch.dtype

    def strategies(self, work: Work, longest: int) -> list[Strategy]: ...

    def execute(
        self,
        work: Work,
        prompts: Sequence[Prompt],
        strategy: Strategy,
        budget: int,
        progress: Progress = ...,
    ) -> Outcome: ...


class Checked(NamedTuple):
    """The longest prompt, widest sequence and most prompts that a strategy was checked on."""

    length: int = 0
    width: int = 0
    prompt_count: int = 0


class _Disagreement(Exception):
    """A strategy's results are not those of plain passes. The message says how."""


def _length(prompt: Prompt) -> int:
    return max(prompt.tree.depth, prompt.source.tree.depth if prompt.source else 0)


def _cause(error: Exception) -> str:
    if isinstance(error, _Disagreement):
        return str(error)
    first_line = str(error).strip().partition("\n")[0]
    return f"it raised {type(error).__name__}: {first_line:.160}"


class Runner:
    """Do one piece of work on all the prompts of a job, a shard at a time.

    Parameters
    ----------
    prompts : The prompts of the whole job. Only the shortest and the longest matter here.
    say : It is told whenever a strategy is given up.
    checks : What an earlier runner checked of the same work on this model. It is kept up to date.
    """

    def __init__(
        self,
        backend: Backend,
        work: Work,
        prompts: Sequence[Prompt],
        tuning: Tuning,
        say: Callable[[str], None] = lambda _: None,
        checks: dict[Strategy, Checked] | None = None,
    ) -> None:
        self.backend = backend
        self.work = work
        self._say = say
        self._tuning = tuning
        self._shortest = min(prompts, key=_length)
        self._longest = max(prompts, key=_length)
        self._strategies = backend.strategies(work, _length(self._longest))
        self._has_tried_padding = _length(self._shortest) == _length(self._longest)
        self.budget = tuning.budget  # tokens in a batch
        self.most_prompts: int | None = None  # whose unedited states are held at once
        self._checks = {} if checks is None else checks

    @property
    def strategy(self) -> Strategy:
        return self._strategies[0]

    def run(self, prompts: Sequence[Prompt], progress: Progress = lambda _: None) -> Outcome:
        """Do the work on some prompts. `progress` starts again if a strategy is given up."""
        with torch.no_grad(), self._tuning.kernel():
            while True:
                try:
                    return self._run_in_groups(prompts, progress)
                except LayerclaimsError:
                    raise
                except Exception as error:  # Architectures refuse a mask or a hook in many ways.
                    if devices.is_out_of_memory(error):
                        self._use_less_memory(len(prompts), error)
                    else:
                        self._give_up_strategy(error)
                devices.release()

    def exact_values(self, prompts: Sequence[Prompt], conditions: Sequence[int]) -> Outcome:
        """Run some prompts under some conditions, one at a time and in float32 arithmetic."""
        with torch.no_grad(), self._tuning.kernel():
            return self._plain(self._only(conditions), prompts, in_float32=True)

    def _use_less_memory(self, prompt_count: int, error: Exception) -> None:
        prompt_count = min(prompt_count, self.most_prompts or prompt_count)
        if prompt_count == 1 and self.budget == 1:
            raise too_large() from error
        self.most_prompts = (prompt_count + 1) // 2
        self.budget = (self.budget + 1) // 2
        logger.info("Memory ran out, so a batch now has %d tokens.", self.budget)

    def _report(self, what: str, error: Exception) -> None:
        message = f"{what} is given up on this model, because {_cause(error)}"
        logger.info("%s: %s", self.backend.name, message, exc_info=error)
        self._say(message)

    def _give_up_strategy(self, error: Exception) -> None:
        if self.strategy == ONE_AT_A_TIME:
            raise LayerclaimsError(
                f"{self.backend.name} fails on one of the texts, where {_cause(error)}. Check that "
                "the tokenizer is the model's own, or set a lower max_tokens."
            ) from error
        self._report(f"the strategy “{self.strategy.name}”", error)
        self._checks.pop(self._strategies.pop(0), None)

    def _run_in_groups(self, prompts: Sequence[Prompt], progress: Progress) -> Outcome:
        if not self._has_tried_padding:
            self._try_padding()
            self._has_tried_padding = True
        size = self.most_prompts or len(prompts)
        outcomes = []
        for start in range(0, len(prompts), size):
            group = prompts[start : start + size]

            def group_progress(share: float, start: int = start, count: int = len(group)) -> None:
                progress((start + share * count) / len(prompts))

            outcome = self.backend.execute(
                self.work, group, self.strategy, self.budget, group_progress
            )
            if self.strategy != ONE_AT_A_TIME:
                self._check_if_new(group, outcome)
            _refuse_non_finite(self.work, group, outcome)
            outcomes.append(outcome)
        return Outcome.joined(outcomes)

    def _only(self, conditions: Sequence[int]) -> Work:
        """Return the work with only these conditions, counted from 0, and no gradients."""
        chosen = [self.work.conditions[number] for number in conditions]
        return replace(self.work, conditions=chosen, gradients=False)

    def _plain(self, work: Work, prompts: Sequence[Prompt], *, in_float32: bool = False) -> Outcome:
        with Float32Arithmetic() if in_float32 else nullcontext():
            return self.backend.execute(work, prompts, ONE_AT_A_TIME, self.budget)

    def _compare(
        self, work: Work, strategy: Strategy, prompts: Sequence[Prompt], fast: Outcome
    ) -> None:
        plain = self._plain(work, prompts)
        _refuse_non_finite(work, prompts, plain)
        exact = None
        if self.backend.dtype in HALF_PRECISION:
            exact = self._plain(work, prompts, in_float32=True)
        difference = tolerances.disagreement(work, strategy, fast, plain, exact)
        if difference:
            raise _Disagreement(difference)

    def _try_padding(self) -> None:
        """Give up every strategy that mixes lengths, if the longest prompt disturbs the shortest.

        It does so if the model mixes in its padding, or changes its rules with a batch's length as
        LongRoPE does. Shards hold similar lengths, so their own checks could miss that.
        """
        work = self._only([])
        try:
            pair = [self._shortest, self._longest]
            together = self.backend.execute(work, pair, FULL_PASSES, budget=2**31)
            self._compare(work, FULL_PASSES, pair[:1], together.take([0], [0]))
        except LayerclaimsError:
            raise
        except Exception as error:
            self._report("padding", error)
            self._strategies = [strategy for strategy in self._strategies if not strategy.pads]

    def _check_if_new(self, prompts: Sequence[Prompt], outcome: Outcome) -> None:
        """Check the first results of a strategy, and any that ask more of it than before.

        With our own mask, a model may go wrong only past some length, as one with local attention
        does. So prefix caching is checked again whenever a prompt or a sequence is longer.
        """
        checked = self._checks.get(self.strategy, Checked())
        length = max(map(_length, prompts))
        is_longer = length > checked.length or outcome.widest_sequence > checked.width
        is_first_with_several = min(len(prompts), 2) > checked.prompt_count
        if not (is_first_with_several or (is_longer and self.strategy.reuses_prefixes)):
            return

        # The last prompt in a shared sequence lies furthest from its true positions.
        last_first = sorted(range(len(prompts)), key=lambda n: prompts[n].tree.ids, reverse=True)
        chosen = {last_first[0]}
        if is_first_with_several:
            chosen.add(min(last_first, key=lambda index: _length(prompts[index])))
        if is_first_with_several or length > checked.length:
            chosen.add(max(last_first, key=lambda index: _length(prompts[index])))
        probes = sorted(chosen)
        conditions = _telling_conditions(outcome.take(probes, range(outcome.values.shape[1])))
        fast = outcome.take(probes, [0, *(1 + number for number in conditions)])
        self._compare(self._only(conditions), self.strategy, [prompts[n] for n in probes], fast)

        self._checks[self.strategy] = Checked(
            max(checked.length, length),
            max(checked.width, outcome.widest_sequence),
            max(checked.prompt_count, len(prompts)),
        )


def _telling_conditions(outcome: Outcome) -> list[int]:
    """Pick the condition that moves the logits most, and that among the first quarter of them.

    A sweep lists its lowest blocks first, and those pass through the most of the model.
    """
    if outcome.values.shape[1] == 1:
        return []
    sizes = tolerances.edit_sizes(outcome).sum(axis=0)
    first_quarter = sizes[: (len(sizes) + 3) // 4]
    return sorted({int(sizes.argmax()), int(first_quarter.argmax())})


def _refuse_non_finite(work: Work, prompts: Sequence[Prompt], outcome: Outcome) -> None:
    remedy = (
        f"float16 overflows at 65,504, so use {option('dtype', 'float32')} or bfloat16, and check "
        "the weights"
    )
    arrays_by_name = {"states": outcome.states, "gradients": outcome.gradients}
    arrays_by_name |= {name: [array] for name, array in outcome.extras.items()}
    for what, arrays in arrays_by_name.items():
        for array in arrays:
            is_finite = np.isfinite(array).reshape(len(prompts), -1).all(axis=1)
            if not is_finite.all():
                name = prompts[int(is_finite.argmin())].name
                raise LayerclaimsError(f"{name} has {what} that are not finite. {remedy}.")
    if work.metric is not None and not np.isfinite(outcome.values).all():
        index, run = np.argwhere(~np.isfinite(outcome.values))[0]
        message = f"{prompts[index].name} has a metric that is not finite"
        if run:
            edit = work.conditions[run - 1].name or "an edit"
            raise LayerclaimsError(
                f"{message} after {edit}. Make the edit smaller, or use float32."
            )
        raise LayerclaimsError(f"{message}. {remedy}.")
