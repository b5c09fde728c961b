"""For each kind, a tiny study and an edit of every key that the kind adds to the schema.

An edit is (old text, new text, whether it makes a fixture stale). test_every_kind.py runs them.
"""

from typing import NamedTuple

from support import PAIRS, TEMPLATES

STALE, FRESH = True, False


class Example(NamedTuple):
    registration: str
    files: dict[str, str]
    data_edits: list[tuple[str, str, str]]  # file, old text, new text
    edits: dict[str, tuple[str, str, bool]]
    described: list[str]


def add(table, line, stale):
    return f"[{table}]", f"[{table}]\n{line}", stale


# Every kind accepts these, though only one reads each.
ANALYSIS = {
    "analysis.outliers.factor": add("analysis", "outliers = { factor = 2, parts = [] }", FRESH),
    "analysis.outliers.parts": add(
        "analysis", "outliers = { factor = 9, parts = ['eucl'] }", FRESH
    ),
    "analysis.min_points": add("analysis", "min_points = 3", FRESH),
}
ROWS = [f"first {i},second {i},{i % 6},{i % 2},third {i},{i % 3}" for i in range(12)]
TABLE = "\n".join(["sentence1,sentence2,score,label,extra,vote", *ROWS])
SET = "stimuli.sets.own"

EXAMPLES = {
    "templates": Example(
        TEMPLATES,
        {},
        [],
        {
            **ANALYSIS,
            "stimuli.templates": ("there are", "there were", STALE),
            "stimuli.values": ("50, 100]", "50, 101]", STALE),
            "stimuli.keep": add("stimuli", "keep = 'within-value'", STALE),
            "analysis.covariates": add("analysis", "covariates.x = [1, 2, 3, 4, 5, 6, 7]", FRESH),
            "analysis.min_pairs": add("analysis", "min_pairs = 7", FRESH),
        },
        ["there are {N}", "50 and 100"],
    ),
    "pairs": Example(
        PAIRS,
        {"pairs.csv": TABLE, "other.csv": TABLE.replace("first", "1st")},
        [("pairs.csv", "first 3", "first three"), ("pairs.csv", "second 3,3", "second 3,4")],
        {
            **ANALYSIS,
            "analysis.covariates": None,  # it must be empty
            "analysis.min_pairs": ("min_pairs = 20", "min_pairs = 7", FRESH),
            "stimuli.slices": ("slices = 3", "slices = 2", STALE),
            "stimuli.widths": add("stimuli", "widths = [3]", STALE),
            "stimuli.sets.corpus": (
                'file = "pairs.csv"\nscore_range = [0, 5]',
                "corpus = 'stsb'",
                STALE,
            ),
            "stimuli.sets.file": ("pairs.csv", "other.csv", STALE),
            "stimuli.sets.columns.first": add(SET, "columns.first = 'extra'", STALE),
            "stimuli.sets.columns.second": add(SET, "columns.second = 5", STALE),
            "stimuli.sets.columns.score": add(SET, "columns.score = 'vote'", STALE),
            "stimuli.sets.columns.label": add(SET, "columns.label = 'vote'", STALE),
            "stimuli.sets.header": (
                "score_range = [0, 5]\nbins = { low = 0, high = 0.6 }",
                "header = false\nlabel = '1'\ncolumns.label = 4",
                STALE,
            ),
            "stimuli.sets.delimiter": add(SET, "delimiter = ','", FRESH),
            "stimuli.sets.quotes": add(SET, "quotes = false", FRESH),
            "stimuli.sets.decimal": add(SET, "decimal = '.'", FRESH),
            "stimuli.sets.sheet": add(SET, "sheet = 'one'", FRESH),
            "stimuli.sets.score_range": ("[0, 5]", "[0, 10]", STALE),
            "stimuli.sets.labels": add(SET, "labels = { 0 = 0, 1 = 1 }", STALE),
            "stimuli.sets.skip_unscored": add(SET, "skip_unscored = true", FRESH),
            "stimuli.sets.label": add(SET, "label = '1'", STALE),
            "stimuli.sets.sample": add(SET, "sample = 8", STALE),
            "stimuli.sets.group": add(SET, "group = 'vote'", STALE),
            "stimuli.sets.bins": ("high = 0.6", "high = 0.3", STALE),
            "stimuli.sets.dimensions": ("dimensions = true", "", STALE),
            "stimuli.sets.vectors": ("[0, -1]", "[-1]", STALE),
            "stimuli.sets.vectors_for": add(SET, "vectors_for = ['b']", STALE),
        },
        ["the pairs of pairs.csv"],
    ),
}
