"""The table that registers one claim, and the rule for how many of its cells must be supported.

A *cell* is one model at one layer, for one part of the claim. The criterion judges each cell, and
`holds` says how the cells' verdicts combine into the claim's.
"""

import copy
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, JsonValue, Tag, model_validator

from layerclaims._schema import Name, Section
from layerclaims.claims.registration.criteria import Criterion, Positive
from layerclaims.claims.registration.levels import MODEL_LEVELS, Level, ModelLevel
from layerclaims.claims.registration.printed import PrintedFigure
from layerclaims.models.layers import Layers

Settings = dict[str, JsonValue]  # what a claim's test receives as `claim.settings`


def _check_quorum(value: object) -> object:
    is_count = type(value) is int and value > 0  # `isinstance` would let True pass.
    if is_count or value in ("all", "majority"):
        return value
    raise ValueError(f'{value!r} is not a rule. Allowed: "all", "majority", or a count such as 3')


# How many of some layers, parts or models must be supported.
Quorum = Annotated[Literal["all", "majority"] | int, BeforeValidator(_check_quorum)]


def cells_needed(quorum: Quorum, cell_count: int) -> int:
    """Count how many of `cell_count` cells must be supported to meet a quorum."""
    if quorum == "all":
        return cell_count
    if quorum == "majority":
        return cell_count // 2 + 1
    return quorum


def quorum_in_words(quorum: Quorum, noun: str) -> str:
    """Word a quorum, as in "every layer" or "at least 3 of the models"."""
    if quorum == "all":
        return f"every {noun}"
    if quorum == "majority":
        return f"more than half of the {noun}s"
    return f"at least {quorum} of the {noun}s"


def lets_cells_fail(holds: Mapping[str, object]) -> bool:
    """Tell whether a raw `holds` table lets some cells fail, and so searches for ones that pass."""
    return any(holds.get(key, "all") != "all" for key in ("layers", "parts", "models"))


class Holds(Section):
    """How many of a claim's cells must be supported.

    Attributes
    ----------
    layers
        How many of the claim's layers must be supported within a model. A count that is larger than
        the number of layers makes the claim inconclusive.
    models
        How many of a cohort's models must be supported.
    parts
        How many of the claim's parts must be supported. If you leave it out, each part gets a
        verdict of its own, except that a claim with `figures` must match them all.
    adjust
        A rule that lets some cells fail gives the claim several chances to pass, so each cell is
        corrected for multiple comparisons. `false` turns that correction off.
    """

    layers: Quorum = "all"
    models: Quorum = "all"
    parts: Quorum | None = None
    adjust: bool = True

    @model_validator(mode="before")
    @classmethod
    def _reset_unused_adjust(cls, data: Any) -> Any:
        """Give `adjust` its default where it has no effect, so that a lock sees no change."""
        if isinstance(data, dict) and not lets_cells_fail(data):
            return data | {"adjust": True}
        return data


def _list_or_table(value: object) -> str:
    return "<table>" if isinstance(value, dict) else "<list>"


# The names of a claim's parts, or each part's own settings by its name.
_Parts = Annotated[
    Annotated[tuple[Name, ...], Tag("<list>")] | Annotated[dict[Name, Settings], Tag("<table>")],
    Discriminator(_list_or_table),
]


