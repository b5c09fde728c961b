"""Check that a direction belongs where it is edited, and draw random ones to compare it with."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from layerclaims._words import listing
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions.aligning import Row
from layerclaims.methods.interventions.directions import Direction
from layerclaims.methods.interventions.editing import Unedited
from layerclaims.methods.interventions.specs import Procedure, layer_count
from layerclaims.stats.arrays import Array
from layerclaims.stats.directions import random_directions, unit_vectors
from layerclaims.stats.origins import FEWEST

_MOST_STATES = 4096  # from which one place's covariance is estimated; more are sampled
Token = tuple[int, int]  # a row's number, and one of its nodes
_AS_VECTOR = "To use it here all the same, pass the vector `probe.direction[layer]`"


def checked_blocks(how: Procedure, direction: Direction, blocks: int) -> list[int]:
    """List the blocks at which a direction is edited, and refuse any that it was not found at."""
    origin, edited = direction.origin, how.edited_blocks(blocks)
    if origin.site not in (None, how.site):
        raise LayerclaimsError(
            f'The direction is from a probe of the site "{origin.site}", but the edit is at '
            f'"{how.site}". Set site to "{origin.site}". {_AS_VECTOR}.'
        )
    expected_count = layer_count(how.site, blocks)
    if origin.layer_count not in (None, expected_count):
        raise LayerclaimsError(
            f"The probe's states have {origin.layer_count} layers, but this model has "
            f'{expected_count} at the site "{how.site}", so their numbers do not match. Probe '
            f"states from `read` on this model, or name the `site` that they are of. {_AS_VECTOR}."
        )
    for written, block in zip(how.layers, edited, strict=True):
        if not 0 <= block < blocks:
            raise LayerclaimsError(
                f"No block reads layer {written}, so nothing can be edited there. Name a layer "
                f"from 0 to {blocks - 1}."
            )
    if len(set(edited)) < len(edited):
        raise LayerclaimsError(f"`layer` names the layers {listing(edited)}. Remove the repeat.")
    if origin.layers not in (None, tuple(edited)):
        raise LayerclaimsError(
            f"The direction was found at layer {listing(origin.layers or ())}, but the edit is at "
            f"layer {listing(edited)}. Edit it where it was found."
        )
    if direction.refits is not None and direction.refits.shape[1] < how.draws:
        raise LayerclaimsError(
            f"The direction's file holds {direction.refits.shape[1]} refits of its probe, and "
            f"draws is {how.draws}. Lower draws, or register the result again."
        )
    return edited


def refuse_other_width(direction: Direction, site: str, width: int) -> None:
    if direction.vectors.shape[1] != width:
        raise LayerclaimsError(
            f"The direction has the width {direction.vectors.shape[1]}, and the site {site!r} has "
            f"{width}. Use a direction from this model and site."
        )


class DirectionSet:
    """The chosen direction and the random ones, at each edited block and place.

    A variant is a place's number times (1 + draws), plus 0 for the chosen direction or the number
    of a draw. Every random direction is given the chosen one's length.
    """

    def __init__(self, how: Procedure, direction: Direction, blocks: int, seed: int) -> None:
        self.how, self.direction, self.seed = how, direction, seed
        self.blocks = checked_blocks(how, direction, blocks)
        self.needs_states = direction.refits is None and how.draws > 0
        self._vectors: dict[int, Array] = {}  # by block, of shape (width,)
        self._units: dict[int, Tensor] = {}  # by block, of shape (variants, width)
        for number, block in enumerate(self.blocks):
            number %= len(direction.vectors)
            self._vectors[block] = direction.vectors[number]
            if direction.refits is None:
                self._keep(block, [np.empty((0, direction.vectors.shape[1]))])
            else:
                self._keep(block, [direction.refits[number, : how.draws]])

    def _keep(self, block: int, draws_by_place: Sequence[Array]) -> None:
        chosen = self._vectors[block]
        # Where the chosen direction is zero there is no edit, and so nothing to compare it with.
        stacks = [np.vstack([chosen, draws * chosen.any()]) for draws in draws_by_place]
        self._units[block] = torch.tensor(unit_vectors(np.vstack(stacks))).float()

    def length(self, block: int) -> float:
        return float(np.linalg.norm(self._vectors[block]))

    def units(self, block: int, variants: Tensor) -> Tensor:
        """Return each variant's unit vector. Places share their vectors unless they were drawn."""
        units = self._units[block].to(variants.device)
        return units[variants % len(units)]

    def _sampled_tokens(
        self, rows: Sequence[Row], block: int, place: int, *, causal: bool
    ) -> list[Token]:
        """Choose the tokens whose states give a place's covariance, in texts and sources alike.

        They are the place's own tokens, unless those have too few different states, as a final
        full stop has at layer 0. Then every token serves. A text's first token never does, since
        its state is often a hundred times as long as any other.
        """
        is_embedding = block == 0 and self.how.site == "residual"
        at_place: list[Token] = []
        anywhere: list[Token] = []
        different_states = set()
        for number, row in enumerate(rows):
            contexts = row.ids if is_embedding else row.contexts(causal=causal)
            edited = {node for run in row.runs for node in run.places[place]}
            for node in np.flatnonzero(row.positions > 0).tolist():
                anywhere.append((number, node))
                if node in edited:
                    at_place.append((number, node))
                    different_states.add(contexts[node])
        tokens = at_place if len(different_states) >= FEWEST else anywhere
        if len(tokens) < 2:
            raise LayerclaimsError(
                "The texts have too few tokens to show how the states vary, which the random "
                "directions need. Add rows, or set draws to 0."
            )
        if len(tokens) > _MOST_STATES:
            rng = np.random.default_rng(self.seed)
            kept = np.sort(rng.choice(len(tokens), _MOST_STATES, replace=False))
            tokens = [tokens[index] for index in kept]
        return tokens

    def draw(self, rows: Sequence[Row], bases: Iterable[Unedited], *, causal: bool) -> None:
        """Draw random directions with the covariance of the states at each block and place.

        `bases` are the unedited runs of consecutive shards of `rows`.
        """
        places = range(len(rows[0].text.places))
        tokens = {}
        for block in self.blocks:
            for place in places:
                chosen = self._sampled_tokens(rows, block, place, causal=causal)
                tokens[block, place] = np.array(chosen)

        states: dict[tuple[int, int], list[Array]] = {cell: [] for cell in tokens}
        first_row = 0
        for base in bases:
            for (block, place), sampled in tokens.items():
                row_in_shard, node = sampled[:, 0] - first_row, sampled[:, 1]
                in_shard = (row_in_shard >= 0) & (row_in_shard < len(base.rows))
                numbers = (row_in_shard * base.stride + node)[in_shard].tolist()
                site_states = base.states[self.how.site, block]
                refuse_other_width(self.direction, self.how.site, site_states.shape[1])
                states[block, place].append(site_states[numbers].float().cpu().numpy())
            first_row += len(base.rows)

        for block in self.blocks:
            draws_by_place = []
            for place in places:
                # Each cell starts from the seed, so it is the same in a sweep as it is alone.
                rng = np.random.default_rng(self.seed)
                cell_states = np.concatenate(states.pop((block, place)))
                draws_by_place.append(random_directions(cell_states, self.how.draws, rng))
            self._keep(block, draws_by_place)
