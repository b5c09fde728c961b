"""A registration, with its stimuli, its lock and the places of its files."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from layerclaims._memo import memoise
from layerclaims.errors import LayerclaimsError, unknown
from layerclaims.evidence import downloads, pairs
from layerclaims.evidence.corpora import CORPORA
from layerclaims.evidence.fixtures import Arrays
from layerclaims.evidence.states import States, Stimulus
from layerclaims.registration import loading
from layerclaims.registration.lock import Change, Lock, Meaning
from layerclaims.registration.stimuli import PairSet
from layerclaims.study.model import Model


class Design(Protocol):
    """What one kind of stimuli asks of a model, and keeps of its states."""

    def stimuli(self, study: "Study") -> list[Stimulus]:
        """The texts to run, in the order of the states."""

    def shape(self, study: "Study") -> tuple[int, ...]:
        """The leading axes of another tool's array of states."""

    def recipe(self, model: Model) -> dict[str, Any]:
        """Everything in the stimuli that changes this model's fixture."""

    def reduce(self, model: Model, states: States, pooling: str) -> Arrays:
        """The arrays of the fixture."""

    def flags(self, model: Model) -> list[str]:
        """What a reader should know beside this model's verdicts."""


class Study:
    """One registration of a project.

    Attributes
    ----------
    name : The registration's file name, without `.toml`.
    registration : Its validated content.
    selected : The models of this run: the registered ones, or those named with `--model`.
    """

    def __init__(self, path: Path, design: Callable[[str], Design]) -> None:
        self.path, self.name, self.root = path, path.stem, path.parent.parent
        self.registration = loading.load(path)
        self.design = design(self.registration.stimuli.kind)
        self.lock_path = path.with_suffix(".lock")
        self.fixture_folder = self.root / "fixtures" / self.name
        self.record_path = self.root / "reports" / "verdicts" / f"{self.name}.json"
        self.selected = [self.model(each) for each in self.registration.model_ids]

    @memoise
    def model(self, name: str) -> Model:
        """The model of this id, registered or not."""
        return Model(self, name)

    def cohort(self, name: str) -> list[Model]:
        return [self.model(each) for each in self.registration.cohorts[name].models]

    def rng(self) -> np.random.Generator:
        """A new generator at the registered seed, so no result depends on the order of tests."""
        return np.random.default_rng(self.registration.analysis.seed)

    @property
    def sets(self) -> dict[str, PairSet]:
        stimuli = self.registration.stimuli
        return stimuli.sets if stimuli.kind == "pairs" else {}

    def set(self, name: str) -> PairSet:
        if name not in self.sets:
            raise LayerclaimsError(f"{self.path}: {unknown('set of pairs', name, self.sets)}.")
        return self.sets[name]

    @memoise
    def pairs(self, name: str) -> list[pairs.Pair]:
        """The pairs of one set, in the order of the fixtures."""
        spec = self.set(name)
        if spec.corpus:
            found = CORPORA[spec.corpus].load()
        else:
            settings = {field.name for field in dataclasses.fields(pairs.Layout)}
            scored = not spec.label or bool(spec.labels or spec.score_range)
            layout = pairs.Layout(**spec.model_dump(include=settings), scored=scored)
            found = pairs.read(self.root / str(spec.file), layout)
        if spec.label:
            labels = sorted({pair.label for pair in found if pair.label})
            found = [pair for pair in found if pair.label == pairs.label_key(spec.label)]
            if not found:
                cause = unknown("label", spec.label, labels[:20])
                raise LayerclaimsError(f"{self.path}: stimuli.sets.{name}.label: {cause}.")
        if len(found) < (spec.sample or 0):
            raise LayerclaimsError(
                f"{self.path}: stimuli.sets.{name}.sample: there are only {len(found)} pairs. "
                "Ask for fewer."
            )
        return found[: spec.sample]

    @memoise
    def data_digests(self) -> dict[str, str]:
        """A digest of each set's source. A corpus's is pinned, so the corpus need not be here."""
        return {
            name: CORPORA[spec.corpus].digest
            if spec.corpus
            else pairs.fingerprint(self.pairs(name))
            for name, spec in self.sets.items()
        }

    def meaning(self) -> Meaning:
        return Meaning.of(self.registration, self.data_digests())

    def lock(self) -> Lock | None:
        return Lock.read(self.lock_path)

    def changes_since_lock(self) -> list[Change]:
        """The changes to the registration and its data that no amendment covers."""
        lock = self.lock()
        return lock.meaning.changes_to(self.meaning()) if lock else []

    @property
    def how_to_amend(self) -> str:
        return f'Undo that, or run `layerclaims lock {self.name} --amend "the reason"`.'

    def archived(self, file: str) -> downloads.Download:
        archive = self.registration.archive
        assert archive
        is_genuine = functools.partial(downloads.matches, archive.files[file])
        return downloads.Download(f"{archive.folder}/{file}", archive.url + file, is_genuine)
