"""Measure what a condition costs, by scoring finished replies as fixed answers.

Both measures are ordinary work for the shared runner, with its usual strategies and checks.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from layerclaims.methods.generation.runs import ReplyCondition, ReplyPrompt, ReplyRun
from layerclaims.models.hooked_model import HookedModel
from layerclaims.models.metrics import built_in_metric
from layerclaims.models.passes import Passes
from layerclaims.models.prompts import Ids, Prompt, ScoredToken, Scoring, TokenTree
from layerclaims.models.runner import Checked, Runner
from layerclaims.models.strategies import Strategy
from layerclaims.models.tuning import Tuning
from layerclaims.models.work import Outcome, Work
from layerclaims.stats.arrays import Array


def _with_answer(name: str, ids: Ids, reply: Sequence[int]) -> Prompt:
    """Build a prompt with no places, whose one answer is a reply."""
    tree = TokenTree((*ids, *reply[:-1]))
    targets = tuple(ScoredToken(index, token) for index, token in enumerate(reply))
    return Prompt(name, tree, [], Scoring(tuple(range(len(ids) - 1, len(tree))), (targets,)))


def _with_answer_and_places(prompt: ReplyPrompt, reply: Sequence[int]) -> Prompt:
    """Build a prompt whose one answer is a reply, and whose open places go on through that."""
    answered = _with_answer(prompt.name, prompt.tree.ids, reply)
    places = []
    for place in range(len(prompt.places)):
        places.append([node for node in range(len(answered.tree)) if prompt.covers(place, node)])
    return replace(answered, places=places)


class Costs:
    """The costs of some conditions on one model."""

    def __init__(self, model: HookedModel) -> None:
        self._backend = Passes(model)
        self._checks: dict[str, dict[Strategy, Checked]] = {}  # for each kind of work

    def _run(self, kind: str, work: Work, prompts: Sequence[Prompt], budget: int) -> Outcome:
        checks = self._checks.setdefault(kind, {})
        return Runner(self._backend, work, prompts, Tuning(budget), checks=checks).run(prompts)

    def losses(self, runs: Sequence[ReplyRun], budget: int) -> Array:
        """Return the unedited model's mean loss on each run's reply, of the shape (runs,).

        Every reply is scored after its row's own prompt, without any instruction.
        """
        prompts = [_with_answer(run.prompt.name, run.prompt.tree.ids, run.reply) for run in runs]
        work = Work(metric=built_in_metric("loss"))
        return np.asarray(self._run("loss", work, prompts, budget).values[:, 0])

    def divergences(
        self, unedited: ReplyRun, conditions: Sequence[ReplyCondition], budget: int
    ) -> dict[ReplyCondition, float]:
        """Return each condition's mean KL divergence, over the positions of one unedited reply."""
        prompt, metric = unedited.prompt, built_in_metric("kl")
        edited = [condition for condition in conditions if condition.edits]
        divergences = {}
        if edited:
            answered = _with_answer_and_places(prompt, unedited.reply)
            outcome = self._run("edits", Work(edited, metric=metric), [answered], budget)
            divergences = dict(zip(edited, outcome.values[0, 1:].tolist(), strict=True))
        for condition in conditions:
            if condition.instruction is not None:
                # The runner compares a prompt's source with the prompt, as it does an edited run.
                instructed_ids = prompt.instructed[condition.instruction]
                source = _with_answer(prompt.name, instructed_ids, unedited.reply)
                answered = _with_answer(prompt.name, prompt.tree.ids, unedited.reply)
                prompts = [replace(answered, source=source)]
                outcome = self._run("instruction", Work(metric=metric), prompts, budget)
                divergences[condition] = float(outcome.source_values[0])
        return divergences
