"""One model's extraction: from a study's stimuli to states in the cache, and their provenance."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from layerclaims._files import cache_home
from layerclaims._progress import Reporter
from layerclaims._words import listing
from layerclaims.datasets.states import EVERY, SERVED, TARGET, States, Stimulus
from layerclaims.errors import LayerclaimsError
from layerclaims.models import batching, declared, devices, loading, remarks, sharing, weights
from layerclaims.models import cache as state_cache
from layerclaims.models.cache import StateCache
from layerclaims.models.fingerprints import weights_fingerprint
from layerclaims.models.ledger import Caller, Ledger
from layerclaims.models.passes import Passes
from layerclaims.models.request import POOLINGS, Request
from layerclaims.models.runner import HALF_PRECISION_LAYERS, Runner
from layerclaims.models.served import Served
from layerclaims.models.sites import AtSite
from layerclaims.models.tokens import Counts, Encoded, Tokens
from layerclaims.models.tuning import Tuning
from layerclaims.stats.arrays import Array

_BATCHES = 8  # in a shard of a job that makes a request
MAX_TOKENS = 1_000_000  # that each have a row
_NOTABLE = 1_000_000_000  # bytes of states, from which their size is announced


@dataclass(frozen=True)
class Extracted:
    states: States
    stimuli: Sequence[Stimulus]  # one for each vector
    provenance: dict[str, Any]  # the fields of a fixture's that only the extraction knows


def _torch_model(engine: Passes | Served) -> Any:
    """Return the transformer that an engine runs, or the whole of a served model of several."""
    if isinstance(engine, Served):
        return engine.network.model if engine.network else engine.model
    return engine.network.model


class Job:
    """One model, read in one way. Its weights load only if the cache lacks a text."""

    def __init__(
        self,
        checkpoint: loading.Checkpoint,
        pooling: str,
        max_tokens: int | None,
        reporter: Reporter,
        request: Request | None = None,
        *,
        embeds: bool = False,
        process: sharing.Process = sharing.ALONE,
        caller: Caller | None = None,
    ) -> None:
        """Without a `request`, every layer is kept, and every pooling that a text allows.

        `embeds` says that the states stand for the model's embeddings, so follow what it declares.
        """
        source = checkpoint.source
        if request and source.dtype != "float32":  # the passes are then checked on an early layer
            request = request.including(HALF_PRECISION_LAYERS - 1)
        self.request = request
        self.caller = caller or Caller()
        self.pooling, self.max_tokens, self.reporter = pooling, max_tokens, reporter
        self.checkpoint, self.source, self.process = checkpoint, source, process
        self.device = devices.choose(source.device, process.local_rank)
        every = (pooling,) if pooling in (TARGET, SERVED) else POOLINGS
        self.poolings = request.poolings if request else every
        is_trained = self.source.random_seed is None
        self.declares = embeds and is_trained and bool(self.source.file("modules.json"))
        self.starts = not self.declares and (embeds or not request or request.start)
        if self.declares and pooling != SERVED:
            self.max_tokens = max_tokens or declared.limit(self.source)

    @functools.cached_property
    def tokens(self) -> Tokens:
        found = self.checkpoint
        limit = loading.token_limit(found.skeleton, tokenizer := found.tokenizer, self.max_tokens)
        config = found.config if found.config.is_encoder_decoder else found.config.get_text_config()
        return Tokens(tokenizer, config, limit, found.saved_tokenizer, self.request, self.starts)

    @functools.cached_property
    def _parts(self) -> dict[str, str]:
        folder, base = self.source.folder, self.checkpoint.base
        chat = bool(self.request and self.request.chat)
        found = weights.parts(folder, served=self.pooling == SERVED, chat=chat) if folder else {}
        return found if base is self.source else found | {"base": str(base.revision)}

    @property
    def ledger(self) -> Ledger:
        source = self.source
        return Ledger(cache_home(), [source.revision, source.random_seed, self._parts.get("base")])

    def note_first_reading(self, model: Any, texts: Sequence[str]) -> None:
        """Record which of the project's locks stand as the loaded `model` meets these texts."""
        stamp = self.caller.stamp
        fingerprint = weights_fingerprint(model)
        if fingerprint:
            Ledger.of_weights(cache_home(), fingerprint).note(texts, stamp)
        if self.checkpoint.is_named:
            self.ledger.note(texts, stamp)
            if fingerprint:
                self.ledger.link_to_weights(fingerprint)

    @functools.cached_property
    def _versions(self) -> dict[str, str]:
        used = ["torch", "transformers", "tokenizers"]
        if self.pooling == SERVED:
            used.append("sentence-transformers")
        if self.checkpoint.has_adapter:
            used.append("peft")
        return {library: version(library) for library in used}

    def load(self, scratch: Path) -> Passes | Served:
        found, say = self.checkpoint, self.reporter.say
        if self.pooling == SERVED:
            return Served(found, self.max_tokens, self.device, scratch, say, self.request)
        network = found.network(self.device, scratch, say)
        if self.request and self.request.site != "residual":
            network = AtSite(network, self.request.site, self.source.location)
        return Passes(network, self.request)

    def _facts(self, engine: Passes | Served, encoded: Sequence[Encoded]) -> dict[str, Any]:
        """What later runs and other processes take from the first, so that they give the same."""
        tuned = Tuning.of(engine.device, engine.dtype)
        found: dict[str, Any] = {
            "tuning": tuned,
            "device": engine.device.type,
            "quantised": self.checkpoint.quantisation(),
        }
        if isinstance(engine, Served):
            Runner(engine, tuned, encoded[:1], targets=False)(encoded[:1])
            found |= engine.facts()
        elif self.request:
            found |= {"blocks": engine.network.depth, "causal": engine.network.is_causal()}
        return found | {"remarks": list(engine.remarks()), "layers": engine.layers}

    def run(
        self, cache: StateCache, stimuli: Sequence[Stimulus], load: Callable[[], Passes | Served]
    ) -> tuple[int, str]:
        """Put these texts' states in the cache, and say how many this process encoded, and how."""
        # Bad texts are refused before the weights load, where the tokenizer is to be had by itself.
        encoded = self.tokens.encode(stimuli) if self.pooling != SERVED else []
        if self.pooling == "last":
            remarks.refuse_cut(stimuli, [e.counts.truncated for e in encoded], self.tokens.limit)
        engine = load()
        encoded = engine.encode(stimuli) if isinstance(engine, Served) else encoded
        facts = cache.facts(lambda: self._facts(engine, encoded))
        tuned, targets = Tuning(*facts["tuning"]), facts.get("causal", self.pooling == TARGET)
        if targets:
            shards = batching.by_prefix(encoded)
        else:
            batches = batching.by_length(encoded, tuned.budget)
            shards = batching.joined(batches, _BATCHES if self.request else 1)
        runner = Runner(engine, tuned, encoded, targets=targets)
        with self.reporter.counting(sum(len(each.ids) for each in encoded)) as advance:
            written = sharing.fill(cache, shards, runner, self.process, advance)
        return written, f" ({runner.chosen} pass, {self.source.dtype}, {engine.device.type})"

    def _check_room(self, cache: StateCache, texts: int) -> None:
        if shape := self.checkpoint.shape():
            blocks, width = shape
            layers = len(self.request.select(blocks)) if self.request else blocks + 1
            cache.check_room(size := 4 * texts * len(self.poolings) * layers * width)
            if size >= _NOTABLE:
                self.reporter.say(f"its states will take about {size / 1e9:,.1f} GB of the cache")

    def by_token(self, stimuli: Sequence[Stimulus]) -> tuple[Sequence[Stimulus], Array | None]:
        """With a stimulus for each token of those that ask for every one; and whose each is."""
        if all(each.token != EVERY for each in stimuli):
            return stimuli, None
        own = [self.tokens.at_every_token(s) if s.token == EVERY else [s] for s in stimuli]
        if (count := sum(map(len, own))) > MAX_TOKENS:
            raise LayerclaimsError(
                f"The texts have {count:,} tokens, and every_token reads up to {MAX_TOKENS:,}. "
                "Use a sample of them."
            )
        return list(itertools.chain(*own)), np.repeat(np.arange(len(own)), list(map(len, own)))

    def _layers(self, blocks: int) -> list[int]:
        assert self.request
        return (self.request.including(-1) if self.pooling == SERVED else self.request).select(
            blocks
        )

    @property
    def _weights_key(self) -> dict[str, Any]:
        key = {name: getattr(self.source, name) for name in ("revision", "random_seed", "dtype")}
        return key | {"parts": self._parts, "device": self.device.type, **self._versions}

    def cache_of(self, key: dict[str, Any]) -> StateCache:
        """For something that this model computes. That of a model with no name is not kept."""
        kept = self.checkpoint.is_named
        found = StateCache(
            self.reporter.name, self._weights_key | key, self.caller.project, kept=kept
        )
        found.refresh()
        return found

    def _cache(self, keys: Sequence[bytes]) -> StateCache:
        """This job's own; or one of more layers, if that has every text."""
        key: dict[str, Any] = {"poolings": self.poolings, "starts": self.starts}
        key["max_tokens"] = self.max_tokens
        key |= self._weights_key | (self.request.model_dump(mode="json") if self.request else {})
        if self.declares or self.pooling == SERVED:
            key["modules"] = declared.digests(self.source)
        may_be_wider = self.request and self.checkpoint.is_named
        for layers in state_cache.with_layers(key, self._layers) if may_be_wider else ():
            if layers != key["layers"]:
                wider = self.cache_of(key | {"layers": layers})
                if all(each in wider for each in keys):
                    return wider
        return self.cache_of(key)

    def extract(self, stimuli: Sequence[Stimulus]) -> Extracted | None:
        """Get every stimulus's states into the cache. Only the first process gets them back."""
        stimuli, owners = self.by_token(stimuli)
        keys, written, how = [stimulus.key for stimulus in stimuli], 0, ""
        cache = self._cache(keys)
        if cache.discarded:
            self.reporter.say(f"discarded {cache.discarded} corrupt shards")
        if missing := {k: each for k, each in zip(keys, stimuli, strict=True) if k not in cache}:
            self._check_room(cache, len(missing))

            def load() -> Passes | Served:
                engine = self.load(scratch)
                texts = [stimulus.text for stimulus in missing.values()]
                self.note_first_reading(_torch_model(engine), texts)
                return engine

            with cache.scratch() as scratch:
                written, how = self.run(cache, list(missing.values()), load)
            devices.release()  # the weights make room for the reduction, and for the next model
        self.reporter.say(f"encoded {written:,} of {len(set(keys)):,} texts{how}")
        return None if self.process.rank else self._extracted(cache, stimuli, owners)

    def without_states(self) -> Extracted:
        """For a study whose experiments are all that it asks of the model."""
        if not (shape := self.checkpoint.shape()):
            raise LayerclaimsError(f"{self.source.location} does not state its depth. Use another.")
        made = {"revision": self.source.revision, "parts": self._parts, "device": self.device.type}
        provenance: dict[str, Any] = made | {"versions": dict(self._versions)}
        provenance["quantised"] = self.checkpoint.quantisation()
        return Extracted(
            States.of(np.empty((0, shape[0] + 1, shape[1])), self.pooling), (), provenance
        )

    def _extracted(
        self, cache: StateCache, stimuli: Sequence[Stimulus], owners: Array | None
    ) -> Extracted:
        keys, facts = [each.key for each in stimuli], cache.facts(dict)
        counts = Counts(*cache.column(keys, "counts").T)
        total, plain = Counts(*(int(np.sum(each)) for each in counts)), self.pooling != SERVED
        if self.pooling == "last":
            remarks.refuse_cut(stimuli, counts.truncated, self.tokens.limit)
        # A table's target is read at the tokens that overlap it. A template's value must end one.
        allowed = total.spills if self.request else 0
        overlap = None
        if allowed and not stimuli[int(np.argmax(counts.spills))].spill:
            overlap = self.tokens.overlap(stimuli[int(np.argmax(counts.spills))])
        provenance = {
            "revision": self.source.revision,
            "parts": self._parts,
            "device": facts["device"],
            "tf32": False if facts["device"] == "cuda" else None,
            "quantised": facts["quantised"],
            "truncated": total.truncated,
            "max_tokens": self.tokens.limit if plain else facts["limit"],
            "versions": dict(self._versions),
            "kernel": "oneDNN" if Tuning(*facts["tuning"]).one_dnn else None,
            "unknown": remarks.unknown_share(counts, stimuli),
            "spills": total.spills - allowed,
            "flags": list(remarks.of(total._replace(spills=allowed), stimuli, facts, overlap)),
        }
        if plain and self.declares:
            prompts, longest = {each.prompt for each in stimuli}, int(np.max(counts.length))
            cut_at = self.tokens.limit if total.truncated else None
            found = declared.differences(self.source, self.pooling, prompts, longest, cut_at)
            provenance["declared"] = listing(found) or None
        similarity = declared.similarity(self.source) if self.declares else "cosine"
        states = replace(cache.states(keys, self.poolings), similarity=similarity, owners=owners)
        states = states.only(self._layers(states.blocks)) if self.request else states
        return Extracted(states, stimuli, provenance)

    def opening(self, stimulus: Stimulus) -> str | None:
        """The start token that goes before a text with a target, if any does."""
        (encoded,), tokenizer = self.tokens.encode([stimulus]), self.tokens.tokenizer
        first, starts = encoded.ids[0], (tokenizer.cls_token_id, tokenizer.bos_token_id)
        is_start = first in (self.tokens.start, *starts)
        return str(tokenizer.convert_ids_to_tokens(first)) if is_start else None

    def averages_first_token(self, stimulus: Stimulus) -> bool:
        if "mean" not in self.pooling or self.request:
            return False
        return 0 in self.tokens.pooled(stimulus).pools[self.poolings.index(self.pooling)]

    def shown(self, stimuli: Sequence[Stimulus]) -> Iterator[dict[str, Any]]:
        """Each text's tokens, and the places of those that will be read. No weights are loaded."""
        if self.pooling == SERVED:
            raise LayerclaimsError(
                "sentence-transformers chooses the tokens of a served model, and only with its "
                "weights loaded. To see the tokenizer's own, name another pooling."
            )
        encoder = self.tokens
        for stimulus in stimuli:
            try:
                is_whole = stimulus.token == EVERY
                each, *rest = encoder.encode(
                    encoder.at_every_token(stimulus) if is_whole else [stimulus]
                )
            except LayerclaimsError as refusal:  # the other texts may be of use
                yield {"refused": str(refusal)}
                continue
            read = [i for e in (each, *rest) for i in e.pools[self.poolings.index(self.pooling)]]
            found = {
                "tokens": encoder.tokenizer.convert_ids_to_tokens(list(each.ids)),
                "read": read,
            }
            yield found | ({"unknown": each.counts.unknown} if each.counts.unknown else {})
