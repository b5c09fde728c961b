"""The public collections for retrieval. Each is pinned by a digest of its content, not of a file.

BEIR publishes each one as a zip archive of one folder. A mirror may hold that folder unpacked.
"""

import functools
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

from layerclaims.datasets.corpus import Corpus, pinned_by_content
from layerclaims.datasets.downloads import Download
from layerclaims.errors import LayerclaimsError
from layerclaims.methods.embeddings.retrieval import reading
from layerclaims.methods.embeddings.retrieval.collection import RetrievalCollection
from layerclaims.methods.embeddings.retrieval.schema import RetrievalSet

_BEIR = "https://public.ukp.informatik.tu-darmstadt.de/thakur/BEIR/datasets"


def _parse_folder(name: str, folder: Path) -> RetrievalCollection:
    spec = RetrievalSet(folder=name)
    collection = reading.from_files(*reading.in_folder(folder, spec), spec)
    # The pinned digest ignores the spaces around a query, so a model must not see them either.
    queries = [query._replace(text=query.text.strip()) for query in collection.queries]
    return replace(collection, queries=queries, files=(f"{name}'s documents", f"{name}'s queries"))


def _parse_beir(name: str, path: Path) -> RetrievalCollection:
    """Read the collection `name` from its archive, or from its unpacked folder."""
    if path.is_dir():
        return _parse_folder(name, path)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            with zipfile.ZipFile(path) as archive:
                for member in reading.in_folder(Path(name), RetrievalSet(folder=name)):
                    archive.extract(member.path.as_posix(), scratch)
        except (zipfile.BadZipFile, KeyError) as error:
            raise LayerclaimsError(
                f"{path}: is not BEIR's archive of {name}. Run `layerclaims fetch`."
            ) from error
        return _parse_folder(name, Path(scratch, name))


def _beir_corpus(
    title: str, name: str, digest: str, document_count: int
) -> Corpus[RetrievalCollection]:
    parse = functools.partial(_parse_beir, name)
    is_genuine = pinned_by_content(parse, RetrievalCollection.digest, digest)
    archive = Download(f"{name}.zip", f"{_BEIR}/{name}.zip", is_genuine, unpacked=name)
    return Corpus(title, [archive], parse, digest, document_count)


CORPORA = {
    "scifact": _beir_corpus(
        title="SciFact",
        name="scifact",
        digest="0458a5ce4080e85a7801b54a40a9d99ebf28b27d34677731d72d65a4a88c34d9",
        document_count=5183,
    ),
}
