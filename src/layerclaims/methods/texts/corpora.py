"""The public tables of texts that a set or an experiment may name in place of a file."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

from layerclaims._files import digest
from layerclaims.datasets import downloads, treebanks
from layerclaims.datasets.columns import Column
from layerclaims.datasets.corpus import Corpus
from layerclaims.datasets.downloads import Download
from layerclaims.datasets.table_files import read_table
from layerclaims.datasets.tables import DataTable, Dialect, NumberedRow
from layerclaims.datasets.texts import TextLayout
from layerclaims.methods.embeddings.retrieval.corpora import CORPORA as RETRIEVAL_CORPORA


@dataclass(frozen=True)
class TextCorpus(Corpus[DataTable]):
    """A corpus that is a table with its texts in the first column, and that can be sampled.

    A treebank has a row for each word, and so several rows with the same text.
    """

    is_treebank: bool = False

    def describe(self, sample_size: int | None) -> str:
        """Name the corpus or a sample of it, for a report."""
        if not sample_size:
            return self.title
        if self.is_treebank:
            return f"about {sample_size:,} words of {self.title}"
        return f"{sample_size:,} rows of {self.title}"

    def sample(self, sample_size: int | None) -> DataTable:
        """Return the first `sample_size` rows, or all, when they are sorted by their texts' hashes.

        That sample is as good as random, and does not depend on the order of the file. A treebank's
        sample runs on to the end of its last sentence.
        """
        table = self.load()
        texts = table.values_at(0)
        hashes = {text: digest(text) for text in set(texts)}
        order = sorted(range(len(texts)), key=lambda row: hashes[texts[row]])
        end = sample_size or len(order)
        if self.is_treebank:
            while end < len(order) and texts[order[end]] == texts[order[end - 1]]:
                end += 1
        return replace(table, frame=table.frame.iloc[order[:end]])

    def layout(self, set_layout: TextLayout) -> TextLayout:
        """Complete the layout that a set gives, with where a treebank's words are."""
        if self.is_treebank:
            return replace(set_layout, span=treebanks.SPAN_COLUMNS, spill=True)
        return set_layout


def _github_file(name: str, folder: str, blob_id: str) -> Download:
    """Describe a file to download as `name`, whose content must have the git hash `blob_id`.

    `folder` is "OWNER/REPOSITORY/COMMIT", followed by any folders within the repository.
    """
    url = f"https://raw.githubusercontent.com/{folder}/{Path(name).name}"
    return Download(name, url, functools.partial(downloads.matches_pin, f"git:{blob_id}"))


def _parse_ewt(development_path: Path, test_path: Path) -> DataTable:
    """Join two splits of the treebank. Its development split is used for training."""
    import pandas as pd

    columns = ["text", "start", "end", "form", "lemma", "upos", "xpos", "deprel", "doc_id"]
    training = treebanks.read(development_path).frame[columns].assign(split="train")
    held_out = treebanks.read(test_path).frame[columns].assign(split="test")
    return DataTable(Path("ewt"), Dialect(), pd.concat([training, held_out]).astype(object))


def _parse_places(path: Path) -> DataTable:
    """Read the table of places, whose first column, "name", becomes "text"."""
    table = read_table(path, [Column("text", "name")], Dialect(quotes=True))
    return replace(table, path=Path("world")).with_names(["text", *table.names[1:]])


def _parse_abstracts(path: Path) -> DataTable:
    """Make a table of SciFact's distinct documents."""
    documents = RETRIEVAL_CORPORA["scifact"].parse(path).documents
    texts = dict.fromkeys(document.text for document in documents)
    rows = [NumberedRow(number, [text]) for number, text in enumerate(texts, start=1)]
    return DataTable.from_rows(Path("scifact"), Dialect(), ["text"], rows)


def _parse_years(path: Path) -> DataTable:
    """Read the pairs of prompts about years, and add the columns that an experiment needs.

    `later` has the endings of the years after the `label`, and `others` has the rest. `half` is
    "a" or "b" by the prompt's hash, so a repeated prompt is never in both halves.
    """
    table = read_table(path, [Column("text", "clean")], Dialect())
    endings = [f"{year:02}" for year in range(100)]
    rows = []
    for number, file_cells in zip(table.row_numbers, table.frame.to_numpy(), strict=True):
        clean, corrupted, label = file_cells
        first_later = int(label) + 1
        half = "ab"[int(digest(clean), 16) % 2]
        cells = [clean, corrupted, endings[first_later:], endings[:first_later], half]
        rows.append(NumberedRow(number, cells))
    names = ["clean", "corrupted", "later", "others", "half"]
    return DataTable.from_rows(Path("greater-than"), Dialect(), names, rows)


_YEARS = "hannamw/EAP-IG/795f5607b25638935aec89aee3c1cb4bd9ed72f1"
_EWT = "UniversalDependencies/UD_English-EWT/15d613d8447b3478787d4c278730a1e48a945efb"
_WORLD = "wesg52/world-models/a572f162948ee185e9c842eb5fa15e23aad3d218/data/entity_datasets"
CORPORA = {
    "ewt": TextCorpus(
        "UD English-EWT",
        [
            _github_file(
                "ewt/en_ewt-ud-dev.conllu", _EWT, "a994b6990643429070ecc6e236d26ad6a04bfefb"
            ),
            _github_file(
                "ewt/en_ewt-ud-test.conllu", _EWT, "c59667960ae967636606f47bc35f132a5557ad39"
            ),
        ],
        _parse_ewt,
        is_treebank=True,
    ),
    "world": TextCorpus(
        "Gurnee and Tegmark's table of places",
        [_github_file("world/world_place.csv", _WORLD, "9711e7849ea28726d8a0beb3bd523c4dd95920d5")],
        _parse_places,
    ),
    "scifact": TextCorpus("SciFact", RETRIEVAL_CORPORA["scifact"].files, _parse_abstracts),
    "greater-than": TextCorpus(
        "Hanna, Pezzelle and Belinkov's prompts about years",
        [
            _github_file(
                "greater-than/greater_than_data.csv",
                _YEARS,
                "d557c17ba797216b196b6101b97b0693bbd28d87",
            )
        ],
        _parse_years,
    ),
}
