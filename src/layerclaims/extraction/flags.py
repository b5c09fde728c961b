"""Flags for a way of reading a model that may not be what the user meant."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from layerclaims._words import listing
from layerclaims.evidence.states import Stimulus
from layerclaims.extraction.tokens import Counts

_UNKNOWN = 0.02  # the share of unknown tokens from which a model is flagged


def of_tokens(counts: Counts, texts: int, facts: Mapping[str, Any]) -> Iterator[str]:
    """From the sums over all the texts, and what the cache knows of the model."""
    if counts.unknown > _UNKNOWN * counts.length:
        yield f"{counts.unknown / counts.length:.0%} of its tokens are unknown to its tokenizer"
    if counts.spills:
        yield f"the token that is read runs past the target in {counts.spills:,} of {texts:,} texts"
    if counts.disputed:
        share = f"{counts.disputed:,} of {texts:,} texts"
        yield f"transformers splits {share} otherwise than the model's tokenizer.json says"
    if counts.bare and facts.get("causal"):
        yield (
            f"the first token is read with no start token before it in {counts.bare:,} texts, "
            "and a decoder gives that place a massive activation"
        )


def of_serving(facts: Mapping[str, Any], stimuli: Sequence[Stimulus]) -> Iterator[str]:
    """For a model that treats queries and documents differently, given texts that are neither."""
    if any(each.role for each in stimuli):
        return
    if facts.get("router"):
        yield "its router takes the default route for every text, whichever side it is on"
    if facts.get("prompts") and all(each.prompt is None for each in stimuli):
        named = listing(f"“{name}”" for name in facts["prompts"])
        yield f'it declares a prompt for {named}, and got none (set `prompt`, if only to "")'


def of_template(template: str) -> Iterator[str]:
    if "strftime_now" in template:
        yield "its chat template writes the date, so another day gives other states"
