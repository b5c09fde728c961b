"""Run a study's experiments on a simulated model, for a rehearsal.

A real model gives a head one effect on a row, whichever experiment measures it. The simulated
model does so too: it draws noise for each row and cell of a site, and every experiment reads that
noise. An edit of several heads has the sum of their noise. So heads that were chosen for their luck
in one experiment are lucky again in another on the same rows, and are not on fresh rows.

Cells are independent of each other, which is the hardest case for a test that searches them.
"""

import itertools
import math
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.errors import TooLarge
from layerclaims.methods.interventions import results, simulated_metrics
from layerclaims.methods.interventions.experimenter import Experimenter
from layerclaims.methods.interventions.prompts import Prompt
from layerclaims.methods.interventions.simulated_metrics import TRACE, RunNoise
from layerclaims.methods.interventions.specs import Chosen, Procedure
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.noise import MAX_NUMBERS, Noise, Simulation

Head = tuple[int, int]  # a block, and a head of that block

_SHARED = 0.9  # of the variance of two different procedures at one site, on the same rows
# Procedures that differ only in these settings give a row and a cell the very same noise.
_NO_PART_OF_THE_NOISE = {"heads", "site", "draws", "alternative", "group", "direct"}


@dataclass(frozen=True)
class _RowPlaces:
    """Where an experiment's rows lie among those of all the experiments. Each has shape (rows,)."""

    texts: Array
    groups: Array
    signs: Array  # -1 where text and source are swapped, which reverses the effect of a patch


def _head_sets(
    chosen: Sequence[Head], heads: int, draws: int, rng: np.random.Generator
) -> list[list[Head]]:
    """List the chosen heads, then random ones of the same blocks, or all sets if they are few."""
    blocks = sorted({block for block, _ in chosen})
    counts = {block: sum(block == other for other, _ in chosen) for block in blocks}
    if math.prod(math.comb(heads, count) for count in counts.values()) <= draws + 1:
        options = []
        for block, count in counts.items():
            options.append(itertools.combinations([(block, head) for head in range(heads)], count))
        every_set = [list(itertools.chain(*parts)) for parts in itertools.product(*options)]
        return [list(chosen), *(others for others in every_set if set(others) != set(chosen))]
    head_sets = [list(chosen)]
    for _ in range(draws):
        drawn: list[Head] = []
        for block, count in counts.items():
            drawn += [(block, head) for head in rng.permutation(heads)[:count].tolist()]
        head_sets.append(drawn)
    return head_sets


def _parsed(names: str | Iterable[str]) -> list[Head]:
    """Turn names such as "9.6" into heads."""
    heads = set()
    for name in [names] if isinstance(names, str) else names:
        block, head = name.split(".")
        heads.add((int(block), int(head)))
    return sorted(heads)


