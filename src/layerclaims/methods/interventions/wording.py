"""The words in which a paper's methods describe an experiment.

The reader of a paper has seen neither the registration nor the table. So these words say what a
column holds, such as the prompt or the correct answer, and never let its name stand for that.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from layerclaims._words import listing
from layerclaims.methods.interventions.places import (
    PLACES_IN_WORDS,
    SPAN_PARTS,
    Places,
)
from layerclaims.methods.interventions.tables import NamedPlace

HEAD_NUMBERING = "Head 9.6, for example, is head 6 of block 9, with both counted from 0."
_NAMED_PLACES = PLACES_IN_WORDS | {
    "duplicate": "the earlier copies of the attending token",
    "induction": "the tokens that follow earlier copies of the attending token",
}


class Procedure(NamedTuple):
    """What an experiment does.

    Attributes
    ----------
    action : A clause in the past tense that can follow "we", with no full stop.
    details : Whole sentences about this experiment.
    definitions : Whole sentences that hold for every such experiment, so one copy is enough.
    """

    action: str
    details: Sequence[str] = ()
    definitions: Sequence[str] = ()


@dataclass(frozen=True)
class Wording:
    """What a spec needs to know of its study, to describe itself.

    Attributes
    ----------
    meanings : What some columns, conditions and functions are, each as a phrase, by their names.
    experiment_titles : What the text calls each experiment, such as "experiment 2", by its name.
    direction : Where the experiment's direction comes from, as a sentence, if it has a direction.
    random_directions : The directions among which that one is ranked, as a plural phrase.
    lists_places : Whether a tuple in `at` lists places, and not the two columns of a span.
    """

    meanings: Mapping[str, str]
    experiment_titles: Mapping[str, str]
    direction: str = ""
    random_directions: str = ""
    lists_places: bool = False

    def gloss(self, names: str | Sequence[str] | None) -> str:
        """Return " (MEANING)" to follow the words for some columns, or "" if none is known."""
        names = [names] if isinstance(names, str) else names or []
        meanings = [self.meanings[name] for name in names if name in self.meanings]
        return f" ({listing(meanings)})" if meanings else ""

    def place(self, place: NamedPlace) -> str:
        """Describe one place in a prompt."""
        if isinstance(place, int):
            if place < 0:
                return "the last token" if place == -1 else f"token {-place} from the end"
            return f"token {place} (counted from 0)"
        if isinstance(place, tuple):  # the columns of a span's two ends, and perhaps a part
            span = f"a span of text that is marked in each prompt{self.gloss(str(place[0]))}"
            return _part_of(str(place[2]), span) if len(place) > 2 else span
        if place in _NAMED_PLACES:
            return _NAMED_PLACES[place]
        column, dot, part = place.rpartition(".")
        if dot and part in SPAN_PARTS:
            return _part_of(part, self._marked_word(column))
        return self._marked_word(place)

    def _marked_word(self, column: str) -> str:
        if column in self.meanings:
            return f"a word that is marked in each prompt{self.gloss(column)}"
        return f"the word of each prompt that is marked as its “{column}”"

    def places(self, at: Places | None) -> str:
        """Describe the place of an experiment, or the places that it takes in turn."""
        assert at is not None, "A spec is given its default place before it is described."
        if isinstance(at, dict):
            return self.each_place(list(at.values()))
        if isinstance(at, tuple) and self.lists_places:
            return self.each_place(at)
        return self.place(at)

    def each_place(self, places: Sequence[NamedPlace]) -> str:
        if len(places) == 1:
            return self.place(places[0])
        return f"{len(places)} places in turn ({listing(map(self.place, places))})"

    def averaged_rows(self, source: str | None, within: str | None, group: str | None) -> str:
        """Name the prompts from which an ablation takes its states."""
        prompts = "the source prompts" if source else "the prompts"
        if not within:
            return f"{prompts} of all the rows"
        if within == group:
            return f"{prompts} of the row's own group"
        return f"{prompts} of the rows that the data put in the same class{self.gloss(within)}"

    def quoted(self, name: str) -> str:
        """Quote the name that the study gave to a condition or a function, with any meaning."""
        return f"“{name}”{self.gloss(name)}"


def _part_of(part: str, span: str) -> str:
    return f"the token after {span}" if part == "next" else f"the {part} token of {span}"


def ranking_sentence(count: int, rivals: str, side: str) -> str:
    """Say how an effect is compared with those of `count` random `rivals`."""
    sides = {
        "two-sided": "two-sided",
        "greater": "one-sided, from the highest",
        "less": "one-sided, from the lowest",
    }
    return (
        f"The p-value is the effect's rank ({sides[side]}) among those of {count:,} {rivals} "
        "(Phipson and Smyth 2010)."
    )
