"""The registration of a study of retrieval."""

from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from layerclaims._schema import ColumnName, Count, Section, SetName
from layerclaims._words import listing
from layerclaims.claims.registration.schema import Analysis, Stimuli
from layerclaims.methods.sets import FileSet, SetRegistration
from layerclaims.models.layers import Layers, Position
from layerclaims.stats.quantising import Int8, Precision

_KEYS_THAT_CHOOSE_DOCUMENTS = {"sample", "hard_negatives"}
_KEYS_FOR_A_CORPUS = {"corpus", *_KEYS_THAT_CHOOSE_DOCUMENTS}


class RetrievalColumns(Section):
    """The columns of a set's files, each given by its name or by its position from 1.

    Attributes
    ----------
    query_id
        The column with each query's id.
    query
        The column with each query's text.
    document_id
        The column with each document's id.
    title
        The column with each document's title, which goes before its text with a space between.
    document
        The column with each document's text.
    relevance
        The column with each judgement's grade of relevance.
    """

    query_id: ColumnName | None = None
    query: ColumnName | None = None
    document_id: ColumnName | None = None
    title: ColumnName | None = None
    document: ColumnName | None = None
    relevance: ColumnName | None = None


class DataFile(FileSet):
    """One of a set's three files, with its own settings for how it is written.

    Attributes
    ----------
    file
        The file's path from the project's root.
    """

    file: str


# A file is given by its path, or by a table that also says how it is written.
PathOrTable = Annotated[
    Annotated[str, Tag("<name>")] | Annotated[DataFile, Tag("<table>")],
    Discriminator(lambda value: "<name>" if isinstance(value, str) else "<table>"),
]


class RetrievalSet(FileSet):
    """Documents, queries and judgements, from exactly one of four sources.

    Attributes
    ----------
    corpus
        A public corpus, which `layerclaims fetch` downloads. Beside it you may give only `sample`
        and `hard_negatives`.
    folder
        The path of a folder in BEIR's layout, from the project's root.
    split
        Which of the judgements in the `folder` to use.
    documents
        The file of documents. Leave it out if you only import the runs of a search system.
    queries
        The file of queries. It is needed with `documents`, `group` or `segment`.
    judgements
        The file that says how relevant some documents are to each query. It may be a table or
        TREC's qrels.
    file
        The path of one table with a query, a document and a relevance in each row. Each query then
        ranks only the documents of its own rows.
    columns
        Which columns to read, if they do not have the usual names.
    skip_empty
        Whether to allow documents that have no text. No search finds them, so those that are
        relevant count as misses.
    skip_unjudged
        Whether to leave out a query that has no judgement. With `false`, such a query is an error.
    absent_documents
        Whether to allow judgements of documents that are not in the file. Those that are relevant
        count as misses.
    ignore_identical_ids
        Whether a query skips the document that has its own id, as BEIR's evaluation does. In a
        `folder` it does by default. Elsewhere it does if that document also has the query's text,
        and is not relevant. You must set this key if the default would lose many relevant
        documents, or if a run lists many queries as their own best document.
    group
        The column of the queries that says which were sampled together. Intervals resample whole
        groups. Queries with the same text are always one group.
    segment
        A column of the queries with up to 100 different values, such as languages. A claim with
        `parts = "sets"` then gives each value its own verdict.
    sample
        Search only this many documents. The judged documents and the hard negatives are always
        kept, and the rest are chosen by the hash of their ids.
    hard_negatives
        The number of hard negatives for each query, which the metric `"wins"` needs. They are the
        documents with the highest BM25 score that are not judged relevant.
    """

    corpus: Literal["scifact"] | None = None
    folder: str | None = None
    split: SetName = "test"
    documents: PathOrTable | None = None
    queries: PathOrTable | None = None
    judgements: PathOrTable | None = None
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
    def _check_keys_agree(self) -> Self:
        self._check_one_source()
        keys = self.model_dump(exclude_defaults=True).keys()
        if self.corpus and keys - _KEYS_FOR_A_CORPUS:
            misplaced = listing(sorted(keys - _KEYS_FOR_A_CORPUS))
            raise ValueError(f"{misplaced} cannot apply to a corpus. Remove that")
        if self.file and keys & _KEYS_THAT_CHOOSE_DOCUMENTS:
            raise ValueError(
                "a `file` lists each query's documents, so remove sample and hard_negatives"
            )
        if self.is_for_runs and keys & _KEYS_THAT_CHOOSE_DOCUMENTS:
            raise ValueError("sample and hard_negatives need documents. Name their file")
        if self.judgements and not self.queries and keys & {"group", "segment"}:
            raise ValueError("group and segment are columns of the queries. Name their file")
        if "split" in keys and not self.folder:
            raise ValueError("split chooses among the judgements of a folder. Remove it")
        return self

    def _check_one_source(self) -> None:
        has_separate_files = bool(self.documents or self.queries or self.judgements)
        source_count = sum(map(bool, [self.corpus, self.folder, self.file, has_separate_files]))
        lacks_queries = self.documents and not self.queries
        lacks_judgements = self.queries and not self.judgements
        if source_count != 1 or lacks_queries or lacks_judgements:
            raise ValueError(
                "give one of these: (1) folder, for a folder in BEIR's layout; (2) documents, "
                "queries and judgements, for three files, where judgements alone will do if you "
                "only import runs; (3) file, for one table of query, document and relevance; "
                '(4) corpus = "scifact"'
            )

    @property
    def is_for_runs(self) -> bool:
        """Whether the set has no documents to embed, so that it can only score imported runs."""
        return bool(self.judgements and not self.documents)

    @property
    def source(self) -> str:
        """The corpus's name, or the paths of the set's folder or files, for messages."""
        paths = []
        for file in (self.documents, self.queries, self.judgements):
            if file:
                paths.append(file if isinstance(file, str) else file.file)
        return self.corpus or self.folder or self.file or listing(paths)


