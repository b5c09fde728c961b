"""Read a CoNLL-U treebank as a table with a row for each word.

CoNLL-U tells tokens from words. A token is a piece of the sentence's text, and is usually one word.
A multiword token such as "don't" has a line of its own, with a range as its id, followed by a line
for each of its words. `conllu` parses the lines, and this module finds each word in the text.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from layerclaims._files import read_text
from layerclaims.datasets import tables
from layerclaims.datasets.cells import cell_text
from layerclaims.datasets.spans import Span
from layerclaims.datasets.tables import DataTable, Dialect
from layerclaims.errors import LayerclaimsError

SUFFIX = ".conllu"
SPAN_COLUMNS = ("start", "end")  # These give each word's characters in its sentence.
_KEPT_FIELDS = ("id", "form", "lemma", "upos", "xpos", "head", "deprel")
_ID_AND_NINE_FIELDS = re.compile(r"\d+([-.]\d+)?(\t[^\t]+){9}\s*")
_NEW_DOCUMENT = re.compile(r"\s*#\s*newdoc(?:\b|_id)")
# A document that the file does not name gets this id, followed by the number of its first sentence.
_UNNAMED_DOCUMENT = "document at sentence "


class _TextLine(NamedTuple):
    number: int
    text: str


class _ParsedLine(NamedTuple):
    """The fields of a word or of a multiword token, with the number of its line."""

    number: int
    fields: dict[str, Any]


class _SurfaceToken(NamedTuple):
    """A token as the text spells it, with the one or more words that it stands for."""

    line: _ParsedLine
    words: list[_ParsedLine]


def _sentence_blocks(text: str) -> Iterator[list[_TextLine]]:
    """Split a file at its blank lines. A lone CR ends a line only in a file with no LF."""
    line_end = "\n" if "\n" in text else "\r"
    lines = itertools.starmap(_TextLine, enumerate(text.split(line_end), start=1))
    for is_filled, block in itertools.groupby(lines, key=lambda line: bool(line.text.strip())):
        if is_filled:
            yield list(block)


def _parse_sentence(path: Path, block: list[_TextLine]) -> tuple[dict[str, str], list[_ParsedLine]]:
    """Return a sentence's comments by their keys, and its words and multiword tokens.

    Empty nodes, whose ids are like 3.1, stand for no text and are left out.
    """
    import conllu

    token_lines = [line for line in block if not line.text.lstrip().startswith("#")]
    for line in token_lines:
        if not _ID_AND_NINE_FIELDS.fullmatch(line.text):
            raise LayerclaimsError(
                f"{path}: line {line.number} is not an id and nine more fields, separated by tabs. "
                "Correct it, or get the file again."
            )
    try:
        sentence = conllu.parse_token_and_metadata("\n".join(line.text for line in block))
    except conllu.exceptions.ParseException as error:
        raise LayerclaimsError(
            f"{path}: the sentence at line {block[0].number} is not CoNLL-U ({error}). Correct it."
        ) from error
    parsed_lines = []
    for line, fields in zip(token_lines, sentence, strict=True):
        if "." not in str(fields["id"]):
            parsed_lines.append(_ParsedLine(line.number, fields))
    return dict(sentence.metadata), parsed_lines


def _surface_tokens(path: Path, lines: list[_ParsedLine]) -> list[_SurfaceToken]:
    """Gather a sentence's words under their tokens, and check that no word is missing."""
    tokens = []
    previous_id = 0
    remaining_lines = iter(lines)
    for line in remaining_lines:
        if isinstance(line.fields["id"], tuple):
            first_id, _, last_id = line.fields["id"]  # The id 2-3 is parsed as (2, "-", 3).
            words = list(itertools.islice(remaining_lines, last_id - first_id + 1))
        else:
            last_id = line.fields["id"]
            words = [line]
        word_ids = [word.fields["id"] for word in words]
        if not words or word_ids != list(range(previous_id + 1, last_id + 1)):
            raise LayerclaimsError(
                f"{path}: line {line.number} should begin word {previous_id + 1} of its sentence, "
                "but the ids are out of sequence. Restore the missing line, or the blank line "
                "between two sentences."
            )
        previous_id = last_id
        tokens.append(_SurfaceToken(line, words))
    return tokens


