"""The errors that reach a user as a short message with no traceback, and help in wording them."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum
from typing import TypeVar

EnumT = TypeVar("EnumT", bound=StrEnum)

_is_command_line = ContextVar("is_command_line", default=False)


class LayerclaimsError(Exception):
    """The error for bad input, and the base class of this package's other errors.

    Its message names the file, the cause and the remedy. The command line and pytest show that
    message with no traceback.

    Examples
    --------
    >>> import layerclaims as lc
    >>> try:
    ...     lc.open_study("month", "examples")
    ... except lc.LayerclaimsError as error:
    ...     print(str(error).rpartition("preregistration: ")[2])
    unknown study 'month' (did you mean 'months'?). Allowed: months, search, similarity.
    """


class MissingEvidence(LayerclaimsError):
    """The error for evidence that is absent, such as a model that was never extracted.

    Its message says how to get the evidence. In a claim's test it skips the cell, which is then not
    evaluated.

    Examples
    --------
    >>> import layerclaims as lc
    >>> model = lc.open_study("months", "examples").model("openai-community/gpt2")
    >>> try:
    ...     lc.texts.states(model, layer=1)
    ... except lc.MissingEvidence as error:
    ...     print(str(error).partition(". ")[2])
    List that layer in the set's `vectors`, and extract again.
    """


class StaleEvidence(LayerclaimsError):
    """The error for an undamaged fixture that no longer fits its registration or its model."""


class TooLarge(LayerclaimsError):
    """The error for a file or an array that is larger than this package will handle."""


class Defect(LayerclaimsError):
    """The error for a result that would not be true. It takes the cell's verdict away.

    Raise it in a test or a statistic, and the cell is undefined.

    Parameters
    ----------
    reason
        Why the result would not be true, in lower case and with no full stop.
    remedy
        What to do about it, as a sentence with no full stop.

    Examples
    --------
    >>> from layerclaims import Defect
    >>> print(Defect("every row has the same label", "Add rows of another class"))
    Undefined: every row has the same label. Add rows of another class.
    """

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(reason, remedy)

    def __str__(self) -> str:
        reason, remedy = self.args
        return f"Undefined: {reason}. {remedy}."


class Remark(str):
    """A fact about the evidence that is shown beside its verdicts. A Defect takes them away."""


def unknown(noun: str, name: str, allowed: Iterable[str]) -> str:
    """Say that a name is not allowed, and list those that are. The caller adds the full stop.

    For example: unknown cohort 'tny' (did you mean 'tiny'?). Allowed: tiny, large
    """
    allowed_names = [str(allowed_name) for allowed_name in allowed]
    message = f"unknown {noun} {name!r}"
    close_names = difflib.get_close_matches(name, allowed_names, n=1)
    if close_names:
        message += f" (did you mean {close_names[0]!r}?)"
    return f"{message}. Allowed: {', '.join(allowed_names) or 'none is defined'}"


def one_of(choices: type[EnumT], name: str, noun: str) -> EnumT:
    """Return the member of an enumeration that a user named. An error calls it a `noun`."""
    try:
        return choices(name)
    except ValueError:
        raise LayerclaimsError(f"{unknown(noun, str(name), choices)}.") from None


@contextmanager
def options_as_flags() -> Iterator[None]:
    """Make `option` spell flags. The command line runs each of its commands inside this."""
    token = _is_command_line.set(True)
    try:
        yield
    finally:
        _is_command_line.reset(token)


def option(name: str, value: str | float | None = None) -> str:
    """Spell an option for a message, as the user who reads the message would type it.

    Leave out the value for an option that is only switched on:

        Call                          In Python            On the command line
        option("dtype", "bfloat16")   dtype="bfloat16"     --dtype bfloat16
        option("max_memory", 8)       max_memory=8         --max-memory 8
        option("allow_pickle")        allow_pickle=True    --allow-pickle
    """
    if _is_command_line.get():
        flag = "--" + name.replace("_", "-")
        return flag if value is None else f"{flag} {value}"
    if value is None:
        return f"{name}=True"
    if isinstance(value, str):
        return f'{name}="{value}"'
    return f"{name}={value}"
