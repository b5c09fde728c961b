"""Represent one model of a study by the best evidence that it has."""

import functools
from collections.abc import Callable

import numpy as np

from layerclaims._memo import memoise
from layerclaims.claims.evidence.fixtures import Arrays, Fixture
from layerclaims.claims.registration.levels import MODEL_LEVELS, WITH_STATES, Level
from layerclaims.claims.study.design import StudyDesign
from layerclaims.claims.study.providers import ALL_PROVIDERS, Provider, ProviderClasses
from layerclaims.errors import Defect, LayerclaimsError, MissingEvidence, Remark, unknown
from layerclaims.models import layers as layer_rules
from layerclaims.stats.arrays import Array


class Model:
    """One model's evidence for one study.

    It holds no weights, but reads the fixture that `layerclaims extract` wrote. Get one as a test's
    `model` argument or from `Study.model`, and pass it to a statistic.

    Attributes
    ----------
    id
        The Hub id, or the name of the folder that the model came from.
    study
        The study that the model belongs to.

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
        study: StudyDesign,
        name: str,
        peers: Callable[[str], "Model"],
        allowed: tuple[Level, ...] = MODEL_LEVELS,
        sources: ProviderClasses = ALL_PROVIDERS,
    ) -> None:
        self.study = study
        self.id = name
        self.spec = study.registration.model(name)
        self.registered = name in study.registration.model_ids
        self._peers = peers  # gets another model by its id, such as this one's baseline
        self._allowed_levels = allowed
        self._provider_classes = sources  # A rehearsal passes a provider of simulated evidence.

        self.extracted = sources[0](study, name)  # This is the provider of the model's fixture.
        self.providers: dict[Level, Provider] = {self.extracted.level: self.extracted}
        for provider_class in sources[1:]:
            self.providers[provider_class.level] = provider_class(study, name)

    def __repr__(self) -> str:
        return f"<Model {self.id}>"

    @functools.cached_property
    def label(self) -> str:
        """A short name, for test ids, tables and figures."""
        if self.spec.label:
            return self.spec.label
        short_name = self.id.rpartition("/")[2]
        for other_id in self.study.registration.model_ids:
            if other_id != self.id and other_id.rpartition("/")[2] == short_name:
                return self.id
        return short_name

    @memoise
    def restricted(self, allowed: tuple[Level, ...]) -> "Model":
        """Return this model as it is when only some levels of evidence may be used.

        Parameters
        ----------
        allowed
            The levels that may be used.
        """
        restricted = Model(self.study, self.id, self._peers, allowed, self._provider_classes)
        if self.level and restricted.level == self.level:
            return self  # It has the same evidence, and keeps the statistics that it has memoised.
        return restricted

    @property
    def baseline(self) -> "Model":
        """The model that the registration compares this one with."""
        if not self.spec.baseline:
            raise LayerclaimsError(
                f"{self.study.path}: this statistic compares a model with its baseline, so give "
                f'{self.id} a baseline = "ID".'
            )
        return self._peers(self.spec.baseline).restricted(self._allowed_levels)

    @functools.cached_property
    def level(self) -> Level | None:
        """The best evidence that is present, or None if there is none.

        From best to worst, the levels are "extraction", "archived states" and "archived results".
        """
        for level, provider in self.providers.items():
            if level in self._allowed_levels and provider.is_present():
                return level
        return None

    def has(self, level: Level) -> bool:
        """Say whether the model has evidence of a given level, or of a better one.

        Parameters
        ----------
        level
            "extraction", "archived states" or "archived results".
        """
        sufficient_levels = MODEL_LEVELS[: MODEL_LEVELS.index(level) + 1]  # The best comes first.
        return self.level in sufficient_levels

    def missing(self, *levels: Level) -> MissingEvidence:
        """Make the error that says how to get the cheapest evidence that this model can have.

        Parameters
        ----------
        levels
            The levels of evidence that would do. By default, any that the model may use.
        """
        cheapest: Provider = self.extracted
        for provider in reversed(self.providers.values()):  # The best evidence costs the most.
            if provider.level in (levels or self._allowed_levels) and provider.is_offered():
                cheapest = provider
                break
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
        arrays = self.providers[self.level].arrays() if self.level else None
        if arrays is None:
            raise self.missing(*WITH_STATES)
        defects = [finding for finding in self.inspection() if isinstance(finding, Defect)]
        if defects:
            raise defects[0].with_traceback(None)
        return arrays

    def array(self, name: str, remedy: str) -> Array:
        """Return one of the model's `arrays` in float64, or raise MissingEvidence.

        Parameters
        ----------
        name
            The array's key.
        remedy
            A sentence for the error, which says how to get the array if it was not kept.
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
        which
            The name of a window in the registration's `layers`, such as "primary"; "all" or "last";
            or a list of positions such as 3, -1 or "50%".
        """
        windows = self.study.registration.layers
        window_names = [*windows, *layer_rules.BUILT_IN]
        if isinstance(which, str) and which not in window_names:
            raise LayerclaimsError(f"{self.study.path}: {unknown('layers', which, window_names)}.")
        return layer_rules.select(which, windows, self.blocks)

    @memoise
    def inspection(self) -> list[Remark | Defect]:
        """List the remarks and the defects that a check of the model's evidence finds."""
        return list(self.providers[self.level].inspect()) if self.level else []

    def remarks(self) -> list[Remark]:
        """List the facts that a reader should know beside this model's verdicts."""
        return [finding for finding in self.inspection() if isinstance(finding, Remark)]
