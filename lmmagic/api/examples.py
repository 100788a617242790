"""Reads rows, and decides which column feeds which input of a query."""

from __future__ import annotations

import inspect
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from lmmagic.api.execution import OPTIONS, Execution
from lmmagic.arguments import as_rows
from lmmagic.errors import OptionError, UnknownNameError, did_you_mean, warn_user
from lmmagic.language.program import Program
from lmmagic.runtime.scope import Scope


class Mappable(Protocol):
    """What a batch needs of a `Query`."""

    __name__: str
    program: Program
    names: Mapping[str, Any]
    options: dict[str, Any]
    signature: inspect.Signature | None

    def start(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Execution: ...


@dataclass(frozen=True, slots=True)
class Example:
    original: Any  # as a metric gets it: the row's dict, or a `dspy.Example`
    record: dict[Any, Any]  # every column
    inputs: dict[str, Any]  # what the program gets, by the names that it reads
    columns: Mapping[str, Any]  # for each name that it reads from the rows, the column


def frame_of(rows: Any) -> Any:
    """A copy of a DataFrame, or a Series as one. None for any other rows."""
    if not hasattr(rows, "iloc"):
        return None
    if rows.ndim > 1:
        return rows.copy()
    return rows.to_frame("input" if rows.name is None else rows.name).copy()


def originals_of(rows: Any) -> list[Any]:
    if isinstance(rows, list | tuple) and all(hasattr(type(row), "toDict") for row in rows):
        return list(rows)
    return as_rows(frame_of(rows) if _is_series(rows) else rows)


def _is_series(rows: Any) -> bool:
    return hasattr(rows, "iloc") and rows.ndim == 1


def as_name(column: Any) -> str:
    """How a program spells a column: "unit price ($)" is `unit_price`."""
    text = unicodedata.normalize("NFKC", str(column))
    return text if text.isidentifier() else re.sub(r"\W+", "_", text).strip("_")


def names_read(query: Mappable) -> list[str]:
    """Its parameters, and the names that it takes from outside."""
    program = query.program
    # After `from module import *`, the parser cannot tell which names are inputs.
    own = {*program.holes, *program.assigned, *OPTIONS}
    free = list(program.inputs) or sorted(program.names - own)
    return list(dict.fromkeys([*(query.signature.parameters if query.signature else ()), *free]))


def examples_for(
    query: Mappable, rows: Any, keywords: Mapping[str, Any], hidden: Collection[Any] = ()
) -> list[Example]:
    """`hidden` columns hold gold. One is an input only if nothing else has the name."""
    originals = originals_of(rows)
    records = [dict(row) for row in originals]
    every = {column: value for record in records for column, value in record.items()}
    names = names_read(query)
    spelt = {as_name(column): column for column in every} | {c: c for c in every if c in names}
    columns = {name: spelt[name] for name in names if name in spelt}
    if _is_series(rows) and every and not columns:
        columns = {_only_input(query, keywords): next(iter(every))}
    for name, column in list(columns.items()):
        if column in hidden and (name in keywords or name in query.names):
            del columns[name]
        elif column in hidden:
            message = (
                f"{query.__name__} reads the gold column {column!r}, so it can see the answer."
            )
            warn_user(message)
    if records:
        _require_inputs(query, keywords, columns, every, hidden)
    return [
        Example(
            original, record, {n: record[c] for n, c in columns.items() if c in record}, columns
        )
        for original, record in zip(originals, records, strict=True)
    ]


def start(query: Mappable, keywords: Mapping[str, Any], example: Example) -> Execution:
    """A row that lacks a column must not run on a notebook variable of that name."""
    parameters = query.signature.parameters if query.signature else {}
    for name in example.columns.keys() - example.inputs.keys() - keywords.keys():
        if name not in parameters or parameters[name].default is inspect.Parameter.empty:
            raise UnknownNameError(f"This row has no {example.columns[name]}.")
    return query.start((), {**keywords, **example.inputs})


def _only_input(query: Mappable, keywords: Mapping[str, Any]) -> str:
    """The input that a Series of another name stands for."""
    known = Scope(query.program, query.names).is_defined
    names = [name for name in names_read(query) if name not in keywords]
    candidates = [name for name in names if not known(name)]
    candidates = candidates or [name for name in names if name in query.program.inserted]
    if len(candidates) != 1:
        inputs = f"reads {', '.join(candidates)}" if candidates else "has no input"
        raise OptionError(
            f"A Series gives one input, and {query.__name__} {inputs}. Name the Series for its "
            "input, as in series.rename('text'), or give a DataFrame."
        )
    return candidates[0]


def _require_inputs(
    query: Mappable,
    keywords: Mapping[str, Any],
    columns: Mapping[str, Any],
    every: Mapping[Any, Any],
    hidden: Collection[Any],
) -> None:
    """A name that no row has is the caller's mistake, not a row's."""
    unread = [as_name(c) for c in every if c not in columns.values() and c not in hidden]
    listing = f" The rows have: {', '.join(map(as_name, every))}."
    try:
        given = {name: every[column] for name, column in columns.items()}
        query.start((), {**keywords, **given}).scope.require_inputs()
    except UnknownNameError as error:
        error.message += listing
        raise
    outside = [name for name in names_read(query) if name not in {*columns, *keywords}]
    by_spelling = {_loosely(column): column for column in unread}
    for name in outside:
        if _loosely(name) in by_spelling and name in query.names and not is_code(query.names[name]):
            column = by_spelling[_loosely(name)]
            raise OptionError(
                f"{query.__name__} reads {name}, which is a variable, and the column is {column}. "
                f"Write {column} to read the column, or rename one of them."
            )
    if every and not columns:
        hint = next(filter(None, (did_you_mean(name, unread) for name in outside)), "")
        raise OptionError(
            f"{query.__name__} reads no column of the rows, so every row would run the same "
            f"prompt.{listing}{hint}"
        )


def _loosely(name: str) -> str:
    return name.casefold().replace("_", "")


def is_code(value: Any) -> bool:
    return callable(value) or inspect.ismodule(value)
