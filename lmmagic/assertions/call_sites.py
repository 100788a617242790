"""Reads the source around a call of `Assert` or `Suggest` in plain Python."""

from __future__ import annotations

import ast
import itertools
import linecache
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

import executing

from lmmagic.assertions.expressions import Variables
from lmmagic.errors import Location
from lmmagic.language.code import names_in, parsing

Position = tuple[int, int]  # a line and a column
Span = tuple[Position, Position]


def span_at(frame: FrameType, instruction: int) -> Span:
    """The source of the expression that the frame was running at that instruction."""
    positions = itertools.islice(frame.f_code.co_positions(), instruction // 2, None)
    first, last, start, end = next(positions)
    return (first or 0, start or 0), (last or 0, end or 0)


def _span_of(node: ast.expr) -> Span:
    return (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)


class CallSite:
    """Without source, as after `exec`, there is no `condition` and the rest still works."""

    def __init__(self, frame: FrameType) -> None:
        code = frame.f_code
        self.frame, self.filename, self.key = frame, code.co_filename, (code, frame.f_lasti)
        self.span = span_at(frame, frame.f_lasti)
        line, column = self.span[0]
        self.location = Location(line, column, linecache.getline(self.filename, line).rstrip())
        self.names = Variables({**frame.f_globals, **frame.f_locals})
        with parsing():
            self._call: Any = executing.Source.executing(frame).node

    @property
    def condition(self) -> ast.expr | None:
        if not isinstance(self._call, ast.Call):
            return None
        named = (keyword.value for keyword in self._call.keywords if keyword.arg == "condition")
        given = next(iter([*self._call.args, *named]), None)
        return None if isinstance(given, ast.Starred) else given

    def precedes(self, functions: Iterable[Any]) -> bool:
        """Whether this is a statement, and the next statement calls one of the functions."""
        statement = getattr(self._call, "parent", None)
        if not isinstance(statement, ast.Expr):
            return False
        for _, block in ast.iter_fields(statement.parent):  # type: ignore[attr-defined]
            if isinstance(block, list) and statement in block:
                match block[block.index(statement) + 1 :]:
                    case [ast.Expr(ast.Call(function)), *_]:
                        return any(self.names.peek(function) is f for f in functions)
        return False

    def contains(self, span: Span, callers: Mapping[FrameType, int]) -> bool:
        """Whether a call was made within this span of our function."""
        if self.frame not in callers:
            return False
        start, end = span_at(self.frame, callers[self.frame])
        return span[0] <= start and end <= span[1]

    def feeding(self, names: frozenset[str]) -> list[Span]:
        """The earlier expressions, in the same function, whose results flow into these names."""
        scope = self._call
        while scope and not isinstance(scope, ast.FunctionDef | ast.AsyncFunctionDef | ast.Module):
            scope = scope.parent
        flows = [f for f in (_flows(scope) if scope else ()) if _span_of(f[1]) < self.span]
        wanted, found = set(names), []
        for written, value in sorted(flows, key=lambda flow: _span_of(flow[1]), reverse=True):
            if written & wanted:
                wanted |= names_in(value)
                found.append(_span_of(value))
        return found


def _flows(scope: ast.AST) -> Iterator[tuple[frozenset[str], ast.expr]]:
    """Each expression that is assigned or added to something, with the names that it goes to."""
    for node in ast.walk(scope):
        match node:
            case ast.Assign(targets, value):
                yield names_in(ast.Tuple(targets)) - {"self"}, value
            case (
                ast.AugAssign(target, _, value)
                | ast.AnnAssign(target, _, ast.expr() as value)
                | ast.NamedExpr(target, value)
                | ast.For(target, value)
                | ast.Expr(ast.Call(ast.Attribute(ast.Name() as target)) as value)
            ):
                yield names_in(target) - {"self"}, value
