"""Make a copy of a study whose models have simulated evidence in place of their fixtures.

The simulated states go through the same reduction as real ones, so the study's tests run unchanged.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from layerclaims._memo import memoise
from layerclaims.claims.evidence.fixtures import Fixture, Provenance
from layerclaims.claims.study import Model, Study, identity
from layerclaims.claims.study.providers import FixtureProvider
from layerclaims.datasets.states import SERVED, TARGET, States
from layerclaims.errors import Defect, Remark
from layerclaims.models.request import POOLINGS
from layerclaims.stats.noise import Noise, SimulationSettings

_SHARED_VARIANCE = 0.9  # the share of their noise that a candidate and its baseline have in common


class World(NamedTuple):
    """The settings for one draw of simulated evidence.

    Attributes
    ----------
    seed : The seed of all the world's noise.
    effect : The effect that is planted in the models. 0 gives a placebo, and 1 is about the size
        that a working model has.
    baseline_effect : The effect that is planted in their baselines.
    is_uneven : Whether each cell of an experiment gets the effect with a random sign.
    is_in_one_cell : Whether only one cell of each experiment gets the effect.
    has_gap : Whether a patch's source differs from its text even where no edit has an effect.
    is_noiseless : Whether each row of an experiment has exactly its expected value.
    """

    seed: tuple[int, ...]
    effect: float = 0
    baseline_effect: float = 0
    is_uneven: bool = False
    is_in_one_cell: bool = False
    has_gap: bool = False
    is_noiseless: bool = False


@dataclass(frozen=True)
class SimulatedShape:
    """The size of a simulated model. The defaults are a guess, for a model that is not here."""

    blocks: int = 12
    width: int = 384
    heads: int | None = None  # None, if they are unknown
    tokens_per_word: int = 1

    @property
    def simulated_heads(self) -> int:
        return self.heads or max(self.width // 64, 12)

    def enlarged(self) -> "SimulatedShape":
        """Allow for more heads and more tokens than were guessed."""
        heads = self.heads or max(self.simulated_heads, 32)
        return dataclasses.replace(self, heads=heads, tokens_per_word=2)


SimulatedShapes = dict[str, SimulatedShape]  # by the model's id


def known_shape(model: Model) -> SimulatedShape | None:
    """Find a model's shape in its fixture, fresh or stale, or else in its folder."""
    config = _read_config(model)
    heads = _first_present(config, "num_attention_heads", "n_head", "n_heads")
    provenance = model.extracted.stored()
    if provenance and provenance.width:
        return SimulatedShape(provenance.blocks, provenance.width, heads)
    blocks = _first_present(config, "num_hidden_layers", "n_layer", "n_layers")
    width = _first_present(config, "hidden_size", "n_embd", "dim")
    if blocks and width:
        return SimulatedShape(blocks, width, heads)
    return None


def _read_config(model: Model) -> dict[str, Any]:
    """Read a local model's config.json. The result is empty if there is no such file."""
    folder = identity.weights_folder(model.study, model.id, None) or model.study.root / model.id
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError):
        return {}


def _first_present(config: Mapping[str, int], *keys: str) -> int | None:
    """Look up a size that architectures store under different keys."""
    for key in keys:
        if key in config:
            return config[key]
    return None


class SimulatedStudy(Study):
    """A study that shares a real one's registration and data, but none of its evidence.

    Attributes
    ----------
    failed_measurements : Why each of the user's measurements could not run without a real model.
    names_read : The text arguments of every statistic that was asked for, such as the names of
        experiments and probes. Whoever reads this set may clear it.
    """

    def __init__(self, real: Study, shapes: SimulatedShapes, world: World) -> None:
        # Copying saves loading the data again. What is left out holds the real study's models.
        for name, value in real.__dict__.items():
            if name not in ("_memo", "selected"):
                self.__dict__[name] = value
        self.shapes = shapes
        self.world = world
        self.failed_measurements: dict[str, str] = {}
        self.names_read: set[str] = set()
        self._study_of_baselines: Study = self
        if world.baseline_effect != world.effect:
            world_of_baselines = world._replace(effect=world.baseline_effect)
            self._study_of_baselines = SimulatedStudy(real, shapes, world_of_baselines)

    @memoise
    def model(self, name: str) -> Model:
        model = Model(self, name, self._study_of_baselines.model, sources=(_SimulatedEvidence,))
        model.__dict__["_memo"] = _WatchedMemo(self.names_read)
        return model


class _WatchedMemo(dict[Any, Any]):
    """The store in which `memoise` keeps a model's statistics, noting the names in each lookup.

    That shows which experiment or probe a test reads, even if an earlier test has computed it.
    """

    def __init__(self, names_read: set[str]) -> None:
        super().__init__()
        self._names_read = names_read

    def __contains__(self, key: Any) -> bool:
        _function, arguments = key
        self._names_read.update(argument for argument in arguments if isinstance(argument, str))
        return super().__contains__(key)


class _SimulatedEvidence(FixtureProvider):
    """Provide one model's fixture by simulating it, and never by reading a file."""

    def is_present(self) -> bool:
        return True

    def inspect(self) -> Iterator[Remark | Defect]:
        yield from self.study.kind.inspect(self.arrays(), None)

    @memoise
    def fixture(self) -> Fixture:
        study = cast(SimulatedStudy, self.study)
        kind = study.kind
        world = study.world
        model_id = self.model_id
        shape = study.shapes[model_id]
        prompt = self.spec.prompt
        pooling = kind.pooling(self.spec.pooling)

        # Simulate the states that an extraction would keep.
        request = kind.request(model_id, pooling)
        layers = request.select(shape.blocks) if request else list(range(shape.blocks + 1))
        model_index = study.registration.model_ids.index(model_id)
        shared_variance = _SHARED_VARIANCE if world.baseline_effect else 0
        noise = Noise(layers, shape.width, world.seed, model_index, shared_variance)
        vectors, owners = kind.placebo(noise, world.effect, prompt)
        has_one_pooling = request or pooling in (TARGET, SERVED)
        states = dataclasses.replace(
            States.from_array(vectors, pooling),
            poolings=(pooling,) if has_one_pooling else POOLINGS,
            blocks=shape.blocks,
            kept_layers=layers,
            stimulus_indices=owners,
        )

        # Reduce and measure them as real states would be.
        arrays = kind.reduce(model_id, states, pooling, prompt)
        failures = study.failed_measurements
        arrays |= kind.measure(model_id, states, pooling, prompt, arrays, None, failures)

        # Experiments need a running model, so their results are simulated directly.
        simulation = SimulationSettings(
            blocks=shape.blocks,
            heads=shape.simulated_heads,
            tokens_per_word=shape.tokens_per_word,
            effect=world.effect,
            is_uneven=world.is_uneven,
            is_in_one_cell=world.is_in_one_cell,
            has_gap=world.has_gap,
            is_noiseless=world.is_noiseless,
        )
        arrays |= kind.simulated(model_id, noise, simulation)
        return Fixture(_simulated_provenance(model_id, shape, pooling), arrays)


def _simulated_provenance(model_id: str, shape: SimulatedShape, pooling: str) -> Provenance:
    """Describe simulated evidence. Its id serves as its digest, so no two models look the same."""
    return Provenance(
        model=model_id,
        revision=model_id,
        checksum=model_id,
        stimuli_digest="",
        origin="imported",
        recipe={"pooling": pooling},
        rule="a placebo",
        dtype="float32",
        device="cpu",
        blocks=shape.blocks,
        width=shape.width,
        extracted_at="",
    )
