"""The mean states that a mean ablation puts in, and which tokens each is a mean of."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions import reach
from layerclaims.methods.interventions.plans import Setting, Token
from layerclaims.models.prompts import Prompt
from layerclaims.models.work import EditedTokens, Point
from layerclaims.stats.arrays import Array

if TYPE_CHECKING:
    from torch import Tensor


class Pool(NamedTuple):
    """The tokens whose states are averaged together."""

    stratum: str
    place: int
    position: int


class Pools:
    """Assign each edited token to a pool. The pools are filled from the sources, if there are any.

    `everywhere` holds the places that are every position. There, rows of one stratum are averaged
    position by position. Without strata all positions are averaged together, except the first,
    which is unlike any other.
    """

    def __init__(self, everywhere: Collection[int]) -> None:
        self._everywhere = everywhere

    def of(self, prompt: Prompt, place: int) -> dict[int, Pool]:
        """Return the pool of each node of a place."""
        if place not in self._everywhere:
            return dict.fromkeys(prompt.places[place], Pool(prompt.stratum, place, 0))
        pools = {}
        positions = prompt.tree.positions()
        for node in prompt.places[place]:
            position = positions[node]
            pools[node] = Pool(
                prompt.stratum, place, position if prompt.stratum else min(position, 1)
            )
        return pools

    def members(self, prompts: Sequence[Prompt]) -> list[tuple[Token, Pool]]:
        """List the tokens that are averaged, in an order that does not depend on the table's."""
        members: list[tuple[Token, Pool]] = []
        for prompt in sorted(prompts, key=lambda prompt: prompt.key):
            averaged = prompt.source or prompt
            for place in range(len(prompt.places)):
                for node, pool in self.of(averaged, place).items():
                    members.append(((averaged, node), pool))
        return members

    def refuse_constant(self, paths: reach.Paths, *, scored_only: bool) -> None:
        """Refuse an ablation in which each state is averaged only with states equal to it."""
        contexts = {}
        for prompt in paths.prompts:
            for text in [prompt, prompt.source] if prompt.source else [prompt]:
                contexts[text] = reach.contexts(text, causal=paths.causal)
        pooled_contexts: dict[Pool, set[int]] = {}
        for (prompt, node), pool in self.members(paths.prompts):
            pooled_contexts.setdefault(pool, set()).add(contexts[prompt][node])
        for token in paths.edited_tokens(scored_only=scored_only):
            pool = self.of(token.prompt, token.place)[token.node]
            if pooled_contexts.get(pool) != {contexts[token.prompt][token.node]}:
                return
        raise LayerclaimsError(
            f"The edit cannot matter: at {paths.where}, each state is averaged only with states "
            "that are equal to it, so its mean is the state itself. Edit a place at or after where "
            'the rows differ, give more rows or a coarser `within`, or set using="zero".'
        )


class MeanStates:
    """The mean state of each pool at some points. An instance is a `Replacement`."""

    def __init__(
        self,
        setting: Setting,
        pools: Pools,
        points: Collection[Point],
        place_count: int | None = None,
    ) -> None:
        """Only the first `place_count` places of each prompt are ablated, if that is given."""
        members = pools.members(
            [replace(prompt, places=prompt.places[:place_count]) for prompt in setting.prompts]
        )
        distinct_pools = dict.fromkeys(pool for _, pool in members)
        numbers = {pool: number for number, pool in enumerate(distinct_pools)}
        # For each prompt's key and place, this has the number of each node's pool.
        self._pool_numbers: dict[tuple[bytes, int], dict[int, int]] = {}
        for prompt in setting.prompts:
            for place in range(len(prompt.places[:place_count])):
                by_node = pools.of(prompt, place)
                if not all(pool in numbers for pool in by_node.values()):
                    raise LayerclaimsError(
                        f"{prompt.name} has a position that no source has. Use sources as long."
                    )
                self._pool_numbers[prompt.key, place] = {
                    node: numbers[pool] for node, pool in by_node.items()
                }

        tokens = [token for token, _ in members]
        pool_of_token = np.array([numbers[pool] for _, pool in members])
        self._means: dict[Point, Array] = {}  # each of shape (pools, width)
        for site in sorted({point.site for point in points}):
            blocks = sorted(point.block for point in points if point.site == site)
            sums: Array | None = None
            for indices, states in setting.token_states(tokens, site, blocks):
                if sums is None:
                    sums = np.zeros((len(numbers), *states.shape[1:]))
                for pool_number, token_states in zip(pool_of_token[indices], states, strict=True):
                    sums[pool_number] += token_states
            assert sums is not None
            means = (sums / np.bincount(pool_of_token)[:, None, None]).astype(np.float32)
            for column, block in enumerate(blocks):
                self._means[Point(site, block)] = means[:, column]

    def __call__(self, point: Point, place: int, tokens: EditedTokens) -> "Tensor":
        numbers = []
        for prompt, node in zip(tokens.prompts, tokens.nodes, strict=True):
            numbers.append(self._pool_numbers[prompt.key, place][node])
        return tokens.unedited(point).float().new_tensor(self._means[point][numbers])
