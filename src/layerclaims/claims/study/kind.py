"""Define the interface through which `claims` uses a method. It is private to layerclaims.

A study's `stimuli.kind` chooses a subclass of `Kind`. The kind says which texts a model reads, and
what a fixture keeps of the states. It judges nothing: its statistics are plain functions that take
a `Model`, get the kind from `model.study.require(TheKind)`, and read `model.arrays()`.

The methods are called at these times, in this order:

    opening a study    completed
    locking it         check_design, data_digests, code
    extracting         check_reading, pooling, recipe, request, size, stimuli, samples, then
                       reduce and measure, whose arrays are the fixture
    importing          the same, with shape for a file of states, or read_runs for rankings
    running claims     recipe and code, to see that the fixture is fresh; inspect; sets_behind
    rehearsing         placebo and simulated, in place of a model; then reduce, measure and inspect
    reporting          describe, data_coverage

To add a kind, subclass `Registration` with the kind's keys, set `name` and `schema`, and implement
the abstract methods. The other methods have defaults that suit a simple kind. `Templates`, in
`methods/magnitudes/kind.py`, is the shortest example, and docs/explanation/architecture.md lists
the remaining steps. A claims run imports every kind, so import torch only inside `measure` and
`assist`.
"""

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
from layerclaims.stats.noise import Noise, SimulationSettings
from layerclaims.stats.origins import SampleOrigin

if TYPE_CHECKING:
    from layerclaims.models.extraction import ExtractionJob

RegistrationT = TypeVar("RegistrationT", bound=Registration)


class StimuliDescription(NamedTuple):
    """A study's stimuli in plain text, for the report and for a registry.

    Attributes
    ----------
    text : A few sentences about the stimuli, which lead up to `items`.
    items : The entries of a list, such as the templates or the sets.
    data : The data in a few words, such as "26 values, each in 5 templates".
    methods : The data and the procedures, in whole sentences for a paper, with a blank line between
        paragraphs. They must make sense to a reader who has not seen the registration.
    pools_tokens : Whether each model's own pooling makes one vector of several tokens' states.
    ranks_documents : Whether each model's own measure of similarity ranks some documents.
    """

    text: str
    items: Sequence[str]
    data: str
    methods: str
    pools_tokens: bool = False
    ranks_documents: bool = False


class ImportedRankings(NamedTuple):
    """What a fixture keeps of the rankings that another system made.

    Attributes
    ----------
    arrays : The fixture's arrays, named as `Kind.reduce` would name them.
    remarks : What a reader should know about the files.
    content : A digest of the rankings, which does not depend on how their files spell them.
    texts : A digest of the texts that the rankings are taken to be of.
    """

    arrays: Arrays
    remarks: Sequence[Remark]
    content: str
    texts: str


