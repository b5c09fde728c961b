"""A readout or an intervention, as a notebook calls it and as a study registers it."""

import re
from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from layerclaims._words import listing
from layerclaims.registration.base import Count, Section
from layerclaims.registration.layers import Position
from layerclaims.registration.request import Site

Method = Literal["score", "lens", "attention", "patch", "ablate", "steer"]
Metric = Literal["logprob", "probability", "loss", "accuracy", "kl", "agreement"]
Alternative = Literal["two-sided", "greater", "less"]
PLACES = ("last", "first", "all", "each")  # any other name is a column's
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
    "all": "every position",
    "each": "each position in turn",
    "previous": "the previous token",
    "duplicate": "its earlier occurrences",
    "induction": "the tokens after its earlier occurrences",
}


def place_in_words(place: str | Collection[str]) -> str:
    if isinstance(place, str):
        return _IN_WORDS.get(place, f"the word in the column “{place}”")
    return f"the places given by {listing(f'“{each}”' for each in place)}"


def _form(given: Any) -> str:
    is_list = isinstance(given, list | tuple)
    return "<list>" if is_list else "<table>" if isinstance(given, dict | Section) else "<name>"


def _head(given: Any) -> Any:
    name = ".".join(map(str, given)) if isinstance(given, list | tuple) else given
    if not (isinstance(name, str) and re.fullmatch(r"[0-9]{1,4}\.[0-9]{1,4}", name)):
        raise ValueError(f'{given!r:.60} is not a head. Write "9.10", for block 9 and head 10')
    return name


class Chosen(Section):
    """The heads whose effect is largest in another experiment."""

    of: str
    top: Count


_Several = Annotated[tuple[str, ...], Field(min_length=1), Tag("<list>")]
Columns = Annotated[Annotated[str, Tag("<name>")] | _Several, Discriminator(_form)]
Places = Annotated[
    Annotated[str, Tag("<name>")]
    | _Several
    | Annotated[dict[str, Columns], Field(min_length=1), Tag("<table>")],
    Discriminator(_form),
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
    at: Places = "last"
    source_at: Places | None = None
    to: Columns | None = None
    using: Literal["zero", "mean", "resample"] = "mean"
    within: str | None = None
    heads: Heads | None = None
    direction: str | None = None
    layer: Position | None = None
    scale: float = 1
    draws: Annotated[int, Field(ge=0, le=10_000)] = 99
    direct: bool | Literal["only"] = False
    alternative: Alternative | None = None

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        own = set(Procedure.model_fields) - {"method", "text", "group"}
        given = set(self.model_dump(include=own, exclude_defaults=True))
        if idle := sorted(given - _KEYS[self.method]):
            raise ValueError(f"{self.method} takes no {listing(idle)}. Remove that")
        for key in set(_NEEDS.get(self.method, ())) - given:
            raise ValueError(f"{self.method} needs {key}. Give it")
        faults = {
            "a direction and its layer go together": (self.direction is None)
            != (self.layer is None),
            "give heads or a direction, and not both": self.heads and self.direction,
            "heads is empty. Name one, or leave it out": self.heads == (),
            'heads are of the site "heads". Drop site': self.heads
            and self.site not in ("residual", "heads"),
            "a foil needs an answer": self.foil and not self.answer,
            f"the metric {self.metric} takes no foil": self.foil
            and self.metric not in ("logprob", "probability"),
            f"the metric {self.metric} compares with the unedited run. Use another": self.compares
            and self.method == "score",
            'over is for the metric "kl" or "agreement", with no answer': self.over != "last"
            and (self.answer or not self.compares),
            "source_at needs a source": self.source_at and not self.source,
            "zero takes no source or within": self.using == "zero" and (self.source or self.within),
            "the residual stream has no direct effect. Name another site": self.direct
            and self.edited == "residual",
            "this result has no p-value, so alternative would be ignored. Remove it": (
                self.alternative and not self.has_pvalue
            ),
        }
        for fault in (fault for fault, is_found in faults.items() if is_found):
            raise ValueError(fault)
        return self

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
        what, place = _SITES[self.edited], place or place_in_words(self.at)
        if isinstance(self.heads, Chosen):
            what = f"the {self.heads.top} strongest heads of “{self.heads.of}”"
        elif self.heads:
            names = [self.heads] if isinstance(self.heads, str) else self.heads
            what = f"head{'s' * (len(names) > 1)} {listing(names)}"
        if self.method == "steer":
            times = f"{self.scale:g} times " * (self.scale != 1)
            return f"adding {times}a direction to {what} at layer {self.layer}, at {place}"
        if self.direction:
            what = f"a direction of {what} at layer {self.layer},"
        verb = "patching" if self.method == "patch" else f"{self.using}-ablating"
        return f"{verb} {what} at {place}"
