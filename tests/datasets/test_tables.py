"""Users' tables: read as they are written, or refused with a remedy that works."""

import gzip
import json
import re

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet
from support import PAIRS, RETRIEVAL, ROWS, SEARCH, TEXTS, csv_of, start

from layerclaims import LayerclaimsError, texts
from layerclaims.datasets.columns import Column
from layerclaims.datasets.table_files import read_table
from layerclaims.datasets.tables import Dialect, SizeLimit

THREE_FILES = 'documents = "documents.csv"\nqueries = "queries.csv"\njudgements = "judgements.csv"'
SET_HEADING = "[stimuli.sets.own]"
# Registrations, each a variation on one in `support`.
LABELLED = TEXTS.replace('group = "group"\n', "")
UNLABELLED = re.sub(r"(?s)\[stimuli.probes.p\].*?\n\n", "", LABELLED)
UNBINNED = re.sub(r"(?m)^(bins|score_range) = .*\n", "", PAIRS)
SEGMENTED = RETRIEVAL.replace(SET_HEADING, f'{SET_HEADING}\nsegment = "topic"')
IN_FOLDER = RETRIEVAL.replace(THREE_FILES, 'folder = "beir"')
# A setting that an error suggests, such as `quotes = false`, unless it is inside an inline table.
SETTING = re.compile(r'(?<![\w.])([a-z][\w.]* = (?:"[^"…]{1,6}"|true|false|\[\]|\d+))(?!.*\})')


def labelled(*last_labels, usual=("cat", "dog")):
    """Write a CSV of 20 rows with the usual labels, and then from row 22 on, the last labels."""
    labels = [*np.resize(usual, 20), *last_labels]
    return csv_of("text,label", [(f"text {i}", label) for i, label in enumerate(labels)])


