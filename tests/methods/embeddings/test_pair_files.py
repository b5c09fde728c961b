"""Files of pairs as people save them: each gives the same pairs, or an error with its row."""

import csv
import io
import json
import unicodedata

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from layerclaims import LayerclaimsError
from layerclaims.datasets import tables
from layerclaims.methods.embeddings.pairs import reading
from layerclaims.methods.embeddings.pairs.reading import PairLayout

HEADER = ["sentence1", "sentence2", "score"]
ROWS = [
    ["N/A", "None", 0.0],
    ['She said "no", twice.', "Café; naïve", 2.5],
    ['"Stop," he said.', "007", 5.0],
]


def delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)


def read(tmp_path, name, text, **layout):
    """Save a file, and return the two sentences and the score of each pair in it."""
    (tmp_path / name).write_bytes(text.encode())
    return sorted(pair[:3] for pair in reading.read_pairs(tmp_path / name, PairLayout(**layout)))


CLEAN = sorted((a, b, score / 5) for a, b, score in ROWS)
SAVED = {
    "clean.csv": delimited([HEADER, *ROWS]),
    "bom-crlf.CSV": "\ufeff" + delimited([HEADER, *ROWS], lineterminator="\r\n"),
    "decomposed.csv": unicodedata.normalize("NFD", delimited([HEADER, *ROWS])),
    "all-quoted.csv": delimited([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "european.csv": "sep=;\n"
    + delimited([HEADER, *([a, b, str(s).replace(".", ",")] for a, b, s in ROWS)], delimiter=";"),
    "header.csv": delimited([[" Sentence 1 ", "SENTENCE_2", "Score "], *ROWS]),
    "title-gaps.csv": delimited(
        [["Pairs, March"], [], HEADER, ROWS[0], ["", "", ""], [], *ROWS[1:], []]
    ),
    "reordered.csv": delimited([["id", *row[::-1], ""] for row in [HEADER, *ROWS]]),
    "quoted.tsv": delimited([HEADER, *ROWS], delimiter="\t"),
    "unquoted.tsv": "\n".join("\t".join(map(str, row)) for row in [HEADER, *ROWS]),
    "lines.jsonl": "\ufeff"
    + "\r\n\r\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_pairs(tmp_path, name):
    assert read(tmp_path, name, SAVED[name]) == CLEAN


def test_parquet_and_xlsx_give_the_clean_pairs(tmp_path):
    parquet.write_table(
        pyarrow.table(list(map(list, zip(*ROWS, strict=True))), HEADER), tmp_path / "p.parquet"
    )
    workbook(
        tmp_path / "p.xlsx",
        notes=[["Read me"]],
        data=[["A title"], [], HEADER, ROWS[0], [], *ROWS[1:]],
    )
    for name in ("p.parquet", "p.xlsx"):
        assert (
            sorted(pair[:3] for pair in reading.read_pairs(tmp_path / name, PairLayout())) == CLEAN
        )


def test_two_sheets_of_pairs_need_a_setting(tmp_path):
    workbook(tmp_path / "p.xlsx", dev=[HEADER, *ROWS], test=[HEADER, ROWS[0]])
    with pytest.raises(LayerclaimsError, match=r"'dev', 'test'. Set sheet"):
        reading.read_pairs(tmp_path / "p.xlsx", PairLayout())
    assert len(reading.read_pairs(tmp_path / "p.xlsx", PairLayout(sheet="test"))) == 1


@pytest.mark.parametrize(
    ("text", "layout", "expected"),
    [
        (
            "q,a,stars\nx,y,3",
            {"columns": {"first": "Q", "second": "a", "score": "stars"}, "score_range": (1, 5)},
            0.5,
        ),
        ("question1,question2,is_duplicate\nx,y,TRUE", {"score_range": (0, 1)}, 1),
        ("text_a,text_b,label\nx,y,Same", {"labels": {"same": 1, "different": 0}}, 1),
        ("x,y,4", {"header": False}, 0.8),
        ("s1;s2;score\nx;y;1,500", {"decimal": ".", "score_range": (0, 3000)}, 0.5),
        ("s1;s2;score\nx;y;1,500", {"decimal": ",", "score_range": (0, 3000)}, 0.0005),
        (
            "g\t4\tx\ty\textra",
            {"header": False, "delimiter": "\t", "columns": {"first": 3, "second": 4, "score": 2}},
            0.8,
        ),
        ("premise,hypothesis\nx,y", {}, None),
    ],
)
def test_settings(tmp_path, text, layout, expected):
    assert read(tmp_path, "p.csv", text, **layout) == [("x", "y", expected)]


STRAY = 's1\ts2\tscore\n"a\tb\t1\nc"\td\t2\n'


@pytest.mark.parametrize(
    ("text", "layout", "message"),
    [
        ("s1,s2,score\n\na,b,", {}, "row 3 has no score"),
        ("s1,s2,score\na,b", {}, "row 2 has no score"),
        ("s1,s2,score\na,b,-1", {}, "row 2 has the score -1, outside 0 to 5"),
        ("s1,s2,score\na,b,nan", {}, "row 2 has no score"),
        (
            "s1,s2,score\na,b,1_0",
            {"score_range": (0, 10)},
            "row 2 has the score '1_0', which is not a number",
        ),
        ('s1,s2,score\n"a\nb",b,1\n ,b,1', {}, "row 4 has no first sentence"),
        ("s1,s2,score\na,b,2,5", {}, "row 2 has 4 fields, not 3"),
        ("s1,s2,label\na,b,maybe", {"labels": {"yes": 1, "no": 0}}, "row 2 has the label 'maybe'"),
        ("s1;s2;score\na;b;1,500", {"score_range": (0, 3000)}, "row 2 .*Set decimal"),
        (
            "s1,s2,score,similarity\na,b,1,2",
            {},
            "which of 'score' .3., 'similarity' .4. is the column for columns.score",
        ),
        ("left,right,score\na,b,1", {}, "no header names .* Set columns"),
        ("s1,s2,score\n", {}, "has no rows"),
        ("", {}, "no header"),
        (STRAY, {}, "the quotation marks in row 2 .* Set quotes"),
        ('s1\ts2\tscore\n"Stop it."\tb\t1', {}, "the quotation marks in row 2 .* Set quotes"),
        ('s1,s2,score\n"a, b,c,1\nd,e,2', {}, "row 2 cannot be split"),
        ("s1,s2,score\n" + "a" * 10_001 + ",b,1", {}, "row 2 has a text of over 10,000"),
        ("s1,s2,score\n" + "a,b,1\n" * (tables.MAX_ROWS + 1), {}, "has more than 200,000 rows"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_bad_file_names_its_row_and_the_remedy(tmp_path, text, layout, message):
    with pytest.raises(LayerclaimsError, match=f"p.csv: {message}"):
        read(tmp_path, "p.csv", text, **layout)


def test_stray_quotes_merge_no_rows_once_the_setting_says_so(tmp_path):
    assert read(tmp_path, "p.tsv", STRAY, quotes=False) == [('"a', "b", 0.2), ('c"', "d", 0.4)]


@pytest.mark.parametrize("name", ["p.xlsx", "p.parquet", "p.jsonl", "p.xls"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name):
    with pytest.raises(LayerclaimsError, match=name):
        read(tmp_path, name, SAVED["clean.csv"])
