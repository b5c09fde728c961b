"""One model of a study, and the best evidence that it has."""

import functools
from collections.abc import Callable

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.evidence.fixtures import Arrays, Fixture
from layerclaims.claims.registration.levels import MODEL_LEVELS, WITH_STATES, Level
from layerclaims.claims.study.design import Design
from layerclaims.claims.study.providers import OTHERS, Extracted, Provider
from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence, Remark, unknown
from layerclaims.models import layers as layer_rules
from layerclaims.stats.arrays import Array


class Model:
    """One model's evidence for one study.

    Attributes
    ----------
    id : The Hub id, or the name of the folder that the model came from.
    level : The evidence in use: "extraction", "archived states" or "archived results".
    """

    def __init__(
        self,
        study: Design,
        name: str,
        peers: Callable[[str], "Model"],
        allowed: tuple[Level, ...] = MODEL_LEVELS,
        sources: tuple[type[Extracted], *tuple[type[Provider], ...]] = (Extracted, *OTHERS),
    ) -> None:
        self.study, self.id, self._peers, self._allowed = study, name, peers, allowed
        self.spec = study.registration.model(name)
        self.registered = name in study.registration.model_ids
        self._sources, self.extracted = sources, sources[0](study, name)
        self.providers: dict[Level, Provider] = {
            each.level: each
            for each in (self.extracted, *(other(study, name) for other in sources[1:]))
        }

    def __repr__(self) -> str:
        return f"<Model {self.id}>"

    @functools.cached_property
    def label(self) -> str:
        """A short name, for test ids, tables and figures."""
        tail = self.id.rpartition("/")[2]
        others = (each for each in self.study.registration.model_ids if each != self.id)
        clash = any(each.rpartition("/")[2] == tail for each in others)
        return self.spec.label or (self.id if clash else tail)

    @memoise
    def restricted(self, allowed: tuple[Level, ...]) -> "Model":
        """This model, using only the given levels of evidence."""
        other = Model(self.study, self.id, self._peers, allowed, self._sources)
        return self if self.level and other.level == self.level else other

    @property
    def baseline(self) -> "Model":
        """The model that the registration compares this one with."""
        if not self.spec.baseline:
            raise LayerclaimsError(f'{self.study.path}: give {self.id} a baseline = "ID".')
        return self._peers(self.spec.baseline).restricted(self._allowed)

    @functools.cached_property
    def level(self) -> Level | None:
        allowed = (each for each in self.providers.values() if each.level in self._allowed)
        return next((each.level for each in allowed if each.is_present()), None)

    def has(self, level: Level) -> bool:
        """Whether the model has evidence of this level, or better."""
        return self.level in MODEL_LEVELS[: MODEL_LEVELS.index(level) + 1]

    def missing(self, *levels: Level) -> MissingEvidence:
        """The error that names the cheapest of `levels` that this model can have."""
        wanted = (
            p for p in reversed(self.providers.values()) if p.level in (levels or self._allowed)
        )
        cheapest = next((each for each in wanted if each.is_offered()), self.extracted)
        return MissingEvidence(
            f"{self.label} has no {cheapest.level} here. Run `{cheapest.remedy}`."
        )

    def fixture(self) -> Fixture:
        """The fixture, refused if it is absent, damaged or no longer fits the registration."""
        if not self.extracted.is_present():
            raise self.missing(Level.EXTRACTION)
        return self.extracted.fixture()

    def arrays(self) -> Arrays:
        """The kind's reduction of the model's states. Evidence with a defect gives none."""
        found = self.providers[self.level].arrays() if self.level else None
        if found is None:
            raise self.missing(*WITH_STATES)
        for each in self.inspection():
            if isinstance(each, Defect):
                raise each.with_traceback(None)
        return found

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
        if self.level is not Level.EXTRACTION:
            raise self.missing(Level.EXTRACTION)
        return self.fixture().provenance.blocks

    def layers(self, which: layer_rules.Layers = "all") -> list[int]:
        """The indices of a registered window of layers, such as "primary"."""
        named = self.study.registration.layers
        if isinstance(which, str) and which not in (allowed := [*named, *layer_rules.BUILT_IN]):
            raise LayerclaimsError(f"{self.study.path}: {unknown('layers', which, allowed)}.")
        return layer_rules.select(which, named, self.blocks)

    @memoise
    def inspection(self) -> list[Remark | Defect]:
        return list(self.providers[self.level].inspect()) if self.level else []

    def remarks(self) -> list[Remark]:
        """What a reader should know beside this model's verdicts."""
        return [each for each in self.inspection() if isinstance(each, Remark)]
