"""The description of one probe, which a notebook's call and a study's table share."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from layerclaims._schema import NAME_OR_LIST, ColumnName, Section, SetName
from layerclaims._words import listing
from layerclaims.errors import unknown

# `fitting` has a solver for each method. A mass-mean probe is a nearest-centroid classifier.
ProbeMethod = Literal["ridge", "logistic", "mass-mean"]
DEFAULT_FOLDS = 5
MAX_FOLDS = 100
MAX_PERMUTATIONS = 10_000

# The tags let pydantic report an error for the form that was written, and not for every form.
# `_CountOrColumn` borrows the same two tags, so there "<list>" marks the number of folds.
_LabelColumns = Annotated[
    Annotated[ColumnName, Tag("<name>")]
    | Annotated[tuple[ColumnName, ...], Field(min_length=1), Tag("<list>")],
    NAME_OR_LIST,
]
_CountOrColumn = Annotated[
    Annotated[int, Field(ge=2, le=MAX_FOLDS), Tag("<list>")] | Annotated[str, Tag("<name>")],
    Discriminator(lambda folds: "<name>" if isinstance(folds, str) else "<list>"),
]


class ProbeSpec(Section):
    """What a probe predicts, how it is fitted, and on which rows it is scored.

    A study's `[stimuli.probes.NAME]` table parses into this, and `layerclaims.probe` builds it
    from its arguments. It names sets and columns, and holds no data. The seed is that of the whole
    study, so it is in `Analysis`. docs/reference/registration.md defines each key.
    """

    set: SetName
    label: _LabelColumns
    method: ProbeMethod = "ridge"
    classes: bool | None = None
    penalty: Annotated[float, Field(gt=0)] | None = None
    folds: _CountOrColumn = DEFAULT_FOLDS
    split: ColumnName | None = None
    permutations: int = 200
    control: ColumnName | None = None
    transfer: tuple[SetName, ...] = ()
    same_groups: bool = False
    same_words: bool | None = None

    @field_validator("method", mode="before")
    @classmethod
    def _check_method(cls, method: object) -> object:
        if method not in get_args(ProbeMethod):
            raise ValueError(unknown("method", str(method), get_args(ProbeMethod)))
        return method

    @field_validator("permutations")
    @classmethod
    def _check_permutations(cls, count: int) -> int:
        if not 0 <= count <= MAX_PERMUTATIONS:
            raise ValueError(f"there may be from 0 to {MAX_PERMUTATIONS:,}, and not {count:,}")
        return count

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.split and self.folds != DEFAULT_FOLDS:
            raise ValueError("`folds` and `split` each say which rows are held out. Give only one")
        if self.penalty and self.method == "mass-mean":
            raise ValueError("there is a `penalty`, but mass-mean takes none. Leave it out")
        return self

    @property
    def labels(self) -> tuple[ColumnName, ...]:
        """The columns that the probe predicts, even if there is only one."""
        return self.label if isinstance(self.label, tuple) else (self.label,)

    def allows_same_words(self, *, is_grouped_by_pair: bool) -> bool | None:
        """Say whether held-out rows may have the training words. None leaves that to the data."""
        if self.same_words is not None:
            return self.same_words
        if self.control:  # A control task measures recall, so it needs the words to recur.
            return True
        if is_grouped_by_pair:  # Minimal pairs have groups, but the user named none.
            return False
        return None

    def describe(self) -> str:
        """Put the probe into words, for a report."""
        if self.split:
            held_out = f"the split in “{self.split}”"
        elif isinstance(self.folds, str):
            held_out = f"the folds in “{self.folds}”"
        else:
            held_out = f"{self.folds} folds"

        details = []
        if self.penalty:
            details.append(f"a penalty of {self.penalty:g}")
        elif self.method != "mass-mean":
            details.append("a penalty chosen within the training rows")
        if self.permutations:
            details.append(f"a null of {self.permutations:,} shuffles")
        if self.control:
            details.append(f"a control task that labels each “{self.control}” at random")
        if self.transfer:
            details.append(f"a transfer to {listing(self.transfer)}")

        labels = listing(f"“{label}”" for label in self.labels)
        summary = f"a {self.method} probe of {labels} in the set “{self.set}”, tested on {held_out}"
        return f"{summary}, with {listing(details)}" if details else summary
