"""An experiment's results for some rows, by the fastest way that agrees with the plain one."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions import packing
from layerclaims.methods.interventions.aligning import Row, Run, attended
from layerclaims.methods.interventions.editing import Editor, Operation, Unedited
from layerclaims.methods.interventions.operations import Cell, Plan
from layerclaims.methods.interventions.packing import Edit, Task
from layerclaims.models import devices
from layerclaims.models.network import TOO_LARGE, Network
from layerclaims.models.sites import Sites
from layerclaims.models.tuning import Tuning
from layerclaims.stats.arrays import Array

# How far two ways to a metric may differ: this much, and a hundredth of that share of its size.
# The short cut gets half, as it stands for cells that are not checked. The other ways do the plain
# way's own arithmetic, in batches.
TOLERANCES = {torch.float32: 1e-3, torch.float16: 0.2, torch.bfloat16: 1.0}
_WINDOWS = ("sliding_window", "attention_chunk_size", "window_size")


def _trial() -> Row:
    """Two texts of one length, which start alike. Each is scored on a token at its end."""
    runs = [Run(n := tuple(range(s, s + 7)), 7, n[-1:], ((0, 5),), (1,), 1, (n,)) for s in (0, 7)]
    parents = tuple(node - 1 if node % 7 else -1 for node in range(14))
    return Row((*range(5, 12), 5, *range(12, 18)), parents, runs[0], runs[1])


class Sweeper:
    """Gives each row its unedited metric, its source's, each cell's, and any direct effects."""

    def __init__(
        self, model: Any, sites: Sites, plan: Plan, tuning: Tuning, *, causal: bool
    ) -> None:
        self.plan, self.sites, self.tuning = plan, sites, tuning
        self.alone = Editor(model, sites, plan.how.metric, 0, shortcut=False, skips=False)
        plain = replace(self.alone, budget=2 * tuning.budget)
        faster = [replace(plain, shortcut=True, skips=True)] * causal + [replace(plain, skips=True)]
        self.editors = [*(faster if sites.blocks else ()), plain, self.alone]
        self._causal = causal
        self._trusted = range(0)  # the lengths between which the first editor was checked

    @property
    def way(self) -> str:
        first = self.editors[0]
        return "short cut" if first.shortcut else "whole texts" if first.skips else "whole passes"

    def _agree(self, found: Array, expected: Array) -> bool:
        tolerance = TOLERANCES[self.sites.network.dtype] / (2 if self.editors[0].shortcut else 1)
        return bool(np.allclose(found, expected, tolerance / 100, tolerance, equal_nan=True))

    def check(self) -> None:
        """Refuse a model on which a patch does not do what it must."""
        try:
            self._check()
        except LayerclaimsError:
            raise
        except Exception as error:  # architectures refuse a hook in many ways
            if devices.is_out_of_memory(error):
                raise LayerclaimsError(TOO_LARGE) from error
            cause = f"it fails under a hook ({error!s:.100})"
            raise self.sites.refusal(self.plan.site, cause) from error

    @torch.inference_mode()
    def _check(self) -> None:
        row, plan, sites = _trial(), self.plan, self.sites
        editor, last = replace(self.editors[-2], metric="logprob"), len(sites.blocks)
        ids = torch.tensor(row.ids, device=sites.network.device).view(2, -1)
        logits = editor.model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits
        if self._causal != torch.allclose(logits[0, 0], logits[1, 0], 1e-4, 1e-5):
            kind = "causal" if self._causal else "masked"
            raise LayerclaimsError(
                f"{sites.name} does not read as a {kind} model does. Use another."
            )
        text, source = logits[:, -1].float().log_softmax(dim=-1)[:, 5].tolist()
        whole = [("residual", block) for block in {0, last // 2, last}] if plan.points else []
        base = editor.unedited([row], [*whole, *plan.points])
        if not self._agree(base.values[0], np.array([text, source])):
            raise LayerclaimsError(
                f"{sites.name} does not make its logits token by token, with its output "
                "embeddings. Use another model, or a measurement with hooks of your own."
            )

        def patched(site: str, blocks: Sequence[Sequence[int]], donor: Run) -> Array:
            copy = Operation(site, lambda block, _, donors, __: base.states[site, block][donors])
            edits = ([Edit(b, row.text.nodes, donor.nodes) for b in own] for own in blocks)
            return editor.edited(base, copy, [Task(0, row.text, own) for own in edits])

        assert row.source
        if whole and not self._agree(
            patched("residual", [[block] for _, block in whole], row.source), np.array(source)
        ):
            raise sites.refusal(plan.site, "a patch of the whole stream lacks the source's logits")
        if plan.blocks and not self._agree(
            patched(plan.site, [plan.blocks], row.text), np.array(text)
        ):
            raise sites.refusal(plan.site, "a patch from the same text changes its logits")

    def _slices(self, cells: Iterator[Cell]) -> Iterator[tuple[list[int], list[Task]]]:
        """So few at a time that their edited states take no more room than some batches."""

        def size(cell: Cell) -> int:
            return max(len(cell[1].edits[0].nodes), len(cell[1].run.spots))

        for some in packing.filled(cells, size, 16 * self.tuning.budget):
            yield [place for place, _ in some], [task for _, task in some]

    def _values(self, editor: Editor, base: Unedited, tasks: Sequence[Task]) -> Array:
        found = []
        if self.plan.how.direct != "only":
            found.append(editor.edited(base, self.plan.operation(base), tasks))
        if self.plan.how.direct:
            found.append(editor.edited(base, *self.plan.direct(base, tasks)))
        return np.array(found)

    def _results(
        self, editor: Editor, rows: Sequence[Row], advance: Callable[[float], None]
    ) -> Array:
        """Shape (rows, 2 + cells), and as many cells again for direct effects."""
        base, stages = editor.unedited(rows, self.plan.points), []
        every = list(self.plan.stages(base))
        for stage, cells in enumerate(every):
            found = [self._values(editor, base, tasks) for _, tasks in self._slices(cells)]
            stages.append(np.hstack(found).reshape(len(found[0]), len(rows), -1))
            left = len(every) - stage - 1  # a stage's work is as the blocks from its own on
            advance(1 - left * (left + 1) / (len(every) * (len(every) + 1)))
        return np.hstack([base.values, *(np.concatenate(stages, axis=2) if stages else ())])

    def _is_right(self, row: Row, results: Array) -> bool:
        """Whether a row's unedited runs, and its cells that moved most, are as they are alone."""
        base = self.alone.unedited([row], self.plan.points)
        cells = results[2:].reshape(self.plan.how.results, -1)
        moved = np.abs(cells[0] - results[0])
        wanted = (
            {int(moved.argmax()), int(moved[: -(-len(moved) // 4)].argmax())} if cells.size else ()
        )
        own = [cell for stage in self.plan.stages(base) for cell in stage if cell[0] in wanted]
        if not self._agree(results[:2], base.values[0]):
            return False
        together = replace(self.alone, budget=self.editors[0].budget * self.editors[0].shortcut)
        batches = [[cell] for cell in own] if self.plan.how.direct else filter(None, [own])
        return all(
            self._agree(cells[:, list(places)], self._values(together, base, tasks))
            for places, tasks in (zip(*batch, strict=True) for batch in batches)
        )

    def _checked(self, rows: Sequence[Row], advance: Callable[[float], None]) -> Array | None:
        editor, lengths = self.editors[0], [int(row.positions.max()) + 1 for row in rows]
        windows = (getattr(self.sites.network.config, name, None) for name in _WINDOWS)
        if editor.shortcut and any(type(w) is int and 0 < w < max(lengths) for w in windows):
            return None
        found = self._results(editor, rows, advance)
        ends = {end(lengths) for end in (min, max)}.difference(self._trusted)
        if editor is not self.alone:
            if not all(self._is_right(rows[n], found[n]) for n in map(lengths.index, ends)):
                return None
        known = [*lengths, *self._trusted]
        self._trusted = range(min(known), max(known) + 1)
        return found

    @torch.inference_mode()
    def __call__(
        self, rows: Sequence[Row], advance: Callable[[float], None] = lambda _: None
    ) -> Tensor:
        """`advance` is told the share that is done, which starts again if a way is given up."""
        with self.tuning.kernel():
            while True:
                editor = self.editors[0]
                try:
                    if (found := self._checked(rows, advance)) is not None:
                        return torch.tensor(found, dtype=torch.float32)
                except LayerclaimsError:
                    raise
                except Exception as error:  # architectures refuse a mask or a cache in many ways
                    if devices.is_out_of_memory(error) and editor.budget > 64:
                        editor.budget //= 2
                        continue
                    if editor is self.alone:
                        said = TOO_LARGE if devices.is_out_of_memory(error) else None
                        raise LayerclaimsError(
                            said or f"{self.sites.name} fails on a row ({error!s:.200}). Check it."
                        ) from error
                self.editors, self._trusted = self.editors[1:], range(0)

    @torch.inference_mode()
    def average(self, shards: Sequence[Sequence[Row]]) -> None:
        """By whole passes, so that every process has the same means."""
        points, editor = self.plan.points, self.editors[-2]
        with self.tuning.kernel():
            bases = (editor.unedited(rows, points) for rows in shards)
            self.plan.average(list(itertools.chain(*shards)), bases)

    @torch.inference_mode()
    def draw_directions(self, shards: Sequence[Sequence[Row]]) -> None:
        """Draw the random directions from whole passes, so that every process has the same."""
        assert self.plan.directions
        points, editor = self.plan.points, self.editors[-2]
        with self.tuning.kernel():
            bases = (editor.unedited(rows, points) for rows in shards)
            self.plan.directions.draw(list(itertools.chain(*shards)), bases, causal=self._causal)


class Attending:
    """Gives each row two NaNs, and its attention by block, place and head."""

    way = "eager attention"

    def __init__(self, network: Network, name: str, tuning: Tuning) -> None:
        self.network, self.sites, self.tuning = network, Sites(network, name), tuning

    def _patterns(self, ids: Tensor) -> Sequence[Tensor]:
        model = self.network.model
        before = model.config._attn_implementation
        model.set_attn_implementation("eager")  # as the others never form the pattern
        try:
            inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
            found = (
                getattr(self.network.call(inputs, output_attentions=True), "attentions", None) or ()
            )
        finally:
            model.set_attn_implementation(before)
        shape = len(ids), self.sites.heads, ids.shape[1], ids.shape[1]
        if len(found) != self.network.depth or any(getattr(e, "shape", 0) != shape for e in found):
            raise self.sites.refusal("attention", "some block gives no pattern for each head")
        return found

    @torch.inference_mode()
    def __call__(
        self, rows: Sequence[Row], advance: Callable[[float], None] = lambda _: None
    ) -> Tensor:
        found: dict[int, Tensor] = {}
        tasks = [Task(n, row.text) for n, row in enumerate(rows)]
        for packed in packing.whole(rows, tasks, self.tuning.budget):
            ids = torch.tensor([rows[n].ids for n in packed.tasks], device=self.network.device)
            with self.tuning.kernel():
                patterns = self._patterns(ids)
            for lane, n in enumerate(packed.tasks):
                keys = torch.tensor(attended(rows[n].ids, rows[n].to))
                queries = torch.zeros(len(rows[n].text.places), len(keys))
                for place, nodes in enumerate(rows[n].text.places):
                    queries[place, list(nodes)] = keys[list(nodes)].any(dim=1).float()
                paid = torch.stack([(p[lane].float().cpu() * keys).sum(dim=-1) for p in patterns])
                own = (paid @ (queries / queries.sum(dim=1, keepdim=True)).T).transpose(1, 2)
                found[n] = torch.cat([torch.full((2,), torch.nan), own.flatten()])
        advance(1)
        return torch.stack([found[n] for n in range(len(rows))])