class ClaimSpec(Section):
    """A statement, the cells that test it, and the rule that decides it.

    A new key needs a default, so that existing registrations and locks stay valid. Editing it then
    needs an amendment, unless it is in `lock._FOR_THE_READER`. An edit that needs an amendment can
    also make the claim post hoc, unless the key is in `basis._IDLE_IN_A_CLAIM`.

    Attributes
    ----------
    statement
        The claim as one sentence, for the report.
    status
        Where the claim comes from. A `"registered"` claim was fixed before its evidence existed,
        and needs a lock to show that. A `"reported"` claim is a statement of a publication that you
        replicate. A `"post hoc"` claim was written with the evidence in view.
    criterion
        The conditions that the statistic must meet for a cell to be supported.
    source
        Where the publication makes this claim, such as a section or a table.
    quantity
        What the checked number is, such as `"the probe's AUC"`. The report uses these words.
    note
        A caveat that the report shows beside the claim.
    reported
        The verdict that the publication itself reached. If the `status` is `"reported"`, the
        default is `"supported"`.
    headline
        Whether the claim is one of the findings that open the report, when the `report` table names
        none. If no claim is a headline, they all are.
    cohorts
        The cohorts in which the claim is judged. The default is all of them.
    models
        The only models on which the claim is judged. The default is every model of its cohorts.
    per
        With `"model"`, the test runs once for each model. With `"cohort"`, it runs once for the
        whole cohort, and takes the models as its argument `cohort`. Any `layers` are then those of
        the shallowest model.
    portable
        Whether `pytest --model ID` may judge the claim on a model that the study does not list.
        A claim with `figures`, `models` or `per = "cohort"` is never judged on such a model.
    layers
        The layers at which the claim is judged. The test runs once for each, and must take the
        argument `layer`. If you leave this out, the test runs once for the whole model.
    parts
        Several ways to measure the claim, each with its own cells. Give a list of names, which the
        test takes as `part`, or a table with each part's own `settings`. In a study with sets,
        `"sets"` makes a part for each set, with the setting `name`. A part that names a set with a
        `segment` column is followed by a part for each segment. The report leads with the first
        part, or for a claim that must hold, with the first that fails.
    figures
        Numbers that a publication printed, each of which becomes a cell. The criterion must then
        have `published`.
    settings
        Values that the test reads from `claim.settings`. Keep choices such as the metric here, so
        that the registration shows them.
    holds
        How many cells must be supported for the claim to be supported. By default all must be.
    evidence
        The levels of evidence on which the claim may be judged.
    optional
        Whether `pytest --claims-gate` passes even if this claim has no evidence.
    must_hold
        Whether the run fails unless this claim is supported, whatever the record says. Use it to
        gate a model. Without it, any verdict passes if it matches the recorded one.
    tolerance
        The most that a cell's value may move from its recorded value before the run fails. Without
        it, only a change of verdict fails the run.
    variant_of
        The id of a claim that this one repeats under another fair choice of analysis. If a part of
        this variant is decided the other way, the report calls that claim fragile.
    control_for
        The id of a claim whose effect this one compares with a null, such as shuffled labels. If a
        part of this control is not supported, the report calls that claim no different from its
        control.
    calibrates
        For each part of this claim, the ids of the claims whose statistical method it tests. If the
        part is not supported, the report shows a caution beside those claims.
    """

    statement: str
    status: Literal["registered", "reported", "post hoc"]
    criterion: Criterion
    source: str = ""
    quantity: str = ""
    note: str = ""
    reported: Literal["supported", "not supported"] | None = None
    headline: bool = False
    # These keys choose the cells.
    cohorts: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    models: Annotated[tuple[Name, ...], Field(min_length=1)] | None = None
    per: Literal["model", "cohort"] = "model"
    portable: bool = True
    layers: Layers | None = None
    parts: _Parts = ()
    figures: tuple[PrintedFigure, ...] = ()
    settings: Settings = {}
    # These decide the verdict, and what the gate makes of it.
    holds: Holds = Holds()
    evidence: Annotated[tuple[ModelLevel, ...], Field(min_length=1)] = MODEL_LEVELS
    optional: bool = False
    must_hold: bool = False
    tolerance: Positive | None = None
    # These make it a check of another claim.
    variant_of: Name | None = None
    control_for: Name | None = None
    calibrates: dict[str, tuple[Name, ...]] = {}

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        if bool(self.figures) != bool(self.criterion.published):
            raise ValueError(
                'figures and criterion = { published = "rounded" } go together. Give both, or '
                "neither"
            )
        if self.figures and self.layers is not None:
            raise ValueError("each of the figures gives its own layer. Remove layers")
        cells_of_figures = {(figure.model, figure.layer, figure.part) for figure in self.figures}
        if len(cells_of_figures) < len(self.figures):
            raise ValueError(
                "two figures have the same model, layer and part. Give each its own part"
            )
        if len(set(self.parts)) < len(self.parts):
            raise ValueError("a part is listed twice. Remove the repeat")
        if self.is_check and self.status == "reported":
            raise ValueError(
                'a variant, control or calibration cannot have the status "reported". Make it '
                '"post hoc" or "registered"'
            )
        if self.holds.layers != "all" and self.layers is None and not self.figures:
            raise ValueError('holds.layers needs layers to count. Add layers = "all"')
        if self.must_hold and self.optional:
            raise ValueError("a claim cannot be both must_hold and optional. Remove one of them")
        return self

    @property
    def is_check(self) -> bool:
        """Whether the claim examines another claim, and so stands under it in the report."""
        return bool(self.variant_of or self.control_for or self.calibrates)

    @property
    def named_models(self) -> set[str]:
        """The models to which the claim is limited. It is empty if the claim concerns them all."""
        if self.models:
            return set(self.models)
        if any(figure.model is None for figure in self.figures):
            return set()
        return {figure.model for figure in self.figures if figure.model}

    @property
    def part_names(self) -> list[str]:
        """The names of the claim's parts. A claim without parts has one, whose name is ""."""
        if self.figures:
            return list(dict.fromkeys(figure.part for figure in self.figures))
        return list(self.parts) or [""]

    @property
    def quorum_of_parts(self) -> Quorum | None:
        """The quorum that joins the parts in one verdict, or None if each part has its own."""
        if self.holds.parts is None and self.figures:
            return "all"  # By default, every printed figure must be matched.
        return self.holds.parts

    @property
    def reported_verdict(self) -> Literal["supported", "not supported"] | None:
        """The verdict that the replicated publication gave, or None if it gave none."""
        if self.reported is None and self.status == "reported":
            return "supported"
        return self.reported

    @property
    def suits_any_model(self) -> bool:
        """Whether the claim can be judged on a model that the study does not register."""
        is_about_particular_models = self.figures or self.models or self.per == "cohort"
        if is_about_particular_models:
            return False
        return self.portable and Level.EXTRACTION in self.evidence

    def settings_for(self, part: str) -> dict[str, Any]:
        """Merge a part's settings over the claim's. The result is a copy that a test may change."""
        settings = dict(self.settings)
        if isinstance(self.parts, dict):
            settings |= self.parts.get(part, {})
        return copy.deepcopy(settings)

    def scope(self, *, models: bool = True) -> str:
        """Say where the criterion must hold, as in "at every layer, in every model of a cohort".

        With `models=False`, the clause about the models is left out.
        """
        clauses = []
        if self.layers is not None or any(figure.layer is not None for figure in self.figures):
            clauses.append(self._scope_of_layers())
        if self.quorum_of_parts and len(self.part_names) > 1:
            clauses.append(f"for {quorum_in_words(self.quorum_of_parts, 'part')}")
        if self.per == "model" and models:
            clauses.append(f"in {quorum_in_words(self.holds.models, 'model')} of a cohort")
        return ", ".join(clauses)

    def _scope_of_layers(self) -> str:
        quorum = self.holds.layers
        preposition = "in" if isinstance(quorum, int) else "at"  # to avoid "at at least 3"
        if self.layers == "all":
            return f"{preposition} {quorum_in_words(quorum, 'layer')}"
        if isinstance(self.layers, str) and self.layers != "last":
            return f"{preposition} {quorum_in_words(quorum, 'layer')} in “{self.layers}”"
        return f"{preposition} {quorum_in_words(quorum, 'listed layer')}"

    def rule(self) -> str:
        """Put the criterion and its scope into words."""
        criterion = self.criterion.describe()
        scope = self.scope()
        return f"{criterion}; {scope}" if scope else criterion
