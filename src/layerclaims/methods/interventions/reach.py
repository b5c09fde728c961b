"""Refuse an experiment whose result is zero by construction, before the model is loaded.

An edit can matter only if it changes a state, and if that state has a path to a prediction that is
scored. Both follow from the tokens alone. An experiment runs as long as one cell of one row passes,
so a sweep may hold cells that are zero by construction.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from layerclaims.errors import LayerclaimsError
from layerclaims.methods.interventions.aligning import Row, attended
from layerclaims.methods.interventions.operations import mean_key
from layerclaims.methods.interventions.specs import Procedure, place_in_words


class _EditedToken(NamedTuple):
    row: Row
    place: int  # which of the row's places holds the token
    number: int  # among that place's tokens

    @property
    def node(self) -> int:
        return self.row.text.places[self.place][self.number]


class Reach:
    """Follow one experiment's edits to the positions that it scores."""

    def __init__(self, how: Procedure, rows: Sequence[Row], *, causal: bool) -> None:
        self.how, self.rows, self.causal = how, rows, causal
        self.where = place_in_words(how.resolved_place(has_mask=not causal))

    def _edited_tokens(self, *, scored_only: bool) -> Iterator[_EditedToken]:
        """Yield the edited tokens that a scored position can see, or only those that are scored."""
        for row in self.rows:
            scored = set(row.text.spots)
            for place, nodes in enumerate(row.text.places):
                for number, node in enumerate(nodes):
                    if node in scored:
                        yield _EditedToken(row, place, number)
                    elif scored_only:
                        continue
                    elif not self.causal or row.sees[row.text.spots, node].any():
                        yield _EditedToken(row, place, number)

    def _reaches(self, *, scored_only: bool) -> bool:
        return next(self._edited_tokens(scored_only=scored_only), None) is not None

    def _copies_another_state(self, *, scored_only: bool) -> bool:
        """Whether any state that is patched in or resampled differs from the one it replaces."""
        for token in self._edited_tokens(scored_only=scored_only):
            source_node = token.row.runs[-1].places[token.place][token.number]
            contexts = token.row.contexts(causal=self.causal)
            if contexts[source_node] != contexts[token.node]:
                return True
        return False

    def _averages_other_states(self, *, scored_only: bool) -> bool:
        """Whether any state is replaced by a mean that holds a different state."""
        averaged: dict[tuple[str, int, int], set[int]] = {}
        for row in self.rows:
            contexts = row.contexts(causal=self.causal)
            for place, nodes in enumerate(row.runs[-1].places):
                for node in nodes:
                    key = mean_key(self.how, row, row.runs[-1], place, node)
                    averaged.setdefault(key, set()).add(contexts[node])
        for token in self._edited_tokens(scored_only=scored_only):
            key = mean_key(self.how, token.row, token.row.text, token.place, token.node)
            if averaged.get(key) != {token.row.contexts(causal=self.causal)[token.node]}:
                return True
        return False

    def _refuse_unchanged_states(self, *, scored_only: bool) -> None:
        how = self.how
        if how.method == "steer" or (how.method == "ablate" and how.using == "zero"):
            return
        if how.method == "ablate" and how.using == "mean":
            if not self._averages_other_states(scored_only=scored_only):
                raise LayerclaimsError(
                    f"The edit cannot matter: at {self.where}, each state is averaged only with "
                    "states that are equal to it, so its mean is the state itself. Edit a place "
                    "at or after where the rows differ, give more rows or a coarser `within`, or "
                    'set using="zero".'
                )
        elif not self._copies_another_state(scored_only=scored_only):
            remedy = "Give sources that differ from their texts"
            if self.causal:
                remedy += ", and edit a place at or after the first token that differs"
            raise LayerclaimsError(
                f"The edit cannot matter: at {self.where}, every row's state is replaced by an "
                f"equal one, because the model has seen the same tokens in both runs. {remedy}."
            )

    def _refuse_attention_to_later_tokens(self) -> None:
        for row in self.rows:
            visible = attended(row.ids, row.to) & row.sees
            if any(visible[list(nodes)].any() for nodes in row.text.places):
                return
        raise LayerclaimsError(
            f"In every row, the place `to` comes after {self.where}, and a causal model cannot "
            "attend to later tokens. Swap `at` and `to`, or name an earlier place."
        )

    def check(self, blocks: int | None) -> None:
        """Refuse the experiment if no cell of any row can matter. `blocks` is the model's depth."""
        how = self.how
        if how.method in ("score", "lens"):
            return
        if how.method == "attention":
            if self.causal:
                self._refuse_attention_to_later_tokens()
            return
        if not self._reaches(scored_only=False):
            raise LayerclaimsError(
                f"The edit cannot matter: in every row, {self.where} comes after the last "
                "prediction that is scored, and a causal model does not look ahead. Edit an "
                "earlier place, or give an `answer` that follows the text."
            )
        is_scored = self._reaches(scored_only=True)
        if how.direct and not is_scored:
            raise LayerclaimsError(
                f"A direct effect exists only at a position whose prediction is scored, and "
                f"{self.where} is not such a position in any row. Remove `direct`, or remove `at`."
            )
        # After the last block's attention, nothing carries a state to another position.
        stays_in_place = False
        if blocks and how.edited != "residual":
            stays_in_place = how.edited_blocks(blocks) == [blocks - 1]
        if stays_in_place and not is_scored:
            raise LayerclaimsError(
                f"The edit cannot matter: it changes what the last block writes at {self.where}, "
                "and no later attention carries that to a position that is scored. Edit an "
                "earlier block, or remove `at`."
            )
        self._refuse_unchanged_states(scored_only=stays_in_place or how.direct == "only")
