"""TREC's run files: a query, Q0, a document, a rank, a score and a tag on each line."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from layerclaims._files import read_blocks, replacing
from layerclaims.errors import LayerclaimsError, TooLarge
from layerclaims.stats.arrays import Array
from layerclaims.stats.ranking import Ranking

MAX_LINES, MAX_BYTES = 50_000_000, 5_000_000_000
_FIELDS, _THREADS, _TAG = 6, 4, " layerclaims\n"
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


class Ids(NamedTuple):
    """A column of ids. The distinct ones are numbered from the greatest, which wins a tie."""

    numbers: Array
    names: Any  # an array of Arrow's, as there may be millions

    @classmethod
    def of(cls, blocks: Sequence[Any]) -> "Ids":
        encoded = pa.chunked_array(blocks).dictionary_encode().combine_chunks()
        order = compute.array_sort_indices(encoded.dictionary, order="descending").to_numpy()
        numbers = np.argsort(order).astype(np.int32)[encoded.indices.to_numpy()]
        return cls(numbers, encoded.dictionary.take(order))

    def among(self, spellings: Iterable[Sequence[str]]) -> Array:
        """Each name's place in some ids, which may be spelled in several ways; or -1."""
        found = np.full(len(self.names), -1, np.int32)
        for ids in spellings:
            places = compute.index_in(self.names, pa.array(ids, self.names.type))
            found = np.where(found < 0, places.fill_null(-1).to_numpy(), found)
            if found.min() >= 0:
                break
        return found

    def hashes(self) -> Array:
        """Of each distinct id."""
        from pandas.util import hash_array

        return hash_array(self.names.to_numpy(zero_copy_only=False), categorize=False)


class Run(NamedTuple):
    """Each line's query, document, score and number. trec_eval reads no other field."""

    path: Path
    queries: Ids
    documents: Ids
    scores: Array
    lines: Array

    def refuse_repeats(self, queries: Array, documents: Array) -> None:
        """`queries` and `documents` number those of each line."""
        pairs = queries.astype(np.int64) << 32 | documents
        if np.diff(np.sort(pairs)).all():
            return
        is_first = np.zeros(len(pairs), bool)
        is_first[np.unique(pairs, return_index=True)[1]] = True
        again = is_first.argmin()
        first = np.argmax(pairs == pairs[again])
        query, document = (each.names[each.numbers[again]].as_py() for each in self[1:3])
        raise LayerclaimsError(
            f"{self.path}: line {self.lines[again]} lists the document {document!r:.80} for the "
            f"query {query!r:.80} again, after line {self.lines[first]}. Keep its best score."
        )


def _scores(texts: Any) -> Array | None:
    try:
        found = texts.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    return None if np.isnan(found).any() else np.asarray(found)


def _refuse_misplaced_fields(
    path: Path, fields: Any, starts: Array, counts: Array, numbers: Array
) -> None:
    """Refuse a long line if its extra fields are something other than words after the tag.

    trec_eval ignores whatever follows the tag, and so do we. But an id with a space pushes the
    rank into the score's place, and a lost line break hides a whole result. `fields` holds all the
    lines' fields end to end, and the other arrays have an entry for each line.
    """
    long_lines = np.flatnonzero(counts > _FIELDS)

    def field(lines: Array, position: int) -> Any:
        return fields.take(starts[lines] + position)

    def matches(lines: Array, position: int, pattern: str) -> Array:
        is_match = compute.match_substring_regex(field(lines, position), f"^({pattern})$")
        return np.asarray(is_match.to_numpy(zero_copy_only=False))

    # A shifted line has a whole number as its score, and then its real score as the tag. A tag
    # may really be a number, but then the shortest lines have it too.
    is_shifted = matches(long_lines, 4, r"\d+") & matches(long_lines, 5, _NUMBER)
    if is_shifted.any():
        usual_tags = field(np.flatnonzero(counts == counts.min()), 5).unique()
        has_usual_tag = compute.is_in(field(long_lines, 5), usual_tags)
        is_shifted &= ~has_usual_tag.to_numpy(zero_copy_only=False)
    is_shifted |= matches(long_lines, 2, "Q0")
    is_shifted |= ~matches(long_lines, 3, _NUMBER) & matches(long_lines, 5, _NUMBER)
    if is_shifted.any():
        line = long_lines[is_shifted.argmax()]
        raise LayerclaimsError(
            f"{path}: line {numbers[line]} has {counts[line]} fields, and its score is not the "
            "fifth. Take the spaces out of its ids."
        )
    # Where a line break was lost, the next query's id may stick to the tag, or follow a space.
    for position in (_FIELDS, _FIELDS + 1):
        lines = np.flatnonzero(counts >= position + _FIELDS - 1)
        is_joined = compute.equal(field(lines, position), field(lines, 1))
        is_joined = is_joined.to_numpy(zero_copy_only=False) & matches(lines, position + 3, _NUMBER)
        if is_joined.any():
            line = lines[is_joined.argmax()]
            raise LayerclaimsError(
                f"{path}: line {numbers[line]} has {counts[line]} fields, and holds a second "
                "result after its tag. Part the two lines that were joined."
            )


