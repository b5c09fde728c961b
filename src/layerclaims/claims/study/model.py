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

    It holds no weights, but reads the fixture that `layerclaims extract` wrote. Get one as a test's
    `model` argument or from `Study.model`, and pass it to a statistic.

    Attributes
    ----------
    id : The Hub id, or the name of the folder that the model came from.
    study : The study that the model belongs to.

    Examples
    --------
    >>> import layerclaims as lc
    >>> study = lc.open_study("scalar-variability")
    >>> model = study.model("openai-community/gpt2")
    >>> model.label, model.blocks, str(model.level)
    ('gpt2', 12, 'extraction')
    >>> model.layers("primary")
    [6, 7, 8, 9, 10, 11]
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
        """Return this model as it is when only some levels of evidence may be used.

        Parameters
        ----------
        allowed : The levels that may be used.
        """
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
        """The best evidence that is present, or None if there is none.

        From best to worst, the levels are "extraction", "archived states" and "archived results".
        """
        allowed = (each for each in self.providers.values() if each.level in self._allowed)
        return next((each.level for each in allowed if each.is_present()), None)

    def has(self, level: Level) -> bool:
        """Say whether the model has evidence of a given level, or of a better one.

        Parameters
        ----------
        level : "extraction", "archived states" or "archived results".
        """
        return self.level in MODEL_LEVELS[: MODEL_LEVELS.index(level) + 1]

    def missing(self, *levels: Level) -> MissingEvidence:
        """Make the error that says how to get the cheapest evidence that this model can have.

        Parameters
        ----------
        levels : The levels of evidence that would do. By default, any that the model may use.
        """
        wanted = (
            p for p in reversed(self.providers.values()) if p.level in (levels or self._allowed)
        )
        cheapest = next((each for each in wanted if each.is_offered()), self.extracted)
        return MissingEvidence(
            f"{self.label} has no {cheapest.level} here. Run `{cheapest.remedy}`."
        )

    def fixture(self) -> Fixture:
        """Load the fixture, and refuse one that is absent, damaged or unlike its registration."""
        if not self.extracted.is_present():
            raise self.missing(Level.EXTRACTION)
        return self.extracted.fixture()

    def arrays(self) -> Arrays:
        """Return the arrays that the study keeps of the model's states, by name.

        If the evidence has a Defect, that is raised instead.
        """
        found = self.providers[self.level].arrays() if self.level else None
        if found is None:
            raise self.missing(*WITH_STATES)
        for each in self.inspection():
            if isinstance(each, Defect):
                raise each.with_traceback(None)
        return found

    def array(self, name: str, remedy: str) -> Array:
        """Return one of the model's `arrays` in float64, or raise MissingEvidence.

        Parameters
        ----------
        name : The array's key.
        remedy : A sentence for the error, which says how to get the array if it was not kept.
        """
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
        """List the numbers of the layers in a window, for a model of this depth.

        Parameters
        ----------
        which : The name of a window in the registration's `layers`, such as "primary"; "all" or
            "last"; or a list of positions such as 3, -1 or "50%".
        """
        named = self.study.registration.layers
        if isinstance(which, str) and which not in (allowed := [*named, *layer_rules.BUILT_IN]):
            raise LayerclaimsError(f"{self.study.path}: {unknown('layers', which, allowed)}.")
        return layer_rules.select(which, named, self.blocks)

    @memoise
    def inspection(self) -> list[Remark | Defect]:
        """List the remarks and the defects that a check of the model's evidence finds."""
        return list(self.providers[self.level].inspect()) if self.level else []

    def remarks(self) -> list[Remark]:
        """List the facts that a reader should know beside this model's verdicts."""
        return [each for each in self.inspection() if isinstance(each, Remark)]
