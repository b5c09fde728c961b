"""What patching, tracing and ablation share: each replaces states, block by block.

`spec` defines the terms site, place, source, condition, cell and draw, and its classes document the
methods that are overridden here. A `Point` is one site in one block. In the methods that list block
numbers, the argument `blocks` is the model's number of blocks, while `self.blocks` holds the blocks
that the user chose.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import Tag

from layerclaims._schema import Count
from layerclaims._words import counted, listing
from layerclaims.methods.interventions import blocks as block_rules
from layerclaims.methods.interventions.blocks import Blocks, Head, HeadName
from layerclaims.methods.interventions.effects import EffectResult
from layerclaims.methods.interventions.places import BY_FORM, Places
from layerclaims.methods.interventions.plans import BLOCKS, Plan, Setting
from layerclaims.methods.interventions.spec import (
    SITES_IN_WORDS,
    Chosen,
    Draws,
    ExperimentSpec,
    SiteEditSpec,
)
from layerclaims.methods.interventions.wording import HEAD_NUMBERING, Procedure, Wording
from layerclaims.models.request import SITES_WITH_HEADS, Site
from layerclaims.models.work import Condition, EditedTokens, Point, SiteEdit

if TYPE_CHECKING:
    from torch import Tensor

    from layerclaims.models.sites import Sites

# A function from a point, a place's index and the edited tokens to the states that go in there, of
# shape (tokens, the site's full width).
Replacement = Callable[[Point, int, EditedTokens], "Tensor"]
Heads = Annotated[
    Annotated[tuple[HeadName, ...], Tag("<list>")]
    | Annotated[Chosen, Tag("<table>")]
    | Annotated[HeadName, Tag("<name>")],
    BY_FORM,
]


def from_source(point: Point, place: int, tokens: EditedTokens) -> "Tensor":
    """Give the states of the source's matching tokens. This is the `Replacement` of a patch."""
    return tokens.in_source(point)


def _replacing_edit(replacement: Replacement, point: Point, place: int, columns: slice) -> SiteEdit:
    """Make an edit that replaces some columns of a site, such as those of one head."""

    def replaced(_: "Tensor", tokens: EditedTokens) -> "Tensor":
        return replacement(point, place, tokens)[:, columns]

    return SiteEdit(point, place, replaced, columns)


def _direct_edit(sites: "Sites", edits: Sequence[SiteEdit]) -> SiteEdit:
    """Make an edit that passes the effect of some edits straight to the logits.

    The edits are all at one point and place. Whatever they change in what that point writes to the
    residual stream is added to the last block's output.
    """
    point = edits[0].point

    def add_change(last_states: "Tensor", tokens: EditedTokens) -> "Tensor":
        unedited = edited = tokens.unedited(point)
        for edit in edits:
            edited = edit.apply(edited, tokens)
        change = sites.written(point, edited) - sites.written(point, unedited)
        return last_states + change.to(last_states)

    return SiteEdit(Point("residual", sites.depth), edits[0].place, add_change, reads=[point])


def direct_condition(sites: "Sites", condition: Condition) -> Condition:
    """Return the same edits as they act if every later block is left as it was."""
    edits_by_point: dict[Point, list[SiteEdit]] = {}
    for edit in condition.edits:
        edits_by_point.setdefault(edit.point, []).append(edit)
    return Condition([_direct_edit(sites, edits) for edits in edits_by_point.values()])


