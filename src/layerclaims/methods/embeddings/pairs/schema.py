"""The registration of a study of sentence pairs."""

import itertools
from collections.abc import Iterator
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, ValidationInfo, model_validator

from layerclaims._schema import ColumnName, Count, Name, Section, SetName, is_stored
from layerclaims._words import listing
from layerclaims.claims.registration.schema import Analysis, Reference, Stimuli
from layerclaims.methods.embeddings.comparison.options import truncated_widths
from layerclaims.methods.sets import FileSet, SetRegistration
from layerclaims.models.layers import Layers, Position
from layerclaims.stats import geometry
from layerclaims.stats.arrays import Array
from layerclaims.stats.quantising import Int8, Precision

_KEYS_ONLY_FOR_FILES = {"columns", "labels", "group", "segment", "skip_unscored"}


class PairColumns(Section):
    """The columns of a file of pairs, each given by its name or by its position from 1.

    Attributes
    ----------
    first
        The column with the first sentence of each pair.
    second
        The column with the second sentence of each pair.
    score
        The column with each pair's score.
    label
        The column with each pair's label. If there is no score, the label serves as one.
    """

    first: ColumnName | None = None
    second: ColumnName | None = None
    score: ColumnName | None = None
    label: ColumnName | None = None


class PairSet(FileSet):
    """Pairs from a public corpus or from the user's file, and what the fixture keeps of them.

    Attributes
    ----------
    corpus
        A public corpus, which `layerclaims fetch` downloads. Give either this or `file`. A corpus
        takes no `columns`, `labels`, `group`, `segment` or `skip_unscored`.
    file
        The path of your table of pairs, from the project's root.
    columns
        Which columns to read, if they do not have the usual names.
    score_range
        The lowest and the highest possible score. The default is `[0, 5]`.
    labels
        The score that each label stands for, such as `{ same = 1, different = 0 }`.
    skip_unscored
        Whether to leave out the rows that have no score, as SemEval's files need. A remark counts
        them.
    label
        Take only the pairs that have this label.
    sample
        Take only this many pairs. They are those whose SHA-256 sorts first, so the order of the
        file does not matter.
    group
        The column that says which pairs were sampled together, such as those of one question.
        Intervals resample whole groups. Without it, pairs that share a sentence are a group.
    segment
        A column with up to 100 different values, such as languages. A claim with `parts = "sets"`
        then gives each value its own verdict.
    bins
        Named ranges of the score, each given by its lower edge on a scale from 0 to 1, as in
        `{ low = 0, high = 0.5 }`. The lowest edge must be 0. A file then needs `score_range` or
        `labels`.
    dimensions
        Whether the fixture keeps statistics of each dimension, which `pairs.preservation` and
        `pairs.peak_dimensions` need.
    vectors
        The layers at which the fixture keeps each sentence's vector, for `pairs.vectors`.
        `pairs.slice_statistic` needs `[-1]`.
    vectors_for
        The models whose fixtures keep those vectors. The default is all of them.
    """

    corpus: Literal["stsb", "snli"] | None = None
    file: str | None = None
    # How to read the file.
    columns: PairColumns = PairColumns()
    score_range: tuple[float, float] | None = None
    labels: dict[str, float] | None = None
    # Which pairs to take.
    skip_unscored: bool = False
    label: str | None = None
    sample: Count | None = None
    group: ColumnName | None = None
    segment: ColumnName | None = None
    # What the fixture keeps.
    bins: dict[Name, Annotated[float, Field(ge=0, le=1)]] = {}
    dimensions: bool = False
    vectors: tuple[Position, ...] = ()
    vectors_for: tuple[Name, ...] | None = None

    @model_validator(mode="after")
    def _check_keys_agree(self, info: ValidationInfo) -> Self:
        if (self.corpus is None) == (self.file is None):
            raise ValueError('give either corpus = "stsb" or "snli", or file = "data/pairs.csv"')

        file_keys = self.model_dump(include=_KEYS_ONLY_FOR_FILES, exclude_defaults=True)
        if self.corpus and file_keys and not is_stored(info):
            raise ValueError(
                f"{listing(file_keys)} cannot apply to a corpus, whose layout is fixed. "
                "Remove that, or use `file`"
            )

        if self.score_range:
            lowest, highest = self.score_range
            if lowest >= highest:
                raise ValueError("score_range takes the lowest score, then the highest")
        if self.bins and self.file and not (self.score_range or self.labels):
            raise ValueError("bins are on a 0 to 1 scale, so give the file's score_range too")
        if self.labels is not None and len(set(self.labels.values())) < 2:
            raise ValueError("labels needs two different scores, such as { yes = 1, no = 0 }")

        lower_edges = set(self.bins.values())
        if self.bins and (min(lower_edges) != 0 or len(lower_edges) < len(self.bins)):
            raise ValueError(
                "bins gives each bin's lower edge. The edges must all differ, and the lowest must "
                "be 0, as in { low = 0, high = 0.5 }"
            )
        return self

    @property
    def source(self) -> str:
        """The file's path or the corpus's name, for messages."""
        return str(self.file or self.corpus)

    def kept_layers(self, model: str) -> tuple[int | str, ...]:
        """Return the layers whose vectors the fixture of the model with this id keeps."""
        if self.vectors_for is None or model in self.vectors_for:
            return self.vectors
        return ()

    @property
    def edges(self) -> dict[str, float]:
        """Each bin's lower edge on the 0 to 1 scale, in order. By default one bin holds all."""
        if not self.bins:
            return {"all": 0.0}
        return {name: self.bins[name] for name in sorted(self.bins, key=self.bins.__getitem__)}

    def bin_numbers(self, scores: Array) -> Array:
        """Return the position in `edges` of the bin that holds each score."""
        return np.searchsorted(list(self.edges.values()), scores, side="right") - 1


