"""Reads JSON as a model writes it, and gives it in the standard form that a validator takes."""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from lmmagic.constraints import numerals
from lmmagic.constraints.atoms import COMPARISONS
from lmmagic.constraints.dates import Moment
from lmmagic.constraints.json_tree import Array, Choice, Constants, Node, Number, Object, String
from lmmagic.constraints.setting import Setting
from lmmagic.constraints.spans import Copied
from lmmagic.constraints.spellings import Standard
from lmmagic.trace import Excerpt

_JSON_NUMBER = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?"
_TOKEN = re.compile(
    r'"(?:\\.|[^"\\])*"|true|false|null|[][{}]'
    r'|(?P<number>[^][{}":,\s](?:[^][{}":,\s]|,(?=[0-9])|[^\S\r\n](?=[^][{}":,\s]))*)'
)
_GROUPED = re.compile(rf"-?{numerals.CURRENCY}?[1-9][0-9]{{0,2}}(,[0-9]{{3}})+(\.[0-9]+)?")
_NUMBER_KEY = "\x00number"
# The kinds of doubt, as a request for the standard form names them.
_DATES, _NUMBERS, WHOLE = "dates as YYYY-MM-DD", "plain numbers", "whole numbers"


class _Mismatch(ValueError):
    pass


class _Digits(str):
    """A number as it is written. In a list it may be several, with bare commas between them."""


def string_syntax(node: String, setting: Setting) -> Copied | Moment | None:
    if node.source is not False:
        return Copied(setting.sources if node.source is True else (node.source,))
    return Moment(node.moment, setting, node.needs_zone) if node.moment else None


def fits(node: Number, standard: str) -> bool:
    """Masks judge an int by its digits before the point."""
    return _is_within(node, int(Decimal(standard)) if node.kind == "int" else float(standard))


def _is_within(node: Number, value: float) -> bool:
    return all(COMPARISONS[one.comparison](value, one.bound) for one in node.bounds)


def is_quotable(node: Number, setting: Setting) -> bool:
    """pydantic writes a Decimal as a string, and a model that copies $1,250.00 mostly does too."""
    return node.kind == "decimal" or bool(numerals.Numeral(node.kind, setting).copied)


def readings(text: str, tree: Choice, setting: Setting) -> list[str]:
    """One text keeps to one convention, so all its dates are read alike, and all its numbers."""
    try:
        parsed, first = _parsed(text), _Reader(setting)
        values = [first.value(parsed, tree)]
    except (ValueError, RecursionError):
        return []
    picks = itertools.product(*map(range, first.doubts.values()))
    for pick in itertools.islice(picks, 1, None):
        try:
            reader = _Reader(setting, dict(zip(first.doubts, pick, strict=True)))
            values.append(reader.value(parsed, tree))
        except _Mismatch:
            continue
    return list(dict.fromkeys(json.dumps(value, ensure_ascii=False) for value in values))


def doubts(text: str, tree: Choice, setting: Setting) -> list[str]:
    """The kinds of value that are ambiguous, or rounded, in a valid text."""
    reader = _Reader(setting)
    reader.value(_parsed(text), tree)
    return list(reader.doubts)


def excerpts(standard: str, tree: Choice, setting: Setting) -> tuple[Excerpt, ...]:
    reader = _Reader(setting, is_standard=True)
    reader.value(_parsed(standard), tree)
    return tuple(reader.excerpts)


def _parsed(text: str) -> Any:
    """Each number is wrapped first, so that the parser takes it however it is spelt."""

    def wrapped(token: re.Match[str]) -> str:
        return json.dumps({_NUMBER_KEY: token[0]}) if token["number"] else token[0]

    def unwrapped(pairs: list[tuple[str, Any]]) -> Any:
        return _Digits(pairs[0][1]) if pairs and pairs[0][0] == _NUMBER_KEY else _Pairs(pairs)

    return json.loads(_TOKEN.sub(wrapped, text), object_pairs_hook=unwrapped)


@dataclass
class _Pairs:
    pairs: list[tuple[str, Any]]


