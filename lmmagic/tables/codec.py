"""Values as JSON that keeps their types and holds no code.

A class is written by name, and is only ever looked up among classes that the reader supplies.
"""

from __future__ import annotations

import base64
import dataclasses
import datetime
import enum
import inspect
import math
import pathlib
import uuid
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

from lmmagic import trace
from lmmagic.tables import rows
from lmmagic.tables.steps import PackedSteps
from lmmagic.tables.values import is_missing

_TAG = "$"
_SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, float.__repr__, float),
    "datetime": (datetime.datetime, lambda v: v.isoformat(), datetime.datetime.fromisoformat),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "time": (datetime.time, str, datetime.time.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    "decimal": (Decimal, str, Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "path": (pathlib.PurePath, str, pathlib.Path),
    "bytes": (bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode),
}
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_OURS = {
    kind.__name__: kind
    for module in (trace, rows)
    for kind in vars(module).values()
    if isinstance(kind, type) and dataclasses.is_dataclass(kind)
}


class Unrestorable(Exception):
    """The value would come back as another type than it had."""


class Codec:
    """`known` are the user's classes and functions. A `strict` codec changes no value's type."""

    def __init__(self, known: Iterable[Any] = (), strict: bool = False) -> None:
        self._known = {_name(one): one for one in known}
        self._strict = strict

    def encode_row(self, row: rows.Row) -> dict[str, Any]:
        results = [self.encode(result) for result in row.results]
        rest = self._fields(dataclasses.replace(row, results=[]), row.results)
        return rest | {"results": results}

    def decode_row(self, data: Mapping[str, Any]) -> rows.Row:
        results = [self.decode(result) for result in data["results"]]
        fields = {name: self.decode(v, results) for name, v in data.items() if name != "results"}
        return rows.Row(results=results, **fields)

    def encode(self, value: Any, results: list[Any] | None = None) -> Any:
        """A value that is one of `results` is written as its position."""
        kind = type(value)
        if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
            return value
        if kind is list:
            return [self.encode(item, results) for item in value]
        if kind is dict and all(type(key) is str and key != _TAG for key in value):
            return {key: self.encode(item, results) for key, item in value.items()}
        if kind is trace.Result:
            for position, result in enumerate(results or ()):
                if result is value:
                    return {_TAG: "result", "of": position}
        tag, content = self._tagged(value, results)
        return {_TAG: tag, "of": content}

    def _tagged(self, value: Any, results: list[Any] | None) -> tuple[str, Any]:
        kind = type(value)
        if kind is PackedSteps:
            return "steps", [base64.b64encode(value.data).decode(), len(value)]
        if _OURS.get(kind.__name__) is kind:
            return kind.__name__, self._fields(value, results)
        if kind in _COLLECTIONS.values():
            return kind.__name__, self.encode(list(value), results)
        if kind is dict:
            return "dict", self.encode([list(pair) for pair in value.items()], results)
        if isinstance(value, enum.Enum):
            return "enum", [self._learn(kind), self.encode(value.value)]
        if isinstance(value, type) or inspect.isroutine(value):
            return "name", self._learn(value)
        if (fields := _record_fields(value)) is not None:
            hidden = _hidden_state(value, fields) if self._strict else {}
            return "record", [self._learn(kind), *self.encode([fields, hidden], results)]
        for tag, (scalar, write, _) in _SCALARS.items():
            if isinstance(value, scalar) and (tag == "float" or not is_missing(value)):
                return tag, write(value)
        if self._strict:
            raise Unrestorable(kind.__name__)
        if hasattr(kind, "toDict") or isinstance(value, Mapping):
            return "other", self.encode(dict(value), results)
        return "other", None if is_missing(value) else self.encode(trace.json_form(value), results)

    def _fields(self, value: Any, results: list[Any] | None) -> dict[str, Any]:
        return {
            field.name: self.encode(held, results)
            for field in dataclasses.fields(value)
            if not _is_default(held := getattr(value, field.name), field)
        }

    def _learn(self, named: Any) -> str:
        """A program makes its classes anew for each row, but two lambdas only share a name."""
        known = self._known.setdefault(_name(named), named)
        if self._strict and not isinstance(named, type) and _essence(known) != _essence(named):
            raise Unrestorable(type(named).__name__)
        return _name(named)

    def decode(self, data: Any, results: list[Any] | None = None) -> Any:
        if isinstance(data, list):
            return [self.decode(item, results) for item in data]
        if not isinstance(data, dict):
            return data
        if _TAG not in data:
            return {key: self.decode(item, results) for key, item in data.items()}
        tag, content = data[_TAG], self.decode(data["of"], results)
        if tag in _OURS:
            return _OURS[tag](**content)
        if tag in _COLLECTIONS:
            is_hashable = tag == "tuple" or not any(isinstance(v, dict) for v in content)
            return _COLLECTIONS[tag](content) if is_hashable else content
        if tag in _SCALARS:
            return _SCALARS[tag][2](content)
        match tag, content:
            case "result", int(position):
                return (results or [])[position]
            case "steps", [str(packed), int(length)]:
                return PackedSteps(base64.b64decode(packed), length)
            case "dict", list(pairs):
                return dict(pairs)
            case "other", _:
                return content
            case "name", str(name):
                return self._find(name) or name
            case "enum", [str(name), value]:
                return kind(value) if (kind := self._find(name)) else value
            case "record", [str(name), dict(fields), dict(hidden)]:
                return _record(kind, fields, hidden) if (kind := self._find(name)) else fields
        raise ValueError(f"it holds a value of the unknown kind {tag!r}")

    def _find(self, name: str) -> Any:
        if self._strict and name not in self._known:
            raise Unrestorable(name)
        return self._known.get(name)


def _name(named: Any) -> str:
    bound = " of an object" * inspect.ismethod(named)
    return f"{getattr(named, '__module__', '')}.{named.__qualname__}{bound}"


def _essence(function: Any) -> Any:
    is_plain = inspect.isfunction(function) and not function.__closure__
    return function.__code__ if is_plain else function


def _is_default(held: Any, field: dataclasses.Field[Any]) -> bool:
    default = field.default
    if field.default_factory is not dataclasses.MISSING:
        default = field.default_factory()
    return type(held) is type(default) and bool(held == default)


def _record_fields(value: Any) -> dict[str, Any] | None:
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(kind)}
    if hasattr(kind, "model_construct"):
        return dict(value)
    return value._asdict() if hasattr(kind, "_asdict") else None


def _hidden_state(record: Any, fields: Mapping[str, Any]) -> dict[str, Any]:
    """What it holds beside its fields, such as the function of a tool call."""
    names = [*getattr(record, "__dict__", ()), "__pydantic_fields_set__", "__pydantic_private__"]
    return {n: getattr(record, n) for n in names if n not in fields and hasattr(record, n)}


def _record(kind: Any, fields: dict[str, Any], hidden: dict[str, Any]) -> Any:
    """With no validator and no `__post_init__`, which have had their say already."""
    if hasattr(kind, "_make"):
        return kind._make(fields.values())
    is_model = hasattr(kind, "model_construct")
    record = kind.model_construct(**fields) if is_model else object.__new__(kind)
    for name, value in (hidden if is_model else fields | hidden).items():
        object.__setattr__(record, name, value)
    return record
