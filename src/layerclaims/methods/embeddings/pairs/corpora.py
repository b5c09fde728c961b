"""The public corpora of sentence pairs. Each is pinned by a digest of its pairs, not of a file."""

import functools
import json
from collections.abc import Callable
from pathlib import Path

from layerclaims.datasets.corpus import Corpus, pinned_by_content
from layerclaims.datasets.downloads import Download
from layerclaims.methods.embeddings.pairs import reading
from layerclaims.methods.embeddings.pairs.reading import Pair, PairLayout

_GITHUB = "https://raw.githubusercontent.com"
_SNLI_LABELS = {"0": "entailment", "1": "neutral", "2": "contradiction"}

# The parsers name the type of their file, because a download has no suffix until it is verified.


def _parse_stsb(path: Path) -> list[Pair]:
    layout = PairLayout(header=False, quotes=True, score_range=(0, 5))
    return [pair.trimmed() for pair in reading.read_pairs(path, layout, suffix=".csv")]


def _parse_snli(path: Path) -> list[Pair]:
    """Read the pairs that have a gold label, which are those that the annotators agreed on."""
    pairs = reading.read_pairs(path, PairLayout(scored=False, quotes=True), suffix=".tsv")
    return [
        pair.trimmed()._replace(label=_SNLI_LABELS[pair.label])
        for pair in pairs
        if pair.label in _SNLI_LABELS
    ]


def _pair_corpus(
    title: str, name: str, url: str, parse: Callable[[Path], list[Pair]], digest: str
) -> Corpus[list[Pair]]:
    digest_of = functools.partial(reading.fingerprint, with_labels=True)
    file = Download(name, url, pinned_by_content(parse, digest_of, digest))
    return Corpus(title, [file], parse, digest)


CORPORA = {
    "stsb": _pair_corpus(
        title="STS-B's test split",
        name="stsb-en-test.csv",
        url=f"{_GITHUB}/PhilipMay/stsb-multi-mt/30de0dec4ee199b7f42351d3f1a0b19592955385"
        "/data/stsb-en-test.csv",
        parse=_parse_stsb,
        digest="84bac3342fddcb915a8deadb5cd58d5909ded38493a2a549c62bf31714871849",
    ),
    "snli": _pair_corpus(
        title="SNLI's test split",
        name="snli-test.tsv",
        url=f"{_GITHUB}/MJ-Jang/BECEL/f5bdd1196e46323e6ec3f4e651bcad78b1883b04/data/snli/test.tsv",
        parse=_parse_snli,
        digest="de1bca976d7cb92fab05e0795447cba6c0b9740231b9512c09eea9a44a9d7879",
    ),
}


def stsb_groups() -> list[int]:
    """For each pair of STS-B, give the index of the first pair that shared sentences link it to.

    The list is bundled, so that intervals can be computed where the corpus was never downloaded.
    """
    return list(json.loads(Path(__file__).with_name("stsb-groups.json").read_bytes()))
