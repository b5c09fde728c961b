"""CoNLL-U files as tables of words."""

import gzip
import os
from pathlib import Path

import pytest
from support import needs_mirror

from layerclaims import LayerclaimsError
from layerclaims.datasets.texts import TextLayout, TextRows


def line(word_id, form, upos="X", feats="_", misc="_"):
    return f"{word_id}\t{form}\t_\t{upos}\t_\t{feats}\t_\t_\t_\t{misc}\n"


TREEBANK = "".join(
    [
        "# newdoc id = d1\n# sent_id = a\n# text = I  don't know.\n",
        line(1, "I", "PRON", "Number=Sing|Person=1"),
        line("2-3", "don't"),
        line(2, "do", "AUX"),
        line(3, "n't", "PART"),
        line("3.1", "elided"),
        line(4, "know", "VERB", misc="SpaceAfter=No"),
        line(5, ".", "PUNCT"),
        "\n# sent_id = b\n",
        line(1, "café", "NOUN", "Number=Sing"),
        line("2-3", "du"),
        line(2, "de", "ADP"),
        line(3, "le", "DET"),
        line(4, "10 000", "NUM", misc="SpaceAfter=No"),
        line(5, "#", "SYM"),
        "\n",
    ]
)


def read(folder, text, name="bank.conllu"):
    content = text.encode()
    (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return TextRows.read(folder / name, TextLayout())


def test_each_word_keeps_its_place_in_the_real_text(tmp_path):
    table = (rows := read(tmp_path, TREEBANK)).table()
    assert sorted(set(rows.texts)) == ["I  don't know.", "café du 10 000#"]
    assert rows.units.words == ["I", "do", "n't", "know", ".", "café", "du", "du", "10 000", "#"]
    assert list(table.upos[:3]) == ["PRON", "AUX", "PART"]
    assert list(table.Number[4:7]) == ["_", "Sing", "_"]
    assert (set(table.doc_id), len(set(rows.units.numbers)), rows.defect()) == ({"d1"}, 2, None)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("\ufeff" + TREEBANK.replace("\n", "\r\n"), "bank.conllu"),
        (TREEBANK.replace("\n\n", "\n \n\n").rstrip().replace("é", "e\u0301"), "BANK.CONLLU"),
        (TREEBANK, "bank.conllu.gz"),
    ],
)
def test_however_it_is_saved_it_is_the_same(tmp_path, text, name):
    assert read(tmp_path, text, name).digest == read(tmp_path, TREEBANK).digest


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("I\t_\tPRON", "I _ PRON", "line 4 is not an id and nine more fields"),
        (line(2, "do", "AUX"), "", "line 5 .* word 2"),
        ("\n\n# sent_id = b", "", "line 11 .* word 6"),
        ("know.", "knew.", "line 9 has 'know', where .* 'knew.'"),
        (line(5, ".", "PUNCT"), "", r"line 4 has no words for '\.'"),
        (TREEBANK, "# only a comment", "has no words"),
    ],
)
def test_a_bad_line_is_named(tmp_path, old, new, message):
    with pytest.raises(LayerclaimsError, match=f"bank.conllu: .*{message}"):
        read(tmp_path, TREEBANK.replace(old, new))


@needs_mirror
def test_the_english_web_treebank_against_a_plain_reading_of_its_lines():
    path = Path(os.environ["LAYERCLAIMS_DATA"], "ewt/en_ewt-ud-test.conllu")
    fields = (each.split("\t") for each in path.read_text("utf-8").split("\n"))
    words = [(each[1], each[3]) for each in fields if each[0].isdecimal()]
    table = (rows := TextRows.read(path, TextLayout())).table()
    assert list(zip(rows.units.words, table.upos, strict=True)) == words
    assert table.sent_id.nunique() == 2077
