"""The registration of a study of sentence pairs."""

import itertools
from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from layerclaims._schema import ColumnName, Count, Name, Section, SetName, is_stored
from layerclaims._words import listing
from layerclaims.claims.registration.schema import Analysis, Reference, Stimuli
from layerclaims.methods.sets import FileSet, SetRegistration
from layerclaims.models.layers import Layers, Position
from layerclaims.stats import geometry
from layerclaims.stats.quantising import Int8, Precision

_FOR_FILES = {"columns", "labels", "group", "segment", "skip_unscored"}


class Columns(Section):
    """Each column's name, or its position counted from 1."""

    first: str | Count | None = None
    second: str | Count | None = None
    score: str | Count | None = None
    label: str | Count | None = None


class PairSet(FileSet):
    """Pairs from a public corpus or from the user's file, and what the fixture keeps of them."""

    corpus: Literal["stsb", "snli"] | None = None
    file: str | None = None
    # How to read the file.
    columns: Columns = Columns()
    score_range: tuple[float, float] | None = None
    labels: dict[str, float] | None = None
    # Which pairs to take.
    skip_unscored: bool = False
    label: str | None = None
    sample: Count | None = None
    group: ColumnName | None = None
    segment: ColumnName | None = None
    # What to keep.
    bins: dict[Name, Annotated[float, Field(ge=0, le=1)]] = {}
    dimensions: bool = False
    vectors: tuple[Position, ...] = ()
    vectors_for: tuple[Name, ...] | None = None

    @model_validator(mode="after")
    def _coherent(self, info: ValidationInfo) -> Self:
        if (self.corpus is None) == (self.file is None):
            raise ValueError('give either corpus = "stsb" or "snli", or file = "data/pairs.csv"')
        given = self.model_dump(include=_FOR_FILES, exclude_defaults=True)
        if self.corpus and given and not is_stored(info):
            raise ValueError(
                f"{listing(given)} cannot apply to a corpus, whose layout is fixed. "
                "Remove that, or use `file`"
            )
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
    def source(self) -> str:
        return str(self.file or self.corpus)

    def kept_layers(self, model: str) -> tuple[int | str, ...]:
        """The layers whose vectors this model's fixture keeps."""
        return self.vectors if self.vectors_for is None or model in self.vectors_for else ()

    @property
    def edges(self) -> dict[str, float]:
        """Each bin's lower edge on the 0 to 1 scale, in order."""
        return dict(sorted(self.bins.items(), key=lambda entry: entry[1])) or {"all": 0.0}


class PairStimuli(Stimuli):
    """Each sentence is pooled to one vector at every layer."""

    kind: Literal["pairs"]
    sets: Annotated[dict[SetName, PairSet], Field(min_length=1)]
    slices: Annotated[int, Field(ge=1, le=12)] = 5
    widths: tuple[Count, ...] = ()
    layers: Layers = "last"
    precisions: tuple[Precision, ...] = ("float32",)
    int8: Int8 = "decoded"

    def slice_bounds(self, width: int) -> list[tuple[int, int]]:
        return list(itertools.pairwise(geometry.halving_edges(width, self.slices)))

    def prefix_widths(self, width: int) -> list[int]:
        """The widths that the last layer is cut to, ending with the full one."""
        wanted = self.widths or [stop for _, stop in self.slice_bounds(width)]
        return sorted({width, *(each for each in wanted if each < width)})


class PairAnalysis(Analysis):
    min_pairs: Annotated[int, Field(ge=4)] = 100


class PairRegistration(SetRegistration):
    stimuli: PairStimuli
    analysis: PairAnalysis = PairAnalysis()

    def _references(self) -> Iterator[Reference]:
        yield from super()._references()
        for name, pairs in self.stimuli.sets.items():
            for model in pairs.vectors_for or ():
                yield f"stimuli.sets.{name}.vectors_for", "model", model, self.model_ids
