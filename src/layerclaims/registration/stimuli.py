"""The two kinds of stimuli: values in templates, and pairs of sentences."""

from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, StringConstraints, Tag, field_validator, model_validator

from layerclaims.registration.base import Count, Name, Section
from layerclaims.registration.layers import Position

PLACEHOLDER = "{N}"
MAX_STIMULI = 50_000
Magnitude = Annotated[float, Field(gt=0)]
SetName = Annotated[str, StringConstraints(pattern=r"^[\w-]+$")]


class Templates(Section):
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
    def _one_placeholder(cls, templates: tuple[str, ...]) -> tuple[str, ...]:
        for template in templates:
            if template.count(PLACEHOLDER) != 1:
                raise ValueError(f"{template!r} must hold {PLACEHOLDER} exactly once")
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
        return {f"{value:.15g}": value for value in self.values}


class Columns(Section):
    """Each column's name, or its position counted from 1."""

    first: str | Count | None = None
    second: str | Count | None = None
    score: str | Count | None = None
    label: str | Count | None = None


class PairSet(Section):
    """Pairs from a public corpus or from the user's file, and what the fixture keeps of them."""

    corpus: Literal["stsb", "snli"] | None = None
    file: str | None = None
    # How to read the file.
    columns: Columns = Columns()
    header: bool = True
    delimiter: Annotated[str, StringConstraints(min_length=1, max_length=1)] | None = None
    quotes: bool | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    score_range: tuple[float, float] | None = None
    labels: dict[str, float] | None = None
    # Which pairs to take.
    label: str | None = None
    sample: Count | None = None
    # What to keep.
    bins: dict[Name, Annotated[float, Field(ge=0, le=1)]] = {}
    dimensions: bool = False
    vectors: tuple[Position, ...] = ()
    vectors_for: tuple[Name, ...] | None = None

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if (self.corpus is None) == (self.file is None):
            raise ValueError('give either corpus = "stsb" or "snli", or file = "data/pairs.csv"')
        if self.score_range and self.score_range[0] >= self.score_range[1]:
            raise ValueError("score_range takes the lowest score, then the highest")
        if self.bins and self.file and not (self.score_range or self.labels):
            raise ValueError("bins are on a 0 to 1 scale, so give the file's score_range too")
        if self.labels is not None and len(set(self.labels.values())) < 2:
            raise ValueError("labels needs two different scores, such as { yes = 1, no = 0 }")
        if self.bins and (
            min(self.bins.values()) != 0 or len(set(self.bins.values())) < len(self.bins)
        ):
            raise ValueError("bins gives each bin's own lower edge, and the first is 0")
        return self

    @property
    def edges(self) -> dict[str, float]:
        """Each bin's lower edge on the 0 to 1 scale, in order."""
        return dict(sorted(self.bins.items(), key=lambda entry: entry[1])) or {"all": 0.0}


class Pairs(Section):
    """Each sentence is pooled to one vector at every layer."""

    kind: Literal["pairs"]
    sets: Annotated[dict[SetName, PairSet], Field(min_length=1)]
    slices: Annotated[int, Field(ge=1, le=12)] = 5
    widths: tuple[Count, ...] = ()
