"""Running a model with edits: whole, or only where they can change anything.

In a causal model an edit changes nothing below its block or before its position. The short cut
keeps the unedited run's keys and values, passes over the lower blocks, and computes only the later
tokens. The model's own `forward` still does all the arithmetic.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import DynamicCache
from transformers.activations import NewGELUActivation

from layerclaims.methods.interventions import packing, scoring
from layerclaims.methods.interventions.aligning import Row
from layerclaims.methods.interventions.packing import Edit, Packed, Task
from layerclaims.models.sites import Sites, first_input, with_first
from layerclaims.stats.arrays import Array

Point = tuple[str, int]  # a site and a block
_HEAD: Point = "the head's input", 0


class Operation(NamedTuple):
    """`apply` takes a block and some of its states, with the donor and the variant of each."""

    site: str
    apply: Callable[[int, Tensor, Tensor, Tensor], Tensor]


@dataclass
class Unedited:
    """Some rows' runs. `states` have a row for each node: see `number`."""

    rows: Sequence[Row]
    stride: int
    states: dict[Point, Tensor] = field(default_factory=dict)
    past: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    columns: Array | None = None
    predictions: dict[int, Tensor] = field(default_factory=dict)  # by row, as log-probabilities
    values: Array = field(default_factory=lambda: np.empty(0))  # by row: the text's, the source's

    def number(self, row: int, nodes: Iterable[int]) -> list[int]:
        return [row * self.stride + node for node in nodes]


class _Past(DynamicCache):  # type: ignore[misc]
    """Keeps each block's keys and values; or given `rows`, puts theirs before the new ones."""

    def __init__(self, kept: dict[int, tuple[Tensor, Tensor]], rows: Array | None) -> None:
        super().__init__()
        self._kept, self._rows = kept, rows

    def update(self, keys: Tensor, values: Tensor, block: int, *_: Any, **__: Any) -> Any:
        if self._rows is None:
            self._kept[block] = keys.contiguous(), values.contiguous()
            return self._kept[block]
        both = zip(self._kept[block], (keys, values), strict=True)
        return tuple(torch.cat([old[self._rows], new], dim=-2) for old, new in both)


@contextmanager
def _forward(module: nn.Module, other: Callable[..., Any]) -> Iterator[None]:
    own = vars(module).get("forward")  # as accelerate sets
    vars(module)["forward"] = other
    try:
        yield
    finally:
        del vars(module)["forward"]
        vars(module).update({"forward": own} if own else {})


def _passing(output: Any, *args: Any, **kwargs: Any) -> Any:
    return with_first(output, first_input(args, kwargs))


def indices(edits: Sequence[Edit], device: torch.device) -> tuple[Tensor, Tensor]:
    """The donor and the variant of each of their nodes."""
    donors = [donor for each in edits for donor in each.donors]
    variants = [each.variant for each in edits for _ in each.donors]
    return torch.tensor(donors, device=device), torch.tensor(variants, device=device)


