"""Write a conversation in a model's own chat template, and find its words there."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import jinja2

from layerclaims.datasets import conversations
from layerclaims.datasets.conversations import Message
from layerclaims.datasets.states import Stimulus
from layerclaims.errors import LayerclaimsError

_PLACEHOLDER = "LAYERCLAIMSTEXT"  # stands for a message's content
_FIXED_DATE = datetime(2025, 1, 1)  # Some chat templates write the date, which must not vary.


class ChatTemplate:
    """The chat template of one tokenizer.

    A conversation that ends with the assistant's message is left open, so that the model continues
    that message. Any other is followed by the opening of the assistant's turn.

    In the methods, `where` names the row in an error.

    Parameters
    ----------
    options : Variables of the template, such as `enable_thinking`.
    """

    def __init__(self, tokenizer: Any, options: Mapping[str, object]) -> None:
        self._tokenizer = tokenizer
        self._options = options

    @functools.cached_property
    def _variables(self) -> set[str]:
        """The names that the template's code uses, apart from those of attributes."""
        template = self._tokenizer.get_chat_template()
        tokens = [(kind, text) for _, kind, text in jinja2.Environment().lex(template)]
        names = set()
        for (_, previous_text), (kind, text) in itertools.pairwise(tokens):
            if kind == "name" and previous_text != ".":
                names.add(text)
        return names

    def _require_template(self, where: str) -> None:
        """Refuse a tokenizer with no template, and an option that its template would ignore."""
        name, template = self._tokenizer.name_or_path or "the model", self._tokenizer.chat_template
        if not template:
            raise LayerclaimsError(
                f"{where} is a chat, and {name} has no chat template. Use a chat model, or plain "
                "texts without `chat`. In a study, stimuli.chat may list the models that have one."
            )
        for option in self._options:
            if option not in self._variables:
                raise LayerclaimsError(
                    f"The chat template of {name} has no option `{option}`. Remove or correct it."
                )

    def _apply(self, where: str, messages: Sequence[Message], **ending: bool) -> str:
        self._require_template(where)
        try:
            rendered = self._tokenizer.apply_chat_template(
                [message._asdict() for message in messages],
                tokenize=False,
                strftime_now=_FIXED_DATE.strftime,
                **ending,
                **self._options,
            )
        except Exception as error:  # A template is a program, and may raise anything.
            roles = ", ".join(message.role for message in messages)
            first_line = str(error).strip().partition("\n")[0].rstrip(".")
            raise LayerclaimsError(
                f"{where} has messages with the roles {roles:.100}, which the chat template "
                f"rejects: {first_line:.200}. Change the messages, or use another model."
            ) from error
        return str(rendered)

    def _render(self, where: str, messages: Sequence[Message]) -> str:
        if messages[-1].role == "assistant":
            return self._apply(where, messages, continue_final_message=True)
        return self._apply(where, messages, add_generation_prompt=True)

    def render(self, where: str, text: str) -> str:
        """Write a transcript, or a user's plain text, as the model is to read it."""
        messages = conversations.messages_of(text)
        rendered = self._render(where, messages)
        for role, content in messages:
            # A template may cut the reasoning out of the assistant's turns, as its model expects.
            if role != "assistant" and content.strip() not in rendered:
                raise LayerclaimsError(
                    f"{where}: the chat template leaves out or rewrites the message with the role "
                    f"{role!r}. Use a role that it knows, or write the template into plain texts."
                )
        return rendered

    def framed(self, stimulus: Stimulus) -> Stimulus:
        """Return a stimulus whose text is in the template, with its span moved there.

        If it has no span, the result's span is the content of the last message.
        """
        prompt = stimulus.prompt or ""
        text = prompt + stimulus.text
        content_spans = conversations.content_spans(text)
        start, end = stimulus.span or conversations.content_spans(stimulus.text)[-1]
        start, end = start + len(prompt), end + len(prompt)
        index = sum(content_start <= start for content_start, _ in content_spans) - 1

        rendered = self.render(stimulus.where, text)
        messages = conversations.messages_of(text)
        content = messages[index].content
        messages[index] = messages[index]._replace(content=_PLACEHOLDER)
        before, placeholder, _ = self._render(stimulus.where, messages).partition(_PLACEHOLDER)
        shift = len(before) - content_spans[index][0]
        if not rendered.startswith(before + content):  # Many templates trim a message.
            shift -= len(content) - len(content.lstrip())
            content = content.strip()
        if not (placeholder and rendered.startswith(before + content)):
            raise LayerclaimsError(
                f"{stimulus.where}: the chat template rewrites this text, so its words cannot be "
                "found. Write the template into plain texts, and remove `chat`."
            )
        span = (max(start + shift, len(before)), min(end + shift, len(before) + len(content)))
        return replace(stimulus, text=rendered, span=span, prompt=None, is_in_template=True)

    @functools.cached_property
    def end_of_turn(self) -> int | None:
        """The special token with which the template closes the assistant's turn, if it has one."""
        messages = [Message("user", "Hello"), Message("assistant", _PLACEHOLDER)]
        _, _, ending = self._apply("A trial", messages).partition(_PLACEHOLDER)
        ids = self._tokenizer.encode(ending.strip(), add_special_tokens=False)
        is_special = bool(ids) and ids[0] in self._tokenizer.added_tokens_decoder
        return int(ids[0]) if is_special else None
