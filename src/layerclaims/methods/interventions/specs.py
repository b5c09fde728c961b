"""A readout or an intervention, as a notebook calls it and as a study registers it."""

import re
from collections.abc import Collection, Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, ValidationInfo, model_validator

from layerclaims._schema import Count, Section, is_stored
from layerclaims._words import listing
from layerclaims.models.layers import Position, locate
from layerclaims.models.request import Site

Method = Literal["score", "lens", "attention", "patch", "ablate", "steer"]
Metric = Literal["logprob", "probability", "loss", "accuracy", "kl", "agreement"]
Alternative = Literal["two-sided", "greater", "less"]
PLACES = ("last", "first", "all", "each")  # any other name is a column's
MASK = "mask"  # a masked model's mask token, unless the table has a column of this name
RELATIVE = ("previous", "duplicate", "induction")  # where attention may go, from each query
COLUMNS = {"text", "source", "answer", "foil", "group", "within", "at", "source_at", "to"}

_SCORED = {"answer", "foil", "metric", "over", "glue", "alternative"}
_EDITED = {*_SCORED, "site", "at"}
_KEYS = {
    "score": _SCORED,
    "lens": _SCORED,
    "attention": {"at", "to"},
    "patch": {*_EDITED, "source", "source_at", "direct", "heads", "draws"},
    "ablate": {*_EDITED, "source", "source_at", "direct", "heads", "draws", "using", "within"}
    | {"direction", "layer"},
    "steer": {*_EDITED, "direction", "layer", "scale", "draws"},
}
_OF_EVERY_METHOD = {"method", "text", "group"}
_NEEDS = {"attention": ["to"], "patch": ["source"], "steer": ["direction"]}
_SITES = {
    "residual": "the residual stream",
    "attention": "the attention output",
    "mlp": "the MLP output",
    "block": "a block's output",
    "heads": "a head",
}
_IN_WORDS = {
    "last": "the last token",
    "first": "the first token",
    "mask": "the mask token",
    "all": "every position",
    "each": "each position in turn",
    "previous": "the previous token",
    "duplicate": "its earlier occurrences",
    "induction": "the tokens after its earlier occurrences",
}


def place_in_words(place: str | int | Collection[str | int]) -> str:
    if isinstance(place, int):
        return f"position {place}"
    if isinstance(place, str):
        return _IN_WORDS.get(place, f"the word in the column “{place}”")
    return f"the places given by {listing(f'“{each}”' for each in place)}"


def _form(given: Any) -> str:
    is_list = isinstance(given, list | tuple)
    return "<list>" if is_list else "<table>" if isinstance(given, dict | Section) else "<name>"


def _name_or_list(given: Any) -> str:
    return "<list>" if isinstance(given, list | tuple) else "<name>"


def _head(given: Any) -> Any:
    name = ".".join(map(str, given)) if isinstance(given, list | tuple) else given
    if not (isinstance(name, str) and re.fullmatch(r"[0-9]{1,4}\.[0-9]{1,4}", name)):
        raise ValueError(f'{given!r:.60} is not a head. Write "9.10", for block 9 and head 10')
    return name


def _place(given: Any) -> Any:
    if isinstance(given, str) or type(given) is int:
        return given
    raise ValueError(
        f'{given!r:.60} is not a place. Give a name such as "last", the name of a column, or a '
        "token's position, such as 3 or -2"
    )


def _span_column(given: Any) -> Any:
    if isinstance(given, str):
        return given
    raise ValueError(
        f"a list here names the two columns that hold a span of characters, but it has "
        f"{given!r:.60}. Give one position by itself, or mark several tokens with a column of words"
    )


def no_such_argument(method: str, key: str) -> str:
    """Say that a method lacks an argument, and which methods have it."""
    owners = listing(f"`{name}`" for name, keys in _KEYS.items() if key in keys)
    return f"`{method}` has no argument `{key}`. That argument belongs to {owners}"


def layer_count(site: Site, blocks: int) -> int:
    """Count a site's layers. The residual stream has one more than the model has blocks."""
    return blocks + 1 if site == "residual" else blocks


class Chosen(Section):
    """The heads whose effect is largest in another experiment."""

    of: str
    top: Count


