"""The registration of a study of values in templates."""

import re
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, ValidationInfo, field_validator, model_validator

from layerclaims._schema import Name, Section, is_stored
from layerclaims.claims.registration.schema import Analysis, Registration, Stimuli

PLACEHOLDER = "{N}"
# It matches a name such as {UNIT}, and any command before it that would make it LaTeX: \mathbb{R}.
_BRACED_NAME = re.compile(r"(\\[A-Za-z]+)?(\{[A-Z][A-Z\d_]*\})")
MAX_STIMULI = 50_000
Magnitude = Annotated[float, Field(gt=0)]


def _other_placeholders(template: str) -> set[str]:
    """Find what looks like a placeholder in a template, but is not the one that gets filled in."""
    names = {name for latex_command, name in _BRACED_NAME.findall(template) if not latex_command}
    return names - {PLACEHOLDER}


def _in_plain_digits(value: float) -> str:
    """Write a number as a sentence would, such as "1000000" and not "1e+06" or "1000000.0"."""
    return format(Decimal(f"{value:.15g}"), "f")


class TemplateStimuli(Stimuli):
    """Each value is written into each template, and the state at its last token is kept.

    Attributes
    ----------
    kind
        This value makes it a study of values in templates.
    templates
        The sentences. Each must contain `{N}` exactly once, and no other placeholder such as `{M}`.
    values
        The values that take the place of `{N}`. Give a list of positive numbers, which are written
        in digits, or a table from words to their magnitudes, such as
        `{ "a dozen" = 12, "a score" = 20 }`. Values times templates may not exceed 50,000.
    keep
        What the fixture keeps. `"within-value"` keeps only how each value's states differ from one
        another. That makes a smaller fixture, which allows only the measure `"eucl"`.
    """

    kind: Literal["templates"]
    templates: Annotated[tuple[str, ...], Field(min_length=2)]
    values: Annotated[
        Annotated[tuple[Magnitude, ...], Tag("<list>")]
        | Annotated[dict[Name, Magnitude], Tag("<table>")],
        Discriminator(lambda values: "<table>" if isinstance(values, dict) else "<list>"),
    ]
    keep: Literal["all", "within-value"] = "all"

    @field_validator("templates")
    @classmethod
    def _check_templates(cls, templates: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        for template in templates:
            if template.count(PLACEHOLDER) != 1:
                raise ValueError(f"{template!r} must hold {PLACEHOLDER} exactly once")
            unfilled = _other_placeholders(template)
            if unfilled and not is_stored(info):  # A study that is already locked must still open.
                raise ValueError(
                    f"{template!r} holds {min(unfilled)}, which nothing fills in. Only "
                    f"{PLACEHOLDER} is replaced, so write a template for each value of the other"
                )
        if len(set(templates)) < len(templates):
            raise ValueError("a template is listed twice. Remove the repeat")
        return templates

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        has_repeats = len(self.written) < len(self.values)
        if has_repeats or len(self.values) < 2:
            raise ValueError("values must list at least two, and none twice")
        if len(self.values) * len(self.templates) > MAX_STIMULI:
            raise ValueError(f"values × templates exceeds {MAX_STIMULI:,}. Split the study")
        return self

    @property
    def written(self) -> dict[str, float]:
        """Map the text of each value to its magnitude, in the order of the study's arrays.

        A list keeps its own order. A table has none, so its entries are sorted by magnitude.
        """
        if not isinstance(self.values, dict):
            return {_in_plain_digits(value): value for value in self.values}
        by_magnitude = sorted((magnitude, text) for text, magnitude in self.values.items())
        return {text: magnitude for magnitude, text in by_magnitude}

    @property
    def shape(self) -> tuple[int, int]:
        """The number of values and the number of templates."""
        return len(self.values), len(self.templates)


class OutlierRule(Section):
    """A rule that leaves unusually large spreads out of the fit of an exponent.

    Attributes
    ----------
    factor
        A value is left out if its spread V is more than this many times the median V of its layer.
    parts
        The measures of spread to which the rule applies.
    """

    factor: Annotated[float, Field(gt=1)]
    parts: tuple[Literal["eucl", "residual", "proj"], ...]


class TemplateAnalysis(Analysis):
    """The `analysis` table of a study of templates.

    Attributes
    ----------
    outliers
        A rule that leaves unusually large spreads out of the fit. By default none is left out.
    min_points
        An exponent is undefined if fewer than this many values have a spread above zero.
    covariates
        Named lists with one number for each value, such as its frequency in a corpus. They follow
        the order of `values`, or the order of magnitude if `values` is a table.
    """

    outliers: OutlierRule | None = None
    min_points: Annotated[int, Field(ge=2)] = 5
    covariates: dict[str, tuple[float, ...]] = {}


class TemplateRegistration(Registration):
    """A whole registration whose `stimuli.kind` is "templates"."""

    stimuli: TemplateStimuli
    analysis: TemplateAnalysis = TemplateAnalysis()

    @model_validator(mode="after")
    def _check_covariates(self) -> Self:
        for name, column in self.analysis.covariates.items():
            if len(column) != len(self.stimuli.values):
                raise ValueError(f"analysis.covariates.{name}: give one number for each value")
        return self
