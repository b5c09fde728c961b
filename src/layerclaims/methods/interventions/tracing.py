"""Causal tracing: corrupt a subject with noise, and patch clean states back in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, cast

import numpy as np
from pydantic import Field, Tag

from layerclaims._files import digest
from layerclaims._schema import NAME_OR_LIST
from layerclaims._words import counted
from layerclaims.datasets.frames import TableLike
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions import notebook, reach
from layerclaims.methods.interventions.aligning import Aligner
from layerclaims.methods.interventions.blocks import BlocksArgument
from layerclaims.methods.interventions.effects import PatchResult
from layerclaims.methods.interventions.notebook import (
    ColumnNames,
    MetricArgument,
    RunOptions,
    explaining_unknown_arguments,
)
from layerclaims.methods.interventions.places import NAMED_PLACES, PlacesArgument, place_in_words
from layerclaims.methods.interventions.plans import Arrays, Plan, PromptResults, Setting
from layerclaims.methods.interventions.replacing import SweepSpec, from_source
from layerclaims.methods.interventions.spec import Over
from layerclaims.methods.interventions.tables import NamedPlace, PromptTable, TableColumns
from layerclaims.methods.interventions.wording import Procedure, Wording
from layerclaims.models.loaded_model import AnyModel
from layerclaims.models.prompts import EmbeddingNoise, Prompt
from layerclaims.models.request import ChatArgument, Dtype, Site
from layerclaims.stats.pvalues import Alternative


class TraceSpec(SweepSpec):
    """A patch whose text has noise on its subject's embeddings, and whose source is the clean text.

    Each row runs once for each draw of noise. The subject is the last of a prompt's places.

    Attributes
    ----------
    method
        This value selects causal tracing, which needs an `answer`.
    subject
        The column with the words that are corrupted, or the two columns with the start and the end
        of their characters.
    at
        The places to restore, each in turn. The default is the subject's first, middle and last
        tokens, the token after it, and the last token. It cannot be `"each"`.
    noise
        The standard deviation of the noise, as a multiple of that of the model's token embeddings.
    repeats
        The number of draws of noise for each row.
    """

    method: Literal["trace"]
    subject: Annotated[
        Annotated[str, Tag("<name>")] | Annotated[tuple[str, str], Tag("<list>")], NAME_OR_LIST
    ]
    noise: Annotated[float, Field(gt=0)] = 3
    repeats: Annotated[int, Field(ge=1, le=1000)] = 10

    restores: ClassVar[bool] = True

    def faults(self) -> Iterator[str]:
        if self.subject in NAMED_PLACES:
            yield f'subject: "{self.subject}" is a position. Name the column with the subject'
        if self.at == "each":
            yield 'at: "each" would need one length of text and subject. List the places instead'
        if self.scored.is_whole_text:
            yield "tracing restores the prediction that follows the text. Give an `answer`"
        yield from super().faults()

    def _part(self, part: str) -> NamedPlace:
        """Name one token of the subject as a place. `part` is one of `SPAN_PARTS`."""
        return f"{self.subject}.{part}" if isinstance(self.subject, str) else (*self.subject, part)

    @property
    def _places(self) -> dict[str, NamedPlace]:
        """The places that are restored, by their labels."""
        if isinstance(self.at, dict):
            return dict(self.at)
        if self.at is not None:
            places = self.at if isinstance(self.at, tuple) else [self.at]
            return {str(place): place for place in places}
        in_subject = {f"subject {part}": self._part(part) for part in ("first", "middle", "last")}
        return in_subject | {"next": self._part("next"), "last": "last"}

    @property
    def columns(self) -> TableColumns:
        # The null character keeps the subject's label apart from any that a user would write.
        return super().columns._replace(at=self._places | {"\0the subject": self.subject})

    def default_place(self, *, has_mask: bool) -> None:
        return None

    def prompts(self, aligner: Aligner, table: PromptTable, seed: int) -> list[Prompt]:
        prompts = []
        for row, text in zip(table.rows, aligner.texts(table), strict=True):
            prompt = aligner.prompt(row, text)
            *places, subject = prompt.places
            clean = replace(prompt, places=places)
            for repeat in range(self.repeats):
                # A row's noise depends on its own tokens, and not on where it is in the table.
                noise_seed = int(digest([seed, clean.tree.ids, repeat])[:16], 16)
                noise = EmbeddingNoise(tuple(subject), self.noise, noise_seed)
                prompts.append(replace(clean, noise=noise, source=clean))
        return prompts

    def refuse_unchanged_states(self, paths: reach.Paths, *, scored_only: bool) -> None:
        for token in paths.edited_tokens(scored_only=scored_only):
            assert token.prompt.noise is not None
            if not paths.causal or token.node >= min(token.prompt.noise.nodes):
                return
        raise LayerclaimsError(
            f"The edit cannot matter: in every row, {paths.where} comes before the subject, so the "
            "noise leaves its states as they were. Restore a later place."
        )

    def plan(self, setting: Setting) -> Plan:
        places = range(len(self._places))
        return self.grid_plan(setting, self.sweep_conditions(setting, from_source, places))

    def arrays(self, results: PromptResults, table: PromptTable) -> Arrays:
        means = {}
        for name, by_prompt in super().arrays(results, table).items():
            by_repeat = by_prompt.reshape(len(table.rows), self.repeats, *by_prompt.shape[1:])
            means[name] = by_repeat.mean(axis=1, dtype=np.float64).astype(np.float32)
        return means

    def axis_labels(self, places: Sequence[str] | None) -> dict[str, Sequence[Any]]:
        return {"place": list(self._places)}

    def where(self, cell: Mapping[str, Any] | None = None) -> str:
        return f"the place “{cell['place']}”" if cell else place_in_words(self._places)

    def describe(self, cell: Mapping[str, Any]) -> tuple[str, set[str]]:
        part, axes = self.edited_part(cell)
        return f"restoring {part} at {self.where(cell)}", axes | {"place"}

    def in_methods(self, wording: Wording) -> Procedure:
        places = (
            "5 places in turn (the subject's first, middle and last tokens, the token after the "
            "subject, and the prompt's last token)"
        )
        if self.at is not None:
            places = wording.each_place(list(self._places.values()))
        action = (
            f"used causal tracing (Meng et al. 2022): we added Gaussian noise of {self.noise:g} "
            "times the embeddings' standard deviation to the embeddings of each prompt's subject"
            f"{wording.gloss(self.subject)}, and restored {self.swept_part} at {places} to its "
            "value in the run without noise"
        )
        repeats = f"Each row's metric is its mean over {counted(self.repeats, 'sample')} of noise."
        return Procedure(action, [repeats])

    @property
    def is_random(self) -> bool:
        return True


@explaining_unknown_arguments
def trace(
    model: AnyModel,
    rows: TableLike,
    *,
    subject: str | Sequence[str],
    text: str | None = None,
    answer: ColumnNames | None = None,
    foil: ColumnNames | None = None,
    metric: MetricArgument = "logprob",
    over: Over | None = None,
    glue: bool = False,
    site: Site | None = None,
    at: PlacesArgument | None = None,
    blocks: BlocksArgument | None = None,
    window: int = 1,
    noise: float = 3,
    repeats: int = 10,
    group: str | None = None,
    alternative: Alternative | None = None,
    seed: int = 0,
    bos: bool = True,
    chat: ChatArgument = False,
    max_tokens: int | None = None,
    dtype: Dtype | None = None,
    device: str | None = None,
) -> PatchResult:
    """Corrupt the subject with noise, and restore one clean state at a time: causal tracing.

    This is the method of Meng et al. (2022), Locating and editing factual associations in GPT.
    Noise takes a model far from any real input, so prefer `patch` where a subject can be swapped
    for another.

    Parameters
    ----------
    model
        What `load` returns; a Hub id, perhaps with ``@revision``; a folder; or a ``(model,
        tokenizer)`` pair, whose results are not cached. It must have a causal or a masked
        language-model head.
    rows
        A DataFrame, a list of dicts or of texts, or the path of a table.
    subject
        The column with the words that are corrupted, or the two columns of their characters.
    text
        The column of prompts. By default it is "text", "sentence", "statement" or "prompt".
    answer
        The column of answers, or several columns, whose probabilities are added. An answer is
        appended as it is written, so " Mary" has its space. Causal tracing needs this column.
    foil
        The column of wrong answers, or several. The metric is then the answer's less the foil's,
        which for the default metric is the logit difference.
    metric
        "logprob", "probability", "loss" or "accuracy"; "kl" or "agreement", against the unedited
        run; or your own function from logits of shape (positions, vocabulary) to a number for each
        position.
    over
        For "kl", "agreement" or your own metric, with no answer: the "last" position, which is the
        default, or the mean over "all" positions.
    glue
        Whether an answer may continue the last word of its text.
    site
        "residual", which is a block's input and the default; "attention", "mlp" or "block", for
        what that part adds to the stream; "neurons"; or "heads", "query", "key" or "value", for one
        head at a time.
    at
        The places to restore, as a list or a dict of names such as "last" or "subject.last". The
        default is the subject's first, middle and last tokens, the token after it, and the last
        token.
    blocks
        The blocks to sweep over, such as ``range(8, 12)`` or ``["50%", -1]``. The default is all of
        them.
    window
        How many neighbouring blocks are restored together around each block. Meng et al. use 10 for
        "mlp" and "attention", and 1 for the residual stream.
    noise
        The noise's standard deviation, as a multiple of that of the model's token embeddings.
    repeats
        The number of draws of noise for each row.
    group
        The column of rows that were sampled together, such as their template. Intervals then
        resample whole groups.
    alternative
        The side on which the p-value looks for an effect: "two-sided", "greater" or "less". The
        default is two-sided, except for "kl" and "agreement".
    seed
        The seed of the noise and of the resamples.
    bos
        Whether a decoder's texts begin with its start token.
    chat
        Whether each plain text is the user's turn in the model's chat template. A list of messages
        always goes through it. A dict means True, and holds the template's options.
    max_tokens
        The length at which a text with no answer is cut. Any other text that is longer is refused.
    dtype
        For a model that is given by name: "float32", which is the default, "bfloat16" or "float16".
    device
        For a model that is given by name: a device such as "cpu". The default is CUDA, then MPS,
        then the CPU.

    Returns
    -------
    PatchResult
        A result whose `by_row` has the shape (rows, blocks, places), averaged over the draws of
        noise. Its `unedited` is the corrupted run and its `source` the clean one. `effect` is the
        average indirect effect, and `restored` is that as a share of what the noise took away.

    Examples
    --------
    >>> import layerclaims as lc
    >>> rows = [{"text": "The Eiffel Tower is in", "subject": "Eiffel Tower", "answer": " Paris"}]
    >>> result = lc.trace(
    ...     "distilbert/distilgpt2", rows, subject="subject", answer="answer", site="mlp", window=3,
    ...     repeats=2
    ... )
    >>> result.axes["place"]
    ['subject first', 'subject middle', 'subject last', 'next', 'last']
    """
    spec = TraceSpec.of_call(
        subject=subject,
        text=text,
        answer=answer,
        foil=foil,
        metric=metric,
        over=over,
        glue=glue,
        site=site,
        at=at,
        blocks=blocks,
        window=window,
        noise=noise,
        repeats=repeats,
        group=group,
        alternative=alternative,
    )
    options = RunOptions(bos, chat, max_tokens, dtype, device, seed)
    return cast(PatchResult, notebook.run(spec, model, rows, options))
