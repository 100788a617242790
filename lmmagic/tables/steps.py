"""Compact storage for a hole's steps, which as objects take over a kilobyte for each token."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

from lmmagic.trace import Alternative, ClauseState, Hole, Result, Segment, Step

_NESTED: dict[str, tuple[type, type]] = {
    "alternatives": (Alternative, list),
    "best_allowed": (Alternative, list),
    "states": (ClauseState, tuple),
}
_DOUBLE = 8  # bytes


class PackedSteps(Sequence[Step]):
    """Reads as the tuple that it was made from. Inside, it is deflated columns.

    The columns are JSON, but for floats. Those follow a zero byte, sorted by byte position, since
    the low bytes of a float32 that was widened to a double are zero and deflate to nothing.
    """

    __slots__ = ("data", "_length")

    def __init__(self, data: bytes, length: int) -> None:
        self.data, self._length = data, length

    @classmethod
    def of(cls, steps: Sequence[Step]) -> PackedSteps:
        floats = array("d")
        columns = json.dumps(_columns(Step, steps, floats), separators=(",", ":")).encode()
        raw = floats.tobytes()
        planes = b"".join(raw[start::_DOUBLE] for start in range(_DOUBLE))
        return cls(zlib.compress(columns + b"\0" + planes, 4), len(steps))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return _unpacked(self.data)[index]

    def __iter__(self) -> Iterator[Step]:
        return iter(_unpacked(self.data))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PackedSteps | tuple) and tuple(self) == tuple(other)

    def __repr__(self) -> str:
        return repr(tuple(self))


def pack_steps(result: Result) -> None:
    """In place, since attempts, samples and exceptions share their holes."""
    for attempt in result.attempts:
        _pack(attempt.segments)


def _pack(segments: Iterable[Segment]) -> None:
    for hole in segments:
        if isinstance(hole, Hole):
            _pack(hole.inner)
            if hole.steps and isinstance(hole.steps, tuple):
                object.__setattr__(hole, "steps", PackedSteps.of(hole.steps))


def _columns(kind: type, items: Sequence[Any], floats: array[float]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for field in dataclasses.fields(kind):
        column = list(map(attrgetter(field.name), items))
        if field.name in _NESTED:
            inner = _columns(_NESTED[field.name][0], list(itertools.chain(*column)), floats)
            columns[field.name] = {"lengths": list(map(len, column)), "columns": inner}
        elif str(field.type).startswith("float"):
            columns[field.name] = {"floats": len(column)}
            floats.extend(math.nan if number is None else number for number in column)
        else:
            columns[field.name] = column
    return columns


@lru_cache(16)
def _unpacked(data: bytes) -> tuple[Step, ...]:
    columns, _, planes = zlib.decompress(data).partition(b"\0")
    raw, count = bytearray(len(planes)), len(planes) // _DOUBLE
    for start in range(_DOUBLE):
        raw[start::_DOUBLE] = planes[start * count : (start + 1) * count]
    return tuple(_items(Step, json.loads(columns), iter(array("d", raw))))


def _items(kind: type, columns: dict[str, Any], floats: Iterator[float]) -> Iterator[Any]:
    for name, column in columns.items():
        if name in _NESTED:
            item, container = _NESTED[name]
            inner = _items(item, column["columns"], floats)
            columns[name] = [container(itertools.islice(inner, n)) for n in column["lengths"]]
        elif isinstance(column, dict):
            numbers = itertools.islice(floats, column["floats"])
            columns[name] = [None if math.isnan(number) else number for number in numbers]
    rows = zip(*columns.values(), strict=True)
    return (kind(**dict(zip(columns, row, strict=True))) for row in rows)
