"""Looks into the values of cells and holes: whether one is missing, and what fields it has."""

from __future__ import annotations

import dataclasses
import enum
import json
from collections.abc import Mapping, Sequence, Set
from numbers import Number
from typing import Any

from lmmagic.trace import json_form


def is_missing(value: Any) -> bool:
    """None, NaN, NaT or pandas' NA."""
    kind = type(value).__name__
    if value is None or kind in ("NAType", "NaTType"):
        return True
    can_be_nan = isinstance(value, Number) or kind in ("datetime64", "timedelta64")
    return can_be_nan and bool(value != value)


def fields_of(value: Any) -> dict[str, Any] | None:
    """A record's fields by name, or None if the value is no record."""
    if isinstance(value, Mapping):
        return {str(name): item for name, item in value.items()}
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.repr]
    else:
        names = getattr(type(value), "model_fields", None) or getattr(type(value), "_fields", [])
    fields = {name: getattr(value, name) for name in names}
    return {name: item for name, item in fields.items() if not callable(item)} or None


def is_collection(value: Any) -> bool:
    return isinstance(value, Sequence | Set) and not isinstance(value, str | bytes)


def plain(value: Any) -> Any:
    """Records as dicts, collections as lists, Enums as their values and what is missing as None."""
    if type(value) in (str, int, bool):  # most cells, and sorting a table asks for each
        return value
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if is_missing(value):
        return None
    if (fields := fields_of(value)) is not None:
        return {name: plain(item) for name, item in fields.items()}
    if is_collection(value):
        items = [plain(item) for item in value]
        return sorted(items, key=str) if isinstance(value, Set) else items
    return plain(value.tolist()) if type(value).__module__ == "numpy" else value


def leaves(name: str, value: Any) -> dict[str, Any]:
    """A plain value by path: a record gives `name.field` for each field, at any depth."""
    if not (isinstance(value, dict) and value):
        return {name: value}
    return {
        path: leaf
        for field, item in value.items()
        for path, leaf in leaves(f"{name}.{field}", item).items()
    }


def as_text(value: Any) -> str:
    """For people and for CSV files. Records and lists are JSON, and what is missing is empty."""
    value = plain(value)
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=json_form)
    return "" if value is None else str(value)
