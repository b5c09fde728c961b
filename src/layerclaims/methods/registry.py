"""The list of the kinds of study. A registration chooses one with the key `stimuli.kind`."""

from typing import Any

from layerclaims.claims.study import Kind
from layerclaims.methods.embeddings.pairs.kind import Pairs
from layerclaims.methods.embeddings.retrieval.kind import Retrieval
from layerclaims.methods.magnitudes.kind import Templates
from layerclaims.methods.texts.kind import Texts

KINDS: dict[str, type[Kind[Any]]] = {
    kind.name: kind for kind in (Templates, Pairs, Texts, Retrieval)
}
