"""Where a model's evidence comes from: one provider for each level."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import ClassVar

from layerclaims._memo import memoise
from layerclaims.claims.evidence import fixtures
from layerclaims.claims.evidence.fixtures import Arrays, Fixture, Provenance
from layerclaims.claims.registration.levels import Level
from layerclaims.claims.study import identity
from layerclaims.claims.study.design import Design
from layerclaims.datasets import downloads
from layerclaims.datasets.downloads import Download
from layerclaims.datasets.states import States, load_array
from layerclaims.errors import Defect, LayerclaimsError, Remark, StaleEvidence


class Provider(ABC):
    level: ClassVar[Level]

    def __init__(self, study: Design, model: str) -> None:
        self.study, self.model, self.spec = study, model, study.registration.model(model)

    @property
    @abstractmethod
    def remedy(self) -> str:
        """The command that gets this evidence."""

    @abstractmethod
    def is_offered(self) -> bool:
        """Whether the model can have this evidence."""

    @abstractmethod
    def is_present(self) -> bool: ...

    def downloads(self) -> list[Download]:
        return []

    def arrays(self) -> Arrays | None:
        """The kind's reduction of the model's states, if this evidence has states."""
        return None

    def inspect(self) -> Iterator[Remark | Defect]:
        if arrays := self.arrays():
            yield from self.study.kind.inspect(arrays, None)


class Extracted(Provider):
    """The fixture, which `extract` or `import` writes."""

    level = Level.EXTRACTION

    def __init__(self, study: Design, model: str) -> None:
        super().__init__(study, model)
        self.path = study.fixture_folder / fixtures.file_name(model)

    @property
    def remedy(self) -> str:
        return self._command(imported=self.study.kind.takes_only_runs)

    def _command(self, *, imported: bool) -> str:
        how = f"import {self.study.name} FILE" if imported else f"extract {self.study.name}"
        return f"layerclaims {how} --model {shlex.quote(self.model)}"

    def is_offered(self) -> bool:
        return True

    def is_present(self) -> bool:
        return self.path.exists()

    def stored(self) -> Provenance | None:
        """What the file says now, fresh or stale. None if it is absent or damaged."""
        with suppress(LayerclaimsError):
            return fixtures.read(self.path).provenance
        return None

    @memoise
    def fixture(self) -> Fixture:
        """The fixture, refused if it is damaged or no longer fits the registration."""
        fixture = fixtures.read(self.path)
        if cause := identity.staleness(self.study, self.model, fixture.provenance):
            remedy = self._command(imported=fixture.provenance.origin == "imported")
            raise StaleEvidence(f"{self.path}: stale, as {cause}. Run `{remedy}`.")
        return fixture

    def arrays(self) -> Arrays:
        return self.fixture().arrays

    def inspect(self) -> Iterator[Remark | Defect]:
        made, most = self.fixture().provenance, self.study.registration.analysis.max_unknown
        yield from self.study.kind.inspect(self.arrays(), made)
        yield from made.defects(most)
        if unchecked := identity.unchecked(self.study, self.model, made):
            yield Remark(unchecked)
        yield from made.remarks()


class _Archived(Provider):
    """Files of another author's, pinned by digest."""

    @abstractmethod
    def _files(self) -> list[str]: ...

    def downloads(self) -> list[Download]:
        archive = self.study.registration.archive
        if not archive:
            return []
        pins = {file: partial(downloads.matches, archive.files[file]) for file in self._files()}
        return [Download(f"{archive.folder}/{f}", archive.url + f, pin) for f, pin in pins.items()]

    def is_offered(self) -> bool:
        return bool(self._files())

    def is_present(self) -> bool:
        return self.is_offered() and all(each.locate() for each in self.downloads())


class ArchivedStates(_Archived):
    level = Level.ARCHIVED_STATES
    remedy = "layerclaims fetch --states"

    def _files(self) -> list[str]:
        archived = self.spec.archived
        return [archived.states] if archived and archived.states else []

    @memoise
    def arrays(self) -> Arrays:
        path, kind = self.downloads()[0].find(), self.study.kind
        assert path
        assert self.spec.archived
        pooling = kind.pooling(self.spec.pooling)
        array = load_array(path, self.spec.archived.array, kind.shape(self.spec.prompt))
        states = States.of(array, pooling)
        if self.spec.blocks not in (None, states.blocks):
            raise LayerclaimsError(f"{path}: has {states.blocks} blocks. Correct `blocks`.")
        return kind.reduce(self.model, states, pooling, self.spec.prompt)


class ArchivedResults(_Archived):
    level = Level.ARCHIVED_RESULTS
    remedy = "layerclaims fetch"

    def _files(self) -> list[str]:
        return list(self.spec.archived.results) if self.spec.archived else []


OTHERS = (ArchivedStates, ArchivedResults)  # what may stand in for a fixture, best first
