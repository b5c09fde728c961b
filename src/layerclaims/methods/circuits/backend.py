"""Do the runner's work edge by edge, and check first that a model's graph is what it seems."""

import functools
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from layerclaims.errors import LayerclaimsError
from layerclaims.methods.circuits import activations
from layerclaims.methods.circuits.activations import Activations
from layerclaims.methods.circuits.circuit_pass import CircuitPasses
from layerclaims.methods.circuits.conditions import EDGE_SCORES, EdgeCondition
from layerclaims.methods.circuits.gradient_pass import GradientPasses
from layerclaims.methods.circuits.wiring import Wiring, find_wiring, refusal
from layerclaims.methods.interventions.replacing import Replacement, from_source
from layerclaims.models import devices, self_check
from layerclaims.models.execution import Execution, Progress
from layerclaims.models.hooked_model import HookedModel
from layerclaims.models.layout import Batch
from layerclaims.models.metrics import AnswerMetric
from layerclaims.models.network import too_large
from layerclaims.models.passes import Passes
from layerclaims.models.precision import HALF_PRECISION, Float32Arithmetic
from layerclaims.models.prompts import Prompt
from layerclaims.models.runner import Checked
from layerclaims.models.strategies import FULL_PASSES, Strategy
from layerclaims.models.tolerances import LOGIT_TOLERANCE
from layerclaims.models.unedited_runs import run_unedited
from layerclaims.models.work import Outcome, Work


class GraphPasses(Passes):
    """A backend whose conditions are `EdgeCondition`s.

    If the work asks for gradients, it scores every edge. The work then has no condition, and the
    gradient is taken on the text; or it has the one condition that keeps no edge, and the gradient
    is averaged over `steps` runs from the source on. Either way the first pass repeats a run that
    the runner can check.

    `wiring` is the model's graph of edges, with the modules of each block that it hooks.
    `replacement` gives the states that an ablated edge carries, such as those of the source.
    """

    def __init__(
        self, model: HookedModel, wiring: Wiring, replacement: Replacement, steps: int = 1
    ) -> None:
        super().__init__(model)
        self._wiring = wiring
        self._replacement = replacement
        self._steps = steps

    def strategies(self, work: Work, longest: int) -> list[Strategy]:
        """List the ways to run prompts of up to `longest` tokens, fastest first.

        `Passes` allows only full forward passes for work with gradients. This backend takes its
        gradients in passes of its own, so it lists the strategies of the same metric without them.
        """
        return super().strategies(Work(metric=work.metric), longest)

    def execute(
        self,
        work: Work,
        prompts: Sequence[Prompt],
        strategy: Strategy,
        budget: int,
        progress: Progress = lambda _: None,
    ) -> Outcome:
        """Make the unedited runs, and then run every circuit or score every edge, by batch.

        `budget` is the number of tokens in a batch, padding included.
        """
        execution = Execution(self.model, work, prompts, strategy, budget)
        if not (work.conditions or work.gradients):
            run_unedited(execution, ())
            return execution.outcome
        run_unedited(execution, self._wiring.sender_points())
        if work.gradients:
            shape = (len(prompts), self._wiring.graph.edge_count)
            execution.outcome.extras[EDGE_SCORES] = np.zeros(shape, np.float32)

        prompts_done = 0
        for batch in activations.batches(execution, self._wiring, self._replacement):
            execution.note_width(batch)

            def report(share: float, done: int = prompts_done, size: int = len(batch.runs)) -> None:
                progress((done + share * size) / len(prompts))

            run_batch = self._score_edges if work.gradients else self._run_circuits
            run_batch(execution, batch, report)
            prompts_done += len(batch.runs)
        return execution.outcome

    def _run_circuits(self, execution: Execution, batch: Batch, progress: Progress) -> None:
        """Record the metric of one batch under each condition. Run 0 is the unedited one."""
        states = Activations(execution, batch, self._replacement)
        passes = CircuitPasses(execution, self._wiring, batch, states)
        for number, condition in enumerate(execution.work.conditions, 1):
            assert isinstance(condition, EdgeCondition)
            logits = passes.logits(condition.kept_mask(self._wiring.graph))
            execution.evaluate([run._replace(condition=number) for run in batch.runs], logits)
            progress(number / len(execution.work.conditions))

    def _score_edges(self, execution: Execution, batch: Batch, progress: Progress) -> None:
        """Add one batch's scores to the outcome.

        Only the first pass is recorded. It is the text's run for EAP, and the source's for EAP-IG.
        """
        metric = execution.work.metric
        starts_at_source = bool(execution.work.conditions)
        assert metric is not None

        def unrecorded_metric(logits: Tensor) -> Tensor:
            return metric(execution.predictions(batch.runs, logits))

        states = Activations(execution, batch, self._replacement)
        passes = GradientPasses(execution, self._wiring, batch, states)
        first_runs = [run._replace(condition=int(starts_at_source)) for run in batch.runs]
        # The first argument places the embeddings between the source's, at 0, and the text's, at 1.
        passes.run(0 if starts_at_source else 1, functools.partial(execution.evaluate, first_runs))
        for step in range(1, self._steps):
            progress(step / self._steps)
            passes.run(step / self._steps, unrecorded_metric)
        passes.add_scores(execution.outcome.extras[EDGE_SCORES])
        progress(1)


