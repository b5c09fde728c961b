"""Read a cell that holds a list of chat messages, and carry it through the package as one text.

Everything that digests, groups, caches or searches a row works on its text. So a conversation
becomes a *transcript*, in which each message starts with MARK and its role:

    [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]

    <MARK>system: Be brief.
    <MARK>user: Hello

Only `models.chat` takes a transcript apart again, to give its messages to the model's template.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from layerclaims.datasets.cells import plain_cell, required_text
from layerclaims.errors import LayerclaimsError

MARK = "\ufdd0"  # Unicode reserves this for a program's own use, so no real text has it.
_ROLE = re.compile(r"[\w-]+")
_LABEL = re.compile(rf"\n?{MARK}([\w-]+): ")
_MESSAGES_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|content)["']\s*:""")
_EXAMPLE = '{"role": "user", "content": "Hello"}'


class Message(NamedTuple):
    """One turn of a conversation."""

    role: str
    content: str


def is_transcript(text: str) -> bool:
    """Tell whether a text stands for a list of messages."""
    return text.startswith(MARK)


def transcript_of(messages: Sequence[Message]) -> str:
    """Write some messages as one text."""
    return "\n".join(f"{MARK}{role}: {content}" for role, content in messages)


def readable(text: str) -> str:
    """Return a text as a person would read it. A transcript keeps its roles, as in "user: Hi"."""
    return text.replace(MARK, "")


def messages_of(text: str) -> list[Message]:
    """Return the messages of a transcript. Any other text is one message from the user."""
    if not is_transcript(text):
        return [Message("user", text)]
    _, *roles_and_contents = _LABEL.split(text)
    return list(map(Message, roles_and_contents[::2], roles_and_contents[1::2]))


def content_spans(text: str) -> list[tuple[int, int]]:
    """Find the characters of each message's content in a text, as `messages_of` divides it."""
    if not is_transcript(text):
        return [(0, len(text))]
    labels = list(_LABEL.finditer(text))
    starts = [label.end() for label in labels]
    ends = [label.start() for label in labels[1:]]
    return list(zip(starts, [*ends, len(text)], strict=True))


def as_cell(text: str) -> str | list[dict[str, str]]:
    """Turn a text back into the cell that a user would write for it."""
    if not is_transcript(text):
        return text
    return [message._asdict() for message in messages_of(text)]


def holds_a_list(cell: object) -> bool:
    """Tell whether a cell has a list, as a column of conversations does."""
    return isinstance(cell, list | tuple | np.ndarray)


def _without_mark(where: str, cell: object, what: str) -> str:
    text = required_text(where, cell, what)
    if MARK in text:
        raise LayerclaimsError(
            f"{where} has the reserved character U+FDD0 in its {what}. Remove that character."
        )
    return text


def _read_message(where: str, number: int, entry: object) -> Message:
    """Check one entry of a list. A Parquet file fills in None for the keys that an entry lacks."""
    entry = plain_cell(entry)
    keys = set()
    if isinstance(entry, Mapping):
        keys = {key for key, value in entry.items() if value is not None}
    if not isinstance(entry, Mapping) or keys != set(Message._fields):
        raise LayerclaimsError(
            f"{where} has {entry!r:.80} as its message {number}. Give each message a role and a "
            f"content, and no other key, as in {_EXAMPLE}."
        )
    if not (isinstance(entry["role"], str) and _ROLE.fullmatch(entry["role"])):
        raise LayerclaimsError(
            f"{where} has the role {entry['role']!r:.60} in its message {number}. Write one word, "
            'such as "system", "user" or "assistant".'
        )
    content = _without_mark(where, entry["content"], f"content in message {number}")
    return Message(entry["role"], content)


def required_prompt(where: str, cell: object, what: str) -> str:
    """Return the text of a cell that holds a text or a list of messages.

    An error names the row with `where`, and the cell's meaning with `what`, such as "source".
    """
    if isinstance(cell, list | tuple | np.ndarray):
        messages = [_read_message(where, number, entry) for number, entry in enumerate(cell, 1)]
        return required_text(where, transcript_of(messages), what)
    if isinstance(cell, str) and _MESSAGES_AS_TEXT.match(cell):
        raise LayerclaimsError(
            f"{where} has a list of messages written as text. Save the table as JSON Lines or "
            "Parquet, which keep a list as a list."
        )
    return _without_mark(where, cell, what)
