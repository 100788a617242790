"""Queries that are written as a function's docstring."""

from __future__ import annotations

import ast
import inspect
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from lmmagic.errors import QuerySyntaxError
from lmmagic.language.code import parsing
from lmmagic.language.parser import parse
from lmmagic.language.program import Program


def program_of(function: Callable[..., Any]) -> Program:
    """The docstring is read from the source, so that its escapes are processed only once."""
    try:
        lines, first_line = inspect.getsourcelines(function)
    except OSError:
        raise QuerySyntaxError(
            f"The source of {function.__name__} cannot be read here. Give the program as a string."
        ) from None
    text = ("if 1:\n" if lines[0][0].isspace() else "\n") + "".join(lines)
    with parsing():
        tree = ast.parse(text)
    definitions = (ast.FunctionDef, ast.AsyncFunctionDef)
    bodies = (node.body for node in ast.walk(tree) if isinstance(node, definitions))
    match next(bodies, None):
        case [ast.Expr(ast.Constant(str()) as docstring), *_]:
            literal = (ast.get_source_segment(text, docstring) or "").lstrip("rRuU")
        case _:
            raise QuerySyntaxError(f"{function.__name__} needs its program as a docstring.")
    quotes = 3 if literal[:3] in ('"""', "'''") else 1
    indent = text.split("\n")[docstring.lineno - 1][: docstring.col_offset]
    source = (indent if indent.isspace() else "") + literal[quotes:-quotes].lstrip(" ")
    line = first_line + docstring.lineno - 2
    return parse(source, filename=function.__code__.co_filename, first_line=line)


def enclosing_names(function: Callable[..., Any]) -> Mapping[str, Any]:
    """A docstring makes no closure, so the enclosing scopes are found on the stack."""
    frames, code = [], function.__code__
    frame: FrameType | None = sys._getframe()
    while frame:
        if any(constant is code for constant in frame.f_code.co_consts):
            code = frame.f_code
            frames += [frame] if code.co_flags & inspect.CO_NEWLOCALS else []
        frame = frame.f_back
    return _Enclosing(frames, function)


class _Enclosing(ChainMap[str, Any]):
    """Read live, so that a query can use names defined after it, its own included."""

    def __init__(self, frames: list[FrameType], function: Any) -> None:
        self._frames, self._function = frames, function

    @property
    def maps(self) -> list[Any]:  # type: ignore[override]
        # For a function defined inside a program, `names` is all that the program was given.
        given = getattr(self._function.__builtins__, "names", {})
        return [*(frame.f_locals for frame in self._frames), self._function.__globals__, given]
