"""The registration of a study of retrieval."""

from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from layerclaims._schema import ColumnName, Count, Section, SetName
from layerclaims._words import listing
from layerclaims.claims.registration.schema import Analysis, Stimuli
from layerclaims.methods.sets import FileSet, SetRegistration
from layerclaims.models.layers import Layers, Position
from layerclaims.stats.quantising import Int8, Precision

_FOR_A_CORPUS = {"corpus", "sample", "hard_negatives"}


class RetrievalColumns(Section):
    query_id: ColumnName | None = None
    query: ColumnName | None = None
    document_id: ColumnName | None = None
    title: ColumnName | None = None
    document: ColumnName | None = None
    relevance: ColumnName | None = None


class DataFile(FileSet):
    """One of a set's three files, with settings of its own in place of the set's."""

    file: str


File = Annotated[
    Annotated[str, Tag("<name>")] | Annotated[DataFile, Tag("<table>")],
    Discriminator(lambda given: "<name>" if isinstance(given, str) else "<table>"),
]


class RetrievalSet(FileSet):
    """Documents, queries and judgements, from one of four kinds of source."""

    corpus: Literal["scifact"] | None = None
    folder: str | None = None
    split: SetName = "test"
    documents: File | None = None
    queries: File | None = None
    judgements: File | None = None
    file: str | None = None
    # How to read them.
    columns: RetrievalColumns = RetrievalColumns()
    skip_empty: bool = False
    skip_unjudged: bool = True
    absent_documents: bool = False
    ignore_identical_ids: bool | None = None
    group: ColumnName | None = None
    segment: ColumnName | None = None
    # Which documents to take.
    sample: Count | None = None
    hard_negatives: Annotated[int, Field(ge=0, le=100)] = 0

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        files = [self.documents, self.queries, self.judgements]
        sources = [self.corpus, self.folder, self.file, any(files)]
        if sum(map(bool, sources)) != 1 or files != sorted(files, key=bool):
            raise ValueError(
                "give one of folder, in BEIR's layout; documents, queries and judgements, of which "
                "runs need only the last; file, a table of query, document and relevance; or "
                'corpus = "scifact"'
            )
        given = self.model_dump(exclude_defaults=True).keys()
        if self.corpus and (others := sorted(given - _FOR_A_CORPUS)):
            raise ValueError(f"{listing(others)} cannot apply to a corpus. Remove that")
        if self.file and given & {"sample", "hard_negatives"}:
            raise ValueError(
                "a `file` lists each query's documents, so remove sample and hard_negatives"
            )
        if self.is_for_runs and given & {"sample", "hard_negatives"}:
            raise ValueError("sample and hard_negatives need documents. Name their file")
        if self.judgements and not self.queries and given & {"group", "segment"}:
            raise ValueError("group and segment are columns of the queries. Name their file")
        if "split" in given and not self.folder:
            raise ValueError("split chooses among the judgements of a folder. Remove it")
        return self

    @property
    def is_for_runs(self) -> bool:
        return bool(self.judgements and not self.documents)

    @property
    def source(self) -> str:
        files = listing(
            getattr(f, "file", f) for f in (self.documents, self.queries, self.judgements) if f
        )
        return self.corpus or self.folder or self.file or files


class View(Section):
    """One layer's vectors in float32, changed in these ways and in this order."""

    layer: Position = -1
    centred: bool = False
    dimensions: tuple[Position, Position] = (0, "100%")
    random: Annotated[int, Field(ge=1, le=200)] | None = None
    equalised: Annotated[int, Field(ge=2, le=12)] | None = None


class RetrievalStimuli(Stimuli):
    """Every layer is searched at every width and precision."""

    kind: Literal["retrieval"]
    sets: Annotated[dict[SetName, RetrievalSet], Field(min_length=1)]
    layers: Layers = "last"
    widths: tuple[Count, ...] = ()
    precisions: tuple[Precision, ...] = ("float32",)
    int8: Int8 = "decoded"
    rescore: Annotated[int, Field(ge=1, le=20)] | None = None
    depth: Annotated[int, Field(ge=10, le=1000)] = 100
    views: dict[SetName, View] = {}


class RetrievalAnalysis(Analysis):
    min_queries: Annotated[int, Field(ge=2)] = 30


class RetrievalRegistration(SetRegistration):
    stimuli: RetrievalStimuli
    analysis: RetrievalAnalysis = RetrievalAnalysis()
