"""The public corpora. Each is pinned by a digest of its pairs, whatever file they come in."""

import json
from dataclasses import dataclass
from pathlib import Path

from layerclaims.datasets.downloads import Download
from layerclaims.errors import LayerclaimsError, MissingEvidence
from layerclaims.methods.embeddings.pairs import reading
from layerclaims.methods.embeddings.pairs.reading import Layout, Pair


@dataclass(frozen=True)
class Corpus:
    title: str
    url: str
    name: str
    layout: Layout
    digest: str  # of the pairs, not of the file
    labels: tuple[str, ...] = ()

    def parse(self, path: Path) -> list[Pair]:
        found = [each.trimmed() for each in reading.read(path, self.layout, Path(self.name).suffix)]
        if not self.labels:
            return found
        names = {str(code): name for code, name in enumerate(self.labels)}
        # A pair that the annotators did not agree on has no gold label.
        return [pair._replace(label=names[pair.label]) for pair in found if pair.label in names]

    def _is_genuine(self, path: Path) -> bool:
        try:
            return reading.fingerprint(self.parse(path), labels=True) == self.digest
        except LayerclaimsError:
            return False

    @property
    def download(self) -> Download:
        return Download(self.name, self.url, self._is_genuine)

    def load(self) -> list[Pair]:
        if path := self.download.find():
            return self.parse(path)
        raise MissingEvidence(f"{self.title} is not here. Run `layerclaims fetch`.")


_GITHUB = "https://raw.githubusercontent.com"
CORPORA = {
    "stsb": Corpus(
        "STS-B's test split",
        f"{_GITHUB}/PhilipMay/stsb-multi-mt/30de0dec4ee199b7f42351d3f1a0b19592955385"
        "/data/stsb-en-test.csv",
        "stsb-en-test.csv",
        Layout(header=False, quotes=True, score_range=(0, 5)),
        "84bac3342fddcb915a8deadb5cd58d5909ded38493a2a549c62bf31714871849",
    ),
    "snli": Corpus(
        "SNLI's test split",
        f"{_GITHUB}/MJ-Jang/BECEL/f5bdd1196e46323e6ec3f4e651bcad78b1883b04/data/snli/test.tsv",
        "snli-test.tsv",
        Layout(scored=False, quotes=True),
        "de1bca976d7cb92fab05e0795447cba6c0b9740231b9512c09eea9a44a9d7879",
        ("entailment", "neutral", "contradiction"),
    ),
}


def stsb_groups() -> list[int]:
    """For each pair, the first that shared sentences link it to. It needs no copy of the corpus."""
    return list(json.loads(Path(__file__).with_name("stsb-groups.json").read_bytes()))
