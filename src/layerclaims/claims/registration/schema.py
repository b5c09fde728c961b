"""The tables that every registration has, whatever its kind of stimuli.

Each kind subclasses `Registration`, `Stimuli` and `Analysis` to add keys of its own.

In these and all the other tables, describe each key under `Attributes`, in words for someone who
writes the TOML file. The manual's reference is generated from those descriptions.
"""

import functools
from collections.abc import Collection, Iterator, Mapping, MutableMapping
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, StringConstraints, Tag, model_validator

from layerclaims._schema import Name, Section, table_or_empty
from layerclaims.claims.registration.claims import ClaimSpec, lets_cells_fail
from layerclaims.claims.registration.criteria import BOUNDS
from layerclaims.claims.registration.levels import Level, ModelLevel
from layerclaims.claims.registration.report import ReportSpec
from layerclaims.errors import unknown
from layerclaims.models.layers import BUILT_IN, MAX_LAYERS, Layers
from layerclaims.models.request import Dtype, Pooling

Resamples = Annotated[int, Field(ge=20, le=100_000)]
# A place where a registration refers to something by name, as (key, noun, name, allowed names).
# An example is ("claims.a.cohorts", "cohort", "small", ["small", "large"]). The name is None if
# the key is not set.
Reference = tuple[str, str, str | None, Collection[str]]


def _text_or_table(value: object) -> str:
    return "<table>" if isinstance(value, dict) else "<name>"


# The text that goes before each stimulus, or one such text for each role, such as "query".
Prompt = Annotated[
    Annotated[str, Tag("<name>")] | Annotated[dict[str, str], Tag("<table>")],
    Discriminator(_text_or_table),
]


class Extraction(Section):
    """How a model's states are computed. Changing a setting here makes its fixture stale.

    Attributes
    ----------
    dtype
        The precision in which the model runs. If you leave it out, the model runs in float32 unless
        you pass `--dtype` to `layerclaims extract`.
    pooling
        How the states of a text's tokens become one vector. `"mean"` averages the tokens that are
        not special, and `"mean-special"` averages all of them. `"cls"` takes the first token, and
        `"last"` the last. `"served"` gives the embedding that sentence-transformers would give. The
        default is `"served"` for a sentence-transformers model in a study of pairs or retrieval,
        and otherwise `"mean"`. A study of templates takes no pooling.
    prompt
        Text that goes before each of the study's texts, such as `"query: "`. It is pooled with the
        text, unless a served model leaves its prompt out. A table gives each role its own prompt.
        The roles are `first` and `second` for pairs, and `query` and `document` for retrieval, as
        in `{ query = "query: ", document = "passage: " }`.
    max_tokens
        The number of tokens at which a text is cut, if that is below the model's own limit. For
        pairs and retrieval, the default is the limit that the model declares.
    similarity
        How two embeddings are compared when `quality` is measured. The default is the similarity
        that the model declares, or else the cosine.
    """

    dtype: Dtype | None = None
    pooling: Literal[Pooling, "served"] | None = None
    prompt: Prompt | None = None
    max_tokens: Annotated[int, Field(ge=4)] | None = None
    similarity: Literal["cosine", "dot", "euclidean", "manhattan"] | None = None


class Archived(Section):
    """Where another author's files for one model lie in the study's `Archive`.

    Attributes
    ----------
    key
        The name by which the author's files refer to this model.
    results
        The paths of the author's results, each of which must be in the archive's `files`. They must
        have the layout of Cacioli's archive.
    states
        The path of the file with this model's hidden states. It must be in the archive's `files`.
    array
        The name of the array to read from `states`, if that file holds several.
    """

    key: str
    results: tuple[str, ...] = ()
    states: str | None = None
    array: str | None = None


