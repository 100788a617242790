"""Notices a model that opens a thought by itself, though its chat template shows no sign of one."""

from __future__ import annotations

from lmmagic.decoding.blank import Blank
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.writer import Watch, Writer
from lmmagic.models.prompting import PromptEncoder

_OPENING = "<think"


class ThoughtOpened(Exception):
    """The encoder closes this model's thought from now on, so the hole must begin again."""


def watching_for_thought(encoder: PromptEncoder, blank: Blank, watch: Watch | None) -> Watch | None:
    if not encoder.has_chat_template or encoder.thought_end:
        return watch

    def watching(writer: Writer, cursor: Cursor) -> None:
        is_opened = cursor.text[:16].lstrip().startswith(_OPENING)
        if is_opened and _OPENING not in blank.own_text and encoder.learns_thought(blank.segments):
            raise ThoughtOpened
        if watch:
            watch(writer, cursor)

    return watching
