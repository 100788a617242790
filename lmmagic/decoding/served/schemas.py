"""A hole's shape as a JSON Schema, the only form of constraint that chat APIs take."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lmmagic.constraints.atoms import Number, Options, Regex, Viewed
from lmmagic.constraints.constraint import Constraint
from lmmagic.constraints.grammars import Json, closed_schema, narrowed
from lmmagic.constraints.hole_types import Typed
from lmmagic.models.servers.chatting import objects_in

_MAX_ENUM = 250  # OpenAI's limits tighten beyond this
_DEFINITIONS = ("$defs", "definitions")
_WRAPPING = re.compile(r'\s*\{\s*"value"\s*:\s*"?(.*?)"?\s*\}\s*', re.DOTALL)
_PLAIN_PATTERN = re.compile(
    r"\^([\w ,:;@=/|).-]|\((?!\?)|\\\.|\[\^?[\w .,-]+\]|([*+?]|\{\d{1,3}(,\d{0,3})?\})(?![*+?]))*\$"
)
_KEYWORDS = {">=": "minimum", "<=": "maximum", ">": "exclusiveMinimum", "<": "exclusiveMaximum"}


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
        if isinstance(value, float) and not self.is_json:
            return f"{value:.10f}".rstrip("0").removesuffix(".")  # as a float hole is written
        return json.dumps(self._ordered(value), ensure_ascii=False)

    def tokens(self, pieces: Sequence[str]) -> int:
        """How many of a reply's pieces hold some of the value."""
        reply = "".join(pieces)
        inner = _WRAPPING.fullmatch(reply) if self._is_wrapped else None
        low, high = inner.span(1) if inner else (0, len(reply))
        edges = itertools.pairwise(itertools.accumulate(map(len, pieces), initial=0))
        return sum(start < high and end > low for start, end in edges)

    def _ordered(self, value: Any) -> Any:
        """With keys in the schema's order, which is the one layout that a typed hole has."""
        if isinstance(value, list):
            return [self._ordered(item) for item in value]
        if not isinstance(value, dict):
            return value
        orders = (one.get("properties", {}) for one in objects_in(self.value))
        order = min((o for o in orders if value.keys() <= o.keys()), key=len, default=value)
        return {key: self._ordered(value[key]) for key in order if key in value}


def format_of(constraint: Constraint) -> Format | None:
    """It admits every valid value, and None stands for free text."""
    parts = [part.atom if isinstance(part, Viewed) else part for part in constraint.required]
    typed = next((part for part in parts if isinstance(part, Typed)), None)
    if typed and isinstance(shape := typed.shape, Json):
        shape = narrowed(shape, parts)
        return Format(_plain_patterns(closed_schema(shape.schema)), is_json=True)
    shapes = [*parts, *([typed.shape] if typed else [])]
    for options in (part for part in shapes if isinstance(part, Options)):
        if 0 < len(options.values) <= _MAX_ENUM:
            return Format({"type": "string", "enum": list(options.values)})
    if typed and typed.family == "number":
        numbers = [p for p in shapes if isinstance(p, Number) and p.comparison in _KEYWORDS]
        bounds = {_KEYWORDS[n.comparison]: n.bound for n in numbers if type(n.bound) is int}
        return Format({"type": "number" if typed.name == "float" else "integer", **bounds})
    for regex in (p for p in shapes if isinstance(p, Regex) and p.method == "fullmatch"):
        pattern = f"^({regex.compiled.pattern})$"
        return Format(_plain_patterns({"type": "string", "pattern": pattern}))
    return None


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
