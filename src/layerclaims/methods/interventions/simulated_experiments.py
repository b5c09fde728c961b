"""Run a study's experiments on a simulated model, for a rehearsal.

A real model gives a head one effect on a row, whichever experiment measures it. The simulated
model does so too: it draws noise for each row and cell of a site, and every experiment reads that
noise. An edit of several heads has the sum of their noise. So heads that were chosen for their luck
in one experiment are lucky again in another on the same rows, and are not on fresh rows.

Cells are independent of each other, which is the hardest case for a test that searches them.
"""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.errors import TooLarge
from layerclaims.methods.interventions import simulated_metrics
from layerclaims.methods.interventions.blocks import Head, head_sets
from layerclaims.methods.interventions.direction_edits import DirectionSpec
from layerclaims.methods.interventions.experimenter import Experimenter, makes_a_choice
from layerclaims.methods.interventions.plans import BLOCKS, Attachment, ModelShape
from layerclaims.methods.interventions.replacing import ReplacingSpec
from layerclaims.methods.interventions.simulated_metrics import TRACE, RunNoise
from layerclaims.methods.interventions.spec import SiteEditSpec
from layerclaims.methods.interventions.tables import PromptRow
from layerclaims.stats.arrays import Array, floats
from layerclaims.stats.noise import MAX_NUMBERS, Noise, SimulationSettings
from layerclaims.stats.sample import Sample

# The share of their variance that two different procedures have in common, at one site and row.
_SHARED = 0.9
# Procedures that differ only in these settings give a row and a cell the very same noise.
_NO_PART_OF_THE_NOISE = {"heads", "site", "draws", "alternative", "group", "direct"}


@dataclass(frozen=True)
class _RowNumbers:
    """Where an experiment's rows lie among those of all the experiments.

    `texts` and `groups` hold each row's index into the study's noise. Each array has shape (rows,).
    """

    texts: Array
    groups: Array
    signs: Array  # -1 where text and source are swapped, which reverses the effect of a patch