_Several = Annotated[tuple[str, ...], Field(min_length=1), Tag("<list>")]
Columns = Annotated[Annotated[str, Tag("<name>")] | _Several, Discriminator(_name_or_list)]
_Place = Annotated[str | int, BeforeValidator(_place)]
_SpanColumns = tuple[Annotated[str, BeforeValidator(_span_column)], ...]
SinglePlace = Annotated[
    Annotated[_Place, Tag("<name>")] | Annotated[_SpanColumns, Field(min_length=1), Tag("<list>")],
    Discriminator(_name_or_list),
]
Places = Annotated[
    Annotated[_Place, Tag("<name>")]
    | Annotated[tuple[_Place, ...], Field(min_length=1), Tag("<list>")]
    | Annotated[dict[str, SinglePlace], Field(min_length=1), Tag("<table>")],
    Discriminator(_form),
]
EditedLayers = Annotated[
    Annotated[Position, Tag("<name>")]
    | Annotated[tuple[Position, ...], Field(min_length=1), Tag("<list>")],
    Discriminator(_name_or_list),
]
Heads = Annotated[
    Annotated[tuple[Annotated[str, BeforeValidator(_head)], ...], Tag("<list>")]
    | Annotated[Chosen, Tag("<table>")]
    | Annotated[str, BeforeValidator(_head), Tag("<name>")],
    Discriminator(_form),
]