class SweepSpec(SiteEditSpec):
    """An experiment that replaces states in each block in turn, or in each head of each block.

    Attributes
    ----------
    blocks
        The blocks to sweep over, such as `[8, 9]` or `["50%", -1]`. The default is all of them.
    window
        How many neighbouring blocks are edited together around each block of the sweep. It must be
        1 at a site with heads.
    """

    blocks: Blocks | None = None
    window: Count = 1

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        if self.window > 1 and self.edited_site in SITES_WITH_HEADS:
            yield (
                "`window` edits several blocks together, and heads of one number in different "
                "blocks have nothing in common. Remove it, or name another site"
            )

    @property
    def is_sweep(self) -> bool:
        """Whether it goes through the blocks in turn, and does not edit one chosen thing."""
        return True

    def block_numbers(self, blocks: int) -> list[int]:
        return block_rules.chosen_blocks(self.blocks, blocks)

    def edited_blocks(self, blocks: int) -> list[int]:
        numbers = self.block_numbers(blocks)
        windows = [block_rules.window_around(number, self.window, blocks) for number in numbers]
        return sorted({block for window in windows for block in window})

    def axis_names(self, *, has_places: bool) -> list[str]:
        head_axis = ["head"] if self.edited_site in SITES_WITH_HEADS else []
        return ["block", *self.place_axes(has_places=has_places), *head_axis]

    def edit_maker(
        self, setting: Setting, replacement: Replacement
    ) -> Callable[[int, int, int | None], SiteEdit]:
        """Return a function from a block, a place and any head to the edit there.

        Conditions that have an edit in common get the same object, so the runner applies it once.
        """

        @functools.cache
        def edit(block: int, place: int, head: int | None) -> SiteEdit:
            columns = setting.sites.head_columns(self.edited_site, head)
            return _replacing_edit(replacement, Point(self.edited_site, block), place, columns)

        return edit

    def sweep_conditions(
        self, setting: Setting, replacement: Replacement, places: Sequence[int]
    ) -> list[Condition]:
        """List a condition for each block, then each of these places, and then each head."""
        sites = setting.sites
        edit = self.edit_maker(setting, replacement)
        heads: Sequence[int | None] = [None]
        if self.edited_site in SITES_WITH_HEADS:
            heads = range(sites.head_count(self.edited_site))
        conditions = []
        for centre in self.block_numbers(sites.depth):
            window = block_rules.window_around(centre, self.window, sites.depth)
            for place in places:
                for head in heads:
                    conditions.append(Condition([edit(block, place, head) for block in window]))
        return conditions

    def grid_plan(
        self, setting: Setting, conditions: Sequence[Condition], variants: int = 1
    ) -> Plan:
        """Arrange the conditions of the total effect, with the direct ones if those are wanted.

        `variants` is the number of conditions in each cell: the real edit, and then any draws.
        """
        every_condition = list(conditions) if "total" in self.paths else []
        if "direct" in self.paths:
            setting.sites.require_direct_paths()
            every_condition += [direct_condition(setting.sites, total) for total in conditions]
        plan = super().grid_plan(setting, every_condition, variants)
        if self.blocks is None:
            return plan
        return replace(plan, summaries={BLOCKS: self.block_numbers(setting.sites.depth)})

    def edited_part(self, cell: Mapping[str, Any]) -> tuple[str, set[str]]:
        """Describe what is edited in a cell, and name the axes that this accounts for.

        `cell` maps the name of each axis to the cell's label on it. In a sweep of the heads'
        outputs, `{"block": 9, "head": 6}` gives "head 9.6" and the axes "block" and "head".
        """
        if "head" in cell:
            head = f"head {cell['block']}.{cell['head']}"
            part = head if self.edited_site == "heads" else f"the {self.site} of {head}"
            return part, {"block", "head"}
        part = SITES_IN_WORDS[self.edited_site]
        if self.window > 1:
            part += f" over a window of {self.window} blocks"
        return part, set()

    @property
    def swept_part(self) -> str:
        """What a sweep edits, for a paper's methods, as in "the MLP output of block 3"."""
        blocks = block_rules.in_words(self.blocks)
        if self.edited_site in SITES_WITH_HEADS:
            of_head = "output" if self.edited_site == "heads" else self.edited_site
            return f"the {of_head} of each head in turn, in {blocks},"
        if self.window > 1:
            blocks = f"a window of {self.window} blocks around {blocks}"
        parts = {"residual": "the residual stream at the input", "block": "the output"}
        part = parts.get(self.edited_site, SITES_IN_WORDS[self.edited_site])
        is_one_block = self.blocks is not None and not isinstance(self.blocks, tuple)
        return f"{part} of {blocks}" if is_one_block else f"{part} of {blocks}, one at a time,"


