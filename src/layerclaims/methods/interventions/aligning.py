"""Prompts as tokens: each row is a tree of its text, its source and their answers."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from layerclaims._files import digest
from layerclaims.datasets.states import Stimulus
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions.answers import Ids, after_text, at_mask
from layerclaims.methods.interventions.prompts import Passage, Place, Prompt, Prompts
from layerclaims.methods.interventions.specs import MASK, RELATIVE, Procedure
from layerclaims.models.tokens import Tokens
from layerclaims.stats.arrays import Array


class Run(NamedTuple):
    """One text with its answers, as nodes of its row's tree."""

    nodes: Ids  # the text's own, in order; then those of the answers
    length: int  # of the text
    spots: Ids  # the nodes whose logits are read
    terms: tuple[tuple[int, int], ...]  # for each token that is scored: its spot's place, its id
    sizes: Ids  # the number of those in each answer, and then in each foil
    answers: int
    places: tuple[Ids, ...]


@dataclass(frozen=True)
class Row:
    ids: Ids  # by node
    parents: Ids
    text: Run
    source: Run | None = None
    to: Ids | str | None = None
    within: str = ""

    @functools.cached_property
    def key(self) -> bytes:
        content = self.ids, self.parents, self.text, self.source, self.to, self.within
        return digest(content)[:32].encode()

    @property
    def counts(self) -> list[int]:
        return [len(self.ids)]

    @property
    def runs(self) -> list[Run]:
        return [self.text, self.source] if self.source else [self.text]

    @functools.cached_property
    def sees(self) -> Array:
        """For each node, itself and its ancestors."""
        found = np.eye(len(self.ids), dtype=bool)
        for node, parent in enumerate(self.parents):
            if parent >= 0:
                found[node] |= found[parent]
        return found

    @functools.cached_property
    def positions(self) -> Array:
        return np.asarray(self.sees.sum(axis=1) - 1)

    def contexts(self, *, causal: bool) -> list[int]:
        """Hash what each node's states depend on. Nodes with equal hashes have equal states."""
        return self._prefix_hashes if causal else self._text_hashes

    @functools.cached_property
    def _prefix_hashes(self) -> list[int]:
        hashes: list[int] = []
        for token, parent in zip(self.ids, self.parents, strict=True):
            hashes.append(hash((hashes[parent] if parent >= 0 else 0, token)))
        return hashes

    @functools.cached_property
    def _text_hashes(self) -> list[int]:
        hashes = [0] * len(self.ids)
        for run in self.runs:
            whole_text = self._prefix_hashes[run.nodes[run.length - 1]]
            for position, node in enumerate(run.nodes):
                hashes[node] = hash((whole_text, position))
        return hashes


class _Text(NamedTuple):
    ids: Ids
    places: list[Sequence[int] | str | None]  # positions, or "all"
    answers: list[Ids]  # and then the foils
    scored: range  # if the whole text is scored, its positions and the one before them