def _text_from_tokens(tokens: list[_SurfaceToken]) -> str:
    """Rebuild the text of a sentence that has no `# text` comment."""
    text = ""
    for token in tokens:
        text += token.line.fields["form"]
        annotations = token.line.fields["misc"] or {}
        if annotations.get("SpaceAfter") != "No":
            text += " "
    return text.rstrip()


def _word_spans(token: _SurfaceToken, start: int) -> list[Span]:
    """Return the characters of each word in a token that begins at `start`.

    The "do" and "n't" of "don't" each get their own characters. The "de" and "le" of "du" cannot be
    told apart in the text, so both get the whole token.
    """
    token_form = token.line.fields["form"]
    word_forms = [word.fields["form"] for word in token.words]
    if "".join(word_forms) != token_form:
        return [(start, start + len(token_form))] * len(word_forms)
    boundaries = itertools.accumulate(map(len, word_forms), initial=start)
    return list(itertools.pairwise(boundaries))


def _word_records(
    path: Path, text: str | None, lines: list[_ParsedLine]
) -> dict[int, dict[str, Any]]:
    """Find a sentence's words in its text, and return their cells by the numbers of their lines."""
    tokens = _surface_tokens(path, lines)
    if text is None:
        text = _text_from_tokens(tokens)

    records = {}
    token_end = 0
    for token in tokens:
        form = token.line.fields["form"]
        token_start = len(text) - len(text[token_end:].lstrip())
        if not text.startswith(form, token_start):
            raise LayerclaimsError(
                f"{path}: line {token.line.number} has {form!r:.60}, where its sentence's text "
                f"goes on with {text[token_start:]!r:.60}. Correct either, or delete that `# text` "
                "line."
            )
        token_end = token_start + len(form)
        for word, (start, end) in zip(token.words, _word_spans(token, token_start), strict=True):
            fields = {name: word.fields[name] for name in _KEPT_FIELDS}
            features = word.fields["feats"] or {}
            records[word.number] = {"text": text, "start": start, "end": end, **fields, **features}
    if tokens and text[token_end:].strip():
        raise LayerclaimsError(
            f"{path}: the sentence at line {lines[0].number} has no words for "
            f"{text[token_end:]!r:.60}. If the file was cut short, get it again."
        )
    return records


def written_document_ids(document_ids: Sequence[str]) -> list[str]:
    """Give each word the last document id that the file spells out, or "_" before the first."""
    written_ids = []
    last_written = "_"
    for document_id in document_ids:
        if not document_id.startswith(_UNNAMED_DOCUMENT):
            last_written = document_id
        written_ids.append(last_written)
    return written_ids


def read(path: Path) -> DataTable:
    """Read a treebank. A row's number is that of its line, and a field that it lacks is "_"."""
    import pandas as pd

    text = cell_text(read_text(path, tables.MAX_BYTES))
    records = {}
    document_id = None
    for sentence_number, block in enumerate(_sentence_blocks(text), start=1):
        comments, lines = _parse_sentence(path, block)
        if any(_NEW_DOCUMENT.match(line.text) for line in block):
            document_id = comments.get("newdoc id") or f"{_UNNAMED_DOCUMENT}{sentence_number}"
        ids = {"sent_id": comments.get("sent_id", sentence_number)}
        if document_id:
            ids["doc_id"] = document_id
        for line_number, record in _word_records(path, comments.get("text"), lines).items():
            records[line_number] = record | ids
        if len(records) > tables.MAX_ROWS:
            raise tables.too_many_rows(path, tables.MAX_ROWS)
    if not records:
        raise LayerclaimsError(f"{path}: has no words. Add some.")
    frame = pd.DataFrame(list(records.values()), index=list(records), dtype=object)
    return DataTable(path, Dialect(), frame.where(frame.notna(), "_"))
