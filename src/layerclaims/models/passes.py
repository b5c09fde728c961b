"""Do a piece of work on some prompts, by one strategy. `runner` chooses and checks the strategy.

The unedited runs come first, and leave a `Baseline`. The conditions then run in groups, by the
first block that they edit. In a causal model an edit changes nothing below its block or before its
position, so a fast strategy takes all of that from the baseline.
"""

from collections import defaultdict
from collections.abc import Sequence

from layerclaims.models import strategies
from layerclaims.models.edit_planning import edited_batches
from layerclaims.models.edited_runs import EditedPass
from layerclaims.models.execution import Execution, Progress
from layerclaims.models.hooked_model import HookedModel
from layerclaims.models.prompts import Prompt
from layerclaims.models.strategies import Strategy
from layerclaims.models.unedited_runs import run_unedited
from layerclaims.models.work import ATTENTION_PATTERN, HIDDEN_STATE, Outcome, Point, Work


class Passes:
    """The backend that does work on a transformers model, through hooks on its sites."""

    checks_itself = False

    def __init__(self, model: HookedModel) -> None:
        self.model = model
        self.name = model.sites.name
        self.device = model.network.device
        self.dtype = model.network.dtype

    def strategies(self, work: Work, longest: int) -> list[Strategy]:
        """List the ways to do this work on prompts of up to this length, fastest first."""
        network = self.model.network
        captured_sites = {capture.site for capture in work.captures}
        needs_whole_passes = (
            work.gradients
            or not network.has_block_list
            or ATTENTION_PATTERN in captured_sites
            or (HIDDEN_STATE in captured_sites and network.projects)
        )
        if needs_whole_passes:
            return list(strategies.PLAIN_STRATEGIES)
        candidates = []
        needs_plain_rounding = work.metric is not None and self.model.amplifies_rounding
        if self.model.accepts_our_mask(longest) and network.is_causal and not needs_plain_rounding:
            candidates.append(strategies.REUSE_PREFIXES)
        candidates += [strategies.SKIP_BLOCKS, strategies.SKIP_BLOCKS_UNPADDED]
        return [*candidates, *strategies.PLAIN_STRATEGIES]

    def execute(
        self,
        work: Work,
        prompts: Sequence[Prompt],
        strategy: Strategy,
        budget: int,
        progress: Progress = lambda _: None,
    ) -> Outcome:
        """Do the work in batches of about `budget` tokens."""
        execution = Execution(self.model, work, prompts, strategy, budget)
        run_unedited(execution, _points_to_keep(work, strategy))
        _run_conditions(execution, progress)
        return execution.recorder.finish()


def _points_to_keep(work: Work, strategy: Strategy) -> set[Point]:
    """Find the points whose unedited states the edited runs will need."""
    points = set()
    for condition in work.conditions:
        for edit in condition.edits:
            points.update([edit.point, *edit.reads])
        if condition.edits and strategy.skips_blocks:
            points.add(Point("residual", min(edit.point.block for edit in condition.edits)))
    if points and strategy.reuses_prefixes:
        for capture in work.captures:
            points.update(capture.points)
    return points


def _run_conditions(execution: Execution, progress: Progress) -> None:
    """Run every condition on every prompt, grouped by the block at which the run starts."""
    work = execution.work
    conditions_by_block: dict[int, list[int]] = defaultdict(list)
    # The unedited run is made once more if its gradients are wanted.
    for condition in range(0 if work.gradients else 1, 1 + len(work.conditions)):
        blocks = [edit.point.block for edit in work.edits_of(condition)]
        first_block = min(blocks, default=0) if execution.strategy.skips_blocks else 0
        conditions_by_block[first_block].append(condition)

    costs = {}  # A condition costs about as much as the blocks from its first on.
    for first_block, conditions in conditions_by_block.items():
        costs[first_block] = len(conditions) * (execution.model.sites.depth + 1 - first_block)
    cost_so_far = 0
    for first_block, conditions in conditions_by_block.items():
        run_count = 0
        for batch in edited_batches(execution, conditions, first_block):
            execution.note_width(batch)
            EditedPass(execution, batch, first_block).run()
            run_count += len(batch.runs)
            share = run_count / (len(conditions) * len(execution.prompts))
            progress((cost_so_far + share * costs[first_block]) / sum(costs.values()))
        cost_so_far += costs[first_block]
