"""A table's answers as columns, and as a DataFrame beside its inputs."""

from __future__ import annotations

import datetime
from collections.abc import Collection, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from lmmagic.tables.rows import Row, Sample
from lmmagic.tables.values import as_text, leaves, plain
from lmmagic.trace import Result

Columns = dict[Any, list[Any]]
UNFINISHED = "The batch was interrupted before this row."

_NULLABLE = {bool: "boolean", int: "Int64"}
_TYPED = (bool, int, float, str, bytes, Decimal, datetime.date, datetime.time, datetime.timedelta)
_INT64 = range(-(2**63), 2**63)


def answer_columns(rows: Sequence[Row], holes: Sequence[str]) -> tuple[list[int], Columns]:
    """A line for each sample of each row. Gives each line's row, and the columns."""
    lines = [(position, line) for position, row in enumerate(rows) for line in _lines(row)]
    names = dict.fromkeys(name for _, line in lines for name in line)
    parents = {name[:dot] for name in names for dot, sign in enumerate(name) if sign == "."}
    if not any(row.samples and not row.error for row in rows):
        names = dict.fromkeys(name for hole in holes for name in (hole, f"{hole}_confidence"))
    has_checks = any(attempt.passed or attempt.failures for r in rows for attempt in r.attempts)
    last = ["cut", *["unmet"] * has_checks, "error"]
    first = ["sample"] * (len(lines) > len(rows))
    kept = [name for name in names if name not in ("\0sample", "\0cut", "\0unmet", "\0error")]
    columns = {name: [line.get(name) for _, line in lines] for name in kept}
    for name in parents & columns.keys():  # an optional record, where it is None
        if all(value in (None, {}) for value in columns[name]):
            del columns[name]
    own = {name: [line.get(f"\0{name}") for _, line in lines] for name in (*first, *last)}
    before = {name: own.pop(name) for name in first}
    return [position for position, _ in lines], beside(beside(before, columns), own)


def _lines(row: Row) -> Iterator[dict[str, Any]]:
    """Our own columns begin with a zero, so that a hole may be called `cut` or `error`."""
    if row.error or not row.samples:
        yield {"\0sample": 0, "\0cut": False, "\0error": row.error or UNFINISHED}
        return
    for number, (sample, result) in enumerate(zip(row.samples, row.results, strict=False)):
        unmet = " ".join(dict.fromkeys(f.text for f in result.attempts[-1].failures))
        own = {"\0sample": number, "\0cut": bool(result.truncated), "\0unmet": unmet or None}
        yield _answers(sample, result) | own


def _answers(sample: Sample, result: Result) -> dict[str, Any]:
    line: dict[str, Any] = {}
    holes = {hole.name for hole in result.holes}
    for name, value in sample.outputs.items():
        line |= leaves(name, plain(value))
        if name in holes:
            line[f"{name}_confidence"] = sample.confidences.get(name)
        for option, share in result.variables.get(f"P({name})", ()):
            line[f"P({name}={as_text(option).strip()})"] = share
    shares = {"weight": result.weight, "votes": max((s for _, s in result.votes), default=None)}
    return beside(line, {name: share for name, share in shares.items() if share is not None})


def beside(first: Mapping[Any, Any], second: Mapping[str, Any]) -> dict[Any, Any]:
    return {**first, **renamed(second, first)}


def renamed(ours: Mapping[str, Any], taken: Collection[Any]) -> dict[str, Any]:
    """A name that is taken stays with its owner, and ours gets a suffix."""
    free: dict[str, Any] = {}
    for wanted, column in ours.items():
        name = wanted
        while name in taken or (name != wanted and (name in ours or name in free)):
            name += "_predicted"
        free[name] = column
    return free


def input_frame(frame: Any, records: Sequence[Mapping[Any, Any]]) -> Any:
    """The DataFrame that the user gave, or one made of the dicts that they gave."""
    import pandas

    if frame is not None:
        return frame
    names = dict.fromkeys(name for record in records for name in record)
    columns = {name: series([record.get(name) for record in records]) for name in names}
    return pandas.DataFrame(columns, index=range(len(records)))


def joined(frame: Any, positions: Sequence[int], columns: Columns) -> Any:
    import pandas

    inputs = frame.take(list(positions))
    ours = {
        name: series(storable(values))
        for name, values in renamed(columns, set(inputs.columns)).items()
    }
    both = pandas.concat([inputs.reset_index(drop=True), pandas.DataFrame(ours)], axis=1)
    return both.set_axis(frame.index if len(inputs) == len(frame) else inputs.index)


def series(values: Sequence[Any]) -> Any:
    """Whole numbers and truths stay so beside a missing value, where pandas would make floats."""
    import pandas

    kinds = {type(value) for value in values}
    if len(kinds) == 2 and type(None) in kinds:
        (kind,) = kinds - {type(None)}
        if kind in _NULLABLE:
            fits = all(value is None or value in _INT64 for value in values)
            return pandas.Series(values, dtype=_NULLABLE[kind] if fits else object)
    return pandas.Series(values, dtype=None if values else object)


def storable(values: list[Any]) -> list[Any]:
    """As text, if the values share no type that Parquet and Excel files have."""
    return values if _share_a_type(values) else [v if v is None else as_text(v) for v in values]


def _share_a_type(values: Sequence[Any]) -> bool:
    given = [value for value in values if value is not None]
    kinds = {type(value) for value in given}
    if kinds == {list}:
        return _share_a_type([item for value in given for item in value])
    if kinds == {dict}:
        names = {name for value in given for name in value}
        return bool(names) and all(_share_a_type([v.get(name) for v in given]) for name in names)
    if kinds == {int, float}:
        return all(abs(value) <= 2**53 for value in given if isinstance(value, int))
    if kinds == {int}:
        return all(value in _INT64 for value in given)
    has_zone = any(getattr(value, "tzinfo", None) for value in given)
    return len(kinds) <= 1 and not has_zone and all(issubclass(kind, _TYPED) for kind in kinds)


def layout(frame: Any) -> dict[str, Any]:
    """What the rows do not say of their DataFrame: its index and its dtypes."""
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    return {
        "columns": [[name, _dtype(column)] for name, column in frame.items()],
        "index": [[level.name, _dtype(level), level.tolist()] for level in levels],
    }


def _dtype(column: Any) -> Any:
    if hasattr(column.dtype, "categories"):
        return [column.dtype.categories.tolist(), bool(column.dtype.ordered)]
    return str(column.dtype)


def rebuilt(described: Mapping[str, Any], records: Sequence[Mapping[Any, Any]]) -> Any:
    import pandas

    def typed(values: list[Any], dtype: Any) -> Any:
        dtype = pandas.CategoricalDtype(*dtype) if isinstance(dtype, list) else dtype
        try:
            return pandas.Series(values, dtype=dtype)
        except (TypeError, ValueError):  # such as intervals, which were saved as text
            return pandas.Series(values, dtype=object)

    columns = {
        name: typed([record.get(name) for record in records], dtype)
        for name, dtype in described["columns"]
    }
    levels = [pandas.Index(typed(values, t), name=name) for name, t, values in described["index"]]
    index = levels[0] if len(levels) == 1 else pandas.MultiIndex.from_arrays(levels)
    return pandas.DataFrame(columns, index=range(len(records))).set_axis(index)
