"""The registration of a study of values in templates."""

import re
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, ValidationInfo, field_validator, model_validator

from layerclaims._schema import Name, Section, is_stored
from layerclaims.claims.registration.schema import Analysis, Registration, Stimuli

PLACEHOLDER = "{N}"
_BRACED = re.compile(r"(\\[A-Za-z]+)?(\{[A-Z][A-Z\d_]*\})")  # after a command, it is LaTeX
MAX_STIMULI = 50_000
Magnitude = Annotated[float, Field(gt=0)]


class TemplateStimuli(Stimuli):
    """Each value is written into each template, and the state at its last token is kept."""

    kind: Literal["templates"]
    templates: Annotated[tuple[str, ...], Field(min_length=2)]
    values: Annotated[
        Annotated[tuple[Magnitude, ...], Tag("<list>")]
        | Annotated[dict[Name, Magnitude], Tag("<table>")],
        Discriminator(lambda given: "<table>" if isinstance(given, dict) else "<list>"),
    ]
    keep: Literal["all", "within-value"] = "all"

    @field_validator("templates")
    @classmethod
    def _one_placeholder(cls, templates: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        for template in templates:
            if template.count(PLACEHOLDER) != 1:
                raise ValueError(f"{template!r} must hold {PLACEHOLDER} exactly once")
            others = {name for command, name in _BRACED.findall(template) if not command}
            if (others := others - {PLACEHOLDER}) and not is_stored(info):
                raise ValueError(
                    f"{template!r} holds {min(others)}, which nothing fills in. Only {PLACEHOLDER} "
                    "is replaced, so write a template for each value of the other"
                )
        if len(set(templates)) < len(templates):
            raise ValueError("a template is listed twice. Remove the repeat")
        return templates

    @model_validator(mode="after")
    def _sized(self) -> Self:
        if len(self.written) < max(len(self.values), 2):
            raise ValueError("values must list at least two, and none twice")
        if len(self.values) * len(self.templates) > MAX_STIMULI:
            raise ValueError(f"values × templates exceeds {MAX_STIMULI:,}. Split the study")
        return self

    @property
    def written(self) -> dict[str, float]:
        """Each value as it is written, with its magnitude.

        A table has no order, so its entries are sorted by magnitude.
        """
        if isinstance(self.values, dict):
            return dict(sorted(self.values.items(), key=lambda entry: entry[::-1]))
        return {f"{Decimal(f'{value:.15g}'):f}": value for value in self.values}

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values), len(self.templates)


class Outliers(Section):
    factor: Annotated[float, Field(gt=1)]
    parts: tuple[Literal["eucl", "residual", "proj"], ...]


class TemplateAnalysis(Analysis):
    outliers: Outliers | None = None
    min_points: Annotated[int, Field(ge=2)] = 5
    covariates: dict[str, tuple[float, ...]] = {}


class TemplateRegistration(Registration):
    stimuli: TemplateStimuli
    analysis: TemplateAnalysis = TemplateAnalysis()

    @model_validator(mode="after")
    def _a_number_for_each_value(self) -> Self:
        for name, column in self.analysis.covariates.items():
            if len(column) != len(self.stimuli.values):
                raise ValueError(f"analysis.covariates.{name}: give one number for each value")
        return self
