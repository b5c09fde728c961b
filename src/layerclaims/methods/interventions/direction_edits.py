"""What steering and the ablation of a direction share: where it goes, and its random rivals."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Discriminator, Tag

from layerclaims._words import listing
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions import reach
from layerclaims.methods.interventions.blocks import Blocks
from layerclaims.methods.interventions.directions import PROBE_AS_VECTOR, Direction
from layerclaims.methods.interventions.plans import Attachment, Setting, Token
from layerclaims.methods.interventions.spec import SITES_IN_WORDS, Draws, SiteEditSpec
from layerclaims.methods.interventions.wording import Wording
from layerclaims.models import layers as layer_rules
from layerclaims.models.layers import locate
from layerclaims.models.request import layer_count
from layerclaims.stats.arrays import Array
from layerclaims.stats.directions import random_directions, unit_vectors
from layerclaims.stats.origins import FEWEST_UNITS

if TYPE_CHECKING:
    from torch import Tensor

_MOST_STATES = 4096  # from which one place's covariance is estimated; more are sampled
_AS_VECTOR = f"To use it here all the same, pass {PROBE_AS_VECTOR}"

_EditedLayers = Annotated[
    Annotated[Literal["all"], Tag("<name>")] | Annotated[Blocks, Tag("<list>")],
    Discriminator(lambda value: "<name>" if value == "all" else "<list>"),
]


def as_tensor(vector: Array, states: "Tensor", site: str) -> "Tensor":
    """Put a vector beside some states, in float32, and refuse one of another width."""
    if len(vector) != states.shape[1]:
        raise _other_width(len(vector), site, states.shape[1])
    return states.float().new_tensor(vector)


def _other_width(direction_width: int, site: str, width: int) -> LayerclaimsError:
    return LayerclaimsError(
        f"The direction has the width {direction_width}, and the site {site!r} has {width}. Use a "
        "direction from this model and site."
    )


class DirectionSpec(SiteEditSpec):
    """An experiment that edits a direction at one layer, at several in turn, or at all at once.

    Attributes
    ----------
    direction
        The name of one of the study's probes, or the path of a vector in a `.json` or `.npy` file.
        A probe's direction is edited at the site that the probe read.
    layer
        The layer at which the direction is edited. A list edits each layer in turn, and `"all"`
        edits every layer at once. A direction needs this key, unless it is a probe's and the
        study's `layers` list only one.
    draws
        The number of random directions among which the effect is ranked, to give its p-value.
    """

    direction: str | None = None
    layer: _EditedLayers | None = None
    draws: Draws = 99

    def faults(self) -> Iterator[str]:
        if self.direction and self.layer is None:
            yield "a direction needs a `layer` at which to edit it. Give one, or a list of them"
        if self.layer is not None and not self.direction:
            yield "`layer` says where a direction is edited, and there is no direction. Remove it"
        yield from super().faults()

    @property
    def direction_name(self) -> str | None:
        return self.direction

    @property
    def layers(self) -> tuple[int | str, ...]:
        """The layers that are edited one after another, as they were written."""
        if self.layer is None or self.layer == "all":
            return ()
        return self.layer if isinstance(self.layer, tuple) else (self.layer,)

    @property
    def layer_axes(self) -> list[str]:
        return ["layer"] if isinstance(self.layer, tuple) else []

    def axis_labels(self, places: Sequence[str] | None) -> dict[str, Sequence[Any]]:
        return super().axis_labels(places) | dict.fromkeys(self.layer_axes, self.layers)

    def default_place(self, *, has_mask: bool) -> str | None:
        if self.layer == "all" and self.at is None:
            return "all"
        return super().default_place(has_mask=has_mask)

    def direction_blocks(self, blocks: int) -> list[int]:
        """List the blocks that read the edited layers, and refuse a layer that none reads."""
        if self.layer == "all":
            return list(range(blocks))
        numbers = [locate(layer, layer_count(self.site, blocks) - 1) for layer in self.layers]
        for written, number in zip(self.layers, numbers, strict=True):
            if not 0 <= number < blocks:
                raise LayerclaimsError(
                    f"No block reads layer {written}, so nothing can be edited there. Name a layer "
                    f"from 0 to {blocks - 1}."
                )
        if len(set(numbers)) < len(numbers):
            raise LayerclaimsError(
                f"`layer` names the layers {listing(numbers)}. Remove the repeat."
            )
        return numbers

    @property
    def attachment_key(self) -> str:
        return "direction"

    @property
    def attachment_file(self) -> str | None:
        """A direction is in a file unless it is a probe's, whose name has no dot."""
        return self.direction if self.direction and "." in self.direction else None

    def read_attachment(self, path: Path) -> Direction:
        return Direction.read(path)

    def depends_on_other_rows(self, attachment: Attachment | None) -> bool:
        """Random directions that no probe gives follow the covariance of all the rows' states."""
        return isinstance(attachment, Direction) and attachment.refits is None and self.draws > 0

    def rules_used(self) -> dict[str, str]:
        rules = {}
        if self.direction and self.draws:
            rules["random_directions"] = "like the chosen one"
        counts_from_the_end = any(isinstance(layer, str) or layer < 0 for layer in self.layers)
        if self.site != "residual" and counts_from_the_end:
            rules["layer_numbers"] = "of blocks"
        return rules

    def layers_in_words(self, cell: Mapping[str, Any]) -> str:
        if self.layer == "all":
            return "every layer at once"
        if "layer" in cell or not self.layer_axes:
            return f"layer {cell.get('layer', self.layer)}"
        return f"the layers {listing(self.layers)} in turn"

    def edited_layers_in_methods(self, wording: Wording) -> str:
        """Say where the direction is edited, for a paper's methods."""
        layers = "every layer at once" if self.layer == "all" else layer_rules.in_words(self.layers)
        if len(self.layers) > 1:
            layers += " in turn"
        return f"{SITES_IN_WORDS[self.site]} at {layers}, at {wording.places(self.at)}"


