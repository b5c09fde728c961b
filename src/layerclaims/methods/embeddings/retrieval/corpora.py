"""The public collections. Each is pinned by a digest of its content, however that is written."""

import functools
import tempfile
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from layerclaims.datasets.downloads import Download
from layerclaims.errors import LayerclaimsError, MissingEvidence
from layerclaims.methods.embeddings.retrieval import reading
from layerclaims.methods.embeddings.retrieval.collection import Collection
from layerclaims.methods.embeddings.retrieval.schema import RetrievalSet


@dataclass(frozen=True)
class Corpus:
    """BEIR publishes an archive that holds the folder `name`. A mirror may hold it unpacked."""

    title: str
    name: str
    digest: str
    documents: int

    def parse(self, path: Path) -> Collection:
        spec = RetrievalSet(folder=self.name)
        if path.is_dir():
            found = reading.from_files(*reading.in_folder(path, spec), spec=spec)
            queries = [each._replace(text=each.text.strip()) for each in found.queries]  # as pinned
            names = f"{self.name}'s documents", f"{self.name}'s queries"
            return replace(found, queries=queries, files=names)
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
            for member, _ in reading.in_folder(Path(self.name), spec):
                archive.extract(member.as_posix(), folder)
            return self.parse(Path(folder, self.name))

    def _is_genuine(self, path: Path) -> bool:
        try:
            return self.parse(path).digest() == self.digest
        except (LayerclaimsError, zipfile.BadZipFile, KeyError):
            return False

    @functools.cached_property
    def download(self) -> Download:
        url = f"https://public.ukp.informatik.tu-darmstadt.de/thakur/BEIR/datasets/{self.name}.zip"
        return Download(f"{self.name}.zip", url, self._is_genuine, unpacked=self.name)

    def load(self) -> Collection:
        if path := self.download.find():
            return self.parse(path)
        raise MissingEvidence(f"{self.title} is not here. Run `layerclaims fetch`.")


CORPORA = {
    "scifact": Corpus(
        "SciFact",
        "scifact",
        "0458a5ce4080e85a7801b54a40a9d99ebf28b27d34677731d72d65a4a88c34d9",
        5183,
    ),
}
