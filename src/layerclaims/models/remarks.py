"""What an extraction finds out about a model's tokens, from the counts that the cache keeps."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layerclaims.datasets.states import Stimulus
from layerclaims.errors import LayerclaimsError, Remark
from layerclaims.models.tokens import Counts


def refuse_cut(stimuli: Sequence[Stimulus], cut: ArrayLike, limit: int) -> None:
    for row in np.flatnonzero(cut).tolist():
        if stimuli[row].token is None:
            raise LayerclaimsError(
                f"{stimuli[row].where} is over {limit} tokens long, so its last token would not be "
                "read. Shorten it, raise any max_tokens, or name another pooling."
            )


def unknown_share(counts: Counts, stimuli: Sequence[Stimulus]) -> float:
    """That of all tokens; or if it is greater, the mean share in a query, a document or a text."""
    shares = np.divide(counts.unknown, counts.length)
    roles = np.array([str(s.role) for s in stimuli])
    of_roles = (shares[roles == role].mean() for role in np.unique(roles))
    return float(max(np.sum(counts.unknown) / np.sum(counts.length), *of_roles))


def of(
    total: Counts, stimuli: Sequence[Stimulus], facts: Mapping[str, Any], overlap: str | None = None
) -> Iterator[Remark]:
    """Yield the remarks on an extraction. `overlap` shows one target that shares a token."""
    yield from map(Remark, facts["remarks"])
    if total.disputed:
        share = f"{total.disputed:,} of {len(stimuli):,} texts"
        yield Remark(f"transformers splits {share} otherwise than the model's tokenizer.json says")
    if total.spills:
        shared = f"{total.spills:,} words are read at a token that they share with another"
        yield Remark(f"{shared}: {overlap}" if overlap else shared)
    if total.bare and facts.get("causal"):
        yield Remark(
            f"its first token is read with no start token before it in {total.bare:,} texts"
        )
    if facts.get("router") and not stimuli[0].role:
        yield Remark("its router takes the default route for every text")
