"""One model at work for one caller: its tokens, its part of the cache, and its progress."""

import functools
from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

from layerclaims._files import cache_home
from layerclaims._progress import Reporter
from layerclaims.models import loading, sharing, weights
from layerclaims.models.cache import StateCache
from layerclaims.models.execution import Progress
from layerclaims.models.fingerprints import weights_fingerprint
from layerclaims.models.ledger import Caller, Ledger
from layerclaims.models.loader import ModelLoader
from layerclaims.models.request import Request
from layerclaims.models.tokens import Tokens
from layerclaims.stats.arrays import Array

# Raise this with any change that can alter a cached number. The release is in the key as well.
ARITHMETIC_VERSION = 3


class Shard(NamedTuple):
    """Some rows that are computed and stored together.

    Attributes
    ----------
    counts : A few integers that the cache keeps for each row.
    size : The number of tokens, by which progress is measured.
    compute : It returns an array with a row for each key, and reports its progress.
    """

    keys: Sequence[bytes]
    counts: Sequence[Sequence[int]]
    size: int
    compute: Callable[[Progress], Array]


class Job:
    """All that reading a model and experimenting on it have in common."""

    is_served = False  # whether sentence-transformers runs the model

    def __init__(
        self,
        loader: ModelLoader,
        max_tokens: int | None,
        reporter: Reporter,
        request: Request | None = None,
        *,
        process: sharing.Process = sharing.ALONE,
        caller: Caller | None = None,
    ) -> None:
        self.loader = loader
        self.checkpoint = loader.checkpoint
        self.source = loader.checkpoint.source
        self.device = loader.device
        self.max_tokens = max_tokens
        self.reporter = reporter
        self.request = request
        self.process = process
        self.caller = caller or Caller()
        self.adds_start_token = request is None or request.start

    def with_start_token(self, start: bool) -> "Job":
        """Return a job on the same weights whose texts do, or do not, begin with a start token."""
        assert self.request is not None
        request = self.request.model_copy(update={"start": start})
        return Job(
            self.loader,
            self.max_tokens,
            self.reporter,
            request,
            process=self.process,
            caller=self.caller,
        )

    @functools.cached_property
    def tokens(self) -> Tokens:
        """The tokenizer, set up with this job's token limit, start token and chat template."""
        checkpoint = self.checkpoint
        limit = loading.token_limit(checkpoint.skeleton, checkpoint.tokenizer, self.max_tokens)
        config = checkpoint.config
        if not config.is_encoder_decoder:
            config = config.get_text_config()
        return Tokens(
            checkpoint.tokenizer,
            config,
            limit,
            checkpoint.saved_tokenizer,
            self.request,
            self.adds_start_token,
        )

    @functools.cached_property
    def parts(self) -> dict[str, str]:
        """The digests of whatever decides the results besides the model's own revision."""
        parts = {}
        if self.source.folder:
            is_chat = bool(self.request and (self.request.chat or self.request.has_messages))
            parts = weights.parts(self.source.folder, served=self.is_served, chat=is_chat)
        if self.checkpoint.base is not self.source:
            parts = parts | {"base": str(self.checkpoint.base.revision)}
        return parts

    @functools.cached_property
    def versions(self) -> dict[str, str]:
        """The versions of the libraries that compute this job's results, by name."""
        libraries = ["torch", "transformers", "tokenizers"]
        if self.is_served:
            libraries.append("sentence-transformers")
        if self.checkpoint.has_adapter:
            libraries.append("peft")
        return {library: version(library) for library in libraries}

    @property
    def ledger(self) -> Ledger:
        """The record of when this model first read each text."""
        identity = [self.source.revision, self.source.random_seed, self.parts.get("base")]
        return Ledger(cache_home(), identity)

    def note_first_reading(self, model: Any, texts: Sequence[str]) -> None:
        """Record which of the project's locks stand as the loaded `model` meets these texts."""
        fingerprint = weights_fingerprint(model)
        if fingerprint:
            Ledger.of_weights(cache_home(), fingerprint).note(texts, self.caller.stamp)
        if self.checkpoint.is_named:
            self.ledger.note(texts, self.caller.stamp)
            if fingerprint:
                self.ledger.link_to_weights(fingerprint)

    def known_weights(self) -> str | None:
        """Return the fingerprint of the model's weights, if that is known without loading them."""
        if self.checkpoint.is_named:
            return self.ledger.linked_weights()
        return weights_fingerprint(self.checkpoint.skeleton)

    @property
    def model_key(self) -> dict[str, Any]:
        """All about the model and our own code that decides a cached number."""
        return {
            "revision": self.source.revision,
            "random_seed": self.source.random_seed,
            "dtype": self.source.dtype,
            "parts": self.parts,
            "device": self.device.type,
            "arithmetic": [ARITHMETIC_VERSION, version("layerclaims")],
            **self.versions,
        }

    def cache_of(self, key: dict[str, Any], *, keep: bool = True) -> StateCache:
        """Open the cache of something that this model computes.

        It is a temporary one without `keep`, or if nothing says what the model's weights are.
        """
        is_kept = keep and self.checkpoint.is_named
        full_key = self.model_key | key
        cache = StateCache(self.reporter.name, full_key, self.caller.project, kept=is_kept)
        cache.refresh()
        return cache

    def fill(self, cache: StateCache, shards: Sequence[Shard]) -> int:
        """Put these shards in the cache, and return how many rows this process computed."""
        with self.reporter.counting(sum(shard.size for shard in shards)) as advance:
            reported_shares = [0.0] * len(shards)

            def report(index: int, share: float = 1) -> None:
                advance((share - reported_shares[index]) * shards[index].size)
                reported_shares[index] = share

            def write(index: int) -> None:
                shard = shards[index]
                results = shard.compute(functools.partial(report, index))
                cache.write(shard.keys, results, shard.counts)

            keys_by_shard = [shard.keys for shard in shards]
            return sharing.fill(cache, keys_by_shard, write, self.process, report)