class ReplacingSpec(SweepSpec):
    """A sweep that may instead edit some chosen heads together, and may give direct effects.

    Attributes
    ----------
    source
        The column of prompts from whose runs the replacing states come.
    source_at
        The places in the source, in the order of `at`, if they are not the same words or positions
        as in the text.
    heads
        Heads to edit together, in place of a sweep. Name each as "block.head", as in
        `["9.9", "9.6"]`, or take those with the highest effect in another experiment, as in
        `{ of = "sweep", top = 5 }`.
    draws
        The number of random sets of as many heads, from the same blocks, among which the effect of
        `heads` is ranked. A sweep takes none.
    direct
        `true` also measures the direct effects, in which no later block sees the edit, and `"only"`
        measures just those. The residual stream, queries, keys and values have no direct effect.
    """

    source: str | None = None
    source_at: Places | None = None
    heads: Heads | None = None
    draws: Draws = 99
    direct: bool | Literal["only"] = False

    def faults(self) -> Iterator[str]:
        if self.heads == ():
            yield "heads is empty. Name one, or leave it out"
        if self.heads and self.is_given("site") and self.site not in SITES_WITH_HEADS:
            yield f'heads are of the site "heads", and not of "{self.site}". Remove `site`'
        if self.is_sweep and self.draws and self.is_given("draws"):
            yield (
                "a sweep is not compared with random draws, so `draws` would be ignored. Remove "
                "it, or name the `heads` to edit together"
            )
        if not self.is_sweep and (self.blocks is not None or self.window > 1):
            yield "`blocks` and `window` are for a sweep, and this edit names its own. Remove them"
        if self.source_at is not None and not self.source:
            yield "source_at needs a source. Give `source` too"
        if self.direct and self.edited_site in ("residual", "query", "key", "value"):
            part = SITES_IN_WORDS[self.edited_site]
            yield f"{part} has no direct effect. Name another site"
        yield from super().faults()

    @property
    def edited_site(self) -> Site:
        return "heads" if self.heads and self.site not in SITES_WITH_HEADS else self.site

    @property
    def is_ranked(self) -> bool:
        """Whether it edits chosen heads, whose effect can be ranked among those of random sets."""
        return bool(self.heads)

    @property
    def is_sweep(self) -> bool:
        return not self.is_ranked

    @property
    def draw_count(self) -> int:
        return self.draws if self.is_ranked else 0

    @property
    def choice(self) -> Chosen | None:
        return self.heads if isinstance(self.heads, Chosen) else None

    def can_choose_from(self, other: ExperimentSpec) -> bool:
        return "head" in other.axis_names(has_places=False)

    def with_choice(self, result: object) -> tuple[Self, None]:
        """Return a copy that names the heads chosen from `result`. Heads need no attachment."""
        assert isinstance(result, EffectResult)
        assert self.choice is not None
        return self.model_copy(update={"heads": tuple(result.cells(self.choice.top))}), None

    @property
    def named_heads(self) -> list[Head]:
        """The heads that `heads` lists. There are none while it names another experiment."""
        if self.heads is None or isinstance(self.heads, Chosen):
            return []
        return block_rules.parse_heads(self.heads)

    @property
    def paths(self) -> tuple[str, ...]:
        if self.direct == "only":
            return ("direct",)
        return ("total", "direct") if self.direct else ("total",)

    def edited_blocks(self, blocks: int) -> list[int]:
        if self.heads:
            return sorted({block for block, _ in self.named_heads})
        return super().edited_blocks(blocks)

    def axis_names(self, *, has_places: bool) -> list[str]:
        if self.heads:
            return self.place_axes(has_places=has_places)
        return super().axis_names(has_places=has_places)

    def check_heads(self, setting: Setting) -> None:
        head_count = setting.sites.head_count(self.edited_site)
        block_rules.refuse_absent_heads(self.named_heads, setting.sites.depth, head_count)

    def replacing_plan(self, setting: Setting, replacement: Replacement) -> Plan:
        """Plan the sweep, or the edit of the chosen heads and of random sets like them."""
        places = range(len(setting.prompts[0].places))
        if not self.heads:
            return self.grid_plan(setting, self.sweep_conditions(setting, replacement, places))
        self.check_heads(setting)
        head_count = setting.sites.head_count(self.edited_site)
        rng = np.random.default_rng(setting.seed)
        head_sets = block_rules.head_sets(self.named_heads, head_count, self.draws, rng)
        edit = self.edit_maker(setting, replacement)
        conditions = []
        for place in places:
            for heads in head_sets:
                conditions.append(Condition([edit(block, place, head) for block, head in heads]))
        return self.grid_plan(setting, conditions, len(head_sets))

    def edited_part(self, cell: Mapping[str, Any]) -> tuple[str, set[str]]:
        if not self.heads:
            return super().edited_part(cell)
        if isinstance(self.heads, Chosen):
            count = abs(self.heads.top)
            heads = f"the {count} {self.heads.ranking_end}-ranked heads of “{self.heads.of}”"
        else:
            names = [self.heads] if isinstance(self.heads, str) else self.heads
            heads = f"head {names[0]}" if len(names) == 1 else f"heads {listing(names)}"
        part = heads if self.edited_site == "heads" else f"the {self.site} of {heads}"
        return part, set()

    def replaced_part(self, wording: Wording) -> str:
        """Say what is replaced and where, as in "the output of head 9.6 at the last token"."""
        if not self.heads:
            return f"{self.swept_part} at {wording.places(self.at)}"
        if isinstance(self.heads, Chosen):
            chooser = wording.experiment_titles[self.heads.of]
            count = counted(abs(self.heads.top), "head")
            heads = f"the {count} with the {self.heads.ranking_end} value in {chooser}"
        else:
            names = [f"{block}.{head}" for block, head in self.named_heads]
            heads = f"head {names[0]}" if len(names) == 1 else f"heads {listing(names)} together"
        part = "output" if self.edited_site == "heads" else self.edited_site
        return f"the {part} of {heads} at {wording.places(self.at)}"

    def replacement_in_methods(self, action: str, wording: Wording) -> Procedure:
        """Complete the description of an `action` with its paths and its random rivals.

        `action` is a clause for a paper's methods, such as "used activation patching ...". The
        added sentences say where the source was read, whether the direct effect was measured, and
        with which random draws the effect was compared.
        """
        details = []
        if self.source_at is not None:
            details.append(f"The source prompt was read at {wording.places(self.source_at)}.")
        direct_effect = "the direct effect on the logits, with every later block left as it was"
        if self.direct == "only":
            details.append(f"We measured only {direct_effect}.")
        elif self.direct:
            details.append(f"We measured both the total effect and {direct_effect}.")

        rivals = wording.random_directions
        if self.heads:
            rivals = "random sets of as many heads from the same blocks, or all such sets if fewer"
        definitions = [HEAD_NUMBERING] if self.named_heads else []
        return Procedure(action, [*details, *self.ranking_in_methods(rivals)], definitions)
