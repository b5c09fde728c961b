"""One experiment on one model: from prompts to results by row, through the cache."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import transformers
from transformers.models.auto import modeling_auto

from layerclaims._files import digest
from layerclaims.errors import LayerclaimsError
from layerclaims.evidence.fixtures import Arrays
from layerclaims.evidence.ledger import Stamp
from layerclaims.evidence.prompts import Prompts
from layerclaims.extraction import packing, sharing
from layerclaims.extraction.aligning import Aligner, Row
from layerclaims.extraction.job import Job
from layerclaims.extraction.network import Network
from layerclaims.extraction.operations import Plan
from layerclaims.extraction.sites import Sites
from layerclaims.extraction.sweeping import Attending, Sweeper
from layerclaims.extraction.tuning import Tuning
from layerclaims.registration.experiments import COLUMNS, Procedure
from layerclaims.stats.arrays import Array

MAX_NUMBERS = 100_000_000  # of a result
_SHARD = 4096  # the most nodes whose unedited states are held at once


def is_causal(config: Any) -> bool:
    is_masked = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    return not is_masked or bool(getattr(config, "is_decoder", False))


def head_class(config: Any, name: str) -> Any:
    """That of the model with its language-model head."""
    causal = is_causal(config)
    if config.is_encoder_decoder or (
        causal and config.model_type not in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    ):
        raise LayerclaimsError(
            f"{name} ({config.model_type}) is neither a causal nor a masked language model, so it "
            "has no logits to score. Use one that is."
        )
    return transformers.AutoModelForCausalLM if causal else transformers.AutoModelForMaskedLM


def _told(
    engine: Sweeper | Attending, advance: Callable[[float], None], rows: Sequence[Row]
) -> Any:
    """A shard's results, with progress within it. That is then taken back, as `fill` counts it."""
    size, told = sum(len(row.ids) for row in rows), 0.0

    def tell(share: float) -> None:
        nonlocal told
        advance((share - told) * size)
        told = share

    found = engine(rows, tell)
    tell(0)
    return found