class PairStimuli(Stimuli):
    """The `[stimuli]` table. Each sentence is pooled to one vector at every layer.

    Attributes
    ----------
    kind
        This value makes it a study of sentence pairs.
    sets
        The sets of pairs, by name.
    slices
        The number of slices into which the last layer's dimensions are split, by halving the front
        again and again. Five slices split 1,024 dimensions at 512, 256, 128 and 64.
    widths
        The numbers of leading dimensions to which an embedding is cut, as for a Matryoshka model.
        The default is the ends of the slices.
    layers
        The layers at which `pairs.quality` can be measured, to see whether the model could stop
        early.
    precisions
        The ways to store an embedding under which `pairs.quality` can be measured.
    int8
        How two int8 embeddings are compared. `"decoded"` compares the values that their buckets
        stand for, and `"buckets"` compares the buckets' own numbers.
    """

    kind: Literal["pairs"]
    sets: Annotated[dict[SetName, PairSet], Field(min_length=1)]
    slices: Annotated[int, Field(ge=1, le=12)] = 5
    widths: tuple[Count, ...] = ()
    layers: Layers = "last"
    precisions: tuple[Precision, ...] = ("float32",)
    int8: Int8 = "decoded"

    def slice_bounds(self, width: int) -> list[tuple[int, int]]:
        """Split a vector into `slices` runs of dimensions, by halving its front again and again.

        Three slices of 256 dimensions have the bounds (0, 64), (64, 128) and (128, 256).
        """
        return list(itertools.pairwise(geometry.halving_edges(width, self.slices)))

    def prefix_widths(self, width: int) -> list[int]:
        """List the widths that a vector is cut to. By default they are the ends of its slices."""
        requested = self.widths or [stop for _, stop in self.slice_bounds(width)]
        return truncated_widths(requested, width)


class PairAnalysis(Analysis):
    """The `analysis` table of a study of pairs.

    Attributes
    ----------
    min_pairs
        With fewer pairs than this, `pairs.quality` is undefined.
    """

    min_pairs: Annotated[int, Field(ge=4)] = 100


class PairRegistration(SetRegistration):
    stimuli: PairStimuli
    analysis: PairAnalysis = PairAnalysis()

    def _references(self) -> Iterator[Reference]:
        yield from super()._references()
        for name, spec in self.stimuli.sets.items():
            for model in spec.vectors_for or ():
                yield f"stimuli.sets.{name}.vectors_for", "model", model, self.model_ids