class SimulatedModel:
    """One model's results for a study's experiments, with or without a planted effect."""

    def __init__(
        self,
        experimenters: Mapping[str, Experimenter],
        noise: Noise,
        simulation: SimulationSettings,
    ) -> None:
        self._experimenters = experimenters
        self._noise = noise
        self._simulation = simulation
        self._text_numbers: dict[Hashable, int] = {}
        self._group_numbers: dict[Hashable, int] = {}
        self._rows_of_files: dict[tuple[object, ...], Sequence[PromptRow]] = {}
        self._row_numbers = {
            name: self._number_rows(experimenter) for name, experimenter in experimenters.items()
        }

    def run_experiments(self) -> Arrays:
        """Return the arrays of a fixture. Experiments that choose their heads run last."""
        stored = Arrays()
        for experimenter in sorted(self._experimenters.values(), key=makes_a_choice):
            spec = experimenter.spec
            special_arrays = spec.simulate(_RowsOf(self, experimenter))
            if special_arrays is not None:
                stored |= experimenter.stored(special_arrays)
                continue
            if spec.choice:
                sweep = self._experimenters[spec.choice.of].result(stored, ())
                spec, _ = spec.with_choice(sweep)
            if spec.makes_edits:
                heads = spec.named_heads if isinstance(spec, ReplacingSpec) else []
                arrays = self._edit(experimenter, heads)
            else:
                arrays = self._readout(experimenter)
            stored |= experimenter.stored(arrays | self._unsimulated_arrays(experimenter))
        return stored

    def _number_rows(self, experimenter: Experimenter) -> _RowNumbers:
        """Number an experiment's rows. Rows that share a text or a line of a file are one."""
        table, spec, file = experimenter.table, experimenter.spec, experimenter.registered.file
        first_reading = table.rows  # the rows as the first experiment on this file read them
        if file:
            selection = (file, *sorted(experimenter.registered.only.items()))
            first_reading = self._rows_of_files.setdefault(selection, table.rows)
        texts, groups, signs = [], [], []
        for row, first, unit in zip(table.rows, first_reading, table.units.names, strict=True):
            text = first.text.text.strip()
            group = (spec.group, unit) if spec.group else text
            texts.append(self._text_numbers.setdefault(text, len(self._text_numbers)))
            groups.append(self._group_numbers.setdefault(group, len(self._group_numbers)))
            is_swapped = first.source and row.text.text == first.source.text != first.text.text
            signs.append(-1 if is_swapped else 1)
        return _RowNumbers(np.array(texts), np.array(groups), np.array(signs))

    def _positions(self, experimenter: Experimenter) -> int:
        """Guess the first prompt's length, with its start token, as there is no tokenizer here."""
        words = re.findall(r"\w+|\S", experimenter.table.rows[0].text.text)
        return 1 + self._simulation.tokens_per_word * len(words)

    def _cell_shape(self, experimenter: Experimenter) -> tuple[int, ...]:
        model = ModelShape(self._simulation.blocks, self._simulation.heads)
        places, positions = experimenter.table.places, self._positions(experimenter)
        return experimenter.spec.cell_shape(model, places, positions)

    def _unsimulated_arrays(self, experimenter: Experimenter) -> Arrays:
        """Give the labels of chosen blocks, and plain noise for any captured states."""
        spec, arrays = experimenter.spec, Arrays()
        if "block" in spec.axis_names(has_places=False):
            arrays[BLOCKS] = np.array(spec.block_numbers(self._simulation.blocks))
        for name, cells in spec.vector_arrays().items():
            arrays[name] = self._grouped_noise(experimenter, name, (*cells, self._noise.width))
        return arrays

    def _grouped_noise(
        self, experimenter: Experimenter, name: str, shape: tuple[int, ...]
    ) -> Array:
        """Draw standard normal noise of shape (rows, *shape). One name always gives the same noise.

        The rows of one group share half of its variance.
        """
        texts, groups = len(self._text_numbers), len(self._group_numbers)
        if max(texts, groups) * math.prod(shape) > MAX_NUMBERS:
            raise TooLarge(
                f"A placebo of the experiment {experimenter.name} is over {MAX_NUMBERS:,} numbers. "
                "Give the experiment fewer rows, places or draws."
            )
        rng = self._noise.stream(f"{name} {shape}")
        rows = self._row_numbers[experimenter.name]
        of_texts = rng.standard_normal((texts, *shape), np.float32)
        of_groups = rng.standard_normal((groups, *shape), np.float32)
        return floats((of_texts[rows.texts] + of_groups[rows.groups]) / np.sqrt(2))

    def _row_noise(
        self, experimenter: Experimenter, site: str, shape: tuple[int, ...], variant: str = ""
    ) -> Array:
        """Draw noise of shape (rows, *shape), which is mostly shared by this site's experiments."""
        signs = self._row_numbers[experimenter.name].signs
        if self._simulation.is_noiseless:
            # Half of the rows lie just above their mean, as a share such as `change > 0` needs.
            trace = np.resize([-TRACE, TRACE], len(signs))
            return floats(np.multiply.outer(trace, np.ones(shape)))
        procedure = experimenter.spec.model_dump_json(exclude=_NO_PART_OF_THE_NOISE)
        shared = self._grouped_noise(experimenter, site, shape)
        private = self._grouped_noise(experimenter, f"{site} {procedure} {variant}", shape)
        noise = np.sqrt(_SHARED) * shared + np.sqrt(1 - _SHARED) * private
        return floats(noise * signs.reshape(-1, *[1] * len(shape)))

    def _effects(self, name: str, shape: tuple[int, ...]) -> Array:
        """Return the effect that is planted in each cell, with this shape."""
        effects = np.full(shape, float(self._simulation.effect))
        if self._simulation.is_uneven:
            effects *= self._noise.stream(f"signs of {name}").choice([-1, 1], shape)
        if self._simulation.is_in_one_cell:
            effects.flat[:-1] = 0
        return effects

    def _readout(self, experimenter: Experimenter) -> Arrays:
        """Simulate the arrays of an experiment that edits nothing."""
        spec, shape = experimenter.spec, self._cell_shape(experimenter)
        noise = self._row_noise(
            experimenter, "heads" if spec.metric_name == "attention" else "run", shape
        )
        effects = self._effects(experimenter.name, shape)
        positions = self._positions(experimenter)
        return {"by_row": simulated_metrics.readout(spec, effects, noise, positions)}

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
        sets = np.array(head_sets(chosen, heads, experimenter.spec.draw_count, rng))
        sums = by_head[..., sets[..., 0], sets[..., 1]].sum(axis=-1)
        return floats(sums / np.sqrt(len(chosen)))

    def _edit_noise(self, experimenter: Experimenter, heads: Sequence[Head], variant: str) -> Array:
        """Draw the noise of shape (rows, *cells, 1 + draws), with the edit itself first."""
        spec, shape = experimenter.spec, self._cell_shape(experimenter)
        if heads:
            return self._noise_of_heads(experimenter, heads, variant)
        if not (isinstance(spec, DirectionSpec) and spec.direction):
            site: str = spec.site if isinstance(spec, SiteEditSpec) else "the user's sites"
            return self._row_noise(experimenter, site, shape, variant)[..., np.newaxis]
        site = f"{spec.site} at {spec.layer}"
        of_direction = self._row_noise(experimenter, f"{site}, {spec.direction}", shape, variant)
        of_draws = self._row_noise(experimenter, f"{site}, random", (*shape, spec.draws), variant)
        return np.concatenate([of_direction[..., np.newaxis], of_draws], axis=-1)

    def _edit(self, experimenter: Experimenter, heads: Sequence[Head]) -> Arrays:
        """Simulate the arrays of an edit. `heads` are those that it edits together, if any."""
        spec = experimenter.spec
        unedited_noise = self._row_noise(experimenter, "run", ())
        source_noise = self._row_noise(experimenter, "source", ())
        if self._simulation.is_noiseless:  # so that a gap of zero is exactly zero
            unedited_noise = source_noise = np.zeros(len(unedited_noise))
        arrays = Arrays()
        for prefix, variant in zip(["", "direct/"], spec.paths, strict=False):
            edit_noise = self._edit_noise(experimenter, heads, variant)
            effects = np.zeros(edit_noise.shape[1:])  # random heads and directions have none
            effects[..., 0] = self._effects(prefix + experimenter.name, effects.shape[:-1])
            effects[..., 0] *= spec.relative_effects(experimenter.table.places)
            noise = RunNoise(unedited_noise, source_noise, edit_noise)
            runs = simulated_metrics.edit(spec, effects, noise, self._simulation)
            arrays["unedited"] = runs.unedited
            if spec.restores:
                arrays["source"] = runs.source
            arrays[f"{prefix}by_row"] = runs.edited[..., 0]
            if heads or spec.direction_name:
                arrays[f"{prefix}draws"] = runs.edited.mean(axis=0)
        return arrays


@dataclass(frozen=True)
class _RowsOf:
    """The `SimulatedRows` of one experiment."""

    model: SimulatedModel
    experimenter: Experimenter

    @property
    def simulation(self) -> SimulationSettings:
        return self.model._simulation

    @property
    def sample(self) -> Sample:
        return self.experimenter.sample(())

    @property
    def attachment(self) -> Attachment | None:
        return self.experimenter.attachment

    def noise(self, name: str, shape: tuple[int, ...]) -> Array:
        return self.model._row_noise(self.experimenter, name, shape)

    def effects(self, shape: tuple[int, ...]) -> Array:
        return self.model._effects(self.experimenter.name, shape)

    def rng(self, name: str) -> np.random.Generator:
        return self.model._noise.stream(f"{name} of {self.experimenter.name}")