def _block(path: Path, text: str, first: int) -> tuple[Any, Any, Array, Array]:
    """The queries, documents, scores and numbers of some lines, which are counted from `first`."""
    lines = compute.ascii_trim_whitespace(compute.split_pattern(pa.array([text]), "\n").flatten())
    is_data = compute.and_not(compute.not_equal(lines, ""), compute.starts_with(lines, "#"))
    numbers = first + np.flatnonzero(is_data.to_numpy(zero_copy_only=False)).astype(np.int32)
    fields = compute.ascii_split_whitespace(lines.filter(is_data))
    counts = fields.value_lengths().to_numpy()
    for short in np.flatnonzero(counts < _FIELDS):
        raise LayerclaimsError(
            f"{path}: line {numbers[short]} has {counts[short]} fields. A TREC run has six: the "
            "query, Q0, the document, the rank, the score and a tag. Write it so."
        )
    starts = fields.offsets.to_numpy()[:-1]
    _refuse_misplaced_fields(path, fields.values, starts, counts, numbers)
    queries, documents, texts = (fields.values.take(starts + place) for place in (0, 2, 4))
    if (scores := _scores(texts)) is None:
        bad = next(row for row in range(len(texts)) if _scores(texts[row : row + 1]) is None)
        raise LayerclaimsError(
            f"{path}: line {numbers[bad]} has the score {texts[bad].as_py()!r:.60}, which is not a "
            "number. Correct it, or delete the line."
        )
    return queries, documents, scores, numbers


def _texts(path: Path) -> Iterator[tuple[str, int]]:
    first = 1
    for text in read_blocks(path, MAX_BYTES):
        text = text if "\n" in text else text.replace("\r", "\n")
        yield text, first
        if (first := first + text.count("\n")) > MAX_LINES:
            raise TooLarge(f"{path}: has over {MAX_LINES:,} lines. List fewer for each query.")


def read(path: Path) -> Run:
    """Scores stay doubles. As in trec_eval 10, blank lines and those from a # are passed over."""
    texts, blocks = _texts(path), list[tuple[Any, Any, Array, Array]]()
    with ThreadPoolExecutor(_THREADS) as pool:  # Arrow works without the interpreter's lock
        while some := [pool.submit(_block, path, *e) for e in itertools.islice(texts, _THREADS)]:
            blocks += [each.result() for each in some]
        if not any(len(numbers) for *_, numbers in blocks):
            raise LayerclaimsError(f"{path}: ranks nothing. Check what made it.")
        queries, documents, scores, lines = zip(*blocks, strict=True)
        ids = pool.map(Ids.of, (queries, documents))
        return Run(path, next(ids), next(ids), np.concatenate(scores), np.concatenate(lines))


def write(path: Path, ranking: Ranking, queries: Sequence[str], documents: Sequence[str]) -> None:
    """Nine digits tell any two scores in float32 apart, so a reader finds the same ties."""
    for name in (name for name in (*queries, *documents) if len(name.split()) != 1):
        raise LayerclaimsError(
            f"{path}: not written, as a run cannot hold the id {name!r:.80}. Give the queries and "
            "documents ids with no spaces."
        )
    if path.exists() and not next(read_blocks(path), _TAG).endswith(_TAG):
        raise LayerclaimsError(f"{path}: is another system's run. Give --runs another folder.")
    rows = zip(*(each.tolist() for each in (*ranking[:3], ranking.ranks)), strict=True)
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.writelines(
            f"{queries[query]} Q0 {documents[document]} {rank} {score:.9g}{_TAG}"
            for query, document, score, rank in rows
        )
