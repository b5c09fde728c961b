"""Read and write TREC's run files, in which a search system lists its results.

Each line has six fields: a query, the constant Q0, a document, its rank, its score, and a tag that
names the system. A run may have millions of lines, so Arrow splits it a block at a time, in several
threads, and its ids never become Python strings.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from layerclaims._files import read_blocks, replacing
from layerclaims.errors import LayerclaimsError, TooLarge
from layerclaims.stats.arrays import Array
from layerclaims.stats.ranking import Ranking

MAX_LINES = 50_000_000
MAX_BYTES = 5_000_000_000
_THREADS = 4
_FIELD_COUNT = 6
_QUERY, _Q0, _DOCUMENT, _RANK, _SCORE, _TAG = range(_FIELD_COUNT)
_OUR_LINE_END = " layerclaims\n"  # The tag of the runs that we write.
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


class IdColumn(NamedTuple):
    """A run's column of query ids or of document ids.

    Attributes
    ----------
    numbers : Each line's id, as an index into `names`. The shape is (lines,).
    names : The distinct ids, greatest first, because trec_eval gives a tie to the greater id.
    """

    numbers: Array
    names: pa.Array

    @classmethod
    def from_blocks(cls, blocks: Sequence[pa.Array]) -> "IdColumn":
        """Number the ids of a whole run, given one array of ids for each block of its lines."""
        encoded = pa.chunked_array(blocks).dictionary_encode().combine_chunks()
        order = compute.array_sort_indices(encoded.dictionary, order="descending").to_numpy()
        sorted_positions = np.argsort(order).astype(np.int32)  # This inverts the permutation.
        numbers = sorted_positions[encoded.indices.to_numpy()]
        return cls(numbers, encoded.dictionary.take(order))

    def indices_among(self, spellings: Iterable[Sequence[str]]) -> Array:
        """Return the index of each of `names` in a list of known ids, or -1 if it is not there.

        `spellings` gives that list spelled in one way after another, until every name is found.
        """
        indices = np.full(len(self.names), -1, np.int32)
        for known_ids in spellings:
            matches = compute.index_in(self.names, pa.array(known_ids, self.names.type))
            indices = np.where(indices < 0, matches.fill_null(-1).to_numpy(), indices)
            if indices.min() >= 0:
                break
        return indices

    def hashes(self) -> Array:
        """Return a 64-bit hash of each of `names`."""
        from pandas.util import hash_array

        return hash_array(self.names.to_numpy(zero_copy_only=False), categorize=False)

    def name_at(self, index: int) -> str:
        """Return the id of the run's result at an index."""
        return str(self.names[self.numbers[index]].as_py())


class TrecRun(NamedTuple):
    """The fields of a run that trec_eval reads, with an entry for each result.

    `scores` are float64, and `line_numbers` are the results' line numbers. Both have the shape
    (lines,).
    """

    path: Path
    queries: IdColumn
    documents: IdColumn
    scores: Array
    line_numbers: Array

    def refuse_repeats(self, query_numbers: Array, document_numbers: Array) -> None:
        """Refuse a run that lists a document twice for one query.

        The caller numbers each line's query and document, as two spellings of an id may be one.
        """
        # Each pair is packed into one integer, so that a repeated pair shows after one sort.
        pair_keys = query_numbers.astype(np.int64) << 32 | document_numbers
        if np.diff(np.sort(pair_keys)).all():
            return
        _, first_indices = np.unique(pair_keys, return_index=True)
        is_first = np.zeros(len(pair_keys), bool)
        is_first[first_indices] = True
        repeat = int(is_first.argmin())
        original = np.argmax(pair_keys == pair_keys[repeat])
        raise LayerclaimsError(
            f"{self.path}: line {self.line_numbers[repeat]} lists the document "
            f"{self.documents.name_at(repeat)!r:.80} for the query "
            f"{self.queries.name_at(repeat)!r:.80} again, after line "
            f"{self.line_numbers[original]}. Keep its best score."
        )


def _as_mask(flags: pa.Array) -> Array:
    return np.asarray(flags.to_numpy(zero_copy_only=False))


