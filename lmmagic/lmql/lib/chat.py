"""`[@message REPLY]`, which marks the holes that a chat's user should see."""

from __future__ import annotations

from typing import Any

from lmmagic.api.writers import BaseOutputWriter
from lmmagic.awaiting import settle
from lmmagic.runtime.decorators import LMQLDecorator, TemplateVariable


class ChatMessageOutputWriter(BaseOutputWriter):
    def begin_message(self, variable: TemplateVariable) -> Any:
        """A message begins."""

    def stream_message(self, message: str) -> Any:
        """The message so far."""

    def complete_message(self, message: Any) -> Any:
        """The whole message."""


def _tell(context: Any, method: str, argument: Any) -> None:
    if receive := getattr(context.output_writer, method, None):
        settle(receive(argument))


class _Message(LMQLDecorator):
    def pre(self, variable: TemplateVariable, context: Any) -> Any:
        _tell(context, "begin_message", variable)
        return variable

    def stream(self, variable_value: str, context: Any) -> None:
        _tell(context, "stream_message", variable_value)

    def post(self, variable_value: Any, prompt_value: str, context: Any) -> None:
        _tell(context, "complete_message", variable_value)


message = _Message()
