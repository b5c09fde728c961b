"""What every registration has, whatever its kind of stimuli."""

import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, MutableMapping
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, StringConstraints, Tag, model_validator

from layerclaims._schema import Name, Section, table, tables
from layerclaims.claims.registration.claims import ClaimSpec, searches
from layerclaims.claims.registration.criteria import BOUNDS
from layerclaims.claims.registration.levels import Level, ModelLevel
from layerclaims.claims.registration.report import ReportSpec
from layerclaims.errors import unknown
from layerclaims.models.layers import BUILT_IN, MAX_LAYERS, Layers
from layerclaims.models.request import Dtype, Pooling

Resamples = Annotated[int, Field(ge=20, le=100_000)]
# A key, what it names, the name that it gives, and the names that it may give.
Reference = tuple[str, str, str | None, Collection[str]]


Prompt = Annotated[
    Annotated[str, Tag("<name>")] | Annotated[dict[str, str], Tag("<table>")],  # by a text's role
    Discriminator(lambda given: "<table>" if isinstance(given, dict) else "<name>"),
]


class Extraction(Section):
    """How states are made. A setting that is given binds the fixture."""

    dtype: Dtype | None = None
    pooling: Literal[Pooling, "served"] | None = None
    prompt: Prompt | None = None
    max_tokens: Annotated[int, Field(ge=4)] | None = None
    similarity: Literal["cosine", "dot", "euclidean", "manhattan"] | None = None


class Archived(Section):
    """Where another author's files for a model lie in the archive."""

    key: str
    results: tuple[str, ...] = ()
    states: str | None = None
    array: str | None = None


class ModelSpec(Extraction):
    load: str | None = None
    revision: str | None = None
    random_seed: Annotated[int, Field(ge=0)] | None = None
    blocks: Annotated[int, Field(ge=1, le=MAX_LAYERS)] | None = None
    baseline: Name | None = None
    label: Name | None = None
    numbers: dict[Name, float] = {}
    archived: Archived | None = None


class Cohort(Section):
    models: tuple[Name, ...]
    description: str = ""
    source: bool = False
    requires: Literal["nothing"] | ModelLevel = Level.EXTRACTION


class Archive(Section):
    """Another author's files, pinned by digest and laid out as in the mirror."""

    url: Annotated[str, StringConstraints(pattern=r"^https?://.*/$")]
    folder: Annotated[str, StringConstraints(pattern=r"^\w[\w-]*$")]
    files: dict[
        Annotated[str, StringConstraints(pattern=r"^(\w[\w.-]*/)*\w[\w.-]*$")],
        Annotated[str, StringConstraints(pattern=r"^(sha256:[0-9a-f]{64}|git:[0-9a-f]{40})$")],
    ]


class Stimuli(Section):
    """Each kind adds its own keys."""

    kind: str


class Analysis(Section):
    """Each kind adds its own settings."""

    seed: Annotated[int, Field(ge=0)] = 0
    resamples: Resamples = 2000
    slow_resamples: Resamples = 100
    massive_norm: Annotated[float, Field(gt=1)] = 10
    max_unknown: Annotated[float, Field(ge=0, lt=1)] = 0.02


