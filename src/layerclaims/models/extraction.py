"""Read a model's states for some stimuli, through the cache, and record how they were made."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from layerclaims._progress import Reporter
from layerclaims._words import listing
from layerclaims.datasets.states import EVERY_TOKEN, SERVED, TARGET, States, Stimulus, TokensRead
from layerclaims.errors import LayerclaimsError
from layerclaims.models import cache as state_cache
from layerclaims.models import declared, devices, remarks, shards, sharing
from layerclaims.models.cache import StateCache
from layerclaims.models.execution import Progress
from layerclaims.models.job import Job, Shard
from layerclaims.models.layout import SHARED_SEQUENCE_LENGTH
from layerclaims.models.ledger import Caller
from layerclaims.models.loader import ModelLoader
from layerclaims.models.passes import Passes
from layerclaims.models.prompts import Prompt, TokenTree
from layerclaims.models.request import POOLINGS, Request, layer_count
from layerclaims.models.runner import Runner
from layerclaims.models.served import Served
from layerclaims.models.tokens import Counts, Encoded
from layerclaims.models.tuning import Tuning
from layerclaims.models.work import HIDDEN_STATE, StateCapture, Work
from layerclaims.stats.arrays import Array

MAX_TOKENS = 1_000_000  # the most that every_token reads, since each token gets a row of its own
_BATCHES_IN_A_SHARD = 8  # where only some layers are kept, so that a batch's file would be small
_NOTABLE_SIZE = 1_000_000_000  # bytes of states, from which their size is announced


@dataclass(frozen=True)
class ExtractedStates:
    """States, the stimulus of each vector, and the provenance's fields on how they were read."""

    states: States
    stimuli: Sequence[Stimulus]
    provenance: dict[str, Any]


def as_prompt(text: Encoded) -> Prompt:
    """Describe an encoded text to the runner. Its places are the tokens of its poolings."""
    return Prompt(text.stimulus.where, TokenTree(text.ids), text.pools, stimulus=text.stimulus)


def _read_shard(runner: Runner, texts: Sequence[Encoded], progress: Progress) -> Array:
    """Return states of shape (texts, poolings, layers, width)."""
    (states,) = runner.run([as_prompt(text) for text in texts], progress).states
    return states[:, 0]