class ModelSpec(Extraction):
    """One table of `models`: where a model comes from, and how its extraction differs.

    Attributes
    ----------
    load
        The Hub id or the folder to load, if that differs from the model's id in the study. It lets
        you list one model twice, for example at two revisions.
    revision
        A commit, branch or tag on the Hub. For a folder or an imported file, give the first 40
        digits that `layerclaims digest` prints.
    random_seed
        Replace the model's weights by untrained ones, drawn with this seed. Such a model serves as
        a control.
    blocks
        The model's number of transformer blocks. Give it for a model that may have no fixture, so
        that its layers can still be listed.
    baseline
        The id of the model that this one is compared with. It overrides the study's `baseline`.
    label
        A short name for the model in tables and figures.
    numbers
        Named facts about the model over which a trend can be fitted, such as `{ step = 1000 }` for
        a training checkpoint.
    archived
        Where this model's files lie in the study's `archive`.
    """

    load: str | None = None
    revision: str | None = None
    random_seed: Annotated[int, Field(ge=0)] | None = None
    blocks: Annotated[int, Field(ge=1, le=MAX_LAYERS)] | None = None
    baseline: Name | None = None
    label: Name | None = None
    numbers: dict[Name, float] = {}
    archived: Archived | None = None


class Cohort(Section):
    """A group of models on which a claim gets one verdict.

    Attributes
    ----------
    models
        The ids of the cohort's models. An id is usually a Hub id, such as
        `"openai-community/gpt2"`.
    description
        What these models have in common, for the report.
    source
        Whether these are the models that the replicated publication itself used. If so, the report
        says whether our verdict on them reproduces the publication's.
    requires
        The level of evidence that `pytest --claims-gate` insists on for each of these models.
        `"extraction"` is a fixture that this project extracted or imported. The two archived levels
        are another author's hidden states, and that author's finished numbers. With `"nothing"`,
        the gate passes even if these models have no evidence.
    """

    models: tuple[Name, ...]
    description: str = ""
    source: bool = False
    requires: Literal["nothing"] | ModelLevel = Level.EXTRACTION


class Archive(Section):
    """Another author's files, each pinned by its digest.

    Attributes
    ----------
    url
        The address to which a file's path is added to download it. It must end with a slash.
    folder
        The name of the folder that holds the files, in the cache or in a local mirror.
    files
        The digest of each file, by its path. Write a digest as `"sha256:…"`, or as `"git:…"` with
        Git's blob id.
    """

    url: Annotated[str, StringConstraints(pattern=r"^https?://.*/$")]
    folder: Annotated[str, StringConstraints(pattern=r"^\w[\w-]*$")]
    files: dict[
        Annotated[str, StringConstraints(pattern=r"^(\w[\w.-]*/)*\w[\w.-]*$")],
        Annotated[str, StringConstraints(pattern=r"^(sha256:[0-9a-f]{64}|git:[0-9a-f]{40})$")],
    ]


class Stimuli(Section):
    """What the models are given to read. Each kind adds its own keys.

    Attributes
    ----------
    kind
        The kind of study, which decides the other keys of this table: `"texts"`, `"templates"`,
        `"pairs"` or `"retrieval"`.
    """

    kind: str


class Analysis(Section):
    """The settings that all of a study's statistics share. Each kind adds its own.

    Attributes
    ----------
    seed
        The seed of every random choice, such as folds, shuffles and resamples. Each statistic
        starts its own generator from it, so the order of the tests changes no result.
    resamples
        The number of resamples in a bootstrap or a permutation test.
    slow_resamples
        The number of resamples for a statistic that is costly to compute again. Its interval comes
        from a standard error, and not from percentiles.
    massive_norm
        The report remarks on a model if one of its vectors is more than this many times as long as
        the median vector of that layer.
    max_unknown
        The largest share of tokens that a model's tokenizer may fail to recognise. Above this
        share, the model's cells are undefined.
    """

    seed: Annotated[int, Field(ge=0)] = 0
    resamples: Resamples = 2000
    slow_resamples: Resamples = 100
    massive_norm: Annotated[float, Field(gt=1)] = 10
    max_unknown: Annotated[float, Field(ge=0, lt=1)] = 0.02