class Aligner:
    """Turn prompts into rows of tokens, and refuse any prompt whose parts do not line up.

    A text with no answer or named place is cut at `most` tokens. Any other that is too long is
    refused. `how.at` must already be resolved.
    """

    def __init__(self, tokens: Tokens, how: Procedure, *, causal: bool, most: int | None) -> None:
        self.tokens, self.how, self.causal, self.most = tokens, how, causal, most
        self.tokenizer, self.cut = tokens.tokenizer, set[str]()
        self.overlaps: dict[str, str] = {}  # by row, a place whose tokens run past its edge

    def _positions(self, where: str, text: str, ids: Ids, place: Place) -> Sequence[int] | str:
        """Find a place among a text's tokens. A name such as "all" is returned as it is."""
        if isinstance(place, int):
            if not -len(ids) <= place < len(ids):
                raise LayerclaimsError(
                    f"{where} has {len(ids)} tokens, counting any start token, so it has no "
                    f"position {place}. Name one from {-len(ids)} to {len(ids) - 1}."
                )
            return [place % len(ids)]
        if place == MASK:
            return [self._mask(where, ids)]
        if isinstance(place, str):
            return {"last": [len(ids) - 1], "first": [0]}.get(place, place)
        stimulus = Stimulus(text, place, where)
        overlap = self.tokens.overlap(stimulus)
        if overlap:
            self.overlaps.setdefault(where, overlap)
        return self.tokens.of_span(stimulus)

    def _scored_positions(self, where: str, text: str, ids: Ids) -> range:
        """Find the tokens that count when the whole text is scored: never a chat template's."""
        if not (self.tokens.is_chat and self.how.scores_whole_text):
            return range(len(ids))
        positions = self.tokens.of_span(Stimulus(text, None, where, spill=True))
        if positions.start >= len(ids):
            raise LayerclaimsError(
                f"{where} is cut at {len(ids)} tokens, which the chat template alone fills. Raise "
                "max_tokens."
            )
        # The first of the user's tokens is predicted at the last token of the template.
        return range(max(positions.start - 1, 0), min(positions.stop, len(ids)))

    def _text(self, prompt: Prompt, passage: Passage) -> _Text:
        where = prompt.where
        if self.causal:
            ids, answers = after_text(self.tokens, prompt, passage.text, glue=self.how.glue)
        else:
            ids, answers = at_mask(self.tokens, prompt, passage.text)
        is_plain = all(isinstance(place, str | None) for place in (*passage.places, prompt.to))
        if self.most and len(ids) > self.most and self.causal and is_plain and not answers:
            self.cut.add(passage.text)
            ids = ids[: self.most]
        if len(ids) + max(map(len, answers), default=1) - 1 > self.tokens.limit:
            raise LayerclaimsError(f"{where} is over {self.tokens.limit} tokens long. Shorten it.")
        places: list[Sequence[int] | str | None] = []
        for place in passage.places:
            if place is None:
                places.append(None)
            elif place == "each":
                places += [[position] for position in range(len(ids))]
            else:
                places.append(self._positions(where, passage.text, ids, place))
        return _Text(ids, places, answers, self._scored_positions(where, passage.text, ids))

    def _paired(self, prompt: Prompt, text: _Text, source: _Text, said: str) -> _Text:
        """A source whose places each have as many tokens as the text's."""
        is_even = len(text.ids) == len(source.ids)
        by_position = None in source.places or self.how.at == "each"
        is_pooled = self.how.method == "ablate" and self.how.using == "mean"
        if not is_even and (by_position or ("all" in text.places and not is_pooled)):
            raise LayerclaimsError(
                f"{prompt.where} has {len(text.ids)} tokens, and {said} has {len(source.ids)}, so "
                "they do not line up. Swap words for others of as many tokens, or name a place "
                "in each with at and source_at."
            )
        places = [theirs or ours for ours, theirs in zip(text.places, source.places, strict=True)]
        for ours, theirs in () if is_pooled else zip(text.places, places, strict=True):
            if (ours == "all") != (theirs == "all") or len(ours or ()) != len(theirs or ()):
                raise LayerclaimsError(
                    f"{prompt.where} has a place of {len(ours or ())} tokens, which has "
                    f"{len(theirs or ())} in {said}. Use words of as many tokens."
                )
        return source._replace(places=places)

    def _run(self, tree: dict[tuple[int, int], int], root: int, text: _Text, prompt: Prompt) -> Run:
        def path(start: int, ids: Sequence[int]) -> list[int]:
            def step(parent: int, token: int) -> int:
                return tree.setdefault((parent, token), len(tree))

            return list(itertools.accumulate(ids, step, initial=start))

        own, how = path(root, text.ids)[1:], self.how
        if how.method == "attention":
            scored: list[list[tuple[int, int]]] = []
        elif not self.causal:
            self._refuse_whole_text(prompt)
            mask = own[self._mask(prompt.where, text.ids)]
            scored = [[(mask, each[0])] for each in text.answers or [(0,)]]
        elif text.answers:
            scored = [[*zip(path(own[-1], a[:-1]), a, strict=True)] for a in text.answers]
        elif how.compares:
            positions = text.scored if how.over == "all" else [-1]
            scored = [[(own[position], 0) for position in positions]]
        elif len(text.scored) > 1:
            scored = [[(own[position], text.ids[position + 1]) for position in text.scored[:-1]]]
        else:
            raise LayerclaimsError(f"{prompt.where} has one token, so none to score. Lengthen it.")
        spots = list(dict.fromkeys(node for each in scored for node, _ in each))
        nodes, place_of = tuple(dict.fromkeys([*own, *spots])), {n: p for p, n in enumerate(spots)}
        return Run(
            nodes,
            len(own),
            tuple(spots),
            tuple((place_of[node], token) for each in scored for node, token in each),
            tuple(map(len, scored)),
            len(prompt.answers) or 1,
            tuple(
                nodes if p == "all" else tuple(own[int(n)] for n in p or ()) for p in text.places
            ),
        )

    def _refuse_whole_text(self, prompt: Prompt) -> None:
        if self.how.scores_whole_text:
            remedy = "Remove `over`" if self.how.compares else "Give an `answer` for the mask"
            raise LayerclaimsError(
                f"{prompt.where}: a masked model is scored at its mask token, and not over the "
                f"whole text. {remedy}."
            )

    def _mask(self, where: str, ids: Ids) -> int:
        """Find the position of a text's one mask token."""
        if self.tokenizer.mask_token_id is None:
            remedy = "Name another place" if self.causal else "Give the tokenizer its mask token"
            raise LayerclaimsError(f"{where}: the tokenizer has no mask token. {remedy}.")
        if ids.count(self.tokenizer.mask_token_id) != 1:
            raise LayerclaimsError(
                f"{where}: a masked model is scored at its mask token. Put "
                f"{self.tokenizer.mask_token} in the text once."
            )
        return ids.index(self.tokenizer.mask_token_id)

    def _row(self, prompt: Prompt, text: _Text, source: _Text | None) -> Row:
        tree: dict[tuple[int, int], int] = {}
        own = self._run(tree, -1, text, prompt)
        other = source and self._run(tree, -1 if self.causal else -2, source, prompt)
        if other and any(len(o) != len(t) for o, t in zip(other.places, own.places, strict=True)):
            if self.how.method == "patch" or self.how.using == "resample":
                raise LayerclaimsError(
                    f"{prompt.where} has answers whose tokens do not line up with its source's. "
                    "Edit another place than all."
                )
        to = None
        if prompt.to is not None:
            to = self._positions(prompt.where, prompt.text.text, text.ids, prompt.to)
        if to in RELATIVE and not all(attended(text.ids, str(to))[[*p]].any() for p in own.places):
            raise LayerclaimsError(
                f"{prompt.where} has a place at which no token has a {to} one. Name another."
            )
        parents, ids = zip(*tree, strict=True)
        return Row(
            ids, parents, own, other, to if isinstance(to, str | None) else tuple(to), prompt.within
        )

    def _donors(self, prompts: Prompts, seed: int) -> Iterator[tuple[int, int]]:
        """Each row, and another of its `within` that has another text."""
        rows = prompts.rows
        order = sorted(
            prompts.order, key=lambda n: (rows[n].within, digest([seed, rows[n].digest]))
        )
        for _, members in itertools.groupby(order, lambda n: rows[n].within):
            for place, row in enumerate(own := list(members)):
                later = (own[(place + step) % len(own)] for step in range(1, len(own)))
                donor = next((n for n in later if rows[n].text.text != rows[row].text.text), None)
                if donor is None:
                    raise LayerclaimsError(
                        f"{rows[row].where} has no other row to be resampled from. Add one, or "
                        "name a coarser `within`."
                    )
                yield row, donor

    def _refuse_uneven(self, prompts: Sequence[Prompt], texts: Sequence[_Text]) -> None:
        """Positions are compared across all rows, or across those of one `within`."""
        firsts: dict[str, int] = {}
        is_each = self.how.at == "each"
        for row, (prompt, text) in enumerate(zip(prompts, texts, strict=True)):
            first = firsts.setdefault("" if is_each else prompt.within, row)
            is_compared = is_each or (prompt.within and "all" in text.places)
            if is_compared and len(text.ids) != len(texts[first].ids):
                other = prompts[first].where.rpartition(": ")[2]  # without the table's name
                raise LayerclaimsError(
                    f"{prompt.where} has {len(text.ids)} tokens, and {other} has "
                    f"{len(texts[first].ids)}, so their positions do not line up. Use rows of one "
                    'length, or name places, as in at=["subject", "last"].'
                )

    def rows(self, prompts: Prompts, seed: int) -> list[Row]:
        own = prompts.rows
        texts = [self._text(each, each.text) for each in own]
        self._refuse_uneven(own, texts)
        sources = [
            each.source and self._paired(each, text, self._text(each, each.source), "its source")
            for each, text in zip(own, texts, strict=True)
        ]
        if self.how.method == "ablate" and self.how.using == "resample":
            pool = [source or text for source, text in zip(sources, texts, strict=True)]
            for row, donor in self._donors(prompts, seed):
                said = f"{own[donor].where}, which it is resampled from,"
                drawn = pool[donor]._replace(answers=texts[row].answers)
                sources[row] = self._paired(own[row], texts[row], drawn, said)
        return list(map(self._row, own, texts, sources))


def attended(ids: Sequence[int], to: Ids | str | None) -> Array:
    """For each query, the keys that count."""
    count, tokens = len(ids), np.array(ids)
    if to == "previous":
        return np.eye(count, k=-1, dtype=bool)
    if to in RELATIVE:
        copies = np.tril(tokens[:, None] == tokens, -1)
        return np.asarray(np.roll(copies, 1, axis=1) if to == "induction" else copies)
    return np.broadcast_to(np.isin(np.arange(count), np.array(to)), (count, count))