class Registration(Section):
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
        """Bring a registration of format 1, as it is written or locked, to format 2, in place.

        Each default that has changed is written out, so that it means what it did.
        """
        content["format"] = 2
        for claim in (*tables(content.get("presets")), *tables(content.get("claims"))):
            if (
                BOUNDS & table(claim.get("criterion")).keys()
                and "interval" not in claim["criterion"]
            ):
                claim["criterion"]["interval"] = False
            if searches(table(claim.get("holds"))) and "adjust" not in claim["holds"]:
                claim["holds"]["adjust"] = False
        analysis = table(content.get("analysis"))  # which took the keys of two kinds
        for key in {"outliers", "min_points", "covariates", "min_pairs"} & analysis.keys():
            if key not in type(cls.model_fields["analysis"].default).model_fields:
                del analysis[key]

    @functools.cached_property
    def model_ids(self) -> list[str]:
        """Every registered model: those of the cohorts, then those that serve as baselines."""
        listed = [model for cohort in self.cohorts.values() for model in cohort.models]
        baselines = [self.baseline, *(spec.baseline for spec in self.models.values())]
        return list(dict.fromkeys([*listed, *filter(None, baselines)]))

    @property
    def registered_claims(self) -> list[str]:
        """Those that say they were fixed in advance, and so need a lock."""
        return [name for name, claim in self.claims.items() if claim.status == "registered"]

    def model(self, model: str) -> ModelSpec:
        """A model's settings, with the study's as defaults."""
        own = self.models.get(model, ModelSpec()).model_dump(exclude_none=True)
        return ModelSpec(**{**self.extraction.model_dump(), "baseline": self.baseline, **own})

    def window(self, layers: Layers) -> Layers:
        """Layers as they are written out, if they are the name of one of this study's windows."""
        return self.layers.get(layers, layers) if isinstance(layers, str) else layers

    def members(self, claim: ClaimSpec) -> dict[str, list[str]]:
        """The cohorts that a claim is judged in, with the models that it concerns in each."""
        named = {figure.model for figure in claim.figures}
        concerned = set(claim.models or (named if None not in named else ()))
        found = {
            name: [
                model for model in self.cohorts[name].models if not concerned or model in concerned
            ]
            for name in claim.cohorts or self.cohorts
        }
        return {name: models for name, models in found.items() if models or claim.per == "cohort"}

    def _references(self) -> Iterator[Reference]:
        """Every name that points at something else."""
        models, files = dict.fromkeys(self.model_ids), self.archive.files if self.archive else {}
        windows = self.layers | BUILT_IN
        for name, spec in self.models.items():
            for file in (*spec.archived.results, spec.archived.states) if spec.archived else ():
                yield f"models.{name}.archived", "file", file, files
        for name, finding in self.report.findings.items():
            yield "report.findings", "claim", name, self.claims
            if name in self.claims and set(self.claims[name].cohorts or ()) <= self.cohorts.keys():
                cohorts = self.members(self.claims[name])
                yield f"report.findings.{name}.cohort", "cohort", finding.cohort, cohorts
        yield from (("report.related", "claim", name, self.claims) for name in self.report.related)
        for row, names in self.report.rows.items():
            yield from ((f"report.rows.{row}", "claim", name, self.claims) for name in names)
        for name, window in self.layers.items():
            if isinstance(window, str):
                yield f"layers.{name}", "layers", window, BUILT_IN
        for name, claim in self.claims.items():
            key, others = f"claims.{name}", self.claims
            if isinstance(claim.layers, str):
                yield f"{key}.layers", "layers", claim.layers, windows
            for cohort in claim.cohorts or ():
                yield f"{key}.cohorts", "cohort", cohort, self.cohorts
            for listed in (*(claim.models or ()), *(figure.model for figure in claim.figures)):
                yield key, "model", listed, models
            yield f"{key}.variant_of", "claim", claim.variant_of, others
            yield f"{key}.control_for", "claim", claim.control_for, others
            for part, targets in claim.calibrates.items():
                yield f"{key}.calibrates", "part", part, claim.part_names
                yield from ((f"{key}.calibrates", "claim", target, others) for target in targets)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key, what, name, allowed in self._references():
            if name is not None and name not in allowed:
                raise ValueError(f"{key}: {unknown(what, name, allowed)}")
        for name in sorted(self.models.keys() - self.model_ids):
            cause = unknown("model", name, self.model_ids)
            raise ValueError(f"models: {cause}. Add it to a cohort, or delete its table")
        for name, cohort in self.cohorts.items():
            if len(set(cohort.models)) < len(cohort.models):
                raise ValueError(f"cohorts.{name}.models: a model is listed twice. Remove one")
        for name, claim in self.claims.items():
            if name in (
                claim.variant_of,
                claim.control_for,
                *itertools.chain(*claim.calibrates.values()),
            ):
                raise ValueError(f"claims.{name}: it is a check of itself. Name another claim")
            if not self.members(claim):
                raise ValueError(f"claims.{name}: its cohorts hold none of its models. Add one")
            required = {self.cohorts[cohort].requires for cohort in self.members(claim)}
            if not claim.optional and not required & {*claim.evidence, "nothing"}:
                raise ValueError(
                    f"claims.{name}.evidence: none of its cohorts requires this evidence, so the "
                    "gate would never judge it. Correct that, or set optional = true"
                )
        return self


Schemas = Mapping[str, type[Registration]]  # by the value of `stimuli.kind`