def json_lines(*rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def texts_in(content, name="rows.csv", registration=LABELLED, **settings):
    """Return the registration and the files of a study of one file. `settings` are TOML values."""
    lines = [f"{key} = {value}" for key, value in settings.items()]
    registration = registration.replace("rows.csv", name)
    registration = registration.replace(SET_HEADING, "\n".join([SET_HEADING, *lines]))
    return registration, {name: content}


def pairs_in(content, name="pairs.csv", **settings):
    """Return the registration and the files of a study of one file of pairs."""
    return texts_in(content, name, UNBINNED.replace("pairs.csv", name), **settings)


def search_with(file, old, new, registration=RETRIEVAL):
    """Return the registration and the files of a study of retrieval, with one edit to a file."""
    return registration, SEARCH | {file: SEARCH[file].replace(old, new, 1)}


def beir(qrels_header="query-id\tcorpus-id\tscore\n", *more_queries):
    """Return the files of a BEIR folder with one document, which answers one query."""
    return {
        "beir/corpus.jsonl": json_lines({"_id": "d", "title": "A", "text": "cat"}),
        "beir/queries.jsonl": json_lines({"_id": "q", "text": "which"}, *more_queries),
        "beir/qrels/test.tsv": f"{qrels_header}q\td\t1\n",
    }


SMALL = [{"text": f"text {i}", "label": i % 2} for i in range(20)]
REFUSED = {
    "a class in another case": (texts_in(labelled("Cat")), "row 22 .*only in case"),
    "R's NA": (texts_in(labelled("NA")), "row 22 .*marks a missing"),
    "a spreadsheet's error": (texts_in(labelled("#REF!")), "row 22 .*spreadsheet error"),
    "a list written out": (texts_in(labelled("['cat']")), "row 22 .*is a list"),
    "a JSON list": (
        texts_in(json_lines(*SMALL, {"text": "x", "label": [0, 1]}), "rows.jsonl"),
        "row 21 has a list",
    ),
    "half an emoji": (
        texts_in(json_lines(*SMALL, {"text": "hi \ud83d", "label": 0}), "rows.jsonl"),
        "row 21 has half of a character",
    ),
    "two files joined": (
        texts_in(labelled() + "text,label\nlast,cat\n"),
        "row 22 repeats the header",
    ),
    "two decimal marks": (
        texts_in(labelled('"0,5"', usual=("0.125", "0.250", "1.500"))),
        "row 22 .*another decimal mark",
    ),
    "a doubtful comma": (texts_in(labelled('"1,250"', usual=(1, 2, 3))), "row 22 .*may mark"),
    "a doubtful point": (texts_in(labelled("1.200", usual=(850, 950))), "row 22 .*may mark"),
    "Google's error": (texts_in(labelled("#ERROR!")), "row 22 .*spreadsheet error"),
    "an invisible slip": (texts_in(labelled("cat\u200b")), "row 22 .*invisibly"),
    "queries with a third column": (
        (
            RETRIEVAL.replace('"queries.csv"', '{ file = "queries.csv", header = false }'),
            SEARCH | {"queries.csv": "".join(f"q{i:02},en,ask {i}\n" for i in range(20))},
        ),
        "has no header, and its rows have 3 fields",
    ),
    "a short first line of qrels": (
        (RETRIEVAL, SEARCH | {"judgements.csv": "q00 0 000\nq01 0 001 1\n"}),
        "row 1 has 3 fields",
    ),
    "a word among numbers": (texts_in(labelled("many", usual=(1, 2))), "row 22 .*among numbers"),
    "no label": (texts_in(labelled("")), "row 22 has no label"),
    "a field too many": (texts_in(labelled("cat,x")), "row 22 has 3 fields"),
    "too long a text": (texts_in(f"{labelled()}{'x' * 150_000},cat"), "row 22 .*over 10,000"),
    "a first row that opens a quotation": (
        pairs_in('"a\tb\t1\nc\td\t2\ne"\tf\t3\ng\th\t4\n', "pairs.tsv", header="false"),
        "row 1 may belong to the sentence",
    ),
    "short first rows": (
        pairs_in("a\nb\nc,d,1\ne,f,2\ng,h,3\n", header="false"),
        "row 1 has no second sentence",
    ),
    "no header": (pairs_in("a,b,1\nc,d,2\n"), "no header names"),
    "no score": (pairs_in("s1,s2,score\na,b,1\nc,d,NA\n"), "row 3 has no score"),
    "a segment in another case": (
        search_with("queries.csv", "t3,b", "t3,B", SEGMENTED),
        "row 5 has the segment 'B'",
    ),
    "an empty document": (search_with("documents.csv", "doc 7 t0", " "), "row 9 has no text"),
    "a judgement of no document": (
        search_with("judgements.csv", "q07,027", "q07,999"),
        "row 17 judges the document '999'",
    ),
    "a grade in words": (
        search_with("judgements.csv", "007,2", "007,high"),
        "row 16 has the relevance 'high'",
    ),
}


def refusal(project):
    """Return the error that reading the study's data gives, or None."""
    try:
        project.study.kind.stimuli()
        project.study.meaning()
    except LayerclaimsError as error:
        return str(error)
    return None


def remedies(message):
    """List what an error tells the user to do: each setting, and perhaps to delete the row."""
    return [*SETTING.findall(message), *re.findall("delete the row", message)]


def follow(project, message, remedy):
    """Add the setting to the registration, or delete the row that the message names."""
    if remedy != "delete the row":
        table = "[stimuli.probes.p]" if remedy.startswith("classes") else SET_HEADING
        project.edit(table, f"{table}\n{remedy}")
        return
    file, row = re.match(r"(.*?): row (\d+)", message).groups()
    lines = (project.root / file).read_text("utf-8").split("\n")
    del lines[int(row) - 1]
    (project.root / file).write_text("\n".join(lines), "utf-8")


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_its_file_row_and_cause_and_each_remedy_works(tmp_path, case):
    (registration, files), cause = REFUSED[case]
    message = refusal(start(tmp_path / "first", registration, files))
    assert re.search(f"({'|'.join(files)}): .*{cause}", message), message
    assert remedies(message), message
    for attempt, remedy in enumerate(remedies(message)):
        project = start(tmp_path / str(attempt), registration, files)
        follow(project, refusal(project), remedy)
        next_message = refusal(project)
        if next_message and remedy == "delete the row":  # A second row has the same fault.
            follow(project, next_message, remedy)
        assert refusal(project) is None, remedy


def texts_of(tmp_path, study):
    """List the texts that a model would read, given a registration and its files."""
    return [stimulus.text for stimulus in start(tmp_path, *study).study.kind.stimuli()]


def test_a_text_keeps_its_spaces_and_line_breaks(tmp_path):
    written = ["Assistant:\n", "a fine film . ", " indented"]
    rows = json_lines(*({"text": text} for text in written))
    assert texts_of(tmp_path, texts_in(rows, "rows.jsonl", UNLABELLED)) == written
    assert set(texts_of(tmp_path, pairs_in('s1,s2\n"a\n",b \n'))) == {"a\n", "b "}
    assert "doc 7 t0 " in texts_of(tmp_path, search_with("documents.csv", "7 t0", "7 t0 "))


def test_a_space_after_a_text_reaches_the_lock(tmp_path):
    project = start(tmp_path, TEXTS, {"rows.csv": ROWS})
    before = project.study.meaning().digest
    project.edit("the w3 of 3,", "the w3 of 3 ,", tmp_path / "rows.csv")
    assert project.study.meaning().digest != before


@pytest.mark.parametrize(("case", "classes"), [("keep", 3), ("ignore", 2)])
def test_word_shapes_are_as_many_classes_as_the_user_says(tmp_path, case, classes):
    study = texts_in(labelled(usual=("xxxx", "Xxxx", "dddd")), case=f'"{case}"')
    prober = start(tmp_path, *study).study.kind.probers()["p"]
    assert len(prober.design.labels.classes) == classes


def test_many_numbered_classes_are_classes_once_the_user_says_so(tmp_path):
    labels = np.arange(300) % 30
    project = start(tmp_path, *texts_in(csv_of("text,label", enumerate(labels))))
    project.edit("penalty", 'folds = "fold"\npenalty')
    rows = [(f"text {i}", label, i // 30 % 5) for i, label in enumerate(labels)]
    (tmp_path / "rows.csv").write_text(csv_of("text,label,fold", rows))
    states = np.eye(30)[labels][:, None] * np.ones((2, 1))
    with pytest.raises(LayerclaimsError, match="set `classes` to true"):
        texts.probe(project.add("a", states), "p", "accuracy")
    project.edit("penalty", "classes = true\npenalty")
    assert texts.probe(project.add("a", states), "p", "accuracy").value[1] == 1


def test_numbered_classes_are_as_they_are_written_and_may_have_a_mark_for_missing(tmp_path):
    project = start(tmp_path, *texts_in(labelled("3.10", "-99", usual=("3.1", "3.2"))))
    project.edit("penalty", "classes = true\npenalty")
    assert project.study.kind.probers()["p"].design.labels.classes == ("-99", "3.1", "3.10", "3.2")
    project.edit("classes = true\n", "")
    project.edit(SET_HEADING, f'{SET_HEADING}\nmissing = ["-99"]')
    assert "row 23 has the label '-99', which marks a missing" in refusal(project)


def test_a_headerless_txt_of_120_000_rows_is_split_at_its_tabs(tmp_path):
    rows = "".join(f'tr\tPAST\tHe said , " no , {i} .\n' for i in range(120_000))
    sentences = texts_of(tmp_path, texts_in(rows, "rows.txt", UNLABELLED, header="false", text=3))
    assert len(sentences) == 120_000
    assert sentences[7] == 'He said , " no , 7 .'


def test_a_long_cell_in_an_unused_column_is_read(tmp_path):
    rows = f'text,notes\na,"{"x" * 150_000}"\nb,\n'
    assert texts_of(tmp_path, texts_in(rows, registration=UNLABELLED)) == ["a", "b"]


def test_an_unambiguous_thousands_separator_is_read(tmp_path):
    project = start(tmp_path, *texts_in(labelled('"1,200.5"', usual=(3, 4.5))))
    assert texts.table(project.study).label.iloc[-1] == 1200.5


def test_a_json_array_is_read_as_rows(tmp_path):
    assert texts_of(tmp_path, texts_in(json.dumps(SMALL), "rows.json"))[:2] == ["text 0", "text 1"]


def test_a_workbooks_escaped_line_break_is_decoded_and_its_error_cell_is_refused(tmp_path):
    project = start(tmp_path, UNLABELLED.replace(".csv", ".xlsx"), {})
    book = openpyxl.Workbook()
    for text in ("text", "one_x000D_\ntwo", "three"):
        book.active.append([text])
    book.save(tmp_path / "rows.xlsx")
    assert project.study.kind.stimuli()[0].text == "one\ntwo"
    book.active.append(["#NAME?"])
    book.save(tmp_path / "rows.xlsx")
    assert "row 4 has the spreadsheet error #NAME?" in refusal(project)


def test_parquet_is_refused_with_a_repeated_name_or_a_damaged_page_and_is_read_in_parts(tmp_path):
    project = start(tmp_path, UNLABELLED.replace(".csv", ".parquet"), {})
    path = tmp_path / "rows.parquet"
    parquet.write_table(pyarrow.table([["a", "b"], ["c", "d"]], ["text", "text"]), path)
    assert "which of 'text' (1), 'text' (2)" in refusal(project)

    parquet.write_table(pyarrow.table({"text": [f"text {i}" for i in range(500)]}), path)
    content = path.read_bytes()
    path.write_bytes(content[:20] + bytes(200) + content[220:])
    assert "rows.parquet: is damaged, or is not a Parquet file" in refusal(project)

    path.unlink()
    path.mkdir()
    for text in "ab":
        when = pyarrow.array([2**60], pyarrow.timestamp("us"))  # too late for Python's datetime
        parquet.write_table(pyarrow.table({"text": [text], "when": when}), path / f"{text}.parquet")
    assert [stimulus.text for stimulus in project.study.kind.stimuli()] == ["a", "b"]


def digests(tmp_path, registration=RETRIEVAL, **files):
    """Return the data digests of the study of retrieval, with some of its files replaced."""
    return start(tmp_path, registration, SEARCH | files).study.kind.data_digests()


def test_each_file_of_a_collection_has_its_own_settings(tmp_path):
    expected = digests(tmp_path)
    documents = pd.read_csv(tmp_path / "documents.csv", dtype=str)
    documents = documents.assign(title="doc", text=documents.text.str[4:])[["id", "title", "text"]]
    documents.to_json(tmp_path / "d.jsonl", orient="records", lines=True)
    queries = pd.read_csv(tmp_path / "queries.csv")[["id", "text"]]
    queries.to_csv(tmp_path / "q.tsv", sep="\t", header=False, index=False)
    study = RETRIEVAL.replace("documents.csv", "d.jsonl")
    headerless_queries = study.replace('"queries.csv"', '{ file = "q.tsv", header = false }')
    assert digests(tmp_path, headerless_queries) == expected
    all_headerless = study.replace('"queries.csv"', '"q.tsv"\nheader = false')
    assert "judgements.csv: row 1 is a header" in refusal(start(tmp_path, all_headerless, {}))


def test_gzipped_qrels_with_rounds_and_a_comment_give_the_same_data_as_the_csv(tmp_path):
    expected = digests(tmp_path)
    judgements = pd.read_csv(tmp_path / "judgements.csv", dtype=str)
    qrels = "# 1 2 3\n"
    for query, document, grade, _ in judgements.to_numpy():
        qrels += f"{query} 0.5 {document} {grade}\n"  # The second field is the round of judging.
    (tmp_path / "qrels.gz").write_bytes(gzip.compress(qrels.encode()))
    assert digests(tmp_path, RETRIEVAL.replace("judgements.csv", "qrels.gz")) == expected


@pytest.mark.parametrize(
    "files",
    [beir("qid\tcid\tscore\n"), beir("a\tb\tc\n"), beir(""), beir("", {"_id": "r", "text": ""})],
)
def test_a_beir_folder_is_read_as_its_loader_would(tmp_path, files):
    assert texts_of(tmp_path, (IN_FOLDER, files)) == ["A cat", "which"]


def test_a_spreadsheets_101_point_0_is_the_id_101(tmp_path):
    files = {name: text.replace("007,", "101,") for name, text in SEARCH.items()}
    spoiled = files["judgements.csv"].replace(",101,", ",101.0,")
    assert digests(tmp_path, **files | {"judgements.csv": spoiled}) == digests(tmp_path, **files)


@pytest.mark.parametrize(
    ("study", "cause"),
    [
        (pairs_in("7,a,3,b\n8,c,4,d\n", header="false"), "4 fields. Set columns.first"),
        (
            search_with("judgements.csv", "relevance", "verdict"),
            "no header names 'relevance'. Set columns.relevance to the names that it has.$",
        ),
    ],
)
def test_no_column_is_guessed(tmp_path, study, cause):
    assert re.search(cause, refusal(start(tmp_path, *study)))


def test_a_row_of_formulas_that_were_never_calculated_is_not_passed_over(tmp_path):
    project = start(tmp_path, UNLABELLED.replace(".csv", ".xlsx"), {})
    book = openpyxl.Workbook()
    for text in ("text", "one", "two", '=A2&"!"'):
        book.active.append([text])
    book.save(tmp_path / "rows.xlsx")
    assert "row 4 has a formula with no saved value" in refusal(project)


def test_the_parts_of_a_parquet_folder_count_towards_the_limit_on_bytes(tmp_path):
    parts = [tmp_path / "a.parquet", tmp_path / "more" / "b.parquet"]
    (tmp_path / "more").mkdir()
    for part in parts:
        parquet.write_table(pyarrow.table({"text": [f"text {i}" for i in range(1000)]}), part)
    (tmp_path / "_log").write_text("This is not a part.")
    size = sum(len(part.read_bytes()) for part in parts)
    columns = [Column("text", "text")]
    assert len(read_table(tmp_path, columns, Dialect(), SizeLimit(bytes=size))) == 2000
    with pytest.raises(LayerclaimsError, match="larger than"):
        read_table(tmp_path, columns, Dialect(), SizeLimit(bytes=size - 1))


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_the_delimiter_of_a_file_with_no_header_is_found_with_any_line_end(tmp_path, line_end):
    rows = [["well, yes", "1"], ["no", "0"], ["maybe", "1"]]
    path = tmp_path / "rows.csv"
    path.write_bytes(line_end.join(";".join(row) for row in rows).encode())
    table = read_table(path, [Column("text", 1), Column("label", 2)], Dialect(header=False))
    assert table.frame.to_numpy().tolist() == rows
