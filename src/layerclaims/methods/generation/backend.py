"""Do the runner's work by generating replies, and check each batch against plain forward passes."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch

from layerclaims.methods.generation import batching
from layerclaims.methods.generation.batching import Batch
from layerclaims.methods.generation.costs import Costs
from layerclaims.methods.generation.decoding import Decoder
from layerclaims.methods.generation.runs import (
    NO_TOKEN,
    Decoding,
    ReplyCondition,
    ReplyPrompt,
    ReplyRun,
)
from layerclaims.methods.interventions.plans import Setting
from layerclaims.models.execution import Progress
from layerclaims.models.hooked_model import HookedModel
from layerclaims.models.precision import HALF_PRECISION, Float32Arithmetic
from layerclaims.models.prompts import Prompt
from layerclaims.models.runner import Disagreement
from layerclaims.models.strategies import ONE_AT_A_TIME, REUSE_PREFIXES, Strategy
from layerclaims.models.tolerances import LOGIT_TOLERANCE
from layerclaims.models.work import Outcome, Work
from layerclaims.stats.arrays import Array

_OWN_SEQUENCES = Strategy("a sequence for each reply", pads=True)
_OWN_SEQUENCES_UNPADDED = Strategy("a sequence for each reply, without padding")
_AMPLIFIED_FACTOR = 20  # by which the tolerance grows in a model that amplifies rounding
_HALF_PRECISION_FACTOR = 4


def stop_tokens(setting: Setting) -> list[int]:
    """List the tokens that end a reply, as the model's files and its tokenizer name them."""
    generation_config = getattr(setting.model.model, "generation_config", None)
    declared = getattr(generation_config, "eos_token_id", None)
    tokens = set(declared) if isinstance(declared, list | tuple) else {declared}
    tokens.add(setting.tokens.tokenizer.eos_token_id)
    return sorted(token for token in tokens if token is not None)


def _largest_difference(witnesses: Array, others: Array) -> float:
    """Compare two arrays of shape (runs, witnesses). A shift of all the logits does not count."""
    differences = witnesses.astype(np.float64) - others
    return float(np.abs(differences - differences.mean(axis=1, keepdims=True)).max())


class ReplyBackend:
    """A backend whose prompts are `ReplyPrompt`s, and whose conditions are `ReplyCondition`s.

    Its results are the outcome's extras, with the unedited run first along the axis of runs:

    - "tokens", of shape (prompts, runs, max_new_tokens), has each reply and then NO_TOKEN.
    - "is_finished", of shape (prompts, runs), is 0 where a reply was cut off.
    - "loss" has that shape, and is 0 unless the condition has costs and the prompt is a row.
    - "kl" likewise is 0 unless the condition has costs and the prompt is an unrelated one.
    """

    # The runner would compare whole replies, which one tie within rounding can send two ways.
    checks_itself = True

    def __init__(self, model: HookedModel, decoding: Decoding, stop_tokens: Sequence[int]) -> None:
        self.name = model.sites.name
        self.device = model.network.device
        self.dtype = model.network.dtype
        self._model = model
        self._max_new_tokens = decoding.max_new_tokens
        self._decoder = Decoder(model, decoding, stop_tokens)
        self._costs = Costs(model)

    def strategies(self, work: Work, longest: int) -> list[Strategy]:
        """List the ways to reply to prompts of up to this length, fastest first."""
        strategies = [_OWN_SEQUENCES, _OWN_SEQUENCES_UNPADDED, ONE_AT_A_TIME]
        if self._model.accepts_our_mask(longest + self._max_new_tokens):
            return [REUSE_PREFIXES, *strategies]
        return strategies

    def _plain_witnesses(self, runs: Sequence[ReplyRun]) -> Array:
        """Compute again, by whole passes, the logits that gave each run its last token."""
        logits = [self._decoder.plain_logits(run, run.reply[:-1]) for run in runs]
        return self._decoder.witnesses(torch.cat(logits))

    def _check(self, batch: Batch) -> None:
        """Raise `Disagreement` unless plain passes reproduce the end of two of a batch's replies.

        One has the most tokens, and the other has the most padding before it.
        """
        last_first = [run for lanes in batch for run in lanes][::-1]
        longest = max(last_first, key=lambda run: len(run.prompt_ids) + len(run.reply))
        most_padded = max(batch[0][::-1], key=lambda run: len(run.reply))
        runs = list(dict.fromkeys([longest, most_padded]))
        plain = self._plain_witnesses(runs)
        tolerance = LOGIT_TOLERANCE * (_AMPLIFIED_FACTOR if self._model.amplifies_rounding else 1)
        if self.dtype in HALF_PRECISION:
            with Float32Arithmetic():
                exact = self._plain_witnesses(runs)
            tolerance += _HALF_PRECISION_FACTOR * _largest_difference(plain, exact)
        error = _largest_difference(np.array([run.witnesses for run in runs]), plain)
        if not error <= tolerance:
            raise Disagreement(f"its logits differ from a plain pass's by {error:.1g}")

    def _write_replies(
        self, runs: Sequence[ReplyRun], strategy: Strategy, budget: int, progress: Progress
    ) -> None:
        runs_done = 0
        for batch in batching.batches(runs, strategy, budget, self._max_new_tokens):
            run_count = sum(map(len, batch))

            def report(share: float, done: int = runs_done, count: int = run_count) -> None:
                progress((done + share * count) / len(runs))

            self._decoder.write(batch, strategy, report)
            if strategy != ONE_AT_A_TIME:
                self._check(batch)
            runs_done += run_count

    def execute(
        self,
        work: Work,
        prompts: Sequence[Prompt],
        strategy: Strategy,
        budget: int,
        progress: Progress = lambda _: None,
    ) -> Outcome:
        """Generate every row's reply under every condition, and measure any costs."""
        conditions = list(cast(Sequence[ReplyCondition], work.conditions))
        costed = [condition for condition in conditions if condition.has_costs]
        conditions.insert(0, ReplyCondition(name="no edit", has_costs=bool(costed)))
        cells: dict[ReplyRun, tuple[int, int]] = {}  # each run's prompt and condition, as indices
        for index, prompt in enumerate(cast(Sequence[ReplyPrompt], prompts)):
            for number, condition in enumerate(
                conditions[:1] if prompt.is_unrelated else conditions
            ):
                cells[ReplyRun(prompt, condition)] = index, number
        self._write_replies(list(cells), strategy, budget, progress)

        shape = (len(prompts), len(conditions))
        extras = {name: np.zeros(shape) for name in ("is_finished", "loss", "kl")}
        extras["tokens"] = np.full((*shape, self._max_new_tokens), NO_TOKEN)
        for run, (index, number) in cells.items():
            extras["tokens"][index, number, : len(run.reply)] = run.reply
            extras["is_finished"][index, number] = run.is_finished
            if run.prompt.is_unrelated:
                divergences = self._costs.divergences(run, costed, budget)
                extras["kl"][index] = [divergences.get(condition, 0) for condition in conditions]
        with_loss = [
            run for run in cells if run.condition.has_costs and not run.prompt.is_unrelated
        ]
        if with_loss:
            for run, loss in zip(with_loss, self._costs.losses(with_loss, budget), strict=True):
                extras["loss"][cells[run]] = loss
        no_metric = np.full(shape, np.nan)
        return Outcome(no_metric, no_metric[:, 0], np.empty((*shape, 0)), extras=extras)
