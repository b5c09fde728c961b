"""One claim of a study."""

import copy
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, JsonValue, Tag, model_validator

from layerclaims._schema import Name, Section
from layerclaims.claims.registration.criteria import Criterion, Positive
from layerclaims.claims.registration.levels import MODEL_LEVELS, Level, ModelLevel
from layerclaims.claims.registration.printed import PrintedFigure
from layerclaims.models.layers import Layers

Settings = dict[str, JsonValue]


def _quorum(value: Any) -> Any:
    if value in ("all", "majority") or (type(value) is int and value > 0):
        return value
    raise ValueError(f'{value!r} is not a rule. Allowed: "all", "majority", or a count such as 3')


Quorum = Annotated[Literal["all", "majority"] | int, BeforeValidator(_quorum)]


def needed(quorum: Quorum, cells: int) -> int:
    return cells if quorum == "all" else cells // 2 + 1 if quorum == "majority" else quorum


def searches(holds: Mapping[str, Any]) -> bool:
    """Whether a table of `holds` lets some cells fail."""
    return any(holds.get(key, "all") != "all" for key in ("layers", "parts", "models"))


def in_words(quorum: Quorum, noun: str) -> str:
    if isinstance(quorum, int):
        return f"at least {quorum} of the {noun}s"
    return f"every {noun}" if quorum == "all" else f"more than half of the {noun}s"


class Holds(Section):
    """How many cells must be supported. With no rule for parts, each has its own verdict."""

    layers: Quorum = "all"
    models: Quorum = "all"
    parts: Quorum | None = None
    adjust: bool = True  # whether each cell allows for the search, where not all must hold

    @model_validator(mode="before")
    @classmethod
    def _without_idle_keys(cls, data: Any) -> Any:
        """So that a lock sees no change where there is none."""
        return data | {"adjust": True} if isinstance(data, dict) and not searches(data) else data


class ClaimSpec(Section):
    """A statement, the cells that test it, and the rule that decides it."""

    statement: str
    status: Literal["registered", "reported", "post hoc"]
    criterion: Criterion
    source: str = ""
    quantity: str = ""
    note: str = ""
    reported: Literal["supported", "not supported"] | None = None
    headline: bool = False
    # The cells.
    cohorts: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    models: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    per: Literal["model", "cohort"] = "model"
    portable: bool = True
    layers: Layers | None = None
    parts: Annotated[
        Annotated[tuple[Name, ...], Tag("<list>")]
        | Annotated[dict[Name, Settings], Tag("<table>")],
        Discriminator(lambda given: "<table>" if isinstance(given, dict) else "<list>"),
    ] = ()
    figures: tuple[PrintedFigure, ...] = ()
    settings: Settings = {}
    # The verdict and the gate.
    holds: Holds = Holds()
    evidence: Annotated[tuple[ModelLevel, ...], Field(min_length=1)] = MODEL_LEVELS
    optional: bool = False
    must_hold: bool = False
    tolerance: Positive | None = None
    # What it says about another claim.
    variant_of: Name | None = None
    control_for: Name | None = None
    calibrates: dict[str, tuple[Name, ...]] = {}

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if bool(self.figures) != bool(self.criterion.published):
            raise ValueError('figures and criterion = { published = "rounded" } go together')
        if self.figures and self.layers is not None:
            raise ValueError("each of the figures gives its own layer. Remove layers")
        if len({(f.model, f.layer, f.part) for f in self.figures}) < len(self.figures):
            raise ValueError("two figures concern one cell. Give each its own part")
        if len(set(self.parts)) < len(self.parts):
            raise ValueError("a part is listed twice. Remove the repeat")
        if self.is_check and self.status == "reported":
            raise ValueError('a variant, control or calibration is "post hoc" or "registered"')
        if self.holds.layers != "all" and self.layers is None and not self.figures:
            raise ValueError('holds.layers needs layers to count. Add layers = "all"')
        if self.must_hold and self.optional:
            raise ValueError("a claim cannot be both must_hold and optional")
        return self

    @property
    def is_check(self) -> bool:
        """Whether the claim examines another claim, and so stands under it in the report."""
        return bool(self.variant_of or self.control_for or self.calibrates)

    @property
    def part_names(self) -> list[str]:
        return list(dict.fromkeys(f.part for f in self.figures)) or list(self.parts) or [""]

    @property
    def over_parts(self) -> Quorum | None:
        """The rule that joins the parts in one verdict. Printed figures must all match."""
        return self.holds.parts or ("all" if self.figures else None)

    @property
    def source_says(self) -> Literal["supported", "not supported"] | None:
        return self.reported or ("supported" if self.status == "reported" else None)

    @property
    def suits_any_model(self) -> bool:
        particular = self.figures or self.models or self.per == "cohort"
        return self.portable and not particular and Level.EXTRACTION in self.evidence

    def settings_for(self, part: str) -> dict[str, Any]:
        own = self.parts.get(part, {}) if isinstance(self.parts, dict) else {}
        return copy.deepcopy({**self.settings, **own})  # a test may change what it is given

    def scope(self, *, models: bool = True) -> str:
        """Where the criterion must hold, in words."""
        scopes = []
        if self.layers is not None or any(f.layer is not None for f in self.figures):
            named = isinstance(self.layers, str) and self.layers not in ("all", "last")
            which = in_words(
                self.holds.layers, "layer" if named or self.layers == "all" else "listed layer"
            )
            which = f"in {which}" if which.startswith("at ") else f"at {which}"
            scopes.append(f"{which} in “{self.layers}”" if named else which)
        if self.over_parts and len(self.part_names) > 1:
            scopes.append(f"for {in_words(self.over_parts, 'part')}")
        if self.per == "model" and models:
            scopes.append(f"in {in_words(self.holds.models, 'model')} of a cohort")
        return ", ".join(scopes)

    def rule(self) -> str:
        """The criterion and its scope, in words."""
        return "; ".join(filter(None, [self.criterion.describe(), self.scope()]))
