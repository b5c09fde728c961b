"""One experiment on one model: from prompts to results by row, through the cache."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import transformers
from transformers.models.auto import modeling_auto

from layerclaims._files import digest
from layerclaims.claims.evidence.fixtures import Arrays
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions import packing
from layerclaims.methods.interventions.aligning import Aligner, Row
from layerclaims.methods.interventions.directions import Direction
from layerclaims.methods.interventions.operations import Plan
from layerclaims.methods.interventions.prompts import Prompts
from layerclaims.methods.interventions.reach import Reach
from layerclaims.methods.interventions.specs import COLUMNS, Procedure
from layerclaims.methods.interventions.sweeping import Attending, Sweeper
from layerclaims.models import sharing
from layerclaims.models.fingerprints import weights_fingerprint
from layerclaims.models.job import Job
from layerclaims.models.network import Network
from layerclaims.models.sites import Sites
from layerclaims.models.tuning import Tuning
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


def known_weights(job: Job) -> str | None:
    """Return the fingerprint of a model's weights, if that is known without loading them."""
    if job.checkpoint.is_named:
        return job.ledger.linked_weights()
    return weights_fingerprint(job.checkpoint.skeleton)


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
        direction: Direction | None,
        seed: int,
    ) -> None:
        self.job, self.load, self.prompts = job, load, prompts
        self.direction, self.seed, self.name = direction, seed, job.source.location
        config = job.checkpoint.config
        self.causal = is_causal(config) and not config.is_encoder_decoder
        self.head = None if how.method == "attention" else head_class(config, self.name)
        place = how.resolved_place(has_mask=self._has_masks(how))
        if how.at is None:
            prompts = prompts.moved_to(str(place), in_sources=how.source_at is None)
        self.how = how.model_copy(update={"at": place})
        self.aligner = Aligner(job.tokens, self.how, causal=self.causal, most=job.max_tokens)
        self.rows = self.aligner.rows(prompts, seed)
        blocks, _ = job.checkpoint.shape() or (None, None)
        Reach(self.how, self.rows, causal=self.causal).check(blocks)

    def _has_masks(self, how: Procedure) -> bool:
        """Whether the prompts are read at a mask token. Only `attention` can do without one."""
        if self.causal:
            return False
        if how.method != "attention":
            return True
        mask = self.job.tokens.tokenizer.mask_token
        return bool(mask) and all(row.text.text.count(mask) == 1 for row in self.prompts.rows)

    def _refuse_other_models_direction(self) -> None:
        """Refuse a probe's direction unless the probe read the very weights that will be edited."""
        if self.direction is None:
            return
        origin, source = self.direction.origin, self.job.source
        if origin.revision and origin.revision == source.revision and source.random_seed is None:
            return
        if origin.weights:
            weights = known_weights(self.job) or weights_fingerprint(self.load(self.head))
            is_other = weights not in (None, origin.weights)
        else:
            is_other = bool(origin.revision and source.revision)
        if is_other:
            raise LayerclaimsError(
                f"The direction is from a probe of {origin.model}, whose weights differ from those "
                f"that would be edited ({self.name}). Fit the probe to this model's states. To "
                "carry a direction over on purpose, give it as a bare vector, such as "
                "`probe.direction[layer]`."
            )

    @property
    def remarks(self) -> list[str]:
        """Say where the tokens that are used differ from what the table names."""
        overlaps = self.aligner.overlaps
        if not overlaps:
            return []
        where = min(overlaps, key=overlaps.__getitem__)  # whatever the table's order
        return [
            f"in {len(overlaps):,} of {len(self.rows):,} rows a token runs past the edge of a "
            f"place, and all the overlapping tokens are used: {overlaps[where]}"
        ]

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
        stages = 1 if how.heads else max(len(plan.blocks), 1)
        cells = stages * plan.variants * len(self.rows[0].text.places)
        if cells * len(self.rows) > MAX_NUMBERS:
            raise LayerclaimsError(
                f"{len(self.rows):,} rows by {cells:,} cells is over {MAX_NUMBERS:,} numbers. Use "
                "fewer rows or places."
            )
        if plan.uses_means:
            sweeper.average(self._shards(self.rows, tuning))
        if plan.directions and plan.directions.needs_states:
            sweeper.draw_directions(self._shards(self.rows, tuning))
        return sweeper, sizes | {"variants": plan.variants}

    @staticmethod
    def _shards(rows: Sequence[Row], tuning: Tuning) -> list[list[Row]]:
        """Without some whole shards, the rest are as they were."""
        ordered = sorted(rows, key=lambda row: (len(row.ids), row.key))
        room = min(2 * tuning.budget, _SHARD)
        return list(packing.filled(ordered, lambda row: len(row.ids), room))

    def _key(self) -> dict[str, Any]:
        """List all that decides a row's results, apart from the model and the row's own tokens."""
        how, direction = self.how, self.direction
        key = how.model_dump(mode="json", exclude={*COLUMNS, "direction", "alternative"})
        key["seed"] = self.seed
        key["direction"] = None if direction is None else direction.digest
        key["places"] = len(self.rows[0].text.places)
        uses_means = how.method == "ablate" and how.using == "mean"
        uses_covariance = direction is not None and direction.refits is None and how.draws > 0
        if uses_means or uses_covariance:  # each row then depends on the others
            row_keys = sorted(row.key.decode() for row in self.rows)
            key["rows"] = digest([row_keys, "all" in str(how.at)])
        return {"experiment": key}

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
            layers = [len(how.layers)] if how.sweeps_layers else []
            cells = cells.reshape(count, *layers, *places, facts["variants"])
            found[f"{prefix}by_row"] = np.ascontiguousarray(cells[..., 0])
            order = self.prompts.order  # so that the sums do not depend on the table's
            found[f"{prefix}draws"] = cells[order].mean(axis=0, dtype=np.float64)
        return found

    def run(self, max_unknown: float = 0.02) -> Arrays | None:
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
        for remark in self.remarks:
            job.reporter.say(remark)
        self._refuse_other_models_direction()
        cache = job.cache_of(self._key())
        if missing := {row.key: row for row in self.rows if row.key not in cache}:
            model = self.load(self.head)
            engine, sizes = self._engine(model)
            job.note_first_reading(model, self.prompts.texts)
            cache.facts(lambda: sizes)
            shards = self._shards(list(missing.values()), engine.tuning)
            with job.reporter.counting(sum(len(row.ids) for row in missing.values())) as advance:
                run = functools.partial(_told, engine, advance)
                written = sharing.fill(cache, shards, run, job.process, advance)
            count = f"{written:,} of {len(set(keys)):,} rows"
            job.reporter.say(f"{self.how.method} ran on {count} ({engine.way})")
        elif job.checkpoint.is_named:
            # The cache knows tokens, so it may answer for a text that was written differently.
            job.ledger.note(self.prompts.texts, job.caller.stamp)
        if job.process.rank:
            return None
        found = self._split(cache.column(keys, "states"), cache.facts(dict))
        if not np.isfinite(found["by_row"]).all():
            row = np.isfinite(found["by_row"]).reshape(len(keys), -1).all(axis=1).argmin()
            raise LayerclaimsError(
                f"{self.prompts.rows[int(row)].where} has a metric that is not finite. Use "
                "float32, or a smaller edit."
            )
        if self.remarks:
            found["remarks"] = np.frombuffer("\n".join(self.remarks).encode(), np.uint8)
        return found

    @functools.cached_property
    def tokens(self) -> list[str]:
        """The first row's."""
        row = self.rows[0]
        return [
            self.job.tokens.tokenizer.decode([row.ids[n]])
            for n in row.text.nodes[: row.text.length]
        ]
