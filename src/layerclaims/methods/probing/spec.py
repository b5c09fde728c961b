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

    A study's `[stimuli.probes.NAME]` table parses into this, and `layerclaims.probe` builds it from
    its arguments. It names sets and columns, and holds no data. The seed is that of the whole
    study, so it is in `Analysis`.

    Attributes
    ----------
    set
        The name of the set on which the probe is fitted.
    label
        The column to predict, which holds numbers or up to 1,000 classes. A list names several
        columns of numbers.
    method
        How the probe is fitted. Ridge and logistic regression work on standardised features. A
        mass-mean probe picks the nearest class mean. Only ridge can predict a quantity.
    classes
        Whether labels that are numbers are classes, and not a quantity. By default, two values or
        up to 20 integers are classes. A -1 beside other classes may mean "no label", so it is
        refused until you set this key.
    penalty
        The strength of the L2 penalty: scikit-learn's `alpha` for ridge, or its `1 / C` for
        logistic regression. By default it is chosen by cross-validation within the training rows. A
        mass-mean probe takes none.
    folds
        The number of stratified folds, or the name of a column that gives each row's fold.
    split
        A column that is true for the held-out rows, or that holds "train" and one other word. The
        probe is then fitted once, in place of cross-validation, so leave `folds` out.
    permutations
        How many shuffles of the labels give the p-value, up to 10,000. Each is a whole new fit.
        With 0 there is no p-value.
    control
        A column of word types for a control task, in which each type gets a random label.
        `texts.selectivity` needs it.
    transfer
        Other sets on which the fitted probe is scored. Their rows that share a text or a group with
        the probe's own set are left out, and counted.
    same_groups
        Whether a `transfer` keeps the rows that share a group with the probe's own set. Use it to
        test the same words in new sentences. It overrides `same_words = false` there.
    same_words
        Whether a held-out row may have a target word of the training rows, though the label follows
        the word. By default it may only in a word-level task, or if the words cut across a `group`.
        `false` keeps the words apart, or refuses the probe if that cannot be done.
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