class EditedDirections:
    """The chosen direction and its random rivals, for each layer that is edited in turn.

    A `turn` is an index into `block_groups`, and a `place` an index into each prompt's places.

    Attributes
    ----------
    block_groups : The blocks that each turn edits. With `layer="all"`, one turn edits them all.
    """

    def __init__(self, spec: DirectionSpec, setting: Setting) -> None:
        assert isinstance(setting.attachment, Direction)
        self._spec = spec
        self._setting = setting
        self._direction = setting.attachment
        blocks = spec.direction_blocks(setting.sites.depth)
        self._refuse_misplaced(blocks)
        self.block_groups = [blocks] if spec.layer == "all" else [[block] for block in blocks]

    def _refuse_misplaced(self, blocks: Sequence[int]) -> None:
        """Refuse a direction that is edited elsewhere than it was found."""
        spec, origin, refits = self._spec, self._direction.origin, self._direction.refits
        if origin.site not in (None, spec.site):
            raise LayerclaimsError(
                f'The direction is from a probe of the site "{origin.site}", but the edit is at '
                f'"{spec.site}". Set site to "{origin.site}". {_AS_VECTOR}.'
            )
        expected_count = layer_count(spec.site, self._setting.sites.depth)
        if origin.layer_count not in (None, expected_count):
            raise LayerclaimsError(
                f"The probe's states have {origin.layer_count} layers, but this model has "
                f'{expected_count} at the site "{spec.site}", so their numbers do not match. Probe '
                f"states from `read` on this model, or name the `site` that they are of. "
                f"{_AS_VECTOR}."
            )
        goes_everywhere = spec.layer == "all" and len(self._direction.vectors) == 1
        if origin.layers not in (None, tuple(blocks)) and not goes_everywhere:
            raise LayerclaimsError(
                f"The direction was found at layer {listing(origin.layers or ())}, but the edit is "
                f"at layer {listing(blocks)}. Edit it where it was found."
            )
        if refits is not None and refits.shape[1] < spec.draws:
            raise LayerclaimsError(
                f"The direction's file holds {refits.shape[1]} refits of its probe, and draws is "
                f"{spec.draws}. Lower draws, or register the result again."
            )

    def _chosen(self, turn: int) -> Array:
        """Return the user's direction for one turn. A single vector serves every turn."""
        return np.asarray(self._direction.vectors[turn % len(self._direction.vectors)])

    def length(self, turn: int) -> float:
        """Return the chosen direction's length, which every random one is given too."""
        return float(np.linalg.norm(self._chosen(turn)))

    def units(self, turn: int, place: int) -> Array:
        """Return unit vectors of shape (1 + draws, width), with the chosen direction first."""
        chosen, draws = self._chosen(turn), self._spec.draws
        if self._direction.refits is not None:
            rivals = self._direction.refits[turn % len(self._direction.vectors), :draws]
        elif draws:
            # Each cell starts from the seed, so it is the same in a sweep as it is alone.
            rng = np.random.default_rng(self._setting.seed)
            rivals = random_directions(self._states(turn, place), draws, rng)
        else:
            rivals = np.empty((0, len(chosen)))
        # Where the chosen direction is zero there is no edit, and so nothing to compare it with.
        return unit_vectors(np.vstack([chosen, rivals * chosen.any()]))

    def _states(self, turn: int, place: int) -> Array:
        """Read the states whose covariance the rivals have. For "all", use the middle layer."""
        blocks, site = self.block_groups[turn], self._spec.site
        block = blocks[len(blocks) // 2]
        tokens = self._sampled_tokens(place, is_embedding=block == 0 and site == "residual")
        parts = self._setting.token_states(tokens, site, [block])
        states = np.concatenate([part[:, 0] for _, part in parts])
        if states.shape[1] != len(self._chosen(turn)):
            raise _other_width(len(self._chosen(turn)), site, states.shape[1])
        return states

    def _sampled_tokens(self, place: int, *, is_embedding: bool) -> list[Token]:
        """Choose the tokens whose states give a place's covariance, in texts and sources alike.

        They are the place's own tokens, unless those have too few different states, as a final
        full stop has at layer 0. Then every token serves. A text's first token never does, since
        its state is often a hundred times as long as any other.
        """
        at_place: list[Token] = []
        anywhere: list[Token] = []
        different_states = set()
        for row in sorted(self._setting.prompts, key=lambda prompt: prompt.key):
            seen_in_row = set()  # A source shares its first tokens with its text.
            for prompt in [row, row.source] if row.source else [row]:
                edited_nodes = set(prompt.places[place])
                contexts = reach.contexts(prompt, causal=self._setting.causal)
                for node, context in enumerate(contexts[1:], 1):
                    if context in seen_in_row:
                        continue
                    seen_in_row.add(context)
                    anywhere.append((prompt, node))
                    if node in edited_nodes:
                        at_place.append((prompt, node))
                        different_states.add(prompt.tree.ids[node] if is_embedding else context)
        tokens = at_place if len(different_states) >= FEWEST_UNITS else anywhere
        if len(tokens) < 2:
            raise LayerclaimsError(
                "The texts have too few tokens to show how the states vary, which the random "
                "directions need. Add rows, or set draws to 0."
            )
        if len(tokens) <= _MOST_STATES:
            return tokens
        rng = np.random.default_rng(self._setting.seed)
        kept = np.sort(rng.choice(len(tokens), _MOST_STATES, replace=False))
        return [tokens[index] for index in kept]
