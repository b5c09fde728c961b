"""Which evidence a model has, and reading it once it is known to fit the registration."""

import functools
import json
import shlex
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from layerclaims._files import differences
from layerclaims._memo import memoise
from layerclaims.errors import LayerclaimsError, MissingEvidence, StaleEvidence, unknown
from layerclaims.evidence import fixtures
from layerclaims.evidence.fixtures import Arrays, Fixture
from layerclaims.evidence.states import TARGET, States, load_array
from layerclaims.registration import layers as layer_rules
from layerclaims.registration.levels import MODEL_LEVELS, Level
from layerclaims.stats.estimate import Array

if TYPE_CHECKING:
    from layerclaims.study.study import Study


class Model:
    """One model's evidence for one study.

    Attributes
    ----------
    id : The Hub id, or the name of the folder that the model came from.
    study : The study.
    level : The evidence in use: "extraction", Level.ARCHIVED_STATES or Level.ARCHIVED_RESULTS.
    """

    def __init__(
        self, study: "Study", name: str, allowed: tuple[Level, ...] = MODEL_LEVELS
    ) -> None:
        self.study, self.id, self._allowed = study, name, allowed
        self.spec = study.registration.model(name)
        self.registered = name in study.registration.model_ids
        self.fixture_path = study.fixture_folder / fixtures.file_name(name)

    def __repr__(self) -> str:
        return f"<Model {self.id}>"

    @property
    def label(self) -> str:
        """A short name, for test ids, tables and figures."""
        tail = self.id.rpartition("/")[2]
        others = (each for each in self.study.registration.model_ids if each != self.id)
        clash = any(each.rpartition("/")[2] == tail for each in others)
        return self.spec.label or (self.id if clash else tail)

    @memoise
    def restricted(self, allowed: tuple[Level, ...]) -> "Model":
        """This model, using only the given levels of evidence."""
        other = Model(self.study, self.id, allowed)
        return self if self.level and other.level == self.level else other

    @property
    def baseline(self) -> "Model":
        """The model that the registration compares this one with."""
        if not self.spec.baseline:
            raise LayerclaimsError(f'{self.study.path}: give {self.id} a baseline = "ID".')
        return self.study.model(self.spec.baseline).restricted(self._allowed)

    def has(self, level: Level) -> bool:
        archived = self.spec.archived
        if level == Level.EXTRACTION or not archived:
            return level == Level.EXTRACTION and self.fixture_path.exists()
        files = archived.results if level == Level.ARCHIVED_RESULTS else [archived.states or ""]
        return all(f and self.study.archived(f).locate() for f in files) and bool(files)

    @functools.cached_property
    def level(self) -> Level | None:
        return next(
            (each for each in MODEL_LEVELS if each in self._allowed and self.has(each)), None
        )

    def remedy(self, level: Level) -> str:
        """The command that gets a level of evidence."""
        if level == Level.EXTRACTION:
            return f"layerclaims extract {self.study.name} --model {shlex.quote(self.id)}"
        return (
            "layerclaims fetch --states" if level == Level.ARCHIVED_STATES else "layerclaims fetch"
        )

    def missing(self, *levels: Level) -> MissingEvidence:
        """The error that names the cheapest of `levels` that this model can have."""
        archived = self.spec.archived
        offered: list[Level] = []
        if archived:
            offered += [Level.ARCHIVED_RESULTS] if archived.results else []
            offered += [Level.ARCHIVED_STATES] if archived.states else []
        level: Level = next(
            (e for e in offered if e in (levels or self._allowed)), Level.EXTRACTION
        )
        return MissingEvidence(f"{self.label} has no {level} here. Run `{self.remedy(level)}`.")

    def recipe(self) -> dict[str, Any]:
        """What the registration fixes about this model's fixture."""
        spec = self.spec
        fixed = spec.model_dump(include={"prompt", "max_tokens", "random_seed"})
        if self.study.sets:
            fixed["pooling"] = spec.pooling or ("mean" if self.registered else None)
        if not self.registered:  # its user chooses whatever the study leaves open
            fixed = {key: value for key, value in fixed.items() if value is not None}
        fixed |= spec.model_dump(include={"dtype", "revision", "load"}, exclude_none=True)
        recipe = {"stimuli": self.study.design.recipe(self), **fixed}
        return dict(json.loads(json.dumps(recipe)))

    @memoise
    def fixture(self) -> Fixture:
        """The fixture, refused if it is damaged or no longer fits the registration."""
        fixture = fixtures.read(self.fixture_path)
        made = fixture.provenance
        wanted: dict[str, Any] = {
            "stimuli.kind": self.study.registration.stimuli.kind,
            "model": self.id,
            "blocks": self.spec.blocks or made.blocks,
            **self.recipe(),
        }
        actual = {
            "stimuli.kind": "pairs" if "sets" in made.recipe["stimuli"] else "templates",
            **made.model_dump(include={"model", "blocks", "dtype"}),
            **made.recipe,
        }
        if wanted.get("revision") == made.revision:
            actual["revision"] = made.revision
        for field, old, new in differences({key: actual.get(key) for key in wanted}, wanted):
            if field.endswith(".digest") and old and new:
                spec = self.study.sets[field.split(".")[2]]
                field, old, new = f"the digest of {spec.file or spec.corpus}", old[:8], new[:8]
            if isinstance(old, list) and isinstance(new, list):
                old, new = next((a, b) for a, b in zip_longest(old, new) if a != b)
            old, new = ("absent" if each is None else f"{each!r:.120}" for each in (old, new))
            raise StaleEvidence(
                f"{self.fixture_path}: stale, as {field} is {old} in the fixture and "
                f"{new} in the registration. Run `{self.remedy(Level.EXTRACTION)}`."
            )
        return fixture

    @memoise
    def arrays(self) -> Arrays:
        """The fixture's arrays, or the same reduction of the archived states."""
        if self.level == Level.EXTRACTION:
            return self.fixture().arrays
        archived = self.spec.archived
        if self.level != Level.ARCHIVED_STATES or not archived or not archived.states:
            raise self.missing(Level.EXTRACTION, Level.ARCHIVED_STATES)
        path, design = self.study.archived(archived.states).find(), self.study.design
        assert path
        states = States.of(load_array(path, archived.array, design.shape(self.study)), TARGET)
        if self.spec.blocks not in (None, states.blocks):
            raise LayerclaimsError(f"{path}: has {states.blocks} blocks. Correct `blocks`.")
        return design.reduce(self, states, TARGET)

    def array(self, name: str, remedy: str) -> Array:
        """One of `arrays`, in float64; `remedy` says how to get it if it was not kept."""
        if name not in self.arrays():
            raise MissingEvidence(f"The evidence for {self.label} lacks {name}. {remedy}")
        return self.arrays()[name].astype(np.float64)

    @property
    def blocks(self) -> int:
        """The number of blocks. The hidden states are numbered from 0 to this."""
        if self.spec.blocks:
            return self.spec.blocks
        if self.level != Level.EXTRACTION:
            raise self.missing(Level.EXTRACTION)
        return self.fixture().provenance.blocks

    def layers(self, which: layer_rules.Layers = "all") -> list[int]:
        """The indices of a registered window of layers, such as "primary"."""
        named = self.study.registration.layers
        if isinstance(which, str) and which not in (allowed := [*named, *layer_rules.BUILT_IN]):
            raise LayerclaimsError(f"{self.study.path}: {unknown('layers', which, allowed)}.")
        return layer_rules.select(which, named, self.blocks)

    @memoise
    def flags(self) -> list[str]:
        """What a reader should know beside this model's verdicts."""
        if self.level not in (Level.EXTRACTION, Level.ARCHIVED_STATES):
            return []
        found = self.study.design.flags(self)
        if self.level == Level.EXTRACTION:
            made = self.fixture().provenance
            if made.truncated:
                found.append(f"{made.truncated:,} texts were cut at {made.max_tokens} tokens")
            if made.origin == "imported":
                found.append("its states were imported from another tool")
            if made.dtype in ("float16", "bfloat16"):
                found.append(f"its states are in {made.dtype}")
        return found