class Registration(Section):
    """The validated content of one study's TOML file.

    Attributes
    ----------
    format
        The version of the file's format. A file of format 1 is still read, and
        `layerclaims upgrade` rewrites it.
    title
        The study's title in the report. A question makes a good title.
    summary
        A few sentences that tell the report's reader what the study does.
    origin
        An account of how the registration came about, such as what you had already seen when you
        wrote it.
    sources
        Citations of the works that the study tests or builds on.
    credits
        Credits for the study's data, which the report shows.
    stimuli
        The texts that the models read, and what is measured on them.
    extraction
        How every model is run, unless its own table in `models` says otherwise.
    analysis
        The settings that all the study's statistics share.
    layers
        Named windows of layers, which other keys can then refer to by name.
    cohorts
        The groups of models, by name. A claim gets one verdict in each cohort.
    models
        The settings of individual models, by id. A model that needs no setting needs no table here.
    baseline
        The id of the model that the others are compared with, which a test gets as
        `model.baseline`. It need not be in a cohort.
    archive
        Another author's published files, which can stand in for a model that you cannot run.
    claims
        The study's claims, by id.
    untestable
        Statements of the source that the study does not test, each with the reason. The report
        lists them.
    report
        The wording of the report. Nothing in it decides a verdict.
    """

    format: Literal[2]
    title: str
    summary: str = ""
    origin: str = ""
    sources: tuple[str, ...] = ()
    credits: tuple[str, ...] = ()
    stimuli: Stimuli
    extraction: Extraction = Extraction()
    analysis: Analysis = Analysis()
    layers: dict[Name, Layers] = {}
    cohorts: Annotated[dict[Name, Cohort], Field(min_length=1)]
    models: dict[Name, ModelSpec] = {}
    baseline: Name | None = None
    archive: Archive | None = None
    claims: Annotated[dict[Name, ClaimSpec], Field(min_length=1)]
    untestable: dict[str, str] = {}
    report: ReportSpec = ReportSpec()

    @classmethod
    def migrate(cls, content: MutableMapping[str, Any]) -> None:
        """Bring the raw content of a file or a lock from format 1 to format 2, in place.

        Each default that has changed is written out, so that the study keeps its meaning.
        """
        content["format"] = 2
        for section in ("presets", "claims"):
            for claim in table_or_empty(content.get(section)).values():
                _write_out_old_defaults(table_or_empty(claim))
        # In format 1, every kind accepted these keys, though each belongs to only one kind.
        analysis = table_or_empty(content.get("analysis"))
        keys_of_this_kind = type(cls.model_fields["analysis"].default).model_fields
        for key in ("outliers", "min_points", "covariates", "min_pairs"):
            if key in analysis and key not in keys_of_this_kind:
                del analysis[key]

    @functools.cached_property
    def model_ids(self) -> list[str]:
        """Every registered model: those of the cohorts, then those that serve as baselines."""
        model_ids: list[str] = []
        for cohort in self.cohorts.values():
            model_ids += cohort.models
        if self.baseline:
            model_ids.append(self.baseline)
        model_ids += [spec.baseline for spec in self.models.values() if spec.baseline]
        return list(dict.fromkeys(model_ids))

    @property
    def registered_claims(self) -> list[str]:
        """The claims that say they were fixed in advance, and so need a lock."""
        return [name for name, claim in self.claims.items() if claim.status == "registered"]

    def model(self, model: str) -> ModelSpec:
        """Return a model's settings, with the study's as defaults. It need not be registered."""
        defaults = self.extraction.model_dump() | {"baseline": self.baseline}
        overrides = self.models.get(model, ModelSpec()).model_dump(exclude_none=True)
        return ModelSpec(**(defaults | overrides))

    def window(self, layers: Layers) -> Layers:
        """Look up the name of one of this study's windows. Other layers are returned unchanged."""
        if isinstance(layers, str):
            return self.layers.get(layers, layers)
        return layers

    def members(self, claim: ClaimSpec) -> dict[str, list[str]]:
        """Map each cohort that a claim is judged in to the models that it concerns there."""
        only_models = claim.named_models
        members = {}
        for name in claim.cohorts or self.cohorts:
            models = list(self.cohorts[name].models)
            if only_models:
                models = [model for model in models if model in only_models]
            if models or claim.per == "cohort":  # A claim about a simulation needs no model.
                members[name] = models
        return members

    def _references(self) -> Iterator[Reference]:
        """Yield every name that must point at something else. A kind's schema adds its own."""
        archive_files = self.archive.files if self.archive else {}
        for name, spec in self.models.items():
            if spec.archived:
                for file in (*spec.archived.results, spec.archived.states):
                    yield f"models.{name}.archived", "file", file, archive_files
        yield from self._references_of_report()
        for name, window in self.layers.items():
            if isinstance(window, str):
                yield f"layers.{name}", "layers", window, BUILT_IN
        yield from self._references_of_claims()

    def _references_of_report(self) -> Iterator[Reference]:
        for name, finding in self.report.findings.items():
            yield "report.findings", "claim", name, self.claims
            claim = self.claims.get(name)
            # An unknown cohort of the claim itself is reported with the claim.
            if claim and set(claim.cohorts or ()) <= self.cohorts.keys():
                key = f"report.findings.{name}.cohort"
                yield key, "cohort", finding.cohort, self.members(claim)
        analyses = [*getattr(self.stimuli, "probes", ()), *getattr(self.stimuli, "experiments", ())]
        for name in self.report.no_default_figure:
            yield "report.no_default_figure", "probe or experiment", name, analyses
        for name in self.report.related:
            yield "report.related", "claim", name, self.claims
        for row, names in self.report.rows.items():
            for name in names:
                yield f"report.rows.{row}", "claim", name, self.claims

    def _references_of_claims(self) -> Iterator[Reference]:
        models = dict.fromkeys(self.model_ids)  # This is quick to search, and keeps their order.
        windows = self.layers | BUILT_IN
        for name, claim in self.claims.items():
            key = f"claims.{name}"
            if isinstance(claim.layers, str):
                yield f"{key}.layers", "layers", claim.layers, windows
            for cohort in claim.cohorts or ():
                yield f"{key}.cohorts", "cohort", cohort, self.cohorts
            for model in claim.models or ():
                yield key, "model", model, models
            for figure in claim.figures:
                yield key, "model", figure.model, models
            yield f"{key}.variant_of", "claim", claim.variant_of, self.claims
            yield f"{key}.control_for", "claim", claim.control_for, self.claims
            for part, calibrated_claims in claim.calibrates.items():
                yield f"{key}.calibrates", "part", part, claim.part_names
                for calibrated in calibrated_claims:
                    yield f"{key}.calibrates", "claim", calibrated, self.claims

    @model_validator(mode="after")
    def _check_tables_agree(self) -> Self:
        for key, noun, name, allowed in self._references():
            if name is not None and name not in allowed:
                raise ValueError(f"{key}: {unknown(noun, name, allowed)}")
        unused_models = self.models.keys() - self.model_ids
        if unused_models:
            cause = unknown("model", min(unused_models), self.model_ids)
            raise ValueError(f"models: {cause}. Add it to a cohort, or delete its table")
        for name, cohort in self.cohorts.items():
            if len(set(cohort.models)) < len(cohort.models):
                raise ValueError(f"cohorts.{name}.models: a model is listed twice. Remove one")
        for name, claim in self.claims.items():
            self._check_can_be_judged(name, claim)
        return self

    def _check_can_be_judged(self, name: str, claim: ClaimSpec) -> None:
        checked_claims = [claim.variant_of, claim.control_for]
        for calibrated_claims in claim.calibrates.values():
            checked_claims += calibrated_claims
        if name in checked_claims:
            raise ValueError(
                f"claims.{name}: a claim cannot be a check of itself. Name another claim in its "
                "variant_of, control_for or calibrates"
            )
        cohorts = self.members(claim)
        if not cohorts:
            raise ValueError(
                f"claims.{name}: its cohorts hold none of its models. Add a model to one of those "
                "cohorts, or correct the claim's `models`"
            )
        required_evidence = {self.cohorts[cohort].requires for cohort in cohorts}
        if not claim.optional and required_evidence.isdisjoint([*claim.evidence, "nothing"]):
            raise ValueError(
                f"claims.{name}.evidence: none of its cohorts requires this evidence, so the "
                "gate would never judge it. Correct that, or set optional = true"
            )


def _write_out_old_defaults(claim: MutableMapping[str, Any]) -> None:
    """Write the defaults of format 1 into a claim or a preset, in place.

    A bound then applied to the value alone, and not to its interval. A rule that lets some cells
    fail was not corrected for multiple comparisons.
    """
    criterion = table_or_empty(claim.get("criterion"))
    if BOUNDS & criterion.keys() and "interval" not in criterion:
        criterion["interval"] = False
    holds = table_or_empty(claim.get("holds"))
    if lets_cells_fail(holds) and "adjust" not in holds:
        holds["adjust"] = False


Schemas = Mapping[str, type[Registration]]  # each kind's schema, by the value of `stimuli.kind`
