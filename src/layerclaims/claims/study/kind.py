"""What a kind of stimuli must provide. The interface is private."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from layerclaims.claims.evidence.fixtures import Arrays, Provenance
from layerclaims.claims.registration.code import Code
from layerclaims.claims.registration.schema import Prompt, Registration
from layerclaims.corrections import Correction
from layerclaims.datasets.downloads import Download
from layerclaims.datasets.states import States, Stimulus
from layerclaims.errors import Defect, LayerclaimsError, Remark
from layerclaims.models.request import Request
from layerclaims.stats.arrays import Array
from layerclaims.stats.noise import Noise, Simulation
from layerclaims.stats.origins import Origin

if TYPE_CHECKING:
    from layerclaims.models.extraction import ExtractionJob

R = TypeVar("R", bound=Registration)


class Description(NamedTuple):
    """A study's stimuli in plain text: a few sentences, and a list that follows them."""

    text: str
    items: Sequence[str]
    data: str  # the data, in a few words
    methods: str  # the estimators with their sources, in whole sentences


class Results(NamedTuple):
    """What a fixture keeps of another system's own results."""

    arrays: Arrays
    remarks: Sequence[Remark]
    content: str  # a digest of the results, however their files spell them
    texts: str  # and of the texts that they are taken to be of


class Kind(ABC, Generic[R]):
    """One study's stimuli: what to ask of a model, and what to keep of its states."""

    name: ClassVar[str]  # the value of `stimuli.kind`
    schema: ClassVar[type[Registration]]
    embeds: ClassVar[bool] = False  # whether a text's vector is its embedding, served or imported
    corrections: ClassVar[tuple[Correction, ...]] = ()  # that changed its statistics

    def __init__(self, path: Path, registration: R) -> None:
        self.path, self.root, self.registration = path, path.parent.parent, registration

    @abstractmethod
    def stimuli(self, prompt: Prompt | None = None) -> list[Stimulus]:
        """The texts to run with a model's prompt, in the order of the states."""

    @property
    def takes_only_runs(self) -> bool:
        """Whether there is nothing for a model to read."""
        return False

    def shape(self, prompt: Prompt | None = None) -> tuple[int, ...]:
        """The leading axes of another tool's array of states."""
        return (len(self.stimuli(prompt)),)

    def data_digests(self) -> dict[str, str]:
        """A digest of the content of each data file. The lock holds these."""
        return {}

    def check_design(self) -> None:
        """Refuse a design that cannot give a sound verdict, before it is locked or a model runs."""

    def code(self, model: str | None = None) -> Code:
        """The project's own that makes a model's fixture, or any model's."""
        return {}

    def samples(self) -> dict[str, Iterable[str]]:
        """The texts that statistics are over, by the name of their set."""
        return {"": (each.text for each in self.stimuli())}

    def sets_behind(self, origins: Iterable[Origin]) -> list[str]:
        """Which of `samples` an estimate resampled. None stands for all."""
        return []

    def downloads(self) -> list[Download]:
        """The third-party files that the stimuli come from."""
        return []

    @abstractmethod
    def pooling(self, asked: str | None) -> str:
        """The rule that makes one vector of a text's states, given the one asked for."""

    @abstractmethod
    def check_reading(self, pooling: str | None, prompt: Prompt | None) -> None:
        """Refuse to read a model in a way that makes no sense for these stimuli."""

    @abstractmethod
    def recipe(self, model: str) -> dict[str, Any]:
        """Everything in the stimuli and their data that changes this model's fixture."""

    @abstractmethod
    def size(self, model: str, blocks: int, width: int) -> tuple[int, str]:
        """About how many bytes this model's fixture will take, and how to make it smaller."""

    @abstractmethod
    def reduce(self, model: str, states: States, pooling: str, prompt: Prompt | None) -> Arrays:
        """The arrays of this model's fixture."""

    @abstractmethod
    def placebo(
        self, noise: Noise, effect: float, prompt: Prompt | None
    ) -> tuple[Array, Array | None]:
        """States of shape (vectors, layers, width); and each one's stimulus, if some have several.

        With no `effect` they carry nothing about any label. One of 1 is about a working model's.
        """

    @abstractmethod
    def inspect(self, arrays: Arrays, made: Provenance | None) -> Iterable[Remark | Defect]:
        """What a reader should know of these arrays, and what makes them unfit to judge."""

    @abstractmethod
    def describe(self) -> Description:
        """The stimuli and their analysis settings, for the report and for a registry."""

    def request(self, model: str, pooling: str) -> Request | None:
        """The poolings and layers to keep of this model. None is all of them."""
        return None

    def measure(
        self,
        model: str,
        states: States,
        pooling: str,
        prompt: Prompt | None,
        reduced: Arrays,
        job: "ExtractionJob | None",
        failures: dict[str, str] | None = None,
    ) -> Arrays:
        """More arrays, from any code of the user's. Unlike `reduce`, no claims run calls this.

        Given `failures`, it puts there why a measurement failed, and goes on.
        """
        return {}

    def assist(self, model: str, job: "ExtractionJob") -> None:
        """In a process that is not the first, share in what `measure` will ask of the model."""

    def simulated(self, model: str, noise: Noise, simulation: Simulation) -> Arrays:
        """A placebo for those of `measure`'s arrays that only the model itself could give."""
        return {}

    def simulation_assumptions(self) -> dict[str, str]:
        """Say in a clause how noisy `simulated` makes each experiment, by the experiment's name."""
        return {}

    def accounts(self) -> Iterable[str]:
        """How much of the data a gate is judged on, and which settings leave out the rest."""
        return ()

    def read_runs(self, path: Path) -> Results:
        raise LayerclaimsError(
            f"{path}: unknown type. Save states as .npy, .npz or .safetensors, or embeddings as "
            ".jsonl or .parquet too. Only a study of retrieval takes a TREC run."
        )

    def write_runs(self, states: States, pooling: str, folder: Path) -> None:
        raise LayerclaimsError(f"{self.path}: only a study of retrieval has runs. Drop --runs.")

    def completed(self) -> R:
        """The registration, with whatever only the data can tell written out."""
        return self.registration

    def field_name(self, field: str) -> str:
        """What a message calls a dotted field of the recipe."""
        return f"stimuli.{field}"
