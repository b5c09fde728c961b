"""Run any work by the fastest strategy that agrees with plain forward passes on this model.

The runner tries its strategies in order, and checks a few runs of each against the same runs made
one at a time. It gives up a strategy for good once that fails or disagrees, and says why. When the
device's memory runs out, it halves its batches and tries again.

A *run* is one prompt under one condition, which is a set of edits. A *plain pass* makes one run by
the strategy ONE_AT_A_TIME. A *shard* is the prompts whose results the cache stores together. The
runner splits a shard into smaller *groups* only after memory has run out.

The checks compare logits and captured states. They do not cover an outcome's gradients or extras.
"""

import logging
import math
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

_UNLIMITED_BUDGET = 2**31  # tokens, so that any two prompts share a batch


class Backend(Protocol):
    """A loaded model that can do work in several ways. The last way is ONE_AT_A_TIME.

    The runner compares the other ways with that one, unless the backend `checks_itself`. Such a
    backend, as the one that generates text is, raises `Disagreement` when a strategy is wrong.
    """

    checks_itself: bool
    name: str
    device: torch.device
    dtype: torch.dtype

    def strategies(self, work: Work, longest: int) -> list[Strategy]:
        """List the ways to do this work on prompts of up to `longest` tokens, fastest first."""

    def execute(
        self,
        work: Work,
        prompts: Sequence[Prompt],
        strategy: Strategy,
        budget: int,
        progress: Progress = ...,
    ) -> Outcome:
        """Do the work by one strategy, in batches of about `budget` tokens.

        `progress` may be called along the way with the share that is done, from 0 to 1.
        """


class Checked(NamedTuple):
    """The most that had been asked of one strategy when it passed its checks.

    Attributes
    ----------
    length : The number of tokens in the longest prompt.
    width : The most keys in any batch's attention, as in `Outcome.widest_sequence`. Where prompts
        are packed into one sequence, this can be far more than any prompt's length.
    prompt_count : The most prompts in a group. It is 0 until the first check.
    """

    length: int = 0
    width: int = 0
    prompt_count: int = 0


class Disagreement(Exception):
    """A strategy's results are not those of plain passes. The message says how."""


def _prompt_length(prompt: Prompt) -> int:
    """Count the tokens of the longest plain sequence in a prompt or in its source.

    The source is the other prompt from which a patch takes its states.
    """
    return max(prompt.tree.depth, prompt.source.tree.depth if prompt.source else 0)


def _cause(error: Exception) -> str:
    """Say why a strategy failed, as a clause that can follow "because"."""
    if isinstance(error, Disagreement):
        return str(error)
    first_line = str(error).strip().partition("\n")[0]
    return f"it raised {type(error).__name__}: {first_line:.160}"


