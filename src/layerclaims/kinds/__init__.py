"""The kinds of stimuli. Each is one folder, and is named here."""

from typing import Any

from layerclaims.kinds.pairs.kind import Pairs
from layerclaims.kinds.retrieval.kind import Retrieval
from layerclaims.kinds.templates.kind import Templates
from layerclaims.kinds.texts.kind import Texts
from layerclaims.study import Kind

KINDS: dict[str, type[Kind[Any]]] = {
    kind.name: kind for kind in (Templates, Pairs, Texts, Retrieval)
}
