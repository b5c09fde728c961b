"""Decide whether a probe must be tested on target words that it never saw.

A row's target is the stretch of its text at which the state is read. A unit is a set of rows that
stay together, such as the rows of one text or group. `Units.words` has the text of each row's
target, and `Units.numbers` has the number of its unit.

A state at a word always says which word that is. So if a label belongs to the word, as "alive"
belongs to "dog", a probe can score perfectly by remembering its training words, even when each
word's label is a coin flip. The rows of such a word must stay together in folds, shuffles and
intervals. So must those of targets such as "the dog" and "my dog", which share that word.

A word-level task, such as tagging every word of a treebank, is the exception. A class such as the
articles has no new words to be tested on. The same words are then expected in training and in
testing, and the sentence is the unit.

References
----------
Kelley (1935), An unbiased correlation ratio measure. Light and Margolin (1971), An analysis of
variance for categorical data.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from layerclaims._words import gist_with_symbols
from layerclaims.methods.probing.labels import Labels
from layerclaims.stats.arrays import Array
from layerclaims.stats.origins import FEWEST_UNITS
from layerclaims.stats.sample import effective_number
from layerclaims.stats.units import Units, joined_by

_SIGNIFICANCE_LEVEL = 0.05
_ROUNDING = 1e-9  # A variance below this share of the sum of squares is only rounding.
_SHORTEST_STEM = 3
_LONGEST_ENDING = 3
_BETWEEN_WORDS = re.compile(r"\s+|(?<=[^\W\d])[-/](?=[^\W\d])")


@dataclass(frozen=True)
class Dependence:
    """How far a label is decided by a key of its row, such as the row's target word.

    Attributes
    ----------
    share : The share of the label's variance that the key explains (Kelley's epsilon squared). It
        is about 0 for an unrelated key, and 1 if all the rows of a key have one label.
    is_significant : Whether a one-way analysis of variance tells that share from chance.
    """

    share: float = 0.0
    is_significant: bool = False

    @property
    def is_dominant(self) -> bool:
        """Whether the key surely decides more of the label than everything else together does."""
        return self.is_significant and self.share > 0.5

    @property
    def is_possible(self) -> bool:
        """Whether there is any sign that the key matters, even a few repeats that all agree."""
        return self.is_significant or self.share > 0.5


def _key_numbers(keys: Sequence[object] | Array) -> Array:
    """Replace each key by a number from 0, in the order in which the keys first appear."""
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _averaging_matrix(groups: Array) -> sparse.csr_array:
    """Build the matrix of shape (groups, rows) that takes the mean of each group's rows."""
    weights = 1 / np.bincount(groups)[groups]
    return sparse.csr_array((weights, (groups, np.arange(len(groups)))))


def _analyse_variance(values: sparse.csr_array, keys: Array) -> Dependence:
    """Run a one-way analysis of variance of values (observations, columns), pooling the columns.

    `keys` has each observation's key, numbered from 0.
    """
    observation_count, column_count = values.shape
    key_count = int(keys.max()) + 1
    repeat_count = observation_count - key_count  # The degrees of freedom within the keys.
    raw_squares = values.power(2).sum()
    total_squares = raw_squares - np.sum(values.sum(axis=0) ** 2) / observation_count
    if repeat_count == 0 or key_count == 1 or total_squares <= _ROUNDING * raw_squares:
        return Dependence()

    key_means = _averaging_matrix(keys) @ values
    within_squares = raw_squares - np.bincount(keys) @ key_means.power(2).sum(axis=1)
    within_squares = max(within_squares, total_squares * _ROUNDING**2)
    within_variance = within_squares / repeat_count
    between_variance = max(total_squares - within_squares, 0) / (key_count - 1)
    total_variance = total_squares / (observation_count - 1)

    free_columns = max(column_count - 1, 1)  # The indicators of the classes sum to 1.
    f_ratio = between_variance / within_variance
    pvalue = special.fdtrc((key_count - 1) * free_columns, repeat_count * free_columns, f_ratio)
    return Dependence(
        share=float(1 - within_variance / total_variance),
        is_significant=bool(pvalue < _SIGNIFICANCE_LEVEL and repeat_count >= FEWEST_UNITS),
    )