class Kind(ABC, Generic[RegistrationT]):
    """One study's stimuli: what to ask of a model, and what to keep of its states.

    Several methods take the same arguments. `model` is a model's id, `pooling` is what the method
    `pooling` returned for that model, and `prompt` is the text that goes before each stimulus.

    Creating a kind must not read its data files, which may be absent. Read them in a memoised
    method, and raise LayerclaimsError for a fault in them.

    Attributes
    ----------
    name : The value of `stimuli.kind` that chooses this kind.
    schema : The class that validates this kind's registrations.
    embeds : Whether a text's vector is meant as its embedding. A model that declares how it is
        served, as sentence-transformers models do, is then run in that way by default.
    corrections : The corrections that changed this kind's statistics. The gate quotes them when a
        verdict that an earlier release recorded has moved.
    path : The registration's file, with which an error message should start.
    root : The project's folder, to which the registration's paths are relative.
    registration : The registration as it is written.
    """

    name: ClassVar[str]
    schema: ClassVar[type[Registration]]
    embeds: ClassVar[bool] = False
    corrections: ClassVar[tuple[Correction, ...]] = ()

    def __init__(self, path: Path, registration: RegistrationT) -> None:
        self.path = path
        self.root = path.parent.parent
        self.registration = registration

    # The registration and its data

    def completed(self) -> RegistrationT:
        """Return the registration with whatever only the data can tell written out.

        An example is a part for each segment that a column holds. The study and its lock use the
        result. If the data cannot be read, return the registration as it is.
        """
        return self.registration

    def check_design(self) -> None:
        """Raise LayerclaimsError for a design that cannot give a sound verdict.

        This runs before a study is locked or rehearsed, and before any model runs.
        """

    def data_digests(self) -> dict[str, str]:
        """Digest the content of every data file, so that the lock notices a change to any.

        A key is the name of the set or experiment that reads the data, which may be followed by "/"
        and a detail. A change then counts only against the claims that read that table.
        """
        return {}

    def code(self, model: str | None = None) -> Code:
        """Collect the user's code that `measure` runs for one model, or for any if it is None."""
        return {}

    def downloads(self) -> list[Download]:
        """List the third-party files that the stimuli come from, for `layerclaims fetch`."""
        return []

    # What a model reads

    @abstractmethod
    def stimuli(self, prompt: Prompt | None = None) -> list[Stimulus]:
        """List the texts that a model reads. `reduce` gets their states in this order."""

    def samples(self) -> dict[str, Iterable[str]]:
        """Map the name of each set to the texts that its statistics are computed over.

        We note when a model first reads each set's texts, to tell later whether a claim was locked
        before its evidence existed. A kind without sets has one sample, whose name is "".
        """
        return {"": (stimulus.text for stimulus in self.stimuli())}

    def sets_behind(self, origins: Iterable[SampleOrigin]) -> list[str]:
        """Name the `samples` that an Estimate with these origins resampled.

        An empty list means that it may have been any of them.
        """
        return []

    @abstractmethod
    def check_reading(self, pooling: str | None, prompt: Prompt | None) -> None:
        """Raise LayerclaimsError if a user's pooling or prompt makes no sense for these stimuli.

        Each is None unless the registration or the command line sets it.
        """

    @abstractmethod
    def pooling(self, requested: str | None, /) -> str:
        """Choose the rule that makes one vector of a text's states, given the one requested.

        A kind that always reads one token of each text returns `states.TARGET`.
        """

    def request(self, model: str, pooling: str) -> Request | None:
        """Say which poolings and layers to keep of a model's states. None keeps them all."""
        return None

    # The fixture

    @abstractmethod
    def recipe(self, model: str) -> dict[str, Any]:
        """Gather, as JSON data, everything in the stimuli that changes this model's fixture.

        The fixture stores the result, and is stale once the result differs. So whatever is left out
        here can change unnoticed, and a new key makes every existing fixture stale. Give the
        content of a data file as its digest.
        """

    def field_name(self, field: str) -> str:
        """Word a dotted field of `recipe` for the message that says why a fixture is stale."""
        return f"stimuli.{field}"

    @abstractmethod
    def size(self, model: str, blocks: int, width: int) -> tuple[int, str]:
        """Estimate a fixture's bytes, so that one over the limit is refused before the model runs.

        Also return advice on making it smaller, as a sentence with no full stop.
        """

    @abstractmethod
    def reduce(self, model: str, states: States, pooling: str, prompt: Prompt | None) -> Arrays:
        """Compute the arrays of a fixture from a model's states.

        `states.layer(indices, pooling, layer)` gives the vectors of the stimuli at those indices,
        with shape (stimuli, width). The arrays may have any names and shapes, but must be finite.
        A claims run calls this for archived states, so it must not run the user's code.
        """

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
        """Compute further arrays of a fixture, which need the user's code or the model itself.

        Parameters
        ----------
        reduced : The arrays that `reduce` returned.
        job : The way to run the model again. It is None if the states are imported or simulated.
        failures : If this is given, a measurement that fails does not raise. The reason is stored
            here under the measurement's name, and the others go on.
        """
        return {}

    def run_without_states(self, model: str, job: "ExtractionJob", blocks: int) -> Arrays:
        """Compute all of a fixture's arrays, for a study that has experiments but no stimuli.

        Such a study reads no states, so this is called in place of `reduce` and `measure`.
        """
        raise LayerclaimsError(f"{self.path}: there are no texts for a model to read. Add some.")

    def assist(self, model: str, job: "ExtractionJob") -> None:
        """Take a share of the runs that `measure` needs, when several processes extract one model.

        Only the first process calls `measure`. Each of the others calls this instead.
        """

    @abstractmethod
    def inspect(
        self, arrays: Arrays, provenance: Provenance | None, /
    ) -> Iterable[Remark | Defect]:
        """Check a model's arrays before any statistic reads them.

        Give a Defect for what makes them unfit to judge, and a Remark for what a reader should only
        know. `provenance` is None for archived states and for placebos.
        """

    # Evidence from other tools

    def shape(self, prompt: Prompt | None = None) -> tuple[int, ...]:
        """Give the axes that come before (layers, width) in an imported array of states.

        Their product is the number of stimuli.
        """
        return (len(self.stimuli(prompt)),)

    @property
    def takes_only_runs(self) -> bool:
        """Whether the study has no texts for a model to read, so that it needs `read_runs`."""
        return False

    def read_runs(self, path: Path) -> ImportedRankings:
        """Read another system's rankings from a TREC run, or from a folder of runs.

        `layerclaims import` calls this for any path that is not a file of states.
        """
        raise LayerclaimsError(
            f"{path}: unknown type. Save states as .npy, .npz or .safetensors, or embeddings as "
            ".jsonl or .parquet too. Only a study of retrieval takes a TREC run."
        )

    def check_has_runs(self) -> None:
        """Refuse the option `--runs`, before any work is done, unless the kind has `write_runs`."""
        raise LayerclaimsError(f"{self.path}: only a study of retrieval has runs. Drop --runs.")

    def write_runs(self, states: States, pooling: str, folder: Path) -> None:
        """Write a model's rankings into a folder as TREC runs, for the option `--runs`."""
        raise NotImplementedError

    # Rehearsal

    @abstractmethod
    def placebo(
        self, noise: Noise, effect: float, prompt: Prompt | None
    ) -> tuple[Array, Array | None]:
        """Simulate a model's states, drawing all their randomness from `noise`.

        With an `effect` of 0, they must carry nothing about any label. With an effect of 1, they
        should be about as informative as a working model's.

        Returns
        -------
        states : An array of shape (vectors, len(noise.layers), noise.width).
        owners : The index of each vector's stimulus, of shape (vectors,). It is None if every
            stimulus has exactly one vector.
        """

    def simulated(self, model: str, noise: Noise, simulation: SimulationSettings) -> Arrays:
        """Simulate the arrays that `measure` can only get by running the model."""
        return {}

    def simulation_assumptions(self) -> dict[str, str]:
        """Say in a clause how noisy `simulated` makes each experiment, by the experiment's name."""
        return {}

    # The report

    @abstractmethod
    def describe(self) -> StimuliDescription:
        """Describe the stimuli and the settings of their analysis."""

    def data_coverage(self) -> Iterable[str]:
        """Say how much of the data the claims that must hold are judged on, in a line for each set.

        A line also names the settings that leave out the rest. A set that is used whole needs none.
        """
        return ()
