"""The mistakes that each release corrected.

A correction can move a recorded verdict or make a fixture stale, although the user changed nothing.
The message that reports this then quotes the correction, so that the user knows the cause.
"""

from enum import Enum
from typing import Literal

RELEASE = "0.4.0"  # the release that made the latest correction


def _version_numbers(release: str) -> list[int]:
    return [int(number) for number in release.split(".")]


class Correction(Enum):
    """One mistake that a release corrected.

    Attributes
    ----------
    release : The first release that has the correction.
    affects : The part of a result that it can change.
    description : What is true now, as a clause that follows "since layerclaims 0.3.0,".
    """

    # These change the verdicts that follow from the same evidence.
    WIDENED = "0.2.0", "interval", "intervals allow for a small sample"
    OUT_OF_REACH = "0.2.0", "pvalue", "a p-value that the data cannot reach decides nothing"
    UNDEFINED = "0.3.0", "value", "a cell whose numbers or evidence have a defect has no verdict"
    LAYER_TESTS = "0.3.0", "pvalue", "a test over layers no longer takes them to be independent"
    EXPONENTS = "0.3.0", "interval", "an exponent's interval allows for few values"
    UNSEEN = "0.3.0", "interval", "a score's interval allows for losses that the sample lacks"
    LINKED = "0.3.0", "interval", "pairs that share a sentence are resampled together"
    FILE_ORDER = "0.3.0", "value", "arrays by pair or by query are in the file's order"
    TRANSFER = "0.3.0", "value", "transfer leaves out training groups, unless same_groups = true"
    INFLUENCE = "0.3.0", "interval", "an interval of a set's geometry allows for unequal groups"
    CHANCE = "0.3.0", "value", "a gate that a model that knows nothing would pass gives no verdict"
    REPEATS = "0.4.0", "interval", "texts that differ only in punctuation are resampled together"
    SKEW = "0.4.0", "interval", "the interval of a mean or of a best cell allows for skew"
    KEPT = "0.4.0", "value", "a number keeps its interval, and rounding error supports nothing"
    SIGNED = "0.4.0", "pvalue", "an effect's rank is of its signed value, and two-sided by default"
    CHOSEN = "0.4.0", "value", "heads or a direction are not tested on the rows that chose them"
    PARTIAL_RANKS = "0.4.0", "interval", "a partial correlation's interval allows for ranks"

    # These change the evidence itself, so a fixture that they affect must be made again.
    TREC_EVAL = "0.3.0", "value", "every judged query counts, and every judgement, as in trec_eval"
    LINE_ENDS = "0.3.0", "value", "a folder's digest leaves out its line ends and its ._ files"
    FOLDS = "0.3.0", "value", "a probe's folds are stratified, and its AUC is their mean"
    AS_WRITTEN = "0.3.0", "value", "a text keeps the spaces and line breaks around it"
    TABLES = "0.3.0", "value", "a table's numbers, short rows and line breaks are read as written"
    SERVED = "0.3.0", "value", 'a model embeds as it is served, unless you set pooling = "mean"'
    SIMILARITY = "0.3.0", "value", "embeddings are compared as their model declares"
    PROMPTS = "0.3.0", "value", "a model that tells queries from documents needs its `prompt`"
    START = "0.3.0", "value", "a decoder gets a start token"
    LIMIT = "0.3.0", "value", "texts are cut where their model declares"
    TOKENS = "0.3.0", "value", "a cut text has no last token, and a token must end with its target"
    LOADING = "0.3.0", "value", "a last block is read, an adapter must act, and a chat has one date"
    OWN_DOCUMENT = "0.3.0", "value", "a query skips the document that has its id, as in BEIR"
    SOURCE = "0.3.0", "value", "a registered model has only the weights that the registration names"
    UNITS = "0.4.0", "value", "rows stay together if they share a text or a word with its label"
    EDITED_PLACE = "0.4.0", "value", "an edit is by default at the positions that are scored"
    DIRECTION_SITE = "0.4.0", "value", "a direction is edited at the site and block it was read at"
    RANDOM_DIRECTIONS = "0.4.0", "pvalue", "random directions follow the probe or the states"
    SCORED_TOKENS = "0.4.0", "value", "the whole string's tokens are scored, and no chat template's"
    FLOAT32_HEAD = "0.4.0", "value", "in half precision, an experiment's logits are in float32"
    MARGINS = "0.4.0", "value", "a mass-mean probe of many classes ranks rows by their margins"

    def __init__(
        self, release: str, changes: Literal["value", "interval", "pvalue"], words: str
    ) -> None:
        self.release = release
        self.affects = changes
        self.description = words

    def is_after(self, release: str) -> bool:
        """Tell whether a given release still had the mistake."""
        return _version_numbers(self.release) > _version_numbers(release)

    def __str__(self) -> str:
        return f"since layerclaims {self.release}, {self.description}"