@dataclass
class _Reader:
    setting: Setting
    picks: dict[str, int] = field(default_factory=dict)  # which reading to take, for each kind
    is_standard: bool = False
    doubts: dict[str, int] = field(default_factory=dict)  # how many there were
    excerpts: list[Excerpt] = field(default_factory=list)

    def _pick(self, kind: str, options: Sequence[Any]) -> Any:
        if not options:
            raise _Mismatch
        if len(options) > 1:
            self.doubts[kind] = max(len(options), self.doubts.get(kind, 0))
        return options[min(self.picks.get(kind, 0), len(options) - 1)]

    def value(self, written: Any, choice: Choice, path: str = "") -> Any:
        """Of the kinds that fit, the first that takes the value as it stands."""
        for node in sorted(choice.kinds, key=lambda kind: _converts(kind, written)):
            before = len(self.excerpts), dict(self.doubts)
            try:
                return self._as(node, written, path)
            except _Mismatch:
                self.excerpts, self.doubts = self.excerpts[: before[0]], before[1]
        if written == "":
            return self.value(None, choice, path)
        raise _Mismatch

    def _as(self, node: Node, written: Any, path: str) -> Any:
        match node, written:
            case Constants(values), _:
                if (plain := _plain(written)) in values:
                    return plain
            case Number(), _Digits():
                return self._number(node, written)
            case Number(), str() if is_quotable(node, self.setting):
                return self._number(node, written)
            case String(), str() if not isinstance(written, _Digits):
                return self._string(node, written, path)
            case Array(), list():
                return self._array(node, written, path)
            case Object(), _Pairs(pairs):
                return self._object(node, pairs, path)
        raise _Mismatch

    def _number(self, node: Number, written: str) -> Any:
        numeral = numerals.Numeral(node.kind, self.setting)
        is_json = re.fullmatch(_JSON_NUMBER, written)
        is_plain = is_json and (self.is_standard or written not in numeral.copied)
        meant = [written] if is_plain else numeral.meanings(written)
        number = self._pick(_NUMBERS, [one for one in meant if fits(node, one)])
        if node.kind == "int" and not numerals.is_whole(Decimal(number)):
            return self._rounded(node, Decimal(number))
        if node.kind == "decimal":
            return str(number)
        if node.kind == "int" or re.fullmatch("-?[0-9]+", number):
            return int(Decimal(number))
        if not math.isfinite(float(number)):
            raise _Mismatch
        return float(number)

    def _rounded(self, node: Number, value: Decimal) -> int:
        if not self.setting.may_restate:
            raise _Mismatch
        self.doubts.setdefault(WHOLE, 1)
        near = [whole for whole in numerals.nearest(value) if _is_within(node, whole)]
        return int(self._pick(WHOLE, near or [int(value)]))

    def _string(self, node: String, written: str, path: str) -> str:
        if not (syntax := string_syntax(node, self.setting)):
            return written
        text = Standard(written) if self.is_standard and node.moment else written
        standard = str(self._pick(_DATES, syntax.readings(text)))
        self.excerpts += [replace(found, path=path) for found in syntax.excerpts(standard)]
        return standard

    def _array(self, node: Array, written: list[Any], path: str) -> list[Any]:
        items = [item for run in written for item in self._items(run, len(written))]
        choices = itertools.chain(node.first, itertools.repeat(node.others or Choice([], True)))
        numbered = enumerate(zip(items, choices, strict=False))
        return [self.value(item, choice, f"{path}[{index}]") for index, (item, choice) in numbered]

    def _items(self, run: Any, length: int) -> Iterator[Any]:
        """`1,2,3` is three items, and `1,000` is one. `1,250` is two in JSON, and may be one."""
        if not isinstance(run, _Digits):
            yield run
            return
        apart = [_Digits(piece) for piece in run.split(",")]
        if not _GROUPED.fullmatch(run):
            yield from apart
            return
        is_json = all(re.fullmatch(_JSON_NUMBER, piece) for piece in apart)
        is_copied, has_spaces = run in self.setting.text, length > 1
        if not is_json or (is_copied and has_spaces):
            yield run
        else:
            is_doubtful = (is_copied or has_spaces) and self.setting.may_restate
            yield from self._pick(_NUMBERS, [apart, [run]] if is_doubtful else [apart])

    def _object(self, node: Object, pairs: list[tuple[str, Any]], path: str) -> dict[str, Any]:
        keys = [key for key, _ in pairs if key in node.members]
        if len(set(keys)) < len(keys) or not set(keys) >= set(node.required):
            raise _Mismatch
        values = {}
        for key, written in pairs:
            choice = node.members.get(key) or Choice(
                [kind for _, other in node.others for kind in other.kinds], True
            )
            may_lack = key in node.members and key not in node.required
            if may_lack:
                choice = Choice([*choice.kinds, Constants([None])], True)
            value = self.value(written, choice, f"{path}.{key}" if path else key)
            if value is not None or not (may_lack and len(pairs) > node.low):
                values[key] = value
        return values


def _converts(node: Node, written: Any) -> bool:
    if isinstance(node, Number):
        is_number = isinstance(written, _Digits) and not (node.kind == "int" and "." in written)
        return node.kind == "decimal" or not is_number
    return isinstance(node, String) and node.moment is not None


def _plain(written: Any) -> Any:
    if isinstance(written, _Digits):
        if not re.fullmatch(_JSON_NUMBER, written):
            raise _Mismatch
        return json.loads(written)
    if isinstance(written, _Pairs):
        return {key: _plain(value) for key, value in written.pairs}
    if not isinstance(written, list):
        return written
    runs = (map(_Digits, r.split(",")) if isinstance(r, _Digits) else [r] for r in written)
    return [_plain(item) for run in runs for item in run]
