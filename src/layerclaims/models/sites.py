"""Locate and hook a model's activation sites.

| Site | What it is |
|---|---|
| "residual" | A block's input. One past the last block, it is that block's output |
| "query", "key", "value" | That projection's output, before any norm or rotary embedding |
| "heads" | The input of the attention's output projection, with the heads side by side |
| "attention" | What the attention adds to the stream |
| "neurons" | The input of the MLP's output projection |
| "mlp" | What the MLP adds to the stream |
| "block" | All that the block adds to the stream |

A site is checked on the model when it is first used, and is refused by name if the check fails.
"""

import functools
from contextlib import AbstractContextManager

from torch import Tensor, nn

from layerclaims.errors import LayerclaimsError
from layerclaims.models import projections
from layerclaims.models.block_parts import BlockParts, find_parts
from layerclaims.models.hooks import Change, Location, hooked
from layerclaims.models.network import Network
from layerclaims.models.request import SITES, SITES_WITH_HEADS
from layerclaims.models.work import ALL_COLUMNS, Point


def running_order(point: Point) -> tuple[int, int]:
    """Give a key by which points sort in the order in which a forward pass reaches them."""
    return point.block, SITES.index(point.site)


class Sites:
    """The activation sites of one network."""

    def __init__(self, network: Network, name: str) -> None:
        self.network = network
        self.name = f"{name} ({network.config.model_type})"
        self.depth = len(network.blocks)
        self._query_heads = getattr(network.config, "num_attention_heads", None)

    @functools.cached_property
    def parts(self) -> list[BlockParts]:
        return find_parts(self.network)

    @functools.cached_property
    def _projections(self) -> tuple[list[projections.Projections], int] | None:
        """Each block's projections and the number of key-value heads, or None if not found."""
        return projections.find_projections(self.network, self.parts, self.head_count("heads"))

    def refusal(self, site: str, cause: str) -> LayerclaimsError:
        """Build the error for a site that cannot be used. `cause` follows the word "because"."""
        return LayerclaimsError(
            f"{self.name} has no site {site!r} that layerclaims can vouch for, because {cause}. "
            "Use another site or model, or a measurement with hooks of your own."
        )

    def why_absent(self, site: str) -> str | None:
        """Say why the model lacks a site, as a clause, or return None if it has it."""
        if not self.network.has_block_list:
            return "it has no list of blocks that each run once"
        if site in ("residual", "block"):
            return None
        if not all(parts.attention for parts in self.parts):
            return "its attention and MLP do not add up to what a block writes"
        if site == "neurons" and not all(parts.mlp_projection for parts in self.parts):
            return "no single linear layer gives its MLP's output, as in a mixture of experts"
        if site in SITES_WITH_HEADS:
            width, *other_widths = {parts.heads_width for parts in self.parts}
            if type(self._query_heads) is not int or other_widths or width % self._query_heads:
                return "its blocks do not all have the same heads"
        if site in projections.SITES and self._projections is None:
            return "no projection of its attention moves one head at a time as that site would"
        return None

    def require(self, site: str) -> None:
        """Refuse a site that this model lacks, or that failed its check."""
        cause = self.why_absent(site)
        if cause:
            raise self.refusal(site, cause)

    def require_direct_paths(self) -> None:
        """Refuse a model in which what a block writes does not reach the last state unchanged."""
        self.require("attention")
        if not all(parts.adds_up for parts in self.parts):
            raise LayerclaimsError(
                f"{self.name} normalises the stream in each block, so no part reaches the logits "
                "directly. Remove `direct`."
            )

    def head_count(self, site: str) -> int:
        """Count a site's heads. With grouped-query attention, keys and values have fewer."""
        if site in ("key", "value"):
            assert self._projections is not None
            return self._projections[1]
        return int(self._query_heads or 0)

    def head_columns(self, site: str, head: int | None) -> slice:
        """Return the columns of one head at a site, or all the site's columns for None."""
        if head is None:
            return ALL_COLUMNS
        head_width = self.parts[0].heads_width // self.head_count("heads")
        return slice(head * head_width, (head + 1) * head_width)

    def location(self, point: Point) -> Location:
        """Find the module, and the side of it, that holds a point's states."""
        site, block = point
        if site == "residual" and block == self.depth:
            return Location(self.network.blocks[-1], "output")
        if site == "residual":
            return Location(self.network.blocks[block], "input")
        if site == "block":
            return Location(self.network.blocks[block], "gain")
        if site in projections.SITES:
            assert self._projections is not None
            return self._projections[0][block][site]
        parts = self.parts[block]
        if site == "heads":
            return Location(parts.attention[0], "input")
        if site == "neurons":
            assert parts.mlp_projection is not None
            return Location(parts.mlp_projection, "input")
        return Location(parts.attention[-1] if site == "attention" else parts.mlp[-1], "output")

    def hooked(self, point: Point, change: Change) -> AbstractContextManager[None]:
        """Pass a point's states through `change`, in the one forward pass within the context."""
        return hooked(self.location(point), change)

    def written(self, point: Point, states: Tensor) -> Tensor:
        """Compute what a block adds to the stream, given the states of one of its sites."""
        if point.site == "block":
            return states
        parts = self.parts[point.block]
        later_modules: list[nn.Module] = []
        if point.site == "heads":
            later_modules = list(parts.attention)
        elif point.site == "neurons":
            assert parts.mlp_projection is not None
            later_modules = [parts.mlp_projection, *parts.mlp[1:]]
        for module in later_modules:
            states = module(states)
        return states * parts.scale
