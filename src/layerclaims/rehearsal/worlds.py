"""A study whose evidence is made up, in the shape that its models have."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, cast

from layerclaims._memo import memoise
from layerclaims.errors import Defect, Remark
from layerclaims.evidence.fixtures import Fixture, Provenance
from layerclaims.evidence.states import SERVED, TARGET, States
from layerclaims.registration.schema import POOLINGS
from layerclaims.stats.noise import Noise
from layerclaims.study import Model, Study, identity
from layerclaims.study.providers import Extracted

USUAL = 12, 384  # the blocks and the width of a model whose own nothing here tells
KINSHIP = 0.9  # of the variance of a gate's two models, which is common to them


class World(NamedTuple):
    """How much of the labels the models carry, and their baselines."""

    seed: tuple[int, ...]
    effect: float = 0
    baselines: float = 0


def shape(model: Model) -> tuple[int, int] | None:
    """The blocks and the width, from a fixture, fresh or stale, or from the model's folder."""
    if (made := model.extracted.stored()) and made.width:
        return made.blocks, made.width
    with suppress(OSError, ValueError, StopIteration):
        if folder := identity.folder(model.study, model.id, None) or model.study.root / model.id:
            config = json.loads((folder / "config.json").read_bytes())
            blocks = next(
                config[k] for k in ("num_hidden_layers", "n_layer", "n_layers") if k in config
            )
            return blocks, next(config[k] for k in ("hidden_size", "n_embd", "dim") if k in config)
    return None


class _Placebo(Extracted):
    def is_present(self) -> bool:
        return True

    def inspect(self) -> Iterator[Remark | Defect]:
        yield from self.study.kind.inspect(self.arrays(), None)

    @memoise
    def fixture(self) -> Fixture:
        study, name, spec = cast(Staged, self.study), self.model, self.spec
        kind, world, (blocks, width) = study.kind, study.world, study.shapes[name]
        pooling = kind.pooling(spec.pooling)
        request = kind.request(name, pooling)
        layers = request.select(blocks) if request else [*range(blocks + 1)]
        number = study.registration.model_ids.index(name)
        noise = Noise(layers, width, world.seed, number, KINSHIP if world.baselines else 0)
        array, owners = kind.placebo(noise, world.effect, spec.prompt)
        poolings = (pooling,) if request or pooling in (TARGET, SERVED) else POOLINGS
        states = dataclasses.replace(
            States.of(array, pooling), poolings=poolings, blocks=blocks, kept=layers, owners=owners
        )
        arrays = kind.reduce(name, states, pooling, spec.prompt)
        arrays |= kind.measure(name, states, pooling, spec.prompt, arrays, None, study.failures)
        arrays |= kind.simulated(name, noise, world.effect, blocks)
        made = Provenance(
            model=name,
            revision=name,
            checksum=name,
            stimuli_digest="",
            origin="imported",
            recipe={"pooling": pooling},
            rule="a placebo",
            dtype="float32",
            device="cpu",
            blocks=blocks,
            width=width,
            extracted_at="",
        )
        return Fixture(made, arrays)


class Staged(Study):
    """It shares the real study's data, and none of its evidence or of what comes from that."""

    def __init__(self, real: Study, shapes: dict[str, tuple[int, int]], world: World) -> None:
        vars(self).update({k: v for k, v in vars(real).items() if k not in ("_memo", "selected")})
        self.shapes, self.world = shapes, world
        self.failures: dict[str, str] = {}  # why a measurement could not run, by its name
        self._baselines: Study = self
        if world.baselines != world.effect:
            self._baselines = Staged(real, shapes, world._replace(effect=world.baselines))

    @memoise
    def model(self, name: str) -> Model:
        return Model(self, name, self._baselines.model, sources=(_Placebo,))
