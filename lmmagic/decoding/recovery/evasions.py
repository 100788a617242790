"""Writes JSON again that is valid only because the model slipped past its mask.

One that wanted prose closes the list that it was made to open: `[ ]`. One that wanted to end a
string before its `pattern` had matched rambles on to a match: "coffee is ... milk".
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lmmagic.constraints.conditions import Condition
from lmmagic.constraints.constraint import Constraint
from lmmagic.constraints.grammars import Json, open_string
from lmmagic.constraints.hole_types import Typed
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.decode_loop import decode
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.writer import Writer

Schema = dict[str, Any]
_EMPTY = re.compile(r"\s*([\[{])(\s*)[\]}]")
_NOTHING = re.compile(r"(?i)\s*(none|no|nothing|nil|null|n|empty|keine?)")
_PROSE = re.compile(r"\s*[\w*•-]")
_ITEM = re.compile(r"\s*[\w{\['-]")


def without_evasion(writer: Writer, value: Cursor, random: np.random.Generator) -> Task[Cursor]:
    shapes = (typed.shape for typed in writer.constraint.types)
    shape = next((shape for shape in shapes if isinstance(shape, Json)), None)
    if not (shape and writer.can_continue) or writer.session.decoding.literal:
        return value
    if opening := _unmeant_opening(writer, value):
        start = writer.start.under(_narrowed(writer.constraint, _with_a_member))
        is_text = opening == "{" or shape.schema.get("items") == {"type": "string"}
        lead = " " * bool(writer.last_character.strip() and not _opens_reply(writer))
        begun = writer.write(start, lead + opening + '"' * is_text)
        note = "The model wanted prose, and closed the brackets at once. It was made to fill them."
    elif (refused := _refused_end(value)) and _anchored(shape.schema) != shape.schema:
        quote = len(refused.text) - open_string(refused.text)
        start = next(cursor for cursor in refused.lineage() if len(cursor.text) <= quote + 1)
        begun = start.under(_narrowed(writer.constraint, _anchored))
        note = f"{refused.text[quote + 1 :]!r:.80} lacked its pattern, and was written again."
    else:
        return value
    if begun is None:
        return value
    again = yield from decode(writer, begun, random)
    again = writer.judged(again.under(writer.constraint), again.ended)
    return again.noted(note) if again.verdict == "valid" else value


def with_opening_quote(writer: Writer, cursor: Cursor, wanted: str) -> Cursor | None:
    """Begins again with `["` where the model wants no string after `[`, and must write one.

    Models read those two characters as one token. After a lone bracket a quote is so unlikely
    that the mask leaves little but to close the list.
    """
    is_item = _ITEM.match(wanted) and not _NOTHING.fullmatch(wanted)
    if cursor.text.strip() != "[" or not is_item or writer.session.decoding.literal:
        return None
    is_json = any(isinstance(typed.shape, Json) for typed in writer.constraint.types)
    begun = writer.write(writer.start, cursor.text.rstrip() + '"') if is_json else None
    return begun and begun.noted("The model left out the first item's quote, so it was written in.")


def _unmeant_opening(writer: Writer, value: Cursor) -> str | None:
    """The bracket of an empty value, unless the model meant it."""
    if not (empty := _EMPTY.fullmatch(value.text)):
        return None
    steps = [cursor for cursor in value.lineage() if not cursor.verdict]
    wishes = [_refused(cursor) for cursor in steps]
    if any(map(_NOTHING.fullmatch, wishes)):
        return None
    if _opens_reply(writer):
        # It was told the form, so only what it wanted within the brackets counts.
        inside = (_refused(c) for c in steps if c.parent and c.parent.text.strip() == empty[1])
        return empty[1] if any(map(str.strip, inside)) else None
    return empty[1] if empty[2] or any(map(_PROSE.match, wishes)) else None


def _opens_reply(writer: Writer) -> bool:
    written = (s for s in reversed(writer.blank.own_segments) if s.text.strip())
    return next((s.kind == "role" for s in written), False)


def _refused(cursor: Cursor) -> str:
    """The token that the model liked best at this step, if that was masked."""
    best = cursor.step.alternatives[0] if cursor.step and cursor.step.alternatives else None
    return best.text if best and best.removed_by else ""


def _refused_end(value: Cursor) -> Cursor | None:
    """The first point at which the model wanted to close a string, and could not."""
    points = (c.parent for c in reversed(list(value.lineage())) if '"' in _refused(c))
    return next((point for point in points if point and open_string(point.text)), None)


def _narrowed(constraint: Constraint, change: Callable[[Schema], Schema]) -> Constraint:
    def changed(atom: Condition) -> Condition:
        if isinstance(atom, Typed) and isinstance(atom.shape, Json):
            return replace(atom, shape=replace(atom.shape, schema=change(atom.shape.schema)))
        return atom

    clauses = [replace(c, condition=c.condition.mapped(changed)) for c in constraint.clauses]
    return constraint.keeping(clauses)


def _with_a_member(schema: Schema) -> Schema:
    return schema | {"minItems": 1, "minProperties": 1}


def _anchored(schema: Schema) -> Schema:
    def with_anchor(part: Schema) -> Schema:
        is_loose = isinstance(pattern := part.get("pattern"), str) and not pattern.startswith("^")
        return part | {"pattern": f"^(?:{pattern})"} if is_loose else part

    anchored: Schema = json.loads(json.dumps(schema, default=str), object_hook=with_anchor)
    return anchored
