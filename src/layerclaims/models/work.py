"""What the runner is asked to do with some prompts, and what it gives back.

A `Work` lists conditions, captures and a metric. Every prompt runs once with no edit, and once
under each condition. Reading states is a `Work` with captures and nothing else.

This module does not import torch, so that a method can describe its work without it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from layerclaims.models.prompts import Prompt
from layerclaims.stats.arrays import Array

if TYPE_CHECKING:
    from torch import Tensor

# Two further sites, which can be captured but not edited.
HIDDEN_STATE = "hidden state"  # A layer as transformers gives it, the last after the final norm.
ATTENTION_PATTERN = "attention pattern"  # Each head's attention to a prompt's `attends_to`.

ALL_COLUMNS = slice(None)


class Point(NamedTuple):
    """A site in one block. The residual stream one past the last block is that block's output."""

    site: str
    block: int


class EditedTokens(Protocol):
    """The tokens that an edit is applied to in one call, which may come from many prompts."""

    @property
    def prompts(self) -> Sequence[Prompt]:
        """The prompt of each token."""

    @property
    def nodes(self) -> Sequence[int]:
        """The node of each token in its prompt."""

    def unedited(self, point: Point) -> "Tensor":
        """Return these tokens' states in the unedited run, of shape (tokens, width)."""

    def in_source(self, point: Point) -> "Tensor":
        """Return the states of the matching tokens of each source, of shape (tokens, width)."""


@dataclass(frozen=True, eq=False)
class SiteEdit:
    """A change to the states at one point and place.

    Attributes
    ----------
    place : An index into each prompt's `places`.
    function : It maps states of shape (tokens, width) to new ones. It must treat each token by
        itself, because the runner gives it the tokens of many runs at once.
    columns : The part of the site that the function sees, such as one head's.
    reads : Any other points whose unedited states the function asks for.
    """

    point: Point
    place: int
    function: Callable[["Tensor", EditedTokens], "Tensor"]
    columns: slice = field(default_factory=lambda: ALL_COLUMNS)
    reads: Sequence[Point] = ()

    def apply(self, states: "Tensor", tokens: EditedTokens) -> "Tensor":
        """Return an edited copy of `states`, which have the site's full width."""
        edited = states.clone()
        edited[:, self.columns] = self.function(states[:, self.columns], tokens).to(states)
        return edited


@dataclass(frozen=True, eq=False)
class Condition:
    """Edits that apply together. Those at one point apply in the order given.

    A backend that changes the model in another way than by edits has a subclass of its own.
    """

    edits: Sequence[SiteEdit] = ()
    name: str = ""


@dataclass(frozen=True, eq=False)
class StateCapture:
    """The mean state over each of some places, at one site in some blocks.

    A state is captured after any edit at the same point.
    """

    site: str
    blocks: Sequence[int]
    places: Sequence[int]
    columns: slice = field(default_factory=lambda: ALL_COLUMNS)

    @property
    def points(self) -> list[Point]:
        return [Point(self.site, block) for block in self.blocks]


class Predictions(NamedTuple):
    """The logits of a batch of runs.

    Attributes
    ----------
    prompts : The prompt of each run.
    logits : Shape (scored nodes, tokens), with the runs one after another.
    columns : The token of each column, in rising order, if these are not the whole vocabulary.
    unedited : The log-probabilities of the unedited runs, in the shape of `logits`, if the metric
        compares with them.
    """

    prompts: Sequence[Prompt]
    logits: "Tensor"
    columns: Array | None = None
    unedited: "Tensor | None" = None


class Metric(Protocol):
    """A number for each run, computed from its logits."""

    @property
    def name(self) -> str: ...

    @property
    def compares(self) -> bool:
        """Whether it needs the log-probabilities of the unedited run."""

    def tokens_needed(self, prompts: Sequence[Prompt]) -> set[int] | None:
        """Return the few tokens whose logits are enough, or None if it needs them all."""

    def __call__(self, predictions: Predictions) -> "Tensor":
        """Return float64 values of shape (runs,), on the CPU."""


@dataclass(frozen=True)
class Work:
    """The conditions to run, the states to capture, and the metric to compute.

    With `gradients`, each capture also gives the gradient of the metric with respect to a vector
    that is added to all the tokens of its place.
    """

    conditions: Sequence[Condition] = ()
    captures: Sequence[StateCapture] = ()
    metric: Metric | None = None
    gradients: bool = False

    def edits_of(self, run: int) -> Sequence[SiteEdit]:
        """Return the edits of a run, where 0 is the unedited run and 1 is the first condition."""
        return self.conditions[run - 1].edits if run else ()


@dataclass
class Outcome:
    """The results of a `Work`. Along the axis of runs, the unedited run comes first.

    Attributes
    ----------
    values : The metric, of shape (prompts, runs). It is NaN if there is no metric.
    source_values : The metric of each prompt's source, of shape (prompts,), or NaN.
    witnesses : A few centred logits of each run, of shape (prompts, runs, witnesses). The runner
        checks itself on these, since a metric such as a probability can hide an error.
    states : For each capture, float32 of shape (prompts, runs, places, blocks, width).
    gradients : For each capture, if they were asked for, an array of that same shape.
    extras : Any further arrays that a backend computes, by name, each with an axis of prompts.
    logit_size : The largest absolute value among the witnesses before they were centred.
    widest_sequence : The most tokens that any one token could attend over, padding included.
    """

    values: Array
    source_values: Array
    witnesses: Array
    states: list[Array] = field(default_factory=list)
    gradients: list[Array] = field(default_factory=list)
    logit_size: float = 0
    widest_sequence: int = 0
    extras: dict[str, Array] = field(default_factory=dict)

    def take(self, prompts: Sequence[int], runs: Sequence[int]) -> "Outcome":
        """Return the results of some prompts in some runs, without any gradients or extras."""
        cells = np.ix_(prompts, runs)
        return Outcome(
            self.values[cells],
            self.source_values[list(prompts)],
            self.witnesses[cells],
            [states[cells] for states in self.states],
            logit_size=self.logit_size,
        )

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        """Put together the outcomes of consecutive groups of prompts."""
        if len(parts) == 1:
            return parts[0]
        states = zip(*(part.states for part in parts), strict=True)
        gradients = zip(*(part.gradients for part in parts), strict=True)
        return cls(
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.source_values for part in parts]),
            np.concatenate([part.witnesses for part in parts]),
            [np.concatenate(arrays) for arrays in states],
            [np.concatenate(arrays) for arrays in gradients],
            max(part.logit_size for part in parts),
            max(part.widest_sequence for part in parts),
            {
                name: np.concatenate([part.extras[name] for part in parts])
                for name in parts[0].extras
            },
        )
