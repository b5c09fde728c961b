"""The spec of replies under one direction at several scales, with its controls."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from layerclaims._words import listing
from layerclaims.methods.generation.runs import ReplyCondition
from layerclaims.methods.generation.spec import InstructionSpec, ReplySpec
from layerclaims.methods.generation.steering_results import ASKED, SteeredRepliesResult, scale_name
from layerclaims.methods.interventions.direction_edits import EditedDirections
from layerclaims.methods.interventions.directions import Direction
from layerclaims.methods.interventions.plans import Arrays, Attachment, ResultContext, Setting
from layerclaims.methods.interventions.spec import GIVEN, SITES_IN_WORDS, Draws
from layerclaims.methods.interventions.steering import SteerSpec, adding
from layerclaims.methods.interventions.tables import NamedPlace
from layerclaims.methods.interventions.wording import Procedure, Wording, ranking_sentence
from layerclaims.models import layers as layer_rules
from layerclaims.models.layers import Position
from layerclaims.models.request import Site
from layerclaims.models.work import Point
from layerclaims.stats.arrays import Array

SteeredPlace = Literal["reply", "prompt", "all"]


class SteerRepliesSpec(ReplySpec):
    """A direction at each scale, an instruction, and random directions at the largest scale.

    In a notebook, `direction` is `GIVEN`.

    Attributes
    ----------
    method
        This value selects the test of a steering vector on replies.
    direction
        The path of the vector. It is a file that `SteeringVector.to_json` wrote, or a plain vector
        in a `.json` or `.npy` file.
    layer
        The layer to which the vector is added.
    site
        The activations to which the vector is added.
    at
        The tokens at which the vector is added. `"reply"` is the positions that predict the reply's
        tokens, and `"prompt"` is those before.
    scales
        The multiples of the vector to add. At least one must be positive, and none may be 0.
        Include both signs, since a real effect reverses.
    draws
        The number of random directions of the same length, which are added at the largest scale. A
        two-sided p-value below 0.05 needs at least 40.
    ask
        An instruction that simply asks for what the vector should do, such as
        `"Answer cheerfully."`. Steering is compared with it.
    """

    method: Literal["steer-replies"]
    direction: str
    layer: Position
    site: Site = "residual"
    at: SteeredPlace = "reply"
    scales: Annotated[tuple[float, ...], Field(min_length=1)] = (-2, -1, 1, 2)
    draws: Draws = 49
    ask: Annotated[str, Field(pattern=r"\S")] | None = None

    def faults(self) -> Iterator[str]:
        if self.direction != GIVEN and not self.attachment_file:
            yield "`direction` must be a file, such as one that `SteeringVector.to_json` wrote"
        if 0 in self.scales:
            yield "the scale 0 is the unedited run, which is always made. Remove it from `scales`"
        if len(set(map(scale_name, self.scales))) < len(self.scales):
            yield "`scales` lists a number twice. Remove the repeat"
        if max(self.scales) < 0:
            yield "`scales` needs a positive number. To steer the other way, negate the vector"
        yield from super().faults()

    @property
    def as_steering(self) -> SteerSpec:
        """The same direction as `steer` would add it, which knows how to draw its rivals."""
        keys = self.model_dump(include={"direction", "layer", "site", "draws"})
        return SteerSpec(method="steer", **keys)

    @property
    def condition_names(self) -> list[str]:
        names = [scale_name(scale) for scale in self.scales]
        return [*names, ASKED] if self.ask else names

    @property
    def places(self) -> list[NamedPlace]:
        """The edited place, and "all", whose states give the random directions their covariance."""
        return list(dict.fromkeys([self.at, "all"]))

    @property
    def instructions(self) -> list[InstructionSpec]:
        return [InstructionSpec(instruction=self.ask)] if self.ask else []

    @property
    def has_costs(self) -> bool:
        return True

    @property
    def intended_signs(self) -> Array:
        return np.asarray(super().intended_signs * np.sign(self.doses))

    @property
    def doses(self) -> Array:
        shares = np.divide(self.scales, max(self.scales))
        return np.r_[shares, 0.5] if self.ask else shares

    @property
    def sites(self) -> set[str]:
        return {self.site}

    @property
    def draw_count(self) -> int:
        return self.draws

    @property
    def attachment_key(self) -> str:
        return "direction"

    @property
    def attachment_file(self) -> str | None:
        return self.direction if "." in self.direction else None

    def read_attachment(self, path: Path) -> Direction:
        return Direction.read(path)

    def depends_on_other_rows(self, attachment: Attachment | None) -> bool:
        return self.as_steering.depends_on_other_rows(attachment)

    def reply_conditions(self, setting: Setting) -> list[ReplyCondition]:
        directions = EditedDirections(self.as_steering, setting)
        ((block,),) = directions.block_groups
        point, place = Point(self.site, block), self.places.index(self.at)
        vector, *rivals = directions.length(0) * directions.units(0, self.places.index("all"))
        names = iter(self.run_names[1:])
        conditions = []
        for scale in self.scales:
            edits = [adding(scale * vector, point, place)]
            conditions.append(ReplyCondition(edits, next(names), has_costs=True))
        if self.ask:
            conditions.append(ReplyCondition((), next(names), instruction=0, has_costs=True))
        for rival in rivals:
            edits = [adding(max(self.scales) * rival, point, place)]
            conditions.append(ReplyCondition(edits, next(names)))
        return conditions

    def result(self, arrays: Arrays, context: ResultContext) -> SteeredRepliesResult:
        return SteeredRepliesResult(self, arrays, context, self.scales)

    def in_methods(self, wording: Wording) -> Procedure:
        action = (
            f"{self.decoding_in_methods}, both unedited and while adding "
            f"{listing(map(scale_name, self.scales))} times a direction to "
            f"{SITES_IN_WORDS[self.site]} at {layer_rules.in_words((self.layer,))}, at "
            f"{wording.place(self.at)} (Rimsky et al. 2024)"
        )
        details = [wording.direction]
        if self.draws:
            rivals = f"{wording.random_directions}, at the scale {scale_name(max(self.scales))}"
            details.append(ranking_sentence(self.draws, rivals, self.tested_side))
        if self.ask:
            details.append(
                f"As a baseline, we added the instruction “{self.ask.rstrip('.')}” to each prompt, "
                "with no edit."
            )
        return Procedure(action, [*details, *self.costs_in_methods])
