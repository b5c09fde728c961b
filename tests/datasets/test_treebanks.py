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
    rows = read(tmp_path, TREEBANK)
    table = rows.table()
    assert sorted(set(rows.texts)) == ["I  don't know.", "café du 10 000#"]
    assert rows.units.words == ["I", "do", "n't", "know", ".", "café", "du", "du", "10 000", "#"]
    assert list(table.upos[:3]) == ["PRON", "AUX", "PART"]
    assert list(table.Number[4:7]) == ["_", "Sing", "_"]
    assert set(table.doc_id) == {"d1"}
    assert len(set(rows.units.numbers)) == 2  # one unit for each sentence
    assert rows.defect() is None


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("\ufeff" + TREEBANK.replace("\n", "\r\n"), "bank.conllu"),
        (TREEBANK.replace("\n\n", "\n \n\n").rstrip().replace("é", "e\u0301"), "BANK.CONLLU"),
        (TREEBANK, "bank.conllu.gz"),
    ],
)
def test_line_ends_unicode_form_and_compression_do_not_change_the_digest(tmp_path, text, name):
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
    tagged_words = []
    for file_line in path.read_text("utf-8").split("\n"):
        fields = file_line.split("\t")  # id, form, lemma, part of speech, and six more
        if fields[0].isdecimal():
            tagged_words.append((fields[1], fields[3]))
    rows = TextRows.read(path, TextLayout())
    table = rows.table()
    assert list(zip(rows.units.words, table.upos, strict=True)) == tagged_words
    assert table.sent_id.nunique() == 2077