class _SplitLines:
    """A block of a run's lines, split at their spaces. Blank lines and comments are left out.

    The methods take `lines` as indices into this block, and `position` as a field's index.

    Attributes
    ----------
    line_numbers, field_counts : For each line, its number in the file and how many fields it has.
    """

    def __init__(self, text: str, first_line_number: int) -> None:
        lines = compute.split_pattern(pa.array([text]), "\n").flatten()
        lines = compute.ascii_trim_whitespace(lines)
        is_data = compute.and_not(compute.not_equal(lines, ""), compute.starts_with(lines, "#"))
        fields_by_line = compute.ascii_split_whitespace(lines.filter(is_data))
        self.line_numbers = first_line_number + np.flatnonzero(_as_mask(is_data)).astype(np.int32)
        self.field_counts = fields_by_line.value_lengths().to_numpy()
        self._fields = fields_by_line.values  # These are all the lines' fields, end to end.
        self._starts = fields_by_line.offsets.to_numpy()[:-1]

    def field(self, lines: Array | slice, position: int) -> pa.Array:
        """Return one field of each of these lines, all of which must have that field."""
        return self._fields.take(self._starts[lines] + position)

    def field_matches(self, lines: Array, position: int, pattern: str) -> Array:
        """Tell for each of these lines whether the whole of one field matches a pattern."""
        return _as_mask(
            compute.match_substring_regex(self.field(lines, position), f"^({pattern})$")
        )

    def refuse_any(self, path: Path, bad_lines: Array, explanation: str) -> None:
        """Raise an error that names the first of some lines, if there are any."""
        if len(bad_lines):
            line = bad_lines[0]
            raise LayerclaimsError(
                f"{path}: line {self.line_numbers[line]} has {self.field_counts[line]} fields"
                f"{explanation}"
            )


def _shifted_lines(block: _SplitLines) -> Array:
    """Find the lines in which an id has a space, which pushes the rank into the score's place."""
    long_lines = np.flatnonzero(block.field_counts > _FIELD_COUNT)
    has_numeric_tag = block.field_matches(long_lines, _TAG, _NUMBER)

    # A shifted line has a whole number as its score, and then its real score as the tag. A tag
    # may really be a number, but then the shortest lines have it too.
    is_shifted = block.field_matches(long_lines, _SCORE, r"\d+") & has_numeric_tag
    if is_shifted.any():
        shortest_lines = np.flatnonzero(block.field_counts == block.field_counts.min())
        usual_tags = block.field(shortest_lines, _TAG).unique()
        is_shifted &= ~_as_mask(compute.is_in(block.field(long_lines, _TAG), usual_tags))
    is_shifted |= block.field_matches(long_lines, _DOCUMENT, "Q0")
    is_shifted |= ~block.field_matches(long_lines, _RANK, _NUMBER) & has_numeric_tag
    return np.asarray(long_lines[is_shifted])


def _joined_lines(block: _SplitLines, second_q0: int) -> Array:
    """Find the lines that hold a second result, whose Q0 is the field at position `second_q0`."""
    second_score = second_q0 + (_SCORE - _Q0)
    second_tag = second_q0 + (_TAG - _Q0)
    lines = np.flatnonzero(block.field_counts > second_tag)
    repeats_q0 = _as_mask(compute.equal(block.field(lines, second_q0), block.field(lines, _Q0)))
    return np.asarray(lines[repeats_q0 & block.field_matches(lines, second_score, _NUMBER)])


def _check_field_counts(path: Path, block: _SplitLines) -> None:
    """Refuse a short line, and a long one whose extra fields are not just words after the tag.

    trec_eval ignores whatever follows the tag, and so do we. But an id with a space would give a
    wrong score, and a lost line break would hide a whole result.
    """
    block.refuse_any(
        path,
        np.flatnonzero(block.field_counts < _FIELD_COUNT),
        ". A TREC run has six: the query, Q0, the document, the rank, the score and a tag. "
        "Write it so.",
    )
    block.refuse_any(
        path,
        _shifted_lines(block),
        ", and its score is not the fifth. Take the spaces out of its ids.",
    )
    # Where a line break was lost, the next query's id may stick to the tag, or follow a space.
    for second_q0 in (_TAG + 1, _TAG + 2):
        block.refuse_any(
            path,
            _joined_lines(block, second_q0),
            ", and holds a second result after its tag. Separate the two lines that were joined.",
        )