class Experiment:
    """`load` gives the model with a class of head, or with None in any class."""

    def __init__(
        self,
        job: Job,
        load: Callable[[Any], Any],
        how: Procedure,
        prompts: Prompts,
        direction: Array | None,
        seed: int,
    ) -> None:
        self.job, self.load, self.how, self.prompts = job, load, how, prompts
        self.direction, self.seed, self.name = direction, seed, job.source.location
        config = job.checkpoint.config
        self.causal = is_causal(config) and not config.is_encoder_decoder
        self.head = None if how.method == "attention" else head_class(config, self.name)
        self.aligner = Aligner(job.tokens, how, causal=self.causal, most=job.max_tokens)
        self.rows = self.aligner.rows(prompts, seed)

    def _engine(self, model: Any) -> tuple[Sweeper | Attending, dict[str, Any]]:
        """Prepare the engine that runs this experiment, and give the sizes of its results."""
        how = self.how
        network = Network.within(model, self.name)
        sites, tuning = Sites(network, self.name), Tuning.of(network.device, network.dtype)
        sizes = {"blocks": network.depth, "heads": sites.heads, "variants": 1}
        if how.method == "attention":
            return Attending(network, self.name, tuning), sizes
        if model.get_output_embeddings() is None:
            raise LayerclaimsError(
                f"{sites.name} has no language-model head. Load it with AutoModelForCausalLM or "
                "AutoModelForMaskedLM."
            )
        if how.method != "score":
            sites.require(how.edited, direct=bool(how.direct))
        plan = Plan(how, sites, self.direction, self.seed)
        sweeper = Sweeper(model, sites, plan, tuning, causal=self.causal)
        sweeper.check()
        cells = (
            len(plan.blocks if how.is_sweep else [0])
            * plan.variants
            * len(self.rows[0].text.places)
        )
        if cells * len(self.rows) > MAX_NUMBERS:
            raise LayerclaimsError(
                f"{len(self.rows):,} rows by {cells:,} cells is over {MAX_NUMBERS:,} numbers. Use "
                "fewer rows or places."
            )
        if plan.uses_means:
            sweeper.average(self._shards(self.rows, tuning))
        return sweeper, sizes | {"variants": plan.variants}

    @staticmethod
    def _shards(rows: Sequence[Row], tuning: Tuning) -> list[list[Row]]:
        """Without some whole shards, the rest are as they were."""
        ordered = sorted(rows, key=lambda row: (len(row.ids), row.key))
        room = min(2 * tuning.budget, _SHARD)
        return list(packing.filled(ordered, lambda row: len(row.ids), room))

    def _key(self) -> dict[str, Any]:
        how, direction = self.how, self.direction
        found = how.model_dump(mode="json", exclude={*COLUMNS, "direction", "alternative"})
        found["seed"] = self.seed
        found["direction"] = (
            None if direction is None else hashlib.sha256(direction.tobytes()).hexdigest()
        )
        found["places"] = len(self.rows[0].text.places)
        if how.method == "ablate" and how.using == "mean":  # each row then depends on the others
            found["rows"] = digest(
                [sorted(row.key.decode() for row in self.rows), "all" in str(how.at)]
            )
        return {"experiment": found}

    def _split(self, flat: Array, facts: dict[str, Any]) -> Arrays:
        """Each result with the axes that it has: blocks, places and heads."""
        how, count = self.how, len(flat)
        if how.method in ("score", "lens"):
            return {"by_row": flat[:, 0] if how.method == "score" else flat[:, 2:]}
        places = [len(self.rows[0].text.places)] * bool(self.prompts.places or how.at == "each")
        if how.method == "attention":
            return {"by_row": flat[:, 2:].reshape(count, facts["blocks"], *places, facts["heads"])}
        found = {"unedited": flat[:, 0]} | ({"source": flat[:, 1]} if how.method == "patch" else {})
        parts = np.split(flat[:, 2:], how.results, axis=1)
        for prefix, cells in zip(("", "direct/"), parts, strict=False):
            if how.is_sweep:
                heads = [facts["heads"]] * (how.site == "heads")
                found[f"{prefix}by_row"] = cells.reshape(count, facts["blocks"], *places, *heads)
                continue
            cells = cells.reshape(count, *places, facts["variants"])
            found[f"{prefix}by_row"] = np.ascontiguousarray(cells[..., 0])
            order = self.prompts.order  # so that the sums do not depend on the table's
            found[f"{prefix}draws"] = cells[order].mean(axis=0, dtype=np.float64)
        return found

    def run(self, project: Any = None, max_unknown: float = 0.02) -> Arrays | None:
        """The results, in the table's order. Only the first process gets them."""
        job, keys = self.job, [row.key for row in self.rows]
        ids = [token for row in self.rows for token in row.ids]
        if (share := ids.count(job.tokens.unknown) / len(ids)) > max_unknown:
            raise LayerclaimsError(
                f"{share:.1%} of the tokens are unknown to the tokenizer of {self.name}. Use a "
                "model that can spell these texts."
            )
        if cut := len(self.aligner.cut):
            job.reporter.say(f"{cut:,} texts were cut at {job.max_tokens} tokens")
        cache = job.cache_of(self._key(), project)
        if missing := {row.key: row for row in self.rows if row.key not in cache}:
            model = self.load(self.head)
            engine, sizes = self._engine(model)
            job.note_first_reading(model, self.prompts.texts, project)
            cache.facts(lambda: sizes)
            shards = self._shards(list(missing.values()), engine.tuning)
            with job.reporter.counting(sum(len(row.ids) for row in missing.values())) as advance:
                run = functools.partial(_told, engine, advance)
                written = sharing.fill(cache, shards, run, job.process, advance)
            count = f"{written:,} of {len(set(keys)):,} rows"
            job.reporter.say(f"{self.how.method} ran on {count} ({engine.way})")
        elif job.checkpoint.is_named:
            # The cache knows tokens, so it may answer for a text that was written differently.
            job.ledger.note(self.prompts.texts, Stamp.now(project))
        if job.process.rank:
            return None
        found = self._split(cache.column(keys, "states"), cache.facts(dict))
        if not np.isfinite(found["by_row"]).all():
            row = np.isfinite(found["by_row"]).reshape(len(keys), -1).all(axis=1).argmin()
            raise LayerclaimsError(
                f"{self.prompts.rows[int(row)].where} has a metric that is not finite. Use "
                "float32, or a smaller edit."
            )
        return found

    @functools.cached_property
    def tokens(self) -> list[str]:
        """The first row's."""
        row = self.rows[0]
        return [
            self.job.tokens.tokenizer.decode([row.ids[n]])
            for n in row.text.nodes[: row.text.length]
        ]
