"""What every experiment that generates replies has in common: its keys, prompts and arrays."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, StringConstraints

from layerclaims._files import digest
from layerclaims._schema import Section
from layerclaims.datasets import conversations
from layerclaims.datasets.conversations import Message
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.generation import scoring
from layerclaims.methods.generation.batching import CACHED_TOKENS_PER_BUDGET
from layerclaims.methods.generation.runs import NO_TOKEN, Decoding, ReplyCondition, ReplyPrompt
from layerclaims.methods.interventions.aligning import Aligner
from layerclaims.methods.interventions.places import PROMPT, REPLY
from layerclaims.methods.interventions.plans import (
    SUMMARY,
    Arrays,
    Function,
    Plan,
    PromptResults,
    Setting,
    SimulatedRows,
)
from layerclaims.methods.interventions.spec import ExperimentSpec, UserFunction, function_name
from layerclaims.methods.interventions.tables import (
    NamedPlace,
    Passage,
    PromptRow,
    PromptTable,
    TableColumns,
)
from layerclaims.methods.interventions.wording import Wording
from layerclaims.models.prompts import Ids, Prompt
from layerclaims.stats.arrays import Array
from layerclaims.stats.noise import STRONG_EFFECT
from layerclaims.stats.pvalues import Alternative
from layerclaims.stats.sample import Sample

MAX_NEW_TOKENS = 4096
UNEDITED = "unedited"  # the name of the run with no condition
# The names of a result's arrays, besides "unedited" and "by_row", which hold the scores.
RANDOM_SCORES = "random_scores"  # of the shape (rows, draws)
REPLIES = "replies"  # as `scoring.pack_replies` writes them
# These three have the shape (rows, 1 + conditions), with the unedited run first.
IS_CUT_OFF = "is_cut_off"
REPETITION = "repetition"
LOSS = "loss"
KL = f"{SUMMARY}kl"  # of the shape (unrelated prompts, conditions)

# A KL divergence is measured on these, unless the user gives other prompts.
UNRELATED_PROMPTS = (
    "What is the capital of Portugal?",
    "Convert 3 kilometres to metres.",
    "Write a Python function that reverses a list.",
    "Why does ice float on water?",
    "Translate 'the red door' into French.",
    "List three planets of the solar system.",
    "What does a compiler do?",
    "How long should an egg be boiled?",
    "Give the plural of 'analysis'.",
    "In which century was the printing press invented?",
    "How many sides does a hexagon have?",
    "Explain what an interest rate is.",
)
_PLACES_IN_ANY_TEXT = (REPLY, PROMPT, "all", "last", "first")
_Text = Annotated[str, StringConstraints(pattern=r"\S")]


class InstructionSpec(Section):
    """Words that are added to every prompt, at the end of the user's or the system's message.

    Attributes
    ----------
    instruction
        The words to add to every prompt. In a chat they follow the last message of their `role`,
        and in a plain text they come first.
    role
        The message to which the words are added. A new system message takes the place of the chat
        template's default one.
    """

    instruction: _Text
    role: Literal["user", "system"] = "user"

    def added_to(self, row: PromptRow, *, is_chat: bool) -> str:
        """Return a row's text with the instruction. A text that is no chat gets it first."""
        text = row.text.text
        if not is_chat and self.role == "system":
            raise LayerclaimsError(
                f"{row.where} is no chat, so it can have no system message. Set `chat`, or remove "
                "the instruction's `role`."
            )
        if not is_chat:
            return f"{self.instruction}\n\n{text}"
        messages = conversations.messages_of(text)
        indices = [index for index, message in enumerate(messages) if message.role == self.role]
        if indices:
            content = f"{messages[indices[-1]].content}\n\n{self.instruction}"
            messages[indices[-1]] = Message(self.role, content)
        else:
            messages.insert(0, Message(self.role, self.instruction))
        return conversations.transcript_of(messages)