def dependence(
    labels: Labels, keys: Sequence[object] | Array, together: Sequence[object] | Array
) -> Dependence:
    """Measure how far the labels follow the keys.

    `keys` and `together` have an entry for each row. Rows that agree in both count as one
    observation, since they stay together in any case. Of several quantities, the one that follows
    the keys most closely decides.

    For example, `keys` may be the target words and `together` the units. Ten rows of "dog" in one
    unit are then one observation of that word, and not ten that agree.
    """
    observations = _key_numbers(list(zip(keys, together, strict=True)))
    first_rows = np.unique(observations, return_index=True)[1]
    observation_keys = _key_numbers(keys)[first_rows]
    averaging = _averaging_matrix(observations)
    if labels.classes:
        rows = np.arange(len(observations))
        indicators = sparse.csr_array((np.ones(len(rows)), (rows, labels.values)))
        return _analyse_variance(averaging @ indicators, observation_keys)
    by_column = []
    for quantity in labels.values.T:
        means = sparse.csr_array((averaging @ quantity)[:, None])
        by_column.append(_analyse_variance(means, observation_keys))
    return max(by_column, key=lambda column: (column.is_significant, column.share))


def _stems(word: str) -> list[str]:
    """List what a word may be an inflection of, such as "dog" for "dogs"."""
    if not word.isalpha():
        return []
    shortest = max(len(word) - _LONGEST_ENDING, _SHORTEST_STEM)
    return [word[:length] for length in range(len(word) - 1, shortest - 1, -1)]


def _word_families(words: Sequence[str]) -> list[str]:
    """Name each word's family, which joins the words that differ only in a short ending.

    One word may extend another, as "walked" extends "walk". It may also replace the last letter, as
    "cities" does to "city". No dictionary is used, so a family is only a guess.
    """
    vocabulary = sorted(set(words))
    base_of_stem = {word: word for word in vocabulary}
    for word in vocabulary:
        if len(word) > _SHORTEST_STEM:
            base_of_stem.setdefault(word[:-1], word)
    links = []
    for word in vocabulary:
        for stem in _stems(word):
            if stem in base_of_stem:
                links.append((word, base_of_stem[stem]))
    links += [(word, word) for word in vocabulary]  # A word with no relative is its own family.
    forms = [form for form, _ in links]
    families = joined_by(forms, [base for _, base in links])
    family_of = dict(zip(forms, families, strict=True))
    return [family_of[word] for word in words]


def _whole_target_keys(targets: Sequence[str], labels: Labels) -> list[str]:
    """Give each row a key that it shares with the other rows of its whole target.

    Case and punctuation never count. Endings do not count either if the label ignores them: "dog"
    and "dogs" are one word for the label "alive", but two for the label "plural".
    """
    key_of = {target: gist_with_symbols(target) for target in set(targets)}
    words = [key_of[target] for target in targets]
    families = _word_families(words)
    if dependence(labels, families, together=words).is_significant:
        return families
    return words


def _words_of(target: str) -> list[str]:
    """Split a target at its spaces, hyphens and slashes, and leave out bare punctuation."""
    pieces = _BETWEEN_WORDS.split(target.casefold())
    words = [piece for piece in pieces if any(character.isalnum() for character in piece)]
    return words or [target]


def _rarest_shared_words(phrases: Sequence[Sequence[str]]) -> list[str]:
    """Find the rarest word that each phrase shares with another, such as "cat" in "the cat here".

    A phrase that shares no word is represented by its first.
    """
    counts: Counter[str] = Counter()
    for distinct_phrase in set(map(tuple, phrases)):
        counts.update(set(distinct_phrase))
    rarest_words = []
    for phrase in phrases:
        shared_words = [word for word in phrase if counts[word] > 1]
        rarest_words.append(min(shared_words, key=counts.__getitem__, default=phrase[0]))
    return rarest_words


