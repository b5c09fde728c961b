"""The prompts, conditions and settings of generation, as its backend is given them.

A *run* is one prompt under one condition, and gives one reply. A run's *nodes* are the positions of
its tokens: first those of the prompt, and then those that it has generated.
"""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from layerclaims._files import digest
from layerclaims.models.prompts import Ids, Prompt
from layerclaims.models.work import Condition, SiteEdit
from layerclaims.stats.arrays import Array

NO_TOKEN = -1  # what follows the end of a reply, in an array of replies


class Decoding(NamedTuple):
    """How each token is chosen. A `temperature` of 0 takes the most probable one."""

    max_new_tokens: int
    temperature: float
    top_p: float
    seed: int


@dataclass(frozen=True, eq=False)
class ReplyPrompt(Prompt):
    """A prompt that a model is to reply to.

    Attributes
    ----------
    open_places : The indices of the places that go on through the reply: "reply" and "all".
    instructed : The prompt's tokens with each of the experiment's instructions written in.
    end_of_turn : The token with which its chat template ends a reply, if it is a chat.
    random_stream : The number that, with the seed, decides the random numbers of its replies.
    is_unrelated : Whether it only serves to measure a KL divergence, and is no row of the table.
    """

    open_places: Collection[int] = ()
    instructed: Sequence[Ids] = ()
    end_of_turn: int | None = None
    random_stream: int = 0
    is_unrelated: bool = False

    @functools.cached_property
    def key(self) -> bytes:
        """A digest of all that decides this prompt's replies, by which the cache knows it."""
        places = [list(nodes) for nodes in self.places]
        content = [self.tree.ids, places, sorted(self.open_places), self.instructed]
        return digest([content, self.end_of_turn, self.random_stream, self.is_unrelated])[
            :32
        ].encode()

    def covers(self, place: int, node: int) -> bool:
        """Tell whether a place holds a node, which may be one of a reply."""
        if node < len(self.tree):
            return node in self.places[place]
        return place in self.open_places


@dataclass(frozen=True, eq=False)
class ReplyCondition(Condition):
    """Some edits, or else an instruction.

    Attributes
    ----------
    instruction : An index into each prompt's `instructed`.
    has_costs : Whether its replies' loss, and its KL divergence, are measured.
    """

    instruction: int | None = None
    has_costs: bool = False


@dataclass(eq=False)
class ReplyRun:
    """One prompt under one condition, with what has been generated so far.

    Attributes
    ----------
    reply : The generated tokens. The last is a stop token, unless the reply was cut off.
    witnesses : A few of the logits from which the last of those was chosen, to check them by.
    """

    prompt: ReplyPrompt
    condition: ReplyCondition
    reply: list[int] = field(default_factory=list)
    is_finished: bool = False
    witnesses: Array | None = None

    @property
    def prompt_ids(self) -> Ids:
        """The tokens that the model is given, with the condition's instruction if it has one."""
        if self.condition.instruction is None:
            return self.prompt.tree.ids
        return self.prompt.instructed[self.condition.instruction]

    @property
    def prefix_key(self) -> tuple[ReplyPrompt, int | None, tuple[SiteEdit, ...]]:
        """A value that two runs share only if their states agree before the prompt's last token."""
        last_node = len(self.prompt.tree) - 1
        early_edits = []
        for edit in self.condition.edits:
            if min(self.prompt.places[edit.place], default=last_node) < last_node:
                early_edits.append(edit)
        return self.prompt, self.condition.instruction, tuple(early_edits)