class SimulatedModel:
    """One model's results for a study's experiments, with or without a planted effect."""

    def __init__(
        self, experimenters: Mapping[str, Experimenter], noise: Noise, simulation: Simulation
    ) -> None:
        self._experimenters = experimenters
        self._noise = noise
        self._simulation = simulation
        self._text_numbers: dict[Hashable, int] = {}
        self._group_numbers: dict[Hashable, int] = {}
        self._rows_of_files: dict[str, Sequence[Prompt]] = {}
        self._places = {name: self._place(each) for name, each in experimenters.items()}

    def run_experiments(self) -> Arrays:
        """Return the arrays of a fixture. Experiments that choose their heads run last."""
        stored = Arrays()
        waiting = self._experimenters.values()
        for experimenter in sorted(waiting, key=lambda each: isinstance(each.how.heads, Chosen)):
            heads = experimenter.how.heads
            if isinstance(heads, Chosen):
                sweep = self._experimenters[heads.of].result(stored, ())
                heads = tuple(sweep.cells(heads.top))
            if experimenter.how.method in ("score", "lens", "attention"):
                arrays = self._readout(experimenter)
            else:
                arrays = self._edit(experimenter, _parsed(heads or ()))
            stored |= experimenter.stored(arrays)
        return stored

    def _place(self, experimenter: Experimenter) -> _RowPlaces:
        """Number an experiment's rows. Rows that share a text or a line of a file are one."""
        prompts, spec = experimenter.prompts, experimenter.spec
        first_reading = prompts.rows
        if spec.file:
            first_reading = self._rows_of_files.setdefault(str(spec.file), prompts.rows)
        texts, groups, signs = [], [], []
        for row, first, unit in zip(prompts.rows, first_reading, prompts.units.names, strict=True):
            text = first.text.text.strip()
            group = (spec.group, unit) if spec.group else text
            texts.append(self._text_numbers.setdefault(text, len(self._text_numbers)))
            groups.append(self._group_numbers.setdefault(group, len(self._group_numbers)))
            is_swapped = first.source and row.text.text == first.source.text != first.text.text
            signs.append(-1 if is_swapped else 1)
        return _RowPlaces(np.array(texts), np.array(groups), np.array(signs))

    def _positions(self, experimenter: Experimenter) -> int:
        """Guess the first prompt's length, with its start token, as there is no tokenizer here."""
        words = re.findall(r"\w+|\S", experimenter.prompts.rows[0].text.text)
        return 1 + self._simulation.tokens_per_word * len(words)

    def _cell_shape(self, experimenter: Experimenter) -> tuple[int, ...]:
        how, places = experimenter.how, experimenter.prompts.places
        sizes = {
            "layer": len(how.layers) or self._simulation.blocks + 1,
            "block": self._simulation.blocks,
            "position": self._positions(experimenter),
            "place": len(places or ()),
            "head": self._simulation.heads,
        }
        return tuple(sizes[name] for name in results.axis_names(how, places))

    def _field(self, experimenter: Experimenter, name: str, shape: tuple[int, ...]) -> Array:
        """Draw standard normal noise of shape (rows, *shape). Half of it belongs to the group."""
        texts, groups = len(self._text_numbers), len(self._group_numbers)
        if max(texts, groups) * math.prod(shape) > MAX_NUMBERS:
            raise TooLarge(
                f"A placebo of the experiment {experimenter.name} is over {MAX_NUMBERS:,} numbers. "
                "Give the experiment fewer rows, places or draws."
            )
        rng, places = self._noise.stream(f"{name} {shape}"), self._places[experimenter.name]
        of_texts = rng.standard_normal((texts, *shape), np.float32)
        of_groups = rng.standard_normal((groups, *shape), np.float32)
        return floats((of_texts[places.texts] + of_groups[places.groups]) / np.sqrt(2))

    def _row_noise(
        self, experimenter: Experimenter, site: str, shape: tuple[int, ...], variant: str = ""
    ) -> Array:
        """Draw noise of shape (rows, *shape), which is mostly shared by this site's experiments."""
        signs = self._places[experimenter.name].signs
        if self._simulation.is_noiseless:
            # Half of the rows lie just above their mean, as a share such as `change > 0` needs.
            trace = np.resize([-TRACE, TRACE], len(signs))
            return floats(np.multiply.outer(trace, np.ones(shape)))
        procedure = experimenter.how.model_dump_json(exclude=_NO_PART_OF_THE_NOISE)
        shared = self._field(experimenter, site, shape)
        private = self._field(experimenter, f"{site} {procedure} {variant}", shape)
        noise = np.sqrt(_SHARED) * shared + np.sqrt(1 - _SHARED) * private
        return floats(noise * signs.reshape(-1, *[1] * len(shape)))

    def _effects(self, name: str, shape: tuple[int, ...]) -> Array:
        """Return the effect that is planted in each cell, with this shape."""
        effects = np.full(shape, float(self._simulation.effect))
        if self._simulation.is_uneven:
            effects *= self._noise.stream(f"signs of {name}").choice([-1, 1], shape)
        return effects

    def _readout(self, experimenter: Experimenter) -> Arrays:
        how, shape = experimenter.how, self._cell_shape(experimenter)
        noise = self._row_noise(
            experimenter, "heads" if how.method == "attention" else "run", shape
        )
        effects = self._effects(experimenter.name, shape)
        positions = self._positions(experimenter)
        return {"by_row": simulated_metrics.readout(how, effects, noise, positions)}

    def _noise_of_heads(
        self, experimenter: Experimenter, chosen: Sequence[Head], variant: str
    ) -> Array:
        """Sum the noise of each set of heads. The shape is (rows, *cells, 1 + draws)."""
        # A registration may name a head beyond the size that was guessed for the model.
        blocks = max(self._simulation.blocks, *(block + 1 for block, _ in chosen))
        heads = max(self._simulation.heads, *(head + 1 for _, head in chosen))
        shape = (blocks, *self._cell_shape(experimenter), heads)
        by_head = np.moveaxis(self._row_noise(experimenter, "heads", shape, variant), 1, -2)
        rng = self._noise.stream(f"random heads of {experimenter.name}")
        head_sets = np.array(_head_sets(chosen, heads, experimenter.how.draws, rng))
        sums = by_head[..., head_sets[..., 0], head_sets[..., 1]].sum(axis=-1)
        return floats(sums / np.sqrt(len(chosen)))

    def _edit_noise(self, experimenter: Experimenter, heads: Sequence[Head], variant: str) -> Array:
        """Draw the noise of shape (rows, *cells, 1 + draws), with the edit itself first."""
        how, shape = experimenter.how, self._cell_shape(experimenter)
        if heads:
            return self._noise_of_heads(experimenter, heads, variant)
        if not how.direction:
            return self._row_noise(experimenter, how.site, shape, variant)[..., np.newaxis]
        site = f"{how.site} at {how.layer}"
        of_direction = self._row_noise(experimenter, f"{site}, {how.direction}", shape, variant)
        of_draws = self._row_noise(experimenter, f"{site}, random", (*shape, how.draws), variant)
        return np.concatenate([of_direction[..., np.newaxis], of_draws], axis=-1)

    def _edit(self, experimenter: Experimenter, heads: Sequence[Head]) -> Arrays:
        how: Procedure = experimenter.how
        unedited_noise = self._row_noise(experimenter, "run", ())
        source_noise = self._row_noise(experimenter, "source", ())
        if self._simulation.is_noiseless:  # so that a gap of zero is exactly zero
            unedited_noise = source_noise = np.zeros(len(unedited_noise))
        arrays = Arrays()
        for prefix in ["", "direct/"] if how.direct is True else [""]:
            variant = "direct" if prefix or how.direct == "only" else "total"
            edit_noise = self._edit_noise(experimenter, heads, variant)
            effects = np.zeros(edit_noise.shape[1:])  # random heads and directions have none
            effects[..., 0] = self._effects(prefix + experimenter.name, effects.shape[:-1])
            noise = RunNoise(unedited_noise, source_noise, edit_noise)
            runs = simulated_metrics.edit(how, effects, noise, self._simulation)
            arrays["unedited"] = runs.unedited
            if how.method == "patch":
                arrays["source"] = runs.source
            arrays[f"{prefix}by_row"] = runs.edited[..., 0]
            if heads or how.direction:
                arrays[f"{prefix}draws"] = runs.edited.mean(axis=0)
        return arrays