class View(Section):
    """An extra search, with one layer's vectors in float32 changed in these ways, in this order.

    Attributes
    ----------
    layer
        The layer whose vectors are searched.
    centred
        Whether the documents' mean vector is subtracted from every vector.
    dimensions
        The first dimension to keep, and the one after the last. `["50%", "100%"]` keeps the second
        half. Both are boundaries, from 0 to the width. So -1 is the end, and `[-65, -1]` keeps the
        last 64 dimensions.
    random
        Run the search this many times, and average the results. Each run keeps as many dimensions
        as `dimensions` spans, but picks them at random from the whole vector.
    equalised
        Split the vector into this many slices by halving its front again and again, and give each
        slice unit norm.
    """

    layer: Position = -1
    centred: bool = False
    dimensions: tuple[Position, Position] = (0, "100%")
    random: Annotated[int, Field(ge=1, le=200)] | None = None
    equalised: Annotated[int, Field(ge=2, le=12)] | None = None


class RetrievalStimuli(Stimuli):
    """The `[stimuli]` table. Each of the `layers` is searched at every width and precision.

    Attributes
    ----------
    kind
        This value makes it a study of retrieval.
    sets
        The sets of documents, queries and judgements, by name.
    layers
        The layers whose vectors are searched. The last layer always is.
    widths
        The numbers of leading dimensions to which an embedding is cut, as for a Matryoshka model.
        The full width is always searched too.
    precisions
        The ways to store an embedding that are searched. `"float32"` always is.
    int8
        How two int8 embeddings are compared. `"decoded"` compares the values that their buckets
        stand for, and `"buckets"` compares the buckets' own numbers.
    rescore
        Also run each quantised search with rescoring. It finds this many times `depth` candidates,
        and the unquantised query then reorders them.
    depth
        How many documents each query's ranking holds.
    views
        Further searches with changed vectors, by name.
    """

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
    """The `analysis` table of a study of retrieval.

    Attributes
    ----------
    min_queries
        With fewer judged queries than this, `retrieval.quality` is undefined.
    """

    min_queries: Annotated[int, Field(ge=2)] = 30


class RetrievalRegistration(SetRegistration):
    stimuli: RetrievalStimuli
    analysis: RetrievalAnalysis = RetrievalAnalysis()
