"""A parsed program: the statements that the interpreter steps through.

Python that cannot suspend, because it holds no prompt string or assertion, stays one `Native`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Literal

from lmmagic.errors import Location
from lmmagic.language.code import Expression
from lmmagic.language.source import Source
from lmmagic.trace import Text


@dataclass(frozen=True, eq=False)
class Placeholder:
    expression: Expression
    source: str


@dataclass(frozen=True, eq=False)
class HoleSpec:
    name: str
    annotation: Expression | None
    decorators: tuple[Expression, ...]
    location: Location


Part = Text | Placeholder | HoleSpec


@dataclass(frozen=True, eq=False)
class Distribution:
    variable: str
    values: Expression


@dataclass(frozen=True, eq=False)
class Prompt:
    """A string that stands as a statement, with its inline clauses."""

    parts: tuple[Part, ...]
    where: Expression | None
    distribution: Distribution | None
    location: Location

    @property
    def holes(self) -> list[HoleSpec]:
        return [part for part in self.parts if isinstance(part, HoleSpec)]


@dataclass(frozen=True, eq=False)
class Check:
    kind: Literal["assert", "suggest"]
    condition: Expression
    message: Expression | None
    target: Expression | None = None


@dataclass(frozen=True, eq=False)
class Checks:
    """Consecutive assertions, which are judged together."""

    checks: tuple[Check, ...]


@dataclass(frozen=True, eq=False)
class Native:
    code: CodeType
    reads: frozenset[str]
    writes: frozenset[str]  # assigned, or perhaps changed in place


@dataclass(frozen=True, eq=False)
class Switch:
    """An `if` or a `match`: the selector leaves the index of a block in `VALUE`."""

    selector: Native
    blocks: tuple[Block, ...]


@dataclass(frozen=True, eq=False)
class While:
    test: Expression
    body: Block
    orelse: Block


@dataclass(frozen=True, eq=False)
class For:
    items: Expression
    assign: Native  # from `VALUE`
    body: Block
    orelse: Block


@dataclass(frozen=True, eq=False)
class With:
    manager: Expression
    assign: Native | None
    body: Block


@dataclass(frozen=True, eq=False)
class ExceptClause:
    catches: Expression | None
    name: str | None
    body: Block


@dataclass(frozen=True, eq=False)
class TryExcept:
    body: Block
    handlers: tuple[ExceptClause, ...]
    orelse: Block


@dataclass(frozen=True, eq=False)
class TryFinally:
    body: Block
    final: Block


@dataclass(frozen=True, eq=False)
class Jump:
    kind: Literal["break", "continue", "return"]
    value: Expression | None = None


Statement = Prompt | Checks | Native | Switch | While | For | With | TryExcept | TryFinally | Jump
Block = tuple[Statement, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    source: Source
    prologue: Native | None
    decoder: str | None
    decoder_arguments: Mapping[str, Expression]
    body: Block
    model: Expression | None
    where: Expression | None
    distribution: Distribution | None
    holes: tuple[str, ...]
    checks: tuple[Check, ...]
    returns: tuple[Expression, ...]
    inputs: Mapping[str, ast.Name]  # read before it assigns them, if it does; at their first use
    assigned: frozenset[str]  # by its Python, or by a decorator
    inserted: frozenset[str]  # the placeholders' expressions
    late_placeholders: frozenset[Placeholder]  # they read an earlier hole of their own string
    names: frozenset[str]  # all that it reads
    made_from: Mapping[str, set[str]]  # for each name that its Python changes, those read for that

    def origins(self, names: Iterable[str]) -> set[str]:
        """These names, and all from which the program may have built their values."""
        found, unread = set(), set(names)
        while unread:
            found |= unread
            unread = {read for name in unread for read in self.made_from.get(name, ())} - found
        return found

    def __repr__(self) -> str:
        return f"Program(holes={list(self.holes)}, inputs={sorted(self.inputs)})"
