"""Hold a study apart from its models: its registration, stimuli, lock and files."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.registration import loading
from layerclaims.claims.registration.basis import BasisComparison, NamedTable, code_affects_a_claim
from layerclaims.claims.registration.code import Code, ProjectFiles
from layerclaims.claims.registration.lock import Change, Lock, Meaning
from layerclaims.claims.registration.neighbours import with_neighbours
from layerclaims.claims.registration.schema import Registration
from layerclaims.claims.registration.versions import StudyHistory, Version
from layerclaims.claims.study.kind import Kind
from layerclaims.errors import LayerclaimsError

KindT = TypeVar("KindT", bound=Kind[Any])


class StudyDesign:
    """Everything that is decided about a study before any model runs.

    Parameters
    ----------
    path : The registration, which is ROOT/preregistration/NAME.toml.
    kinds : The class of each kind of study, by the value of `stimuli.kind`.

    Attributes
    ----------
    kind : The study's stimuli, as an instance of one of those classes.
    expected : The digest that `--claims-digest` requires of a model's weights, by the model's id.
    """

    def __init__(self, path: Path, kinds: Mapping[str, type[Kind[Any]]]) -> None:
        self.path = path
        self.name = path.stem
        self.root = path.parent.parent
        self.lock_path = path.with_suffix(".lock")
        self.fixture_folder = self.root / "fixtures" / self.name
        self.record_path = self.root / "reports" / "verdicts" / f"{self.name}.json"

        self._schemas = {name: kind.schema for name, kind in kinds.items()}
        as_written = loading.load(path, self._schemas)
        self.kind = kinds[as_written.stimuli.kind](path, as_written)
        self.registration: Registration = self.kind.completed()
        self.expected: dict[str, str] = {}

    def require(self, kind: type[KindT]) -> KindT:
        """Return the study's kind, and refuse a study whose stimuli are of another kind.

        Parameters
        ----------
        kind
            The class of the kind of study that a statistic needs.
        """
        if not isinstance(self.kind, kind):
            raise LayerclaimsError(
                f'{self.path}: this needs stimuli.kind = "{kind.name}", but the study\'s kind is '
                f'"{self.kind.name}". Use a function that is made for that kind.'
            )
        return self.kind

    def rng(self) -> np.random.Generator:
        """Make a new generator at the registered seed, so no result depends on the tests' order."""
        return np.random.default_rng(self.registration.analysis.seed)

    @memoise
    def test_files(self) -> list[Path]:
        """List the project's test modules that test this study's claims."""
        return ProjectFiles(self.root).tests(self.name, self.registration.claims)

    @memoise
    def code(self) -> Code:
        """Collect the source of the tests, the measurements and the modules that they import.

        Only the project's own modules are collected, and not those of libraries. Another test
        module or conftest is collected if it may change an object that those files use.
        """
        project_files = ProjectFiles(self.root)
        test_code = project_files.code(project_files.with_conftests(self.test_files()))
        return with_neighbours(project_files, test_code) | self.kind.code()

    def meaning(self, *, with_code: bool = True) -> Meaning:
        """Collect what a lock would cover now: the registration, its data's digests and its code.

        Parameters
        ----------
        with_code
            Whether to include the code.
        """
        code = self.code() if with_code else None
        return Meaning.of(self.registration, self.kind.data_digests(), code)

    def lock(self) -> Lock | None:
        """Read the study's lock, or return None if it has none."""
        return Lock.read(self.lock_path)

    def hub_name(self, model: str) -> str:
        """Return what the registration asks the Hub for, as "ID" or "ID@REVISION".

        The revision may be a branch, which can move.

        Parameters
        ----------
        model
            The model's id.
        """
        spec = self.registration.model(model)
        repository = spec.load or model
        return f"{repository}@{spec.revision}" if spec.revision else repository

    def pinned(self, model: str) -> str | None:
        """Return the commit that the lock holds a model to, or None if there is none.

        Parameters
        ----------
        model
            The model's id.
        """
        lock = self.lock()
        return lock.commits.get(self.hub_name(model)) if lock else None

    def pin(self, model: str, commit: str) -> None:
        """Record in the lock the commit of a registered model, unless one is recorded already.

        It does nothing if the study has no lock. The caller must hold the project's file lock.

        Parameters
        ----------
        model
            The model's id.
        commit
            The Hub commit that the model's weights came from.
        """
        lock = self.lock()
        if lock is None or model not in self.registration.model_ids:
            return
        hub_name = self.hub_name(model)
        is_pinned_by_registration = hub_name.endswith(commit)
        if not is_pinned_by_registration and hub_name not in lock.commits:
            lock.commits[hub_name] = commit
            lock.write(self.lock_path)

    def _changes_from(self, meaning: Meaning) -> list[Change]:
        """List the changes from an earlier version of the study to the present one."""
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

    def history(self) -> StudyHistory | None:
        """Rebuild each version of the study since its lock, or return None if it has no lock."""
        lock = self.lock()
        return StudyHistory.of(lock, self.edits_since_lock(), self._schemas) if lock else None

    def tables_read(self, claims: Iterable[str]) -> dict[str, set[NamedTable]]:
        """Find the sets, probes, experiments and measurements that each claim's test reads.

        Parameters
        ----------
        claims
            The ids of some of the study's claims.

        Returns
        -------
        dict
            For each id, the section and the name of each table of `stimuli` that its test reads.

        Examples
        --------
        >>> import layerclaims as lc
        >>> lc.open_study("induction-heads").tables_read(["exist"])
        {'exist': {NamedTable(section='experiments', name='scores')}}
        """
        present = Version.of(self.meaning(), self._schemas)
        return {claim: BasisComparison(claim, present, present).tables for claim in claims}

    def claims_unchanged_since(self, meaning: Meaning, claims: Iterable[str]) -> list[str]:
        """List the claims that would judge any evidence as they did in an earlier version.

        Parameters
        ----------
        meaning
            The earlier version of the study, as its method `meaning` gave it.
        claims
            The ids of the claims to consider.
        """
        earlier = Version.of(meaning, self._schemas)
        present = earlier.after(self._changes_from(meaning))
        return [
            claim for claim in claims if BasisComparison(claim, earlier, present).is_unchanged()
        ]

    @property
    def how_to_amend(self) -> str:
        """The advice that an error gives when the study has changed since its lock."""
        advice = f'Undo that, or run `layerclaims lock {self.name} --amend "the reason"`.'
        lock = self.lock()
        correction = lock.meaning.correction_behind(self.changes_since_lock()) if lock else None
        if correction:
            advice += f" If no file changed, that is a correction: {correction}."
        return advice