class Procedure(Section):
    """docs/interventions.md defines each key."""

    method: Method
    text: str | None = None
    source: str | None = None
    answer: Columns | None = None
    foil: Columns | None = None
    glue: bool = False
    group: str | None = None
    metric: Metric = "logprob"
    over: Literal["last", "all"] = "last"
    site: Site = "residual"
    at: Places | None = None
    source_at: Places | None = None
    to: SinglePlace | None = None
    using: Literal["zero", "mean", "resample"] = "mean"
    within: str | None = None
    heads: Heads | None = None
    direction: str | None = None
    layer: EditedLayers | None = None
    scale: float = 1
    draws: Annotated[int, Field(ge=0, le=10_000)] = 99
    direct: bool | Literal["only"] = False
    alternative: Alternative | None = None

    @model_validator(mode="after")
    def _coherent(self, info: ValidationInfo) -> Self:
        fault = None if is_stored(info) else next(self._faults(), None)
        if fault:
            raise ValueError(fault)
        return self

    def _faults(self) -> Iterator[str]:
        """Find each argument that is missing, contradicts another, or would be ignored."""
        given = {key for key in self.model_fields_set if getattr(self, key) is not None}
        given &= Procedure.model_fields.keys()
        for key in sorted(given - _OF_EVERY_METHOD - _KEYS[self.method]):
            yield no_such_argument(self.method, key)
        for key in _NEEDS.get(self.method, ()):
            if key not in given:
                yield f"{self.method} needs {key}. Give it"
        yield from self._faults_of_scoring(given)
        yield from self._faults_of_editing(given)
        if self.alternative and not self.has_pvalue:
            yield "this result has no p-value, so `alternative` would be ignored. Remove it"

    def _faults_of_scoring(self, given: set[str]) -> Iterator[str]:
        if self.foil and not self.answer:
            yield "a foil needs an answer. Give `answer` too"
        if self.glue and not self.answer:
            yield "`glue` says how an answer joins its text, and there is no answer. Remove it"
        if self.foil and self.metric not in ("logprob", "probability"):
            yield f"the metric {self.metric} takes no foil. Remove `foil`"
        if self.compares and self.method == "score":
            yield f"the metric {self.metric} compares with the unedited run. Use another"
        if "over" in given and not self.compares and (self.over == "all" or not self.answer):
            yield '`over` is only for the metrics "kl" and "agreement". Remove it'
        if self.over == "all" and self.answer:
            yield "`over` and `answer` each say which positions are compared. Keep one of them"

    def _faults_of_editing(self, given: set[str]) -> Iterator[str]:
        if self.direction and self.layer is None:
            yield "a direction needs a `layer` at which to edit it. Give one, or a list of them"
        if self.layer is not None and not self.direction:
            yield "`layer` says where a direction is edited, and there is no direction. Remove it"
        if self.heads == ():
            yield "heads is empty. Name one, or leave it out"
        if self.heads and self.direction:
            yield "give heads or a direction, and not both"
        if self.heads and "site" in given and self.site != "heads":
            yield f'heads are of the site "heads", and not of "{self.site}". Remove `site`'
        if self.is_sweep and self.draws and "draws" in given:
            yield (
                "a sweep is not compared with random draws, so `draws` would be ignored. Remove "
                "it, or name the `heads` to edit together"
            )
        if self.source_at is not None and not self.source:
            yield "source_at needs a source. Give `source` too"
        if self.using == "zero" and (self.source or self.within):
            yield 'using="zero" takes no source or within. Remove them, or use "mean"'
        if self.direct and self.edited == "residual":
            yield "the residual stream has no direct effect. Name another site"
        if self.scale == 0:
            yield "a scale of 0 adds nothing, so the edit cannot matter. Use `score` for a baseline"
        if self.scores_whole_text and not self.compares and self.at in ("last", -1):
            yield (
                "with no answer the whole text is scored, and an edit at its last token comes "
                "after every prediction, so it cannot matter. Remove `at` to edit every position, "
                "or give an `answer`"
            )

    @property
    def scores_whole_text(self) -> bool:
        """Whether the metric is of every token of the text, and not of what follows the text."""
        if self.method == "attention" or self.answer:
            return False
        return self.over == "all" or not self.compares

    def resolved_place(self, *, has_mask: bool) -> Places:
        """Return `at`, or by default the positions whose predictions are scored."""
        if self.at is not None:
            return self.at
        if "at" not in _KEYS[self.method]:
            return "last"  # a readout edits nothing, so its place is never used
        if has_mask:
            return MASK
        return "all" if self.scores_whole_text else "last"

    @property
    def layers(self) -> tuple[Position, ...]:
        """The layers at which a direction is edited, one after another, as they were written."""
        if self.layer is None:
            return ()
        return self.layer if isinstance(self.layer, tuple) else (self.layer,)

    @property
    def sweeps_layers(self) -> bool:
        """Whether the result has an axis for the layers at which a direction is edited."""
        return isinstance(self.layer, tuple)

    @property
    def head_numbers(self) -> list[tuple[int, int]]:
        """The block and the head of each of the `heads` that are named."""
        if self.heads is None or isinstance(self.heads, Chosen):
            return []
        names = [self.heads] if isinstance(self.heads, str) else self.heads
        return [(int(name.split(".")[0]), int(name.split(".")[1])) for name in names]

    def edited_blocks(self, blocks: int) -> list[int]:
        """List the blocks that are edited in a model that has this many."""
        if self.heads:
            return sorted({block for block, _ in self.head_numbers})
        if self.direction:
            last_layer = layer_count(self.site, blocks) - 1
            return [locate(layer, last_layer) for layer in self.layers]
        return list(range(blocks)) if self.is_sweep else []

    @property
    def compares(self) -> bool:
        """Whether the metric is of a difference from the unedited run."""
        return self.metric in ("kl", "agreement")

    @property
    def zero_is_null(self) -> bool:
        """Whether an effect of zero is a null hypothesis worth testing.

        It is for a change that an edit makes, and for the difference between an answer and a foil.
        It is not for a KL divergence, an attention weight, or the level of a metric such as a loss.
        """
        if self.method == "attention" or self.metric == "kl":
            return False
        if self.method in ("score", "lens"):
            return self.foil is not None
        return True

    @property
    def has_pvalue(self) -> bool:
        """Whether the effect is tested, either against random draws or against zero."""
        if self.heads or self.direction:
            return self.draws > 0
        return self.zero_is_null

    @property
    def tested_side(self) -> Alternative:
        """The side on which the p-value looks for an effect.

        An edit can only raise the KL divergence, and only lower the agreement, so for those two
        metrics the default is the side of a larger disturbance.
        """
        if self.alternative:
            return self.alternative
        if self.metric == "kl":
            return "greater"
        if self.metric == "agreement":
            return "less"
        return "two-sided"

    @property
    def edited(self) -> Site:
        return "heads" if self.heads else self.site

    @property
    def results(self) -> int:
        """Two, if it has both total and direct effects."""
        return 1 + (self.direct is True)

    @property
    def is_sweep(self) -> bool:
        return self.method in ("patch", "ablate") and not (self.heads or self.direction)

    @property
    def quantity(self) -> str:
        """The metric, in the field's words."""
        if self.method == "attention":
            return "attention"
        if self.foil:
            return "logit difference" if self.metric == "logprob" else "probability difference"
        words = {
            "logprob": "log-probability",
            "kl": "KL divergence",
            "agreement": "top-1 agreement",
        }
        return words.get(self.metric, self.metric)

    def edit(self, place: str = "") -> str:
        """What is done to the states, as in "patching the MLP output at the last token"."""
        what = _SITES[self.edited]
        place = place or place_in_words(self.resolved_place(has_mask=False))
        layers = f"layer {self.layer}"
        if self.sweeps_layers:
            layers = f"the layers {listing(self.layers)} in turn"
        if isinstance(self.heads, Chosen):
            what = f"the {self.heads.top} strongest heads of “{self.heads.of}”"
        elif self.heads:
            names = [self.heads] if isinstance(self.heads, str) else self.heads
            what = f"head{'s' * (len(names) > 1)} {listing(names)}"
        if self.method == "steer":
            times = f"{self.scale:g} times " * (self.scale != 1)
            return f"adding {times}a direction to {what} at {layers}, at {place}"
        if self.direction:
            what = f"a direction of {what} at {layers},"
        verb = "patching" if self.method == "patch" else f"{self.using}-ablating"
        return f"{verb} {what} at {place}"