def word_keys(targets: Sequence[str], labels: Labels) -> list[str]:
    """Give each row a key that it shares with the other rows of its target word.

    Targets of several words are joined by the one word that best explains the label, if any does.
    The candidates are the last word, the first, and the rarest that recurs. The last word is the
    one that a state shows most plainly, so it is treated as a target by itself would be. Any other
    joins targets only if there are enough such words to test on new ones. That leaves a probe free
    to tell "the cat" from "a dog" by their articles.
    """
    whole_targets = _whole_target_keys(targets, labels)
    words_of = {target: _words_of(target) for target in set(targets)}
    phrases = [words_of[target] for target in targets]
    if all(len(phrase) == 1 for phrase in phrases):
        return whole_targets

    last_words = [phrase[-1] for phrase in phrases]
    first_words = [phrase[0] for phrase in phrases]
    best_keys, best_share = whole_targets, 0.0
    for words in (last_words, first_words, _rarest_shared_words(phrases)):
        keys = joined_by(whole_targets, _whole_target_keys(words, labels))
        word_dependence = dependence(labels, keys, together=whole_targets)
        has_many_words = _effective_count(keys) >= FEWEST_UNITS
        can_test_new_words = has_many_words and not _has_a_closed_class(labels, keys)
        is_read_directly = words is last_words and word_dependence.is_dominant
        if is_read_directly or (word_dependence.is_significant and can_test_new_words):
            if word_dependence.share > best_share:
                best_keys, best_share = keys, word_dependence.share
    return best_keys


def _is_running_text(units: Units) -> bool:
    """Whether the texts are read word by word, as a treebank's sentences are.

    They are if they average more than two targets each, and most of their words are targets.
    """
    targets = set(zip(units.texts, units.spans or (), strict=False))
    texts = set(units.texts)
    word_count = sum(len(text.split()) for text in texts)
    return len(targets) > 2 * len(texts) and 2 * len(targets) > word_count


def _effective_count(names: Sequence[object] | Array) -> float:
    """Count the distinct names, giving less weight to the rare ones.

    This is Kish's effective number. Two names that occur 5 times each count as 2, and two that
    occur 9 times and once count as about 1.2.
    """
    return effective_number(np.bincount(_key_numbers(names)))


def _has_a_closed_class(labels: Labels, words: Sequence[str]) -> bool:
    """Whether some class, such as the articles, has too few words to be tested on new ones."""
    if not labels.classes:
        return False
    word_numbers = _key_numbers(words)
    for label in np.unique(labels.values):
        if _effective_count(word_numbers[labels.values == label]) < FEWEST_UNITS:
            return True
    return False


@dataclass(frozen=True)
class WordGrouping:
    """What the labels say about grouping some rows by their target words.

    Attributes
    ----------
    units : The rows with each word kept whole, or None if they should stay as they are.
    is_required : Whether any design that splits a word is misleading. If not, `units` is to be used
        only where it leaves enough groups for a verdict.
    is_word_level_task : Whether the rows are running text, whose words are meant to recur.
    label_follows_words : Whether the label depends on the word beyond chance.
    """

    units: Units | None = None
    is_required: bool = False
    is_word_level_task: bool = False
    label_follows_words: bool = False


def word_grouping(labels: Labels, units: Units) -> WordGrouping:
    """Work out whether and how to keep the rows of each target word together."""
    if not units.words:
        return WordGrouping()
    words = word_keys(units.words, labels)
    word_dependence = dependence(labels, words, together=units.numbers)
    follows_words = word_dependence.is_significant
    if _is_running_text(units):
        if not word_dependence.is_dominant or _has_a_closed_class(labels, words):
            return WordGrouping(is_word_level_task=True, label_follows_words=follows_words)
    if not word_dependence.is_possible:
        return WordGrouping()

    # A unit is named by a word as it is spelled, so that `group` set to the column of target words
    # gives the very same folds.
    # `joined_by` merges the names that share a key, and gives each row the least of the merged.
    word_names = joined_by(units.words, words)
    unit_names = joined_by(word_names, units.numbers.tolist())
    # Texts with several targets can chain all the words into a few units. A label that belongs to
    # the word cannot be learned from the text's other words, so the texts are then let go.
    is_chained = _effective_count(unit_names) < _effective_count(word_names) / 2
    if is_chained and word_dependence.is_dominant and not units.groups:
        text_dependence = dependence(labels, units.numbers, together=words)
        if word_dependence.share > text_dependence.share:
            unit_names = word_names
    # A whole phrase may decide the label even where the word that joins it to others does not.
    whole_targets = _whole_target_keys(units.words, labels)
    target_dependence = dependence(labels, whole_targets, together=units.numbers)
    return WordGrouping(
        replace(units, assigned=unit_names),
        is_required=word_dependence.is_dominant or target_dependence.is_dominant,
        label_follows_words=follows_words,
    )
