"""Run one experiment on one model: from a spec and a table to arrays, through the cache.

Nothing here is particular to one method. `spec` defines the terms, and says how to add a method.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from layerclaims._files import digest
from layerclaims._words import capitalised
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions import results
from layerclaims.methods.interventions.aligning import Aligner
from layerclaims.methods.interventions.plans import (
    Arrays,
    Attachment,
    Function,
    ModelShape,
    Plan,
    PromptResults,
    Token,
)
from layerclaims.methods.interventions.spec import CUSTOM, ExperimentSpec, ScoredSpec, function_name
from layerclaims.methods.interventions.tables import PromptTable
from layerclaims.methods.project_code import ProjectCode
from layerclaims.models import layout, shards
from layerclaims.models.cache import StateCache
from layerclaims.models.execution import Progress
from layerclaims.models.fingerprints import weights_fingerprint
from layerclaims.models.hooked_model import HookedModel
from layerclaims.models.job import Job, Shard
from layerclaims.models.loader import is_causal
from layerclaims.models.metrics import built_in_metric
from layerclaims.models.passes import Passes
from layerclaims.models.precision import rounding_conditions
from layerclaims.models.prompts import Prompt
from layerclaims.models.runner import Runner
from layerclaims.models.self_check import check_language_model
from layerclaims.models.sites import Sites
from layerclaims.models.tokens import Tokens
from layerclaims.models.tuning import Tuning
from layerclaims.models.user_functions import UserEdit, UserMetric, token_parameters
from layerclaims.models.work import Metric, Outcome, StateCapture, Work
from layerclaims.stats.arrays import Array

MAX_NUMBERS = 100_000_000  # the most numbers that one result may hold
_PRECISION_SAMPLE = 8  # prompts, and as many conditions, that are run again in float32


def _as_rows(outcome: Outcome) -> Array:
    """Flatten each prompt's results into one row, as the cache keeps them."""
    parts = [outcome.source_values, outcome.values, *outcome.states, *outcome.gradients]
    parts += outcome.extras.values()
    return np.hstack([part.reshape(len(part), -1) for part in parts], dtype=np.float32)


def _layout_of(plan: Plan, outcome: Outcome) -> dict[str, Any]:
    """Describe the rows of `_as_rows`, so that a later call can read them without the model.

    The plan's `summaries` are stored with the layout. They are lists of integers that describe the
    whole experiment, such as the numbers of the blocks that were swept.
    """
    shapes = [states.shape[1:] for states in outcome.states]
    return {
        "shape": plan.shape,
        "captures": list(zip(plan.captures, shapes, strict=True)),
        "gradients": plan.gradients,
        "extras": [(name, array.shape[1:]) for name, array in outcome.extras.items()],
        "summaries": plan.summaries,
    }


def _from_rows(rows: Array, row_layout: Mapping[str, Any]) -> PromptResults:
    """Split the cache's rows, of shape (prompts, numbers), in the order that `_as_rows` used."""
    start = 0

    def take(shape: Sequence[int]) -> Array:
        nonlocal start
        stop = start + math.prod(shape)
        part = rows[:, start:stop].reshape(len(rows), *shape)
        start = stop
        return part

    source = take(())
    unedited = take(())
    edited = take(row_layout["shape"])
    states = {name: take(shape) for name, shape in row_layout["captures"]}
    gradients: Arrays = {}
    if row_layout["gradients"]:
        gradients = {name: take(shape) for name, shape in row_layout["captures"]}
    extras = {name: take(shape) for name, shape in row_layout["extras"]}
    return PromptResults(unedited, source, edited, states, gradients, extras)


