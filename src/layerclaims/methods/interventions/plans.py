"""What a spec is given to plan its experiment, what it plans, and what comes back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from layerclaims.methods.interventions.directions import Direction
from layerclaims.models.prompts import Prompt
from layerclaims.models.work import Condition, StateCapture
from layerclaims.stats.arrays import Array

if TYPE_CHECKING:
    from torch import Tensor

    from layerclaims.models.sites import Sites

Arrays = dict[str, Array]
Function = str | Callable[..., Any]  # A study names its function as "FILE.py:NAME".
Token = tuple[Prompt, int]  # a prompt, and one of its nodes


class ModelShape(NamedTuple):
    """The numbers of blocks and of heads, as far as they are known before a model is loaded."""

    blocks: int
    heads: int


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
    def direction(self) -> Direction | None: ...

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
    blocks : The blocks along the result's axis of blocks, if those are not all.
    """

    conditions: Sequence[Condition] = ()
    shape: tuple[int, ...] = (0,)
    captures: Mapping[str, StateCapture] = field(default_factory=dict)
    gradients: bool = False
    blocks: Sequence[int] | None = None


@dataclass(frozen=True)
class PromptResults:
    """The results of a plan for every prompt, in the table's order.

    Attributes
    ----------
    unedited, source : The metric of each prompt and of its source, of shape (prompts,).
    edited : The metric under each condition, of shape (prompts, *the plan's shape).
    states, gradients : By capture, of shape (prompts, 1 + conditions, places, blocks, width).
    """

    unedited: Array
    source: Array
    edited: Array
    states: Arrays
    gradients: Arrays
