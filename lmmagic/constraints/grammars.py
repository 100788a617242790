"""Values that a regular language cannot describe: JSON under a schema, and Lark grammars."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import llguidance

from lmmagic import limits
from lmmagic.constraints import json_grammar, json_reading, json_tree, patterns, sizes
from lmmagic.constraints.conditions import Condition, Predicate
from lmmagic.constraints.setting import Setting
from lmmagic.constraints.spellings import Spelt
from lmmagic.errors import ConstraintError
from lmmagic.trace import Excerpt

_JSON_STRING = re.compile(r'"(?:\\.|[^"\\])*(?:(")|\\?\Z)')
_ROOM = 512
_ROOM_PER_ITEM = 16


class ContextFree(Condition):
    """Matched on its own, beside the regular language of the other conditions."""

    @property
    def room(self) -> int:
        return _ROOM

    def rule(self) -> str:
        """The body of a Lark rule."""
        raise NotImplementedError

    def check(self, text: str, tokens: int) -> bool:
        return patterns.accepts(f"start: {self.rule()}", text)

    def verify(self) -> None:
        if problem := _problem(self.rule()):
            raise ConstraintError(f"This type cannot be decoded: {problem}")


@lru_cache(32)
def _problem(rule: str) -> str:
    """llguidance's message, without the grammar that it goes on to quote."""
    message = llguidance.LLMatcher.validate_grammar(f"start: {rule}").strip()
    return message.partition("\n")[0][:300]


@dataclass(frozen=True)
class Grammar(ContextFree):
    """A Lark grammar with a `start` rule, for use as a hole's type."""

    lark: str

    def rule(self) -> str:
        what = "characters in a type's grammar"
        sizes.require_at_most(limits.GRAMMAR_CHARACTERS, len(self.lark), what)
        return f"%lark {{\n{self.lark}\n}}"

    def closers(self, text: str, upcoming: str, patience: int) -> Sequence[str]:
        literals = re.findall(r'"((?:\\.|[^"\\])+)"', self.lark)
        words = [literal for literal in literals if literal[0].isalnum()]
        return [*")]}\"';.", *([] if patience else [*sorted(words, key=len), *"0a"])]


@dataclass(frozen=True, eq=False)
class Json(Spelt, ContextFree):
    schema: dict[str, Any]
    setting: Setting = Setting()

    @cached_property
    def _tree(self) -> json_tree.Choice:
        return json_tree.tree_of(self.schema)

    @cached_property
    def _rule(self) -> str:
        return json_grammar.grammar_of(self._tree, self.setting)

    def rule(self) -> str:
        return self._rule

    @property
    def room(self) -> int:
        least = re.findall(r"'minItems': (\d+)", repr(self.schema))
        return max(_ROOM, _ROOM_PER_ITEM * sum(map(int, least)))

    def verify(self) -> None:
        if not self._tree:
            raise ConstraintError("No value can satisfy this type's JSON Schema.")
        super().verify()

    def _readings(self, text: str) -> Sequence[str]:
        return json_reading.readings(text, self._tree, self.setting)

    def standard_form(self, text: str) -> str:
        return f"with {' and '.join(json_reading.doubts(text, self._tree, self.setting))}"

    def rounds(self, text: str) -> bool:
        return json_reading.WHOLE in json_reading.doubts(text, self._tree, self.setting)

    def excerpts(self, standard: str) -> tuple[Excerpt, ...]:
        return json_reading.excerpts(standard, self._tree, self.setting)

    def closers(self, text: str, upcoming: str, patience: int) -> Sequence[str]:
        """Close lists and long strings. With no patience left, write the shortest of all."""
        length = open_string(text)
        if not patience:
            return ['"'] if length else ["]", "}", "null", ",", ":", '"', "0"]
        if length > (2 if upcoming[:1].isalnum() else 1) * patience:
            return ['"']
        if text[-10:].isdigit() and not length:
            return ["]", "}", ","]
        before, comma, _ = upcoming.partition(",")
        return [f"{before}]"] if comma and not open_string(text + before) else []


def open_string(text: str) -> int:
    """The length of the JSON string within which the text ends, or 0."""
    strings = list(_JSON_STRING.finditer(text))
    return len(strings[-1][0]) if strings and not strings[-1][1] else 0


@dataclass(frozen=True, eq=False)
class ItemCount(Predicate):
    """`len(X) <= 3` on a list. Where it must hold, it narrows the list's schema."""

    low: int
    high: int | None

    @property
    def room(self) -> int:
        return _ROOM_PER_ITEM * self.low

    def narrow(self, shape: Json) -> Json:
        schema = {**shape.schema, "minItems": max(self.low, shape.schema.get("minItems", 0))}
        if self.high is not None:
            schema["maxItems"] = min(self.high, schema.get("maxItems", self.high))
        return replace(shape, schema=schema)


def narrowed(shape: Json, parts: Sequence[Condition]) -> Json:
    """The schema under each of the conditions that count its items."""
    for count in parts:
        shape = count.narrow(shape) if isinstance(count, ItemCount) else shape
    return shape
