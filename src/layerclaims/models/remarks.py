"""Check how a model tokenized some texts, from the counts that the cache keeps for each text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from layerclaims.datasets.states import Stimulus
from layerclaims.errors import LayerclaimsError, Remark
from layerclaims.models.tokens import Counts


def refuse_cut(stimuli: Sequence[Stimulus], cut: ArrayLike, limit: int) -> None:
    """Raise if a text that is to be read at its last token was cut before that token.

    `cut` has shape (stimuli,), and is nonzero for each text that was cut to `limit` tokens.
    """
    for row in np.flatnonzero(cut).tolist():
        if stimuli[row].token is None:
            raise LayerclaimsError(
                f"{stimuli[row].where} is over {limit} tokens long, so its last token would not be "
                "read. Shorten it, raise any max_tokens, or name another pooling."
            )


def unknown_share(counts: Counts, stimuli: Sequence[Stimulus]) -> float:
    """Return the share of tokens that the tokenizer does not know.

    Each field of `counts` has shape (stimuli,). Long documents could hide the unknown tokens of
    short queries, so we also take the mean share per text within each role, and return the largest.
    """
    largest_share = np.sum(counts.unknown) / np.sum(counts.length)
    share_by_text = np.divide(counts.unknown, counts.length)
    roles = np.array([str(stimulus.role) for stimulus in stimuli])
    for role in np.unique(roles):
        largest_share = max(largest_share, share_by_text[roles == role].mean())
    return float(largest_share)


def of(total: Counts, stimuli: Sequence[Stimulus], facts: Mapping[str, Any]) -> Iterator[Remark]:
    """Yield the remarks on an extraction. Each is a clause that follows the model's name.

    A fixture keeps these remarks, so they must not quote a text.

    Parameters
    ----------
    total : The counts, summed over the stimuli.
    stimuli : All that were read.
    facts : What the cache has stored about the model.
    """
    for remark in facts["remarks"]:
        yield Remark(remark)
    if total.disputed:
        yield Remark(
            f"transformers splits {total.disputed:,} of {len(stimuli):,} texts otherwise than the "
            "model's tokenizer.json says"
        )
    if total.spills:
        yield Remark(f"{total.spills:,} words are read at a token that they share with another")
    if total.bare and facts.get("causal"):
        yield Remark(
            f"its first token is read with no start token before it in {total.bare:,} texts"
        )
    if facts.get("router") and not stimuli[0].role:
        yield Remark("its router takes the default route for every text")
