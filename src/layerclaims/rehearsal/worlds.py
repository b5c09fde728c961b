"""A study whose evidence is made up, in the shape that its models have."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from layerclaims._memo import memoise
from layerclaims.claims.evidence.fixtures import Fixture, Provenance
from layerclaims.claims.study import Model, Study, identity
from layerclaims.claims.study.providers import Extracted
from layerclaims.datasets.states import SERVED, TARGET, States
from layerclaims.errors import Defect, Remark
from layerclaims.models.request import POOLINGS
from layerclaims.stats.noise import Noise, Simulation

KINSHIP = 0.9  # of the variance of a gate's two models, which is common to them


class World(NamedTuple):
    """One draw of simulated evidence. `Simulation` explains the last three fields."""

    seed: tuple[int, ...]
    effect: float = 0  # planted in the models; 0 is a placebo, and 1 about a working model
    baselines: float = 0  # planted in their baselines
    is_uneven: bool = False
    has_gap: bool = False
    is_noiseless: bool = False


@dataclass(frozen=True)
class Shape:
    """The size of a simulated model. The defaults stand in for a model that is not here."""

    blocks: int = 12
    width: int = 384
    heads: int | None = None  # None, if they are unknown
    tokens_per_word: int = 1

    @property
    def simulated_heads(self) -> int:
        return self.heads or max(self.width // 64, 12)

    def enlarged(self) -> "Shape":
        """Allow for more heads and more tokens than were guessed."""
        heads = self.heads or max(self.simulated_heads, 32)
        return dataclasses.replace(self, heads=heads, tokens_per_word=2)


def _configuration(model: Model) -> dict[str, Any]:
    """Read a local model's config.json. The result is empty if there is no such file."""
    folder = identity.folder(model.study, model.id, None) or model.study.root / model.id
    with suppress(OSError, ValueError):
        return dict(json.loads((folder / "config.json").read_bytes()))
    return {}


def known_shape(model: Model) -> Shape | None:
    """Find a model's shape in its fixture, fresh or stale, or else in its folder."""
    configuration = _configuration(model)

    def setting(*names: str) -> Any:
        return next((configuration[name] for name in names if name in configuration), None)

    heads = setting("num_attention_heads", "n_head", "n_heads")
    provenance = model.extracted.stored()
    if provenance and provenance.width:
        return Shape(provenance.blocks, provenance.width, heads)
    blocks = setting("num_hidden_layers", "n_layer", "n_layers")
    width = setting("hidden_size", "n_embd", "dim")
    return Shape(blocks, width, heads) if blocks and width else None


class _Placebo(Extracted):
    def is_present(self) -> bool:
        return True

    def inspect(self) -> Iterator[Remark | Defect]:
        yield from self.study.kind.inspect(self.arrays(), None)

    @memoise
    def fixture(self) -> Fixture:
        study, name, spec = cast(Staged, self.study), self.model, self.spec
        kind, world, shape = study.kind, study.world, study.shapes[name]
        blocks, width = shape.blocks, shape.width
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
        simulation = Simulation(
            blocks=blocks,
            heads=shape.simulated_heads,
            tokens_per_word=shape.tokens_per_word,
            effect=world.effect,
            is_uneven=world.is_uneven,
            has_gap=world.has_gap,
            is_noiseless=world.is_noiseless,
        )
        arrays |= kind.simulated(name, noise, simulation)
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


class _WatchedMemory(dict[Any, Any]):
    """A model's memoised statistics. It notes the names that they are asked for by."""

    def __init__(self, names_read: set[str]) -> None:
        super().__init__()
        self._names_read = names_read

    def __contains__(self, key: Any) -> bool:
        _, arguments = key
        self._names_read.update(each for each in arguments if isinstance(each, str))
        return super().__contains__(key)


class Staged(Study):
    """It shares the real study's data, and none of its evidence or of what comes from that."""

    def __init__(self, real: Study, shapes: dict[str, Shape], world: World) -> None:
        vars(self).update({k: v for k, v in vars(real).items() if k not in ("_memo", "selected")})
        self.shapes, self.world = shapes, world
        self.failures: dict[str, str] = {}  # why a measurement could not run, by its name
        self.names_read: set[str] = set()  # such as those of the experiments that tests asked for
        self._baselines: Study = self
        if world.baselines != world.effect:
            self._baselines = Staged(real, shapes, world._replace(effect=world.baselines))

    @memoise
    def model(self, name: str) -> Model:
        model = Model(self, name, self._baselines.model, sources=(_Placebo,))
        vars(model)["_memo"] = _WatchedMemory(self.names_read)
        return model
