"""A tiny study of each kind, with an edit of every key that the kind adds to the schema.

test_every_kind.py makes each edit, and checks that the lock and the fixture notice it.
"""

from typing import NamedTuple

from support import PAIRS, RETRIEVAL, ROWS, SEARCH, TEMPLATES, TEXTS

STALE, FRESH = True, False


class Example(NamedTuple):
    """A study, and the changes to try on it.

    Attributes
    ----------
    registration : The text of its TOML file.
    files : The text of each of its other files, by path.
    data_edits : Changes to those files, each as (path, old text, new text).
    edits : For each dotted key, a change to the registration as (old text, new text, whether it
        makes a fixture stale).
    described : Phrases that the report and the document for a registry must both contain.
    """

    registration: str
    files: dict[str, str]
    data_edits: list[tuple[str, str, str]]
    edits: dict[str, tuple[str, str, bool]]
    described: list[str]


def add(table, line, stale):
    """Make an edit that adds a line at the top of one of the registration's tables."""
    return f"[{table}]", f"[{table}]\n{line}", stale


PAIRED = [f"first {i},second {i},{i % 6},{i % 2},third {i},{i % 3}" for i in range(12)]
TABLE = "\n".join(["sentence1,sentence2,score,label,extra,vote", *PAIRED])
SET = "stimuli.sets.own"
PROBE, MEASUREMENT, VIEW = "stimuli.probes.p", "stimuli.measurements.m", "stimuli.views.v"
MEASURE = "def f(states, k=1):\n    return k * states[:, 0, 0]\n\ng = f\n"
THREE = 'documents = "documents.csv"\nqueries = "queries.csv"\njudgements = "judgements.csv"'
DIALECT = {
    "stimuli.sets.delimiter": add(SET, "delimiter = ','", FRESH),
    "stimuli.sets.quotes": add(SET, "quotes = false", FRESH),
    "stimuli.sets.decimal": add(SET, "decimal = '.'", FRESH),
    "stimuli.sets.sheet": add(SET, "sheet = 'one'", FRESH),
    "stimuli.sets.case": add(SET, "case = 'keep'", FRESH),
    "stimuli.sets.missing": add(SET, "missing = []", FRESH),
}
BEIR = {
    "beir/corpus.jsonl": '{"_id": "1", "text": "one"}\n{"_id": "2", "text": "other"}',
    "beir/queries.jsonl": '{"_id": "1", "text": "which"}',
    "beir/qrels/test.tsv": "query-id\tcorpus-id\tscore\n1\t2\t1",
    "beir/qrels/dev.tsv": "query-id\tcorpus-id\tscore\n1\t2\t1",
}

