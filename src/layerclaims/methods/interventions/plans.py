"""What a spec is given to plan its experiment, what it plans, and what comes back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from layerclaims.errors import Defect, LayerclaimsError
from layerclaims.methods.interventions.directions import Origin
from layerclaims.models.prompts import Prompt
from layerclaims.models.strategies import Strategy
from layerclaims.models.tokens import Tokens
from layerclaims.models.work import Condition, StateCapture
from layerclaims.stats.arrays import Array
from layerclaims.stats.choices import Choice, RowSet
from layerclaims.stats.noise import SimulationSettings
from layerclaims.stats.sample import Sample

if TYPE_CHECKING:
    from torch import Tensor

    from layerclaims.models.hooked_model import HookedModel
    from layerclaims.models.runner import Backend, Checked
    from layerclaims.models.sites import Sites

Arrays = dict[str, Array]
Function = str | Callable[..., Any]  # A study names its function as "FILE.py:NAME".
# The start of the name of any array that describes the whole experiment, and has no axis of rows.
SUMMARY = "summary/"
BLOCKS = "blocks"  # the array of the blocks along the axis of blocks, if those are not all
Token = tuple[Prompt, int]  # a prompt, and one of its nodes


class ModelShape(NamedTuple):
    """The numbers of blocks and of heads, as far as they are known before a model is loaded."""

    blocks: int
    heads: int


class Attachment(Protocol):
    """What an experiment acts on, if that is too large for its spec: a direction or a circuit.

    In a notebook it is an argument of the call. In a study it is a file, or comes from a probe or
    from another experiment.
    """

    @property
    def origin(self) -> Origin:
        """The model that it was found in, which is the only one that it may be used on."""

    @property
    def choices(self) -> Sequence[Choice]:
        """The rows that chose it, as far as it remembers them."""

    @property
    def digest(self) -> str:
        """A digest of all that decides an experiment's numbers, for the key of the cache."""

    def content(self) -> object:
        """Describe it in JSON's types, for the digest that a lock and a fixture keep."""

    def to_json(self) -> str:
        """Return the text of the file that `register` writes for it."""

    def other_model(self, location: str) -> LayerclaimsError:
        """Explain that it cannot be used on the model at this location."""


class Setting(Protocol):
    """The loaded model and the prompts of an experiment that is about to run."""

    @property
    def prompts(self) -> Sequence[Prompt]: ...

    @property
    def place_labels(self) -> Sequence[str] | None:
        """The labels of the prompts' places, if those make an axis."""

    @property
    def sites(self) -> "Sites": ...

    @property
    def causal(self) -> bool: ...

    @property
    def seed(self) -> int: ...

    @property
    def attachment(self) -> Attachment | None: ...

    @property
    def model(self) -> "HookedModel": ...

    @property
    def tokens(self) -> Tokens: ...

    def function(self, function: Function) -> Callable[..., Any]:
        """Return a user's function, and import it first if a study names it as "FILE.py:NAME"."""

    def require(self, site: str) -> None:
        """Check a site on the model, and refuse it by name if it fails."""

    def token_states(
        self, tokens: Sequence[Token], site: str, blocks: Sequence[int]
    ) -> Iterator[tuple[list[int], Array]]:
        """Read some tokens' unedited states, a part at a time.

        Each part has the indices of its tokens, and states of shape (tokens, blocks, width).
        """

    def user_edit(
        self, function: Function, settings: Mapping[str, Any], name: str
    ) -> Callable[..., "Tensor"]:
        """Wrap a user's function of states as that of a SiteEdit. `name` is for its errors."""


@dataclass(frozen=True)
class Plan:
    """The conditions of an experiment, and how they are arranged in its result.

    Attributes
    ----------
    shape : The shape that one prompt's conditions have, in their order.
    captures : The states to capture, by name.
    summaries : Lists of integers that the result needs, by the names of their arrays. They are
        cached, so that a result can be made without the model.
    backend : What runs the conditions, if those are not made of edits.
    checks : What the runner has already checked of such work on this model.
    shard_share : The size of a shard as a share of the usual one, for prompts that are much work.
    """

    conditions: Sequence[Condition] = ()
    shape: tuple[int, ...] = (0,)
    captures: Mapping[str, StateCapture] = field(default_factory=dict)
    gradients: bool = False
    summaries: Mapping[str, Sequence[int]] = field(default_factory=dict)
    backend: "Backend | None" = None
    checks: "dict[Strategy, Checked] | None" = None
    shard_share: float = 1


@dataclass(frozen=True)
class PromptResults:
    """The results of a plan for every prompt, in the table's order.

    Attributes
    ----------
    unedited, source : The metric of each prompt and of its source, of shape (prompts,).
    edited : The metric under each condition, of shape (prompts, *the plan's shape).
    states, gradients : By capture, of shape (prompts, 1 + conditions, places, blocks, width).
    extras : Any further arrays of the plan's backend, each with an axis of prompts.
    """

    unedited: Array
    source: Array
    edited: Array
    states: Arrays
    gradients: Arrays
    extras: Arrays


@dataclass(frozen=True)
class ResultContext:
    """All that a result knows besides its arrays and its spec.

    Attributes
    ----------
    places : The labels of the places, if those make an axis.
    sample : How the rows are resampled.
    tokens : The first row's tokens, which label a plot of positions.
    defect : Why these rows cannot test the effect.
    origin : The model, in a notebook.
    call : What `register` needs in order to write a study, in a notebook.
    """

    places: Sequence[str] | None
    sample: Sample
    row_set: RowSet
    attachment: Attachment | None = None
    tokens: Sequence[str] = ()
    defect: Defect | None = None
    origin: Origin = field(default_factory=Origin)
    call: object = None


class SimulatedRows(Protocol):
    """The random numbers from which a spec simulates its own arrays, for a rehearsal."""

    @property
    def simulation(self) -> SimulationSettings: ...

    @property
    def sample(self) -> Sample: ...

    @property
    def attachment(self) -> Attachment | None: ...

    def noise(self, name: str, shape: tuple[int, ...]) -> Array:
        """Draw standard normal noise of shape (rows, *shape).

        The rows of one group share half of its variance.
        """

    def effects(self, shape: tuple[int, ...]) -> Array:
        """Return the effect that is planted in each cell, with this shape."""

    def rng(self, name: str) -> np.random.Generator:
        """Return a generator that gives the same numbers for the same name."""