class Experiment:
    """One experiment on one model. It is the `Setting` in which its spec makes a plan.

    Building one tokenises the table, and refuses all that can be refused without the weights.

    Parameters
    ----------
    job : The model's loader, tokenizer and cache, and the reporter of progress.
    spec : What to edit and to measure, with the arguments of a call such as `patch`.
    table : Each row's text, with its places and any source, answer and foil.
    seed : The seed of any random heads, directions, noise or pairing of rows.
    attachment : The direction or the circuit that the spec acts on.
    code : The study's Python files, in which a name such as "FILE.py:NAME" is looked up.
    """

    def __init__(
        self,
        job: Job,
        spec: ExperimentSpec,
        table: PromptTable,
        *,
        seed: int,
        attachment: Attachment | None = None,
        code: ProjectCode | None = None,
    ) -> None:
        self.job = job
        self.seed = seed
        self.attachment = attachment
        self.causal = is_causal(job.checkpoint.config)
        self.place_labels = table.places
        self._code = code
        if spec.needs_head:
            job.loader.require_language_model()

        has_mask = self._reads_at_masks(spec, table)
        default_place = spec.default_place(has_mask=has_mask)
        if default_place is not None:
            table = table.moved_to(default_place, in_sources=spec.columns.source_at is None)
        self.spec = spec.with_default_place(has_mask=has_mask)
        self.table = table
        glue = isinstance(spec, ScoredSpec) and spec.glue
        self._aligner = Aligner(
            job.tokens, spec.scored, glue=glue, causal=self.causal, max_tokens=job.max_tokens
        )
        blocks, _ = job.checkpoint.shape() or (None, None)
        self._refuse_too_large(blocks)
        self.prompts = self.spec.prompts(self._aligner, table, seed)
        self.spec.check_reach(self.prompts, blocks=blocks, causal=self.causal)

    def _reads_at_masks(self, spec: ExperimentSpec, table: PromptTable) -> bool:
        """Tell whether the default place is the mask token.

        A masked model is always scored at its mask. Its attention can be read without one.
        """
        if self.causal:
            return False
        mask = self.job.tokens.tokenizer.mask_token
        has_masks = bool(mask) and all(row.text.text.count(mask) == 1 for row in table.rows)
        return has_masks or isinstance(spec, ScoredSpec)

    def _refuse_too_large(self, blocks: int | None) -> None:
        """Judge the result's size from the first row alone, so that the refusal comes at once.

        `blocks` is the model's number of blocks. If that is not known yet, it is None, and the size
        is checked only once the plan has been made.
        """
        first_row = self.table.rows[0]
        positions = len(self._aligner.tokenise(first_row, first_row.text).ids)
        config = self.job.checkpoint.config.get_text_config()
        model = ModelShape(blocks or 1, getattr(config, "num_attention_heads", None) or 1)
        if blocks:
            cells = math.prod(self.spec.cell_shape(model, self.place_labels, positions))
            self._check_size(cells * (1 + self.spec.draw_count))

    def _check_size(self, numbers_per_row: int) -> None:
        row_count = len(self.table.rows)
        if numbers_per_row * row_count > MAX_NUMBERS:
            raise LayerclaimsError(
                f"{row_count:,} rows by {numbers_per_row:,} cells is over {MAX_NUMBERS:,} numbers. "
                "Use fewer rows, places or blocks."
            )

    # What the spec may ask for as it plans.

    @functools.cached_property
    def model(self) -> HookedModel:
        """The model, loaded on first use. It has its head only if the experiment needs logits."""
        loader, say = self.job.loader, self.job.reporter.say
        if not self.spec.needs_head:
            return loader.body(say)
        model = loader.with_head(say)
        check_language_model(model, self.spec.sites, causal=self.causal)
        return model

    @property
    def sites(self) -> Sites:
        """Where the model's activations are, and how many blocks and heads it has."""
        return self.model.sites

    @property
    def tokens(self) -> Tokens:
        """The model's tokenizer, with the job's token limit and chat template."""
        return self.job.tokens

    def require(self, site: str) -> None:
        """Run the self-check of a site that `spec.sites` does not list, and raise if it fails."""
        check_language_model(self.model, [site], causal=self.causal)

    @functools.cached_property
    def _tuning(self) -> Tuning:
        network = self.model.network
        tuning = Tuning.of(network.device, network.dtype)
        # Edited runs have little padding, so they afford larger batches. oneDNN adds in another
        # order than a plain pass does, which shows in a model that amplifies rounding.
        return Tuning(2 * tuning.budget, tuning.one_dnn and not self.model.amplifies_rounding)

    def token_states(
        self, tokens: Sequence[Token], site: str, blocks: Sequence[int]
    ) -> Iterator[tuple[list[int], Array]]:
        """Read some tokens' unedited states at a site, a few prompts at a time.

        Each token is a prompt and a node, which is an index into the prompt's `tree` of the tokens
        of its text and its answers. Each yielded pair has some indices into `tokens`, and their
        states at the numbered `blocks`, of shape (indices, blocks, width).
        """
        work = Work(captures=[StateCapture(site, blocks, places=[0])])
        # A capture averages over a place, so each token gets a prompt in which it is the one place.
        prompts = [Prompt(prompt.name, prompt.tree, [[node]]) for prompt, node in tokens]
        runner = Runner(Passes(self.model), work, prompts, self._tuning)
        indices_by_prompt: dict[Prompt, list[int]] = {}
        for index, (prompt, _) in enumerate(tokens):
            indices_by_prompt.setdefault(prompt, []).append(index)
        room = min(self._tuning.budget, shards.MOST_EDITED_TOKENS)
        for group in layout.filled(indices_by_prompt, lambda prompt: len(prompt.tree), room):
            indices = [index for prompt in group for index in indices_by_prompt[prompt]]
            (states,) = runner.run([prompts[index] for index in indices]).states
            yield indices, states[:, 0, 0]

    def function(self, function: Function) -> Callable[..., Any]:
        """Return a user's function, and import it first if a study names it as "FILE.py:NAME"."""
        if not isinstance(function, str):
            return function
        if self._code is None:
            raise LayerclaimsError(
                f"{function!r} is how a study names a function. In Python, import the function and "
                "pass it itself."
            )
        return self._code.function(function)

    def user_edit(
        self, function: Function, settings: Mapping[str, Any], name: str
    ) -> Callable[..., Tensor]:
        """Wrap a user's function of states as the function of a `SiteEdit`.

        `settings` are further keyword arguments for it, and `name` describes it in errors.
        """
        return UserEdit(functools.partial(self.function(function), **settings), name)

    def _metric(self) -> Metric | None:
        """Build the metric, if there is one. A user's function must suit the answers and foils."""
        spec = self.spec
        if not isinstance(spec, ScoredSpec):
            return None
        if spec.metric_name != CUSTOM:
            return built_in_metric(spec.metric_name)
        function = self.function(spec.metric)
        description = f"the metric `{function_name(spec.metric)}`"
        parameters = token_parameters(function)  # whichever of `answer` and `foil` it takes
        for key, is_given in (("answer", bool(spec.answer)), ("foil", bool(spec.foil))):
            if is_given != (key in parameters):
                cause = "has no parameter" if is_given else "needs a column for its parameter"
                raise LayerclaimsError(
                    f"{capitalised(description)} {cause} `{key}`. A metric gets each row's token "
                    f"id as `{key}` if you both give that column and name that parameter."
                )
        if not parameters:
            return UserMetric(function, description)
        for prompt in self.prompts:
            assert prompt.scoring is not None
            lengths = [len(targets) for targets in (*prompt.scoring.answers, *prompt.scoring.foils)]
            if sum(lengths) > len(parameters):
                raise LayerclaimsError(
                    f"{prompt.name} has several tokens in its answer or foil, and {description} "
                    "gets one token id for each. Use single tokens, or a built-in metric."
                )
        return UserMetric(function, description)

    # Running.

    @functools.cached_property
    def _plan(self) -> Plan:
        plan = self.spec.plan(self)
        self._check_size(len(plan.conditions))
        return plan

    @functools.cached_property
    def _runner(self) -> Runner:
        """The runner of the plan. Building it loads the model.

        It also records in the ledger that the model has now read these texts. That record later
        shows whether a claim about them was locked in advance.
        """
        plan = self._plan
        work = Work(plan.conditions, list(plan.captures.values()), self._metric(), plan.gradients)
        self.job.note_first_reading(self.model.network.model, self.table.texts)
        backend = plan.backend or Passes(self.model)
        say = self.job.reporter.say
        return Runner(backend, work, self.prompts, self._tuning, say, plan.checks)

    def _refuse_other_models_attachment(self) -> None:
        """Refuse a direction or a circuit that was found in other weights than these."""
        if self.attachment is None:
            return
        origin, source = self.attachment.origin, self.job.source
        if origin.revision and origin.revision == source.revision and source.random_seed is None:
            return
        if origin.weights:
            weights = self.job.known_weights() or weights_fingerprint(self.model.model)
            is_other = weights not in (None, origin.weights)
        else:
            # With no fingerprint, only two known revisions can show that the models differ.
            is_other = bool(origin.revision and source.revision)
        if is_other:
            raise self.attachment.other_model(source.location)

    def _refuse_unknown_tokens(self, max_unknown: float) -> None:
        texts = [text for prompt in self.prompts for text in (prompt, prompt.source) if text]
        unknown_count = sum(text.tree.ids.count(self.job.tokens.unknown) for text in texts)
        share = unknown_count / sum(len(text.tree) for text in texts)
        if share > max_unknown:
            raise LayerclaimsError(
                f"{share:.1%} of the tokens are unknown to the tokenizer of "
                f"{self.job.source.location}. Use a model that can spell these texts."
            )

    @property
    def remarks(self) -> list[str]:
        """Say where the tokens that are used differ from what the table names.

        A fixture keeps these remarks, so they must not quote the table.
        """
        remarks = []
        cut_count = len(self._aligner.cut_texts)
        if cut_count:
            remarks.append(f"{cut_count:,} texts were cut at {self.job.max_tokens} tokens")
        overlap_count = len(self._aligner.overlaps)
        if overlap_count:
            remarks.append(
                f"in {overlap_count:,} of {len(self.table.rows):,} rows a token runs past the edge "
                "of a place, and all the overlapping tokens are used"
            )
        return remarks

    @functools.cached_property
    def _key(self) -> dict[str, Any]:
        """All that decides a prompt's results, apart from the model and the prompt itself.

        If the spec calls a study's own code, computing this key loads the model and runs a prompt.
        """
        spec, attachment = self.spec, self.attachment
        # The prompts hold what the columns and the places came to, whatever those were named.
        columns = {key for key, value in spec.columns._asdict().items() if value is not None}
        key = spec.model_dump(mode="json", exclude={*columns, *spec.analysis_keys})
        key["axes"] = spec.axis_names(has_places=bool(self.place_labels))
        # A digest ignores the order of a dict's keys, but the result follows the user's order.
        key["order"] = spec.ordered_names
        key["seed"] = self.seed
        key["attachment"] = None if attachment is None else attachment.digest
        key["places"] = len(self.prompts[0].places)
        if spec.depends_on_other_rows(attachment):
            row_keys = sorted(prompt.key.decode() for prompt in self.prompts)
            key["rows"] = digest([row_keys, str(spec.columns.at)])
        # This is None unless the spec can describe the user's functions exactly enough for a key.
        identities = spec.identify_functions(self)
        if identities is not None:
            key["functions"] = identities
        elif self._code is not None:
            # The code may read a file that the study does not list, so what it does counts too.
            first = min(self.prompts, key=lambda prompt: prompt.key)
            key["code"] = [
                digest(self._code.code()),
                digest(_as_rows(self._runner.run([first])).tolist()),
            ]
        return key

    def _cache(self, key: dict[str, Any]) -> StateCache:
        """Open the cache for this key.

        A function in memory may have changed, so its results are kept only if the key describes it.
        """
        all_in_files = all(isinstance(function, str) for function in self.spec.functions)
        return self.job.cache_of({"experiment": key}, keep=all_in_files or "functions" in key)

    def _compute(self, cache: StateCache, prompts: Sequence[Prompt], progress: Progress) -> Array:
        """Run one shard of prompts, and return their rows for the cache.

        The first shard also stores the layout of those rows, as the cache's "facts".
        """
        outcome = self._runner.run(prompts, progress)
        rows = _as_rows(outcome)
        if outcome.states or outcome.extras:
            self._check_size(rows.shape[1])
        facts = {"amplifies_rounding": self.model.amplifies_rounding}
        cache.facts(lambda: _layout_of(self._plan, outcome) | facts)
        return rows

    def _fill(self, cache: StateCache) -> None:
        """Run the prompts whose results the cache lacks, in shards that are saved one by one."""
        missing = {prompt.key: prompt for prompt in self.prompts if prompt.key not in cache}
        if not missing:
            if self.job.checkpoint.is_named:
                # The cache knows tokens, so it may answer for a text that was written differently.
                # The ledger of the texts that this model has read must then gain that text too.
                self.job.ledger.note(self.table.texts, self.job.caller.stamp)
            return
        runner = self._runner
        if self.model.amplifies_rounding and not runner.strategy.reuses_prefixes:
            self.job.reporter.say(
                "this model amplifies rounding errors, so it runs without prefix caching"
            )
        planned_shards = []
        room = self._plan.shard_share * min(self._tuning.budget, shards.MOST_EDITED_TOKENS)
        for prompts in shards.for_editing(list(missing.values()), int(room)):
            keys = [prompt.key for prompt in prompts]
            counts = [prompt.token_count for prompt in prompts]
            compute = functools.partial(self._compute, cache, prompts)
            planned_shards.append(Shard(keys, [[count] for count in counts], sum(counts), compute))
        written = self.job.fill(cache, planned_shards)
        total = len({prompt.key for prompt in self.prompts})
        # A method such as tracing runs several prompts for each row.
        noun = "rows" if len(self.prompts) == len(self.table.rows) else "runs"
        self.job.reporter.say(
            f"{self.spec.method} ran on {written:,} of {total:,} {noun} ({runner.strategy.name})"
        )

    def _half_precision_errors(self, indices: list[int], prompt_results: PromptResults) -> Array:
        """Run some prompts again in float32 arithmetic, and return the errors of their effects.

        `indices` picks the prompts. A few conditions are run, spread from the least nonzero effect
        to the largest, and the errors have the shape (indices, those conditions). If no condition
        has an effect, or the spec only reads the model and makes no edits, the errors are those of
        the metric itself, with a first column for the unedited run.
        """
        unedited = prompt_results.unedited[indices, None]
        edited = prompt_results.edited[indices].reshape(len(indices), -1)
        sizes = np.abs(edited - unedited).mean(axis=0)
        ranked = [number for number in np.argsort(sizes, kind="stable").tolist() if sizes[number]]
        steps = np.linspace(0, len(ranked) - 1, min(len(ranked), _PRECISION_SAMPLE))
        conditions = [ranked[int(step)] for step in steps]
        exact = self._runner.exact_values([self.prompts[index] for index in indices], conditions)
        errors = np.hstack([unedited, edited[:, conditions]]) - exact.values
        if self.spec.makes_edits and conditions:
            errors = errors[:, 1:] - errors[:, :1]
        return np.asarray(errors)

    def _float32_errors(self, indices: list[int]) -> Array:
        """Return how far some prompts' metric moves when only their rounding is changed.

        Each condition moves the embedding of every token by about its last bit, in a random way.
        The errors have the shape (indices, conditions).
        """
        prompts = []
        for index in indices:
            prompt = self.prompts[index]
            prompts.append(replace(prompt, places=[range(len(prompt.tree))], source=None))
        work = Work(rounding_conditions(place=0), metric=self._runner.work.metric)
        values = Runner(Passes(self.model), work, prompts, self._tuning).run(prompts).values
        return np.asarray(values[:, 1:] - values[:, :1])

    def _precision_error(self, prompt_results: PromptResults) -> float:
        """Measure the typical rounding error of one row's effect, on a few of the prompts."""
        order = sorted(range(len(self.prompts)), key=lambda index: self.prompts[index].key)
        indices = order[:_PRECISION_SAMPLE]

        def measure() -> dict[str, Any]:
            if self.job.source.dtype == "float32":
                errors = self._float32_errors(indices)
            else:
                errors = self._half_precision_errors(indices, prompt_results)
            return {"error": float(np.sqrt(np.mean(np.square(errors))))}

        sample_keys = [self.prompts[index].key.decode() for index in indices]
        cache = self._cache(self._key | {"precision_of": digest(sample_keys)})
        return float(cache.facts(measure)["error"])

    def run(self, max_unknown: float = 0.02) -> Arrays | None:
        """Return the arrays of the result by name, with their rows in the table's order.

        The spec's `arrays` says which they are, such as "unedited" and "by_row". The plan's
        summaries are added to them, as are any remarks and any estimate of the rounding error.

        `max_unknown` is the largest share of the tokens that may be unknown to the tokenizer. If
        several processes share the job, all of them compute, and all but the first return None.
        """
        job = self.job
        self._refuse_unknown_tokens(max_unknown)
        for remark in self.remarks:
            job.reporter.say(remark)
        if self._aligner.overlaps:
            where, overlap = next(iter(self._aligner.overlaps.items()))
            job.reporter.say(f"in {where}, {overlap}")
        self._refuse_other_models_attachment()

        cache = self._cache(self._key)
        self._fill(cache)
        if job.process.rank:
            return None
        row_layout = cache.facts(dict)  # `_compute` has stored these, so `dict` is never called.
        # The cache calls every row "states", even one that holds only metrics.
        rows = cache.column([prompt.key for prompt in self.prompts], "states")
        prompt_results = _from_rows(rows, row_layout)
        arrays = self.spec.arrays(prompt_results, self.table)
        arrays = self.spec.analysed(arrays, self, self.table)
        for name, numbers in row_layout["summaries"].items():
            arrays[name] = np.array(numbers, dtype=np.int64)
        is_imprecise = job.source.dtype != "float32" or row_layout["amplifies_rounding"]
        if is_imprecise and isinstance(self.spec, ScoredSpec):
            arrays[results.PRECISION_ERROR] = np.array([self._precision_error(prompt_results)])
        if self.remarks:
            arrays[results.REMARKS] = np.frombuffer("\n".join(self.remarks).encode(), np.uint8)
        return arrays

    @property
    def first_tokens(self) -> list[str]:
        """The tokens of the first row's text, which label a plot of positions."""
        tree = self.prompts[0].tree
        return [self.job.tokens.tokenizer.decode([token]) for token in tree.ids[: tree.text_length]]
