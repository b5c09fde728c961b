"""What an experiment does to the states: its cells, and the edit in each."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions.aligning import Row, Run
from layerclaims.methods.interventions.directions import Direction
from layerclaims.methods.interventions.editing import Operation, Point, Unedited, indices
from layerclaims.methods.interventions.packing import Edit, Task
from layerclaims.methods.interventions.random_directions import DirectionSet, refuse_other_width
from layerclaims.methods.interventions.specs import Procedure
from layerclaims.models.sites import Sites

HeadSet = dict[int, tuple[int, ...]]  # by block
Cell = tuple[int, Task]  # with its place among a row's results


def head_sets(how: Procedure, blocks: int, heads: int, rng: np.random.Generator) -> list[HeadSet]:
    """The chosen heads, and then random ones of the same blocks: all such sets, if they are few."""
    chosen: dict[int, set[int]] = {}
    for block, head in how.head_numbers:
        if block >= blocks or head >= heads:
            raise LayerclaimsError(
                f"The model has no head {block}.{head}. Name one from 0.0 to "
                f"{blocks - 1}.{heads - 1}."
            )
        chosen.setdefault(block, set()).add(head)
    own = {block: tuple(sorted(each)) for block, each in sorted(chosen.items())}
    if math.prod(math.comb(heads, len(each)) for each in own.values()) <= how.draws + 1:
        every = itertools.product(
            *(itertools.combinations(range(heads), len(e)) for e in own.values())
        )
        others = (dict(zip(own, each, strict=True)) for each in every)
        return [own, *(each for each in others if each != own)]

    def drawn(count: int) -> tuple[int, ...]:
        return tuple(sorted(rng.choice(heads, count, replace=False).tolist()))

    return [own, *({block: drawn(len(e)) for block, e in own.items()} for _ in range(how.draws))]


def mean_key(how: Procedure, row: Row, run: Run, place: int, node: int) -> tuple[str, int, int]:
    """Name the states that a node's state is averaged with, for a mean ablation.

    When every position is edited, rows of one `within` are averaged position by position. Without
    a `within`, all positions are averaged together, except the first, which is unlike any other.
    """
    if "all" not in str(how.at) or run.places[place] != run.nodes:
        return row.within, place, 0
    position = int(row.positions[node])
    return row.within, place, position if row.within else min(position, 1)


class Plan:
    """One experiment's cells on one model. A variant is a head, a set of them or a direction."""

    def __init__(
        self, how: Procedure, sites: Sites, direction: Direction | None, seed: int
    ) -> None:
        self.how, self.sites, self.site, self.depth = how, sites, how.edited, len(sites.blocks)
        self.heads = int(sites.heads or 0) if self.site == "heads" else 0
        self.blocks = how.edited_blocks(self.depth)
        self.variants = self.heads or 1
        self.directions: DirectionSet | None = None
        self._masks: dict[int, Tensor] = {}  # by block, of shape (variants, heads)
        if how.heads:
            sets = head_sets(how, self.depth, self.heads, np.random.default_rng(seed))
            self.variants = len(sets)
            for block in self.blocks:
                self._masks[block] = torch.zeros(len(sets), self.heads, dtype=torch.bool)
                for variant, head_set in enumerate(sets):
                    self._masks[block][variant, list(head_set[block])] = True
        elif direction is not None:
            self.directions = DirectionSet(how, direction, self.depth, seed)
            self.variants = 1 + how.draws
        elif self.heads:
            self._masks = dict.fromkeys(self.blocks, torch.eye(self.heads, dtype=torch.bool))
        self._keys: dict[tuple[str, int, int], int] = {}
        self._means: dict[int, Tensor] = {}

    @property
    def points(self) -> list[Point]:
        """The unedited states that it needs."""
        if self.how.method == "lens":
            return [("residual", block) for block in range(self.depth + 1)]
        last = [("residual", self.depth)] * bool(self.how.direct)
        return [*((self.site, block) for block in self.blocks), *last]

    @property
    def uses_means(self) -> bool:
        return self.how.method == "ablate" and self.how.using == "mean"

    def _keyed(self, row: Row, side: int, place: int) -> list[int]:
        """Number the mean that each node of a place belongs to, in the text (0) or source (-1)."""
        run = row.runs[side]
        keys = [mean_key(self.how, row, run, place, node) for node in run.places[place]]
        return [self._keys.setdefault(key, len(self._keys)) for key in keys]

    def average(self, rows: Sequence[Row], bases: Iterable[Unedited]) -> None:
        """Find the mean states, of the sources if there are any."""
        places = range(len(rows[0].text.places))
        counts = Counter(key for row in rows for p in places for key in self._keyed(row, -1, p))
        if any(key not in counts for row in rows for p in places for key in self._keyed(row, 0, p)):
            raise LayerclaimsError("A text has a position that no source has. Use sources as long.")
        sizes = torch.tensor([counts[key] for key in range(len(counts))])[:, None]
        for base in bases:
            own = [(n, row, p) for n, row in enumerate(base.rows) for p in places]
            nodes = [node for n, row, p in own for node in base.number(n, row.runs[-1].places[p])]
            keys = torch.tensor([key for _, row, p in own for key in self._keyed(row, -1, p)])
            for block in self.blocks:
                x = base.states[self.site, block][nodes].cpu().double()
                sums = self._means.setdefault(block, x.new_zeros(len(sizes), x.shape[-1]))
                sums.index_add_(0, keys, x / sizes[keys])

    def operation(self, base: Unedited) -> Operation:
        how = self.how

        def lens(_: int, x: Tensor, donors: Tensor, layers: Tensor) -> Tensor:
            found = x.clone()
            for layer in layers.unique().tolist():
                states = base.states["residual", layer]
                found[layers == layer] = states[donors[layers == layer].to(states.device)].to(x)
            return found

        def apply(block: int, x: Tensor, donors: Tensor, variants: Tensor) -> Tensor:
            if self.uses_means:
                target = self._means[block].float().to(x)[donors]
            else:
                is_copied = how.method == "patch" or how.using == "resample"
                target = base.states[self.site, block][donors] if is_copied else torch.zeros_like(x)
            if self.directions is not None:
                refuse_other_width(self.directions.direction, self.site, x.shape[1])
                units = self.directions.units(block, variants)
                if how.method == "steer":
                    return x + (units * how.scale * self.directions.length(block)).to(x)
                distances = ((target - x).float() * units).sum(dim=1, keepdim=True)
                return x + (units * distances).to(x)
            if not self._masks:
                return target
            mask = self._masks[block].to(x.device)[variants]
            return torch.where(mask.repeat_interleave(x.shape[1] // self.heads, dim=1), target, x)

        return Operation("residual", lens) if how.method == "lens" else Operation(self.site, apply)

    def stages(self, base: Unedited) -> Iterator[Iterator[Cell]]:
        """The cells that start at each block in turn. A row's are by block, place and variant."""
        if self.how.method == "lens":
            yield (
                (layer, Task(n, row.text, [Edit(self.depth, spots, base.number(n, spots), layer)]))
                for n, row in enumerate(base.rows)
                for spots in [row.text.spots]
                for layer in range(self.depth + 1)
            )
            return
        stages = [self.blocks] if self.how.heads else [[block] for block in self.blocks]
        for stage, blocks in enumerate(filter(None, stages)):
            yield self._cells(base, stage, blocks)

    def _cells(self, base: Unedited, stage: int, blocks: Sequence[int]) -> Iterator[Cell]:
        for n, row in enumerate(base.rows):
            counter = itertools.count(stage * len(row.text.places) * self.variants)
            for place, nodes in enumerate(row.text.places):
                donors = base.number(n, row.runs[-1].places[place])
                donors = self._keyed(row, 0, place) if self.uses_means else donors
                first_variant = place * self.variants if self.directions else 0
                for variant in range(first_variant, first_variant + self.variants):
                    edits = [Edit(block, nodes, donors, variant) for block in blocks]
                    yield next(counter), Task(n, row.text, edits)

    def direct(self, base: Unedited, tasks: Sequence[Task]) -> tuple[Operation, list[Task]]:
        """The same edits, which now reach only the last state, and no later block."""
        apply, last = self.operation(base).apply, base.states["residual", self.depth]
        starts = list(itertools.accumulate((len(each.run.spots) for each in tasks), initial=0))
        change = last.new_zeros(starts[-1], last.shape[1])
        for place, block in enumerate(edit.block for edit in tasks[0].edits):
            read = [
                (
                    start + task.run.spots.index(node),
                    task.row,
                    Edit(block, [node], [donor], own.variant),
                )
                for start, task in zip(starts, tasks, strict=False)
                for own in [task.edits[place]]
                for node, donor in zip(own.nodes, own.donors, strict=True)
                if node in task.run.spots
            ]
            if read:
                x = base.states[self.site, block][[base.number(r, e.nodes)[0] for _, r, e in read]]
                both = apply(block, x, *indices([edit for *_, edit in read], x.device)), x
                new, old = (self.sites.written(self.site, block, each) for each in both)
                change[[spot for spot, *_ in read]] += (new - old).to(change)

        def add(block: int, x: Tensor, donors: Tensor, variants: Tensor) -> Tensor:
            return x + change[donors]

        return Operation("residual", add), [
            task._replace(edits=[Edit(self.depth, task.run.spots, range(start, stop))])
            for task, (start, stop) in zip(tasks, itertools.pairwise(starts), strict=True)
        ]
