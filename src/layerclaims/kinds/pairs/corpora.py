"""The public corpora. The Hub's file and the mirror's must give the same pairs."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from layerclaims.errors import LayerclaimsError, MissingEvidence
from layerclaims.evidence.downloads import Download
from layerclaims.kinds.pairs import reading
from layerclaims.kinds.pairs.reading import Layout, Pair


@dataclass(frozen=True)
class Corpus:
    title: str
    hub_path: str
    hub_layout: Layout
    mirrored: str
    mirror_layout: Layout
    digest: str  # of the pairs, not of either file
    labels: tuple[str, ...] = ()

    def parse(self, path: Path) -> list[Pair]:
        if path.name == self.mirrored:
            found = reading.read(path, self.mirror_layout)
        else:
            found = reading.read(path, self.hub_layout, ".parquet")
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
        hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
        name = Path(self.mirrored).with_suffix(".parquet").name
        return Download(name, f"{hub}/datasets/{self.hub_path}", self._is_genuine, self.mirrored)

    def load(self) -> list[Pair]:
        if path := self.download.find():
            return self.parse(path)
        raise MissingEvidence(f"{self.title} is not here. Run `layerclaims fetch`.")


_UNSCORED = Layout(scored=False)
CORPORA = {
    "stsb": Corpus(
        "The STS Benchmark test split",
        "sentence-transformers/stsb/resolve/ab7a5ac0e35aa22088bdcf23e7fd99b220e53308"
        "/data/test-00000-of-00001.parquet",
        Layout(score_range=(0, 1)),
        "stsb-en-test.csv",
        Layout(header=False, quotes=True, score_range=(0, 5)),
        "84bac3342fddcb915a8deadb5cd58d5909ded38493a2a549c62bf31714871849",
    ),
    "snli": Corpus(
        "The SNLI test split",
        "stanfordnlp/snli/resolve/cdb5c3d5eed6ead6e5a341c8e56e669bb666725b"
        "/plain_text/test-00000-of-00001.parquet",
        _UNSCORED,
        "snli-test.tsv",
        replace(_UNSCORED, quotes=True),
        "de1bca976d7cb92fab05e0795447cba6c0b9740231b9512c09eea9a44a9d7879",
        ("entailment", "neutral", "contradiction"),
    ),
}
