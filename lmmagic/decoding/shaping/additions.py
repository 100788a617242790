"""What lmmagic adds to a prompt: an instruction in the request, and a draft and a cue in the reply.

Each addition is a segment whose `source` gives the reason, so the trace shows all that is read.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, replace

from lmmagic.constraints.shapes import HoleShape
from lmmagic.decoding.session import Session
from lmmagic.decoding.shaping import turns
from lmmagic.decoding.shaping.drafts import DraftAnswer, spare
from lmmagic.decoding.shaping.instructions import asks_to_invent, branches, instruction
from lmmagic.decoding.shaping.session import ShapingSession
from lmmagic.trace import Segment, Text

_CUE, _CALL = "the start of the answer", "the model's own format for tools"
_TRUTHS = {"yes", "no", "true", "false", "maybe"}


@dataclass(frozen=True)
class Reply:
    """An assistant's turn that a hole opens, so that its wording is left to lmmagic."""

    shape: HoleShape | None  # None for free text, and under `literal`
    is_taught: bool  # examples show how to answer, and so replace the draft and the cue
    is_invented: bool
    key: str | None = None  # under which a value that may be null is asked for
    words: str = ""  # a phrase's bound, for a chat API, which is told it in place of a draft
    is_begun: bool = False  # whether the draft and the cue are in the prompt
    draft: DraftAnswer | None = None
    is_refused: bool = False  # whether a draft was dropped, since it began with a refusal
    answer: str | None = None  # a draft that was nothing but a valid value

    @classmethod
    def of(
        cls,
        session: ShapingSession,
        segments: tuple[Segment, ...],
        hole: str,
        shape: HoleShape | None,
    ) -> Reply:
        start = turns.reply_start(segments) or 0
        request = segments[turns.request(segments, start)]
        words = "".join(segment.text for segment in request if segment.kind == "template")
        is_taught = bool(session.examples and session.examples.teaches(hole))
        has_key = _is_optional_scalar(shape) and not (is_taught or session.is_chat_api)
        is_begun = any(segment.is_added for segment in segments[start + 1 :])
        key = hole.lower() if has_key else None
        if shape and shape.kind == "phrase" and session.is_chat_api:
            return cls(None, is_taught, False, words=_in_words(shape), is_begun=is_begun)
        return cls(shape, is_taught, asks_to_invent(words), key, is_begun=is_begun)

    @property
    def told(self) -> HoleShape | None:
        """Asked for a bare `integer or null`, a small model always says null. In a record, not."""
        if not (self.shape and self.shape.schema and self.key):
            return self.shape
        record = {"type": "object", "properties": {self.key: self.shape.schema}}
        return replace(self.shape, schema=record | {"$defs": self.shape.schema.get("$defs", {})})

    @property
    def is_drafted(self) -> bool:
        """Whether the model may first answer in its own way. Options and JSON need no draft."""
        shape = self.shape
        return bool(shape and shape.kind != "options" and not (shape.is_json or self.is_taught))


def _is_optional_scalar(shape: HoleShape | None) -> bool:
    schema = shape.schema if shape and shape.kind == "json" else None
    types = {way.get("type") for way in branches(schema, schema or {})}
    return {"null"} < types <= {"null", "string", "integer", "number", "boolean"}


def instructed(
    session: Session, segments: tuple[Segment, ...], reply: Reply
) -> tuple[Segment, ...]:
    """The instruction opens the request, where the KV cache keeps it from one row to the next."""
    end = turns.reply_start(segments) or 0
    start, added = turns.request(segments, end).start, _instruction(session, segments, reply)
    if not added:
        return segments
    if start and segments[start - 1].text != "user":  # a tool's result, or a system message
        start = end
        added = [
            Text(s.kind, f"\n\n{s.text}".rstrip(), s.source) if s.kind == "added" else s
            for s in added
        ]
    told = (*segments[:start], *added, *segments[start:])
    is_new = not any(one in segments[turns.request(segments, end)] for one in added)
    return told if is_new and spare(session, told) > 0 else segments


def _instruction(session: Session, segments: tuple[Segment, ...], reply: Reply) -> list[Text]:
    if reply.words:
        return [Text("added", f"Answer in {reply.words}.\n\n", "the shape of the value")]
    shape = reply.told
    if shape is None or (session.is_chat_api and shape.kind in ("options", "json")):
        return []  # the request to a chat API has the schema in it
    if _call_markup(session, shape):
        return [Text("tools", json.dumps(shape.tools, ensure_ascii=False), _CALL)]
    if shape.kind == "options" and sorted(shape.options) == ["false", "true"]:
        return []  # it may say yes or no
    prompt = turns.written(segments) if shape.kind == "options" else ""
    text = instruction(shape, prompt, reply.is_invented)
    return [Text("added", f"{text}\n\n", "the shape of the value")] if text else []


def _call_markup(session: Session, shape: HoleShape | None) -> tuple[str, str] | None:
    """What stands before and after the value in a call of the model's own format."""
    encoder = session.model.encoder
    if not (shape and shape.kind in ("call", "tools")) or session.is_chat_api:
        return None
    if not (encoder.takes_tools and (markup := encoder.call_markup)):
        return None
    if shape.kind == "tools":
        return markup
    name = json.dumps(shape.tools[0]["name"])
    return f'{markup[0]}{{"name": {name}, "arguments": ', f"}}{markup[1]}"


def opening(session: Session, reply: Reply) -> tuple[Text, ...]:
    """What the reply holds before the value."""
    added = list(reply.draft.segments if reply.draft else ())
    is_in_reply = bool(reply.draft and reply.draft.is_in_reply)
    shape = reply.shape
    if markup := _call_markup(session, shape):
        return (*added, Text("template", markup[0], _CALL))
    is_bare = reply.is_taught or session.is_chat_api or not shape or shape.kind != "options"
    if reply.key:
        added.append(Text("added", f"{{{json.dumps(reply.key, ensure_ascii=False)}: ", _CUE))
    elif is_in_reply or reply.is_refused or not is_bare:
        options = shape.options if shape else ()
        word = "Label" if not is_in_reply and _are_labels(options) else "Answer"
        word += _reminder(shape) if shape and reply.is_drafted else ""
        has_own_space = bool(options) and all(option.startswith(" ") for option in options)
        added.append(Text("added", f"{word}:{'' if has_own_space else ' '}", _CUE))
    return tuple(added)


def closing(session: Session, reply: Reply) -> tuple[Text, ...]:
    if markup := _call_markup(session, reply.shape):
        return (Text("template", markup[1], _CALL),)
    return (Text("template", "}", "the end of the answer"),) if reply.key else ()


def _reminder(shape: HoleShape) -> str:
    """Without it a small model repeats its draft, and "15% of 80 is 12" is cut to 15."""
    return f" ({_in_words(shape) if shape.kind == 'phrase' else 'the value alone'})"


def _in_words(phrase: HoleShape) -> str:
    return "one word" if phrase.words == 1 else f"at most {phrase.words} words"


def _are_labels(options: tuple[str, ...]) -> bool:
    """As opposed to the answers to a question: yes and no, letters, or numbers."""
    texts = [option.strip().lower() for option in options]
    return not all(text in _TRUTHS or len(text) == 1 or text.isdigit() for text in texts)