class Runner:
    """Do one piece of work on all the prompts of a job, a shard at a time.

    One runner lasts for the whole job, so a strategy that it gives up stays given up for the later
    shards. The results that it has already returned are not computed again.

    Parameters
    ----------
    backend : The model that does the work.
    work : The conditions to run, the states to capture and the metric to compute.
    prompts : The prompts of the whole job. Only the shortest and the longest matter here.
    tuning : The number of tokens in a batch to begin with, and the kernel of the linear layers.
    say : A function that shows the user a message, whenever a strategy is given up.
    checks : What an earlier runner checked of the same work on this model. This runner updates the
        dictionary in place, so that a later one need not repeat its checks.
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
        self._shortest = min(prompts, key=_prompt_length)
        self._longest = max(prompts, key=_prompt_length)
        self._strategies = backend.strategies(work, _prompt_length(self._longest))
        # Padding has passed its trial up to the first length. At the second, memory ran out.
        self._safe_padded_length = _prompt_length(self._shortest)
        self._too_long_to_try = math.inf
        self._may_pad = True  # for the prompts that are being run
        self.budget = tuning.budget  # tokens in a batch
        # The unedited states of a whole group are held at once, so a lack of memory sets a limit.
        self.most_prompts: int | None = None  # in a group
        self._checks = {} if checks is None else checks

    @property
    def strategy(self) -> Strategy:
        """The fastest strategy that has not been given up, and is safe for the latest prompts."""
        if self._may_pad:
            return self._strategies[0]
        return next(strategy for strategy in self._strategies if not strategy.pads)

    def run(self, prompts: Sequence[Prompt], progress: Progress = lambda _: None) -> Outcome:
        """Do the work on some prompts, and start them all again after any failure.

        A job calls this once for each shard that this process computes, but also for trials on a
        single prompt. `progress` is told the share that is done, which restarts with each attempt.
        """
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
        """Run some prompts under some conditions, one at a time and in float32 arithmetic.

        `conditions` are indices into `work.conditions`. The outcome has the unedited run first, and
        then these conditions in the order given. If memory runs out, the prompts are split in two.
        """
        work = self._work_with_conditions(conditions)
        try:
            with torch.no_grad(), self._tuning.kernel():
                return self._run_plainly(work, prompts, in_float32=True)
        except Exception as error:
            if not devices.is_out_of_memory(error):
                raise
            if len(prompts) == 1:
                raise LayerclaimsError(
                    f"{self.backend.name} ran out of memory on one text in float32 arithmetic, "
                    "which measures the error of half precision. Offload more weights with a limit "
                    f"in gigabytes, such as {option('max_memory', 8)}."
                ) from error
        devices.release()  # The error held on to the tensors until here.
        middle = len(prompts) // 2
        halves = (prompts[:middle], prompts[middle:])
        return Outcome.joined([self.exact_values(half, conditions) for half in halves])

    def _use_less_memory(self, prompt_count: int, error: Exception) -> None:
        """Halve the size of a group and of a batch, or raise if neither can be smaller."""
        prompt_count = min(prompt_count, self.most_prompts or prompt_count)
        if prompt_count == 1 and self.budget == 1:
            raise too_large() from error
        self.most_prompts = (prompt_count + 1) // 2
        self.budget = (self.budget + 1) // 2
        logger.info("Memory ran out, so a batch now has %d tokens.", self.budget)

    def _report_giving_up(self, what: str, error: Exception) -> None:
        message = f"{what} is given up on this model, because {_cause(error)}"
        logger.info("%s: %s", self.backend.name, message, exc_info=error)
        self._say(message)

    def _give_up_strategy(self, error: Exception) -> None:
        """Move on to the next strategy, or raise if even plain passes have failed."""
        if self.strategy == ONE_AT_A_TIME:
            raise LayerclaimsError(
                f"{self.backend.name} fails on one of the texts, where {_cause(error)}. Check that "
                "the tokenizer is the model's own, or set a lower max_tokens."
            ) from error
        self._report_giving_up(f"the strategy “{self.strategy.name}”", error)
        failed_strategy = self.strategy
        self._strategies.remove(failed_strategy)
        self._checks.pop(failed_strategy, None)

    def _run_in_groups(self, prompts: Sequence[Prompt], progress: Progress) -> Outcome:
        """Make one attempt at these prompts, with at most `most_prompts` of them at a time."""
        self._may_pad = self.backend.checks_itself or self._is_safe_to_pad(prompts)
        size = self.most_prompts or len(prompts)
        outcomes = []
        for start in range(0, len(prompts), size):
            group = prompts[start : start + size]

            def group_progress(share: float, start: int = start, count: int = len(group)) -> None:
                progress((start + share * count) / len(prompts))

            outcome = self.backend.execute(
                self.work, group, self.strategy, self.budget, group_progress
            )
            if self.strategy != ONE_AT_A_TIME and not self.backend.checks_itself:
                self._check_if_new(group, outcome)
            _refuse_non_finite(self.work, group, outcome)
            outcomes.append(outcome)
        return Outcome.joined(outcomes)

    def _work_with_conditions(self, conditions: Sequence[int]) -> Work:
        """Return the work with only these conditions, counted from 0, and no gradients."""
        chosen = [self.work.conditions[number] for number in conditions]
        return replace(self.work, conditions=chosen, gradients=False)

    def _run_plainly(
        self, work: Work, prompts: Sequence[Prompt], *, in_float32: bool = False
    ) -> Outcome:
        with Float32Arithmetic() if in_float32 else nullcontext():
            return self.backend.execute(work, prompts, ONE_AT_A_TIME, self.budget)

    def _compare(
        self, work: Work, strategy: Strategy, prompts: Sequence[Prompt], fast: Outcome
    ) -> None:
        """Raise `Disagreement` unless plain passes reproduce `fast`, which `strategy` computed.

        `fast` must hold exactly these prompts and this work's runs. In half precision we also run
        them in float32, to learn how much of a difference is mere rounding.
        """
        plain = self._run_plainly(work, prompts)
        _refuse_non_finite(work, prompts, plain)
        exact = None
        if self.backend.dtype in HALF_PRECISION:
            exact = self._run_plainly(work, prompts, in_float32=True)
        difference = tolerances.disagreement(work, strategy, fast, plain, exact)
        if difference:
            raise Disagreement(difference)

    def _is_safe_to_pad(self, prompts: Sequence[Prompt]) -> bool:
        """Tell whether padding works up to the length of these prompts, and try it if need be.

        One trial with the job's longest prompt usually settles this for every shard. If that trial
        does not fit in memory, the longest of these prompts is tried. If neither fits, these
        prompts go without padding, but shorter ones may still have it.
        """
        longest_here = max(prompts, key=_prompt_length)
        for long_prompt in (self._longest, longest_here):
            length = _prompt_length(long_prompt)
            is_untried = self._safe_padded_length < length < self._too_long_to_try
            if is_untried and any(strategy.pads for strategy in self._strategies):
                self._try_padding(long_prompt)
                if self._too_long_to_try == length:
                    devices.release()
        return _prompt_length(longest_here) <= self._safe_padded_length

    def _try_padding(self, long_prompt: Prompt) -> None:
        """Give up every strategy that mixes lengths, if a long prompt disturbs the job's shortest.

        It does so if the model mixes in its padding, or changes its rules with a batch's length as
        LongRoPE does. Shards hold similar lengths, so their own checks could miss that.
        """
        work = self._work_with_conditions([])
        try:
            pair = [self._shortest, long_prompt]
            together = self.backend.execute(work, pair, FULL_PASSES, budget=_UNLIMITED_BUDGET)
            padded_shortest = together.take(prompts=[0], runs=[0])
            self._compare(work, FULL_PASSES, [self._shortest], padded_shortest)
        except LayerclaimsError:
            raise
        except Exception as error:
            if devices.is_out_of_memory(error):
                self._too_long_to_try = _prompt_length(long_prompt)
                logger.info(
                    "Memory ran out in a trial of padding to %d tokens.", self._too_long_to_try
                )
            else:
                self._report_giving_up("padding", error)
                self._strategies = [strategy for strategy in self._strategies if not strategy.pads]
        else:
            self._safe_padded_length = _prompt_length(long_prompt)

    def _check_if_new(self, prompts: Sequence[Prompt], outcome: Outcome) -> None:
        """Check a sample of one group's outcome, if the group asks something new of the strategy.

        Every fast strategy is checked on its first group. If that had a single prompt, it is
        checked again on the first that has several, since only then can prompts disturb one
        another.

        With our own mask, a model may go wrong only past some length, as one with local attention
        does. So prefix caching is also checked whenever a prompt is longer or a batch is wider.
        """
        checked = self._checks.get(self.strategy, Checked())
        length = max(map(_prompt_length, prompts))
        is_longer = length > checked.length or outcome.widest_sequence > checked.width
        is_first = checked.prompt_count == 0
        is_first_with_several = checked.prompt_count == 1 and len(prompts) > 1
        needs_full_check = is_first or is_first_with_several
        if not (needs_full_check or (is_longer and self.strategy.reuses_prefixes)):
            return

        # Shared sequences are packed in the order of the prompts' ids. The last prompt in one lies
        # furthest from its true positions, so it is always in the sample.
        last_packed_first = sorted(
            range(len(prompts)), key=lambda index: prompts[index].tree.ids, reverse=True
        )
        chosen = {last_packed_first[0]}
        if needs_full_check:
            chosen.add(min(last_packed_first, key=lambda index: _prompt_length(prompts[index])))
        if needs_full_check or length > checked.length:
            chosen.add(max(last_packed_first, key=lambda index: _prompt_length(prompts[index])))
        sample_indices = sorted(chosen)
        sample = [prompts[index] for index in sample_indices]

        every_run = range(outcome.values.shape[1])
        conditions = _telling_conditions(outcome.take(sample_indices, every_run))
        runs = [0, *(1 + number for number in conditions)]  # Run 0 is the unedited one.
        fast = outcome.take(sample_indices, runs)
        self._compare(self._work_with_conditions(conditions), self.strategy, sample, fast)

        self._checks[self.strategy] = Checked(
            max(checked.length, length),
            max(checked.width, outcome.widest_sequence),
            max(checked.prompt_count, len(prompts)),
        )


def _telling_conditions(outcome: Outcome) -> list[int]:
    """Pick up to two conditions that would best reveal an error, as indices into the work's.

    One moves the logits most of all, and the other most among the first quarter. A sweep over
    blocks lists its lowest blocks first, and their edits pass through the most of the model.
    """
    if outcome.values.shape[1] == 1:  # There is only the unedited run.
        return []
    sizes = tolerances.edit_sizes(outcome).sum(axis=0)
    first_quarter = sizes[: (len(sizes) + 3) // 4]
    return sorted({int(sizes.argmax()), int(first_quarter.argmax())})


def _refuse_non_finite(work: Work, prompts: Sequence[Prompt], outcome: Outcome) -> None:
    """Raise if any result is NaN or infinite, and name a prompt that has such a result."""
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