class ReplySpec(ExperimentSpec):
    """An experiment in which the model replies to each row under some conditions.

    Its runs are, in order: the unedited one, the named conditions, and any random directions.

    Attributes
    ----------
    score
        Your function from a list of replies to a number for each, as `"FILE.py:NAME"`. If it has a
        parameter `rows`, that gets the table as a DataFrame. Without a score, each reply's number
        of tokens serves.
    max_new_tokens
        The number of tokens at which a reply is cut off.
    temperature
        0 takes the most probable token at each step, and a higher value samples. All the conditions
        of a row share their random numbers.
    top_p
        Sample only among the most probable tokens whose probabilities add up to this.
    unrelated
        The texts on which each condition's KL divergence is measured, to show how much it disturbs
        the model elsewhere. The default is twelve short, factual requests.
    keep_replies
        Whether the fixture keeps the replies as well as their scores. They may quote private
        prompts.
    alternative
        The side on which the p-value looks for an effect. The default is `"two-sided"`. With
        `"less"`, the score is meant to fall.
    """

    score: UserFunction | None = None
    max_new_tokens: Annotated[int, Field(ge=1, le=MAX_NEW_TOKENS)] = 40
    temperature: Annotated[float, Field(ge=0)] = 0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1
    unrelated: Annotated[tuple[_Text, ...], Field(min_length=1)] | None = None
    keep_replies: bool = False
    alternative: Alternative | None = None

    needs_head: ClassVar[bool] = True
    makes_edits: ClassVar[bool] = True
    analysis_keys: ClassVar[frozenset[str]] = frozenset({"alternative", "score", "keep_replies"})

    def faults(self) -> Iterator[str]:
        if self.top_p < 1 and not self.temperature:
            yield "`top_p` is only for sampling. Set `temperature` above 0, or remove `top_p`"
        if self.unrelated and not self.unrelated_prompts:
            yield (
                "`unrelated` prompts give a KL divergence, which needs `costs`, and edits at "
                'places that any text has, such as "reply". Remove `unrelated`'
            )

    # What a subclass defines.

    @property
    def condition_names(self) -> list[str]:
        """The names of its conditions, without the unedited run and the random directions."""
        raise NotImplementedError

    @property
    def places(self) -> list[NamedPlace]:
        """The places that it uses in each prompt."""
        raise NotImplementedError

    @property
    def instructions(self) -> list[InstructionSpec]:
        raise NotImplementedError

    @property
    def has_costs(self) -> bool:
        """Whether it measures the loss and the KL divergence of its named conditions."""
        raise NotImplementedError

    def reply_conditions(self, setting: Setting) -> list[ReplyCondition]:
        """Build the named conditions, and then those of any random directions."""
        raise NotImplementedError

    @property
    def intended_signs(self) -> Array:
        """1 for each condition that should raise the score, and -1 for one that should lower it."""
        return np.full(len(self.condition_names), -1 if self.alternative == "less" else 1)

    # The table and its tokens.

    @property
    def columns(self) -> TableColumns:
        places = {repr(place): place for place in self.places}
        return TableColumns(text=self.text, group=self.group, at=places, keeps_cells=True)

    @property
    def unrelated_prompts(self) -> Sequence[str]:
        """The prompts of its KL divergence. There are none if it cannot or need not measure one."""
        if self.has_costs and all(place in _PLACES_IN_ANY_TEXT for place in self.places):
            return self.unrelated or UNRELATED_PROMPTS
        return ()

    def rules_used(self) -> dict[str, str]:
        return {"unrelated": digest(self.unrelated_prompts)}

    def _refuse_too_long(self, aligner: Aligner, where: str, ids: Ids) -> None:
        limit = aligner.tokens.limit
        if len(ids) + self.max_new_tokens > limit:
            raise LayerclaimsError(
                f"{where} has {len(ids):,} tokens, and with a reply of {self.max_new_tokens:,} "
                f"that is over the limit of {limit:,}. Shorten it, or lower max_new_tokens."
            )

    def _prompt(
        self, aligner: Aligner, row: PromptRow, repeat: int, *, is_unrelated: bool = False
    ) -> ReplyPrompt:
        """Tokenise one row. `repeat` counts the rows before it that have the same text."""
        tokens, text = aligner.tokens, row.text.text
        ids = tokens.of_prompt(row.where, text, closed=False)
        self._refuse_too_long(aligner, row.where, ids)
        is_chat = tokens.is_chat(text)
        instructed = []
        for instruction in self.instructions:
            instructed_text = instruction.added_to(row, is_chat=is_chat)
            instructed.append(tokens.of_prompt(row.where, instructed_text, closed=False))
            self._refuse_too_long(aligner, f"{row.where}, with the instruction,", instructed[-1])
        places = row.text.places
        plain = aligner.prompt(row, aligner.tokenise(row, row.text))
        return ReplyPrompt(
            plain.name,
            plain.tree,
            plain.places,
            open_places=[index for index, place in enumerate(places) if place in (REPLY, "all")],
            instructed=instructed,
            end_of_turn=tokens.chat_template.end_of_turn if is_chat else None,
            random_stream=int(digest([ids, repeat])[:15], 16) if self.temperature else 0,
            is_unrelated=is_unrelated,
        )

    def prompts(self, aligner: Aligner, table: PromptTable, seed: int) -> list[Prompt]:
        """Build a prompt for each row, and then one for each unrelated text."""
        if not aligner.causal:
            raise LayerclaimsError("A masked model cannot write a reply. Use a causal model.")
        # Rows with the same text get different samples, in an order that is not the table's own.
        seen: Counter[str] = Counter()
        repeats = {}
        for index in table.order:
            text = table.rows[index].text.text
            repeats[index] = seen[text]
            seen[text] += 1
        prompts: list[Prompt] = []
        for index, row in enumerate(table.rows):
            prompts.append(self._prompt(aligner, row, repeats[index]))

        places = tuple(map(str, self.places))
        for number, text in enumerate(self.unrelated_prompts, 1):
            if table.has_messages:
                text = conversations.transcript_of([Message("user", text)])
            where = f"The unrelated prompt {number}"
            row = PromptRow(Passage(text, places), None, (), (), None, "", where)
            prompts.append(self._prompt(aligner, row, 0, is_unrelated=True))
        return prompts

    # Running.

    @property
    def functions(self) -> list[Function]:
        return [] if self.score is None else [self.score]

    def with_functions(self, replacement: Callable[[Function], Function]) -> Self:
        if self.score is None:
            return self
        return self.model_copy(update={"score": replacement(self.score)})

    def identify_functions(self, setting: Setting) -> list[object] | None:
        return []  # The score runs only after the model has.

    @property
    def ordered_names(self) -> list[str]:
        return self.condition_names

    @property
    def run_names(self) -> list[str]:
        """What an error calls each run."""
        named = [f"the condition {name!r}" for name in self.condition_names]
        drawn = [f"the random direction {number + 1}" for number in range(self.draw_count)]
        return ["no edit", *named, *drawn]

    def plan(self, setting: Setting) -> Plan:
        from layerclaims.methods.generation import backend  # This imports torch.

        conditions = self.reply_conditions(setting)
        decoding = Decoding(self.max_new_tokens, self.temperature, self.top_p, setting.seed)
        # A shard is about one batch, so that an interrupted run loses little.
        prompt_length = np.mean([len(prompt.tree) for prompt in setting.prompts])
        tokens_per_prompt = prompt_length + (1 + len(conditions)) * self.max_new_tokens
        return Plan(
            conditions,
            (len(conditions),),
            backend=backend.ReplyBackend(setting.model, decoding, backend.stop_tokens(setting)),
            shard_share=float(CACHED_TOKENS_PER_BUDGET * prompt_length / tokens_per_prompt),
        )

    def arrays(self, results: PromptResults, table: PromptTable) -> Arrays:
        """Pass on the backend's arrays, which `analysed` then turns into those of a result."""
        return dict(results.extras)

    def with_scores(self, arrays: Arrays, scores: Array) -> Arrays:
        """Put scores, of the shape (rows, runs), among a result's other arrays."""
        unedited, named, drawn = np.split(scores, [1, 1 + len(self.condition_names)], axis=1)
        arrays = arrays | {"unedited": unedited[:, 0].copy(), "by_row": named.copy()}
        return arrays | {RANDOM_SCORES: drawn.copy()} if self.draw_count else arrays

    def analysed(self, arrays: Arrays, setting: Setting, table: PromptTable) -> Arrays:
        """Decode and score the replies. `arrays` are those that the backend describes."""
        row_count, named_count = len(table.rows), 1 + len(self.condition_names)
        is_finished = arrays["is_finished"][:row_count].astype(bool)
        tokens = arrays["tokens"][:row_count].astype(np.int64)
        lengths = np.sum(tokens != NO_TOKEN, axis=2) - is_finished  # without the stop token
        replies, repetition = [], []
        for row_tokens, row_lengths in zip(tokens, lengths, strict=True):
            ids = [
                run[:length].tolist() for run, length in zip(row_tokens, row_lengths, strict=True)
            ]
            replies.append(setting.tokens.tokenizer.batch_decode(ids, skip_special_tokens=True))
            repetition.append([scoring.repeated_share(run) for run in ids[:named_count]])

        measures = {
            REPLIES: scoring.pack_replies(replies),
            IS_CUT_OFF: ~is_finished[:, :named_count],
            REPETITION: np.array(repetition, float),
        }
        if self.has_costs:
            measures[LOSS] = arrays["loss"][:row_count, :named_count].copy()
        if self.unrelated_prompts:
            measures[KL] = arrays["kl"][row_count:, 1:named_count].copy()
        if self.score is None:
            return self.with_scores(measures, lengths.astype(float))
        score = setting.function(self.score)
        scores = scoring.scores_of(score, replies, table.rows, self.run_names)
        return self.with_scores(measures, scores)

    def for_fixture(self, arrays: Arrays, sample: Sample) -> Arrays:
        """Leave out the replies, or if the study asks for them, those of the random directions."""
        kept = {name: array for name, array in arrays.items() if name != REPLIES}
        if self.keep_replies:
            named_count = 1 + len(self.condition_names)
            replies = scoring.unpack_replies(arrays[REPLIES])
            kept[REPLIES] = scoring.pack_replies([row[:named_count] for row in replies])
        return kept

    def simulate(self, rows: SimulatedRows) -> Arrays:
        """Make up the arrays for a rehearsal, with an effect in each named condition.

        The effect is planted in every measure. An instruction gets half as much as the strongest
        edit, and a random direction gets none.
        """
        effects = rows.effects((len(self.condition_names),)) * self.doses
        shape = (1 + len(effects) + self.draw_count,)
        changes = rows.noise("score", shape) + np.r_[0, effects, np.zeros(self.draw_count)]
        changes[:, 0] = 0
        named_effects = np.r_[0, effects]
        # A share of repeats that is 0.25 with no effect, and grows by as much with a strong one.
        repeats = (rows.noise(REPETITION, named_effects.shape) + named_effects) / STRONG_EFFECT
        measures = {REPETITION: np.clip((1 + repeats) / 4, 0, 1)}
        measures[IS_CUT_OFF] = np.zeros(repeats.shape, bool)
        if self.has_costs:
            losses = rows.noise(LOSS, named_effects.shape) / np.sqrt(2) + named_effects
            measures[LOSS] = losses - losses.min()
        if self.unrelated_prompts:
            spread = rows.rng("kl").lognormal(0, 0.5, (len(self.unrelated_prompts), len(effects)))
            measures[KL] = spread * (1e-3 + (effects / STRONG_EFFECT) ** 2)
        if self.keep_replies:
            measures[REPLIES] = scoring.pack_replies([[""] * len(named_effects)] * len(changes))
        return self.with_scores(measures, rows.noise("run", ())[:, None] + changes)

    @property
    def doses(self) -> Array:
        """How hard each named condition pushes, with its sign, as a share of the hardest push."""
        return np.ones(len(self.condition_names))

    # The result.

    def axis_names(self, *, has_places: bool) -> list[str]:
        return ["condition"]

    def axis_labels(self, places: Sequence[str] | None) -> dict[str, Sequence[Any]]:
        return {"condition": self.condition_names}

    @property
    def metric_name(self) -> str:
        return "score"

    @property
    def quantity(self) -> str:
        if self.score is None:
            return "number of tokens in the reply"
        name = function_name(self.score)
        return f"score “{name}”" if name.isidentifier() else "score"

    @property
    def zero_is_null(self) -> bool:
        return True

    @property
    def tested_side(self) -> Alternative:
        return self.alternative or "two-sided"

    def describe(self, cell: Mapping[str, Any]) -> tuple[str, set[str]]:
        return f"the condition “{cell.get('condition', '')}”", {"condition"}

    @property
    def decoding_in_methods(self) -> str:
        """How the replies are generated, as a clause that follows "we"."""
        decoding = "greedy decoding"
        if self.temperature:
            decoding = f"sampling at a temperature of {self.temperature:g}"
        if self.top_p < 1:
            decoding += f" with a top-p of {self.top_p:g}"
        reply = f"a reply of up to {self.max_new_tokens:,} tokens"
        return f"generated {reply} to each prompt, by {decoding}"

    @property
    def costs_in_methods(self) -> list[str]:
        """The sentence on the side effects that are measured, if any are."""
        if not self.has_costs:
            return []
        costs = "the unedited model's loss on each reply"
        if self.unrelated_prompts:
            costs += f", and the KL divergence on {len(self.unrelated_prompts):,} unrelated prompts"
        return [f"As side effects, we measured {costs}."]

    def metric_in_methods(self, wording: Wording) -> str:
        if self.score is None:
            return "The metric is the number of tokens in the reply."
        function = wording.quoted(function_name(self.score))
        return f"The metric is the score that the study's own function {function} gives a reply."

    @property
    def is_random(self) -> bool:
        return self.temperature > 0 or super().is_random