EXAMPLES = {
    "templates": Example(
        TEMPLATES,
        {},
        [],
        {
            "analysis.outliers.factor": add(
                "analysis", "outliers = { factor = 2, parts = [] }", FRESH
            ),
            "analysis.outliers.parts": add(
                "analysis", "outliers = { factor = 9, parts = ['eucl'] }", FRESH
            ),
            "analysis.min_points": add("analysis", "min_points = 3", FRESH),
            "stimuli.templates": ("there are", "there were", STALE),
            "stimuli.values": ("50, 100]", "50, 101]", STALE),
            "stimuli.keep": add("stimuli", "keep = 'within-value'", STALE),
            "analysis.covariates": add("analysis", "covariates.x = [1, 2, 3, 4, 5, 6, 7]", FRESH),
        },
        ["there are {N}", "50 and 100"],
    ),
    "pairs": Example(
        PAIRS.replace("must_hold = true", "").replace("slices", "precisions = ['int8']\nslices"),
        {"pairs.csv": TABLE, "bare.csv": "a,b,1", "other.csv": TABLE.replace("first", "1st")},
        [("pairs.csv", "first 3", "first three"), ("pairs.csv", "second 3,3", "second 3,4")],
        {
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
                'pairs.csv"',
                'bare.csv"\nheader = false',
                STALE,
            ),
            **DIALECT,
            "stimuli.layers": add("stimuli", "layers = [1]", STALE),
            "stimuli.precisions": ("['int8']", "['binary']", STALE),
            "stimuli.int8": add("stimuli", "int8 = 'buckets'", STALE),
            "stimuli.sets.segment": add(SET, "segment = 'vote'", FRESH),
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
    "texts": Example(
        f"""{TEXTS}
[{MEASUREMENT}]
function = "measure.py:f"
set = "own"

[stimuli.sets.second]
file = "other.csv"
header = true
""",
        {
            "rows.csv": ROWS,
            "other.csv": ROWS.replace("the", "any"),
            "bare.csv": "a,1,2\nb,3,4",
            "measure.py": MEASURE,
        },
        [
            ("rows.csv", "of 3,", "of three,"),
            ("rows.csv", "g01,1", "g01,0"),
            ("measure.py", "k=1", "k=2"),
        ],
        {
            **DIALECT,
            "stimuli.layers": add("stimuli", "layers = [1, 2]", STALE),
            "stimuli.site": add("stimuli", "site = 'mlp'", STALE),
            "stimuli.experiments": add(
                "stimuli", "experiments.e = { method = 'score', file = 'rows.csv' }", STALE
            ),
            "stimuli.bos": add("stimuli", "bos = false", STALE),
            "stimuli.chat": add("stimuli", "chat = ['a']", STALE),
            "stimuli.chat_options": add("stimuli", "chat_options.is_brief = true", STALE),
            "stimuli.sets.file": ('"rows.csv"', '"other.csv"', STALE),
            "stimuli.sets.header": (
                'other.csv"\nheader = true',
                'bare.csv"\nheader = false',
                STALE,
            ),
            "stimuli.sets.text": add(SET, "text = 'other'", STALE),
            "stimuli.sets.target": add(SET, "target = 'word'", STALE),
            "stimuli.sets.span": add(SET, "span = ['start', 'end']", STALE),
            "stimuli.sets.group": ('group = "group"', "group = 'word'", STALE),
            "stimuli.sets.vectors": ("vectors = [-1]", "vectors = 'all'", STALE),
            "stimuli.sets.dimension": add(SET, "dimension = true", STALE),
            "stimuli.probes.set": ('set = "own"\nlabel', "set = 'second'\nlabel", STALE),
            "stimuli.probes.label": ('label = "label"', "label = 'size'", STALE),
            "stimuli.probes.classes": add(PROBE, "classes = true", STALE),
            "stimuli.probes.same_groups": add(PROBE, "same_groups = true", STALE),
            "stimuli.probes.same_words": add(PROBE, "same_words = true", STALE),
            "stimuli.probes.method": add(PROBE, "method = 'logistic'", STALE),
            "stimuli.probes.split": add(PROBE, "split = 'label'", STALE),
            "stimuli.sets.spill": add(SET, "spill = true", STALE),
            "stimuli.sets.every_token": ("header = true", "every_token = true", STALE),
            "stimuli.probes.penalty": ("penalty = 10", "", STALE),
            "stimuli.probes.folds": add(PROBE, "folds = 'fold'", STALE),
            "stimuli.probes.permutations": ("= 19", "= 0", STALE),
            "stimuli.probes.control": add(PROBE, "control = 'word'", STALE),
            "stimuli.probes.transfer": add(PROBE, "transfer = ['second']", STALE),
            "stimuli.measurements.function": ("py:f", "py:g", STALE),
            "stimuli.measurements.set": (':f"\nset = "own"', ':f"\nset = "second"', STALE),
            "stimuli.measurements.settings": add(MEASUREMENT, "settings.k = 2", STALE),
            "stimuli.measurements.files": add(MEASUREMENT, "files = ['other.csv']", STALE),
            "stimuli.measurements.models": add(MEASUREMENT, "models = ['b']", STALE),
        },
        ["the 40 rows of rows.csv", "19 shuffles", "measure.py:f"],
    ),
    "retrieval": Example(
        f"""{RETRIEVAL}
[{VIEW}]

[stimuli.sets.beir]
folder = "beir"

[stimuli.sets.table]
file = "table.csv"
header = true
""".replace('must_hold = true\nparts = "sets"\n', "").replace(
            "widths", "precisions = ['int8']\nwidths"
        ),
        {
            **SEARCH,
            **BEIR,
            **{
                f"other-{name}": text.replace("t1", "t9").replace(",2,", ",3,")
                for name, text in SEARCH.items()
            },
            **{
                name.replace("beir", "other"): text.replace("one", "two")
                for name, text in BEIR.items()
            },
            "table.csv": "query,document,grade,x,y\nq,d,1,2,3\nq,f,0,2,4",
            "other.csv": "query,document,grade\nq,e,1\nq,f,0",
            "bare.csv": "q,e,1\nq,f,0",
        },
        [("documents.csv", "doc 3 ", "doc three "), ("judgements.csv", "q03,003,2", "q03,003,1")],
        {
            **DIALECT,
            "analysis.min_queries": ("min_queries = 5", "min_queries = 7", FRESH),
            "stimuli.layers": add("stimuli", "layers = 'all'", STALE),
            "stimuli.widths": ("[4]", "[3]", STALE),
            "stimuli.precisions": ("['int8']", "['binary']", STALE),
            "stimuli.int8": add("stimuli", "int8 = 'buckets'", STALE),
            "stimuli.rescore": add("stimuli", "rescore = 2", STALE),
            "stimuli.depth": add("stimuli", "depth = 10", STALE),
            "stimuli.sets.corpus": (THREE, "corpus = 'scifact'", STALE),
            "stimuli.sets.folder": ('folder = "beir"', "folder = 'other'", STALE),
            "stimuli.sets.split": add("stimuli.sets.beir", "split = 'dev'", FRESH),
            "stimuli.sets.documents": ('"documents.csv', '"other-documents.csv', STALE),
            "stimuli.sets.queries": ('"queries.csv', '"other-queries.csv', STALE),
            "stimuli.sets.judgements": ('"judgements.csv', '"other-judgements.csv', STALE),
            "stimuli.sets.file": ("table.csv", "other.csv", STALE),
            "stimuli.sets.header": (
                'table.csv"\nheader = true',
                'bare.csv"\nheader = false',
                STALE,
            ),
            "stimuli.sets.columns.query_id": add(
                "stimuli.sets.table", "columns.query_id = 'x'", STALE
            ),
            "stimuli.sets.columns.document_id": add(
                "stimuli.sets.table", "columns.document_id = 5", STALE
            ),
            "stimuli.sets.columns.query": add(SET, "columns.query = 'extra'", STALE),
            "stimuli.sets.columns.title": add(SET, "columns.title = 'extra'", STALE),
            "stimuli.sets.columns.document": add(SET, "columns.document = 'extra'", STALE),
            "stimuli.sets.columns.relevance": add(
                "stimuli.sets.table", "columns.relevance = 'y'", STALE
            ),
            "stimuli.sets.skip_empty": add(SET, "skip_empty = true", FRESH),
            "stimuli.sets.skip_unjudged": add("stimuli.sets.beir", "skip_unjudged = false", FRESH),
            "stimuli.sets.absent_documents": add(SET, "absent_documents = true", FRESH),
            "stimuli.sets.ignore_identical_ids": add(
                "stimuli.sets.beir", "ignore_identical_ids = false", STALE
            ),
            "stimuli.sets.group": add(SET, "group = 'topic'", FRESH),
            "stimuli.sets.segment": add(SET, "segment = 'topic'", FRESH),
            "stimuli.sets.sample": add(SET, "sample = 30", STALE),
            "stimuli.sets.hard_negatives": add(SET, "hard_negatives = 2", STALE),
            "stimuli.views.layer": add(VIEW, "layer = 1", STALE),
            "stimuli.views.centred": add(VIEW, "centred = true", STALE),
            "stimuli.views.dimensions": add(VIEW, "dimensions = [2, 4]", STALE),
            "stimuli.views.random": add(VIEW, "random = 2", STALE),
            "stimuli.views.equalised": add(VIEW, "equalised = 2", STALE),
        },
        ["each query of beir", "its own documents"],
    ),
}
