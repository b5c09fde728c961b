"""A CoNLL-U treebank as a table with a row for each word."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from layerclaims._files import read_text
from layerclaims.datasets import tables
from layerclaims.datasets.cells import written
from layerclaims.datasets.columns import Sheet
from layerclaims.datasets.spans import Span
from layerclaims.errors import LayerclaimsError

SUFFIX = ".conllu"
_FIELDS = ("id", "form", "lemma", "upos", "xpos", "head", "deprel")
_NEW_DOCUMENT = re.compile(r"\s*#\s*newdoc(?:\b|_id)")
_UNNAMED_DOCUMENT = "document at sentence "
Line = tuple[int, Any]  # its number, and its text or its token


def _blocks(text: str) -> Iterator[list[Line]]:
    """Split a file at its blank lines. A lone CR ends a line only in a file with no LF."""
    lines = enumerate(text.split("\n" if "\n" in text else "\r"), 1)
    runs = itertools.groupby(lines, lambda line: bool(line[1].strip()))
    return (list(own) for is_filled, own in runs if is_filled)


def _parsed(path: Path, block: list[Line]) -> tuple[dict[str, str], list[Line]]:
    """A sentence's comments, and its words and multiword tokens. Empty nodes have no text."""
    import conllu

    lines = [(number, line) for number, line in block if not line.lstrip().startswith("#")]
    for number, line in lines:
        if not re.fullmatch(r"\d+([-.]\d+)?(\t[^\t]+){9}\s*", line):
            raise LayerclaimsError(
                f"{path}: line {number} is not an id and nine more fields, parted by tabs. "
                "Correct it, or get the file again."
            )
    try:
        sentence = conllu.parse_token_and_metadata("\n".join(line for _, line in block))
    except conllu.exceptions.ParseException as error:
        raise LayerclaimsError(
            f"{path}: the sentence at line {block[0][0]} is not CoNLL-U ({error}). Correct it."
        ) from error
    tokens = zip((number for number, _ in lines), sentence, strict=True)
    return dict(sentence.metadata), [(n, t) for n, t in tokens if "." not in str(t["id"])]


def _surface(path: Path, lines: list[Line]) -> Iterator[tuple[Line, list[Line]]]:
    """Each token as the text spells it, with the words that it stands for."""
    rest, count = iter(lines), 0
    for number, token in rest:
        is_several = isinstance(token["id"], tuple)
        first, last = token["id"][::2] if is_several else (token["id"],) * 2
        words = list(itertools.islice(rest, last - first + 1)) if is_several else [(number, token)]
        if [word["id"] for _, word in words] != list(range(count + 1, last + 1)) or not words:
            raise LayerclaimsError(
                f"{path}: line {number} is not followed by, or is not, word {count + 1} of its "
                "sentence. Restore the missing line, or the blank line between two sentences."
            )
        count = last
        yield (number, token), words


def _spans(start: int, token: str, words: list[str]) -> list[Span]:
    """The "do" and "n't" of "don't" each have their characters. The words of "du" share its."""
    if "".join(words) != token:
        return [(start, start + len(token))] * len(words)
    return list(itertools.pairwise(itertools.accumulate(map(len, words), initial=start)))


def _words(path: Path, text: str | None, lines: list[Line]) -> Iterator[Line]:
    surface = list(_surface(path, lines))
    if text is None:
        text = "".join(
            token["form"] + " " * ((token["misc"] or {}).get("SpaceAfter") != "No")
            for (_, token), _ in surface
        ).rstrip()
    end = 0
    for (number, token), words in surface:
        start = len(text) - len(text[end:].lstrip())
        if not text.startswith(token["form"], start):
            raise LayerclaimsError(
                f"{path}: line {number} has {token['form']!r:.60}, where its sentence's text goes "
                f"on with {text[start:]!r:.60}. Correct either, or delete that `# text` line."
            )
        end = start + len(token["form"])
        spans = _spans(start, token["form"], [word["form"] for _, word in words])
        for (number, word), (first, stop) in zip(words, spans, strict=True):
            fields = {name: word[name] for name in _FIELDS} | (word["feats"] or {})
            yield number, {"text": text, "start": first, "end": stop, **fields}
    if surface and text[end:].strip():
        raise LayerclaimsError(
            f"{path}: the sentence at line {lines[0][0]} has no words for {text[end:]!r:.60}. "
            "If the file was cut short, get it again."
        )


def written_document_ids(document_ids: Sequence[str]) -> list[str]:
    """Give each word the last document id that the file spells out, or "_" before the first."""
    written_ids = []
    last_written = "_"
    for document_id in document_ids:
        if not document_id.startswith(_UNNAMED_DOCUMENT):
            last_written = document_id
        written_ids.append(last_written)
    return written_ids


def read(path: Path) -> Sheet:
    """Its rows have the numbers of their lines. A feature that a word lacks is "_"."""
    rows: list[Line] = []
    document = None
    for place, block in enumerate(_blocks(written(read_text(path, tables.MAX_BYTES))), 1):
        comments, lines = _parsed(path, block)
        if any(_NEW_DOCUMENT.match(line) for _, line in block):
            document = comments.get("newdoc id") or f"{_UNNAMED_DOCUMENT}{place}"
        ids = {"sent_id": comments.get("sent_id", place)}
        if document:
            ids["doc_id"] = document
        for number, word in _words(path, comments.get("text"), lines):
            rows.append((number, word | ids))
        if len(rows) > tables.MAX_ROWS:
            raise tables.too_many_rows(path, tables.MAX_ROWS)
    if not rows:
        raise LayerclaimsError(f"{path}: has no words. Add some.")
    names = list({name: None for _, word in rows for name in word})
    cells = [(n, ["_" if word.get(k) is None else word[k] for k in names]) for n, word in rows]
    return Sheet(path, tables.Dialect(), names, cells)
