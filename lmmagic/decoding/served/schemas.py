"""A hole's shape as a JSON Schema, the only form of constraint that chat APIs take."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lmmagic.constraints import dates, spans
from lmmagic.constraints.constraint import Constraint
from lmmagic.constraints.shapes import shape_of

_MAX_ENUM = 250  # OpenAI's limits tighten beyond this
_DEFINITIONS = ("$defs", "definitions")
_WRAPPING = re.compile(r'\s*\{\s*"value"\s*:\s*"?(.*?)"?\s*\}\s*', re.DOTALL)
_PLAIN_PATTERN = re.compile(
    r"\^([\w ,:;@=/|).-]|\((?!\?)|\\\.|\[\^?[\w .,-]+\]|([*+?]|\{\d{1,3}(,\d{0,3})?\})(?![*+?]))*\$"
)
_SCHEMA_MAPS = ("properties", "patternProperties", *_DEFINITIONS)
_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties")
_COMBINED = {"allOf", "anyOf", "oneOf", "$ref", "if"}
_COPIED = "Copied word for word from the text."


@dataclass(frozen=True)
class Format:
    value: dict[str, Any]
    is_json: bool = False  # whether the hole's text is JSON itself, and not a string in it

    @property
    def _is_wrapped(self) -> bool:
        return self.value.get("type") != "object"

    @property
    def schema(self) -> dict[str, Any]:
        """The APIs want an object at the top."""
        if not self._is_wrapped:
            return self.value
        shared = {key: part for key, part in self.value.items() if key in _DEFINITIONS}
        own = {key: part for key, part in self.value.items() if key not in shared}
        wrapper = {"type": "object", "properties": {"value": own}, "required": ["value"]}
        return {**wrapper, "additionalProperties": False, **shared}

    def text(self, reply: str) -> str:
        """The hole's text in a reply. A server that ignores the schema may give it bare."""
        try:
            value = json.loads(reply.strip().removeprefix("```json").strip("`"))
        except (ValueError, RecursionError):
            return reply.strip()
        if self._is_wrapped and isinstance(value, dict) and list(value) == ["value"]:
            value = value["value"]
        if isinstance(value, str) and not self.is_json:
            return value
        if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
            value = value if self.is_json else int(value)
        return json.dumps(value, ensure_ascii=False)

    def tokens(self, pieces: Sequence[str]) -> int:
        """How many of a reply's pieces hold some of the value."""
        reply = "".join(pieces)
        inner = _WRAPPING.fullmatch(reply) if self._is_wrapped else None
        low, high = inner.span(1) if inner else (0, len(reply))
        edges = itertools.pairwise(itertools.accumulate(map(len, pieces), initial=0))
        return sum(start < high and end > low for start, end in edges)


def format_of(constraint: Constraint) -> Format | None:
    """It admits every valid value, and None stands for free text."""
    if not (shape := shape_of(constraint, with_predicates=False)) or shape.kind == "grammar":
        return None
    if shape.kind == "options":
        is_short = 0 < len(shape.options) <= _MAX_ENUM
        return Format({"type": "string", "enum": list(shape.options)}) if is_short else None
    if shape.schema is not None:
        return Format(_plain_patterns(_closed(shape.schema)), shape.is_json)
    if shape.kind == "regex":
        return Format(_plain_patterns({"type": "string", "pattern": f"^({shape.pattern})$"}))
    form = _COPIED if shape.kind == "span" else f"A {shape.kind}, as {dates.FORMS[shape.kind]}."
    return Format({"type": "string", "description": form})


def _closed(schema: Any) -> Any:
    """Without room for keys that it does not name, unless other schemas add theirs to it."""
    if isinstance(schema, list):
        return [_closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    is_shared = "properties" in schema and schema.keys() & _COMBINED
    inner = _SUBSCHEMAS if is_shared else (*_SUBSCHEMAS, "anyOf", "oneOf")
    closed = {key: _closed(value) if key in inner else value for key, value in schema.items()}
    for key in set(_SCHEMA_MAPS) & set(schema):
        closed[key] = {name: _closed(one) for name, one in schema[key].items()}
    named = schema.get("properties")
    if named is not None and not is_shared and set(schema.get("required", ())) <= set(named):
        closed.setdefault("additionalProperties", False)
    if closed.pop(spans.MARK, False):
        closed["description"] = f"{closed.get('description', '')} {_COPIED}".strip()
    return closed


def _plain_patterns(schema: Any) -> Any:
    """Other patterns become a description, since one that Ollama cannot read crashes its model."""
    if isinstance(schema, list):
        return [_plain_patterns(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    plain = {key: _plain_patterns(part) for key, part in schema.items()}
    if isinstance(pattern := plain.get("pattern"), str):
        plain["pattern"] = pattern.replace(r"\d", "[0-9]")
        if not _PLAIN_PATTERN.fullmatch(plain["pattern"]):
            del plain["pattern"]
            plain["description"] = f"{plain.get('description', '')} Matches {pattern}".strip()
    return plain