@dataclass
class Editor:
    """`budget` is the tokens of a batch. Without `shortcut`, every run has its whole text.

    With `skips` alone, a run starts at its first edit's block and is otherwise a plain pass. It so
    rounds as one does, which matters where the logits are in the hundreds, as Pythia-160M's are.
    """

    model: Any
    sites: Sites
    metric: str
    budget: int
    shortcut: bool
    skips: bool

    @property
    def _compares(self) -> bool:
        return self.metric in ("kl", "agreement")

    @functools.cached_property
    def _slow_activations(self) -> list[nn.Module]:
        """GPT-2's spells out, in eight steps, a formula that torch has in one."""
        return [each for each in self.model.modules() if type(each) is NewGELUActivation]

    def _inputs(self, base: Unedited, packed: Packed, *, is_first: bool) -> dict[str, Any]:
        network, lanes = self.sites.network, list(zip(packed.rows, packed.nodes, strict=True))
        ids = np.array([np.take(base.rows[row].ids, nodes) for row, nodes in lanes])
        found = {"input_ids": ids, "attention_mask": (packed.nodes >= 0).astype(int)}
        if packed.sees is not None:
            found["position_ids"] = np.array([base.rows[r].positions[n] for r, n in lanes])
            found["attention_mask"] = packed.sees[:, None]
        inputs: dict[str, Any] = {
            k: torch.from_numpy(v).to(network.device) for k, v in found.items()
        }
        if packed.sees is None:
            return inputs | ({"use_cache": False} if hasattr(network.config, "use_cache") else {})
        mask = torch.where(inputs["attention_mask"], 0, torch.finfo(network.dtype).min)
        past = _Past(base.past, None if is_first else packed.rows)
        is_renamed = "cache" in inspect.signature(self.model.forward).parameters
        name = "cache" if is_renamed else "past_key_values"
        return inputs | {"attention_mask": mask.to(network.dtype), name: past}

    @contextmanager
    def _reading(self, base: Unedited, packed: Packed, tasks: Sequence[Task]) -> Iterator[None]:
        """Let the head see only the spots, and compute only the logits that the metric needs."""
        head, count = self.model.get_output_embeddings(), packed.nodes.size
        spots = [
            slots.get(node, count + task.row * base.stride + node)
            for task, slots in zip(tasks, packed.slots, strict=True)
            for node in task.run.spots
        ]

        def pick(_: nn.Module, args: Sequence[Tensor]) -> Tensor:
            x = args[0].reshape(count, -1)
            if self.shortcut:
                unedited = base.states.setdefault(_HEAD, x)
                x = torch.cat([x, unedited]) if max(spots) >= count else x
            return x[spots][None]

        def few(x: Tensor) -> Tensor:
            bias = None if head.bias is None else head.bias[base.columns]
            return nn.functional.linear(x, head.weight[base.columns], bias)

        with ExitStack() as hooks:
            hooks.enter_context(head.register_forward_pre_hook(pick))
            if base.columns is not None:
                hooks.enter_context(_forward(head, few))
            yield

    def _values(self, base: Unedited, tasks: Sequence[Task], logits: Tensor) -> Array:
        runs = [each.run for each in tasks]
        if not self._compares:
            return scoring.scored(self.metric, runs, logits, base.columns)
        references = []
        for task, own in zip(tasks, logits.split([len(run.spots) for run in runs]), strict=True):
            if task.row not in base.predictions:
                base.predictions[task.row] = own.log_softmax(dim=-1, dtype=torch.float32)
            reference = base.predictions[task.row]  # which a source of another length lacks
            references.append(reference if len(reference) == len(own) else own * torch.nan)
        return scoring.compared(self.metric, runs, logits, torch.cat(references))

    def _run(
        self, base: Unedited, packed: Packed, tasks: Sequence[Task], *, is_first: bool = False
    ) -> Array:
        with self._reading(base, packed, tasks), ExitStack() as fused:
            for each in self._slow_activations if self.shortcut else ():
                fused.enter_context(_forward(each, nn.GELU("tanh")))
            logits = self.model(**self._inputs(base, packed, is_first=is_first)).logits[0]
        return self._values(base, tasks, logits)

    def unedited(self, rows: Sequence[Row], points: Iterable[Point]) -> Unedited:
        """With the states of these points, and whatever the short cut needs."""
        base = Unedited(rows, max(len(row.ids) for row in rows))
        base.values = np.full((len(rows), 2), np.nan)
        head, points = self.model.get_output_embeddings(), set(points)
        if self.skips and points:
            points |= {("residual", block) for _, block in points}
        if self.shortcut and type(head) is nn.Linear and not head.weight.is_meta:
            base.columns = scoring.columns_needed(self.metric, [r for e in rows for r in e.runs])

        def keep(point: Point, packed: Packed, x: Tensor) -> Tensor:
            if self.shortcut:
                base.states[point] = x.clone()
                return x
            if point not in base.states:
                base.states[point] = x.new_zeros(len(rows) * base.stride, x.shape[-1])
            numbers, is_real = packed.rows[:, None] * base.stride + packed.nodes, packed.nodes >= 0
            base.states[point][numbers[is_real].tolist()] = x[np.flatnonzero(is_real).tolist()]
            return x

        sides = [
            [Task(n, e.runs[side]) for n, e in enumerate(rows) if e.runs[side:]] for side in (0, 1)
        ]
        for tasks in [sides[0] + sides[1]] if self.shortcut else filter(None, sides):
            batches = packing.whole(rows, tasks, self.budget)
            for packed in [packing.trees(rows, tasks)] if self.shortcut else batches:
                own = [tasks[n] for n in packed.tasks]
                with ExitStack() as hooks:
                    for point in points:
                        seeing = functools.partial(keep, point, packed)
                        hooks.enter_context(self.sites.hooked(*point, seeing))
                    values = self._run(base, packed, own, is_first=True)
                is_source = [int(each.run is not rows[each.row].text) for each in own]
                base.values[[each.row for each in own], is_source] = values
        return base

    def _narrowed(self, base: Unedited, operation: Operation, tasks: Sequence[Task]) -> list[Task]:
        """With the nodes that can change. A task of one edit starts at the first that it moves."""
        start, firsts = tasks[0].edits[0].block, [each.edits[0] for each in tasks]
        states = base.states[operation.site, start]
        x = states[[n for t in tasks for n in base.number(t.row, t.edits[0].nodes)]]
        is_moved = iter(
            (operation.apply(start, x, *indices(firsts, x.device)) != x).any(-1).tolist()
        )

        @functools.cache
        def reached(row: int, moved: tuple[int, ...]) -> list[int]:
            run = base.rows[row].text
            if start == len(self.sites.blocks):
                return [node for node in moved if node in run.spots]
            is_after = base.rows[row].sees[:, moved].any(axis=1)
            is_needed = base.rows[row].sees[run.spots, :].any(axis=0)
            return list(np.flatnonzero(is_after & is_needed).tolist())

        found = []
        for task in tasks:
            moved = [node for node in task.edits[0].nodes if next(is_moved)]
            moved += (node for edit in task.edits[1:] for node in edit.nodes)
            found.append(task._replace(nodes=reached(task.row, tuple(moved)) if moved else ()))
        return found

    @contextmanager
    def _skipping(self, base: Unedited, packed: Packed, tasks: Sequence[Task]) -> Iterator[None]:
        """Start at the first edit's block, and leave out the last MLP where nothing is read."""
        sites, start = self.sites, tasks[0].edits[0].block
        numbers = (packed.rows[:, None] * base.stride + packed.nodes.clip(0)).ravel()
        read = [
            s[n] for t, s in zip(tasks, packed.slots, strict=True) for n in t.run.spots if n in s
        ]
        last = (
            sites.parts[-1].mlp[:1] if sites.parts[-1].adds_up and start < len(sites.blocks) else ()
        )

        def trimmed(forward: Callable[..., Any], x: Tensor, *rest: Any) -> Any:
            if rest or not isinstance(
                own := forward(x.reshape(len(numbers), -1)[read][None]), Tensor
            ):
                return forward(x, *rest)
            found = own.new_zeros(len(numbers), own.shape[-1])
            found[read] = own[0]
            return found.view(*x.shape[:-1], -1)

        with ExitStack() as hooks:
            for block in sites.blocks[:start]:
                hooks.enter_context(
                    _forward(block, functools.partial(_passing, sites.outputs[block]))
                )
            for mlp in last if self.shortcut and 0 < len(read) < len(numbers) else ():
                hooks.enter_context(_forward(mlp, functools.partial(trimmed, mlp.forward)))
            states = base.states["residual", start]
            hooks.enter_context(sites.hooked("residual", start, lambda _: states[numbers]))
            yield

    def _with_edits(
        self, base: Unedited, operation: Operation, packed: Packed, tasks: Sequence[Task]
    ) -> Array:
        by_block: dict[int, list[Edit]] = {}  # whose nodes are slots
        for task, slots in zip(tasks, packed.slots, strict=True):
            for block, nodes, donors, variant in task.edits:
                kept = [(slots[n], d) for n, d in zip(nodes, donors, strict=True) if n in slots]
                own = Edit(block, [slot for slot, _ in kept], [d for _, d in kept], variant)
                by_block.setdefault(block, []).append(own)

        def edit(block: int, x: Tensor) -> Tensor:
            x, slots = x.clone(), [slot for each in by_block[block] for slot in each.nodes]
            if slots:
                x[slots] = operation.apply(block, x[slots], *indices(by_block[block], x.device))
            return x if packed.first is None else x[packed.first]

        with ExitStack() as hooks:
            if self.skips:
                hooks.enter_context(self._skipping(base, packed, tasks))
            for block in by_block:
                editing = functools.partial(edit, block)
                hooks.enter_context(self.sites.hooked(operation.site, block, editing))
            return self._run(base, packed, tasks)

    def edited(self, base: Unedited, operation: Operation, tasks: Sequence[Task]) -> Array:
        """The metric of each. They are in order of row, and all start at one block."""
        found, vocabulary = base.values[[each.row for each in tasks], 0], self.model.config
        weight = 1 + vocabulary.get_text_config().vocab_size // 2**16  # of a spot's logits

        def size(task: Task) -> int:
            return max(len(task.nodes), weight * len(task.run.spots) * (base.columns is None))

        places: Sequence[int] = range(len(tasks))
        if self.shortcut:
            tasks = self._narrowed(base, operation, tasks)
            places = [place for place, each in enumerate(tasks) if each.nodes]
            tasks = [tasks[place] for place in places]
            batches = packing.branches(base.rows, tasks, size, self.budget)
        else:
            batches = packing.whole(base.rows, tasks, self.budget)
        for packed in batches:
            own = [tasks[n] for n in packed.tasks]
            found[[places[n] for n in packed.tasks]] = self._with_edits(
                base, operation, packed, own
            )
        return np.asarray(found)
