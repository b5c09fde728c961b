"""The tables that every registration has, whatever its kind of stimuli.

Each kind subclasses `Registration`, `Stimuli` and `Analysis` to add keys of its own.
docs/reference/registration.md explains every key.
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
    """How a model's states are computed. Changing a setting here makes its fixture stale."""

    dtype: Dtype | None = None
    pooling: Literal[Pooling, "served"] | None = None
    prompt: Prompt | None = None
    max_tokens: Annotated[int, Field(ge=4)] | None = None
    similarity: Literal["cosine", "dot", "euclidean", "manhattan"] | None = None


class Archived(Section):
    """Where another author's files for one model lie in the study's `Archive`.

    Attributes
    ----------
    key : What those files call the model.
    results : The files of the author's results.
    states : The file of the model's hidden states.
    array : The name of the array in that file, if it holds several.
    """

    key: str
    results: tuple[str, ...] = ()
    states: str | None = None
    array: str | None = None


class ModelSpec(Extraction):
    """One table of `models`: where a model comes from, and how its extraction differs."""

    load: str | None = None  # the Hub id or folder, if that is not the model's id
    revision: str | None = None
    random_seed: Annotated[int, Field(ge=0)] | None = None  # if set, the weights are random
    blocks: Annotated[int, Field(ge=1, le=MAX_LAYERS)] | None = None
    baseline: Name | None = None
    label: Name | None = None
    numbers: dict[Name, float] = {}  # facts that a trend can be over, such as the training step
    archived: Archived | None = None


class Cohort(Section):
    """A group of models on which a claim gets one verdict."""

    models: tuple[Name, ...]
    description: str = ""
    source: bool = False  # whether these are the models of the publication that is replicated
    requires: Literal["nothing"] | ModelLevel = Level.EXTRACTION  # for the gate to pass


class Archive(Section):
    """Another author's files, each pinned by its digest.

    Attributes
    ----------
    url : The address to which a file's path is added to download it.
    folder : The folder of the download cache, or of a mirror, that holds the files.
    files : The digest of each file, by its path.
    """

    url: Annotated[str, StringConstraints(pattern=r"^https?://.*/$")]
    folder: Annotated[str, StringConstraints(pattern=r"^\w[\w-]*$")]
    files: dict[
        Annotated[str, StringConstraints(pattern=r"^(\w[\w.-]*/)*\w[\w.-]*$")],
        Annotated[str, StringConstraints(pattern=r"^(sha256:[0-9a-f]{64}|git:[0-9a-f]{40})$")],
    ]


class Stimuli(Section):
    """What the models are given to read. Each kind adds its own keys."""

    kind: str


class Analysis(Section):
    """The settings that all of a study's statistics share. Each kind adds its own."""

    seed: Annotated[int, Field(ge=0)] = 0
    resamples: Resamples = 2000
    slow_resamples: Resamples = 100  # for a statistic that is costly to compute again
    massive_norm: Annotated[float, Field(gt=1)] = 10  # as a multiple of the median norm
    max_unknown: Annotated[float, Field(ge=0, lt=1)] = 0.02  # the share of unknown tokens


class Registration(Section):
    """The validated content of one study's TOML file."""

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
