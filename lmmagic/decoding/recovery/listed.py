"""Where a hole has few enough values to list, finds those that a search has missed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from lmmagic.constraints.shapes import shape_of
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.recovery.places import Place, likeliest
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.writer import Writer

MAX_LISTED = 10_000
_COMPARED = 12  # of the valid ones


def listed_value(writer: Writer) -> Task[Cursor | None]:
    """The likeliest of the first few options, or integers within bounds, that pass every clause."""
    start, leads = writer.start, (" ", "") if writer.last_character.strip() else ("", " ")

    def place(value: object) -> Place | None:
        for text in (f"{lead}{value}" for lead in leads):
            tokens = writer.spelling(start, text)
            if tokens and writer.constraint.check(text, len(tokens)):
                return start, text, tokens
        return None

    valid = itertools.islice(filter(None, map(place, _values(writer)[:MAX_LISTED])), _COMPARED)
    for _, text, _ in (yield from likeliest(writer, list(valid), lambda _: 1)):
        if value := writer.whole(text):
            return value
    return None


def _values(writer: Writer) -> Sequence[object]:
    shape = shape_of(writer.constraint, with_predicates=False)
    if not (shape and shape.kind == "int" and shape.schema):
        return shape.options if shape else ()
    low = shape.schema.get("minimum", shape.schema.get("exclusiveMinimum"))
    high = shape.schema.get("maximum", shape.schema.get("exclusiveMaximum"))
    return () if low is None or high is None else range(math.floor(low), math.floor(high) + 1)
