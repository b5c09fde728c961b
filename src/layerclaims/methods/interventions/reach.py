"""Refuse an experiment whose result is zero by construction, before the model is loaded.

An edit can matter only if it changes a state, and if that state has a path to a prediction that is
scored. Both follow from the tokens alone. A built-in sweep runs as long as one cell of one row
passes, so it may hold cells that are zero by construction.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from layerclaims.errors import LayerclaimsError
from layerclaims.models.prompts import Nodes, Prompt


def contexts(prompt: Prompt, *, causal: bool) -> list[int]:
    """Hash what each node's states depend on. Nodes with equal hashes have equal states."""
    tree = prompt.tree
    if not causal:
        return [hash((tree.ids, node)) for node in range(len(tree))]
    hashes: list[int] = []
    for token, parent in zip(tree.ids, tree.parents, strict=True):
        hashes.append(hash((hashes[parent] if parent >= 0 else 0, token)))
    return hashes


def stays_in_place(site: str, block: int, blocks: int) -> bool:
    """Tell whether no later attention could carry an edit at this point to another position."""
    return block == blocks or (block == blocks - 1 and site not in ("residual", "key", "value"))


def can_reach(node: int, read: Nodes, *, causal: bool, in_place: bool) -> bool:
    """Tell whether a change at one node can reach any of the nodes that are read.

    `in_place` says that no attention follows the change, so it stays at its own node.
    """
    if in_place:
        return node in read
    return not causal or node <= max(read)


class EditedToken(NamedTuple):
    """One token of one of a prompt's places. `offset` counts within that place."""

    prompt: Prompt
    place: int
    offset: int

    @property
    def node(self) -> int:
        return self.prompt.places[self.place][self.offset]


class Paths:
    """Follow the edits at every place of some prompts to the positions that are scored.

    `where` describes those places in an error.
    """

    def __init__(self, prompts: Sequence[Prompt], where: str, *, causal: bool) -> None:
        self.prompts = prompts
        self.where = where
        self.causal = causal

    def edited_tokens(self, *, scored_only: bool) -> Iterator[EditedToken]:
        """Yield the edited tokens that a scored position can see, or only those that are scored."""
        for prompt in self.prompts:
            for place, nodes in enumerate(prompt.places):
                for offset, node in enumerate(nodes):
                    scored = prompt.scored_nodes
                    if can_reach(node, scored, causal=self.causal, in_place=scored_only):
                        yield EditedToken(prompt, place, offset)

    def _reaches(self, *, scored_only: bool) -> bool:
        return next(self.edited_tokens(scored_only=scored_only), None) is not None

    def refuse_unscored(self, *, is_direct: bool, is_last_write: bool) -> None:
        """Refuse edits that have no path to a scored prediction."""
        if not self._reaches(scored_only=False):
            raise LayerclaimsError(
                f"The edit cannot matter: in every row, {self.where} comes after the last "
                "prediction that is scored, and a causal model does not look ahead. Edit an "
                "earlier place, or give an `answer` that follows the text."
            )
        if self._reaches(scored_only=True):
            return
        if is_direct:
            raise LayerclaimsError(
                f"A direct effect exists only at a position whose prediction is scored, and "
                f"{self.where} is not such a position in any row. Remove `direct`, or remove `at`."
            )
        if is_last_write:
            raise LayerclaimsError(
                f"The edit cannot matter: it changes what the last block writes at {self.where}, "
                "and no later attention carries that to a position that is scored. Edit an "
                "earlier block, or remove `at`."
            )

    def refuse_equal_sources(self, *, scored_only: bool) -> None:
        """Refuse a patch in which every state of the source equals the one that it replaces."""
        hashed_prompt = None
        for token in self.edited_tokens(scored_only=scored_only):
            source = token.prompt.source
            assert source is not None
            if token.prompt is not hashed_prompt:
                hashed_prompt = token.prompt
                text_contexts = contexts(token.prompt, causal=self.causal)
                source_contexts = contexts(source, causal=self.causal)
            source_node = source.places[token.place][token.offset]
            if source_contexts[source_node] != text_contexts[token.node]:
                return
        remedy = "Give sources that differ from their texts"
        if self.causal:
            remedy += ", and edit a place at or after the first token that differs"
        raise LayerclaimsError(
            f"The edit cannot matter: at {self.where}, every row's state is replaced by an equal "
            f"one, because the model has seen the same tokens in both runs. {remedy}."
        )