class ExtractionJob(Job):
    """One model, read in one way.

    Parameters
    ----------
    request : The poolings and layers to keep. Without one, every layer is kept, with every pooling
        that a text allows.
    embeds : Whether the states stand for the model's embeddings, and so follow what it declares.
    """

    def __init__(
        self,
        loader: ModelLoader,
        pooling: str,
        max_tokens: int | None,
        reporter: Reporter,
        request: Request | None = None,
        *,
        embeds: bool = False,
        process: sharing.Process = sharing.ALONE,
        caller: Caller | None = None,
    ) -> None:
        super().__init__(loader, max_tokens, reporter, request, process=process, caller=caller)
        self.pooling = pooling
        self.is_served = pooling == SERVED
        self.poolings: tuple[str, ...] = POOLINGS
        if request is not None:
            self.poolings = request.poolings
        elif pooling in (TARGET, SERVED):
            self.poolings = (pooling,)
        is_trained = self.source.random_seed is None
        self._follows_modules = embeds and is_trained and bool(self.source.file("modules.json"))
        if embeds:
            self.adds_start_token = not self._follows_modules
        if self._follows_modules and not self.is_served:
            self.max_tokens = max_tokens or declared.limit(self.source)

    def _layers(self, last_layer: int) -> list[int]:
        """List the layers to keep, given the number of the model's last."""
        if self.request is None:
            return list(range(last_layer + 1))
        request = self.request.including(-1) if self.is_served else self.request
        return request.select(last_layer)

    def load(self, offload_folder: Path) -> Passes | Served:
        """Load the weights, as the backend that will read the texts."""
        say = self.reporter.say
        if self.is_served:
            return Served(
                self.checkpoint, self.max_tokens, self.device, offload_folder, say, self._layers
            )
        return Passes(self.loader.body(say, offload_folder))

    def _work(self, backend: Passes | Served) -> Work:
        """Describe the states to capture. A served model needs no description."""
        if isinstance(backend, Served):
            return Work()
        site = self.request.site if self.request else "residual"
        if site != "residual":
            backend.model.sites.require(site)
        layers = self._layers(layer_count(site, backend.model.network.depth) - 1)
        places = range(len(self.poolings))
        return Work(
            captures=[StateCapture(HIDDEN_STATE if site == "residual" else site, layers, places)]
        )

    def _facts(self, backend: Passes | Served, work: Work, first_text: Encoded) -> dict[str, Any]:
        """Gather what later runs and other processes take from the first, to give the same."""
        tuning = Tuning.of(backend.device, backend.dtype)
        facts: dict[str, Any] = {
            "tuning": tuning,
            "device": backend.device.type,
            "quantised": self.checkpoint.quantisation(),
        }
        if isinstance(backend, Served):
            prompts = [as_prompt(first_text)]
            Runner(backend, work, prompts, tuning).run(prompts)
            return facts | backend.facts()
        network, (capture,) = backend.model.network, work.captures
        is_stream = capture.site == HIDDEN_STATE
        facts["layers"] = capture.blocks
        facts["blocks"] = network.depth if is_stream else network.depth - 1
        facts["causal"] = network.is_causal
        facts["remarks"] = []
        if is_stream and network.projects:
            facts["remarks"] = ["its last layer is read before its projection to another width"]
        return facts

    def _encoded(self, stimuli: Sequence[Stimulus]) -> list[Encoded]:
        """Tokenize stimuli, and refuse any that would be cut before the token that is read."""
        encoded = self.tokens.encode(stimuli)
        if self.pooling == "last":
            were_cut = [text.counts.truncated for text in encoded]
            remarks.refuse_cut(stimuli, were_cut, self.tokens.limit)
        return encoded

    def run(
        self, cache: StateCache, stimuli: Sequence[Stimulus], offload_folder: Path
    ) -> tuple[int, str]:
        """Put these stimuli's states in the cache. Return how many this process read, and how."""
        # Bad texts are refused before the weights load, where the tokenizer is to be had alone.
        encoded = [] if self.is_served else self._encoded(stimuli)
        backend = self.load(offload_folder)
        if isinstance(backend, Served):
            encoded = backend.encode(stimuli)
            torch_model = backend.transformer
        else:
            torch_model = backend.model.network.model
        self.note_first_reading(torch_model, [stimulus.text for stimulus in stimuli])

        work = self._work(backend)
        facts = cache.facts(lambda: self._facts(backend, work, encoded[0]))
        tuning = Tuning(*facts["tuning"])
        if facts.get("causal"):
            sequence_count = max(tuning.budget // SHARED_SEQUENCE_LENGTH, 1)
            groups = shards.joined(shards.by_prefix(encoded), sequence_count)
        else:
            batch_count = _BATCHES_IN_A_SHARD if self.request else 1
            groups = shards.joined(shards.by_length(encoded, tuning.budget), batch_count)

        shortest = min(encoded, key=lambda text: len(text.ids))
        longest = max(encoded, key=lambda text: len(text.ids))
        extremes = [as_prompt(shortest), as_prompt(longest)]
        runner = Runner(backend, work, extremes, tuning, self.reporter.say)
        planned = []
        for texts in groups:
            keys = [text.key for text in texts]
            counts = [text.counts for text in texts]
            size = sum(len(text.ids) for text in texts)
            planned.append(Shard(keys, counts, size, functools.partial(_read_shard, runner, texts)))
        written = self.fill(cache, planned)
        return written, f" ({runner.strategy.name}, {self.source.dtype}, {backend.device.type})"

    def _check_room(self, cache: StateCache, text_count: int) -> None:
        """Refuse states that would not fit on the cache's disk, and announce large ones."""
        shape = self.checkpoint.shape()
        if shape is None:
            return
        blocks, width = shape
        site = self.request.site if self.request else "residual"
        layers = self._layers(layer_count(site, blocks) - 1)
        size = 4 * text_count * len(self.poolings) * len(layers) * width
        cache.check_room(size)
        if size >= _NOTABLE_SIZE:
            self.reporter.say(f"its states will take about {size / 1e9:,.1f} GB of the cache")

    def _expand_every_token(
        self, stimuli: Sequence[Stimulus]
    ) -> tuple[Sequence[Stimulus], Array | None]:
        """Give a stimulus to each token of those that ask for every token.

        If any do, also return the index of the original stimulus of each new one.
        """
        if all(stimulus.token != EVERY_TOKEN for stimulus in stimuli):
            return stimuli, None
        expanded = []
        for stimulus in stimuli:
            is_whole = stimulus.token == EVERY_TOKEN
            expanded.append(self.tokens.at_every_token(stimulus) if is_whole else [stimulus])
        counts = [len(group) for group in expanded]
        if sum(counts) > MAX_TOKENS:
            raise LayerclaimsError(
                f"The texts have {sum(counts):,} tokens, and every_token reads up to "
                f"{MAX_TOKENS:,}. Use a sample of them."
            )
        return list(itertools.chain(*expanded)), np.repeat(np.arange(len(expanded)), counts)

    def _cache(self, keys: Sequence[bytes]) -> StateCache:
        """Open this job's own cache, or one of more layers if that already has every text."""
        key = self.model_key | {
            "poolings": self.poolings,
            "starts": self.adds_start_token,
            "max_tokens": self.max_tokens,
        }
        if self._follows_modules or self.is_served:
            key["modules"] = declared.digests(self.source)
        if self.request is None:
            return self.cache_of(key)
        key |= self.request.model_dump(mode="json")
        if self.checkpoint.is_named:
            for layers in state_cache.with_layers(key, self._layers):
                if layers != key["layers"]:
                    wider = self.cache_of(key | {"layers": layers})
                    if all(text_key in wider for text_key in keys):
                        return wider
        return self.cache_of(key)

    def extract(self, stimuli: Sequence[Stimulus]) -> ExtractedStates | None:
        """Get every stimulus's states into the cache. Only the first process gets them back."""
        stimuli, owners = self._expand_every_token(stimuli)
        keys = [stimulus.key for stimulus in stimuli]
        cache = self._cache(keys)
        if cache.discarded:
            self.reporter.say(f"discarded {cache.discarded} corrupt shards")
        missing = {key: text for key, text in zip(keys, stimuli, strict=True) if key not in cache}
        written, strategy = 0, ""
        if missing:
            self._check_room(cache, len(missing))
            with cache.scratch() as offload_folder:
                written, strategy = self.run(cache, list(missing.values()), offload_folder)
            if not self.loader.is_in_memory:
                devices.release()  # The weights make room for the analysis, and for the next model.
        self.reporter.say(f"encoded {written:,} of {len(set(keys)):,} texts{strategy}")
        if self.process.rank:
            return None

        similarity = declared.similarity(self.source) if self._follows_modules else "cosine"
        states = replace(
            cache.states(keys, self.poolings), similarity=similarity, stimulus_indices=owners
        )
        if self.request is not None:
            states = states.with_layers(self._layers(states.blocks))
        return ExtractedStates(states, stimuli, self._provenance(cache, stimuli, keys))

    def model_provenance(self) -> dict[str, Any]:
        """Gather the fields of a provenance that are known without reading any text."""
        return {
            "revision": self.source.revision,
            "parts": self.parts,
            "device": self.device.type,
            "versions": dict(self.versions),
            "quantised": self.checkpoint.quantisation(),
        }

    def _provenance(
        self, cache: StateCache, stimuli: Sequence[Stimulus], keys: Sequence[bytes]
    ) -> dict[str, Any]:
        """Gather the fields of a provenance for stimuli whose states are all in the cache."""
        facts = cache.facts(dict)
        counts = Counts(*cache.column(keys, "counts").T)
        totals = Counts(*(int(np.sum(column)) for column in counts))
        if self.pooling == "last":
            remarks.refuse_cut(stimuli, counts.truncated, self.tokens.limit)

        # A table's target is read at the tokens that overlap it. A template's value must end one.
        allowed_spills = totals.spills if self.request else 0
        spilling = stimuli[int(np.argmax(counts.spills))]
        if allowed_spills and not spilling.spill:
            self.reporter.say(f"in {spilling.where}, {self.tokens.overlap(spilling)}")
        flags = remarks.of(totals._replace(spills=allowed_spills), stimuli, facts)
        provenance = {
            "revision": self.source.revision,
            "parts": self.parts,
            "device": facts["device"],
            "tf32": False if facts["device"] == "cuda" else None,
            "quantised": facts["quantised"],
            "truncated": totals.truncated,
            "max_tokens": facts["limit"] if self.is_served else self.tokens.limit,
            "versions": dict(self.versions),
            "kernel": "oneDNN" if Tuning(*facts["tuning"]).one_dnn else None,
            "unknown": remarks.unknown_share(counts, stimuli),
            "spills": totals.spills - allowed_spills,
            "flags": list(flags),
        }
        if self._follows_modules and not self.is_served:
            prompts = {stimulus.prompt for stimulus in stimuli}
            longest = int(np.max(counts.length))
            cut_at = self.tokens.limit if totals.truncated else None
            differences = declared.differences(self.source, self.pooling, prompts, longest, cut_at)
            provenance["declared"] = listing(differences) or None
        return provenance

    def start_token_before(self, stimulus: Stimulus) -> str | None:
        """Return the start token that goes before a text with a target, if any does."""
        tokenizer = self.tokens.tokenizer
        first_token = self.tokens.encode([stimulus])[0].ids[0]
        if first_token in (self.tokens.start, tokenizer.cls_token_id, tokenizer.bos_token_id):
            return str(tokenizer.convert_ids_to_tokens(first_token))
        return None

    def averages_first_token(self, stimulus: Stimulus) -> bool:
        """Tell whether a mean over this whole text includes the state at position 0."""
        if "mean" not in self.pooling or self.request:
            return False
        return 0 in self.tokens.pooled(stimulus).pools[self.poolings.index(self.pooling)]

    def tokens_read(self, stimuli: Sequence[Stimulus]) -> list[TokensRead]:
        """List each vector's token ids, with the positions whose mean it is."""
        if self.is_served:
            raise LayerclaimsError(
                "A measurement asks for `tokens`, which a served model chooses for itself. "
                "Name another pooling, or use the `tokenizer`."
            )
        pool = self.poolings.index(self.pooling)
        encoded = self.tokens.encode(self._expand_every_token(stimuli)[0])
        return [TokensRead(list(text.ids), list(text.pools[pool])) for text in encoded]

    def token_previews(self, stimuli: Sequence[Stimulus]) -> Iterator[dict[str, Any]]:
        """Yield each text's tokens, and the positions that will be read. No weights are loaded."""
        if self.is_served:
            raise LayerclaimsError(
                "sentence-transformers chooses the tokens of a served model, and only with its "
                "weights loaded. To see the tokenizer's own, name another pooling."
            )
        tokens = self.tokens
        pool = self.poolings.index(self.pooling)
        for stimulus in stimuli:
            try:
                encoded = tokens.encode(self._expand_every_token([stimulus])[0])
            except LayerclaimsError as refusal:  # The other texts may still be of use.
                yield {"refused": str(refusal)}
                continue
            preview = {
                "tokens": tokens.tokenizer.convert_ids_to_tokens(list(encoded[0].ids)),
                "read": [position for text in encoded for position in text.pools[pool]],
            }
            if encoded[0].counts.unknown:
                preview["unknown"] = encoded[0].counts.unknown
            yield preview