@dataclass
class CheckedGraph:
    """A model's wiring, once it has passed its check.

    Attributes
    ----------
    attribution_checks : What the runner has checked of attribution on this model. Those checks
        cost as much as scoring 30 prompts does, so a later call need not repeat them.
    """

    wiring: Wiring
    attribution_checks: dict[Strategy, Checked] = field(default_factory=dict)


_CHECKED_GRAPHS: WeakKeyDictionary[HookedModel, CheckedGraph] = WeakKeyDictionary()


def _check_both_extremes(model: HookedModel, wiring: Wiring) -> None:
    """With every edge kept, a run must be that of the text; and with none, that of the source."""
    prompt = self_check.trial_prompt()
    assert prompt.source is not None
    metric = AnswerMetric("logprob")
    # Neither condition lists an edge, so the first removes no edge and the second keeps none.
    work = Work([EdgeCondition(removes=True), EdgeCondition()], metric=metric)
    is_half = model.network.dtype in HALF_PRECISION
    with torch.no_grad(), Float32Arithmetic() if is_half else nullcontext():
        backend = GraphPasses(model, wiring, from_source)
        outcome = backend.execute(work, [prompt], FULL_PASSES, budget=1000)
        plain = Passes(model).execute(
            Work(metric=metric), [prompt, prompt.source], FULL_PASSES, 1000
        )

    # The sum of the senders rounds otherwise than the stream does, which some models amplify.
    tolerance = LOGIT_TOLERANCE * (10 if model.amplifies_rounding else 1)
    # The witnesses are a few of each run's logits, of the shape (prompts, runs, witnesses).
    errors = np.abs(outcome.witnesses[0, 1:] - plain.witnesses[:, 0]).max(axis=1)
    if not errors[0] <= tolerance:
        raise refusal(model.sites, "keeping every edge did not reproduce the text's logits")
    if not errors[1] <= tolerance:
        raise refusal(model.sites, "keeping no edge did not reproduce the source's logits")


def checked_graph(model: HookedModel) -> CheckedGraph:
    """Find and check a model's graph the first time that it is asked for, or refuse it by name."""
    if model not in _CHECKED_GRAPHS:
        try:
            wiring = find_wiring(model.sites)
            _check_both_extremes(model, wiring)
        except LayerclaimsError:
            raise
        except Exception as error:  # Architectures refuse a hook in many ways.
            if devices.is_out_of_memory(error):
                raise too_large() from error
            raise refusal(
                model.sites, f"it fails when its heads run apart ({error!s:.100})"
            ) from error
        _CHECKED_GRAPHS[model] = CheckedGraph(wiring)
    return _CHECKED_GRAPHS[model]