def _as_numbers(texts: pa.Array) -> Array | None:
    """Convert texts to float64, or return None if any is not a number."""
    try:
        numbers = texts.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    return None if np.isnan(numbers).any() else np.asarray(numbers)


class _ParsedBlock(NamedTuple):
    """The results in a block of lines. Each attribute has the shape (lines,)."""

    queries: pa.Array
    documents: pa.Array
    scores: Array
    line_numbers: Array


def _parse_block(path: Path, text: str, first_line_number: int) -> _ParsedBlock:
    """Split and check a block of whole lines, and keep the fields that trec_eval reads."""
    block = _SplitLines(text, first_line_number)
    _check_field_counts(path, block)
    every_line = slice(None)
    score_texts = block.field(every_line, _SCORE)
    scores = _as_numbers(score_texts)
    if scores is None:
        lines = range(len(score_texts))
        bad_line = next(line for line in lines if _as_numbers(score_texts.slice(line, 1)) is None)
        raise LayerclaimsError(
            f"{path}: line {block.line_numbers[bad_line]} has the score "
            f"{score_texts[bad_line].as_py()!r:.60}, which is not a number. Correct it, or delete "
            "the line."
        )
    queries = block.field(every_line, _QUERY)
    documents = block.field(every_line, _DOCUMENT)
    return _ParsedBlock(queries, documents, scores, block.line_numbers)


def _text_blocks(path: Path) -> Iterator[tuple[str, int]]:
    """Yield many whole lines at a time, with the number of the first of them."""
    line_number = 1
    for text in read_blocks(path, MAX_BYTES):
        if "\n" not in text:
            text = text.replace("\r", "\n")
        yield text, line_number
        line_number += text.count("\n")
        if line_number > MAX_LINES:
            raise TooLarge(f"{path}: has over {MAX_LINES:,} lines. List fewer for each query.")


def read(path: Path) -> TrecRun:
    """Read a run. As in trec_eval 10, blank lines and lines that start with # are passed over."""
    text_blocks = _text_blocks(path)
    blocks: list[_ParsedBlock] = []
    with ThreadPoolExecutor(_THREADS) as pool:  # Arrow works without the interpreter's lock.
        # Only one block for each thread is read at a time, so the whole text is never in memory.
        while batch := list(itertools.islice(text_blocks, _THREADS)):
            futures = [pool.submit(_parse_block, path, text, number) for text, number in batch]
            blocks += [future.result() for future in futures]
        if not any(len(block.scores) for block in blocks):
            raise LayerclaimsError(f"{path}: ranks nothing. Check what made it.")
        queries = pool.submit(IdColumn.from_blocks, [block.queries for block in blocks])
        documents = pool.submit(IdColumn.from_blocks, [block.documents for block in blocks])
    scores = np.concatenate([block.scores for block in blocks])
    line_numbers = np.concatenate([block.line_numbers for block in blocks])
    return TrecRun(path, queries.result(), documents.result(), scores, line_numbers)


def _is_another_systems_run(path: Path) -> bool:
    """Tell whether a file exists and has content, but lacks the tag of the runs that we write."""
    if not path.exists():
        return False
    first_block = next(read_blocks(path), None)
    return first_block is not None and not first_block.endswith(_OUR_LINE_END)


def write(
    path: Path, ranking: Ranking, query_ids: Sequence[str], document_ids: Sequence[str]
) -> None:
    """Write a ranking as a run. It may replace an earlier run of ours, but no other file."""
    for name in itertools.chain(query_ids, document_ids):
        if len(name.split()) != 1:
            raise LayerclaimsError(
                f"{path}: not written, as a run cannot hold the id {name!r:.80}. Give the queries "
                "and documents ids with no spaces."
            )
    if _is_another_systems_run(path):
        raise LayerclaimsError(f"{path}: is another system's run. Give --runs another folder.")
    columns = (ranking.owners, ranking.documents, ranking.ranks, ranking.scores)
    results = zip(*(column.tolist() for column in columns), strict=True)
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        # Nine digits tell any two float32 scores apart, so a reader finds the same ties.
        file.writelines(
            f"{query_ids[query]} Q0 {document_ids[document]} {rank} {score:.9g}{_OUR_LINE_END}"
            for query, document, rank, score in results
        )
