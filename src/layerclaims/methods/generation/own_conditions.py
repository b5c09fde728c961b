"""The spec of replies under conditions that the user writes: lists of edits, or instructions."""

from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, Tag

from layerclaims._words import capitalised, counted
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.generation.results import GenerationResult
from layerclaims.methods.generation.runs import ReplyCondition
from layerclaims.methods.generation.spec import UNEDITED, InstructionSpec, ReplySpec
from layerclaims.methods.interventions import reach
from layerclaims.methods.interventions.custom_edits import (
    EditSpec,
    condition_in_methods,
    described_edits,
    located_edits,
    with_edit_functions,
)
from layerclaims.methods.interventions.function_identity import function_identity
from layerclaims.methods.interventions.places import BY_FORM, REPLY, place_in_words
from layerclaims.methods.interventions.plans import Arrays, Function, ResultContext, Setting
from layerclaims.methods.interventions.tables import NamedPlace
from layerclaims.methods.interventions.wording import Procedure, Wording
from layerclaims.models.prompts import Prompt

_Condition = Annotated[
    Annotated[tuple[EditSpec, ...], Tag("<list>")] | Annotated[InstructionSpec, Tag("<table>")],
    BY_FORM,
]


class GenerateSpec(ReplySpec):
    """Replies under the user's own conditions. With none, it gives only the unedited replies.

    Attributes
    ----------
    method
        This value selects replies under conditions of your own.
    conditions
        Each condition by its name, as a list of edits or as an instruction. With no condition, you
        get only the unedited replies.
    costs
        Whether to measure the unedited model's loss on each reply, and each condition's KL
        divergence on the `unrelated` texts. This more than doubles the time.
    """

    method: Literal["generate"]
    conditions: dict[Annotated[str, Field(min_length=1)], _Condition] = {}
    costs: bool = False

    def faults(self) -> Iterator[str]:
        if UNEDITED in self.conditions:
            yield f'"{UNEDITED}" names the replies with no edit. Give that condition another name'
        if self.costs and not self.conditions:
            yield "`costs` are those of conditions, and there is none. Add one, or remove `costs`"
        yield from super().faults()

    @property
    def _edits_by_condition(self) -> dict[str, tuple[EditSpec, ...]]:
        conditions = self.conditions.items()
        return {name: edits for name, edits in conditions if isinstance(edits, tuple)}

    @property
    def _edits(self) -> list[EditSpec]:
        return [edit for edits in self._edits_by_condition.values() for edit in edits]

    @property
    def condition_names(self) -> list[str]:
        return list(self.conditions)

    @property
    def places(self) -> list[NamedPlace]:
        return list(dict.fromkeys(edit.at for edit in self._edits)) or [REPLY]

    @property
    def instructions(self) -> list[InstructionSpec]:
        conditions = self.conditions.values()
        return [condition for condition in conditions if isinstance(condition, InstructionSpec)]

    @property
    def has_costs(self) -> bool:
        return self.costs

    @property
    def functions(self) -> list[Function]:
        return [*super().functions, *(edit.function for edit in self._edits)]

    def with_functions(self, replacement: Callable[[Function], Function]) -> Self:
        conditions = self.conditions | with_edit_functions(self._edits_by_condition, replacement)
        return super().with_functions(replacement).model_copy(update={"conditions": conditions})

    def identify_functions(self, setting: Setting) -> list[object] | None:
        identities: list[object] = []
        for edit in self._edits:
            identities.append(function_identity(setting.function(edit.function)))
        return None if None in identities else identities

    def check_reach(self, prompts: Sequence[Prompt], *, blocks: int | None, causal: bool) -> None:
        """Refuse an edit that comes after the last attention, and before the reply in every row."""
        if blocks is None:
            return
        for what, edit in described_edits(self._edits_by_condition):
            block = edit.block_number(blocks, capitalised(what))
            place = self.places.index(edit.at)
            predicts = any(len(prompt.tree) - 1 in prompt.places[place] for prompt in prompts)
            if reach.stays_in_place(edit.site, block, blocks) and not predicts:
                raise LayerclaimsError(
                    f"{prompts[0].name}: {what} cannot affect the reply, in this row or any other, "
                    f"because no later attention could carry the change from "
                    f'{place_in_words(edit.at)}. Edit an earlier block, or the place "reply".'
                )

    def reply_conditions(self, setting: Setting) -> list[ReplyCondition]:
        edits_by_condition = located_edits(self._edits_by_condition, self.places, setting)
        conditions = []
        for name, condition in self.conditions.items():
            instruction = None
            if isinstance(condition, InstructionSpec):
                instruction = self.instructions.index(condition)
            edits = edits_by_condition.get(name, ())
            description = f"the condition {name!r}"
            conditions.append(ReplyCondition(edits, description, instruction, self.costs))
        return conditions

    def result(self, arrays: Arrays, context: ResultContext) -> GenerationResult:
        return GenerationResult(self, arrays, context)

    def in_methods(self, wording: Wording) -> Procedure:
        action = self.decoding_in_methods
        if self.conditions:
            action += f", both unedited and under {counted(len(self.conditions), 'condition')}"
        details = []
        for name, condition in self.conditions.items():
            if isinstance(condition, InstructionSpec):
                target = "the system message" if condition.role == "system" else "each prompt"
                details.append(
                    f"Under {wording.quoted(name)}, we added the instruction "
                    f"“{condition.instruction.rstrip('.')}” to {target}."
                )
            else:
                details.append(condition_in_methods(name, condition, wording))
        return Procedure(action, [*details, *self.costs_in_methods])
