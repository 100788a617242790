"""Leaves out of a record what its text does not say. Small models fill every key."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from textwrap import shorten
from typing import Any

from lmmagic.constraints.spans import MARK
from lmmagic.decoding.shaping.instructions import branches, resolved
from lmmagic.trace import Step

_STRING = r'"(?:[^"\\]|\\.)*"'
_PLACEHOLDER = re.compile(
    r"|none|null|n/a|unknown|unspecified|string|-"
    r"|(not|no\b.*) (provided|specified|mentioned|available|given|stated|applicable)"
)
_LONGEST_COPY = 4  # words: a longer value that the text lacks is the model's own summary
_LONGEST_SLOT = 8  # words: a longer one that the text has is a passage, and may hold other values
_SURE = 0.75  # a value that the text lacks may be an inference, if the model is this sure of it
_DOUBTFUL = 0.4  # and one that the text has is a guess, if the model is less sure than this
_PART_OF_ANOTHER = 0.6  # or than this, where it lies within another value
_LEFT_OUT = "Left out, since the text does not bear it out"
_FOUND = "Asked about each optional key and each phrase alone, the model found"


@dataclass(frozen=True, eq=False)
class _Field:
    """A string of a record."""

    record: dict[str, Any]
    key: str
    value: str
    is_required: bool
    may_be_null: bool
    is_span: bool
    is_listed: bool  # then a low chance may only mean that another item could have come first
    is_plain: bool  # with no format, pattern or list of values, which would change its spelling
    chance: float | None  # that the model writes this value here, unmasked; None on a server
    was_forced: bool  # the model wanted to begin another value

    @property
    def can_go(self) -> bool:
        return self.is_plain and (self.may_be_null or not self.is_required)


class Record:
    """JSON as the model wrote it."""

    def __init__(
        self, standard: str, steps: Sequence[Step], schema: Mapping[str, Any], source: str
    ) -> None:
        self._standard, self._steps, self._schema = standard, steps, schema
        self._source = _folded(source)
        self.value, fields = self._read()
        self._own = {field.key: field for field in fields if field.record is self.value}
        self._shape = resolved(schema, schema) if isinstance(self.value, dict) else {}
        self.properties: dict[str, Any] = self._shape.get("properties", {})

    def _read(self) -> tuple[Any, list[_Field]]:
        value = json.loads(self._standard)
        return value, list(_fields(value, self._schema, self._schema, _Written(self._steps)))

    @cached_property
    def slots(self) -> list[str]:
        """The optional keys that take any string, unless the model filled them with prose."""
        return [key for key in self.properties if self._is_slot(key)]

    def _is_slot(self, key: str) -> bool:
        ways = list(branches(self.properties[key], self._schema))
        types = {way.get("type") for way in ways}
        is_optional = "null" in types or key not in self._shape.get("required", ())
        value = self.value.get(key)
        if isinstance(value, str):
            is_copy = _has(self._source, value)
            is_prose = len(value.split()) > _LONGEST_SLOT if is_copy else not _is_short(value)
            if is_prose or json.dumps(value, ensure_ascii=False) != f'"{value}"':
                return False  # nor does the search for copies read escapes
        return is_optional and types - {"null"} == {"string"} and _is_plain(ways)

    @property
    def other_values(self) -> list[str]:
        """The names and numbers under the keys that are no slots."""
        values = (value for key, value in self.value.items() if key not in self.slots)
        texts = (str(value) for value in values if isinstance(value, str | int | float))
        return [text for text in texts if len(text.split()) <= _LONGEST_SLOT]

    def chance(self, key: str) -> float:
        return self._own[key].chance or 0.0

    def chance_of_others(self, slots: Mapping[str, str | None]) -> float:
        """That of the values which slot filling did not weigh, and which stay."""
        kept = json.loads(self.grounded(slots)[0])
        others = (k for k in self.value if k not in self.slots or (k not in slots and kept.get(k)))
        return math.prod(_Written(self._steps).whole_value(key) for key in others)

    def grounded(self, slots: Mapping[str, str | None]) -> tuple[str, tuple[str, ...]]:
        """The JSON with those slots and no unsupported value, and notes on what changed."""
        value, fields = self._read()
        source, found = self._source, {key: text for key, text in slots.items() if text}
        # Where nothing at all was copied, the record is no extraction.
        is_extraction = bool(found) or any(_has(source, field.value) for field in fields)
        rest = [f for f in fields if not (f.record is value and f.key in slots)]
        gone = [f for f in rest if f.can_go and _is_unsupported(f, source, is_extraction)]
        kept = [field for field in rest if field not in gone]
        gone += [field for field in kept if field.can_go and _is_echo(field, kept, source)]
        gone += [f for f in fields if f not in rest and f.value != slots[f.key]]
        for field in gone:
            if field.is_required:
                field.record[field.key] = None
            else:
                del field.record[field.key]
        new = {key: text for key, text in found.items() if value.get(key) != text}
        notes = [f"{_LEFT_OUT}: {_listing((f.key, f.value) for f in gone)}."] * bool(gone)
        notes += [f"{_FOUND}: {_listing(new.items())}."] * bool(new)
        return json.dumps(value | new if new else value, ensure_ascii=False), tuple(notes)


def _listing(values: Iterable[tuple[str, str]]) -> str:
    return ", ".join(f"{key} ({shorten(value, 40, placeholder='…')!r})" for key, value in values)


def _is_unsupported(field: _Field, source: str, is_extraction: bool) -> bool:
    if _has(source, field.value):
        is_guess = not field.is_listed and field.chance is not None and field.chance < _DOUBTFUL
        return (field.is_span and field.was_forced) or (is_guess and _is_short(field.value))
    if _PLACEHOLDER.fullmatch(_folded(field.value)):
        return True
    is_unsure = field.chance is not None and field.chance < _SURE
    return is_extraction and is_unsure and _is_short(field.value)


def _is_short(value: str) -> bool:
    return sum(word[0].isalpha() for word in value.split()) <= _LONGEST_COPY


def _is_plain(ways: Iterable[Mapping[str, Any]]) -> bool:
    return not any(way.keys() & {"format", "pattern", "enum", "const"} for way in ways)


def _is_echo(field: _Field, fields: Sequence[_Field], source: str) -> bool:
    """Whether the text says it once, and it has a better place under another key."""
    value, chance = _folded(field.value), field.chance
    if chance is None or source.count(value) != 1:
        return False
    others = [one for one in fields if one.record is field.record and one is not field]
    same = [one.chance or 0 for one in others if _folded(one.value) == value]
    if same:
        return chance < min(max(same), _SURE)
    return chance < _PART_OF_ANOTHER and any(_has(_folded(one.value), value) for one in others)


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _has(source: str, value: str) -> bool:
    value = _folded(value)
    edge = r"(?<![a-z0-9])" * value.isascii()
    return bool(value) and bool(re.search(edge + re.escape(value), source))


def _fields(
    value: Any, schema: Any, root: Mapping[str, Any], written: _Written, is_listed: bool = False
) -> Iterator[_Field]:
    kinds = list(branches(schema, root))
    if isinstance(value, list):
        items: Any = next((kind["items"] for kind in kinds if "items" in kind), {})
        for item in value:
            yield from _fields(item, items, root, written, True)
    elif isinstance(value, dict):
        shape = next((kind for kind in kinds if _fits(value, kind)), {})
        for key, item in value.items():
            own = shape.get("properties", {}).get(key, {})
            if not isinstance(item, str):
                yield from _fields(item, own, root, written, is_listed)
                continue
            ways = list(branches(own, root))
            yield _Field(
                value,
                key,
                item,
                not shape or key in shape.get("required", ()),
                any(way.get("type") == "null" for way in ways),
                any(MARK in way for way in ways),
                is_listed,
                _is_plain(ways),
                *written.next_value(key),
            )


def _fits(record: Mapping[str, Any], schema: Mapping[str, Any]) -> bool:
    """Enough to tell the branches of a union apart: their keys, and a tag such as a tool's name."""
    fields = schema.get("properties", {})
    return fields.keys() >= record.keys() and all(
        not isinstance(fields[key], dict) or fields[key].get("const", item) == item
        for key, item in record.items()
    )


