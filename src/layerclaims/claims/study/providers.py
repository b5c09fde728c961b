"""Find and read a model's evidence. There is one provider for each level of evidence."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from layerclaims._memo import memoise
from layerclaims.claims.evidence import fixtures
from layerclaims.claims.evidence.fixtures import Arrays, Fixture, Provenance
from layerclaims.claims.registration.levels import Level
from layerclaims.claims.study import identity
from layerclaims.claims.study.design import StudyDesign
from layerclaims.datasets import downloads
from layerclaims.datasets.downloads import Download
from layerclaims.datasets.states import States, load_states
from layerclaims.errors import Defect, LayerclaimsError, Remark, StaleEvidence


class Provider(ABC):
    """One level of evidence for one model. The evidence may or may not be on this machine.

    Attributes
    ----------
    model_id : The model's id.
    spec : The registration's settings for the model.
    """

    level: ClassVar[Level]

    def __init__(self, study: StudyDesign, model: str) -> None:
        self.study = study
        self.model_id = model
        self.spec = study.registration.model(model)

    @property
    @abstractmethod
    def remedy(self) -> str:
        """The command that gets this evidence."""

    @abstractmethod
    def is_offered(self) -> bool:
        """Tell whether the model can have this evidence at all."""

    @abstractmethod
    def is_present(self) -> bool:
        """Tell whether the evidence is on this machine, without checking its content."""

    def downloads(self) -> list[Download]:
        """List the files that must be fetched for this evidence."""
        return []

    def arrays(self) -> Arrays | None:
        """Return what the study's kind keeps of the states, or None if this level has no states."""
        return None

    def inspect(self) -> Iterator[Remark | Defect]:
        """Yield what a reader should know about the evidence, and what makes it unfit to judge."""
        arrays = self.arrays()
        if arrays:
            yield from self.study.kind.inspect(arrays, None)


class FixtureProvider(Provider):
    """The model's fixture, which `layerclaims extract` or `layerclaims import` writes to `path`."""

    level = Level.EXTRACTION

    def __init__(self, study: StudyDesign, model: str) -> None:
        super().__init__(study, model)
        self.path = study.fixture_folder / fixtures.file_name(model)

    @property
    def remedy(self) -> str:
        return self._command(imported=self.study.kind.takes_only_runs)

    def _command(self, *, imported: bool) -> str:
        """Spell the command that makes this fixture, by importing a file or by extracting."""
        model = shlex.quote(self.model_id)
        if imported:
            return f"layerclaims import {self.study.name} FILE --model {model}"
        return f"layerclaims extract {self.study.name} --model {model}"

    def is_offered(self) -> bool:
        return True

    def is_present(self) -> bool:
        return self.path.exists()

    def stored(self) -> Provenance | None:
        """Read the file's provenance, even if stale. Return None if it is absent or damaged."""
        try:
            return fixtures.read(self.path).provenance
        except LayerclaimsError:
            return None

    @memoise
    def fixture(self) -> Fixture:
        """Read the fixture, and refuse it if it is damaged or stale."""
        fixture = fixtures.read(self.path)
        cause = identity.staleness(self.study, self.model_id, fixture.provenance)
        if cause:
            remedy = self._command(imported=fixture.provenance.origin == "imported")
            raise StaleEvidence(f"{self.path}: stale, as {cause}. Run `{remedy}`.")
        return fixture

    def arrays(self) -> Arrays:
        return self.fixture().arrays

    def inspect(self) -> Iterator[Remark | Defect]:
        provenance = self.fixture().provenance
        yield from self.study.kind.inspect(self.arrays(), provenance)
        yield from provenance.defects(self.study.registration.analysis.max_unknown)
        unchecked_weights = identity.unchecked_weights(self.study, self.model_id, provenance)
        if unchecked_weights:
            yield Remark(unchecked_weights)
        yield from provenance.remarks()


class _ArchiveProvider(Provider):
    """Evidence in another author's files, which the registration pins by their digests."""

    @abstractmethod
    def _files(self) -> list[str]:
        """List the paths of this evidence within the archive."""

    def downloads(self) -> list[Download]:
        archive = self.study.registration.archive
        if not archive:
            return []
        file_downloads = []
        for file in dict.fromkeys(self._files()):
            has_digest = partial(downloads.matches_pin, archive.files[file])
            name = f"{archive.folder}/{file}"
            file_downloads.append(Download(name, archive.url + file, has_digest))
        return file_downloads

    def is_offered(self) -> bool:
        return bool(self._files())

    def is_present(self) -> bool:
        return self.is_offered() and all(download.locate() for download in self.downloads())


class ArchivedStates(_ArchiveProvider):
    """Another author's hidden states, which are reduced to a fixture's arrays in each run."""

    level = Level.ARCHIVED_STATES
    remedy = "layerclaims fetch --states"

    def _files(self) -> list[str]:
        archived = self.spec.archived
        return [archived.states] if archived and archived.states else []

    @memoise
    def arrays(self) -> Arrays:
        (download,) = self.downloads()
        path = download.find()
        assert path  # A model uses a provider only if its evidence is present.
        assert self.spec.archived
        kind = self.study.kind
        pooling = kind.pooling(self.spec.pooling)
        array = load_states(path, self.spec.archived.array, kind.shape(self.spec.prompt))
        states = States.from_array(array, pooling)
        if self.spec.blocks not in (None, states.blocks):
            raise LayerclaimsError(
                f"{path}: has {states.blocks} blocks, but the registration gives {self.model_id} "
                f"{self.spec.blocks}. Correct `blocks`."
            )
        return kind.reduce(self.model_id, states, pooling, self.spec.prompt)


class ArchivedResults(_ArchiveProvider):
    """Another author's finished results, which `archives.py` reads."""

    level = Level.ARCHIVED_RESULTS
    remedy = "layerclaims fetch"

    def _files(self) -> list[str]:
        return list(self.spec.archived.results) if self.spec.archived else []


# The providers that a model tries, best first. The first is always that of its fixture.
ProviderClasses = tuple[type[FixtureProvider], *tuple[type[Provider], ...]]
ALL_PROVIDERS: ProviderClasses = (FixtureProvider, ArchivedStates, ArchivedResults)
