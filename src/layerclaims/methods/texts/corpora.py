"""The public tables that a set or an experiment may name in place of a file."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from layerclaims._files import digest
from layerclaims.datasets import downloads, treebanks
from layerclaims.datasets.columns import Column, Sheet
from layerclaims.datasets.downloads import Download
from layerclaims.datasets.tables import Dialect
from layerclaims.datasets.texts import Layout
from layerclaims.errors import MissingEvidence
from layerclaims.methods.embeddings.retrieval.corpora import CORPORA as COLLECTIONS


def _pinned(name: str, url: str, blob: str) -> Download:
    url = f"https://raw.githubusercontent.com/{url}/{Path(name).name}"
    return Download(name, url, functools.partial(downloads.matches, f"git:{blob}"))


def _treebank(*paths: Path) -> Sheet:
    """The development split is for training, and the test split is held out."""
    names, rows = ["text", "start", "end", "form", "lemma", "upos", "xpos", "deprel", "doc_id"], []
    for sheet, split in zip(map(treebanks.read, paths), ("train", "test"), strict=True):
        places = [sheet.names.index(name) for name in names]
        rows += [(n, [*(own[place] for place in places), split]) for n, own in sheet.rows]
    return Sheet(Path("ewt"), Dialect(), [*names, "split"], rows)


def _places(path: Path) -> Sheet:
    sheet = Sheet.read(path, [Column("text", "name")], Dialect(quotes=True))
    return replace(sheet, path=Path("world"), names=["text", *sheet.names[1:]])


def _abstracts(path: Path) -> Sheet:
    texts = dict.fromkeys(each.text for each in COLLECTIONS["scifact"].parse(path).documents)
    return Sheet(Path("scifact"), Dialect(), ["text"], [(n, [t]) for n, t in enumerate(texts, 1)])


@dataclass(frozen=True)
class Corpus:
    title: str
    files: Sequence[Download]
    parse: Callable[..., Sheet]  # whose first column is the text
    has_words: bool = False

    def describe(self, sample: int | None) -> str:
        rows = "about {:,} words of " if self.has_words else "{:,} rows of "
        return (rows.format(sample) if sample else "") + self.title

    def sheet(self, sample: int | None) -> Sheet:
        """With `sample`, so many rows in the order of their hashes. A sentence stays whole."""
        if not all(paths := [each.find() for each in self.files]):
            raise MissingEvidence(f"{self.title} is not here. Run `layerclaims fetch`.")
        whole = self.parse(*paths)
        hashed = functools.cache(digest)
        rows = sorted(whole.rows, key=lambda row: hashed(row[1][0]))
        if not self.has_words:
            return replace(whole, rows=rows[:sample])
        last = rows[:sample][-1][1][0]
        rest = itertools.takewhile(lambda row: row[1][0] == last, rows[sample or len(rows) :])
        return replace(whole, rows=[*rows[:sample], *rest])

    def layout(self, given: Layout) -> Layout:
        return replace(given, span=("start", "end"), spill=True) if self.has_words else given


_EWT = "UniversalDependencies/UD_English-EWT/15d613d8447b3478787d4c278730a1e48a945efb"
_WORLD = "wesg52/world-models/a572f162948ee185e9c842eb5fa15e23aad3d218/data/entity_datasets"
CORPORA = {
    "ewt": Corpus(
        "UD English-EWT",
        [
            _pinned("ewt/en_ewt-ud-dev.conllu", _EWT, "a994b6990643429070ecc6e236d26ad6a04bfefb"),
            _pinned("ewt/en_ewt-ud-test.conllu", _EWT, "c59667960ae967636606f47bc35f132a5557ad39"),
        ],
        _treebank,
        has_words=True,
    ),
    "world": Corpus(
        "Gurnee and Tegmark's table of places",
        [_pinned("world/world_place.csv", _WORLD, "9711e7849ea28726d8a0beb3bd523c4dd95920d5")],
        _places,
    ),
    "scifact": Corpus("SciFact", [COLLECTIONS["scifact"].download], _abstracts),
}
