"""A study apart from its models: its registration, stimuli, lock and files."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.registration import loading
from layerclaims.claims.registration.basis import Comparison, code_affects_a_claim
from layerclaims.claims.registration.code import Code, Tree
from layerclaims.claims.registration.lock import Change, Lock, Meaning
from layerclaims.claims.registration.schema import Registration
from layerclaims.claims.registration.versions import History, Version
from layerclaims.claims.study.kind import Kind
from layerclaims.corrections import Correction
from layerclaims.errors import LayerclaimsError

K = TypeVar("K", bound=Kind[Any])


class Design:
    """What was decided about a study before any model ran."""

    def __init__(self, path: Path, kinds: Mapping[str, type[Kind[Any]]]) -> None:
        self.path, self.name, self.root = path, path.stem, path.parent.parent
        self._schemas = {name: kind.schema for name, kind in kinds.items()}
        written = loading.load(path, self._schemas)
        self.kind = kinds[written.stimuli.kind](path, written)
        self.registration: Registration = self.kind.completed()
        self.expected: dict[str, str] = {}  # the digests that this run was given, by model
        self.lock_path = path.with_suffix(".lock")
        self.fixture_folder = self.root / "fixtures" / self.name
        self.record_path = self.root / "reports" / "verdicts" / f"{self.name}.json"

    def require(self, kind: type[K]) -> K:
        """The study's kind, for a statistic that suits only that one."""
        if not isinstance(self.kind, kind):
            raise LayerclaimsError(f'{self.path}: this needs stimuli.kind = "{kind.name}".')
        return self.kind

    def rng(self) -> np.random.Generator:
        """A new generator at the registered seed, so no result depends on the order of tests."""
        return np.random.default_rng(self.registration.analysis.seed)

    @memoise
    def test_files(self) -> list[Path]:
        return Tree(self.root).tests(self.name, self.registration.claims)

    @memoise
    def code(self) -> Code:
        """That of the tests and the measurements, and of the project's modules that they import."""
        tree = Tree(self.root)
        return tree.code(tree.with_conftests(self.test_files())) | self.kind.code()

    def meaning(self, *, with_code: bool = True) -> Meaning:
        code = self.code() if with_code else None
        return Meaning.of(self.registration, self.kind.data_digests(), code)

    def lock(self) -> Lock | None:
        return Lock.read(self.lock_path)

    def hub_name(self, model: str) -> str:
        """What the registration asks the Hub for, which may be a branch that moves."""
        spec = self.registration.model(model)
        return "@".join(filter(None, [spec.load or model, spec.revision]))

    def pinned(self, model: str) -> str | None:
        """The commit that the lock holds a model to."""
        return lock.commits.get(self.hub_name(model)) if (lock := self.lock()) else None

    def pin(self, model: str, commit: str) -> None:
        """Hold a locked study's model to a commit, unless it is held. Hold the project's lock."""
        lock, name = self.lock(), self.hub_name(model)
        if lock and model in self.registration.model_ids and not name.endswith(commit):
            if name not in lock.commits:
                lock.commits[name] = commit
                lock.write(self.lock_path)

    def _changes_from(self, meaning: Meaning) -> list[Change]:
        present = self.meaning(with_code=meaning.code is not None)
        return meaning.changes_to(present, self._schemas)

    def edits_since_lock(self) -> list[Change]:
        """List every change to the registration, its data and its code since the last amendment."""
        lock = self.lock()
        return self._changes_from(lock.meaning) if lock else []

    def changes_since_lock(self) -> list[Change]:
        """List the changes that need an amendment.

        Edits to code that no claim can reach, such as a new figure, need none.
        """
        lock = self.lock()
        changes = self.edits_since_lock()
        if lock is None or not any(change.file for change in changes):
            return changes
        locked = Version.of(lock.meaning, self._schemas)
        if code_affects_a_claim(locked, locked.after(changes)):
            return changes
        return [change for change in changes if not change.file]

    def history(self) -> History | None:
        """Rebuild each version of the study since its lock, or return None if it has no lock."""
        lock = self.lock()
        return History.of(lock, self.edits_since_lock(), self._schemas) if lock else None

    def claims_unchanged_since(self, meaning: Meaning, claims: Iterable[str]) -> list[str]:
        """List those of `claims` that would judge any evidence as they did under `meaning`."""
        earlier = Version.of(meaning, self._schemas)
        present = earlier.after(self._changes_from(meaning))
        return [claim for claim in claims if Comparison(claim, earlier, present).is_unchanged()]

    @property
    def how_to_amend(self) -> str:
        said = f'Undo that, or run `layerclaims lock {self.name} --amend "the reason"`.'
        lock, changes = self.lock(), self.changes_since_lock()
        if lock and lock.meaning.is_outdated and any(c.field.startswith("data.") for c in changes):
            said += f" If no file changed, that is a correction: {Correction.TABLES}."
        return said