class _Written:
    """Finds each string's steps in what the model wrote, from left to right."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = [step for step in steps if not step.ends]
        self._text = "".join(step.text for step in self._steps)
        self._position = 0

    def next_value(self, key: str) -> tuple[float | None, bool]:
        if not (found := self._next(key, _STRING)):
            return None, False
        (start, end), self._position = found.span(1), found.end()
        opening = next(self._between(start, start + 1))
        words = list(self._between(start + 1, end - 1))
        # Where the string ends is left out: that token also says whether more keys follow.
        shares = [_share(step) for step in (words if opening in words else (opening, *words))]
        return math.prod(shares), any(
            not _is_alike(s, s.alternatives[0].text) for s in words[:1] if s.overruled
        )

    def whole_value(self, key: str) -> float:
        """The chance of a string, a number or a flat list, among those that the mask allowed."""
        found = self._next(key, rf"{_STRING}|[\w.+-]+|\[[^]]*\]")
        steps = self._between(*found.span(1)) if found else ()
        return math.prod(step.after_masking(_share(step)) or 1 for step in steps if not step.forced)

    def _next(self, key: str, value: str) -> re.Match[str] | None:
        pattern = rf"{re.escape(json.dumps(key, ensure_ascii=False))}\s*:\s*({value})"
        return re.compile(pattern).search(self._text, self._position)

    def _between(self, start: int, end: int) -> Iterator[Step]:
        position = 0
        for step in self._steps:
            if position < end and position + len(step.text) > start:
                yield step
            position += len(step.text)


def _share(step: Step) -> float:
    """The probability of the token, in any case and however it is split."""
    alike = sum(one.probability for one in step.alternatives if _is_alike(step, one.text))
    return max(alike, 1.0 if step.probability is None else step.probability)


def _is_alike(step: Step, text: str) -> bool:
    first, second = step.text.casefold(), text.casefold()
    return bool(first and second) and (first.startswith(second) or second.startswith(first))
